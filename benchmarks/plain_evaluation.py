"""The plain learner's backward pass: each action's moments are shrunk toward its state's average."""

import numba
import numpy as np


def evaluate_plan(model, plan):
    """Return the mean and variance of the return of `plan`, whose negative entries are filled in greedily."""
    target = model.problem.target
    steps_left = np.arange(len(plan), 0, -1.0)
    worst_values = np.maximum(target.return_range[0], min(target.reward_range[0], 0) * steps_left)
    prior_strength = 3 * model.dirichlet_concentration + 0.4 * model.dirichlet_concentration**2
    mean, second_moment = compute_moments(model.sparse_model, prior_strength, worst_values, plan)
    return mean, max(0.0, second_moment - mean**2)


@numba.njit
def compute_moments(model, prior_strength, worst_values, plan):
    state_count = len(model.initial_probability)
    next_moments = np.zeros((state_count + 1, 2))
    for step in range(len(plan) - 1, -1, -1):
        layer = min(step, len(model.weight) - 1)
        known_rewards = model.known_reward[min(step, len(model.known_reward) - 1)]
        moments = np.zeros((state_count + 1, 2))
        pair_sums = np.zeros((len(known_rewards), 3))  # Weight, and the weighted first and second moments.
        for state in range(state_count):
            pairs = range(model.pair_indptr[state], model.pair_indptr[state + 1])
            state_weight = state_first = state_second = 0.0
            for pair in pairs:
                for i in range(model.outcome_indptr[pair], model.outcome_indptr[pair + 1]):
                    weight = model.weight[layer, i]
                    reward = model.reward[min(step, len(model.reward) - 1), i]
                    next_mean = next_moments[model.next_state[i], 0]
                    next_second = next_moments[model.next_state[i], 1] + model.reward_variance[i]
                    pair_sums[pair, 0] += weight
                    pair_sums[pair, 1] += weight * (reward + next_mean)
                    pair_sums[pair, 2] += weight * (reward**2 + 2 * reward * next_mean + next_second)
                state_weight += pair_sums[pair, 0]
                state_first += pair_sums[pair, 1]
                state_second += pair_sums[pair, 2]
            fixed_pair = plan[step, state]
            best_value = -np.inf
            moments[state, 0] = worst_values[step]
            moments[state, 1] = worst_values[step] ** 2
            for pair in pairs:
                known = known_rewards[pair]
                if known == -np.inf or 0 <= fixed_pair != pair:
                    continue
                if plan[step, state] < 0:
                    plan[step, state] = pair
                if pair_sums[pair, 0] > 0:
                    weight = pair_sums[pair, 0] + prior_strength
                    mean = (pair_sums[pair, 1] + prior_strength * state_first / state_weight) / weight
                    second = (pair_sums[pair, 2] + prior_strength * state_second / state_weight) / weight
                    if known + mean > best_value:
                        best_value = known + mean
                        plan[step, state] = pair
                        moments[state, 0] = best_value
                        moments[state, 1] = second + known * (2 * mean + known)
        next_moments = moments
    weights = model.initial_probability
    return (weights * next_moments[:-1, 0]).sum(), (weights * next_moments[:-1, 1]).sum()
