"""The interface that every kind of environment presents to a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from goodpolicy.core import gym_bridge, limits
from goodpolicy.core.fingerprints import Fingerprint
from goodpolicy.core.provenance import EnvironmentProvenance, PolicyProvenance, Provenance, get_versions
from goodpolicy.core.spaces import Space
from goodpolicy.environments.statistics import StatisticsValidator
from goodpolicy.errors import InputError
from goodpolicy.policies.adapters import PolicyContext, create_policy_adapter
from goodpolicy.policies.families import DecisionTree, ParameterSetting
from goodpolicy.policies.fingerprints import compute_policy_components
from goodpolicy.policies.parametric import ParametricPolicy
from goodpolicy.policies.provenance import describe_policy
from goodpolicy.policies.tabular import Policy
from goodpolicy.policies.vector import VectorPolicy
from goodpolicy.problem.declaration import GymSpaces, declare_problem, declare_tabular_problem
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.target import Target, declare_target
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.recorders import MetricRecorder, RawRecorder, RecorderFactory, ReturnRecorder, TabularRecorder
from goodpolicy.rollouts.seeding import SeedSchedule


class EnvironmentAdapter(ABC):
    """A context manager that closes the back ends and environments that it created, but not the caller's.

    Attributes:
        env: The model or environment.
        horizon: Steps in an episode, or None if there is no limit.
        policy_context: What policy adapters need to know about the environment.
    """

    def __init__(self, env: Any, horizon: int | None, policy_context: PolicyContext) -> None:
        self.env = env
        self.horizon = horizon
        self.policy_context = policy_context
        self._resources = ExitStack()
        self._statistics = StatisticsValidator(None, policy_context.normalizes_observations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def add_cleanup(self, function: Callable[[], Any]) -> None:
        """Call `function` on exit, after the back ends are closed."""
        self._resources.callback(function)

    @property
    def identity(self) -> str | None:
        """The stored setting "environment", or None if the environment cannot be identified."""
        return None

    def compute_fingerprint(self) -> Fingerprint:
        """Digest the environment's options, including those that `identity` omits."""
        return {}

    @abstractmethod
    def describe(self) -> EnvironmentProvenance:
        """Return what a result records about the environment."""

    def compute_policy_components(self, policy: Any, prefix: str = "policy") -> Fingerprint:
        """Digest `policy` as it runs in this environment."""
        return compute_policy_components(policy, prefix) | self.compute_statistics_fingerprint(policy, prefix)

    def compute_statistics_fingerprint(self, policy: Any, prefix: str) -> Fingerprint:
        """Digest the environment's observation statistics, if `policy` runs with them."""
        return {}

    def set_deterministic(self, deterministic: bool) -> None:
        """Set the argument `deterministic` of each policy's `predict`."""
        self.policy_context = self.policy_context._replace(deterministic=bool(deterministic))

    def create_provenance_builder(self, baseline: Any) -> Callable[[Any], Provenance]:
        """Return a function of the result's policy. The rest is described now, before episodes change its state."""

        def describe(policy: Any) -> PolicyProvenance | None:
            return None if policy is None else describe_policy(policy, self.compute_policy_components(policy))

        provenance = Provenance(None, describe(baseline), self.describe(), {})
        return lambda policy: provenance._replace(policy=describe(policy), versions=get_versions())

    @abstractmethod
    def get_gym_spaces(self) -> GymSpaces:
        """Return the observation and action spaces of one episode."""

    def get_finite_spaces(self) -> tuple[Space, Space] | None:
        """Return the state and action spaces, or None if one is not finite."""
        states, actions = map(gym_bridge.find_finite_space, self.get_gym_spaces())
        return None if states is None or actions is None else (states, actions)

    def declare_problem(self, **declarations: Any) -> Problem:
        """Validate the arguments of `find` against the environment. The problem is tabular if its spaces allow."""
        self._statistics.add_learned_policy(declarations.get("has_baseline", False))
        spaces = self.get_finite_spaces()
        if spaces is None or spaces[0].size > limits.MAX_STATES or spaces[1].size > limits.MAX_ACTIONS:
            return declare_problem(self.get_gym_spaces(), horizon=self.horizon, **declarations)
        return declare_tabular_problem(*spaces, horizon=self.horizon, gym_spaces=self.get_gym_spaces(), **declarations)

    def declare_target(self, reward_range: Any, return_range: Any, **arguments: Any) -> Target:
        """Validate the ranges and the other arguments of `declare_target`, and return the target."""
        return declare_target(horizon=self.horizon, reward_range=reward_range, return_range=return_range, **arguments)

    def validate_policy(self, policy: Any) -> Any:
        """Return `policy`, or raise `InputError`. If there is no time limit, a found policy sets the horizon."""
        if isinstance(policy, Policy):
            self.horizon = self.horizon or policy.horizon
            if self.horizon > policy.horizon:
                raise InputError(
                    f"The policy covers {policy.horizon} steps, not {self.horizon}. Pass horizon={policy.horizon}."
                )
            sizes = [space.size for space in self.get_finite_spaces() or ()]
            if sizes != [policy.states.size, policy.actions.size]:
                spaces = "{} states and {} actions".format(*sizes) if sizes else "spaces that are not finite"
                raise InputError(f"{policy} does not fit an environment with {spaces}.")
        if isinstance(policy, VectorPolicy):
            self.horizon = self.horizon or policy.horizon
            policy.validate_spaces(*self.get_gym_spaces())
        if isinstance(policy, ParametricPolicy | DecisionTree | ParameterSetting):
            raise InputError(
                f"A {type(policy).__name__} is not one policy of this environment. Pass rule.bind(**parameters), "
                "or search a family with find(policies=...)."
            )
        create_policy_adapter(policy, self.policy_context)
        self._statistics.validate_policy(policy, self.get_gym_spaces())
        return policy

    def create_episode_backend(self, problem: Problem, seeds: SeedSchedule) -> RolloutBackend:
        """Return a back end whose records are `Episode`s: of indices if `problem` is tabular, else of raw values."""
        if isinstance(problem, TabularProblem):
            return self._open_backend(partial(TabularRecorder, problem), problem.target, seeds)
        return self._open_backend(partial(RawRecorder, problem), problem.target, seeds)

    def create_return_backend(self, target: Target, seeds: SeedSchedule) -> RolloutBackend:
        """Return a back end whose records are returns in internal units, or the values that targets read."""
        return self._open_backend(partial(ReturnRecorder, target), target, seeds)

    def _open_backend(self, create_recorder: Any, target: Target, seeds: SeedSchedule) -> RolloutBackend:
        if target.criteria:
            create_recorder = partial(MetricRecorder, create_recorder)
        backend = self._create_backend(RecorderFactory(create_recorder, self.policy_context), seeds)
        self._resources.callback(backend.close)
        return backend

    @abstractmethod
    def _create_backend(self, recorders: RecorderFactory, seeds: SeedSchedule) -> RolloutBackend: ...
