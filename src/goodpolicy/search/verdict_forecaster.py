"""Tells a search that is near a verdict from one that is near the threshold, and from one that has stalled."""

from typing import NamedTuple

from goodpolicy.methods.report import Forecast
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.target import Target
from goodpolicy.refutation.tabular import TabularRefuter
from goodpolicy.search.config import FORECAST
from goodpolicy.search.forecast import (
    add_tolerance_advice,
    forecast_refutation,
    forecast_verification,
    is_bound_near_range_end,
)

INCOMPLETE_EXPLORATION_ADVICE = (
    "No policy so far reaches the threshold, but the episodes leave room for one, so there is no forecast. Logs or an "
    "initial_policy would guide the search."
)


class VerdictForecaster(NamedTuple):
    """Forecasts from the best candidate of a search with a plain threshold.

    Attributes:
        sample_count: The episodes that would give the mean of `moments` its standard error.
        log_wealth: The candidate's wealth, or the stake that it would get.
        optimistic_value: The best expected return that the learner finds plausible.
        refuter: `None` if "none" is not available.
    """

    target: Target
    moments: ReturnMoments
    sample_count: float
    log_wealth: float
    optimistic_value: float
    refuter: TabularRefuter | None

    def compute_forecast(self, lowest_return: float) -> Forecast:
        """A gap within its own noise could be any factor smaller, so it gives no forecast."""
        target = self.target
        refuter = self.refuter
        forecast = Forecast()
        if self._shift_mean(-FORECAST.min_gap_z).mean > target.verification_threshold:
            forecast = forecast_verification(target, self.moments, self.log_wealth, lowest_return)
        elif (
            refuter is not None
            and self.moments.mean <= target.verification_threshold
            and self._is_exploration_incomplete(refuter)
        ):
            return Forecast(
                advice=INCOMPLETE_EXPLORATION_ADVICE if self.sample_count >= FORECAST.min_near_threshold_count else None
            )
        elif refuter is not None and self._shift_mean(FORECAST.min_gap_z).mean < target.refutation_threshold:
            forecast = forecast_refutation(refuter, self.moments.mean)
        if refuter is None:  # A tolerance only helps "none".
            return forecast
        return add_tolerance_advice(forecast, target, self.moments, int(self.sample_count))

    def estimate_min_episodes(self) -> float:
        """Return the episodes to the nearer verdict if the estimate errs in its favour, or 0 if that is unknown."""
        target = self.target
        if self.refuter is None or self._is_exploration_incomplete(self.refuter):
            return 0.0
        found_cost = self._shift_mean(FORECAST.favourable_z).estimate_episodes(
            self.log_wealth, target.verification_threshold, target.return_limits[0]
        )
        best_value = self._shift_mean(-FORECAST.favourable_z).mean
        if best_value >= target.refutation_threshold:
            return found_cost
        return min(found_cost, forecast_refutation(self.refuter, best_value).remaining or 0.0)

    def _shift_mean(self, standard_errors: float) -> ReturnMoments:
        return self.moments.shift_mean(standard_errors, self.sample_count)

    def _is_exploration_incomplete(self, refuter: TabularRefuter) -> bool:
        """Whether the learner and the bound both leave room for a good policy, far above the candidate."""
        threshold = self.target.refutation_threshold
        favourable_mean = self._shift_mean(FORECAST.favourable_z).mean
        return is_bound_near_range_end(refuter) and self.optimistic_value > max(threshold, favourable_mean)
