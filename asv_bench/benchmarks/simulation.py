"""Simulation and evaluation."""

import fastcrowd as fc

from .workloads import LARGE


class Simulate:
    params = (["zipf", "regular"], [1_000_000, 10_000_000] if LARGE else [1_000_000])
    param_names = ("graph", "votes")

    def setup(self, graph, n_votes):
        fc.simulate(100, 10, graph=graph)

    def time_simulate(self, graph, n_votes):
        fc.simulate(n_votes // 5, n_votes // 100, graph=graph)


class Score:
    def setup(self):
        self.votes, self.truth = fc.simulate()
        self.result = fc.aggregate(self.votes, "dawid-skene")

    def time_evaluate(self):
        fc.evaluate(self.result, self.truth)

    def time_compare_on_10_000_items(self):
        fc.compare(self.votes, ["majority", "dawid-skene"], self.truth[:10_000])
