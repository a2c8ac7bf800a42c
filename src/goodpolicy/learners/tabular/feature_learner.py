"""The tabular learner for states with features. See docs/method.md."""

from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.learners.base import PlanningCost, ReturnEstimate
from goodpolicy.learners.tabular.config import FEATURES, LEARNER
from goodpolicy.learners.tabular.feature_model import FeatureModel
from goodpolicy.learners.tabular.feature_regression import PriorStrengths, build_feature_basis
from goodpolicy.learners.tabular.learner import TabularLearner
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.problem import TabularProblem


class FeatureLearner(TabularLearner):
    """Uses the features while they predict held-out states, and leaves some exploration to the table's optimism.

    Args:
        state_features: One row of numbers for each state.
    """

    def __init__(self, problem: TabularProblem, state_features: Any, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        quantity = "With state_features, the horizon times the states"
        limits.require_at_most(problem.horizon * problem.states.size, limits.MAX_TABLE_ENTRIES, quantity, "Omit it.")
        self._basis = build_feature_basis(state_features, problem.states.size)
        self._strengths = PriorStrengths()
        self._feature_model: FeatureModel | None = None
        self._fitted_episode_count = 0
        self._test_due = 0.0

    def propose_candidate(self) -> Any | None:
        model = self._update_feature_model()
        return super().propose_candidate() if model is None else model.candidate

    def propose_exploration_policy(self) -> Any | None:
        model = self._update_feature_model()
        if model is None or self.rng.random() < FEATURES.tabular_share:
            return super().propose_exploration_policy()
        return model.build_policy(model.iterate_values(model.table.create_empty_plan(), self.rng))

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        model = self._update_feature_model()
        if model is None or not isinstance(policy, Policy):
            return super().estimate_return(policy)
        fitted = model.greedy
        if policy is not model.candidate:
            fitted = model.iterate_values(model.table.policy_to_plan(policy.sparse_table))
        return self._build_estimate(model.table, fitted.moments)._replace(stake_share=FEATURES.stake_share)

    def estimate_planning_cost(self) -> PlanningCost:
        if self._feature_model is None:
            return super().estimate_planning_cost()
        return PlanningCost(self.problem.horizon * self._feature_model.table.pair_count / FEATURES.backups_per_episode)

    def _update_feature_model(self) -> FeatureModel | None:
        """Return `None` where the table serves alone.

        The regression needs returns that differ, and pooled steps. The displacement prior is better where it fits.
        """
        episode_count = self.counts.episode_count
        lowest, highest = self.counts.observed_return_range
        is_test_due = episode_count >= self._test_due
        if episode_count == self._fitted_episode_count or not (is_test_due or self._feature_model):
            return self._feature_model
        self._fitted_episode_count = episode_count
        self._feature_model = None
        if lowest < highest and not (table := self._update_model()).pooling.has_transition_prior:
            model = FeatureModel(table, self._basis, self._strengths)
            self._strengths = model.fitted_strengths
            self._feature_model = model if not is_test_due or model.is_predictive() else None
            if is_test_due:
                self._test_due = LEARNER.pooling_growth * episode_count
        return self._feature_model
