"""The entries (worker, label, class) of the workers' confusion matrices, and each vote's entries.

An entry's key is `edge << shift | class`. With up to four classes the layout is *dense*: every key
is stored, and is its own index. Otherwise only the keys of the votes' candidates are stored, so
that the cost follows the votes. A *row* is a (worker, class) that has totals.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.encoding.ids import as_read_only, gather_by_code
from fastcrowd.encoding.integers import encode_integers
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.graph.csr import build_indptr, choose_index_dtype, count_label_bits
from fastcrowd.methods.candidates import Candidates

type _StaticFlag = tuple[int, ...]  # Its length is part of its type, so no kernel tests it.

_DENSE, _SPARSE = (1,), ()
_MAX_DENSE_SHIFT = 2
_MAX_DENSE_ENTRIES_PER_VOTE = 5
_NO_INDICES = as_read_only(np.empty(0, np.uint32))


class Entries(NamedTuple):
    """The entries and the rows, each in the order of their keys and grouped by worker."""

    indptr: IntArray
    row_indptr: IntArray
    row_keys: IntArray  # `worker << shift | class`.
    shift: int
    is_dense: _StaticFlag
    label_rows: IntArray = _NO_INDICES  # Unless dense, the row of each entry's label.
    class_rows: IntArray = _NO_INDICES

    @property
    def row_workers(self) -> IntArray:
        return (self.row_keys >> self.shift).astype(np.intp)

    @property
    def row_classes(self) -> IntArray:
        return self.row_keys & (1 << self.shift) - 1


class ItemLayout(NamedTuple):
    """One partition's candidates. Unless the layout is dense, also the entries of its *pairs*.

    The pairs are each item's candidates × votes. `class_rows` is that of `Entries`.
    """

    candidates: Candidates
    shift: int
    is_dense: _StaticFlag
    pair_indptr: IntArray = _NO_INDICES
    pair_entries: IntArray = _NO_INDICES
    class_rows: IntArray = _NO_INDICES


@jit.inline_function
def get_entry_rows(entries: Entries, entry: int) -> tuple[int, int]:
    """Return the rows of an entry's label and of its class."""
    if entries.is_dense:
        edge, mask = signed(entry) >> entries.shift, (1 << entries.shift) - 1
        return unsigned(edge), unsigned(edge & ~mask | signed(entry) & mask)
    return unsigned(entries.label_rows[entry]), unsigned(entries.class_rows[entry])


@jit.inline_function
def get_pair_row(layout: ItemLayout, pair_index: int, edge: int, candidate: int) -> int:
    """Return the row of a vote's worker and a candidate class."""
    if layout.is_dense:
        return unsigned(edge >> layout.shift << layout.shift | candidate)
    return unsigned(layout.class_rows[layout.pair_entries[unsigned(pair_index)]])


@jit.inline_function
def get_first_pair(layout: ItemLayout, item: int) -> int:
    return 0 if layout.is_dense else signed(layout.pair_indptr[item])


def find_entries(
    graph: PartitionedGraph, candidates: Candidates, saved_keys: IntArray
) -> tuple[Entries, ItemLayout, IntArray]:
    """Return the entries, each partition's layout, and the entries of `saved_keys`."""
    shift = count_label_bits(graph.n_classes)
    dtype = choose_index_dtype(graph.n_workers + 1 << shift)
    first_rows = np.arange(graph.n_workers + 1) << shift
    n_keys, n_votes = first_rows[-1] << shift, graph.worker_degrees.sum()
    if shift <= _MAX_DENSE_SHIFT and n_keys < _MAX_DENSE_ENTRIES_PER_VOTE * n_votes:
        row_keys = np.arange(first_rows[-1], dtype=dtype)
        entries = Entries(first_rows << shift, first_rows, row_keys, shift, _DENSE)
        return entries, graph.map_partitions(_create_dense_layout, candidates), saved_keys

    encoded = graph.map_partitions(_encode_pairs, candidates)
    keys, *other_keys = graph.collect_partitions(_get_distinct_keys, encoded)
    if other_keys or len(saved_keys):
        keys = encode_integers(np.concatenate([keys, *other_keys, saved_keys])).ids.values
    label_keys = (keys >> shift).astype(dtype)
    class_keys = label_keys >> shift << shift | (keys & (1 << shift) - 1).astype(dtype)
    codes, row_ids = encode_integers(np.concatenate([label_keys, class_keys]))
    label_rows, class_rows = as_read_only(codes.view(np.uint32)).reshape(2, -1)
    first_keys, row_keys = first_rows.astype(dtype), row_ids.values
    indptr, row_indptr = label_keys.searchsorted(first_keys), row_keys.searchsorted(first_keys)
    entries = Entries(indptr, row_indptr, row_keys, shift, _SPARSE, label_rows, class_rows)
    layout = graph.map_partitions(_renumber_pairs, encoded, keys, class_rows)
    return entries, layout, np.searchsorted(keys, saved_keys)


def pad_classes(values: FloatArray, shift: int) -> FloatArray:
    """Extend values by class with zeros, to every code of `shift` bits."""
    return np.concatenate([values, np.zeros((1 << shift) - len(values))])


def to_matrix(entries: Entries, counts: FloatArray, n_classes: int) -> csr_array:
    """Convert counts by entry to the saved form: workers × (label · classes + class)."""
    indices = np.flatnonzero(counts)
    label_keys: IntArray = indices >> entries.shift
    class_keys: IntArray = indices
    if not entries.is_dense:
        label_keys = entries.row_keys[entries.label_rows[indices]]
        class_keys = entries.row_keys[entries.class_rows[indices]]
    mask = np.int64((1 << entries.shift) - 1)
    columns = (label_keys & mask) * n_classes + (class_keys & mask)
    indptr = np.searchsorted(indices, entries.indptr)
    return csr_array((counts[indices], columns, indptr), (len(indptr) - 1, n_classes**2))


def get_keys(matrix: csr_array, n_classes: int) -> IntArray:
    """Return the key of each value in the saved form."""
    workers = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    labels, classes = np.divmod(matrix.indices, n_classes)
    shift = count_label_bits(n_classes)
    return (workers << shift | labels) << shift | classes


def _create_dense_layout(graph: Graph, candidates: Candidates) -> ItemLayout:
    return ItemLayout(candidates, graph.shift, _DENSE)


def _encode_pairs(graph: Graph, candidates: Candidates) -> tuple[ItemLayout, IntArray]:
    indptr = as_read_only(build_indptr(graph.by_item.degrees * np.diff(candidates.indptr)))
    is_narrow = graph.n_workers << 2 * graph.shift < 2**31
    keys = np.empty(indptr[-1], np.int32 if is_narrow else np.int64)
    layout = ItemLayout(candidates, graph.shift, _SPARSE, indptr)
    graph.by_item.map_rows(_write_keys, layout, keys, cost=2)
    codes, distinct = encode_integers(keys)
    return layout._replace(pair_entries=as_read_only(codes)), distinct.values


def _get_distinct_keys(graph: Graph, encoded: tuple[ItemLayout, IntArray]) -> IntArray:
    return encoded[1]


def _renumber_pairs(
    graph: Graph, encoded: tuple[ItemLayout, IntArray], keys: IntArray, class_rows: IntArray
) -> ItemLayout:
    layout, local_keys = encoded
    codes = layout.pair_entries
    if len(local_keys) < len(keys):
        codes = gather_by_code(np.searchsorted(keys, local_keys).astype(np.int32), codes)
    pair_entries = as_read_only(codes.view(np.uint32))
    return layout._replace(pair_entries=pair_entries, class_rows=as_read_only(class_rows))


@kernel
def _write_keys(
    start: int, stop: int, indptr: IntArray, edges: IntArray, layout: ItemLayout, keys: IntArray
) -> None:
    candidates, pair_index = layout.candidates, signed(layout.pair_indptr[start])
    for item in get_index_range(start, stop):
        for index in get_edge_range(candidates.indptr, item):
            for edge_index in get_edge_range(indptr, item):
                key = signed(edges[edge_index]) << layout.shift | candidates.classes[index]
                keys[unsigned(pair_index)] = key
                pair_index += 1
