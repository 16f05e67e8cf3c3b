"""Label normalization: variants, numbers, abstentions and multi-label answers."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.tables import FRAME, HEADER, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def read_labels(write, labels, **options):
    rows = pd.DataFrame({"item": range(len(labels)), "worker": "w", "label": labels})
    return fc.read_votes(write(rows.to_csv(index=False)), **options)


@pytest.mark.parametrize(
    ("labels", "folded", "n_unfolded"),
    [
        (["Big cat", "Big cat", "big  cat", "dog"], ["Big cat", "dog"], 3),
        (["1", "1.0", "10", "-2"], [-2, 1, 10], 4),
        (["1", "1.0", "one", "two"], ["1.0", "one", "two"], 4),
        (["cat", "cat", "ｃａｔ"], ["cat"], 2),
        (["cat", "ｃａｔ"], ["cat"], 2),
        (["cat", "cat.", "cat..."], ["cat", "cat..."], 3),
        (['["a", "b"]', '["a.", "b"]'], ["a", "b"], 3),
    ],
)
def test_variants_are_folded_unless_disabled(write, labels, folded, n_unfolded):
    votes = read_labels(write, labels)
    assert votes.classes.tolist() == folded
    assert votes.notes == {"labels folded into another spelling": 1}
    assert len(read_labels(write, labels, fold_labels=False).classes) == n_unfolded


def test_fullwidth_digits_are_numbers(write):
    assert read_labels(write, ["１２.５", "3"]).classes.tolist() == [3, 12.5]


def test_row_of_units_leaves_labels_numeric(write):
    with pytest.warns(fc.VotesWarning, match="dropped 1 of the votes"):
        votes = fc.read_votes(write(HEADER + ",,cm\n1,a,2.5\n1,b,10\n"))
    assert votes.classes.tolist() == [2.5, 10]


def test_codes_are_not_numbers(write):
    assert read_labels(write, ["01", "001", "1_0"]).classes.tolist() == ["001", "01", "1_0"]


def test_abstentions_are_dropped_before_numbers_are_parsed(write):
    votes = read_labels(write, ["1", "not SURE", "2", "-1.0", ""], abstain=["Not sure", -1])
    assert (votes.classes.tolist(), votes.n_items) == ([1, 2], 5)
    assert votes.notes == {"abstentions": 2, "rows with no label": 1}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "NA"], "abstain='NA'"),
        (["a", "b", "NA", "NA"], "abstain='NA'"),
        (["1", "2", "3", "4,5"], "'4,5'.*if they are decimals"),
        (["a", "a|b"], r"tick_separator='\|'"),
        (["a", "b", "a, b"], "tick_separator=','"),
    ],
)
def test_suspicious_labels_warn(write, labels, message):
    with pytest.warns(fc.VotesWarning, match=message):
        read_labels(write, labels)


@pytest.mark.parametrize("cell", ['["b", "a"]', "['a', 'B']", "a | b"])
def test_multilabel_cell_is_split(write, cell):
    votes = read_labels(write, [cell, "b", "[]", '["?"]'], tick_separator="|", abstain="?")
    assert fc.aggregate(votes, "majority").labels.tolist() == [("a", "b"), ("b",), (), None]


def test_single_option_lists_are_plain_labels(write):
    assert to_sorted_rows(read_labels(write, ["[2]", "[1]"])) == [["0", "w", 2], ["1", "w", 1]]


def test_abstention_preserves_categorical_order():
    grades = pd.Categorical(["low", "high", "?"], ["low", "high", "?"], ordered=True)
    votes = fc.Votes.from_frame(FRAME[:3].assign(label=grades), abstain="?")
    assert votes.classes.tolist() == ["low", "high"]


@pytest.mark.parametrize("container", [list, tuple, set, np.array])
@pytest.mark.parametrize("options", [("it's red", "round one"), (1, 20)])
def test_collection_literals_from_pandas_are_parsed(write, container, options):
    labels = [container(options), container(options[:1]), container(())]
    frame = pd.DataFrame({"item": [1, 2, 3], "worker": "a", "label": labels})
    result = fc.aggregate(write(frame.to_csv()), "majority")
    assert result.labels.tolist() == [options, options[:1], ()]
    gold = write(result.item_table().to_csv(index=False), "gold.csv")
    assert list(result.votes.parse_gold(gold).to_dict().values()) == result.labels.tolist()


def test_bracketed_text_is_one_label(write):
    votes = fc.read_votes(write(HEADER + "1,a,(1)\n1,b,(none)\n1,c,{}\n"))
    assert sorted(votes.classes) == ["(1)", "(none)", "{}"]


def test_list_literals_in_frame_warn():
    frame = pd.DataFrame({"item": 1, "worker": [1, 2], "label": ['["a", "b"]', '["a"]']})
    with pytest.warns(fc.VotesWarning, match="tick_separator='\\|'"):
        fc.Votes.from_frame(frame)
    assert fc.Votes.from_frame(frame, tick_separator="|").classes.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("cells", "scale", "classes"),
    [
        (["4,5", "3", "0,25"], "interval", [0.25, 3, 4.5]),
        (["3,3", "-1,5", "2"], None, [-1.5, 2, 3.3]),
        (["1,2", "1", "2"], None, None),
        (["1,200", "3,400", "950"], None, None),
        (["1,200.5", "950", "1,00,000"], None, [950, 1200.5, 100_000]),
        (["1.200,5", "950", "-1.000.000"], None, [-1_000_000, 950, 1200.5]),
        (["1\u202f200,5", "0,25", "3 000"], None, [0.25, 1200.5, 3000]),
        (["1'200.5", "950"], None, [950, 1200.5]),
    ],
)
def test_unambiguous_number_formats_are_parsed(cells, scale, classes, tmp_path):
    rows = "".join(f"{item};ann;{cell}\n" for item, cell in enumerate(cells))
    (path := tmp_path / "votes.csv").write_text(f"item;worker;label\n{rows}")
    if classes is None:
        with pytest.warns(fc.VotesWarning, match="if they are decimals"):
            assert sorted(fc.read_votes(path).classes) == sorted(cells)
        return
    (gold := tmp_path / "gold.csv").write_text("item;truth\n0;1,5\n")
    votes = fc.read_votes(path, scale=scale, gold=gold)
    assert votes.classes.tolist() == classes and votes.gold == {"0": 1.5}


def test_point_that_may_separate_thousands_is_rejected(write):
    with pytest.raises(ValueError, match=r"'1\.200' may separate thousands"):
        read_labels(write, ["950", "1.200"])
    assert read_labels(write, ["950", "1.200"], scale="interval").classes.tolist() == [1.2, 950]
    assert read_labels(write, ["2", "1.125"]).classes.tolist() == [1.125, 2]


@pytest.mark.parametrize(
    "labels",
    [
        [["O", "O", "B-PER"], ["O", "B-LOC"]],
        [[0.9, 0.1], [0.3, 0.7]],
        [[0, 0, 1], [1, 0, 0]],
        [[0, 1], [1, 0]],
        [list("abc"), list("cab"), list("bac")],
    ],
    ids=["tags", "probabilities", "one-hot", "binary one-hot", "rankings"],
)
def test_sequences_and_vectors_are_not_options(write, labels):
    frame = pd.DataFrame({"item": range(len(labels)), "worker": "w", "label": labels})
    for source in frame, write(frame.to_csv(index=False)):
        with pytest.raises(ValueError, match="are sequences or vectors"):
            fc.aggregate(source, "majority")


@pytest.mark.parametrize("density", [0.2, 0.8])
def test_zero_in_signed_matrix_requires_a_declaration(density):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (80, 1)) * rng.choice([-1, 1], (80, 8), p=[0.2, 0.8])
    matrix = signs * (rng.random(signs.shape) < density)
    with pytest.raises(ValueError, match="pass abstain=0"):
        fc.Votes.from_wide(matrix)
    assert fc.Votes.from_wide(matrix, abstain=0).n_votes == np.count_nonzero(matrix)


def test_rules_that_abstain_by_name_require_a_declaration():
    rules = {"r1": ["spam", "ABSTAIN"] * 5, "r2": ["ABSTAIN", "ham"] * 5}
    with pytest.raises(ValueError, match="pass abstain='abstain'"):
        fc.Votes.from_wide(rules)
    assert fc.Votes.from_wide(rules, abstain="abstain").classes.tolist() == ["ham", "spam"]


def test_neutral_class_is_not_an_abstention():
    rng = np.random.default_rng(0)
    truth, noise = rng.integers(-1, 2, (80, 1)), rng.integers(-1, 2, (80, 4))
    votes = fc.Votes.from_wide(np.where(rng.random(noise.shape) < 0.8, truth, noise))
    assert votes.classes.tolist() == [-1, 0, 1]


def test_one_thousands_separator_among_many_numbers_is_parsed(write):
    labels = [f"{index / 20}" for index in range(12_000)]
    frame = pd.DataFrame({"item": range(12_002), "ann": [*labels, "1,000.5", " "]})
    votes = fc.read_votes(write(frame.to_csv(index=False)), worker_columns="ann")
    assert (votes.n_votes, votes.classes[-1]) == (12_001, 1000.5)
