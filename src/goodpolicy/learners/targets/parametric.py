"""Bayesian optimisation of a rule's parameters for several targets."""

import dataclasses
import math
from collections import deque
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.base import ReturnEstimate
from goodpolicy.learners.parametric.config import PARAMETRIC
from goodpolicy.learners.parametric.history import NO_SEED_GROUP
from goodpolicy.learners.parametric.learner import ParametricLearner, estimate_mean
from goodpolicy.learners.parametric.surrogate import Samples, Surrogate
from goodpolicy.learners.targets.base import TargetLearner
from goodpolicy.policies.families import ParameterFamily
from goodpolicy.problem.metrics import get_values
from goodpolicy.problem.moments import RunningMoments
from goodpolicy.problem.problem import Problem
from goodpolicy.problem.score_moments import ScoreMoments

MAX_ROW_EPISODES = 400  # The latest episodes of a setting that are kept.
MIN_FIT_COUNT = 8  # Episodes to which the free parameters of a score are fitted.


class TargetParametricLearner(ParametricLearner, TargetLearner):
    """Has one Gaussian process for each score, and maximises the least lead over the required mean scores."""

    name = "parametric targets"

    def __init__(self, problem: Problem, family: ParameterFamily, rng: np.random.Generator) -> None:
        super().__init__(problem, family, rng)
        self.model = None
        self._values: dict[tuple[bytes, int], deque[Floats]] = {}
        self._samples: list[Samples] = []
        self._surrogates: list[Surrogate] = []
        self._required_means = self._scales = np.empty(0)

    def estimate_scores(self, policy: Any) -> list[ReturnEstimate] | None:
        point = self._find_point(policy)
        return None if point is None or not self._update_surrogates() else self._estimate_point_scores(point)

    def snapshot(self) -> dict[str, Any]:
        values = [np.array(self._values[key]) for key in self._history.list_keys()]
        return super().snapshot() | {"values": values, "baseline": dataclasses.astuple(self.baseline_returns)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.baseline_returns = RunningMoments(*state["baseline"])
        for key, values in zip(self._history.list_keys(), state["values"], strict=True):
            self._values[key] = deque(values, MAX_ROW_EPISODES)

    def _record_episode(self, point: Floats, seed_group: int, episode: Episode) -> None:
        super()._record_episode(point, seed_group, episode)
        self._values.setdefault((point.tobytes(), seed_group), deque(maxlen=MAX_ROW_EPISODES)).append(
            get_values(episode)
        )

    def _has_variation(self) -> bool:
        return any(np.ptp(samples.means) for samples in self._samples)

    def _is_promising(self, point: Floats) -> bool:
        return all(estimate.mean > 0 for estimate in self._estimate_point_scores(point))

    def _fit_surrogates(self) -> None:
        self._values = {key: self._values[key] for key in self._history.list_keys()}
        samples = self._history.build_samples()
        counts = np.array(list(map(len, self._values.values())))
        rows = np.arange(len(counts)).repeat(counts)
        quantities = self.compute_quantities(np.concatenate(list(map(np.array, self._values.values()))))
        # The scores are tight near the best setting, so that improving them improves the targets there.
        distances = np.square(samples.points - (0.5 if self._best_point is None else self._best_point)).sum(axis=1)[
            rows
        ]
        is_near = distances <= np.sort(distances)[:MIN_FIT_COUNT].max()
        is_refit_due = self._episode_count >= self._hyperparameters_due or not self._surrogates
        if is_refit_due:
            self._hyperparameters_due = PARAMETRIC.hyperparameter_growth * self._episode_count
        kept = [None if is_refit_due else each.hyperparameters for each in self._surrogates]
        self._samples = []
        self._surrogates = []
        parts = []
        for index, (criterion, row) in enumerate(zip(self.problem.target.criteria, quantities, strict=True)):
            scores = criterion.compute_scores(row, *criterion.fit_search_score(row[is_near]))
            means = np.bincount(rows, scores) / counts
            deviations = np.bincount(rows, np.square(scores - means[rows])).astype(np.float64)
            self._samples.append(samples._replace(means=means, counts=1.0 * counts, squared_deviation_sums=deviations))
            self._surrogates.append(Surrogate(self._samples[-1], self._is_ordered, None, kept[index] if kept else None))
            parts.append(ScoreMoments.from_sample(criterion, row[is_near]))
        if self._best_point is not None:
            estimates = self._estimate_point_scores(self._best_point)
            parts = [part._replace(mean=each.mean) for part, each in zip(parts, estimates, strict=True)]
        self._required_means = self.compute_required_means(parts, self._episode_count)
        self._scales = np.maximum(self._required_means, [0.05 * math.sqrt(part.variance) for part in parts])

    def _compute_bounds(self, points: Floats, z: float, uses_model: bool = True) -> Floats:
        """Return the least score, in units of the required mean."""
        ratios = []
        for surrogate, scale in zip(self._surrogates, self._scales, strict=True):
            means, deviations = surrogate.predict(points)
            ratios.append(surrogate.warp.invert(means + z * deviations) / scale)
        least: Floats = np.min(ratios, axis=0)
        return least

    def _estimate_point_scores(self, point: Floats) -> list[ReturnEstimate]:
        keys = list(self._values)
        estimates = []
        for surrogate, samples in zip(self._surrogates, self._samples, strict=True):
            own = RunningMoments()
            if (key := (point.tobytes(), NO_SEED_GROUP)) in keys[: len(samples.means)]:
                row = keys.index(key)
                own = RunningMoments(int(samples.counts[row]), samples.means[row], samples.squared_deviation_sums[row])
            (mean,), (deviation,) = surrogate.predict(point[None])
            estimates.append(estimate_mean(surrogate, mean, deviation, own))
        return estimates
