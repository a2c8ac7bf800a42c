"""The scheduler for every learner: explore or verify, and with what stake and bet. See docs/method.md."""

import math
from collections import deque
from statistics import median_high
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.learners.base import Learner
from goodpolicy.learners.targets.base import TargetLearner
from goodpolicy.methods.report import CONTRADICTION_STOP_REASON, FUTILITY_STOP_REASON, Forecast, TargetResult
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.score_moments import JointMoments
from goodpolicy.refutation.tabular import TabularRefuter
from goodpolicy.search.candidates import CandidateEstimate, CandidateSelector, is_same_policy
from goodpolicy.search.config import FORECAST, FUTILITY, SCHEDULER
from goodpolicy.search.forecast import forecast_alternative, forecast_targets
from goodpolicy.search.futility import FutilityMonitor
from goodpolicy.search.refutation_schedule import RefutationSchedule
from goodpolicy.search.scheduler import Scheduler, compute_log_stake
from goodpolicy.search.target_candidates import TargetSelector
from goodpolicy.search.verdict_forecaster import VerdictForecaster
from goodpolicy.verification.budget import compute_log_refund, subtract_logs
from goodpolicy.verification.verifier import Candidate, TrialDecision, Verifier
from goodpolicy.verification.wealth import LOG_ZERO


class LearnerScheduler(Scheduler):
    """A plan is either to verify `candidate` or to run `exploration_policy`, and lasts until the next is due.

    Args:
        refuter: `None` if the problem is not tabular.
        rng: Draws the random policies that run while the learner proposes none.
        baseline: Runs a share of the exploration, since the learner's threshold depends on its value.
    """

    def __init__(
        self,
        verifier: Verifier,
        refuter: TabularRefuter | None,
        learner: Learner,
        rng: np.random.Generator,
        baseline: Any = None,
    ) -> None:
        super().__init__(verifier)
        self.learner = learner
        self.candidate: CandidateEstimate | None = None
        self.exploration_policy: Any = None
        self._rng = rng
        self._baseline = baseline
        self._selector = (
            TargetSelector(verifier, learner, baseline)
            if isinstance(learner, TargetLearner)
            else CandidateSelector(verifier, learner)
        )
        self._refutation = None if refuter is None else RefutationSchedule(verifier, refuter)
        can_refute = refuter is not None and learner.supports_refutation
        self._futility = None if can_refute else FutilityMonitor(self._selector.threshold)
        self._episode_count = 0  # Observed by the learner, logs included.
        self._probe_count = 0
        self._lowest_return = math.inf
        self._max_open_count = 0
        self._due_trial_count = 0.0
        self._due_episode_count = 0.0
        self._replan_log_wealth = LOG_ZERO
        self._trial_limit = math.inf
        self._limit_review_due = math.inf
        self._optimistic_values: deque[float] = deque(maxlen=FORECAST.optimism_window)
        self._seed_group: int | None = None  # Of the next exploration trial.
        self._group_start: tuple[int, int] | None = None  # The latest seed group, and its first trial.

    @property
    def max_open_trials(self) -> float:
        """Open trials are wasted if they follow a stale plan, or end after the verdict."""
        if self.is_waiting:
            return 0
        active = self._get_verified_candidate()
        if active is None or self.candidate is None:
            return math.inf
        cost = self._selector.estimate_cost(self.candidate._replace(log_wealth=active.process.expected_log_wealth), 0)
        return SCHEDULER.min_open_trials + SCHEDULER.open_cost_share * cost

    @property
    def is_waiting(self) -> bool:
        """Early plans improve so fast that trials go out in waves."""
        wave_end = max(SCHEDULER.wave_episodes, SCHEDULER.wave_rounds * self._max_open_count)
        return bool(self.verifier.open_trials) and self.verifier.trial_count < wave_end

    def limit_trials(self, max_trial_count: float) -> None:
        start = self.verifier.trial_count
        if self._refutation is not None and self._futility is None:
            self._trial_limit = start + max_trial_count
            self._limit_review_due = start + max(FUTILITY.min_limit_review_count, start)

    def update_plan(self) -> None:
        verifier = self.verifier
        active = verifier.last_candidate
        if (
            verifier.trial_count < self._due_trial_count
            and self._episode_count < self._due_episode_count
            and (active is None or active.process.expected_log_wealth >= self._replan_log_wealth)
        ):
            return
        self._plan_trials()
        interval = self._compute_plan_interval()
        self._due_trial_count = verifier.trial_count + interval
        self._due_episode_count = self._episode_count + interval
        self._replan_log_wealth = LOG_ZERO
        if self.candidate is not None and self.exploration_policy is None:
            self._replan_log_wealth = self.candidate.log_wealth - math.log(SCHEDULER.replan_wealth_drop)

    def decide_trial(self) -> TrialDecision:
        if self._selector.is_baseline_due():
            return TrialDecision(self._baseline)
        if self.exploration_policy is not None:
            self._probe_count += self.exploration_policy is self._selector.get_probe_policy()
            return TrialDecision(self.exploration_policy, seed_number=self._take_seed_number())
        if self.candidate is None:
            return TrialDecision(self.learner.problem.sample_open_loop_policy(self._rng))
        bet = self._selector.compute_bet(self.candidate)
        log_stake = self._compute_log_stake(self.candidate)
        return TrialDecision(self.candidate.policy, self.candidate.candidate_id, log_stake, bet)

    def observe_decision(self, decision: TrialDecision) -> None:
        self._max_open_count = max(self._max_open_count, len(self.verifier.open_trials))
        planned = self.candidate
        if planned is None or decision.candidate_id is None or decision.candidate_id < planned.candidate_id:
            return
        if decision.candidate_id > planned.candidate_id or not is_same_policy(decision.policy, planned.policy):
            # Another process that shares the study has started its own candidate.
            self.candidate = None
            self._due_trial_count = 0

    def observe_outcome(self, policy: Any, candidate: Candidate | None, outcome: Episode | None) -> None:
        if outcome is None:
            return
        self._episode_count += 1
        self._lowest_return = min(self._lowest_return, outcome.total)
        if policy is None:
            self._due_trial_count = 0
        else:
            planned = self.candidate
            is_planned = candidate is not None and planned is not None and is_same_policy(policy, planned.policy)
            self._selector.record_episode(policy, outcome, candidate is not None, planned if is_planned else None)
        self.learner.observe_episode(policy, outcome)

    def finalize_plan(self) -> None:
        is_undecided = self.verifier.certified is None
        if is_undecided:
            self._select_candidate()
            self._due_trial_count = 0
        if self._refutation and (is_undecided or self._refutation.refuter.has_step_for_each_cell()):
            self._refutation.update_bound(self._get_best_value(), is_final=True)

    def get_best_candidate(self) -> tuple[Any, float | None, Candidate | None]:
        entry = self.verifier.certified
        if entry is not None:
            return entry.policy, self._selector.compute_result_estimate(entry.policy, entry), entry
        if self.candidate is None:
            return None, None, None
        policy = self.candidate.policy
        active = self.verifier.last_candidate
        entry = active if active is not None and is_same_policy(active.policy, policy) else None
        return policy, self._selector.compute_result_estimate(policy, entry, self.candidate), entry

    def compute_forecast(self) -> Forecast:
        candidate = self.candidate
        if candidate is None or self.verifier.trial_count == len(self.verifier.open_trials):
            return Forecast()
        if isinstance(candidate.moments, JointMoments):
            return forecast_targets(self.target, candidate.moments, candidate.log_wealth)
        if self.stop_reason == FUTILITY_STOP_REASON and self._futility is not None:
            # The candidate is the best of many estimates, whose largest error grows with their number.
            z = FORECAST.near_threshold_z + math.sqrt(math.log(self.verifier.trial_count))
            moments = candidate.moments.shift_mean(-z, candidate.estimate.sample_count)
            return forecast_alternative(self.target, moments, FORECAST.alternative_episode_count)
        forecast = self._build_forecaster(candidate).compute_forecast(self._lowest_return)
        if self.stop_reason == FUTILITY_STOP_REASON:
            advice = f"{forecast.advice or ''} To go on, resume with a higher max_episodes."
            return forecast._replace(advice=advice.strip())
        return forecast

    def build_target_results(self, policy: Any, candidate: Candidate | None) -> tuple[TargetResult, ...]:
        return self._selector.build_target_results(policy)

    def snapshot(self) -> dict[str, Any]:
        return {
            "episode_count": self._episode_count,
            "lowest_return": self._lowest_return,
            "learner_name": self.learner.name,
            "learner": self.learner.snapshot(),
        }

    def can_restore(self, state: dict[str, Any]) -> bool:
        return state["learner_name"] == self.learner.name and state["learner"] is not None

    def restore(self, state: dict[str, Any]) -> None:
        self._lowest_return = float(state["lowest_return"])
        if self.can_restore(state):
            self._episode_count = int(state["episode_count"])
            self.learner.restore(state["learner"])

    @property
    def _exploration_count(self) -> int:
        """Exploration trials and logged episodes."""
        return self.verifier.exploration_count + self._log_count

    @property
    def _log_count(self) -> int:
        return max(0, self._episode_count - self.verifier.trial_count)

    @property
    def _max_verification_cost(self) -> float:
        return SCHEDULER.max_verification_cost_ratio * self._exploration_count

    def _build_forecaster(self, candidate: CandidateEstimate) -> VerdictForecaster:
        assert isinstance(candidate.moments, ReturnMoments)
        optimistic_value = median_high(self._optimistic_values or [math.inf])
        refuter = None if self._refutation is None else self._refutation.refuter
        return VerdictForecaster(
            self.target,
            candidate.moments,
            candidate.estimate.sample_count,
            candidate.log_wealth,
            optimistic_value,
            refuter,
        )

    def _is_trial_limit_insufficient(self) -> bool:
        """Whether both verdicts need far more trials than this call has left. It is checked at growing intervals."""
        trial_count = self.verifier.trial_count
        if self.candidate is None or trial_count < self._limit_review_due or self.stop_reason is not None:
            return False
        self._limit_review_due = SCHEDULER.review_growth * trial_count
        remaining_count = self._trial_limit - trial_count
        if remaining_count < trial_count / 2:  # Stopping would save little.
            return False
        return (
            self._build_forecaster(self.candidate).estimate_min_episodes()
            > FUTILITY.min_shortfall_ratio * remaining_count
        )

    def _select_candidate(self) -> None:
        self.candidate = self._selector.select_candidate(self._episode_count, self._max_verification_cost)

    def _plan_trials(self) -> None:
        self.learner.log_count = self._log_count
        self._select_candidate()
        self.learner.seed_group = None
        self.exploration_policy = self._select_exploration_policy()
        self._seed_group = self.learner.seed_group
        if self._futility is not None and (candidate := self.candidate) is not None:
            standard_error = math.sqrt(candidate.moments.variance / candidate.estimate.sample_count)
            self._futility.record_estimate(self._episode_count, candidate.moments.mean, standard_error)
            self.stop_reason = FUTILITY_STOP_REASON if self._futility.is_futile else None
        elif self._is_trial_limit_insufficient():
            self.stop_reason = FUTILITY_STOP_REASON
        if self._refutation is None or self.stop_reason == FUTILITY_STOP_REASON:
            return
        is_refuting = (
            self.exploration_policy is not None
            and self.learner.supports_refutation
            and self.learner.optimistic_value < self.target.refutation_threshold
        )
        if not is_refuting and not self._refutation.is_due():
            return
        best_value = self._get_best_value()
        bound = self._refutation.update_bound(best_value)
        if bound is None:
            return
        if is_refuting:
            self.exploration_policy = self.learner.propose_refutation_policy(bound)
        is_below_threshold = best_value is not None and max(best_value, bound.value) < self.target.refutation_threshold
        self.stop_reason = (
            CONTRADICTION_STOP_REASON if is_below_threshold and self._refutation.refuter.violation else None
        )

    def _select_exploration_policy(self) -> Any | None:
        """Return the policy to explore with, or `None` to verify the candidate."""
        candidate = self.candidate
        if candidate is None:
            return self.learner.propose_exploration_policy()
        if self.learner.needs_episode:
            return self.learner.propose_exploration_policy() or candidate.policy
        if self._selector.needs_pairs(candidate):
            return None
        verifier = self.verifier
        cost = self._selector.estimate_cost(candidate)
        may_verify = (
            verifier.exploration_count + 1 >= SCHEDULER.min_exploration_share * verifier.trial_count
            and self._exploration_count + 1 >= SCHEDULER.min_prior_exploration_share * cost
        )
        pessimistic_cost = self._selector.estimate_cost(candidate, -SCHEDULER.pessimistic_z)
        max_pessimistic_cost = SCHEDULER.max_pessimistic_cost_ratio * self._exploration_count
        if may_verify and (cost <= self._max_verification_cost or pessimistic_cost <= max_pessimistic_cost):
            return None
        if self._is_probe_due():
            return self._selector.get_probe_policy()
        policy = self.learner.propose_exploration_policy()
        self._optimistic_values.append(self.learner.optimistic_value)
        if policy is None:
            return None if may_verify else candidate.policy
        cautious_mean = candidate.moments.shift_mean(-SCHEDULER.selection_bias_z, candidate.estimate.sample_count).mean
        max_optimism = SCHEDULER.max_optimism_ratio * (cautious_mean - self._selector.threshold)
        return None if may_verify and self.learner.optimistic_value - cautious_mean < max_optimism else policy

    def _take_seed_number(self) -> int | None:
        """Only the first trial of a plan shares a seed, since a second would repeat its episode."""
        group, self._seed_group = self._seed_group, None
        if group is None:
            return None
        if self._group_start is not None and self._group_start[0] == group:
            return self._group_start[1]
        self._group_start = group, self.verifier.trial_count
        return None

    def _is_probe_due(self) -> bool:
        if self._selector.get_probe_policy() is None:
            return False
        is_promising = self._selector.is_probe_promising(self._episode_count, self._max_verification_cost)
        share = SCHEDULER.max_probe_share if is_promising else SCHEDULER.min_probe_share
        return self._probe_count < share * self.verifier.exploration_count

    def _compute_plan_interval(self) -> int:
        """Return the episodes until the next plan. They grow with its cost, so that planning stays a small share."""
        is_exploring = self.exploration_policy is not None
        if is_exploring and self._max_open_count > 1 and self.verifier.trial_count < SCHEDULER.wave_episodes:
            return 1  # Each trial of an early wave gets its own exploration policy.
        staleness = SCHEDULER.exploration_staleness if is_exploring else SCHEDULER.verification_staleness
        active = self._get_verified_candidate()
        if active is not None and active.process.expected_log_wealth > active.process.log_staked:
            staleness = SCHEDULER.profitable_staleness
        cost = self.learner.estimate_planning_cost()
        plan_count = max(SCHEDULER.min_plans_per_doubling, SCHEDULER.min_plans_per_sweep * cost.plans_per_sweep)
        interval = max(1, self._episode_count / plan_count, min(1 + staleness * self._episode_count, cost.episodes))
        if is_exploring and self._log_count:  # Otherwise many logs would make each exploring plan last many trials.
            interval = min(interval, 1 + staleness * self.verifier.trial_count)
        return int(interval)

    def _compute_log_stake(self, candidate: CandidateEstimate) -> float:
        budget = self.verifier.budget
        active = self.verifier.last_candidate
        fraction = SCHEDULER.stake_fraction * candidate.estimate.stake_share
        if active is None or candidate.candidate_id > active.id:
            return compute_log_stake(
                budget, fraction, LOG_ZERO if active is None else compute_log_refund(active.process)
            )
        # The stake is raised as the learner's model matures, and as earlier candidates are refunded.
        log_staked = active.process.log_staked
        log_full_stake = compute_log_stake(budget, fraction, log_staked)
        is_top_up_due = log_full_stake > log_staked + SCHEDULER.min_log_top_up
        return subtract_logs(log_full_stake, log_staked) if is_top_up_due else LOG_ZERO

    def _get_best_value(self) -> float | None:
        return None if self.candidate is None else self.candidate.moments.mean

    def _get_verified_candidate(self) -> Candidate | None:
        """Return the candidate that the next trial bets on, if the verifier already has it."""
        if self.exploration_policy is not None or self.candidate is None:
            return None
        return self.verifier.active_candidates.get(self.candidate.candidate_id)
