"""Validation of the caller's arguments. Each function returns the value in canonical form, or raises `InputError`."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goodpolicy.core import limits
from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats

Interval = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
FLOAT32_TOLERANCE = 2e-7  # Relative. In single precision, 0.1 exceeds 0.1.


def validate_finite(value: Any, name: str) -> float:
    """Return the argument `name` as a finite float."""
    if not isinstance(value, Real) or isinstance(value, bool) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def validate_flag(value: Any, name: str) -> bool:
    """Return the argument `name` as a bool. Text is refused, because "False" is true."""
    if not isinstance(value, int | np.bool_ | np.integer | None):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def validate_integer(value: Any, name: str, minimum: int = 1) -> int:
    """Return the argument `name` as an integer of at least `minimum`."""
    if not validate_finite(value, name).is_integer() or value < minimum:
        raise InputError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")
    return int(value)


def validate_delta(delta: Any) -> float:
    """Return `delta` as a float in (0, 1)."""
    if not 0 < validate_finite(delta, "delta") < 1:
        raise InputError(f"delta is the probability of a wrong verdict, so it must lie between 0 and 1, not {delta}.")
    return float(delta)


def validate_horizon(horizon: Any) -> int:
    """Return `horizon` as a positive integer within the size limit."""
    step_count = validate_integer(horizon, "horizon")
    limits.require_at_most(step_count, limits.MAX_HORIZON, "The horizon", "Use longer steps.")
    return step_count


def validate_range(value: Any, name: str) -> Interval:
    """Return the argument `name` as (low, high). `None` is unbounded."""
    if value is None:
        return UNBOUNDED
    try:
        low, high = map(float, np.asarray(value, np.float64))
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise InputError(f"{name} must be two numbers, (low, high), not {value!r}.")
    return low, high


def validate_array(values: ArrayLike, name: str) -> Floats:
    """Return the argument `name` as a float array without NaN, of any shape within the size limit."""
    limits.require_at_most(getattr(values, "size", 0), limits.MAX_TABLE_ENTRIES, f"The size of {name}", "Use fewer.")
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers.") from None
    if np.isnan(array).any():
        index = tuple(np.argwhere(np.isnan(array))[0].tolist())
        raise InputError(f"{name} holds NaN at index {index}. Replace it with a number.")
    return array


def intersect_ranges(first: Interval, second: Interval) -> Interval:
    """Return the intersection, whose low end exceeds its high end if it is empty."""
    return max(first[0], second[0]), min(first[1], second[1])


def widen_range(bounds: Interval, absolute_margin: float) -> Interval:
    """Widen `bounds` by `absolute_margin`, and for values in single precision."""
    low, high = bounds
    magnitude = max((abs(end) for end in bounds if math.isfinite(end)), default=0.0)
    margin = absolute_margin + FLOAT32_TOLERANCE * min(high - low, magnitude)
    return low - margin, high + margin
