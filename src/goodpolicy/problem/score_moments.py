"""The episodes that several targets take, from the moments of their scores. No verdict depends on these."""

import math
from typing import NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria import Criterion, SharpeCriterion
from goodpolicy.problem.moments import ReturnMoments

MAX_STD_BET = 2.0  # λσ, beyond which Catoni's factor gains little.
NOISE_MARGIN = 1.8  # A mean that is small beside its noise is also hard to estimate, and to bet on.
SCALE_FACTORS = 1.0, 1.4, 2.0  # A larger scale lowers the Sharpe score's mean, but also its worst loss.


class ScoreMoments(NamedTuple):
    """One criterion's score under one policy.

    Attributes:
        sample_count: The episodes that would give `mean` its standard error.
        max_loss: b, where −b is the lowest score.
    """

    mean: float
    variance: float
    sample_count: float
    max_loss: float
    std_bound: float

    @classmethod
    def from_sample(cls, criterion: Criterion, quantities: Floats) -> "ScoreMoments":
        """Add one pseudo-observation at the level, which keeps the variance positive."""
        spread = compute_spread(criterion, quantities)
        location, scale = criterion.fit_score(quantities) if len(quantities) else (criterion.level, spread)
        options = []
        for factor in SCALE_FACTORS if isinstance(criterion, SharpeCriterion) else (1.0,):
            scores = criterion.compute_scores(quantities, location, factor * scale)
            count = len(scores) + 1
            mean = float(scores.sum()) / count
            variance = (float(np.square(scores - mean).sum()) + spread**2) / count
            max_loss = float(criterion.compute_max_loss(location, factor * scale))
            options.append(cls(mean, variance, count, max_loss, criterion.std_bound))
        return max(options, key=lambda option: option.compute_growth())

    @property
    def margin(self) -> float:
        """The mean in standard deviations."""
        return self.mean / math.sqrt(self.variance)

    def shift_mean(self, standard_errors: float) -> "ScoreMoments":
        return self._replace(mean=self.mean + standard_errors * math.sqrt(self.variance / self.sample_count))

    def compute_growth(self) -> float:
        """Estimate the log growth of the wealth for each trial, under the better kind of bet."""
        if self.mean <= 0:
            return 0.0
        if self.max_loss <= 0:
            return math.inf
        gap = min(self.mean / self.std_bound, MAX_STD_BET)
        growth = math.log1p(gap * gap) / 2
        if self.max_loss < math.inf:
            moments = ReturnMoments(self.mean, self.variance, -3 * math.sqrt(self.variance))
            growth = max(growth, moments.compute_kelly_bet(0.0, -self.max_loss)[1])
        return growth

    def compute_required_mean(self, growth: float) -> float:
        """Approximately invert `compute_growth`."""
        by_range = max(self.max_loss * growth, NOISE_MARGIN * math.sqrt(2 * self.variance * growth))
        return max(0.0, min(by_range, self.std_bound * math.sqrt(2 * growth)))


class JointMoments(NamedTuple):
    """Has the interface of `ReturnMoments`, for a return that is the least margin of the targets not yet shown.

    Attributes:
        log_wealths: Of each target, relative to the lowest. A target that is shown has ∞.
        episodes_per_trial: 2 with a baseline.
    """

    parts: tuple[ScoreMoments, ...]
    log_wealths: tuple[float, ...]
    episodes_per_trial: int

    @property
    def mean(self) -> float:
        pairs = zip(self.parts, self.log_wealths, strict=True)
        return min((part.margin for part, log_wealth in pairs if log_wealth < math.inf), default=math.inf)

    @property
    def variance(self) -> float:
        return 1.0

    @property
    def sample_count(self) -> float:
        return min(part.sample_count for part in self.parts)

    def shift_mean(self, standard_errors: float, sample_count: float = 0) -> "JointMoments":
        return self._replace(parts=tuple(part.shift_mean(standard_errors) for part in self.parts))

    def estimate_target_episodes(self, log_wealth: float) -> list[float]:
        """Return the episodes that each target still takes, if the lowest wealth is exp(`log_wealth`)."""
        costs = []
        for part, lead in zip(self.parts, self.log_wealths, strict=True):
            growth = part.compute_growth()
            distance = 0.0 if lead == math.inf else max(0.0, -log_wealth - lead)
            costs.append(self.episodes_per_trial * distance / growth if growth else math.inf if distance else 0.0)
        return costs

    def estimate_episodes(self, log_wealth: float, threshold: float = 0, worst_return: float = 0) -> float:
        return max(self.estimate_target_episodes(log_wealth))


def compute_spread(criterion: Criterion, quantities: Floats) -> float:
    """Return a rough, positive standard deviation of the score."""
    if len(quantities) > 1 and np.ptp(quantities):
        deviation = float(criterion.compute_scores(quantities, *criterion.fit_score(quantities)).std())
        return min(deviation or float(quantities.std()), criterion.std_bound)
    width = math.sqrt(abs(criterion.level - criterion.low) * abs(criterion.high - criterion.level))
    scales = criterion.std_bound, width, abs(criterion.level - criterion.low)
    return next((scale for scale in scales if 0 < scale < math.inf), 1.0)
