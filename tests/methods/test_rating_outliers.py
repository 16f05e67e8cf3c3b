"""Outlying gold ratings and workers do not move the other scores."""

import warnings

import numpy as np
import pytest

import fastcrowd as fc

pytestmark = pytest.mark.filterwarnings("error")


def simulate_ratings(n_workers=3, n_votes=3, n_items=200, seed=0):
    """Return items × workers, with NaN for no rating, and the true scores."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(50, 10, n_items)
    ratings = truth[:, None] + rng.normal(0, 2, (n_items, n_workers))
    is_rated = rng.random(ratings.shape).argsort(axis=1) < n_votes
    return np.where(is_rated, ratings, np.nan), truth


def aggregate_ratings(ratings, **options):
    return fc.aggregate(fc.Votes.from_wide(ratings, scale="interval"), **options)


def compute_rmse(scores, truth):
    return np.sqrt(np.mean((scores - truth) ** 2))


@pytest.mark.parametrize("factor", [0.1, 10, -1, 1e9])
@pytest.mark.parametrize(("n_gold", "shared_bias"), [(1, 0), (2, 0), (3, 15), (20, 0), (20, 15)])
def test_outlying_gold_rating_does_not_move_other_scores(factor, n_gold, shared_bias):
    ratings, truth = simulate_ratings(10, 4)
    gold = dict(enumerate(truth[:n_gold]))
    expected = aggregate_ratings(ratings + shared_bias, gold=dict(list(gold.items())[1:]) or None)
    gold[0] *= factor
    result = aggregate_ratings(ratings + shared_bias, gold=gold)
    assert result.score[0] == gold[0]
    assert compute_rmse(result.score[1:], expected.score[1:]) < 0.5  # A rating's noise is 2.
    assert result.score_high[1:].max() < 100


def test_gold_corrects_a_large_shared_bias_despite_an_outlier():
    ratings, truth = simulate_ratings(10, 4)
    gold = dict(enumerate(truth[:20])) | {0: truth[0] * 10}
    scores = aggregate_ratings(ratings + 15, gold=gold).score
    assert abs(np.median(scores[20:] - truth[20:])) < 0.1 * 15


def test_gold_outlier_is_measured_from_the_offset_of_the_prior():
    ratings, truth = simulate_ratings(10, 4)
    prior = aggregate_ratings(ratings + 15, gold=dict(enumerate(truth[:5]))).model
    scores = aggregate_ratings(ratings + 15, gold={9: truth[9] * 10}, prior=prior).score
    assert np.median(scores - truth) == pytest.approx(0, abs=1.5)


@pytest.mark.parametrize(("factor", "offset"), [(10, 0), (1e-3, 0), (2.54, 0), (1.8, 32), (1, 273)])
@pytest.mark.parametrize(("n_workers", "n_votes"), [(3, 3), (4, 2), (25, 2), (25, 5)])
def test_worker_with_another_unit_is_converted(factor, offset, n_workers, n_votes):
    ratings, truth = simulate_ratings(n_workers, n_votes)
    expected_rmse = compute_rmse(aggregate_ratings(ratings).score, truth)
    ratings[:, 0] = factor * ratings[:, 0] + offset
    with pytest.warns(fc.VotesWarning, match="worker 0 appear to be in another unit"):
        scores = aggregate_ratings(ratings).score
    assert compute_rmse(scores, truth) < 1.05 * expected_rmse


def test_conversion_is_proportional_when_noise_grows_with_magnitude():
    ratings, truth = simulate_ratings()
    sizes = np.exp(truth / 6)
    ratings = sizes[:, None] * (1 + (ratings - truth[:, None]) / 40) * [1000, 1, 1]
    with pytest.warns(fc.VotesWarning, match=r"rating \+0\)"):
        scores = aggregate_ratings(ratings).score
    assert np.median(abs(scores / sizes - 1)) < 0.04


def test_careless_worker_with_another_unit_is_still_flagged():
    ratings, truth = simulate_ratings(4, 4)
    ratings[:, 0] = np.random.default_rng(1).normal(500, 100, len(ratings))
    with pytest.warns(fc.VotesWarning, match="another unit"):
        result = aggregate_ratings(ratings)
    assert result.worker_table()["flag"].tolist() == ["guessing", "", "", ""]
    assert compute_rmse(result.score, truth) < 1.5


def test_typos_and_noise_are_not_another_unit():
    ratings, _ = simulate_ratings(6, 6)
    ratings[:, 0] += np.random.default_rng(1).normal(0, 30, len(ratings))
    ratings[:2, 1], ratings[5:, 1] = 1e9, np.nan
    with warnings.catch_warnings(record=True, action="always") as caught:
        aggregate_ratings(ratings)
    assert caught == []


def test_saved_model_converts_until_the_worker_changes_unit(tmp_path):
    ratings, truth = simulate_ratings()
    with pytest.warns(fc.VotesWarning, match="another unit"):
        aggregate_ratings(ratings * [10, 1, 1]).save(tmp_path / "model")
        model = fc.load(tmp_path / "model")
        assert model.predict(fc.Votes([0], [0], [550.0])).score[0] == pytest.approx(55, abs=1)
    assert compute_rmse(aggregate_ratings(ratings, prior=model).score, truth) < 1.3


def test_state_without_conversions_gains_zeros():
    state = fc.BiasPrecision().get_state_layout(0)._replace(shared={})
    by_worker = {name: np.zeros((3, *spec.shape)) for name, spec in state.by_worker.items()}
    del by_worker["conversion"]
    state.check({}, by_worker, 3)
    np.testing.assert_array_equal(by_worker["conversion"], np.zeros((3, 2)))


@pytest.mark.filterwarnings("default")
def test_outliers_on_dask_match_the_local_fit():
    distributed = pytest.importorskip("distributed")
    dask_dataframe = pytest.importorskip("dask.dataframe")
    ratings, truth = simulate_ratings()
    frame = fc.Votes.from_wide(ratings * [10, 1, 1], scale="interval").to_frame()
    options = {"scale": "interval", "gold": dict(enumerate(truth[:20])) | {0: 500.0}}
    settings = {"processes": True, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster),
        pytest.warns(fc.VotesWarning, match="another unit"),
    ):
        expected = fc.aggregate(frame, **options).score
        result = fc.aggregate(dask_dataframe.from_pandas(frame, npartitions=3), **options)
        table = result.item_table().compute().sort_values("item")
    np.testing.assert_allclose(table["score"], expected)
