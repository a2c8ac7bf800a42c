"""Kelly bets and verification costs from the mean and variance of a return. No verdict depends on these."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from goodpolicy.problem.target import Target


@dataclass(frozen=True)
class KellyConfig:
    """Limits on a bet. A fraction is the part of the wealth that the worst return would lose."""

    max_fraction: float = 0.995
    min_loss: float = 0.01  # Floor on the likely loss, relative to the worst loss.
    # A bet sized for the likely loss is at most `cap_intercept + cap_slope * fraction`, where `fraction` is the
    # bet sized for the worst loss.
    cap_intercept: float = 0.9
    cap_slope: float = 0.1


KELLY = KellyConfig()


@dataclass
class RunningMoments:
    """The count, the mean and the spread of a sample, by Welford's algorithm."""

    count: int = 0
    mean: float = 0.0
    squared_deviation_sum: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        deviation = value - self.mean
        self.mean += deviation / self.count
        self.squared_deviation_sum += deviation * (value - self.mean)


class ReturnMoments(NamedTuple):
    """Estimated moments of a policy's return."""

    mean: float
    variance: float
    likely_low: float = -math.inf  # The lower point of the two-point approximation, if above the worst return.

    @classmethod
    def from_range(cls, mean: float, variance: float, low: float, high: float) -> "ReturnMoments":
        """Build moments for returns in [low, high].

        The further `variance` is below the maximum that the range allows, the closer `likely_low` is to `mean`.
        """
        variance_deficit = (
            1 - variance / max_variance if (max_variance := (mean - low) * (high - mean)) > variance > 0 else 0.0
        )
        return cls(mean, variance, mean - math.sqrt(variance / variance_deficit) if variance_deficit > 0 else -math.inf)

    def shift_mean(self, standard_errors: float, sample_count: float) -> "ReturnMoments":
        """Return a copy with the mean moved by `standard_errors * sqrt(variance / sample_count)`."""
        mean = self.mean + standard_errors * math.sqrt(self.variance / sample_count)
        return ReturnMoments(mean, self.variance, self.likely_low)

    def compute_kelly_bet(self, threshold: float, worst_return: float) -> tuple[float, float]:
        """Compute the growth-optimal bet for a two-point distribution with these moments.

        Args:
            threshold: The mean return that the bet is against.
            worst_return: Lower end of the return range, below `threshold`.

        Returns:
            The bet λ, per unit of return, and the expected log growth per episode. Both are 0 if `mean <= threshold`.
        """
        if self.mean <= threshold:
            return 0.0, 0.0
        unit = threshold - worst_return
        advantage = (self.mean - threshold) / unit
        variance = self.variance / unit / unit
        fraction, growth = _solve_two_point_kelly(advantage, variance, 1.0, KELLY.max_fraction)
        if self.likely_low > worst_return:  # Bet more, but keep a reserve against the worst return.
            loss = max(KELLY.min_loss, (threshold - self.likely_low) / unit)
            fraction, growth = _solve_two_point_kelly(
                advantage, variance, loss, min(KELLY.max_fraction, KELLY.cap_intercept + KELLY.cap_slope * fraction)
            )
        return fraction / unit, growth

    def estimate_episodes(self, log_wealth: float, threshold: float, worst_return: float) -> float:
        """Estimate the episodes until a wealth of exp(`log_wealth`) reaches 1 under `compute_kelly_bet`, or ∞."""
        growth = self.compute_kelly_bet(threshold, worst_return)[1]
        return -log_wealth / growth if growth > 0 else math.inf

    def estimate_cost(self, target: Target) -> float:
        """Estimate the episodes that certifying a new candidate with these moments takes, or ∞."""
        return self.estimate_episodes(math.log(target.delta), target.threshold, target.return_limits[0])


def _solve_two_point_kelly(advantage: float, variance: float, loss: float, max_fraction: float) -> tuple[float, float]:
    """Return the Kelly fraction and log growth for a payoff of mean `advantage` whose lower point is −`loss`."""
    loss_probability = variance / ((advantage + loss) ** 2 + variance)
    gain = advantage + variance / (advantage + loss)
    fraction = min(max_fraction, advantage / (gain * loss))
    return fraction, loss_probability * math.log1p(-fraction * loss) + (1 - loss_probability) * math.log1p(
        fraction * gain
    )
