"""The passes over the workers: from the counts of their entries to tables by entry or by row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.methods.auto.constants import ROW_PSEUDOCOUNT, SPECIALIZATION_SCALE
from fastcrowd.methods.auto.entries import Entries, get_entry_rows, pad_classes

type _Prior = tuple[FloatArray, FloatArray]  # The workers' accuracies, and the label proportions.

# A row's margins: the worker's items of that class, its votes for it, and the correct ones.
CLASS_TOTAL, LABEL_TOTAL, CORRECT = range(3)
_MIN_PROPORTION, _MIN_MEAN = 1e-9, 5e-11


class Counts(NamedTuple):
    """Expected votes by entry, their margins as 3 × rows, and each worker's correct votes."""

    by_entry: FloatArray
    margins: FloatArray
    correct: FloatArray


def sum_margins(entries: Entries, by_entry: FloatArray) -> Counts:
    n_workers = len(entries.indptr) - 1
    counts = Counts(by_entry, np.zeros((3, len(entries.row_keys))), np.zeros(n_workers))
    _map_workers(_sum_margins, entries, counts)
    return counts


def compute_likelihood_table(
    entries: Entries, counts: Counts, accuracy: FloatArray, label_proportions: FloatArray
) -> FloatArray:
    """For each entry: its count and its row's total, each with the prior's pseudocounts."""
    table = np.empty((len(counts.by_entry), 2))
    proportions = pad_classes(label_proportions, entries.shift)
    _map_workers(_fill_likelihood, entries, counts, (accuracy, proportions), table)
    return table


def _map_workers(step: Callable[..., None], entries: Entries, *args: object) -> None:
    n_workers = len(entries.indptr) - 1
    threads.map_ranges(step, n_workers, entries, *args, cost=entries.indptr[-1] / max(n_workers, 1))


def compute_assignment_evidence(
    entries: Entries, margins: FloatArray, class_proportions: FloatArray, own_weights: FloatArray
) -> FloatArray:
    """For each row, the log odds that its worker's presence gives to its class.

    A labelling rule has one label, and fires on its own, so the first column is summed over an
    item's votes. The members of a team share a batch, so the second is averaged. That
    holds only if all the item's workers are specialized, which the third column measures.
    `own_weights` is the proportion of each worker's class totals that its own votes cause.
    """
    class_totals, label_totals, _ = margins
    workers, n_workers = entries.row_workers, len(own_weights)
    proportions = class_proportions.take(entries.row_classes, mode="clip")
    totals = np.bincount(workers, class_totals, n_workers)
    # Without the worker's own votes, or a constant answer would look like a rule.
    by_others = (class_totals - own_weights[workers] * label_totals).clip(0)
    by_others /= (1 - own_weights)[workers]
    # The squared distance of the worker's class totals from those of a random sample.
    chance_agreement = class_proportions @ class_proportions
    terms = by_others * (by_others - 2 * totals[workers] * proportions)
    distances = totals**2 * chance_agreement + np.bincount(workers, terms, n_workers)
    chi_square = distances / (totals * (1 - chance_agreement) + _MIN_PROPORTION)
    specialization = chi_square**2 / (chi_square**2 + SPECIALIZATION_SCALE**2)

    max_label_totals = np.zeros(n_workers)
    np.maximum.at(max_label_totals, workers, label_totals)
    one_sidedness = np.exp(max_label_totals - totals)
    by_worker = specialization * one_sidedness, 1 - one_sidedness, specialization
    table = np.column_stack(by_worker).take(workers, axis=0)
    log_odds = np.log(class_totals / (proportions + _MIN_PROPORTION) + 1)
    table[:, 0] *= log_odds
    table[:, 1] *= log_odds
    return table


@kernel
def _sum_margins(start: int, stop: int, entries: Entries, totals: Counts) -> None:
    counts, margins, correct = totals
    for worker in get_index_range(start, stop):
        for entry in get_edge_range(entries.indptr, worker):
            label_row, class_row = get_entry_rows(entries, entry)
            count = counts[entry]
            margins[CLASS_TOTAL, class_row] += count
            margins[LABEL_TOTAL, label_row] += count
            if label_row == class_row:
                margins[CORRECT, class_row] = count
                correct[worker] += count


@kernel
def _fill_likelihood(
    start: int, stop: int, entries: Entries, totals: Counts, prior: _Prior, table: FloatArray
) -> None:
    """The prior mean of an error is a factor of its label times a factor of its class."""
    (counts, margins, _), (accuracies, proportions) = totals, prior
    row_keys, mask = entries.row_keys, len(proportions) - 1
    label_factors, class_factors = np.empty(len(proportions)), np.empty(len(proportions))
    diagonal_means, error_scales = np.empty(len(proportions)), np.empty(len(proportions))
    # On an item of class k, a wrong label l has the probability proportions[l] * error_scales[k].
    for code in range(len(proportions)):
        error_scales[code] = 1 / max(1 - proportions[code], _MIN_PROPORTION)
    for worker in get_index_range(start, stop):
        rows, accuracy = get_edge_range(entries.row_indptr, worker), accuracies[worker]
        total = scaled_total = 0.0
        for row in rows:
            class_total = margins[CLASS_TOTAL, row]
            total += class_total
            scaled_total += class_total * error_scales[unsigned(signed(row_keys[row]) & mask)]
        kept = 1 - 1 / max(total, 1.0)  # The vote that is being scored is left out.
        for row in rows:
            code, index = unsigned(signed(row_keys[row]) & mask), row - rows.start
            class_total, uses = margins[CLASS_TOTAL, row], margins[LABEL_TOTAL, row]
            # How often a worker without bias would give this label, on the same items.
            on_other_classes = max(scaled_total - class_total * error_scales[code], 0.0)
            error_rate = (1 - accuracy) * proportions[code]
            expected = kept * (accuracy * class_total + error_rate * on_other_classes)
            # A bias is (observed + 1) / (expected + 1), of this label or of all the others.
            label_scale = 1 / (expected + 1)
            others_scale = (1 - accuracy) / (max(total * kept - expected, 0.0) + 1)
            other_uses = max(uses - 1, 0.0)
            bias = (other_uses + 1) * label_scale
            wrong = (max(total * kept - other_uses, 0.0) + 1) * others_scale
            diagonal_means[index] = accuracy * bias / (accuracy * bias + wrong)
            label_factors[index] = error_rate * bias
            wrong = (max(total * kept - uses, 0.0) + 1) * others_scale
            normalizer = accuracy * (uses + 1) * label_scale + wrong
            class_factors[index] = error_scales[code] / normalizer
        for entry in get_edge_range(entries.indptr, worker):
            label_row, class_row = get_entry_rows(entries, entry)
            mean = label_factors[label_row - rows.start] * class_factors[class_row - rows.start]
            mean = diagonal_means[class_row - rows.start] if label_row == class_row else mean
            table[entry, 0] = counts[entry] + ROW_PSEUDOCOUNT * max(min(mean, 1.0), _MIN_MEAN)
            table[entry, 1] = margins[CLASS_TOTAL, class_row] + ROW_PSEUDOCOUNT
