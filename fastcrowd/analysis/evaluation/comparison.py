"""Comparison of methods, with paired bootstrap intervals for their differences."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd._runtime.errors import check_choice, check_count, warn
from fastcrowd._runtime.threads import limit_threads
from fastcrowd.analysis.evaluation import metrics
from fastcrowd.analysis.evaluation.labels import Truth, are_labels, split_truth, wrap_labels
from fastcrowd.analysis.evaluation.metrics import METRICS, RATING_METRICS, ExternalLabels, Tables
from fastcrowd.analysis.groups import Groups, compute_percentile_interval
from fastcrowd.analysis.inputs import Source, get_votes, resolve_source
from fastcrowd.data.gold import Gold
from fastcrowd.data.questions import concatenate_tables, map_questions, split_gold
from fastcrowd.data.votes import Votes
from fastcrowd.fit.aggregation import aggregate
from fastcrowd.fit.result import Result, Results
from fastcrowd.methods import DEFAULT, resolve_method
from fastcrowd.methods.base import Method
from fastcrowd.simulation import Simulation

_N_FOLDS = 5
_SUBSAMPLE_PROPORTION = 0.9
# F1 and recall cost one step per class and resample, so many classes get fewer resamples.
_MAX_CLASSES, _REDUCED_RESAMPLES = 10_000, 400
_CLASS_METHODS, _RATING_METHODS = ("majority", "dawid-skene", DEFAULT), ("mean", "median", DEFAULT)

type Candidate = Any  # A `Method`, a `Result`, `Results`, or labels in any form that `gold=` takes.


def compare(
    votes: object,
    methods: Iterable[object] | Mapping[str, object] | None = None,
    truth: object = None,
    *,
    metric: str | None = None,
    samples: int = 0,
    seed: int = 0,
    threads: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run several methods, and score each on true labels that are held out of its fit.

    Gold that `truth` does not cover is passed to every method. If there is none, a method that
    requires gold is cross-fitted on five folds of `truth`. A method that does not fit in memory is
    omitted, with a warning.

    Parameters
    ----------
    votes : Votes, Result, frame, path, or list of Simulation
        For runs of `simulate`, the metrics are means, and the runs are resampled and tested.
    methods : list or dict of str, Method, Result or labels, optional
        The first is the baseline. A result is refitted, with its prior, only if its gold overlaps
        `truth`. Another tool's labels are in the same form as `truth`. The default is two simple
        methods for the scale, and "auto".
    truth : dict, series, frame or path, optional
        True labels by item id. The default is `votes.gold`.
    metric : str, optional
        The metric whose difference is tested. The default is "accuracy", or "rmse" for ratings.
    samples : int
        If positive, refit on this many random 90% samples of the votes, and add the `z` and `p`
        of de Alfaro et al. (2015). The samples overlap, so `p` is too low.
    seed : int
        The seed of the folds and resamples.
    threads : int, optional
        The maximum number of threads.
    **options
        For a frame or a path, the options of `read_votes`.

    Returns
    -------
    pandas.DataFrame
        A row for each method (and question): `metric`, its `difference` from the baseline with a
        95% interval from `low` to `high`, the other metrics of `evaluate`, and `cross_fitted`.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes, truth = fc.simulate(500, 5, 5, graph="regular", crowd=[0.95, 0.9, 0.6, 0.6, 0.6])
    >>> (compare(votes, ["majority", "em"], truth)["low"] > 0).tolist()
    [False, True]
    """
    candidates = {} if methods is None else _resolve_methods(methods)
    check_choice("metric", metric, (None, *METRICS))
    check_count("seed", seed, 0)
    check_count("samples", samples, 2 if samples else 0)
    rng = np.random.default_rng(seed)
    with limit_threads(threads):
        if isinstance(votes, list | tuple) and all(isinstance(run, Simulation) for run in votes):
            has_labels = any(map(are_labels, candidates.values()))
            if truth is not None or samples or options or has_labels or len(votes) < 2:
                raise ValueError(
                    "simulated runs have their own truth; pass at least two runs, "
                    "without truth=, samples=, labels or reading options"
                )
            trials = [_Trial(run.votes, run.truth, candidates, metric, rng) for run in votes]
            return _compare_runs(trials, rng)
        source = resolve_source(votes, **options)
        if not isinstance(source, Mapping):
            return _compare_items(_Trial(source, truth, candidates, metric, rng), samples, rng)
        truths = split_truth(truth, {name: get_votes(part) for name, part in source.items()})

        def select_question(candidate: Candidate, name: Any) -> Candidate:
            if are_labels(candidate):
                return split_gold(candidate, source)[name]
            return candidate[name] if isinstance(candidate, Results) else candidate

        def compare_question(name: Any) -> pd.DataFrame:
            selected_candidates = {k: select_question(c, name) for k, c in candidates.items()}
            trial = _Trial(source[name], truths[name], selected_candidates, metric, rng)
            return _compare_items(trial, samples, rng)

        return concatenate_tables(map_questions(compare_question, truths))


class _Trial:
    """A comparison on one set of votes. `truth` is held out, and any fit may use `gold`."""

    def __init__(
        self,
        source: Source,
        truth: object,
        candidates: dict[str, Candidate],
        metric: str | None,
        rng: np.random.Generator,
    ) -> None:
        self.votes = votes = get_votes(source)
        gold = source.input.gold if isinstance(source, Result) else Gold.from_source(votes.gold)
        labels = votes.parse_gold((gold or votes.gold) if truth is None else truth, "truth")
        are_ratings = _are_ratings(votes, labels, candidates.values())
        self.truth = Truth.from_source(votes, labels, are_ratings or metric in RATING_METRICS, True)
        has_scores = are_ratings and self.truth.values is not None
        self.metric = metric or ("rmse" if has_scores else "accuracy")
        defaults = _RATING_METHODS if self.metric in RATING_METRICS else _CLASS_METHODS
        self.candidates = dict(candidates or _resolve_methods(defaults))
        for name, candidate in self.candidates.items():
            if isinstance(source, Result) and isinstance(candidate, Method):
                self.candidates[name] = source if candidate == source.input.method else candidate
        gold_items = votes.item_ids.find_codes(gold.items)
        self.gold = gold.drop_rows((gold_items < 0) | np.isin(gold_items, self.truth.items))
        self.folds = rng.permutation(len(self.truth.items)) % _N_FOLDS
        self.groups = Groups.for_bootstrap(len(self.folds), rng)

    def score_candidates(self, votes: Votes) -> dict[str, Tables]:
        """Return each candidate's sums, and remove the candidates that exceed the memory."""
        sums = {}
        for name, candidate in list(self.candidates.items()):
            try:
                sums[name] = self._score_candidate(candidate, votes)
            except MemoryError as error:
                del self.candidates[name]
                if not self.candidates:
                    raise
                warn(f"{name} is omitted from the comparison: {str(error) or 'out of memory'}")
        names = [name for name in METRICS if any(name in part for part in sums.values())]
        if self.metric not in names:
            raise ValueError(
                f"{self.metric} does not apply; choose metric= from {', '.join(names)}"
            )
        return sums

    def is_cross_fitted(self, candidate: Candidate, votes: Votes) -> bool:
        needs_gold = _get_method(candidate).needs_gold
        return needs_gold and not self.gold and not self._is_reusable(candidate, votes)

    def _is_reusable(self, candidate: Candidate, votes: Votes) -> bool:
        """Whether it is a fit of `votes` whose gold does not overlap the truth."""
        is_fitted = isinstance(candidate, Result) and candidate.votes is votes
        return is_fitted and not candidate.is_gold[self.truth.items].any()

    def _score_candidate(self, candidate: Candidate, votes: Votes) -> Tables:
        def fit_candidate(gold: object) -> Result:
            if isinstance(candidate, Method):
                return aggregate(votes, candidate, gold=gold)
            if not isinstance(candidate, Result):
                return wrap_labels(candidate, votes)
            is_reusable = self._is_reusable(candidate, votes)
            return candidate if is_reusable else candidate.refit(votes=votes, gold=gold)

        def score_fold(mask: BoolArray) -> Tables:
            items, codes, labels, *_ = self.truth.select_rows(~mask)
            result = fit_candidate(Gold("gold", votes.items[items], codes, labels).to_dict())
            return self.truth.select_rows(mask).sum_metrics(result, self.groups.select_rows(mask))

        if not self.is_cross_fitted(candidate, votes):
            return self.truth.sum_metrics(fit_candidate(self.gold), self.groups)
        if len(self.folds) < 2:
            name = _get_method(candidate).name
            raise ValueError(f"cross-fitting {name} requires at least 2 items in truth")
        folds = [score_fold(self.folds == fold) for fold in np.unique(self.folds)]
        return {name: sum(fold[name] for fold in folds) for name in folds[0]}


def _get_method(candidate: Candidate) -> Method:
    if isinstance(candidate, Result):
        return candidate.method
    return candidate if isinstance(candidate, Method) else ExternalLabels()


def _are_ratings(votes: Votes, truth: Gold, candidates: Iterable[Candidate]) -> bool:
    """Whether the scale, a rating method or fractional true labels imply ratings."""
    if scale := votes.infer_scale():
        return scale != "nominal"
    if any(_get_method(candidate).returns_scores for candidate in candidates):
        return True
    fractions = [label for label in truth.labels if isinstance(label, float) and label % 1]
    return votes.may_be_grades and bool((votes.class_ids.find_codes(fractions) < 0).any())


def _compare_items(trial: _Trial, samples: int, rng: np.random.Generator) -> pd.DataFrame:
    sums = trial.score_candidates(trial.votes)
    # All methods are scored on the same resamples, so the interval is paired.
    weights = trial.groups.draw_weights(rng)
    if trial.metric in ("f1", "average_recall") and len(trial.votes.classes) > _MAX_CLASSES:
        weights = weights[: 1 + _REDUCED_RESAMPLES]
    resampled = [metrics.compute_metric(part, trial.metric, weights) for part in sums.values()]
    subsamples = (_subsample_votes(trial.votes, rng) for _ in range(samples))
    tables = [_tabulate_metrics(trial.score_candidates(votes)) for votes in subsamples]
    replicates = np.array([table[trial.metric].reindex(sums) for table in tables])
    return _build_table([trial], _tabulate_metrics(sums), np.transpose(resampled), replicates)


def _subsample_votes(votes: Votes, rng: np.random.Generator) -> Votes:
    csr = votes.graph.by_item.select(rng.random(votes.graph.n_votes) < _SUBSAMPLE_PROPORTION)
    return votes.replace_graph(replace(votes.graph, by_item=csr), votes.class_ids)


def _compare_runs(trials: list[_Trial], rng: np.random.Generator) -> pd.DataFrame:
    for trial in trials:  # A method that one run omits is omitted from all.
        trial.candidates = trials[0].candidates
    tables = [_tabulate_metrics(trial.score_candidates(trial.votes)) for trial in trials]
    tables = [table.loc[list(trials[0].candidates)] for table in tables]
    replicates = np.array([table[trials[0].metric] for table in tables])
    groups = Groups.for_bootstrap(len(trials), rng)
    resampled = groups.draw_weights(rng) @ (groups.membership @ replicates) / len(trials)
    return _build_table(trials, sum(tables) / len(trials), resampled, replicates)


def _tabulate_metrics(sums: dict[str, Tables]) -> pd.DataFrame:
    """Return methods × metrics, with NaN where a metric does not apply to a method."""
    return pd.DataFrame(map(metrics.compute_metrics, sums.values()), list(sums)).filter(METRICS)


def _build_table(
    trials: list[_Trial], scores: pd.DataFrame, resampled: FloatArray, replicates: FloatArray
) -> pd.DataFrame:
    """`resampled` and `replicates` have a column of the tested metric for each method."""
    values = scores.pop(trials[0].metric)
    table = values.to_frame().assign(difference=values - values.iloc[0])
    table["low"], table["high"] = compute_percentile_interval(resampled - resampled[:, :1])
    if len(replicates):
        differences = replicates - replicates[:, :1]
        mean, variance = differences.mean(axis=0), differences.var(axis=0, ddof=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            table["z"] = np.where(mean == 0, 0.0, mean / np.sqrt(variance / len(differences)))
        table["p"] = 2 * ndtr(-table["z"].abs())
    table = table.join(scores).assign(n_items=sum(len(trial.folds) for trial in trials))
    candidates = map(trials[0].candidates.get, table.index)
    table["cross_fitted"] = [any(t.is_cross_fitted(c, t.votes) for t in trials) for c in candidates]
    return table.reset_index(names="method")


def _resolve_methods(methods: Any) -> dict[str, Candidate]:
    """Return a candidate for each name to display."""
    is_single = isinstance(methods, str | Results | pd.Series | pd.DataFrame)
    if is_single or not isinstance(methods, Iterable):
        raise TypeError(f"methods must be a list such as ['majority', 'bsp'], not {methods!r}")
    if not isinstance(methods, Mapping):
        specs = list(methods)
        methods = {_get_display_name(spec): spec for spec in specs}
        if len(methods) < len(specs):
            raise ValueError(
                "two methods have the same name; name them in a dict, "
                "such as {'short': BSP(iterations=2), 'long': BSP()}"
            )
    if not methods:
        raise ValueError("there are no methods to compare; pass a list such as ['majority', 'bsp']")
    return {name: _resolve_candidate(spec) for name, spec in methods.items()}


def _resolve_candidate(spec: Any) -> Candidate:
    return spec if isinstance(spec, Result | Results) or are_labels(spec) else resolve_method(spec)


def _get_display_name(spec: Any) -> str:
    if isinstance(spec, Results):
        spec = next(iter(spec.values()))
    if isinstance(spec, Result):
        return spec.input.method.name
    if isinstance(spec, str):
        return spec
    return "labels" if are_labels(spec) else resolve_method(spec).name
