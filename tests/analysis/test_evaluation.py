"""`evaluate` against a naive implementation, and `compare` against reference statistics."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastcrowd as fc
from fastcrowd._runtime import memory
from fastcrowd.analysis.evaluation import comparison, metrics
from fastcrowd.simulation import Raters
from tests.support.data import (
    build_votes,
    generate_irregular_rows,
    get_real_data_path,
    load_real_dataset,
)


def compute_naive_metrics(result, truth):
    true_positives, predictions, bins, losses = Counter(), Counter(), defaultdict(float), []
    for item, row in zip(result.items, result.proba, strict=True):
        if item in truth:
            proba = dict(zip(result.classes, row, strict=True))
            best = [label for label in proba if math.isclose(proba[label], max(row))]
            predictions.update(dict.fromkeys(best, 1 / len(best)))
            accuracy = (truth[item] in best) / len(best)
            true_positives[truth[item]] += accuracy
            bins[min(int(10 * max(row)), 9)] += max(row) - accuracy
            losses.append(-math.log(max(proba[truth[item]], 1e-6)))
    sizes, n_items = Counter(truth.values()), len(truth)
    f1 = [
        2 * true_positives[label] / (sizes[label] + predictions[label]) for label in result.classes
    ]
    return {
        "accuracy": true_positives.total() / n_items,
        "error": 1 - true_positives.total() / n_items,
        "f1": f1[1] if len(f1) == 2 else np.mean(f1),
        "average_recall": np.mean([true_positives[label] / sizes[label] for label in sizes]),
        "log_loss": np.mean(losses),
        "calibration_error": sum(map(abs, bins.values())) / n_items,
        "n_items": n_items,
    }


@pytest.mark.parametrize(
    ("method", "n_classes"), [("majority", 2), ("majority", 4), ("dawid-skene", 3), ("bsp", 2)]
)
def test_metrics_match_naive_implementation(method, n_classes):
    rows = generate_irregular_rows(0, n_classes, n_items=150)
    truth = {item: label for item, _, label in rows if item % 5}
    result = fc.aggregate(build_votes(rows), method)
    assert asdict(fc.evaluate(result, truth)) == pytest.approx(compute_naive_metrics(result, truth))


@pytest.mark.parametrize("name", ["rte", "dog", "web"])
def test_majority_metrics_match_peer_scores(name):
    peers = pd.read_csv(get_real_data_path("peer-scores.csv"), index_col=["name", "method"])
    expected = peers.loc[(name, "majority"), ["accuracy", "average_recall", "log_loss"]]
    votes, truth = load_real_dataset(name, "keep")
    actual = pd.Series(asdict(fc.evaluate(fc.aggregate(votes, "majority"), truth)))
    np.testing.assert_allclose(actual[expected.index], expected, atol=1e-4)


@pytest.mark.parametrize("method", ["majority", "kos", "harmonic"])
def test_tie_and_missing_vote_have_accuracy_one_half(method):
    votes = build_votes([(1, "a", "x"), (1, "b", "y"), (2, "a", None)])
    for label in "xy":
        actual = fc.evaluate(fc.aggregate(votes, method), {1: label, 2: label})
        assert actual.accuracy == 0.5
        assert np.isnan([actual.log_loss, actual.calibration_error]).all() == (method == "kos")


def test_gold_in_the_fit_is_not_scored():
    votes = build_votes([(1, "a", 0), (2, "a", 0), (3, "a", 1)])
    result = fc.aggregate(votes, "majority", gold={1: 1})
    actual = fc.evaluate(result, {"1": "1", "2": "1", "3": "1"})
    assert (actual.n_items, actual.accuracy) == (2, 0.5)
    with pytest.raises(ValueError, match="gold=False"):
        fc.evaluate(result, {1: 1})


def test_f1_is_of_the_positive_class():
    rows, truth = [(1, "a", "no"), (2, "a", "no"), (3, "a", "yes")], {1: "no", 2: "no", 3: "no"}
    result = fc.aggregate(build_votes(rows), "majority")
    assert fc.evaluate(result, truth).f1 == 0
    assert fc.evaluate(result, truth, positive="no").f1 == 0.8
    assert fc.evaluate(fc.aggregate(build_votes(rows, positive="no"), "bsp"), truth).f1 == 0.8
    assert fc.evaluate(fc.aggregate(build_votes(rows), "bsp", positive="no"), truth).f1 == 0.8


def test_unmatched_truth_is_reported():
    result = fc.aggregate(build_votes([(1, "a", "y"), (2, "a", "y")]), "majority")
    with pytest.warns(fc.VotesWarning, match="1 of the ids in truth"):
        assert fc.evaluate(result, {1: "y", 9: "y"}).n_items == 1
    with pytest.warns(fc.VotesWarning, match="labels that no vote has"):
        actual = fc.evaluate(result, {1: "y", 2: "x"})
    assert (actual.accuracy, actual.f1) == pytest.approx((0.5, 2 / 3))
    assert actual.log_loss == pytest.approx(-math.log(1e-6) / 2)


def test_evaluate_rejects_invalid_types():
    votes = build_votes([(1, "a", "x")])
    with pytest.raises(TypeError, match="expected a Result"):
        fc.evaluate(votes, {1: "x"})
    with pytest.raises(TypeError, match="truth must be a dict"):
        fc.evaluate(fc.aggregate(votes, "majority"), {"x"})


def simulate_mixed_workers(n_items=1_000, seed=0):
    return fc.simulate(n_items, 5, 5, graph="regular", crowd=[0.9, 0.8, 0.6, 0.6, 0.5], seed=seed)


@pytest.mark.parametrize("n_items", [1_000, 30_000])
def test_interval_is_that_of_paired_differences(n_items):
    votes, truth = simulate_mixed_workers(n_items)
    table = fc.compare(votes, ["majority", "em"], truth)
    assert table.columns[:5].tolist() == ["method", "accuracy", "difference", "low", "high"]
    first, second = (fc.aggregate(votes, name).labels == truth for name in table["method"])
    gains = second.astype(int) - first
    assert table["accuracy"].tolist() == pytest.approx([first.mean(), second.mean()])
    expected = stats.norm.interval(0.95, gains.mean(), gains.sem())
    assert table.loc[1, ["low", "high"]].tolist() == pytest.approx(expected, abs=gains.sem() / 4)


@pytest.mark.parametrize("metric", metrics.CLASS_METRICS)
def test_any_metric_can_be_tested(metric):
    votes, truth = simulate_mixed_workers(300)
    table = fc.compare(votes, {"one": "majority", "two": fc.BP()}, truth, metric=metric)
    actual = fc.evaluate(fc.aggregate(votes, "bp"), truth)
    row = table.set_index("method").loc["two"]
    assert row.index[0] == metric
    assert row[list(asdict(actual))].to_dict() == pytest.approx(asdict(actual))
    assert row["low"] < row["difference"] < row["high"]


@pytest.fixture
def fits(monkeypatch):
    """Record every result that `compare` fits."""
    results = []

    def record_fit(*args, **options):
        results.append(fc.aggregate(*args, **options))
        return results[-1]

    monkeypatch.setattr(comparison, "aggregate", record_fit)
    return results


def test_votes_gold_is_held_out_and_cross_fitted(fits):
    votes, truth = simulate_mixed_workers(100)
    votes.gold = truth[:50].to_dict()
    table = fc.compare(votes, ["majority", "clubs"])
    assert table["cross_fitted"].tolist() == [False, True]
    assert not fits[0].is_gold.any()
    held_out = np.array([~fit.is_gold[:50] for fit in fits[1:]])
    assert (held_out.sum(axis=0) == 1).all()
    labels = (held_out * [fit.labels[:50] for fit in fits[1:]]).sum(axis=0)
    assert table.loc[1, "accuracy"] == pytest.approx((labels == truth[:50]).mean())


def test_cross_fitted_items_stay_paired():
    votes, truth = fc.simulate(100, 1, 1, crowd=[0.7])  # With one worker, all methods agree.
    table = fc.compare(votes, ["majority", "clubs"], truth)
    assert table.loc[1, ["low", "high"]].tolist() == [0, 0]


def test_gold_outside_the_truth_is_fitted_on(fits):
    votes, truth = simulate_mixed_workers(100)
    votes.gold = truth[:30].to_dict()
    table = fc.compare(votes, ["majority", "clubs"], truth[20:])
    assert [np.flatnonzero(fit.is_gold).tolist() for fit in fits] == [list(range(20))] * 2
    assert not table["cross_fitted"].any()


def assert_z_test(table, fits, truths):
    scores = [fc.evaluate(fit, truths[k // 2]).accuracy for k, fit in enumerate(fits)]
    z = stats.ttest_rel(scores[1::2], scores[::2]).statistic
    assert table["z"].tolist() == pytest.approx([0, z])
    assert table["p"].tolist() == pytest.approx([1, 2 * stats.norm.sf(abs(z))])


def test_z_test_over_samples_of_the_votes(fits):
    votes, truth = simulate_mixed_workers(400)
    table = fc.compare(votes, ["majority", "em"], truth, samples=10)
    sizes = [fit.votes.n_votes for fit in fits]
    assert sizes[:2] == [2_000, 2_000] and len(sizes) == 22
    assert np.mean(sizes[2:]) == pytest.approx(1_800, abs=15)
    assert_z_test(table, fits[2:], [truth] * 10)


def test_z_test_over_runs(fits):
    runs = [simulate_mixed_workers(100, seed) for seed in range(30)]
    table = fc.compare(runs, ["majority", "em"])
    assert_z_test(table, fits, [run.truth for run in runs])
    row = table.loc[1]
    assert row["high"] - row["low"] == pytest.approx(3.92 * row["difference"] / row["z"], rel=0.1)


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ("em", {}, "must be a list"),
        ([], {}, "no methods"),
        ([fc.BP(), fc.BP(iterations=2)], {}, "in a dict"),
        (["em"], {"truth": None}, "no truth"),
        (["em"], {"metric": "auc"}, "metric must be one of"),
        (["em"], {"samples": 1}, "at least 2"),
        (["clubs"], {}, "at least 2 items in truth"),
    ],
)
def test_compare_rejects_invalid_arguments(methods, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fc.compare(simulate_mixed_workers(10).votes, methods, **{"truth": {0: 1}} | options)


def test_simulated_runs_reject_truth_argument():
    with pytest.raises(ValueError, match="their own truth"):
        fc.compare([simulate_mixed_workers(10), simulate_mixed_workers(10)], ["em"], {0: 1})


@pytest.mark.parametrize("scale", ["ordinal", "interval"])
def test_scores_are_measured_by_their_distance(scale):
    votes, truth = fc.simulate(200, 10, 3, scale=scale)
    result = fc.aggregate(votes, gold=truth[:20])
    actual, scores, truth = fc.evaluate(result, truth), result.score[20:], truth[20:]
    expected = np.sqrt(np.mean((scores - truth) ** 2)), np.mean(abs(scores - truth))
    assert (actual.rmse, actual.mae) == pytest.approx(expected)
    assert actual.rank_correlation == pytest.approx(stats.spearmanr(scores, truth).statistic)
    if scale == "ordinal":
        assert actual.accuracy == pytest.approx(
            np.mean(result.labels[20:] == truth.round()), abs=0.05
        )


def test_ratings_are_compared_by_their_rmse():
    votes, truth = fc.simulate(300, 10, 5, scale="ordinal", crowd=Raters(careless=0.2))
    table = fc.compare(votes.to_frame(), ["mean", "majority", "auto"], truth).set_index("method")
    assert table.columns[0] == "rmse"
    assert table.loc["auto", "high"] < 0 < table.loc["majority", "low"]
    assert fc.compare(votes, truth=truth)["method"].tolist() == ["mean", "median", "auto"]
    with pytest.raises(ValueError, match="choose metric= from rmse"):
        fc.compare(votes.to_frame(), ["mean"], truth, metric="f1")


def test_multi_label_accuracy_is_of_whole_answers():
    answers, truth = ["ab", "a", "", "b"], dict(enumerate(map(tuple, ["ab", "ab", "", "a"])))
    votes = build_votes([(item, "w", tuple(answer)) for item, answer in enumerate(answers)])
    actual = fc.evaluate(fc.aggregate(votes, "majority"), truth)
    assert (actual.accuracy, actual.option_accuracy) == (2 / 4, 5 / 8)
    assert actual.f1 == pytest.approx((4 / 5 + 2 / 4) / 2)
    assert fc.compare(votes, ["majority"], truth)["accuracy"].tolist() == [0.5]
    with pytest.warns(fc.VotesWarning, match="options that no vote has"):
        assert fc.evaluate(fc.aggregate(votes, "majority"), {0: ("a", "b", "c")}).accuracy == 0


def test_each_question_with_a_truth_is_scored():
    (tone, tones), (size, sizes) = (
        simulate_mixed_workers(100),
        fc.simulate(100, 5, 3, scale="interval"),
    )
    votes, truth = {"tone": tone, "size": size, "other": tone}, {"tone": tones, "size": sizes}
    results = fc.aggregate(votes)
    actual = fc.evaluate(results, truth)
    assert actual == {name: fc.evaluate(results[name], truth[name]) for name in truth}
    table = fc.compare(results, truth=truth).set_index(["question", "method"])
    assert table.loc[("tone", "auto"), "accuracy"] == pytest.approx(actual["tone"].accuracy)
    assert table.loc[("size", "auto"), "rmse"] == pytest.approx(actual["size"].rmse)


def test_result_is_compared_with_its_prior_and_without_the_truth():
    votes, truth = simulate_mixed_workers(20, seed=1)
    prior = fc.aggregate(simulate_mixed_workers(500).votes, "dawid-skene").model
    expected = fc.evaluate(fc.aggregate(votes, prior=prior), truth).log_loss
    for gold in False, truth:
        result = fc.aggregate(votes, prior=prior, gold=gold)
        table = fc.compare(votes, {"ours": result, "alone": "dawid-skene"}, truth)
        assert table["log_loss"][0] == pytest.approx(expected) != table["log_loss"][1]


def test_many_classes_do_not_build_dense_proba():
    votes, truth = fc.simulate(300, 10, 3, n_classes=40)
    result = fc.aggregate(votes, "majority")
    actual = fc.evaluate(result, truth)
    assert "proba" not in vars(result)
    assert asdict(actual) == pytest.approx(compute_naive_metrics(result, truth.to_dict()))


def test_compare_omits_method_that_exceeds_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**28)
    runs = [fc.simulate(8_000, 400, n_classes=400, seed=seed) for seed in (0, 1)]
    methods = ["dawid-skene", "majority", "mace"]
    for arguments in (runs[0].votes, methods, runs[0].truth), (runs, methods):
        with pytest.warns(fc.VotesWarning, match="dawid-skene is omitted .* GB of memory"):
            table = fc.compare(*arguments)
        assert table.equals(fc.compare(arguments[0], methods[1:], *arguments[2:]))
    with pytest.raises(MemoryError, match="GB of memory"):
        fc.compare(runs[0].votes, methods[:1], runs[0].truth)
