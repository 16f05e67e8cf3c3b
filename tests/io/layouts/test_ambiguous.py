"""A table that can be read in several ways is refused, with the readings that fit."""

import json

import numpy as np
import pytest

import fastcrowd as fc
from tests.support.tables import parse_readings, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def format_csv(header, *rows):
    return "\n".join([header, *rows]) + "\n"


def format_json_lines(*records):
    return "\n".join(map(json.dumps, records))


RULES = format_csv(
    "item,lf1,lf2,lf3", *(f"{k},{k % 2 - 1},{k % 3 // 2 * 2 - 1},-1" for k in range(12))
)
SURVEY = [f"{k},{1 + k % 2},4,{6 + k % 2},{3 + k % 2},{1 + k % 3 // 2},6" for k in range(20)]

# A file, the first listed reading, and the votes, items and workers that it gives.
AMBIGUOUS = {
    "a row for each worker": (
        format_csv("worker,p1,p2,p3", "ann,x,y,x", "bob,x,y,y"),
        {"item_columns": "p*"},
        (6, 3, 2),
    ),
    "questions as headings": (
        format_csv("id,Is 1 ripe?,Is 2 ripe?", "1,yes,no", "2,yes,no", "3,no,yes"),
        {"item_columns": "Is*"},
        (6, 2, 3),
    ),
    "a survey, by its cells": (
        format_csv("subject,war,tea,joy,sun,tax,cat", *SURVEY),
        {"item_columns": "*"},
        (120, 6, 20),
    ),
    "a survey with numbered answers": (
        format_csv("id," + ",".join(f"rating{k}" for k in range(6)), *SURVEY),
        {"item_columns": "rating*"},
        (120, 6, 20),
    ),
    "people's numbers beside their answers": (
        format_csv(
            "item,coder1,coder1_pet,coder2,coder2_pet", *(f"{k},{k},x,{k + 1},x" for k in range(5))
        ),
        {"worker": "coder?", "label": "coder*_pet"},
        (10, 5, 6),
    ),
    "workers by questions": (
        format_csv(
            "id,ripe_coder1,sweet_coder1,ripe_coder2,sweet_coder2", "a,1,0,1,0", "b,0,1,0,0"
        ),
        {"label": "ripe"},
        (4, 2, 2),
    ),
    "no item column": (
        format_csv("AB,CD", "x,x", "y,x", "y,y"),
        {"worker_columns": "*"},
        (6, 3, 2),
    ),
    "counts": (
        format_csv("image,cat,dog", "a,3,0", "b,1,2", "c,0,3", "d,2,1"),
        {"class_columns": ["cat", "dog"]},
        (12, 4, 1),
    ),
    "counts, by their names": (
        format_csv("image,n_cat,n_dog", "a,1,1", "b,2,2"),
        {"class_columns": "n_*"},
        (6, 2, 1),
    ),
    "one-hot": (
        format_csv("item,rater,cat,dog", "a,1,1,0", "a,2,0,1", "b,1,0,1"),
        {"class_columns": ["cat", "dog"]},
        (3, 2, 2),
    ),
    "a key of two columns": (
        format_csv("object,colour,worker,label", *(f"o,{c},{w},x" for c in "rgb" for w in "12")),
        {"item": ["object", "colour"]},
        (6, 3, 2),
    ),
    "unknown names": (
        format_csv("Satz,Person,Urteil", *(f"s{s},{w},{s % 2}" for s in range(3) for w in "ab")),
        {"item": "Satz", "worker": "Person", "label": "Urteil"},
        (6, 3, 2),
    ),
    "labels in a list": (
        format_json_lines({"id": 1, "all": ["x", "x"]}, {"id": 2, "all": ["y", "x", "y"]}),
        {"label": "all", "worker": False},
        (5, 2, 1),
    ),
    "labels typed in one cell": (
        format_csv("id,labels", "1,x;x", "2,y;x;y"),
        {"label": "labels", "worker": False},
        (5, 2, 1),
    ),
    "a list for each worker": (
        json.dumps({w: [{"item": 1, "label": "x"}, {"item": 2, "label": "y"}] for w in "abc"}),
        {"worker": "key"},
        (6, 2, 3),
    ),
    "judged texts beside the judges": (
        format_csv(
            "prompt,response_a,response_b,gpt,human",
            *(f"p{k},first {k},second {k},{'ab'[k % 2]},{'ab'[k % 2]}" for k in range(6)),
        ),
        {"worker_columns": ["gpt", "human"]},
        (12, 6, 2),
    ),
    "labelling rules": (RULES, {"abstain": -1}, (10, 12, 2)),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_first_reading_and_listed_counts_are_correct(write, name):
    text, first, counts = AMBIGUOUS[name]
    with pytest.raises(ValueError) as error:
        fc.read_votes(path := write(text))
    readings = parse_readings(error.value)
    assert readings[0] == (first, counts[0])
    votes = fc.read_votes(path, **first)
    assert (votes.n_votes, votes.n_items, votes.n_workers) == counts
    for options, n_votes in readings:
        result = fc.read_votes(path, **options)
        parts = [result] if isinstance(result, fc.Votes) else result.values()
        assert sum(part.n_votes for part in parts) == n_votes


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1]])
def test_minus_one_is_a_class_where_workers_use_the_whole_scale(labels):
    matrix = np.resize(labels, (4, 13)).T
    assert fc.Votes.from_wide(matrix).classes.tolist() == labels


def test_files_of_judgments_with_no_header(write):
    text = format_csv("q1 0 d1 2", "q1 0 d2 0", "q2 0 d1 0", "q2 0 d2 2")
    paths = [write(text, name) for name in ("ann.txt", "bob.txt")]
    with pytest.raises(ValueError) as error:
        fc.read_votes(paths)
    options = {"header": False, "worker_per_file": True, "item": [0, 2], "label": 3}
    assert parse_readings(error.value)[0] == (options, 8)


def test_first_row_resembling_data_is_refused(write):
    path = write(format_csv("1,2,2", "1,2,2", "2,1,1", "1,2,2"))
    with pytest.raises(ValueError, match="header=False"):
        fc.read_votes(path, worker_columns="*")
    assert fc.read_votes(path, worker_columns="*", header=False).n_votes == 12
    assert fc.read_votes(path, worker_columns="*", header=True).n_votes == 9


def test_workers_files_with_a_column_for_each_question(write):
    paths = [
        write(
            format_csv(f"image,ripe{mark},sweet{mark}", "a,1,1", "b,0,1", "c,0,0"), f"{worker}.csv"
        )
        for worker, mark in [("ann", ""), ("bob", " (b)")]
    ]
    with pytest.raises(ValueError) as error:
        fc.read_votes(paths)
    assert parse_readings(error.value)[0] == ({"worker_per_file": True, "label": "ripe*"}, 6)
    result = fc.read_votes(paths, worker_per_file=True, label=["ripe*", "sweet*"])
    assert {name: votes.n_votes for name, votes in result.items()} == {"ripe": 6, "sweet": 6}


def test_row_alignment_needs_item_false_and_equal_lengths(write):
    ann = write(format_csv("text,label", "Hi.,x", "same,y", "same,x", "Bye,y"), "ann.csv")
    bob = write(format_csv("text,label", "Hi,x", "same,y", "same,x", "Bye,"), "bob.csv")
    with pytest.raises(ValueError, match="item=False"):
        fc.read_votes([ann, bob], worker_per_file=True)
    votes = fc.read_votes([ann, bob], worker_per_file=True, item=False)
    assert to_sorted_rows(votes)[-3:] == [["3", "ann", "x"], ["3", "bob", "x"], ["4", "ann", "y"]]
    short = write(format_csv("text,label", "same,y", "same,x"), "cy.csv")
    with pytest.raises(ValueError, match="from 2 to 4 rows"):
        fc.read_votes([ann, short], worker_per_file=True, item=False)


def test_batches_without_item_column_are_refused(write):
    paths = [write(format_csv("rater1,rater2", "x,x", "y,x"), name) for name in ("a.csv", "b.csv")]
    with pytest.raises(ValueError, match="no column names the items"):
        fc.read_votes(paths)


def test_the_rows_of_two_surveys_are_different_workers(write):
    paths = [write(format_csv("p1,p2", "x,y", "x,y"), name) for name in ("a.csv", "b.csv")]
    assert fc.read_votes(paths, item_columns="p*").n_workers == 4


def test_only_files_without_worker_ids_are_numbered(write):
    texts = format_csv("who,p1,p2", "x,x,y", "x,x,y"), format_csv("who,p1,p2", "a,x,y", "b,x,y")
    paths = [write(text, f"{index}.csv") for index, text in enumerate(texts)]
    assert fc.read_votes(paths, item_columns="p*").workers.tolist() == ["1", "2", "a", "b"]


def test_header_without_rows_has_no_votes(write):
    with pytest.raises(ValueError, match="no votes"):
        fc.read_votes(write("item,ann,bob\n"))


def test_spans_are_refused(write):
    records = [{"id": 1, "annotator": w, "found": [{"start": 0, "label": "x"}]} for w in "ab"]
    with pytest.raises(ValueError, match="spans or regions"):
        fc.read_votes(write(format_json_lines(*records)))


@pytest.mark.parametrize("outlier", [["gold", "x", "y"], ["lang", "en", "de"]])
def test_wildcard_with_non_worker_column_is_refused(write, outlier):
    rows = (f"{k},{'xy'[k % 2]},{'xy'[k % 2]},{outlier[1 + k % 2]}" for k in range(8))
    with pytest.raises(ValueError) as error:
        fc.read_votes(write(format_csv(f"item,ann,bob,{outlier[0]}", *rows)), worker_columns="*")
    assert parse_readings(error.value)[0] == ({"worker_columns": ["ann", "bob"]}, 16)


@pytest.mark.parametrize("header", ["case,1,2,3,4", ",1,2,4,3"])
def test_numbered_workers_are_a_header_though_the_labels_are_those_numbers(write, header):
    path = write(format_csv(header, "a,1,1,2,1", "b,3,4,4,4"))
    assert fc.read_votes(path, item=0, worker_columns="*").n_votes == 8
