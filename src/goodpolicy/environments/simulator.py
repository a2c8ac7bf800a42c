"""An environment from two plain functions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from goodpolicy.core.gym_bridge import to_gym_space
from goodpolicy.core.spaces import SpaceSpec, build_named_spaces, build_space
from goodpolicy.errors import EpisodeError, InputError


class Simulator(gym.Env[Any, Any]):
    """A Gymnasium environment from two functions, which draw every random number from the NumPy generator `rng`.

    Args:
        reset: `reset(rng)` returns the initial state.
        step: `step(state, action, rng)` returns `(next_state, reward)` or `(next_state, reward, terminated)`.
            A dictionary of metrics may follow `terminated`.
        states: A list of names, a count, or a Gymnasium space.
        actions: The same, or a mapping from each named state to its allowed actions.
    """

    def __init__(
        self,
        reset: Callable[[np.random.Generator], Any],
        step: Callable[[Any, Any, np.random.Generator], tuple[Any, ...]],
        *,
        states: SpaceSpec | gym.Space[Any],
        actions: SpaceSpec | gym.Space[Any] | Mapping[Any, Iterable[Any]],
    ) -> None:
        if not callable(reset) or not callable(step):
            raise InputError("Simulator takes two functions: reset(rng) and step(state, action, rng).")
        self._reset = reset
        self._step = step
        self.allowed = None
        if isinstance(actions, Mapping) and not isinstance(actions, gym.Space):
            if isinstance(states, gym.Space):
                raise InputError("A mapping from states to their allowed actions needs a list of states, not a space.")
            self._states, self._actions, self.allowed = build_named_spaces(states, actions)
            states, actions = to_gym_space(self._states), to_gym_space(self._actions)
        self.observation_space = (
            states if isinstance(states, gym.Space) else to_gym_space(build_space(states, "states"))
        )
        self.action_space = actions if isinstance(actions, gym.Space) else to_gym_space(build_space(actions, "actions"))
        self._state: Any = None
        self._mask: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._reset(self.np_random)
        return self._state, self._build_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._mask is not None and not self._mask[self._actions.index(action)]:
            raise EpisodeError(
                f"Action {action!r} is not allowed in state {self._state!r}. Select one from info['action_mask']."
            )
        metrics: Mapping[str, Any] = {}
        match self._step(self._state, action, self.np_random):
            case (state, reward):
                terminated = False
            case (state, reward, terminated) if not isinstance(terminated, Mapping):
                pass
            case (state, reward, terminated, Mapping() as metrics):
                pass
            case other:
                raise EpisodeError(
                    f"step must return (next_state, reward, terminated), and perhaps metrics, not {other!r}."
                )
        self._state = state
        return state, reward, bool(terminated), False, {**metrics, **({} if terminated else self._build_info())}

    def _build_info(self) -> dict[str, Any]:
        if self.allowed is None:
            return {}
        self._mask = self.allowed[0, self._states.index(self._state)]
        return {"action_mask": self._mask.astype(np.int8)}
