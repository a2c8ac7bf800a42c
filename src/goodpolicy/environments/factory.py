"""Selection of the adapter for the argument `env`."""

import copy
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from goodpolicy.core import gym_bridge, limits
from goodpolicy.core.gym_bridge import Env, VectorEnv
from goodpolicy.core.imports import import_object
from goodpolicy.core.sb3_bridge import VecEnv, is_vec_env
from goodpolicy.core.validation import validate_integer
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.model import ModelAdapter
from goodpolicy.environments.simulation import SimulationAdapter, is_simulation_function
from goodpolicy.environments.simulator import Simulator
from goodpolicy.environments.single import ACCEPTED_ENVIRONMENTS, FactoryAdapter, GymAdapter, call_factory
from goodpolicy.environments.vec_env import VecEnvAdapter
from goodpolicy.environments.vector import VectorAdapter
from goodpolicy.errors import InputError
from goodpolicy.instances import BUILT_IN_INSTANCES
from goodpolicy.io.models import SUFFIXES
from goodpolicy.io.reading import reject_training_output
from goodpolicy.models.mdp import MDP

EnvLike = MDP | Env | VectorEnv | VecEnv | str | PathLike[str] | Callable[..., Any]
DEFAULT_PARALLEL = 8  # A constant, so that a seed gives the same run on every machine.


def resolve_environment(env: EnvLike, horizon: int | None) -> MDP | Env | VectorEnv | VecEnv | Callable[[], Env]:
    """Look up a name, and apply `horizon` to a model.

    Args:
        env: An environment, or the name of a built-in instance, a model file, a Gymnasium id or `module:name`.
        horizon: Steps in an episode, or None for the model's own.

    Returns:
        A model, an environment, or a function that makes one.
    """
    if isinstance(env, str | PathLike):
        if env in BUILT_IN_INSTANCES:
            env = BUILT_IN_INSTANCES[str(env)]()
        elif isinstance(env, PathLike) or Path(env).suffix.lower() in SUFFIXES:
            return MDP.load(env, horizon)
        else:
            reject_training_output(env)
            env = _resolve_reference(env) or partial(gym_bridge.make_environment, env)
    if isinstance(env, MDP):
        return env if horizon is None else env.with_horizon(horizon)
    return env


def _resolve_reference(name: str) -> Any | None:
    """Return the object that `module:name` names, unless the module registers `name` as a Gymnasium id."""
    module_name, _, attribute = name.partition(":")
    if not attribute.replace(".", "_").isidentifier():
        return None
    import_object(f"{module_name}:__name__")  # Importing may register the id.
    return None if any(spec.name == attribute for spec in gym.registry.values()) else import_object(name)


def open_environment(
    env: EnvLike,
    horizon: int | None = None,
    executor: Executor | None = None,
    parallel: int | None = None,
    needs_return: bool = True,
) -> EnvironmentAdapter:
    """Validate the arguments that determine where episodes run.

    Args:
        env: Anything that `find` accepts as `env`.
        horizon: Steps in an episode, or None for the environment's time limit.
        executor: Runs the episodes. None uses the calling thread, or threads if `parallel` exceeds 1.
        parallel: Maximum number of pending episodes.
        needs_return: Whether a simulation function must report the return.

    Returns:
        The adapter, which is a context manager.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}.")
    capacity = validate_integer(parallel, "parallel") if parallel is not None else DEFAULT_PARALLEL if executor else 1
    limits.require_at_most(capacity, limits.MAX_OPEN_EPISODES, "parallel", "Use fewer.")
    resolved = resolve_environment(env, horizon)
    if isinstance(resolved, MDP):
        return ModelAdapter(resolved, capacity)
    if isinstance(resolved, Simulator):
        return FactoryAdapter(partial(copy.copy, resolved), horizon, executor, capacity)
    if is_simulation_function(resolved):
        return SimulationAdapter(cast(Any, resolved), executor, capacity, needs_return)
    if callable(resolved):
        first_env = call_factory(resolved)
        if not is_vec_env(first_env):
            return FactoryAdapter(resolved, horizon, executor, capacity, first_env)
        with ExitStack() as resources:
            resources.callback(first_env.close)
            adapter = open_environment(first_env, horizon, executor, parallel)
            adapter.add_cleanup(resources.pop_all().close)
            return adapter
    if isinstance(resolved, gym.vector.VectorEnv) or is_vec_env(resolved):
        if executor is not None or parallel not in (None, resolved.num_envs):
            raise InputError("A vector environment runs its own copies. Omit executor and parallel.")
        if isinstance(resolved, gym.vector.VectorEnv):
            return VectorAdapter(resolved, horizon)
        return VecEnvAdapter(resolved, horizon)
    if not isinstance(resolved, gym.Env):
        raise InputError(f"A {type(resolved).__name__} is not an environment. {ACCEPTED_ENVIRONMENTS}")
    if executor is not None or capacity > 1:
        raise InputError("Parallel episodes need copies. Pass a function that makes the environment, or its id.")
    return GymAdapter(resolved, horizon)
