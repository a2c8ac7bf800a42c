"""A deterministic policy represented by a dense neural network."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Bools, Floats
from goodpolicy.policies.encoding import ActionEncoding, ObservationEncoding, compute_step_features
from goodpolicy.policies.vector import VectorPolicy


class NetworkPolicy(VectorPolicy):
    """An immutable, deterministic policy, fully determined by the constructor's arguments.

    The input is `ObservationEncoding.compute_features`, followed by as many of `compute_step_features` as
    `weights_0` has further rows. Layer i computes `x @ weights_i + biases_i`, and every layer but the last applies
    ReLU. `ActionEncoding.decode_outputs` gives the action. Any standardisation is part of the first and last layers.

    Args:
        observation_space: Space of the observations.
        action_space: Space of the actions.
        horizon: Maximum number of steps in an episode.
        parameters: Finite arrays `weights_i`, shape (inputs, outputs), and `biases_i`, shape (outputs,), for
            i = 0, 1, ... They are copied as float64.

    Attributes:
        fingerprint: SHA-256 hex digest of the horizon and the parameters.

    Raises:
        InputError: If a space is unsupported, `horizon` is not positive, or `parameters` does not match the spaces.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        horizon: int,
        parameters: Mapping[str, ArrayLike],
    ) -> None:
        super().__init__(observation_space, action_space, horizon)
        self._layers = _read_layers(parameters, self._observations.feature_count, self._actions.output_count)
        self._step_feature_count = len(self._layers[0][0]) - self._observations.feature_count
        digest = hashlib.sha256(str(self._horizon).encode())
        for name, array in self.parameters.items():
            digest.update(f"{name}{array.shape}".encode() + array.astype("<f8").tobytes())
        self.fingerprint = digest.hexdigest()

    @property
    def parameters(self) -> dict[str, Floats]:
        """The read-only arrays, by the names that the constructor takes."""
        return name_layers(self._layers)

    def select_noisy_action(self, observation: Any, step: int, info: Mapping[str, Any] | None, noise: Floats) -> Any:
        """Like a call, but add `noise`, shape (output count,), to the outputs before they are decoded."""
        outputs = self.compute_outputs(self._observations.flatten(observation), step) + noise
        return self._actions.unflatten(self._actions.decode_outputs(outputs, self._read_mask(step, info)))

    def compute_actions(self, vectors: Floats, steps: Any, masks: Bools | None) -> Floats:
        return self._actions.decode_outputs(self.compute_outputs(vectors, steps), masks)

    def compute_outputs(self, vectors: Floats, steps: Any) -> Floats:
        """Map flattened observations, shape (..., size), and `steps`, shape (...), to shape (..., output count)."""
        values = self._observations.compute_features(vectors)
        if self._step_feature_count:
            step_features = compute_step_features(steps, self._horizon, self._step_feature_count)
            values = np.concatenate([values, step_features], axis=-1)
        for weights, biases in self._layers[:-1]:
            values = np.maximum(values @ weights + biases, 0.0)
        weights, biases = self._layers[-1]
        return values @ weights + biases

    def _select_action(self, vector: Floats, step: int, mask: Bools | None) -> Any:
        return self._actions.unflatten(self.compute_actions(vector, step, mask))  # A batch of one can round otherwise.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.observation_space, self.action_space, self._horizon, self.parameters)

    def __repr__(self) -> str:
        layer_sizes = [len(self._layers[0][0]), *(len(biases) for _, biases in self._layers)]
        return f"NetworkPolicy(layer_sizes={layer_sizes}, fingerprint={self.fingerprint[:12]!r})"


def build_constant_policy(
    observation_space: spaces.Space[Any], action_space: spaces.Space[Any], horizon: int, outputs: ArrayLike = 0.0
) -> NetworkPolicy:
    """Return the network whose `outputs` do not depend on the observation."""
    shape = ObservationEncoding(observation_space).feature_count, ActionEncoding(action_space).output_count
    layer = np.zeros(shape), np.full(shape[1], outputs)
    return NetworkPolicy(observation_space, action_space, horizon, name_layers([layer]))


def name_layers(layers: list[tuple[Floats, Floats]]) -> dict[str, Floats]:
    """Convert a list of (weights, biases) to the `parameters` of a `NetworkPolicy`."""
    parameters = {}
    for index, (weights, biases) in enumerate(layers):
        parameters[f"weights_{index}"] = weights
        parameters[f"biases_{index}"] = biases
    return parameters


def _read_layers(
    parameters: Mapping[str, ArrayLike], feature_count: int, output_count: int
) -> list[tuple[Floats, Floats]]:
    layer_count = max(1, len(parameters) // 2)
    expected_names = [f"{kind}_{index}" for index in range(layer_count) for kind in ("weights", "biases")]
    if set(parameters) != set(expected_names):
        raise InputError(f"parameters must have the keys {expected_names}, not {list(parameters)}.")
    arrays = [_read_array(name, parameters[name]) for name in expected_names]
    layers = list(zip(arrays[::2], arrays[1::2], strict=True))
    input_count = max(feature_count, len(layers[0][0]))
    for index, (weights, biases) in enumerate(layers):
        expected_shape = (input_count, output_count if index == layer_count - 1 else len(biases))
        if weights.shape != expected_shape or biases.shape != expected_shape[1:]:
            raise InputError(
                f"weights_{index} and biases_{index} must have shapes {expected_shape} and {expected_shape[1:]}, "
                f"not {weights.shape} and {biases.shape}."
            )
        input_count = len(biases)
    return layers


def _read_array(name: str, values: ArrayLike) -> Floats:
    try:
        array = np.array(values, np.float64, order="C", ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"parameters[{name!r}] must be a rectangular array of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise InputError(f"parameters[{name!r}] must be finite, but contains NaN or infinity.")
    array.flags.writeable = False
    return array
