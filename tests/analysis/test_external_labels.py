"""`evaluate` and `compare` on labels that another tool made."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc

TRUTH = {"a": "cat", "b": "dog", "c": "dog", "d": "cat"}
LABELS = {"d": "cat", "c": "cat", "b": "dog", "a": "cat"}
VOTES = fc.Votes(list("abcd"), ["w"] * 4, list(TRUTH.values()))


@pytest.fixture(params=["dict", "series", "frame", "path", "string"])
def labels(request, tmp_path):
    frame = pd.DataFrame(LABELS.items(), columns=["item", "label"])
    frame.to_csv(path := tmp_path / "labels.csv", index=False)
    forms = {"dict": LABELS, "series": pd.Series(LABELS), "frame": frame, "path": path}
    return forms.get(request.param, str(path))


def test_evaluate_scores_labels_without_probabilities(labels):
    metrics = fc.evaluate(labels, TRUTH)
    assert (metrics.accuracy, metrics.n_items, metrics.f1) == (0.75, 4, pytest.approx(2 / 3))
    assert np.isnan([metrics.log_loss, metrics.calibration_error]).all()
    assert fc.evaluate(labels, TRUTH, positive="cat").f1 == pytest.approx(0.8)


def test_compare_scores_labels_beside_methods(labels):
    table = fc.compare(VOTES, {"ours": "majority", "theirs": labels}, TRUTH)
    assert table["difference"].tolist() == [0, -0.25]
    assert table["log_loss"].isna().tolist() == [False, True]


def test_labels_of_a_result_score_as_the_result():
    votes, truth = fc.simulate(300, 30, 5, n_classes=3)
    result = fc.aggregate(votes, "dawid-skene")
    table = fc.compare(votes, [result, pd.Series(result.labels, result.items)], truth, samples=0)
    assert table["method"].tolist() == ["dawid-skene", "labels"]
    assert table.loc[1, ["difference", "low", "high"]].tolist() == [0, 0, 0]
    assert table.loc[1, "f1"] == pytest.approx(table.loc[0, "f1"])


@pytest.mark.parametrize(
    ("labels", "accuracy"),
    [
        ({"a": "cat", "d": "cat"}, 0.75),  # An item with no label is split among the classes.
        (TRUTH | {"a": "bird"}, 0.75),
        ({item: label.upper() for item, label in TRUTH.items()}, 1),
    ],
)
def test_compare_matches_labels_to_the_classes(labels, accuracy):
    assert fc.compare(VOTES, [labels], TRUTH)["accuracy"].tolist() == [accuracy]


def test_scores_get_rating_metrics():
    truth, scores = {1: 1, 2: 2, 3: 3}, {1: 1.5, 2: 2.5, 3: 3.5}
    votes = fc.Votes([1, 2, 3], ["w"] * 3, [1, 2, 3], scale="ordinal")
    assert fc.evaluate(scores, truth).rmse == pytest.approx(0.5)
    assert fc.evaluate({1: 1, 2: 3, 3: 2}, truth).mae == pytest.approx(2 / 3)
    table = fc.compare(votes, {"scores": scores, "grades": {1: 2, 2: 3, 3: 2}}, truth)
    assert table["rmse"].tolist() == pytest.approx([0.5, 1])


def test_multi_label_answers_are_scored_by_option():
    truth, labels = {1: ["x", "y"], 2: ["y"]}, {1: ["x", "y"], 2: ["x", "y"]}
    votes = fc.Votes([1, 2], ["w", "w"], list(truth.values()))
    assert fc.evaluate(labels, truth).option_accuracy == 0.75
    assert fc.compare(votes, [labels], truth)["accuracy"].tolist() == [0.5]


def test_each_question_gets_its_own_labels():
    truth = {"pet": TRUTH, "other": TRUTH}
    labels = {"pet": LABELS, "other": TRUTH}
    table = fc.compare({"pet": VOTES, "other": VOTES}, [labels], truth)
    assert table["accuracy"].tolist() == [0.75, 1]


def test_empty_or_unmatched_labels_raise():
    with pytest.raises(ValueError, match="no labels to score"):
        fc.evaluate({}, TRUTH)
    with pytest.raises(ValueError, match="labels"):
        fc.compare(VOTES, [{"z": "cat"}], TRUTH)
