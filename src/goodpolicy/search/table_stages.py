"""Stages for a tabular study without a baseline, which keeps its learner and its "none"."""

from typing import Any

import numpy as np

from goodpolicy.learners.base import Learner
from goodpolicy.methods.report import Forecast, TargetResult
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.search.scheduler import Scheduler
from goodpolicy.search.stages import STAGES, Stage, StageScheduler
from goodpolicy.verification.verifier import Candidate, TrialDecision


class TableStageScheduler(StageScheduler):
    """Holds one decision of `inner` for a whole stage. `inner` sees every trial, and keeps the refuter up to date."""

    def __init__(self, inner: Scheduler, learner: Learner, max_protocols: int | None, rng: np.random.Generator) -> None:
        super().__init__(inner.verifier, max_protocols, rng)
        self._inner = inner
        self._learner = learner

    def update_plan(self) -> None:
        self._inner.update_plan()
        self.stop_reason = self._inner.stop_reason

    def observe_decision(self, decision: TrialDecision) -> None:
        self._inner.observe_decision(decision)

    def observe_outcome(self, policy: Any, candidate: Candidate | None, outcome: Any | None) -> None:
        self._inner.observe_outcome(policy, candidate, outcome)

    def finalize_plan(self) -> None:
        self._inner.finalize_plan()

    def get_best_candidate(self) -> tuple[Any, float | None, Candidate | None]:
        return self._inner.get_best_candidate()

    def compute_forecast(self) -> Forecast:
        return self._inner.compute_forecast()

    def build_target_results(self, policy: Any, candidate: Candidate | None) -> tuple[TargetResult, ...]:
        return self._inner.build_target_results(policy, candidate)

    def snapshot(self) -> dict[str, Any]:
        return self._inner.snapshot()

    def can_restore(self, state: dict[str, Any]) -> bool:
        return self._inner.can_restore(state)

    def restore(self, state: dict[str, Any]) -> None:
        self._inner.restore(state)

    def _propose_stage(self, used: list[Any], may_add: bool) -> Stage:
        self.update_plan()
        decision = self._inner.decide_trial()
        stage = self._create_stage(STAGES.min_table_size)
        active = self.verifier.last_candidate
        if not may_add:
            return self._add_candidate(stage, used[-1] if active is None else active.policy)
        if decision.candidate_id is not None:
            return stage._replace(candidate=decision.policy, bet=0.0 if self.target.criteria else decision.bet)
        policies = [decision.policy]
        for _ in range(STAGES.variant_count - 1):
            policy = self._learner.propose_exploration_policy()
            policies.append(policy or self._learner.problem.sample_open_loop_policy(self._rng))
        stage = stage._replace(exploration_policies=tuple(policies))
        if active is not None and active.process.expected_log_wealth > active.process.log_staked:
            return self._add_candidate(stage, active.policy)._replace(exploration_share=0.25)
        return stage

    def _add_candidate(self, stage: Stage, policy: Any) -> Stage:
        estimate = None if self.target.criteria else self._learner.estimate_return(policy)
        if estimate is None:
            return stage._replace(candidate=policy)
        moments = ReturnMoments(estimate.mean, estimate.variance)
        bet, _ = moments.compute_kelly_bet(self.target.verification_threshold, self.target.return_limits[0])
        return stage._replace(candidate=policy, bet=bet)
