"""A leave-one-out confusion model on each item's candidate classes, fitted by EM."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.auto import constants, item_step, worker_step
from fastcrowd.methods.auto.entries import ItemLayout, find_entries, get_keys
from fastcrowd.methods.auto.worker_step import LABEL_TOTAL
from fastcrowd.methods.candidates import find_candidates

type _SavedCounts = csr_array | None  # As an alias, it does not import SciPy.

_MIN_ERROR_RATE = 1e-6
_NO_COUNTS = worker_step.Counts(*np.empty((3, 0)))


class ModelState(NamedTuple):
    """The model's sufficient statistics, which add up over batches."""

    # The expected votes on items with another vote, as workers × (label · classes + class).
    counts: _SavedCounts
    record: FloatArray  # Each worker's correct and wrong votes among those.
    crowd_record: FloatArray
    label_counts: FloatArray  # The votes for each label.
    class_counts: FloatArray  # The expected items of each class.


class ConfusionModel:
    """One run of EM. Until `count_votes` is called, the workers are those of `prior_state`.

    Parameters
    ----------
    graph
        The votes. Their gold is not used.
    prior_state
        The state of earlier batches, with a row for each worker of `graph`.
    extra_classes
        Classes that are candidates on every item, with or without a vote.
    """

    def __init__(
        self,
        graph: PartitionedGraph,
        prior_state: ModelState | None = None,
        extra_classes: IntArray | None = None,
    ) -> None:
        self.graph, self.is_counted = graph, False
        self.prior_state = prior = prior_state or ModelState(
            None, np.zeros((graph.n_workers, 2)), np.zeros(2), *np.zeros((2, graph.n_classes))
        )
        self.record, self.crowd_record = prior.record, prior.crowd_record
        self.label_counts, self.class_counts = prior.label_counts, np.zeros(graph.n_classes)
        self.candidates = graph.map_partitions(
            find_candidates, constants.MAX_CANDIDATES, extra_classes
        )
        keys = np.empty(0, int) if prior.counts is None else get_keys(prior.counts, graph.n_classes)
        self.entries, self.layout, indices = find_entries(graph, self.candidates, keys)
        # An item's only vote says nothing about its worker, unless it has another candidate.
        self._min_degree = 2 if extra_classes is None else 1
        self.weights, self.counts, self._saved = np.empty(0), _NO_COUNTS, None
        if prior.counts is not None:
            saved_counts = np.zeros(self.entries.indptr[-1])
            saved_counts[indices] = prior.counts.data
            self.counts = self._saved = worker_step.sum_margins(self.entries, saved_counts)
            self.posterior = graph.map_partitions(_create_posterior, self.layout, False)
            no_weights = np.zeros(graph.n_workers)
            self._weigh_candidates(self.counts.margins, prior.class_counts, no_weights)
        self._update_estimates()

    def count_votes(self) -> None:
        """Start EM from the vote proportions."""
        graph, entries, self.is_counted = self.graph, self.entries, True
        self.posterior = graph.map_partitions(_create_posterior, self.layout, True)
        self._update_items(has_table=False)

        single_votes = graph.sum_partitions(_count_single_votes, entries.row_keys)
        single_degrees = np.bincount(entries.row_workers, single_votes, graph.n_workers)
        shared_votes = graph.worker_degrees - single_degrees
        has_unchecked = self._min_degree > 1
        self._checked_degrees = shared_votes if has_unchecked else graph.worker_degrees
        margins = self.counts.margins + single_votes * has_unchecked
        label_counts = np.bincount(entries.row_classes, margins[LABEL_TOTAL], graph.n_classes)
        self.label_counts = self.prior_state.label_counts + label_counts[: graph.n_classes]
        # Of the vote proportions on a worker's shared items, this part is its own vote.
        vote_weight = (self.class_counts.sum() - single_votes.sum()) / max(shared_votes.sum(), 1)
        own_weights = vote_weight * shared_votes / graph.worker_degrees.clip(1)
        # Workers are compared within the batch, since class proportions differ between batches.
        self._weigh_candidates(margins, self.class_counts, own_weights)
        self._update_workers()

    def run_iteration(self) -> float:
        """Update the items and then the workers. Return the largest change in an accuracy."""
        previous, previous_prior = self.accuracy, self._estimate_class_prior()
        self._update_items()
        self._update_workers()
        # EM is slow to find a rare class's proportion, so the last change is extrapolated.
        self.class_prior *= self.class_prior / previous_prior
        return float(np.abs(self.accuracy - previous).max(initial=0))

    def fit_class_prior(self) -> None:
        """Estimate the class proportions of this batch, and leave the workers as they are."""
        likelihood = self._build_likelihood()
        for _ in range(constants.ITERATION_COUNT):
            arguments = self.layout, self.weights, likelihood, self.posterior
            self.class_counts = self.graph.sum_partitions(_sum_by_class, *arguments)
            self.class_prior = self._estimate_class_prior()
            likelihood = likelihood._replace(class_prior=self.class_prior)

    def compute_posterior(self) -> FloatArray:
        """Compute the probability of each candidate, beside each partition."""
        arguments = self.layout, self.weights, self._build_likelihood(), self.posterior
        cells = self.graph.map_partitions(item_step.compute_posterior, *arguments)
        del arguments
        return self.graph.map_partitions(item_step.from_cells, self.layout, cells)

    @property
    def crowd_accuracy(self) -> float:
        return float(_shrink_accuracy(self.crowd_record, constants.INITIAL_ACCURACY))

    def get_state(self) -> ModelState:
        """Return the state, without `counts`, whose matrix is built only for a saved model."""
        class_counts = self.prior_state.class_counts + self.class_counts * self.is_counted
        return ModelState(None, self.record, self.crowd_record, self.label_counts, class_counts)

    def _build_likelihood(self, has_table: bool = True) -> item_step.Likelihood:
        """Its table is the largest array of a fit, and so is freed after each pass."""
        arguments = self.entries, self.counts, self.accuracy, to_proportions(self.label_counts)
        table = worker_step.compute_likelihood_table(*arguments) if has_table else np.empty((0, 2))
        return item_step.Likelihood(table, self.class_prior, self._min_degree)

    def _update_items(self, has_table: bool = True) -> None:
        """Update the posterior, unless there is no table yet, and count the batch."""
        arguments = self.layout, self.weights, self._build_likelihood(has_table), self.posterior
        n_entries, self.counts = int(self.entries.indptr[-1]), _NO_COUNTS
        n_totals = n_entries + (1 << self.entries.shift)
        totals = self.graph.sum_partitions(item_step.update_posterior, *arguments, n_totals)
        del arguments
        self.counts = worker_step.sum_margins(self.entries, totals[:n_entries])
        self.class_counts = totals[n_entries:][: self.graph.n_classes].copy()

    def _update_workers(self) -> None:
        by_entry, margins, correct = self.counts
        record = np.array([correct, np.maximum(self._checked_degrees - correct, 0)])
        self.record, self.crowd_record = record.T, record.sum(axis=1)
        if self._saved:
            self.record += self.prior_state.record
            self.crowd_record += self.prior_state.crowd_record
            by_entry += self._saved.by_entry
            margins += self._saved.margins
        self._update_estimates()

    def _update_estimates(self) -> None:
        accuracy = _shrink_accuracy(self.record.T, self.crowd_accuracy)
        self.accuracy = accuracy.clip(_MIN_ERROR_RATE, 1 - _MIN_ERROR_RATE)
        self.class_prior = self._estimate_class_prior()

    def _weigh_candidates(
        self, margins: FloatArray, class_counts: FloatArray, own_weights: FloatArray
    ) -> None:
        by_row = self.entries, margins, to_proportions(class_counts), own_weights
        evidence = worker_step.compute_assignment_evidence(*by_row)
        arguments = self.layout, evidence, to_proportions(self.label_counts)
        self.weights = self.graph.map_partitions(item_step.compute_weights, *arguments)

    def _estimate_class_prior(self) -> FloatArray:
        """Earlier batches count for as many items as their similarity to this one supports."""
        counts, n_earlier = self.class_counts, self.prior_state.class_counts.sum()
        if not n_earlier:
            return counts + 1
        n_items, earlier = counts.sum(), to_proportions(self.prior_state.class_counts)
        distance = np.square(to_proportions(counts) - earlier).sum()
        drift = distance / max(1 - earlier @ earlier, _MIN_ERROR_RATE) - 1 / max(n_items, 1)
        worth = min(n_earlier, constants.ROW_PSEUDOCOUNT + 1 / max(drift, 1 / n_earlier))
        # An item is no evidence for its own class.
        return counts * (1 - 1 / max(n_items, 1)) + worth * (earlier + 1 / n_earlier)


def to_proportions(counts: FloatArray) -> FloatArray:
    return counts / max(counts.sum(), 1e-300)


def _shrink_accuracy(record: FloatArray, prior_mean: float) -> FloatArray:
    (correct, wrong), pseudocount = record, constants.ACCURACY_PSEUDOCOUNT
    return (correct + pseudocount * prior_mean) / (correct + wrong + pseudocount)


def _create_posterior(graph: Graph, layout: ItemLayout, is_counted: bool) -> FloatArray:
    """Return the vote proportions or, if there is nothing to leave out, 1 for a sole candidate."""
    proportions = layout.candidates.proportions
    values = proportions.copy() if is_counted else np.floor(proportions + 1e-12)
    return item_step.to_cells(graph, layout, values)


def _sum_by_class(graph: Graph, layout: ItemLayout, *arguments: Any) -> FloatArray:
    cells = item_step.compute_posterior(graph, layout, *arguments)
    posterior = item_step.from_cells(graph, layout, cells)
    return np.bincount(layout.candidates.classes, posterior, graph.n_classes).astype(float)


def _count_single_votes(graph: Graph, row_keys: IntArray) -> IntArray:
    """Count the votes that are alone on their item, by the row of their worker and label."""
    csr = graph.by_item
    edges = np.sort(csr.edges[csr.indptr[:-1][np.diff(csr.indptr) == 1]])
    return np.bincount(np.searchsorted(row_keys, edges), minlength=len(row_keys))
