"""The search for the common votes of two workers, against a set intersection."""

import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd.analysis.worker_pairs import build_batch, find_common_votes
from fastcrowd.graph.overlaps import find_overlaps


@pytest.mark.parametrize("design", ["zipf", "regular"])
def test_common_votes_match_intersection_in_any_order(design):
    graph = fc.simulate(60, 12, 4, graph=design).votes.graph
    csr, (pairs, n_pairs) = graph.by_worker, find_overlaps(graph)
    batch = build_batch(graph, pairs, np.random.default_rng(0).permutation(n_pairs))
    for pair in batch.rows:
        workers = [pairs.worker[pair], pairs.other[pair]]
        expected = np.intersect1d(*(csr.neighbours[csr.rows == worker] for worker in workers))
        edge_indices = batch.edge_indices[: find_common_votes(batch, pair)]
        assert csr.rows[edge_indices].tolist() == [workers] * len(expected)
        assert csr.neighbours[edge_indices].T.tolist() == [expected.tolist()] * 2
