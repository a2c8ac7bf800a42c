"""Lets any learner pursue the targets, through a weighted sum of their scores as its reward."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.validation import UNBOUNDED
from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.base import Learner, PlanningCost, ReturnEstimate
from goodpolicy.learners.dynamics.learner import DynamicsLearner
from goodpolicy.learners.tabular.learner import TabularLearner
from goodpolicy.learners.targets.base import TargetLearner
from goodpolicy.problem.metrics import get_values
from goodpolicy.problem.moments import RunningMoments
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.score_moments import ScoreMoments
from goodpolicy.problem.target import Target
from goodpolicy.serialization.episodes import decode_study_episode, encode_study_episode


@dataclass(frozen=True)
class WeightingConfig:
    """Attributes:
    first_update_count: Episodes before the weights and the ranges are first fitted,
    update_growth: and the growth of that count between two fits.
    max_step_count: The steps that are kept, to relabel them when the weights change.
    min_candidate_count: The candidate's own episodes that a change of weights needs. Otherwise recent ones serve.
    step_sizes: The first, least and greatest change of a log weight. It halves whenever its direction reverses.
    tabular_iteration_count: Changes of the weights in each fit, where a model can evaluate them without episodes.
    max_verified_share: Learning pauses once a policy has had this share of the episodes that certify it.
    """

    first_update_count: int = 4
    update_growth: float = 1.25
    max_step_count: int = 200_000
    min_candidate_count: int = 2
    step_sizes: tuple[float, float, float] = (0.5, 0.08, 1.0)
    tabular_iteration_count: int = 5
    max_verified_share: float = 0.25


WEIGHTING = WeightingConfig()


class WeightedLearner(TargetLearner):
    """The weights rise for the targets that the candidate verifies slowest, as in dual ascent.

    Args:
        create_inner: Builds a learner for a problem with a plain threshold.
    """

    def __init__(self, problem: Problem, create_inner: Callable[[Problem], Learner], rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self._criteria = criteria = problem.target.criteria
        self._has_fixed_rewards = len(criteria) == 1 and criteria[0].is_linear
        self._create_inner = create_inner
        self._episodes: deque[tuple[Any, Episode]] = deque()
        self._step_count = 0
        self._episode_count = 0
        self._update_due = float(WEIGHTING.first_update_count)
        self._weights = np.ones(len(criteria))
        self._log_steps = np.zeros(len(criteria))
        self._required_means = np.zeros(len(criteria))
        self._score_fits = [(0.0, 1.0, 0.0)] * len(criteria)  # The location, the scale and the mean quantity.
        self._candidate: Any = None
        self._is_paused = False
        self._estimators: list[Learner] = []  # A model for each criterion, on tabular problems.
        self._inner = create_inner(self._build_problem(self._weights))
        self.name = f"weighted {self._inner.name}"
        self.supports_refutation = False

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        self._episode_count += 1
        self._episodes.append((policy, episode))
        self._step_count += len(episode.actions)
        while self._step_count > WEIGHTING.max_step_count and len(self._episodes) > 1:
            self._step_count -= len(self._episodes.popleft()[1].actions)
        self._inner.observe_episode(policy, self._relabel_episode(episode, self._weights))
        for estimator, weights in zip(self._estimators, np.eye(len(self._criteria)), strict=False):
            estimator.observe_episode(None, self._relabel_episode(episode, weights))

    def propose_candidate(self) -> Any | None:
        if self._episode_count < WEIGHTING.first_update_count:
            return None
        if self._episode_count >= self._update_due:
            self._update_due = WEIGHTING.update_growth * self._episode_count + 2
            self._is_paused = not self._has_fixed_rewards and self._is_verification_advanced()
            if not self._is_paused:
                self._update_inner()
        if self._is_paused and self._candidate is not None:
            return self._candidate
        self._candidate = self._inner.propose_candidate()
        # Without estimates, the scheduler measures each candidate itself.
        self.needs_episode = self._inner.needs_episode and self._has_fixed_rewards
        return self._candidate

    def propose_exploration_policy(self) -> Any | None:
        self._inner.seed_group = None
        policy = self._inner.propose_exploration_policy()
        self.seed_group = self._inner.seed_group
        if policy is None and not self._has_fixed_rewards:  # The inner learner knows only that the sum is met.
            return self._candidate
        return policy

    def estimate_scores(self, policy: Any) -> list[ReturnEstimate] | None:
        learners = [self._inner] if self._has_fixed_rewards else self._estimators
        estimates = [estimate for learner in learners if (estimate := learner.estimate_return(policy)) is not None]
        if not estimates:
            return None
        scores = [
            each._replace(mean=each.mean - level) for each, level in zip(estimates, self._compute_levels(), strict=True)
        ]
        if self.problem.target.has_baseline:
            baseline = self.baseline_returns
            variance = baseline.squared_deviation_sum / max(1, baseline.count - 1)
            sample_count = 2 / (1 / scores[0].sample_count + 1 / max(1, baseline.count))
            scores[0] = scores[0]._replace(variance=scores[0].variance + variance, sample_count=sample_count)
        return scores

    def estimate_planning_cost(self) -> PlanningCost:
        cost = self._inner.estimate_planning_cost()
        return cost._replace(episodes=cost.episodes * (1 + len(self._estimators)))

    def snapshot(self) -> dict[str, Any]:
        return {
            "episode_count": self._episode_count,
            "episodes": [encode_study_episode(episode, self.problem) for _, episode in self._episodes],
            "weights": self._weights,
            "log_steps": self._log_steps,
            "baseline": dataclasses.astuple(self.baseline_returns),
            "inner": self._inner.snapshot() if self._has_fixed_rewards else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._episode_count = int(state["episode_count"])
        self._weights, self._log_steps = np.array([state["weights"], state["log_steps"]], np.float64)
        self.baseline_returns = RunningMoments(*state["baseline"])
        self._episodes = deque((None, decode_study_episode(text, self.problem)) for text in state["episodes"])
        self._step_count = sum(len(episode.actions) for _, episode in self._episodes)
        if state["inner"] is None:
            self._inner = self._create_learner(self._weights)
        else:
            self._inner = self._create_inner(self._build_problem(self._weights))
            self._inner.restore(state["inner"])

    def _is_verification_advanced(self) -> bool:
        """Whether the latest policy has had so many of the episodes that certify it that a switch would rarely pay."""
        latest = self._episodes[-1][0]
        values = [get_values(episode) for policy, episode in self._episodes if policy is latest is not None]
        if not values:
            return False
        parts = map(ScoreMoments.from_sample, self._criteria, self.compute_quantities(np.array(values)))
        share = len(values) * min(part.compute_growth() for part in parts) / -math.log(self.problem.target.delta)
        return WEIGHTING.max_verified_share < share < 2

    def _update_inner(self) -> None:
        if self._has_fixed_rewards:
            problem = self._build_problem(self._weights)
            low, high = self._inner.problem.target.return_range
            totals = [self._relabel_episode(episode, self._weights).total for _, episode in self._episodes]
            # A table's optimism rests on the range, which here may be a guess from the first episodes.
            is_outdated = not low <= min(totals) <= max(totals) <= high or high - low > 10 * np.ptp(
                problem.target.return_range
            )
            if is_outdated and isinstance(self._inner, TabularLearner):
                self._inner = self._create_learner(self._weights)
            self._inner.problem = problem
            return
        recent = [episode for policy, episode in self._episodes if policy is not None and policy == self._candidate]
        if len(recent) < WEIGHTING.min_candidate_count:
            recent = [episode for _, episode in self._episodes][
                -max(WEIGHTING.first_update_count, len(self._episodes) // 5) :
            ]
        quantities = self.compute_quantities(np.array(list(map(get_values, recent))))
        parts = list(map(ScoreMoments.from_sample, self._criteria, quantities))
        self._score_fits = [
            (*each.fit_search_score(row), row.mean()) for each, row in zip(self._criteria, quantities, strict=True)
        ]
        if not self._log_steps.any():
            self._weights = np.array([1 / math.sqrt(part.variance) for part in parts])
            self._log_steps += 1e-9
        if isinstance(self._inner, TabularLearner):
            self._fit_weights_on_tables(parts)
            return
        self._adjust_weights(parts)
        if isinstance(self._inner, DynamicsLearner):
            episodes = (self._relabel_episode(episode, self._weights) for _, episode in self._episodes)
            self._inner.replace_episodes(self._build_problem(self._weights), episodes)
        else:
            self._inner = self._create_learner(self._weights)

    def _fit_weights_on_tables(self, parts: list[ScoreMoments]) -> None:
        self._estimators = list(map(self._create_learner, np.eye(len(parts))))
        options = []
        for _ in range(WEIGHTING.tabular_iteration_count if type(self._inner) is TabularLearner else 1):
            learner = self._create_learner(weights := self._weights)
            estimates = self.estimate_scores(learner.propose_candidate()) or ()
            parts = [
                part._replace(mean=each.mean, variance=max(each.variance, 1e-3 * part.variance))
                for part, each in zip(parts, estimates, strict=True)
            ]
            options.append((min(part.compute_growth() or part.margin for part in parts), learner, weights))
            self._adjust_weights(parts)
        _, self._inner, best_weights = max(options, key=lambda option: option[0])
        if len(options) > 1:
            self._weights = best_weights
        else:
            self._inner = self._create_learner(self._weights)

    def _adjust_weights(self, parts: list[ScoreMoments]) -> None:
        self._required_means = self.compute_required_means(parts, self._episode_count)
        shortfalls = np.array(
            [
                (required - part.mean) / math.sqrt(part.variance)
                for part, required in zip(parts, self._required_means, strict=True)
            ]
        )
        directions = np.where(shortfalls >= (shortfalls.max() + min(0.0, shortfalls.min())) / 2, 1, -1)
        first, least, greatest = WEIGHTING.step_sizes
        factors = np.where(directions * self._log_steps > 0, 1.3, 0.5)
        sizes = np.where(np.abs(self._log_steps) < least, first, factors * np.abs(self._log_steps)).clip(
            least, greatest
        )
        self._log_steps = directions * sizes
        deviations = np.sqrt([part.variance for part in parts])
        weights = self._weights * np.exp(self._log_steps / 2) * deviations
        self._weights = (weights / weights.max()).clip(min=1e-3) / deviations

    def _create_learner(self, weights: Floats) -> Learner:
        learner = self._create_inner(self._build_problem(weights))
        for _, episode in self._episodes:
            learner.observe_episode(None, self._relabel_episode(episode, weights))
        return learner

    def _compute_levels(self) -> Floats:
        """Return the sum of `_relabel_episode`'s rewards at which each score is 0."""
        offsets = self.compute_quantities(np.zeros((1, len(self.problem.target.columns))))[:, 0]
        return np.array(
            [
                each.level - offset if each.is_linear else 0.0
                for each, offset in zip(self._criteria, offsets, strict=True)
            ]
        )

    def _relabel_episode(self, episode: Episode, weights: Floats) -> Episode:
        assert episode.metrics is not None
        metrics = np.column_stack([episode.metrics, np.zeros(len(episode.metrics))])  # Without the baseline.
        rewards = np.zeros(len(metrics))
        for criterion, weight, (location, scale, mean) in zip(self._criteria, weights, self._score_fits, strict=True):
            steps = criterion.compute_quantities(metrics)
            if not criterion.is_linear:
                # Each step gets the change in the score of the expected total, so risk is charged where it arises.
                totals = steps.cumsum() + mean * np.linspace(1, 0, len(steps) + 1)[1:]
                steps = np.diff(criterion.compute_scores(totals, location, scale), prepend=0.0)
            rewards += weight * steps
        return episode._replace(rewards=rewards, total=float(rewards.sum()), metrics=None)

    def _build_problem(self, weights: Floats) -> Problem:
        """Return the problem whose reward is the weighted sum. Where no range is declared, the episodes suggest one."""
        target = self.problem.target
        threshold = float(weights @ (self._compute_levels() + self._required_means))
        is_return = self._has_fixed_rewards and target.has_threshold
        low, high = target.return_range if is_return else UNBOUNDED
        if self._has_fixed_rewards and not is_return:
            low, high = self._criteria[0].low, self._criteria[0].high
        if not math.isfinite(high - low):
            totals = [threshold, *(self._relabel_episode(episode, weights).total for _, episode in self._episodes)]
            margin = float(np.ptp(totals)) or abs(threshold) or 1.0
            low, high = max(low, min(totals) - margin), min(high, max(totals) + margin)
        threshold = float(np.clip(threshold, low + 1e-3 * (high - low), high - 1e-3 * (high - low)))
        reward_range = target.reward_range if is_return else UNBOUNDED
        changes: dict[str, Any] = {"target": Target(threshold, target.delta, target.horizon, reward_range, (low, high))}
        if isinstance(self.problem, TabularProblem) and not is_return:
            changes |= {"rewards": None, "stationary": False}
        return dataclasses.replace(self.problem, **changes)
