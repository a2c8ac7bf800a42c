"""Properties of one Gymnasium environment that a run depends on."""

import itertools
from typing import NamedTuple

import gymnasium as gym

from goodpolicy.core import gym_bridge
from goodpolicy.core.gym_bridge import Env, VectorEnv
from goodpolicy.core.object_graph import ObjectGraph
from goodpolicy.core.sb3_bridge import is_sb3_instance
from goodpolicy.core.validation import validate_horizon
from goodpolicy.errors import InputError
from goodpolicy.rollouts.monitored_episodes import find_monitor

_NORMALIZING_WRAPPERS = (
    gym.wrappers.NormalizeReward,
    gym.wrappers.NormalizeObservation,
    gym.wrappers.vector.NormalizeReward,
    gym.wrappers.vector.NormalizeObservation,
)
_MAX_SEARCHED_OBJECTS = 2_000


class EnvironmentProperties(NamedTuple):
    time_limit: int | None
    nonstationary_wrapper: str | None  # The name of a wrapper that updates its statistics.
    normalizes_observations: bool
    has_monitor: bool
    life_loss_wrapper: str | None  # The name of a wrapper whose reset continues the episode.


def inspect_environment(env: Env | VectorEnv) -> EnvironmentProperties:
    """Inspect `env` and its wrappers, but not the copies inside a vector environment."""
    layers = list(gym_bridge.iterate_layers(env))
    nonstationary_wrappers = (
        type(layer).__name__
        for layer in layers
        if isinstance(layer, _NORMALIZING_WRAPPERS) and layer.update_running_mean
    )
    observation_wrappers = [
        layer for layer in layers if isinstance(layer, gym.ObservationWrapper | gym.vector.VectorObservationWrapper)
    ]
    graph = ObjectGraph(lambda value: value is layers[-1], max_items=16)
    paths = (path for path, _ in itertools.islice(graph.iterate(observation_wrappers), _MAX_SEARCHED_OBJECTS))
    return EnvironmentProperties(
        gym_bridge.get_time_limit(env),
        next(nonstationary_wrappers, None),
        any(path.endswith("obs_rms") for path in paths),
        find_monitor(env) is not None,
        next((type(layer).__name__ for layer in layers if is_sb3_instance(layer, "EpisodicLifeEnv")), None),
    )


def validate_properties(properties: list[EnvironmentProperties], horizon: int | None) -> int | None:
    """Validate the properties of an environment and its copies.

    Args:
        properties: One entry for the environment, and one for each copy.
        horizon: The caller's horizon, if any.

    Returns:
        `horizon`, or else the shortest time limit, or else None.
    """
    for entry in properties:
        if entry.nonstationary_wrapper is not None:
            raise InputError(
                f"{entry.nonstationary_wrapper} updates its statistics, so episodes are not identically distributed. "
                "Remove it, or set its update_running_mean to False."
            )
        if entry.life_loss_wrapper is not None and not entry.has_monitor:
            raise InputError(
                f"{entry.life_loss_wrapper} ends an episode at each lost life, so episodes are not independent. Remove "
                "it, or put a Monitor below it and pass one environment or a Stable-Baselines3 VecEnv."
            )
    limit = min((entry.time_limit for entry in properties if entry.time_limit is not None), default=None)
    if horizon is not None and limit is not None and validate_horizon(horizon) > limit:
        raise InputError(
            f"The environment truncates episodes after {limit} steps, before the horizon of {horizon}. "
            "Lower the horizon, or raise the environment's time limit."
        )
    return limit if horizon is None else horizon
