"""Estimates the return of a plan. No verdict depends on it.

The maximum of noisy means is biased upward. So each action value is shrunk toward the state's mean plus the action's
advantage in other states. Shrinkage grows with the ratio of sampling noise to the variance between actions.
"""

import math
from typing import NamedTuple

from goodpolicy.kernels.jit import Actions, Floats, Indices, inline_helper, kernel, kernel_helper
from goodpolicy.learners.tabular.config import EVALUATION
from goodpolicy.learners.tabular.planning_kernels import SparseModel, compute_backup_stride

# The columns of `sums`: n, Σy, Σy², Σ next-state variance, and 1/(n + prior_strength).
SAMPLES, VALUE_SUM, SQUARE_SUM, NEXT_VARIANCE_SUM, INVERSE_WEIGHT = range(5)
MEAN_SHIFT, VARIANCE_SHIFT, HAS_SAMPLES = range(3)  # The columns of `shifts`.
ADVANTAGE, ADVANTAGE_SUM, ADVANTAGE_WEIGHT = range(3)  # The columns of `advantages`.
WITHIN, WITHIN_WEIGHT, BETWEEN, BETWEEN_WEIGHT, BETWEEN_NOISE = range(5)  # The entries of `anova`.


class EvaluationBuffers(NamedTuple):
    """Zero-initialized working arrays of `evaluate_plan`."""

    moments: Floats  # (2, states + 1, 3): the return's mean, variance and mean increment, at two consecutive steps.
    sums: Floats  # (actions, 5): sums for the pairs of one state.
    shifts: Floats  # (states, 3): change in the chosen pair's moments due to shrinkage, and whether it has samples.
    advantages: Floats  # (actions, 3): each action's advantage over the state mean, averaged over states.
    anova: Floats  # (5,): analysis of variance, within and between the actions of a state.


@kernel
def evaluate_plan(
    model: SparseModel,
    initial_strength: float,
    damping: float,
    worst_values: Floats,
    min_reward: float,
    plan: Actions,
    buffers: EvaluationBuffers,
) -> None:
    """Compute the mean and variance of the return from each state, into `buffers.moments[0]`.

    Between full backups, a state keeps its action and its shrinkage shifts.

    Args:
        model: The empirical model.
        initial_strength: Shrinkage in pseudo-counts, until the analysis of variance refits it.
        damping: Factor on the shrinkage.
        worst_values: The lowest possible value at each step. Shape (H,).
        min_reward: The lowest reward, if negative. A state without samples gets it, then the worst state's value.
        plan: The pair to take. Negative entries are replaced by the greedy pair. Shape (H, states).
        buffers: Zero-initialized working arrays.
    """
    shifts = buffers.shifts
    prior_strength = initial_strength * damping
    is_pooled = len(model.weight) == 1
    next_full_backup = len(plan)
    stride = 1
    last_refit_step = len(plan)
    for step in range(len(plan) - 1, -1, -1):
        next_moments = buffers.moments[(step + 1) & 1]
        step_moments = buffers.moments[step & 1]
        next_step_plan = plan[min(step + 1, len(plan) - 1)]
        error = 0.0
        worst_value = 0.0
        for state in range(len(model.initial_probability)):
            if shifts[state, HAS_SAMPLES]:
                worst_value = min(worst_value, next_moments[state, 0])
        worst_value = max(worst_values[step], worst_value + min_reward)
        # The variance components change slowly, and carry over between steps only in a pooled model.
        interval = EVALUATION.refit_interval
        should_refit = (
            is_pooled
            and step <= next_full_backup
            and (len(plan) - step <= interval or last_refit_step - step >= interval)
        )
        for state in range(len(model.initial_probability)):
            held_pair = next_step_plan[state]
            centre = next_moments[state, 0]
            held_value = math.nan
            if is_pooled and shifts[state, HAS_SAMPLES] and (plan[step, state] < 0 or plan[step, state] == held_pair):
                n, value_sum, square_sum, next_variance_sum = _compute_pair_sums(
                    model, step, held_pair, next_moments, centre, worst_value
                )
                held_value = centre + value_sum / n + shifts[state, MEAN_SHIFT]
                if step > next_full_backup:
                    step_moments[state, 0] = held_value
                    plan[step, state] = held_pair
                    step_moments[state, 1] = max(
                        0.0,
                        (square_sum + next_variance_sum - value_sum * value_sum / n) / n
                        + shifts[state, VARIANCE_SHIFT],
                    )
                    continue
            _back_up_state(
                model,
                step,
                state,
                prior_strength,
                worst_value,
                should_refit,
                plan,
                next_moments,
                step_moments,
                buffers,
            )
            if abs(step_moments[state, 0] - held_value) > error:
                error = abs(step_moments[state, 0] - held_value)
        if should_refit:
            prior_strength = _refit_prior_strength(initial_strength, buffers) * damping
            last_refit_step = step
        if not is_pooled or len(model.reward) > 1 or len(model.known_reward) > 1:
            continue
        if _has_constant_increments(step, step_moments, next_moments) and step <= min(
            next_full_backup, len(plan) - EVALUATION.min_exact_steps
        ):
            _extrapolate_to_start(step, plan, step_moments, buffers.moments[0])
            return
        if step <= next_full_backup:
            stride = compute_backup_stride(len(plan) - step, stride, error, step_moments[:, 0])
            next_full_backup = step - stride


@inline_helper
def _back_up_state(
    model: SparseModel,
    step: int,
    state: int,
    prior_strength: float,
    worst_value: float,
    should_refit: bool,
    plan: Actions,
    next_moments: Floats,
    step_moments: Floats,
    buffers: EvaluationBuffers,
) -> None:
    """Compute one state's moments and shrinkage shifts from all of its pairs."""
    sums = buffers.sums
    advantages = buffers.advantages
    shifts = buffers.shifts
    rewards = model.reward[min(step, len(model.reward) - 1)]
    reward_layer = min(step, len(model.known_reward) - 1)
    low = model.pair_indptr[state]
    high = model.pair_indptr[state + 1]
    weight = 0.0
    mean = 0.0
    square = 0.0
    next_variance = 0.0
    advantage = 0.0
    i = model.outcome_indptr[low]  # Centre the sums on one outcome's value, to avoid cancellation in the squares.
    centre = rewards[i] + next_moments[model.next_state[i], 0] if i < model.outcome_indptr[high] else 0.0
    for pair in range(low, high):
        n, value_sum, square_sum, next_variance_sum = _compute_pair_sums(
            model, step, pair, next_moments, centre, worst_value
        )
        row = pair - low
        inverse_weight = 1 / (n + prior_strength)
        sums[row, SAMPLES] = n
        sums[row, VALUE_SUM] = value_sum
        sums[row, SQUARE_SUM] = square_sum
        sums[row, NEXT_VARIANCE_SUM] = next_variance_sum
        sums[row, INVERSE_WEIGHT] = inverse_weight
        weight = weight + inverse_weight * n
        mean = mean + inverse_weight * value_sum
        square = square + inverse_weight * square_sum
        next_variance = next_variance + inverse_weight * next_variance_sum
        advantage = advantage + inverse_weight * n * advantages[model.action[pair], ADVANTAGE]
    if should_refit and weight > 0:
        _accumulate_anova(model.action[low:high], mean / weight, weight, buffers)

    best_value = -math.inf
    fixed_pair = plan[step, state]
    prior_scale = prior_strength / weight
    step_moments[state, 0] = worst_value
    step_moments[state, 1] = 0.0
    shifts[state, HAS_SAMPLES] = False
    for pair in range(low if fixed_pair < 0 else fixed_pair, high if fixed_pair < 0 else fixed_pair + 1):
        row = pair - low
        inverse_weight = sums[pair - low, INVERSE_WEIGHT]
        known_reward = model.known_reward[reward_layer, pair]
        if known_reward > -math.inf and plan[step, state] < 0:
            plan[step, state] = pair
        # A weak prior means that actions differ widely, so tried actions do not predict an untried one.
        if weight == 0 or (sums[row, SAMPLES] == 0 and prior_strength < EVALUATION.min_strength_for_untried):
            continue
        q = (sums[row, VALUE_SUM] + prior_scale * mean) * inverse_weight
        value = (
            known_reward
            + centre
            + q
            + (prior_strength * advantages[model.action[pair], ADVANTAGE] - prior_scale * advantage) * inverse_weight
        )
        if value > best_value:
            best_value = value
            plan[step, state] = pair
            step_moments[state, 0] = value
            variance = max(0.0, (sums[row, SQUARE_SUM] + prior_scale * square) * inverse_weight - q * q)
            step_moments[state, 1] = (
                variance + (sums[row, NEXT_VARIANCE_SUM] + prior_scale * next_variance) * inverse_weight
            )
    row = plan[step, state] - low
    if best_value > -math.inf and sums[row, SAMPLES] > 0:
        n = sums[row, SAMPLES]
        value_sum = sums[row, VALUE_SUM]
        shifts[state, MEAN_SHIFT] = best_value - centre - value_sum / n
        shifts[state, HAS_SAMPLES] = True
        shifts[state, VARIANCE_SHIFT] = (
            step_moments[state, 1]
            - (sums[row, SQUARE_SUM] + sums[row, NEXT_VARIANCE_SUM] - value_sum * value_sum / n) / n
        )


@inline_helper
def _compute_pair_sums(
    model: SparseModel, step: int, pair: int, next_moments: Floats, centre: float, worst_value: float
) -> tuple[float, float, float, float]:
    """Return n, Σy, Σy² and Σ next-state variance for `pair`, where y is the return minus `centre`."""
    layer = min(step, len(model.weight) - 1)
    reward_layer = min(step, len(model.reward) - 1)
    n = model.unvisited_weight[pair]
    y = worst_value - centre
    value_sum = n * y
    square_sum = n * y * y
    next_variance_sum = 0.0
    for i in range(model.outcome_indptr[pair], model.outcome_indptr[pair + 1]):
        weight = model.weight[layer, i]
        y = model.reward[reward_layer, i] + next_moments[model.next_state[i], 0] - centre
        n = n + weight
        value_sum = value_sum + weight * y
        square_sum += weight * (y * y + model.reward_variance[i])
        next_variance_sum += weight * next_moments[model.next_state[i], 1]
    return n, value_sum, square_sum, next_variance_sum


@kernel_helper
def _has_constant_increments(step: int, step_moments: Floats, next_moments: Floats) -> bool:
    """Store each value's increment, and return whether linear extrapolation to step 0 is within tolerance."""
    max_curvature = 0.0
    low = 0.0
    high = 0.0
    for state in range(len(step_moments)):
        step_moments[state, 2] = step_moments[state, 0] - next_moments[state, 0]
        max_curvature = max(max_curvature, abs(step_moments[state, 2] - next_moments[state, 2]))
        low = min(low, step_moments[state, 0])
        high = max(high, step_moments[state, 0])
    return max_curvature * step * step <= EVALUATION.extrapolation_tolerance * (high - low)


@kernel_helper
def _extrapolate_to_start(step: int, plan: Actions, step_moments: Floats, start_moments: Floats) -> None:
    """Extrapolate the means linearly from `step` to step 0, and copy the plan to the earlier steps."""
    for state in range(plan.shape[1]):
        start_moments[state, 0] = step_moments[state, 0] + step * step_moments[state, 2]
        start_moments[state, 1] = step_moments[state, 1]
    for earlier_step in range(step):
        for state in range(plan.shape[1]):
            plan[earlier_step, state] = plan[step, state]


@kernel_helper
def _accumulate_anova(actions: Indices, mean: float, weight: float, buffers: EvaluationBuffers) -> None:
    """Add one state's actions to the analysis of variance and to the advantage sums."""
    sums = buffers.sums
    anova = buffers.anova
    for row in range(len(actions)):
        n = sums[row, SAMPLES]
        if n > 0:
            reliability = n * sums[row, INVERSE_WEIGHT]
            q = sums[row, VALUE_SUM] / n
            contrast_weight = reliability * (1 - reliability / weight)
            anova[WITHIN] += reliability * max(0.0, sums[row, SQUARE_SUM] / n - q * q)
            anova[WITHIN_WEIGHT] += reliability * max(n - 1, EVALUATION.min_degrees_of_freedom) / n
            anova[BETWEEN] += reliability * (q - mean) ** 2
            anova[BETWEEN_WEIGHT] += contrast_weight
            anova[BETWEEN_NOISE] += contrast_weight / n
            buffers.advantages[actions[row], ADVANTAGE_SUM] += reliability * (q - mean)
            buffers.advantages[actions[row], ADVANTAGE_WEIGHT] += contrast_weight


@kernel_helper
def _refit_prior_strength(initial_strength: float, buffers: EvaluationBuffers) -> float:
    """Update the advantages, and return a geometric blend of `initial_strength` and the noise-to-signal ratio."""
    advantages = buffers.advantages
    anova = buffers.anova
    for action in range(len(advantages)):
        advantages[action, ADVANTAGE] = advantages[action, ADVANTAGE_SUM] / (
            advantages[action, ADVANTAGE_WEIGHT] + EVALUATION.advantage_prior_strength
        )
        advantages[action, ADVANTAGE_SUM] = 0.0
        advantages[action, ADVANTAGE_WEIGHT] = 0.0
    if anova[WITHIN] == 0 or anova[BETWEEN_WEIGHT] < 1e-9:
        return initial_strength
    noise: float = anova[WITHIN] / anova[WITHIN_WEIGHT]
    signal: float = (anova[BETWEEN] - noise * anova[BETWEEN_NOISE]) / anova[BETWEEN_WEIGHT]
    fitted = EVALUATION.fitted_strength_scale / max(signal / noise, EVALUATION.min_signal_to_noise)
    return math.pow(initial_strength, EVALUATION.initial_exponent) * math.pow(fitted, EVALUATION.fitted_exponent) + 1e-9
