"""The adapters that take a vote weighted by each worker's skill, and the multi-label adapter."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

import fastcrowd as fc
from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import check_choice, format_values, warn
from fastcrowd.crowdkit import base
from fastcrowd.data.votes import Votes
from fastcrowd.fit.result import Result
from fastcrowd.methods.voting.weighted import count_agreements


class NotFittedError(ValueError, AttributeError):
    """`predict` was called before `fit`. It has the base classes of scikit-learn's error."""


def _aggregate_weighted(votes: Votes, skills: pd.Series, default: float | None = None) -> Result:
    weights = base.filter_by_ids(skills, votes.worker_ids, "skills")
    assert weights is not None
    if default is None and len(weights) < votes.n_workers:
        missing_workers = np.delete(votes.workers, votes.worker_ids.find_codes(weights.index))
        raise ValueError(
            f"there is no skill for {len(missing_workers):,} of the workers "
            f"({format_values(missing_workers.tolist())}); "
            "drop their votes, or pass the skills to MajorityVote with on_missing_skill='ignore'"
        )
    return fc.aggregate(votes, fc.WeightedMajority(weights=weights, default_weight=default))


def _store_empty[T: base.Aggregator](model: T, **attributes: object) -> T:
    probas = pd.DataFrame([], pd.Index([], name="task"), pd.Index([], name="label"))
    skills = pd.Series([], pd.Index([], name="worker"), float, "skill")
    return model._store_empty(object, **{"probas_": probas, "skills_": skills} | attributes)


def _get_skills(result: Result) -> pd.Series:
    weights = result.fit_output.worker_columns["weight"]
    return base.to_series(weights, result.votes.worker_ids, "skill")


def _compute_accuracies(votes: Votes, correct: FloatArray, scored: FloatArray) -> pd.Series:
    """Divide the two vote counts, for the workers with at least one scored vote."""
    accuracies = correct / np.where(scored, scored, np.nan)
    return base.to_series(accuracies, votes.worker_ids, "skill").dropna()


@dataclass
class MajorityVote(base.ProbabilisticAggregator):
    """An adapter for `fastcrowd.Majority`, or for `WeightedMajority` if `fit` is passed `skills`.

    Parameters
    ----------
    default_skill : float, optional
        The weight of a worker who is not in `skills`, if `on_missing_skill` is "value".
    on_missing_skill : {"error", "ignore", "value"}
        Whether such a worker raises an error, is excluded, or gets `default_skill`.

    Attributes
    ----------
    skills_ : pandas.Series
        Each worker's agreement with `labels_`.
    """

    default_skill: float | None = None
    on_missing_skill: str = "error"

    def fit(self, data: pd.DataFrame, skills: pd.Series | None = None) -> Self:
        if not (votes := base.read_frame(data)):
            return _store_empty(self)
        if skills is None:
            result = fc.aggregate(votes, "majority")
        else:
            result = _aggregate_weighted(votes, skills, self._get_default_weight())
        self.skills_ = _compute_accuracies(votes, *count_agreements(votes.graph, result.codes))
        included_skills = base.filter_by_ids(skills, votes.worker_ids, "skills")
        if self.on_missing_skill == "ignore" and included_skills is not None:
            if included_skills.empty:
                raise ValueError("skills has none of the workers in data; index it by worker")
            self.skills_ = self.skills_[self.skills_.index.isin(included_skills.index)]
        return self._store_labels(result)

    def _get_default_weight(self) -> float | None:
        check_choice("on_missing_skill", self.on_missing_skill, ("error", "ignore", "value"))
        if (self.on_missing_skill == "value") != (self.default_skill is not None):
            raise ValueError("default_skill and on_missing_skill='value' must be passed together")
        return 0.0 if self.on_missing_skill == "ignore" else self.default_skill


class _SkillAggregator(base.ProbabilisticAggregator):
    """An adapter whose fitted `skills_` weight new votes by the same workers."""

    def predict(self, data: pd.DataFrame) -> pd.Series:
        """Return each task's label, by a vote weighted with the fitted `skills_`."""
        if not hasattr(self, "skills_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")
        if not (votes := base.read_frame(data)):
            return _store_empty(self, skills_=self.skills_).labels_
        return self._store_labels(_aggregate_weighted(votes, self.skills_)).labels_

    def predict_proba(self, data: pd.DataFrame) -> pd.DataFrame:
        """Return tasks × labels: each label's proportion of the fitted `skills_`."""
        self.predict(data)
        return self.probas_

    def _fit_agreement(self, data: pd.DataFrame, n_iter: int) -> Self:
        if not (votes := base.read_frame(data)):
            return _store_empty(self)
        result = base.run_fit(votes, fc.WeightedMajority(), n_iter, 0.0)
        self.skills_ = _get_skills(result)
        return self._store_labels(result)


@dataclass
class GoldMajorityVote(_SkillAggregator):
    """A vote weighted by accuracy on `true_labels`, whose tasks are aggregated like the others.

    Attributes
    ----------
    skills_ : pandas.Series
        The accuracy of each worker who voted on a task in `true_labels`. Other workers get the
        pooled accuracy in `fit_predict`, and raise an error in `predict`.
    """

    def fit(self, data: pd.DataFrame, true_labels: pd.Series) -> Self:  # type: ignore[override]
        if not (votes := base.read_frame(data)):
            return _store_empty(self)
        gold = base.filter_by_ids(true_labels, votes.item_ids, "true_labels")
        if gold is None or gold.empty:
            raise ValueError("true_labels has none of the tasks in data; index it by task")
        correct, scored = _count_gold_votes(votes, gold)
        if not scored.any():
            raise ValueError("data has no votes on the tasks in true_labels")
        self.skills_ = _compute_accuracies(votes, correct, scored)
        pooled_accuracy = correct.sum() / scored.sum()
        return self._store_labels(_aggregate_weighted(votes, self.skills_, pooled_accuracy))


def _count_gold_votes(votes: Votes, gold: pd.Series) -> tuple[FloatArray, FloatArray]:
    """Count each worker's correct and scored votes. A task may have several true labels."""
    items = base.to_index(votes.item_ids, "task").get_indexer(gold.index)
    truths = pd.DataFrame({"item": items, "code": votes.class_ids.find_codes(gold.tolist())})
    if unmatched := gold[truths["code"].to_numpy() < 0].unique().tolist():
        warn(f"true_labels has labels that no vote has ({format_values(unmatched)})")
    truths = truths.replace({"code": {-1: len(votes.classes)}}).drop_duplicates()
    counts = []
    for _, batch in truths.groupby(truths.groupby("item").cumcount()):  # One label per task.
        codes = np.full(votes.n_items, -1)
        codes[batch["item"]] = batch["code"]
        counts.append(count_agreements(votes.graph, codes))
    return np.sum(counts, axis=0)[0], counts[0][1]


@dataclass
class Wawa(_SkillAggregator):
    """A vote weighted by `skills_`, each worker's agreement with the majority."""

    def fit(self, data: pd.DataFrame) -> Self:
        return self._fit_agreement(data, 1)


@dataclass
class ZeroBasedSkill(_SkillAggregator):
    """`Wawa`, iterated until `skills_` converge.

    Parameters
    ----------
    n_iter : int
        The maximum number of iterations.
    lr_init, lr_steps_to_reduce, lr_reduce_factor, eps : float
        Only the defaults are supported.
    """

    n_iter: int = 100
    lr_init: float = 1.0
    lr_steps_to_reduce: int = 20
    lr_reduce_factor: float = 0.5
    eps: float = 1e-5

    def fit(self, data: pd.DataFrame) -> Self:
        names = "lr_init", "lr_steps_to_reduce", "lr_reduce_factor", "eps"
        self._require_defaults(*names, reason="the initial skills and the learning rate are fixed")
        return self._fit_agreement(data, self.n_iter)


@dataclass
class MMSR(_SkillAggregator):
    """An adapter for `fastcrowd.MMSR`.

    Parameters
    ----------
    n_iter : int
        The maximum number of iterations.
    tol : float
        The change in skill below which the iterations stop.
    random_state : int, optional
        The seed of the initial skills.

    Attributes
    ----------
    skills_ : pandas.Series
        Each worker's weight.
    loss_history_ : list of float
        The largest change in skill at each iteration.
    """

    n_iter: int = 10_000
    tol: float = 1e-10
    random_state: int | None = 0

    def fit(self, data: pd.DataFrame) -> Self:
        if not (votes := base.read_frame(data)):
            return _store_empty(self, loss_history_=[])
        result = base.run_fit(votes, fc.MMSR(seed=self.random_state), self.n_iter, self.tol)
        self.skills_, self.loss_history_ = _get_skills(result), base.get_changes(result)
        return self._store_labels(_aggregate_weighted(votes, self.skills_))

    @property
    def scores_(self) -> pd.DataFrame:
        """Tasks × labels: each label's proportion of the skills, in the most recent votes."""
        return self.probas_

    def predict_score(self, data: pd.DataFrame) -> pd.DataFrame:
        """Call `predict`, and return `scores_`."""
        return self.predict_proba(data)

    def fit_predict_score(self, data: pd.DataFrame) -> pd.DataFrame:
        """Call `fit`, and return `scores_`."""
        return self.fit(data).scores_


@dataclass
class BinaryRelevance(base.Aggregator):
    """Multi-label aggregation, in which each option is a question with the labels 0 and 1.

    Parameters
    ----------
    base_aggregator : Aggregator
        The aggregator that is copied for each option. The default is `MajorityVote`.

    Attributes
    ----------
    labels_ : pandas.Series
        A list of options for each task.
    aggregators_ : dict
        The fitted aggregator of each option.
    """

    base_aggregator: base.Aggregator = field(default_factory=MajorityVote)

    def fit(self, data: pd.DataFrame) -> Self:
        base.check_frame(data)
        if isinstance(self.base_aggregator, type) or not hasattr(self.base_aggregator, "fit"):
            raise TypeError("base_aggregator must be an aggregator instance, such as DawidSkene()")
        self._store_empty()
        data = data.loc[data["label"].notna(), list(base.REQUIRED_COLUMNS)].reset_index(drop=True)
        selections = data["label"].explode()
        codes, options = pd.factorize(selections)
        order = base.argsort_index(options)
        self.aggregators_ = {}
        for code in order:
            is_selected = np.zeros(len(data), np.int64)
            is_selected[selections.index[codes == code]] = 1
            aggregator = deepcopy(self.base_aggregator).fit(data.assign(label=is_selected))
            self.aggregators_[options[code]] = aggregator
        if self.aggregators_:
            indicators = pd.concat([model.labels_ for model in self.aggregators_.values()], axis=1)
            names = options[order].to_numpy()
            labels = [names[row].tolist() for row in indicators.to_numpy(bool)]
            self.labels_ = pd.Series(labels, indicators.index, name="agg_label")
        return self
