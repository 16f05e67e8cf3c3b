"""`Auto` as a whole: continuity, calibration, and state that carries over batches."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.methods.auto.calibration import load_calibrator
from tests.support.data import (
    build_votes,
    generate_irregular_rows,
    list_suite_datasets,
    load_real_dataset,
)
from tests.support.designs import (
    DESIGNS,
    build_job,
    sample_assignment,
    sample_classes,
    sample_votes,
    sample_votes_with_difficulty,
)

pytestmark = pytest.mark.filterwarnings("ignore::fastcrowd.VotesWarning", "error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_accuracy(result, truth):
    return (result.labels == truth[result.items]).mean()


@pytest.mark.parametrize(
    "options",
    [{}, {"class_shares": [0.85, 0.15]}, {"n_classes": 4}, {"n_classes": 20, "graph": "random"}],
)
def test_large_independent_crowd_matches_dawid_skene(options):
    votes, truth = fc.simulate(60_000, 1_000, scale="nominal", **options)
    auto, dawid_skene = (
        fc.evaluate(fc.aggregate(votes, name), truth) for name in ("auto", "dawid-skene")
    )
    assert auto.accuracy >= dawid_skene.accuracy - 0.003
    assert auto.calibration_error <= 0.05


@pytest.mark.parametrize("n_unused", [1, 20])
@pytest.mark.parametrize("name", ["hard_items", "labelling_rules", "random_gold_shows_the_expert"])
def test_unused_classes_have_no_effect(name, n_unused, rng):
    votes, truth, gold = DESIGNS[name](rng)
    n_classes, expected = truth.max() + 1, fc.aggregate(votes, gold=gold)
    classes = range(n_classes + n_unused)
    result = fc.aggregate(votes.to_frame(), gold=gold, classes=classes, scale="nominal")
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_allclose(result.proba[:, :n_classes], expected.proba, atol=1e-3)


@pytest.mark.parametrize("name", ["hard_items", "labelling_rules", "one_judge_run_three_times"])
def test_one_vote_changes_other_items_little(name, rng):
    frame = DESIGNS[name](rng).votes.to_frame()
    expected = fc.aggregate(frame, scale="nominal").confidence
    for row in rng.choice(len(frame), 5):
        with_typo = frame.assign(label=frame["label"].mask(frame.index == row, 99))
        confidence = fc.aggregate(with_typo, scale="nominal").confidence
        assert np.abs(confidence - expected).mean() < 0.03


def test_calibration_changes_no_label(rng, monkeypatch):
    votes = DESIGNS["each_has_confusions_of_their_own"](rng).votes
    expected, calibrator = fc.aggregate(votes), load_calibrator()
    perturbed = calibrator._replace(output_weights=rng.normal(size=calibrator.output_weights.shape))
    monkeypatch.setattr("fastcrowd.methods.auto.calibration.load_calibrator", lambda: perturbed)
    result = fc.aggregate(votes)
    np.testing.assert_array_equal(result.labels, expected.labels)
    assert np.abs(result.confidence - expected.confidence).mean() > 0.05


@pytest.mark.parametrize("n_classes", [2, 3, 30])
def test_renaming_classes_changes_no_label(n_classes, rng):
    truth = sample_classes(rng, *[1] * n_classes, size=300)
    first, second = sample_votes(rng, truth, [0.8, 0.8], n_classes)
    columns = np.array(
        [np.append(first, second), np.append(second, first)]
    )  # Exactly equal workers.
    result, renamed = (
        fc.aggregate(build_job(truth, list(sign * columns)).votes) for sign in (1, -1)
    )
    np.testing.assert_array_equal(result.labels, -renamed.labels)
    np.testing.assert_array_equal(result.tied, renamed.tied)


@pytest.mark.parametrize("method", ["auto", "majority"])
def test_sparse_probabilities_match_dense_table(method):
    rows = [*generate_irregular_rows(0, 40, 200), *((300, k, k) for k in range(30)), (301, 0, None)]
    result = fc.aggregate(build_votes(rows, scale="nominal"), method, gold={0: 39, 1: 5})
    np.testing.assert_allclose(result.proba.sum(axis=1), 1)
    expected = np.where(result.codes < 0, np.nan, result.proba.max(axis=1))
    np.testing.assert_allclose(result.confidence, expected)
    sparse = result.sparse_proba().tocoo()
    np.testing.assert_allclose(sparse.data, result.proba[sparse.row, sparse.col])


def test_majority_of_many_classes_matches_counts():
    votes = build_votes(generate_irregular_rows(1, 40, 200), scale="nominal")
    frame, result = votes.to_frame(), fc.aggregate(votes, "majority")
    expected = pd.crosstab(frame["item"], frame["label"], normalize="index")
    np.testing.assert_allclose(result.proba, expected)
    np.testing.assert_array_equal(result.labels, expected.idxmax(axis=1))
    n_top = expected.eq(expected.max(axis=1), axis=0).sum(axis=1)
    np.testing.assert_array_equal(result.tied, n_top > 1)


@pytest.mark.parametrize("earlier_degree", [1, 3])
@pytest.mark.parametrize("degree", [1, 3])
def test_model_estimates_class_prior_of_each_batch(earlier_degree, degree, rng):
    def simulate_batch(positive_rate, votes_per_item):
        truth = sample_classes(rng, 1 - positive_rate, positive_rate)
        columns = sample_votes(rng, truth, np.linspace(0.78, 0.95, 8))
        return build_job(truth, columns, sample_assignment(rng, 8, votes_per_item))

    model = fc.aggregate(simulate_batch(0.03, earlier_degree).votes).model
    votes, truth, _ = simulate_batch(0.6, degree)
    baseline = compute_accuracy(fc.aggregate(votes, "majority"), truth)
    for result in model.predict(votes), fc.aggregate(votes, prior=model):
        assert compute_accuracy(result, truth) >= baseline - 0.02
        assert result.parameters["class_prior"][1] == pytest.approx(0.6, abs=0.15)
    single_item = model.predict(fc.Votes([0], [0], [1], scale="nominal"))
    assert single_item.parameters["class_prior"][1] < 0.2


@pytest.mark.parametrize("n_classes", [3, 30])
def test_fifty_chained_batches_match_one_fit(n_classes, rng):
    truth = sample_classes(rng, *np.linspace(1, 3, n_classes), size=4_000)
    columns = sample_votes_with_difficulty(rng, truth, rng.uniform(0.5, 5, 30), n_classes)
    frame = build_job(truth, columns, sample_assignment(rng, 30, 4, len(truth))).votes.to_frame()
    model = None
    for _, batch in frame.groupby(frame["item"] // 80):
        model = fc.aggregate(batch, prior=model, classes=range(n_classes), scale="nominal").model
    expected = compute_accuracy(fc.aggregate(frame, scale="nominal"), truth)
    assert compute_accuracy(model.predict(frame), truth) >= expected - 0.01


@pytest.mark.parametrize(
    "name", ["hard_items", "labelling_rules", "sixty_classes", "random_gold_shows_the_expert"]
)
def test_saved_model_reproduces_accuracy(name, rng, tmp_path):
    votes, truth, gold = DESIGNS[name](rng)
    result = fc.aggregate(votes, gold=gold)
    result.save(tmp_path / "model")
    predicted = fc.load(tmp_path / "model").predict(votes)
    assert predicted.parameters["model_weight"] == pytest.approx(result.parameters["model_weight"])
    assert compute_accuracy(predicted, truth) >= compute_accuracy(result, truth) - 0.015


@pytest.mark.parametrize("iterations", [1, 2, 40])
def test_any_iteration_count_gives_labels_and_model(iterations, rng):
    votes, truth, _ = DESIGNS["hard_items"](rng)
    result = fc.aggregate(votes, fc.Auto(iterations=iterations))
    assert result.iterations == iterations
    assert compute_accuracy(result, truth) > 0.75
    assert compute_accuracy(result.model.predict(votes), truth) > 0.75


def test_callback_does_not_change_fit_with_prior(rng):
    votes = DESIGNS["each_has_confusions_of_their_own"](rng).votes
    prior = fc.aggregate(votes).model
    observed = fc.aggregate(votes, prior=prior, callback=lambda *_: None)
    np.testing.assert_array_equal(observed.proba, fc.aggregate(votes, prior=prior).proba)


@pytest.mark.parametrize("name", ["many_always_say_yes", "a_confusing_kind_of_item", "hard_items"])
def test_anonymous_and_one_time_workers_match_majority(name, rng):
    votes, truth, _ = DESIGNS[name](rng)
    frame, expected = votes.to_frame(), fc.evaluate(fc.aggregate(votes, "majority"), truth).accuracy
    for workers in None, np.arange(len(frame)):
        result = fc.aggregate(fc.Votes(frame["item"], workers, frame["label"], scale="nominal"))
        assert fc.evaluate(result, truth).accuracy >= expected - 0.015


@pytest.mark.parametrize("seed", range(60))
def test_small_job_gives_probabilities_and_loadable_model(seed, tmp_path):
    rng = np.random.default_rng(seed)
    n_classes = rng.choice([1, 2, 5, 17, 40])

    def simulate_batch():
        n_items, n_workers, n_votes = map(rng.choice, ([1, 4, 60], [1, 3, 40], [1, 9, 400]))
        items, truth = rng.integers(n_items, size=n_votes), rng.integers(n_classes, size=n_items)
        is_correct = rng.random(n_votes) < rng.choice([0, 0.7, 1])
        labels = np.where(is_correct, truth[items], rng.integers(n_classes, size=n_votes))
        gold = {item: truth[item] for item in np.unique(items)[: rng.choice([0, 1, 99])]}
        workers = rng.integers(n_workers, size=n_votes)
        return fc.Votes(
            items,
            workers,
            labels,
            classes=range(n_classes),
            scale="nominal",
            gold=gold,
            repeats="keep",
        )

    model = None
    for batch_index in range(3):
        batch = simulate_batch()
        result = fc.aggregate(batch, prior=model) if batch_index < 2 else model.predict(batch)
        np.testing.assert_allclose(result.proba.sum(axis=1), 1)
        has_label = result.codes >= 0
        np.testing.assert_allclose(
            result.confidence[has_label], result.proba.max(axis=1)[has_label]
        )
        result.save(tmp_path / "model")
        model = fc.load(tmp_path / "model")


def test_real_suite_gains_over_majority():
    gains = [
        fc.evaluate(fc.aggregate(votes), truth).accuracy
        - fc.evaluate(fc.aggregate(votes, "majority"), truth).accuracy
        for votes, truth in map(load_real_dataset, list_suite_datasets())
    ]
    assert np.mean(gains) >= 0.02
    assert min(gains) >= -0.035
