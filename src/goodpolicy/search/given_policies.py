"""Schedulers for policies that the caller gives: one for `check`, and a list or a generator for `choose`."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from goodpolicy.methods.report import Forecast
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.search.config import STREAM
from goodpolicy.search.forecast import estimate_refutation_cost, forecast_given_policy
from goodpolicy.search.given_stream import LAST_UNCHANGED, PAUSE, PAUSE_STOP_REASON
from goodpolicy.search.scheduler import Scheduler, compute_log_stake
from goodpolicy.search.statistics import ReturnStatistics
from goodpolicy.verification.verifier import Candidate, TrialDecision, Verifier
from goodpolicy.verification.wealth import LOG_ZERO, WealthProcess

_MAX_PERFECT_RETURNS = 32  # More barely change the estimated cost of a perfect policy.
_MAX_ADVISED_POLICIES = 10


class GivenPolicyScheduler(Scheduler):
    """A policy's index is its candidate id, and it is bet on as a mixture of constant bets.

    Attributes:
        refuter: A `FiniteSetRefuter`, or with several targets a `JointSetRefuter`.
        trial_counts: The trials of each policy.
    """

    def __init__(self, verifier: Verifier, refuter: Any) -> None:
        super().__init__(verifier)
        self.refuter = refuter
        self._threshold = 0.0 if self.target.criteria else self.target.verification_threshold  # For the moments.
        self.trial_counts: list[int] = []
        self._statistics: dict[int, Any] = {}

    @abstractmethod
    def _get_best_index(self) -> int: ...

    def observe_decision(self, decision: TrialDecision) -> None:
        assert decision.candidate_id is not None
        self.trial_counts[decision.candidate_id] += 1

    def finalize_plan(self) -> None:
        self.refuter.test_assumptions()

    def get_best_candidate(self) -> tuple[Any, float | None, Candidate | None]:
        certified = self.verifier.certified
        index = self._get_best_index() if certified is None else certified.id
        candidate = self.verifier.active_candidates.get(index)
        returns = np.empty(0) if candidate is None else candidate.process.observed_returns
        return self.get_given_policy(index), float(returns.mean()) if len(returns) else None, candidate

    def compute_forecast(self) -> Forecast:
        return self._forecast_best_policy()

    def _forecast_best_policy(self) -> Forecast:
        candidate = self.verifier.active_candidates.get(self._get_best_index())
        if candidate is None:
            return Forecast()
        return forecast_given_policy(self.target, candidate.process, self.refuter.processes[candidate.id])

    def snapshot(self) -> dict[str, Any]:
        return {"trial_counts": list(self.trial_counts)}

    def restore(self, state: dict[str, Any]) -> None:
        self.trial_counts = list(map(int, state["trial_counts"]))

    def _update_statistics(self, index: int) -> Any:
        """Read the new returns in launch order, since those that arrive first may be the short episodes."""
        if index not in self._statistics:
            self._statistics[index] = ReturnStatistics(self.target)
        statistics = self._statistics[index]
        if process := self.refuter.processes.get(index):
            for negated_return in process.get_returns(statistics.count).tolist():
                statistics.add(self.target.return_range[0] if math.isnan(negated_return) else -negated_return)
        return statistics


class ListScheduler(GivenPolicyScheduler):
    """Stakes equally on every policy, and runs the one with the highest upper confidence bound."""

    def __init__(self, verifier: Verifier, refuter: Any, policies: Sequence[Any]) -> None:
        super().__init__(verifier, refuter)
        self.trial_counts = [0] * len(policies)
        self._policies = policies
        self._means = np.zeros(len(policies))
        self._standard_errors = np.zeros(len(policies))
        self._update_all_scores()

    def decide_trial(self) -> TrialDecision:
        policy_count = len(self._policies)
        index = 0
        if policy_count > 1:
            # Optimism grows with the trials, so that one policy on the threshold cannot take them all.
            z = math.sqrt(math.log(2 + self.verifier.trial_count / policy_count))
            index = int((self._means + z * self._standard_errors).argmax())
        budget = self.verifier.budget
        # Rounding may leave the last policy slightly less than an equal share.
        equal_share = min(budget.log_initial - math.log(policy_count), budget.log_balance)
        log_stake = LOG_ZERO if index in self.verifier.active_candidates else equal_share
        return TrialDecision(self._policies[index], index, log_stake)

    def observe_decision(self, decision: TrialDecision) -> None:
        super().observe_decision(decision)
        self._update_score(decision.candidate_id or 0)

    def observe_outcome(self, policy: Any, candidate: Candidate | None, outcome: Any | None) -> None:
        assert candidate is not None
        self._update_score(candidate.id)

    def get_given_policy(self, candidate_id: int | None) -> Any:
        return self._policies[candidate_id or 0]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._update_all_scores()

    def _get_best_index(self) -> int:
        if np.isneginf(self._means).all():
            return max(self._statistics, key=lambda index: self._statistics[index].compute_moments().mean)
        return int((self._means - self._standard_errors).argmax())

    def _update_all_scores(self) -> None:
        for index in range(len(self._policies)):
            self._update_score(index)

    def _update_score(self, index: int) -> None:
        if len(self._policies) > 1:
            moments = self._update_statistics(index).compute_moments()
            self._means[index] = -math.inf if self.refuter.is_candidate_refuted(index) else moments.mean
            self._standard_errors[index] = math.sqrt(moments.variance / (self.trial_counts[index] + 1))


class StreamScheduler(GivenPolicyScheduler):
    """Runs one policy at a time and never returns to one, because producing the next may modify it."""

    def __init__(self, verifier: Verifier, refuter: Any, policies: Iterator[Any]) -> None:
        super().__init__(verifier, refuter)
        self._policies = policies
        self._policy: Any = None
        self._is_abandoned = True
        self._is_last = False
        self._continued_index: int | None = None
        self._reviewed_count = 0  # The earlier policies that `_waiting_factor` accounts for.
        self._waiting_factor = 1.0

    @property
    def current_policy(self) -> Any | None:
        """The last policy, unless it is abandoned."""
        return None if self._is_abandoned else self._policy

    def continue_policy(self, policy: Any | None, index: int) -> None:
        """Before `restore`, supply the policy with `index` that was paused, or None if it is unavailable."""
        self._policy = policy
        self._is_abandoned = policy is None
        self._continued_index = index

    @property
    def max_open_trials(self) -> float:
        if self._is_abandoned:
            return 0
        completed_count = max(0, self.trial_counts[-1] - len(self.verifier.open_trials))
        return (1 + self.target.has_baseline) * (1 + int(STREAM.open_trial_ratio * completed_count))

    def update_plan(self) -> None:
        """Take the next policy, once the last is abandoned and none of its trials is open."""
        if not self._is_abandoned or self.verifier.open_trials:
            return
        policy = next(self._policies, None)
        if policy is LAST_UNCHANGED:
            self._is_last = True
            self.observe_outcome(self._policy, self.verifier.last_candidate, None)
            self.update_plan()
        elif policy is PAUSE:
            self.stop_reason = PAUSE_STOP_REASON
        elif policy is None:
            self.refuter.close_set(len(self.trial_counts))
            self.stop_reason = "policies"
        else:
            self._policy = policy
            self._is_abandoned = False
            self.trial_counts.append(0)

    def decide_trial(self) -> TrialDecision:
        index = self._get_best_index()
        statistics = self._update_statistics(index)
        is_stake_due = (
            statistics.count >= STREAM.min_returns_before_stake
            and self.verifier.active_candidates[index].process.log_staked == LOG_ZERO
            and statistics.compute_moments().mean > self._threshold
        )
        log_stake = compute_log_stake(self.verifier.budget, STREAM.stake_fraction) if is_stake_due else LOG_ZERO
        return TrialDecision(self._policy, index, log_stake)

    def observe_outcome(self, policy: Any, candidate: Candidate | None, outcome: Any | None) -> None:
        if candidate is None or candidate.id not in self.verifier.active_candidates:
            return
        statistics = self._update_statistics(candidate.id)
        if statistics.count:
            self._is_abandoned = self.refuter.is_candidate_refuted(candidate.id) or self._is_too_costly(
                candidate, statistics
            )

    def compute_forecast(self) -> Forecast:
        """Refuting one policy of a generator gives no verdict, so only one that seems to pass has a forecast."""
        dropped_count = len(self.trial_counts) - (not self._is_abandoned)
        if not self._is_abandoned and self._is_sample_passing(dropped_count):
            return self._forecast_best_policy()
        if not (indices := list(filter(self._is_sample_passing, range(dropped_count)))):
            return Forecast()
        listed = ", ".join(map(str, indices[-_MAX_ADVISED_POLICIES:]))
        return Forecast(
            advice=f"These policies, counted from 0, passed in their few episodes but were dropped: {listed}. "
            "A new run could take them as a list."
        )

    def get_given_policy(self, candidate_id: int | None) -> Any | None:
        return self._policy if candidate_id in (self._continued_index, self._get_best_index()) else None

    @property
    def _may_wait(self) -> bool:
        return not self._is_last and len(self.trial_counts) >= STREAM.min_waiting_policies

    def _get_best_index(self) -> int:
        return len(self.trial_counts) - 1

    def _is_too_costly(self, candidate: Candidate, statistics: ReturnStatistics) -> bool:
        process = candidate.process
        budget = self.verifier.budget
        moments = statistics.compute_moments()
        refutation_cost = estimate_refutation_cost(moments, self.refuter.processes[candidate.id])
        if refutation_cost <= STREAM.max_refutation_cost_ratio * statistics.count:
            return False
        perfect = ReturnMoments(self.target.return_range[1], 0.0)
        perfect_cost = perfect.estimate_episodes(budget.log_initial, process.threshold, process.worst_return)
        earlier_count = self.verifier.trial_count - self.trial_counts[-1]
        max_cost = STREAM.max_perfect_cost_ratio * perfect_cost + STREAM.max_spent_ratio * earlier_count
        if self._estimate_cost(statistics, STREAM.optimistic_z, process, process.expected_log_wealth) > max_cost:
            return True
        return (
            self._may_wait
            and statistics.count * perfect_cost >= STREAM.min_waiting_evidence
            and self._is_waiting_cheaper(statistics, process)
        )

    def _is_waiting_cheaper(self, statistics: ReturnStatistics, process: WealthProcess) -> bool:
        """Compare the remaining cost with that of a new, perfect policy, as estimated from equally many returns."""
        perfect_statistics = ReturnStatistics(self.target)
        for _ in range(min(statistics.count, _MAX_PERFECT_RETURNS)):
            perfect_statistics.add(self.target.return_range[1])
        log_refund = min(process.expected_log_wealth, process.log_staked)
        log_next_stake = compute_log_stake(self.verifier.budget, STREAM.stake_fraction, log_refund)
        perfect_cost = self._estimate_cost(perfect_statistics, STREAM.waiting_z, process, log_next_stake)
        waiting_cost = self._estimate_waiting_cost(
            max(STREAM.min_waiting_cost, STREAM.waiting_perfect_ratio * perfect_cost)
        )
        return self._estimate_cost(statistics, STREAM.waiting_z, process, process.expected_log_wealth) > waiting_cost

    def _estimate_waiting_cost(self, initial_cost: float) -> float:
        """Each policy that seemed good and was dropped suggests that a much better one will not come."""
        while self._reviewed_count < self._get_best_index():
            self._waiting_factor *= STREAM.waiting_growth if self._is_sample_passing(self._reviewed_count) else 1
            self._reviewed_count += 1
        return self._waiting_factor * initial_cost + STREAM.waiting_spent_ratio * sum(self.trial_counts[:-1])

    def _is_sample_passing(self, index: int) -> bool:
        return bool(self._update_statistics(index).compute_moments().mean > self._threshold)

    def _estimate_cost(
        self, statistics: ReturnStatistics, z: float, process: WealthProcess, log_wealth: float
    ) -> float:
        """Estimate the trials until certification, with `z` standard errors added to the mean."""
        if log_wealth == LOG_ZERO:
            log_wealth = compute_log_stake(self.verifier.budget, STREAM.stake_fraction)
        optimistic = statistics.compute_moments().shift_mean(z, statistics.count)
        return optimistic.estimate_episodes(log_wealth, process.threshold, process.worst_return)
