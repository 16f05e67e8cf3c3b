"""Ids and labels round-trip through encoding, for every column type."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcrowd as fc
from fastcrowd._runtime import jit
from fastcrowd.encoding import BatchEncoder, batches, encode_column, ids
from fastcrowd.encoding.multilabel import encode_cells

pytestmark = pytest.mark.usefixtures("either_path")
quick_settings = settings(derandomize=True, deadline=None, max_examples=150, database=None)

COLUMNS = {
    "negative": np.array([-5, 3, -5, 0]),
    "sparse": np.array([2**62, -(2**62), 2**62, 1]),
    "extremes": np.array([2**63 - 1, -(2**63), 2**63 - 1, 0]),
    "unsigned": np.array([2**64 - 1, 2**64 - 2, 2**64 - 1, 2**64 - 3], np.uint64),
    "narrow": np.array([127, -128, 127, 0], np.int8),
    "big-endian": np.array([3, 1, 3, 2], ">i4"),
    "strided": np.array([3, 0, 1, 0, 3, 0, 2, 0])[::2],
    "huge": [10**30, 1, 10**30, -(10**30)],
    "range": range(4),
    "floats": [0.5, -1.0, 0.5, 2.0],
    "booleans": [True, False, True, True],
    "text": ["é", "NA", "é", "a\0"],
    "padded": ["007", "7", "007", "07"],
    "numpy text": np.array(["b", "a", "b", "c"]),
    "mixed": [7, "7", 7, 2.5],
    "dates": [date(2020, 1, day) for day in (2, 1, 2, 3)],
    "categorical": pd.Series(pd.Categorical(list("baba"), list("zba"))),
    "bins": pd.cut(pd.Series([1, 5, 1, 9]), [0, 2, 6, 10]),
    "nullable": pd.Series([2**60 + 1, 1, 2**60 + 1, 2], dtype="Int64"),
    "pandas boolean": pd.Series([True, False, True, True], dtype="boolean"),
    "pandas arrow": pd.Series(list("baba"), dtype=pd.ArrowDtype(pa.string())),
    "pandas text": pd.Series(list("baba"), index=[9, 3, 3, 1], dtype="string"),
    "arrow chunks": pa.chunked_array([pa.array(["x", "b", "a"])[1:], [], ["b", "c"]]),
    "arrow dictionary": pa.chunked_array(
        [pa.array(x).dictionary_encode() for x in ([5, 3], [3, 9])]
    ),
    "polars": pl.Series(list("baba")),
    "polars categorical": pl.Series(list("baba"), dtype=pl.Categorical),
}


def to_list(column):
    return column.to_pylist() if hasattr(column, "to_pylist") else pd.Series(column).tolist()


@pytest.mark.parametrize("column_type", COLUMNS)
def test_ids_and_labels_round_trip(column_type):
    column = COLUMNS[column_type]
    values = column.tolist() if isinstance(column, np.ndarray) else to_list(column)
    result = fc.aggregate(fc.Votes(column, column, column), "majority")
    for actual in result.items, result.workers, result.labels, result.classes:
        assert {(type(v), v) for v in actual.tolist()} == {(type(v), v) for v in values}
    table = result.item_table()
    assert table["item"].tolist() == table["label"].tolist() == result.items.tolist()
    if isinstance(column, pd.Series):
        assert table["item"].dtype == table["label"].dtype == column.dtype


@pytest.mark.parametrize(
    "labels",
    [
        [2**60 + 1, None],
        [2**60 + 1, float("nan")],
        pd.array([2**60 + 1, None], "Int64"),
        pd.Categorical([2**60 + 1, None]),
        pa.array([2**60 + 1, None]),
        np.ma.masked_array([2**60 + 1, 0], [False, True]),
    ],
)
def test_missing_label_preserves_integer_dtype(labels):
    result = fc.aggregate(fc.Votes([0, 1], [0, 0], labels), "majority")
    assert result.labels.tolist() == [2**60 + 1, None]
    assert result.item_table()["label"].tolist()[0] == 2**60 + 1


def test_polars_lists_encode_like_python_lists():
    answers = [["a", "b"], [], ["b"], None]
    actual, expected = encode_cells(pl.Series(answers)), encode_cells(answers)
    assert actual.codes.tolist() == expected.codes.tolist() == [1, 0, 2, -1]
    assert actual.ids.values.tolist() == [(), ("a", "b"), ("b",)]


def test_numbered_ids_sort_numerically_and_classes_lexicographically():
    column = ["c10", "c9", "c1"]
    votes = fc.Votes(column, column, column)
    assert votes.items.tolist() == ["c1", "c9", "c10"]
    assert votes.classes.tolist() == ["c1", "c10", "c9"]


def test_ordered_categorical_preserves_order():
    labels = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    assert fc.Votes([0, 1], [0, 0], labels).classes.tolist() == ["low", "high"]


@quick_settings
@given(
    st.text(max_size=12),
    st.lists(st.text("019", max_size=20), min_size=1)
    | st.lists(st.text("019", max_size=20) | st.text("ab\0é", max_size=20), min_size=1),
)
def test_text_codes_round_trip_and_ignore_row_order(prefix, suffixes):
    values = [prefix + suffix for suffix in suffixes]
    codes, distinct = encode_column(values)
    assert distinct.values[codes].tolist() == values
    assert len(distinct) == len(set(values))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "MAX_SMALL_ROWS", 0)
        assert encode_column(values[::-1]).ids.values.tolist() == distinct.values.tolist()


def test_long_ids_survive_rehashing_and_hash_collisions():
    numbers = np.random.default_rng(0).integers(300_000, size=600_000)
    values = [f"{number % 3}/a/long/shared/path/{number:x}.png" for number in numbers.tolist()]
    codes, distinct = encode_column(values)
    assert distinct.values.tolist() == sorted(set(values))
    assert distinct.values[codes].tolist() == values


@quick_settings
@given(
    st.sampled_from([pa.string(), pa.int64(), pa.int8(), pa.float32()]),
    st.lists(st.lists(st.integers(-3, 12) | st.none(), max_size=6), min_size=1),
)
def test_batched_encoding_matches_unbatched(dtype, rows):
    chunks = [pa.array(batch, pa.int64()).cast(dtype) for batch in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "_MAX_BUFFERED_ROWS", 3)
        encoder = BatchEncoder()
        for chunk in chunks:
            encoder.add(chunk)
        actual, expected = encoder.finish_encoding(), encode_column(pa.chunked_array(chunks))
    assert actual.codes.tolist() == expected.codes.tolist()
    assert actual.ids.values.tolist() == expected.ids.values.tolist()
    assert actual.ids.values.dtype == expected.ids.values.dtype


def test_batch_encoder_accepts_64_bit_id_in_later_batch(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_BUFFERED_ROWS", 2)
    encoder, chunks = BatchEncoder(), [[5, -7, 5], [9, 5], [2**32 + 5, -7]]
    for chunk in chunks:
        encoder.add(pa.array(chunk))
    codes, distinct = encoder.finish_encoding()
    assert distinct.values[codes].tolist() == [5, -7, 5, 9, 5, 2**32 + 5, -7]


@pytest.mark.parametrize("max_dict_ids", [0, 100])
@pytest.mark.parametrize("column", [[7, 8, 10], ["7", "8", "10"]])
def test_keys_match_across_types(column, max_dict_ids, monkeypatch):
    monkeypatch.setattr(ids, "_MAX_DICT_IDS", max_dict_ids)
    assert encode_column(column).ids.find_codes(["10", 7, 8.0, "007", 9]).tolist() == [
        2,
        0,
        1,
        -1,
        -1,
    ]
    for keys in [10, 9, 7], ["10", "9", "7"], [10, 2**70, 7]:
        assert encode_column(column).ids.find_codes(keys).tolist() == [2, -1, 0]


def test_arrow_lookup_matches_dict_lookup():
    distinct = encode_column(np.arange(3)).ids
    for keys in [True, False], [Decimal("2.0")], ["\ud800", "1"], [2.0, None], ["2"], [2, 5]:
        assert (
            distinct.find_codes(keys * 3_000).tolist() == distinct.find_codes(keys).tolist() * 3_000
        )


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("n_rows", [10, 70_000])
def test_integers_at_dtype_limits_round_trip(dtype, n_rows):
    minimum, maximum = np.iinfo(dtype).min, np.iinfo(dtype).max
    middle = (minimum + maximum) // 2
    for expected in (
        [minimum, minimum + 3],
        [maximum - 3, maximum - 1, maximum],
        [minimum, maximum],
        [middle, middle + 2],
    ):
        values = np.resize(np.array(expected[::-1], dtype), n_rows)
        codes, distinct = encode_column(values)
        assert distinct.values.tolist() == expected
        np.testing.assert_array_equal(distinct.values[codes], values)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.int32, -(2**31), 2**31),
        (np.uint32, 0, 2**31),
        (np.uint32, 0, 2**32),
        (np.int64, -(2**63), -(2**63) + 2**40),
        (np.int64, -(2**63), 2**63),
        (np.uint64, 2**63 - 2**40, 2**63),
    ],
)
@pytest.mark.parametrize("n_rows", [3_000, 70_000])
def test_sparse_distinct_integers_match_numpy(dtype, low, high, n_rows):
    values = np.random.default_rng(0).integers(low, high, n_rows, dtype)
    values[:50] = values[-50:]
    codes, ids = encode_column(values)
    distinct, expected = np.unique(values, return_inverse=True)
    np.testing.assert_array_equal(ids.values, distinct, strict=True)
    np.testing.assert_array_equal(codes, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize("step", [1, 3, 1_000])
def test_many_integer_keys_find_their_codes(step):
    values = np.arange(-50, 50) * step
    keys = np.append(np.arange(-3_000, 3_000), [-(2**63), 2**63 - 1])
    code_by_value = {value: code for code, value in enumerate(values.tolist())}
    expected = [code_by_value.get(key, -1) for key in keys.tolist()]
    assert encode_column(values).ids.find_codes(keys).tolist() == expected
