"""Execution of a `FitPlan`. On a cluster, the graphs and item arrays here are remote handles."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from fastcrowd import methods
from fastcrowd._runtime import memory, threads
from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd.data import scales
from fastcrowd.data.items import Columns
from fastcrowd.encoding import Ids
from fastcrowd.fit.classes import ClassMapping
from fastcrowd.fit.labels import ItemLabels
from fastcrowd.fit.plan import FitPlan, GoldMatches
from fastcrowd.graph import Graph
from fastcrowd.graph.ratings import Ratings
from fastcrowd.methods.base import PER_ID_PARAMETERS, FitOutput, FittedState
from fastcrowd.methods.driver import MethodArguments, RunOutput, run_method
from fastcrowd.methods.ratings.base import Z_95, Scores
from fastcrowd.methods.scores import SparseProba, softmax
from fastcrowd.model.state import ModelState
lazy from fastcrowd.workers.raters import assess_raters

type Callback = Callable[[int, Array], object]
type _Observer = Callable[[int, Any], None]


class ScoreEstimates:
    """The fit of the plan's score method. It runs on first use, unless `run` was assigned."""

    def __init__(self, plan: FitPlan) -> None:
        self.plan = plan

    @cached_property
    def ratings(self) -> Ratings:
        """The votes and gold as numbers."""
        return self._convert_votes()

    def _convert_votes(self) -> Ratings:
        plan = self.plan
        arguments = plan.voted_values, plan.gold_values, plan.gold_matches
        with threads.limit_threads(plan.thread_count):
            return plan.graph.map_graphs(1, _build_ratings, *arguments).recount_votes()

    @cached_property
    def run(self) -> RunOutput:
        return _run_fit(self)

    @property
    def scores(self) -> Scores:
        return cast(Scores, self.run.scores)

    @cached_property
    def state(self) -> FittedState:
        """The workers' state under the default rating method, even if another method ran."""
        export_state = self.run.output.state
        with threads.limit_threads(self.plan.thread_count):
            if export_state is None:
                default_method = methods.create_method(methods.DEFAULT_FOR_RATINGS)
                export_state = run_method(default_method, self.ratings).output.state
            assert export_state
            return export_state()

    @cached_property
    def worker_columns(self) -> dict[str, Array]:
        with threads.limit_threads(self.plan.thread_count):
            return assess_raters(self.ratings, self.state)

    def get_method_arguments(self) -> MethodArguments:
        plan, prior_state = self.plan, self.plan.prior_state
        if plan.prior and plan.class_method:
            prior_state = plan.prior.select_rating_state(plan.graph.workers)
        assert plan.score_method
        # A prior without a rating state cannot predict scores, so the batch gets a full fit.
        schedule = plan.input.schedule if prior_state else None
        # Ratings take 12 bytes a vote, which numbers that may be class codes should not retain.
        ratings = self.ratings if plan.is_rated else self._convert_votes()
        return plan.score_method, ratings, prior_state, schedule


class Estimates:
    """The attributes of a `Result` that have no row per item, which a Dask result also has."""

    def __init__(self, plan: FitPlan) -> None:
        self.plan, self.input, self.method = plan, plan.input, plan.method
        self.class_mapping = classes = plan.classes
        self.class_ids: Ids = classes.ids if classes else plan.scale_words
        self.scale, self.positive = plan.scale or "nominal", classes and classes.positive
        self.thread_count = plan.thread_count
        self.has_scores = plan.score_method is not None
        self.score_estimates = ScoreEstimates(plan) if self.has_scores else None
        self.graph: Graph = (
            plan.graph.map_graphs(len(classes.ids), _build_class_graph, classes, plan.gold_matches)
            if classes
            else self.require_scores().ratings
        )

    @property
    def workers(self) -> Array:
        return self.graph.workers.values

    @property
    def classes(self) -> Array:
        return self.class_ids.values

    @property
    def iterations(self) -> int:
        """The number of item updates."""
        return self.run.iterations

    @property
    def converged(self) -> bool:
        """Whether the last update was within the tolerance, or ended the method's own schedule."""
        return self.run.converged

    @property
    def fit_output(self) -> FitOutput:
        return self.run.output

    @property
    def parameters(self) -> dict[Any, Any]:
        """The method's estimates of crowd-level and class-level parameters."""
        return self.fit_output.parameters

    @property
    def worker_beta(self) -> FloatArray | None:
        """For Harmonic, BSP and one-coin BP, each worker's (α, β), where α counts correct votes."""
        columns = self.fit_output.worker_columns
        return np.column_stack([columns["alpha"], columns["beta"]]) if "alpha" in columns else None

    @cached_property
    def run(self) -> RunOutput:
        return _run_fit(self) if self.plan.class_method else self.require_scores().run

    @cached_property
    def class_scores(self) -> FloatArray | SparseProba:
        return self._to_class_scores(self.run.scores)

    @cached_property
    def rating_scores(self) -> Scores | None:
        return self.score_estimates.scores if self.score_estimates else None

    def require_scores(self) -> ScoreEstimates:
        """Return `score_estimates`, or raise `ValueError` if the result has no scores."""
        if self.score_estimates is None:
            raise ValueError("the result has no scores; aggregate ratings with scale='ordinal'")
        return self.score_estimates

    def get_primary(self) -> Estimates | ScoreEstimates:
        """Return the estimates whose method determines the labels."""
        return self if self.plan.class_method else self.require_scores()

    def get_method_arguments(self) -> MethodArguments:
        plan = self.plan
        assert plan.class_method and plan.classes
        columns, n_labels = plan.classes.columns, plan.classes.n_labels
        graph = self.graph.map_graphs(n_labels, Graph.map_labels, columns, n_labels)
        return plan.class_method, graph, plan.prior_state, plan.input.schedule

    def _execute_plan(self, callback: Callback | None, progress: bool) -> None:
        """Run one method. A second method runs when its estimates are first read."""

        def notify_callback(iteration: int, scores: Any) -> None:
            class_scores = self._to_class_scores(scores)
            state = ItemLabels(self.graph, self.method, self.class_mapping, class_scores, scores)
            assert callback
            callback(iteration, state.labels)

        # The labels of declared grades cost several times as much as their scores, so are lazy.
        is_lazy = self.plan.is_rated and not (callback or progress)
        estimates = self.require_scores() if is_lazy else self.get_primary()
        estimates.run = _run_fit(estimates, notify_callback if callback else None, progress)

    def _to_class_scores(self, scores: Any) -> FloatArray | SparseProba:
        if self.plan.class_method or not self.class_mapping:
            return scores
        grade_values = scales.get_scale_values(self.class_ids)
        return self.graph.map_partitions(_compute_grade_proba, scores, grade_values)

    def _flatten_columns(self, arrays: dict[str, Array]) -> Columns:
        """Split each two-dimensional array of a method into a column per class."""
        columns = {}
        for name, values in arrays.items():
            if values.ndim == 1 or not self.class_mapping:
                columns[name] = values
            else:
                pairs = zip(self.classes, self.class_mapping.columns, strict=True)
                columns |= {f"{name}_{label}": values[:, column] for label, column in pairs}
        return columns

    def _extend_worker_columns(self, accuracy_columns: Columns) -> Columns:
        """Add the method's columns and, for numbers that may be ratings, bias and spread."""
        columns = accuracy_columns | self._flatten_columns(self.fit_output.worker_columns)
        if self.score_estimates:
            rater_columns = self.score_estimates.worker_columns
            columns |= {"bias": rater_columns["bias"], "spread": rater_columns["spread"]}
            if "flag" in columns:  # A flag must hold for the labels both as classes and as ratings.
                columns["flag"] = np.where(rater_columns["flag"] == "", "", columns["flag"])
        return columns

    def _export_model(self) -> ModelState:
        """Return the model, including the workers that only the prior has."""
        plan, method = self.plan, self.method
        if not method.supports_prior:
            raise ValueError(
                f"{method.name} has no state to save as a model; "
                f"use one of {methods.format_method_names('supports_prior')}"
            )
        # Parameters keyed by id belong to one batch, and the state already has their effect.
        method = replace(method, **dict.fromkeys(vars(method).keys() & set(PER_ID_PARAMETERS)))
        if (export_state := self.fit_output.state) is None:
            raise ValueError(f"{method.name} has no model before its first worker update")
        ratings = self.score_estimates.state if self.score_estimates and plan.class_method else None
        state, workers = export_state(), self.graph.workers
        model = ModelState(
            method, self.class_ids, self.positive, workers, state, plan.scale, ratings
        )
        return model.add_missing_workers(plan.prior) if plan.prior else model


def _run_fit(
    estimates: Estimates | ScoreEstimates, observe: _Observer | None = None, progress: bool = False
) -> RunOutput:
    with threads.limit_threads(estimates.plan.thread_count):
        return run_method(*estimates.get_method_arguments(), observe, progress)


def _build_class_graph(graph: Graph, classes: ClassMapping, gold: GoldMatches | None) -> Graph:
    graph = graph.map_labels(classes.voted_codes, len(classes.ids))
    if gold is None:
        return graph
    return replace(graph, gold=np.append(classes.gold_codes, -1).astype(np.int32)[gold[0]])


def _build_ratings(
    graph: Graph, voted_values: FloatArray, gold_values: FloatArray, gold: GoldMatches | None
) -> Ratings:
    gold_scores = None if gold is None else np.append(gold_values, np.nan)[gold[0]]
    return Ratings.from_graph(graph, voted_values, gold_scores)


def _compute_grade_proba(graph: Graph, scores: Scores, grade_values: FloatArray) -> FloatArray:
    """Return items × grades probabilities, from a normal density around each item's score."""
    grade_count = len(grade_values)
    memory.require_bytes(24 * graph.n_items * grade_count, f"proba for {grade_count:,} grades")
    min_error = np.diff(np.sort(grade_values)).min(initial=1) / 100
    standard_error = np.fmax(scores.margin / Z_95, min_error)
    z_scores = np.nan_to_num((grade_values - scores.score[:, None]) / standard_error[:, None])
    return softmax(-(z_scores**2) / 2, axis=1)
