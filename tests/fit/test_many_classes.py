"""Distinguishing many classes from free text, and labels that are unknown to a saved model."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc

N_ITEMS = 2_500
ITEMS = np.repeat(np.arange(N_ITEMS), 4)
WORKERS = (ITEMS + np.tile(np.arange(4), N_ITEMS) * 7) % 2_100
NON_CLASS_COLUMNS = {"free text": np.arange(len(ITEMS)), "item ids": ITEMS, "worker ids": WORKERS}


def to_text_labels(numbers):
    return [f"class {number}" for number in numbers]


@pytest.mark.parametrize("name", NON_CLASS_COLUMNS)
def test_free_text_and_ids_raise_unless_declared(name):
    labels = NON_CLASS_COLUMNS[name]
    with pytest.raises(ValueError, match="as free text and ids are"):
        fc.Votes(ITEMS, WORKERS, to_text_labels(labels))
    with pytest.raises(ValueError, match="as free text and ids are"):
        fc.aggregate(fc.Votes(ITEMS, WORKERS, labels), "majority")
    for declared in {"scale": "nominal"}, {"classes": np.unique(labels)}:
        result = fc.aggregate(fc.Votes(ITEMS, WORKERS, labels, **declared), "majority")
        assert len(result.classes) == len(set(labels))


@pytest.mark.parametrize("n_classes", [3_000, 10**7])
def test_many_rare_classes_are_accepted(n_classes):
    rng = np.random.default_rng(0)
    truth, random_labels = (
        rng.integers(n_classes, size=N_ITEMS),
        rng.integers(n_classes, size=len(ITEMS)),
    )
    labels = np.where(rng.random(len(ITEMS)) < 0.7, truth[ITEMS], random_labels)
    result = fc.aggregate(fc.Votes(ITEMS, WORKERS, to_text_labels(labels)), "majority")
    assert len(result.classes) > 2_000 and np.mean(result.labels == to_text_labels(truth)) > 0.9


def test_class_and_option_limits():
    numbers = np.arange(100_001)
    with pytest.raises(ValueError, match="limit is 100,000 classes"):
        fc.aggregate(fc.Votes(numbers, 0 * numbers, numbers, scale="nominal"), "majority")
    with pytest.raises(ValueError, match="limit is 2,000 options"):
        fc.Votes([1], [1], [list(range(2_001))])


@pytest.fixture(scope="module")
def rows():
    frame = fc.simulate(40, 6, 3, n_classes=3).votes.to_frame()
    return frame.assign(label=np.array(["cat", "dog", "hen"])[frame["label"]])


@pytest.mark.parametrize(
    "options", [{}, {"scale": "ordinal", "classes": ["cat", "dog", "eel", "hen"]}]
)
def test_few_unknown_labels_are_dropped(rows, options, tmp_path):
    model_options = options and options | {"classes": ["cat", "dog", "hen"]}
    model = fc.aggregate(rows, **model_options).model
    unknown_rows = pd.DataFrame({"item": [0, 99], "worker": 77, "label": "eel"})
    batch = fc.Votes.from_frame(pd.concat([rows, unknown_rows]), **options)
    with pytest.warns(fc.VotesWarning, match="not 'eel', which is in 2 of the "):
        results = model.predict(batch), fc.aggregate(batch, prior=model)
    for result in results:
        assert result.classes.tolist() == ["cat", "dog", "hen"] and result.labels[-1] is None
        assert result.worker_table()["votes"].iloc[-1] == 0
        assert 2 in result.votes.notes.values()
    assert results[0].labels[:-1].tolist() == model.predict(rows, **model_options).labels.tolist()
    fc.report(results[1], tmp_path / "page.html")


def test_many_unknown_labels_or_unknown_gold_raise(rows):
    model = fc.aggregate(rows, "dawid-skene").model
    with pytest.raises(
        fc.ModelMismatchError, match=r"not 'eel', which is in 13 of the .* votes; fit a new model"
    ):
        model.predict(rows.assign(label=["eel"] * 13 + rows["label"].tolist()[13:]))
    with pytest.raises(fc.ModelMismatchError, match="not 'eel', which is in the gold"):
        model.predict(rows, gold={0: "eel"})


def test_few_unknown_options_are_dropped():
    model = fc.aggregate(fc.Votes([1, 2], [0, 0], [["x", "y"], []]), "harmonic").model
    with pytest.warns(fc.VotesWarning, match="not 'z', which is in 1 of the 2 votes"):
        result = model.predict(fc.Votes([1, 2], [0, 0], [["x", "z"], ["y"]]))
    assert result.labels.tolist() == [("x",), ("y",)]
