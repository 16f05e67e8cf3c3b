"""Validation of the parameter types that several methods share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import check_number
from fastcrowd.encoding import Ids

Beta = tuple[float, float]
type Betas = Mapping[Any, Beta] | Sequence[Beta] | FloatArray

MIN_SHAPE, MAX_SHAPE = 1e-3, 1e9  # The range of α and β in which BSP's moments are tested.


def define_parameter(default: Any, check: Callable[..., None], *limits: Any) -> Any:
    """Return a field of a `Method`, which is validated by `check(name, value, *limits)`."""
    return field(default=default, metadata={"check": check, "limits": limits})


def check_beta(name: str, prior: Any, min_shape: float = MIN_SHAPE) -> None:
    if np.shape(prior) != (2,):
        raise TypeError(f"{name} must be a pair (alpha, beta), not {prior!r}")
    for shape in prior:
        check_number(f"each number in {name}", shape, min_shape, MAX_SHAPE)


def check_betas(name: str, priors: Any, min_shape: float = MIN_SHAPE) -> None:
    if priors is not None and not isinstance(priors, Mapping | tuple):
        raise TypeError(f"{name} must be a dict or an array of pairs (alpha, beta), not {priors!r}")
    for prior in priors.values() if isinstance(priors, Mapping) else priors or ():
        check_beta(name, prior, min_shape)


def check_values(name: str, by_id: Any, minimum: float, maximum: float) -> None:
    """Check a parameter that has a number for each id."""
    if not (hasattr(by_id, "items") or isinstance(by_id, tuple)):
        raise TypeError(f"{name} must be a dict of numbers by id, not {type(by_id).__name__}")
    values = np.asarray(list(by_id.values()) if isinstance(by_id, Mapping) else by_id)
    if values.dtype.kind in "iuf" and values.shape == (len(by_id),) and len(values):
        values = np.array([values.min(), values.max()])
    for value in values.tolist():
        check_number(f"each value in {name}", value, minimum, maximum)


def resolve_class_prior(class_prior: Any, classes: Ids) -> FloatArray:
    """Convert a mapping by class, or a sequence, to an array in the order of the class codes."""
    proportions = class_prior
    if hasattr(class_prior, "items"):
        proportions = classes.build_table("class_prior", class_prior, 0.0)
    if len(proportions) != len(classes) or not all(proportions):
        raise ValueError(f"class_prior requires a proportion for each of {classes.values.tolist()}")
    return np.asarray(proportions, np.float64)
