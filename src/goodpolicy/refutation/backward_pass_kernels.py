"""The refuter's backward pass, which bounds the best value from above. See docs/guarantees.md."""

import math
from typing import NamedTuple

from goodpolicy.kernels.jit import Actions, Floats, Ints, kernel, kernel_helper
from goodpolicy.kernels.kl import compute_kl_upper_bound
from goodpolicy.refutation.summed_kernels import compute_summed_upper_bound


class GroupedSamples(NamedTuple):
    """Outcomes in CSR form, with one group for each sampled (layer, state, action). Pooled samples have one layer."""

    layer_indptr: Ints
    state: Ints
    action: Ints
    missing_count: Floats  # Missing samples of each group, which count as the ceiling.
    outcome_indptr: Ints
    next_state: Ints  # Negative after termination.
    reward: Floats
    weight: Floats
    start_counts: Floats  # Episodes that began in each state.
    missing_start_count: float


class Ceilings(NamedTuple):
    """Upper bounds that hold with certainty."""

    reward: Floats  # (1 or H, S, A): the known reward, else the highest; −∞ where not admissible.
    is_reward_known: bool  # If so, the samples leave the reward out.
    unvisited_reward: Floats  # (H,): the highest reward in a state never seen; −∞ if there is none.
    remaining_return: Floats  # (H, S): g_hi − ρ.
    best_return: float


class BackwardPassBuffers(NamedTuple):
    """Outputs and working arrays of `compute_value_upper_bound`."""

    q: Floats  # (1 or H, S, A): Q̄. With one layer, only step 0 is kept.
    greedy: Actions  # (H, S)
    gain: Floats  # (H, S): the greedy action's margin over its sample mean, per sample. ∞ if untried.
    max_value: Floats  # (H + 1,): the largest V̄ of each step, including states never seen.
    value: Floats  # (2, S): scratch, like the fields below.
    pair_statistics: Floats  # (2, S, A): sample count and margin.
    sample: Floats  # (2, largest group + 1): values and weights.


@kernel
def compute_path_ceilings(samples: GroupedSamples, ceilings: Ceilings) -> float:
    """Fill `ceilings.remaining_return` with g_hi − ρ, where ρ is the best observed reward sum up to each cell.

    Returns:
        The highest return of any complete path of observed outcomes.
    """
    rho = ceilings.remaining_return
    best_path_return = -math.inf
    horizon, state_count = rho.shape
    for step in range(horizon):
        for state in range(state_count):
            rho[step, state] = 0.0 if step == 0 and samples.start_counts[state] > 0 else -math.inf
    for step in range(horizon):
        layer = min(step, len(samples.layer_indptr) - 2)
        reward_layer = min(step, len(ceilings.reward) - 1)
        for group in range(samples.layer_indptr[layer], samples.layer_indptr[layer + 1]):
            state = samples.state[group]
            reward = ceilings.reward[reward_layer, state, samples.action[group]]
            if reward == -math.inf:
                continue
            for i in range(samples.outcome_indptr[group], samples.outcome_indptr[group + 1]):
                next_state = samples.next_state[i]
                path_return = rho[step, state] + (reward if ceilings.is_reward_known else samples.reward[i])
                if next_state < 0 or step == horizon - 1:
                    best_path_return = max(best_path_return, path_return)
                else:
                    rho[step + 1, next_state] = max(rho[step + 1, next_state], path_return)
        for state in range(state_count):
            rho[step, state] = ceilings.best_return - rho[step, state]
    return best_path_return


@kernel_helper
def compute_cell_radius(sample_count: float, log_odds: float) -> float:
    """Compute the KL radius c = (log_odds + regret of Cover's universal portfolio) / sample_count.

    `log_odds` is log(cell count / δ).
    """
    return (log_odds + math.log(2) + math.log(sample_count + 1) / 2) / sample_count


@kernel_helper
def _compute_cell_bound(
    sample: Floats, size: int, missing_count: float, ceiling: float, log_odds: float, rate: float
) -> tuple[float, float, float]:
    """Cap the sample, append the missing samples, and return the bound, the sample count and the mean."""
    values = sample[0]
    weights = sample[1]
    if missing_count > 0:
        values[size] = ceiling
        weights[size] = missing_count
        size += 1
    sample_count = 0.0
    mean = 0.0
    for i in range(size):
        values[i] = min(values[i], ceiling)
        sample_count += weights[i]
        mean += weights[i] * values[i]
    if rate > 0:
        return compute_summed_upper_bound(values, weights, size, ceiling, rate), sample_count, mean / sample_count
    bound, _ = compute_kl_upper_bound(values, weights, size, ceiling, compute_cell_radius(sample_count, log_odds), 0.0)
    return bound, sample_count, mean / sample_count


@kernel
def compute_value_upper_bound(
    samples: GroupedSamples,
    ceilings: Ceilings,
    log_odds: float,
    rate: float,
    cap: Floats,
    unseen_probability: Floats,
    max_values: Floats,
    out: BackwardPassBuffers,
) -> float:
    """Compute V̄ at the start by backward induction.

    Args:
        samples: The observed outcomes.
        ceilings: With `remaining_return` filled by `compute_path_ceilings`.
        log_odds: log(cell count / δ). Used only by the cell bound.
        rate: 0 for the cell bound, or λ for a level of the summed bound.
        cap: Q̄ of the cell bound, read only if `rate` is positive. Shape (H, S, A).
        unseen_probability: u for each group, or ∞ where the deterministic bound does not apply.
        max_values: The `max_value` on which the ceilings rest: `out`'s, or with any finite u the cell bound's.
        out: Output.
    """
    horizon, state_count = ceilings.remaining_return.shape
    next_values = out.value[0]
    step_values = out.value[1]
    for state in range(state_count):
        next_values[state] = 0.0
    out.max_value[horizon] = 0.0
    for step in range(horizon - 1, -1, -1):
        q = out.q[min(step, len(out.q) - 1)]
        rewards = ceilings.reward[min(step, len(ceilings.reward) - 1)]
        next_value_bound = max(0.0, max_values[step + 1])
        unvisited_reward = ceilings.unvisited_reward[step]
        for state in range(state_count):
            for action in range(q.shape[1]):
                reward = rewards[state, action]
                bound = (
                    min(reward + next_value_bound, ceilings.remaining_return[step, state])
                    if reward > -math.inf
                    else reward
                )
                q[state, action] = min(bound, cap[step, state, action]) if rate > 0 else bound
                out.pair_statistics[0, state, action] = 0.0
                out.pair_statistics[1, state, action] = math.inf

        layer = min(step, len(samples.layer_indptr) - 2)
        for group in range(samples.layer_indptr[layer], samples.layer_indptr[layer + 1]):
            state = samples.state[group]
            action = samples.action[group]
            first_outcome = samples.outcome_indptr[group]
            reward = rewards[state, action]
            size = samples.outcome_indptr[group + 1] - first_outcome
            # No observed path leads to such a cell, and a state never seen has a higher ceiling, so it keeps its own.
            is_irrelevant = ceilings.remaining_return[step, state] == math.inf and reward <= unvisited_reward
            if reward == -math.inf or is_irrelevant:
                continue
            for i in range(size):
                next_state = samples.next_state[first_outcome + i]
                step_reward = reward if ceilings.is_reward_known else samples.reward[first_outcome + i]
                out.sample[0, i] = step_reward + (next_values[next_state] if next_state >= 0 else 0.0)
                out.sample[1, i] = samples.weight[first_outcome + i]
            ceiling = min(reward + next_value_bound, ceilings.remaining_return[step, state])
            mean = min(out.sample[0, 0], ceiling)
            sample_count = out.sample[1, 0]
            bound = mean if unseen_probability[group] == 0 else math.inf
            if unseen_probability[group] > 0:
                bound, sample_count, mean = _compute_cell_bound(
                    out.sample, size, samples.missing_count[group], ceiling, log_odds, rate
                )
            if 0 < unseen_probability[group] < 1 and ceiling < math.inf:
                bound = min(bound, ceiling - (1 - unseen_probability[group]) * (ceiling - out.sample[0, 0]))
            q[state, action] = min(q[state, action], bound)
            out.pair_statistics[0, state, action] = sample_count
            out.pair_statistics[1, state, action] = q[state, action] - mean if mean < math.inf else 0.0

        max_value = unvisited_reward + next_value_bound if unvisited_reward > -math.inf else -math.inf
        for state in range(state_count):
            best_action = 0
            for action in range(1, q.shape[1]):
                tie = (
                    q[state, action] == q[state, best_action]
                    and out.pair_statistics[0, state, action] < out.pair_statistics[0, state, best_action]
                )
                if tie or q[state, action] > q[state, best_action]:
                    best_action = action
            step_values[state] = q[state, best_action]
            out.greedy[step, state] = best_action
            out.gain[step, state] = out.pair_statistics[1, state, best_action] / (
                out.pair_statistics[0, state, best_action] + 1
            )
            max_value = max(max_value, step_values[state])
        out.max_value[step] = max_value
        next_values, step_values = step_values, next_values

    size = state_count * 0
    for state in range(state_count):
        if samples.start_counts[state] > 0:
            out.sample[0, size] = next_values[state]
            out.sample[1, size] = samples.start_counts[state]
            size += 1
    ceiling = min(ceilings.best_return, max_values[0])
    return _compute_cell_bound(out.sample, size, samples.missing_start_count, ceiling, log_odds, rate)[0]
