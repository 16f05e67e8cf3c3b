"""Worker pair counts, compared with a brute-force loop over a dense table."""

from itertools import combinations

import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd.graph import overlaps


@pytest.fixture
def table_and_graph(monkeypatch):
    monkeypatch.setattr(overlaps, "_PAIRS_PER_BATCH", 7)
    rng = np.random.default_rng(0)
    table = np.where(rng.random((40, 30)) < 0.4, rng.integers(3, size=(40, 30)), -1)
    return table, fc.Votes(*np.nonzero(table >= 0), table[table >= 0]).graph


@pytest.mark.parametrize("min_overlap", [1, 8, 100])
def test_overlap_counts_match_brute_force(table_and_graph, min_overlap):
    (table, graph), expected = table_and_graph, {}
    for other, worker in combinations(range(30), 2):
        left, right = table[(table[:, [worker, other]] >= 0).all(axis=1)][:, [worker, other]].T
        if len(left) >= min_overlap:
            expected[worker, other] = [len(left), (left == right).sum()]
    pairs, count = overlaps.find_overlaps(graph, min_overlap)
    rows = zip(*pairs, strict=True)
    assert {(worker, other): counts for worker, other, *counts in rows} == expected
    assert count == len(expected)


def test_search_supports_filtering_and_early_stop(table_and_graph):
    graph = table_and_graph[1]
    all_pairs, count = overlaps.find_overlaps(graph)
    selected, unfiltered_count = overlaps.find_overlaps(
        graph, select=lambda batch: batch.agreed > 3
    )
    np.testing.assert_array_equal(selected, np.array(all_pairs)[:, all_pairs.agreed > 3])
    assert unfiltered_count == count
    assert 20 < overlaps.find_overlaps(graph, max_pairs=20)[1] < count / 2
