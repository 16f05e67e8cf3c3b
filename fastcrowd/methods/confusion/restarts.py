"""Multiple starts of one fit, of which the best is reported."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcrowd._runtime.errors import check_count
from fastcrowd.methods.base import Fit, FitOutput, IterativeMethod
from fastcrowd.methods.parameters import define_parameter
from fastcrowd.methods.scores import ItemScores


@dataclass(frozen=True, kw_only=True)
class MultiStartMethod(IterativeMethod):
    """A method with local optima. It runs `starts` fits, initialized from `seed`."""

    starts: int = define_parameter(1, check_count)
    seed: int = define_parameter(0, check_count, 0)

    def spawn_generators(self) -> list[np.random.Generator]:
        return np.random.default_rng(self.seed).spawn(self.starts)


class SingleStartFit(Fit):
    @abstractmethod
    def compute_objective(self) -> float:
        """Return the objective by which starts are compared; the highest wins."""


@dataclass
class MultiStartFit(Fit):
    """A fit that iterates all its starts together, so that they share the driver's loop."""

    starts: Sequence[SingleStartFit]
    best: SingleStartFit | None = None  # Selected on demand, after each step.

    def step(self) -> float:
        self.best = None
        return max(start.step() for start in self.starts)

    def select_best(self) -> SingleStartFit:
        if self.best is None and len(self.starts) > 1:
            objectives = [start.compute_objective() for start in self.starts]
            # Starts that reach one optimum differ by rounding, which must not decide among them.
            is_best = np.isclose(objectives, max(objectives), 1e-9, 1e-9)
            self.best = self.starts[int(is_best.argmax())]
        return self.best or self.starts[0]

    def compute_scores(self) -> ItemScores:
        return self.select_best().compute_scores()

    def get_output(self) -> FitOutput:
        return self.select_best().get_output()
