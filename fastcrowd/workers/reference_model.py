"""The posterior under independent errors, against which the votes of any method are assessed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph import Graph, merge_repeats
from fastcrowd.methods.auto.calibration import load_calibrator
from fastcrowd.methods.auto.constants import ITERATION_COUNT
from fastcrowd.methods.auto.item_step import to_cells
from fastcrowd.methods.auto.model import ConfusionModel
from fastcrowd.methods.auto.statistics import measure_job
from fastcrowd.methods.auto.worker_step import LABEL_TOTAL
from fastcrowd.methods.candidates import Candidates
from fastcrowd.methods.scores import SparseProba
from fastcrowd.methods.voting.majority import apply_gold

# The most voted classes are scored on every item, so that unanimous votes can be wrong too.
_N_EXTRA_CLASSES = 4
_TOLERANCE = 3e-3
# The vote proportions blur the differences between workers, so they take over later than in `Auto`.
_RISK_TOLERANCE = 10
_MIN_RULE_VOTE_PROPORTION = 0.9
_MIN_RULE_WORKER_PROPORTION = 2 / 3


class Dependence(NamedTuple):
    """The correlation between two votes on an item being correct, and its standard error."""

    estimate: float
    error: float


@dataclass(frozen=True, eq=False)
class ReferenceModel:
    """`Auto`'s model, uncalibrated. Gold informs it about workers, but not about its own item."""

    graph: Graph
    proba: SparseProba
    dependence: Dependence
    has_one_label: BoolArray  # By worker. A single vote counts only among such workers.

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """Fit all the votes, with repeats merged."""
        graph = merge_repeats(graph)
        return cls(graph, *_fit_reference(graph))

    @classmethod
    def from_subset(cls, graph: Graph, included_mask: BoolArray) -> Self:
        """Fit only the votes of `graph.by_item` that are in `included_mask`."""
        return cls(graph, *_fit_reference(graph.remove_votes(lambda _: ~included_mask)))

    @cached_property
    def vote_correctness(self) -> FloatArray:
        """The probability that each vote in `graph.by_item` is correct."""
        graph, proba, correctness = self.graph, self.proba, np.empty(self.graph.n_votes)
        table = Candidates(proba.indptr, proba.classes, proba.values)
        graph.by_item.map_rows(_look_up_votes, graph.shift, table, correctness)
        return correctness

    @property
    def is_by_rules(self) -> bool:
        """Whether labelling rules, which have one label each, cast nearly all the votes."""
        n_rule_votes = self.graph.worker_degrees[self.has_one_label].sum()
        return bool(n_rule_votes > _MIN_RULE_VOTE_PROPORTION * self.graph.n_votes)

    @property
    def is_rule(self) -> BoolArray:
        """Which workers are labelling rules. Where few have one label, those may be spammers."""
        abstains = self.has_one_label & (self.graph.worker_degrees < self.graph.n_items)
        return self.is_by_rules | (abstains & (abstains.mean() >= _MIN_RULE_WORKER_PROPORTION))

    def get_dense_proba(self) -> FloatArray:
        """Items × a few classes, with gold applied. An item without gold or votes has zeros."""
        proba, shape = self.proba, (self.graph.n_items, self.graph.n_classes)
        table = csr_array((proba.values, proba.classes, proba.indptr), shape)
        return apply_gold(table.toarray(), self.graph.gold)

    def get_sparse_proba(self) -> csr_array:
        """Items × classes, with gold applied. Of many classes, only the candidates are stored."""
        return self.proba.to_csr(self.graph)


def _fit_reference(graph: Graph) -> tuple[SparseProba, Dependence, BoolArray]:
    label_counts = graph.count_class_votes()
    n_extra = min(np.count_nonzero(label_counts), _N_EXTRA_CLASSES)
    model = ConfusionModel(graph, None, np.argsort(-label_counts, kind="stable")[:n_extra])
    model.count_votes()
    indptr, classes, proportions = model.candidates
    weights = model.weights
    if graph.has_gold():
        gold = np.repeat(graph.gold, np.diff(indptr))
        # Gold that is no candidate makes its item's weights equal, and so favors no candidate.
        is_excluded = to_cells(graph, model.layout, (gold >= 0) * (gold != classes) * 1.0)
        model.weights = np.where(is_excluded, 1e-90, weights)
    for _ in range(ITERATION_COUNT):
        if model.run_iteration() <= _TOLERANCE:
            break
    model.weights = weights
    posterior = model.compute_posterior()
    sums = measure_job(model, posterior)
    trust = sums.compute_trust(_RISK_TOLERANCE * load_calibrator().max_risk)
    posterior = trust * posterior + (1 - trust) * proportions
    remainder = (graph.by_item.degrees == 0) / max(graph.n_classes, 1)
    proba = SparseProba(indptr, classes, posterior, remainder, np.ones(graph.n_classes))

    is_used = model.counts.margins[LABEL_TOTAL] > 0.5
    is_constant = np.bincount(model.entries.row_workers, is_used, graph.n_workers) == 1
    is_repeated = graph.worker_degrees > 1
    is_mostly_constant = 2 * (is_constant & is_repeated).sum() > is_repeated.sum()
    has_one_label = is_constant & (is_repeated | is_mostly_constant)
    return proba, Dependence(sums.dependence, sums.dependence_error), has_one_label


@kernel
def _look_up_votes(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    shift: int,
    table: Candidates,
    values: FloatArray,
) -> None:
    by_class = np.zeros(1 << shift)
    for item in get_index_range(start, stop):
        for index in get_edge_range(table.indptr, item):
            by_class[unsigned(table.classes[index])] = table.proportions[index]
        for edge_index in get_edge_range(indptr, item):
            values[edge_index] = by_class[unsigned(signed(edges[edge_index]) & len(by_class) - 1)]
        for index in get_edge_range(table.indptr, item):
            by_class[unsigned(table.classes[index])] = 0.0
