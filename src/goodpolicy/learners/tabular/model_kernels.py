"""Conversions from transition counts to a `SparseModel`, and from plans to action tables."""

import math

import numpy as np

from goodpolicy.counts.counting_kernels import NEXT_STATE, PAIR, REWARD, REWARD_VARIANCE, WEIGHT, OutcomeTable
from goodpolicy.kernels.jit import Actions, Bools, Floats, Indices, Ints, kernel
from goodpolicy.learners.tabular.config import MODEL
from goodpolicy.learners.tabular.planning_kernels import SparseModel


@kernel
def index_pairs(outcomes: Ints, allowed: Bools, pair_index: Ints, active_pairs: Ints, pair_indptr: Indices) -> None:
    """Assign consecutive indices to the pairs that are admissible at some step, or were observed anyway.

    Args:
        outcomes: Outcome keys. Shape (outcomes, 3).
        allowed: Action mask. Shape (1 or H, states, A).
        pair_index: Zero-initialized output, the new index of each `state * A + action`. Shape (states·A,).
        active_pairs: Output, the inverse of `pair_index`. Shape (states·A,).
        pair_indptr: Output, the CSR offsets of each state's pairs. Shape (states + 1,).
    """
    layer_count, state_count, action_count = allowed.shape
    size = 0
    for i in range(len(outcomes)):
        pair_index[outcomes[i, PAIR]] = 1
    for state in range(state_count):
        pair_indptr[state] = size
        for action in range(action_count):
            pair = state * action_count + action
            layer = 0
            while layer < layer_count and not allowed[layer, state, action]:
                layer += 1
            if pair_index[pair] or layer < layer_count:
                active_pairs[size] = pair
                size = size + 1
            pair_index[pair] = size - 1
    pair_indptr[state_count] = size


@kernel
def sort_outcomes(
    outcomes: OutcomeTable, pair_index: Ints, model: SparseModel, outcome_pair: Ints, position: Ints
) -> None:
    """Copy the outcomes into `model`, by a counting sort on the pair.

    Args:
        outcomes: The outcomes to copy.
        pair_index: Output of `index_pairs`.
        model: Output. Its `outcome_indptr` must be zero-initialized.
        outcome_pair: Output, the pair of each sorted outcome. Shape (outcomes,).
        position: Output, the sorted position of each outcome. Shape (outcomes,).
    """
    keys, data = outcomes
    indptr = model.outcome_indptr
    for i in range(len(keys)):
        indptr[pair_index[keys[i, PAIR]]] += 1
    for pair in range(1, len(indptr)):
        indptr[pair] += indptr[pair - 1]
    for i in range(len(keys) - 1, -1, -1):
        pair = pair_index[keys[i, PAIR]]
        indptr[pair] -= 1
        target = indptr[pair]
        position[i] = target
        outcome_pair[target] = pair
        model.next_state[target] = keys[i, NEXT_STATE] if keys[i, NEXT_STATE] >= 0 else len(model.initial_probability)
        model.weight[0, target] = data[WEIGHT, i]
        model.reward[0, target] = data[REWARD, i]
        model.reward_variance[target] = data[REWARD_VARIANCE, i]


@kernel
def estimate_concentration(sample_counts: Floats, distinct_count: int) -> float:
    """Estimate the concentration of a Dirichlet process by fixed-point iteration.

    Args:
        sample_counts: Samples in each cell. Shape (cells,).
        distinct_count: Number of distinct outcomes, summed over the cells.
    """
    alpha = 1.0
    for _ in range(MODEL.concentration_iterations):
        new_outcomes = distinct_count + 0.5
        exposure = 0.5
        for cell in range(len(sample_counts)):
            if sample_counts[cell] > 0:
                new_outcomes = new_outcomes - 1
                exposure = exposure + math.log((alpha + sample_counts[cell] - 0.5) / (alpha + 0.5))
        alpha = new_outcomes / exposure
    return alpha


@kernel
def write_action_table(plan: Actions, action: Indices, states: Ints, table: Actions) -> None:
    """Convert a plan of pairs to a table of actions.

    Args:
        plan: The pair to take. Shape (H, visited states).
        action: Action of each pair. Shape (pairs,).
        states: State index of each output row. Shape (N,).
        table: Output. Shape (N, H).
    """
    for row in range(len(states)):
        for step in range(len(plan)):
            table[row, step] = action[np.uint32(plan[step, states[row]])]


@kernel
def sum_neighbours(values: Floats, decay: float, sums: Floats) -> None:
    """Add the other rows of `values` to each row of `sums`, weighted by `decay` to the power of their distance."""
    for column in range(values.shape[1]):
        earlier = 0.0
        later = 0.0
        for row in range(1, len(values)):
            earlier = decay * (earlier + values[row - 1, column])
            later = decay * (later + values[len(values) - row, column])
            sums[row, column] += earlier
            sums[len(values) - row - 1, column] += later
