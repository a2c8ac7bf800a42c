"""Makes a known policy the first candidate of any learner."""

import math
from typing import Any

from goodpolicy.core.episode import Episode
from goodpolicy.learners.base import Learner, PlanningCost, ReturnEstimate
from goodpolicy.policies.families import ParameterSetting
from goodpolicy.policies.parametric import BoundPolicy
from goodpolicy.search.config import INITIAL_POLICY
from goodpolicy.search.statistics import ReturnStatistics


class InitialPolicyLearner(Learner):
    """Proposes the better of `initial_policy` and the candidate of `inner`, which learns from every episode.

    Args:
        is_candidate: If not, as when the search is within a family, `initial_policy` only runs the first episodes.
    """

    def __init__(self, inner: Learner, initial_policy: Any, is_candidate: bool = True) -> None:
        super().__init__(inner.problem, inner.rng)
        self.name = inner.name
        self.supports_refutation = inner.supports_refutation
        self._inner = inner
        self._initial_policy = initial_policy
        self._statistics = ReturnStatistics(inner.problem.target)
        self._episode_count = 0
        self._is_candidate = is_candidate

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        self._episode_count += 1
        if self._is_initial(policy):
            self._statistics.add(episode.total)
            policy = policy if isinstance(policy, BoundPolicy | ParameterSetting) else None
        self._inner.observe_episode(policy, episode)

    def propose_candidate(self) -> Any | None:
        if not self._is_candidate:
            candidate = self._inner.propose_candidate()
            self.needs_episode = self._inner.needs_episode
            return candidate
        self.needs_episode = self._statistics.count < INITIAL_POLICY.min_episode_count
        # While the initial policy is above the threshold, training would only cost time.
        is_sufficient = self._compute_bound(-INITIAL_POLICY.optimistic_z) > self.problem.target.threshold
        if self.needs_episode or is_sufficient or (candidate := self._inner.propose_candidate()) is None:
            return self._initial_policy
        self.needs_episode = self._inner.needs_episode
        estimate = self._inner.estimate_return(candidate)
        mean = self.problem.target.threshold if estimate is None else estimate.mean
        return self._initial_policy if self._compute_bound(0) > mean else candidate

    def propose_exploration_policy(self) -> Any | None:
        count = self._statistics.count
        optimistic_value = self._compute_bound(INITIAL_POLICY.optimistic_z) if self._is_candidate else -math.inf
        is_promising = optimistic_value > self.problem.target.threshold
        if count < INITIAL_POLICY.min_episode_count or (
            is_promising and count < INITIAL_POLICY.max_share * self._episode_count
        ):
            self.optimistic_value = math.inf
            return self._initial_policy
        self._inner.seed_group = None
        policy = self._inner.propose_exploration_policy()
        self.seed_group = self._inner.seed_group
        self.optimistic_value = max(self._inner.optimistic_value, optimistic_value)
        return policy

    def propose_refutation_policy(self, bound: Any) -> Any:
        return self._inner.propose_refutation_policy(bound)

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        if not self._is_initial(policy):
            return self._inner.estimate_return(policy)
        moments = self._statistics.compute_moments()
        return ReturnEstimate(moments.mean, moments.variance, self._statistics.count + 1)

    def estimate_planning_cost(self) -> PlanningCost:
        return self._inner.estimate_planning_cost()

    def snapshot(self) -> dict[str, Any] | None:
        return self._inner.snapshot()

    def restore(self, state: dict[str, Any]) -> None:
        self._inner.restore(state)

    def _is_initial(self, policy: Any | None) -> bool:
        return policy is self._initial_policy or bool(policy == self._initial_policy)

    def _compute_bound(self, z: float) -> float:
        return self._statistics.compute_moments().shift_mean(z, self._statistics.count + 1).mean
