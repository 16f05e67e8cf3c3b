"""Merging the spans of six workers for each item."""

import fastcrowd as fc


class AggregateSpans:
    params = (5_000, 50_000)
    param_names = ("n_items",)

    def setup(self, n_items):
        self.spans, self.truth = fc.simulation.simulate_spans(n_items, 300, 6)
        self.result = fc.aggregate_spans(self.spans)

    def time_span_table(self, n_items):
        fc.aggregate_spans(self.spans).span_table()

    def time_worker_table(self, n_items):
        self.result.worker_table()

    def peakmem_span_table(self, n_items):
        fc.aggregate_spans(self.spans).span_table()

    def track_f1(self, n_items):
        return fc.evaluate(self.result, self.truth).f1
