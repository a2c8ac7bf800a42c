"""Selects which samples the learner pools. A wrong choice costs episodes, never correctness."""

import math
from typing import NamedTuple

from goodpolicy.counts.step_dependence import compute_step_dependence
from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.learners.tabular.config import MODEL
from goodpolicy.learners.tabular.displacement_model import select_prior_strength
from goodpolicy.learners.tabular.step_rewards import StepRewards


class Pooling(NamedTuple):
    """Prior strengths, in pseudo-counts for each state-action pair.

    Attributes:
        step_prior_strength: Weight of the pooled distribution at each step. Infinite if steps are fully pooled.
        displacement_prior_strength: Weight of the `DisplacementModel` prediction.
        reward_decay: The factor on a reward's weight for each step of distance. 1 if rewards are fully pooled.
    """

    step_prior_strength: float = math.inf
    displacement_prior_strength: float = 0.0
    reward_decay: float = 1.0

    @property
    def has_transition_prior(self) -> bool:
        return self.step_prior_strength < math.inf or self.displacement_prior_strength > 0


def select_pooling(counts: TransitionCounts, previous: Pooling) -> Pooling:
    """Select the prior strengths for `counts` by marginal likelihood, starting from the `previous` selection."""
    reward_decay = 1.0
    if counts.problem.horizon > 1 and not counts.problem.stationary:
        reward_decay = StepRewards.collect(counts).select_decay()
        strength, log_odds = compute_step_dependence(counts, includes_rewards=False)
        if log_odds > MODEL.step_dependence_log_odds:
            return Pooling(strength, 0.0, reward_decay)
    return Pooling(math.inf, select_prior_strength(counts, previous.displacement_prior_strength), reward_decay)
