"""The adapters for GLAD, MACE and KOS."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

import fastcrowd as fc
from fastcrowd._runtime.errors import check_choice, check_count, check_number
from fastcrowd.crowdkit import base
from fastcrowd.crowdkit.base import filter_by_ids, get_appearance_order, to_series


@dataclass
class GLAD(base.ProbabilisticAggregator):
    """An adapter for `fastcrowd.GLAD`.

    Parameters
    ----------
    n_iter : int
        The maximum number of iterations.
    tol : float
        The change in ability below which the iterations stop.
    silent : bool
        If False, show a progress bar.
    labels_priors, alphas_priors_mean, betas_priors_mean : pandas.Series, optional
        The class prior, and the prior means of the workers' abilities and the tasks' easiness.
    m_step_max_iter, m_step_tol : number
        Only the defaults are supported.

    Attributes
    ----------
    priors_, alphas_, betas_ : pandas.Series
        The class prior, each worker's ability and each task's easiness.
    loss_history_ : list of float
        The largest change in ability at each iteration.
    """

    n_iter: int = 100
    tol: float = 1e-5
    silent: bool = True
    labels_priors: pd.Series | None = None
    alphas_priors_mean: pd.Series | None = None
    betas_priors_mean: pd.Series | None = None
    m_step_max_iter: int = 25
    m_step_tol: float = 0.01

    def fit(self, data: pd.DataFrame) -> Self:
        if not (votes := base.read_frame(data)):
            self.alphas_, self.betas_ = (pd.Series(name=n, dtype=float) for n in ("alpha", "beta"))
            return self._store_empty(probas_=pd.DataFrame(), priors_=pd.Series(), loss_history_=[])
        self._require_defaults("m_step_max_iter", "m_step_tol", reason="M-step is one Newton step")
        workers, items = votes.worker_ids, votes.item_ids
        glad = fc.GLAD(
            class_prior=filter_by_ids(self.labels_priors, votes.class_ids, "labels_priors"),
            ability_means=filter_by_ids(self.alphas_priors_mean, workers, "alphas_priors_mean"),
            easiness_means=filter_by_ids(self.betas_priors_mean, items, "betas_priors_mean"),
        )
        result = base.run_fit(votes, glad, self.n_iter, self.tol, progress=not self.silent)
        self._store_labels(result)
        self.alphas_ = to_series(result.fit_output.worker_columns["ability"], workers, "alpha")
        self.betas_ = to_series(result.fit_output.item_columns["easiness"], items, "beta", "task")
        uniform_prior = pd.Series(1 / len(self.probas_.columns), self.probas_.columns)
        self.priors_ = uniform_prior if self.labels_priors is None else self.labels_priors
        self.loss_history_ = base.get_changes(result)
        return self


@dataclass
class MACE(base.ProbabilisticAggregator):
    """An adapter for `fastcrowd.MACE`.

    Parameters
    ----------
    n_restarts, n_iter, random_state : int
        The number of random starts, the maximum number of iterations of each, and their seed.
    method : {"vb", "em"}
        Variational Bayes with the Beta prior (`alpha`, `beta`), or EM with `smoothing`.
    default_noise : float
        Only the default is supported.
    verbose : int
        If positive, show a progress bar.

    Attributes
    ----------
    spamming_, thetas_ : numpy.ndarray
        For each worker in order of appearance: the probabilities of spamming and of not spamming,
        and the probability of each label when spamming.
    """

    n_restarts: int = 10
    n_iter: int = 50
    method: str = "vb"
    smoothing: float = 0.1
    default_noise: float = 0.5
    alpha: float = 0.5
    beta: float = 0.5
    random_state: int = 0
    verbose: int = 0

    def _build_method(self, n_classes: int) -> fc.MACE:
        self._require_defaults("default_noise", reason="the random starts have a fixed variance")
        check_choice("method", self.method, ("vb", "em"))
        check_count("n_restarts", self.n_restarts)
        build_mace = partial(fc.MACE, starts=self.n_restarts, seed=self.random_state)
        if self.method == "vb":
            self._require_defaults("smoothing", reason="method='vb' uses alpha and beta")
            return build_mace(competence_prior=(self.beta, self.alpha))
        self._require_defaults("alpha", "beta", reason="method='em' uses smoothing")
        check_number("smoothing", self.smoothing, 1e-6)
        count = self.smoothing / n_classes
        return build_mace(variational=False, competence_prior=(count, count), strategy_prior=count)

    def fit(self, data: pd.DataFrame) -> Self:
        if not (votes := base.read_frame(data)):
            self.spamming_, self.thetas_ = np.empty((0, 2)), np.empty((0, 0))
            return self._store_empty(probas_=pd.DataFrame())
        mace = self._build_method(len(votes.classes))
        result = base.run_fit(votes, mace, self.n_iter, mace.tolerance, progress=self.verbose > 0)
        self._store_labels(result, get_appearance_order(votes.item_ids, data["task"]))
        workers = get_appearance_order(votes.worker_ids, data["worker"])
        labels = get_appearance_order(votes.class_ids, data["label"])
        competence = result.fit_output.worker_columns["competence"][workers]
        self.probas_ = self.probas_.reindex(columns=base.to_index(votes.class_ids, "label")[labels])
        self.spamming_ = np.column_stack([1 - competence, competence])
        self.thetas_ = result.parameters["strategy"][workers][:, labels]
        return self


@dataclass
class KOS(base.Aggregator):
    """An adapter for `fastcrowd.KOS`, for two classes.

    Parameters
    ----------
    n_iter, random_state : int
        The number of iterations, and the seed of the initial messages.
    """

    n_iter: int = 100
    random_state: int = 0

    def fit(self, data: pd.DataFrame) -> Self:
        if not (votes := base.read_frame(data)):
            return self._store_empty(object)
        method = fc.KOS(seed=self.random_state)
        return self._store_labels(base.run_fit(votes, method, self.n_iter, -np.inf))
