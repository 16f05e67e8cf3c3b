"""The correction by gold is valid however the gold was drawn."""

import warnings

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

import fastcrowd as fc
from fastcrowd.methods.auto.regression import fit_regressions
from tests.support.designs import build_job, sample_classes, sample_votes_with_difficulty
from tests.support.panels import add_label_noise


@pytest.fixture(scope="module", params=[2, 5])
def job(request):
    rng = np.random.default_rng(0)
    truth = sample_classes(rng, 8, *[1] * (request.param - 1), size=2_000)
    columns = sample_votes_with_difficulty(rng, truth, rng.uniform(1, 3, 5), request.param)
    return build_job(truth, columns)


def compute_gain(job, items, labels):
    """Return the accuracy that gold adds on the other items."""
    gold = dict(zip(items.tolist(), labels.tolist(), strict=True))
    result = fc.aggregate(job.votes, gold=gold)
    before, after = (fit.labels == job.truth for fit in (fc.aggregate(job.votes), result))
    return after[~result.is_gold].mean() - before[~result.is_gold].mean()


@pytest.mark.parametrize("selection", ["random", "balanced", "one class", "least confident"])
def test_correct_gold_does_no_harm(job, selection):
    classes = np.unique(job.truth)
    items = {
        "random": np.arange(100),
        "balanced": np.concatenate([np.flatnonzero(job.truth == k)[:20] for k in classes]),
        "one class": np.flatnonzero(job.truth == 1)[:60],
        "least confident": np.argsort(fc.aggregate(job.votes).confidence)[:100],
    }[selection]
    with warnings.catch_warnings(action="ignore" if selection == "least confident" else "error"):
        assert compute_gain(job, items, job.truth[items]) > -0.01


def test_shifted_gold_warns_and_has_no_effect(job):
    with pytest.warns(fc.VotesWarning, match="unrelated to the votes.*shifted by a row"):
        assert abs(compute_gain(job, np.arange(200), job.truth[1:201])) < 0.005


def test_gold_of_only_corrections_has_no_effect(job):
    items = np.flatnonzero(fc.aggregate(job.votes).labels != job.truth)[:50]
    with pytest.warns(fc.VotesWarning, match="only corrections"):
        assert abs(compute_gain(job, items, job.truth[items])) < 0.005


@pytest.mark.parametrize("n_classes", [3, 30])
def test_gold_can_select_class_without_votes(n_classes):
    rng = np.random.default_rng(0)
    truth = sample_classes(rng, n_classes, *[1] * (n_classes - 1), size=3_000)
    swapped = np.array([1, 0, *range(2, n_classes)])[truth]
    job = build_job(truth, [add_label_noise(swapped, 0.97, rng, n_classes) for _ in range(3)])
    assert compute_gain(job, np.arange(300), truth[:300]) > 0.45


def test_saved_correction_keeps_class_that_had_no_votes():
    rng = np.random.default_rng(0)
    truth = sample_classes(rng, 1, 1, size=300)
    frame = build_job(
        truth, [add_label_noise(truth, 0.8, rng, 2) for _ in range(3)]
    ).votes.to_frame()
    model = fc.aggregate(
        frame, classes=range(3), scale="nominal", gold=dict(enumerate(truth[:100]))
    ).model
    assert model.predict(fc.Votes([0, 0, 0], range(3), [2, 2, 2])).labels.tolist() == [2]


@pytest.mark.parametrize("n_coefficients", [5, 60])
def test_regressions_match_general_optimizer(n_coefficients):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, n_coefficients)) * (rng.random((600, n_coefficients)) < 0.3)
    offsets = rng.normal(0, 5, (3, 200))  # Confident and wrong, so that Newton's steps overshoot.
    targets = rng.integers(3, size=200) == np.arange(3)[:, None]
    variances = rng.uniform(0.1, 20, (2, n_coefficients))
    modes, curvatures = fit_regressions(csr_array(features), offsets, targets, variances)

    def compute_log_proba(coefficients):
        return log_softmax(offsets + (features @ coefficients).reshape(3, -1), axis=0)

    def compute_loss(coefficients, variance):
        return (coefficients**2 / variance).sum() / 2 - compute_log_proba(coefficients)[
            targets
        ].sum()

    for mode, curvature, variance in zip(modes, curvatures, variances, strict=True):
        expected = minimize(compute_loss, np.zeros(n_coefficients), args=(variance,))
        assert compute_loss(mode, variance) == pytest.approx(expected.fun, abs=0.01)
        proba = np.exp(compute_log_proba(mode)).ravel()
        np.testing.assert_allclose(curvature, proba * (1 - proba) @ features**2)
