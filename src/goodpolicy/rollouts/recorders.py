"""Recorders select the actions of one episode, and validate and store what the environment returns."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core import limits
from goodpolicy.core.episode import Episode
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.policies.adapters import Info, PolicyAdapter, PolicyContext, TableAdapter
from goodpolicy.policies.masks import get_flat_mask, read_mask_bytes, select_admissible_action
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.metrics import Trajectory, measure_steps
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.target import Target


class EpisodeRecorder(ABC):
    """One episode in progress. The runner appends each reward to `rewards`."""

    observation_function: Callable[[Any], Any] | None = None  # Replaces `select_action`, saving a call per step.
    infos: list[Info] | None = None  # If set, the runner also appends the `info` of each step.

    def __init__(self, target: Target, adapter: PolicyAdapter) -> None:
        self.target = target
        self.adapter = adapter
        self.max_steps = target.horizon or 10 * limits.MAX_HORIZON
        self.rewards: list[float] = []

    @abstractmethod
    def select_action(self, observation: Any, info: Info) -> Any:
        """Return the action to pass to the environment."""

    @abstractmethod
    def _build_outcome(self, observation: Any, terminated: bool) -> Any: ...

    def finish_episode(self, observation: Any, terminated: bool, truncated: bool) -> Any:
        """Validate the episode, given the results of its last step, and return its record."""
        step_count = len(self.rewards)
        horizon = self.target.horizon
        if not terminated and horizon is not None and step_count < horizon:
            raise EpisodeError(
                f"The environment truncated an episode after {step_count} steps, before the horizon of {horizon}. "
                "Lower the horizon, or raise the environment's time limit."
            )
        if not (terminated or truncated or horizon):
            raise EpisodeError(f"An episode had not ended after {step_count:,} steps. Pass a horizon.")
        return self._build_outcome(observation, bool(terminated))


class RecorderFactory(NamedTuple):
    """What a back end needs to start an episode of any policy."""

    create_recorder: Callable[[PolicyAdapter], EpisodeRecorder]
    context: PolicyContext

    def start_episode(self, adapter: PolicyAdapter, seed: int) -> EpisodeRecorder:
        """Reset the policy behind `adapter`, and return the recorder of the episode with `seed`."""
        adapter.start_episode(seed)
        return self.create_recorder(adapter)


class ReturnRecorder(EpisodeRecorder):
    """Records only the return, in any space."""

    def __init__(self, target: Target, adapter: PolicyAdapter) -> None:
        super().__init__(target, adapter)
        self.observation_function = adapter.observation_function

    def select_action(self, observation: Any, info: Info) -> Any:
        return self.adapter.compute_action(observation, len(self.rewards), info)

    def _build_outcome(self, observation: Any, terminated: bool) -> float:
        return self.target.compute_return(self.rewards)


class RawRecorder(EpisodeRecorder):
    """Records copies of the observations and actions, in any space.

    `Episode.masks` has one row for each step, in the layout of `env.action_masks()`, or is None.
    """

    def __init__(self, problem: Problem, adapter: PolicyAdapter) -> None:
        super().__init__(problem.target, adapter)
        self._problem = problem
        self._observations: Any = []
        self._actions: Any = []
        self._masks: dict[int, Any] = {}

    def select_action(self, observation: Any, info: Info) -> Any:
        step = len(self._actions)
        self._observations.append(_copy_value(observation))
        if info and (mask := get_flat_mask(info, self._problem.action_space)) is not None:
            self._masks[step] = mask
        action = self.adapter.compute_action(observation, step, info)
        self._actions.append(_copy_value(action))
        return action

    def _build_outcome(self, observation: Any, terminated: bool) -> Episode:
        masks = None
        if self._masks:
            all_allowed = np.ones_like(next(iter(self._masks.values())))
            masks = np.array([self._masks.get(step, all_allowed) for step in range(len(self._actions))])
        observations = [*self._observations, _copy_value(observation)]
        return self._problem.build_episode(observations, self._actions, self.rewards, terminated, masks)


class MetricRecorder(EpisodeRecorder):
    """Adds the values that the targets read: as `Episode.metrics`, or in place of a bare return."""

    def __init__(self, create_inner: Callable[[PolicyAdapter], EpisodeRecorder], adapter: PolicyAdapter) -> None:
        self._inner = create_inner(adapter)
        super().__init__(self._inner.target, adapter)
        self.rewards = self._inner.rewards
        self.infos = []
        self._states: list[Any] = []
        self._actions: list[Any] = []
        self._has_functions = any(callable(column.metric) for column in self.target.columns)
        if not self._has_functions:
            self.observation_function = self._inner.observation_function

    def select_action(self, observation: Any, info: Info) -> Any:
        if not self._has_functions:
            return self._inner.select_action(observation, info)
        self._states.append(_copy_value(observation))
        action = self._inner.select_action(observation, info)
        self._actions.append(_copy_value(action))
        return action

    def _build_outcome(self, observation: Any, terminated: bool) -> Any:
        outcome = self._inner._build_outcome(observation, terminated)
        states = [*self._states, observation]
        trajectory = Trajectory(
            states, self._actions, np.array(self.rewards), terminated, sum(self.rewards), self.infos or []
        )
        metrics = measure_steps(self.target.columns, trajectory)
        return outcome._replace(metrics=metrics) if isinstance(outcome, Episode) else metrics.sum(axis=0)


def copy_info(info: Info) -> Info:
    """An environment may reuse its dictionary, and the arrays in it."""
    return {key: value.copy() if type(value) is np.ndarray else value for key, value in info.items()}


def _copy_value(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray and not value.dtype.hasobject else copy.deepcopy(value)


class TabularRecorder(EpisodeRecorder):
    """Records state and action indices."""

    def __init__(self, problem: TabularProblem, adapter: PolicyAdapter) -> None:
        super().__init__(problem.target, adapter)
        self._problem = problem
        self._states: list[int] = []
        self._actions: list[int] = []
        self._masks: dict[int, bytes] = {}
        # `select_action` runs at every step, so the common cases bypass the methods of the spaces and the policy.
        self._identity_states = problem.states.identity_size
        self._identity_actions = problem.actions.identity_size
        self._table: Policy | None = None
        if isinstance(adapter, TableAdapter):
            self._table = adapter.policy
            self._choices, self._offsets = adapter.policy.flat_table

    def select_action(self, observation: Any, info: Info) -> Any:
        step = len(self._actions)
        state = observation
        mask = None
        try:
            if type(state) is not int or not 0 <= state < self._identity_states:
                state = self._problem.states.index(observation)
            if "action_mask" in info or "admissible_actions" in info:
                mask = read_mask_bytes(info, self._problem.actions)
        except InputError as error:
            raise EpisodeError(f"At step {step}, the environment left its declared spaces: {error}.") from None
        self._states.append(state)
        if mask is not None:
            self._masks[step] = mask
        if (table := self._table) is None:
            return self._select_adapter_action(observation, step, info)
        action = (
            self._choices[self._offsets.get(state, 0) + step]
            if table.allowed is None
            else table.get_action_index(state, step)
        )
        if mask is not None and not mask[action] and not mask[action := select_admissible_action(action, mask)]:
            raise EpisodeError(f"At step {step} no action is admissible. Terminate the episode there instead.")
        self._actions.append(action)
        return action if self._identity_actions else self._problem.actions.value(action)

    def _select_adapter_action(self, observation: Any, step: int, info: Info) -> Any:
        action = self.adapter.compute_action(observation, step, info)
        try:
            self._actions.append(self._problem.actions.index(action))
        except InputError as error:
            raise EpisodeError(f"At step {step}, the policy left the action space: {error}.") from None
        return action

    def _build_outcome(self, observation: Any, terminated: bool) -> Episode:
        try:
            last_state = self._problem.states.index(observation)
        except InputError as error:
            if not terminated:
                raise EpisodeError(f"At the last step, the environment left its declared spaces: {error}.") from None
            last_state = self._states[-1]  # No verdict depends on the observation after termination.
        masks = None
        if self._masks:
            all_allowed = b"\1" * self._problem.actions.size
            rows = b"".join([self._masks.get(step, all_allowed) for step in range(len(self._actions))])
            masks = np.frombuffer(rows, np.bool_).reshape(len(self._actions), -1)
        return self._problem.build_episode([*self._states, last_state], self._actions, self.rewards, terminated, masks)
