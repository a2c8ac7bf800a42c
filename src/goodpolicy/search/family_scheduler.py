"""The scheduler for a family with few members, which can all be refuted."""

from typing import Any

import numpy as np

from goodpolicy.learners.base import Learner
from goodpolicy.methods.report import Forecast
from goodpolicy.policies.families import ParameterFamily
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.refutation.finite_set import FiniteSetRefuter
from goodpolicy.refutation.joint_set import JointSetRefuter
from goodpolicy.search.config import SCHEDULER
from goodpolicy.search.forecast import add_tolerance_advice, estimate_refutation_cost
from goodpolicy.search.learner_scheduler import LearnerScheduler
from goodpolicy.verification.verifier import Verifier


class FamilyScheduler(LearnerScheduler):
    """While the best member seems to miss the threshold, most exploration goes to those that are not refuted yet."""

    def __init__(
        self,
        verifier: Verifier,
        refuter: FiniteSetRefuter | JointSetRefuter,
        learner: Learner,
        family: ParameterFamily,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(verifier, None, learner, rng)
        self._futility = None
        self._refuter = refuter
        self._members = list(map(family.bind, family.space.iterate_combinations()))

    def compute_forecast(self) -> Forecast:
        candidate = self.candidate
        if candidate is None or self._is_promising() or isinstance(self._refuter, JointSetRefuter):
            return super().compute_forecast()
        assert isinstance(candidate.moments, ReturnMoments)
        forecast = Forecast()
        processes = self._refuter.processes
        if len(processes) == len(self._members):
            cost = sum(
                estimate_refutation_cost(ReturnMoments(-returns.mean(), returns.var()), process)
                for process in processes.values()
                if not process.is_certified and len(returns := process.observed_returns)
            )
            forecast = Forecast(int(cost) + 1 if np.isfinite(cost) else None)
        return add_tolerance_advice(forecast, self.target, candidate.moments, int(candidate.estimate.sample_count))

    def _is_promising(self) -> bool:
        threshold = self._selector.threshold if self.target.criteria else self.target.refutation_threshold
        return self.candidate is not None and self.candidate.moments.mean > threshold

    def _select_exploration_policy(self) -> Any | None:
        if self.candidate is None or self._is_promising():
            return super()._select_exploration_policy()
        refuter = self._refuter
        indices = [index for index in range(len(self._members)) if not refuter.is_candidate_refuted(index)]
        # The learner has the first episodes to itself, since "found" is usually far cheaper.
        share = SCHEDULER.refutation_share * min(1.0, self.verifier.trial_count / (2 * len(self._members)))
        if self._rng.random() >= share or not indices:
            policy = super()._select_exploration_policy()
            if not indices or policy is None or any(policy == self._members[index] for index in indices):
                return policy
        return self._members[self._rng.choice(indices)]
