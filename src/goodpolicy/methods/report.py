"""What a method reports about a run."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from goodpolicy.problem.target import Target
from goodpolicy.problem.targets import TargetSpec

HISTORY_GROWTH_DIVISOR = 6  # Consecutive history points are a sixth of the episodes apart.


class Verdict(StrEnum):
    FOUND = "found"
    NONE = "none"
    MEETS = "meets"
    MISSES = "misses"
    UNDECIDED = "undecided"

    def __repr__(self) -> str:
        return repr(self.value)


class Phase(NamedTuple):
    """One phase of BEE-GPI, with its episode counts."""

    number: int
    oracle: str  # "policy", "none", "not completed", or "running".
    exploring: int
    verifying: int


class HistoryPoint(NamedTuple):
    """The bounds and the estimate after some episodes, in the user's units."""

    episodes: int
    policy_bound: float
    estimate: float | None
    optimum_bound: float

    @property
    def next_due_count(self) -> int:
        """The episode count of the next point, so that a history grows logarithmically."""
        return self.episodes + 1 + self.episodes // HISTORY_GROWTH_DIVISOR


class Forecast(NamedTuple):
    """An estimate of what an undecided run still needs. It carries no guarantee.

    Attributes:
        remaining: The episodes until a verdict.
        option: The name of the declaration that would save most, if it is true.
        advice: A sentence about `option`.
    """

    remaining: int | None = None
    option: str | None = None
    advice: str | None = None


class TargetResult(NamedTuple):
    """What is known about one target, for the certified or best policy.

    Attributes:
        target: As it was stated. The threshold is a `Mean`.
        estimate: Of the statistic that it limits, in the user's units.
        is_shown: Whether its evidence has reached the level for a certificate. It is certified only with all others.
        is_missed: Whether it is shown to be violated.
        evidence: The share of the evidence for a certificate that it has, in logs: 0 at the start and 1 when shown.
        history: The trial count and the estimate, at growing intervals.
    """

    target: TargetSpec
    estimate: float | None = None
    is_shown: bool = False
    is_missed: bool = False
    evidence: float = 0.0
    history: tuple[tuple[int, float], ...] = ()


@dataclass(frozen=True)
class Report:
    """What a method knows, in internal units: costs are negated. Every field is optional.

    Attributes:
        candidate: The best policy so far. After "found", the certified one.
        estimate: A point estimate of the candidate's expected return.
        policy_bound: A lower bound on it.
        optimum_bound: An upper bound on the expected return of every policy.
        withheld: Why "none" cannot be returned.
        phases: BEE-GPI's phases.
        targets: One for each of the target's criteria.
    """

    candidate: Any = None
    estimate: float | None = None
    policy_bound: float = -math.inf
    optimum_bound: float = math.inf
    withheld: str | None = None
    phases: tuple[Phase, ...] = ()
    targets: tuple[TargetResult, ...] = ()

    def to_history_point(self, episode_count: int, target: Target) -> HistoryPoint:
        """Clip the values to the return range, and convert them to the user's units."""
        low, high = target.outcome_range

        def convert_value(value: float) -> float:
            return target.outcome_direction.to_user(min(max(float(value), low), high))

        estimate = None if self.estimate is None else convert_value(self.estimate)
        return HistoryPoint(
            episode_count, convert_value(self.policy_bound), estimate, convert_value(self.optimum_bound)
        )


CONTRADICTION_STOP_REASON = "contradiction"
FUTILITY_STOP_REASON = "futility"

# The reason to stop, and the reports, of a run whose "none" lacks only the declaration of Markov states.
MARKOV_STOP_REASON = "markov"
MARKOV_WITHHELD = "it holds only for Markov states, which were not declared"
MARKOV_FORECAST = Forecast(
    option="markov",
    advice=(
        'If each observation holds everything that the future depends on, declare markov: the verdict is then "none", '
        "with no further episodes. Otherwise a good policy may exist, so add the missing history to the observation."
    ),
)
