"""A batched environment assembled from the learned models."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core.interrupts import check_deadline
from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.learners.dynamics.buffer import Transitions
from goodpolicy.learners.dynamics.config import DynamicsConfig
from goodpolicy.learners.dynamics.event_models import MaskModel, TerminationModel
from goodpolicy.learners.dynamics.features import ActionFeatures, StateFeatures
from goodpolicy.learners.dynamics.mlp import Singles
from goodpolicy.learners.dynamics.potential_model import PotentialModel
from goodpolicy.learners.dynamics.transition_model import TransitionModel
from goodpolicy.policies.vector import VectorPolicy


class StateBatch(NamedTuple):
    """Simulated states, one per row: flattened observations, steps, and their `StateFeatures`."""

    observations: Floats
    steps: Ints
    features: Singles

    def replace_rows(self, rows: Ints, source: "StateBatch", source_rows: Ints) -> None:
        """Overwrite `rows` in place with `source_rows` of `source`."""
        self.observations[rows] = source.observations[source_rows]
        self.steps[rows] = source.steps[source_rows]
        self.features[rows] = source.features[source_rows]


class StepResult(NamedTuple):
    """The outcome of one simulated step. Every array has shape (rows,).

    Attributes:
        states: The next states.
        rewards: Expected rewards, given the next state's termination.
        reward_noise: Zero-mean noise that completes a sample of the reward.
        is_done: Whether the episode terminated or reached the horizon.
        is_unsupported: Whether the next observation was clipped to the observed range.
    """

    states: StateBatch
    rewards: Floats
    reward_noise: Floats
    is_done: Bools
    is_unsupported: Bools


ActionFunction = Callable[[StateBatch, Bools | None, Bools], Floats]


class _TiledGenerator(np.random.Generator):
    """Repeats each draw of a simulation step in `tile_count` blocks of rows."""

    def __init__(self, seed: int, tile_count: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._tile_count = tile_count

    def integers(self, high: int, size: int) -> Any:  # type: ignore[override]
        return self._draw_tiled(size, lambda shape: np.random.Generator.integers(self, high, size=shape))

    def random(self, size: Any, dtype: Any = np.float64) -> Any:  # type: ignore[override]
        return self._draw_tiled(size, partial(super().random, dtype=dtype))

    def standard_exponential(self, size: Any, dtype: Any) -> Any:  # type: ignore[override]
        return self._draw_tiled(size, partial(super().standard_exponential, dtype=dtype))

    def _draw_tiled(self, size: Any, draw: Callable[[tuple[int, ...]], Any]) -> Any:
        row_count, *columns = (size,) if isinstance(size, int) else size
        return np.concatenate([draw((row_count // self._tile_count, *columns))] * self._tile_count)


class Simulator:
    """Simulates many episodes at once. `fit` must be called first.

    Attributes:
        reward_scale: Root mean square of the real non-terminal rewards.
    """

    def __init__(
        self, states: StateFeatures, actions: ActionFeatures, config: DynamicsConfig, rng: np.random.Generator
    ) -> None:
        self.states = states
        self.actions = actions
        self.reward_scale = 0.0
        self._config = config
        self._rng = rng
        self._transition_model = TransitionModel(states, actions, config, rng)
        self._termination_model = TerminationModel(states.feature_count + actions.feature_count, config, rng)
        self._potential_model = PotentialModel(states, config, rng)
        self._mask_model: MaskModel | None = None

    @property
    def uses_step(self) -> bool:
        return self._transition_model.uses_step

    def fit(self, transitions: Transitions, initial_observations: Floats, effort: float) -> None:
        """Continue training all models.

        Args:
            transitions: The real transitions.
            initial_observations: Real observations at step 0, shape (rows, size).
            effort: Factor on the configured numbers of updates.
        """
        config = self._config
        is_last_step = transitions.steps == self.states.horizon - 1
        if transitions.terminated[is_last_step].all():  # The horizon explains these terminations.
            transitions = transitions._replace(terminated=transitions.terminated & ~is_last_step)
        self._observations = transitions.observations.copy()
        self._steps = transitions.steps.copy()
        self._terminal_rows = np.flatnonzero(transitions.terminated)
        self._initial_observations = initial_observations.copy()
        effort *= min(1.0, max(0.25, transitions.row_count / config.full_training_row_count))
        features = self.states.compute_features(transitions.observations, transitions.steps)
        next_features = self.states.compute_features(transitions.next_observations, transitions.steps + 1)
        action_features = self.actions.compute_features(transitions.actions)
        rows = ~transitions.terminated
        self._potential_model.fit(
            features[rows],
            next_features[rows],
            action_features[rows],
            transitions.rewards[rows],
            round(effort * config.model_update_count),
        )
        differences = self._potential_model.predict_differences(features, next_features)
        transitions = transitions._replace(rewards=transitions.rewards - rows * differences)
        self._update_ranges(transitions)
        self._transition_model.fit(transitions, round(effort * config.model_update_count))
        update_count = round(effort * config.event_update_count)
        if transitions.terminated.any():
            inputs = self._join_termination_inputs(next_features, action_features)
            bonuses = transitions.rewards - self._transition_model.predict_rewards(transitions)
            self._termination_model.fit(inputs, transitions.terminated, bonuses, update_count)
        if not transitions.masks.all():
            if self._mask_model is None:
                self._mask_model = MaskModel(self.states.feature_count, transitions.masks.shape[1], config, self._rng)
            self._mask_model.fit(features, transitions.masks, update_count)

    def sample_states(self, row_count: int, initial_fraction: float, rng: np.random.Generator) -> StateBatch:
        """Draw `row_count` real states: initial ones with probability `initial_fraction`, and otherwise any."""
        rows = rng.integers(len(self._steps), size=row_count)
        if len(self._terminal_rows):
            # Rows are in the order of the steps, except where the full buffer has replaced them.
            offsets = rng.integers(self._config.goal_step_count, size=row_count)
            goal_rows = np.maximum(0, rng.choice(self._terminal_rows, row_count) - offsets)
            rows = np.where(rng.random(row_count) < self._config.goal_state_fraction, goal_rows, rows)
        observations = self._observations[rows]
        steps = self._steps[rows] if self.uses_step else rng.integers(self.states.horizon, size=row_count)
        is_initial = rng.random(row_count) < initial_fraction
        initial_rows = rng.integers(len(self._initial_observations), size=int(is_initial.sum()))
        observations[is_initial] = self._initial_observations[initial_rows]
        steps[is_initial] = 0
        return StateBatch(observations, steps, self.states.compute_features(observations, steps))

    def sample_masks(self, states: StateBatch, rng: np.random.Generator) -> Bools | None:
        """Draw the allowed actions of `states`, or return None if no real mask has excluded an action."""
        if self._mask_model is None:
            return None
        return self._mask_model.sample_masks(states.features, self.actions.encoding.score_slices.values(), rng)

    def simulate_step(self, states: StateBatch, actions: Floats, rng: np.random.Generator) -> StepResult:
        """Apply `actions`, shape (rows, action size), to `states`."""
        action_features = self.actions.compute_features(actions)
        observations, rewards, reward_noise = self._transition_model.sample_transitions(
            states.observations, states.features, action_features, rng
        )
        observations = self.states.encoding.project(observations)
        supported = np.minimum(np.maximum(observations, self._low), self._high)
        steps = np.minimum(states.steps + 1, self.states.horizon)
        features = self.states.compute_features(supported, steps)
        inputs = self._join_termination_inputs(features, action_features)
        probabilities, bonuses = self._termination_model.predict_termination(inputs)
        terminated = rng.random(len(steps)) < probabilities
        rewards = np.minimum(np.maximum(rewards, self._min_reward), self._max_reward) + terminated * bonuses
        return StepResult(
            states=StateBatch(supported, steps, features),
            rewards=rewards + ~terminated * self._potential_model.predict_differences(states.features, features),
            reward_noise=reward_noise,
            is_done=terminated | (steps == self.states.horizon),
            is_unsupported=(supported != observations).any(axis=1),
        )

    def simulate_returns(self, policy: VectorPolicy, seed: int) -> tuple[float, float]:
        """Return the mean and variance of the return of `policy`. Calls with one `seed` share random numbers."""
        means, variances = self.simulate_population(
            lambda states, masks, _: policy.compute_actions(states.observations, states.steps, masks),
            1,
            self._config.evaluation_rollout_count,
            seed,
        )
        return means.item(), variances.item()

    def simulate_population(
        self,
        compute_actions: ActionFunction,
        policy_count: int,
        rollout_count: int,
        seed: int,
        is_cautious: bool = False,
    ) -> tuple[Floats, Floats]:
        """Simulate several policies under common random numbers.

        Args:
            compute_actions: Maps the states, their masks and whether each row is still running to action vectors.
                Each policy has `rollout_count` consecutive rows.
            is_cautious: Whether leaving the observed range is penalised, as it is in training.

        Returns:
            The mean and the variance of each policy's return, of shape (policy_count,).
        """
        rng = _TiledGenerator(seed, policy_count)
        first = self.sample_states(rollout_count, 1.0, np.random.default_rng([seed, 1]))
        states = StateBatch._make(np.concatenate([column] * policy_count) for column in first)
        returns, noise = np.zeros((2, len(states.steps)))
        is_running = np.ones(len(returns), bool)
        while is_running.any():
            check_deadline()
            result = self.simulate_step(
                states, compute_actions(states, self.sample_masks(states, rng), is_running), rng
            )
            returns += is_running * (result.rewards - is_cautious * self.reward_scale * result.is_unsupported)
            noise += is_running * result.reward_noise
            is_running &= ~result.is_done
            states = result.states
        shape = policy_count, rollout_count
        return returns.reshape(shape).mean(axis=1), (returns + noise).reshape(shape).var(axis=1)

    def _update_ranges(self, transitions: Transitions) -> None:
        encoding = self.states.encoding
        observations = np.concatenate([transitions.observations, transitions.next_observations])
        margin = self._config.support_margin * np.ptp(observations, axis=0)
        self._low = encoding.project(observations.min(axis=0) - margin)
        self._high = encoding.project(observations.max(axis=0) + margin)
        rewards = np.zeros(1) if transitions.terminated.all() else transitions.rewards[~transitions.terminated]
        reward_margin = self._config.support_margin * float(np.ptp(rewards))
        self._min_reward = float(rewards.min()) - reward_margin
        self._max_reward = float(rewards.max()) + reward_margin
        self.reward_scale = float(np.sqrt(np.square(rewards).mean()))

    def _join_termination_inputs(self, next_features: Singles, action_features: Singles) -> Singles:
        inputs = np.concatenate([next_features, self._config.termination_action_scale * action_features], axis=1)
        if not self.uses_step:
            inputs[:, self.states.observation_feature_count : self.states.feature_count] = 0.0
        return inputs
