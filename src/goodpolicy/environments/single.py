"""Adapters for one Gymnasium environment, and for a function that makes copies of one."""

import json
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import gymnasium as gym

from goodpolicy.core import gym_bridge
from goodpolicy.core.fingerprints import Fingerprint
from goodpolicy.core.gym_bridge import Env
from goodpolicy.core.provenance import EnvironmentProvenance
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.inspection import inspect_environment, validate_properties
from goodpolicy.environments.provenance import compute_environment_fingerprint, describe_environment
from goodpolicy.environments.simulator import Simulator
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.policies.adapters import PolicyContext
from goodpolicy.problem.declaration import GymSpaces
from goodpolicy.problem.problem import Problem
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.executor import ExecutorBackend
from goodpolicy.rollouts.recorders import RecorderFactory
from goodpolicy.rollouts.runners import GymRunner
from goodpolicy.rollouts.seeding import SeedSchedule
from goodpolicy.rollouts.serial import GymBackend
from goodpolicy.serialization import json_codec

ACCEPTED_ENVIRONMENTS = (
    "Pass a gp.MDP, a Gymnasium environment or its id, a vector environment or VecEnv, or a function that makes "
    "one Gymnasium environment or a VecEnv."
)


class GymAdapter(EnvironmentAdapter):
    """Runs episodes serially on one environment."""

    def __init__(self, env: Env, horizon: int | None) -> None:
        properties = inspect_environment(env)
        context = PolicyContext(env.action_space, properties.normalizes_observations)
        super().__init__(env, validate_properties([properties], horizon), context)

    @property
    def identity(self) -> str | None:
        # Stored files contain this value, so its computation must not change.
        if (spec := self.env.unwrapped.spec) is None:
            return None
        options = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
        text = json.dumps(options, skipkeys=True, default=lambda value: getattr(value, "tolist", str)())
        return f"{spec.id} {json_codec.compute_digest([text])[:8]}"

    def compute_fingerprint(self) -> Fingerprint:
        return compute_environment_fingerprint(self.env)

    def describe(self) -> EnvironmentProvenance:
        return describe_environment(self.env)

    def get_gym_spaces(self) -> GymSpaces:
        return self.env.observation_space, self.env.action_space

    def declare_problem(self, **declarations: Any) -> Problem:
        if isinstance(self.env, Simulator):  # Its step function sees nothing but the state.
            declarations |= {"markov": True} | ({} if self.env.allowed is None else {"allowed": self.env.allowed})
        return super().declare_problem(**declarations)

    def _create_backend(self, recorders: RecorderFactory, seeds: SeedSchedule) -> RolloutBackend:
        return GymBackend(GymRunner(self.env, recorders), seeds)


def call_factory(make_env: Callable[[], Any]) -> Any:
    """Return `make_env()`, with a clear error if it needs arguments or exits."""
    try:
        return make_env()
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        raise InputError(
            f"A function that makes an environment is called without arguments: {error}. "
            "For a simulation, name its first parameter rng."
        ) from None
    except SystemExit as error:
        raise EpisodeError(f"The environment's constructor raised SystemExit: {error}") from error


class FactoryAdapter(GymAdapter):
    """Runs episodes on environments from `make_env`: serially, on `executor`, or on `parallel` threads.

    `first_env` is a result of `make_env`, if the caller has one already.
    """

    def __init__(
        self,
        make_env: Callable[[], Env],
        horizon: int | None,
        executor: Executor | None,
        parallel: int,
        first_env: Any = None,
    ) -> None:
        self._make_env = make_env
        self._executor = executor
        self._parallel = parallel
        env = call_factory(make_env) if first_env is None else first_env
        if not isinstance(env, gym.Env):
            raise InputError(f"A {type(env).__name__} is not an environment. {ACCEPTED_ENVIRONMENTS}")
        try:
            super().__init__(env, horizon)
        except InputError:
            gym_bridge.close_environment(env)
            raise
        self._resources.callback(gym_bridge.close_environment, env)

    def _create_backend(self, recorders: RecorderFactory, seeds: SeedSchedule) -> RolloutBackend:
        if self._executor is None and self._parallel == 1:
            return super()._create_backend(recorders, seeds)
        second_env = call_factory(self._make_env)
        if second_env.unwrapped is self.env.unwrapped:
            raise InputError("The function returns the same environment each time. It must make a new one.")
        gym_bridge.close_environment(second_env)
        return ExecutorBackend(self._make_env, recorders, seeds, self._executor, self._parallel)
