"""CLUBS on the standard workload with 1% gold, and on the poster's set A."""

import time

import fastcrowd as fc
from fastcrowd.simulation import simulate_rows

from .workloads import simulate_standard

# name: (function that returns the rows and the truth, number of gold items)
CASES = {
    "standard": (simulate_standard, 2_000),
    "set A": (lambda: simulate_rows(5_000, 4, 4, graph="regular", crowd="clubs-a"), 20),
}


class Clubs:
    params = (list(CASES),)
    param_names = ("case",)
    timeout = 300

    def setup(self, case):
        simulate, n_gold = CASES[case]
        self.frame, truth = simulate()
        self.gold = truth[:n_gold]
        self.model = fc.aggregate(self.frame, "clubs", gold=truth[:20]).model

    def time_frame_to_labels(self, case):
        return fc.aggregate(self.frame, "clubs", gold=self.gold).labels

    def time_predict(self, case):
        return self.model.predict(self.frame).labels

    def track_min_effective_samples_per_second(self, case):
        start = time.perf_counter()
        result = fc.aggregate(self.frame, "clubs", gold=self.gold)
        return result.parameters["ess"] / (time.perf_counter() - start)

    track_min_effective_samples_per_second.unit = "samples/s"
