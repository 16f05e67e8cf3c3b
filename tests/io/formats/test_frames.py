"""Votes from frames and matrices."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastcrowd as fc
from tests.support.tables import FRAME, ROWS, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_frames(frame_type):
    long = frame_type({"Task": [5, 5, 6], "rater_id": [1, 2, 1], "Answer": ["a", "A", "?"]})
    assert to_sorted_rows(fc.Votes.from_frame(long, abstain="?")) == [[5, 1, "a"], [5, 2, "a"]]
    wide = frame_type({"item": [5, 6], "ann": [1, None], "bob": [2, 1]})
    assert to_sorted_rows(fc.Votes.from_wide(wide)) == [[5, "ann", 1], [5, "bob", 2], [6, "bob", 1]]


def test_matrices_and_indexed_frames():
    matrix = np.array([[1, np.nan], [0, 1]])
    assert to_sorted_rows(fc.Votes.from_wide(matrix)) == [[0, 0, 1], [1, 0, 0], [1, 1, 1]]
    assert fc.Votes.from_wide(matrix, gold_column=0).gold == {0: 1, 1: 0}
    pivoted = FRAME.pivot(index="item", columns="worker", values="label")
    assert to_sorted_rows(fc.Votes.from_wide(pivoted)) == ROWS
    with pytest.raises(ValueError, match="a row for each item"):
        fc.Votes.from_wide([[1, 2], [1]])


def test_from_frame_and_from_wide_give_the_same_items():
    for index in (["a.jpg", "b.jpg"], range(2), [7, 9]):
        frame = pd.DataFrame({"rater1": ["x", "y"], "rater2": ["x", "y"]}, index)
        assert to_sorted_rows(fc.Votes.from_frame(frame)) == to_sorted_rows(
            fc.Votes.from_wide(frame)
        )


def test_workers_series_match_by_index():
    series = {"ann": pd.Series({"i": "x", "j": "y"}), "bob": pd.Series({"j": "y"})}
    expected = [["i", "ann", "x"], ["j", "ann", "y"], ["j", "bob", "y"]]
    assert to_sorted_rows(fc.Votes.from_wide(series)) == expected


def test_items_and_workers_in_the_index():
    frame = FRAME.assign(text="the same")
    for levels in ("item", ["worker", "item"]):
        assert to_sorted_rows(fc.Votes.from_frame(frame.set_index(levels))) == sorted(ROWS)
    gold = pd.DataFrame({"item": [1, 2], "truth": ["x", "y"], "n": [2, 1]}).set_index("item")
    assert fc.Votes([1, 2], ["a", "a"], ["x", "y"], gold=gold).gold == {1: "x", 2: "y"}


def test_a_dask_frame_can_be_read_on_one_machine():
    frame = pytest.importorskip("dask.dataframe").from_pandas(FRAME, 1)
    assert to_sorted_rows(fc.Votes.from_frame(frame)) == sorted(ROWS)


def test_polars_list_columns_as_labels_and_kept_columns():
    labels, vectors = [["a", "b"], ["b", "a"], [], None], [[0.5, 1.5]] * 2 + [[2.5, 3.5]] * 2
    columns = {"item": [1, 1, 2, 2], "worker": list("xyxy"), "label": labels, "vector": vectors}
    for frame in pl.DataFrame(columns), pl.LazyFrame(columns):
        table = fc.aggregate(frame, "majority", keep="vector").item_table()
        assert table["label"].tolist() == [("a", "b"), ()]
        assert table["vector"].tolist() == [(0.5, 1.5), (2.5, 3.5)]


def make_class_label(*names):
    return {"_type": "ClassLabel", "names": list(names)}


def make_table(columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table(columns, metadata=metadata)


def test_dataset_applies_its_filter_and_class_names():
    class Dataset:
        """As in Hugging Face's library, `data` still holds the rows that were filtered out."""

        data = pa.table({"item": [1, 1, 2], "worker": ["a", "b", "a"], "label": [1, -1, 0]})
        num_rows = 2
        features = SimpleNamespace(to_dict=lambda: {"label": make_class_label("no", "yes")})

        def with_format(self, name):
            return {"arrow": self.data[: self.num_rows]}[name]

    assert to_sorted_rows(fc.Votes.from_frame(Dataset())) == [[1, "a", "yes"]]


def test_class_labels_match_by_name_across_files_and_gold(tmp_path):
    (directory := tmp_path / "votes").mkdir()
    for worker, names in {"a": ["no", "yes"], "b": ["yes", "no"]}.items():
        columns = {"item": [1, 2], "worker": [worker] * 2, "label": [names.index("yes"), -1]}
        table = make_table(columns, label=make_class_label(*names))
        parquet.write_table(table, directory / f"{worker}.parquet")
    gold = make_table({"item": [1], "label": [0]}, label=make_class_label("yes", "no"))
    votes = fc.read_votes(directory, gold=gold)
    assert (to_sorted_rows(votes), votes.gold) == ([[1, "a", "yes"], [1, "b", "yes"]], {1: "yes"})


FIELDS = {"worker": {"_type": "Value"}, "label": make_class_label("no", "yes")}
RECORDS = [[{"worker": "a", "label": 1}, {"worker": "b", "label": -1}], None]


@pytest.mark.parametrize(
    ("cells", "feature"),
    [
        (RECORDS, [FIELDS]),
        (RECORDS, {"_type": "List", "feature": FIELDS}),
        (
            [{"worker": ["a", "b"], "label": [1, -1]}, None],
            {"_type": "Sequence", "feature": FIELDS},
        ),
    ],
)
def test_nested_class_labels_are_decoded(tmp_path, cells, feature):
    table = make_table({"item": [1, 2], "votes": cells}, votes=feature)
    parquet.write_table(table, path := tmp_path / "votes.parquet")
    assert (
        to_sorted_rows(fc.read_votes(path))
        == to_sorted_rows(fc.Votes.from_frame(table))
        == [[1, "a", "yes"]]
    )


def test_class_label_index_without_name_is_rejected():
    table = make_table({"item": [1], "worker": ["a"], "label": [2]}, label=make_class_label("x"))
    with pytest.raises(ValueError, match="index 2 has no name"):
        fc.Votes.from_frame(table)


@pytest.mark.filterwarnings("error")
def test_lazy_frames_emit_no_warning():
    polars = pytest.importorskip("polars")
    frame = polars.LazyFrame({"item": [1, 1], "worker": ["a", "b"], "label": ["x", "y"]})
    gold = polars.LazyFrame({"item": [1], "truth": ["y"]})
    assert fc.aggregate(frame, "majority", gold=gold).labels.tolist() == ["y"]
    with pytest.raises(TypeError, match="for a frame, use"):
        fc.read_votes(frame)
