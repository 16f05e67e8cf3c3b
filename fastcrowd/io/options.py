"""The options that every reader takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, Literal, get_args

from fastcrowd._runtime.errors import check_choice, check_flag, format_values

Scale = Literal["nominal", "ordinal", "interval"]
SCALES = get_args(Scale)
COLUMN_LAYOUTS = ("worker_columns", "item_columns", "class_columns")
_DEFAULT_HINT = "see help(read_votes); a method takes its own parameters, as in BSP(iterations=20)"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The reading options. `fastcrowd.read_votes` documents each one."""

    item: Any = None
    worker: Any = None
    label: Any = None
    keep: Any = None
    worker_columns: Any = None
    item_columns: Any = None
    class_columns: Any = None
    worker_per_file: bool = False
    gold_column: Any = None
    confidence: Any = None
    classes: Any = None
    scale: Any = None
    abstain: Any = None
    exclude_workers: Any = None
    tick_separator: str | None = None
    fold_labels: bool = True
    format: str | None = None
    header: bool | None = None
    sheet: Any = None
    encoding: str | None = None
    repeats: str | None = None  # An explicit value overrules the check of the item key.

    def __post_init__(self) -> None:
        for name in ("fold_labels", "worker_per_file"):
            check_flag(name, getattr(self, name))
        check_flag("header", True if self.header is None else self.header)
        for scale in self.scale.values() if isinstance(self.scale, Mapping) else [self.scale]:
            check_choice("scale", scale, (None, *SCALES))
        for name in ("item", "label", "classes"):
            if getattr(self, name) is not None and not as_list(getattr(self, name)):
                raise ValueError(f"{name}= is an empty list; add a value, or omit the option")
        if len(layouts := [name for name in COLUMN_LAYOUTS if getattr(self, name) is not None]) > 1:
            raise ValueError(f"{'= and '.join(layouts)}= are different layouts; pass only one")
        if self.worker_per_file and (self.worker is not None or self.is_wide):
            raise ValueError("worker_per_file=True takes workers from file names, not from columns")
        if self.is_wide and self.has_worker_column:
            raise ValueError("a wide table has no worker= column; use worker_columns=")
        if self.class_columns is not None and self.label is not None:
            raise ValueError("class_columns= contain the labels, so omit label=")
        if self.item_columns is not None and self.item is not None:
            raise ValueError("the headings of item_columns= are the items, so omit item=")

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Options:
        """Build the options from a caller's keyword arguments, and reject unknown names."""
        valid_names = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in valid_names:
                matches = get_close_matches(name, valid_names, 1)
                hint = f"did you mean {matches[0]}=?" if matches else _DEFAULT_HINT
                raise TypeError(f"there is no option {name!r} for reading votes; {hint}")
        return cls(**keywords)

    def select_question(self, name: str, questions: Collection[str]) -> Options:
        """Replace each option that is a dict by question with its entry for `name`."""
        overrides: dict[str, Any] = {}
        for option in ("classes", "scale", "abstain"):
            if isinstance(by_question := getattr(self, option), Mapping):
                if unmatched_keys := [key for key in by_question if key not in questions]:
                    raise ValueError(
                        f"{option}= names {format_values(unmatched_keys)}; "
                        f"the questions are {format_values(questions, 20)}"
                    )
                overrides[option] = by_question.get(name)
        return replace(self, **overrides)

    @property
    def has_column_layout(self) -> bool:
        """Whether the options declare a column for each worker, item or class."""
        return self.is_wide or any(getattr(self, name) is not None for name in COLUMN_LAYOUTS)

    @property
    def has_worker_column(self) -> bool:
        return self.worker is not None and self.worker is not False

    @property
    def is_wide(self) -> bool:
        return self.format == "wide" or self.worker_columns is not None

    @property
    def is_multi_question(self) -> bool:
        """Whether the caller expects a mapping by question, even if only one is found."""
        return self.label == "*" if isinstance(self.label, str) else isinstance(self.label, list)

    @property
    def has_label_wildcard(self) -> bool:
        return as_list(self.label) == ["*"]

    @property
    def attribute_columns(self) -> list[Any]:
        """The selectors of the columns that describe items: `keep` and `gold_column`."""
        return list(dict.fromkeys(as_list(self.keep) + as_list(self.gold_column)))

    @property
    def abstentions(self) -> list[Any]:
        return as_list(self.abstain)


def as_list(value: Any) -> list[Any]:
    """Convert an option that takes None, one value or several to a list.

    >>> as_list(None), as_list("text"), as_list(range(2))
    ([], ['text'], [0, 1])
    """
    if value is None:
        return []
    if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
        return [value]
    return value.tolist() if hasattr(value, "tolist") else list(value)
