"""Ids, questions and extra rows as people type them and spreadsheets rewrite them."""

import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.exports import make_annotation, write_json, write_toloka
from tests.support.tables import HEADER, JSON_LINES, LONG, ROWS, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")

VOTES = HEADER + "fig,ann,x\nfig,bob,y\nlime,ann,x\nlime,bob,x\n"


@pytest.mark.parametrize("variant", ["Ann", "ann.", "ａｎｎ"])
def test_worker_variant_is_rejected(write, variant):
    path = write(f"{VOTES}plum,{variant},y\n")
    with pytest.raises(ValueError, match=f"'ann' and '{variant}' may be one worker"):
        fc.read_votes(path)
    assert fc.read_votes(path, fold_labels=False).n_workers == 3


def test_worker_variants_with_a_common_item_remain_distinct(write):
    with pytest.warns(fc.VotesWarning, match="'ann' and 'Ann' are two workers"):
        assert fc.read_votes(write(f"{VOTES}fig,Ann,y\n")).n_workers == 3


@pytest.mark.parametrize("pair", [("plum", "Plum"), ("plum", "plum."), ("12", "12.0")])
@pytest.mark.parametrize("item", ["item", ["day", "item"]])
def test_item_split_between_variants_is_rejected(write, pair, item):
    text = f"{VOTES}{pair[0]},ann,y\n{pair[1]},bob,y\n"
    path = write("".join(f"{line},day\n" for line in text.splitlines()))
    with pytest.raises(ValueError, match="may be one item") as caught:
        fc.read_votes(path, item=item)
    assert all(repr(variant) in str(caught.value) for variant in pair)


def test_item_variants_with_their_own_votes_remain_distinct(write):
    assert fc.read_votes(write(f"{VOTES}Fig,ann,y\n")).n_items == 3
    with pytest.warns(fc.VotesWarning, match="are two items"):
        assert fc.read_votes(write(f"{VOTES}Fig,cy,y\nFig,di,y\n")).n_items == 3


@pytest.mark.parametrize("variant", ["12.0", "12.00", "1.2E+01", "１２"])
def test_rewritten_integer_ids_are_restored(write, variant):
    rows = f"12,3,x,\n{variant},{variant},y,y\n007,12,x,\n7.0,3,x,\n"
    path = write(f"item,worker,label,known\n{rows}")
    expected_rows = [["007", "12", "x"], ["12", "12", "y"], ["12", "3", "x"], ["7", "3", "x"]]
    votes = fc.read_votes(path, gold_column="known")
    assert (to_sorted_rows(votes), votes.gold) == (expected_rows, {"12": "y"})
    gold = write(f"item,truth\n{variant},x\n", "gold.csv")
    votes = fc.read_votes(path, gold=gold, exclude_workers=variant)
    assert (votes.workers.tolist(), votes.gold) == (["3"], {"12": "x"})


def test_version_numbers_are_not_integers(write):
    path = write(HEADER + "1.0,a,x\n1.1,a,x\n1.10,a,y\n")
    votes = fc.read_votes(path, gold=write("item,truth\n1.0,y\n", "gold.csv"))
    assert (sorted(votes.items), votes.gold) == (["1.0", "1.1", "1.10"], {"1.0": "y"})


def write_forms(path, *forms):
    annotations = [
        make_annotation(worker, **{name: {"choices": choices} for name, choices in form.items()})
        for worker, form in enumerate(forms, 1)
    ]
    return write_json(path, [{"id": 1, "data": {"text": "t"}, "annotations": annotations}])


@pytest.mark.parametrize("variant", ["Tone", "tone.", "ｔｏｎｅ"])
@pytest.mark.parametrize("choices", [["calm"], ["calm", "dry"]])
def test_question_variants_are_merged(tmp_path, variant, choices):
    path = write_forms(tmp_path / "a.json", {"tone": choices}, {variant: choices})
    results = fc.aggregate(path, "majority", label="*")
    assert list(results) == ["tone"] and results["tone"].votes.n_workers == 2
    assert results["tone"].votes.notes == {f"answers to {variant!r} merged": 1}
    assert results["tone"].labels.tolist() == [tuple(choices) if choices[1:] else "calm"]
    assert len(fc.read_votes(path, label="*", fold_labels=False)) == 2


def test_question_variants_in_one_form_remain_distinct(tmp_path):
    path = write_forms(tmp_path / "a.json", {"q": ["yes"], "Q": ["no"]}, {"q": ["yes"]})
    assert set(fc.read_votes(path, label="*")) == {"q", "Q"}


def test_question_variants_in_several_files_are_merged(write):
    first = write("item,worker,tone,size\n1,ann,calm,big\n", "a.csv")
    second = write("item,worker,Tone,size\n1,bob,dry,big\n", "b.csv")
    votes = fc.read_votes([first, second], label=["tone", "size"])
    assert {name: question.n_votes for name, question in votes.items()} == {"tone": 2, "size": 2}


def test_row_of_units_is_no_item(write):
    votes = fc.read_votes(write(HEADER + "-,,(cm)\n1,a,2.5\n1,b,10\n"))
    assert to_sorted_rows(votes) == [["1", "a", 2.5], ["1", "b", 10]] and votes.n_items == 1


def test_first_row_of_recurring_dashes_is_data(write):
    path = write("rater1,rater2\n-,\n+,-\n")
    assert fc.read_votes(path, worker_columns="*", classes=["-", "+"]).n_votes == 3


def test_total_row_in_toloka_export_is_no_item(tmp_path):
    path = write_toloka(pd.DataFrame({"item": "0", "worker": ["a", "b"], "label": "x"}), tmp_path)
    table = pd.read_csv(path, sep="\t", dtype=str).assign(**{"INPUT:crop": "1"})
    table.loc[2, ["INPUT:text", "INPUT:crop"]] = ["Total", "2"]
    table.to_csv(path, sep="\t", index=False)
    assert fc.read_votes(path).n_items == 1


@pytest.mark.parametrize(("name", "text"), [("a.csv", LONG), ("a.jsonl", JSON_LINES)])
@pytest.mark.parametrize("preamble", ["", "Here are the votes:\n\n"])
def test_code_fence_is_named(write, name, text, preamble):
    with pytest.raises(ValueError, match="Markdown code fence"):
        fc.read_votes(write(f"{preamble}```{name[2:]}\n{text}```\n", name))


def test_code_fence_in_a_cell_is_text(write):
    rows = "".join(",".join(row) + ',"see\n```py\n1\n```\n"\n' for row in ROWS)
    assert to_sorted_rows(fc.read_votes(write(f"item,worker,label,note\n{rows}"))) == ROWS


DECIMAL_VOTES = "item,worker,label\n1,1.0,a\n1,2.0,a\n1.0,1.0,b\n2,2.0,b\n"


def test_integer_ids_keep_their_spelling_without_folding(write):
    votes = fc.read_votes(write(DECIMAL_VOTES), fold_labels=False)
    assert sorted(votes.items) == ["1", "1.0", "2"]
    assert votes.workers.tolist() == ["1.0", "2.0"]


def test_model_finds_workers_that_it_saved_with_a_decimal_point(write):
    votes = fc.read_votes(write(f"{DECIMAL_VOTES}3,1.0,a\n4,1.0,a\n"), fold_labels=False)
    model = fc.aggregate(votes, "dawid-skene").model
    path = write("item,worker,label\n7,1.0,a\n8,2.0,a\n", "batch.csv")
    expected = model.predict(fc.read_votes(path, fold_labels=False)).proba
    assert expected[0, 0] != expected[1, 0]
    assert model.predict(path).proba.tolist() == expected.tolist()


def test_assignment_finds_a_worker_by_the_spelling_in_the_file(write):
    result = fc.aggregate(write("item,worker,label\n1,1.0,a\n1,2.0,b\n2,2.0,b\n"), "majority")
    assert fc.assign_votes(result, budget=5, workers=["1.0"])["item"].tolist() == ["2"]
