"""Tests of one criterion on a whole sample. Each may be repeated as the sample grows. See docs/guarantees.md."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria import Criterion, SharpeCriterion, TailCriterion
from goodpolicy.verification.bets import compute_log_factors
from goodpolicy.verification.drift import DRIFT_ADVICE, detect_drift
from goodpolicy.verification.mixture import MIXTURE_PRIOR
from goodpolicy.verification.wealth_kernels import add_log_growth

BISECTION_STEPS = 30
BLOCK_SIZE = 2**18  # Factors that are held in memory at once.
MAX_RATIO = 1e7  # Keeps the kernel's products finite. Lowering a ratio is safe.
TAIL_CELL_COUNT = 64
SHARPE_CELL_COUNT = 8
MAX_EXCESS_EVIDENCE = 100  # Above this, the data contradict `std_bound`.
_FRACTIONS = MIXTURE_PRIOR.fractions
_LOG_WEIGHTS = np.log(MIXTURE_PRIOR.compute_weights(0.5, 0.0, 1.0))


class BetMenu(NamedTuple):
    """The constant bets of a mixture. Any menu is valid if it does not depend on the data.

    Attributes:
        bets: Shape (bets, 4).
        log_weights: Shape (bets,). The weights sum to 1.
    """

    bets: Floats
    log_weights: Floats


@lru_cache(256)
def build_menu(criterion: Criterion) -> BetMenu:
    """Return bets that rest on the range, in blocks with the same score, and then those that rest on `std_bound`."""
    steps = 2.0 ** (np.arange(-26, 5) / 2)
    locations, scales = np.zeros(1), np.ones(1)
    if isinstance(criterion, TailCriterion):
        locations = criterion.level + min(criterion.level - criterion.low, criterion.high - criterion.level) * steps
        scales = np.ones_like(steps)
    elif isinstance(criterion, SharpeCriterion):
        scales = max(-criterion.low, criterion.high) * steps / 2
        locations = criterion.level * scales
    max_losses = criterion.compute_max_loss(locations, scales)
    prior_level = criterion.level if criterion.prior_level is None else criterion.prior_level
    prior_loss = prior_level - criterion.low if prior_level > criterion.low else 1.0
    bets: list[tuple[Any, ...]] = []
    weights = []
    if criterion.low > -math.inf:
        for location, scale, max_loss in zip(locations, scales, max_losses, strict=True):
            bets += [(fraction / max_loss, 0, location, scale) for fraction in _FRACTIONS]
        max_gain = min(criterion.high - prior_level, 100 * prior_loss) if criterion.is_linear else 0.0
        weights += list(MIXTURE_PRIOR.compute_weights(0.0, -prior_loss, max_gain) / len(scales)) * len(scales)
    if criterion.std_bound < math.inf:
        # λσ is best near the gap in standard deviations. Most of the weight is on gaps from 0.1 to 1.
        gaps = 2.0 ** (np.arange(-16, 5) / 2)
        gap_weights = 1 / (1 + (np.log(gaps / 0.28) / 1.3) ** 4)
        share = float(np.clip(1 / (1 + (6 * criterion.std_bound / prior_loss) ** 2), 0.1, 0.9)) if bets else 1.0
        bets += [(gap / criterion.std_bound, 1, 0, 1) for gap in gaps]
        weights = [*(weight * (1 - share) for weight in weights), *(share * gap_weights / gap_weights.sum())]
    return BetMenu(np.array(bets).reshape(-1, 4), np.log(weights))


def sum_log_factors(criterion: Criterion, quantities: Floats) -> Floats:
    """Return the log wealth of each bet of the menu, from a stake of 1."""
    bets = build_menu(criterion).bets
    row_count = BLOCK_SIZE // max(1, len(bets))
    blocks = (quantities[start : start + row_count, None] for start in range(0, len(quantities), row_count))
    return sum((compute_log_factors(criterion, bets, block).sum(axis=0) for block in blocks), np.zeros(len(bets)))


def compute_log_evidence(criterion: Criterion, quantities: Floats) -> float:
    """Return the log wealth of the mixture that bets on `criterion`, from a stake of 1. The order does not matter."""
    if criterion.is_always_met:
        return math.inf
    return float(np.logaddexp.reduce(build_menu(criterion).log_weights + sum_log_factors(criterion, quantities)))


def is_violation_shown(criterion: Criterion, quantities: Floats, log_delta: float) -> bool:
    """Return whether the sample shows that `criterion` is violated, at the error rate exp(`log_delta`)."""
    if criterion.is_always_met:
        return False
    if isinstance(criterion, TailCriterion):
        return _compute_tail_evidence(criterion, quantities) + log_delta >= 0
    if isinstance(criterion, SharpeCriterion):
        return _is_sharpe_violated(criterion, quantities, log_delta)
    return compute_log_evidence(criterion.mirror(), -quantities) + log_delta >= 0


def compute_lower_bound(criterion: Criterion, quantities: Floats, log_delta: float) -> float:
    """Return a lower confidence bound on the mean, at the error rate exp(`log_delta`)."""
    observed = quantities[~np.isnan(quantities)]
    if not len(observed):
        return criterion.low
    return find_highest_level(
        criterion,
        float(observed.mean()),
        lambda level: compute_log_evidence(criterion.with_level(level), quantities) + log_delta >= 0,
    )


def find_highest_level(criterion: Criterion, high: float, is_rejected: Callable[[float], bool]) -> float:
    """Bisect for the highest level up to `high` at which `is_rejected` holds. Without one, return `criterion.low`."""
    low = max(criterion.low, high - 1e3 * criterion.std_bound)
    highest = criterion.low
    for _ in range(BISECTION_STEPS if -math.inf < low < high else 0):
        middle = (low + high) / 2
        if is_rejected(middle):
            low = highest = middle
        else:
            high = middle
    return highest


def detect_contradiction(criteria: tuple[Criterion, ...], values: Floats) -> str | None:
    """Return the advice for values that drift or contradict a `std_bound`. This only ever withholds a verdict."""
    for criterion in criteria:
        quantities = criterion.compute_quantities(values)
        quantities = quantities[~np.isnan(quantities)]
        if detect_drift(quantities):
            return DRIFT_ADVICE
        if len(quantities) > 1 and (deviation := quantities.std(ddof=1)) > criterion.std_bound:
            centers = quantities.mean(), *np.quantile(quantities, [0.3, 0.5, 0.7])
            ratios = [np.square((quantities - center) / criterion.std_bound) for center in centers]
            if min(map(_mix_ratios, ratios)) > math.log(MAX_EXCESS_EVIDENCE):
                return (
                    f"The standard deviation behind {criterion.spec} is about {deviation:.3g}, which contradicts "
                    f"std_bound={criterion.std_bound:g}. Start again with a bound that holds."
                )
    return None


def _mix_ratios(ratios: Floats) -> float:
    """Return the log wealth of the mixture that bets on nonnegative `ratios` having a mean above 1."""
    log_weights = _LOG_WEIGHTS.copy()
    add_log_growth(_FRACTIONS, np.minimum(ratios - 1, MAX_RATIO), log_weights, np.empty_like(log_weights))
    return float(np.logaddexp.reduce(log_weights))


def _compute_tail_evidence(criterion: TailCriterion, quantities: Floats) -> float:
    """Bound from below, over all ν above the level, the wealth of betting on E max(ν − X, 0) > α(ν − level)."""
    excesses = np.where(np.isnan(quantities), math.inf, quantities - criterion.level)
    positive = excesses[(excesses > 0) & (excesses < math.inf)]
    if not (shortfalls := -excesses[excesses < 0]).size:
        return -math.inf
    # Each episode's ratio is monotone in ν, so within a cell it is at least its value at one of the two ends.
    scale = max(shortfalls.mean(), float(np.median(positive)) if len(positive) else 0.0)
    distances = scale * np.geomspace(1e-3, 1e2, TAIL_CELL_COUNT)
    previous = np.where(excesses < 0, math.inf, 0.0)
    log_wealths = []
    for distance in (*distances, math.inf):
        ratios = np.maximum(1 - excesses / distance, 0) if distance < math.inf else 1.0 * (excesses < math.inf)
        log_wealths.append(_mix_ratios(np.minimum(previous, ratios) / criterion.alpha))
        if log_wealths[-1] < 0:  # No δ could be met.
            return -math.inf
        previous = ratios
    return min(log_wealths)


def _is_sharpe_violated(criterion: SharpeCriterion, quantities: Floats, log_delta: float) -> bool:
    """Bound the mean from above and the standard deviation from below, with half of δ each."""
    observed = quantities[~np.isnan(quantities)]
    if len(observed) < 2 or observed.mean() >= criterion.level * observed.std():
        return False
    log_half = log_delta - math.log(2)
    mirror = Criterion(criterion.spec, criterion.terms, 0.0, -criterion.high, -criterion.low)
    highest_useful = mirror.with_level(-criterion.level * float(observed.std()))
    if not highest_useful.is_always_met and compute_log_evidence(highest_useful, -quantities) + log_half < 0:
        return False  # Saves the bisection.
    upper_mean = -compute_lower_bound(mirror, -quantities, log_half)
    if upper_mean <= 0 or not criterion.level:
        return upper_mean < 0
    # If the target holds, the mean is in one of these cells, and the standard deviation at most its end over the level.
    for high, low in itertools.pairwise(np.linspace(0, upper_mean, SHARPE_CELL_COUNT + 1)[::-1].tolist()):
        distances = np.nan_to_num(quantities - quantities.clip(low, high))
        if _mix_ratios(np.square(distances * criterion.level / high)) + log_half < 0:
            return False
    return True
