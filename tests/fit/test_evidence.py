"""`item_proba=` and `confidence=`: their effect, their input forms and their errors."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import softmax

import fastcrowd as fc
from fastcrowd.cli import main
from fastcrowd.fit.evidence import align_evidence


def simulate_job(degree=2, n_classes=3, skill=0.6, n_items=1500, proportions=None):
    """Return the true classes, and votes whose column `stated` is their true accuracy."""
    rng = np.random.default_rng(0)
    truth = rng.choice(n_classes, n_items, p=proportions)
    items = np.repeat(np.arange(n_items), degree)
    workers = (rng.integers(20, size=(n_items, 1)) + np.arange(degree)).ravel() % 20
    skills = rng.beta(2 * skill, 2 * (1 - skill), len(items))
    guesses = rng.integers(n_classes, size=len(items))
    codes = np.where(rng.random(len(items)) < skills, truth[items], guesses)
    columns = {"item": items, "worker": workers, "label": [f"c{code}" for code in codes]}
    return truth, pd.DataFrame(columns | {"stated": skills + (1 - skills) / n_classes})


def simulate_proba(truth, separation, sharpness=1):
    """Return probabilities that are calibrated for equal classes if `sharpness` is 1."""
    one_hot = np.eye(truth.max() + 1)[truth]
    features = separation * one_hot + np.random.default_rng(1).normal(size=one_hot.shape)
    proba = softmax(sharpness * max(abs(separation), 1) * features, axis=1)
    return pd.DataFrame(proba).add_prefix("c").rename_axis("item")


def compute_accuracy(result, truth):
    return (result.labels == [f"c{code}" for code in truth]).mean()


TRUTH, VOTES = simulate_job()
PROBA = simulate_proba(TRUTH, 2.5)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("n_classes", [2, 12])
def test_combination_beats_votes_and_classifier(degree, n_classes):
    truth, votes = simulate_job(degree, n_classes)
    proba = simulate_proba(truth, 2.2)
    result = fc.aggregate(votes, item_proba=proba)
    accuracy = compute_accuracy(result, truth)
    assert accuracy > compute_accuracy(fc.aggregate(votes), truth) + 0.02
    assert accuracy > (proba.to_numpy().argmax(axis=1) == truth).mean()
    assert -0.1 < result.confidence.mean() - accuracy < 0.03
    np.testing.assert_allclose(result.proba.sum(axis=1), 1)


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("separation", [0, -2])
def test_uninformative_evidence_changes_nothing(degree, separation):
    truth, votes = simulate_job(degree)
    votes["stated"] = np.random.default_rng(2).random(len(votes))
    proba = simulate_proba(truth, separation, sharpness=5)
    result = fc.aggregate(votes, item_proba=proba, confidence="stated")
    np.testing.assert_array_equal(result.proba, fc.aggregate(votes).proba)
    assert result.parameters["item_proba_weight"] == result.parameters["confidence_weight"] == 0


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("proportions", [None, [0.9, 0.1]])
def test_weak_overconfident_classifier_does_not_overrule_accurate_workers(degree, proportions):
    truth, votes = simulate_job(degree, 2, skill=0.9, proportions=proportions)
    result = fc.aggregate(votes, item_proba=simulate_proba(truth, 0.7, sharpness=1000))
    assert compute_accuracy(result, truth) >= compute_accuracy(fc.aggregate(votes), truth) - 0.005


@pytest.mark.parametrize("gold_count", [0, 40])
def test_unvoted_classes_and_items_get_labels(gold_count):
    truth, votes = simulate_job(1)
    gold = {item: f"c{truth[item]}" for item in range(100, 100 + gold_count)}
    votes.loc[0, "label"] = None  # This item has neither a vote nor a row of probabilities.
    proba = simulate_proba(truth, 3).drop(0)
    result = fc.aggregate(votes[:1200], item_proba=proba, gold=gold)
    assert result.items.tolist() == list(range(1500))
    assert result.labels[0] is None
    assert (result.codes == truth)[1200:].mean() > 0.9
    is_wrong_vote = (votes["label"] != [f"c{code}" for code in truth])[:1200]
    assert (result.codes == truth)[:1200][is_wrong_vote].mean() > 0.75


def test_confidence_raises_accuracy_and_ignores_a_constant_worker():
    baseline = compute_accuracy(fc.aggregate(VOTES), TRUTH)
    votes = VOTES.assign(stated=VOTES["stated"].where(VOTES["worker"] > 3, 1.0))
    votes.loc[::10, "stated"] = np.nan
    assert compute_accuracy(fc.aggregate(votes, confidence="stated"), TRUTH) > baseline + 0.04


def test_gold_validates_the_confidence_of_single_votes():
    truth, votes = simulate_job(1)
    gold = {item: f"c{truth[item]}" for item in range(200)}
    assert fc.aggregate(votes, confidence="stated").parameters["confidence_weight"] == 0
    result = fc.aggregate(votes, confidence="stated", gold=gold)
    assert np.corrcoef(result.confidence[200:], votes["stated"][200:])[0, 1] > 0.8


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.7, np.nan, 0.3]),
        ({"repeats": "keep"}, [0.7, 0.7, 0.1, np.nan, 0.3]),
        ({"exclude_workers": "b"}, [0.7, 0.3]),
    ],
)
def test_confidence_follows_its_vote(options, expected):
    rows = [
        (2, "a", "y", 0.3),
        (1, "a", "x", 0.6),
        (1, "a", "y", 0.1),
        (1, "b", "y", None),
        (1, "c", None, 0.9),
        (1, "a", "x", 0.8),
    ]
    frame = pd.DataFrame(rows, columns=["item", "worker", "label", "stated"])
    votes = fc.Votes.from_frame(frame, confidence="stated", **options)
    confidence = align_evidence(votes, votes.class_ids).confidence
    np.testing.assert_allclose(confidence, expected, rtol=1e-6)


def test_result_is_independent_of_order_and_threads():
    expected = fc.aggregate(VOTES, item_proba=PROBA, confidence="stated", threads=1)
    proba = PROBA.iloc[::-1, ::-1].rename(columns=str.upper).reset_index(names="foo")
    result = fc.aggregate(VOTES[::-1], item_proba=proba, confidence="stated", threads=2)
    np.testing.assert_array_equal(result.proba, expected.proba)


def test_evidence_survives_refit_and_reaches_the_analyses(tmp_path):
    result = fc.aggregate(VOTES[:2800], item_proba=PROBA, confidence="stated")
    np.testing.assert_array_equal(result.refit().proba, result.proba)
    assert result.refit(gold={0: "c1"}).parameters["confidence_weight"] > 0
    assert result.refit(votes=fc.Votes.from_frame(VOTES)).parameters["item_proba_weight"] > 0
    majority = fc.aggregate(VOTES[:2800], "majority")
    np.testing.assert_array_equal(result.refit("majority").codes[:1400], majority.codes)
    error_proba = 1 - result.confidence
    for table in fc.review(result, size=50), fc.assign_votes(result, 50):
        assert error_proba[table["item"]].mean() > 2 * error_proba.mean()
    fc.report(result, tmp_path / "report.html", truth={i: f"c{TRUTH[i]}" for i in range(50)})
    result.save(tmp_path / "model.npz")
    assert fc.load(tmp_path / "model.npz").method == result.method == fc.Auto()


@pytest.mark.parametrize("csv_options", [{}, {"sep": ";", "decimal": ","}])
def test_command_matches_the_function(tmp_path, monkeypatch, csv_options):
    monkeypatch.chdir(tmp_path)
    votes, proba = VOTES[:2800].round(4), PROBA.round(4)
    votes.to_csv("votes.csv", index=False, **csv_options)
    proba.rename_axis(None).add_prefix("proba_").to_csv("proba.csv", **csv_options)
    command = "aggregate votes.csv --item-proba proba.csv --confidence stated -o labels.csv"
    outcome = CliRunner().invoke(main, command)
    assert outcome.exit_code == 0, outcome.output
    expected = fc.aggregate(votes, item_proba=proba, confidence="stated")
    assert pd.read_csv("labels.csv")["label"].tolist() == expected.labels.tolist()
    assert "requires the method auto" in CliRunner().invoke(main, f"{command} -m mace").output


@pytest.mark.parametrize(
    ("proba", "message"),
    [
        (PROBA / 2, "the row of the item 0 sums to 0.5"),
        (PROBA.assign(c0=np.nan), "must sum to 1"),
        (np.log(PROBA), "from 0 to 1, but the column 'c0' has"),
        (PROBA.assign(c0="high"), "the column 'c0' has 'high'"),
        (PROBA.rename(columns={"c0": "bird"}), "'bird', which are not among the classes"),
        (PROBA.rename(columns={"c0": "C1"}), "two columns for one class"),
        (pd.concat([PROBA, PROBA[:1]]), "several rows for the items 0"),
        (PROBA.rename(index="image{}".format), "none of the ids in item_proba"),
        (PROBA[1:].reset_index(drop=True), "row numbers of item_proba= are not the item ids"),
        (PROBA[:0], "no row of probabilities"),
    ],
)
def test_invalid_item_proba_is_rejected(proba, message):
    with pytest.raises(ValueError, match=message):
        fc.aggregate(VOTES, item_proba=proba)


@pytest.mark.parametrize("value", [80, -0.1, np.inf, "sure"])
def test_invalid_confidence_is_rejected(value):
    with pytest.raises(ValueError, match="confidence= must have probabilities from 0 to 1"):
        fc.aggregate(VOTES.assign(stated=value), confidence="stated")


@pytest.mark.parametrize("evidence", [{"item_proba": PROBA}, {"confidence": "stated"}])
def test_unsupported_fits_are_rejected(evidence):
    with pytest.raises(ValueError, match="requires the method auto, not mace"):
        fc.aggregate(VOTES, "mace", **evidence)
    with pytest.raises(ValueError, match="the labels are ratings"):
        fc.aggregate(VOTES, classes=["c0", "c1", "c2"], scale="ordinal", **evidence)
    with pytest.raises(ValueError, match="one label in each vote"):
        fc.aggregate(VOTES.assign(label=[(label, "x") for label in VOTES["label"]]), **evidence)
    with pytest.raises(ValueError, match="one question"):
        fc.aggregate(VOTES.assign(other="x"), label=["label", "other"], **evidence)
    frame = pytest.importorskip("dask.dataframe").from_pandas(VOTES)
    with pytest.raises(ValueError, match="cannot be used with a Dask frame"):
        fc.aggregate(frame, **evidence)


def test_confidence_needs_a_row_for_each_vote():
    with pytest.raises(ValueError, match="pass confidence= when reading them"):
        fc.aggregate(fc.Votes.from_frame(VOTES), confidence="stated")
    table = pd.DataFrame({"ann": ["x", "y"], "bob": ["x", "x"], "stated": [0.5, 0.9]})
    with pytest.raises(ValueError, match="one vote in each row"):
        fc.aggregate(table, worker_columns=["ann", "bob"], confidence="stated")
