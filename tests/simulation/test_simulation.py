"""Simulated graphs and crowds have their documented distributions."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.simulation import (
    GRAPHS,
    Beta,
    ItemResponse,
    LimitedSources,
    SpammerHammer,
    Uniform,
    simulate_rows,
)


def simulate_complete_graph(n_items, n_workers, crowd, **options):
    """Return the votes of a complete graph, with the truth and whether each vote is correct."""
    rows, truth = simulate_rows(
        n_items, n_workers, n_workers, graph="regular", crowd=crowd, **options
    )
    rows["truth"] = rows["item"].map(truth)
    return rows.assign(is_correct=rows["label"] == rows["truth"])


def measure_accuracies(*args, **options):
    return (
        simulate_complete_graph(*args, **options).groupby("worker")["is_correct"].mean().to_numpy()
    )


def test_defaults_generate_standard_workload():
    rows, truth = simulate_rows()
    assert (rows.dtypes == np.int64).all()
    assert (len(rows), len(truth)) == (1_000_000, 200_000)
    assert (np.bincount(rows["item"]) == 5).all()
    assert not rows["item"].is_monotonic_increasing
    assert rows["worker"].value_counts().max() == pytest.approx(14_300, rel=0.05)
    assert rows.duplicated(["item", "worker"]).sum() == pytest.approx(4_400, rel=0.1)
    assert (rows["label"] == rows["item"].map(truth)).mean() == pytest.approx(0.725, abs=0.02)


@pytest.mark.parametrize("graph", GRAPHS)
def test_output_is_determined_by_seed(graph):
    first, repeated, other = (
        simulate_rows(50, 20, graph=graph, seed=seed)[0] for seed in (1, 1, 2)
    )
    assert first.equals(repeated)
    assert not first.equals(other)
    votes, _ = fc.simulate(50, 20, graph=graph, seed=1)
    pd.testing.assert_frame_equal(votes.to_frame(), fc.Votes.from_frame(first).to_frame())


@pytest.mark.parametrize("graph", ["regular", "uniform", "pareto"])
@pytest.mark.parametrize("n_workers", [5, 7, 101])
def test_balanced_graphs_have_equal_load_and_no_repeats(graph, n_workers):
    rows, _ = simulate_rows(500, n_workers, 5, graph=graph)
    assert not rows.duplicated(["item", "worker"]).any()
    assert np.ptp(np.bincount(rows["worker"], minlength=n_workers)) <= 1


def test_item_degrees_follow_graph_distribution():
    def sample_degrees(graph):
        return np.bincount(simulate_rows(9_000, 200, 5, graph=graph)[0]["item"])

    assert set(sample_degrees("regular")) == {5}
    np.testing.assert_allclose(np.bincount(sample_degrees("uniform")), [0] + [1_000] * 9, rtol=0.12)
    pareto = sample_degrees("pareto")
    assert (pareto.min(), pareto.max()) == (5, 200)
    assert (pareto >= 50).mean() == pytest.approx(0.1**0.9, rel=0.1)


def test_explicit_accuracies_are_reproduced():
    np.testing.assert_allclose(measure_accuracies(5_000, 3, [1, 0.7, 0]), [1, 0.7, 0], atol=0.02)
    table = [[0.9, 0.5, 0.2], [0.3, 1.0, 0.6]]
    rows = simulate_complete_graph(15_000, 2, table, n_classes=3)
    np.testing.assert_allclose(rows.pivot_table("is_correct", "worker", "truth"), table, atol=0.025)
    errors = rows.query("truth == 2 and not is_correct")
    assert (errors["label"] == 0).mean() == pytest.approx(0.5, abs=0.025)


def test_spammers_are_random_and_hammers_are_correct():
    actual = measure_accuracies(2_000, 10, SpammerHammer(0.7), n_classes=4)
    assert (actual == 1).sum() == 7
    np.testing.assert_allclose(actual[actual < 1], 0.25, atol=0.04)


@pytest.mark.parametrize(
    ("crowd", "mean", "variance"),
    [(Uniform(0.2, 0.8), 0.5, 0.03), ("beta", 0.75, 0.18), (Beta(2, 2), 0.5, 0.05)],
)
def test_sampled_accuracies_have_expected_moments(crowd, mean, variance):
    actual = measure_accuracies(300, 1_500, crowd)
    assert actual.mean() == pytest.approx(mean, abs=0.03)
    assert actual.var() == pytest.approx(variance, rel=0.12)


@pytest.mark.parametrize("model_class", [Uniform, Beta])
@pytest.mark.parametrize("per_class", [False, True])
def test_per_class_accuracies_are_uncorrelated(model_class, per_class):
    rows = simulate_complete_graph(1_000, 200, model_class(per_class=per_class))
    correlation = rows.pivot_table("is_correct", "worker", "truth").corr().iloc[0, 1]
    assert correlation == pytest.approx(0 if per_class else 1, abs=0.2)


def test_limited_sources_follow_geometric_weights():
    rows = simulate_complete_graph(400, 1_500, LimitedSources(3, 0.8, 0.5))
    label_matrix = rows.pivot(index="worker", columns="item", values="label").to_numpy()
    _, group_sizes = np.unique(label_matrix, axis=0, return_counts=True)
    np.testing.assert_allclose(np.sort(group_sizes) / 1_500, [1 / 7, 2 / 7, 4 / 7], atol=0.04)
    assert rows["is_correct"].mean() == pytest.approx(0.8, abs=0.04)


def test_item_response_is_logistic_in_ability():
    crowd = ItemResponse([[-1, 0], [1, 2]], prevalence=0.5, difficulty_sd=0, log_clarity_sd=0)
    actual = simulate_complete_graph(20_000, 2, crowd).pivot_table("is_correct", "worker", "truth")
    np.testing.assert_allclose(actual, 1 / (1 + np.exp([[0.5, -0.5], [-1.5, -2.5]])), atol=0.02)


@pytest.mark.parametrize(("crowd", "published_accuracy"), [("clubs-a", 0.82), ("clubs-b", 0.81)])
def test_clubs_presets_match_published_majority_accuracy(crowd, published_accuracy):
    n_correct = simulate_complete_graph(20_000, 4, crowd).groupby("item")["is_correct"].sum()
    assert (n_correct > 2).mean() == pytest.approx(published_accuracy, abs=0.025)


def test_truth_follows_class_shares():
    _, truth = simulate_rows(20_000, 5, 1, n_classes=3, class_shares=[7, 0, 3])
    np.testing.assert_allclose(np.bincount(truth) / 20_000, [0.7, 0, 0.3], atol=0.015)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": "star"}, "graph must be one of 'zipf'"),
        ({"crowd": "kind"}, "crowd must be one of 'uniform'"),
        ({"crowd": 0.8}, "one for each worker"),
        ({"crowd": [0.9, 0.8]}, "pass n_workers=2"),
        ({"crowd": "clubs-a", "n_classes": 3}, "pass n_workers=4 and n_classes=2"),
        ({"crowd": [90, 80, 70, 60]}, "not percentages"),
        ({"crowd": [0.9, np.nan, 0.7, 0.6]}, "finite"),
        ({"class_shares": [0.2, 0.3, 0.5]}, "n_classes=2"),
        ({"class_shares": [0, 0]}, "not all zero"),
        ({"graph": "regular", "votes_per_item": 5}, "lower votes_per_item"),
        ({"votes_per_item": 2.5}, "votes_per_item must be"),
    ],
)
def test_invalid_options_raise_specific_errors(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fc.simulate(10, 4, **options)
