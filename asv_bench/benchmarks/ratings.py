"""A million shuffled ratings, for the rating methods and the analyses."""

from functools import cache

import fastcrowd as fc
from fastcrowd.simulation import Raters, simulate_rows

from .workloads import measure_peak_bytes

CROWD = Raters(careless=0.1, reversed=0.05)
# The reading options for each type of rating.
KINDS = {"likert": {"scale": "interval"}, "slider": {}, "measurements": {}}


@cache
def simulate_ratings(kind, n_votes=1_000_000):
    """Simulate five ratings per item: from 1 to 5, from 0 to 100, or distinct floats."""
    scale = "ordinal" if kind == "likert" else "interval"
    frame, truth = simulate_rows(n_votes // 5, n_votes // 100, crowd=CROWD, scale=scale)
    if kind == "slider":
        frame["label"] = (20 * frame["label"] - 10).round().clip(0, 100).astype(int)
        truth = 20 * truth - 10
    return frame, truth


class Scores:
    params = ["bias-precision", "mean", "median"], list(KINDS)
    param_names = "method", "kind"

    def setup(self, method, kind):
        self.frame, self.truth = simulate_ratings(kind)
        self.time_frame_to_scores(method, kind)

    def time_frame_to_scores(self, method, kind):
        return fc.aggregate(self.frame, method, **KINDS[kind])

    def track_rmse(self, method, kind):
        return fc.evaluate(self.time_frame_to_scores(method, kind), self.truth).rmse

    def track_bytes_per_vote(self, method, kind):
        return measure_peak_bytes(lambda: self.time_frame_to_scores(method, kind)) / len(self.frame)

    track_bytes_per_vote.unit = "bytes"


ANALYSES = {
    "workers": lambda result, truth: result.worker_table(),
    "dependence": lambda result, truth: fc.dependence(result),
    "next votes": lambda result, truth: fc.next_votes(result),
    "agreement": lambda result, truth: fc.agreement(result),
    "pairs": lambda result, truth: fc.agreement(result).pairs(),
    "evaluate": fc.evaluate,
    "compare": lambda result, truth: fc.compare(result, ["mean", "auto"], truth),
}


class RatingAnalyses:
    params = list(ANALYSES), list(KINDS)
    param_names = "analysis", "kind"
    number, warmup_time = 1, 0  # A result caches its worker table.

    def setup(self, analysis, kind):
        frame, truth = simulate_ratings(kind, 100_000)
        ANALYSES[analysis](fc.aggregate(frame, **KINDS[kind]), truth)
        frame, self.truth = simulate_ratings(kind)
        self.result = fc.aggregate(frame, **KINDS[kind])

    def time_analysis(self, analysis, kind):
        ANALYSES[analysis](self.result, self.truth)
