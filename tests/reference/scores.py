"""The factors of docs/guarantees.md for several targets, one scalar at a time."""

import math


def compute_score(kind, quantity, level, location, scale, alpha=None):
    if kind == "CVaR":
        return location - max(location - quantity, 0) / alpha - level
    if kind == "Sharpe":
        return quantity - level * ((quantity - location) ** 2 / scale + scale) / 2
    return quantity - level


def compute_factor(score, size, std_bound=None):
    gain = size * score
    if std_bound is None:
        return 1 + gain
    influence = math.copysign(math.log(1 + abs(gain) + gain**2 / 2), gain)
    return math.exp(influence) / (1 + (size * std_bound) ** 2 / 2)


def compute_cvar(values, probabilities, alpha):
    """The mean of the lowest fraction `alpha`."""
    total = 0.0
    remaining = alpha
    for value, probability in sorted(zip(values, probabilities, strict=True)):
        total += value * min(probability, remaining)
        remaining -= min(probability, remaining)
    return total / alpha
