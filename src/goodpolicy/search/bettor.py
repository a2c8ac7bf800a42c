"""Chooses the bets on one criterion from a policy's earlier episodes. Any choice is valid."""

import math

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria import Criterion
from goodpolicy.problem.moments import RunningMoments
from goodpolicy.search.config import BETTOR
from goodpolicy.verification.bets import LOCATION, NO_BET, SCALE, SIZE, USES_STD, compute_log_factors
from goodpolicy.verification.mixture import MIXTURE_PRIOR
from goodpolicy.verification.score_tests import build_menu


class Bettor:
    """Bets the posterior mean of the menu's sizes, which for one score is the same as their mixture.

    A mixture learns its best bet only as fast as its wealth grows. Where the noise is far below the declared range or
    `std_bound`, the sample itself shows that bet much sooner.
    """

    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        self._moments = RunningMoments()
        self._lowest = math.inf
        if not criterion.is_always_met:
            self._menu = build_menu(criterion)
            self._log_wealths = np.zeros(len(self._menu.bets))
            self._range_count = int(np.count_nonzero(self._menu.bets[:, USES_STD] == 0))

    def add_quantity(self, quantity: float) -> None:
        if not math.isnan(quantity) and not self._criterion.is_always_met:
            self._log_wealths += compute_log_factors(self._criterion, self._menu.bets, quantity)
            self._moments.add(quantity)
            self._lowest = min(self._lowest, quantity)

    def compute_bet(self) -> tuple[float, ...]:
        criterion = self._criterion
        if criterion.is_always_met or (not criterion.is_linear and self._moments.count < BETTOR.min_score_count):
            return NO_BET
        count = self._range_count
        log_weights = self._menu.log_weights + self._log_wealths
        if count < len(log_weights) and (
            not count or np.logaddexp.reduce(log_weights[count:]) > np.logaddexp.reduce(log_weights[:count])
        ):
            return self._compute_std_bet()
        block_size = len(MIXTURE_PRIOR.fractions)
        start = block_size * int(np.logaddexp.reduce(log_weights[:count].reshape(-1, block_size), axis=1).argmax())
        bets = self._menu.bets[start : start + block_size]
        size = _compute_weighted_mean(bets[:, SIZE], log_weights[start : start + block_size])
        location, scale = float(bets[0, LOCATION]), float(bets[0, SCALE])
        max_loss = float(criterion.compute_max_loss(location, scale))
        # If even the largest bet gains nearly in proportion to its size, the range limits the bet, not the noise.
        largest_gain, moderate_gain = self._log_wealths[start + np.array([0, 3])] / bets[[0, 3], SIZE]
        is_range_limited = (
            self._moments.count >= BETTOR.min_sample_count
            and self._moments.squared_deviation_sum > 0
            and largest_gain > BETTOR.min_linearity * moderate_gain > 0
            and criterion.compute_scores(self._lowest, location, scale) > -BETTOR.max_observed_loss * max_loss
        )
        return max(size, is_range_limited * BETTOR.range_limited_fraction / max_loss), 0.0, location, scale

    def _compute_std_bet(self) -> tuple[float, ...]:
        rows = slice(self._range_count, None)
        moments = self._moments
        precision = 1.0
        if moments.count >= BETTOR.min_sample_count:
            variance = self._criterion.std_bound**2
            precision = max(1.0, moments.count * variance / (moments.squared_deviation_sum + variance))
        log_weights = self._menu.log_weights[rows] + precision * self._log_wealths[rows]
        return _compute_weighted_mean(self._menu.bets[rows, SIZE], log_weights), 1.0, 0.0, 1.0


def _compute_weighted_mean(values: Floats, log_weights: Floats) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights @ values / weights.sum())
