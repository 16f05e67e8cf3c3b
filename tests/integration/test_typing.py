"""mypy infers concrete types for a user's script, and reports its mistakes."""

import re
import subprocess
import sys

import pytest

from tests.support.data import ROOT

pytest.importorskip("mypy")

# A line that ends in "# error: CODE" must give that error, and no other line may give any.
SCRIPT = """
from pathlib import Path
from typing import assert_type

import dask.dataframe as dd
import numpy as np
from numpy.typing import NDArray

import fastcrowd as fc
from fastcrowd.analysis.agreement.summary import Agreement, Agreements
from fastcrowd.analysis.dependence.detection import Dependence
from fastcrowd.fit.distributed import ClusterResult

votes = assert_type(fc.read_votes("votes.csv", label="pet"), fc.Votes)
questions = assert_type(fc.read_votes("votes.csv", label=["a", "b"]), dict[str, fc.Votes])
assert_type(fc.read_votes(Path("votes.csv"), label="*"), dict[str, fc.Votes])
assert_type(fc.Votes.from_frame({"item": [1]}), fc.Votes)
assert_type(fc.Votes.from_frame({"item": [1]}, label=["a"]), dict[str, fc.Votes])
assert_type(fc.Votes.from_wide([[1, 2]]), fc.Votes)

result = assert_type(fc.aggregate(votes, fc.BSP(), gold={1: "cat"}, threads=2), fc.Result)
results = assert_type(fc.aggregate(questions, "majority"), fc.Results)
assert_type(fc.aggregate("votes.csv", label="pet"), fc.Result)
assert_type(fc.aggregate({"item": [1], "label": [0]}), fc.Result)
assert_type(fc.aggregate("votes.csv", label="*"), fc.Results)
assert_type(fc.aggregate(["a.csv", "b.csv"], label=["a", "b"]), fc.Results)
assert_type(fc.aggregate("votes.csv", prior=results.model), fc.Result | fc.Results)
assert_type(results["a"].refit(gold=False), fc.Result)
assert_type(result.confidence, NDArray[np.float64])
assert_type(result.proba, NDArray[np.float64] | None)
assert_type(result.tied, NDArray[np.bool_])

assert_type(fc.agreement(result).alpha, float)
assert_type(fc.agreement("votes.csv", "ordinal", order=["a", "b"]), Agreement)
assert_type(fc.agreement("votes.csv", label=["a", "b"]), Agreements)
assert_type(fc.agreement(results), Agreements)
assert_type(fc.dependence(result), Dependence)
assert_type(fc.dependence(results)["a"], Dependence)
assert_type(fc.evaluate(result, {1: "cat"}).accuracy, float)
assert_type(fc.evaluate(results, {1: "cat"})["a"].rmse, float)
assert_type(fc.evaluate({1: "dog"}, {1: "cat"}).accuracy, float)
assert_type(next(fc.iterate_fit(votes, "bsp")).iteration, int)

model = assert_type(fc.load("model.npz"), fc.Model | fc.Models)
assert_type(model.predict(votes), fc.Result)
assert_type(fc.aggregate(votes, prior=model), fc.Result)
assert_type(fc.aggregate("votes.csv", prior=model), fc.Result | fc.Results)


def fit_on_cluster(frame: dd.DataFrame) -> None:
    assert_type(fc.aggregate(frame), ClusterResult)


result.lables  # error: attr-defined
results.labels  # error: attr-defined
questions.n_votes  # error: attr-defined
result.proba[0]  # error: index
fc.aggregate(votes, 3)  # error: call-overload
"""


def test_mypy_reports_exactly_the_marked_errors(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    actual = re.findall(r"script\.py:(\d+): error: .*\[([\w-]+)\]$", run.stdout, re.MULTILINE)
    expected = [
        (str(number), line.partition("# error: ")[2])
        for number, line in enumerate(SCRIPT.splitlines(), 1)
        if "# error: " in line
    ]
    assert actual == expected, run.stdout + run.stderr
