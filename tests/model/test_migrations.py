"""Older model files, whose `Auto` had other models. Each worker's history must be preserved."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import fastcrowd as fc

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
MATRIX_FILES = [
    "v1/auto.npz",
    "v2/auto.npz",
    "v2/auto-levels.npz",
    "v2/auto-20-classes.npz",
    "v3/auto.npz",
    "v3/auto-gold.npz",
]
SKILL_FILE = "v3/auto-20-classes.npz"


def read_counts(path):
    """Read workers × labels × true classes directly from the file."""
    with np.load(path) as members:
        header = json.loads(members["header"].tobytes())
        parts = tuple(members[f"sparse/counts/{part}"] for part in ("data", "indices", "indptr"))
    n_workers, size = len(header["workers"]), len(header["classes"])
    return csr_array(parts, (n_workers, size * size)).toarray().reshape(n_workers, size, size)


def read_member(path, name):
    with np.load(path) as members:
        return members[name]


@pytest.fixture
def resave(tmp_path):
    def resave(file):
        fc.load(FIXTURES / file).save(tmp_path / "model")
        return tmp_path / "model"

    return resave


@pytest.mark.parametrize("file", MATRIX_FILES)
def test_confusion_counts_are_preserved(file, resave):
    counts, path = read_counts(FIXTURES / file).clip(0), resave(file)
    np.testing.assert_array_equal(read_counts(path), counts)
    correct, wrong = read_member(path, "by_worker/record").T
    np.testing.assert_allclose(correct, np.einsum("wkk->w", counts))
    np.testing.assert_allclose(correct + wrong, counts.sum(axis=(1, 2)))


def test_skills_of_many_classes_become_records(resave):
    known, checked = read_member(FIXTURES / SKILL_FILE, "by_worker/skill").T
    correct, wrong = read_member(resave(SKILL_FILE), "by_worker/record").T
    np.testing.assert_allclose(correct, known + (checked - known) / 20)
    np.testing.assert_allclose(correct + wrong, checked)


def test_gold_weights_are_preserved(resave):
    expected = read_member(FIXTURES / "v3/auto-gold.npz", "by_worker/gold_weight")
    assert expected.any()
    actual = read_member(resave("v3/auto-gold.npz"), "by_worker/gold_weight")
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("file", [*MATRIX_FILES[:-1], SKILL_FILE])
def test_best_worker_outweighs_worst(file, resave):
    model, (correct, wrong) = (
        fc.load(FIXTURES / file),
        read_member(resave(file), "by_worker/record").T,
    )
    order = np.argsort((correct + 8) / (correct + wrong + 10))
    (worst, best), (first, second) = model.workers[order[[0, -1]]], model.classes[:2]
    batch = fc.Votes([0, 0, 1, 1], [best, worst] * 2, [first, second, second, first])
    assert model.predict(batch).labels.tolist() == [first, second]
    refitted = fc.aggregate(batch, prior=model)
    assert refitted.labels.tolist() == [first, second]
    assert len(refitted.model.workers) == len(model.workers)
