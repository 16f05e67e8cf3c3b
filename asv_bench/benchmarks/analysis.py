"""The analyses and the report, on a million votes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import fastcrowd as fc

from .workloads import SHAPES, simulate_standard

ANALYSES = {
    "workers": fc.Result.worker_table,
    "dependence": fc.dependence,
    "next votes": fc.next_votes,
    "assign votes": lambda result: fc.assign_votes(result, 50_000, max_per_worker=500),
    "forecast": fc.forecast_accuracy,
    "agreement": fc.agreement,
    "review": fc.review,
}


class Analyses:
    params = list(ANALYSES), [shape for shape in SHAPES if shape != "long ids"]
    param_names = "analysis", "shape"
    number, warmup_time = 1, 0  # A result caches its worker table, so each call needs a new result.
    timeout = 300

    def setup(self, analysis, shape):
        ANALYSES[analysis](fc.aggregate(SHAPES[shape](10_000)[0]))
        self.result = fc.aggregate(SHAPES[shape](1_000_000)[0])

    def time_analysis(self, analysis, shape):
        ANALYSES[analysis](self.result)


class Prevalence:
    """If the sample was used as gold, the time includes a second fit without it."""

    params = ([False, True],)
    param_names = ("sample was gold",)

    def setup(self, sample_is_gold):
        frame, truth = simulate_standard()
        self.sample = truth.sample(100, random_state=0)
        self.result = fc.aggregate(frame, gold=self.sample if sample_is_gold else None)
        self.time_prevalence(sample_is_gold)

    def time_prevalence(self, sample_is_gold):
        fc.prevalence(self.result, self.sample)


class CohensKappa:
    def setup(self):
        self.agreement = fc.agreement(simulate_standard()[0])

    def time_pairs(self):
        self.agreement.pairs()


class Report:
    """The fit and the report. With gold, the time includes the cross-validation fits."""

    params = ([0, 5_000],)
    param_names = ("gold items",)
    timeout = 300

    def setup(self, n_gold):
        self.directory = TemporaryDirectory()
        self.report_path = Path(self.directory.name, "report.html")
        self.frame, truth = simulate_standard()
        self.gold = truth[:n_gold]
        self.time_report(n_gold)

    def teardown(self, n_gold):
        self.directory.cleanup()

    def time_report(self, n_gold):
        fc.report(self.frame, self.report_path, gold=self.gold)

    def track_size(self, n_gold):
        return self.report_path.stat().st_size

    track_size.unit = "bytes"
