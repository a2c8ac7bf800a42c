"""Lays out transition counts for the backward-pass kernels, and runs them."""

import math
from collections import Counter
from functools import cached_property

import numpy as np

from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.policies.tabular import Policy, tabulate_actions
from goodpolicy.refutation.backward_pass_kernels import (
    BackwardPassBuffers,
    Ceilings,
    GroupedSamples,
    compute_path_ceilings,
    compute_value_upper_bound,
)


class BackwardPass:
    """The cell, summed and deterministic bounds on one set of counts.

    Args:
        counts: Flushed counts of at least one episode.
        lost_counts: The lost episodes of each policy. `None` stands for a policy that may take any action.
        is_pooled: Whether the cell bound pools each pair's samples over the steps.

    Attributes:
        samples: Those of the cell bound.
        best_path_return: The highest return of any complete path of observed outcomes.
    """

    def __init__(self, counts: TransitionCounts, lost_counts: Counter[Policy | None], is_pooled: bool) -> None:
        self._counts = counts
        self._problem = counts.problem
        self._lost_counts = lost_counts
        self._is_pooled = is_pooled
        self._action_mask = counts.get_action_mask(is_pooled)
        self.samples = self._group_samples(is_pooled)
        self._ceilings = self._build_ceilings()
        self.best_path_return = compute_path_ceilings(self.samples, self._ceilings)

    def scale_counts(self, factor: float) -> None:
        samples = self.samples
        self.samples = samples._replace(weight=samples.weight * factor, start_counts=samples.start_counts * factor)

    def compute_cell_bound(self, log_odds: float, keep_all_steps: bool) -> tuple[float, BackwardPassBuffers]:
        """Return the bound and the pass's output, whose `q` covers every step if `keep_all_steps`, else the first."""
        output = self._allocate_buffers(self.samples, self._problem.horizon if keep_all_steps else 1)
        return self._run_pass(self.samples, log_odds, 0.0, output.q, output)

    def compute_summed_bound(self, rate: float, cell_q: Floats) -> tuple[float, BackwardPassBuffers]:
        """Return U at the start, for λ = `rate` and the cell bound's Q̄ of shape (H, visited states, A)."""
        output = self._allocate_buffers(self._step_samples, 1)
        return self._run_pass(self._step_samples, 0.0, rate, cell_q, output)

    def compute_deterministic_bound(
        self, log_odds: float, unseen_probability: Floats, cell: BackwardPassBuffers
    ) -> tuple[float, BackwardPassBuffers]:
        """Return V̄ at the start, for u = `unseen_probability` and with the ceilings of the pass `cell`."""
        output = self._allocate_buffers(self.samples, 1)
        arguments = log_odds, 0.0, output.q, unseen_probability, cell.max_value
        return compute_value_upper_bound(self.samples, self._ceilings, *arguments, output), output

    def _run_pass(
        self, samples: GroupedSamples, log_odds: float, rate: float, cap: Floats, output: BackwardPassBuffers
    ) -> tuple[float, BackwardPassBuffers]:
        arguments = log_odds, rate, cap, np.full(len(samples.state), math.inf), output.max_value
        return compute_value_upper_bound(samples, self._ceilings, *arguments, output), output

    @cached_property
    def _step_samples(self) -> GroupedSamples:
        return self._group_samples(is_pooled=False) if self._is_pooled else self.samples

    def _group_samples(self, is_pooled: bool) -> GroupedSamples:
        counts = self._counts
        action_count = self._problem.actions.size
        if is_pooled:
            pairs, next_states, reward_bits = counts.outcomes.keys
            weights = counts.outcomes.data[0]
            steps = np.zeros(len(pairs), np.int64)
        else:
            outcomes, steps = counts.step_outcomes.keys
            weights = counts.step_outcomes.data[0]
            pairs, next_states, reward_bits = counts.outcomes.keys[:, outcomes]
        cells = steps * (counts.states.size * action_count) + pairs
        order = cells.argsort(kind="stable")
        outcome_indptr = np.flatnonzero(np.diff(cells[order], prepend=-1, append=-1))
        first_rows = order[outcome_indptr[:-1]]
        layers = steps[first_rows]
        states, actions = np.divmod(pairs[first_rows], action_count)
        return GroupedSamples(
            layers.searchsorted(np.arange(2 if is_pooled else self._problem.horizon + 1)),
            states,
            actions,
            self._count_lost_samples(None if is_pooled else layers, states, actions),
            outcome_indptr,
            next_states[order],
            reward_bits[order].view(np.float64),
            weights[order],
            counts.states.data[0].copy(),
            float(self._lost_counts.total()),
        )

    def _count_lost_samples(self, steps: Ints | None, states: Ints, actions: Ints) -> Floats:
        """Return the most samples that the lost episodes could have added to each cell. `None` pools the steps."""
        lost_samples = np.zeros(len(states))
        for policy, episode_count in self._lost_counts.items():
            if policy is None:
                lost_samples += episode_count * (self._problem.horizon if steps is None else 1)
                continue
            table = tabulate_actions(policy.sparse_table, self._counts.get_state_ids(), self._action_mask)
            visits = (table[:, states] == actions).sum(axis=0) if steps is None else table[steps, states] == actions
            lost_samples += episode_count * visits
        return lost_samples

    def _build_ceilings(self) -> Ceilings:
        problem = self._problem
        state_ids = self._counts.get_state_ids()
        max_reward: Floats | float
        max_unvisited_reward: Floats | float
        if problem.rewards is None:
            max_reward = problem.target.reward_limits[1]
            max_unvisited_reward = max_reward if len(state_ids) < problem.states.size else -math.inf
        else:
            max_reward = problem.rewards[:, state_ids]
            max_unvisited_reward = np.delete(problem.max_known_rewards, state_ids, 1).max(axis=1, initial=-math.inf)
        return Ceilings(
            np.ascontiguousarray(np.where(self._action_mask, max_reward, -math.inf)),
            problem.rewards is not None,
            np.full(problem.horizon, max_unvisited_reward),
            np.empty((problem.horizon, len(state_ids))),
            problem.target.return_limits[1],
        )

    def _allocate_buffers(self, samples: GroupedSamples, layer_count: int) -> BackwardPassBuffers:
        horizon = self._problem.horizon
        state_count = self._counts.states.size
        action_count = self._problem.actions.size
        max_group_size = max(state_count, int(np.diff(samples.outcome_indptr).max()))
        return BackwardPassBuffers(
            np.empty((layer_count, state_count, action_count)),
            np.empty((horizon, state_count), np.int32),
            np.empty((horizon, state_count)),
            np.empty(horizon + 1),
            np.empty((2, state_count)),
            np.empty((2, state_count, action_count)),
            np.empty((2, max_group_size + 1)),
        )
