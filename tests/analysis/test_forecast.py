"""`forecast_accuracy` against the accuracy that further simulated votes reach."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.analysis.budget.forecast import compute_effective_count
from tests.support.panels import simulate_multilabel_votes


def simulate_job(misleading_proportion):
    """Return 9 votes on each item, and the truth. Workers err together on the misleading items."""
    rng, n_items = np.random.default_rng(0), 2000
    truth = pd.Series(rng.integers(2, size=n_items))
    is_misleading = rng.random((n_items, 1)) < misleading_proportion
    accuracy = np.where(is_misleading, 0.1, 0.95 if misleading_proportion else 0.75)
    labels = truth.to_numpy()[:, None] ^ (rng.random((n_items, 9)) > accuracy)
    return labels, truth


def fit_votes(labels, vote_count, gold=None):
    return fc.aggregate(fc.Votes.from_wide(labels[:, :vote_count]), gold=gold)


@pytest.mark.parametrize("misleading_proportion", [0, 0.2])
def test_forecast_matches_further_votes(misleading_proportion):
    labels, truth = simulate_job(misleading_proportion)
    gold = truth[:300]
    table = fc.forecast_accuracy(fit_votes(labels, 3, gold), [3, 9])
    actual = [np.mean((fit_votes(labels, count, gold).labels == truth)[300:]) for count in (3, 9)]
    assert table.columns.tolist() == ["vote_count", "accuracy", "low", "high"]
    assert ((table["low"] < actual) & (actual < table["high"])).all()
    assert np.ptp(table["accuracy"]) == pytest.approx(np.ptp(actual), abs=0.03)


def test_correlated_errors_put_the_target_out_of_reach():
    labels, truth = simulate_job(0.2)
    result = fit_votes(labels, 9, truth[:300])
    assert fc.forecast_accuracy(result, [np.inf])["high"][0] < 0.9
    unresolved = fc.next_votes(result).query("not settled")
    assert unresolved["reachable"].mean() < 0.05
    assert (unresolved["votes_needed"].isna() == ~unresolved["reachable"]).all()


def test_gold_narrows_the_interval():
    labels, truth = simulate_job(0)
    tables = [fc.forecast_accuracy(fit_votes(labels, 3, truth[:n]), [3]) for n in (0, 50, 500)]
    widths = [(table["high"] - table["low"])[0] for table in tables]
    assert widths[0] > widths[1] > 2 * widths[2]


def test_effective_count_is_the_inverse_variance_of_a_mean():
    covariance = np.full((7, 7), 0.3) + 0.7 * np.eye(7)
    assert compute_effective_count(7, 0.3) == pytest.approx(1 / covariance.mean())


@pytest.mark.parametrize(
    "fit_result",
    [
        lambda: fc.aggregate(fc.simulate(200, 9, 3, n_classes=300).votes),
        lambda: fc.aggregate(fc.simulate(200, 9, 3).votes, "majority", gold={0: 1}),
        lambda: fc.aggregate(fc.simulate(200, 9, 3, scale="ordinal").votes),
        lambda: fc.aggregate(fc.simulate(200, 9, 3, scale="ordinal").votes, gold={0: 2}),
        lambda: fc.aggregate(simulate_multilabel_votes()),
        lambda: fc.aggregate(fc.Votes([1], ["a"], ["x"])),
        lambda: fc.aggregate(fc.Votes([1, 2], ["a", "a"], ["x", "y"]), gold={1: "x", 2: "x"}),
    ],
)
def test_default_curve_is_ordered_and_increasing(fit_result):
    table = fc.forecast_accuracy(fit_result())
    assert len(table) >= 4 and table["accuracy"].is_monotonic_increasing
    bounded = np.pad(table[["low", "accuracy", "high"]], ((0, 0), (1, 1)), constant_values=(0, 1))
    assert (np.diff(bounded) >= 0).all()


def test_each_question_with_classes_has_its_rows():
    questions = {
        "a": fc.simulate(50, 5, 3).votes,
        "b": fc.simulate(50, 5, 3, scale="interval").votes,
    }
    results = fc.aggregate(questions)
    assert fc.forecast_accuracy(results, [3, 5])["question"].tolist() == ["a", "a"]
    with pytest.raises(ValueError, match="interval scale have no accuracy"):
        fc.forecast_accuracy(results["b"])


@pytest.mark.parametrize("vote_counts", [[], 3, [0], [np.nan], ["3"]])
def test_invalid_vote_counts_raise(vote_counts):
    with pytest.raises((TypeError, ValueError), match="vote_counts must be"):
        fc.forecast_accuracy(fc.aggregate(fc.simulate(50, 5, 3).votes), vote_counts)
