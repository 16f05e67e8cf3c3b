"""Workers with correlated errors are detected, and independent workers are not."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.panels import (
    add_label_noise,
    build_panel,
    simulate_copies_and_judges,
    simulate_correlated_workers,
    simulate_multilabel_votes,
    simulate_with_random_workers,
)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n_copies", "n_classes"), [(3, 2), (6, 2), (3, 5), (3, 100)])
def test_copies_are_detected_when_they_are_the_majority(seed, n_copies, n_classes):
    actual = fc.dependence(fc.aggregate(simulate_copies_and_judges(seed, 500, n_copies, n_classes)))
    assert actual.groups == [[f"copy{n}" for n in range(n_copies)]]
    assert 3 <= actual.effective_workers < 3.6
    assert "'copy0', 'copy1'" in repr(actual)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "options",
    [
        {"crowd": [0.95, 0.95, 0.95, 0.65, 0.65, 0.65]},
        {"crowd": [[0.97, 0.55]] * 6, "class_shares": [9, 1]},
        {"crowd": [0.94, 0.94, 0.8, 0.8, 0.5, 0.5]},
    ],
    ids=["experts agree", "all miss a rare class", "the others guess"],
)
def test_independent_workers_are_not_reported(seed, options):
    actual = fc.dependence(fc.simulate(2000, 6, 6, graph="regular", seed=seed, **options).votes)
    assert (actual.groups, actual.effective_workers, actual.n_compared) == ([], 6, 15)


def test_copier_is_found_in_a_sparse_crowd():
    rows = simulate_with_random_workers(0)[0].to_frame()
    copied = rows[rows["worker"] == 5]
    actual = fc.dependence(pd.concat([rows, copied.assign(worker=500)]))
    (pair,) = actual.pairs[["worker", "other", "items", "agreement"]].to_numpy().tolist()
    assert pair == [5, 500, len(copied), 1]
    assert actual.effective_workers == pytest.approx(100, abs=0.05)


def test_group_larger_than_neighbor_limit_is_connected():
    actual = fc.dependence(simulate_copies_and_judges(0, 300, n_copies=50, n_judges=20))
    assert actual.groups == [sorted(f"copy{n}" for n in range(50))]


def test_gold_shows_errors_that_everyone_shares():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=400)
    source = add_label_noise(truth, 0.7, rng)
    votes = build_panel({name: add_label_noise(source, 0.95, rng) for name in "abcd"})
    assert fc.dependence(votes).groups == []
    actual = fc.dependence(fc.aggregate(votes, gold=dict(enumerate(truth))))
    assert actual.groups == [list("abcd")]

    is_error = votes.to_frame().pivot(index="item", columns="worker")["label"].ne(truth, axis=0)
    for pair in actual.pairs.itertuples():
        assert pair.shared_errors == pytest.approx(
            (is_error[pair.worker] & is_error[pair.other]).sum()
        )


def test_effective_workers_match_kish_with_random_gold():
    ratios = []
    for seed in range(5):
        votes, truth = simulate_correlated_workers(seed, n_workers=6)
        is_error = votes.to_frame().pivot(index="item", columns="worker")["label"].ne(truth, axis=0)
        kish = 6**2 / is_error.corr().to_numpy().sum()
        without_gold = fc.dependence(votes)
        actual = fc.dependence(fc.aggregate(votes, gold=dict(enumerate(truth[:100]))))
        assert (without_gold.is_upper_bound, actual.is_upper_bound) == (True, False)
        assert "at most" in repr(without_gold)
        assert "at most" not in repr(actual)
        assert without_gold.effective_workers >= kish
        ratios.append(actual.effective_workers / kish)
    assert ratios == pytest.approx([1] * 5, abs=0.25)


@pytest.mark.parametrize(("n_workers", "degree"), [(6, 6), (60, 5), (40, 40)])
def test_effective_size_of_independent_workers_with_gold(n_workers, degree):
    votes, truth = fc.simulate(500, n_workers, degree, graph="regular")
    actual = fc.dependence(fc.aggregate(votes, gold={item: truth[item] for item in range(100)}))
    assert actual.effective_workers >= 0.9 * n_workers


def test_non_random_gold_gives_upper_bound():
    votes, truth = fc.simulate(1000, 5, 5, graph="regular", crowd=[0.8] * 5)
    disputed = np.argsort(fc.aggregate(votes, "majority").confidence)[:100]
    actual = fc.dependence(fc.aggregate(votes, gold={int(n): truth[n] for n in disputed}))
    assert (actual.is_upper_bound, actual.effective_workers) == (True, 5)


def test_dependence_per_question():
    jobs = {
        "copied": simulate_copies_and_judges(0),
        "honest": simulate_copies_and_judges(0, n_copies=1),
    }
    actual = fc.dependence(fc.Results({name: fc.aggregate(job) for name, job in jobs.items()}))
    assert (len(actual["copied"].groups), len(actual["honest"].groups)) == (1, 0)


def test_copied_multilabel_answers_are_detected():
    assert fc.dependence(simulate_multilabel_votes()).groups == [["guesser", "twin"]]


def test_insufficient_overlap_is_reported():
    actual = fc.dependence(build_panel({"a": "xy", "b": "xy"}))
    assert actual.pairs.empty
    assert "share enough items" in repr(actual)
