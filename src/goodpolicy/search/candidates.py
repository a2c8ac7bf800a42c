"""Chooses between a learner's newest candidate and the active one, by the episodes that each needs to be certified."""

import math
from typing import Any, NamedTuple

from goodpolicy.core.episode import Episode
from goodpolicy.learners.base import Learner, ReturnEstimate
from goodpolicy.methods.report import TargetResult
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.score_moments import JointMoments
from goodpolicy.search.calibration import Calibration
from goodpolicy.search.config import SCHEDULER
from goodpolicy.search.scheduler import compute_log_stake
from goodpolicy.search.statistics import ReturnStatistics
from goodpolicy.verification.verifier import Candidate, Verifier
from goodpolicy.verification.wealth import LOG_ZERO


class CandidateEstimate(NamedTuple):
    """A policy, and what verifying it would take.

    Attributes:
        candidate_id: The id that it has, or would get, in the verifier.
        estimate: The learner's estimate of its return, or that from its own episodes.
        moments: The same after calibration.
        log_wealth: Its wealth, or the stake that it would get.
    """

    policy: Any
    candidate_id: int
    estimate: ReturnEstimate
    moments: ReturnMoments | JointMoments
    log_wealth: float


class CandidateSelector:
    """A candidate that the learner cannot evaluate is measured by probes: exploration trials of that candidate.

    Attributes:
        threshold: What the mean of a candidate's moments must exceed.
    """

    def __init__(self, verifier: Verifier, learner: Learner) -> None:
        self.threshold = verifier.target.verification_threshold
        self._verifier = verifier
        self._learner = learner
        self._calibration = Calibration()
        self._proposal: Any = None
        self._measured: list[tuple[Any, Any]] = []  # The latest proposal, and the active candidate.

    def estimate_cost(self, candidate: CandidateEstimate, z: float = -SCHEDULER.selection_bias_z) -> float:
        """Return the episodes until `candidate` is certified, if its mean is `z` standard errors above the estimate."""
        target = self._verifier.target
        moments = candidate.moments.shift_mean(z, candidate.estimate.sample_count)
        return moments.estimate_episodes(candidate.log_wealth, target.verification_threshold, target.return_limits[0])

    def compute_bet(self, candidate: CandidateEstimate) -> Any:
        assert isinstance(candidate.moments, ReturnMoments)
        return candidate.moments.compute_kelly_bet(self.threshold, self._verifier.target.return_limits[0])[0]

    def record_episode(self, policy: Any, episode: Episode, is_verifying: bool, plan: CandidateEstimate | None) -> None:
        """Take an episode of `policy`. `plan` is the estimate that was bet on, if it is still current."""
        if statistics := self._get_statistics(policy):
            statistics.add(episode.total)
        elif plan is not None:
            self._calibration.record_residual(episode.total - plan.estimate.mean)

    def select_candidate(self, episode_count: int, max_cost: float) -> CandidateEstimate | None:
        """Return the cheaper of the learner's proposal and the active candidate.

        Args:
            episode_count: The episodes that the learner has observed.
            max_cost: The highest verification cost that would be accepted now.
        """
        self._calibration.decay_residuals(max(1, episode_count))
        active = self._verifier.last_candidate
        if not self.is_probe_promising(episode_count, max_cost):
            self._proposal = self._propose_policy(episode_count)
            kept_policies = (self._proposal, active and active.policy)
            self._measured = [entry for entry in self._measured if any(entry[0] is each for each in kept_policies)]
        proposed = None if self._proposal is None else self._estimate_proposal()
        if active is None:
            return proposed
        estimate, moments = self.estimate_return(active.policy)
        kept = CandidateEstimate(active.policy, active.id, estimate, moments, active.process.expected_log_wealth)
        if proposed is None:
            return kept
        wasted_count = SCHEDULER.switch_cost_per_open_trial * len(active.process.open_rows)
        is_kept = SCHEDULER.switch_cost_ratio * self.estimate_cost(kept) < self.estimate_cost(proposed) + wasted_count
        return kept if is_kept else proposed

    def is_probe_promising(self, episode_count: int, max_cost: float) -> bool:
        """Whether more of its own returns could show that the latest proposal costs at most `max_cost`."""
        statistics = self._get_statistics(self._proposal)
        if statistics is None or statistics.count > SCHEDULER.max_probe_share_of_candidate * episode_count:
            return False
        # Optimism grows with the episodes, so that a candidate with an unlucky start is measured again.
        z = math.sqrt(math.log(2 + episode_count))
        return not statistics.count or self.estimate_cost(self._estimate_proposal(), z) <= max_cost

    def get_probe_policy(self) -> Any | None:
        """Return the latest proposal, if the learner cannot evaluate it."""
        return self._proposal if self._get_statistics(self._proposal) else None

    def estimate_return(self, policy: Any) -> tuple[ReturnEstimate, ReturnMoments | JointMoments]:
        """Return the estimate for `policy`, and its calibrated moments."""
        statistics = self._get_statistics(policy)
        if statistics is None:
            if (estimate := self._learner.estimate_return(policy)) is not None:
                moments = ReturnMoments(estimate.mean, estimate.variance, estimate.likely_low)
                return estimate, self._calibration.correct_moments(moments)
            statistics = ReturnStatistics(self._verifier.target)
            self._measured.append((policy, statistics))
            active = self._verifier.last_candidate
            if active is not None and active.policy is policy:  # It was started before a resume.
                for episode_return in active.process.observed_returns.tolist():
                    statistics.add(episode_return)
        moments = statistics.compute_moments()
        return ReturnEstimate(moments.mean, moments.variance, statistics.count + 1), moments

    def compute_result_estimate(
        self, policy: Any, entry: Candidate | None, plan: CandidateEstimate | None = None
    ) -> float | None:
        """Return the estimate for a result: from the returns of `entry` if there are enough, else from the learner."""
        if entry is not None and len(returns := entry.process.observed_returns) >= SCHEDULER.min_own_return_count:
            return float(returns.mean())
        return (self.estimate_return(policy)[1] if plan is None else plan.moments).mean

    def build_target_results(self, policy: Any) -> tuple[TargetResult, ...]:
        return ()

    def is_baseline_due(self) -> bool:
        """Whether the next trial should run the baseline alone."""
        return False

    def needs_pairs(self, candidate: CandidateEstimate) -> bool:
        """Whether a few pairs should show how much noise a plausible candidate shares with the baseline."""
        return False

    def _propose_policy(self, episode_count: int) -> Any | None:
        return self._learner.propose_candidate()

    def _estimate_proposal(self) -> CandidateEstimate:
        verifier = self._verifier
        estimate, moments = self.estimate_return(self._proposal)
        log_refund = LOG_ZERO
        if active := verifier.last_candidate:
            log_refund = min(active.process.expected_log_wealth, active.process.log_staked)
        log_stake = compute_log_stake(verifier.budget, SCHEDULER.stake_fraction * estimate.stake_share, log_refund)
        return CandidateEstimate(self._proposal, verifier.last_candidate_id + 1, estimate, moments, log_stake)

    def _get_statistics(self, policy: Any) -> Any | None:
        return next((statistics for measured, statistics in self._measured if measured is policy), None)


def is_same_policy(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)
