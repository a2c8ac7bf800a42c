"""The stored transitions, and the simulator that is fitted to them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.learners.dynamics.buffer import TransitionBuffer, Transitions, flatten_episode
from goodpolicy.learners.dynamics.config import DynamicsConfig
from goodpolicy.learners.dynamics.features import ActionFeatures, StateFeatures
from goodpolicy.learners.dynamics.simulator import Simulator
from goodpolicy.policies.encoding import ActionEncoding, ObservationEncoding
from goodpolicy.problem.problem import Problem, TabularProblem


class WorldModel:
    """Collects episodes, and fits a `Simulator` on demand.

    Attributes:
        simulator: The latest fit. It is replaced when the observations outgrow its standardisation.
        has_masks: Whether any episode came with action masks.

    Raises:
        InputError: If a space does not flatten to numbers, or to too many.
    """

    def __init__(self, problem: Problem, config: DynamicsConfig, rng: np.random.Generator) -> None:
        validate_problem(problem)
        self.observations = ObservationEncoding(problem.observation_space)
        self.actions = ActionFeatures(ActionEncoding(problem.action_space), config)
        self.transitions = TransitionBuffer(config.buffer_capacity, rng)
        self.simulator: Simulator | None = None
        self.has_masks = False
        self._initial_transitions = TransitionBuffer(config.start_capacity, rng)
        self._problem = problem
        self._config = config
        self._rng = rng

    def add_episode(self, episode: Episode) -> Transitions:
        """Store the transitions of `episode`, and return them."""
        if isinstance(self._problem, TabularProblem):
            episode = self._problem.decode_episode(episode)
        transitions = flatten_episode(episode, self.observations, self.actions.encoding)
        self.has_masks |= episode.masks is not None
        self.transitions.add_transitions(transitions)
        self._initial_transitions.add_transitions(transitions.select_rows(slice(1)))
        return transitions

    def clear_transitions(self) -> None:
        self.transitions.row_count = self._initial_transitions.row_count = 0

    def compute_effort(self, episode_count: int) -> float:
        """Return the factor on the work of a round."""
        return min(self._config.max_effort, math.sqrt(max(1.0, episode_count / self._config.effort_episode_count)))

    def fit_simulator(self, effort: float) -> Simulator:
        transitions = self.transitions.get_transitions()
        if self.simulator is None or self.simulator.states.is_outdated(transitions):
            states = StateFeatures(self.observations, int(self._problem.horizon), transitions, self._config)
            simulator = Simulator(states, self.actions, self._config, self._rng)
        else:
            simulator = self.simulator
        simulator.fit(transitions, self._initial_transitions.get_transitions().observations, effort)
        self.simulator = simulator
        return simulator

    def snapshot(self) -> dict[str, Any]:
        """Return the transitions. The networks are not stored."""
        return self.transitions.export_columns("transitions.") | self._initial_transitions.export_columns(
            "initial_transitions."
        )

    def restore(self, state: Mapping[str, Any]) -> None:
        for prefix, buffer in ("transitions.", self.transitions), ("initial_transitions.", self._initial_transitions):
            if columns := select_prefix(state, prefix):
                transitions = Transitions(**{name: np.asarray(column) for name, column in columns.items()})
                buffer.add_transitions(transitions)
                self.has_masks |= not transitions.masks.all()


def validate_problem(problem: Problem) -> None:
    """Raise `InputError` unless a dynamics model can be fitted to `problem`."""
    remedy = "Train policies with a deep reinforcement learning library, and certify one with gp.choose."
    for role, encoding in ("an observation", problem.observation_encoding), ("an action", problem.action_encoding):
        limits.require_at_most(encoding.size, limits.MAX_VECTOR_SIZE, f"The number of components of {role}", remedy)
    output_count = ActionEncoding(problem.action_space).output_count
    limits.require_at_most(
        output_count, limits.MAX_NETWORK_OUTPUTS, "The number of values of an action's components", remedy
    )
    if isinstance(problem, TabularProblem) and problem.rewards is not None and problem.allowed is not None:
        raise InputError(
            'The dynamics learner cannot use a reward table with forbidden actions. Pass learner="tabular".'
        )


def select_prefix(state: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
