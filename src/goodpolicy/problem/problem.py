"""Everything that a learner or a method may know before the first episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from goodpolicy.core.episode import Episode
from goodpolicy.core.spaces import Product, Space
from goodpolicy.core.validation import FLOAT32_TOLERANCE
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.kernels.jit import Actions, Bools, Floats, Ints
from goodpolicy.kernels.sampling import SparseTable
from goodpolicy.policies.adherence import is_policy_followed
from goodpolicy.policies.encoding import SpaceEncoding
from goodpolicy.policies.network import build_constant_policy
from goodpolicy.policies.open_loop import OpenLoopPolicy
from goodpolicy.policies.tabular import Policy, convert_dense_table
from goodpolicy.policies.vector import VectorPolicy
from goodpolicy.problem.target import Target


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """A problem on any Gymnasium spaces.

    Attributes:
        target: The threshold, δ and the ranges, with costs negated.
        horizon: The maximum number of steps in an episode.
    """

    target: Target
    horizon: int
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]

    @cached_property
    def observation_encoding(self) -> SpaceEncoding:
        return SpaceEncoding(self.observation_space)

    @cached_property
    def action_encoding(self) -> SpaceEncoding:
        return SpaceEncoding(self.action_space)

    def sample_open_loop_policy(self, rng: np.random.Generator) -> Any:
        """Return a policy that takes a random action at each step, whatever it observes."""
        return OpenLoopPolicy(self.action_space, int(rng.integers(2**31)))

    def build_default_policy(self) -> Any:
        """Return some policy, for a threshold that every policy meets."""
        try:
            return build_constant_policy(self.observation_space, self.action_space, self.horizon)
        except InputError:  # The spaces do not flatten to numbers.
            return OpenLoopPolicy(self.action_space, 0)

    def is_followed(self, policy: Any, episode: Episode) -> bool:
        """Return whether every action of `episode` is the one that the frozen `policy` takes."""
        return is_policy_followed(policy, episode.states, episode.actions, episode.masks, self.action_encoding)

    def validate_stored_episode(self, states: Any, actions: Any, rewards: Any, masks: Bools | None) -> None:
        """Check the shapes of flattened states and actions."""
        step_count = len(rewards)
        expected_shapes = (step_count + 1, self.observation_encoding.size), (step_count, self.action_encoding.size)
        if not 0 < step_count <= self.horizon or (np.shape(states), np.shape(actions)) != expected_shapes:
            raise InputError("A stored episode does not fit the spaces or the horizon.")

    def build_episode(
        self,
        states: Sequence[Any],
        actions: Sequence[Any],
        rewards: Sequence[float],
        terminated: bool,
        masks: Bools | None = None,
    ) -> Episode:
        """Validate the rewards of an episode, which are in the user's units, against the ranges."""
        total = self.target.compute_return(rewards)
        return Episode(states, actions, self.target.direction.to_internal(np.array(rewards)), terminated, total, masks)


@dataclass(frozen=True, eq=False, kw_only=True)
class TabularProblem(Problem):
    """A problem whose states and actions are indexed from 0. Tables have shape (1 or horizon, states, actions).

    Attributes:
        states: Maps observations to indices.
        actions: Maps actions to indices.
        markov: Whether each state is known to hold everything that the future depends on.
        stationary: Whether the dynamics are declared not to depend on the step.
        rewards: The rewards, if known in advance. They are negated under `minimize`, and 0 where not allowed.
        allowed: The admissible actions, if known in advance and some action is not.
        ends_early: Whether an episode is known to be able to terminate before the horizon.
    """

    states: Space
    actions: Space
    markov: bool = False
    stationary: bool = False
    rewards: Floats | None = None
    allowed: Bools | None = None
    ends_early: bool = False

    @cached_property
    def max_known_rewards(self) -> Floats:
        """The highest known reward of an admissible action. Shape (1 or horizon, states)."""
        assert self.rewards is not None
        return np.asarray(
            self.rewards.max(axis=2, where=True if self.allowed is None else self.allowed, initial=-np.inf)
        )

    def policy(self, table: ArrayLike) -> Policy:
        """Return the policy with these action indices, of shape (horizon, states) or (states,)."""
        sparse_table = convert_dense_table(table, self.horizon, self.states.size, self.actions.size)
        return Policy(self.states, self.actions, sparse_table, self.allowed)

    def build_sparse_policy(self, state_ids: Ints, table: Actions, fallback: Actions) -> Policy:
        """Return the policy that takes `table[i, step]` in state `state_ids[i]`, and `fallback[step]` elsewhere."""
        order = state_ids.argsort()
        sparse_table = SparseTable(state_ids[order], np.ascontiguousarray(table[order]), fallback)
        return Policy(self.states, self.actions, sparse_table, self.allowed)

    def sample_open_loop_policy(self, rng: np.random.Generator) -> Policy:
        return self._build_open_loop_policy(rng.integers(self.actions.size, size=self.horizon))

    def build_default_policy(self) -> Policy:
        return self._build_open_loop_policy(0)

    def tabulate_policy(self, policy: VectorPolicy) -> Policy:
        """Return the table of the actions that `policy` takes where no mask applies."""
        vectors = self.flatten_state_indices(np.arange(self.states.size))
        actions = (policy.compute_actions(vectors, np.full(len(vectors), step), None) for step in range(self.horizon))
        return self.policy(list(map(self.index_action_vectors, actions)))

    def flatten_state_indices(self, indices: Ints) -> Floats:
        """Return the flattened observations of the states with `indices`."""
        return _unravel_indices(indices, self.observation_encoding)

    def flatten_action_indices(self, indices: Any) -> Floats:
        return _unravel_indices(indices, self.action_encoding)

    def index_action_vectors(self, vectors: Floats) -> Ints:
        """Invert `flatten_action_indices`."""
        encoding = self.action_encoding
        offsets = (vectors - encoding.low).astype(np.int64)
        indices: Ints = np.ravel_multi_index(tuple(offsets.T), tuple(encoding.value_counts.astype(np.int64)))
        return indices

    def decode_episode(self, episode: Episode) -> Episode:
        """Replace the indices of `episode` by the environment's values, and a joint mask by one for each dimension."""
        masks = episode.masks
        if masks is not None and isinstance(self.actions, Product):
            joint = masks.reshape(len(masks), *(part.size for part in self.actions.parts))
            axes = range(1, joint.ndim)
            masks = np.hstack([joint.any(tuple(other for other in axes if other != axis)) for axis in axes])
        states = list(map(self.states.value, episode.states.tolist()))
        return episode._replace(
            states=states, actions=list(map(self.actions.value, episode.actions.tolist())), masks=masks
        )

    def is_followed(self, policy: Any, episode: Episode) -> bool:
        if isinstance(policy, Policy):
            return policy.is_followed_by(episode)
        decoded = self.decode_episode(episode)
        if self.allowed is not None:
            decoded = decoded._replace(masks=look_up_steps(self.allowed, episode.states[:-1], slice(None)))
        return super().is_followed(policy, decoded)

    def _build_open_loop_policy(self, actions: ArrayLike) -> Policy:
        empty_table = np.empty((0, self.horizon), np.int32)
        return self.build_sparse_policy(np.empty(0, np.int64), empty_table, np.full(self.horizon, actions, np.int32))

    def validate_stored_episode(self, states: Any, actions: Any, rewards: Any, masks: Bools | None) -> None:
        """Check the lengths and indices of a stored episode, because kernels do not."""
        step_count = len(actions)
        if (
            not 0 < step_count <= self.horizon
            or (len(states), len(rewards)) != (step_count + 1, step_count)
            or (masks is not None and masks.shape != (step_count, self.actions.size))
            or not 0 <= min(states) <= max(states) < self.states.size
            or not 0 <= min(actions) <= max(actions) < self.actions.size
        ):
            raise InputError("A stored episode does not fit the states, the actions or the horizon.")

    def build_episode(
        self,
        states: Sequence[int],
        actions: Sequence[int],
        rewards: Sequence[float],
        terminated: bool,
        masks: Bools | None = None,
    ) -> Episode:
        """Validate an episode against the declarations.

        Args:
            states: State indices, one more than `actions`.
            actions: Action indices.
            rewards: In the user's units.
            terminated: `False` if the horizon cut the episode off.
            masks: Shape (steps, actions). The admissible actions that the environment gave.
        """
        total = self.target.compute_return(rewards)
        episode = Episode(
            np.fromiter(states, np.int64, len(states)),
            np.fromiter(actions, np.int64, len(actions)),
            self.target.direction.to_internal(np.fromiter(rewards, np.float64, len(rewards))),
            bool(terminated),
            total,
            masks,
        )
        if self.rewards is not None:
            known = look_up_steps(self.rewards, episode.states[:-1], episode.actions)
            tolerance = FLOAT32_TOLERANCE * np.abs(known) + self.target.rounding_tolerance
            if (is_wrong := np.abs(episode.rewards - known) > tolerance).any():
                step = int(is_wrong.argmax())
                raise EpisodeError(
                    f"The reward at step {step} is {rewards[step]:.10g}, but the table given as rewards says "
                    f"{self.target.direction.to_user(known[step]):.10g}. Correct the table, or omit it if rewards "
                    "are random.",
                    step,
                )
        return episode


def _unravel_indices(indices: Ints, encoding: SpaceEncoding) -> Floats:
    vectors: Floats = encoding.low + np.transpose(np.unravel_index(indices, encoding.value_counts.astype(np.int64)))
    return vectors


def look_up_steps(table: Any, states: Ints, actions: Ints | slice) -> Any:
    """Return the entry for each step of an episode, from a table of shape (1 or horizon, states, actions)."""
    return table[np.arange(len(states)) if len(table) > 1 else 0, states, actions]
