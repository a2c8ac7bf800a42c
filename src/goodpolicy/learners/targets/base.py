"""The interface of a learner for a problem with criteria."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.base import Learner, ReturnEstimate
from goodpolicy.problem.moments import RunningMoments
from goodpolicy.problem.problem import Problem
from goodpolicy.problem.score_moments import ScoreMoments


class TargetLearner(Learner):
    """Estimates each criterion's score, in place of the return.

    Attributes:
        baseline_returns: In the user's units. The scheduler adds them.
        initial_policy: The first candidate, which the scheduler measures itself.
    """

    initial_policy: Any = None

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.baseline_returns = RunningMoments()

    @abstractmethod
    def estimate_scores(self, policy: Any) -> list[ReturnEstimate] | None:
        """Estimate the score of each criterion under a proposed policy. With `None`, episodes measure it."""

    def compute_quantities(self, values: Floats) -> Floats:
        """Map rows of an episode's own values to shape (criteria, rows), against the baseline's mean return."""
        target = self.problem.target
        padded = np.column_stack([values, np.full(len(values), self.baseline_returns.mean)])
        return np.array([criterion.compute_quantities(padded) for criterion in target.criteria])

    def compute_required_means(self, parts: Sequence[ScoreMoments], episode_count: int) -> Floats:
        """Return the mean scores at which all targets would take as long as the slowest of `parts` does now.

        If that is far beyond the `episode_count` so far, they aim at a multiple of that count instead.
        """
        min_growth = -math.log(self.problem.target.delta) / (4 * episode_count + 400)
        growth = min(1.0, max(min_growth, min(part.compute_growth() for part in parts)))
        return np.array([part.compute_required_mean(growth) for part in parts])
