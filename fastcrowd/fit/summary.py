"""The text and HTML representations of a result. They never start a second method's fit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
lazy from html import escape

import numpy as np
lazy import pandas as pd

from fastcrowd._runtime.arrays import Array, BoolArray, IntArray
from fastcrowd._runtime.formatting import format_count, truncate_value
from fastcrowd.fit.labels import ItemLabels
from fastcrowd.fit.plan import FitPlan
from fastcrowd.graph import Graph
from fastcrowd.methods.driver import RunOutput
from fastcrowd.methods.scores import Scores

_MAX_LISTED_CLASSES, _PREVIEW_ROWS = 6, 5
_CONFIDENCE_THRESHOLD = 0.95
_MAX_SAMPLED_VOTES = 200_000  # Enough to estimate agreement within a fraction of a point.
_UNDECLARED_SCALE = 'not declared, so labels are classes; if they are ratings, pass scale="ordinal"'
_REVIEW_HINT = "run `review` for 30 items, have an expert label them, and pass them as gold"

type _TableBuilder = Callable[[], pd.DataFrame]  # As an alias, it does not import pandas.


class Summary(NamedTuple):
    """A headline, named lines of text, and a nested summary for each of several questions."""

    headline: str
    facts: dict[str, str]
    parts: tuple[Summary, ...] = ()
    build_preview: _TableBuilder | None = None  # The rows that only HTML shows.

    def __str__(self) -> str:
        lines = [self.headline, *(f"{name}: {value}" for name, value in self.facts.items())]
        for part in self.parts:
            lines += str(part).split("\n")
        return "\n  ".join(lines)

    def to_html(self) -> str:
        rows = "".join(
            f'<tr><th style="text-align:left">{escape(name)}</th>'
            f'<td style="text-align:left">{escape(value)}</td></tr>'
            for name, value in self.facts.items()
        )
        preview = self.build_preview().to_html(index=False) if self.build_preview else ""
        # The CSS classes stop a notebook from rendering dollar signs in labels as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<strong>{escape(self.headline)}</strong><table>{rows}</table>{preview}"
            f"{''.join(part.to_html() for part in self.parts)}</div>"
        )


def summarize_fit(labels: ItemLabels, plan: FitPlan, run: RunOutput, prefix: str = "") -> Summary:
    votes, graph, is_gold = labels.votes, labels.graph, labels.is_gold
    facts = {"scale": str(plan.scale)} if plan.is_rated else {}
    if labels.class_mapping:
        facts |= _describe_labels(labels, labels.class_mapping.ids.values)
        facts |= {} if labels.option_results else _describe_agreement(graph, labels.codes)
    elif not (votes.scale or plan.prior or plan.input.method.returns_scores):
        facts["scale"] += '; if the numbers are codes, pass scale="nominal"'
    if plan.is_rated and labels.rating_scores:
        facts |= _describe_scores(labels.rating_scores, is_gold)
    elif plan.score_method:
        facts["scale"] = _UNDECLARED_SCALE

    masks = {
        "tied": labels.tied,
        "gold": is_gold,
        "no vote": (graph.by_item.degrees == 0) & ~is_gold,
    }
    facts |= {name: format_count(mask.sum(), "item") for name, mask in masks.items() if mask.any()}
    if plan.input.gold.column and "gold" in facts:
        facts["gold"] += f", from the column {plan.input.gold.column!r}"
    if hasattr(plan.method, "iterations") and not plan.input.schedule:
        status = "converged" if run.converged else "not converged"
        if plan.method.iterations is None and not plan.method.get_schedule(graph).stop_early:
            status = "on the method's own schedule"
        facts["iterations"] = f"{run.iterations:,}, {status}"
    if not is_gold.any() and not plan.input.schedule:
        facts["next step"] = _REVIEW_HINT

    size = f"{format_count(votes.n_items, 'item')}, from {format_count(votes.n_votes, 'vote')}"
    workers = (
        f"by {format_count(votes.n_workers, 'worker')}" if votes.has_workers else "with no worker"
    )
    headline = f"{prefix}{plan.method.name}: {size} {workers}"
    return Summary(headline, facts, (), partial(_build_preview, labels, plan.is_rated))


def _build_preview(labels: ItemLabels, with_scores: bool) -> pd.DataFrame:
    columns = labels.build_columns({}, with_gold=False, with_scores=with_scores, with_proba=False)
    columns = labels.votes.item_columns.prepend_to(columns)
    return pd.DataFrame({name: column[:_PREVIEW_ROWS] for name, column in columns.items()})


def _describe_labels(labels: ItemLabels, classes: Array) -> dict[str, str]:
    counts, confidence, is_gold = labels.count_labels(), labels.confidence, labels.is_gold
    entries = [
        f"{truncate_value(classes[code])} ({counts[code] / len(is_gold):.1%})"
        for code in np.argsort(-counts, kind="stable")[:_MAX_LISTED_CLASSES]
    ]
    if len(counts) > len(entries):
        entries.append(f"and {len(counts) - len(entries):,} more")
    facts = {"labels": ", ".join(entries)}
    if len(confidence := confidence[~is_gold & ~np.isnan(confidence)]):
        count = format_count((confidence < _CONFIDENCE_THRESHOLD).sum(), "item")
        median = np.median(confidence)
        facts["confidence"] = f"median {median:.2f}; {count} under {_CONFIDENCE_THRESHOLD}"
    return facts


def _describe_agreement(graph: Graph, codes: IntArray) -> dict[str, str]:
    """Describe how many votes match the label, on items with several votes and no gold."""
    csr = graph.by_item
    positions = np.linspace(0, graph.n_votes - 1, min(graph.n_votes, _MAX_SAMPLED_VOTES))
    edge_indices = positions.round().astype(csr.indptr.dtype)
    items = np.searchsorted(csr.indptr, edge_indices, side="right") - 1
    matches = (csr.edges[edge_indices] & ((1 << csr.shift) - 1)) == codes[items]
    matches = matches[(csr.degrees[items] > 1) & (graph.gold[items] < 0)]
    if not len(matches):
        return {}
    return {"agreement with the crowd": f"{matches.mean():.0%} of votes match their item's label"}


def _describe_scores(scores: Scores, is_gold: BoolArray) -> dict[str, str]:
    rows = ~is_gold & ~np.isnan(scores.score)
    if not rows.any():
        return {}
    minimum, median, maximum = map(_format_number, np.quantile(scores.score[rows], [0, 0.5, 1]))
    line = f"median {median}, from {minimum} to {maximum}"
    if not np.isnan(margin := np.median(scores.margin[rows])):
        line += f"; a typical 95% interval is ±{_format_number(margin)}"
    return {"scores": line}


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"
