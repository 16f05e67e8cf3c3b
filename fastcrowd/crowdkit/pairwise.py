"""Adapters for pairwise comparisons: frames of worker, left, right and the winner as label."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pandas as pd
from scipy.special import expit, softmax

from fastcrowd.crowdkit.base import Aggregator
from fastcrowd.ranking.bradley_terry import UnidentifiableModelError
from fastcrowd.ranking.result import rank_items


@dataclass
class BradleyTerry(Aggregator):
    """`scores_` holds strengths that sum to 1. The fit converges, whatever `n_iter` and `tol`."""

    n_iter: int = 100
    tol: float = 1e-5

    def fit(self, data: pd.DataFrame) -> Self:
        """Fit by maximum likelihood, with a negligible prior if that has no finite solution."""
        self.scores_ = pd.Series(name="agg_score", dtype=float)
        for weight in (0, 1e-3) if len(data) else ():
            with suppress(UnidentifiableModelError):
                ranking = rank_items(data, worker=False, side_bias=False, regularization=weight)
                scores = ranking.scores.rename_axis(None)
                self.scores_ = pd.Series(softmax(scores), scores.index, name="agg_score")
                break
        return self

    def fit_predict(self, data: pd.DataFrame, *args: object, **options: object) -> pd.Series:
        """Call `fit`, and return `scores_`."""
        return self.fit(data).scores_


@dataclass
class NoisyBradleyTerry(BradleyTerry):
    """The model of `rank_items`, with `scores_`, `skills_` and `biases_` from 0 to 1."""

    regularization_ratio: float = 1e-5
    random_state: int = 0

    def fit(self, data: pd.DataFrame) -> Self:
        """Fit the scores and the workers. A skill is a reliability clipped to the range 0 to 1."""
        self._require_defaults("regularization_ratio", reason="the prior is that of rank_items")
        ranking = rank_items(data, worker="worker")
        workers = ranking.worker_table().set_index("worker")
        self.scores_ = expit(ranking.scores).rename("agg_score").rename_axis("label")
        self.skills_ = workers["reliability"].clip(0, 1).rename("skill")
        self.biases_ = expit(workers["side_bias"]).rename("bias")
        return self
