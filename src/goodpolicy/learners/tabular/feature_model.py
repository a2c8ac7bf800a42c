"""Fitted value iteration on the observed transitions, with a `FeatureRegression` at each step."""

import math
from typing import NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Actions, Floats
from goodpolicy.learners.tabular.config import FEATURES
from goodpolicy.learners.tabular.empirical_model import EmpiricalModel
from goodpolicy.learners.tabular.feature_regression import FeatureRegression, PriorStrengths
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.moments import ReturnMoments


class FittedPlan(NamedTuple):
    plan: Actions  # (H, visited states)
    action_coefficients: Floats  # (H, actions, rank): they choose the actions in the other states.
    moments: ReturnMoments
    targets: Floats  # (pairs,): the mean target of each pair at the first step,
    noise: float  # and the variance of one target.


class FeatureModel:
    """Holds the greedy plan for one set of counts.

    Args:
        table: A model without pseudo-counts.
        basis: One row for each state of the problem.

    Attributes:
        fitted_strengths: The prior strengths that these counts suggest.
    """

    def __init__(self, table: EmpiricalModel, basis: Floats, strengths: PriorStrengths) -> None:
        self.table = table
        self._basis = basis
        self._strengths = strengths
        self._state = np.arange(len(table.state_ids)).repeat(np.diff(table.sparse_model.pair_indptr))
        self._sample_count = self._sum_by_pair(table.pooled_weight)
        self._regression = self._create_regression(basis[table.state_ids], self._sample_count)
        self.greedy = self.iterate_values(table.create_empty_plan())
        self.fitted_strengths = self._regression.update_strengths(self.greedy.noise)
        self.candidate = self.build_policy(self.greedy)

    def iterate_values(self, plan: Actions, rng: np.random.Generator | None = None) -> FittedPlan:
        """Fit each step in turn. Negative entries of `plan` become greedy: with `rng`, on a posterior sample."""
        table = self.table
        sparse = table.sparse_model
        regression = self._regression
        starts = sparse.pair_indptr[:-1].astype(np.int64)
        probability = table.pooled_weight / self._sample_count[table.outcome_pair]
        errors, coefficient_errors = (0.0, 0.0) if rng is None else regression.sample_errors(rng)
        values, variances = np.zeros((2, len(starts) + 1))
        coefficients = np.empty((len(plan), *regression.action_coefficients.shape))
        for step in reversed(range(len(plan))):
            outcomes = sparse.reward[min(step, len(sparse.reward) - 1)] + values[sparse.next_state]
            targets = self._sum_by_pair(probability * outcomes)
            squares = np.square(outcomes - targets[table.outcome_pair]) + sparse.reward_variance
            q = regression.fit_values(targets, FEATURES.first_iteration_count if step == len(plan) - 1 else 1)
            q += sparse.known_reward[min(step, len(sparse.known_reward) - 1)]
            noise = regression.estimate_noise(float(table.pooled_weight @ squares))
            scores = q + math.sqrt(noise) * errors
            coefficients[step] = regression.action_coefficients + math.sqrt(noise) * coefficient_errors
            best = np.flatnonzero(scores == np.maximum.reduceat(scores, starts)[self._state])
            plan[step] = np.where(plan[step] < 0, best[best.searchsorted(starts)], plan[step])
            next_variances = self._sum_by_pair(probability * (squares + variances[sparse.next_state]))
            values[:-1] = q[plan[step]]
            variances[:-1] = (next_variances + noise / self._sample_count.clip(min=1))[plan[step]]
        mean = float(sparse.initial_probability @ values[:-1])
        variance = float(sparse.initial_probability @ (np.square(values - mean) + variances)[:-1])
        moments = ReturnMoments.from_range(mean, variance, *table.problem.target.return_range)
        return FittedPlan(plan, coefficients, moments, targets, noise)

    def build_policy(self, fitted: FittedPlan) -> Policy:
        problem = self.table.problem
        is_unvisited = np.ones(problem.states.size, np.bool_)
        is_unvisited[self.table.state_ids] = False
        basis = self._basis[is_unvisited]
        actions = np.empty((problem.horizon, problem.states.size), np.int32)
        actions[:, self.table.state_ids] = self.table.sparse_model.action[fitted.plan]
        for step, coefficients in enumerate(fitted.action_coefficients):
            scores = basis @ coefficients.T
            if problem.rewards is not None:
                scores += problem.rewards[min(step, len(problem.rewards) - 1), is_unvisited]
            actions[step, is_unvisited] = scores.argmax(axis=1)
        fallback = np.zeros(problem.horizon, np.int32)
        return problem.build_sparse_policy(np.arange(problem.states.size), actions.T, fallback)

    def is_predictive(self) -> bool:
        """Whether the features predict the targets of held-out states clearly better than a constant does."""
        basis = self._basis[self.table.state_ids]
        if len(basis) < FEATURES.min_state_count:
            return False
        gains = self._compute_held_out_errors(np.ones((len(basis), 1))) - self._compute_held_out_errors(basis)
        return bool(gains.sum() > FEATURES.min_gain_z * np.linalg.norm(gains))

    def _compute_held_out_errors(self, basis: Floats) -> Floats:
        """Return each state's weighted squared error, by cross-validation over the states."""
        errors = np.zeros(len(self._state))
        for fold in range(FEATURES.fold_count):
            is_held_out = self._state % FEATURES.fold_count == fold
            regression = self._create_regression(basis, self._sample_count * ~is_held_out)
            predictions = regression.fit_values(self.greedy.targets, FEATURES.first_iteration_count)
            errors += is_held_out * np.square(predictions - self.greedy.targets)
        errors *= self._sample_count / (self._sample_count + self._strengths.pair)
        return np.asarray(np.bincount(self._state, errors), np.float64)

    def _create_regression(self, basis: Floats, sample_count: Floats) -> FeatureRegression:
        action = self.table.sparse_model.action.astype(np.int64)
        return FeatureRegression(
            basis, self._state, action, self.table.problem.actions.size, sample_count, self._strengths
        )

    def _sum_by_pair(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.table.outcome_pair, values, self.table.pair_count), np.float64)
