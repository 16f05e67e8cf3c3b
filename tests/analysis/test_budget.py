"""The ranking and the vote counts of `next_votes`."""

import numpy as np
import pytest

import fastcrowd as fc
from tests.support.data import load_real_dataset
from tests.support.panels import build_panel, simulate_multilabel_votes


def replay_votes(votes, truth, seed):
    """Accuracy after 7 votes on each item, and after 5.25 that were ranked from the fourth on."""
    rows = votes.to_frame().sample(frac=1, random_state=seed)
    vote_indices, items = (
        rows.groupby("item").cumcount().to_numpy(),
        votes.item_ids.find_codes(rows["item"]),
    )
    available, bought = np.bincount(items), np.full(votes.n_items, 3)
    for _ in range(9):
        ranked = fc.next_votes(fc.aggregate(rows[vote_indices < bought[items]]))
        ranked = votes.item_ids.find_codes(ranked["item"])
        bought[ranked[bought[ranked] < available[ranked]][: votes.n_items // 4]] += 1
    masks = vote_indices < 7, vote_indices < bought[items]
    return [fc.evaluate(fc.aggregate(rows[mask]), truth).accuracy for mask in masks]


@pytest.mark.parametrize("name", ["rte", "sp_amt", "simulated"])
def test_ranking_saves_a_quarter_of_the_votes(name):
    job = (
        fc.simulate(1000, 50, 15, graph="regular")
        if name == "simulated"
        else load_real_dataset(name)
    )
    uniform, ranked = np.mean([replay_votes(*job, seed) for seed in range(8)], axis=0)
    assert ranked >= uniform


def test_gain_is_expected_brier_score_reduction():
    result = fc.aggregate(fc.simulate(300, 10, 3, n_classes=3).votes, "dawid-skene")
    rows = result.votes.to_frame()
    accuracy = result.proba[rows["item"], rows["label"]].mean()
    likelihoods = np.where(np.eye(3), accuracy, (1 - accuracy) / 2)
    joint = result.proba[:, None, :] * likelihoods
    marginals = joint.sum(axis=2)
    after = (marginals * (1 - ((joint / marginals[..., None]) ** 2).sum(axis=2))).sum(axis=1)
    table = fc.next_votes(result)
    expected = (1 - (result.proba**2).sum(axis=1) - after)[table["item"]]
    np.testing.assert_allclose(table["gain"], expected, atol=2e-3)
    assert table["gain"].is_monotonic_decreasing


@pytest.mark.parametrize("method", [None, "majority", "harmonic"])
def test_confidence_and_votes_needed_match_simulation(method):
    votes, truth = fc.simulate(3000, 30, 3, graph="regular", crowd=[0.75] * 30)
    # Only gold can show the default method that the errors of three votes are independent.
    gold = truth[:1000] if method is None else None
    table = fc.next_votes(fc.aggregate(votes, method, gold=gold), confidence=0.9)
    table = table[table["item"] >= 1000]
    resolved, unresolved = table[table["settled"]], table[~table["settled"]]
    assert (resolved["label"] == resolved["item"].map(truth)).mean() > 0.9
    assert (resolved["votes_needed"] == 0).all()

    # Buy votes that are 75% correct until the odds are nine to one, either way.
    rng = np.random.default_rng(0)
    odds = (unresolved["confidence"] / (1 - unresolved["confidence"])).to_numpy()
    sign = np.where(unresolved["label"] == unresolved["item"].map(truth), 1, -1)
    steps = sign * np.where(rng.random((100, len(unresolved))) < 0.75, 1, -1)
    is_resolved = np.abs(np.log(odds) + np.log(3) * steps.cumsum(axis=0)) >= np.log(9)
    assert unresolved["votes_needed"].sum() == pytest.approx(
        (is_resolved.argmax(axis=0) + 1).sum(), rel=0.35
    )


def test_item_without_votes_comes_first_and_gold_last():
    votes = build_panel({worker: ["x", "y", "x", "y", None] for worker in "abc"}, gold={0: "x"})
    table = fc.next_votes(fc.aggregate(votes)).set_index("item")
    assert table.index[[0, -1]].tolist() == [4, 0]
    assert table.loc[[4, 0], "settled"].tolist() == [False, True]
    assert table.loc[4, "votes_needed"] > 0


def test_multilabel_confidence_is_joint():
    result = fc.aggregate(simulate_multilabel_votes())
    table = fc.next_votes(result).sort_values("item")
    np.testing.assert_array_equal(table["settled"], result.confidence >= 0.95)
    np.testing.assert_array_equal(table["settled"], table["votes_needed"].fillna(1) == 0)


def test_invalid_arguments_raise():
    votes = build_panel({"a": "xy"})
    with pytest.raises(TypeError, match=r"pass fastcrowd\.aggregate"):
        fc.next_votes(votes)
    with pytest.raises(ValueError, match="confidence must be"):
        fc.next_votes(fc.aggregate(votes), 95)


def test_ratings_need_votes_until_their_interval_is_narrow():
    def fit_ratings(n_votes):
        return fc.aggregate(fc.simulate(300, 200, n_votes, graph="regular", scale="interval").votes)

    table = fc.next_votes(fit_ratings(4), margin=0.35)
    assert not table["settled"].any()
    needed = 4 + round(table["votes_needed"].median())
    assert fc.next_votes(fit_ratings(needed), margin=0.35)["margin"].median() == pytest.approx(
        0.35, rel=0.2
    )


def test_least_rated_items_come_first():
    rows = fc.simulate(100, 8, 6, graph="regular", scale="ordinal").votes.to_frame().astype(float)
    rows.loc[[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10], "label"] = np.nan
    table = fc.next_votes(fc.aggregate(rows, scale="ordinal", gold={2: 3}))
    assert table["item"].iloc[[0, 1, -1]].tolist() == [0, 1, 2]
    assert table["votes_needed"].iloc[0] > table["votes_needed"].median()


def test_each_question_is_ranked_on_its_own():
    results = fc.aggregate({"a": fc.simulate(30, 5, 3).votes, "b": simulate_multilabel_votes()})
    table = fc.next_votes(results)
    assert (
        table[table["question"] == "a"]["gain"].tolist()
        == fc.next_votes(results["a"])["gain"].tolist()
    )
