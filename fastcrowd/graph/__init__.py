"""Votes as a bipartite graph of integer codes, which is the input of every method."""

from fastcrowd.graph.bipartite import Graph, PartitionedGraph
from fastcrowd.graph.build import REPEATS, Repeats, build_csr, merge_repeats
from fastcrowd.graph.csr import CSR

__all__ = ["CSR", "REPEATS", "Graph", "PartitionedGraph", "Repeats", "build_csr", "merge_repeats"]
