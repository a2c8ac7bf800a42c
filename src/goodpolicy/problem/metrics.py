"""The values that the targets read from an episode. They are in the user's units, with the return in column 0."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core import limits
from goodpolicy.core.episode import Episode
from goodpolicy.core.validation import Interval
from goodpolicy.errors import EpisodeError
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.targets import RETURN, Metric, get_metric_name


class Trajectory(NamedTuple):
    """One episode in the environment's own terms, as a metric that is a function receives it.

    Attributes:
        states: The observations, one more than `actions`.
        rewards: As the environment gave them, also under `minimize`.
        total: Their sum.
        infos: The `info` of each step.
    """

    states: Sequence[Any]
    actions: Sequence[Any]
    rewards: Floats
    terminated: bool
    total: float
    infos: Sequence[Mapping[str, Any]]


class MetricError(EpisodeError):
    """A value that a target cannot use. Whoever knows the episode's number adds it."""


class Column(NamedTuple):
    """One metric, as one target reads it.

    Attributes:
        bounds: As declared.
        limits: The same, widened for rounding.
        is_flag: Whether it is true or false, and read at the last step.
        owner: The target, for error messages.
    """

    metric: Metric
    bounds: Interval
    limits: Interval
    is_flag: bool
    owner: str
    is_denominator: bool = False

    @property
    def name(self) -> str:
        return get_metric_name(self.metric)

    @property
    def is_recorded(self) -> bool:
        """Whether it is a key of `info`, or a column of a file."""
        return isinstance(self.metric, str) and self.metric != RETURN

    def find_invalid(self, values: Floats) -> tuple[int, str] | None:
        """Return the index of the first of the episodes' `values` that is invalid, and what is wrong with it."""
        low, high = self.limits
        is_valid = (values >= max(low, -limits.MAX_RETURN)) & (values <= min(high, limits.MAX_RETURN))
        if self.is_flag:
            is_valid &= (values == 0) | (values == 1)
        if is_valid.all():
            return None
        index = int(is_valid.argmin())
        remedy = f"outside its bounds ({self.bounds[0]:g}, {self.bounds[1]:g}). Declare bounds that always hold"
        if not math.isfinite(values[index]):
            remedy = "missing or not finite. Fill it in: leaving a value out would bias the rest"
        elif self.is_flag:
            remedy = "not true or false. For a count or an amount, use Mean"
        elif values[index] < 0 and self.is_denominator:
            remedy = "but a denominator must never be negative"
        return index, f"for the target {self.owner!r}, {self.name} is {values[index]:.10g}, {remedy}."


def get_values(outcome: Any) -> Floats:
    """Return the values of an `Episode`, or `outcome` if it is those already."""
    values: Floats = np.asarray(outcome.metrics).sum(axis=0) if isinstance(outcome, Episode) else outcome
    return values


def measure_steps(columns: Sequence[Column], trajectory: Trajectory) -> Floats:
    """Return shape (steps, columns), whose sums are the episode's values. A flag or a function is in the last row.

    Raises:
        MetricError: If a metric is missing or invalid.
    """
    steps = np.zeros((len(trajectory.rewards), len(columns)))
    for index, column in enumerate(columns):
        metric = column.metric
        if callable(metric):
            steps[-1, index] = _convert_value(metric(trajectory), column)
        elif metric == RETURN:
            steps[:, index] = trajectory.rewards
        else:
            infos = trajectory.infos[-1:] if column.is_flag else trajectory.infos
            if not any(metric in info for info in infos):
                raise MetricError(
                    f"the target {column.owner!r} needs the metric {metric!r}, but "
                    f"{'the last step has' if column.is_flag else 'the steps have'} only "
                    f"{sorted({str(key) for info in infos for key in info})}. "
                    "Report it in each episode's info, if only as 0."
                )
            steps[-len(infos) :, index] = [_convert_value(info.get(metric, 0), column) for info in infos]
    validate_values(columns, steps.sum(axis=0))
    return steps


def validate_values(columns: Sequence[Column], values: Floats) -> None:
    """Raise `MetricError` if a value of one episode is invalid. The return has been validated before."""
    for column, total in zip(columns[1:], values[1:].tolist(), strict=True):
        low, high = column.limits
        is_suspect = not (low <= total <= high and abs(total) <= limits.MAX_RETURN) or (column.is_flag and total % 1)
        if is_suspect and (invalid := column.find_invalid(np.array([total]))):
            raise MetricError(invalid[1])


def _convert_value(value: Any, column: Column) -> float:
    if isinstance(value, float | int | Real | np.bool_) or (isinstance(value, np.ndarray) and value.size == 1):
        return float(value.item() if isinstance(value, np.ndarray) else value)
    raise MetricError(f"for the target {column.owner!r}, {column.name} is {value!r}. It must be a number or a bool.")
