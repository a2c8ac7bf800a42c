"""A common baseline: train tabular Q-learning, test it, and repeat with a doubled budget."""

import math

import numba
import numpy as np

import goodpolicy as gp
from goodpolicy.environments.model import declare_model_problem


@numba.njit
def run_episodes(model, horizon, q, visits, episode_count, is_training, rng):
    """Return the mean return. Training is ε-greedy with ε = 0.1, a discount of 0.99 and a step size of n^−0.6."""
    total = 0.0
    for _ in range(episode_count):
        state = np.searchsorted(model.cumulative_initial, rng.random(), "right")
        for step in range(horizon):
            layer = min(step, model.layer_count - 1)
            noise = 1e-9 + 1e9 * (rng.random() < 0.1) if is_training else 0.0
            action = 0
            best_score = -np.inf
            for candidate in range(model.action_count):
                score = q[layer, state, candidate] + noise * rng.random()
                if score > best_score:
                    action = candidate
                    best_score = score
            pair = (layer * model.state_count + state) * model.action_count + action
            low = model.indptr[pair]
            high = model.indptr[pair + 1]
            outcome = low + np.searchsorted(model.cumulative_probability[low : high - 1], rng.random(), "right")
            next_state = model.next_state[outcome]
            reward = model.reward[outcome]
            is_done = model.terminal[outcome] or step == model.layer_count - 1 > 0
            if is_training:
                next_value = 0.0 if is_done else 0.99 * q[min(step + 1, model.layer_count - 1), next_state].max()
                visits[layer, state, action] += 1
                q[layer, state, action] += (reward + next_value - q[layer, state, action]) * visits[
                    layer, state, action
                ] ** -0.6
            state = next_state
            total = total + reward
            if is_done:
                break
    return total / episode_count


def count_episodes_to_certify(case, seed, max_episodes):
    """Return the episodes used to certify `case`, or infinity if `max_episodes` do not suffice."""
    mdp = case.model
    rng = np.random.default_rng(seed)
    low, high = declare_model_problem(mdp, threshold=case.threshold, **case.declarations).target.return_range
    q = np.where(mdp.allowed, 0.0, -np.inf)
    visits = np.zeros(mdp.allowed.shape)
    budget = 16
    log_delta = math.log(case.delta / 2)
    episode_count = 0
    while episode_count + 2 * budget <= max_episodes:
        run_episodes(mdp.dynamics, mdp.horizon, q, visits, budget, True, rng)
        mean = run_episodes(mdp.dynamics, mdp.horizon, q, visits, budget, False, rng)
        episode_count += 2 * budget
        if mean - (high - low) * math.sqrt(-log_delta / (2 * budget)) >= case.threshold:
            return episode_count
        budget = 2 * budget
        log_delta = log_delta - math.log(2)
    return math.inf


def count_episodes_to_check(case, seed, max_episodes):
    """The same with `gp.check` as the test. It may use four times the training budget, and stops at "misses"."""
    mdp = case.model
    rng = np.random.default_rng(seed)
    q = np.where(mdp.allowed, 0.0, -np.inf)
    visits = np.zeros(mdp.allowed.shape)
    budget = 16
    problem = declare_model_problem(mdp, threshold=case.threshold, **case.declarations)
    arguments = {"threshold": case.threshold, "delta": case.delta, "rng": rng, **case.declarations}
    episode_count = 0
    while episode_count + budget < max_episodes:
        run_episodes(mdp.dynamics, mdp.horizon, q, visits, budget, True, rng)
        arguments["delta"] /= 2
        table = np.broadcast_to(q.argmax(axis=2), (mdp.horizon, mdp.states.size))
        result = gp.check(mdp, problem.policy(table), max_episodes=4 * budget, **arguments)
        episode_count += budget + result.episodes
        if result.verdict == "meets":
            return episode_count
        budget = 2 * budget
    return math.inf
