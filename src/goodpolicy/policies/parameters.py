"""The ranges of a rule's parameters, and their map from the unit cube."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats

Parameters = dict[str, Any]
_TAIL_PROBABILITY = 1e-3  # An unbounded distribution is cut off at this quantile.
_QUANTILE_COUNT = 65
_RESOLUTION = 1e-4  # Real values are rounded to about this share of their distribution, so that they print briefly.


class Dimension(ABC):
    """The values of one parameter.

    Attributes:
        size: The number of values, or ∞.
        is_ordered: Whether neighbouring coordinates give similar values.
    """

    size: float = math.inf
    is_ordered = True

    @abstractmethod
    def get_value(self, coordinate: float) -> Any:
        """Return the value at `coordinate`, which is in [0, 1]."""

    @abstractmethod
    def get_coordinate(self, value: Any) -> float:
        """Invert `get_value`."""

    @abstractmethod
    def describe(self) -> Any:
        """Return plain data that identify the dimension in a stored result."""


class _Choices(Dimension):
    def __init__(self, values: Sequence[Any], is_ordered: bool) -> None:
        self.size = len(values)
        self.is_ordered = is_ordered
        self._values = values

    def get_value(self, coordinate: float) -> Any:
        return self._values[min(int(coordinate * self.size), len(self._values) - 1)]

    def get_coordinate(self, value: Any) -> float:
        return (self._values.index(value) + 0.5) / self.size

    def describe(self) -> Any:
        values = self._values
        return {"range": [values.start, values.stop, values.step]} if isinstance(values, range) else {"list": values}


class _Interval(Dimension):
    def __init__(self, low: float, high: float) -> None:
        self._low = low
        self._high = high

    def get_value(self, coordinate: float) -> float:
        width = self._high - self._low
        return min(max(round_to_resolution(self._low + coordinate * width, _RESOLUTION * width), self._low), self._high)

    def get_coordinate(self, value: float) -> float:
        return (value - self._low) / (self._high - self._low)

    def describe(self) -> Any:
        return {"interval": [self._low, self._high]}


class _Distribution(Dimension):
    """Interpolates equally spaced quantiles, which unlike a SciPy distribution can be stored."""

    def __init__(self, quantiles: Sequence[float], is_integer: bool) -> None:
        self._quantiles = np.array(quantiles, np.float64)
        self._coordinates = np.linspace(0, 1, len(quantiles))
        self._is_integer = is_integer

    def get_value(self, coordinate: float) -> float:
        value, low, high = np.interp(coordinate + np.array([0, -0.01, 0.01]), self._coordinates, self._quantiles)
        if self._is_integer:
            return round(float(value))
        rounded = round_to_resolution(value, _RESOLUTION * (high - low) / 0.02)
        return float(np.clip(rounded, self._quantiles[0], self._quantiles[-1]))

    def get_coordinate(self, value: float) -> float:
        if self._is_integer and (is_equal := self._quantiles == value).any():
            return float(self._coordinates[is_equal].mean())
        return float(np.interp(value, self._quantiles, self._coordinates, math.nan, math.nan))

    def describe(self) -> Any:
        return {"quantiles": self._quantiles.tolist(), "is_integer": self._is_integer}


def round_to_resolution(value: float, resolution: float) -> float:
    """Round `value` to the decimal place of `resolution`."""
    return round(float(value), -math.floor(math.log10(resolution))) + 0.0 if resolution > 0 else float(value)


class ParameterSpace:
    """Maps points of the unit cube, with one coordinate for each parameter, to values.

    Args:
        ranges: For each name, a `range` of integers, a tuple `(low, high)` of reals, a list of choices, or a frozen
            SciPy distribution.

    Attributes:
        size: The number of combinations, or ∞.
    """

    def __init__(self, ranges: Mapping[str, Any]) -> None:
        if not isinstance(ranges, Mapping) or not ranges or not all(isinstance(name, str) for name in ranges):
            raise InputError(f"The parameters must be a dict from each name to its range, not {ranges!r}.")
        limits.require_at_most(len(ranges), limits.MAX_PARAMETERS, "The number of parameters", "Fix some of them.")
        self.dimensions = {name: _build_dimension(name, spec) for name, spec in ranges.items()}
        self.size = math.prod(dimension.size for dimension in self.dimensions.values())

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "ParameterSpace":
        """Invert `describe`."""
        return cls({name: _decode_dimension(record) for name, record in description.items()})

    def get_values(self, point: Floats) -> Parameters:
        coordinates = point.clip(0, 1).tolist()
        return {name: each.get_value(x) for (name, each), x in zip(self.dimensions.items(), coordinates, strict=True)}

    def get_point(self, parameters: Parameters) -> Floats:
        return np.array([dimension.get_coordinate(parameters[name]) for name, dimension in self.dimensions.items()])

    def round_points(self, points: Floats) -> Floats:
        """Move each row of `points` to the coordinates of its values, so that equal values have equal points."""
        return np.array([self.get_point(self.get_values(point)) for point in points])

    def round_coordinates(self, points: Floats) -> Floats:
        """Clip `points` to the cube and centre their discrete coordinates: a fast approximation of `round_points`."""
        sizes = np.array([min(dimension.size, 1 / _RESOLUTION) for dimension in self.dimensions.values()])
        centered: Floats = (np.floor(points * sizes).clip(0, sizes - 1) + 0.5) / sizes
        return centered

    def contains(self, parameters: Parameters) -> bool:
        """Return whether `parameters` has a value in range for each name."""
        try:
            return parameters.keys() == self.dimensions.keys() and bool(
                (np.abs(self.get_point(parameters) - 0.5) <= 0.5).all()
            )
        except (TypeError, ValueError):
            return False

    def iterate_combinations(self) -> Iterator[Parameters]:
        """Yield every combination. `size` must be finite."""
        axes = [(np.arange(dimension.size) + 0.5) / dimension.size for dimension in self.dimensions.values()]
        return (self.get_values(np.array(point)) for point in itertools.product(*axes))

    def describe(self) -> dict[str, Any]:
        return {name: dimension.describe() for name, dimension in self.dimensions.items()}


def _build_dimension(name: str, spec: Any) -> Dimension:
    if isinstance(spec, range) and spec:
        return _Choices(spec, is_ordered=True)
    if isinstance(spec, tuple):
        if len(spec) != 2 or not all(map(_is_number, spec)) or not spec[0] < spec[1]:
            raise InputError(
                f"A tuple is a real interval (low, high) with low < high, but {name!r} has {spec!r}. "
                "Write choices as a list."
            )
        return _Interval(float(spec[0]), float(spec[1]))
    if isinstance(spec, list | np.ndarray) and len(spec):
        values = list(dict.fromkeys(_validate_choice(name, value) for value in spec))
        is_numeric = all(map(_is_number, values))
        return _Choices(sorted(values) if is_numeric else values, is_numeric)
    if hasattr(spec, "ppf") and hasattr(spec, "dist"):
        return _tabulate_distribution(name, spec)
    if isinstance(spec, Dimension):
        return spec
    raise InputError(
        f"The parameter {name!r} needs a nonempty range of integers, a tuple (low, high) of reals, a list of choices, "
        f"or a distribution such as scipy.stats.loguniform(0.01, 10), not {spec!r}."
    )


def _tabulate_distribution(name: str, distribution: Any) -> Dimension:
    quantiles = distribution.ppf(np.linspace(0, 1, _QUANTILE_COUNT).clip(_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY))
    support = distribution.support()
    quantiles[[0, -1]] = np.where(np.isfinite(support), support, quantiles[[0, -1]])
    if not np.isfinite(quantiles).all() or quantiles[0] == quantiles[-1]:
        raise InputError(f"The distribution of {name!r} has no range of values. Check its arguments.")
    # Rounding keeps the stored form equal between SciPy versions.
    return _Distribution([float(f"{value:.12g}") for value in quantiles], hasattr(distribution, "pmf"))


def _decode_dimension(record: dict[str, Any]) -> Any:
    if "range" in record:
        return range(*record["range"])
    if "quantiles" in record:
        return _Distribution(record["quantiles"], record["is_integer"])
    return tuple(record["interval"]) if "interval" in record else list(restore_tuples(record["list"]))


def restore_tuples(value: Any) -> Any:
    """Convert the lists of stored JSON back to tuples."""
    return tuple(map(restore_tuples, value)) if isinstance(value, list) else value


def _validate_choice(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is tuple:
        return tuple(_validate_choice(name, entry) for entry in value)
    if value is not None and (type(value) not in (bool, int, float, str) or value != value):
        raise InputError(
            f"The choice {value!r} of {name!r} cannot be stored in a result. Use numbers, text, None or tuples of "
            "them, and look up anything else by name inside the function."
        )
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
