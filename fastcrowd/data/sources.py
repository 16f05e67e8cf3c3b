"""Conversion of paths and frames to `Votes`."""

from collections.abc import Mapping
from typing import Any, overload

from fastcrowd import io
from fastcrowd.data.votes import MultiQuestionSelector, Votes, load_votes


@overload
def read_votes(
    paths: object, *, label: MultiQuestionSelector, **options: Any
) -> dict[str, Votes]: ...
@overload
def read_votes(paths: object, **options: Any) -> Votes: ...
def read_votes(paths: object, **options: Any) -> Votes | dict[str, Votes]:
    """Read votes from tables or from the exports of a labelling platform.

    A column name may be a pattern such as "rater*", or a dotted path into JSON. Omitted options
    are inferred from the file.

    Parameters
    ----------
    paths : path or list of paths
        Files, directories, zip archives, or "-" for standard input.
    item : str, list or False, optional
        The column of item ids, several that form a compound key, or False for the row number.
    worker : str or False, optional
        The column of worker ids, or False if there is none.
    label : str or list, optional
        The label column, or an export's question. A list, or "*" for all, reads several questions.
    keep : str or list, optional
        Columns to copy to the item table, such as the text.
    worker_columns, item_columns : str or list, optional
        The workers' columns in a table with a row per item, or the items' with a row per worker.
    class_columns : str or list, optional
        The classes' columns: one-hot if the rows have a worker id, and otherwise vote counts.
    worker_per_file : bool, default False
        Whether each file or sheet has the votes of one worker, whose id is its name.
    gold, classes, scale, repeats, positive : optional
        As for `Votes`. `gold` replaces the file's known labels, and False ignores them.
    gold_column : str, optional
        The column of known labels.
    confidence : str, optional
        The column with the probability that each vote is correct, as its worker states it.
    abstain, exclude_workers : value or list, optional
        Labels, such as "Not sure", and workers whose votes are dropped.
    tick_separator : str, optional
        The separator between the options of a multi-label answer in one cell, such as "|".
    fold_labels : bool, default True
        Whether to merge labels such as Cat and cat, or 1 and 1.0, and to reject such ids.
    format : str, optional
        "long", "wide", a platform or a file type.
    header : bool, optional
        Whether the first row is a header. Without one, columns are numbered from 0.
    sheet : str or list, optional
        The sheet of a workbook, or a list or pattern of several.
    encoding : str, optional
        The text encoding, if it is neither UTF-8 nor UTF-16 with a byte-order mark.

    Returns
    -------
    Votes or dict of Votes
        A dict by question if `label` is a list or "*".

    Examples
    --------
    >>> read_votes("examples/votes.csv").classes.tolist()
    ['cat', 'dog']
    """
    return load_votes(io.read, paths, **options)


def to_votes(
    source: Any, default_label: list[str] | None = None, /, **options: Any
) -> Votes | Mapping[str, Votes]:
    """Read a frame or paths. `Votes`, or a dict of them by question, are returned unchanged."""
    if is_votes(source):
        if options:
            raise TypeError(
                f"there is no option {next(iter(options))!r} for an existing Votes object; "
                "pass a method's parameters to its constructor, as in BSP(iterations=20)"
            )
        return source
    if options.get("label") is None:
        options["label"] = default_label
    paths = source if isinstance(source, list | tuple) else [source]
    reader = io.read if paths and all(map(io.is_path, paths)) else io.from_frame
    return load_votes(reader, source, **options)


def is_votes(source: object) -> bool:
    """Return whether `source` is `Votes`, or a non-empty mapping of them."""
    parts = source.values() if isinstance(source, Mapping) and source else [source]
    return all(isinstance(part, Votes) for part in parts)
