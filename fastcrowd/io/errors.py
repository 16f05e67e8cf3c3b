"""Errors of reading that a caller may handle."""

from collections.abc import Iterable
from typing import Any

type LayoutCandidate = dict[str, Any]  # The options to add to those of the caller.


class AmbiguousLayoutError(ValueError):
    """The input has several possible readings. `readings` lists the options that select each."""

    def __init__(self, cause: str, readings: Iterable[LayoutCandidate] = ()) -> None:
        super().__init__(cause)
        self.readings = list(readings)


class DecodingError(ValueError):
    """A file is not valid text in the requested or the default encoding."""


class CorruptFileError(ValueError):
    """A file is truncated or malformed."""
