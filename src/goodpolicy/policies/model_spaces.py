"""Validates the spaces of a Stable-Baselines3 model against an environment and against its statistics."""

from typing import Any

import numpy as np
from gymnasium import spaces

from goodpolicy.errors import InputError


def validate_model_spaces(model: Any, observation_space: Any, action_space: Any, compares_bounds: bool) -> None:
    """Require the spaces that `load(env=...)` requires. `compares_bounds` applies to `observation_space`."""
    for kind, expected, actual, is_match in (
        (
            "observation",
            model.observation_space,
            observation_space,
            _is_same_observation_space(model.observation_space, observation_space, compares_bounds),
        ),
        ("action", model.action_space, action_space, _is_same_space(model.action_space, action_space)),
    ):
        if not is_match:
            raise InputError(
                f"The {type(model).__name__} model has the {kind} space {expected}, but the environment has {actual}. "
                "Pass the environment that it was trained on, with the same options and wrappers."
            )


def matches_statistics(space: Any, statistics_space: Any, allows_stacking: bool = False) -> bool:
    """Return whether a `VecNormalize` with `statistics_space` belongs to observations from `space`.

    `allows_stacking` also accepts a `space` that a `VecFrameStack` above that `VecNormalize` would have.
    """
    return _is_same_observation_space(space, statistics_space, True, allows_stacking)


def _is_same_observation_space(first: Any, second: Any, compares_bounds: bool, allows_stacking: bool = False) -> bool:
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return first.keys() == second.keys() and all(
            _is_same_observation_space(first[key], second[key], compares_bounds, allows_stacking)
            for key in first.spaces
        )
    if not (isinstance(first, spaces.Box) and isinstance(second, spaces.Box)):
        return _is_same_space(first, second)
    shapes = [second.shape]
    if is_image_space(first) and is_image_space(second):  # `predict` moves the channels to the first axis.
        shapes.append((second.shape[2], *second.shape[:2]))
    if first.shape not in shapes:
        return allows_stacking and any(_is_stacked_shape(first.shape, shape) for shape in shapes)
    # `VecNormalize` replaces the bounds of an image, and those of no other space.
    return not compares_bounds or is_image_space(first) or is_image_space(second) or _is_same_space(first, second)


def _is_same_space(first: Any, second: Any) -> bool:
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):  # `predict` converts the dtype.
        return first.shape == second.shape and np.allclose([first.low, first.high], [second.low, second.high])
    return bool(first == second)


def is_image_space(space: Any) -> bool:
    """Return whether `space` holds images that are not normalised."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def _is_stacked_shape(shape: tuple[int, ...], frame_shape: tuple[int, ...]) -> bool:
    if len(shape) != len(frame_shape):
        return False
    sizes = [(size, frame_size) for size, frame_size in zip(shape, frame_shape, strict=True) if size != frame_size]
    return len(sizes) == 1 and sizes[0][0] % sizes[0][1] == 0
