"""Sparse transition counts. Memory grows with the distinct outcomes observed, not with the size of the spaces."""

import math
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.interrupts import defer_interrupt
from goodpolicy.counts.counting_kernels import STATE_ROW, STEP_ROW, OutcomeTable, count_steps, index_steps, record_masks
from goodpolicy.counts.index_kernels import create_hash_index, insert_keys
from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.problem.problem import TabularProblem

MAX_PENDING_STEPS = 2**17  # Episodes are counted in batches. This bounds the memory of a batch.


class KeyedTable:
    """Assigns consecutive rows to keys of `key_width` ≤ 3 integers, and stores `field_count` values for each."""

    def __init__(self, key_width: int, field_count: int, dtype: type = np.float64) -> None:
        self.index = create_hash_index(0)
        self._key_width = key_width
        self.buffer: Any = np.zeros((field_count, 1), dtype)  # `data`, followed by unused capacity.

    @property
    def size(self) -> int:
        size: int = self.index.size.item()
        return size

    @property
    def keys(self) -> Ints:
        """The keys, in insertion order. Shape (key_width, size)."""
        return self.index.keys[: self.size, : self._key_width].T

    @property
    def data(self) -> Any:
        """The stored values. Shape (field_count, size)."""
        return self.buffer[:, : self.size]

    def get_or_insert(self, *columns: Ints) -> Ints:
        """Return the row of each key, inserting new keys. `columns` has one array for each key component."""
        keys = np.zeros((len(columns[0]), 3), np.int64)
        for i, column in enumerate(columns):
            keys[:, i] = column
        self.reserve(len(keys))
        insert_keys(self.index, keys, rows := np.empty(len(keys), np.int64))
        return rows

    def reserve(self, extra_rows: int) -> None:
        """Ensure capacity for `extra_rows` more keys."""
        if (size := self.size) + extra_rows > len(self.index.keys):
            index = create_hash_index(size + extra_rows)
            buffer = np.zeros((len(self.buffer), len(index.keys)), self.buffer.dtype)
            insert_keys(index, self.index.keys[:size], np.empty(size, np.int64))
            buffer[:, :size] = self.data
            self.index = index
            self.buffer = buffer


class TransitionCounts:
    """Counts of initial states, outcomes and action masks. Call `flush` before reading them.

    A state id is the problem's number for a state. A state index numbers the visited states in order of first visit,
    and a pair is `state_index * A + action`. The next state of a terminating outcome is `~state_id`. Known rewards
    are stored as 0, so that they may differ by step while the dynamics are pooled.

    Args:
        problem: The spaces, horizon and known rewards.
        max_reward_levels: If given, outcomes distinguish at most this many rewards, and any other reward is grouped
            with the nearest.
    """

    def __init__(self, problem: TabularProblem, max_reward_levels: int | None = None) -> None:
        self.problem = problem
        self._max_reward_levels = max_reward_levels
        self.states = KeyedTable(1, 1)  # state -> episodes that started there
        self.outcomes = KeyedTable(3, 3)  # pair, next state, reward's bits -> count, the reward's mean and variance
        self.step_outcomes = KeyedTable(2, 2)  # outcome, step -> count, Σ reward
        self.masks = KeyedTable(2, 2 * problem.actions.size, np.bool_)  # state, step -> ever allowed, ever forbidden
        self.episode_count = 0
        self.step_count = 0.0  # As of the last `flush`.
        self.observed_return_range = math.inf, -math.inf  # Minimum and maximum.
        self._reward_levels = np.empty(0)
        self._pending_episodes: list[Episode] = []
        self._pending_step_count = 0

    def add_episode(self, episode: Episode) -> None:
        """Queue `episode` for counting."""
        self._pending_episodes.append(episode)
        self.episode_count += 1
        self.observed_return_range = (
            min(self.observed_return_range[0], episode.total),
            max(self.observed_return_range[1], episode.total),
        )
        self._pending_step_count += len(episode.actions)
        if self._pending_step_count > MAX_PENDING_STEPS:
            self.flush()

    def flush(self) -> None:
        """Count the queued episodes."""
        if self._pending_episodes:
            with defer_interrupt:
                self._count_episodes(self._pending_episodes)
                self._pending_episodes = []
                self._pending_step_count = 0

    def get_state_ids(self) -> Ints:
        """Return the state id of each state index. Shape (visited states,)."""
        return np.array(self.states.keys[0])

    def get_outcomes(self) -> OutcomeTable:
        """Return a view of the outcomes, pooled over steps."""
        return OutcomeTable(self.outcomes.index.keys[: self.outcomes.size], self.outcomes.buffer)

    def _count_episodes(self, episodes: list[Episode]) -> None:
        state_sequences, action_sequences, reward_sequences, terminated, _, masks, _ = zip(*episodes, strict=True)
        state_ids = np.concatenate(state_sequences)
        actions = np.concatenate(action_sequences)
        lengths = np.array(list(map(len, action_sequences)))
        self.states.reserve(len(state_ids))
        steps = np.empty((3, len(actions)), np.int64)
        index_steps(self.states.index, self.states.buffer[0], state_ids, lengths, np.array(terminated, np.bool_), steps)
        self._count_steps(steps, actions, np.concatenate(reward_sequences), np.ones(len(actions)))
        if observed_masks := [mask for mask in masks if mask is not None]:
            if len(observed_masks) < len(masks):
                steps = steps[:, np.repeat([mask is not None for mask in masks], lengths)]
            cells = self.masks.get_or_insert(steps[STATE_ROW], steps[STEP_ROW])
            record_masks(cells, np.concatenate(observed_masks), self.masks.buffer)

    def get_action_mask(self, pooled: bool) -> Bools:
        """Return the admissible actions. Shape (1 or H, visited states, A).

        Args:
            pooled: Whether a (step, state) with no observed mask takes the state's mask from other steps.
        """
        problem = self.problem
        action_count = self.problem.actions.size
        declared = np.ones((1, self.states.size, action_count), np.bool_)
        if problem.allowed is not None:
            declared = problem.allowed[:, self.states.keys[0]]
            declared |= ~declared.any(axis=2, keepdims=True)  # A cell with no admissible action is unreachable.
        if not self.masks.size:
            return declared
        state, step = self.masks.keys
        observed = self.masks.data[:action_count].T
        by_state = np.ones((1, self.states.size, action_count), np.bool_)
        if pooled:
            by_state[0, state] = observed
            if np.array_equal(by_state[0].take(state, axis=0), observed):
                return declared & by_state
        by_step = by_state.repeat(problem.horizon, axis=0)
        by_step[step, state] = observed
        return declared & by_step

    def snapshot(self) -> dict[str, Any]:
        """Return the counts in terms of state ids, independent of the internal indexing."""
        self.flush()
        state_ids = self.get_state_ids()
        outcome, step = self.step_outcomes.keys
        count, reward_sum = self.step_outcomes.data
        pair, next_state, reward_bits = self.outcomes.keys[:, outcome]
        state, action = np.divmod(pair, self.problem.actions.size)
        return {
            "returns_seen": self.observed_return_range,
            "states": state_ids,
            "starts": self.states.data[0].copy(),
            "steps": np.array(
                [
                    step,
                    state_ids[state],
                    action,
                    np.where(next_state < 0, next_state, state_ids[next_state.clip(min=0)]),
                ]
            ),
            "rewards": reward_bits.view(np.float64) if self._max_reward_levels is None else reward_sum / count,
            "counts": count.copy(),
            "mask_cells": np.array([state_ids[self.masks.keys[0]], self.masks.keys[1]]),
            "masks": self.masks.data.T.copy(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Add the counts of `snapshot`. Raises `InputError` if an index is out of range."""
        step, state, action, next_state = snapshot["steps"]
        mask_state, mask_step = snapshot["mask_cells"]
        problem = self.problem
        for label, indices, limit in (
            (
                "state",
                np.concatenate([snapshot["states"], state, next_state[next_state >= 0], mask_state]),
                problem.states.size,
            ),
            ("step", np.concatenate([step, mask_step]), problem.horizon),
            ("action", action, problem.actions.size),
        ):
            if (invalid := (indices < 0) | (indices >= limit)).any():
                raise InputError(
                    f"The stored counts do not fit this problem: {label} {indices[invalid][0]} is outside [0, {limit})."
                )
        state_indices = self.states.get_or_insert(snapshot["states"])
        np.add.at(self.states.buffer[0], state_indices, snapshot["starts"])
        self.episode_count += int(snapshot["starts"].sum())
        self.observed_return_range = float(snapshot["returns_seen"][0]), float(snapshot["returns_seen"][1])
        next_state = next_state.copy()
        next_state[next_state >= 0] = self.states.get_or_insert(next_state[next_state >= 0])
        rewards, counts = np.array([snapshot["rewards"], snapshot["counts"]], np.float64).reshape(2, len(step))
        self._count_steps(
            np.array([step, self.states.get_or_insert(state), next_state], np.int64), action, rewards, counts
        )
        cells = self.masks.get_or_insert(self.states.get_or_insert(mask_state), mask_step)
        self.masks.data[:, cells] |= snapshot["masks"].T

    def _count_steps(self, steps: Ints, actions: Ints, rewards: Floats, counts: Floats) -> None:
        rewards = (
            rewards + 0.0 if self.problem.rewards is None else np.zeros(len(rewards))
        )  # Adding 0.0 normalizes −0.0.
        pairs = steps[STATE_ROW] * self.problem.actions.size + actions
        levels = self._quantize_rewards(rewards).view(np.int64)
        outcomes = self.outcomes
        step_outcomes = self.step_outcomes
        self.step_count += float(counts.sum())
        outcomes.reserve(len(pairs))
        step_outcomes.reserve(len(pairs))
        count_steps(
            outcomes.index,
            outcomes.buffer,
            step_outcomes.index,
            step_outcomes.buffer,
            steps,
            pairs,
            levels,
            rewards,
            counts,
        )

    def _quantize_rewards(self, rewards: Floats) -> Floats:
        if self._max_reward_levels is None or self.problem.rewards is not None or not len(rewards):
            return rewards
        if free_levels := self._max_reward_levels - len(self._reward_levels):
            new_rewards = rewards[
                np.append(self._reward_levels, math.inf)[self._reward_levels.searchsorted(rewards)] != rewards
            ]
            if len(new_rewards):
                new_rewards = np.unique(new_rewards)
                selected = np.linspace(0, len(new_rewards) - 1, min(free_levels, len(new_rewards))).astype(int)
                self._reward_levels = np.sort(np.append(self._reward_levels, new_rewards[selected]))
            if len(new_rewards) <= free_levels:
                return rewards
        return self._reward_levels[((self._reward_levels[1:] + self._reward_levels[:-1]) / 2).searchsorted(rewards)]
