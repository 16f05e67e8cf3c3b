import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastcrowd as fc


def aggregate_verdicts(truth, rng, error_rates=0.05):
    """Three judges grade each system's answer to each prompt. `truth` is systems × prompts."""
    frame = pd.DataFrame(np.argwhere(np.ones_like(truth)), columns=["system", "prompt"])
    frame = frame.assign(item=frame.index, system=frame["system"].map(dict(enumerate("ABC"))))
    frame = pd.concat([frame.assign(worker=worker) for worker in range(3)])
    is_error = rng.random((3, *truth.shape)) < error_rates
    frame["label"] = np.where((truth ^ is_error).ravel(), "pass", "fail")
    return fc.aggregate(frame, "majority", keep=["system", "prompt"])


def to_labels(truth):
    return pd.Series(np.where(truth.ravel(), "pass", "fail"))


def get_pass_row(result, truth, **options):
    table = fc.compare_groups(result, truth, by="system", baseline="A", **options)
    return table[table["class"] == "pass"].iloc[0]


def test_fully_checked_items_give_the_paired_t_interval():
    rng = np.random.default_rng(0)
    truth = rng.random(800) + rng.normal(0, 0.2, (2, 800)) < [[0.5], [0.6]]
    row = get_pass_row(aggregate_verdicts(truth, rng), to_labels(truth), pair_by="prompt")
    expected = stats.ttest_rel(*truth[::-1].astype(float)).confidence_interval()
    assert row["difference"] == pytest.approx(np.diff(truth.mean(axis=1))[0])
    np.testing.assert_allclose([row["low"], row["high"]], expected, atol=2e-4)


def test_intervals_cover_when_judges_favor_one_system():
    rows = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        truth = rng.random(600) < [[0.6], [0.66]]
        result = aggregate_verdicts(truth, rng, np.where(~truth & [[False], [True]], 0.4, 0.03))
        rows.append(
            get_pass_row(result, to_labels(truth).sample(240, random_state=seed), pair_by="prompt")
        )
    table = pd.DataFrame(rows)
    assert ((table["low"] < 0.06) & (table["high"] > 0.06)).mean() >= 0.9
    assert table["difference"].mean() == pytest.approx(0.06, abs=0.015)


def test_pairing_narrows_the_interval():
    rng = np.random.default_rng(0)
    truth = rng.random(1_000) < [[0.6], [0.66]]
    result, sample = aggregate_verdicts(truth, rng), to_labels(truth).sample(300, random_state=0)
    paired, unpaired = get_pass_row(result, sample, pair_by="prompt"), get_pass_row(result, sample)
    assert paired["low"] > max(unpaired["low"], 0)


def test_ratings_give_one_mean_difference_per_group():
    rng = np.random.default_rng(0)
    truth = (rng.normal(5, 2, 300) + np.array([[0], [0.5], [-1]])).ravel()
    items = np.tile(np.arange(900), 3)
    ratings = truth[items] + rng.normal(0, 0.5, 2_700)
    votes = fc.Votes(items, np.repeat(range(3), 900), ratings, scale="interval")
    groups = {"by": np.repeat(["A", "B", "C"], 300), "pair_by": np.tile(range(300), 3)}
    sample = pd.Series(truth).sample(200, random_state=0)
    table = fc.compare_groups(fc.aggregate(votes, "mean"), sample, baseline="A", **groups)
    assert table.columns.tolist() == ["group", "difference", "low", "high"]
    assert table["group"].tolist() == ["B", "C"]
    np.testing.assert_allclose(table["difference"], [0.5, -1], atol=0.15)


def test_unknown_baseline_and_small_sample_are_rejected():
    rng = np.random.default_rng(0)
    truth = rng.random((2, 50)) < 0.5
    result = aggregate_verdicts(truth, rng)
    with pytest.raises(ValueError, match=r"baseline='Z'.*'A', 'B'"):
        fc.compare_groups(result, to_labels(truth), by="system", baseline="Z")
    with pytest.raises(ValueError, match="at least 2 items of both 'B' and 'A'"):
        get_pass_row(result, to_labels(truth)[:51])
