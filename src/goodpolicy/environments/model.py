"""The adapter for a known model, which reveals its sizes and rewards to a method, but never its transitions."""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goodpolicy.core import gym_bridge
from goodpolicy.core.episode import Episode
from goodpolicy.core.provenance import EnvironmentProvenance
from goodpolicy.core.spaces import Space
from goodpolicy.core.validation import Interval, validate_range
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.errors import InputError
from goodpolicy.io.headings import require_minimize
from goodpolicy.models.mdp import MDP
from goodpolicy.policies.adapters import PolicyContext
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.declaration import GymSpaces, declare_tabular_problem, validate_reward_table
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.target import Target, declare_target
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.recorders import RecorderFactory, ReturnRecorder, TabularRecorder
from goodpolicy.rollouts.runners import GymRunner, ModelRunner
from goodpolicy.rollouts.seeding import SeedSchedule
from goodpolicy.rollouts.serial import ModelBackend
from goodpolicy.serialization import json_codec


class ModelAdapter(EnvironmentAdapter):
    """Runs a `gp.Policy` in a kernel, and any other policy on the model's Gymnasium view."""

    env: MDP

    def __init__(self, model: MDP, capacity: int) -> None:
        super().__init__(model, model.horizon, PolicyContext(gym_bridge.to_gym_space(model.actions)))
        self._capacity = capacity

    @property
    def identity(self) -> str:
        return json_codec.compute_digest(self.env.dynamics)

    def describe(self) -> EnvironmentProvenance:
        return EnvironmentProvenance("MDP", (), self.identity)

    def get_gym_spaces(self) -> GymSpaces:
        return gym_bridge.to_gym_space(self.env.states), gym_bridge.to_gym_space(self.env.actions)

    def get_finite_spaces(self) -> tuple[Space, Space]:
        return self.env.states, self.env.actions

    def declare_problem(self, **declarations: Any) -> TabularProblem:
        self._require_direction(declarations.get("minimize", False))
        return declare_model_problem(self.env, **declarations)

    def declare_target(self, reward_range: Any, return_range: Any, **arguments: Any) -> Target:
        self._require_direction(arguments["minimize"])
        return declare_target(**_validate_ranges(self.env, reward_range, return_range), **arguments)

    def create_episode_backend(self, problem: Problem, seeds: SeedSchedule) -> RolloutBackend:
        assert isinstance(problem, TabularProblem)
        if problem.target.criteria:  # The kernel records no metrics.
            return super().create_episode_backend(problem, seeds)
        kernel_runner = ModelRunner(self.env, problem.target.minimize)
        get_gym_runner = cache(partial(self._create_gym_runner, partial(TabularRecorder, problem)))

        def run_episode(policy: Any, seed: int) -> Episode:
            return kernel_runner(policy, seed) if isinstance(policy, Policy) else get_gym_runner()(policy, seed)

        return ModelBackend(run_episode, seeds, self._capacity, kernel_runner)

    def create_return_backend(self, target: Target, seeds: SeedSchedule) -> RolloutBackend:
        if target.criteria:
            return super().create_return_backend(target, seeds)
        kernel_runner = ModelRunner(self.env, target.minimize)
        gym_runner = self._create_gym_runner(partial(ReturnRecorder, target))
        spaces = self.get_finite_spaces()

        def run_episode(policy: Any, seed: int) -> float:
            if isinstance(policy, Policy) and policy.allowed is None and (policy.states, policy.actions) == spaces:
                return kernel_runner(policy, seed).total
            return float(gym_runner(policy, seed))

        return ModelBackend(run_episode, seeds, self._capacity)

    def _require_direction(self, minimize: bool) -> None:
        if self.env.has_costs:
            require_minimize("The model", "cost", minimize)

    def _create_backend(self, recorders: RecorderFactory, seeds: SeedSchedule) -> RolloutBackend:
        return ModelBackend(self._create_gym_runner(recorders.create_recorder), seeds, self._capacity)

    def _create_gym_runner(self, create_recorder: Any) -> GymRunner:
        return GymRunner(self.env.to_gymnasium(), RecorderFactory(create_recorder, self.policy_context))


def _validate_ranges(model: MDP, reward_range: Any, return_range: Any) -> dict[str, Any]:
    """Validate the caller's ranges against the model, and return the horizon and ranges to declare."""
    _validate_contains(model.reward_range, reward_range, "reward_range")
    if return_range is not None:
        _validate_contains(model.return_range, return_range, "return_range")
    return {"horizon": model.horizon, "reward_range": model.reward_range, "return_range": return_range}


def declare_model_problem(
    model: MDP,
    *,
    reward_range: Any = None,
    return_range: Any = None,
    rewards: ArrayLike | None = None,
    markov: bool = True,
    stationary: bool = False,
    **arguments: Any,
) -> TabularProblem:
    """Validate the caller's declarations against a model.

    Args:
        model: The model.
        reward_range: Must contain the model's rewards, if given.
        return_range: Must contain the model's returns, if given.
        rewards: Must equal the model's reward table, if given.
        markov: Has no effect, because a model is Markov.
        stationary: Must be true of the model, if set.
        **arguments: The remaining arguments of `declare_target`.

    Returns:
        The problem, with the model's sizes, ranges and rewards.
    """
    if rewards is not None:
        table = validate_reward_table(rewards, model.horizon, model.states.size, model.actions.size)
        if model.rewards is None or not (np.isclose(table, model.rewards, 2e-7, 0) | ~model.allowed).all():
            raise InputError("rewards differs from the model's rewards. Omit it: a model has its own.")
    if stationary and not _is_stationary(model):
        raise InputError("stationary was declared, but the model's dynamics differ by step. Omit it.")
    return declare_tabular_problem(
        model.states,
        model.actions,
        rewards=model.rewards,
        allowed=model.allowed,
        stationary=stationary,
        ends_early=model.horizon > 1 and bool(model.dynamics.terminal.any()),
        **_validate_ranges(model, reward_range, return_range),
        markov=True,
        **arguments,
    )


def _validate_contains(actual: Interval, declared: Any, name: str) -> None:
    low, high = validate_range(declared, name)
    tolerance = 1e-13 * max(map(abs, actual))
    if actual[0] < low - tolerance or actual[1] > high + tolerance:
        raise InputError(
            f"{name} is ({low:g}, {high:g}), but the model ranges from {actual[0] + 0:g} to {actual[1] + 0:g}. "
            "Widen it, or omit it."
        )


def _is_stationary(model: MDP) -> bool:
    """Whether each pair has the same outcomes at every step where it is admissible. Known rewards may differ."""
    rows = model.outcomes
    if rows.step is None:
        return True
    reward = rows.reward * (model.rewards is None)
    keys = np.column_stack([rows.state, rows.action, np.where(rows.terminal, -1, rows.next_state), reward])
    outcome = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    at_step = np.unique(outcome * model.horizon + rows.step, return_inverse=True)[1]
    mean = np.bincount(outcome, rows.probability)[outcome] / model.allowed.sum(axis=0)[rows.state, rows.action]
    return bool(np.allclose(np.bincount(at_step, rows.probability)[at_step], mean, 1e-9, 1e-12))
