"""The cell, summed and deterministic bounds, as docs/guarantees.md states them."""

import math
from collections import defaultdict

import numpy as np
from scipy import integrate, optimize, stats


def compute_largest_mean(samples, ceiling, radius):
    gaps = ceiling - np.asarray(samples)

    def compute_dual(log_offset):
        offset = math.exp(log_offset)
        return ceiling + offset - math.exp(np.log(offset + gaps).mean() - radius)

    return min(
        ceiling,
        optimize.minimize_scalar(compute_dual, bounds=(-40, 12), method="bounded", options={"xatol": 1e-9}).fun,
        compute_dual(-200),
    )


def compute_summed_bound(samples, ceiling, rate):
    """T as its exact series: the sum over k of λ^k e_k (n − k)!/n!, with e_k the elementary symmetric sums."""
    sample_count = len(samples)
    log_terms = np.zeros(1)
    for gap in rate * (ceiling - np.asarray(samples)):
        log_terms = np.logaddexp(
            np.append(log_terms, -np.inf), np.append(-np.inf, log_terms) + (math.log(gap) if gap > 0 else -np.inf)
        )
    weights = [math.lgamma(sample_count - k + 1) - math.lgamma(sample_count + 1) for k in range(sample_count + 1)]
    return ceiling - np.logaddexp.reduce(log_terms + weights) / rate


def compute_tail_mean(shape, alpha):
    distribution = stats.gamma(shape)
    return integrate.quad(lambda x: x * distribution.pdf(x) / alpha, distribution.isf(alpha), np.inf)[0]


def compute_max_visits(samples, starts, pair, horizon, compute_cell_bound):
    """`samples` maps each pair to its outcomes (reward, next state or None), and `pair` has only one."""

    def compute_max_probability(next_states, state):
        return compute_cell_bound([float(each == state) for each in next_states], 1) if state in next_states else 0

    states = {state for state, _ in samples}
    edges = defaultdict(float)
    for (state, _), outcomes in samples.items():
        for next_state in states:
            probability = compute_max_probability([each for _, each in outcomes], next_state)
            edges[state, next_state] = max(edges[state, next_state], probability)
    occupancy = {state: compute_max_probability(starts, state) for state in states}
    visits = 0
    for _ in range(horizon):
        visits += occupancy[pair[0]]
        occupancy = {to: min(1, sum(occupancy[state] * edges[state, to] for state in states)) for to in states}
    reached = {samples[pair][0][1]} - {None}
    cycle_length = 1
    while pair[0] not in reached and cycle_length < horizon:
        reached = {to for state in reached for to in states if edges[state, to]}
        cycle_length += 1
    return min(visits, math.ceil(horizon / cycle_length))


def compute_optimum_bound(
    episodes,
    *,
    states,
    actions,
    horizon,
    best_reward,
    best_return,
    delta,
    is_pooled=False,
    known_rewards=None,
    lost_tables=(),
    level=None,
    width=None,
    margin=None,
    complete_count=None,
):
    """`episodes` hold steps (state, action, reward, next state or None), and `lost_tables` the lost episodes' actions.

    A table of `None` may take any action. `delta` is the share for "none". `known_rewards` has shape
    (states, actions). With `level`, return that level of the summed bound, for a return range of this `width`.
    With `margin`, return the deterministic bound, where `complete_count` episodes came before the first lost one.
    """
    outcomes = defaultdict(list)
    rho = np.full((horizon + 1, states), -np.inf)
    for episode in episodes:
        rho[0, episode[0][0]] = 0
        for step, (state, action, reward, next_state) in enumerate(episode):
            outcomes[step, state, action].append((reward, next_state))

    def get_outcomes(step, state, action, pool_steps):
        return [
            outcome
            for sample_step in (range(horizon) if pool_steps else [step])
            for outcome in outcomes[sample_step, state, action]
        ]

    for step, state, action in np.ndindex(horizon, states, actions):
        for reward, next_state in get_outcomes(step, state, action, is_pooled):
            if next_state is not None:
                rho[step + 1, next_state] = max(rho[step + 1, next_state], rho[step, state] + reward)

    uncertain_step_count = horizon - (known_rewards is not None)
    cell_delta = delta if horizon == 1 else delta / 2 if is_pooled else delta / 5
    deterministic_delta = delta / 10 if is_pooled and horizon > 1 else 0
    log_odds = math.log((states * uncertain_step_count + 1) / cell_delta)

    def compute_cell_bound(samples, ceiling):
        sample_count = len(samples)
        return compute_largest_mean(
            samples, ceiling, (log_odds + math.log(2) + math.log(sample_count + 1) / 2) / sample_count
        )

    def run_backward_pass(compute_upper_bound, pool_steps, cap, cell_q=None, unseen=()):
        q = np.zeros((horizon, states, actions))
        next_values = np.zeros(states)
        for step in reversed(range(horizon)):
            for state, action in np.ndindex(states, actions):
                reward = best_reward if known_rewards is None else known_rewards[state, action]
                max_value = next_values.max() if cell_q is None else cell_q[step + 1 : step + 2].max(initial=0)
                ceiling = min(reward + max(0, max_value), best_return - rho[step, state])
                targets = [
                    min(ceiling, step_reward + (0 if next_state is None else next_values[next_state]))
                    for step_reward, next_state in get_outcomes(step, state, action, pool_steps)
                ]
                missing_count = sum(
                    table is None or table[sample_step, state] == action
                    for table in lost_tables
                    for sample_step in (range(horizon) if pool_steps else [step])
                )
                q[step, state, action] = min(
                    cap[step, state, action],
                    compute_upper_bound(targets + [ceiling] * missing_count, ceiling) if targets else ceiling,
                )
                if (state, action) in unseen:
                    backup = targets[0] + unseen[state, action] * (ceiling - targets[0])
                    q[step, state, action] = min(q[step, state, action], backup)
            next_values = q[step].max(axis=1)
        ceiling = min(best_return, (next_values if cell_q is None else cell_q[0]).max())
        return q, compute_upper_bound(
            [min(ceiling, next_values[episode[0][0]]) for episode in episodes] + [ceiling] * len(lost_tables), ceiling
        )

    q, bound = run_backward_pass(compute_cell_bound, is_pooled, np.full((horizon, states, actions), np.inf))
    if margin is not None:
        samples = {pair: each for pair in np.ndindex(states, actions) if (each := get_outcomes(0, *pair, True))}
        ordered = defaultdict(list)
        for episode in episodes[:complete_count]:
            for state, action, *outcome in episode:
                ordered[state, action].append(tuple(outcome))
        late_count = sum(len(set(each[:32])) == 1 < len(set(each)) for each in ordered.values())
        budget = (math.log(1 / deterministic_delta) + late_count * math.log(10)) / 0.9
        starts = [episode[0][0] for episode in episodes]
        unseen = {}
        for pair, each in ordered.items():
            if len(each) > 32 and len(set(samples[pair])) == 1:
                visits = compute_max_visits(samples, starts, pair, horizon, compute_cell_bound)
                unseen[pair] = max(0, budget / (len(each) - 32) - margin / (width * visits))
        return run_backward_pass(compute_cell_bound, True, q, q, unseen)[1] + margin
    if level is None:
        return bound
    share = 0.6 ** abs(level - 4.5) / sum(0.6 ** abs(j - 4.5) for j in range(1, 13))
    margin = width / 2**level
    rate = compute_tail_mean(uncertain_step_count + 1, share * (delta - cell_delta - deterministic_delta)) / margin
    return (
        run_backward_pass(lambda samples, ceiling: compute_summed_bound(samples, ceiling, rate), False, q)[1] + margin
    )
