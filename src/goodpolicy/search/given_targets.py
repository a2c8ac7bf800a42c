"""The schedulers of `check` and `choose` for several targets."""

from typing import Any

from goodpolicy.methods.report import Forecast, TargetResult
from goodpolicy.search.config import STREAM
from goodpolicy.search.forecast import forecast_targets
from goodpolicy.search.given_policies import GivenPolicyScheduler, ListScheduler, StreamScheduler
from goodpolicy.search.policy_sample import PolicySample
from goodpolicy.search.scheduler import compute_log_stake
from goodpolicy.verification.verifier import Candidate, TrialDecision
from goodpolicy.verification.wealth import LOG_ZERO


class _TargetMixin(GivenPolicyScheduler):
    """Ranks policies by their least margin, and adds a bet for each target."""

    def decide_trial(self) -> TrialDecision:
        decision = super().decide_trial()  # type: ignore[safe-super]
        assert decision.candidate_id is not None
        return decision._replace(bet=self._update_statistics(decision.candidate_id).compute_bets())

    def _forecast_best_policy(self) -> Forecast:
        candidate = self.verifier.active_candidates.get(self._get_best_index())
        if candidate is None:
            return Forecast()
        moments = self._update_statistics(candidate.id).compute_moments()
        return forecast_targets(self.target, moments, candidate.process.expected_log_wealth)

    def build_target_results(self, policy: Any, candidate: Candidate | None) -> tuple[TargetResult, ...]:
        index = self._get_best_index() if candidate is None else candidate.id
        return self._update_statistics(index).build_target_results(self.refuter.get_missed_indices(index))

    def _update_statistics(self, index: int) -> PolicySample:
        if index not in self._statistics:
            self._statistics[index] = PolicySample(self.target)
        sample: PolicySample = self._statistics[index]
        sample.read_candidate(self.verifier.active_candidates.get(index))
        return sample


class TargetListScheduler(_TargetMixin, ListScheduler):
    pass


class TargetStreamScheduler(_TargetMixin, StreamScheduler):
    def _is_too_costly(self, candidate: Candidate, statistics: Any) -> bool:
        log_wealth = candidate.process.expected_log_wealth
        if log_wealth == LOG_ZERO:
            log_wealth = compute_log_stake(self.verifier.budget, STREAM.stake_fraction)
        if statistics.count < STREAM.min_target_count:
            return False
        moments = statistics.compute_moments()
        limits = [(STREAM.optimistic_z, STREAM.max_target_cost + STREAM.max_spent_ratio * self.verifier.trial_count)]
        if self._may_wait:
            limits.append((STREAM.target_waiting_z, self._estimate_waiting_cost(STREAM.target_waiting_cost)))
        if all(moments.shift_mean(z).estimate_episodes(log_wealth) <= max_cost for z, max_cost in limits):
            return False
        refutation_cost = statistics.estimate_refutation_trials() - statistics.count
        return bool(refutation_cost > STREAM.max_refutation_cost_ratio * statistics.count)

    def _is_sample_passing(self, index: int) -> bool:
        return bool(self.refuter.is_sample_passing(index))
