"""The Dawid-Skene adapters, which use crowd-kit's unsmoothed updates to reproduce its results."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import check_choice, format_values
from fastcrowd._runtime.jit import kernel
from fastcrowd.crowdkit import base
from fastcrowd.encoding import Ids
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod
from fastcrowd.methods.confusion.cells import Cells, index_votes_by_cell
from fastcrowd.methods.confusion.matrices import Estimator
from fastcrowd.methods.confusion.posteriors import count_by_cell, infer_posteriors
from fastcrowd.methods.voting.majority import apply_gold, compute_vote_proportions

_EPSILON = 1e-10  # crowd-kit's lower bound on every count and probability.


@dataclass(frozen=True)
class _UnsmoothedEM(IterativeMethod):
    """Dawid-Skene in which a label that a worker never used has zero probability."""

    name: ClassVar[str] = "crowd-kit"

    one_coin: bool
    initial_error: pd.DataFrame | None
    strategy: str | None
    classes: Ids

    def bind_classes(self, classes: Ids) -> Self:
        return replace(self, classes=classes)  # Gold may add classes to those of the votes.

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        return _UnsmoothedFit(self, graph)


class _UnsmoothedFit(Fit):
    def __init__(self, method: _UnsmoothedEM, graph: Graph) -> None:
        self.method, self.graph, self.cells = method, graph, Cells.from_graph(graph)
        self.csr = index_votes_by_cell(graph, self.cells)
        self.losses: list[float] = []
        self.is_used, self.errors = self.csr.neighbour_degrees > 0, np.ones(self.cells.shape)
        self._update_parameters(compute_vote_proportions(graph))
        if method.strategy and method.initial_error is not None:
            counts = self._to_frame(self.counts)
            errors = _initialize_errors(method.initial_error, method.strategy, counts)
            self.errors[self.is_used] = errors.reindex(counts.index)

    def _update_parameters(self, probas: FloatArray) -> None:
        counts, one_coin = count_by_cell(self.graph, self.csr, probas), self.method.one_coin
        self.probas, self.counts = probas, counts[:-1]
        self.priors = np.maximum(counts[-1] / counts[-1].sum(), _EPSILON)
        counts = np.maximum(self.counts, 0 if one_coin else _EPSILON * self.is_used[:, None])
        estimator = Estimator(np.ones((1, 2)), one_coin, "mode")
        estimator.update_likelihoods(self.cells, counts, self.errors)
        if one_coin:
            self.errors.clip(_EPSILON, 1 - _EPSILON, out=self.errors)
        self.errors[~self.is_used] = 1  # A tiny value would make the E-step use logarithms.

    def step(self) -> float:
        """Return the increase in crowd-kit's objective, which adds the class prior per vote."""
        posteriors = infer_posteriors(self.graph, self.csr, self.errors, self.priors)
        self._update_parameters(apply_gold(posteriors, self.graph.gold))
        log_joint = _sum_weighted_logs(self.counts.ravel(), self.errors.ravel())
        log_joint += _sum_weighted_logs(np.einsum("ck->k", self.counts), self.priors)
        entropy = -_sum_weighted_logs(self.probas.ravel(), self.probas.ravel())
        self.losses.append((log_joint + entropy) / self.graph.n_votes)
        return self.losses[-1] - self.losses[-2] if len(self.losses) > 1 else np.inf

    def compute_scores(self) -> FloatArray:
        return self.probas

    def get_output(self) -> FitOutput:
        """Return the adapter's attributes as the parameters."""
        errors = base.sort_axis(self._to_frame(self.errors), axis=1)
        priors = base.to_series(self.priors, self.method.classes, "prior", "label")
        attributes = {"errors_": errors, "priors_": priors, "loss_history_": self.losses}
        if self.method.one_coin:
            n_correct = np.bincount(self.cells.workers, self.counts.take(self.cells.diagonal))
            skills = n_correct / self.graph.worker_degrees
            attributes["skills_"] = base.to_series(skills, self.graph.workers, "skill")
        return FitOutput(parameters=attributes)

    def _to_frame(self, table: FloatArray) -> pd.DataFrame:
        """Return a row for each observed (worker, label), and a column for each true label."""
        levels = base.to_index(self.graph.workers, ""), base.to_index(self.method.classes, "")
        codes = self.cells.workers[self.is_used], self.cells.labels[self.is_used]
        rows = pd.MultiIndex(levels, codes, names=("worker", "label"), verify_integrity=False)
        return pd.DataFrame(table[self.is_used], rows, levels[1].rename(None), copy=False)


@kernel
def _sum_weighted_logs(weights: FloatArray, probabilities: FloatArray) -> float:
    """Return Σ weight · log(probability), skipping the logarithm for negligible weights."""
    total = 0.0
    for index in range(len(weights)):
        if weights[index] > 1e-14:
            total += weights[index] * np.log(probabilities[index])
    return total


def _initialize_errors(initial: pd.DataFrame, strategy: str, counts: pd.DataFrame) -> pd.DataFrame:
    """Return the error matrices after `initial` is added to `counts`, or replaces them."""
    if not isinstance(initial, pd.DataFrame) or initial.index.names != counts.index.names:
        raise ValueError("initial_error must be a frame indexed by worker and label, like errors_")
    errors = initial.reindex(columns=counts.columns).astype(float)
    if strategy == "addition":
        errors = counts.add(errors.fillna(0), fill_value=0)
    elif len(missing_rows := counts.index[errors.reindex(counts.index).isna().any(axis=1)]):
        raise ValueError(
            "All the workers in data should be in initial_error, with a row for each label used "
            f"and a column for each true label; missing: {format_values(missing_rows.tolist())}"
        )
    elif (errors <= 1).all(axis=None) and not np.allclose(errors.groupby("worker").sum(), 1):
        raise ValueError("The sum of each worker's error matrix in initial_error should be 1.0")
    errors = errors.clip(lower=_EPSILON)
    return errors / errors.groupby("worker").transform("sum")


@dataclass
class DawidSkene(base.ProbabilisticAggregator):
    """Dawid and Skene's EM algorithm, without smoothing.

    Parameters
    ----------
    n_iter : int
        The maximum number of iterations.
    tol : float
        The increase in the objective below which the iterations stop.
    initial_error_strategy : {"assign", "addition"}, optional
        Whether `fit`'s `initial_error`, shaped like `errors_`, replaces the initial error
        matrices or is added to the initial counts. With None it is ignored.

    Attributes
    ----------
    errors_ : pandas.DataFrame
        A row for each observed (worker, label), and a column for each true label.
    priors_ : pandas.Series
        The class probabilities.
    loss_history_ : list of float
        The objective after each iteration.
    """

    n_iter: int = 100
    tol: float = 1e-5
    initial_error_strategy: str | None = None

    def fit(
        self,
        data: pd.DataFrame,
        true_labels: pd.Series | None = None,
        initial_error: pd.DataFrame | None = None,
    ) -> Self:
        strategy, one_coin = self.initial_error_strategy, isinstance(self, OneCoinDawidSkene)
        check_choice("initial_error_strategy", strategy, (None, "assign", "addition"))
        if not (votes := base.read_frame(data)):
            if one_coin:
                self.skills_ = pd.Series(name="skill", dtype=float)
            self.errors_, self.priors_ = pd.DataFrame(), pd.Series(name="prior", dtype=float)
            return self._store_empty(probas_=pd.DataFrame(), loss_history_=[])
        gold = base.filter_by_ids(true_labels, votes.item_ids, "true_labels")
        method = _UnsmoothedEM(one_coin, initial_error, strategy, votes.class_ids)
        result = base.run_fit(votes, method, self.n_iter, self.tol, gold)
        vars(self).update(result.parameters)
        order = base.get_appearance_order(votes.item_ids, data["task"]) if self.n_iter else None
        return self._store_labels(result, order)


@dataclass
class OneCoinDawidSkene(DawidSkene):
    """`DawidSkene` with a single accuracy for each worker, which it stores in `skills_`."""
