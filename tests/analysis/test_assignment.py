"""The constraints of `assign_votes`, and the accuracy that its votes buy."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastcrowd as fc
from fastcrowd.cli import main
from tests.support.panels import build_panel, simulate_multilabel_votes


def collect_pairs(table):
    return set(zip(table["item"], table["worker"], strict=True))


@pytest.fixture(scope="module")
def result():
    votes, truth = fc.simulate(300, 10, 3, graph="regular", crowd=np.linspace(0.55, 0.95, 10))
    return fc.aggregate(votes, gold=truth[:10])


@pytest.mark.parametrize("seed", range(20))
def test_plan_meets_every_constraint_and_is_maximal(seed):
    rng = np.random.default_rng(seed)
    votes, truth = fc.simulate(30, 6, 2, graph="regular", seed=seed)
    result = fc.aggregate(votes, gold=truth[:3])
    workers = rng.choice(9, rng.integers(1, 9), replace=False).tolist()
    budget, capacity = int(rng.integers(1, 150)), int(rng.integers(1, 30))
    candidates = pd.DataFrame(
        {"item": rng.integers(30, size=200), "worker": rng.integers(9, size=200)}
    )
    allowed = {(item, worker) for item in range(3, 30) for worker in workers}
    allowed -= collect_pairs(votes.to_frame())
    if seed % 2:
        allowed &= collect_pairs(candidates)

    plan = fc.assign_votes(result, budget, workers, candidates if seed % 2 else None, capacity)
    assert plan.columns.tolist() == ["item", "worker", "gain"]
    assert collect_pairs(plan) <= allowed and len(collect_pairs(plan)) == len(plan)
    assert (plan["worker"].value_counts() <= capacity).all()
    assert plan["gain"].is_monotonic_decreasing
    allowed_counts = np.bincount([worker for _, worker in allowed])
    assert len(plan) == min(budget, allowed_counts.clip(max=capacity).sum())


def test_uncertain_items_go_to_accurate_workers(result):
    plan = fc.assign_votes(result, 50)
    assert plan["worker"].mean() > 7
    assert result.confidence[plan["item"]].mean() < np.quantile(result.confidence, 0.25)


def test_three_assigned_votes_match_five_random_ones():
    votes, truth = fc.simulate(2000, 30, 15, graph="regular")
    rows = votes.to_frame().sample(frac=1, random_state=0)
    position = rows.groupby("item").cumcount()
    bought = rows[position < 2]
    for _ in range(4):
        plan = fc.assign_votes(fc.aggregate(bought), 500, candidates=rows[["item", "worker"]])
        bought = pd.concat([bought, rows.merge(plan[["item", "worker"]])])
    assigned, random = (
        fc.evaluate(fc.aggregate(table), truth).accuracy for table in (bought, rows[position < 5])
    )
    assert len(bought) == 6000 and assigned > random


def test_new_workers_get_a_trial(result):
    counts = fc.assign_votes(result, 400, [*range(10), "new", "newer"])["worker"].value_counts()
    assert counts["new"] >= 20 and counts["newer"] >= 20
    assert counts[9] > counts["new"] + counts["newer"]


def test_item_without_votes_comes_first():
    votes = build_panel({worker: ["x", "y", "x", "y", None] for worker in "abc"})
    assert fc.assign_votes(fc.aggregate(votes), 9)["item"].tolist() == [4, 4, 4]


@pytest.mark.parametrize("scale", ["ordinal", "interval"])
def test_careless_raters_get_no_ratings(scale):
    crowd = fc.simulation.Raters(careless=0.3)
    result = fc.aggregate(fc.simulate(400, 12, 5, graph="regular", crowd=crowd, scale=scale).votes)
    flagged = result.worker_table().query("flag != ''")["worker"]
    plan = fc.assign_votes(result, 100)
    assert len(flagged) and len(plan) == 100 and not plan["worker"].isin(flagged).any()


@pytest.mark.parametrize("method", [None, "majority"])
def test_multilabel_answers_are_not_repeated(method):
    votes = simulate_multilabel_votes()
    plan = fc.assign_votes(fc.aggregate(votes, method), 30, [*votes.workers, "new"])
    cast_votes = collect_pairs(votes.option(votes.classes[0]).to_frame())
    assert len(plan) == 30 and not collect_pairs(plan) & cast_votes


def test_candidates_match_a_key_of_several_columns():
    rows = pd.DataFrame(
        {"doc": list("dde"), "line": [1, 2, 1], "worker": "a", "label": list("xyx")}
    )
    result = fc.aggregate(rows, item=["doc", "line"])
    candidates = pd.DataFrame({"doc": ["d", "e"], "line": [2, 1], "worker": ["b", "a"]})
    plan = fc.assign_votes(result, 5, candidates=candidates)
    assert plan.drop(columns="gain").values.tolist() == [["d", 2, "b"]]


def test_ranking_gets_pairs_and_workers():
    rows = {"left": list("abca") * 5, "right": list("bcab") * 5, "label": "left", "worker": "w"}
    ranking = fc.rank_items(pd.DataFrame(rows))
    pd.testing.assert_frame_equal(fc.assign_votes(ranking, 5), ranking.select_pairs(5))
    plan = fc.assign_votes(ranking, 5, ["x", "y"], max_per_worker=2)
    assert plan["worker"].tolist() == ["x", "y", "x", "y"]


@pytest.mark.parametrize("options", [{"budget": 0}, {"workers": []}])
def test_plan_may_be_empty(result, options):
    plan = fc.assign_votes(result, **{"budget": 5} | options)
    assert plan.empty and plan.columns.tolist() == ["item", "worker", "gain"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "budget must be at least 0"),
        ({"max_per_worker": 0}, "max_per_worker must be at least 1"),
        ({"workers": "ann"}, "workers must be a list"),
        ({"candidates": pd.DataFrame({"item": [1]})}, "must have the columns item and worker"),
        ({"candidates": pd.DataFrame({"item": ["x"], "worker": [1]})}, "none of the ids"),
    ],
)
def test_invalid_arguments_raise(result, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fc.assign_votes(result, **{"budget": 5} | options)


def test_command_reads_workers_and_candidates_as_text(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rows := result.votes.to_frame()).to_csv("votes.csv", index=False)
    pairs = [(item, worker) for item in range(50) for worker in range(10)]
    pd.DataFrame(pairs, columns=["task", "annotator"]).to_csv("pairs.csv", index=False)
    command = "assign votes.csv --budget 30 --workers 8,9 --candidates pairs.csv --max-per-worker 9"
    plan = pd.read_csv(StringIO(CliRunner().invoke(main, command).stdout))
    assert plan["worker"].value_counts().to_dict() == {8: 9, 9: 9}
    assert plan["item"].max() < 50 and not collect_pairs(plan) & collect_pairs(rows)
    for _ in range(2):  # The second plan replaces the first.
        assert CliRunner().invoke(main, f"{command} -o plan.csv").exit_code == 0


def test_candidates_in_several_files_are_refused(result, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("item,worker\n1,2\n")
    with pytest.raises(ValueError, match="must be one table"):
        fc.assign_votes(result, 5, candidates=tmp_path)
