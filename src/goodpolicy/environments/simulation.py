"""The adapter for a simulation that cannot be stepped: a function `simulate(rng, **parameters)`."""

import inspect
import operator
import random
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint, compute_fingerprint
from goodpolicy.core.generators import get_generator_state
from goodpolicy.core.provenance import EnvironmentProvenance, get_object_name
from goodpolicy.environments.single import FactoryAdapter
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.policies.families import ParameterSetting
from goodpolicy.policies.parametric import validate_signature
from goodpolicy.problem.declaration import declare_problem
from goodpolicy.problem.problem import Problem
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.recorders import RawRecorder
from goodpolicy.rollouts.seeding import SeedSchedule

_GLOBAL_GENERATORS: tuple[Any, ...] = np.random, random
_COMPARISON_COUNT = 3
_MAX_MONITORED_SETTINGS = 10_000


def is_simulation_function(value: Any) -> bool:
    """A function that makes an environment needs no argument, and a simulation needs `rng` first."""
    try:
        first = next(iter(inspect.signature(value).parameters.values()))
    except (TypeError, ValueError, StopIteration):
        return False
    return first.name == "rng" and first.default is first.empty and not isinstance(value, type)


class _ConstantSeedMonitor:
    """Compares calls that have the same parameters and different seeds, to detect a simulation that repeats itself."""

    def __init__(self) -> None:
        self._remaining_comparisons = _COMPARISON_COUNT
        self._calls: dict[str, tuple[str, list[str], str | None]] = {}

    def run_simulation(self, simulate: Callable[..., Any], rng: np.random.Generator, parameters: Any) -> Any:
        if self._remaining_comparisons <= 0 or len(self._calls) > _MAX_MONITORED_SETTINGS:
            return simulate(rng, **parameters)
        for generator in _GLOBAL_GENERATORS:
            generator.random()  # So that only reseeding can bring it back to an earlier state.
        before = list(map(get_generator_state, (rng, *_GLOBAL_GENERATORS)))
        output = simulate(rng, **parameters)
        after = list(map(get_generator_state, (rng, *_GLOBAL_GENERATORS)))
        call = before[0], after[1:], repr(output) if after == before else None
        seed_state, global_states, unrandomized_output = self._calls.setdefault(repr(parameters), call)
        if seed_state != call[0]:
            self._remaining_comparisons -= 1
            if any(map(operator.eq, global_states, call[1])) or (
                call[2] is not None and call[2] == unrandomized_output
            ):
                raise EpisodeError(
                    "The simulation repeats itself under different seeds, so it ignores rng or sets a constant seed. "
                    "Draw every random number from rng, or seed other generators with rng.integers(2**32)."
                )
        return output


class SimulationEnvironment(gym.Env[Any, Any]):
    """An episode is one step, whose action is the parameters. A dictionary of metrics becomes `info`."""

    def __init__(self, simulate: Callable[..., Any], needs_return: bool) -> None:
        self.observation_space = gym.spaces.Discrete(1)
        self.action_space = gym.spaces.Discrete(1)
        self._simulate = simulate
        self._needs_return = needs_return
        self._monitor = _ConstantSeedMonitor()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: Mapping[str, Any]) -> tuple[int, float, bool, bool, dict[str, Any]]:
        output = self._monitor.run_simulation(self._simulate, self.np_random, action)
        metrics = dict(output) if isinstance(output, Mapping) else {"return": output}
        total = metrics.get("return", None if self._needs_return else 0.0)
        if not isinstance(total, Real | np.bool_):
            raise EpisodeError(
                f'A simulation must return a number, or a dict with a number under "return", not {output!r}.'
            )
        return 0, float(total), True, False, metrics


class _SimulationRecorder(RawRecorder):
    def _build_outcome(self, observation: Any, terminated: bool) -> Episode:
        self._actions = [0]  # The parameters are stored with the policy.
        return super()._build_outcome(observation, terminated)


class SimulationAdapter(FactoryAdapter):
    """Its policies are dictionaries of parameters."""

    def __init__(
        self, simulate: Callable[..., Any], executor: Executor | None, parallel: int, needs_return: bool
    ) -> None:
        super().__init__(partial(SimulationEnvironment, simulate, needs_return), 1, executor, parallel)
        self._simulate = simulate

    def compute_fingerprint(self) -> Fingerprint:
        return compute_fingerprint(self._simulate, prefix="simulate")  # Unlike an environment, it contains the policy.

    def describe(self) -> EnvironmentProvenance:
        digest = combine_fingerprint(self.compute_fingerprint())
        return EnvironmentProvenance(get_object_name(self._simulate), (), digest)

    def declare_problem(self, **declarations: Any) -> Problem:
        return declare_problem(self.get_gym_spaces(), horizon=1, **declarations)

    def validate_policy(self, policy: Any) -> ParameterSetting:
        parameters = policy.parameters if isinstance(policy, ParameterSetting) else policy
        if not isinstance(parameters, Mapping):
            raise InputError(f"The policy of a simulation is a dict of parameters, not a {type(policy).__name__}.")
        validate_signature(self._simulate, ("rng",), parameters)
        return ParameterSetting(parameters)

    def create_episode_backend(self, problem: Problem, seeds: SeedSchedule) -> RolloutBackend:
        return self._open_backend(partial(_SimulationRecorder, problem), problem.target, seeds)
