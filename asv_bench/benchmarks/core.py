"""Building the graph, one iteration, and frame to labels, on the standard workload."""

import fastcrowd as fc
from fastcrowd._runtime import threads

from .workloads import (
    LARGE,
    VARIANTS,
    get_warm_up_size,
    make_scipy_pair,
    measure_peak_bytes,
    simulate_real_shaped,
    simulate_standard,
    to_hashed_ids,
    to_text_ids,
)

SIZES = [10_000, 1_000_000, *([10_000_000] if LARGE else [])]
IDS = {"integer": lambda frame: frame, "numbered": to_text_ids, "hashed": to_hashed_ids}


class Iteration:
    params = (list(VARIANTS), SIZES, ["zipf", "random"], [1, 2])
    param_names = ("method", "votes", "degrees", "threads")

    def setup(self, method, n_votes, degrees, n_threads):
        graph = fc.Votes.from_frame(simulate_standard(n_votes, graph=degrees)[0]).graph
        self.fit = VARIANTS[method]().start(graph)
        self.fit.step()
        self.fit.step()

    def time_iteration(self, method, n_votes, degrees, n_threads):
        with threads.limit_threads(n_threads):
            self.fit.step()


class SciPyPair:
    def setup(self):
        self.run_products = make_scipy_pair(fc.simulate().votes.graph)

    def time_pair(self):
        self.run_products()


class TwentyIterations:
    params = (["kos", "dawid-skene"], list(IDS))
    param_names = ("method", "ids")

    def setup(self, method, ids):
        self.frame = IDS[ids](simulate_standard()[0])
        self.time_frame_to_labels(method, ids)

    def time_frame_to_labels(self, method, ids):
        return fc.aggregate(self.frame, VARIANTS[method](iterations=20)).labels

    def time_build_votes(self, method, ids):
        fc.Votes.from_frame(self.frame)


class TenClasses:
    def setup(self):
        self.frame = simulate_standard(n_classes=10)[0]
        self.time_dawid_skene()

    def time_dawid_skene(self):
        return fc.aggregate(self.frame, fc.DawidSkene(iterations=20)).labels


class Defaults:
    params = (["auto", "majority", "kos", "harmonic", "bsp", "bp", "dawid-skene"], SIZES)
    param_names = ("method", "votes")
    timeout = 300

    def setup(self, method, n_votes):
        self.frame, self.truth = simulate_standard(n_votes)
        fc.aggregate(self.frame[: get_warm_up_size(n_votes)], method)

    def time_frame_to_labels(self, method, n_votes):
        return fc.aggregate(self.frame, method).labels

    def peakmem_frame_to_labels(self, method, n_votes):
        return fc.aggregate(self.frame, method).labels

    def track_bytes_per_vote(self, method, n_votes):
        return measure_peak_bytes(lambda: fc.aggregate(self.frame, method).labels) / n_votes

    def track_accuracy(self, method, n_votes):
        return fc.evaluate(fc.aggregate(self.frame, method), self.truth).accuracy

    track_bytes_per_vote.unit = "bytes"
    track_accuracy.unit = "accuracy"


class RealShaped:
    params = (["auto", "majority", "dawid-skene"], [2, 4, 10])
    param_names = ("method", "classes")
    timeout = 300

    def setup(self, method, n_classes):
        self.frame, self.truth = simulate_real_shaped(n_classes=n_classes)
        self.time_frame_to_labels(method, n_classes)

    def time_frame_to_labels(self, method, n_classes):
        return fc.aggregate(self.frame, method).labels

    def track_accuracy(self, method, n_classes):
        return fc.evaluate(fc.aggregate(self.frame, method), self.truth).accuracy

    track_accuracy.unit = "accuracy"


class SavedModel:
    params = (["auto", "dawid-skene", "harmonic", "bsp"],)
    param_names = ("method",)

    def setup(self, method):
        frame, _ = simulate_standard()
        self.model, self.item = fc.aggregate(frame, method).model, frame[frame["item"] == 0]
        self.time_predict_one_item(method)

    def time_predict_one_item(self, method):
        return self.model.predict(self.item).labels
