import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fastcrowd as fc
from fastcrowd.ranking.bradley_terry import UnidentifiableModelError
from fastcrowd.simulation import simulate_comparisons
from tests.ranking import oracle


def make_log(*rows):
    return pd.DataFrame([row.split() for row in rows], columns=["left", "right", "label"])


@pytest.mark.parametrize("max_rank_distance", [None, 2])
def test_maximum_likelihood_scores_match_zermelo(max_rank_distance):
    frame, _ = simulate_comparisons(15, 900, max_rank_distance=max_rank_distance)
    scores = fc.rank_items(frame, regularization=0).scores
    np.testing.assert_allclose(scores, oracle.fit_zermelo(frame, 15), atol=1e-7)


@pytest.mark.parametrize("regularization", [0, 1, 5])
def test_ties_side_bias_and_covariates_match_the_oracle(regularization):
    frame, _ = simulate_comparisons(8, 500, tie_strength=0.6, side_bias=0.4)
    frame[["length", "lists"]] = np.random.default_rng(1).normal(0.3, 1, (500, 2))
    ranking = fc.rank_items(
        frame, covariates=["length", "lists"], side_bias=True, regularization=regularization
    )
    features = [np.ones(500), frame["length"], frame["lists"]]
    expected = oracle.fit_davidson(frame, 8, features, regularization)
    np.testing.assert_allclose(ranking.scores, expected[:8], atol=1e-5)
    np.testing.assert_allclose(
        ranking.coefficient_table()["coefficient"], expected[8:11], atol=1e-5
    )
    margins = oracle.build_design(frame, 8, features) @ expected[:-1]
    proba = softmax([margins / 2, -margins / 2, np.full(500, expected[-1])], axis=0).T
    np.testing.assert_allclose(
        ranking.predict_proba(frame.drop(columns="worker")), proba, atol=1e-5
    )


def test_results_do_not_depend_on_row_order_or_threads():
    frame, _ = simulate_comparisons(1_100, 280_000, tie_strength=0.3)
    frame["length"] = np.random.default_rng(0).normal(size=len(frame))
    first = fc.rank_items(frame, covariates="length", threads=1)
    second = fc.rank_items(frame.sample(frac=1, random_state=0), covariates="length", threads=3)
    assert first.item_table().equals(second.item_table())
    assert first.worker_table().equals(second.worker_table())


def test_rows_too_wide_for_one_integer_are_order_independent():
    frame, _ = simulate_comparisons(20, 3_000)
    names = list("abcdef")
    frame[names] = np.random.default_rng(0).normal(size=(3_000, 6))
    scores = [fc.rank_items(rows, covariates=names).scores for rows in (frame, frame[::-1])]
    assert scores[0].equals(scores[1])


def test_unbeaten_item_is_finite_only_with_a_prior():
    log = make_log("a b a", "b a a", "a b a")
    # One pseudo-comparison per item turns 3 to 0 into 4 to 1.
    np.testing.assert_allclose(fc.rank_items(log, side_bias=False).scores, np.log([2, 0.5]))
    with pytest.raises(UnidentifiableModelError, match=r"regularization=0.*'a'"):
        fc.rank_items(log, regularization=0)


def test_tiny_prior_converges_on_a_chain_of_unbeaten_items():
    log = pd.DataFrame({"left": range(30), "right": range(1, 31), "label": "left"})
    scores = fc.rank_items(log, regularization=1e-6).scores.to_numpy()
    np.testing.assert_allclose(-np.diff(scores)[1:-1], np.log(1 + 2e6), rtol=1e-5)


def test_only_ties_give_equal_ranks():
    table = fc.rank_items(make_log("a b tie", "b c tie")).item_table()
    assert table["rank"].tolist() == [1, 1, 1]


def test_components_are_ranked_separately():
    with pytest.warns(fc.VotesWarning, match="2 components"):
        ranking = fc.rank_items(make_log("a b b", "x y x", "y z y"))
    table = ranking.item_table()
    assert table["item"].tolist() == list("xyzba")
    assert table["rank"].tolist() == [1, 2, 3, 1, 2]
    assert table["rank_high"].tolist() == [3, 3, 3, 2, 2]
    assert table["component"].tolist() == [0, 0, 0, 1, 1]
    with pytest.warns(fc.VotesWarning, match="2 pairs are NaN"):
        proba = ranking.predict_proba({"left": ["a", "a", "a"], "right": ["b", "x", "new"]})
    assert proba["left"].isna().tolist() == [False, True, True]
    pairs = ranking.select_pairs(50)
    assert (pairs["left"].isin(["a", "b"]) == pairs["right"].isin(["a", "b"])).all()
    assert (pairs["left"] != pairs["right"]).all()


def test_side_bias_is_estimated_by_default():
    frame, _ = simulate_comparisons(20, 8_000, side_bias=0.5)
    row = fc.rank_items(frame).coefficient_table().iloc[0]
    assert row["feature"] == "side_bias" and 0.35 < row["low"] < 0.5 < row["high"]


def test_default_has_no_side_bias_if_the_winner_is_listed_first():
    frame, _ = simulate_comparisons(10, 2_000, 20)
    swapped = frame.assign(left=frame["right"], right=frame["left"], label="left")
    ranking = fc.rank_items(frame.where(frame["label"] == "left", swapped))
    np.testing.assert_allclose(
        ranking.scores, fc.rank_items(frame, side_bias=False).scores, atol=1e-6
    )
    assert (ranking.worker_table()["flag"] == "").all()


def test_default_has_no_side_bias_if_a_baseline_is_always_on_the_left():
    log = make_log("base a a", "base a a", "base a base", "base b base", "base b b")
    assert fc.rank_items(log).coefficient_table().empty
    with pytest.raises(UnidentifiableModelError, match="side_bias"):
        fc.rank_items(log, side_bias=True)


def test_covariate_determined_by_the_items_is_rejected():
    frame, _ = simulate_comparisons(10, 500)
    frame["length"] = frame["left"] ** 2 - frame["right"] ** 2
    with pytest.raises(UnidentifiableModelError, match="'length'"):
        fc.rank_items(frame, covariates="length")


def test_selected_pairs_favor_the_item_with_few_comparisons():
    frame, _ = simulate_comparisons(20, 4_000)
    is_rare = (frame["left"] == 3) | (frame["right"] == 3)
    pairs = fc.rank_items(frame[~is_rare | (frame.index < 50)]).select_pairs(10)
    assert ((pairs["left"] == 3) | (pairs["right"] == 3)).all()
    assert pairs["gain"].is_monotonic_decreasing


@pytest.mark.parametrize("rows", [["a b tie"], ["a b tie", "a b a"]])
def test_infinite_tie_logit_is_rejected(rows):
    with pytest.raises(UnidentifiableModelError, match="no finite estimate"):
        fc.rank_items(make_log(*rows), regularization=0)
