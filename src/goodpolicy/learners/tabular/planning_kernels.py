"""The learner's sparse model, and the backward passes that plan exploration. No verdict depends on them."""

import math
from typing import NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Actions, Floats, Indices, kernel, kernel_helper
from goodpolicy.kernels.rng import sample_uniform
from goodpolicy.learners.tabular.config import PLANNING


class SparseModel(NamedTuple):
    """Two nested CSR structures: states to pairs, and pairs to outcomes. Tables have 1 or H layers."""

    pair_indptr: Indices  # (states + 1,)
    action: Indices  # (pairs,)
    outcome_indptr: Indices  # (pairs + 1,)
    next_state: Indices  # (outcomes,): the state count, for a terminating outcome.
    weight: Floats  # (layers, outcomes)
    reward: Floats  # (layers, outcomes), less any known reward. Its layers are independent of those of `weight`.
    reward_variance: Floats  # (outcomes,)
    unvisited_weight: Floats  # (pairs,): weight of unvisited next states in `evaluate_plan`.
    known_reward: Floats  # (layers, pairs): the known reward, else 0; −∞ where not admissible.
    initial_probability: Floats  # (states,)


@kernel_helper
def compute_backup_stride(steps_left: int, stride: int, error: float, values: Floats) -> int:
    """Compute the number of steps until the next backup that compares all actions.

    Far from the horizon, the best action seldom changes between consecutive steps.

    Args:
        steps_left: Steps to the horizon.
        stride: The previous stride.
        error: Largest value error from keeping actions fixed over `stride` steps.
        values: Current state values, whose spread scales the tolerance.
    """
    low = 0.0
    high = 0.0
    for state in range(len(values)):
        low = min(low, values[state])
        high = max(high, values[state])
    tolerable_stride = stride * PLANNING.stride_error_tolerance * (high - low) / (error + 1e-300)
    return max(
        1, min(2 * stride, steps_left // PLANNING.stride_divisor, int(min(PLANNING.max_stride, tolerable_stride)))
    )


@kernel
def plan_optimistically(
    model: SparseModel,
    unseen_weights: Floats,
    reward_upper_bounds: Floats,
    return_range: tuple[float, float],
    discount: float,
    seed: int,
    plan: Actions,
    values: Floats,
) -> None:
    """Plan on a sampled model in which each pair also has one unseen outcome, with the best reward or next state.

    An unseen outcome is never worth more than an untried pair, or plans would loop where they should explore.
    Between full backups, a state whose actions have all been tried keeps its action.

    Args:
        model: The sampled model.
        unseen_weights: Weight of each pair's unseen outcome. Shape (layers, pairs).
        reward_upper_bounds: For each step, bounds on its unknown reward and on the sum of later rewards. Shape (H, 2).
        return_range: Lowest and highest possible return.
        discount: The factor on the next state's value.
        seed: Seed for choosing among untried pairs.
        plan: Output, the pair to take. Shape (H, states).
        values: Zero-initialized. Row 0 receives the values at step 0, and the others are scratch. Shape (3, states +
            1).
    """
    pair_count = model.known_reward.shape[1]
    max_value = 0.0
    is_fully_tried = values[2]
    worst_return, best_return = return_range
    next_full_backup = len(plan)
    stride = 1
    for step in range(len(plan) - 1, -1, -1):
        next_values = values[(step + 1) & 1]
        step_values = values[step & 1]
        layer = min(step, len(model.weight) - 1)
        reward_layer = min(step, len(model.known_reward) - 1)
        rewards = model.reward[min(step, len(model.reward) - 1)]
        best_reward = reward_upper_bounds[step, 0]
        best_next_value = max(max_value, 0.0)
        step_penalty = PLANNING.late_step_penalty * step / len(plan)
        max_value = -math.inf
        error = 0.0
        for state in range(len(model.initial_probability)):
            best_score = -math.inf
            value = 0.0
            held_value = math.inf
            has_samples = False
            all_actions_tried = True
            low = model.pair_indptr[state]
            high = model.pair_indptr[state + 1]
            held_pair = np.uint32(plan[min(step + 1, len(plan) - 1), state])
            if step > next_full_backup and is_fully_tried[state]:
                low = held_pair
                high = np.uint32(held_pair + 1)
            for pair in range(low, high):
                known_reward = model.known_reward[reward_layer, pair]
                if known_reward == -math.inf:
                    continue
                weight = 0.0
                reward_sum = 0.0
                value_sum = 0.0
                for i in range(model.outcome_indptr[pair], model.outcome_indptr[pair + 1]):
                    weight += model.weight[layer, i]
                    reward_sum += model.weight[layer, i] * rewards[i]
                    value_sum += model.weight[layer, i] * next_values[model.next_state[i]]
                q = min(best_return, known_reward + best_reward + reward_upper_bounds[step, 1])
                scale = min(abs(q), best_return - worst_return) + 1e-300
                if weight > 0:
                    unseen_sum = max(weight * best_reward + value_sum, reward_sum + weight * best_next_value)
                    unseen_value = min(
                        q - scale * (step_penalty + PLANNING.unseen_penalty),
                        known_reward + max(best_reward, unseen_sum / weight),
                    )
                    unseen_weight = unseen_weights[layer, pair]
                    has_samples = True
                    q = known_reward + (reward_sum + discount * value_sum) / weight
                    q += max(0.0, unseen_value - q) * unseen_weight / (weight + unseen_weight)
                    score = q
                    held_value = q if pair == held_pair else held_value
                else:
                    # Prefer untried pairs at early steps. Skip some, so that a policy cannot cycle forever.
                    noise = sample_uniform(seed, step * pair_count + pair)
                    all_actions_tried = False
                    q += scale * (PLANNING.tie_noise * noise - step_penalty)
                    score = q if noise >= PLANNING.untried_skip_probability else -1e300 * (1 + noise)
                if score > best_score:
                    best_score = score
                    value = q
                    plan[step, state] = pair
            step_values[state] = value
            is_fully_tried[state] = all_actions_tried
            if all_actions_tried:
                error = max(error, value - held_value)
            if has_samples:
                max_value = max(max_value, value)
        if step <= next_full_backup and len(model.weight) == len(model.reward) == len(model.known_reward) == 1:
            stride = compute_backup_stride(len(plan) - step, stride, error, step_values)
            next_full_backup = step - stride


@kernel
def compute_occupancy(model: SparseModel, plan: Actions, occupancy: Floats) -> None:
    """Compute the probability of each state at each step.

    Args:
        model: The empirical model.
        plan: The pair to take. Shape (H, states).
        occupancy: Zero-initialized output. Shape (H + 1, states + 1).
    """
    for state in range(len(model.initial_probability)):
        occupancy[0, state] = model.initial_probability[state]
    for step in range(len(plan)):
        layer = min(step, len(model.weight) - 1)
        for state in range(len(model.initial_probability)):
            if occupancy[step, state] > PLANNING.min_occupancy:
                pair = plan[step, state]
                total_weight = 0.0
                for i in range(model.outcome_indptr[pair], model.outcome_indptr[pair + 1]):
                    total_weight += model.weight[layer, i]
                for i in range(model.outcome_indptr[pair], model.outcome_indptr[pair + 1]):
                    occupancy[step + 1, model.next_state[i]] += (
                        occupancy[step, state] * model.weight[layer, i] / total_weight
                    )


@kernel
def plan_for_bonus(model: SparseModel, bonus: Floats, seed: int, plan: Actions, values: Floats) -> None:
    """Plan to maximize the total exploration bonus, with multiplicative noise to break ties.

    Args:
        model: The empirical model.
        bonus: Bonus of each pair. Shape (1 or H, pairs).
        seed: Seed of the noise.
        plan: Output, the pair to take. Shape (H, states).
        values: Zero-initialized scratch. Shape (2, states + 1).
    """
    pair_count = model.known_reward.shape[1]
    for step in range(len(plan) - 1, -1, -1):
        next_values = values[(step + 1) & 1]
        step_values = values[step & 1]
        layer = min(step, len(model.weight) - 1)
        reward_layer = min(step, len(model.known_reward) - 1)
        for state in range(len(model.initial_probability)):
            step_values[state] = -math.inf
            for pair in range(model.pair_indptr[state], model.pair_indptr[state + 1]):
                weight = 0.0
                weighted_sum = 0.0
                for i in range(model.outcome_indptr[pair], model.outcome_indptr[pair + 1]):
                    weight += model.weight[layer, i]
                    weighted_sum += model.weight[layer, i] * next_values[model.next_state[i]]
                q = weighted_sum / weight if weight > 0 else next_values[state] * PLANNING.untried_value_fraction
                noise = sample_uniform(seed, step * pair_count + pair)
                q += (bonus[min(step, len(bonus) - 1), pair] + 1e-300) * (
                    PLANNING.bonus_noise_low + PLANNING.bonus_noise_width * noise
                )
                if q > step_values[state] and model.known_reward[reward_layer, pair] > -math.inf:
                    step_values[state] = q
                    plan[step, state] = pair
