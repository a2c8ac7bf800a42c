"""A seeded generator of tabular problems whose traits vary independently, and a room whose goal pays less with time."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from problems import Case, build_model_from_rows

MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)


class TimedRoom(gym.Env):
    """A 3 × 3 room. Actions 0 and 1 turn, 2 moves forward, and the others do nothing. The optimum is 0.955."""

    observation_space = MultiDiscrete([5, 5, 4])
    action_space = Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.array([1, 1])
        self.heading = self.step_count = 0
        return np.append(self.position, self.heading), {}

    def step(self, action):
        self.step_count += 1
        self.heading = (self.heading + {0: -1, 1: 1}.get(int(action), 0)) % 4
        if action == 2:
            self.position = (self.position + MOVES[self.heading][::-1]).clip(1, 3)
        is_goal = bool((self.position == 3).all())
        return np.append(self.position, self.heading), is_goal * (1 - 0.009 * self.step_count), is_goal, False, {}


def _sample_successors(rng):
    """Return the intended next state of each state and action: of a grid, a line or a random graph."""
    kind = rng.choice(["grid", "line", "graph"])
    if kind == "graph":
        state_count = rng.integers(8, 50)
        return rng.integers(state_count, size=(state_count, rng.integers(2, 5)))
    if kind == "line":
        states = np.arange(rng.integers(4, 14))
        return (states[:, None] + [-1, 1]).clip(0, states[-1])
    shape = rng.integers(3, 8, size=2)
    cells = (np.indices(shape).reshape(2, -1, 1) + np.transpose(MOVES)[:, None]).clip(0, shape[:, None, None] - 1)
    successors = np.ravel_multi_index(tuple(cells), shape)
    return np.where(rng.random(successors.shape) < 0.1, np.arange(len(successors))[:, None], successors)


def _sample_model(rng):
    """Return a model, and its return range if that is tighter than its rewards imply."""
    successors = _sample_successors(rng)
    state_count, useful_count = successors.shape
    useless_count = rng.choice([0, 0, 3, 10])
    successors = np.column_stack([successors, *[np.arange(state_count)] * useless_count])
    horizon = rng.integers(10, 50)
    slip_probability = rng.choice([0, rng.uniform(0.05, 0.4)])
    is_sparse, has_noisy_rewards, is_shuffled = rng.random(3) < (0.6, 0.3, 0.5)
    has_timed_rewards, has_timed_moves = rng.random(2) < (0.35, 0.2)
    state_ids = rng.permutation(state_count) if is_shuffled else np.arange(state_count)
    is_pit = rng.random(state_count) < rng.choice([0, 0.1]) * is_sparse
    state_rewards = rng.random(state_count) * (rng.random(state_count) < 0.3)
    phases = rng.uniform(0, 2 * np.pi, state_count)
    period = rng.integers(2, 10)
    rows = []
    for step, state, action in np.ndindex(horizon if has_timed_rewards or has_timed_moves else 1, *successors.shape):
        is_rotated = has_timed_moves and step // period % 2 and action < useful_count
        outcomes = [(successors[state, (action + 1) % useful_count if is_rotated else action], 1 - slip_probability)]
        if slip_probability:
            outcomes += [(each, slip_probability / useful_count) for each in successors[state, :useful_count]]
        for next_state, probability in outcomes:
            is_goal = next_state == state_count - 1
            if is_sparse:
                reward = is_goal * (1 - has_timed_rewards * 0.9 * step / horizon)
            else:
                reward = state_rewards[next_state] * (
                    1 - has_timed_rewards * np.sin(step / 5 + phases[next_state]) ** 2
                )
            is_terminal = is_sparse and (is_goal or is_pit[next_state])
            payoffs = [(reward, 0.7), (0, 0.3)] if has_noisy_rewards and reward else [(reward, 1)]
            cell = state_ids[state], action, state_ids[next_state]
            rows += [(*cell, probability * share, payoff, is_terminal, step) for payoff, share in payoffs]
    if not (has_timed_rewards or has_timed_moves):
        rows = [row[:-1] for row in rows]
    model = build_model_from_rows(rows, np.arange(state_count) == state_ids[0], horizon)
    return model, {"return_range": (0, 1)} if is_sparse else {}


def generate_varied_case(seed):
    """The threshold is 55% to 85% of the way from random play to the optimum, which is at least 25% better."""
    rng = np.random.default_rng([seed, 17])
    while True:
        model, declarations = _sample_model(rng)
        tables = rng.integers(model.actions.size, size=(8, model.horizon, model.states.size))
        random_value = np.mean([model.value(table) for table in tables])
        optimum = model.optimal_value()
        if optimum > max(0.2, 1.25 * random_value):
            return Case(model, random_value + rng.uniform(0.55, 0.85) * (optimum - random_value), 0.05, declarations)
