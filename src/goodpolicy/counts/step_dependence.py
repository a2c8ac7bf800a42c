"""A Bayes factor for whether the transitions depend on the step."""

import numpy as np

from goodpolicy.counts.likelihood_kernels import compute_log_marginal_likelihood
from goodpolicy.counts.transition_counts import KeyedTable, TransitionCounts

STEP_PRIOR_STRENGTHS = (0.25, 2.0, 16.0)  # Candidate weights of the pooled distribution at one step, in pseudo-counts.


def compute_step_dependence(counts: TransitionCounts, includes_rewards: bool = True) -> tuple[float, float]:
    """Compare step-dependent transitions, with the pooled distribution as their prior, against pooled transitions.

    Args:
        counts: Flushed transition counts.
        includes_rewards: Whether outcomes with the same next state and different rewards are told apart.

    Returns:
        The prior strength with the highest marginal likelihood, and its log odds against pooled transitions.
    """
    outcome, step = counts.step_outcomes.keys
    pair = counts.outcomes.keys[0]
    pooled_count = counts.outcomes.data[0]
    count = counts.step_outcomes.data[0]
    if not includes_rewards:
        transitions, step_transitions = KeyedTable(2, 0), KeyedTable(2, 0)
        transition = transitions.get_or_insert(*counts.outcomes.keys[:2])
        count = np.bincount(step_transitions.get_or_insert(transition[outcome], step), count)
        outcome, step = step_transitions.keys
        pair = transitions.keys[0]
        pooled_count = np.bincount(transition, pooled_count)
    probability = (pooled_count / np.bincount(pair, pooled_count)[pair])[outcome]
    cells = KeyedTable(2, 0)
    cell = cells.get_or_insert(pair[outcome], step)
    log_likelihood, best_strength = max(
        (compute_log_marginal_likelihood(cell, count, probability, strength, np.zeros(cells.size)), strength)
        for strength in STEP_PRIOR_STRENGTHS
    )
    return best_strength, log_likelihood - float((count * np.log(probability)).sum())
