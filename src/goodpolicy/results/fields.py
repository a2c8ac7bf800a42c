"""The data of each kind of result. Every number is in the user's units, so under `minimize` they are costs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from goodpolicy.core.provenance import Provenance
from goodpolicy.core.validation import Interval
from goodpolicy.kernels.jit import Floats
from goodpolicy.methods.report import HistoryPoint, Phase, Report, TargetResult, Verdict
from goodpolicy.problem.criteria import Criterion
from goodpolicy.problem.target import Target
from goodpolicy.serialization.problems import decode_target
from goodpolicy.verification.interval import compute_confidence_interval
from goodpolicy.verification.score_tests import compute_lower_bound


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResultFields:
    """What every result has.

    Attributes:
        episodes: Those spent in this call and in the calls that it resumed.
        stopped_by: "verdict", "range", or the reason for "undecided".
        estimate: A point estimate of the candidate's expected return.
        remaining: While undecided, a rough forecast of the episodes still needed.
        advice: While undecided, the declaration that would save most.
        settings: What was asked and declared.
        checkpoint: What `resume` needs, or `None` if the run cannot continue.
        targets: With `targets`, `baseline`, `std_bound` or a one-sided range, what is known about each target. The
            threshold comes first.
        provenance: The policy, the environment and the versions that the result is about. It is `None` in a file of
            format 3 or earlier.
    """

    verdict: Verdict
    episodes: int
    stopped_by: str
    estimate: float | None
    remaining: int | None
    advice: str | None
    settings: dict[str, Any]
    checkpoint: dict[str, Any] | None
    targets: tuple[TargetResult, ...] = ()
    provenance: Provenance | None = None

    @property
    def threshold(self) -> Any:
        """A float, or `None` if there are only `targets`."""
        return self.target.user_threshold

    @property
    def delta(self) -> float:
        return float(self.settings["delta"])

    @cached_property
    def target(self) -> Target:
        return decode_target(self.settings)

    def __bool__(self) -> NoReturn:
        raise TypeError('A result is neither true nor false. Compare its verdict, as in result.verdict == "found".')


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FindFields(ResultFields):
    """What `find`, `choose` and studies add.

    Attributes:
        candidate: The best policy so far.
        policy_bound: The expected return that the candidate is shown to reach.
        optimum_bound: No policy is better than this.
        history: The bounds and the estimate at growing intervals.
        withheld: Why "none" cannot be returned.
        phases: BEE-GPI's phases.
        candidate_parameters: The candidate's parameters, in a search over those.
    """

    candidate: Any | None
    policy_bound: float
    optimum_bound: float
    history: tuple[HistoryPoint, ...]
    withheld: str | None = None
    phases: tuple[Phase, ...] = ()
    candidate_parameters: dict[str, Any] | None = None

    @property
    def policy(self) -> Any | None:
        """The certified policy."""
        return self.candidate if self.verdict is Verdict.FOUND else None

    @property
    def parameters(self) -> dict[str, Any] | None:
        """The certified parameters."""
        return self.candidate_parameters if self.verdict is Verdict.FOUND else None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChooseFields(FindFields):
    """What `choose` adds.

    Attributes:
        index: The certified policy's index among those given.
        episodes_by_policy: The episodes spent on each.
    """

    index: int | None
    episodes_by_policy: tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CheckFields(ResultFields):
    """What `check` and `check_returns` add.

    Attributes:
        returns: In launch order. A lost one is NaN, and so are all if no target uses them. With a baseline, the gain
            over it in each pair.
        ambiguous_count: The leading `returns` that a resumed `check_returns` may have been given twice. The verdict
            and `interval` hold both with them and without.
    """

    returns: Floats
    ambiguous_count: int = 0

    @cached_property
    def interval(self) -> Interval:
        """Holds the expected return with probability at least 1 − δ, whenever the run was stopped."""
        points = [self._compute_point(self.returns[start:]) for start in {0, self.ambiguous_count}]
        ends = [end for point in points for end in (point.policy_bound, point.optimum_bound)]
        return min(ends), max(ends)

    @cached_property
    def history(self) -> tuple[HistoryPoint, ...]:
        """The ends of the interval, and the mean, after growing prefixes of `returns`."""
        points = [self._compute_point(self.returns[:0])]
        while points[-1].episodes < len(self.returns):
            points.append(self._compute_point(self.returns[: points[-1].next_due_count]))
        return tuple(points)

    def _compute_point(self, user_returns: Floats) -> HistoryPoint:
        target = self.target
        returns = target.outcome_direction.to_internal(user_returns)
        if not target.criteria:
            interval = compute_confidence_interval(returns, target.return_limits, target.delta)
        else:
            criterion = target.criteria[0]
            if not target.has_threshold:
                criterion = Criterion(criterion.spec, (), 0.0, *target.return_limits)
            log_delta = math.log(target.delta / 2)
            upper_bound = -compute_lower_bound(criterion.mirror(), -returns, log_delta)
            interval = compute_lower_bound(criterion, returns, log_delta), upper_bound
        observed = returns[~np.isnan(returns)]
        estimate = float(observed.mean()) if len(observed) else None
        return Report(None, estimate, *interval).to_history_point(len(returns), target)
