"""Smooths rewards over the steps, for problems whose rewards depend on the step while their transitions do not."""

import math
from typing import NamedTuple

import numpy as np

from goodpolicy.counts.transition_counts import KeyedTable, TransitionCounts
from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.learners.tabular.config import MODEL
from goodpolicy.learners.tabular.model_kernels import sum_neighbours


class StepRewards(NamedTuple):
    """The rewards of the transitions that have shown more than one. A transition is a pair and a next state."""

    outcomes: Ints  # (N,): the rows of `TransitionCounts.outcomes` that belong to those transitions.
    transition: Ints  # (N,): the transition of each.
    sums: Floats  # (H, 2, transitions): the count and the sum of the rewards at each step.
    square_sums: Floats  # (transitions,)

    @classmethod
    def collect(cls, counts: TransitionCounts) -> "StepRewards":
        weight, reward, variance = counts.outcomes.data
        groups = KeyedTable(2, 0).get_or_insert(*counts.outcomes.keys[:2])
        outcomes = np.flatnonzero((np.bincount(groups)[groups] > 1) | (variance > 0))
        transition = KeyedTable(1, 0).get_or_insert(groups[outcomes])
        square_sums = np.bincount(transition, (weight * (reward**2 + variance))[outcomes]).astype(np.float64)
        transition_of_outcome = np.full(len(groups), -1)
        transition_of_outcome[outcomes] = transition
        outcome, step = counts.step_outcomes.keys
        is_varying = transition_of_outcome[outcome] >= 0
        sums = np.zeros((counts.problem.horizon, 2, len(square_sums)))
        cells = step[is_varying], transition_of_outcome[outcome[is_varying]]
        np.add.at(sums.swapaxes(1, 2), cells, counts.step_outcomes.data.T[is_varying])
        return cls(outcomes, transition, sums, square_sums)

    def select_decay(self) -> float:
        """Return the factor on a reward's weight for each step of distance that best predicts held-out rewards."""
        sample_count = self.sums[:, 0].sum()
        if not sample_count:
            return 1.0
        errors = {decay: self._compute_held_out_error(decay) for decay in (1.0, *MODEL.reward_decays)}
        decay = min(errors, key=errors.__getitem__)
        log_odds = sample_count / 2 * math.log(errors[1.0] / errors[decay])
        return decay if log_odds > MODEL.reward_dependence_log_odds else 1.0

    def predict_rewards(self, decay: float, pooled_weight: float) -> tuple[Floats, Floats]:
        """Return the mean reward of `outcomes` at each step, of shape (H, N), and the variance around it, (N,).

        Args:
            pooled_weight: The weight of a transition's mean reward at every step, in samples.
        """
        totals = self.sums.sum(axis=0)
        count, total = (self._sum_other_steps(decay) + self.sums + pooled_weight * totals / totals[0]).swapaxes(0, 1)
        means = total / count
        own_count, own_total = self.sums.swapaxes(0, 1)
        errors = self.square_sums + (means * (own_count * means - 2 * own_total)).sum(axis=0)
        return means[:, self.transition], (errors.clip(min=0) / own_count.sum(axis=0))[self.transition]

    def _sum_other_steps(self, decay: float) -> Floats:
        smoothed: Floats = np.zeros_like(self.sums) + 1e-280 * self.sums.sum(axis=0)  # In case the weights underflow.
        sum_neighbours(self.sums.reshape(len(smoothed), -1), decay, smoothed.reshape(len(smoothed), -1))
        return smoothed

    def _compute_held_out_error(self, decay: float) -> float:
        """Return the sum of squared errors when each reward is predicted from all the others."""
        other_count, other_total = self._sum_other_steps(decay).swapaxes(0, 1)
        own_count, own_total = self.sums.swapaxes(0, 1)
        own_means = own_total / own_count.clip(min=1)
        degrees = (own_count - 1).clip(min=0)
        held_out_count = other_count + degrees
        between = own_count * ((other_total - other_count * own_means) / held_out_count) ** 2
        # Squares are stored by transition, so the spread within the steps is divided equally among their rewards.
        within = (self.square_sums - (own_means * own_total).sum(axis=0)).clip(min=0)
        within = within * degrees / degrees.sum(axis=0).clip(min=1) * (1 + 1 / held_out_count.clip(min=1)) ** 2
        return float((between + within).sum()) + 1e-300
