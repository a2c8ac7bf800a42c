"""Fitted Q-iteration and fitted Q-evaluation, by ridge regression on radial basis functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.learners.protocols.config import PROTOCOL
from goodpolicy.policies.tree_features import describe_features
from goodpolicy.problem.problem import Problem, TabularProblem


class StepBatch:
    """The steps of some episodes, one in each row.

    Attributes:
        states: Flattened.
        actions: Flattened.
        masks: Shape (rows, actions). The declared admissible actions, if any.
        starts: The first row of each episode.
    """

    def __init__(self, problem: Problem, episodes: Sequence[Episode]) -> None:
        self.problem = problem
        self.episodes = episodes
        self.steps: Ints = np.concatenate([np.arange(len(each.actions)) for each in episodes])
        self.starts: Ints = np.flatnonzero(self.steps == 0)
        self.masks: Bools | None = None
        states: Any = [state for each in episodes for state in each.states[:-1]]
        actions: Any = [action for each in episodes for action in each.actions]
        self.raw_states = states
        self.states = flatten_states(problem, states)
        if isinstance(problem, TabularProblem):
            self.actions = problem.flatten_action_indices(np.array(actions))
            if problem.allowed is not None:
                self.masks = problem.allowed[np.minimum(self.steps, len(problem.allowed) - 1), states]
        else:
            self.actions = problem.action_encoding.flatten_all(actions)


def flatten_states(problem: Problem, states: Sequence[Any]) -> Floats:
    """`states` are as an `Episode` holds them."""
    if isinstance(problem, TabularProblem):
        return problem.flatten_state_indices(np.array(states))
    return problem.observation_encoding.flatten_all(states)


class StateFeatures:
    """A constant, the standardised inputs, and radial basis functions around some of the given rows."""

    def __init__(self, problem: Problem, states: Floats, steps: Ints, rng: np.random.Generator) -> None:
        encoding = problem.observation_encoding
        self._levels = [
            np.unique(values)
            if (feature.values is not None or isinstance(problem, TabularProblem))
            and len(np.unique(values)) <= PROTOCOL.max_indicator_count
            else None
            for feature, values in zip(describe_features(encoding, None), states.T, strict=False)
        ] + [None]
        columns = np.column_stack([states, steps])
        self._means = columns.mean(axis=0)
        self._scales = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        inputs = np.unique(self._standardize(columns), axis=0)
        self._centers = rng.permutation(inputs)[: PROTOCOL.basis_count]
        self.linear_count = 1 + inputs.shape[1]

    def compute(self, states: Floats, steps: Ints) -> Floats:
        inputs = self._standardize(np.column_stack([states, steps]))
        centers = self._centers
        distances = np.square(inputs).sum(axis=1)[:, None] - 2 * inputs @ centers.T + np.square(centers).sum(axis=1)
        return np.column_stack([np.ones(len(inputs)), inputs, np.exp(-distances / len(self._levels))])

    def _standardize(self, columns: Floats) -> Floats:
        parts = [
            ((values - mean) / scale).clip(-4, 4) if levels is None else 2.0 * (values[:, None] == levels)
            for values, levels, mean, scale in zip(columns.T, self._levels, self._means, self._scales, strict=True)
        ]
        return np.column_stack(parts)


class ReturnPredictor:
    """Predicts the return from the first state, whatever the policy."""

    def __init__(self, problem: Problem, episodes: Sequence[Episode], rng: np.random.Generator) -> None:
        self._problem = problem
        states = flatten_states(problem, [each.states[0] for each in episodes])
        steps = np.zeros(len(states), np.int64)
        returns = np.array([each.total for each in episodes])
        self._features = StateFeatures(problem, states, steps, rng)
        design = self._features.compute(states, steps)
        self.mean = float(returns.mean())
        precision = design.T @ design + np.eye(design.shape[1]) / PROTOCOL.shared_prior
        self._weights = np.linalg.solve(precision, design.T @ (returns - self.mean))
        self.residual_variance = float(np.var(returns - design @ self._weights))

    def predict(self, state: Any) -> float:
        features = self._features.compute(flatten_states(self._problem, [state]), np.zeros(1, np.int64))
        return self.mean + float(features[0] @ self._weights)


class ValueModel:
    """One regression over all steps: a function of the state and the step, plus a smaller effect of the action.

    Args:
        weights: One for each row of `batch`.

    Attributes:
        options: The flattened actions among which protocols choose.
    """

    def __init__(self, batch: StepBatch, weights: Floats, rng: np.random.Generator) -> None:
        self.batch = batch
        self.options = list_action_options(batch.problem, rng)
        features = StateFeatures(batch.problem, batch.states, batch.steps, rng)
        self._shared = features.compute(batch.states, batch.steps)
        self._specific = self._shared[:, : features.linear_count + PROTOCOL.action_basis_count].copy()
        self._specific[:, : features.linear_count] *= np.sqrt(PROTOCOL.action_prior)
        self._specific[:, features.linear_count :] *= np.sqrt(PROTOCOL.action_basis_prior)
        self._shared *= np.sqrt(PROTOCOL.shared_prior)
        self._design = self._build_design(batch.actions)
        self._weighted_design = self._design * weights[:, None]
        self._covariance = np.linalg.inv(self._weighted_design.T @ self._design + np.eye(self._design.shape[1]))
        self._has_successor = np.append(batch.steps[1:] > 0, False)

    def compute_action_values(self, rewards: Floats) -> Floats:
        """Return pessimistic optimal values for `rewards`, shape (rows, options). A forbidden one has the least."""
        option_features = self._encode_actions(self.options)
        shared_count = self._shared.shape[1]
        values = np.zeros(len(rewards))
        for _ in range(self.batch.problem.horizon):
            targets = rewards + self._has_successor * np.roll(values, -1)
            coefficients = self._fit(targets)
            effects = self._specific @ coefficients[shared_count:].reshape(option_features.shape[1], -1).T
            action_values: Floats = (self._shared @ coefficients[:shared_count])[:, None] + effects @ option_features.T
            values = self._apply_masks(action_values).max(axis=1)
        noise = float(np.std(targets - self._design @ coefficients))
        for index, option in enumerate(self.options):
            design = self._build_design(np.tile(option, (len(rewards), 1)))
            errors = noise * np.sqrt((design @ self._covariance * design).sum(axis=1))
            action_values[:, index] -= PROTOCOL.pessimism_z * errors
        return self._apply_masks(action_values)

    def evaluate(self, actions: Floats, rewards: Floats) -> tuple[Floats, Floats]:
        """Estimate the policy that takes `actions` in the batch's rows.

        Args:
            rewards: Shape (rows, quantities).

        Returns:
            The expected sum of each quantity, and the residual standard deviation of one step.
        """
        design = self._build_design(actions)
        values = np.zeros_like(rewards)
        for _ in range(self.batch.problem.horizon):
            targets = rewards + self._has_successor[:, None] * np.roll(values, -1, axis=0)
            coefficients = self._fit(targets)
            values = design @ coefficients
        return values[self.batch.starts].mean(axis=0), np.std(targets - self._design @ coefficients, axis=0)

    def compute_relative_error(self, actions: Floats, other_actions: Floats | None) -> float:
        """Return the standard error of a policy's value, or of its gain over another, for a step's noise of 1."""
        difference = self._build_design(actions).sum(axis=0)
        if other_actions is not None:
            difference -= self._build_design(other_actions).sum(axis=0)
        return float(np.sqrt(difference @ self._covariance @ difference)) / len(self.batch.starts)

    def _fit(self, targets: Floats) -> Floats:
        mean = targets.mean(axis=0)
        coefficients: Floats = self._covariance @ (self._weighted_design.T @ (targets - mean))
        coefficients[0] += mean / self._shared[0, 0]
        return coefficients

    def _apply_masks(self, action_values: Floats) -> Floats:
        masks = self.batch.masks
        if masks is None or masks.shape != action_values.shape:
            return action_values
        lowest = action_values.min(axis=1, keepdims=True)
        return np.where(masks, action_values, lowest - 1e-9 * (1 + np.abs(lowest)))

    def _build_design(self, actions: Floats) -> Floats:
        products = self._encode_actions(actions)[:, :, None] * self._specific[:, None, :]
        return np.hstack([self._shared, products.reshape(len(actions), -1)])

    def _encode_actions(self, actions: Floats) -> Floats:
        """Return indicators for a component with few values, and otherwise its scaled value and that squared."""
        encoding = self.batch.problem.action_encoding
        parts = []
        for values, low, high, count in zip(actions.T, encoding.low, encoding.high, encoding.value_counts, strict=True):
            if count <= PROTOCOL.max_action_count:
                parts.append(values[:, None] == low + np.arange(count))
            else:
                scaled = 3 * (values - low) / (high - low or 1.0) - 1.5
                parts.append(np.column_stack([scaled, np.square(scaled)]))
        return np.hstack(parts, dtype=np.float64)


def list_action_options(problem: Problem, rng: np.random.Generator) -> Floats:
    """Return every flattened action, in the order of their indices, or a sample if there are many."""
    encoding = problem.action_encoding
    if encoding.value_counts.prod() <= PROTOCOL.max_action_count:
        offsets: Floats = np.array(list(np.ndindex(*encoding.value_counts.astype(int))), np.float64)
        return encoding.low + offsets
    grid = np.linspace(encoding.low, encoding.high, PROTOCOL.max_action_count)
    return encoding.project(rng.permuted(grid, axis=0))
