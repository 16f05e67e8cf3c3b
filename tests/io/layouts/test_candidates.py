"""Tables that look like another layout, and columns that look like votes."""

import ast

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.io.formats.delimited import DelimitedReader
from fastcrowd.io.formats.source import Source
from fastcrowd.io.options import Options
from tests.support.tables import parse_readings

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def make_answers(names, accuracy, n_rows=200, seed=0):
    """Columns of yes and no, each of which equals the row's truth with probability `accuracy`."""
    rng = np.random.default_rng(seed)
    truth = rng.random(n_rows) < 0.5
    cells = {n: np.where(truth == (rng.random(n_rows) < accuracy), "yes", "no") for n in names}
    return pd.DataFrame({"item": [f"p{k}" for k in range(n_rows)]} | cells)


def get_readings(frame):
    with pytest.raises(ValueError, match=r"fits?:") as caught:
        fc.Votes.from_frame(frame)
    return [reading for reading, _ in parse_readings(caught.value)]


@pytest.mark.parametrize(
    ("names", "accuracy", "reason"),
    [
        (["ripe", "bruised"], 0.5, "no more than by chance"),
        (["fluency", "relevance", "depth"], 0.9, "named like questions"),
        (["is_ripe", "has_spots"], 0.9, "named like questions"),
        (["human_clarity", "human_helpfulness"], 0.9, "named like questions"),
    ],
)
def test_question_columns_are_not_guessed_as_workers(names, accuracy, reason):
    frame = make_answers(names, accuracy)
    with pytest.raises(ValueError, match=f"{reason}.*worker_per_file=True.*worker_columns="):
        fc.Votes.from_frame(frame)
    assert fc.Votes.from_frame(frame, worker_columns=names).n_workers == len(names)
    assert fc.Votes.from_wide(frame).n_workers == len(names)


@pytest.mark.parametrize(
    ("names", "accuracy"),
    [
        (["ann", "bob"], 0.8),
        (["Lawrence", "bob"], 0.8),
        (["ann_fluency", "bob_fluency"], 0.8),
        (["w1", "w2"], 0.5),
    ],
)
@pytest.mark.parametrize("n_rows", [10, 60, 400])
def test_plain_wide_table_is_read_without_options(names, accuracy, n_rows):
    assert fc.Votes.from_frame(make_answers(names, accuracy, n_rows)).n_workers == 2


def test_finer_id_that_removes_repeats_is_suggested():
    replies = [(f"t{min(k, 18)}", f"r{k}") for k in range(20)]  # One task has two replies.
    rows = [(*reply, worker, "good") for reply in replies for worker in "ab"]
    frame = pd.DataFrame(rows, columns=["task_id", "reply_id", "rater", "label"])
    assert get_readings(frame) == [{"item": "reply_id"}]
    frame["reply_id"] = range(len(frame))  # The id of a vote says nothing about its item.
    assert fc.Votes.from_frame(frame).n_items == 19


def test_composite_key_is_suggested():
    key = ["question", "left", "right", "turn"]
    rows = pd.MultiIndex.from_product(
        [range(6), ["a", "b"], ["c", "d"], [1, 2]], names=key
    ).to_frame(False)
    frame = rows.join(make_answers(["win1", "win2", "win3"], 0.9, len(rows)).drop(columns="item"))
    assert get_readings(frame)[0] == {"worker_columns": "win*", "item": key}


def test_worker_column_ranks_long_layout_first():
    frame = make_answers(["ripe", "sweet"], 0.9, 24).assign(
        item=np.arange(24) // 3, reviewer=list("abc") * 8, country="en", language="en"
    )
    assert get_readings(frame)[:2] == [{"label": "ripe"}, {"label": "sweet"}]
    constant = frame.drop(columns=["sweet", "reviewer"]).assign(who=list("abc") * 8)
    assert get_readings(constant)[0] == {"worker": "who", "label": "ripe"}


def test_names_distinguish_workers_from_questions_in_headings():
    frame = make_answers(["human_ripe", "human_sweet", "gpt_ripe", "gpt_sweet"], 0.5, 10)
    frame = frame.assign(human_sweet=frame["human_ripe"], gpt_sweet=frame["gpt_ripe"])
    labels = [reading["label"] for reading in get_readings(frame) if "label" in reading]
    assert labels == ["ripe", "sweet"]


def test_rows_with_times_and_addresses_are_respondents():
    metadata = {name: [f"{name}{k}" for k in range(30)] for name in ("Start time", "Email", "Name")}
    responses = make_answers(["apple", "pear", "plum"], 0.5, 30).drop(columns="item")
    frame = pd.DataFrame({"ID": range(30)} | metadata).join(responses)
    assert get_readings(frame)[0] == {"item_columns": ["apple", "pear", "plum"]}


def test_optional_mturk_fields_are_not_items():
    rows = [
        (k // 4, f"w{k % 4}", "ab"[k % 3 % 2], "hm" * (k == 1), "no" * (k < 2)) for k in range(12)
    ]
    names = ["HITId", "WorkerId", "Answer.pick", "Answer.comment", "Answer.expert"]
    with pytest.raises(ValueError, match=r"choose one with label=$"):
        fc.Votes.from_frame(pd.DataFrame(rows, columns=names))


def test_a_surveys_personal_columns_are_read_only_by_name():
    private = {"IPAddress": ["x1", "x2"], "RecipientEmail": ["x3", "x4"]}
    frame = pd.DataFrame({"ResponseId": ["r1", "r2"], "ann": "a", "bob": ["a", "b"]} | private)
    for options in {"format": "wide"}, {"worker_columns": "*"}, {"worker_columns": "[abI]*"}:
        votes = fc.Votes.from_frame(frame, item="ResponseId", **options)
        assert (votes.n_votes, votes.n_workers) == (4, 2)
    long = {"format": "long", "item": "ann", "worker": "ResponseId", "label": "bob"}
    for keep, expected in ("*", False), ("*Address", False), ("IPAddress", True):
        result = fc.aggregate(frame.assign(ann=["p1", "p2"]), "majority", keep=keep, **long)
        assert ("IPAddress" in result.item_table()) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["['a', 'b, c']", "[]", "", "['é','']", "['a', 'b, c']"],
        ['["it\'s", "b"]', '["a"]'],
        ["['a']", '["b"]'],
        ["[\"it's\", 'b']"],
        ["['a\\'b', 'c']", "['a', None]", "[1, 2]"],
    ],
)
def test_quoted_lists_match_literal_eval(cells, tmp_path):
    pd.DataFrame({"item": 1, "votes": cells}).to_csv(path := tmp_path / "a.csv", index=False)
    sizes, values = DelimitedReader(Source(path), Options()).read_lists("votes")
    expected = [ast.literal_eval(cell or "[]") for cell in cells]
    assert sizes.tolist() == list(map(len, expected))
    assert values.ids.decode(values.codes).tolist() == [part for part in expected for part in part]


def test_files_of_questions_suggest_worker_per_file(tmp_path):
    for seed, name in enumerate(["ann.csv", "bob.csv"]):
        make_answers(["fluency", "relevance"], 0.9, 10, seed).to_csv(tmp_path / name, index=False)
    with pytest.raises(ValueError, match="could be questions") as caught:
        fc.read_votes(tmp_path)
    assert ({"worker_per_file": True, "label": "fluency"}, 20) in parse_readings(caught.value)
