"""`Votes`: the user's rows, encoded once as a graph on which any method can run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, overload

import numpy as np
lazy import pandas as pd
lazy from scipy import sparse

from fastcrowd import io
from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd._runtime.errors import check_choice, format_values, warn
from fastcrowd.data import scales
from fastcrowd.data.gold import Gold
from fastcrowd.data.graphs import VoteGraphs
from fastcrowd.data.items import ItemColumns
from fastcrowd.data.questions import check_gold_found, map_questions, split_gold, split_positive
from fastcrowd.encoding import Encoded, Ids, encode_column
from fastcrowd.encoding.ids import to_canonical_text, to_object_array
from fastcrowd.graph import REPEATS, Graph, Repeats
from fastcrowd.graph.csr import CSR
from fastcrowd.graph.ratings import Ratings
from fastcrowd.io.answers import Question
from fastcrowd.io.gold import GoldQuery
from fastcrowd.io.normalize.labels import extend_classes
from fastcrowd.io.normalize.questions import normalize_question
from fastcrowd.io.options import Scale

# The values of `label=` for which a reader returns a dict of `Votes` by question.
type MultiQuestionSelector = list[Any] | Literal["*"]

_MIN_REPEATS_TO_WARN = 11


class MissingWorkersError(ValueError):
    """An operation needs worker ids, and the votes have none.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.aggregate(fc.Votes([1], None, [0]), "bsp")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    MissingWorkersError: bsp requires worker ids, ...
    """


class Origin(NamedTuple):
    """A reader's table, reduced to one question, from which `Votes` take their metadata."""

    table: io.Answers
    item_columns: ItemColumns
    gold_query: GoldQuery


class ItemProba(NamedTuple):
    """A classifier's probabilities, as `labels` × the rows of `items`."""

    items: Encoded
    labels: list[str]
    values: FloatArray


class Votes(VoteGraphs):
    """The labels that workers gave to items, encoded once for any number of fits.

    Parameters
    ----------
    items, workers, labels : array-like
        One value per vote. A missing label is no vote, and a list, tuple or set is a multi-label
        answer. If `workers` is None, all votes belong to one anonymous worker.
    repeats : {"merge", "first", "last", "keep"}
        How to count a worker's repeated votes on an item. "merge" counts the most frequent label
        once and an even split not at all; scores use the mean.
    positive : label, optional
        The positive one of two classes. By default, the later in sorted order.
    gold : dict, Series, DataFrame or path, optional
        The known labels of some items.
    classes : list, optional
        The valid labels, in order. Any other label is no vote.
    scale : {"nominal", "ordinal", "interval"}, optional
        The scale of the labels.
    origin : Origin, optional
        The source of the metadata. Only the readers pass it.

    Attributes
    ----------
    gold : dict
        The known labels by item id, read from the column `gold_column` if that is not empty.
    gold_authors : list of tuple
        Pairs of an item and the worker whose vote an export marks as its true label.
    scale : str or None
        The scale declared by `scale=`, an ordered categorical or a platform.
    worker_seconds : ndarray or None
        Each worker's median time per answer, if the export has times.
    notes : dict
        The counts of dropped, merged and normalized votes.
    source, files, question, wording
        The columns or platform that were read, the paths, and the question's name and text.

    Examples
    --------
    >>> votes = Votes([1, 1, 1, 2], ["w1", "w2", "w2", "w1"], ["cat", "dog", "dog", "dog"])
    >>> votes.n_votes, votes.classes.tolist(), votes.notes
    (3, ['cat', 'dog'], {'repeated votes merged': 1})
    """

    source = question = wording = ""
    files: tuple[str, ...] = ()
    worker_seconds: FloatArray | None = None
    # The evidence beside the votes, which only the default method uses.
    confidence_table: io.Answers | None = None
    item_proba: ItemProba | None = None

    def __init__(
        self,
        items: Any,
        workers: Any,
        labels: Any,
        *,
        repeats: Repeats = "merge",
        positive: Any = None,
        gold: Any = None,
        classes: Any = None,
        scale: Scale | None = None,
        origin: Origin | None = None,
    ) -> None:
        check_choice("repeats", repeats, REPEATS)
        options = io.Options(classes=classes, scale=scale)
        super().__init__(items, workers, labels, repeats, options)
        self.positive = positive
        self.item_columns = origin.item_columns if origin else ItemColumns(self.item_ids)
        self._gold_query = origin.gold_query if origin else GoldQuery(options)
        question = self._copy_metadata(origin.table) if origin else None
        embedded_gold = question if gold is None else None
        parsed_gold = self.parse_gold(dict(embedded_gold.gold) if embedded_gold else gold)
        self.gold = parsed_gold.to_dict()
        self.gold_column = embedded_gold.gold_column if embedded_gold else parsed_gold.column
        self.gold_authors = embedded_gold.gold_authors if embedded_gold else []

    @overload
    @staticmethod
    def from_frame(
        frame: object, *, label: MultiQuestionSelector, **options: Any
    ) -> dict[str, Votes]: ...
    @overload
    @staticmethod
    def from_frame(frame: object, **options: Any) -> Votes: ...
    @staticmethod
    def from_frame(frame: object, **options: Any) -> Votes | dict[str, Votes]:
        """Read votes from an in-memory table. Ids and labels keep their types.

        Parameters
        ----------
        frame : table
            A pandas, polars or Arrow table, or a list of dicts.
        **options
            The options of `read_votes`.

        Returns
        -------
        Votes or dict of Votes
            A dict by question if `label` is a list or "*".

        Examples
        --------
        >>> Votes.from_frame([{"task": 1, "who": "w1", "label": 0}], worker="who").n_workers
        1
        """
        return load_votes(io.from_frame, frame, **options)

    @staticmethod
    def from_wide(table: object, **options: Any) -> Votes:
        """Read votes from a table with a row per item and a column per worker.

        Parameters
        ----------
        table : DataFrame or matrix
            A blank, None or NaN is no vote. Without an item column, the item ids are the index of
            a pandas frame, or else the row numbers from 0.
        **options
            The options of `read_votes`.

        Returns
        -------
        Votes

        Examples
        --------
        >>> votes = Votes.from_wide([["cat", "cat", None], ["dog", "?", "dog"]], abstain="?")
        >>> votes.n_votes, votes.items.tolist(), votes.workers.tolist()
        (4, [0, 1], [0, 1, 2])
        """
        return load_votes(io.from_wide, table, **options)  # type: ignore[return-value]

    @property
    def items(self) -> Array:
        """The sorted item ids. Ids such as "img2" and "img10" sort by their numbers."""
        return self.item_ids.values

    @property
    def workers(self) -> Array:
        """The worker ids, sorted like the item ids."""
        return self.worker_ids.values

    @property
    def classes(self) -> Array:
        """The distinct labels, sorted or in their declared order."""
        return self.class_ids.values

    @property
    def n_votes(self) -> int:
        return self.answers.n_votes + self._averaged_count

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @property
    def n_workers(self) -> int:
        return len(self.worker_ids)

    @property
    def may_be_grades(self) -> bool:
        """Whether the labels are a few numbers, which may be ratings or class codes."""
        return not self.is_multilabel and scales.may_be_grades(self.class_ids)

    @property
    def graph(self) -> Graph:
        """The votes as integer codes. Multi-label votes raise `ValueError`."""
        if self.is_multilabel:
            raise ValueError(
                "this operation requires one label per answer, but the answers are multi-label; "
                "select an option with votes.option(name)"
            )
        return self.answers

    def option(self, name: Any) -> Votes:
        """Select one option of multi-label votes.

        Parameters
        ----------
        name : label
            The option.

        Returns
        -------
        Votes
            Votes and gold whose label is True if the answer includes the option.

        Examples
        --------
        >>> votes = Votes([1, 1], ["w1", "w2"], [("red", "round"), ("red",)])
        >>> votes.option("round").to_frame()["label"].tolist()
        [True, False]
        """
        if not self.is_multilabel:
            raise ValueError("option() requires multi-label votes, but each answer has one label")
        gold = Gold.from_source(self.gold).select_option([name])
        if self.class_ids.find_codes([name])[0] < 0 and not gold.codes.any():
            options = format_values(self.classes.tolist(), 20)
            raise ValueError(f"there is no option {name!r} among {options}")
        return self.binarize_option(name)._replace(gold=gold.to_dict())

    def to_frame(self) -> pd.DataFrame:
        """Return the counted votes as a frame of item, worker (if there are ids) and label."""
        if self._averaged_count:
            ratings = Ratings.from_graph(self.graph, scales.get_scale_values(self.class_ids))
            csr, labels = ratings.by_item, ratings.values
        else:
            csr = self.graph.by_item
            labels = self.class_ids.to_pandas(csr.labels.astype(np.int64))
        columns = {"item": self.item_ids.to_pandas(csr.rows)}
        if self.has_workers:
            columns["worker"] = self.worker_ids.to_pandas(csr.neighbours.astype(np.int64))
        return pd.DataFrame(columns | {"label": labels})

    def require_workers(self, operation: str) -> None:
        """Raise `MissingWorkersError`, naming `operation`, if the votes have no worker ids."""
        if not self.has_workers:
            raise MissingWorkersError(f"{operation} requires worker ids, but the votes have none")

    def parse_gold(self, source: Any, name: str = "gold") -> Gold:
        """Parse known labels in any supported form, and normalize them to these classes."""
        key, items = tuple(self.item_columns.key), self.item_columns.ids
        query = self._gold_query._replace(key=key, items=items, classes=self.class_ids)
        gold = Gold.from_source(source, name, query)
        return gold.normalize_labels(self.class_ids, self.is_multilabel, query.options)

    def attach_item_proba(self, item_proba: ItemProba) -> Votes:
        """Return a copy with these probabilities, and with any item that only they have."""
        ids, votes = item_proba.items.ids, self._replace(item_proba=item_proba)
        if not len(new_ids := ids.values[self.item_ids.find_codes(ids.values) < 0]):
            return votes
        if self.item_ids.is_plain and not self.item_ids.is_numeric:
            new_ids = to_object_array(map(to_canonical_text, new_ids))
        parts = [self.item_columns, ItemColumns(encode_column(new_ids).ids)]
        columns, (indices, _) = ItemColumns.merge_parts(parts)
        csr, shape = self.graph.by_item, (len(columns.ids), self.n_workers)
        csr = CSR.from_coo(indices[csr.rows], csr.neighbours, csr.labels, shape, csr.shift)
        graph = Graph.from_csr(csr, self.graph.n_classes, columns.ids, self.worker_ids)
        return votes._replace(answers=graph, item_ids=columns.ids, item_columns=columns)

    def binarize_option(self, name: Any) -> Votes:
        """Return `option(name)` without gold. An unknown option has only False votes."""
        assert self._option_graphs is not None
        (code,) = self.class_ids.find_codes([name])
        graph = self._option_graphs[code] if code >= 0 else replace(self.answers, n_classes=2)
        votes = self.replace_graph(graph, Ids(np.array([False, True])))
        return votes._replace(gold={}, positive=None, scale="nominal", _option_graphs=None)

    def get_parts(self) -> list[Votes]:
        """Return the binary votes of each option if these are multi-label, or else `[self]`."""
        return list(map(self.binarize_option, self.classes)) if self.is_multilabel else [self]

    def join_parts[Table: (Array, sparse.csr_array)](self, tables: list[Table]) -> Table:
        """Join the parts' tables on their last axis, the classes. An option is its class True."""
        if not self.is_multilabel:
            return tables[0]
        if isinstance(tables[0], np.ndarray):
            return np.stack([table[..., 1] for table in tables], axis=-1)
        return sparse.hstack([table[:, [1]] for table in tables], format="csr")

    def drop_gold(self) -> Votes:
        """Return a copy without the gold, and without the votes that an export marks as gold."""
        votes = self._replace(gold={}, gold_column="", gold_authors=[])
        if not self.gold_authors:
            return votes
        answers, *option_graphs = (
            graph.remove_votes(Graph.is_cast_by, self.gold_authors)
            for graph in [self.answers, *(self._option_graphs or [])]
        )
        return votes._replace(answers=answers, _option_graphs=self._option_graphs and option_graphs)

    def _copy_metadata(self, table: io.Answers) -> Question:
        """Copy the metadata of a table that has one question, and return that question."""
        ((self.question, question),) = table.questions.items()
        self.source, self.files, self.wording = table.source, table.files, question.wording
        self.notes = dict(table.notes + question.notes) | self.notes
        self.confidence_table = None if table.confidence is None else table
        if table.seconds is not None and (workers := table.workers):
            medians = pd.Series(table.seconds, dtype=float).groupby(workers.codes).median()
            self.worker_seconds = medians.reindex(workers.ids.find_codes(self.workers)).to_numpy()
        return question

    def __repr__(self) -> str:
        label_kind = "options" if self.is_multilabel else "classes"
        if self.infer_scale() == "interval":
            label_kind = "values"
        workers = (
            f" by {self.n_workers:,} workers" if self.has_workers else ", with no worker named"
        )
        lines = [
            f"{self.n_votes:,} votes on {self.n_items:,} items{workers}",
            f"{label_kind}: {format_values(self.classes[:11].tolist(), 10)}",
        ]
        if self.gold:
            column = f", from the column {self.gold_column!r}" if self.gold_column else ""
            lines.append(f"gold items: {len(self.gold):,}{column}")
        lines += [f"{note}: {count:,}" for note, count in self.notes.items()]
        return "\n  ".join(lines)


def load_votes(
    reader: Callable[[Any, io.Options], io.Answers],
    source: object,
    /,
    gold: Any = None,
    positive: Any = None,
    **reader_options: Any,
) -> Votes | dict[str, Votes]:
    """Read `source` once, and construct the `Votes` of each question."""
    options = io.Options.from_keywords(reader_options)
    answers = reader(source, options)
    item_columns, names = ItemColumns.from_answers(answers), list(answers.questions)
    if options.confidence is not None and (answers.confidence is None or len(names) > 1):
        raise ValueError(
            "confidence= requires a plain table with one question and one vote in each row"
        )

    def build_votes(name: str, gold: Any, positive: Any = None) -> Votes:
        question_options = options.select_question(name, names)
        table = normalize_question(answers, name, question_options)
        if options.is_multi_question:
            question_options = replace(question_options, label=name)
        gold_query = GoldQuery(question_options, question=name if len(names) > 1 else None)
        question, classes = table.questions[name], question_options.classes
        if classes is None and question.classes:  # The file's class list may be incomplete.
            classes = extend_classes(question.classes, question.values)
        votes = Votes(
            table.items,
            table.workers,
            question.values,
            repeats=reader_options.get("repeats") or "merge",
            positive=positive,
            gold=gold,
            classes=classes,
            scale=question_options.scale or question.scale,
            origin=Origin(table, item_columns, gold_query),
        )
        repeat_count = votes.notes.get("repeated votes merged", 0)
        if options.item is None and repeat_count >= max(votes.n_votes + 1, _MIN_REPEATS_TO_WARN):
            warn(
                f"most votes repeat a worker's vote on the same item ({votes.source}); "
                "if another column identifies the items, name it with item="
            )
        return votes

    if len(names) == 1 and not options.is_multi_question:
        return build_votes(names[0], gold, positive)
    gold_by_name = split_gold(gold, names)
    questions = map_questions(lambda name: build_votes(name, gold_by_name[name]), names)
    check_gold_found(gold, (votes.gold for votes in questions.values()), names)
    positives = split_positive(positive, questions)
    return {name: votes._replace(positive=positives[name]) for name, votes in questions.items()}
