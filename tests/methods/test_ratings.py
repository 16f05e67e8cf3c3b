"""Ratings and measurements, from the choice of scale to the saved model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import fastcrowd as fc
from fastcrowd.cli import main
from fastcrowd.simulation import Raters, simulate_rows
from tests.support.data import build_votes
from tests.support.panels import build_panel

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SCALES = ["ordinal", "interval"]
GRADE_NAMES = ["never", "seldom", "at times", "often", "always"]
MIXED = Raters(careless=0.12, reversed=0.08)


def simulate_ratings(scale="interval", crowd=None, n_items=300, n_workers=25, n_votes=5, seed=0):
    sizes = n_items, n_workers, n_votes
    return simulate_rows(*sizes, graph="regular", crowd=crowd, scale=scale, seed=seed)


def compute_rmse(scores, truth):
    return np.sqrt(np.mean((scores - truth) ** 2))


def compute_error_ratio(frame, truth, **options):
    mean = frame.groupby("item")["label"].mean()
    return compute_rmse(fc.aggregate(frame, **options).score, truth) / compute_rmse(mean, truth)


def compute_coverage(result, truth):
    return np.mean((result.score_low <= truth) & (truth <= result.score_high))


# The choice of scale


def transform_labels(frame, transform):
    return frame.assign(label=transform(frame["label"]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x,
        lambda x: (20 * x).round().astype(int),
        lambda x: (4 * x).round().astype(int) * 5,
        lambda x: (1e6 * x).astype(int),
        lambda x: x.round(1).astype(str),
    ],
    ids=["measurements", "slider", "slider in fives", "large counts", "text"],
)
def test_distinct_numbers_infer_interval_scale(transform):
    result = fc.aggregate(transform_labels(simulate_ratings(n_items=1_500)[0], transform))
    assert (result.scale, result.method.name, result.proba) == ("interval", "bias-precision", None)
    table = result.item_table()
    assert list(table) == ["item", "label", "score", "score_low", "score_high", "votes"]
    assert table["label"].equals(table["score"])
    assert "scale: interval; if the numbers are codes" in repr(result)


def test_repeated_outlier_is_not_the_slider_label():
    sliders = [48, 50, 51, 53, 55, 58, 60, 62, 0, 0]
    (label,) = fc.aggregate(fc.Votes([1] * 10, range(10), sliders)).labels
    assert 40 < label < 62


@pytest.mark.parametrize(("n_classes", "accuracy"), [(25, 0.45), (30, 0.9), (1_000, 0.25)])
def test_class_codes_are_nominal(n_classes, accuracy):
    votes, _ = fc.simulate(1_000, 20, 4, crowd=[accuracy] * 20, n_classes=n_classes)
    assert votes.infer_scale() is None


def test_ids_are_not_measurements():
    frame = simulate_ratings(n_items=600)[0].sort_values("item")
    for ids in np.arange(len(frame)), np.random.default_rng(0).integers(1e9, size=len(frame)):
        assert fc.Votes.from_frame(frame.assign(label=ids)).infer_scale() is None


def test_undeclared_scale_combines_nominal_and_ordinal_results():
    frame, _ = simulate_ratings("ordinal", MIXED)
    undeclared, classes, grades = (
        fc.aggregate(frame, scale=s) for s in (None, "nominal", "ordinal")
    )
    assert "scale=" in repr(undeclared)
    assert "run" not in vars(undeclared.score_estimates), "printing the result fitted the scores"
    assert (undeclared.scale, classes.score, grades.scale) == ("nominal", None, "ordinal")
    assert len(grades.score) and "codes" not in vars(grades), "the scores waited for the labels"
    for entry in undeclared, pickle.loads(pickle.dumps(grades)), grades:
        np.testing.assert_array_equal(entry.labels, classes.labels)
    np.testing.assert_array_equal(undeclared.item_table()["score"], grades.score)
    flags = [entry.worker_table()["flag"] != "" for entry in (undeclared, classes, grades)]
    assert flags[0].any() and flags[0].equals(flags[1] & flags[2])


def test_class_method_gives_no_score():
    frame, _ = simulate_ratings("ordinal")
    result = fc.aggregate(frame, "majority", scale="ordinal")
    assert list(result.item_table()) == ["item", "label", "confidence", "votes", "tied"]


@pytest.mark.parametrize("method", [None, "median"])
def test_text_grades_are_scored_in_declared_order(method):
    frame = simulate_ratings("ordinal")[0].query("label != 2")
    numbers = fc.aggregate(frame, method, scale="ordinal", classes=[1, 2, 3, 4, 5])
    words = transform_labels(
        frame, lambda x: pd.Categorical.from_codes(x - 1, GRADE_NAMES, ordered=True)
    )
    declared = {"classes": GRADE_NAMES, "scale": "ordinal"}
    for source, options in (words, {}), (words.astype({"label": str}), declared):
        result = fc.aggregate(source, method, **options)
        np.testing.assert_array_equal(result.score, numbers.score)
        assert result.labels.tolist() == [GRADE_NAMES[k - 1] for k in numbers.labels]
        np.testing.assert_allclose(result.proba.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["low", "high"], {"scale": "ordinal"}, "lowest to highest in classes="),
        (["low", "high"], {"method": "mean"}, "mean requires numbers"),
        ([1, 2], {"method": "mean", "scale": "nominal"}, "scale is nominal"),
        ([1, np.inf], {"scale": "interval"}, "infinite"),
        ([1, 2], {"scale": "interval", "gold": {1: "high"}}, "not on the scale"),
        ([1, 2], {"scale": "interval", "positive": 1}, "positive= names a class"),
        ([["a"], ["a", "b"]], {"scale": "ordinal"}, "have no scale"),
        ([["a"], ["a", "b"]], {"method": "mean"}, "mean requires numbers"),
    ],
)
def test_invalid_ratings_raise_actionable_errors(labels, options, message):
    frame = pd.DataFrame({"item": [1, 1], "worker": ["a", "b"], "label": labels})
    with pytest.raises(ValueError, match=message):
        fc.aggregate(frame, **options)


# The mean and the median


@pytest.mark.parametrize("method", ["mean", "median"])
def test_averages_match_pandas(method, either_path):
    frame, _ = simulate_rows(300, 200, 2, graph="pareto", scale="interval")
    for rows in frame, transform_labels(frame, np.round):
        expected = rows.groupby("item")["label"].agg(method)
        np.testing.assert_allclose(fc.aggregate(rows, method).score, expected)


def test_single_item_mean_has_student_interval():
    ratings = np.random.default_rng(0).normal(size=8)
    result = fc.aggregate(fc.Votes([1] * 8, range(8), ratings), "mean")
    expected = stats.t.interval(0.95, 7, ratings.mean(), stats.sem(ratings))
    assert (*result.score_low, *result.score_high) == pytest.approx(expected, rel=1e-3)


def test_repeated_ratings_are_averaged():
    votes = fc.Votes([1, 1, 1], list("aab"), [40.0, 60.0, 20.0], scale="interval")
    assert fc.aggregate(votes, "mean").score.tolist() == [35]
    assert (votes.n_votes, votes.notes) == (2, {"repeated votes merged": 1})
    assert votes.to_frame()["label"].tolist() == [50, 20]


# The model


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("crowd", "max_ratio"), [(Raters(), 0.93), (MIXED, 0.6)])
def test_scores_beat_the_mean_and_their_intervals_cover(scale, crowd, max_ratio):
    jobs = [simulate_ratings(scale, crowd, 600, 60, seed=seed) for seed in range(5)]
    assert max(compute_error_ratio(*entry, scale=scale) for entry in jobs) < max_ratio
    covered = np.mean(
        [compute_coverage(fc.aggregate(rows, scale=scale), truth) for rows, truth in jobs]
    )
    assert 0.93 <= covered <= 0.97


@pytest.mark.parametrize(("n_workers", "n_votes"), [(2, 2), (3, 3), (1_500, 5)])
def test_small_teams_and_sparse_workers_match_the_mean(n_workers, n_votes):
    jobs = (simulate_ratings(n_workers=n_workers, n_votes=n_votes, seed=seed) for seed in range(4))
    assert max(compute_error_ratio(*entry) for entry in jobs) < 1.02


def test_batch_difference_is_not_attributed_to_bias():
    (low, _), (high, _) = (
        simulate_ratings(crowd=Raters(bias=0), n_workers=3, n_votes=3, seed=s) for s in (0, 1)
    )
    scores = fc.aggregate(pd.concat([low, high + np.array([300, 3, 10])])).score
    assert scores[300:].mean() - scores[:300].mean() == pytest.approx(10, abs=0.3)


def test_outlying_rating_has_bounded_effect():
    frame, _ = simulate_ratings()
    clean = fc.aggregate(frame).score
    frame.loc[7, "label"] = 1e9
    changes = abs(fc.aggregate(frame).score - clean)
    assert changes.max() < 1.5 and np.median(changes) < 0.02


def test_noise_scales_with_magnitude():
    frame, truth = simulate_ratings(crowd=Raters(0.1, 0.15), n_items=500)
    sizes = np.exp(2 * truth)
    frame["label"] = sizes[frame["item"]].to_numpy() * (
        1 + frame["label"] - truth[frame["item"]].to_numpy()
    )
    frame["label"] = frame["label"].clip(0)
    result, mean = fc.aggregate(frame), frame.groupby("item")["label"].mean()
    assert compute_rmse(result.score / sizes, 1) < compute_rmse(mean / sizes, 1)
    small = (sizes < sizes.median()).to_numpy()
    assert np.median((result.require_scores().scores.margin / sizes)[small]) < 0.25


def test_scores_are_affine_equivariant():
    frame = transform_labels(simulate_ratings(crowd=MIXED)[0], lambda x: x - 3)
    rescaled = fc.aggregate(transform_labels(frame, lambda x: x * 1e-3 - 1e5))
    np.testing.assert_allclose((rescaled.score + 1e5) * 1e3, fc.aggregate(frame).score, atol=1e-5)


def test_gold_corrects_shared_bias_unless_one_sided():
    frame, truth = simulate_ratings("ordinal")
    shifted = transform_labels(frame, lambda x: x + 1)
    assert (
        compute_rmse(fc.aggregate(shifted, gold=truth[:30], scale="interval").score, truth) < 0.35
    )
    top = truth.nlargest(30) * 0 + 5
    assert compute_error_ratio(frame, truth, gold=top, scale="interval") < 1


# The workers


@pytest.mark.parametrize("scale", SCALES)
def test_careless_and_reversed_are_flagged_but_not_biased(scale):
    frame, _ = simulate_ratings(scale, MIXED, 500, 50)
    frame.loc[frame["worker"] == 0, "label"] -= 2
    frame.loc[frame["worker"] == 1, "label"] = 3
    table, kinds = fc.aggregate(frame, scale=scale).worker_table(), MIXED.kinds(50)
    assert list(table) == ["worker", "votes", "bias", "spread", "correlation", "flag"]
    expected = [{"honest": "", "careless": "guessing"}.get(kind, kind) for kind in kinds]
    assert table["flag"].tolist() == ["", "always one answer", *expected[2:]]
    assert table["bias"][0] == pytest.approx(-2, abs=0.6)


def test_bias_and_spread_are_in_the_units_of_the_ratings():
    rng, bias, spread = np.random.default_rng(0), [-6, 0, 0, 2, 4], [3, 4, 5, 6, 8]
    ratings = rng.normal(0, 20, (2_000, 1)) + rng.normal(bias, spread, (2_000, 5))
    table = fc.aggregate(fc.Votes.from_wide(ratings), "mean").worker_table()
    np.testing.assert_allclose(table["bias"], bias, atol=0.4)
    np.testing.assert_allclose(table["spread"], spread, rtol=0.1)


@pytest.mark.parametrize("n_others", [1, 3])
def test_copying_raters_are_grouped(n_others):
    rng = np.random.default_rng(0)
    ratings = rng.normal(0, 2, (300, 1)) + rng.normal(size=(300, 2 + n_others))
    ratings[:, 1] = ratings[:, 0] + rng.normal(1, 0.1, 300)
    actual = fc.dependence(fc.Votes.from_wide(ratings))
    assert actual.groups == [[0, 1]]
    assert actual.effective_workers == pytest.approx(1 + n_others, abs=0.1)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("n_workers", "n_votes"), [(2, 2), (3, 3), (10, 6), (25, 5)])
def test_independent_raters_are_not_grouped(scale, n_workers, n_votes):
    frame, _ = simulate_ratings(scale, MIXED, 1_000, n_workers, n_votes)
    assert fc.dependence(fc.aggregate(frame, scale=scale)).groups == []


def test_gold_identifies_shared_error():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 3, (400, 1))
    votes = fc.Votes.from_wide(truth + rng.normal(size=(400, 1)) + rng.normal(size=(400, 6)))
    actual = fc.dependence(fc.aggregate(votes, gold=dict(enumerate(truth[:200, 0]))))
    assert actual.effective_workers == pytest.approx(6 / (1 + 5 * 0.5), rel=0.15)
    assert fc.dependence(votes).is_upper_bound and not actual.is_upper_bound


def test_random_errors_do_not_reduce_effective_workers():
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 6, (400, 1))
    grades = np.where(rng.random((400, 6)) < 0.7, truth, rng.integers(1, 6, (400, 6)))
    votes = fc.Votes.from_wide(grades, scale="ordinal", gold=dict(enumerate(truth[:100, 0])))
    assert fc.dependence(votes).effective_workers > 0.9 * 6


# Saved models


@pytest.mark.parametrize("scale", [None, *SCALES])
def test_saved_model_keeps_scale_and_rater_estimates(scale, tmp_path):
    frame, _ = simulate_ratings(scale or "ordinal", MIXED)
    frame.loc[frame["worker"] == 0, "label"] = (frame["label"] - 1).clip(1)
    result = fc.aggregate(frame, scale=scale)
    result.save(tmp_path / "model")
    model, (reversed_worker, *_) = (
        fc.load(tmp_path / "model"),
        np.flatnonzero(MIXED.kinds(25) == "reversed"),
    )
    batch = build_votes([(0, 0, 3), (1, "new", 3), (2, reversed_worker, 1)])
    for actual in model.predict(batch), fc.aggregate(batch, prior=model):
        biased, unknown, reflected = actual.score
        assert actual.scale == result.scale
        assert biased > unknown + 0.3 and reflected > 4 and unknown == pytest.approx(3, abs=0.1)
        assert len(actual.model.workers) == 26
    np.testing.assert_allclose(model.predict(frame).score, result.score, atol=0.01)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).score, result.score)


def test_chained_batches_approximate_single_fit():
    frame, truth = simulate_ratings(crowd=MIXED, n_items=1_000)
    model = None
    for _, batch in frame.groupby(frame["item"] // 20):
        model = fc.aggregate(batch, prior=model).model
    assert compute_rmse(model.predict(frame).score, truth) < 1.05 * compute_rmse(
        fc.aggregate(frame).score, truth
    )


def test_noiseless_prior_does_not_fix_units():
    frame = transform_labels(simulate_ratings()[0], lambda x: 1_000 * x)
    prior = fc.aggregate(frame.drop_duplicates("item")).model
    np.testing.assert_allclose(fc.aggregate(frame, prior=prior).score, fc.aggregate(frame).score)


@pytest.mark.parametrize("scale", SCALES)
def test_model_applies_text_grades_to_undeclared_batch(scale):
    model = fc.aggregate(
        build_panel({"a": GRADE_NAMES * 3, "b": GRADE_NAMES * 3}, classes=GRADE_NAMES, scale=scale)
    ).model
    result = model.predict(build_votes([(1, "a", "often"), (1, "b", "Always"), (2, "a", "never")]))
    assert result.score == pytest.approx([4.5, 1], abs=0.3)
    assert result.refit("mean").score.tolist() == [4.5, 1]
    assert fc.agreement(result).level == scale
    with pytest.raises(ValueError, match="not 'maybe'"):
        model.predict(build_votes([(1, "a", "maybe")]))


def test_cli_scores_and_compares(tmp_path):
    frame, truth = simulate_ratings(crowd=MIXED)
    votes, gold, scores = (str(tmp_path / name) for name in ("votes.csv", "gold.csv", "scores.csv"))
    frame.to_csv(votes, index=False)
    truth.to_csv(gold)
    assert CliRunner().invoke(main, ["aggregate", votes, "-o", scores]).exit_code == 0
    np.testing.assert_allclose(pd.read_csv(scores)["score"], fc.aggregate(frame).score)
    assert CliRunner().invoke(main, ["compare", votes, "--gold", gold, "-o", scores]).exit_code == 0
    table = pd.read_csv(scores)
    assert table["method"][table["rmse"].idxmin()] == "auto"
