"""The aggregation methods, by name. Each module is imported on first use."""

from dataclasses import fields
from importlib import import_module
from typing import Any

lazy from fastcrowd.methods.base import Method

DEFAULT = "auto"
DEFAULT_FOR_RATINGS = "bias-precision"  # "auto" runs it wherever the labels are ratings.

# One coin with the prior Beta(2, 1), as in Liu, Peng and Ihler (2012).
_LIU_PRIOR: dict[str, Any] = {"one_coin": True, "smoothing": 2.0}

# name: (module, class, the parameters that a preset fixes)
_METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "auto": ("auto", "Auto", {}),
    "majority": ("voting.majority", "Majority", {}),
    "weighted-majority": ("voting.weighted", "WeightedMajority", {}),
    "dawid-skene": ("confusion.dawid_skene", "DawidSkene", {}),
    "em": ("confusion.dawid_skene", "DawidSkene", {"one_coin": True, "estimate": "mode"}),
    "amf": ("confusion.dawid_skene", "DawidSkene", _LIU_PRIOR | {"estimate": "mean"}),
    "mean-field": ("confusion.dawid_skene", "DawidSkene", _LIU_PRIOR | {"estimate": "variational"}),
    "ebcc": ("confusion.ebcc", "EBCC", {}),
    "bwa": ("voting.bwa", "BWA", {}),
    "glad": ("confusion.glad", "GLAD", {}),
    "mace": ("confusion.mace", "MACE", {}),
    "distractor": ("confusion.distractor", "Distractor", {}),
    "mmsr": ("voting.mmsr", "MMSR", {}),
    "clubs": ("clubs", "CLUBS", {}),
    "kos": ("message_passing.kos", "KOS", {}),
    "harmonic": ("message_passing.harmonic", "Harmonic", {}),
    "bsp": ("message_passing.bsp", "BSP", {}),
    "bp": ("message_passing.bp", "BP", {}),
    "bias-precision": ("ratings.bias_precision", "BiasPrecision", {}),
    "mean": ("ratings.averages", "Mean", {}),
    "median": ("ratings.averages", "Median", {}),
}
NAMES = tuple(_METHODS)
# These methods are valid when all votes belong to one anonymous worker.
ANONYMOUS_NAMES = ("auto", "majority", "dawid-skene", "bias-precision", "mean", "median")
CLASS_NAMES = tuple(name for name in NAMES if not _METHODS[name][0].startswith("ratings."))


def _import_class(name: str) -> type[Method]:
    module, class_name, _ = _METHODS[name]
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def create_method(name: str, /, **parameters: Any) -> Method:
    """Create the method with this name and these parameters."""
    key = name.strip().lower().replace("_", "-")
    if key not in _METHODS:
        raise ValueError(f"there is no method {name!r}; choose from {', '.join(NAMES)}")
    method_class = _import_class(key)
    valid_names = [field.name for field in fields(method_class)]
    if unknown_names := [parameter for parameter in parameters if parameter not in valid_names]:
        description = ", ".join(valid_names) or "none"
        raise TypeError(f"{key} has no parameter {unknown_names[0]!r}; it takes {description}")
    return method_class(**(_METHODS[key][2] | parameters))


def resolve_method(method: str | Method | None) -> Method:
    """Return a method instance for a name, an instance, or None for the default."""
    if method is None or isinstance(method, str):
        return create_method(DEFAULT if method is None else method)
    if not isinstance(method, Method):
        raise TypeError(
            f"method must be a name such as 'bsp' or an instance such as BSP(), not {method!r}"
        )
    return method


def format_method_names(trait: str, value: bool = True, among: tuple[str, ...] = NAMES) -> str:
    """Format the names of the methods whose class attribute `trait` equals `value`."""
    return ", ".join(name for name in among if getattr(_import_class(name), trait) == value)
