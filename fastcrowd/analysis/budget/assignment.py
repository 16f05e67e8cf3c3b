"""The pairs of item and worker on which to spend a budget of votes."""

import heapq
from collections.abc import Iterable
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.errors import check_count, format_values
from fastcrowd._runtime.jit import kernel
from fastcrowd.analysis.budget.gain import estimate_vote_gain, get_posteriors
from fastcrowd.analysis.inputs import check_result, tabulate_items
from fastcrowd.data.votes import Votes
from fastcrowd.encoding import Encoded, Ids, combine_columns, encode_column, recode_column
from fastcrowd.encoding.ids import report_unmatched, to_object_array
from fastcrowd.fit.result import Result
from fastcrowd.io import Options, is_path
from fastcrowd.io.formats.files import find_files, open_tables
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.names import find_best_columns
from fastcrowd.io.normalize.questions import match_ids
from fastcrowd.io.reading import to_paths
from fastcrowd.ranking.result import Ranking

_ACCURACY_PSEUDOCOUNT = 5  # Shrinks a worker's accuracy towards the crowd's.
_MIN_SKILL = 0.01
# An item's next vote has this proportion of the last one's gain, as that one may resolve it.
_REPEAT_DISCOUNT = 0.3
_TRIAL_VOTE_COUNT, _MAX_TRIAL_PROPORTION = 20, 0.1
# A queued gain may be this much too high, which bounds the updates when workers reach capacity.
_MAX_STALE_RATIO = 1.05
_VOTE_DTYPE = np.dtype([("item", np.int64), ("worker", np.int64), ("gain", float)])


def assign_votes(
    result: Result | Ranking,
    budget: int,
    workers: Iterable[object] | None = None,
    candidates: pd.DataFrame | str | PathLike[str] | None = None,
    max_per_worker: int | None = None,
) -> pd.DataFrame:
    """Choose the votes to buy next: the most uncertain items, for the most accurate workers.

    No worker gets an item twice, and gold items get no vote. Up to a tenth of the budget goes to
    workers with fewer than 20 votes, on random items, to measure their accuracy.

    Parameters
    ----------
    result : Result or Ranking
        The return value of `aggregate` for one question, or of `rank_items`.
    budget : int
        The number of votes. There are fewer rows only if no other vote is possible.
    workers : list, optional
        The ids of the available workers, who may be new. The default is all who have voted, or
        with `candidates` all who are in it.
    candidates : frame or path, optional
        The only pairs that may be bought, in the columns item (or those of its key) and worker.
    max_per_worker : int, optional
        The most rows for one worker. By default there is no limit.

    Returns
    -------
    pandas.DataFrame
        The item's key and kept columns, worker, and gain (the expected reduction in Brier score or
        variance), by decreasing gain. A ranking has left and right in place of the item.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 3, 3, 3], list("abcababc"), [0, 0, 0, 0, 1, 1, 1, 1])
    >>> assign_votes(fc.aggregate(votes), budget=1)[["item", "worker"]]
       item worker
    0     2      c
    """
    check_count("budget", budget, 0)
    if max_per_worker is not None:
        check_count("max_per_worker", max_per_worker)
    if isinstance(workers, str) or not isinstance(workers, Iterable | None):
        raise TypeError(f"workers must be a list of worker ids, not {workers!r}")
    available = None if workers is None else encode_column(list(workers)).ids
    if isinstance(result, Ranking):
        if candidates is not None:
            raise ValueError("candidates= lists single items, so it does not apply to a ranking")
        return _assign_comparisons(result, budget, available, max_per_worker)
    check_result(result)
    votes = result.votes
    votes.require_workers("assign_votes")

    pairs = None if candidates is None else _read_candidates(candidates, votes)
    if available is None:
        available = votes.worker_ids if pairs is None else pairs[1].ids
    known_codes = votes.worker_ids.find_codes(match_ids(available.values, votes.worker_ids))
    # New workers have the code -1, and so take the appended value.
    vote_counts = np.append(result.graph.worker_degrees, 0)[known_codes]
    worker_values = np.append(_estimate_worker_values(result), 1)[known_codes]
    item_gains = estimate_vote_gain(result, 0.5)["gain"].clip(1e-12) * ~result.is_gold
    budget = min(budget, votes.n_items * len(available))
    capacity = np.full(len(available), min(max_per_worker or budget, budget))
    cast_votes = _encode_votes(result, known_codes)
    cast_counts = np.bincount(cast_votes[:-1] // len(available), minlength=votes.n_items)
    item_gains[cast_counts == len(available)] = 0
    options = _list_options(votes.n_items, available, worker_values, pairs)
    problem = _Problem(item_gains, worker_values, capacity, cast_votes, *options)
    plan = _assign_with_trials(problem, vote_counts, budget)
    plan = plan[np.argsort(-plan["gain"], kind="stable")]
    columns = {"worker": available.to_pandas(plan["worker"]), "gain": plan["gain"]}
    return tabulate_items(votes, plan["item"], columns)


class _Problem(NamedTuple):
    """A vote's gain is its item's gain times its worker's value. Workers are the available ones."""

    item_gains: FloatArray
    worker_values: FloatArray
    capacity: IntArray
    cast_votes: IntArray  # Sorted keys item × worker count + worker, and then a sentinel.
    starts: IntArray  # An item's workers are `options[start:stop]`, by decreasing value.
    stops: IntArray
    options: IntArray


def _read_candidates(source: object, votes: Votes) -> tuple[IntArray, Encoded]:
    """Return the item codes, with -1 for an unknown item, and the workers."""
    tables = open_tables(find_files(to_paths(source)), Options()) if is_path(source) else []
    if len(tables) > 1:
        raise ValueError(f"candidates must be one table, but {source} has {len(tables)}")
    table = tables[0] if tables else FrameReader(source)
    names = [name for name in votes.item_columns.key if name in table.names]
    if not names or len(names) < len(votes.item_columns.key):
        names = find_best_columns(table.names, "item")[:1]
    worker_names = find_best_columns(table.names, "worker")
    if not names or not worker_names:
        header = format_values(table.names, 20)
        raise ValueError(f"candidates must have the columns item and worker, but has {header}")
    *key_columns, workers = table.encode_columns([*names, worker_names[0]])
    items = combine_columns(key_columns) if len(key_columns) > 1 else key_columns[0]
    item_codes = votes.item_ids.find_codes(match_ids(items.ids.values, votes.item_ids))
    report_unmatched("candidates", items.ids.values, item_codes >= 0)
    return recode_column(items, item_codes), workers


def _estimate_worker_values(result: Result) -> FloatArray:
    """Return the gain from each worker's vote, as a multiple of a typical vote's."""
    vote_counts = result.graph.worker_degrees
    if result.scale != "nominal":
        columns = result.require_scores().worker_columns
        variance = np.square(columns["spread"])
        is_known = variance > 0
        median_variance = np.median(variance[is_known]) if is_known.any() else 1.0
        precision = median_variance / np.where(is_known, variance, median_variance)
        return np.where(columns["flag"] == "", precision, _MIN_SKILL**2)

    def estimate_part_values(part: Result) -> FloatArray:
        csr, chance_accuracy = part.graph.by_item, 1 / max(part.graph.n_classes, 2)
        correct = get_posteriors(part)[csr.rows, csr.labels] if part.graph.n_votes else np.empty(0)
        crowd_accuracy = (correct.sum() + 1) / (len(correct) + 1)
        totals = np.bincount(csr.neighbours, correct, len(vote_counts))
        totals += _ACCURACY_PSEUDOCOUNT * crowd_accuracy
        accuracy = totals / (vote_counts + _ACCURACY_PSEUDOCOUNT)
        # The reduction in Brier score is about proportional to the squared excess over chance.
        crowd_skill = max(crowd_accuracy - chance_accuracy, _MIN_SKILL)
        return np.square((accuracy - chance_accuracy).clip(_MIN_SKILL) / crowd_skill)

    return np.mean([estimate_part_values(part) for part in result.get_parts()], axis=0)


def _list_options(
    n_items: int, available: Ids, values: FloatArray, pairs: tuple[IntArray, Encoded] | None
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the last three fields of `_Problem`."""
    by_value = np.argsort(-values, kind="stable")
    if pairs is None:
        return np.zeros(n_items, np.int64), np.full(n_items, len(values)), by_value
    items, workers = pairs[0], recode_column(pairs[1], available.find_codes(pairs[1].ids.values))
    is_valid = (items >= 0) & (workers >= 0)
    cells = items[is_valid], np.argsort(by_value)[workers[is_valid]]
    table = csr_array((np.ones(is_valid.sum()), cells), (n_items, len(values)))
    indptr = table.indptr.astype(np.int64)
    return indptr[:-1], indptr[1:], by_value[table.indices]


def _encode_votes(result: Result, known_codes: IntArray) -> IntArray:
    """Return `_Problem.cast_votes`. `known_codes` are the available workers' codes, or -1."""
    csr, new_codes = result.votes.answers.by_item, np.full(result.votes.n_workers + 1, -1)
    new_codes[known_codes] = np.arange(len(known_codes))
    workers = new_codes[csr.neighbours]
    keys = np.sort((csr.rows * np.int64(len(known_codes)) + workers)[workers >= 0])
    return np.append(keys[np.diff(keys, prepend=-1) > 0], np.iinfo(np.int64).max)


def _assign_with_trials(problem: _Problem, vote_counts: IntArray, budget: int) -> Array:
    """Spend part of the budget on the workers with the fewest votes, and the rest by gain."""
    item_gains, worker_values, capacity, cast_votes, *options = problem
    trial_budget = int(_MAX_TRIAL_PROPORTION * budget)
    deficits = np.minimum((_TRIAL_VOTE_COUNT - vote_counts).clip(0), capacity)
    order = np.argsort(vote_counts, kind="stable")
    # A few workers get a full trial, since a vote or two from each would measure nobody.
    deficits[order[np.cumsum(deficits[order]) - deficits[order] >= trial_budget]] = 0
    # Disputed items cannot show who is correct, so the trial items are random.
    priorities = np.random.default_rng(0).uniform(0.5, 1, len(item_gains)) * (item_gains > 0)
    trial_problem = _Problem(priorities, np.ones(len(capacity)), deficits, cast_votes, *options)
    trials = _assign_by_gain(trial_problem, trial_budget)
    items, workers = trials["item"], trials["worker"]
    trials["gain"] = item_gains[items] * worker_values[workers]

    remainder = problem._replace(
        item_gains=item_gains * _REPEAT_DISCOUNT ** np.bincount(items, minlength=len(item_gains)),
        capacity=capacity - np.bincount(workers, minlength=len(capacity)),
        cast_votes=np.sort(np.append(cast_votes, items * len(capacity) + workers), kind="stable"),
    )
    return np.append(trials, _assign_by_gain(remainder, budget - len(trials)))


def _assign_by_gain(problem: _Problem, budget: int) -> Array:
    """Return records of `_VOTE_DTYPE`. It modifies the problem's `item_gains` and `capacity`."""
    budget = min(budget, int(problem.capacity.sum()), int((problem.stops - problem.starts).sum()))
    if not len(plan := np.empty(budget, _VOTE_DTYPE)):
        return plan
    max_value = problem.worker_values[problem.capacity > 0].max()
    return plan[: _pop_best_votes(problem._replace(starts=problem.starts.copy()), max_value, plan)]


@kernel
def _pop_best_votes(problem: _Problem, max_value: float, plan: Array) -> int:
    """Fill `plan` greedily and return the count. Gains only fall, so a current one is the best."""
    item_gains, worker_values, capacity, cast_votes, starts, stops, options = problem
    heap = [(-gain * max_value, item) for item, gain in enumerate(item_gains) if gain > 0]
    heapq.heapify(heap)
    count = first_open = 0
    while heap and count < len(plan):
        negated_gain, item = heapq.heappop(heap)
        # Where all items share one list, this skips its leading full workers only once.
        while first_open < len(options) and capacity[options[first_open]] == 0:
            first_open += 1
        for index in range(max(starts[item], first_open), stops[item]):
            worker = options[index]
            key = item * len(capacity) + worker
            if capacity[worker] == 0 or cast_votes[np.searchsorted(cast_votes, key)] == key:
                continue
            gain, starts[item] = item_gains[item] * worker_values[worker], index
            if gain * _MAX_STALE_RATIO >= -negated_gain:
                plan[count]["item"], plan[count]["worker"], plan[count]["gain"] = item, worker, gain
                count += 1
                capacity[worker] -= 1
                starts[item] += 1
                item_gains[item] *= _REPEAT_DISCOUNT
            heapq.heappush(heap, (-item_gains[item] * worker_values[worker], item))
            break
    return count


def _assign_comparisons(
    ranking: Ranking, budget: int, available: Ids | None, max_per_worker: int | None
) -> pd.DataFrame:
    """Assign pairs round-robin to the unflagged workers, by decreasing reliability."""
    pairs = ranking.select_pairs(max(budget, 1)).head(budget)
    if available is None and max_per_worker is None:
        return pairs
    workers = to_object_array([]) if available is None else available.values
    if ranking.has_workers or available is None:
        table = ranking.worker_table()
        workers = table["worker"].to_numpy() if available is None else workers
        codes = Ids(table["worker"].to_numpy()).find_codes(workers)
        reliability = np.append(table["reliability"].where(table["flag"] == "", 0), 1)[codes]
        usable_count = np.count_nonzero(reliability > 0) or len(workers)
        workers = workers[np.argsort(-reliability, kind="stable")[:usable_count]]
    pairs = pairs.head(len(workers) * (max_per_worker or budget))
    pairs.insert(2, "worker", np.resize(workers, len(pairs)))
    return pairs
