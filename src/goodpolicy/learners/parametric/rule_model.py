"""Scores and optimises the parameters of a rule on learned dynamics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cmaes import CMA
from gymnasium import spaces

from goodpolicy.core.fingerprints import compute_fingerprint
from goodpolicy.kernels.jit import Bools, Floats
from goodpolicy.learners.dynamics.config import DynamicsConfig
from goodpolicy.learners.dynamics.simulator import StateBatch
from goodpolicy.learners.dynamics.world_model import WorldModel
from goodpolicy.learners.parametric.config import PARAMETRIC
from goodpolicy.policies.adapters import ENTRY_POINTS, create_policy_adapter
from goodpolicy.policies.encoding import SpaceEncoding
from goodpolicy.policies.families import RuleFamily
from goodpolicy.problem.problem import Problem

_ARRAY_SPACES = spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary


class RuleFailure(Exception):
    """The rule raised an exception on a simulated observation, which may be one that cannot really occur."""


class RuleModel:
    """Runs the user's own function, once for each simulated step.

    Attributes:
        elites: Shape (points, parameters). The best points of the last search.
    """

    def __init__(self, problem: Problem, family: RuleFamily, rng: np.random.Generator) -> None:
        self.world = WorldModel(problem, DynamicsConfig(), rng)
        self.elites = np.empty((0, len(family.space.dimensions)))
        self._horizon = problem.horizon
        self._family = family
        self._rng = rng
        self._seed = 0
        self._has_memory: bool | None = None  # Whether the first simulated episodes changed the rule.
        self._moments: dict[bytes, tuple[float, float]] = {}

    def run_round(self, episode_count: int, design: Floats) -> None:
        """Refit the dynamics, and search them by CMA-ES from the best of `design` and the previous elites."""
        effort = self.world.compute_effort(episode_count)
        self.world.fit_simulator(effort)
        self._seed = self._draw_seed()
        self._moments = {}
        step_count = effort * PARAMETRIC.search_steps
        points = np.concatenate([self.elites, design])
        ranked = points[np.argsort(-self._simulate(points, step_count, self._draw_seed())[0])]
        # CMA-ES needs two dimensions.
        size = points.shape[1]
        optimizer = CMA(
            np.append(ranked[0], [0.5] * (size == 1)),
            0.15,
            seed=self._draw_seed() % 2**32,
            population_size=PARAMETRIC.population_size,
        )
        finalists = list(ranked[: PARAMETRIC.elite_count // 4])
        first_count, count_per_parameter = PARAMETRIC.generation_counts
        for _ in range(first_count + count_per_parameter * size):
            samples = np.array([optimizer.ask() for _ in range(PARAMETRIC.population_size)])
            # Reflection at the bounds avoids the plateaus that clipping would add.
            points = np.abs((samples[:, :size] + 1) % 2 - 1)
            means = self._simulate(points, step_count, self._draw_seed())[0]
            optimizer.tell(list(zip(samples, -means, strict=True)))
            finalists.append(points[means.argmax()])
            if optimizer.should_stop():
                break
        finalists.append(np.abs((optimizer.mean[:size] + 1) % 2 - 1))
        kept_count = PARAMETRIC.elite_count // 4
        self.elites = self._family.space.round_points(
            np.array(finalists[:kept_count] + finalists[kept_count:][kept_count - PARAMETRIC.elite_count :])
        )

    def predict_moments(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the return at `points`, all under the same random numbers."""
        if missing := {point.tobytes(): point for point in points if point.tobytes() not in self._moments}:
            moments = self._simulate(np.array(list(missing.values())), PARAMETRIC.evaluation_steps, self._seed)
            self._moments.update(zip(missing, zip(*moments, strict=True), strict=True))
        means, variances = np.array([self._moments[point.tobytes()] for point in points]).T
        return means, variances

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**62))

    def _simulate(self, points: Floats, step_count: float, seed: int) -> tuple[Floats, Floats]:
        """Simulate about `step_count` steps for each point. A rule with memory is copied for each episode."""
        family = self._family
        encoding = self.world.actions.encoding
        rollout_count = max(2, round(step_count / self._horizon))
        copy_count = 1 if self._has_memory is False else rollout_count
        with _convert_errors():
            policies = [family.bind(family.space.get_values(point)) for point in points]
            copies = [policy.create_copy(seed + index) for policy in policies for index in range(copy_count)]
            adapters = [create_policy_adapter(copy, family.context) for copy in copies]
            for adapter in adapters:
                adapter.start_episode(seed)
        probes = copies[::copy_count] if self._has_memory is None else []
        fingerprints = [compute_fingerprint(probe, ENTRY_POINTS) for probe in probes]
        adapters = [adapter for adapter in adapters for _ in range(rollout_count // copy_count)]
        functions = [adapter.observation_function for adapter in adapters]

        def compute_actions(states: StateBatch, masks: Bools | None, is_running: Bools) -> Floats:
            rows = np.flatnonzero(is_running)
            observations = _unflatten_rows(self.world.observations, states.observations[rows])
            step = int(states.steps[rows[0]])
            vectors = np.tile(encoding.low, (len(is_running), 1))
            with _convert_errors():
                actions = [
                    rule(observation)
                    if (rule := functions[row])
                    else adapters[row].compute_action(
                        observation, step, {} if masks is None else {"action_mask": masks[row]}
                    )
                    for row, observation in zip(rows.tolist(), observations, strict=True)
                ]
                vectors[rows] = _flatten_rows(encoding, actions)
            return encoding.project(vectors)

        assert self.world.simulator is not None
        moments = self.world.simulator.simulate_population(compute_actions, len(points), rollout_count, seed)
        if probes:
            self._has_memory = fingerprints != [compute_fingerprint(probe, ENTRY_POINTS) for probe in probes]
        return moments


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RuleFailure from error


def _unflatten_rows(encoding: SpaceEncoding, vectors: Floats) -> Any:
    space = encoding.space
    if isinstance(space, _ARRAY_SPACES):  # Several times faster.
        return vectors.astype(space.dtype).reshape(-1, *space.shape)
    return map(encoding.unflatten, vectors)


def _flatten_rows(encoding: SpaceEncoding, elements: list[Any]) -> Floats:
    if isinstance(encoding.space, (*_ARRAY_SPACES, spaces.Discrete)):
        return np.asarray_chkfinite(elements, np.float64).reshape(len(elements), encoding.size)
    return encoding.flatten_all(elements)
