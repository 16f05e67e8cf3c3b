"""The item arrays of a result, decoded from a method's scores."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime import memory, threads
from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, IntArray
from fastcrowd.data.items import Columns
from fastcrowd.data.votes import Votes
from fastcrowd.encoding import Encoded, Ids, combine_columns
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.encoding.multilabel import to_option_list
from fastcrowd.fit.classes import ClassMapping
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Method
from fastcrowd.methods.ratings.base import Scores
from fastcrowd.methods.scores import SparseProba, reorder_columns, select_labels
from fastcrowd.methods.voting.majority import apply_gold


class ItemLabels:
    """The arrays of a `Result` that have a row per item. On a cluster, each partition has its own.

    On the interval scale, `class_mapping` is None. For multi-label `votes`, each array is joined
    from those of `option_results`.
    """

    votes: Votes
    option_results: Sequence[ItemLabels] = ()
    thread_count: int | None = None

    def __init__(
        self,
        graph: Graph,
        method: Method,
        class_mapping: ClassMapping | None,
        class_scores: FloatArray | SparseProba,
        rating_scores: Scores | None = None,
    ) -> None:
        self.graph, self.method, self.class_mapping = graph, method, class_mapping
        self.class_scores, self.rating_scores = class_scores, rating_scores

    @cached_property
    def labels(self) -> Array:
        """Each item's label, or None if it has no vote and no gold."""
        if not self.class_mapping:
            assert self.rating_scores
            return self.rating_scores.score
        if not self.option_results:
            return self.class_mapping.ids.decode(self.codes)
        is_selected = Ids(np.array([False, True]))
        columns = [Encoded(part.codes, is_selected) for part in self.option_results]
        codes, masks = combine_columns(columns)
        names = self.class_mapping.ids.values.tolist()
        answers = (tuple(compress(names, to_option_list(mask))) for mask in masks.values)
        return Ids(to_object_array(answers)).decode(codes)

    @property
    def codes(self) -> IntArray:
        """Each item's label as an index into `classes`, or -1. Not for multi-label votes."""
        return self._selection[0]

    @property
    def tied(self) -> BoolArray:
        """Whether each item's best classes have equal scores."""
        if self.option_results:
            return np.any([part.tied for part in self.option_results], axis=0)
        return self._selection[1] if self.class_mapping else np.zeros_like(self.is_gold)

    @property
    def is_gold(self) -> BoolArray:
        return self.graph.gold >= 0

    @property
    def has_label(self) -> BoolArray:
        """Whether each item has a label, for which it needs a vote or gold."""
        if self.option_results:
            return self.option_results[0].has_label
        return self.codes >= 0 if self.class_mapping else ~np.isnan(self.labels)

    @cached_property
    def confidence(self) -> FloatArray:
        """The probability of each item's label, or NaN if there is none."""
        if self.option_results:
            return np.prod([part.confidence for part in self.option_results], axis=0)
        if not self.has_proba:
            return np.where(self.is_gold, 1.0, np.nan)
        return np.where(self.codes >= 0, self.get_class_proba(self.codes), np.nan)

    @cached_property
    def proba(self) -> FloatArray | None:
        """The items × classes probabilities, or None if the method has none."""
        if not self.class_mapping:
            return None
        if self.option_results:
            tables = [part.proba for part in self.option_results if part.proba is not None]
            return self.votes.join_parts(tables) if tables else None
        graph, columns = self.graph, self.class_mapping.columns
        if isinstance(self.class_scores, SparseProba):
            job = f"proba for {graph.n_items:,} items and {graph.n_classes:,} classes"
            memory.require_bytes(8 * graph.n_items * graph.n_classes, job)
            return apply_gold(self.class_scores.to_dense(), graph.gold)
        with np.errstate(invalid="ignore"):
            if (proba := self.method.compute_proba(self.class_scores)) is None:
                return None
        proba = reorder_columns(proba, columns)
        # The distribution is uniform if an item has no evidence, or if there is only one class.
        proba[np.isnan(proba[:, 0]) | (len(columns) == 1)] = 1 / len(columns)
        return apply_gold(proba, graph.gold)

    @property
    def has_proba(self) -> bool:
        return isinstance(self.class_scores, SparseProba) or self.proba is not None

    @property
    def score(self) -> FloatArray | None:
        """Each item's score if `has_scores`. `score_low` and `score_high` are its 95% interval."""
        return self.rating_scores.score if self.rating_scores else None

    @property
    def score_low(self) -> FloatArray | None:
        return self.rating_scores.low if self.rating_scores else None

    @property
    def score_high(self) -> FloatArray | None:
        return self.rating_scores.high if self.rating_scores else None

    def sparse_labels(self) -> csr_array:
        """Return an items × classes matrix with a 1 for each label or selected option."""
        if self.option_results:
            return self.votes.join_parts([part.sparse_labels() for part in self.option_results])
        return encode_one_hot(self.codes, self.graph.n_classes)

    def sparse_proba(self) -> csr_array:
        """Return `proba`, or `sparse_labels()` if it is None. Unvoted classes may be omitted."""
        if self.option_results:
            return self.votes.join_parts([part.sparse_proba() for part in self.option_results])
        if isinstance(self.class_scores, SparseProba):
            return self.class_scores.to_csr(self.graph)
        return csr_array(self.proba) if self.has_proba else self.sparse_labels()

    def count_labels(self) -> IntArray:
        """Return the number of items with each class or option."""
        if self.option_results:
            return self.votes.join_parts([part.count_labels() for part in self.option_results])
        return np.bincount(self.codes[self.codes >= 0], minlength=self.graph.n_classes)

    def get_class_proba(self, codes: IntArray) -> FloatArray:
        """Return each item's probability of its class in `codes`, without building `proba`."""
        if isinstance(self.class_scores, SparseProba):
            gold = self.graph.gold
            return np.where(gold >= 0, codes == gold, self.class_scores.get_class_proba(codes))
        assert self.proba is not None
        return np.take_along_axis(self.proba, codes[:, None], axis=1)[:, 0]

    def build_columns(
        self, method_columns: Columns, with_gold: bool, with_scores: bool, with_proba: bool
    ) -> Columns:
        """Return the item table's columns from `label` on."""
        votes_column = {"votes": self.graph.by_item.degrees}
        gold_column = {"gold": self.is_gold} if with_gold else {}
        score_names = ("score", "score_low", "score_high") if with_scores else ()
        score_columns = {name: getattr(self, name) for name in score_names}
        if not self.class_mapping:
            return {"label": self.labels} | score_columns | votes_column | gold_column
        class_ids = self.class_mapping.ids
        labels = self.labels if self.option_results else Encoded(self.codes, class_ids)
        columns: Columns = {"label": labels, "confidence": self.confidence} | votes_column
        columns |= {"tied": self.tied} | gold_column | method_columns | score_columns
        if with_proba and self.proba is not None:
            names = (f"proba_{label}" for label in class_ids.values)
            columns.update(zip(names, self.proba.T, strict=True))
        return columns

    @cached_property
    def _selection(self) -> tuple[IntArray, BoolArray]:
        if not self.class_mapping:
            raise ValueError("a result on the interval scale has no classes")
        if self.option_results:
            raise ValueError("a multi-label result has class codes only in result.options")
        scores, columns = self.class_scores, self.class_mapping.columns
        with threads.limit_threads(self.thread_count):
            return select_labels(self.graph, scores, columns, self.method.voter_breaks_ties)


def encode_one_hot(codes: IntArray, width: int) -> csr_array:
    """Return a matrix with a row per code, which is empty for -1."""
    rows = np.flatnonzero(codes >= 0)
    return csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(codes), width))
