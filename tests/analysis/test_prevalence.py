"""Estimates of proportions and means, and the coverage of their intervals."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import beta, rankdata

import fastcrowd as fc
from fastcrowd.analysis.groups import Groups
from fastcrowd.analysis.prevalence.estimators import estimate_mean, estimate_proportions
from fastcrowd.analysis.prevalence.sampling import _compute_rank_z

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::fastcrowd.VotesWarning")

N_ITEMS = 3000


def estimate_proportion(predicted, sample, truth):
    columns = (csr_array(1.0 * values[:, None]) for values in (predicted, truth[sample]))
    groups = Groups.from_size(len(predicted))
    return np.ravel(estimate_proportions(next(columns), groups, sample, next(columns), False))


@pytest.fixture(scope="module")
def biased_judges():
    """Return the result and the truth of three judges who all pass half of model b's failures."""
    rng = np.random.default_rng(0)
    model = np.repeat(["a", "b"], N_ITEMS // 2)
    passes = rng.random(N_ITEMS) < 0.5
    appears_to_pass = passes | ((model == "b") & (rng.random(N_ITEMS) < 0.5))
    columns = {
        judge: np.where(appears_to_pass ^ (rng.random(N_ITEMS) < 0.1), "pass", "fail")
        for judge in "xyz"
    }
    rows = pd.DataFrame(columns | {"item": range(N_ITEMS), "model": model})
    rows = rows.melt(["item", "model"], var_name="worker", value_name="label")
    return fc.aggregate(rows, keep="model"), pd.Series(np.where(passes, "pass", "fail"))


@pytest.mark.parametrize("n_positive", [0, 1, 5, 50, 100])
def test_constant_predictions_give_jeffreys_interval(n_positive):
    value, *ends = estimate_proportion(
        np.zeros(N_ITEMS), np.arange(100), np.arange(N_ITEMS) < n_positive
    )
    assert value == n_positive / 100
    assert ends == pytest.approx(
        beta.ppf([0.025, 0.975], n_positive + 0.5, 100.5 - n_positive), abs=3e-4
    )


def test_large_sample_matches_regression_estimator():
    rng = np.random.default_rng(0)
    predicted = rng.random(40_000)
    truth, sample = rng.random(40_000) < 0.2 + 0.6 * predicted, np.arange(4000)
    slope, intercept = np.polyfit(predicted[sample], truth[sample], 1)
    residuals = truth[sample] - slope * predicted[sample]
    error = np.sqrt(residuals.var() / 4000 + (slope * predicted).var() / 40_000)
    expected = intercept + slope * predicted.mean() + np.array([0, -1.96, 1.96]) * error
    assert estimate_proportion(predicted, sample, truth) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("rate", "false_negative_rate", "false_positive_rate"),
    [(0.5, 0.1, 0.1), (0.3, 0.0, 0.02), (0.03, 0.5, 0.0), (0.015, 0.9, 0.001), (0.01, 0.1, 0.02)],
)
def test_intervals_cover_also_where_classes_and_errors_are_rare(
    rate, false_negative_rate, false_positive_rate
):
    rng = np.random.default_rng(1)
    truth = rng.random(N_ITEMS) < rate
    predicted = rng.random(N_ITEMS) < np.where(truth, 1 - false_negative_rate, false_positive_rate)
    samples = (rng.choice(N_ITEMS, 100, replace=False) for _ in range(150))
    _, low, high = np.transpose(
        [estimate_proportion(predicted, sample, truth) for sample in samples]
    )
    assert np.mean((low <= truth.mean()) & (truth.mean() <= high)) >= 0.92
    if rate > 0.1:
        assert np.mean(high - low) < 0.7 * 2 * 1.96 * truth.std() / 10


@pytest.mark.parametrize("size", [4, 100])
def test_interval_for_a_mean_covers(size):
    rng = np.random.default_rng(2)
    truth = 1e9 + rng.normal(size=N_ITEMS)
    predicted = truth + rng.normal(1, 0.4, N_ITEMS)
    samples = (rng.choice(N_ITEMS, size, replace=False) for _ in range(150))
    estimates = [
        estimate_mean(predicted, Groups.from_size(N_ITEMS), sample, truth[sample])
        for sample in samples
    ]
    _, low, high = np.reshape(estimates, (-1, 3)).T
    assert np.mean((low <= truth.mean()) & (truth.mean() <= high)) >= 0.92
    assert np.mean(high - low) < 0.7 * 2 * 3.18 / np.sqrt(size)


def test_without_truth_the_labels_are_counted_and_there_is_no_interval(biased_judges):
    result, _ = biased_judges
    with pytest.warns(fc.VotesWarning, match="no interval.*truth=.*at random"):
        table = fc.prevalence(result)
    assert table.columns.tolist() == ["class", "share", "low", "high"]
    assert table["share"].tolist() == [np.mean(result.labels == name) for name in table["class"]]
    assert table[["low", "high"]].isna().all(axis=None)


def test_sample_corrects_each_groups_own_bias(biased_judges):
    result, truth = biased_judges
    table = fc.prevalence(result, truth.sample(400, random_state=0), by="model")
    assert table.groupby("group")["share"].sum().tolist() == pytest.approx([1, 1])
    passes = table[table["class"] == "pass"].set_index("group")
    assert (passes["low"] < 0.5).all() and (passes["high"] > 0.5).all()
    assert passes.loc["b", "high"] < np.mean(result.labels[N_ITEMS // 2 :] == "pass")


def test_groups_may_be_given_in_any_form(biased_judges):
    result, truth = biased_judges
    sample, model = truth.sample(100, random_state=0), result.item_table()["model"]
    expected = fc.prevalence(result, sample, by="model")
    for by in (["model"], model[::-1], model.to_dict(), model.to_numpy(), model.tolist()):
        pd.testing.assert_frame_equal(
            fc.prevalence(result, sample, by), expected, check_dtype=False
        )
    assert fc.prevalence(result, sample, model[:2000])["group"].isna().sum() == 2
    with pytest.raises(ValueError, match=r"no column 'tone'.*keep="):
        fc.prevalence(result, sample, "tone")


def test_unsampled_group_has_no_interval(biased_judges):
    result, truth = biased_judges
    with pytest.warns(fc.VotesWarning, match="no item of 1 group"):
        table = fc.prevalence(result, truth[:100], by="model")
    assert table["low"].isna().tolist() == [False, False, True, True]
    assert table["share"][3] == np.mean(result.labels[N_ITEMS // 2 :] == "pass")


@pytest.mark.parametrize("method", ["auto", "kos"])
@pytest.mark.filterwarnings("ignore:KOS is made for", "ignore::fastcrowd.ConvergenceWarning")
def test_predictions_exclude_gold(method):
    votes, truth = fc.simulate(300, 10)
    sample = truth.sample(100, random_state=0)
    pd.testing.assert_frame_equal(
        fc.prevalence(fc.aggregate(votes, method, gold=sample), sample),
        fc.prevalence(fc.aggregate(votes, method), sample),
    )


def test_non_random_sample_is_detected(biased_judges):
    result, truth = biased_judges
    with pytest.raises(ValueError, match=r"most disputed.*random=True"):
        fc.prevalence(result, truth[fc.review(result, size=50)["item"]])
    with pytest.raises(ValueError, match="other predicted labels"):
        fc.prevalence(result, truth[result.labels == "fail"].sample(100, random_state=0))
    fc.prevalence(result, truth[fc.review(result, random=True)["item"]])


def test_rank_statistic_matches_ranks_within_each_stratum():
    rng = np.random.default_rng(0)
    values, strata, ranks = rng.integers(9, size=200), rng.choice([-3, 0, 4], 200), np.zeros(200)
    variances, items = np.zeros(200), np.flatnonzero(values > 5)[:30]
    for mask in strata == np.unique(strata)[:, None]:
        ranks[mask] = (rankdata(values[mask]) - 0.5) / mask.sum() - 0.5
        variances[mask] = ranks[mask].var()
    expected = (ranks[items].sum() - 0.5) / np.sqrt(variances[items].sum())
    assert _compute_rank_z(values, strata, items) == pytest.approx(expected)


def test_unmatched_class_gets_a_proportion(biased_judges):
    result, truth = biased_judges
    sample = truth.sample(100, random_state=0).mask(np.arange(100) < 10, "unsafe")
    with pytest.warns(fc.VotesWarning, match="no vote has .'unsafe'"):
        table = fc.prevalence(result, sample).set_index("class")
    assert table.loc["unsafe", "share"] == pytest.approx(0.1)


def test_many_classes_need_no_table_of_probabilities():
    votes, truth = fc.simulate(2000, 30, n_classes=200)
    result = fc.aggregate(votes)
    table = fc.prevalence(result, truth.sample(200, random_state=0))
    true = truth.value_counts(normalize=True).reindex(table["class"], fill_value=0).to_numpy()
    assert np.mean((table["low"] <= true) & (true <= table["high"])) > 0.95
    assert table["share"].sum() == pytest.approx(1)


def test_each_question_and_option_has_its_rows():
    colors = [("red", "round"), ("red",), (), ("red",)] * 25
    sizes = ["big", "small"] * 50
    rows = pd.DataFrame({"item": range(100), "worker": "w", "looks": colors, "size": sizes})
    results = fc.aggregate(rows, label=["looks", "size"])
    truth = {"looks": dict(enumerate(colors)), "size": dict(enumerate(sizes))}
    table = fc.prevalence(results, truth)
    assert table["question"].tolist() == ["looks", "looks", "size", "size"]
    assert table["class"].tolist() == ["red", "round", "big", "small"]
    assert table["share"].tolist() == pytest.approx([0.75, 0.25, 0.5, 0.5])


def test_predictions_exclude_votes_marked_as_gold():
    votes, truth = fc.simulate(300, 10, 3)
    sample, rows = truth.sample(100, random_state=0), votes.to_frame()
    expert = pd.DataFrame({"item": sample.index, "worker": 99, "label": sample})
    marked = fc.Votes.from_frame(pd.concat([rows, expert]), gold=sample)
    marked.gold_authors = [(item, 99) for item in sample.index]
    pd.testing.assert_frame_equal(
        fc.prevalence(fc.aggregate(marked, "majority"), sample),
        fc.prevalence(fc.aggregate(votes, "majority"), sample),
    )


@pytest.mark.parametrize(
    ("scale", "columns"),
    [
        ("interval", ["mean", "low", "high"]),
        ("ordinal", ["class", "share", "low", "high", "mean", "mean_low", "mean_high"]),
    ],
)
def test_sample_corrects_rater_bias(scale, columns):
    rng = np.random.default_rng(0)
    truth = pd.Series(rng.integers(1, 5, 1000))
    ratings = truth.to_numpy()[:, None] + (rng.random((1000, 3)) < 0.6)
    result = fc.aggregate(fc.Votes.from_wide(ratings, scale=scale))
    table = fc.prevalence(result, truth.sample(100, random_state=0))
    assert table.columns.tolist() == columns
    _, low, high = table.iloc[0, -3:]
    assert low < truth.mean() < high < truth.mean() + 0.2 < result.score.mean()
    fractional = fc.prevalence(result, truth.sample(100, random_state=0) + 0.25)
    assert fractional["mean"].tolist() == pytest.approx([table["mean"][0] + 0.25])


@pytest.mark.filterwarnings("ignore:.*no label")
def test_items_without_votes_are_excluded():
    votes, truth = fc.simulate(500, 10, class_shares=[9, 1])
    rows, sample = votes.to_frame(), truth.sample(100, random_state=0)
    padded = fc.Votes(
        [*rows["item"], *range(500, 1000)],
        [*rows["worker"], *[0] * 500],
        [*rows["label"], *[None] * 500],
    )
    tables = (fc.prevalence(fc.aggregate(job, "majority"), sample) for job in (votes, padded))
    pd.testing.assert_frame_equal(*tables)


def test_constant_sample_interval_covers_mean():
    truth = np.where(np.arange(N_ITEMS) % 100, 5.0, 1.0)
    predicted = truth + np.random.default_rng(0).normal(0, 1, N_ITEMS)
    sample = np.arange(1, 100)
    _, low, high = estimate_mean(predicted, Groups.from_size(N_ITEMS), sample, truth[sample])
    assert low < truth.mean() < high


def draw_by_class(truth, counts, seed):
    parts = [truth[truth == code].sample(n, random_state=seed) for code, n in enumerate(counts)]
    return pd.concat(parts)


@pytest.mark.parametrize(
    ("shares", "counts", "sampling"),
    [([1, 4], [50, 50], None), ([2, 3], [50, 50], None), ([1, 2, 7], [33, 41, 27], "by_class")],
)
def test_sample_drawn_by_class_gives_the_true_proportions(shares, counts, sampling):
    options = {"n_classes": len(shares), "class_shares": shares, "crowd": [0.8] * 3}
    votes, truth = fc.simulate(3000, 3, 3, graph="regular", **options)
    result, expected = fc.aggregate(votes), np.mean(truth == 0)
    samples = [draw_by_class(truth, counts, seed) for seed in range(30)]
    with warnings.catch_warnings(action="ignore"):
        table = pd.concat(
            [fc.prevalence(result, sample, sampling=sampling)[:1] for sample in samples]
        )
    assert table["share"].mean() == pytest.approx(expected, abs=0.02)
    assert ((table["low"] < expected) & (expected < table["high"])).mean() >= 0.9
    assert (table["high"] - table["low"]).mean() < 0.25


def test_sample_drawn_by_class_matches_the_rogan_gladen_formula():
    labels = np.repeat([1, 0, 1, 0], [45, 5, 10, 40])
    votes = fc.Votes.from_wide(np.r_[labels, np.repeat([1, 0], [700, 200])][:, None])
    with pytest.warns(fc.VotesWarning, match="drawn by class"):
        table = fc.prevalence(fc.aggregate(votes, "majority"), pd.Series(np.repeat([1, 0], 50)))
    assert table["share"][1] == pytest.approx((0.755 - 0.2) / (0.9 - 0.2), abs=1e-3)


def test_sample_that_fits_neither_estimate_is_refused():
    votes, truth = fc.simulate(3000, 20, 5, class_shares=[1, 4])
    result, groups = fc.aggregate(votes), np.arange(3000) % 2
    with pytest.raises(ValueError, match="sampling='by_class'"):
        fc.prevalence(result, draw_by_class(truth, [57, 41], 0))
    with pytest.raises(ValueError, match="at least 2 items of each class"):
        fc.prevalence(result, draw_by_class(truth, [50], 0), sampling="by_class")
    with pytest.raises(ValueError, match="only prevalence accepts"):
        fc.compare_groups(result, draw_by_class(truth, [50, 50], 0), by=groups, baseline=0)
    with pytest.raises(ValueError, match="sampling must be one of"):
        fc.prevalence(result, truth, sampling="stratified")


def test_sample_of_whole_pairs_counts_each_pair_once():
    """Ten systems answer each prompt alike, so 21 prompts are 21 draws, and not 210."""
    rng = np.random.default_rng(0)
    labels, (prompts, systems) = rng.integers(2, size=(100, 3)), np.divmod(np.arange(1000), 10)
    result = fc.aggregate(fc.Votes.from_wide(labels[prompts]), "majority")
    truth, options = pd.Series(result.labels), {"by": systems, "baseline": 0, "pair_by": prompts}
    for _ in range(5):
        sample = truth[np.isin(prompts, rng.choice(100, 21, replace=False))].iloc[1:]
        table = fc.compare_groups(result, sample, **options)
        assert ((table["low"] < 0) & (table["high"] > 0)).all()
    with pytest.raises(ValueError, match="other predicted labels"):
        fc.compare_groups(result, truth[truth == 0], **options)
