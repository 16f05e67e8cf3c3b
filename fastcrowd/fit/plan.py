"""Resolution of a fit's arguments into a `FitPlan`, which threads and Dask both execute."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from fastcrowd import methods
from fastcrowd._runtime import memory, threads
from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd.data import scales
from fastcrowd.data.gold import Gold
from fastcrowd.data.votes import Votes
from fastcrowd.encoding import Ids, encode_labels
from fastcrowd.encoding.ids import report_unmatched
from fastcrowd.encoding.multilabel import to_option_list
from fastcrowd.fit import classes as matching
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.io.options import Scale
from fastcrowd.methods.base import Method, Schedule
from fastcrowd.methods.scores import MAX_DENSE_CLASSES
from fastcrowd.model.state import ModelData, ModelGroup, ModelMismatchError, ModelState
lazy from fastcrowd.fit.evidence import align_evidence
lazy from fastcrowd.methods.auto import AutoWithEvidence

_UNKNOWN_LABEL_NOTE = "votes left out for a label that the model does not know"

type GoldMatches = tuple[IntArray, BoolArray]  # From `Gold.match_items`, for one partition.


@dataclass(frozen=True, eq=False)
class FitInput:
    """The arguments of one question's fit other than its votes. `Result.refit` starts from them."""

    method: Method
    gold: Gold
    prior: ModelData | None = None
    positive: Any = None
    schedule: Schedule | None = None  # Overrides the method's schedule, as in `Model.predict`.


class FitPlan:
    """Everything that is resolved before a method runs on one single-label question.

    The labels of `graph` index `voted_ids`, and `is_ordered` means that their order was declared.
    `scale` stays None unless it is declared or inferred. `method` determines the labels: it is the
    `class_method`, or without one the `score_method`. `classes` is None on the interval scale.
    """

    def __init__(
        self,
        fit_input: FitInput,
        graph: PartitionedGraph,
        voted_ids: Ids,
        scale: Scale | None,
        is_ordered: bool,
    ) -> None:
        gold, prior, positive = fit_input.gold, fit_input.prior, fit_input.positive
        assert not isinstance(prior, ModelGroup)
        self.input, self.prior, self.graph, self.voted_ids = fit_input, prior, graph, voted_ids
        self.scale = scale or (prior.scale if prior else None)
        self.thread_count = threads.get_thread_limit()
        self.notes: dict[str, int] = {}  # The counts of the votes that planning dropped.

        self.method, self.score_method = self._select_methods(is_ordered)
        has_class_method = not self.method.returns_scores
        if has_class_method and voted_ids.is_numeric and not (scale or is_ordered or prior):
            scales.check_are_classes(
                graph, voted_ids
            )  # Text labels were checked when they were encoded.
        if not has_class_method and positive is not None:
            raise ValueError(f"positive= names a class, but {self.method.name} takes ratings")

        if self.score_method:
            self._recode_labels(scales.get_declared_grades(voted_ids))
        if prior and len(prior.class_ids):  # A model of measurements accepts any number.
            self._drop_unknown_labels(prior.class_ids)
            if self.is_rated:
                self._recode_labels(prior.class_ids)
        grades = prior.class_ids if prior else self.voted_ids
        if self.score_method:
            self._resolve_scale_values(grades)
        self.prior_state = prior.select_state(self.method, graph.workers) if prior else None

        self.classes = None
        if self.scale != "interval":
            labels = (
                matching.round_labels(gold.labels, grades) if self.score_method else gold.labels
            )
            self.classes = matching.resolve_classes(
                self.voted_ids, labels, self.method, positive, prior
            )
            self.method = self.method.bind_classes(self.classes.ids)
        self.class_method = self.method if has_class_method else None
        self.gold_matches = _match_gold(self.graph, gold) if gold else None

    @property
    def is_rated(self) -> bool:
        """Whether the labels are ratings, and not merely numbers that may be."""
        return self.scale in scales.RATED_SCALES

    def _select_methods(self, is_ordered: bool) -> tuple[Method, Method | None]:
        """Set `scale`, and return the method for the labels and the one for the scores."""
        method, prior = self.input.method, self.prior
        if method.name == methods.DEFAULT and prior and prior.method.returns_scores:
            method = prior.method
        if method.returns_scores:
            if self.scale == "nominal":
                raise ValueError(
                    f"{method.name} takes ratings, but the scale is nominal; change method or scale"
                )
            if not (prior and len(prior.class_ids)):
                scales.check_ordered(self.voted_ids, is_ordered, method.name)
            self.scale = self.scale or "interval"
            return method, method
        if method.name != methods.DEFAULT:
            self.scale = "nominal"
        elif self.scale is None and prior is None:
            self.scale = scales.infer_scale(self.graph, self.voted_ids)
        classes = prior.class_ids if prior else self.voted_ids
        if not (self.is_rated or (self.scale is None and scales.may_be_grades(classes))):
            return method, None
        score_method = methods.create_method(methods.DEFAULT_FOR_RATINGS)
        has_few_grades = self.scale != "interval" and len(classes) <= scales.MAX_GRADES
        return method if has_few_grades else score_method, score_method

    def _recode_labels(self, ids: Ids) -> None:
        """Make the labels index `ids`, which must include every label that has a vote."""
        if ids is not self.voted_ids:
            codes = matching.find_classes(ids, self.voted_ids.values.tolist()).clip(0)
            self.graph = self.graph.map_graphs(len(ids), Graph.map_labels, codes, len(ids))
            self.voted_ids = ids

    def _drop_unknown_labels(self, model_classes: Ids) -> None:
        is_unknown = matching.find_classes(model_classes, self.voted_ids.values.tolist()) < 0
        if not is_unknown.any():
            return
        counts = self.graph.sum_partitions(Graph.count_class_votes)
        labels = self.voted_ids.values[is_unknown & (counts > 0)].tolist()
        unknown_count = int(counts[is_unknown].sum())
        matching.report_unknown("classes", model_classes, labels, unknown_count, counts.sum())
        self.notes = {_UNKNOWN_LABEL_NOTE: unknown_count} if unknown_count else {}
        self.graph = self.graph.remove_votes(lambda graph: is_unknown[graph.by_item.labels])
        self._recode_labels(self.voted_ids.take(np.flatnonzero(~is_unknown)))

    def _resolve_scale_values(self, grades: Ids) -> None:
        """Set each voted and gold label's value. A class method accepts labels that have none."""
        voted_ids, gold = self.voted_ids, self.input.gold
        self.scale_words = words = grades if scales.to_numbers(grades) is None else Ids(np.empty(0))
        if words is voted_ids or voted_ids.is_numeric:
            self.voted_values = scales.get_scale_values(voted_ids)
        else:
            self.voted_values = matching.to_scale_values(words, voted_ids.values.tolist())
        self.gold_values = matching.to_scale_values(words, gold.labels)
        if self.method.returns_scores:
            matching.check_on_scale("the batch", voted_ids.values, self.voted_values)
        if self.method.returns_scores or len(words):  # A new word would become the highest grade.
            matching.check_on_scale(gold.name, gold.labels, self.gold_values)


def resolve_method(method: str | Method | None, prior: ModelData | None) -> Method:
    return methods.resolve_method(prior.method if prior and method is None else method)


def resolve_input(
    votes: Votes,
    method: str | Method | None = None,
    gold: Any = None,
    prior: ModelData | None = None,
    positive: Any = None,
    schedule: Schedule | None = None,
) -> FitInput:
    """Fill in the defaults: the prior's method, and the gold and positive class of `votes`."""
    prior = prior.select_question(votes.question) if isinstance(prior, ModelGroup) else prior
    method = resolve_method(method, prior)
    if gold is None:
        gold = replace(Gold.from_source(votes.gold), column=votes.gold_column)
    elif not isinstance(gold, Gold):
        gold = votes.parse_gold(gold)
    if method.name not in methods.ANONYMOUS_NAMES:
        votes.require_workers(method.name)
    return FitInput(method, gold, prior, votes.positive if positive is None else positive, schedule)


def plan_votes(votes: Votes, fit_input: FitInput) -> tuple[Votes, FitPlan]:
    """Plan an in-memory fit. Also return the votes with the plan's classes and a prior's scale."""
    plan = FitPlan(fit_input, votes.graph, votes.class_ids, votes.scale, votes.is_ordered)
    assert isinstance(plan.graph, Graph)
    _require_memory(plan, plan.graph)
    if plan.voted_ids is not votes.class_ids:
        votes = votes.replace_graph(plan.graph, plan.voted_ids, plan.notes)
    if plan.prior and plan.scale and plan.is_rated:
        votes = votes.declare_scale(plan.scale)
    if fit_input.method.name == methods.DEFAULT and (votes.item_proba or votes.confidence_table):
        if plan.is_rated or plan.classes is None:
            raise ValueError(
                "item_proba= and confidence= require classes, but the labels are ratings; "
                "if they are class codes, pass scale='nominal'"
            )
        evidence = align_evidence(votes, plan.classes.ids)
        plan.class_method = AutoWithEvidence(**vars(plan.method), evidence=evidence)
    return votes, plan


def plan_options(votes: Votes, fit_input: FitInput) -> tuple[Ids, list[tuple[Votes, FitPlan]]]:
    """Return the options in the votes, the gold or the prior, and `plan_votes` for each."""
    prior = fit_input.prior
    if fit_input.method.returns_scores:
        raise ValueError(f"{fit_input.method.name} requires numbers, not multi-label answers")
    if fit_input.positive is not None:
        raise ValueError("positive= cannot be used with multi-label answers")
    if isinstance(prior, ModelState):
        raise ModelMismatchError(
            "the answers are multi-label, but the model is single-label; fit a new model"
        )
    names = _select_known_options(votes, prior) if prior else votes.classes.tolist()
    names += [name for answer in fit_input.gold.labels for name in to_option_list(answer)]
    option_ids = Ids(prior.classes) if prior else votes.class_ids
    if prior:
        matching.check_gold_known("options", option_ids, names)
    elif not names:
        raise ValueError("no answer selects any option, so there is nothing to aggregate")
    elif unvoted_names := list(compress(names, matching.find_classes(option_ids, names) < 0)):
        option_ids = encode_labels([*option_ids.values.tolist(), *unvoted_names]).ids

    codes, plans = matching.find_classes(option_ids, names), []
    for code, name in enumerate(option_ids.values.tolist()):
        aliases = list(compress(names, codes == code)) or [name]
        gold = fit_input.gold.select_option(aliases)
        option_input = replace(fit_input, gold=gold, prior=prior[name] if prior else None)
        plans.append(plan_votes(votes.binarize_option(aliases[0]), option_input))
    return option_ids, plans


def _select_known_options(votes: Votes, prior: ModelGroup) -> list[Any]:
    """Return the options in the votes, without rare ones that `prior` lacks."""
    is_known = matching.find_classes(Ids(prior.classes), votes.classes.tolist()) >= 0
    if unknown_names := votes.classes[~is_known].tolist():
        graphs = (votes.binarize_option(name).graph for name in unknown_names)
        count = min(sum(int(graph.by_item.labels.sum()) for graph in graphs), votes.n_votes)
        matching.report_unknown("options", Ids(prior.classes), unknown_names, count, votes.n_votes)
    return votes.classes[is_known].tolist()


def _require_memory(plan: FitPlan, graph: Graph) -> None:
    byte_count = plan.method.bytes_per_vote * graph.n_votes
    job = f"{plan.method.name} on {graph.n_votes:,} votes"
    if plan.class_method and plan.classes:
        width = plan.classes.n_labels
        if plan.method.has_sparse_scores:
            width = min(width, MAX_DENSE_CLASSES)
        byte_count += 16 * graph.n_items * width  # One float each for scores and probabilities.
        job += f", {graph.n_items:,} items and {len(plan.classes.ids):,} classes"
    memory.require_bytes(byte_count, job)


def _match_gold(graph: PartitionedGraph, gold: Gold) -> GoldMatches:
    """Match the gold ids once, leaving the matches with their partitions."""
    matches = graph.map_partitions(lambda part: gold.match_items(part.items))
    masks = graph.collect_partitions(lambda _, part_matches: part_matches[1], matches)
    report_unmatched("gold", gold.items, np.any(masks, axis=0))
    return matches
