"""Time and accuracy of the methods that other toolkits also have, and of the adapters."""

import fastcrowd as fc
from fastcrowd import crowdkit

from .workloads import get_warm_up_size, measure_peak_bytes, simulate_standard


class PeerMethods:
    params = (["weighted-majority", "bwa", "ebcc", "mace", "glad", "mmsr"], [50_000, 1_000_000])
    param_names = ("method", "votes")
    timeout = 600

    def setup(self, method, n_votes):
        fc.aggregate(simulate_standard(get_warm_up_size(n_votes))[0], method)
        self.frame, self.truth = simulate_standard(n_votes)

    def time_frame_to_labels(self, method, n_votes):
        return fc.aggregate(self.frame, method).labels

    def track_accuracy(self, method, n_votes):
        return fc.evaluate(fc.aggregate(self.frame, method), self.truth).accuracy

    def track_bytes_per_vote(self, method, n_votes):
        return measure_peak_bytes(lambda: fc.aggregate(self.frame, method)) / n_votes

    track_accuracy.unit = "accuracy"
    track_bytes_per_vote.unit = "bytes"


class Adapters:
    params = (sorted({*crowdkit.__all__} - {"GoldMajorityVote", "BinaryRelevance"}),)
    param_names = ("adapter",)

    def setup(self, name):
        self.data = simulate_standard(100_000)[0].rename(columns={"item": "task"})
        self.time_fit_predict(name)

    def time_fit_predict(self, name):
        getattr(crowdkit, name)().fit_predict(self.data)
