"""The threshold, the error rate and the declared ranges."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from goodpolicy.core import limits
from goodpolicy.core.validation import (
    UNBOUNDED,
    Interval,
    intersect_ranges,
    validate_delta,
    validate_finite,
    validate_flag,
    validate_horizon,
    validate_range,
    widen_range,
)
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria import Criterion
from goodpolicy.problem.criteria_builder import CriteriaBuilder, is_return_needed, validate_targets
from goodpolicy.problem.direction import Direction
from goodpolicy.problem.metrics import Column
from goodpolicy.problem.targets import TargetSpec, validate_std_bound

FLOAT64_TOLERANCE = 4e-16  # Relative, for each addition.


@dataclass(frozen=True)
class Target:
    """What a verdict is about, in internal units: under `minimize`, thresholds and ranges are already negated.

    Attributes:
        threshold: The expected return that a policy must reach, or its margin over a baseline. −∞ if there is none.
        delta: The maximum probability of a wrong verdict.
        horizon: Steps in an episode, or `None` if episodes run until they end.
        reward_range: Bounds on one reward. They may be infinite.
        return_range: Bounds on the sum of an episode's rewards. They are finite unless there are `criteria`.
        minimize: Whether the user's rewards are costs.
        tolerance: The margin over `threshold` that "none" and "misses" rule out.
        targets: The further targets.
        std_bound: A bound on the standard deviation of what `threshold` limits.
        has_baseline: Whether `threshold` is a margin over a baseline policy.
        is_randomized: Whether each subject gets either the candidate or the baseline. Otherwise a trial runs both.
    """

    threshold: float
    delta: float
    horizon: int | None
    reward_range: Interval
    return_range: Interval
    minimize: bool = False
    tolerance: float = 0.0
    targets: tuple[TargetSpec, ...] = ()
    std_bound: float | None = None
    has_baseline: bool = False
    is_randomized: bool = False

    @property
    def is_paired(self) -> bool:
        """Whether each verifying episode is followed by one of the baseline, on the same seed."""
        return self.has_baseline and not self.is_randomized

    @property
    def has_threshold(self) -> bool:
        return self.threshold > -math.inf

    @property
    def user_threshold(self) -> float | None:
        """The argument `threshold`."""
        return self.outcome_direction.to_user(self.threshold) if self.has_threshold else None

    @property
    def uses_return(self) -> bool:
        """Whether any target does. If not, a simulation or a file need not have one."""
        return is_return_needed(self.user_threshold, self.targets)

    @property
    def outcome_direction(self) -> Direction:
        """Converts what `threshold` limits. A margin over a baseline is an improvement, also under `minimize`."""
        return Direction(self.minimize and not self.has_baseline)

    @property
    def outcome_range(self) -> Interval:
        low, high = self.return_range
        return (low - high, high - low) if self.has_baseline else (low, high)

    @cached_property
    def criteria(self) -> tuple[Criterion, ...]:
        """The threshold and the further targets. It is empty for just a threshold on a bounded return."""
        is_bounded = all(map(math.isfinite, self.return_range))
        is_plain = is_bounded and not self.targets and self.std_bound is None and not self.has_baseline
        return () if is_plain else tuple(self._builder.criteria)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The values of an episode that `criteria` read."""
        return tuple(self._builder.columns) if self.criteria else ()

    @cached_property
    def _builder(self) -> CriteriaBuilder:
        builder = CriteriaBuilder(*map(self.direction.range_to_user, (self.return_range, self.return_limits)))
        if self.user_threshold is not None:
            builder.add_threshold(
                self.user_threshold,
                self.minimize,
                self.std_bound,
                self.tolerance,
                self.has_baseline,
                self.is_randomized,
            )
        for spec in self.targets:
            builder.add_target(spec)
        return builder

    @cached_property
    def direction(self) -> Direction:
        return Direction(self.minimize)

    @cached_property
    def rounding_tolerance(self) -> float:
        """The maximum rounding error of a sum of rewards. Both verdicts must clear it."""
        magnitude = max((abs(end) for end in self.return_range if math.isfinite(end)), default=0.0)
        return FLOAT64_TOLERANCE * ((self.horizon or 1) + 8) * magnitude

    @cached_property
    def verification_threshold(self) -> float:
        """The expected return that "found" and "meets" show to be exceeded."""
        return self.threshold + self.rounding_tolerance

    @property
    def refutation_threshold(self) -> float:
        """The expected return that "none" and "misses" rule out."""
        return self.threshold + self.tolerance

    @cached_property
    def reward_limits(self) -> Interval:
        """`reward_range`, widened for rounding."""
        return widen_range(self.reward_range, 0.0)

    @cached_property
    def return_limits(self) -> Interval:
        """`return_range`, widened for rounding. Episodes are validated against it, and all bounds use it."""
        return widen_range(self.return_range, self.rounding_tolerance)

    @property
    def is_always_met(self) -> bool:
        if self.criteria:
            return all(criterion.is_always_met for criterion in self.criteria)
        return self.threshold <= self.return_range[0]

    @property
    def is_trivial(self) -> bool:
        """Whether the ranges alone decide the verdict."""
        if self.criteria:
            return self.is_always_met or any(criterion.is_never_met for criterion in self.criteria)
        return self.is_always_met or self.threshold > self.return_range[1] + self.rounding_tolerance

    def compute_outcomes(self, values: Floats) -> Floats:
        """Return what `threshold` limits, or else the return, in internal units, from rows of `columns`."""
        if self.has_threshold:
            return self.criteria[0].compute_quantities(values)
        return self.direction.to_internal(values[..., 0] + (0.0 if self.uses_return else math.nan))

    def compute_return(self, rewards: Sequence[float]) -> float:
        """Validate an episode's rewards against both ranges, and sum them.

        Args:
            rewards: One for each step, in the user's units.

        Returns:
            The return in internal units.

        Raises:
            EpisodeError: If a reward or their sum is outside its range, or is not finite.
        """
        low, high = self.direction.range_to_user(self.reward_limits)
        total = math.fsum(rewards) if math.isfinite(sum(rewards)) else math.nan
        if math.isnan(total) or (self.reward_range != UNBOUNDED and not low <= min(rewards) <= max(rewards) <= high):
            for step, reward in enumerate(rewards):
                subject = f"The reward at step {step}"
                if not math.isfinite(reward):
                    raise EpisodeError(f"{subject} is {reward}. Rewards must be finite numbers.", step)
                if not low <= reward <= high:
                    raise EpisodeError(self.format_range_error(subject, reward, "reward_range"), step)
        internal_total = self.direction.to_internal(total)
        if not self.return_limits[0] <= internal_total <= self.return_limits[1] or abs(total) > limits.MAX_RETURN:
            subject = f"The return after step {len(rewards) - 1}"
            raise EpisodeError(self.format_range_error(subject, total, "return_range"))
        return internal_total

    def format_range_error(self, subject: str, value: float, range_name: str) -> str:
        """Describe a `value`, in the user's units, that is outside the range called `range_name`."""
        low, high = self.direction.range_to_user(getattr(self, range_name))
        return (
            f"{subject} is {value:.10g}, outside {range_name} ({low:.10g}, {high:.10g}). "
            "Correct the value, or declare a range that always holds: values are never clipped."
        )


def convert_threshold(threshold: float | None, direction: Direction, has_baseline: bool) -> float:
    """Invert `Target.user_threshold`."""
    if threshold is None:
        return -math.inf
    return threshold if has_baseline else direction.to_internal(threshold)


def declare_target(
    *,
    threshold: float | None,
    delta: float = 0.05,
    horizon: int | None,
    reward_range: Sequence[float] | None = None,
    return_range: Sequence[float] | None = None,
    minimize: bool = False,
    tolerance: float = 0.0,
    targets: Any = None,
    std_bound: float | None = None,
    has_baseline: bool = False,
    is_randomized: bool = False,
    implied_return_range: Interval = UNBOUNDED,
) -> Target:
    """Validate the caller's arguments, which are in the user's units and are documented in `find`.

    Args:
        implied_return_range: The returns that a known reward table allows.
    """
    specs = validate_targets(targets)
    if threshold is None and (not specs or has_baseline or std_bound is not None or tolerance):
        raise InputError(
            "Pass threshold. It may be omitted beside targets, unless baseline, std_bound or tolerance refer to it."
        )
    if is_randomized and std_bound is not None:
        raise InputError("A study with a baseline needs both ends of return_range, and takes no std_bound. Omit it.")
    direction = Direction(validate_flag(minimize, "minimize"))
    if threshold is not None:
        threshold = validate_finite(threshold, "threshold")
    if (delta := validate_delta(delta)) > 0.5:
        message = f"delta={delta:g} allows most verdicts to be wrong. For {delta:.0%} confidence, pass {1 - delta:g}."
        warnings.warn(message, stacklevel=2)
    tolerance = validate_finite(tolerance, "tolerance")
    if tolerance < 0:
        raise InputError(f"tolerance must be 0 or more, not {tolerance:g}.")
    min_reward, max_reward = validate_range(reward_range, "reward_range")
    return_bounds = validate_range(return_range, "return_range")
    if horizon is not None:
        horizon = validate_horizon(horizon)
        reachable = (min(min_reward, horizon * min_reward), max(max_reward, horizon * max_reward))
        return_bounds = intersect_ranges(return_bounds, reachable)
    low, high = intersect_ranges(return_bounds, implied_return_range)
    if low > high:
        raise InputError("No episode fits both return_range and the rewards. Correct one of them.")
    is_undeclared = (low, high) == UNBOUNDED and std_bound is None and threshold is not None
    if is_undeclared or any(limits.MAX_RETURN < abs(end) < math.inf for end in (low, high)) or math.inf in (low, -high):
        raise InputError(
            f"Returns need finite bounds, within ±{limits.MAX_RETURN:g}. Declare return_range=(low, high) for an "
            "episode's sum, or reward_range=(low, high) for one reward, with a horizon, or else std_bound. Ranges are "
            "never guessed."
        )
    target = Target(
        threshold=convert_threshold(threshold, direction, has_baseline),
        delta=delta,
        horizon=horizon,
        reward_range=direction.range_to_internal((min_reward, max_reward)),
        return_range=direction.range_to_internal((low, high)),
        minimize=direction.minimize,
        tolerance=tolerance,
        targets=specs,
        std_bound=validate_std_bound(std_bound),
        has_baseline=has_baseline,
        is_randomized=is_randomized,
    )
    if target.criteria:
        return target
    if not target.is_always_met and abs(target.threshold - target.return_range[1]) <= 2 * target.rounding_tolerance:
        raise InputError(
            f"The threshold {threshold:.10g} is the best return that the range allows. No number of episodes "
            "can certify that every episode is perfect. Use a slightly easier threshold."
        )
    return target
