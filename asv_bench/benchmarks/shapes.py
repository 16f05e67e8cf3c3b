"""Every method, reader, analysis and command, on shapes far from the standard workload."""

from copy import copy
from io import BytesIO

lazy from matplotlib.figure import Figure

import fastcrowd as fc
from fastcrowd import methods

from .reading import run_command
from .workloads import LARGE, SHAPES, get_warm_up_size, make_gold

SIZES = [1_000, 100_000, *([10_000_000] if LARGE else [])]


def draw_plots(result, truth):
    """Draw every plot except `convergence`, which runs a fit."""
    figure = Figure()
    axes = figure.subplots(4)
    for plot, ax in zip(
        (fc.plot.workers, fc.plot.confidence, fc.plot.confusion), axes, strict=False
    ):
        plot(result, ax=ax)
    fc.plot.calibration(result, truth, ax=axes[3])
    figure.savefig(BytesIO(), format="png")


JOBS = {
    "read csv": lambda result, truth: fc.read_votes("votes.csv"),
    "read parquet": lambda result, truth: fc.read_votes("votes.parquet"),
    "command": lambda result, truth: run_command("aggregate", "votes.csv", "-o", "labels.csv"),
    "to frame": lambda result, truth: result.votes.to_frame(),
    "item table": lambda result, truth: result.item_table(),
    "worker table": lambda result, truth: result.worker_table(),
    "dependence": lambda result, truth: fc.dependence(result),
    "next votes": lambda result, truth: fc.next_votes(result),
    "agreement": lambda result, truth: fc.agreement(result.votes),
    "evaluate": lambda result, truth: fc.evaluate(result, truth),
    "compare": lambda result, truth: fc.compare(result.votes, ["majority", "em"], truth),
    "save": lambda result, truth: result.save("saved.npz"),
    "load and predict": lambda result, truth: fc.load("model.npz").predict(result.votes),
    "plots": draw_plots,
    "report": lambda result, truth: fc.report(result, "report.html"),
}


def prepare_jobs(shape, n_votes):
    """Write the jobs' files to the current directory, and return their result and truth."""
    frame, truth = SHAPES[shape](n_votes)
    frame.to_csv("votes.csv", index=False)
    frame.to_parquet("votes.parquet")
    result = fc.aggregate(frame)
    copy(result).save("model.npz")
    return result, truth.set_axis(result.items)  # Ids may differ, which does not affect the time.


def run_job(job, result, truth):
    JOBS[job](copy(result), truth)  # A copy has no values cached by an earlier job.


class Jobs:
    params = (list(JOBS), list(SHAPES), SIZES)
    param_names = ("job", "shape", "votes")
    timeout = 1_800

    def setup(self, job, shape, n_votes):
        run_job(job, *prepare_jobs(shape, get_warm_up_size(n_votes)))
        self.inputs = prepare_jobs(shape, n_votes)

    def time_job(self, job, shape, n_votes):
        run_job(job, *self.inputs)


class Matrix:
    params = (list(methods.CLASS_NAMES), list(SHAPES), SIZES)
    param_names = ("method", "shape", "votes")
    timeout = 1_800

    def setup(self, method, shape, n_votes):
        if shape == "100 classes" and methods.create_method(method).two_classes_only:
            raise NotImplementedError
        for size in get_warm_up_size(n_votes), n_votes:
            self.frame, _ = SHAPES[shape](size)
            self.gold = make_gold(self.frame, method)
            if size == get_warm_up_size(n_votes):
                self.time_frame_to_labels(method, shape, size)

    def time_frame_to_labels(self, method, shape, n_votes):
        return fc.aggregate(self.frame, method, gold=self.gold).labels
