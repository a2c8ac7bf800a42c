"""Estimates of the candidates' returns, from model predictions and real episodes."""

import math
from dataclasses import dataclass

from goodpolicy.learners.base import ReturnEstimate
from goodpolicy.learners.dynamics.config import DynamicsConfig
from goodpolicy.policies.vector import VectorPolicy

_MODEL_VARIANCE_WEIGHT = 2.0  # Real episodes that the predicted variance is worth.
_MIN_SAMPLE_COUNT = 0.1


@dataclass
class Candidate:
    """A policy and the statistics of its return.

    Attributes:
        policy: The policy.
        predicted_mean: Mean return under the model on which `policy` was last evaluated.
        predicted_variance: Variance of the return under that model.
        initial_prediction: `predicted_mean` before any real episode of `policy` was observed.
        training_episode_count: Number of episodes to which the model was fitted.
        is_model_free: Whether `policy` was trained on real episodes, whose returns then replace the prediction.
        episode_count: Number of real episodes.
        real_mean: Mean of their returns.
        squared_deviation_sum: Sum of their squared deviations from `real_mean`.
    """

    policy: VectorPolicy
    predicted_mean: float
    predicted_variance: float
    initial_prediction: float
    training_episode_count: int
    is_model_free: bool = False
    episode_count: int = 0
    real_mean: float = 0.0
    squared_deviation_sum: float = 0.0

    @property
    def variance(self) -> float:
        """The variance of the return, pooled from the model and the real episodes."""
        pooled = _MODEL_VARIANCE_WEIGHT * self.predicted_variance + self.squared_deviation_sum
        return pooled / (_MODEL_VARIANCE_WEIGHT + max(0, self.episode_count - 1))

    def record_return(self, total: float) -> None:
        """Add the return of one real episode, by Welford's algorithm."""
        self.episode_count += 1
        deviation = total - self.real_mean
        self.real_mean += deviation / self.episode_count
        self.squared_deviation_sum += deviation * (total - self.real_mean)

    def compute_squared_error(self, prediction: float) -> float:
        """Return the squared error of `prediction` beyond what sampling explains. It needs a real episode."""
        return max(0.0, (self.real_mean - prediction) ** 2 - 2 * self.variance / self.episode_count)


class CandidatePool:
    """The most recent candidates, and the best one however old.

    Attributes:
        candidates: By fingerprint, oldest first.
    """

    def __init__(self, config: DynamicsConfig) -> None:
        self.candidates: dict[str, Candidate] = {}
        self._config = config

    def add_candidate(self, candidate: Candidate) -> None:
        """Add `candidate` unless its policy is present. If the pool is full, drop the lowest-ranked older one."""
        if len(self.candidates) >= self._config.candidate_capacity:
            older = list(self.candidates.values())[: -self._config.error_window]
            del self.candidates[min(older, key=self.compute_bound).policy.fingerprint]
        self.candidates.setdefault(candidate.policy.fingerprint, candidate)

    def find_candidate(self, policy: object) -> Candidate | None:
        """Return the candidate with the fingerprint of `policy`, which may be any object."""
        fingerprint = getattr(policy, "fingerprint", None)
        return self.candidates.get(fingerprint) if isinstance(fingerprint, str) else None

    def select_best(self) -> Candidate | None:
        """Return the candidate with the highest lower confidence bound, the newest in a tie."""
        return max(reversed(self.candidates.values()), key=self.compute_bound, default=None)

    def select_optimistic(self) -> Candidate:
        """Return the candidate with the highest upper confidence bound. The pool must not be empty."""
        return max(reversed(self.candidates.values()), key=lambda candidate: self.compute_bound(candidate, 1))

    def is_model_inaccurate(self, threshold: float) -> bool:
        """Return whether most recent candidates miss `threshold`, largely because of the model's error."""
        mispredicted_count = 0
        for candidate in self.get_recently_tested():
            error = math.sqrt(candidate.compute_squared_error(candidate.initial_prediction))
            mispredicted_count += error > self._config.model_free_error_ratio * (threshold - candidate.real_mean) > 0
        return 2 * mispredicted_count > self._config.error_window

    def get_highest_real_mean(self) -> float:
        """Return the highest mean of the best candidate and those with `min_tested_episode_count` episodes, or -inf."""
        count = self._config.min_tested_episode_count
        means = [candidate.real_mean for candidate in self.candidates.values() if candidate.episode_count >= count]
        best = self.select_best()
        if best is not None and best.episode_count:
            means.append(best.real_mean)
        return max(means, default=-math.inf)

    def get_recently_tested(self) -> list[Candidate]:
        """Return the last `error_window` candidates that were trained on the model and have a real episode."""
        tested = [other for other in self.candidates.values() if other.episode_count and not other.is_model_free]
        return tested[-self._config.error_window :]

    def estimate_return(self, candidate: Candidate) -> ReturnEstimate:
        """Combine the real returns with the prediction, weighted by the inverse of the model's squared error."""
        variance = candidate.variance
        prior_mean = candidate.predicted_mean
        recent = self.get_recently_tested()
        errors = [other.compute_squared_error(other.initial_prediction) for other in recent]
        squared_error = sum(errors) / len(errors) if errors else math.inf
        if candidate.episode_count:
            squared_error = max(squared_error, candidate.compute_squared_error(prior_mean))
        elif recent and not candidate.is_model_free:
            optimism = sum(other.initial_prediction - other.real_mean for other in recent) / len(recent)
            prior_mean -= min(max(0.0, optimism), math.sqrt(squared_error))
            variance = max(variance, _MIN_SAMPLE_COUNT * squared_error)  # Keeps the standard error honest.
        prior_count = min(self._config.max_model_sample_count, candidate.training_episode_count / 2)
        if candidate.episode_count == 0:
            prior_count = min(prior_count, 1.0)
        if squared_error > 0:
            prior_count = min(prior_count, max(_MIN_SAMPLE_COUNT, variance / squared_error))
        sample_count = prior_count + candidate.episode_count
        mean = (prior_count * prior_mean + candidate.episode_count * candidate.real_mean) / sample_count
        return ReturnEstimate(mean, variance, sample_count)

    def compute_bound(self, candidate: Candidate, sign: int = -1) -> float:
        """Return the lower confidence bound on the mean, or with `sign=1` the upper one."""
        mean, variance, sample_count, *_ = self.estimate_return(candidate)
        return mean + sign * self._config.selection_z * math.sqrt(variance / sample_count)
