"""Reading each platform's export, compared with parsing it and calling `Votes.from_frame`.

`python -m asv_bench.benchmarks.exports [ANSWERS [PLATFORM ...]]` prints the ratios of CPU time.
"""

import json
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import fastcrowd as fc
from fastcrowd.simulation import simulate_rows

from .layouts import print_read_ratio
from .workloads import LARGE, simulate_standard

sys.path.append(str(Path(__file__).parents[2]))
from tests.support.exports import WRITERS

SIZES = [100_000, 1_000_000] if LARGE else [100_000]


def simulate_answers(platform, n_answers):
    """Simulate 50 items per respondent for surveys, and five workers for doccano."""
    if platform in ("qualtrics", "google-forms"):
        frame = simulate_rows(50, n_answers // 50, n_answers // 50, graph="regular")[0]
    elif platform.startswith("doccano"):
        frame = simulate_rows(n_answers // 5, 5, 5, graph="regular")[0]
    else:
        frame = simulate_standard(n_answers)[0].drop_duplicates(["item", "worker"])
    labels = frame["label"].map({0: "cat", 1: "dog"})
    return frame.astype(str).assign(worker=frame["worker"].map("w{}".format), label=labels)


def load_baseline(path):
    """Parse `path` with pandas or `json`, without interpreting it."""
    if path.is_dir():
        return [load_baseline(file) for file in path.rglob("*") if file.is_file()]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [
                _parse_file(archive.open(name), Path(name).suffix) for name in archive.namelist()
            ]
    with path.open("rb") as file:
        return _parse_file(file, path.suffix)


def _parse_file(file, suffix):
    if suffix in (".csv", ".tsv"):
        return pd.read_csv(file, sep="," if suffix == ".csv" else "\t")
    if suffix == ".parquet":
        return pd.read_parquet(file)
    return list(map(json.loads, file)) if suffix == ".jsonl" else json.load(file)


class Exports:
    params = (list(WRITERS), SIZES)
    param_names = ("platform", "answers")
    number, repeat, timeout = 1, 3, 1200

    def setup(self, platform, n_answers):
        self.directory, self.votes = TemporaryDirectory(), simulate_answers(platform, n_answers)
        self.path = WRITERS[platform](self.votes, Path(self.directory.name))
        assert fc.read_votes(self.path).n_votes == fc.Votes.from_frame(self.votes).n_votes

    def teardown(self, *_):
        self.directory.cleanup()

    def time_read(self, *_):
        fc.read_votes(self.path)

    def time_baseline(self, *_):
        load_baseline(self.path)
        fc.Votes.from_frame(self.votes)


if __name__ == "__main__":
    size, *platforms = sys.argv[1:] or ["100000"]
    for platform in platforms or WRITERS:
        (benchmark := Exports()).setup(platform, int(size))
        print_read_ratio(platform, benchmark)
        benchmark.teardown()
