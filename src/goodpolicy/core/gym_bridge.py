"""Conversion of Gymnasium spaces, and access to an environment's wrappers and time limit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from goodpolicy.core.spaces import Product, Range, Space
from goodpolicy.errors import InputError

Env = gym.Env[Any, Any]
VectorEnv = gym.vector.VectorEnv


class NamedSpace(gym.Space[Any]):
    """A Gymnasium space that holds the user's own names."""

    def __init__(self, names: Space) -> None:
        super().__init__()
        self.names = names

    def __repr__(self) -> str:
        return f"a list of {self.names.size:,} names"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedSpace) and self.names == other.names

    def contains(self, x: Any) -> bool:
        try:
            self.names.index(x)
        except InputError:
            return False
        return True

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        indices = gym.spaces.Discrete(self.names.size, seed=self.np_random)
        return self.names.value(int(indices.sample(mask, probability)))


def to_gym_space(space: Space) -> gym.Space[Any]:
    """Return the Gymnasium space with the same values as `space`."""
    return gym.spaces.Discrete(space.count, start=space.start) if isinstance(space, Range) else NamedSpace(space)


def find_finite_space(space: gym.Space[Any]) -> Space | None:
    """Return the space that maps the values of `space` to indices, or None if it is not of a finite kind."""
    match space:
        case NamedSpace():
            return space.names
        case gym.spaces.Discrete():
            return Range(int(space.n), int(space.start))
        case gym.spaces.MultiDiscrete():
            parts = tuple(map(Range, space.nvec.ravel().tolist(), space.start.ravel().tolist()))
            return Product(parts, space.shape, space.dtype)
        case gym.spaces.MultiBinary():
            return Product((Range(2),) * int(np.prod(space.shape)), space.shape, space.dtype)
        case gym.spaces.Tuple():
            finite_parts = tuple(filter(None, map(find_finite_space, space.spaces)))
            return Product(finite_parts) if len(finite_parts) == len(space.spaces) else None
    return None


def to_finite_space(space: gym.Space[Any], role: str) -> Space:
    """Return `find_finite_space(space)`, or raise `InputError`. `role` is "observation" or "action"."""
    if (finite_space := find_finite_space(space)) is None:
        raise InputError(
            f"The {role} space is a {type(space).__name__}, but a finite space is needed: Discrete, MultiDiscrete, "
            "MultiBinary, or a Tuple of them."
        )
    return finite_space


def make_environment(env_id: str, /, **options: Any) -> Env:
    """Return `gym.make(env_id, **options)`, or raise `InputError`."""
    try:
        return gym.make(env_id, **options)
    except (gym.error.Error, ImportError, ValueError, TypeError) as error:
        raise InputError(f"Cannot make the environment {env_id!r}. {error}") from None


def close_environment(env: Env) -> None:
    """Close `env`. A `sys.exit()` in its `close` must not discard the result of the run."""
    with suppress(SystemExit):
        env.close()


def iterate_layers(env: Env | VectorEnv) -> Iterator[Any]:
    """Yield the wrappers of `env` from the outermost to the innermost, and then the unwrapped environment."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def get_time_limit(env: Env | VectorEnv) -> int | None:
    """Return the shortest time limit of `env` in steps, or None. The copies in a vector environment are not read."""
    if isinstance(env, gym.vector.VectorEnv):
        inner = env.unwrapped
        if isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
            return None
        limit: int | None = getattr(inner, "max_episode_steps", None) or getattr(inner.spec, "max_episode_steps", None)
        return limit
    # The outermost wrapper's `spec` hides a shorter inner limit.
    limits = [layer._max_episode_steps for layer in iterate_layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    return min(limits, default=None)
