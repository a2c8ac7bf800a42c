"""Summarises a policy's values for each target. No verdict rests on this."""

import math

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.methods.report import HISTORY_GROWTH_DIVISOR, TargetResult
from goodpolicy.problem.criteria import Criterion


def build_target_result(criterion: Criterion, values: Floats, evidence: float, is_missed: bool = False) -> TargetResult:
    """`values` has one row for each trial, and `evidence` is as in `TargetResult`."""
    values = values[~np.isnan(criterion.compute_quantities(values))]
    history = []
    count = 0
    while count < len(values):
        count = min(len(values), count + 1 + count // HISTORY_GROWTH_DIVISOR)
        if math.isfinite(estimate := criterion.estimate_statistic(values[:count])):
            history.append((count, estimate))
    evidence = min(1.0, max(0.0, evidence))
    return TargetResult(
        criterion.spec, history[-1][1] if history else None, evidence == 1, is_missed, evidence, tuple(history)
    )


def compute_evidence_share(log_wealth: float, log_stake: float) -> float:
    """Return how far the wealth has come from its stake to 1, in logs."""
    if log_wealth >= 0:
        return 1.0
    return min(0.999, 1 - log_wealth / log_stake) if -math.inf < log_stake < 0 else 0.0
