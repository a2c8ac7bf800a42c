"""Detects returns whose distribution changes over time. It only ever withholds a verdict."""

import math

import numpy as np

from goodpolicy.kernels.jit import Floats

# The maximum of a Brownian bridge exceeds x with probability 2·exp(−2x²), here under one in a billion.
CUSUM_THRESHOLD = 3.3
DRIFT_ADVICE = (
    "The returns drift, so the policy or the environment changed, or the returns were sorted. "
    "Freeze both, keep the returns in launch order, and start again."
)


def detect_drift(returns: Floats) -> bool:
    """Return whether the standardised CUSUM statistic of `returns` exceeds `CUSUM_THRESHOLD`.

    Args:
        returns: Shape (episodes,), in launch order, without missing values.
    """
    if len(returns) <= 4 * CUSUM_THRESHOLD**2 or not (spread := np.ptp(returns)):  # The statistic is at most √n/2.
        return False
    deviations = (returns - returns[0]) / spread
    deviations -= deviations.mean()
    return bool(np.abs(deviations.cumsum()).max() > CUSUM_THRESHOLD * math.sqrt(np.square(deviations).sum()))
