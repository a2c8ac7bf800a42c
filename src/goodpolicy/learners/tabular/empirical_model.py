"""The tabular learner's model of the observed transitions."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.kernels.jit import Actions, Floats, Indices, Ints
from goodpolicy.kernels.sampling import SparseTable
from goodpolicy.learners.tabular.config import LEARNER, MODEL
from goodpolicy.learners.tabular.displacement_model import DisplacementModel
from goodpolicy.learners.tabular.evaluation_kernels import EvaluationBuffers, evaluate_plan
from goodpolicy.learners.tabular.model_kernels import (
    estimate_concentration,
    index_pairs,
    sort_outcomes,
    write_action_table,
)
from goodpolicy.learners.tabular.planning_kernels import (
    SparseModel,
    compute_occupancy,
    plan_for_bonus,
    plan_optimistically,
)
from goodpolicy.learners.tabular.pooling import Pooling
from goodpolicy.learners.tabular.pseudocount_kernels import SmoothedOutcomes
from goodpolicy.learners.tabular.step_rewards import StepRewards
from goodpolicy.policies.tabular import Policy, tabulate_actions
from goodpolicy.problem.moments import ReturnMoments


class EmpiricalModel:
    """A snapshot of the counts, smoothed by the priors and stored in CSR form for planning.

    A plan is an array of shape (H, visited states) that holds the index of the state-action pair to take.

    Args:
        counts: Flushed counts of at least one episode.
        pooling: The prior strengths.
    """

    def __init__(self, counts: TransitionCounts, pooling: Pooling) -> None:
        problem = counts.problem
        self.problem = problem
        self.pooling = pooling
        self.state_ids = counts.get_state_ids()
        self.episode_count = counts.episode_count
        self.action_mask = np.ascontiguousarray(counts.get_action_mask(pooled=True))
        self._max_observed_return = counts.observed_return_range[1]
        self.dirichlet_concentration = _estimate_dirichlet_concentration(counts, pooling)
        # Good-Turing estimate of the probability of a new outcome.
        self.missing_mass = np.count_nonzero(counts.outcomes.data[0] == 1) / counts.step_count

        observed = counts.get_outcomes()
        pair_indptr = np.empty(len(self.state_ids) + 1, np.uint32)
        self._pair_index, active_pairs = np.zeros((2, self.action_mask[0].size), np.int64)
        index_pairs(observed.keys, self.action_mask, self._pair_index, active_pairs, pair_indptr)
        self.pair_count = pair_indptr.item(-1)
        active_pairs = active_pairs[: self.pair_count]
        if pooling.displacement_prior_strength:
            self._smoothed = DisplacementModel(counts).add_pseudocounts(
                pooling.displacement_prior_strength, active_pairs
            )
        else:
            self._smoothed = SmoothedOutcomes(
                observed, np.zeros(self.pair_count), np.ones(self.pair_count), np.zeros(self.pair_count, np.bool_)
            )

        sparse_model = self._allocate_sparse_model(
            active_pairs, pair_indptr, counts.states.data[0] / counts.episode_count
        )
        self.sparse_model = sparse_model
        self.outcome_pair, position = np.empty((2, len(sparse_model.reward_variance)), np.int64)
        sort_outcomes(self._smoothed.outcomes, self._pair_index, sparse_model, self.outcome_pair, position)
        self.pooled_weight = sparse_model.weight[0]
        self.tried_pair_count = int(np.count_nonzero(np.bincount(counts.outcomes.keys[0])))
        nonempty_pair_count = np.count_nonzero(np.bincount(self.outcome_pair))
        self._mean_pseudocount = (self.pooled_weight.sum() - counts.step_count) / nonempty_pair_count
        self._min_reward = min(
            0.0,
            counts.outcomes.data[1].min()
            + sparse_model.known_reward.min(initial=0.0, where=sparse_model.known_reward > -math.inf),
        )
        self._counts = counts
        self._position = position
        if pooling.reward_decay < 1:
            self.sparse_model = self._smooth_rewards(pooling.reward_decay, MODEL.pooled_reward_weight)
        if pooling.step_prior_strength < math.inf:
            outcome, step = counts.step_outcomes.keys
            self._step_outcome_count = counts.step_outcomes.data[0].copy()
            self._step_outcome_index = (step.copy(), position[outcome])
            self.sparse_model = self.sparse_model._replace(
                weight=self._compute_step_weights(self.pooled_weight, self._step_outcome_count)
            )

    def _smooth_rewards(self, decay: float, pooled_weight: float) -> SparseModel:
        """Return the model with rewards for each step, in which a sample's weight falls by `decay` per step."""
        model = self.sparse_model
        step_rewards = StepRewards.collect(self._counts)
        if not len(step_rewards.outcomes):
            return model
        rows = self._position[step_rewards.outcomes]
        rewards, variances = model.reward[:1].repeat(self.problem.horizon, axis=0), model.reward_variance.copy()
        rewards[:, rows], variances[rows] = step_rewards.predict_rewards(decay, pooled_weight)
        return model._replace(reward=rewards, reward_variance=variances)

    def _allocate_sparse_model(
        self, active_pairs: Ints, pair_indptr: Indices, initial_probability: Floats
    ) -> SparseModel:
        """Create a `SparseModel` with its pair arrays filled and its outcome arrays allocated."""
        problem = self.problem
        size = len(self._smoothed.outcomes.keys)
        state, action = np.divmod(active_pairs, problem.actions.size)
        allowed = self.action_mask.reshape(len(self.action_mask), -1).take(active_pairs, axis=1)
        known_reward = 0.0 if problem.rewards is None else problem.rewards[:, self.state_ids[state], action]
        return SparseModel(
            pair_indptr,
            action.astype(np.uint32),
            outcome_indptr=np.zeros(self.pair_count + 1, np.uint32),
            next_state=np.empty(size, np.uint32),
            weight=np.empty((1, size)),
            reward=np.empty((1, size)),
            reward_variance=np.empty(size),
            unvisited_weight=MODEL.unvisited_pessimism * self._smoothed.unvisited_weight,
            known_reward=np.ascontiguousarray(np.where(allowed, known_reward, -math.inf)),
            initial_probability=initial_probability,
        )

    def _compute_step_weights(self, pooled: Floats, step_weights: Floats) -> Floats:
        """Add the pooled distribution, as a prior, to each step's weights. Returns shape (H, outcomes)."""
        probability = pooled / np.bincount(self.outcome_pair, pooled)[self.outcome_pair]
        weights: Floats = (self.pooling.step_prior_strength * probability)[None].repeat(self.problem.horizon, axis=0)
        weights[self._step_outcome_index] += step_weights
        return weights

    def create_empty_plan(self) -> Actions:
        """Return a plan whose entries are all −1, meaning unspecified."""
        quantity = "The horizon times the states visited"
        limits.require_at_most(
            self.problem.horizon * len(self.state_ids), limits.MAX_TABLE_ENTRIES, quantity, "Use coarser states."
        )
        return np.full((self.problem.horizon, len(self.state_ids)), -1, np.int32)

    def evaluate_plan(self, plan: Actions) -> ReturnMoments:
        """Estimate the moments of the return of `plan`. Its negative entries are replaced by greedy sparse_table."""
        sparse_model = self.sparse_model
        target = self.problem.target
        steps_left = np.arange(len(plan), 0, -1)
        worst_values = np.maximum(target.return_range[0], min(target.reward_range[0], 0.0) * steps_left)
        action_count = self.problem.actions.size
        alpha = self.dirichlet_concentration
        initial_strength = MODEL.shrinkage_linear * alpha + MODEL.shrinkage_quadratic * alpha**2
        shapes = (2, len(self.state_ids) + 1, 3), (action_count, 5), (len(self.state_ids), 3), (action_count, 3), (5,)
        buffers = EvaluationBuffers(*(np.zeros(shape) for shape in shapes))
        evaluate_plan(
            sparse_model,
            initial_strength,
            MODEL.shrinkage_damping / (1 + self._mean_pseudocount),
            worst_values,
            self._min_reward,
            plan,
            buffers,
        )
        means, variances, _ = buffers.moments[0, :-1].T
        mean = float(sparse_model.initial_probability @ means)
        return ReturnMoments.from_range(
            mean,
            float(sparse_model.initial_probability @ ((means - mean) ** 2 + variances)),
            target.return_range[0],
            self._max_observed_return,
        )

    def sample_exploration_plan(self, rng: np.random.Generator) -> tuple[Actions, float]:
        """Sample an optimistic model from the posterior, and return its optimal plan and that plan's value in it."""
        _, unvisited_weight, sampling_scale, is_untried = self._smoothed
        weights = rng.standard_gamma(self.pooled_weight * sampling_scale[self.outcome_pair])[None]
        if self.pooling.step_prior_strength < math.inf:
            weights = self._compute_step_weights(weights[0] + 1e-100, rng.standard_gamma(self._step_outcome_count))
        base_weight = max(MODEL.unseen_weight_scale * self.dirichlet_concentration, MODEL.min_unseen_weight)
        unseen_concentration = (
            min(base_weight, MODEL.max_unseen_weight) + unvisited_weight * sampling_scale + is_untried
        )
        # Replanning becomes rare, so a few samples must be very optimistic to retry an action with poor early returns.
        unseen_concentration += (
            max(0, math.sqrt(self.episode_count / self.pair_count) - 1) * rng.random() ** MODEL.optimism_exponent
        )
        unseen_weights = rng.standard_gamma(unseen_concentration, (len(weights), self.pair_count))
        return self._plan_optimistically(self.sparse_model._replace(weight=weights), unseen_weights, 1.0, rng)

    def plan_for_timed_rewards(self, rng: np.random.Generator) -> Actions:
        """Return a plan that collects rewards early, or at the steps where they were highest."""
        model = self._smooth_rewards(min(MODEL.reward_decays), 0.0)
        unseen_weights = np.zeros((len(model.weight), self.pair_count))
        return self._plan_optimistically(
            model, unseen_weights, 1 - MODEL.timed_discount_rate / self.problem.horizon, rng
        )[0]

    def _plan_optimistically(
        self, model: SparseModel, unseen_weights: Floats, discount: float, rng: np.random.Generator
    ) -> tuple[Actions, float]:
        problem = self.problem
        best_reward = min(problem.target.reward_range[1], limits.MAX_RETURN)
        reward_upper_bounds = np.zeros((problem.horizon, 2))
        reward_upper_bounds[:, 0] = best_reward if problem.rewards is None else 0.0
        reward_upper_bounds[:, 1] = max(best_reward, 0.0) * np.arange(problem.horizon - 1, -1, -1)
        plan = self.create_empty_plan()
        values = np.zeros((3, len(self.state_ids) + 1))
        seed = int(rng.integers(2**62))
        return_range = problem.target.return_range
        plan_optimistically(model, unseen_weights, reward_upper_bounds, return_range, discount, seed, plan, values)
        return plan, float(model.initial_probability @ values[0, :-1])

    def plan_for_bound_reduction(self, plan: Actions, gain: Floats, pooled: bool, rng: np.random.Generator) -> Actions:
        """Return a plan that samples where the bound would fall most. Unless `pooled`, it must clearly beat `plan`.

        Args:
            plan: The refuter's greedy plan, whose occupancy weights `gain`.
            gain: Reduction in a cell's bound from one more sample, in units of return. Shape (H, visited states).
            pooled: Whether a sample at one step counts at every step.
            rng: Source of tie-breaking noise.
        """
        occupancy = self.compute_occupancy(plan)
        bonus = np.zeros((1 if pooled else len(plan), self.pair_count))
        layers = np.arange(len(bonus))[:, None]
        np.add.at(bonus, (layers, plan), gain * occupancy)
        steered = self.create_empty_plan()
        plan_for_bonus(
            self.sparse_model, bonus, int(rng.integers(2**62)), steered, np.zeros((2, len(self.state_ids) + 1))
        )
        if pooled:
            return steered
        reduction = np.vdot(self.compute_occupancy(steered), bonus[layers, steered])
        greedy_reduction = np.vdot(occupancy, bonus[layers, plan]) + 1e-300
        return steered if reduction / greedy_reduction > LEARNER.min_steering_gain else plan

    def compute_occupancy(self, plan: Actions) -> Floats:
        """Return the probability of each visited state at each step. Shape (H, visited states)."""
        occupancy = np.zeros((len(plan) + 1, len(self.state_ids) + 1))
        compute_occupancy(self.sparse_model, plan, occupancy)
        return occupancy[:-1, :-1]

    def iterate_stationary_plans(self, plan: Actions) -> Iterator[Actions]:
        """Yield plans that ignore the step: with the actions that `plan` takes most often, and with its first ones."""
        action_count = self.problem.actions.size
        actions = self.sparse_model.action[plan]
        cells = actions + np.arange(0, self._pair_index.size, action_count)
        # The small weight decides the states that `plan` never reaches.
        weights = np.bincount(cells.ravel(), self.compute_occupancy(plan).ravel() + 1e-12, self._pair_index.size)
        most_frequent = weights.reshape(-1, action_count).argmax(axis=1)
        yield self.table_to_plan(np.broadcast_to(most_frequent, plan.shape))
        if (most_frequent != actions[0]).any():
            yield self.table_to_plan(np.broadcast_to(actions[0], plan.shape))

    def table_to_plan(self, table: Any) -> Actions:
        """Return the plan for action indices of shape (H, visited states)."""
        fallback = np.zeros(len(table), np.int32)
        return self.policy_to_plan(
            self.problem.build_sparse_policy(self.state_ids, table.T.astype(np.int32), fallback).sparse_table
        )

    def policy_to_plan(self, sparse_table: SparseTable) -> Actions:
        """Return the plan that takes the actions of `sparse_table` in the visited states."""
        first_cell = np.arange(0, self._pair_index.size, self.problem.actions.size)
        cells = first_cell + tabulate_actions(sparse_table, self.state_ids, self.action_mask)
        plan: Actions = self._pair_index.astype(np.int32).take(cells)
        return plan

    def plan_to_policy(self, plan: Actions, rng: np.random.Generator, is_stationary: bool = False) -> Policy:
        """Return a policy that follows `plan`. Unvisited states get a random action: for each step, or one for all."""
        problem = self.problem
        order = self.state_ids.argsort()
        table = np.empty(plan.shape[::-1], np.int32)
        write_action_table(plan, self.sparse_model.action, order, table)
        fallback = rng.integers(problem.actions.size, size=len(plan), dtype=np.int32)
        if is_stationary:
            fallback[:] = fallback[0]
        return Policy(
            problem.states, problem.actions, SparseTable(self.state_ids[order], table, fallback), problem.allowed
        )


def _estimate_dirichlet_concentration(counts: TransitionCounts, pooling: Pooling) -> float:
    """Estimate the Dirichlet process concentration from the number of distinct outcomes."""
    cell = counts.outcomes.keys[0]
    count = counts.outcomes.data[0]
    if pooling.step_prior_strength < math.inf:
        outcome, step = counts.step_outcomes.keys
        count = counts.step_outcomes.data[0]
        cell = cell[outcome] * counts.problem.horizon + step
    return estimate_concentration(np.asarray(np.bincount(cell, count), np.float64), len(cell))
