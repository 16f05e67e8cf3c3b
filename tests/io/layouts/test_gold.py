"""Known labels from a file, a frame or a column."""

import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.tables import FRAME, LONG

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def test_gold_from_a_file_a_frame_or_a_column(write):
    path, expected_gold = write(LONG), {"007": "crème"}
    assert (
        fc.read_votes(path, gold=write("Truth;photo\nCRÈME;007\n;7\n", "g.csv")).gold
        == expected_gold
    )
    assert fc.read_votes(path, gold=pd.DataFrame([["007", "crème"]])).gold == expected_gold
    with_truth = FRAME.assign(known=["crème", None, "None", "crème", None])
    with pytest.warns(fc.VotesWarning, match="several truths for the items '7'"):
        assert fc.Votes.from_frame(with_truth, gold_column="known").gold == expected_gold
    with pytest.raises(ValueError, match="with the header item,truth"):
        fc.read_votes(path, gold=write("007,crème\n7,None\n", "g.csv"))


@pytest.mark.parametrize(
    ("labels", "truths", "options", "expected"),
    [
        (["x|y", "y"], ["x|y", "x"], {"tick_separator": "|"}, {"1": ("x", "y"), "2": ("x",)}),
        (["x", "y"], ["Not sure", "x"], {"abstain": "not sure"}, {"2": "x"}),
        (["x", "y"], [" ", "x"], {}, {"2": "x"}),
        (["Cat", "cat"], ["Cat", "cat"], {"fold_labels": False}, {"1": "Cat", "2": "cat"}),
    ],
)
def test_gold_is_read_with_the_options_of_the_votes(write, labels, truths, options, expected):
    path = write(pd.DataFrame({"item": [1, 2], "worker": "a", "label": labels}).to_csv())
    frame = pd.DataFrame({"item": ["1", "2"], "truth": truths})
    for gold in write(frame.to_csv(), "gold.csv"), frame, frame.set_index("item")["truth"]:
        assert fc.read_votes(path, gold=gold, **options).gold == expected
        result = fc.aggregate(path, "majority", gold=gold, **options)
        assert result.labels[result.is_gold].tolist() == list(expected.values())


def test_gold_uses_explicit_item_column(write):
    path = write("id,case,worker,label\n1,2,a,x\n2,1,a,y\n")
    gold = write("id,case,label\n1,2,x\n2,1,y\n", "gold.csv")
    assert fc.read_votes(path, item="case", gold=gold).gold == {"1": "y", "2": "x"}


VOTES = "item,worker,pet,size\na,w1,cat,big\na,w2,cat,big\nb,w1,dog,small\nb,w2,cat,small\n"


@pytest.mark.parametrize("name", ["truth", "Gold", "expert", "adjudicated", "expert_label"])
@pytest.mark.parametrize("label", ["label", "pet"])
def test_truth_column_takes_precedence_over_label(write, label, name):
    gold = write(f"item,{label},{name}\na,cat,dog\nb,cat,\n", "gold.csv")
    votes = fc.read_votes(write(VOTES), label="pet", gold=gold)
    assert (votes.gold, votes.gold_column) == ({"a": "dog"}, name)


@pytest.mark.parametrize("column", ["expert\na,cat,Dr Roe", "gold\na,cat,true"])
def test_expert_name_or_flag_is_not_the_truth(write, column):
    gold = write(f"item,label,{column}\n", "gold.csv")
    assert fc.read_votes(write(VOTES), label="pet", gold=gold).gold == {"a": "cat"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,label,truth\na,cat,\n", "contains no labels"),
        ("item,label,expert,adjudicated\na,cat,dog,cat\n", "could be any of 'expert', 'adj"),
    ],
)
def test_ambiguous_gold_is_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        fc.read_votes(write(VOTES), label="pet", gold=write(text, "gold.csv"))


@pytest.mark.parametrize("labels", [["x", "y"], [True, False]])
def test_item_table_is_valid_gold(labels):
    frame = pd.DataFrame({"item": [1, 2], "worker": "a", "label": labels, "id": ["p", "q"]})
    table = fc.aggregate(frame, "majority", keep="id", gold={2: labels[1]}).item_table()
    assert fc.Votes.from_frame(frame, gold=table).gold == dict(enumerate(labels, 1))


@pytest.mark.parametrize(
    "text",
    [
        "item,question,label,truth\na,pet,cat,dog\na,size,big,\nb,size,small,big\n",
        "item,pet,size\na,dog,\nb,,big\n",
        "item,pet,pet_truth,size,size_gold\na,cat,dog,big,\nb,cat,,small,big\n",
    ],
)
def test_gold_for_several_questions(write, text):
    path, gold = write(VOTES), write(text, "gold.csv")
    result = fc.read_votes(path, label=["pet", "size"], gold=gold)
    assert (result["pet"].gold, result["size"].gold) == ({"a": "dog"}, {"b": "big"})
    assert fc.read_votes(path, label="size", gold=gold).gold == {"b": "big"}
    with pytest.raises(ValueError, match="a column named after each"):
        fc.read_votes(path, label=["pet", "size"], gold=write("item,truth\na,dog\n", "gold.csv"))


def test_gold_for_a_key_of_two_columns_and_from_an_object(write):
    gold = write("size,truth,item\nbig,dog,a\n", "gold.csv")
    votes = fc.read_votes(write(VOTES), item=["item", "size"], label="pet", gold=gold)
    assert votes.gold == {("a", "big"): "dog"}
    gold = write('{"a": "dog", "b": "cat"}', "gold.json")
    assert fc.read_votes(write(VOTES), label="pet", gold=gold).gold == {"a": "dog", "b": "cat"}


def test_a_filled_workbook_beside_a_hidden_sheet(write, tmp_path):
    sheet = pd.DataFrame({"item": ["a", "b"], "label": "cat", "truth": [None, "dog"]})
    with pd.ExcelWriter(gold := tmp_path / "review.xlsx", engine="openpyxl") as book:
        sheet.to_excel(book, sheet_name="review", index=False)
        sheet.assign(truth="cat").to_excel(book, sheet_name="classes")
        book.sheets["classes"].sheet_state = "hidden"
    assert fc.read_votes(write(VOTES), label="pet", gold=gold).gold == {"b": "dog"}
