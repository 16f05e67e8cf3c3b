"""Grouped rows, and the unrolled loop over them, against plain loops."""

import numpy as np
import pytest

from fastcrowd._runtime.jit import inline_function, kernel
from fastcrowd.graph import CSR
from fastcrowd.graph.csr import build_indptr
from fastcrowd.graph.sweep import sweep_rows


def build_random_csr(n_rows):
    rng = np.random.default_rng(n_rows)
    degrees = rng.integers(0, 15, n_rows)
    return CSR(build_indptr(degrees), rng.integers(1, 99, degrees.sum(), np.uint32), 1, 50)


def split_rows(csr):
    return [
        csr.edges[start:stop].tolist()
        for start, stop in zip(csr.indptr, csr.indptr[1:], strict=False)
    ]


@inline_function
def _add_row(row, edge_range, state):
    edges, totals = state
    for index in edge_range:
        totals[row] += edges[index]
    return 1.0


@kernel
def _add_rows(start, stop, indptr, edges, groups, totals):
    return sweep_rows(_add_row, start, stop, indptr, groups, (edges, totals))


@pytest.mark.parametrize("n_rows", [0, 1, 300])
def test_group_rows_is_a_stable_sort(n_rows):
    csr, keys = build_random_csr(n_rows), np.arange(n_rows) * 2 % 6
    grouped_csr, groups = csr.group_rows(keys, 7)
    assert groups.rows.tolist() == sorted(range(n_rows), key=keys.__getitem__)
    assert groups.starts.tolist() == [np.sum(keys < key) for key in range(7)]
    assert split_rows(grouped_csr) == [split_rows(csr)[row] for row in groups.rows]


@pytest.mark.parametrize("n_blocks", [1, 2, 37])
def test_blocks_visit_each_filled_row_once(n_blocks):
    csr, totals = build_random_csr(300), np.zeros(300)
    grouped_csr, groups = csr.grouped
    inputs = grouped_csr.indptr, grouped_csr.edges, groups, totals
    n_visits = sum(_add_rows(*block, *inputs) for block in grouped_csr.split(n_blocks))
    assert n_visits == csr.n_filled_rows
    assert totals.tolist() == [sum(row) for row in split_rows(csr)]
