"""Construction of `Votes`: repeats, missing values, multi-label answers and errors."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd._runtime import threads
from fastcrowd.graph import csr
from tests.support.data import build_votes, generate_irregular_rows


def resolve_repeats(rows, repeats):
    answers = defaultdict(list)
    for item, worker, label in rows:
        answers[item, worker].append(label)
    for pair, labels in answers.items():
        most_common = Counter(labels).most_common(2)
        merged = (
            []
            if len(most_common) == 2 and most_common[0][1] == most_common[1][1]
            else [most_common[0][0]]
        )
        kept = {"merge": merged, "first": labels[:1], "last": labels[-1:], "keep": labels}
        yield from ((*pair, label) for label in kept[repeats])


@pytest.mark.usefixtures("either_path")
@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 4)), min_size=1),
    st.sampled_from(["merge", "first", "last", "keep"]),
)
def test_both_adjacencies_hold_resolved_votes_in_order(rows, repeats):
    expected = sorted(resolve_repeats(rows, repeats))
    if not expected:
        with pytest.raises(fc.NoVotesError):
            build_votes(rows, repeats=repeats)
        return
    votes = build_votes(rows, repeats=repeats)
    assert list(votes.to_frame().itertuples(index=False, name=None)) == expected
    by_worker = votes.graph.by_worker
    columns = (
        votes.workers[by_worker.rows],
        votes.items[by_worker.neighbours],
        votes.classes[by_worker.labels],
    )
    assert list(zip(*columns, strict=True)) == sorted((w, i, k) for i, w, k in expected)
    to_worker_order, to_item_order = votes.graph.by_item.reverse_edges
    assert (
        to_item_order.tolist() == np.argsort(votes.graph.by_item.neighbours, kind="stable").tolist()
    )
    assert to_worker_order[to_item_order].tolist() == list(range(votes.n_votes))
    assert votes.graph.worker_degrees.tolist() == by_worker.degrees.tolist()
    if repeats != "keep":
        assert sum(votes.notes.values()) == len(rows) - votes.n_votes


@pytest.mark.parametrize("repeats", ["first", "merge"])
def test_parallel_sort_is_stable(repeats, eager_threads):
    rng = np.random.default_rng(0)
    columns = [rng.integers(size, size=600_000) for size in (3_000, 100, 3)]
    edge_arrays = []
    for n_threads in 1, 5:
        with threads.limit_threads(n_threads):
            graph = fc.Votes(*columns, repeats=repeats).graph
            edge_arrays.append(np.concatenate([graph.by_item.edges, graph.by_worker.edges]))
    np.testing.assert_array_equal(*edge_arrays)


def test_evenly_split_ratings_count_as_their_mean():
    votes = fc.Votes([1, 1], ["a", "a"], [1, 2], scale="interval")
    assert fc.aggregate(votes, "mean").score.tolist() == [1.5]


def test_reader_metadata_is_set_by_constructor(monkeypatch):
    snapshots, initialize = [], fc.Votes.__init__

    def initialize_and_record(self, *args, **kwargs):
        initialize(self, *args, **kwargs)
        snapshots.append(dict(vars(self)))

    monkeypatch.setattr(fc.Votes, "__init__", initialize_and_record)
    frame = pd.DataFrame({"item": [1, 2], "worker": "a", "pet": ["cat", "dog"], "truth": "cat"})
    votes = fc.Votes.from_frame(frame, label="pet", gold_column="truth", positive="cat")
    (snapshot,) = snapshots
    assert (votes.question, votes.gold_column, votes.positive) == ("pet", "truth", "cat")
    assert all(snapshot[name] is value for name, value in vars(votes).items())


def test_missing_values_are_dropped():
    with pytest.warns(fc.VotesWarning, match="dropped 2 of the votes") as records:
        votes = fc.Votes([1, 2, None, 1], ["a", "b", "c", None], ["x", None, "y", "z"])
    assert records[0].filename == __file__
    assert (votes.items.tolist(), votes.workers.tolist()) == ([1, 2], ["a"])
    assert votes.classes.tolist() == ["x"]
    assert sorted(votes.notes.values()) == [1, 2]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("item", ["item", "task"])
def test_frame_libraries_are_accepted(frame, item):
    table = frame({item: ["b", "a"], "worker": [1, 2], "label": [True, False], "other": [0, 0]})
    result = fc.aggregate(table, "majority")
    assert (result.items.tolist(), result.labels.tolist()) == (["a", "b"], [False, True])


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        (([], [], []), {}, fc.NoVotesError, "empty"),
        (([1], [1], [None]), {}, fc.NoVotesError, "no votes"),
        (([1, 1], ["a", "a"], [1, 2]), {}, fc.NoVotesError, "repeats='keep'"),
        (([1, 2], [1], [1, 2]), {}, ValueError, "2 items, 1 workers, 2 labels"),
        (("ab", [1, 2], [1, 2]), {}, TypeError, "items must be a sequence"),
        (([1, 2], np.ones((2, 2)), [1, 2]), {}, ValueError, "workers must be one column"),
        (([[1], [2]], [1, 2], [1, 2]), {}, TypeError, "single values"),
        (([1, 2], [1, 1], [[0.2, 0.8], [0.6, 0.4]]), {}, ValueError, "classes="),
        (([1], [1], [1]), {"repeats": "mean"}, ValueError, "repeats must be one of"),
        ((list(map(str, range(3000))),) * 3, {}, ValueError, "as free text and ids are"),
    ],
)
def test_invalid_input_message_names_cause(columns, options, error, message):
    with pytest.raises(error, match=message):
        fc.Votes(*columns, **options)


@pytest.mark.filterwarnings("ignore:KOS is made for")
@pytest.mark.parametrize("name", ["majority", "kos", "harmonic", "bsp", "dawid-skene"])
def test_int64_indices_give_same_result(name, monkeypatch):
    rows = generate_irregular_rows(0, 2 if methods.create_method(name).two_classes_only else 3)
    expected = fc.aggregate(build_votes(rows), name)
    monkeypatch.setattr(csr, "choose_index_dtype", lambda largest: np.int64)
    result = fc.aggregate(build_votes(rows), name)
    assert result.graph.by_item.edges.dtype == result.graph.by_item.indptr.dtype == np.int64
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.proba, expected.proba)


def test_packed_edges_widen_before_overflow():
    n_workers = 2**22 + 1  # With ten bits for the label, the last worker needs a 33rd.
    workers = np.arange(n_workers)
    votes = fc.Votes(workers % 2, workers, workers % 1000)
    edges = votes.graph.by_item
    assert edges.neighbours.max() == n_workers - 1
    assert (edges.labels == edges.neighbours % 1000).all()
    assert csr.build_indptr(np.array([2**31, 2**31, 5])).tolist() == [0, 2**31, 2**32, 2**32 + 5]


def test_multilabel_answers_are_aggregated_per_option():
    answers = [["red", "big"], ("red",), {"red", "big"}, [], [], "big", None]
    votes = fc.Votes([1, 1, 1, 2, 2, 2, 3], list("abcabca"), answers)
    result = fc.aggregate(votes, "majority")
    assert (votes.n_votes, result.classes.tolist()) == (6, ["big", "red"])
    assert result.labels.tolist() == [("big", "red"), (), None]
    np.testing.assert_allclose(result.proba[:2], [[2 / 3, 1], [1 / 3, 0]])
    with_gold = fc.aggregate(votes, "majority", gold={2: ["blue"]})
    assert with_gold.labels.tolist() == [("big", "red"), ("blue",), None]
    assert with_gold.item_table()["gold"].tolist() == [False, True, False]
    with pytest.raises(ValueError, match="no option 'blue' among"):
        votes.option("blue")
    with pytest.raises(ValueError, match="multi-label answers"):
        fc.aggregate(votes, callback=print)
