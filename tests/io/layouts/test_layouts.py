"""Which columns and rows of a plain table hold its votes."""

import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.tables import LONG, WIDE, parse_readings, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


@pytest.mark.parametrize(
    ("text", "totals"),
    [
        (LONG, "Total,,\n"),
        ("item,rater1,rater2\np2,1,2\np10,2,2\n", "Total,3,4\n"),
        (LONG, "Total:,3,5\n"),
        ("item,rater1,rater2\na,1,2\nb,2,2\n", "Average,1.5,2\nSD,0.5,0\n"),
        ("_unit_id,_worker_id,label\n1,a,x\n1,b,y\n", "TOTAL,,\n"),
    ],
)
def test_totals_rows_are_dropped(write, text, totals):
    expected, votes = fc.read_votes(write(text)), fc.read_votes(write(text + totals))
    assert to_sorted_rows(votes) == to_sorted_rows(expected)
    assert votes.items.tolist() == expected.items.tolist()
    assert votes.notes == {"rows of totals": totals.count("\n")}


@pytest.mark.parametrize("last_row", ["mean,1.5,2.5", "Mean,1,2"])
def test_item_named_like_a_total_is_kept(write, last_row):
    with pytest.warns(fc.VotesWarning, match="may be totals"):
        votes = fc.read_votes(write(f"item,rater1,rater2\nkind,1,2\ncalm,2,2\n{last_row}\n"))
    assert votes.n_votes == 6


def test_worker_with_the_initials_of_a_statistic_is_kept(write):
    assert fc.read_votes(write("item,worker,label\n1,AB,2.5\n1,SD,3.5\n")).n_votes == 2


def test_full_width_title_is_skipped(write):
    votes = fc.read_votes(write("Study,2024,pets\nitem,rater1,rater2\na,x,x\nb,x,y\n"))
    assert (votes.workers.tolist(), votes.n_votes) == (["rater1", "rater2"], 4)


def test_unnamed_worker_column_is_read(write):
    assert fc.read_votes(write(WIDE.replace("Zoë", ""))).n_votes == 5


def test_wide_columns(write):
    path = write("case,batch,Rater 1,Rater 2,gold,lead\nx,1,a,b,a,a\ny,1,,b,,b\n")
    assert fc.read_votes(path).items.tolist() == ["x", "y"]
    votes = fc.read_votes(path, item="CASE", gold_column="gold")
    assert (votes.workers.tolist(), votes.gold) == (["Rater 1", "Rater 2"], {"x": "a"})
    assert votes.notes == {"columns not read as workers": 2}
    assert fc.read_votes(path, item="case", worker_columns=["Rater*", "lead"]).n_votes == 5


@pytest.mark.parametrize("name", ["true_label", "GroundTruth", "goldLabel", "Correct", "mean"])
def test_summary_column_is_not_a_worker(write, name):
    votes = fc.read_votes(write(f"item,ann,bob,{name}\na,1,1,1\nb,2,1,2\nc,2,2,2\n"))
    assert votes.workers.tolist() == ["ann", "bob"]
    assert votes.notes == {"columns not read as workers": 1}


def test_a_saved_index_is_not_a_worker(write):
    frame = pd.DataFrame({"item": list("abc"), "ann": [0, 1, 1], "bob": [0, 1, 0]})
    expected = to_sorted_rows(fc.Votes.from_wide(frame))
    for text in (frame.to_csv(), frame.set_index("item").rename_axis(None).to_csv()):
        assert to_sorted_rows(fc.read_votes(write(text))) == expected
        assert to_sorted_rows(fc.read_votes(write(text), format="wide")) == expected
        assert to_sorted_rows(fc.Votes.from_wide(pd.read_csv(write(text)))) == expected


def test_mostly_repeated_votes_warn():
    frame = pd.DataFrame({"image": range(20), "question": "a cat?", "worker": "a", "label": "yes"})
    with pytest.warns(fc.VotesWarning, match="item from 'question'.*item="):
        fc.Votes.from_frame(frame)
    assert fc.Votes.from_frame(frame, item="question").n_votes == 1


def test_a_wide_parquet_file_has_its_index_as_items(tmp_path):
    frame = pd.DataFrame({"ann": [0, 1], "bob": [0, 0], "cy": [1, 0]}, index=["p", "q"])
    frame.to_parquet(path := tmp_path / "votes.parquet")
    for layout in (None, "wide"):
        assert to_sorted_rows(fc.read_votes(path, format=layout)) == to_sorted_rows(
            fc.Votes.from_wide(frame)
        )


def test_omitted_worker_column_is_refused(write):
    path = write("item,rater_ann,rater_j,rater_k,rater_notes\n1,x,x,x,\n2,y,y,x,\n")
    with pytest.raises(ValueError, match="'rater_ann' may be workers like 'rater_j'"):
        fc.read_votes(path)


PAIR = "item,annotator1,annotator2,label\n"


@pytest.mark.parametrize(
    "name", ["label", "Answer", "final", "FinalLabel", "majority", "adjudicated", "notes"]
)
@pytest.mark.parametrize("workers", [["annotator1", "annotator2"], ["ann", "bob"]])
def test_a_final_label_is_not_a_worker(write, workers, name):
    path = write(f"item,{','.join(workers)},{name}\n1,x,x,X\n2,x,y,y\n3,y,y,\n")
    votes = fc.read_votes(path, format="wide")
    assert (votes.workers.tolist(), votes.n_votes) == (workers, 6)
    assert votes.notes == {"columns not read as workers": 1}


def test_final_label_or_rated_text_does_not_warn(write):
    for rows in "1,x,x,x\n2,x,y,y\n", "1,x,y,x\n", "1,5,5,Paris\n2,1,2,Rome\n":
        assert fc.read_votes(write(PAIR + rows)).n_workers == 2


def test_final_label_outside_the_votes_warns(write):
    path = write(PAIR + "1,x,x,y\n2,x,y,y\n")
    with pytest.warns(fc.VotesWarning, match="gold_column='label'.*worker_columns="):
        assert fc.read_votes(path).n_workers == 2
    assert fc.read_votes(path, gold_column="label").gold == {"1": "y", "2": "y"}
    assert fc.read_votes(path, worker_columns=["annotator*", "label"]).n_workers == 3


def test_worker_names_are_not_read_as_votes(write):
    path = write(PAIR + "1,ann,bob,x\n2,bob,cy,y\n")
    with pytest.raises(ValueError, match=r"may name people.*worker=.*worker_columns="):
        fc.read_votes(path)
    assert to_sorted_rows(fc.read_votes(path, worker="annotator1")) == [
        ["1", "ann", "x"],
        ["2", "bob", "y"],
    ]
    assert fc.read_votes(path, worker_columns="annotator*").n_votes == 4


def test_numeric_worker_ids_as_votes_warn(write):
    with pytest.warns(fc.VotesWarning, match="may name people"):
        fc.read_votes(write(PAIR + "1,101,102,0\n2,102,103,1\n"))


@pytest.mark.parametrize("names", ["rater,rater2,rater3", "reviewer,rater1,rater2"])
def test_numbered_workers_beside_worker_column_are_refused(write, names):
    path = write(f"item,{names},label\n1,x,x,x,x\n2,y,y,x,y\n")
    with pytest.raises(ValueError, match=r"no two workers share an item") as caught:
        fc.read_votes(path)
    workers = fc.read_votes(path, **parse_readings(caught.value)[0][0]).workers.tolist()
    assert workers == sorted(names.split(","))


def test_two_worker_columns_in_a_long_table(write):
    rows = "1,ann,bob,x\n1,cy,bob,y\n"
    for names in "worker,annotator", "annotator1,annotator2":
        with pytest.raises(ValueError, match="with worker="):
            fc.read_votes(write(f"item,{names},label\n{rows}"))
    votes = fc.read_votes(write(f"item,worker,reviewer,label\n{rows}"))
    assert votes.workers.tolist() == ["ann", "cy"]


@pytest.mark.parametrize("name", ["comment_id", "CommentID"])
def test_the_items_may_be_comments(write, name):
    assert fc.read_votes(write(f"{name},rater1,rater2\na,x,x\nb,x,y\n")).items.tolist() == [
        "a",
        "b",
    ]


def test_rows_with_numbered_workers_are_not_a_header(write):
    path = write("case,kind,who,checker,pick\n1,image,rater1,rater2,x\n1,text,rater2,rater1,y\n")
    assert fc.read_votes(path, item="case", worker="who", label="pick").n_votes == 2
    with pytest.raises(ValueError, match="among 'case', 'kind'"):
        fc.read_votes(path)


@pytest.mark.parametrize("name", ["CommentText", "ReleaseNote", "resolved_url", "agreement_name"])
def test_a_first_column_with_a_summary_word_in_its_name_holds_the_items(write, name):
    votes = fc.read_votes(write(f"{name},rater1,rater2\na,x,x\nb,x,y\n"))
    assert votes.items.tolist() == ["a", "b"]


def test_workers_may_have_summary_words_in_their_names(write):
    names = ["A1SUM9X", "AnnGold", "gpt_json_mode"]
    votes = fc.read_votes(write(f"item,{','.join(names)}\n1,x,x,y\n2,y,y,x\n"))
    assert votes.workers.tolist() == names


def test_repeated_comment_ids_leave_the_rows_as_items(write):
    assert fc.read_votes(write("comment_id,rater1,rater2\na,x,x\na,x,y\n")).n_items == 2


@pytest.mark.parametrize("options", [{"item": "id"}, {}])
def test_labels_like_numbered_workers_are_not_a_header(write, options):
    path = write("id,kind,ann,bob\n1,video,tie,tie\n2,image,expert_a,expert_b\n3,video,tie,tie\n")
    assert fc.read_votes(path, worker_columns=["ann", "bob"], **options).n_votes == 6


def test_unused_nested_column_is_ignored():
    votes = {"item": [1, 2], "rater1": ["a", "b"], "rater2": ["a", "b"]}
    assert fc.Votes.from_frame(pd.DataFrame(votes | {"response": [{"t": 1}] * 2})).n_votes == 4


def test_label_equal_to_its_heading_is_not_a_repeated_header(write):
    votes = fc.read_votes(write("item,rater1,rater2,label\n1,label,x,label\n2,x,y,y\n"))
    assert (votes.n_votes, votes.notes) == (4, {"columns not read as workers": 1})


def test_blank_items_are_forward_filled(write):
    votes = fc.read_votes(write("item,worker,label\n1,a,x\n,b,x\n,,\n2,a,y\n,b,x\n"))
    assert to_sorted_rows(votes) == [
        ["1", "a", "x"],
        ["1", "b", "x"],
        ["2", "a", "y"],
        ["2", "b", "x"],
    ]
    with pytest.warns(fc.VotesWarning, match="dropped 1"):
        fc.read_votes(write("item,worker,label\n1,a,x\n1,b,x\n,c,y\n"))


def test_total_row_and_column_of_counts_are_dropped(write):
    text = "image,cat,dog,total\na,2,1,3\nb,0,3,3\nTotal,2,4,6\n"
    votes = fc.read_votes(write(text), class_columns="*")
    assert (votes.n_votes, votes.items.tolist()) == (6, ["a", "b"])


def test_totals_row_is_detected_in_any_file_and_as_worker(write):
    paths = [
        write("id,label\n1,1\nTotal,1\n", "a.csv"),
        write("id,label\n1,1\n2,1\n3,1\n", "b.csv"),
    ]
    with pytest.warns(fc.VotesWarning, match="totals"):
        fc.read_votes(paths, worker_per_file=True)
    votes = fc.read_votes(write("rater,p1,p2\na,1,0\nb,1,1\nTotal,2,1\n"), item_columns="p*")
    assert votes.workers.tolist() == ["a", "b"]


def test_outer_empty_rows_are_not_items(write):
    votes = fc.read_votes(write("My study,\n,\nx,x\ny,x\n,\n"), header=False, worker_columns="*")
    assert votes.items.tolist() == ["1", "2"]
    paths = [write("label,note\nx,\n,\ny,\n" + end, f"{len(end)}.csv") for end in ("", ",\n")]
    assert fc.read_votes(paths, worker_per_file=True, item=False).items.tolist() == ["1", "2", "3"]
