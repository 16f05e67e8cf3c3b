"""Execution of a `FitPlan` on the partitions of a Dask frame."""

from functools import cached_property
from os import PathLike
from typing import Any, cast

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import get_client

from fastcrowd import io, methods
from fastcrowd._runtime.arrays import FloatArray
from fastcrowd.data.gold import Gold
from fastcrowd.data.items import ItemColumns
from fastcrowd.fit.distributed.graph import ClusterGraph, RemoteValue
from fastcrowd.fit.distributed.partition import partition_frame
from fastcrowd.fit.estimates import Estimates
from fastcrowd.fit.labels import ItemLabels
from fastcrowd.fit.plan import FitInput, FitPlan, resolve_method
from fastcrowd.fit.result import Model, Models
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Method
from fastcrowd.methods.voting.weighted import count_agreements


def aggregate_on_cluster(
    frame: Any,
    thread_count: int,
    progress: bool,
    options: dict[str, Any],
    method: Method | None,
    gold: Any,
    prior: Model | Models | None,
    positive: Any,
) -> ClusterResult:
    """Fit on the current `dask.distributed` client, with `thread_count` threads per task."""
    if isinstance(prior, Models):
        raise ValueError("a Dask frame has one question; pass one model, as in prior=model[name]")
    method, gold = resolve_method(method, prior), Gold.from_source(gold)
    if not method.runs_on_cluster:
        raise ValueError(
            f"{method.name} cannot run on a Dask frame; use one of "
            f"{methods.format_method_names('runs_on_cluster')}, or compute the frame first"
        )
    if getattr(method, "item_priors", None):
        raise ValueError("item_priors cannot be used with a Dask frame; use item_prior or gold")
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "a Dask frame requires a cluster; start a dask.distributed.Client, "
            "or compute the frame first"
        ) from None

    graph, voted_ids, declared, notes = partition_frame(client, frame, thread_count, **options)
    gold = gold.normalize_labels(voted_ids, False, io.Options())
    fit_input = FitInput(method, gold, prior, positive)
    plan = FitPlan(fit_input, graph, voted_ids, declared.scale, declared.classes is not None)
    return ClusterResult(plan, notes | plan.notes, progress)


class ClusterResult(Estimates):
    """The result for a Dask frame. It has the attributes of `Result` that are not item arrays.

    Attributes
    ----------
    notes : dict
        The counts of dropped, merged and normalized votes.
    """

    def __init__(self, plan: FitPlan, notes: dict[str, int], progress: bool) -> None:
        super().__init__(plan)
        self._graph, self.notes = cast(ClusterGraph, self.graph), notes
        self._execute_plan(None, progress)
        cast(RemoteValue, self.class_scores).is_mutable = False

    @cached_property
    def model(self) -> Model:
        """The fitted state of the workers and classes, for use on a later batch."""
        return Model(**vars(self._export_model()))

    def save(self, path: str | PathLike[str]) -> None:
        """Write `model` to `path`, from which `fastcrowd.load` reads it."""
        self.model.save(path)

    def item_table(self, proba: bool = False) -> dd.DataFrame:
        """Return `Result.item_table` as a Dask frame, which stays on the cluster."""
        # All partitions need the same schema, so each uses what any one of them requires.
        has_gold, has_unlabelled = np.any(self._graph.collect_partitions(_inspect_items), axis=0)
        method, classes, method_columns = (
            self.method,
            self.class_mapping,
            self.fit_output.item_columns,
        )
        names = list(method_columns)

        def build_table(graph: Graph, class_scores: Any, scores: Any, *arrays: Any) -> pd.DataFrame:
            labels = ItemLabels(graph, method, classes, class_scores, scores)
            extra_columns = dict(zip(names, arrays, strict=True))
            columns = labels.build_columns(extra_columns, has_gold, scores is not None, proba)
            if classes and has_unlabelled:  # The extra missing code selects the nullable dtype.
                columns["label"] = classes.ids.to_pandas(np.append(labels.codes, -1))[:-1]
            return pd.DataFrame(ItemColumns(graph.items).prepend_to(columns))

        arguments = self.class_scores, self.rating_scores, *method_columns.values()
        parts = self._graph.submit_tasks(build_table, *arguments)
        meta = self._graph.client.submit(pd.DataFrame.head, parts[0], 0, pure=False).result()
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(parts, meta=meta)

    def worker_table(self) -> pd.DataFrame:
        """Return `Result.worker_table`, with `accuracy` as the plain agreement with the labels."""
        columns = {"worker": self._graph.workers.to_pandas()}
        if self.plan.is_rated:
            columns["votes"] = self.require_scores().ratings.worker_degrees
            return pd.DataFrame(columns | self.require_scores().worker_columns)
        columns["votes"] = self._graph.worker_degrees
        arguments = self.method, self.class_mapping, self.class_scores
        match_counts = self._graph.sum_partitions(_count_matches, *arguments)
        with np.errstate(invalid="ignore"):
            columns["accuracy"] = match_counts / columns["votes"]
        return pd.DataFrame(self._extend_worker_columns(columns))

    def __repr__(self) -> str:
        graph = self._graph
        return (
            f"{self.method.name} on {graph.worker_degrees.sum():,} votes by {graph.n_workers:,} "
            f"workers in {len(graph.parts)} partitions; item_table() is a Dask frame"
        )


def _inspect_items(graph: Graph) -> tuple[bool, bool]:
    """Return whether any item has gold, and whether any has no label."""
    is_gold = graph.gold >= 0
    return bool(is_gold.any()), bool((~is_gold & (graph.by_item.degrees == 0)).any())


def _count_matches(graph: Graph, *label_arguments: Any) -> FloatArray:
    return count_agreements(graph, ItemLabels(graph, *label_arguments).codes)[0]
