"""Which observations a Stable-Baselines3 model was trained on: raw ones, or those of a `VecNormalize`."""

from enum import Enum, auto
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from goodpolicy.core.fingerprints import Fingerprint, compute_fingerprint
from goodpolicy.core.sb3_bridge import list_statistics
from goodpolicy.policies.model_spaces import is_image_space

_DEFAULT_CLIP_OBS = 10.0


class TrainingInput(Enum):
    """What a model's `_last_obs` and `_last_original_obs` show about its training."""

    RAW = auto()
    NORMALIZED = auto()
    AMBIGUOUS = auto()  # An off-policy model whose two observations are consistent with both.
    UNKNOWN = auto()  # An untrained model, or another kind of policy.


class IdentityNormalizer:
    """Replaces `VecNormalize` for a model that was trained on raw observations. The class is used as a singleton."""

    @staticmethod
    def normalize_obs(observation: Any) -> Any:
        return observation


def infer_training_input(model: Any) -> TrainingInput:
    """Classify `model` by the observations that a checkpoint keeps. Attached statistics are ignored."""
    last_observation = getattr(model, "_last_obs", None)
    if getattr(model, "_last_original_obs", None) is None:
        has_trained = last_observation is not None or getattr(model, "num_timesteps", 0) > 0
        return TrainingInput.RAW if has_trained else TrainingInput.UNKNOWN
    if not hasattr(model, "replay_buffer"):  # On-policy algorithms set it only under `VecNormalize`.
        return TrainingInput.NORMALIZED
    if last_observation is None:  # `load(env=...)` discards it.
        # Only a `Box` can be normalised, and a normalised image has a float32 space.
        space = model.observation_space
        is_raw = not isinstance(space, Box | Dict) or is_image_space(space)
        return TrainingInput.RAW if is_raw else TrainingInput.AMBIGUOUS
    if model.env is not None and model.get_vec_normalize_env() is None:  # It still has its training environment.
        return TrainingInput.RAW
    return _compare_observations(last_observation, model._last_original_obs)


def declare_raw_training(model: Any) -> None:
    """Make `infer_training_input` return RAW for a trained `model`. Further training sets the attribute again."""
    model._last_original_obs = None


def reproduces_last_observation(normalizer: Any, model: Any) -> bool:
    """Return whether `normalizer` maps the model's last original observation to its last input."""
    if getattr(model, "_last_obs", None) is None or getattr(model, "_last_original_obs", None) is None:
        return False
    try:
        normalized_observation = normalizer.normalize_obs(model._last_original_obs)
    except ValueError:  # The model's `VecNormalize` had another shape, below other wrappers.
        return False
    pairs = zip(_list_arrays(normalized_observation), _list_arrays(model._last_obs), strict=True)
    # An integer entry is not normalised, and may be a transposed image.
    return all(last.dtype.kind != "f" or np.array_equal(normalized, last) for normalized, last in pairs)


def compute_statistics_fingerprint(normalizer: Any, prefix: str) -> Fingerprint:
    """Digest a `VecNormalize` under the paths that it has in a model to which it is attached."""
    fingerprint: Fingerprint = {}
    for name, value in list_statistics(normalizer):
        fingerprint |= compute_fingerprint(value, prefix=f"{prefix}.{name}")
    return fingerprint


def _list_arrays(observation: Any) -> list[Any]:
    return [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]


def _compare_observations(last_observation: Any, original_observation: Any) -> TrainingInput:
    """Classify an off-policy model.

    Under `VecNormalize`, `original_observation` is `last_observation` before normalisation. Without it, it is the
    observation one step earlier. So the two differ in both cases.
    """
    pairs = list(zip(_list_arrays(last_observation), _list_arrays(original_observation), strict=True))
    if any(last.dtype != original.dtype for last, original in pairs):
        return TrainingInput.NORMALIZED
    # Equal entries are not normalised. Nor are images that keep their dtype, which may be transposed.
    pairs = [
        (last, original) for last, original in pairs if last.dtype != np.uint8 and not np.array_equal(last, original)
    ]
    if any(last.shape != original.shape for last, original in pairs):
        return TrainingInput.NORMALIZED
    if not pairs or any(_excludes_normalization(last, original) for last, original in pairs):
        return TrainingInput.RAW
    return TrainingInput.AMBIGUOUS


def _excludes_normalization(last: Any, original: Any) -> bool:
    """`VecNormalize` returns clipped float32 values, changes each nonzero value, and keeps the order of the copies."""
    if last.dtype != np.float32 or np.abs(last).max() > _DEFAULT_CLIP_OBS:
        return True
    sorted_last = np.take_along_axis(last, np.argsort(original, axis=0), axis=0)
    is_unchanged = (last == original) & (last != 0) & (np.abs(last) != _DEFAULT_CLIP_OBS)
    return bool(is_unchanged.any() or (np.diff(sorted_last, axis=0) < 0).any())
