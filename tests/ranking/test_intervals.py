from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import fastcrowd as fc
from fastcrowd.ranking import intervals
from fastcrowd.simulation import simulate_comparisons
from tests.ranking import oracle


def get_half_widths(ranking):
    table = ranking.item_table().sort_values("item")
    return (table["score_high"] - table["score"]).to_numpy()


def repeat_as_prompts(frame, count):
    return frame.loc[frame.index.repeat(count)].reset_index(names="prompt")


def test_intervals_match_the_dense_inverse_and_sandwich():
    frame = repeat_as_prompts(simulate_comparisons(10, 400, max_rank_distance=3)[0], 4)
    ranking = fc.rank_items(frame, regularization=0)
    design = oracle.build_design(frame, 10, [])
    proba = expit(design @ ranking.scores.to_numpy())
    inverse = np.linalg.pinv(design.T * proba * (1 - proba) @ design, 1e-10)
    expected = stats.norm.ppf(0.975) * np.sqrt(np.diag(inverse))
    np.testing.assert_allclose(get_half_widths(ranking), expected, rtol=1e-6)

    residuals = (frame["label"] == "left").to_numpy() - proba
    gradients = pd.DataFrame(design * residuals[:, None]).groupby(frame["prompt"]).sum().to_numpy()
    counts = np.count_nonzero(gradients, axis=0)
    variances = np.diag(inverse @ gradients.T @ gradients @ inverse) * counts / (counts - 1)
    clustered = fc.rank_items(frame, regularization=0, cluster_by="prompt")
    expected = stats.t.ppf(0.975, counts - 1) * np.sqrt(variances)
    np.testing.assert_allclose(get_half_widths(clustered), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The items form 2 components", "error::RuntimeWarning")
def test_batched_solves_match_the_dense_inverse():
    first, second = (simulate_comparisons(n, 300, tie_strength=0.5)[0] for n in (12, 7))
    second[["left", "right"]] += 12
    hessian = replace(fc.rank_items(pd.concat([first, second]))._fit.hessian, tolerance=1e-10)
    inverse = hessian.compute_inverse()
    # The rows converge after different numbers of iterations, and the first after none.
    targets = np.random.default_rng(0).normal(size=(4, len(inverse))) * [[0], [1], [1], [1e6]]
    targets[1, :12] = 0
    errors = hessian.solve_systems(targets) - targets @ inverse
    assert (np.abs(errors) <= 1e-8 * np.abs(targets).max(axis=1, keepdims=True)).all()


@pytest.mark.parametrize("cluster_by", [None, "prompt"])
@pytest.mark.parametrize(("max_rank_distance", "tolerance"), [(None, 0.04), (4, 0.15)])
def test_sampled_intervals_match_the_exact_ones(
    monkeypatch, cluster_by, max_rank_distance, tolerance
):
    frame, _ = simulate_comparisons(
        80, 3_000, max_rank_distance=max_rank_distance, tie_strength=0.5
    )
    frame = repeat_as_prompts(frame, 3)
    exact = get_half_widths(fc.rank_items(frame, cluster_by=cluster_by))
    monkeypatch.setattr(intervals, "_MAX_DENSE_ITEMS", 0)
    monkeypatch.setattr(intervals, "_SPARSE_SAMPLE_COUNT", 399)
    sampled = get_half_widths(fc.rank_items(frame, cluster_by=cluster_by))
    np.testing.assert_allclose(sampled, exact, rtol=tolerance)


def test_sampled_intervals_see_a_single_link_between_two_groups(monkeypatch):
    first, second = (simulate_comparisons(30, 10_000, seed=seed)[0] for seed in (0, 1))
    second[["left", "right"]] += 30
    link = pd.DataFrame({"worker": [0], "left": [0], "right": [30], "label": ["left"]})
    frame = pd.concat([first, second, link])
    exact = get_half_widths(fc.rank_items(frame))
    monkeypatch.setattr(intervals, "_MAX_DENSE_ITEMS", 0)
    assert exact.min() > 2
    np.testing.assert_allclose(get_half_widths(fc.rank_items(frame)), exact, rtol=0.2)


@pytest.mark.parametrize("max_rank_distance", [None, 3])
def test_intervals_cover_the_true_scores_and_ranks(max_rank_distance):
    rates = []
    for seed in range(60):
        frame, truth = simulate_comparisons(30, 900, max_rank_distance=max_rank_distance, seed=seed)
        table = fc.rank_items(frame).item_table().set_index("item").sort_index()
        has_score = truth.between(table["score_low"], table["score_high"])
        has_rank = truth.rank(ascending=False).between(table["rank_low"], table["rank_high"])
        rates.append([has_score.mean(), has_rank.mean()])
    score_rate, rank_rate = np.mean(rates, axis=0)
    assert 0.92 < score_rate < 0.98 and 0.92 < rank_rate < 0.99
