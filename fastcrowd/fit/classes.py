"""The classes of a fit, and the matching of other labels to classes and scale values."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fastcrowd import methods
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.data import scales
from fastcrowd.encoding import Ids, encode_labels
from fastcrowd.encoding.columns import check_class_count
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.io.normalize.labels import compute_label_key
from fastcrowd.methods.base import Method
from fastcrowd.model.state import ModelMismatchError, ModelState

_MAX_UNKNOWN_PROPORTION = 0.1


class ClassMapping(NamedTuple):
    """The result's classes, which gold or a prior model may extend beyond the voted labels.

    `voted_codes` and `gold_codes` give the class of each distinct voted and gold label. `columns`
    gives each class's code among the method's `n_labels`: a binary method's positive class is 1.
    """

    ids: Ids
    voted_codes: IntArray
    gold_codes: IntArray
    columns: IntArray
    n_labels: int
    positive: Any


def resolve_classes(
    voted: Ids, gold_labels: list[Any], method: Method, positive: Any, prior: ModelState | None
) -> ClassMapping:
    """Use the prior's classes, which must include all of `voted`, or else the votes' and gold's."""
    check_class_count(voted)
    ids = prior.class_ids if prior else voted
    if prior:
        positive = _resolve_positive(prior, positive)
        check_gold_known("classes", ids, gold_labels)
    elif unvoted_labels := list(compress(gold_labels, ids.find_codes(gold_labels) < 0)):
        warn(
            f"gold has labels that no vote has ({format_values(unvoted_labels)}); "
            f"they are added to the classes {format_values(voted.values.tolist())}"
        )
        ids = encode_labels([*voted.values.tolist(), *unvoted_labels]).ids
    voted_codes = np.arange(len(ids)) if ids is voted else find_classes(ids, voted.values.tolist())
    gold_codes = find_classes(ids, gold_labels) if gold_labels else np.empty(0, np.int64)

    positive_code = len(ids) - 1 if positive is None else find_positive_code(ids, positive)
    columns, n_labels = np.arange(len(ids)), len(ids)
    if method.two_classes_only:
        if len(ids) > 2:
            raise ValueError(
                f"{method.name} takes two classes, but there are {len(ids)} "
                f"({format_values(ids.values.tolist())}); use one of "
                f"{methods.format_method_names('two_classes_only', False, methods.CLASS_NAMES)}"
            )
        columns, n_labels = (columns == positive_code).astype(np.int64), 2
    return ClassMapping(ids, voted_codes, gold_codes, columns, n_labels, positive)


def find_classes(classes: Ids, labels: list[Any]) -> IntArray:
    """Return each label's class code, or -1. "Cat" matches "cat" if that match is unique."""
    codes = classes.find_codes(labels)
    if (codes < 0).any():
        code_by_key: dict[str, int] = {}
        for code, key in enumerate(map(compute_label_key, classes.values.tolist())):
            code_by_key[key] = -1 if key in code_by_key else code
        for index in np.flatnonzero(codes < 0).tolist():
            codes[index] = code_by_key.get(compute_label_key(labels[index]), -1)
    return codes


def _resolve_positive(prior: ModelState, positive: Any) -> object:
    """Return the positive class. A binary method's saved state is valid only for the saved one."""
    if positive is None:
        return prior.positive
    saved_positive = prior.classes.tolist()[-1] if prior.positive is None else prior.positive
    code = find_positive_code(prior.class_ids, positive)
    if (
        code != find_positive_code(prior.class_ids, saved_positive)
        and prior.method.two_classes_only
    ):
        raise ModelMismatchError(
            f"the model's positive class is {saved_positive!r}; omit positive={positive!r}"
        )
    return positive


def find_positive_code(classes: Ids, positive: Any) -> int:
    """Return the code of the class `positive`, or -1 if the only class is the negative one."""
    (code,) = classes.find_codes([positive])
    if len(classes) > 2 or (code < 0 and len(classes) == 2):
        raise ValueError(
            f"positive={positive!r} must name one of two classes, "
            f"but the classes are {format_values(classes.values.tolist())}"
        )
    return int(code)


def check_gold_known(kind: str, model_ids: Ids, gold_labels: list[Any]) -> None:
    """Raise if a gold label is not among the model's classes or options, as `kind` calls them."""
    if unknown := dict.fromkeys(compress(gold_labels, find_classes(model_ids, gold_labels) < 0)):
        raise ModelMismatchError(
            f"the model has the {kind} {format_values(model_ids.values.tolist())}, not "
            f"{format_values(unknown)}, which is in the gold; fit a new model on all the votes"
        )


def report_unknown(kind: str, known: Ids, unknown: list[Any], count: int, total_count: int) -> None:
    """Warn of a few votes for labels that a model lacks. Raise on many, as the task has changed."""
    message = (
        f"the model has the {kind} {format_values(known.values.tolist())}, not "
        f"{format_values(unknown)}, which is in {count:,} of the {total_count:,} votes"
    )
    if count == total_count or count > max(_MAX_UNKNOWN_PROPORTION * total_count, 1):
        raise ModelMismatchError(f"{message}; fit a new model on all the votes")
    if count:
        warn(f"{message}; those labels are dropped")


def to_scale_values(scale: Ids, labels: list[Any]) -> FloatArray:
    """Return each label's value on a scale of words or numbers, or NaN. A number is its own."""
    values = np.full(len(labels), np.nan)
    if scales.to_numbers(scale) is None:
        values = np.append(scales.get_scale_values(scale), np.nan)[find_classes(scale, labels)]
    unmatched_indices = np.flatnonzero(np.isnan(values)).tolist()
    values[unmatched_indices] = [scales.to_number(labels[index]) for index in unmatched_indices]
    return np.where(np.isfinite(values), values, np.nan)


def check_on_scale(name: str, labels: Sequence[Any] | np.ndarray, values: FloatArray) -> None:
    if len(invalid_indices := np.flatnonzero(np.isnan(values))):
        examples = format_values([labels[index] for index in invalid_indices[:6]])
        raise ValueError(f"{name} has labels that are not on the scale of the ratings ({examples})")


def round_labels(labels: list[Any], grades: Ids) -> list[Any]:
    """Replace each fraction between two numeric grades by the nearer grade."""
    if not labels or scales.to_numbers(grades) is None:
        return labels
    grade_values, values = scales.get_scale_values(grades), to_scale_values(grades, labels)
    is_between = (values > grade_values.min()) & (values < grade_values.max()) & (values % 1 != 0)
    order = np.argsort(grade_values)
    midpoints = (grade_values[order][1:] + grade_values[order][:-1]) / 2
    nearest_grades = grades.values[order[np.searchsorted(midpoints, values)]].tolist()
    return np.where(is_between, to_object_array(nearest_grades), to_object_array(labels)).tolist()
