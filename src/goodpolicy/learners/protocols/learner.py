"""Fits, evaluates and varies protocols on one batch of episodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.base import ReturnEstimate
from goodpolicy.learners.protocols.config import PROTOCOL
from goodpolicy.learners.protocols.spaces import ProtocolSpace, compute_batch_actions
from goodpolicy.learners.protocols.value_model import StepBatch, ValueModel
from goodpolicy.problem.metrics import get_values
from goodpolicy.problem.problem import Problem

TARGET_WEIGHTS = 1.0, 0.3, 3.0  # Of the further targets, against the first.
MIN_CONTROL_COUNT = 10


class ProtocolFit:
    """What the episodes say about any protocol. A margin is the amount by which it exceeds a target's level.

    Args:
        weights: One for each episode.
        baseline: The policy to beat, if it is known.
        control_returns: The returns under usual care, if that is the baseline.
    """

    def __init__(
        self,
        problem: Problem,
        space: ProtocolSpace,
        episodes: Sequence[Episode],
        weights: Floats,
        baseline: Any,
        control_returns: Sequence[float],
        rng: np.random.Generator,
    ) -> None:
        self._space = space
        self._batch = StepBatch(problem, episodes)
        self._model = ValueModel(self._batch, weights.repeat([len(each.actions) for each in episodes]), rng)
        self._rewards, self._levels = _list_step_quantities(problem, episodes)
        self._variances = np.add.reduceat(self._rewards, self._batch.starts).var(axis=0) + 1e-12
        self._baseline_actions = None
        self._baseline_variance = 0.0
        if baseline is not None:
            self._baseline_actions = compute_batch_actions(baseline, self._batch)
            self._levels[0] += self._model.evaluate(self._baseline_actions, self._rewards)[0][0]
        elif problem.target.has_baseline:
            # Until there are many controls, the other episodes stand in for them.
            returns = [*control_returns, *[float(np.mean([each.total for each in episodes]))] * MIN_CONTROL_COUNT]
            self._levels[0] += np.mean(returns)
            self._baseline_variance = self._variances[0] / max(len(returns), len(episodes) / 4)

    def propose_candidates(self) -> list[Any]:
        """Return the best protocol for each of a few trade-offs between the targets."""
        protocols = []
        for weight in TARGET_WEIGHTS if len(self._levels) > 1 else TARGET_WEIGHTS[:1]:
            rewards = self._rewards @ (np.array([1.0, *[weight] * (len(self._levels) - 1)]) / np.sqrt(self._variances))
            min_gain = PROTOCOL.leaf_penalty * len(self._batch.starts)
            protocols.append(
                self._space.fit_protocol(self._model, self._model.compute_action_values(rewards), min_gain)
            )
        return protocols

    def estimate_margins(self, protocol: Any) -> list[ReturnEstimate]:
        """Return one estimate for each target."""
        actions = compute_batch_actions(protocol, self._batch)
        values, noises = self._model.evaluate(actions, self._rewards)
        error_variances = np.square(noises * self._model.compute_relative_error(actions, None))
        error_variances[0] = (noises[0] * self._model.compute_relative_error(actions, self._baseline_actions)) ** 2
        error_variances[0] += self._baseline_variance
        counts = self._variances / (error_variances + 1e-6 * self._variances)
        return [
            ReturnEstimate(*row) for row in np.column_stack([values - self._levels, self._variances, counts]).tolist()
        ]

    def propose_variants(self, protocol: Any) -> list[Any]:
        """Return the neighbours of `protocol`, ordered by the most that they may plausibly gain over it."""
        actions = compute_batch_actions(protocol, self._batch)

        def compute_optimistic_margin(variant: Any) -> float:
            variant_actions = compute_batch_actions(variant, self._batch)
            if np.array_equal(variant_actions, actions):
                return -math.inf
            values, noises = self._model.evaluate(variant_actions, self._rewards)
            errors = noises * self._model.compute_relative_error(variant_actions, actions)
            return float(((values - self._levels + PROTOCOL.optimism_z * errors) / np.sqrt(self._variances)).min())

        variants = dict.fromkeys(self._space.iterate_variants(protocol, self._model))
        margins = {variant: compute_optimistic_margin(variant) for variant in variants}
        return sorted((each for each in margins if margins[each] > -math.inf), key=margins.__getitem__, reverse=True)


def _list_step_quantities(problem: Problem, episodes: Sequence[Episode]) -> tuple[Floats, Floats]:
    """Return what each step adds to each target's quantity, and the levels. A risk's score is at the last step."""
    target = problem.target
    columns = [np.concatenate([each.rewards for each in episodes])] * target.has_threshold
    levels = [target.threshold] * target.has_threshold
    for criterion in target.criteria[target.has_threshold :]:
        column = criterion.compute_quantities(np.concatenate([np.asarray(each.metrics) for each in episodes]))
        if not criterion.is_linear:
            quantities = criterion.compute_quantities(np.array(list(map(get_values, episodes))))
            last_rows = np.cumsum([len(each.actions) for each in episodes]) - 1
            column = np.zeros(len(column))
            column[last_rows] = criterion.compute_scores(quantities, *criterion.fit_search_score(quantities))
        columns.append(column)
        levels.append(criterion.level if criterion.is_linear else 0.0)
    return np.column_stack(columns), np.array(levels)
