"""Moments of a Beta prior times linear factors, for every row of a graph.

With z = 2y − 1, a row's density is its prior times Π (1 + s·z) over its slopes s in [−1, 1].
"""

from typing import Literal, get_args

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd.graph import CSR
from fastcrowd.methods.message_passing.base import compute_centered_means
from fastcrowd.methods.message_passing.moments import expansion, long_rows, short_rows
from fastcrowd.methods.message_passing.moments.messages import Update
from fastcrowd.methods.message_passing.moments.rules import MAX_EXACT_DEGREE, build_rules

Evaluator = Literal["quadrature", "expansion"]
EVALUATORS = get_args(Evaluator)

# These give many blocks, because edges in long rows cost more than edges in short ones.
_EDGE_COSTS = {"quadrature": 4, "expansion": 1_000}


class Beliefs:
    """The mean and variance of z in each row of `csr`. `priors` has one (α, β), or one a row.

    An edge of `csr` is the index and the sign of its slope, as `read_message` defines.
    """

    def __init__(self, csr: CSR, priors: FloatArray, evaluator: Evaluator = "quadrature") -> None:
        self.evaluator = evaluator
        self.priors = priors[:1].copy() if (priors == priors[:1]).all() else priors
        self.means, self.variances = np.empty((2, csr.n_rows))
        self.means[:] = compute_centered_means(priors)
        self._initial_betas: FloatArray | None = priors
        self.rules = build_rules(csr.degrees, self.priors)
        keys = np.where(self.rules.is_exact, csr.degrees, MAX_EXACT_DEGREE + 1)
        self.csr, self.groups = csr.group_rows(keys, MAX_EXACT_DEGREE + 2)

    def update(self, messages: FloatArray, leave_out: bool, sends_means: bool = True) -> None:
        """Evaluate every row. The arguments are those of `Update`."""
        self._initial_betas = None
        outputs = self.means, self.variances, messages
        update = Update(self.groups, self.priors, *outputs, leave_out and sends_means, sends_means)
        self.csr.map_rows(self._update_block, update, cost=_EDGE_COSTS[self.evaluator])

    def _update_block(
        self, start: int, stop: int, indptr: IntArray, edges: IntArray, update: Update
    ) -> None:
        if self.evaluator == "expansion":
            expansion.evaluate(start, stop, indptr, edges, update)
            return
        first_long_row = int(self.groups.starts[-1])
        if start < first_long_row:
            short_rows.evaluate(start, stop, indptr, edges, self.rules, update)
        if stop > first_long_row:
            long_rows.evaluate(max(start, first_long_row), stop, indptr, edges, self.rules, update)

    def fit_betas(self) -> FloatArray:
        """Return rows of the (α, β) with the same mean and variance."""
        if self._initial_betas is not None:
            return self._initial_betas
        half_total = ((1 - self.means) * (1 + self.means) / self.variances - 1) / 2
        return np.column_stack([(1 + self.means) * half_total, (1 - self.means) * half_total])
