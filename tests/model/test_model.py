"""Saved models. The contract suite checks each method's round trip."""

import json
from pathlib import Path

import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd.model import serialization
from tests.support.data import build_votes, generate_irregular_rows

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
BATCH = [(0, "w0", "cat"), (0, "w1", "dog"), (1, "w2", "dog"), (1, "w3", "cat"), (2, "new", "dog")]


@pytest.fixture
def model_path(tmp_path):
    fc.aggregate(build_votes(generate_irregular_rows(0, 3)), "dawid-skene").save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["auto", "dawid-skene", "harmonic", "bsp", "bp", "clubs"])
@pytest.mark.parametrize("version", range(1, serialization.VERSION + 1))
def test_every_format_version_predicts_as_recorded(version, name):
    """Each was fitted to examples/votes.csv; expected.json has its predictions at that time."""
    directory = FIXTURES / f"v{version}"
    result = fc.load(directory / f"{name}.npz").predict(build_votes(BATCH))
    expected = json.loads((directory / "expected.json").read_text())[name]
    if name == "auto" and version < 4:  # The current model uses the migrated state.
        np.testing.assert_array_equal(result.codes, np.round(expected))
    else:
        np.testing.assert_allclose(result.proba[:, 1], expected, atol=1e-5)


def test_predict_equals_last_item_update():
    for name, n_classes in ("dawid-skene", 4), ("harmonic", 2):
        votes = build_votes(generate_irregular_rows(1, n_classes))
        result = fc.aggregate(votes, name)
        np.testing.assert_allclose(result.model.predict(votes).proba, result.proba)


def test_history_accumulates_over_batches():
    first, second = ([(item, "w", 1) for item in items] for items in (range(5), range(5, 8)))
    model = fc.aggregate(build_votes(first), "bsp", gold=dict.fromkeys(range(5), 1)).model
    result = fc.aggregate(build_votes(second), prior=model, gold=dict.fromkeys(range(5, 8), 1))
    np.testing.assert_allclose(result.worker_beta, [[4 + 8, 1]])


def test_ids_classes_and_positive_round_trip(tmp_path):
    votes = fc.Votes([0, 0, 1], [10**30, "7", 2.5], [True, False, True])
    fc.aggregate(votes, fc.Harmonic(item_prior=(9, 1)), positive=False).save(tmp_path / "model")
    model = fc.load(tmp_path / "model")
    assert model.workers.tolist() == votes.workers.tolist()
    assert model.method == fc.Harmonic(item_prior=(9, 1))
    assert model.predict(fc.Votes([5], [7], ["True"])).labels.tolist() == [False]


def test_incompatible_batch_raises(model_path):
    with pytest.raises(fc.ModelMismatchError, match=r"has the classes 0, 1, 2, not 9"):
        fc.load(model_path).predict(fc.Votes([0], [0], [9]))
    with pytest.raises(fc.ModelMismatchError, match="fitted by dawid-skene, so bsp cannot"):
        fc.aggregate(fc.Votes([0], [0], [1]), "bsp", prior=fc.load(model_path))


def test_batch_may_change_case_but_not_positive_class():
    model = fc.aggregate(fc.Votes([0, 1], ["a", "a"], ["Cat", "dog"]), "harmonic").model
    batch = fc.Votes([2, 3], ["a", "a"], ["DOG", "cat"], gold={3: "cat"})
    assert model.predict(batch).labels.tolist() == ["dog", "Cat"]
    assert fc.aggregate(batch, prior=model, positive="dog").labels.tolist() == ["dog", "Cat"]
    with pytest.raises(ValueError, match="positive class is 'dog'"):
        fc.aggregate(batch, prior=model, positive="Cat")
    with pytest.warns(fc.VotesWarning, match="no worker id .* is in the model"):
        model.predict(fc.Votes([2], ["A"], ["dog"]))


def test_corrupt_bytes_raise_or_load_exactly(model_path):
    content, batch, error_count = (
        model_path.read_bytes(),
        build_votes(generate_irregular_rows(1, 3)),
        0,
    )
    expected = fc.load(model_path).predict(batch).proba
    for offset in range(0, len(content), 23):
        flipped = content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        for damaged in content[:offset], flipped:
            model_path.write_bytes(damaged)
            try:
                model = fc.load(model_path)
            except fc.ModelFileError as error:
                assert "damaged or is not a fastcrowd model" in str(error)
                error_count += 1
            else:
                np.testing.assert_array_equal(model.predict(batch).proba, expected)
    assert error_count > len(content) // 23


def test_newer_format_version_raises(model_path, monkeypatch):
    monkeypatch.setattr(serialization, "VERSION", 0)
    with pytest.raises(fc.ModelFileError, match=r"newer than this fastcrowd.*upgrade"):
        fc.load(model_path)


def test_failed_save_preserves_existing_file(model_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    before = model_path.read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left.*model"):
        fc.aggregate(build_votes(generate_irregular_rows(1)), "bsp").save(model_path)
    assert model_path.read_bytes() == before
    assert list(model_path.parent.iterdir()) == [model_path]
