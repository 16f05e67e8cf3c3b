"""One run of `Auto`: the model, its pooling and calibration, and the correction by gold."""

from functools import partial

import numpy as np

from fastcrowd._runtime.errors import warn
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.auto import calibration, statistics
from fastcrowd.methods.auto.correction import FIRST_INTERCEPT, Correction, apply_correction
from fastcrowd.methods.auto.evidence import Evidence, apply_evidence
from fastcrowd.methods.auto.gold import fit_correction
from fastcrowd.methods.auto.model import ConfusionModel, to_proportions
from fastcrowd.methods.auto.state import pack_state, unpack_state
from fastcrowd.methods.auto.statistics import JobSums
from fastcrowd.methods.base import Fit, FitOutput, FittedState
from fastcrowd.methods.scores import SparseProba
from fastcrowd.methods.voting.majority import compute_sparse_proportions

_WARNING_PROBABILITY = 0.9


class AutoFit(Fit):
    """Before the first step it gives the majority vote or, with a prior state, a prediction."""

    def __init__(
        self, graph: PartitionedGraph, state: FittedState | None, evidence: Evidence | None = None
    ) -> None:
        self.graph, self.calibrator, self.evidence = graph, calibration.load_calibrator(), evidence
        self.evidence_weights: dict[str, float] = {}
        n_coefficients = FIRST_INTERCEPT + graph.n_classes + graph.n_workers
        identity = Correction(np.empty(0, np.int64), np.zeros(n_coefficients), np.zeros(2))
        saved_model, self.saved_sums, self.saved_correction = (
            unpack_state(state) if state else (None, JobSums(), identity)
        )
        self.has_prior_state = state is not None
        self.model = ConfusionModel(graph, saved_model)
        self.sums, self.correction = self.saved_sums, self.saved_correction
        self.unrelated_probability = 0.0

    def step(self) -> float:
        if self.model.is_counted:
            return self.model.run_iteration()
        self.model.count_votes()
        return np.inf

    def compute_scores(self) -> SparseProba:
        graph, model = self.graph, self.model
        if not model.is_counted and not self.has_prior_state:
            return graph.map_partitions(compute_sparse_proportions)
        if not model.is_counted:
            model.fit_class_prior()
        posterior = model.compute_posterior()
        if model.is_counted:
            self.sums = JobSums(*np.add(self.saved_sums, statistics.measure_job(model, posterior)))
        job = self.summarize_job()
        arguments = model.candidates, posterior, job, self.calibrator
        scored = graph.map_partitions(calibration.calibrate_posterior, *arguments)
        if self.evidence:
            assert isinstance(graph, Graph)
            scored, self.evidence_weights = apply_evidence(
                graph, scored, self.evidence, job.worker_log_odds
            )
        if model.is_counted:
            self.correction, self.unrelated_probability = fit_correction(
                graph, scored, job.class_weights, self.saved_correction
            )
        return graph.map_partitions(apply_correction, scored, self.correction)

    @property
    def model_weight(self) -> float:
        return statistics.compute_model_weight(self.sums, self.model, self.calibrator.max_risk)

    def summarize_job(self) -> calibration.JobSummary:
        model = self.model
        accuracy, proportions = model.accuracy, to_proportions(model.label_counts)
        chance_agreement = np.clip(np.square(proportions).sum(), 1e-6, 0.5)
        # A label that seldom wins, such as a typo, is seldom the true class.
        class_proportions = to_proportions(model.get_state().class_counts)
        weights = (proportions * (class_proportions + proportions / 10)) ** 0.4
        weights = weights / weights.max() if weights.any() else weights + 1
        return calibration.JobSummary(
            self.model_weight,
            statistics.compute_job_features(self.sums, model),
            np.log(accuracy / (1 - accuracy) * (1 - chance_agreement) / chance_agreement),
            weights,
            weights.sum(),
        )

    def get_output(self) -> FitOutput:
        model = self.model
        if not model.is_counted and not self.has_prior_state:
            model.count_votes()  # The counts of a majority vote are still worth saving.
        if self.unrelated_probability > _WARNING_PROBABILITY:
            warn(
                "the gold labels are unrelated to the votes, so they correct no other item; check "
                "that they are not shifted by a row or matched to the wrong ids. Gold that holds "
                "only the hardest items, or only corrections, can look the same"
            )
        class_prior = model.class_prior * (model.label_counts > 0)
        parameters = {
            "model_weight": self.model_weight,
            "class_prior": class_prior / max(class_prior.sum(), 1e-300),
            "dependence": self.sums.dependence,
            "dependence_error": self.sums.dependence_error,
            "dissent": self.sums.dissent,
            "gold_weight": 1 - self.unrelated_probability,
            **self.evidence_weights,
        }
        state = model.get_state(), self.sums, self.correction
        export_state = partial(pack_state, state, model.entries, model.counts.by_entry)
        return FitOutput(parameters=parameters, state=export_state)
