"""Fitted states of older model formats, in the form that today's methods take."""

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd.methods.auto.constants import MAX_CANDIDATES
from fastcrowd.methods.auto.statistics import JobSums
from fastcrowd.methods.base import FittedState
from fastcrowd.methods.state import MAX_STATE_VALUE, ArraySpec, StateLayout

_LEVEL_COUNTS = "level_counts0", "level_counts1", "level_counts2"
_MAX_MATRIX_CLASSES = 16  # With more, format 3 held a skill in place of each confusion matrix.
_RESIDUAL_SCALE = 20.0  # Formats 1 and 2 divided their sums of residuals by this.
_TYPICAL_DISSENT = 0.01  # The older formats do not hold it.


def migrate_state(version: int, method: str, state: FittedState, n_classes: int) -> FittedState:
    """Convert a state of format `version`. Only `Auto`'s has changed, in formats 3 and 4."""
    if version >= 4 or method != "auto":
        return state
    shared_state, by_worker = state
    n_workers = by_worker["skill" if version == 3 else "counts"].shape[0]
    layout = _get_layout_3(n_classes) if version == 3 else _get_layout_2(n_classes)
    layout.check(shared_state, by_worker, n_workers)

    counts = by_worker.get("counts", csr_array((n_workers, n_classes**2)))
    counts.data = counts.data.clip(0)
    class_counts = shared_state["class_counts" if version == 3 else "items"].clip(0)
    if "counts" in by_worker:
        entries = counts.tocoo()
        labels, classes = np.divmod(entries.col, n_classes)
        cells = 2 * entries.row + (labels != classes)
        record = np.bincount(cells, entries.data, 2 * n_workers).reshape(-1, 2).astype(float)
        label_counts = np.bincount(labels, entries.data, n_classes).astype(float)
    else:  # A worker either knew the class, or guessed.
        known_counts, checked_counts = by_worker["skill"].T
        error_counts = (checked_counts - known_counts).clip(0) * (1 - 1 / n_classes)
        record = np.column_stack([checked_counts - error_counts, error_counts])
        label_counts = class_counts * max(checked_counts.sum() / max(class_counts.sum(), 1), 1)

    if version == 3:
        residual_sums = shared_state["dependence"]
    else:
        x, y, xx = shared_state["residuals"] * _RESIDUAL_SCALE
        residual_sums = np.array([x, max(y, 0), max(xx, 0) * _RESIDUAL_SCALE, 0, 0])
    return FittedState(
        {
            "crowd_record": record.sum(axis=0),
            "label_counts": label_counts,
            "class_counts": class_counts,
            "job_sums": np.array(_estimate_job_sums(residual_sums, class_counts.sum(), record)),
            "gold_classes": np.full(MAX_CANDIDATES, -1, np.int64),
            "gold_slopes": np.append(shared_state.get("gold_slope", 0.0), [0.0, 0.0]),
            "gold_intercepts": shared_state.get("gold_intercepts", np.zeros(n_classes)),
            "gold_class_map": np.zeros((MAX_CANDIDATES, MAX_CANDIDATES)),
            "gold_confidence_range": np.array([1.0, 2.0]),
        },
        {
            "counts": counts,
            "record": record,
            "gold_weight": by_worker.get("gold_weight", np.zeros(n_workers)),
        },
    )


def _estimate_job_sums(residual_sums: FloatArray, n_items: float, record: FloatArray) -> JobSums:
    degrees = record.sum(axis=1)
    n_votes = degrees.sum()
    deviations = record[:, 0] - degrees * record[:, 0].sum() / (n_votes + 1)
    return JobSums(*residual_sums)._replace(
        n_items=n_items,
        total_dissent=_TYPICAL_DISSENT * n_items,
        inverse_degrees=n_items * min(n_items / (n_votes + 1), 1),
        n_votes=n_votes,
        n_candidates=n_items + record[:, 1].sum() / 2,  # A typical value too.
        worker_proportions=np.square(degrees).sum() / (n_votes + 1),
        accuracy_deviations=(np.square(deviations) / (degrees + 1)).sum(),
    )


def _get_layout_2(n_classes: int) -> StateLayout:
    """The arrays of formats 1 and 2."""
    shared_state = {
        "residuals": ArraySpec((3,), -MAX_STATE_VALUE),
        "gold_fit": ArraySpec((36,), -MAX_STATE_VALUE),
        "item_pairs": ArraySpec((2,)),
        "worker_pairs": ArraySpec((2,)),
        "label_uses": ArraySpec((n_classes,)),
        "choice": ArraySpec((1,), 0, 2, np.int64),
    }
    for prefix, width in ("", n_classes), ("level_", len(_LEVEL_COUNTS) * n_classes):
        shared_state[f"{prefix}items"] = shared_state[f"{prefix}votes"] = ArraySpec((width,))
        shared_state[f"{prefix}pooled"] = ArraySpec((n_classes, width))
    counts = ArraySpec((n_classes**2,), block_length=n_classes)
    return StateLayout(shared_state, dict.fromkeys(["counts", *_LEVEL_COUNTS], counts))


def _get_layout_3(n_classes: int) -> StateLayout:
    limit, max_weight = MAX_STATE_VALUE, 1e3
    shared_state = {
        "class_counts": ArraySpec((n_classes,), 0),
        "dependence": ArraySpec((5,), (-limit, 0, 0, -(limit**2), 0), limit**2),
        "crowd_skill": ArraySpec((2,)),
        "gold_slope": ArraySpec((1,), -1, max_weight),
        "gold_intercepts": ArraySpec((n_classes,), -max_weight, max_weight),
        "groups": ArraySpec((1,)),
    }
    by_worker = {
        "skill": ArraySpec((2,), 0),
        "gold_weight": ArraySpec((), -max_weight, max_weight),
        "group": ArraySpec(),
    }
    if n_classes <= _MAX_MATRIX_CLASSES:
        shared_state["moments"] = ArraySpec((3,))
        shared_state["level_items"] = ArraySpec((n_classes * len(_LEVEL_COUNTS),))
        counts = ArraySpec((n_classes**2,), block_length=n_classes)
        by_worker |= {"lone": ArraySpec((2,)), "unchecked": ArraySpec()}
        by_worker |= dict.fromkeys(["counts", *_LEVEL_COUNTS], counts)
    return StateLayout(shared_state, by_worker)
