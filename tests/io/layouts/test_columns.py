"""Columns by name, pattern, position or list, for each option and in each layout."""

import json
import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastcrowd as fc
from tests.support.data import ROOT
from tests.support.tables import to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")

LONG = pd.DataFrame(
    [
        [item, worker, f"text {item}", "ab"[worker], "xy"[(item + worker) % 2], item % 3 * worker]
        for item in range(30)
        for worker in range(2)
    ],
    columns=["post_id", "rater", "body", "team", "tone", "size"],
)
RECORDS = [
    {
        "id": 1,
        "meta": {"text": "one"},
        "votes": [{"by": {"user": "a"}, "label": "x"}, {"by": {"user": "b"}, "label": "y"}],
    },
    {
        "id": 2,
        "meta": {"text": "two"},
        "votes": [{"by": {"user": "a"}}, {"by": {"user": "b"}, "label": "x"}],
    },
    {"id": 3, "meta": {"text": "three"}, "votes": []},
]


@pytest.mark.parametrize("label", ["tone", "TONE", "to*", 4, "4", -2])
def test_column_selectors(label):
    assert fc.Votes.from_frame(LONG, label=label).classes.tolist() == ["x", "y"]


@pytest.mark.parametrize("name", ["case_id", "pairID", "Post Id", "idx", "tweet"])
def test_items_are_found_by_the_ending_of_their_name(name):
    frame = LONG.rename(columns={"post_id": name}).assign(assignment_id=range(60))
    assert fc.Votes.from_frame(frame, label="tone").n_items == 30


def test_label_wildcard_excludes_item_and_worker_attributes():
    result = fc.Votes.from_frame(LONG.assign(seconds=range(60), notes="ok"), label="*")
    assert list(result) == ["tone", "size"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b,body,worker,label\n1,p,hi,w,x\n1,q,ho,w,y\n", {}),
        ("a,b,body,rater1,rater2\n1,p,hi,x,x\n1,q,ho,y,\n", {}),
        ("a,b,body,x,y\n1,p,hi,2,0\n1,q,ho,0,1\n", {"class_columns": "[xy]"}),
        ("a,b,body,labels\n1,p,hi,\"['x', 'x']\"\n1,q,ho,['y']\n", {"worker": False}),
    ],
)
def test_a_key_of_two_columns_and_kept_columns(write, text, options):
    result = fc.aggregate(write(text), "majority", item=["a", "b"], keep="*", **options)
    rows = result.item_table()[["a", "b", "body", "label"]].to_numpy().tolist()
    assert rows == [["1", "p", "hi", "x"], ["1", "q", "ho", "y"]]


def test_patterns_select_slots_and_lists_do_not(write):
    path = write("worker,img10,img2,tag2,tag10,ok2,ok10\nann,b,a,x,y,1,0\nbob,,b,y,,0,\n")
    result = fc.read_votes(path, item="img*", label=["tag*", "ok*"])
    assert to_sorted_rows(result["tag"]) == [
        ["a", "ann", "x"],
        ["b", "ann", "y"],
        ["b", "bob", "y"],
    ]
    assert to_sorted_rows(result["ok"]) == [["a", "ann", 1], ["b", "ann", 0], ["b", "bob", 0]]
    assert list(fc.read_votes(path, item=["img2", "img10"], label=["tag2", "ok2"])) == [
        "tag2",
        "ok2",
    ]


def test_several_questions_in_the_headings_and_in_a_frame_with_two_levels():
    columns = pd.MultiIndex.from_product([["Ann", "Bob"], ["ripe", "sweet"]])
    frame = pd.DataFrame([["y", "n", "y", None], ["n", None, None, "y"]], ["a", "b"], columns)
    result = fc.Votes.from_frame(frame, label=["ripe", "sweet"])
    assert to_sorted_rows(result["ripe"]) == [
        ["a", "Ann", "y"],
        ["a", "Bob", "y"],
        ["b", "Ann", "n"],
    ]
    assert to_sorted_rows(result["sweet"]) == [["a", "Ann", "n"], ["b", "Bob", "y"]]


def test_class_columns(write):
    path = write("item,worker,red,round\n1,a,x,TRUE\n1,b,,0\n2,a,1,no\n")
    votes = fc.read_votes(path, class_columns=["red", "round"])
    assert fc.aggregate(votes, "majority").labels[1] == ("red",)
    assert to_sorted_rows(votes.option("round")) == [
        ["1", "a", True],
        ["1", "b", False],
        ["2", "a", False],
    ]
    with pytest.raises(ValueError, match=r"'dog' contains '0\.5'.*whole numbers"):
        fc.read_votes(write("item,cat,dog\n1,1,0.5\n"), class_columns="*")
    with pytest.raises(MemoryError, match="a vote for each count"):
        fc.read_votes(write("item,cat,dog\n1,1,99999999999999\n"), class_columns="*")
    counts = fc.Votes.from_frame([{"id": 1, "n": [2, 0, 1]}], class_columns="n")
    assert (counts.n_votes, counts.classes.tolist(), counts.has_workers) == (3, [0, 1, 2], False)


@pytest.mark.parametrize("kind", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, "file"])
def test_nested_fields_are_dotted_columns(write, kind):
    source = write(json.dumps(RECORDS)) if kind == "file" else kind(RECORDS)
    table = fc.aggregate(source, "majority", keep="meta.text").item_table()
    assert table["meta.text"].tolist() == ["one", "two", "three"]
    assert table["votes"].tolist() == [2, 1, 0]


@pytest.mark.parametrize("style", [json.dumps, repr])
def test_objects_saved_as_text_in_a_cell(write, style):
    frame = pd.DataFrame(
        {"id": [r["id"] for r in RECORDS], "work": [style(r["votes"]) for r in RECORDS]}
    )
    expected = [["1", "a", "x"], ["1", "b", "y"], ["2", "b", "x"]]
    assert to_sorted_rows(fc.read_votes(write(frame.to_csv(index=False)))) == expected


def test_delimited_parallel_lists_need_equal_lengths(write):
    path = write('id,annotators,annotations\n1,"a,b","x,y"\n2,b,x\n')
    assert to_sorted_rows(fc.read_votes(path)) == [
        ["1", "a", "x"],
        ["1", "b", "y"],
        ["2", "b", "x"],
    ]
    with pytest.raises(ValueError, match="row 1, 'worker' lists 2 values and 'label' lists 1"):
        fc.Votes.from_frame([{"item": 1, "worker": ["a", "b"], "label": ["x"]}])


def test_tuples_as_items_or_anonymous_multilabel_answers():
    pairs = pd.DataFrame({"item": [(1, 2), (1, 2)], "worker": ["a", "b"], "label": "x"})
    assert fc.Votes.from_frame(pairs).items.tolist() == [(1, 2)]
    ticks = pd.DataFrame({"item": 1, "label": [["x", "y"], ["x"]]})
    votes = fc.Votes.from_frame(ticks, worker=False)
    assert (votes.n_votes, votes.is_multilabel) == (2, True)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_json_as_pandas_writes_it(write, orient):
    frame = pd.DataFrame({"item": ["1", "1"], "worker": ["a", "b"], "label": ["x", "y"]})
    assert (
        to_sorted_rows(fc.read_votes(write(frame.to_json(orient=orient))))
        == frame.to_numpy().tolist()
    )


def parse_documented_layouts():
    """The rows of the table that opens the docs' page: a file's text, and the options for it."""
    page = (ROOT / "docs" / "reading.md").read_text("utf-8")
    rows = re.findall(
        r"^\| (.*) \| `(.*[,: ].*)` \| (?:`(.*)`|nothing) \|$", page.split("##")[0], re.M
    )
    return [
        pytest.param(text.replace("`<br>`", "\n"), arguments, id=name)
        for name, text, arguments in rows
    ]


@pytest.mark.parametrize(("text", "arguments"), parse_documented_layouts())
def test_documented_layouts_are_read(write, text, arguments):
    votes = fc.read_votes(write(text), **eval(f"dict({arguments})"))
    assert votes.to_frame()["label"].nunique() == 2
    assert (votes.n_votes, votes.n_items) in [(2, 1), (3, 2)]


def test_id_is_preferred_to_text_in_votes_and_gold():
    texts = [f"Post {min(n, 18)}" for n in range(20)]
    posts = pd.DataFrame({"post_id": range(20), "text": texts, "label": "ok"})
    rows = pd.concat([posts.assign(worker=worker) for worker in "ab"])
    gold = posts[:2].assign(truth="spam")
    assert fc.Votes.from_frame(rows, gold=gold).gold == {0: "spam", 1: "spam"}
    wide = posts.drop(columns="label").assign(rater1="ok", rater2="ok")
    assert fc.Votes.from_frame(wide).items.tolist() == list(range(20))


def test_vote_id_or_author_id_is_not_the_item():
    rows = pd.DataFrame({"text": list("aabbcc"), "worker": list("xyxyxy"), "label": "ok"})
    rows = rows.assign(record_id=range(6), author_id=[1, 1, 1, 1, 2, 2])
    assert fc.Votes.from_frame(rows).items.tolist() == ["a", "b", "c"]
