"""The canonical form of text that people type: labels, options, questions and ids."""

import re
import unicodedata
from collections.abc import Callable, Mapping

_PADDING = "\0\u200b\ufeff" + "".join(filter(str.isspace, map(chr, range(0x3001))))
# An ellipsis and a lone period are kept. NUL ends a text, so that one call can process many.
_FINAL_PERIOD = re.compile(r"[.。](?<=[^.\s\0].)(?=\0|$)")


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(_PADDING))


def compute_text_key(text: str) -> str:
    """Return the key of all texts that differ only in case, width, spacing or a final period."""
    words = unicodedata.normalize("NFKC", text.strip(_PADDING)).casefold().split()
    return _FINAL_PERIOD.sub("", " ".join(words))


def select_variants[T](counts: Mapping[T, int], compute_key: Callable[[T], str]) -> dict[T, T]:
    """Map each value in `counts` to the most frequent one with its key, or else the plainest."""

    def compute_rank(value: T) -> tuple[int, bool, bool, str]:
        text = str(value)
        return counts[value], text.isascii(), not text.endswith("."), text

    value_by_key = {compute_key(value): value for value in sorted(counts, key=compute_rank)}
    return {value: value_by_key[compute_key(value)] for value in counts}
