"""The Bradley-Terry model with Davidson's ties, fitted by Newton's method.

docs/ranking.md states the model. Its prior is drawn pseudo-comparisons: unlike a ridge penalty,
they do not compress long chains of close comparisons.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logit, softmax

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import ConvergenceWarning, format_values, warn
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.ranking.graph import OUTCOME_BITS, OUTCOME_VALUES, TIE, ComparisonGraph, DistinctRows
from fastcrowd.ranking.hessian import Hessian

_OUTCOME_MASK = (1 << OUTCOME_BITS) - 1
_GRADIENT, _DIAGONAL, _SIDE, _TIE, _FIRST_COVARIATE = range(5)  # Columns of the kernel's totals.
_MAX_NEWTON_STEPS, _NEWTON_TOLERANCE, _NEWTON_SOLVE_TOLERANCE = 99, 1e-4, 1e-3
_MAX_STEP_HALVINGS = 40
_MAX_MARGIN = 300.0
_MAX_OVERSHOOT, _SLOPE_ROUNDING = 0.1, 1e-12
# Proportions of a feature's information that must remain once the scores are fitted.
_MIN_FEATURE_RATIO, _MIN_SIDE_RATIO = 1e-3, 0.5
_DIVERGENCE_RATIO = 1e-5  # A coefficient's information vanishes as it tends to infinity.


class UnidentifiableModelError(ValueError):
    """The comparisons do not determine a score or a coefficient."""


def fit_bradley_terry(
    graph: ComparisonGraph, regularization: float, side_bias: bool | None
) -> BradleyTerryFit:
    """Check that the model is identifiable, and fit it. `rank_items` documents the parameters."""
    if not regularization and len(separated_items := graph.find_separated_items()):
        raise UnidentifiableModelError(
            "With regularization=0 some scores are infinite, because a set of items wins or "
            f"loses every comparison with the rest; check {format_values(separated_items)}."
        )
    can_fit_side = regularization > 0 and graph.has_winners_on_both_sides
    has_side_bias = bool(can_fit_side if side_bias is None else side_bias)
    fit = BradleyTerryFit(graph, regularization, has_side_bias)
    # Where an item's side is predictable, a side bias would absorb real score differences.
    if side_bias is None and can_fit_side and fit.compute_information_ratio(0) < _MIN_SIDE_RATIO:
        fit = BradleyTerryFit(graph, regularization, has_side_bias=False)
    for index, name in enumerate(fit.feature_names):
        if fit.compute_information_ratio(index) < _MIN_FEATURE_RATIO:
            raise UnidentifiableModelError(
                f"The effect of {name!r} cannot be estimated: its values are determined by "
                "the items compared, the side or the other covariates. Remove it."
            )
    if not any(fit.take_step() <= _NEWTON_TOLERANCE for _ in range(_MAX_NEWTON_STEPS)):
        warn("The scores did not converge; increase regularization.", ConvergenceWarning)
    return fit


class _Model(NamedTuple):
    items: FloatArray  # The columns are the score and the prior weight.
    side_bias: float
    slopes: FloatArray
    tie_strength: float
    tie_rate: float
    counts: IntArray
    covariates: FloatArray
    edge_weights: FloatArray  # An output.


class BradleyTerryFit:
    """`parameters` holds the scores, the features' coefficients and, if ties occur, their logit."""

    def __init__(self, graph: ComparisonGraph, regularization: float, has_side_bias: bool) -> None:
        self.graph, self.has_side_bias = graph, has_side_bias
        self.feature_names = ["side_bias"] * has_side_bias + graph.covariate_names
        self._prior_weights = regularization / graph.degrees
        self._tie_rate = graph.outcome_counts[TIE] / (graph.outcome_counts.sum() + 1)
        self._edge_weights = np.empty(len(graph.counts))
        win_log_odds = logit(0.5 + graph.net_wins / (graph.degrees + 1))
        parameters = np.append(graph.center_values(win_log_odds), np.zeros(len(self.feature_names)))
        if self._tie_rate:
            parameters = np.append(parameters, math.log(2 * self._tie_rate / (1 - self._tie_rate)))
        self._evaluate_at(parameters)
        self._min_information = _DIVERGENCE_RATIO * np.diag(self.hessian.schur_complement)

    def take_step(self) -> float:
        """Take one Newton step, halved while it ends far beyond the maximum along its line."""
        has_diverged = (np.diag(self.hessian.schur_complement) < self._min_information).any()
        if has_diverged and not self._prior_weights.any():
            raise UnidentifiableModelError(
                "With regularization=0 the tie rate or a feature has no finite estimate."
            )
        origin, update = self.parameters, self.hessian.solve_systems(self._gradient[None])[0]
        min_slope = -_MAX_OVERSHOOT * np.einsum("i,i", self._gradient, update)
        for halvings in range(_MAX_STEP_HALVINGS):
            self._evaluate_at(origin + update / 2**halvings)
            if np.einsum("i,i", self._gradient, update) >= min_slope - _SLOPE_ROUNDING:
                break
        return float(np.abs(update).max())

    def compute_margins(self, left: IntArray, right: IntArray, values: FloatArray) -> FloatArray:
        """The margins of comparisons whose covariates have these `values`."""
        offsets = np.einsum("ij,j", values, self._slopes) + self.side_bias
        return self.scores[left] - self.scores[right] + offsets

    def compute_proba(self, margins: FloatArray) -> FloatArray:
        """The probabilities of left, right and tie, with a column for each margin."""
        logits = [margins / 2, -margins / 2, np.full(len(margins), self.tie_logit)]
        return softmax(logits, axis=0)

    def compute_weights(self, margins: FloatArray) -> FloatArray:
        """The information that one comparison gives about each margin."""
        left_proba, right_proba, _ = self.compute_proba(margins)
        return (left_proba + right_proba - (left_proba - right_proba) ** 2) / 4

    def compute_residuals(self, rows: DistinctRows) -> FloatArray:
        """Each row's log-likelihood gradient, by its margin and by the tie logit."""
        margins = self.compute_margins(rows.left, rows.right, rows.covariates)
        left_proba, right_proba, tie_proba = self.compute_proba(margins)
        residuals = OUTCOME_VALUES[rows.outcomes] - (left_proba - right_proba) / 2
        return np.array([residuals, (rows.outcomes == TIE) - tie_proba])

    def compute_information_ratio(self, index: int) -> float:
        """The proportion of a feature's information that scores and earlier features leave."""
        schur, total = self.hessian.schur_complement, self.hessian.coefficient_block[index, index]
        shared = schur[index, :index]
        remaining = schur[index, index] - shared @ np.linalg.solve(schur[:index, :index], shared)
        return remaining / total if total else 0.0

    def _evaluate_at(self, parameters: FloatArray) -> None:
        """Move to `parameters`, and compute the gradient and the information matrix there."""
        graph, n_items = self.graph, self.graph.n_items
        self.parameters, self.scores = parameters, parameters[:n_items]
        self.coefficients = parameters[n_items:][: len(self.feature_names)]
        self.side_bias = self.coefficients[0] if self.has_side_bias else 0.0
        self._slopes = self.coefficients[self.has_side_bias :]
        self.tie_logit = parameters[-1] if self._tie_rate else -math.inf

        items = np.column_stack([self.scores, self._prior_weights])
        estimates = self.side_bias, self._slopes, math.exp(self.tie_logit), self._tie_rate
        model = _Model(items, *estimates, graph.counts, graph.covariates, self._edge_weights)
        n_terms = _FIRST_COVARIATE + len(self._slopes)
        totals = graph.csr.reduce_rows(_accumulate_derivatives, (n_items + n_terms, n_terms), model)
        item_totals, term_totals = np.split(totals, [n_items])
        terms = [_SIDE] * self.has_side_bias + list(range(_FIRST_COVARIATE, n_terms))
        terms += [_TIE] * bool(self._tie_rate)
        self._gradient = np.append(item_totals[:, _GRADIENT], term_totals[terms, _GRADIENT])
        term_block = (term_totals + np.triu(term_totals, 1).T)[np.ix_(terms, terms)]
        blocks = item_totals[:, _DIAGONAL].copy(), item_totals.T[terms], term_block
        self.hessian = Hessian(graph, self._edge_weights, *blocks, _NEWTON_SOLVE_TOLERANCE)


@kernel
def _accumulate_derivatives(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, totals: FloatArray
) -> None:
    """Add the gradient of the penalized log likelihood, and its information matrix, to `totals`.

    `totals` has a row for each item, then the upper triangle of a square block for the other terms.
    """
    items, side_bias, slopes, tie_strength, tie_rate, counts, covariates, edge_weights = model
    n_items = len(items)
    for left in get_index_range(start, stop):
        left_offset, left_prior = items[left, 0] + side_bias, items[left, 1]
        residual_sum = weight_sum = tie_weight_sum = tie_residual_sum = tie_information = 0.0
        for edge_index in get_edge_range(indptr, left):
            prefetch_item = jit.get_prefetch_edge(edges, edge_index) >> OUTCOME_BITS
            jit.prefetch(items, prefetch_item * items.shape[1])
            jit.prefetch(totals, prefetch_item * totals.shape[1])
            right = unsigned(edges[edge_index] >> OUTCOME_BITS)
            outcome, count = edges[edge_index] & _OUTCOME_MASK, counts[edge_index]
            margin = left_offset - items[right, 0]
            for index in range(len(slopes)):
                margin += slopes[index] * covariates[edge_index, index]
            strength = math.exp(min(max(margin, -_MAX_MARGIN), _MAX_MARGIN) / 2)
            right_proba = 1 / (strength * (strength + tie_strength) + 1)
            left_proba = strength * strength * right_proba
            tie_proba = strength * tie_strength * right_proba
            mean_outcome = (left_proba - right_proba) / 2

            pseudocount = count * (left_prior + items[right, 1])
            total_count = count + pseudocount
            residual = count * OUTCOME_VALUES[outcome] - total_count * mean_outcome
            weight = total_count * (left_proba * right_proba + tie_proba * (1 - tie_proba) / 4)
            tie_weight = -total_count * mean_outcome * tie_proba

            edge_weights[edge_index] = weight
            totals[right, _GRADIENT] -= residual
            totals[right, _DIAGONAL] += weight
            totals[right, _SIDE] -= weight
            totals[right, _TIE] -= tie_weight
            residual_sum += residual
            weight_sum += weight
            tie_weight_sum += tie_weight
            tie_count = count * (outcome == TIE) + pseudocount * tie_rate
            tie_residual_sum += tie_count - total_count * tie_proba
            tie_information += total_count * tie_proba * (1 - tie_proba)
            for index in range(len(slopes)):
                value, term = covariates[edge_index, index], _FIRST_COVARIATE + index
                totals[left, term] += weight * value
                totals[right, term] -= weight * value
                totals[n_items + term, _GRADIENT] += residual * value
                totals[n_items + _SIDE, term] += weight * value
                totals[n_items + _TIE, term] += tie_weight * value
                for other in range(index + 1):
                    product = value * covariates[edge_index, other]
                    totals[n_items + _FIRST_COVARIATE + other, term] += weight * product
        totals[left, _DIAGONAL] += weight_sum
        for row in (signed(left), n_items + _SIDE):
            totals[row, _GRADIENT] += residual_sum
            totals[row, _SIDE] += weight_sum
            totals[row, _TIE] += tie_weight_sum
        totals[n_items + _TIE, _GRADIENT] += tie_residual_sum
        totals[n_items + _TIE, _TIE] += tie_information
