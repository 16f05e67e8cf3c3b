"""Public data sets of real votes with true labels, cached and verified by checksum.

>>> "rte" in names()
True
"""

import csv
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd
lazy import pooch

from fastcrowd._runtime.errors import check_choice
from fastcrowd.data.votes import Votes
from fastcrowd.graph.build import Repeats

__all__ = ["Dataset", "DownloadError", "fetch", "load", "names"]

# The copies that Li, Rubinstein and Cohn (2019) published, at a fixed commit.
DEFAULT_MIRROR = (
    "https://raw.githubusercontent.com/yuan-li/truth-inference-at-scale/"
    "621789b2d57324d3559dc973b2613d2296d73f55/data"
)


class DownloadError(ValueError):
    """A file could not be downloaded, or has the wrong checksum."""


class Dataset(NamedTuple):
    """Votes, the true labels of some or all of their items, and the citation for them."""

    votes: Votes
    truth: pd.Series
    credit: str


@cache
def _read_sources() -> dict[str, dict[str, str]]:
    lines = files(__name__).joinpath("sources.csv").read_text("utf-8").splitlines()
    return {row["name"]: row for row in csv.DictReader(lines)}


def names() -> list[str]:
    """Return the names of the data sets that `fetch` can download."""
    return list(_read_sources())


def fetch(
    name: str,
    *,
    folder: str | PathLike[str] | None = None,
    mirror: str = DEFAULT_MIRROR,
    repeats: Repeats = "merge",
) -> Dataset:
    """Download a data set that crowd workers labelled, unless it is cached. Cite its ``credit``.

    Parameters
    ----------
    name : str
        One of `names`.
    folder : path, optional
        Where NAME/votes.csv and NAME/truth.csv are stored; by default, the user's cache directory.
        An existing file is downloaded again only if its SHA-256 is wrong.
    mirror : str
        The URL of a copy of the original ``data`` directory.
    repeats : {"merge", "first", "last", "keep"}
        As for `fastcrowd.Votes`.

    Examples
    --------
    >>> votes, truth, credit = fetch("rte")  # doctest: +SKIP
    """
    check_choice("name", name, names())
    source = _read_sources()[name]
    root = Path(pooch.os_cache("fastcrowd") if folder is None else folder).expanduser() / name
    for stem, remote_name in {"votes": "label.csv", "truth": "truth.csv"}.items():
        url = f"{mirror.rstrip('/')}/{source['path']}/{remote_name}"
        try:
            pooch.retrieve(url, f"sha256:{source[f'{stem}_sha256']}", f"{stem}.csv", root)
        except (OSError, ValueError) as error:
            raise DownloadError(
                f"could not fetch {url} ({error}); try another mirror= or folder=, "
                f"or save that file as {root / f'{stem}.csv'}"
            ) from error
    return load(root, repeats=repeats)._replace(credit=source["credit"])


def load(folder: str | PathLike[str], *, repeats: Repeats = "merge") -> Dataset:
    """Load a local data set. The true labels of items with no vote are dropped.

    Parameters
    ----------
    folder : path
        A directory with votes.csv (item, worker, label) and truth.csv (item, truth).
    repeats : {"merge", "first", "last", "keep"}
        As for `fastcrowd.Votes`.
    """
    paths = Path(folder, "votes.csv"), Path(folder, "truth.csv")
    for path in paths:
        if not path.is_file():
            raise ValueError(f"{path} does not exist; folder must contain votes.csv and truth.csv")
    frame, truth_frame = (pd.read_csv(path, keep_default_na=False, na_values="") for path in paths)
    if not {"item", "truth"} <= set(truth_frame.columns):
        raise ValueError(f"{paths[1]} must have the columns item and truth")
    votes, truth = Votes.from_frame(frame, repeats=repeats), truth_frame.set_index("item")["truth"]
    return Dataset(votes, truth[votes.item_ids.find_codes(truth.index) >= 0], "")
