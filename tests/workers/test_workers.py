"""The worker table: accuracy, its interval, gold, rates by class and flags."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, false_discovery_control

import fastcrowd as fc
from fastcrowd.workers.statistics import select_discoveries
from tests.support.data import load_real_dataset
from tests.support.panels import (
    add_label_noise,
    build_panel,
    simulate_correlated_workers,
    simulate_multilabel_votes,
    simulate_with_random_workers,
)


def build_worker_table(votes, method=None, **options):
    return fc.aggregate(votes, method, **options).worker_table().set_index("worker")


def generate_accurate_workers(truth, rng, count=5):
    return {f"w{n}": add_label_noise(truth, 0.85, rng) for n in range(count)}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (None, {}),
        ("majority", {"graph": "zipf", "n_items": 3000, "n_workers": 200}),
        (None, {"n_classes": 4}),
        (None, {"class_shares": [9, 1], "n_items": 2000}),
    ],
)
def test_interval_coverage_and_flag_recall(method, options):
    simulations = [simulate_with_random_workers(seed, **options) for seed in range(10)]
    table = pd.concat(
        [
            build_worker_table(votes, method).assign(actual_accuracy=actual_accuracy)
            for votes, actual_accuracy in simulations
        ]
    )
    is_random, is_flagged = table["actual_accuracy"] < 0.75, table["flag"] != ""
    assert (
        0.92
        <= table["actual_accuracy"].between(table.accuracy_low, table.accuracy_high).mean()
        <= 0.98
    )
    assert is_flagged[is_random & (table["votes"] >= 100)].mean() >= 0.9
    assert is_random[is_flagged].mean() >= 0.95


def test_accurate_workers_are_not_flagged_on_rte():
    votes, truth = load_real_dataset("rte")
    rows = votes.to_frame()
    accuracy = (rows["label"] == rows["item"].map(truth)).groupby(rows["worker"]).mean()
    is_flagged = build_worker_table(votes)["flag"] != ""
    assert is_flagged.any()
    assert accuracy[is_flagged].max() < 0.8


def test_flag_matches_worker_type():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=300)
    faulty_workers = {
        "guessing": add_label_noise(truth, 0.5, rng),
        "mostly wrong": add_label_noise(truth, 0.1, rng),
    }
    faulty_workers["always one answer"] = 0 * truth
    unflagged_workers = {
        "weak": add_label_noise(truth, 0.68, rng),
        "three wrong votes": 1 - truth[:3],
    }
    flags = build_worker_table(
        build_panel(generate_accurate_workers(truth, rng) | faulty_workers | unflagged_workers)
    )["flag"]
    assert flags[flags != ""].to_dict() == {name: name for name in faulty_workers}


def test_constant_worker_is_flagged_with_rare_class():
    rng = np.random.default_rng(0)
    truth = (rng.random(1000) < 0.1).astype(int)
    table = build_worker_table(
        build_panel(generate_accurate_workers(truth, rng) | {"constant": 0 * truth})
    )
    assert table.index[table["flag"] != ""].tolist() == ["constant"]
    metrics = table.loc["constant", ["accuracy", "recall_0", "recall_1"]].tolist()
    assert metrics == pytest.approx([0.9, 1, 0], abs=0.02)


def test_single_class_assignment_is_not_flagged():
    rng = np.random.default_rng(0)
    truth = np.arange(600) // 300
    columns = generate_accurate_workers(truth, rng) | {
        "right": truth[:300],
        "fair": add_label_noise(truth, 0.8, rng)[:300],
    }
    assert (build_worker_table(build_panel(columns))["flag"] == "").all()


def test_low_degree_workers_are_not_flagged():
    votes, _ = simulate_with_random_workers(0, n_items=100, n_workers=200)
    assert (build_worker_table(votes)["flag"] == "").all()


@pytest.mark.parametrize("repeats", ["merge", "keep"])
def test_unchecked_worker_has_nan_accuracy(repeats):
    rows = fc.simulate(200, 10, graph="regular").votes.to_frame()
    singletons = pd.DataFrame({"item": np.arange(200, 250), "worker": 99, "label": 1})
    votes = fc.Votes.from_frame(pd.concat([rows, singletons, singletons]), repeats=repeats)
    row = build_worker_table(votes).loc[99]
    assert np.isnan(row["accuracy"])
    assert row[["accuracy_low", "accuracy_high", "flag"]].tolist() == [0, 1, ""]


def test_gold_accuracy_excludes_gold_authors():
    votes = build_panel(
        {"a": "xxyy", "b": "xyyx", "c": [None, None, None, "y"]}, gold={0: "x", 1: "x"}
    )
    votes.gold_authors = [("0", "a")]
    table = build_worker_table(votes)
    assert table["gold_votes"].tolist() == [1, 2, 0]
    np.testing.assert_array_equal(table["gold_accuracy"], [1, 0.5, np.nan])
    assert "gold_accuracy" not in build_worker_table(votes, gold=False)


def test_accuracy_on_all_gold_equals_wilson_estimate():
    truth = np.arange(100) % 2
    table = build_worker_table(
        build_panel({"a": truth ^ (np.arange(100) < 20)}), gold=dict(enumerate(truth))
    )
    actual = table.loc["a", ["accuracy", "accuracy_low", "accuracy_high"]].tolist()
    assert actual == pytest.approx(
        [0.8, *binomtest(80, 100).proportion_ci(method="wilson")], abs=1e-4
    )


def test_recall_columns_follow_class_order_with_positive():
    votes, _ = fc.simulate(2000, 5, 5, graph="regular", crowd=[[0.95, 0.7]] * 5)
    recalls = build_worker_table(votes, "harmonic", positive=0)[["recall_0", "recall_1"]]
    assert recalls.mean().tolist() == pytest.approx([0.95, 0.7], abs=0.03)


def test_many_classes_omit_recall_columns():
    votes, truth = fc.simulate(500, 10, n_classes=30, crowd=[0.8] * 10)
    table, frame = build_worker_table(votes), votes.to_frame()
    expected = (frame["label"] == truth[frame["item"]].to_numpy()).mean()
    assert table.filter(like="recall").shape[1] == 0
    assert table["accuracy"].mean() == pytest.approx(expected, abs=0.01)


def test_precision_and_recall_on_gold_equal_proportions():
    truth = np.arange(100) < 40
    table = build_worker_table(
        build_panel({"a": np.arange(100) // 10 % 5 > 0}), gold=dict(enumerate(truth))
    )
    actual = table.loc["a", ["precision_True", "recall_True", "precision_False", "recall_False"]]
    assert actual.tolist() == pytest.approx([30 / 80, 30 / 40, 10 / 20, 10 / 60])


def test_multilabel_accuracy_requires_all_options():
    table = build_worker_table(simulate_multilabel_votes(n_items=400), gold={0: ("a",)})
    assert table.index[table["flag"] == "guessing"].tolist() == ["guesser", "twin"]
    accurate_means = table.loc["w0":"w4", ["accuracy", "recall_a", "precision_a"]].mean()
    assert accurate_means.tolist() == pytest.approx([0.9**3, 0.9, 0.36 / 0.42], abs=0.04)
    assert (table["gold_votes"] == 1).all()


def test_always_empty_answer_is_flagged_with_rare_options():
    rng = np.random.default_rng(0)
    truth = rng.random((40, 12)) < 0.08
    rows = [truth ^ (rng.random(truth.shape) < np.where(truth, 0.2, 0.02)) for _ in range(5)]
    columns = {
        n: [tuple(np.flatnonzero(x).tolist()) for x in values] for n, values in enumerate(rows)
    }
    flags = build_worker_table(build_panel(columns | {9: [()] * 40}))["flag"]
    assert flags[flags != ""].to_dict() == {9: "always one answer"}


def compute_true_accuracy(votes, truth):
    rows = votes.to_frame()
    return (rows["label"] == truth[rows["item"]]).groupby(rows["worker"]).mean()


def compute_coverage(table, actual_accuracy):
    return actual_accuracy.between(table["accuracy_low"], table["accuracy_high"]).mean()


def test_random_gold_corrects_correlated_errors():
    coverage = []
    for seed in range(10):
        votes, truth = simulate_correlated_workers(seed, n_workers=6)
        table = build_worker_table(votes, gold=dict(enumerate(truth[:100])))
        coverage.append(compute_coverage(table, compute_true_accuracy(votes, truth)))
        assert table.attrs["accuracy_means"] == "accuracy"
        assert (table["accuracy_high"] - table["accuracy_low"]).max() < 0.21
        assert table.filter(like="precision").mean(axis=None) == pytest.approx(
            table["accuracy"].mean(), abs=0.03
        )
    assert np.mean(coverage) >= 0.85


def test_hard_items_lower_interval_without_gold():
    rng = np.random.default_rng(0)
    truth, item_accuracy = rng.integers(2, size=3000), rng.beta(2, 0.7, 3000)
    votes = build_panel({n: add_label_noise(truth, item_accuracy, rng) for n in range(7)})
    table, actual_accuracy = build_worker_table(votes), compute_true_accuracy(votes, truth)
    assert table.attrs["accuracy_means"] == "agreement with the crowd"
    assert (table["accuracy"] - actual_accuracy).min() > 0.05
    assert compute_coverage(table, actual_accuracy) == 1


def test_gold_removes_flag_from_outvoted_expert():
    votes, truth = simulate_correlated_workers(0, source_accuracy=0.52, expert=0.98)
    assert build_worker_table(votes, "majority").loc["expert", "flag"] == "guessing"
    for size in 12, 60:
        assert (
            build_worker_table(votes, gold=dict(enumerate(truth[:size]))).loc["expert", "flag"]
            == ""
        )
    table = build_worker_table(votes, gold=dict(enumerate(truth[:60])))
    assert table.loc["expert", "accuracy"] > 0.9 > 0.65 > table["accuracy"].drop("expert").max()


@pytest.mark.parametrize("source", ["disputes", "one class"])
def test_selected_gold_is_not_treated_as_random(source):
    rng = np.random.default_rng(0)
    truth, item_accuracy = rng.integers(2, size=1500), rng.choice([0.55, 0.97], 1500, p=[0.2, 0.8])
    columns = {n: add_label_noise(truth, item_accuracy, rng) for n in range(5)}
    is_selected = np.isin(sum(columns.values()), [2, 3]) if source == "disputes" else truth == 1
    votes = build_panel(columns)
    table = build_worker_table(
        votes, gold={int(n): truth[n] for n in np.flatnonzero(is_selected)[:100]}
    )
    assert table.attrs["accuracy_means"] == "agreement with the crowd"
    assert table["accuracy"].tolist() == pytest.approx(
        compute_true_accuracy(votes, truth), abs=0.05
    )
    assert (table["flag"] == "").all()


def generate_tie_breaker(truth, rng):
    one, two, senior = (add_label_noise(truth, accuracy, rng) for accuracy in (0.8, 0.8, 0.97))
    return {"one": one, "two": two, "senior": np.where(one != two, senior, None)}


def generate_skewed_teams(truth, rng):
    team = (truth == 1) ^ (rng.random(len(truth)) < 0.05)
    return {n: np.where(team == n % 2, add_label_noise(truth, 0.9, rng), None) for n in range(6)}


def generate_rules(truth, rng):
    fires = [rng.random(len(truth)) < np.where(truth == n % 2, 0.3, 0.02 * n) for n in range(6)]
    return {n: np.where(values, n % 2, None) for n, values in enumerate(fires)}


def generate_rare_class(truth, rng):
    return {n: add_label_noise(truth * (rng.random(len(truth)) < 0.01), 0.9, rng) for n in range(5)}


@pytest.mark.parametrize(
    "design", [generate_tie_breaker, generate_skewed_teams, generate_rules, generate_rare_class]
)
@pytest.mark.parametrize("n_items", [100, 1000])
def test_assignment_design_causes_no_flags(design, n_items):
    for rng in map(np.random.default_rng, range(3)):
        assert (
            build_worker_table(build_panel(design(rng.integers(2, size=n_items), rng)))["flag"]
            == ""
        ).all()


def test_duplicate_workers_do_not_discredit_independent_ones():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=500)
    source_labels = add_label_noise(truth, 0.55, rng, 3)
    columns = {f"good{n}": add_label_noise(truth, 0.85, rng, 3) for n in range(4)}
    columns |= {f"copy{n}": add_label_noise(source_labels, 0.97, rng, 3) for n in range(4)}
    votes = build_panel(columns, scale="nominal")
    independent = build_worker_table(votes).filter(like="good", axis=0)
    assert (independent["flag"] == "").all()
    assert (independent["accuracy"] > 0.55).all()  # Taking the duplicates as correct gives 0.46.


def test_constant_rule_beside_classifier_is_not_flagged():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=3000)
    random_rule = np.where(rng.random(3000) < 0.2, 1, None)
    votes = build_panel(
        generate_rules(truth, rng) | {6: random_rule, 7: add_label_noise(truth, 0.9, rng)}
    )
    assert (build_worker_table(votes)["flag"] == "").all()
    flags = fc.aggregate(votes, gold=dict(enumerate(truth[:1000]))).worker_table()["flag"]
    assert flags.tolist() == [""] * 6 + ["guessing", ""]


def test_perfect_rule_has_high_accuracy():
    rng = np.random.default_rng(0)
    assert (
        build_worker_table(build_panel(generate_rules(rng.integers(2, size=3000), rng))).loc[
            0, "accuracy"
        ]
        > 0.85
    )


def test_median_seconds_column_requires_times():
    votes = build_panel({"a": "xy", "b": "xy"})
    assert "median_seconds" not in build_worker_table(votes)
    votes.worker_seconds = np.array([2.5, 40])
    assert build_worker_table(votes)["median_seconds"].to_dict() == {"a": 2.5, "b": 40}


def test_benjamini_hochberg_matches_scipy():
    p_values = np.random.default_rng(0).random(200) ** 4
    expected = false_discovery_control(p_values) <= 0.05
    np.testing.assert_array_equal(select_discoveries(p_values, 200), expected)


def test_summary_reports_agreement():
    result = fc.aggregate(
        build_panel({"a": "xxyyx", "b": "xxyy", "c": "xyyx"}), "majority", gold={0: "y"}
    )
    assert "agreement with the crowd: 78% of votes" in repr(result)
