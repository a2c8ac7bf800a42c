"""Conversion between the elements of a Gymnasium space and vectors of numbers.

Stored policies depend on everything in this module, including its constants, so it must not change.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats

MAX_MAGNITUDE = 2.0**53  # Limit on every component. Integers up to it are exact in float64.
MAX_OBSERVATION_CATEGORIES = 12
MAX_ACTION_CATEGORIES = 256
MAX_SINGLE_ACTION_CATEGORIES = 1024  # If the action has one component.


class SpaceEncoding:
    """Represents each element of a space as a float64 vector with one component per scalar.

    Arrays are flattened in C order, a `Tuple` by position, and a `Dict` in the order of `str(key)`. Unlike in
    `gymnasium.spaces.flatten`, an integer stays one number, which preserves its order.

    Args:
        space: A `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or a nested `Dict` or `Tuple` of them. A list of
            names counts as its indices.

    Attributes:
        size: Number of components.
        low: Inclusive lower bounds, shape (size,). Infinite bounds become `-MAX_MAGNITUDE`.
        high: Inclusive upper bounds, shape (size,). Infinite bounds become `MAX_MAGNITUDE`.
        is_integer: Whether each component takes only integer values, shape (size,).
        value_counts: Number of values of each component, shape (size,). Infinite for a float.

    Raises:
        InputError: If `space` has no components, or contains another kind of space.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        leaves = list(_iterate_leaves(space))
        bounds = [_get_bounds(leaf) for leaf in leaves]
        self.size = sum(low.size for low, _ in bounds)
        if self.size == 0:
            raise InputError(f"The space {space} has no components. It must contain at least one number.")
        self.low = limit_magnitude(np.concatenate([low for low, _ in bounds], axis=None, dtype=np.float64))
        self.high = limit_magnitude(np.concatenate([high for _, high in bounds], axis=None, dtype=np.float64))
        is_integer_leaf = [isinstance(leaf, NamedSpace) or np.dtype(leaf.dtype).kind in "iub" for leaf in leaves]
        self.is_integer = np.repeat(is_integer_leaf, [low.size for low, _ in bounds])
        self.value_counts = np.where(self.is_integer, self.high - self.low + 1, np.inf)

    def flatten(self, element: Any) -> Floats:
        """Convert one element to a vector of shape (size,). Infinities become finite, and NaN is an error."""
        try:
            vector = np.concatenate(list(_iterate_values(self.space, element)), axis=None, dtype=np.float64)
            vector = vector.reshape(self.size)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"{element!r} does not fit the space {self.space}. Return values with its keys and shapes."
            ) from None
        return limit_magnitude(vector)

    def flatten_all(self, elements: Sequence[Any]) -> Floats:
        """Apply `flatten` to each of `elements`. Shape (len(elements), size)."""
        if not isinstance(self.space, spaces.Dict | spaces.Tuple | NamedSpace):
            with suppress(TypeError, ValueError):  # `flatten` then names the element that does not fit.
                vectors = np.array(elements).astype(np.float64, casting="same_kind")
                return limit_magnitude(vectors.reshape(len(elements), self.size))
        return np.array(list(map(self.flatten, elements)))

    def unflatten(self, vector: Floats) -> Any:
        """Convert a vector of shape (size,), which `project` leaves unchanged, to an element of the space."""
        return _build_element(self.space, vector, 0)[0]

    def project(self, vectors: Floats) -> Floats:
        """Clip `vectors`, shape (..., size), to the bounds, and round integer components half to even."""
        clipped = np.minimum(np.maximum(vectors, self.low), self.high)
        return np.where(self.is_integer, np.rint(clipped), clipped)

    def is_batch(self, element: Any) -> bool:
        """Return whether `element` has a leading batch axis, as the observations of a vector environment do."""
        if isinstance(self.space, spaces.Dict) and not isinstance(element, Mapping):
            raise InputError("An observation of a Dict space is a dict, and a batch is one dict of stacked arrays.")
        return np.ndim(next(_iterate_values(self.space, element))) > len(next(_iterate_leaves(self.space)).shape or ())

    def flatten_batch(self, batch: Any) -> Floats:
        """Convert a batch in the layout of a vector environment to shape (batch size, size)."""
        parts = [np.reshape(values, (len(values), -1)) for values in _iterate_values(self.space, batch)]
        return limit_magnitude(np.concatenate(parts, axis=1, dtype=np.float64))


class ObservationEncoding(SpaceEncoding):
    """Adds a network's input features: the components, then indicators, then functions of the step.

    An integer component with 3 to `MAX_OBSERVATION_CATEGORIES` values has one indicator per value.

    Attributes:
        feature_count: Number of features, without those of the step.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__(space)
        columns = np.flatnonzero((self.value_counts >= 3) & (self.value_counts <= MAX_OBSERVATION_CATEGORIES))
        self._indicator_columns = np.repeat(columns, self.value_counts[columns].astype(np.int64))
        self._indicator_values = np.array(
            [self.low[column] + offset for column in columns for offset in range(int(self.value_counts[column]))]
        )
        self.feature_count = self.size + len(self._indicator_columns)

    def compute_features(self, vectors: Floats) -> Floats:
        """Map `vectors`, shape (..., size), to features of shape (..., feature_count)."""
        if self.feature_count == self.size:
            return vectors
        return np.concatenate([vectors, vectors[..., self._indicator_columns] == self._indicator_values], axis=-1)


class ActionEncoding(SpaceEncoding):
    """Adds the decoding of a network's outputs: one per numeric component, then one score per categorical value.

    A component is categorical if it is an integer with at most `MAX_ACTION_CATEGORIES` values, or
    `MAX_SINGLE_ACTION_CATEGORIES` if it is the only one. It takes the value with the highest score, the lowest such
    value in a tie. A numeric component is its output, after `project`.

    Attributes:
        numeric_columns: Indices of the numeric components.
        score_slices: For the index of each categorical component, the outputs that hold its scores.
        output_count: Number of outputs.
        supports_masks: Whether every component is categorical, so that a mask has one flag for each output.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__(space)
        is_categorical = self.value_counts <= (
            MAX_SINGLE_ACTION_CATEGORIES if self.size == 1 else MAX_ACTION_CATEGORIES
        )
        self.supports_masks = bool(is_categorical.all())
        self.numeric_columns = np.flatnonzero(~is_categorical)
        self.score_slices: dict[int, slice] = {}
        self.output_count = len(self.numeric_columns)
        for column in np.flatnonzero(is_categorical):
            start = self.output_count
            self.output_count += int(self.value_counts[column])
            self.score_slices[int(column)] = slice(start, self.output_count)

    def validate_masks(self, masks: NDArray[np.bool_]) -> None:
        if not self.supports_masks or masks.shape[-1] != self.output_count:
            raise InputError(
                f"An action mask with {masks.shape[-1]} flags cannot be applied to {self.space}. It needs one flag for "
                f"each value of each dimension, with at most {MAX_ACTION_CATEGORIES} values in each, or "
                f"{MAX_SINGLE_ACTION_CATEGORIES} in a Discrete."
            )

    def decode_outputs(self, outputs: NDArray[Any], masks: NDArray[np.bool_] | None = None) -> Floats:
        """Convert network outputs to action vectors.

        Args:
            outputs: Shape (..., output_count).
            masks: Allowed actions, shape (..., output_count).

        Returns:
            Action vectors, shape (..., size).
        """
        if masks is not None and not masks.all():
            self.validate_masks(masks)
            outputs = np.where(masks, outputs, -np.inf)
        vectors = np.zeros((*outputs.shape[:-1], self.size))
        for column, scores in self.score_slices.items():
            vectors[..., column] = self.low[column] + outputs[..., scores].argmax(axis=-1)
        if len(self.numeric_columns) == 0:
            return vectors
        vectors[..., self.numeric_columns] = outputs[..., : len(self.numeric_columns)]
        return self.project(vectors)


def compute_step_features(steps: Any, horizon: int, feature_count: int) -> Floats:
    """Compute cos(k π min(step, horizon) / horizon) for k = 1 to `feature_count`.

    Args:
        steps: Zero-based steps, an integer or an array of any shape.
        horizon: Maximum number of steps in an episode.
        feature_count: Size of the result's last axis.
    """
    angles = np.minimum(steps, horizon) * (np.pi / horizon)
    features: Floats = np.cos(angles[..., None] * np.arange(1, feature_count + 1))
    return features


def limit_magnitude(values: Floats) -> Floats:
    """Clip `values` to ±`MAX_MAGNITUDE`. Raise `InputError` for NaN."""
    if np.abs(values).max(initial=0.0) <= MAX_MAGNITUDE:
        return values
    if (is_nan := np.isnan(values)).any():
        raise InputError(
            f"Component {np.argwhere(is_nan)[0, -1]} of a flattened observation or action is NaN. Return a number, and "
            "if it can be missing, add a component that says so."
        )
    return np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE)


def _get_child_keys(space: Any) -> list[Any]:
    return sorted(space.spaces, key=str) if isinstance(space, spaces.Dict) else list(range(len(space.spaces)))


def _iterate_leaves(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in _get_child_keys(space):
            yield from _iterate_leaves(space[key])
    else:
        yield space


def _iterate_values(space: spaces.Space[Any], element: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in _get_child_keys(space):
            yield from _iterate_values(space[key], element[key])
    else:
        yield space.names.index(element) if isinstance(space, NamedSpace) else element


def _get_bounds(leaf: spaces.Space[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, NamedSpace):
        return np.zeros(1), np.array([leaf.names.size - 1])
    if isinstance(leaf, spaces.Discrete):
        return np.array([int(leaf.start)]), np.array([int(leaf.start) + int(leaf.n) - 1])
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.start, leaf.start + (leaf.nvec - 1)
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(leaf.shape), np.ones(leaf.shape)
    raise InputError(
        f"The space {leaf} does not flatten to a fixed number of components. "
        "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them."
    )


def _build_element(space: spaces.Space[Any], vector: Floats, start: int) -> tuple[Any, int]:
    """Return the element whose components begin at `vector[start]`, and the index after its last component."""
    if isinstance(space, NamedSpace):
        return space.names.value(int(vector[start])), start + 1
    if isinstance(space, spaces.Discrete):
        return int(vector[start]), start + 1
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = {}
        for key in _get_child_keys(space):
            children[key], start = _build_element(space[key], vector, start)
        if isinstance(space, spaces.Dict):
            return {key: children[key] for key in space.spaces}, start
        return tuple(children.values()), start
    shape = space.shape or ()
    stop = start + math.prod(shape)
    return vector[start:stop].astype(space.dtype).reshape(shape), stop
