"""Chooses the candidate whose slowest target is fastest to verify."""

from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.learners.base import ReturnEstimate
from goodpolicy.learners.targets.base import TargetLearner
from goodpolicy.methods.report import TargetResult
from goodpolicy.problem.metrics import get_values
from goodpolicy.problem.score_moments import JointMoments, ScoreMoments
from goodpolicy.search.candidates import CandidateEstimate, CandidateSelector, is_same_policy
from goodpolicy.search.config import INITIAL_POLICY, SCHEDULER
from goodpolicy.search.policy_sample import PolicySample
from goodpolicy.verification.verifier import Candidate, Verifier


class TargetSelector(CandidateSelector):
    """Its moments are margins, in standard deviations of the scores, from the learner and a policy's own episodes."""

    _learner: TargetLearner

    def __init__(self, verifier: Verifier, learner: TargetLearner, baseline: Any) -> None:
        super().__init__(verifier, learner)
        self.threshold = 0.0
        self._baseline = baseline
        self._samples: dict[Any, PolicySample] = {}

    def get_sample(self, policy: Any) -> PolicySample:
        """Return the values of `policy`, including those that the verifier has."""
        active = self._verifier.certified or self._verifier.last_candidate
        sample = self._samples[policy] = (
            self._samples.pop(policy) if policy in self._samples else PolicySample(self._verifier.target)
        )
        sample.read_candidate(active if active is not None and active.policy == policy else None)
        if len(self._samples) > SCHEDULER.max_sampled_policies:
            del self._samples[next(iter(self._samples))]
        return sample

    def compute_bet(self, candidate: CandidateEstimate) -> Any:
        assert isinstance(candidate.moments, JointMoments)
        return self.get_sample(candidate.policy).compute_bets(candidate.moments)

    def record_episode(self, policy: Any, episode: Episode, is_verifying: bool, plan: CandidateEstimate | None) -> None:
        if self._verifier.target.has_baseline and is_same_policy(policy, self._baseline):
            self._learner.baseline_returns.add(self._verifier.target.direction.to_user(episode.total))
            return
        sample = self.get_sample(policy)
        if not is_verifying:
            sample.add_values(get_values(episode))

    def estimate_return(self, policy: Any) -> tuple[ReturnEstimate, JointMoments]:
        sample = self.get_sample(policy)
        parts = sample.compute_parts(self._learner.baseline_returns)
        priors = self._learner.estimate_scores(policy)
        if priors is not None:
            parts = tuple(map(_combine_moments, parts, priors))
        elif self._get_statistics(policy) is None:
            self._measured.append((policy, sample))
        moments = sample.join_parts(sample.apply_pairs(parts))
        stake_share = min((prior.stake_share for prior in priors or ()), default=1.0)
        # The least of several estimates is often wrong at first, and a lost stake slows every later candidate.
        stake_share *= min(
            1.0, max(SCHEDULER.min_stake_share, sample.count * moments.mean**2 / SCHEDULER.full_stake_z**2)
        )
        return ReturnEstimate(moments.mean, 1.0, moments.sample_count, stake_share=stake_share), moments

    def compute_result_estimate(
        self, policy: Any, entry: Candidate | None, plan: CandidateEstimate | None = None
    ) -> float | None:
        """Return the mean of what the threshold limits, over the policy's own episodes."""
        outcomes = np.empty(0) if entry is None else entry.process.observed_returns
        if not len(outcomes):
            outcomes = self._verifier.target.compute_outcomes(self.get_sample(policy).values)
            outcomes = outcomes[~np.isnan(outcomes)]
        return float(outcomes.mean()) if len(outcomes) else None

    def build_target_results(self, policy: Any) -> tuple[TargetResult, ...]:
        return self.get_sample(policy).build_target_results()

    def is_baseline_due(self) -> bool:
        verifier = self._verifier
        if not verifier.target.has_baseline:
            return False
        open_count = sum(trial.policy is self._baseline for trial in verifier.open_trials.values())
        due_count = SCHEDULER.min_baseline_count + SCHEDULER.baseline_share * verifier.exploration_count
        return self._learner.baseline_returns.count + open_count + 1 <= due_count

    def needs_pairs(self, candidate: CandidateEstimate) -> bool:
        if not self._verifier.target.has_baseline or self.get_sample(candidate.policy).has_enough_pairs:
            return False
        pair_count = self._verifier.trial_count - self._verifier.exploration_count
        has_share = pair_count < SCHEDULER.baseline_share * self._verifier.trial_count
        return has_share and candidate.moments.shift_mean(SCHEDULER.pessimistic_z, 0).mean > 0

    def _propose_policy(self, episode_count: int) -> Any | None:
        """The initial policy is proposed while it is promising, as in `InitialPolicyLearner`."""
        if (policy := self._learner.initial_policy) is not None:
            sample = self.get_sample(policy)
            moments = sample.join_parts(sample.apply_pairs(sample.compute_parts(self._learner.baseline_returns)))
            has_share = sample.count < INITIAL_POLICY.max_share * episode_count
            z = INITIAL_POLICY.optimistic_z * (1 if has_share else -1)
            if sample.count < INITIAL_POLICY.min_episode_count or moments.shift_mean(z).mean > 0:
                self._learner.needs_episode = False
                return policy
        return super()._propose_policy(episode_count)


def _combine_moments(own: ScoreMoments, prior: ReturnEstimate) -> ScoreMoments:
    count = own.sample_count - 1
    weight = count / (count + min(prior.sample_count, SCHEDULER.max_prior_count))
    own_mean = own.mean * own.sample_count / max(1, count)  # Without the pseudo-observation.
    variance = prior.variance + weight * (own.variance - prior.variance)
    return own._replace(
        mean=prior.mean + weight * (own_mean - prior.mean),
        variance=max(variance, 1e-6 * own.variance),
        sample_count=max(count, prior.sample_count),
    )
