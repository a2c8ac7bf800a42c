"""What the policies on flattened observations share: calls, masks and Stable-Baselines3's `predict`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import ArrayLike, NDArray

from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.policies.adapters import ImmutablePolicy
from goodpolicy.policies.encoding import ActionEncoding, ObservationEncoding, SpaceEncoding
from goodpolicy.policies.masks import get_flat_mask
from goodpolicy.policies.tabular import restore_steps


class VectorPolicy(ImmutablePolicy):
    """A deterministic function of the flattened observation, the step and the mask."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], horizon: int) -> None:
        if horizon < 1:
            raise InputError(f"horizon must be at least 1, not {horizon}.")
        self._observations = ObservationEncoding(observation_space)
        self._actions = ActionEncoding(action_space)
        self._horizon = int(horizon)

    @property
    def observation_space(self) -> spaces.Space[Any]:
        return self._observations.space

    @property
    def action_space(self) -> spaces.Space[Any]:
        return self._actions.space

    @property
    def horizon(self) -> int:
        return self._horizon

    @abstractmethod
    def compute_actions(self, vectors: Floats, steps: Ints, masks: Bools | None) -> Floats:
        """Map flattened observations, shape (rows, size), to flattened actions. `masks` has one row for each."""

    def validate_spaces(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        """Raise `InputError` unless the policy can act in an environment with these spaces."""
        if SpaceEncoding(observation_space).size != self._observations.size or action_space != self.action_space:
            raise InputError(
                f"The policy is for the spaces {self.observation_space} and {self.action_space}, not "
                f"{observation_space} and {action_space}."
            )

    def __call__(self, observation: Any, step: int, info: Mapping[str, Any] | None = None) -> Any:
        """Return the action for `observation` at the zero-based `step`, among those that `info` allows."""
        return self._select_action(self._observations.flatten(observation), step, self._read_mask(step, info))

    def predict(
        self,
        observation: Any,
        state: tuple[NDArray[Any], ...] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Any, tuple[NDArray[np.int64]]]:
        """Select actions through the interface of Stable-Baselines3.

        Args:
            observation: One observation, or a batch in the layout of a vector environment.
            state: The state that the previous call returned, which holds the steps. None means step 0.
            episode_start: For each observation, whether its step is reset to 0.
            deterministic: Ignored, because the policy is always deterministic.
            action_masks: Allowed actions, as `env.action_masks()` gives them, with an optional batch axis.

        Returns:
            The action or batch of actions, and the state for the next call.
        """
        is_batch = self._observations.is_batch(observation)
        vectors = (
            self._observations.flatten_batch(observation) if is_batch else self._observations.flatten(observation)[None]
        )
        steps = restore_steps(state, episode_start, len(vectors))
        masks: Any = [None] * len(vectors)
        if action_masks is not None:
            masks = np.asarray(action_masks, bool)
            masks = np.broadcast_to(masks, (len(vectors), masks.shape[-1]))
        # One row at a time, because a matrix product can round differently from the certified single call.
        actions = list(map(self._select_action, vectors, steps, masks))
        if not is_batch:
            return actions[0], (steps + 1,)
        if isinstance(self.action_space, NamedSpace):
            return actions, (steps + 1,)
        batch: Any = create_empty_array(self.action_space, len(actions))
        return concatenate(self.action_space, actions, batch), (steps + 1,)

    def _read_mask(self, step: int, info: Mapping[str, Any] | None) -> Any:
        mask = get_flat_mask(info, self.action_space) if info else None
        if mask is not None and not mask.any():
            raise InputError(f"At step {step} no action is admissible. Terminate the episode there instead.")
        return mask

    def _select_action(self, vector: Floats, step: int, mask: Bools | None) -> Any:
        masks = None if mask is None else mask[None]
        return self._actions.unflatten(self.compute_actions(vector[None], np.array([step]), masks)[0])
