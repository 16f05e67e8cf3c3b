"""Flags for workers who are much less accurate than their peers on the same items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, IntArray, ObjectArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.workers.correctness import VoteCorrectness
from fastcrowd.workers.reference_model import ReferenceModel
from fastcrowd.workers.statistics import (
    MIN_VOTES_TO_FLAG,
    compute_jeffreys_p_value,
    compute_wilson_interval,
    divide_or_default,
    select_discoveries,
)

# Skill is chance-corrected accuracy: 0 for answers that are independent of the item, and at most 1.
_MIN_USEFUL_SKILL, _MAX_USELESS_SKILL = 0.55, 0.1
_MIN_CONSTANT_PROPORTION = 0.95
_GOLD_TEST_LEVEL = 0.05
_MIN_POSTERIOR = 1e-3  # Dropping smaller ones keeps the cost linear in the votes.


class _WorkerSums(NamedTuple):
    """Sums over each worker's votes, which can be added across a question's options."""

    votes: Array
    effective_votes: FloatArray
    correct: FloatArray
    correct_by_chance: FloatArray  # The expected count if the worker's labels were shuffled.
    peer_excess: FloatArray  # The peers' correctness above chance, on the same items.
    max_peer_excess: FloatArray  # The same for perfect peers.
    non_modal_votes: FloatArray  # The votes for any label but the worker's most frequent.


def _sum_votes(
    model: ReferenceModel, votes: VoteCorrectness, counts: FloatArray | None
) -> _WorkerSums:
    graph, csr, vote_count = model.graph, model.graph.by_item, max(model.graph.n_votes, 1)
    if counts is None:
        ones, workers, posteriors = np.ones(graph.n_votes), votes.workers, model.get_sparse_proba()
        posteriors.data[posteriors.data < _MIN_POSTERIOR] = 0
        posteriors.eliminate_zeros()
        label_counts = csr_array((ones, (workers, csr.labels)), (graph.n_workers, graph.n_classes))
        incidence = csr_array((ones, workers, csr.indptr), (graph.n_items, graph.n_workers))
        class_counts = incidence.T @ posteriors
        modal_votes = label_counts.max(axis=1).toarray()
    else:
        label_counts, _, class_counts = counts
        modal_votes = label_counts.max(axis=1, initial=0)
    assigned_item_baseline = (label_counts * class_counts).sum(axis=1) / votes.n_votes.clip(1)
    overall_baseline = label_counts @ class_counts.sum(axis=0) / vote_count
    # The minimum protects a worker whose assigned items are mostly of one class.
    correct_by_chance = np.minimum(assigned_item_baseline, overall_baseline)
    chance_accuracy = correct_by_chance / votes.n_votes.clip(1)
    correct = votes.n_votes * votes.agreement
    crowd_means = correct.sum() / vote_count, correct_by_chance.sum() / vote_count
    arguments = csr.shift, votes.correct, chance_accuracy, crowd_means
    peer_correct, peer_chance = csr.reduce_rows(_sum_peer_means, (graph.n_workers, 2), *arguments).T
    return _WorkerSums(
        votes=votes.n_votes,
        effective_votes=votes.n_effective,
        correct=correct,
        correct_by_chance=correct_by_chance,
        peer_excess=peer_correct - peer_chance,
        max_peer_excess=votes.n_votes - peer_chance,
        non_modal_votes=votes.n_votes - modal_votes,
    )


@kernel
def _sum_peer_means(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    shift: int,
    correct: FloatArray,
    chance_accuracy: FloatArray,
    crowd_means: tuple[float, float],
    sums: FloatArray,
) -> None:
    """Sum by worker the mean correctness and chance accuracy of each vote's peers, or the crowd."""
    for item in get_index_range(start, stop):
        votes, n_correct, n_by_chance = get_edge_range(indptr, item), 0.0, 0.0
        if len(votes) == 1:
            n_correct, n_by_chance = crowd_means
        for edge_index in votes:
            n_correct += correct[edge_index]
            n_by_chance += chance_accuracy[unsigned(edges[edge_index] >> shift)]
        for edge_index in votes:
            worker, n_peers = unsigned(edges[edge_index] >> shift), max(len(votes) - 1, 1)
            sums[worker, 0] += (n_correct - correct[edge_index]) / n_peers
            sums[worker, 1] += (n_by_chance - chance_accuracy[worker]) / n_peers


def flag_workers(
    models: Sequence[ReferenceModel],
    parts: Sequence[VoteCorrectness],
    answers: VoteCorrectness,
    counts: Sequence[FloatArray | None],
) -> ObjectArray:
    """Flag the workers who are significantly below useful skill, and may be at chance level.

    `answers` combines `parts`. `counts` are those of `count_by_class`, or None for many classes.
    """
    sums = _WorkerSums(*np.sum(list(map(_sum_votes, models, parts, counts, strict=True)), axis=0))
    accuracy = divide_or_default(sums.correct, sums.votes, 0).clip(0, 1)
    baseline = divide_or_default(sums.correct_by_chance, sums.votes, 1).clip(0, 1)
    # Labelling rules contradict each other even when correct, so only gold can check them.
    is_rule = np.all([model.is_rule for model in models], axis=0)
    checked_count = np.where(is_rule, answers.n_gold, answers.n_checked)
    is_tested = (checked_count >= MIN_VOTES_TO_FLAG) & (baseline < 1)

    def is_significantly_below(threshold: FloatArray) -> BoolArray:
        is_below = is_tested & (accuracy < threshold)  # The others' p-values are large, and slow.
        trials = sums.effective_votes[is_below]
        p_values = compute_jeffreys_p_value(accuracy[is_below], trials, threshold[is_below])
        is_below[np.flatnonzero(is_below)] = select_discoveries(p_values, int(is_tested.sum()))
        return is_below

    # On items that are difficult for all workers, the peers' skill is sufficient.
    skill = divide_or_default(sums.peer_excess, sums.max_peer_excess, 0).clip(0, _MIN_USEFUL_SKILL)
    useful_accuracy = baseline + (1 - baseline) * skill
    lower_bound, _ = compute_wilson_interval(accuracy, sums.effective_votes)
    is_flagged = is_significantly_below(useful_accuracy)
    is_flagged &= lower_bound <= baseline + (1 - baseline) * _MAX_USELESS_SKILL
    is_flagged &= ~_is_accurate_on_gold(answers, useful_accuracy)
    is_constant = sums.non_modal_votes <= (1 - _MIN_CONSTANT_PROPORTION) * answers.n_votes

    flags = np.full(len(is_flagged), "", object)
    flags[is_flagged] = "guessing"
    flags[is_flagged & is_significantly_below(np.minimum(baseline, 0.5))] = "mostly wrong"
    flags[is_flagged & is_constant & ~is_rule] = "always one answer"
    return flags


def _is_accurate_on_gold(votes: VoteCorrectness, useful_accuracy: FloatArray) -> BoolArray:
    """Test whether each gold accuracy exceeds the other workers', or `useful_accuracy`."""
    if not votes.on_gold.any():
        return np.zeros(len(useful_accuracy), bool)
    accuracy, n_gold = np.nan_to_num(votes.gold_accuracy), votes.n_gold
    correct = accuracy * n_gold
    peer_accuracy = (correct.sum() - correct + 1) / (n_gold.sum() - n_gold + 2)
    max_error_rate = 1 - np.minimum(peer_accuracy, useful_accuracy).clip(0, 1)
    p_values = compute_jeffreys_p_value(1 - accuracy, n_gold, max_error_rate)
    return (n_gold > 0) & (p_values < _GOLD_TEST_LEVEL)
