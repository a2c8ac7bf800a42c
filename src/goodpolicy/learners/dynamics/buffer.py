"""Bounded storage of transitions."""

from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.policies.encoding import ActionEncoding, ObservationEncoding


class Transitions(NamedTuple):
    """Flattened transitions, one per row.

    Attributes:
        observations: Shape (rows, observation size).
        steps: Zero-based steps, shape (rows,).
        masks: Allowed actions, shape (rows, output count). It has no columns unless the action is categorical.
        actions: Shape (rows, action size).
        rewards: Shape (rows,).
        next_observations: Shape (rows, observation size).
        terminated: Whether the environment terminated, shape (rows,).
    """

    observations: Floats
    steps: Ints
    masks: Bools
    actions: Floats
    rewards: Floats
    next_observations: Floats
    terminated: Bools

    @property
    def row_count(self) -> int:
        return len(self.steps)

    def select_rows(self, rows: Any) -> "Transitions":
        """Index every column by `rows`."""
        return Transitions(*(column[rows] for column in self))


def flatten_episode(episode: Episode, observations: ObservationEncoding, actions: ActionEncoding) -> Transitions:
    """Convert an episode of at least one step, with raw observations and actions, to transitions."""
    step_count = len(episode.actions)
    vectors = observations.flatten_all(episode.states)
    masks = np.ones((step_count, actions.output_count if actions.supports_masks else 0), bool)
    if episode.masks is not None and not episode.masks.all():
        actions.validate_masks(episode.masks)
        masks[:] = episode.masks
    steps = np.arange(step_count, dtype=np.int64)
    return Transitions(
        observations=vectors[:-1],
        steps=steps,
        masks=masks,
        actions=actions.project(actions.flatten_all(episode.actions)),
        rewards=np.array(episode.rewards, np.float64),
        next_observations=vectors[1:],
        terminated=(steps == step_count - 1) & bool(episode.terminated),
    )


def concatenate_transitions(parts: list[Transitions]) -> Transitions:
    """Join the rows of `parts`, which must not be empty."""
    return Transitions(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


class TransitionBuffer:
    """Keeps at most `capacity` transitions. When it is full, new rows replace rows that `rng` selects uniformly."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.row_count = 0
        self._capacity = capacity
        self._rng = rng
        self._storage: Transitions | None = None

    def add_transitions(self, transitions: Transitions) -> None:
        """Copy `transitions` into the buffer."""
        if self._storage is None:
            columns: list[Any] = [np.zeros((self._capacity, *column.shape[1:]), column.dtype) for column in transitions]
            self._storage = Transitions(*columns)
        rows = self.row_count + np.arange(transitions.row_count)
        is_overflow = rows >= self._capacity
        rows[is_overflow] = self._rng.integers(self._capacity, size=int(is_overflow.sum()))
        for stored, column in zip(self._storage, transitions, strict=True):
            stored[rows] = column
        self.row_count = min(self._capacity, self.row_count + transitions.row_count)

    def get_transitions(self) -> Transitions:
        """Return views of the stored rows. The buffer must not be empty."""
        assert self._storage is not None
        return self._storage.select_rows(slice(self.row_count))

    def export_columns(self, prefix: str) -> dict[str, Any]:
        """Return a copy of each column under `prefix` plus its name, or nothing if the buffer is empty."""
        if self.row_count == 0:
            return {}
        return {prefix + name: column.copy() for name, column in self.get_transitions()._asdict().items()}
