"""Each target as a score, whose mean is at most 0 for a policy that violates it. See docs/guarantees.md."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.targets import Ratio, TargetSpec


@dataclass(frozen=True)
class Criterion:
    """Requires that the mean of a quantity is at least `level`. The quantity is a weighted sum of an episode's values.

    Attributes:
        spec: As the user stated it.
        terms: The column and the weight of each summand.
        low: The least quantity, or −∞.
        high: The greatest, or ∞.
        std_bound: A bound on its standard deviation, or ∞.
        tolerance: The margin over `level` that "misses" rules out.
        prior_level: The level that a mixture's weights are chosen for, if not `level`. Its wealth falls as the level
            rises only while they stay the same.
    """

    spec: TargetSpec
    terms: tuple[tuple[int, float], ...]
    level: float
    low: float
    high: float
    std_bound: float = math.inf
    tolerance: float = 0.0
    prior_level: float | None = None
    is_linear = True

    @property
    def is_always_met(self) -> bool:
        return self.low >= self.level

    @property
    def is_never_met(self) -> bool:
        return self.high < self.level

    def compute_quantities(self, values: Floats) -> Floats:
        """Map `values`, shape (..., columns), to shape (...). A missing value gives NaN."""
        return np.asarray(sum(weight * values[..., column] for column, weight in self.terms))

    def compute_scores(self, quantities: Any, location: Any, scale: Any) -> Any:
        """Return the scores, which are concave in `quantities`. Any `location`, and any `scale` above 0, is valid."""
        return quantities - self.level + 0 * location

    def compute_max_loss(self, location: Any, scale: Any) -> Any:
        """Return b, where −b is the lowest score."""
        return -self.compute_scores(self.low, location, scale)

    def fit_score(self, quantities: Floats) -> tuple[float, float]:
        """Return the location and the scale at which the mean score of `quantities` is highest."""
        return 0.0, 1.0

    def fit_search_score(self, quantities: Floats) -> tuple[float, float]:
        """Like `fit_score`, but among the scores that a policy which meets the target could have."""
        return self.fit_score(quantities)

    def estimate_statistic(self, values: Floats) -> float:
        """Return the sample's counterpart of what `spec` limits, in the user's units. No row may be missing."""
        if isinstance(self.spec, Ratio):
            numerator, denominator = (float(values[:, column].sum()) for column, _ in self.terms)
            return numerator / denominator if denominator else math.nan
        return self.spec.sign * self._estimate_internal(self.compute_quantities(values)) + 0.0

    def is_met_by(self, quantities: Floats) -> bool:
        """Return whether the sample itself exceeds the level by the tolerance, or has no observed quantity."""
        observed = quantities[~np.isnan(quantities)]
        return not len(observed) or self.compute_scores(observed, *self.fit_score(observed)).mean() > self.tolerance

    def mirror(self) -> "Criterion":
        """Return the opposite requirement on the mean, with the tolerance."""
        terms = tuple((column, -weight) for column, weight in self.terms)
        level = min(self.level + self.tolerance, self.high)
        return Criterion(self.spec, terms, -level, -self.high, -self.low, self.std_bound, prior_level=-self.level)

    def with_level(self, level: float) -> "Criterion":
        return dataclasses.replace(
            self, level=level, tolerance=0.0, prior_level=self.level if self.prior_level is None else self.prior_level
        )

    def _estimate_internal(self, quantities: Floats) -> float:
        return float(quantities.mean())


@dataclass(frozen=True)
class RandomizedCriterion(Criterion):
    """A margin over concurrent controls. The quantity is 2(X − c) in the candidate's arm, and −2(X − c) in the other.

    The location c predicts the return X, and is fixed before a fair coin selects the arm.

    Attributes:
        worst_return: The least X, in internal units.
        best_return: The greatest.
    """

    worst_return: float = 0.0
    best_return: float = 0.0

    def compute_contrasts(self, returns: Floats, is_control: Any, location: Any) -> Floats:
        """Return the quantities. A missing return, NaN, counts as the one that is worst for the candidate."""
        imputed = np.where(is_control, self.best_return, self.worst_return)
        return np.asarray(np.where(is_control, -2.0, 2.0) * (np.where(np.isnan(returns), imputed, returns) - location))

    def compute_max_loss(self, location: Any, scale: Any) -> Any:
        return self.level + 2 * np.maximum(location - self.worst_return, self.best_return - location)


@dataclass(frozen=True)
class TailCriterion(Criterion):
    """CVaR: the score is ν − max(ν − X, 0)/α − level, where ν is the location."""

    alpha: float = 1.0
    is_linear = False

    def compute_scores(self, quantities: Any, location: Any, scale: Any) -> Any:
        return location - np.maximum(location - quantities, 0) / self.alpha - self.level

    def fit_score(self, quantities: Floats) -> tuple[float, float]:
        return float(np.quantile(quantities, self.alpha, method="inverted_cdf")), 1.0

    def fit_search_score(self, quantities: Floats) -> tuple[float, float]:
        return max(self.fit_score(quantities)[0], self.level + 0.1 * float(quantities.std())), 1.0

    def _estimate_internal(self, quantities: Floats) -> float:
        return self.level + float(self.compute_scores(quantities, *self.fit_score(quantities)).mean())


@dataclass(frozen=True)
class SharpeCriterion(Criterion):
    """The score is X − level · ((X − c)²/s + s)/2, where c is the location and s the scale."""

    is_linear = False

    @property
    def is_always_met(self) -> bool:
        return False

    @property
    def is_never_met(self) -> bool:
        return self.high < 0

    def compute_scores(self, quantities: Any, location: Any, scale: Any) -> Any:
        return quantities - self.level * ((quantities - location) ** 2 / scale + scale) / 2

    def compute_max_loss(self, location: Any, scale: Any) -> Any:
        lowest = np.minimum(*(self.compute_scores(end, location, scale) for end in (self.low, self.high)))
        return np.maximum(-lowest, 1e-9 * (self.high - self.low))

    def fit_score(self, quantities: Floats) -> tuple[float, float]:
        return float(quantities.mean()), max(float(quantities.std()), 1e-3 * (self.high - self.low))

    def fit_search_score(self, quantities: Floats) -> tuple[float, float]:
        location, scale = self.fit_score(quantities)
        return location, min(scale, location / self.level) if location > 0 < self.level else scale

    def _estimate_internal(self, quantities: Floats) -> float:
        return float(quantities.mean() / quantities.std(ddof=1)) if np.ptp(quantities) else math.nan
