"""The targets that users state: `Mean`, `Probability`, `Ratio`, `CVaR` and `Sharpe`."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from goodpolicy.core.validation import validate_finite, validate_range
from goodpolicy.errors import InputError

RETURN = "return"
Metric = str | Callable[[Any], float]


def get_metric_name(metric: Metric) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def validate_std_bound(value: Any) -> float | None:
    if value is not None and validate_finite(value, "std_bound") <= 0:
        raise InputError(f"std_bound must be above 0, not {value!r}.")
    return None if value is None else float(value)


@dataclass(frozen=True, kw_only=True, repr=False)
class TargetSpec:
    """A statistic of a policy's episodes, and exactly one of `at_least` and `at_most`.

    A metric is "return", a key of the steps' `info`, whose values are summed, a column of a file, or a function of a
    `gp.Trajectory`.
    """

    at_least: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        if (self.at_least is None) == (self.at_most is None):
            raise InputError(f"{type(self).__name__} takes exactly one of at_least and at_most. For both, list two.")
        name = "at_least" if self.at_most is None else "at_most"
        self._set_field(name, validate_finite(getattr(self, name), name))
        for metric in self.metrics:
            if not (callable(metric) or (isinstance(metric, str) and metric)):
                raise InputError(f"A metric is a name or a function of the episode, not {metric!r}.")
        if hasattr(self, "std_bound"):
            self._set_field("std_bound", validate_std_bound(self.std_bound))
        if getattr(self, "bounds", None) is not None:
            self._set_field("bounds", self._validate_bounds(vars(self)["bounds"]))

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (vars(self)["metric"],)

    @property
    def level(self) -> float:
        return float(self.at_least if self.at_most is None else self.at_most)  # type: ignore[arg-type]

    @property
    def sign(self) -> int:
        """1 if more is better, else −1."""
        return 1 if self.at_most is None else -1

    @property
    def statistic(self) -> str:
        """What is compared with `level`, in words."""
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.statistic} at {'least' if self.sign > 0 else 'most'} {self.level:.10g}"

    def __repr__(self) -> str:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arguments = [repr(metric) if isinstance(metric, str) else get_metric_name(metric) for metric in self.metrics]
        names = [field.name for field in dataclasses.fields(self) if field.kw_only and fields[field.name] is not None]
        return f"{type(self).__name__}({', '.join([*arguments, *(f'{name}={fields[name]!r}' for name in names)])})"

    def _validate_bounds(self, bounds: Any) -> Any:
        return validate_range(bounds, "bounds")

    def _set_field(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


@dataclass(frozen=True, repr=False)
class Mean(TargetSpec):
    """The expected value of a metric.

    Attributes:
        bounds: (low, high) for an episode's value, under every policy. For "return" they are the call's ranges.
        std_bound: A bound on its standard deviation, in place of `bounds` or beside them.
    """

    metric: Metric = RETURN
    _: KW_ONLY
    bounds: tuple[float, float] | None = None
    std_bound: float | None = None

    @property
    def statistic(self) -> str:
        return f"mean {get_metric_name(self.metric)}"


@dataclass(frozen=True, repr=False)
class Probability(TargetSpec):
    """The probability that a metric is true. A key of `info` is read at the last step."""

    metric: Metric = RETURN

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.level < 1:
            raise InputError(
                f"A probability must lie strictly between 0 and 1, not {self.level:g}. Episodes cannot show certainty."
            )

    @property
    def statistic(self) -> str:
        return f"probability of {get_metric_name(self.metric)}"


@dataclass(frozen=True, repr=False)
class Ratio(TargetSpec):
    """The expected numerator over the expected denominator, which is never negative.

    Attributes:
        bounds: One (low, high) for each of the two.
        std_bound: A bound on the standard deviation of numerator − level · denominator.
    """

    numerator: Metric
    denominator: Metric
    _: KW_ONLY
    bounds: tuple[tuple[float, float], tuple[float, float]] | None = None
    std_bound: float | None = None

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return self.numerator, self.denominator

    @property
    def statistic(self) -> str:
        return " / ".join(map(get_metric_name, self.metrics))

    def _validate_bounds(self, bounds: Any) -> Any:
        try:
            numerator, denominator = (validate_range(each, "bounds") for each in bounds)
        except (TypeError, ValueError):
            raise InputError(f"The bounds of {self} must be ((low, high), (low, high)), not {bounds!r}.") from None
        if bounds[1] is not None and denominator[0] < 0:
            raise InputError(f"The denominator of {self} must never be negative, but its bounds are {denominator}.")
        return numerator, (max(0.0, denominator[0]), denominator[1])


@dataclass(frozen=True, repr=False)
class CVaR(TargetSpec):
    """The mean of the worst fraction `alpha` of episodes: the lowest for `at_least`, and the highest for `at_most`."""

    metric: Metric = RETURN
    _: KW_ONLY
    alpha: float
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < validate_finite(self.alpha, "alpha") <= 0.5:
            raise InputError(
                f"alpha is the worst fraction, such as 0.05 for a 95% CVaR, and at most 0.5. It is {self.alpha}."
            )

    @property
    def statistic(self) -> str:
        return f"mean of the worst {100 * self.alpha:g}% of {get_metric_name(self.metric)}"


@dataclass(frozen=True, repr=False)
class Sharpe(TargetSpec):
    """The mean of an episode's metric over its standard deviation. It is not annualised."""

    metric: Metric = RETURN
    _: KW_ONLY
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sign * self.level < 0:
            raise InputError(f"Sharpe takes at_least ≥ 0, or at_most ≤ 0 for costs, not {self}.")

    @property
    def statistic(self) -> str:
        return f"Sharpe ratio of {get_metric_name(self.metric)}"


TARGET_KINDS: dict[str, type[TargetSpec]] = {kind.__name__: kind for kind in (Mean, Probability, Ratio, CVaR, Sharpe)}
