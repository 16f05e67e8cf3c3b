"""The options that shape the table of answers, and the inputs of machine-learning users."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastcrowd as fc
from fastcrowd.io.normalize import labels as label_module

KEYED = """batch,photo,worker,label,text,note
1,img10,ann,cat,"a, b",x
1,img10,bob,cat,,y
1,img2,ann,dog,c,
 2 ,img2,ann,cat,d,
2,img2,bob,cat,d,
2,img3,bob,,e,
"""
KEY = ["batch", "photo"]


def test_key_and_kept_columns_retain_their_names(write):
    table = fc.aggregate(write(KEYED), "majority", item=KEY, keep="text").item_table()
    assert table.iloc[:, :4].fillna("-").to_dict("list") == {
        "batch": ["1", "1", "2", "2"],
        "photo": ["img2", "img10", "img2", "img3"],
        "text": ["c", "a, b", "d", "e"],
        "label": ["dog", "cat", "cat", "-"],
    }


def test_kept_column_that_varies_within_item_is_rejected(write):
    with pytest.raises(ValueError, match=r"'note' differs within the item \('1', 'img10'\)"):
        fc.read_votes(write(KEYED), item=KEY, keep=["text", "note"])


def test_kept_column_does_not_replace_result_column():
    rows = {"item": [1], "worker": ["a"], "label": ["x"], "confidence": ["high"]}
    table = fc.aggregate(rows, "majority", keep="confidence").item_table()
    assert table[["confidence_input", "confidence"]].values.tolist() == [["high", 1]]


def test_gold_is_keyed_like_the_items(write):
    path, gold_values = (
        write(KEYED),
        pd.DataFrame({"photo": ["img2"], "batch": [2], "truth": ["dog"]}),
    )
    forms = [{(2, "img2"): "dog"}, gold_values, gold_values.set_index(KEY)["truth"]]
    for gold in [*forms, write(gold_values.to_csv(index=False), "gold.csv")]:
        result = fc.aggregate(path, "majority", item=KEY, gold=gold)
        assert result.labels.tolist() == ["dog", "cat", "dog", None]


def test_gold_from_several_files(write):
    path = write("item,worker,label\n1,a,x\n2,a,y\n")
    first, second = write("item,truth\n1,y\n", "1.csv"), write("item,truth\n2,x\n", "2.csv")
    assert fc.read_votes(path, gold=[first, second]).gold == {"1": "y", "2": "x"}
    with pytest.raises(FileNotFoundError):
        fc.read_votes(path, gold=["absent.csv", "lost.csv"])
    with pytest.raises(ValueError, match="two different labels to item '1'"):
        fc.read_votes(path, gold=[first, write("item,truth\n1,x\n", "3.csv")])


@pytest.mark.parametrize("cell", ["red|round", "Red, round", "round;red", '["red", "round"]'])
def test_multilabel_gold_accepts_any_separator(cell):
    votes = fc.Votes([1, 2], ["a", "a"], [["red"], ["round", "big, flat"]])
    assert set(votes.parse_gold({1: cell}).to_dict()[1]) == {"red", "round"}
    assert votes.parse_gold({1: "big, flat"}).to_dict() == {1: ("big, flat",)}


def test_classes_give_the_order_and_any_other_label_is_no_vote(write):
    path = write("item,worker,label\n1,a,High\n1,b,low\n2,a,as a model I cannot\n2,b,low\n")
    votes = fc.read_votes(path, classes=["low", "mid", "high"])
    assert votes.classes.tolist() == ["low", "mid", "high"]
    assert votes.to_frame()["label"].tolist() == ["high", "low", "low"]
    assert votes.notes == {"labels not among the classes": 1}
    assert fc.aggregate(votes, "majority").labels.tolist() == ["low", "low"]
    with pytest.raises(ValueError, match=r"none of the labels .* is in classes="):
        fc.read_votes(path, classes=[1, 2])


def test_classes_in_the_constructor_and_for_options():
    votes = fc.Votes([1, 1, 2], list("aba"), [3, 9, 1], classes=[3, 2, 1])
    assert (votes.classes.tolist(), votes.notes) == ([3, 2, 1], {"labels not among the classes": 1})
    votes = fc.Votes([1, 2], ["a", "a"], [["x", "z"], ["x", "y"]], classes=["y", "w", "x"])
    assert fc.aggregate(votes, "majority").labels.tolist() == [("x",), ("y", "x")]
    assert votes.notes == {"labels not among the classes": 1}


def test_an_ordered_categorical_declares_its_scale():
    grades = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    assert fc.Votes([1, 2], ["a", "a"], grades).scale == "ordinal"
    assert fc.Votes([1, 2], ["a", "a"], grades, scale="nominal").scale == "nominal"
    assert fc.Votes([1, 2], ["a", "a"], grades.as_unordered()).scale is None


def test_two_ordered_categories_are_classes():
    labels = pd.Categorical(["pass", "pass", "weak", "pass"], ["weak", "pass"], ordered=True)
    result = fc.aggregate(fc.Votes([1, 1, 2, 2], list("abab"), labels))
    assert (result.scale, result.classes.tolist()) == ("nominal", ["weak", "pass"])
    assert "accuracy" in result.worker_table()
    assert "confidence" in fc.next_votes(result)


def test_excluded_workers_are_dropped_and_their_items_remain(write):
    path = write("item,worker,label\n1,7,x\n1,8,junk\n2,8,y\n")
    with pytest.warns(fc.VotesWarning, match="not in the votes: 'eve'"):
        votes = fc.read_votes(path, exclude_workers=[8, "eve"])
    assert (votes.workers.tolist(), votes.classes.tolist(), votes.n_items) == (["7"], ["x"], 2)
    assert votes.notes == {"votes of excluded workers": 2}
    with pytest.raises(ValueError, match="excludes every worker"):
        fc.read_votes(path, exclude_workers=[7, 8])


def test_votes_with_no_worker_all_count():
    votes = fc.Votes([1, 1, 1, 2], None, ["x", "x", "y", "y"])
    assert (votes.has_workers, votes.n_votes, votes.notes) == (False, 4, {})
    assert fc.aggregate(votes, "majority").confidence.tolist() == pytest.approx([2 / 3, 1])
    with pytest.raises(ValueError, match="bsp requires worker ids"):
        fc.aggregate(votes, "bsp")


def test_unknown_option_suggests_closest_name(write):
    with pytest.raises(TypeError, match="did you mean exclude_workers="):
        fc.read_votes(write(KEYED), exclude_worker="ann")


@pytest.mark.parametrize("are_integers", [True, False])
def test_vectorized_number_normalization_matches_python(write, monkeypatch, are_integers):
    cells = ["3", " 3.0", "+4", "1e1", "", "n/a", "-1", "-1.0", "7" if are_integers else ".5"]
    path = write("item,worker,label\n" + "".join(f"{k},a,{c}\n" for k, c in enumerate(cells)))
    slow = fc.read_votes(path, abstain=["N/A", -1])
    monkeypatch.setattr(label_module, "_MAX_PYTHON_VALUES", 1)
    fast = fc.read_votes(path, abstain=["N/A", -1])
    pd.testing.assert_frame_equal(fast.to_frame(), slow.to_frame())
    assert fast.notes == {"abstentions": 3, "rows with no label": 1}


def test_a_sparse_matrix_holds_a_vote_in_each_stored_cell():
    matrix = sparse.coo_array(([0, 1, 1], ([0, 0, 2], [0, 4, 0])), shape=(3, 10**9))
    votes = fc.Votes.from_wide(matrix.tocsr())
    assert votes.to_frame().values.tolist() == [[0, 0, 0], [0, 4, 1], [2, 0, 1]]
    assert votes.n_items == 3
    with pytest.raises(ValueError, match="if 0 is a label, store it"):
        fc.Votes.from_wide(sparse.csr_matrix(np.eye(3)))


def test_an_array_is_gold_where_the_items_are_row_numbers(write):
    votes = fc.Votes.from_wide([[0, 1], [1, 1], [0, 0]], gold=np.array([1, np.nan, 0]))
    assert votes.gold == {0: 1, 2: 0}
    path = write("ann,bob\nx,y\ny,y\n")
    result = fc.aggregate(path, "majority", worker_columns="*", gold=[None, "x"])
    assert result.is_gold.tolist() == [False, True]
    for items in [0, 1], [5, 6, 7], [1, 2], ["a", "b", "c"]:
        with pytest.raises(ValueError, match="3 labels with no ids"):
            fc.Votes(items, items, [0] * len(items), gold=[0, 0, 0])


def test_a_list_of_dicts():
    rows = [{"item": 1, "worker": "a", "label": "x"}, {"item": 2, "worker": "a"}]
    assert fc.aggregate(rows, "majority").labels.tolist() == ["x", None]


def test_gold_label_outside_scale_is_rejected():
    votes = fc.Votes([1, 2], ["a", "a"], ["low", "high"], classes=["low", "high"], scale="ordinal")
    with pytest.raises(ValueError, match=r"not on the scale.*'middling'"):
        fc.aggregate(votes, gold={1: "middling"})


@pytest.mark.parametrize(("labels", "gold_values"), [(["False", "True"], 1), ([0, 1], "TRUE")])
def test_gold_matches_true_with_one(labels, gold_values):
    assert fc.Votes([1, 2], ["a", "a"], labels, gold={1: gold_values}).gold == {1: labels[1]}


def test_a_positive_class_for_no_question_is_refused():
    rows = {"item": [1, 2], "worker": ["a", "a"], "pet": ["cat", "dog"], "big": ["no", "yes"]}
    with pytest.raises(ValueError, match="positive= names 'bgi'"):
        fc.aggregate(rows, label=["pet", "big"], positive={"bgi": "no"})


def test_anonymous_votes_round_trip_through_frame():
    frame = fc.Votes([1, 1, 1], None, ["x", "x", "y"]).to_frame()
    assert list(frame) == ["item", "label"]
    assert fc.Votes.from_frame(frame, worker=False).n_votes == 3
