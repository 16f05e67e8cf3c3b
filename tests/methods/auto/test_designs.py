"""`Auto` on simulated designs: close to the majority or above, calibrated, and no regression.

After an improvement, record the new metrics: `python -m tests.methods.auto.test_designs`.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import fastcrowd as fc
from tests.support.designs import DESIGNS

RECORD_PATH = Path(__file__).parents[2] / "fixtures" / "auto-designs.json"
SEEDS = 0, 1, 2
# The model has little weight where errors correlate, so it need only match the majority there.
DEPENDENT_ERRORS = {
    "hard_items_and_label_bias",
    "errors_shared_by_all",
    "a_confusing_kind_of_item",
    "cautious_workers_on_hard_items",
    "one_judge_run_three_times",
    "two_experts_among_novices",
    "a_quiz_with_a_few_experts",
}


@cache
def simulate_jobs(name):
    return [DESIGNS[name](np.random.default_rng(seed)) for seed in SEEDS]


def compute_metrics(name, method=None):
    """Accuracy with ties split, mean confidence and log loss, on the items without gold."""
    rows = []
    for votes, truth, gold in simulate_jobs(name):
        result = fc.aggregate(votes, method, gold=gold)
        proba = result.proba[~result.is_gold]
        is_true = truth[result.items[~result.is_gold], None] == result.classes
        is_top = proba >= proba.max(axis=1, keepdims=True) - 1e-12
        accuracy = ((is_top & is_true).sum(axis=1) / is_top.sum(axis=1)).mean()
        rows.append([accuracy, proba.max(axis=1).mean(), -np.log(proba[is_true] + 1e-6).mean()])
    return np.mean(rows, axis=0)


@pytest.mark.filterwarnings("ignore:the gold labels are unrelated")
@pytest.mark.parametrize("name", DESIGNS)
def test_design(name):
    accuracy, confidence, log_loss = compute_metrics(name)
    assert accuracy >= compute_metrics(name, "majority")[0] - 0.02
    if name not in DEPENDENT_ERRORS:
        assert accuracy >= compute_metrics(name, "dawid-skene")[0] - 0.04
        # Real jobs with such votes are less accurate, and the calibrator follows them.
        assert -0.25 <= confidence - accuracy <= 0.05
    recorded_accuracy, recorded_loss = json.loads(RECORD_PATH.read_text())[name]
    assert accuracy >= recorded_accuracy - 0.003
    assert log_loss <= recorded_loss * 1.01 + 0.001


if __name__ == "__main__":
    lines = (f'  "{name}": {compute_metrics(name)[::2].round(4).tolist()}' for name in DESIGNS)
    RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
