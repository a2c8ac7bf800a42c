"""The default learner for finite spaces: it plans on a smoothed empirical model. See docs/method.md."""

import math
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.kernels.jit import Actions
from goodpolicy.learners.base import Learner, PlanningCost, ReturnEstimate
from goodpolicy.learners.tabular.config import LEARNER, MODEL
from goodpolicy.learners.tabular.empirical_model import EmpiricalModel
from goodpolicy.learners.tabular.pooling import Pooling, select_pooling
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.problem import TabularProblem


class TabularLearner(Learner):
    """Its candidate is greedy on shrunken values, and it explores by posterior sampling."""

    name = "tabular"
    problem: TabularProblem

    def __init__(self, problem: TabularProblem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.counts = TransitionCounts(problem, MODEL.max_reward_levels)
        self._pooling = Pooling()
        self._pooling_due = 0.0
        self._model: EmpiricalModel | None = None
        self._new_pair_count = 0.0  # Since the previous model.
        self._plan_count = 0
        self._tested_model: EmpiricalModel | None = None
        self._timed_policy: Policy | None = None
        self._is_timed_plan_better = False  # Whether it reached the threshold, which the model predicts no policy does.
        self._candidate: Policy | None = None
        self._candidate_moments = ReturnMoments(-np.inf, 0.0)
        self._candidate_episode_count = 0

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        self.counts.add_episode(episode)
        if policy is not None and policy is self._timed_policy:
            target = self.problem.target
            self._is_timed_plan_better = episode.total > target.threshold > self._candidate_moments.mean
            if self._is_timed_plan_better:
                self._pooling_due = 0.0

    def propose_candidate(self) -> Any | None:
        if not self._is_candidate_current():
            model = self._update_model()
            plan = model.create_empty_plan()
            self._candidate_moments = model.evaluate_plan(plan)
            stationary = self._find_stationary_plan(model, plan)
            if stationary is not None:
                plan, self._candidate_moments = stationary
            self._candidate = model.plan_to_policy(plan, self.rng, is_stationary=stationary is not None)
            self._candidate_episode_count = model.episode_count
        return self._candidate

    def propose_exploration_policy(self) -> Any | None:
        if not self.counts.episode_count:
            return None
        model = self._update_model()
        if (policy := self._propose_test_policy(model)) is not None:
            return policy
        plan, self.optimistic_value = model.sample_exploration_plan(self.rng)
        return model.plan_to_policy(plan, self.rng)

    def propose_refutation_policy(self, bound: Any) -> Policy:
        """Follow the bound's greedy policy, or steer to the cells where one more sample lowers it most."""
        model = self._update_model()
        plan = model.policy_to_plan(bound.greedy_policy.sparse_table)
        if self.rng.random() < (LEARNER.pooled_steering_share if bound.is_pooled else LEARNER.steering_share):
            low, high = self.problem.target.return_range
            gain = np.full((self.problem.horizon, len(model.state_ids)), high - low)
            gain[:, self.counts.states.get_or_insert(bound.state_ids)] = bound.gain.clip(0, high - low)
            plan = model.plan_for_bound_reduction(plan, gain, bound.is_pooled, self.rng)
        return model.plan_to_policy(plan, self.rng)

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        if not self.counts.episode_count or not isinstance(policy, Policy):
            return None
        model = self._update_model()
        if policy is self._candidate and self._is_candidate_current():
            moments = self._candidate_moments
        else:
            moments = model.evaluate_plan(model.policy_to_plan(policy.sparse_table))
        return self._build_estimate(model, moments)

    def estimate_planning_cost(self) -> PlanningCost:
        model = self._model
        if model is None:
            return PlanningCost()
        backup_count = self.problem.horizon * (len(model.pooled_weight) + model.pair_count)
        budget = LEARNER.backups_per_episode
        if self.optimistic_value >= self.problem.target.threshold:  # Otherwise each plan also pays for the bounds.
            budget += LEARNER.backups_per_step * self.counts.step_count / model.episode_count
            budget += LEARNER.backups_per_new_pair * self._new_pair_count
        return PlanningCost(backup_count / budget, model.pair_count / self.problem.horizon)

    def snapshot(self) -> dict[str, Any]:
        return self.counts.snapshot()

    def restore(self, state: dict[str, Any]) -> None:
        self.counts.restore(state)

    def _build_estimate(self, model: EmpiricalModel, moments: ReturnMoments) -> ReturnEstimate:
        # Little is staked on a model in which nearly every step had a new outcome.
        reduction = LEARNER.max_stake_reduction * model.missing_mass**LEARNER.missing_mass_exponent
        stake_share = LEARNER.max_stake_share * (1 - reduction)
        return ReturnEstimate(moments.mean, moments.variance, model.episode_count, moments.likely_low, stake_share)

    def _find_stationary_plan(self, model: EmpiricalModel, plan: Actions) -> tuple[Actions, ReturnMoments] | None:
        """Return a plan that ignores the step, if it takes few more episodes to certify than the greedy `plan`."""
        target = self.problem.target
        cost = self._candidate_moments.estimate_cost(target)
        if cost == math.inf or self.problem.horizon == 1:
            return None
        options = [(each, model.evaluate_plan(each)) for each in model.iterate_stationary_plans(plan)]
        best = min(options, key=lambda option: option[1].estimate_cost(target))
        max_extra_cost = LEARNER.stationary_cost_share * (cost + model.episode_count - self.log_count)
        return best if best[1].estimate_cost(target) <= cost + max_extra_cost else None

    def _propose_test_policy(self, model: EmpiricalModel) -> Any | None:
        """Return a policy that tests the model, if one is due: at most one for each model, and none before a reward."""
        if model is self._tested_model or not any(self.counts.observed_return_range):
            return None
        self._tested_model = model
        self._plan_count += 1
        problem = self.problem
        may_be_timed = problem.horizon > 1 and problem.rewards is None and not problem.stationary
        is_timed_plan_due = self._plan_count % LEARNER.timed_period == LEARNER.first_timed_plan
        if may_be_timed and (is_timed_plan_due or self._is_timed_plan_better):
            self._is_timed_plan_better = False
            self._timed_policy = model.plan_to_policy(model.plan_for_timed_rewards(self.rng), self.rng)
            return self._timed_policy
        return None if self._plan_count % LEARNER.candidate_period else self.propose_candidate()

    def _is_candidate_current(self) -> bool:
        """No new candidate is needed without new episodes, or while all returns are one value below the threshold."""
        lowest, highest = self.counts.observed_return_range
        is_flat = lowest == highest == self._candidate_moments.mean < self.problem.target.verification_threshold
        return is_flat or self._candidate_episode_count == self.counts.episode_count

    def _update_new_pair_count(self, count: int) -> None:
        """Until returns differ, plans stay frequent while they find any new pair: the last few may lead to the goal."""
        lowest, highest = self.counts.observed_return_range
        min_count = LEARNER.min_new_pair_count if count else self._new_pair_count / 2
        self._new_pair_count = max(count, min_count * (lowest == highest))

    def _update_model(self) -> EmpiricalModel:
        counts = self.counts
        if self._model is None or self._model.episode_count != counts.episode_count:
            counts.flush()
            if counts.episode_count >= self._pooling_due:
                self._pooling = select_pooling(counts, self._pooling)
                self._pooling_due = LEARNER.pooling_growth * counts.episode_count
            previous_count = 0 if self._model is None else self._model.tried_pair_count
            self._model = EmpiricalModel(counts, self._pooling)
            self._update_new_pair_count(self._model.tried_pair_count - previous_count)
        return self._model
