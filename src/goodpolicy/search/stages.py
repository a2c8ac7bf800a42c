"""A scheduler that keeps to a few protocols for a whole stage. See docs/method.md."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.search.policy_sample import PolicySample
from goodpolicy.search.scheduler import Scheduler, compute_log_stake
from goodpolicy.verification.budget import compute_log_refund
from goodpolicy.verification.randomized_wealth import RandomizedWealthProcess
from goodpolicy.verification.verifier import Candidate, TrialDecision, Verifier
from goodpolicy.verification.wealth import LOG_ZERO, ScheduledWealthProcess


@dataclass(frozen=True)
class StageConfig:
    """Attributes:
    min_table_size: The fewest results that end a stage of a tabular study without a baseline,
    min_protocol_size: and of any other study.
    growth: A stage has at least this share of all earlier trials.
    variant_count: The most protocols that a stage adds to explore with.
    reserved_count: Variants leave this many of `max_protocols` to the best protocols, or half if that is less.
    stake_fraction: The share of the error budget that a new candidate gets,
    full_stake_fraction: and if it is refunded, or can have no successor.
    bet_prior_weight: The weight of a stage's bet against the candidate's own scores, as a squared z-score.
    min_bet_share: The least share of that bet that is kept.
    selection_bias_z: Standard errors by which a new candidate's estimate is lowered.
    max_prior_count: The most subjects of its own that a candidate's estimate counts as.
    max_cost_ratio: A candidate is verified if that takes at most this many times the episodes so far.
    switch_cost_ratio: A new protocol must take at most this share of the subjects that an earlier one still needs.
    log_half_life: The trials after which a log has half the weight of a trial, since logs may be biased.
    refit_growth: The growth of the episode count between two fits of the predicted return.
    """

    min_table_size: int = 10
    min_protocol_size: int = 40
    growth: float = 0.5
    variant_count: int = 2
    reserved_count: int = 3
    stake_fraction: float = 0.7
    full_stake_fraction: float = 0.92
    bet_prior_weight: float = 6.0
    min_bet_share: float = 0.1
    selection_bias_z: float = 0.7
    max_prior_count: float = 300.0
    max_cost_ratio: float = 4.0
    switch_cost_ratio: float = 0.7
    log_half_life: float = 500.0
    refit_growth: float = 1.2


STAGES = StageConfig()


class Stage(NamedTuple):
    """The protocols for the next subjects.

    Attributes:
        first_number: The number of its first trial.
        size: The results after which the next stage is planned.
        candidate: The protocol that is bet on, or `None`.
        exploration_policies: Each gets an equal part of `exploration_share`. `None` stands for the baseline.
        stake_fraction: Of the error budget, if the candidate is new.
        bet: λ for a plain threshold, or for the margin over the baseline.
    """

    first_number: int
    size: int
    candidate: Any = None
    exploration_policies: tuple[Any, ...] = ()
    exploration_share: float = 0.0
    stake_fraction: float = STAGES.full_stake_fraction
    bet: float = 0.0

    @property
    def protocols(self) -> list[Any]:
        return [policy for policy in (self.candidate, *self.exploration_policies) if policy is not None]


class StageScheduler(Scheduler):
    """Draws each trial from the latest stage. The study stores every stage, so that all processes follow the same.

    Args:
        max_protocols: The most distinct policies that subjects may get, besides the baseline.

    Attributes:
        stages: Those that were started, and the latest.
        first_state: The state of the next subject, if it is known before the assignment.
    """

    supports_snapshot = True

    def __init__(self, verifier: Verifier, max_protocols: int | None, rng: np.random.Generator) -> None:
        super().__init__(verifier)
        self.stages: list[Stage] = []
        self.first_state: Any = None
        self._max_protocols = max_protocols or math.inf
        self._rng = rng
        self._samples: dict[Candidate | None, PolicySample] = {}

    @property
    def is_stage_due(self) -> bool:
        if not self.stages:
            return True
        first_number, size, *_ = self.stages[-1]
        open_count = sum(number >= first_number for number in self.verifier.open_trials)
        return self.verifier.trial_count - first_number - open_count >= size

    @property
    def is_stage_started(self) -> bool:
        return bool(self.stages) and self.verifier.trial_count > self.stages[-1].first_number

    def start_stage(self, stage: Stage) -> None:
        self.stages = [*(each for each in self.stages if each.first_number < stage.first_number), stage]

    def plan_stage(self) -> Stage:
        """Return the next stage, within `max_protocols`."""
        started = [stage for stage in self.stages if stage.first_number < self.verifier.trial_count]
        used = list(dict.fromkeys(policy for stage in started for policy in stage.protocols))
        stage = self._propose_stage(used, len(used) < self._max_protocols)
        if stage.candidate is not None and stage.candidate not in used:
            used.append(stage.candidate)
            if len(used) == self._max_protocols:
                stage = stage._replace(stake_fraction=STAGES.full_stake_fraction)
        policies: list[Any] = []
        for index, policy in enumerate(dict.fromkeys(stage.exploration_policies)):
            reserved_count = min(STAGES.reserved_count, self._max_protocols / 2) if index else 1
            has_room = not used or len(used) + reserved_count < self._max_protocols
            if policy is not None and policy not in used and has_room:
                used.append(policy)
            if policy is None or policy in used:
                policies.append(policy)
        if stage.candidate is None and all(policy is None for policy in policies):
            policies += used
        share = 1.0 if stage.candidate is None else stage.exploration_share * bool(policies)
        return stage._replace(exploration_policies=tuple(policies), exploration_share=share)

    def decide_trial(self) -> TrialDecision:
        stage = self.stages[-1]
        if self._rng.random() < stage.exploration_share:
            policy = stage.exploration_policies[self._rng.integers(len(stage.exploration_policies))]
            return TrialDecision(policy, is_control=policy is None)
        verifier = self.verifier
        if (entry := self.find_candidate(stage.candidate)) is not None:
            return TrialDecision(entry.policy, entry.id, LOG_ZERO, self._compute_bet(stage, entry))
        if verifier.is_concurrent:
            log_stake = math.log(stage.stake_fraction) + verifier.budget.log_balance
        else:
            active = verifier.last_candidate
            log_refund = LOG_ZERO if active is None else compute_log_refund(active.process)
            log_stake = compute_log_stake(verifier.budget, stage.stake_fraction, log_refund)
        return TrialDecision(stage.candidate, verifier.last_candidate_id + 1, log_stake, self._compute_bet(stage, None))

    def find_candidate(self, policy: Any) -> Candidate | None:
        return next((each for each in self.verifier.active_candidates.values() if each.policy == policy), None)

    @abstractmethod
    def _propose_stage(self, used: list[Any], may_add: bool) -> Stage:
        """`used` are the protocols that subjects got. Unless `may_add`, a candidate must be one of them.

        The most promising exploration policy comes first.
        """

    def _create_stage(self, min_size: float) -> Stage:
        trial_count = self.verifier.trial_count
        return Stage(trial_count, int(max(min_size, STAGES.growth * trial_count)))

    def _compute_bet(self, stage: Stage, entry: Candidate | None) -> Any:
        return self._get_sample(entry).compute_bets() if self.target.criteria else self._limit_bet(stage.bet, entry)

    def _limit_bet(self, bet: float, entry: Candidate | None) -> float:
        """Lower a stage's bet if the candidate's own scores disappoint, as they do when trials are lost."""
        if not bet or entry is None or not isinstance(entry.process, ScheduledWealthProcess | RandomizedWealthProcess):
            return bet
        scores = bet * (entry.process.scored_returns - self.target.threshold)
        share = (STAGES.bet_prior_weight + scores.sum()) / (STAGES.bet_prior_weight + scores @ scores)
        return bet * float(np.clip(share, STAGES.min_bet_share, 1.0))

    def _get_sample(self, entry: Candidate | None) -> PolicySample:
        if entry not in self._samples:
            self._samples[entry] = PolicySample(self.target)
        self._samples[entry].read_candidate(entry)
        return self._samples[entry]
