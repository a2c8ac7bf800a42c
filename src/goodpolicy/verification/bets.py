"""Bets on a criterion's score, and their wealth factors. A bet is a row of four numbers."""

import math
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria import Criterion

# λ; 1 if the factor rests on `std_bound` and 0 if on the range; and the two free parameters of the score.
SIZE, USES_STD, LOCATION, SCALE = range(4)
NO_BET = (0.0, 0.0, 0.0, 1.0)


def validate_bet(criterion: Criterion, bet: Any) -> None:
    """Raise `InputError` unless the factor's mean is at most 1 for every policy that violates `criterion`."""
    size, uses_std, location, scale = bet
    is_valid = 0 <= size < math.inf and math.isfinite(location) and 0 < scale < math.inf
    if is_valid and size:
        max_size = math.inf if uses_std else 1 / max(float(criterion.compute_max_loss(location, scale)), 1e-300)
        is_valid = size < max_size and (not uses_std or criterion.std_bound < math.inf)
    if not is_valid:
        raise InputError(f"The bet {list(bet)} on {criterion.spec} could lose more than the whole wealth.")


def compute_log_factors(criterion: Criterion, bets: Floats, quantities: Any) -> Floats:
    """Return log(1 + λ·score), or φ(λ·score) − log(1 + λ²σ²/2) with Catoni's influence function φ.

    Args:
        bets: Shape (..., 4).
        quantities: Broadcasts with the leading axes of `bets`. NaN is a missing episode, which scores the worst.
    """
    size, uses_std, location, scale = (bets[..., field] for field in range(4))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        scores = criterion.compute_scores(quantities, location, scale)
        gains = np.where(size > 0, size * np.fmax(scores, -criterion.compute_max_loss(location, scale)), 0.0)
        log_factors: Floats = np.log1p(gains)
        if criterion.std_bound == math.inf:
            return log_factors
        influences = np.sign(gains) * np.log1p(np.abs(gains) + gains * gains / 2)
        return np.where(uses_std > 0, influences - np.log1p((size * criterion.std_bound) ** 2 / 2), log_factors)
