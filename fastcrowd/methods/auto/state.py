"""What `Auto` saves for the next batch. docs/models.md describes each array."""

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd.methods.auto.constants import MAX_CANDIDATES
from fastcrowd.methods.auto.correction import FIRST_INTERCEPT, N_SLOPES, Correction
from fastcrowd.methods.auto.entries import Entries, to_matrix
from fastcrowd.methods.auto.model import ModelState
from fastcrowd.methods.auto.statistics import JobSums
from fastcrowd.methods.base import FittedState
from fastcrowd.methods.state import MAX_STATE_VALUE, ArraySpec, StateLayout

type AutoState = tuple[ModelState, JobSums, Correction]

_MAX_COEFFICIENT = 1e3
_SIGNED_SUMS = "x", "xy"


def get_state_layout(n_classes: int) -> StateLayout:
    bounds, max_sum = (-_MAX_COEFFICIENT, _MAX_COEFFICIENT), MAX_STATE_VALUE**2
    min_sums = tuple(-max_sum if name in _SIGNED_SUMS else 0 for name in JobSums._fields)
    shared = {
        "crowd_record": ArraySpec((2,), 0),
        "label_counts": ArraySpec((n_classes,), 0),
        "class_counts": ArraySpec((n_classes,), 0),
        "job_sums": ArraySpec((len(min_sums),), min_sums, max_sum),
        "gold_classes": ArraySpec((MAX_CANDIDATES,), -1, n_classes - 1, np.int64),
        "gold_slopes": ArraySpec((N_SLOPES,), *bounds),
        "gold_intercepts": ArraySpec((n_classes,), *bounds),
        "gold_class_map": ArraySpec((MAX_CANDIDATES, MAX_CANDIDATES), *bounds),
        "gold_confidence_range": ArraySpec((2,), 0, 2),
    }
    by_worker = {
        "counts": ArraySpec((n_classes**2,), 0, block_length=1),
        "record": ArraySpec((2,), 0),
        "gold_weight": ArraySpec((), *bounds),
    }
    return StateLayout(shared, by_worker)


def pack_state(state: AutoState, entries: Entries, counts: FloatArray) -> FittedState:
    model, sums, correction = state
    padding, n_classes = (0, MAX_CANDIDATES - len(correction.classes)), len(model.label_counts)
    bounds = N_SLOPES, FIRST_INTERCEPT, FIRST_INTERCEPT + n_classes
    slopes, class_map, intercepts, worker_weights = np.split(correction.coefficients, bounds)
    shared = {
        "crowd_record": model.crowd_record,
        "label_counts": model.label_counts,
        "class_counts": model.class_counts,
        "job_sums": np.array(sums),
        "gold_classes": np.pad(correction.classes, padding, constant_values=-1),
        "gold_slopes": slopes,
        "gold_intercepts": intercepts,
        "gold_class_map": class_map.reshape(MAX_CANDIDATES, -1),
        "gold_confidence_range": correction.confidence_range,
    }
    by_worker = {
        "counts": to_matrix(entries, counts, n_classes),
        "record": model.record,
        "gold_weight": worker_weights,
    }
    return FittedState(shared, by_worker)


def unpack_state(state: FittedState) -> AutoState:
    arrays = state.shared | state.by_worker
    model = ModelState(**{name: arrays[name] for name in ModelState._fields})
    classes, indices = np.unique(arrays["gold_classes"], return_index=True)
    indices = np.sort(indices[classes >= 0])
    padding = 0, MAX_CANDIDATES - len(indices)
    class_map = np.pad(arrays["gold_class_map"][np.ix_(indices, indices)], padding).ravel()
    parts = arrays["gold_slopes"], class_map, arrays["gold_intercepts"], arrays["gold_weight"]
    classes, confidence_range = arrays["gold_classes"][indices], arrays["gold_confidence_range"]
    correction = Correction(classes, np.concatenate(parts), confidence_range)
    return model, JobSums(*arrays["job_sums"]), correction
