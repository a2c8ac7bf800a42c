"""Turns the caller's targets and declarations into criteria on the columns of an episode's values."""

import math
from collections.abc import Iterable
from typing import Any

from goodpolicy.core import limits
from goodpolicy.core.validation import UNBOUNDED, Interval, intersect_ranges, widen_range
from goodpolicy.errors import InputError
from goodpolicy.problem.criteria import Criterion, RandomizedCriterion, SharpeCriterion, TailCriterion
from goodpolicy.problem.metrics import Column
from goodpolicy.problem.targets import RETURN, CVaR, Mean, Probability, Ratio, Sharpe, TargetSpec

BASELINE_COLUMN = -1  # The baseline's return follows the episode's own values.


def validate_targets(targets: Any) -> tuple[TargetSpec, ...]:
    """Return the argument `targets` as a tuple without repeats."""
    if targets is None:
        return ()
    specs = tuple(targets) if isinstance(targets, Iterable) and not isinstance(targets, str) else (targets,)
    limits.require_at_most(len(specs), limits.MAX_TARGETS, "The number of targets", "Combine some of them.")
    for spec in specs:
        if not isinstance(spec, TargetSpec):
            raise InputError(f"targets takes gp.Mean, gp.Probability, gp.Ratio, gp.CVaR and gp.Sharpe, not {spec!r}.")
    return tuple(dict.fromkeys(specs))


def is_return_needed(threshold: float | None, specs: Iterable[TargetSpec]) -> bool:
    return threshold is not None or any(RETURN in spec.metrics for spec in specs)


class CriteriaBuilder:
    """Collects the columns and the criteria. All arguments are in the user's units.

    Args:
        return_range: As declared.
        return_limits: The same, widened for rounding.
    """

    def __init__(self, return_range: Interval, return_limits: Interval) -> None:
        self.columns = [Column(RETURN, return_range, return_limits, False, RETURN)]
        self.criteria: list[Criterion] = []
        self._return_range = return_range

    def add_threshold(
        self,
        threshold: float,
        minimize: bool,
        std_bound: float | None,
        tolerance: float,
        has_baseline: bool,
        is_randomized: bool,
    ) -> None:
        if has_baseline:  # A positive margin always asks for an improvement.
            spec = Mean(
                f"{'saving' if minimize else 'gain'} over the baseline", at_least=threshold, std_bound=std_bound
            )
        elif minimize:
            spec = Mean("total cost", at_most=threshold, std_bound=std_bound)
        else:
            spec = Mean(at_least=threshold, std_bound=std_bound)
        sign = -1.0 if minimize else 1.0
        terms = [(0, sign), *[(BASELINE_COLUMN, -sign)] * has_baseline]
        ranges = [self._return_range] * len(terms)
        if is_randomized:
            worst, best = _sum_ranges([sign], [self.columns[0].limits])
            self._add_criterion(RandomizedCriterion, spec, terms, ranges, worst_return=worst, best_return=best)
        else:
            self._add_criterion(Criterion, spec, terms, ranges, tolerance=tolerance)

    def add_target(self, spec: TargetSpec) -> None:
        declared: Any = getattr(spec, "bounds", None)
        if isinstance(spec, Ratio):
            ranges = list(declared or (UNBOUNDED, (0.0, math.inf)))
            weights = [spec.sign, -spec.sign * spec.level]
            if spec.denominator == RETURN and declared is None and self._return_range[0] < 0:
                raise InputError(f"The denominator of {spec} must never be negative. Declare a range from 0 or above.")
        else:
            ranges = [(0.0, 1.0) if isinstance(spec, Probability) else declared or UNBOUNDED]
            weights = [spec.sign]
        terms = []
        for index, metric in enumerate(spec.metrics):
            if metric == RETURN:
                ranges[index] = intersect_ranges(ranges[index], self._return_range)
            terms.append((len(self.columns), float(weights[index])))
            bounds = ranges[index]
            self.columns.append(
                Column(metric, bounds, _widen_bounds(bounds), isinstance(spec, Probability), str(spec), index == 1)
            )
        if isinstance(spec, CVaR):
            self._add_criterion(TailCriterion, spec, terms, ranges, alpha=float(spec.alpha))
        else:
            self._add_criterion(SharpeCriterion if isinstance(spec, Sharpe) else Criterion, spec, terms, ranges)

    def _add_criterion(
        self,
        kind: type[Criterion],
        spec: TargetSpec,
        terms: list[tuple[int, float]],
        ranges: list[Interval],
        **fields: float,
    ) -> None:
        weights = [weight for _, weight in terms]
        level = 0.0 if isinstance(spec, Ratio) else spec.sign * spec.level
        low, high = _sum_ranges(weights, [self.columns[max(0, column)].limits for column, _ in terms])
        exact_low, exact_high = _sum_ranges(weights, ranges)
        std_bound = getattr(spec, "std_bound", None) or math.inf
        is_return = all(self.columns[max(0, column)].metric == RETURN for column, _ in terms)
        declaration = "return_range (or reward_range with a horizon)" if is_return else "bounds"
        remedy = f"Declare {declaration}{' or std_bound' * hasattr(spec, 'std_bound')}. Bounds are never guessed."
        if exact_low > exact_high:
            raise InputError(f"The bounds of {spec} exclude every return in the call's range. Correct one of them.")
        if isinstance(spec, Sharpe):
            if not math.isfinite(high - low) or high == low:
                raise InputError(f"The target {spec} needs finite bounds (low, high). {remedy}")
        elif exact_low >= level:
            low = exact_low
        elif low == -math.inf and std_bound == math.inf:
            raise InputError(f"The target {spec} needs {_describe_needed_ends(spec, terms)}. {remedy}")
        elif exact_high == level:
            raise InputError(
                f"The target {spec} is the best value that its bounds allow. No number of episodes can certify that "
                "every episode is perfect. Use a slightly easier level."
            )
        self.criteria.append(kind(spec, tuple(terms), level, low, high, std_bound, **fields))


def _describe_needed_ends(spec: TargetSpec, terms: list[tuple[int, float]]) -> str:
    if terms[-1][0] == BASELINE_COLUMN:
        return "both ends of the range to be finite"
    ends = [f"a finite {'low' if weight > 0 else 'high'} bound" for _, weight in terms]
    return "{} on its numerator, and {} on its denominator".format(*ends) if isinstance(spec, Ratio) else ends[0]


def _widen_bounds(bounds: Interval) -> Interval:
    low, high = widen_range(bounds, 0.0)
    return 0.0 if bounds[0] == 0 else low, high  # A denominator must stay nonnegative.


def _sum_ranges(weights: list[float], ranges: list[Interval]) -> Interval:
    pairs = [
        (weight, each if weight > 0 else each[::-1]) for weight, each in zip(weights, ranges, strict=True) if weight
    ]
    return sum(weight * each[0] for weight, each in pairs), sum(weight * each[1] for weight, each in pairs)
