"""Bayesian optimisation of the parameters, around the predictions of a dynamics model where those help."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import qmc

from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.base import Learner, PlanningCost, ReturnEstimate
from goodpolicy.learners.dynamics.mlp import limit_blas_threads
from goodpolicy.learners.parametric.config import PARAMETRIC
from goodpolicy.learners.parametric.history import NO_SEED_GROUP, ReturnHistory
from goodpolicy.learners.parametric.rule_model import RuleFailure, RuleModel
from goodpolicy.learners.parametric.surrogate import Surrogate
from goodpolicy.policies.families import ParameterFamily, RuleFamily
from goodpolicy.problem.moments import ReturnMoments, RunningMoments
from goodpolicy.problem.problem import Problem

_DESIGN_SIZE = 1024  # Sobol points keep their balance in powers of two.


class ParametricLearner(Learner):
    """Runs nothing but members of `family`.

    Attributes:
        model: `None` if the rule cannot run on a dynamics model, or once that has failed to predict the returns.
    """

    name = "parametric"

    def __init__(self, problem: Problem, family: ParameterFamily, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.supports_refutation = family.is_refutable
        self.model: RuleModel | None = None
        self._family = family
        self._space = family.space
        self._is_ordered = np.array([dimension.is_ordered for dimension in family.space.dimensions.values()])
        self._design = qmc.Sobol(len(self._is_ordered), seed=rng).random(_DESIGN_SIZE)
        self._design_index = 0
        self._history = ReturnHistory()
        self._episode_count = 0
        self._fitted_count = 0
        self._hyperparameters_due = 0.0
        self._round_count = 0  # The episode count at the last fit of the dynamics.
        self._surrogate: Surrogate | None = None
        self._model_surrogate: Surrogate | None = None
        self._best_point: Floats | None = None
        self._candidate: Any = None
        self._shared_count = 0
        self._seed_groups: dict[bytes, int] = {}  # Of the proposals whose episodes have not arrived.
        if isinstance(family, RuleFamily) and not self._bind(self._design[0]).needs_full_info:
            with suppress(InputError):  # The spaces cannot be modelled.
                self.model = RuleModel(problem, family, rng)

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        self._episode_count += 1
        if self.model is not None:
            try:
                self.model.world.add_episode(episode)
            except InputError:  # A rule can act on observations that a model cannot, such as NaN.
                self._drop_model()
        if (point := self._find_point(policy)) is not None:
            self._record_episode(point, self._seed_groups.pop(point.tobytes(), NO_SEED_GROUP), episode)

    def propose_candidate(self) -> Any | None:
        if not self._update_surrogates():
            return None
        assert self._best_point is not None
        # A prediction alone never earns a stake.
        is_untested = self._history.get_moments(self._best_point).count < PARAMETRIC.min_staked_episode_count
        self.needs_episode = is_untested and self._is_promising(self._best_point)
        return self._candidate

    def propose_exploration_policy(self) -> Any | None:
        if self.needs_episode:
            return self._candidate
        if self._update_surrogates() and self._has_variation():
            z = self.rng.uniform(*PARAMETRIC.optimism_range)
            with limit_blas_threads():
                point = self._select_exploration_point(z)
        else:
            point = self._space.round_points(self._take_design(1))[0]
        # Repeated noise would mislead a dynamics model, and the refuter needs fresh seeds.
        if self.model is None and not self.supports_refutation and not self._history.contains(point):
            group_size = PARAMETRIC.seed_group_size * math.sqrt(len(point))
            self.seed_group = self._seed_groups[point.tobytes()] = int(self._shared_count / group_size)
            self._shared_count += 1
        return self._bind(point)

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        point = self._find_point(policy)
        return None if point is None or not self._update_surrogates() else self._estimate_point(point)

    def estimate_planning_cost(self) -> PlanningCost:
        return PlanningCost(max(1, self._episode_count / PARAMETRIC.episodes_per_plan_divisor), math.inf)

    def snapshot(self) -> dict[str, Any]:
        return {
            "episode_count": self._episode_count,
            "history": self._history.snapshot(),
            "world": self.model and self.model.world.snapshot(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._episode_count = int(state["episode_count"])
        self._history.restore(state["history"])
        self._shared_count = self._episode_count * len(self._is_ordered) * 2  # Beyond every earlier seed group.
        if self.model is not None and state["world"] is not None:
            self.model.world.restore(state["world"])
        else:
            self._drop_model()

    def _record_episode(self, point: Floats, seed_group: int, episode: Episode) -> None:
        self._history.add_return(point, seed_group, episode.total)

    def _is_promising(self, point: Floats) -> bool:
        return self._estimate_point(point).mean > self.problem.target.threshold

    def _has_variation(self) -> bool:
        return bool(np.ptp(self._history.build_samples().means))

    def _bind(self, point: Floats) -> Any:
        return self._family.bind(self._space.get_values(point))

    def _find_point(self, policy: Any) -> Floats | None:
        parameters = self._family.get_parameters(policy)
        return None if parameters is None else self._space.get_point(parameters)

    def _take_design(self, point_count: int) -> Floats:
        self._design_index += point_count
        return self._design.take(range(self._design_index - point_count, self._design_index), axis=0, mode="wrap")

    def _drop_model(self) -> None:
        self.model = self._model_surrogate = None

    def _update_surrogates(self) -> bool:
        """Fit what is due and select the candidate. Return whether there are enough episodes for that."""
        design_size = max(PARAMETRIC.min_design_size, len(self._is_ordered) + 3)
        if len(self._history) < min(design_size, self._space.size, 2 * design_size - self._design_index) or not len(
            self._history
        ):
            return False
        if self._fitted_count < self._episode_count:
            with limit_blas_threads():
                self._fit_surrogates()
                # Only settings that have run qualify, since a search on a model finds the model's errors too.
                point = self._select_point(self._history.build_samples().points, -PARAMETRIC.selection_z)
                if self._best_point is not None and self._compute_bounds(
                    point[None], -PARAMETRIC.selection_z - PARAMETRIC.switch_z
                ) <= self._compute_bounds(self._best_point[None], -PARAMETRIC.selection_z):
                    point = self._best_point
            if point is not self._best_point:
                self._best_point = point
                self._candidate = self._bind(point)
            self._fitted_count = self._episode_count
        return True

    def _fit_surrogates(self) -> None:
        samples = self._history.build_samples()
        is_round_due = self.model is not None and self._is_round_due()
        is_refit_due = is_round_due or self._episode_count >= self._hyperparameters_due
        if is_refit_due:
            self._hyperparameters_due = PARAMETRIC.hyperparameter_growth * self._episode_count

        def fit_surrogate(previous: Surrogate | None, predictions: Floats | None) -> Surrogate:
            kept = None if previous is None or is_refit_due else previous.hyperparameters
            return Surrogate(samples, self._is_ordered, predictions, kept)

        self._surrogate = fit_surrogate(self._surrogate, None)
        if self.model is None or not (is_round_due or self._round_count):
            return
        try:
            if is_round_due:
                self.model.run_round(self._episode_count, self._take_design(PARAMETRIC.search_design_size))
                self._round_count = self._episode_count
            self._model_surrogate = fit_surrogate(self._model_surrogate, self.model.predict_moments(samples.points)[0])
        except RuleFailure:
            self._drop_model()
            return
        is_useless = self._model_surrogate.log_evidence < self._surrogate.log_evidence
        if is_round_due and is_useless and self._episode_count >= PARAMETRIC.min_model_episode_count:
            self._drop_model()

    def _is_round_due(self) -> bool:
        growth = PARAMETRIC.search_growth
        own = RunningMoments() if self._best_point is None else self._history.get_moments(self._best_point)
        if own.count > PARAMETRIC.min_staked_episode_count and own.mean > self.problem.target.threshold:
            growth = PARAMETRIC.verification_growth
            cost = ReturnMoments(own.mean, own.squared_deviation_sum / own.count).estimate_cost(self.problem.target)
            if PARAMETRIC.max_verified_share * cost < own.count < 2 * cost:
                return False
        return self._episode_count >= max(PARAMETRIC.first_round_episode_count, growth * self._round_count)

    def _predict(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the posterior mean and standard deviation at `points`, in the surrogate's warped units."""
        assert self._surrogate is not None
        means, deviations = self._surrogate.predict(points)
        if self.model is None or self._model_surrogate is None:
            return means, deviations
        try:
            model_means, model_deviations = self._model_surrogate.predict(points, self.model.predict_moments(points)[0])
        except RuleFailure:
            self._drop_model()
            return means, deviations
        # The evidence is tempered, because the dynamics were fitted to the same episodes.
        log_odds = self._model_surrogate.log_evidence - self._surrogate.log_evidence
        weight = float(expit(PARAMETRIC.evidence_weight * log_odds))
        return means + weight * (model_means - means), deviations + weight * (model_deviations - deviations)

    def _propose_points(self, z: float) -> Floats:
        """Return the settings that are worth a prediction, for an exploring episode with optimism `z`."""
        points = self._history.build_samples().points
        proposals = points[:0]
        # Later episodes mostly repeat settings, so that the bounded history keeps gaining precision.
        if self.rng.random() * self._episode_count < PARAMETRIC.new_settings_per_parameter * points.shape[1]:
            proposals = self._search_surrogate(points, z)[: PARAMETRIC.scored_proposal_count]
        return np.concatenate([points, proposals, *([] if self.model is None else [self.model.elites])])

    def _select_exploration_point(self, z: float) -> Floats:
        """Use top-two sampling once the leader fails, since a few unlucky returns can hide a better setting."""
        points = self._propose_points(z)
        point = self._select_point(points, z)
        others = points[(points != point).any(axis=1)]
        is_measured = self._history.get_moments(point).count >= PARAMETRIC.min_challenged_episode_count
        if is_measured and len(others) and not self._is_promising(point) and self.rng.random() < 0.5:
            return self._select_point(others, z)
        return point

    def _select_point(self, points: Floats, z: float) -> Floats:
        """Return the row of `points` with the highest posterior mean plus `z` standard deviations."""
        best: Floats = points[self._compute_bounds(points, z).argmax()]
        return best

    def _compute_bounds(self, points: Floats, z: float, uses_model: bool = True) -> Floats:
        """Return the posterior mean plus `z` standard deviations."""
        assert self._surrogate is not None
        means, deviations = self._predict(points) if uses_model else self._surrogate.predict(points)
        return means + z * deviations

    def _search_surrogate(self, points: Floats, z: float) -> Floats:
        """Improve on `points` by random search at shrinking scales, and return the best few."""
        rng = self.rng
        shape = PARAMETRIC.proposal_count, points.shape[1]
        points = np.concatenate([points, self._space.round_coordinates(rng.random(shape))])
        for scale in (*PARAMETRIC.proposal_scales, 0):
            points = points[np.argsort(-self._compute_bounds(points, z, uses_model=False))[:4]]
            if scale:
                parents = points[rng.integers(len(points), size=shape[0])]
                steps = np.where(self._is_ordered, scale * rng.standard_normal(shape), rng.random(shape) - parents)
                is_moved = rng.random(shape) < np.where(self._is_ordered, min(1, 6 / shape[1]), 1 / (1 + shape[1]))
                points = np.concatenate([points, self._space.round_coordinates(parents + is_moved * steps)])
        return self._space.round_points(points)

    def _estimate_point(self, point: Floats) -> ReturnEstimate:
        (warped_mean,), (warped_deviation,) = self._predict(point[None])
        surrogate = self._model_surrogate or self._surrogate
        assert surrogate is not None
        estimate = estimate_mean(surrogate, warped_mean, warped_deviation, self._history.get_moments(point))
        low, high = self.problem.target.return_range
        mean = min(max(estimate.mean, low), high)
        return estimate._replace(
            mean=mean, likely_low=ReturnMoments.from_range(mean, estimate.variance, low, high).likely_low
        )


def estimate_mean(
    surrogate: Surrogate, warped_mean: Any, warped_deviation: float, own: RunningMoments
) -> ReturnEstimate:
    """Combine a prediction of `surrogate` with a setting's own episodes."""
    mean = float(surrogate.warp.invert(warped_mean))
    slope = float(surrogate.warp.compute_slopes(np.array(mean)))
    variance = (2 * surrogate.noise_variance / slope**2 + own.squared_deviation_sum) / (1 + max(1, own.count))
    mean += own.count / (own.count + PARAMETRIC.own_weight_count) * (own.mean - mean)
    prior_count = min(PARAMETRIC.max_prior_count, surrogate.noise_variance / warped_deviation**2)
    return ReturnEstimate(mean, variance, max(own.count, float(prior_count)))
