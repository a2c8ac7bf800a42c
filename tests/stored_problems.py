"""The problems behind the samples in tests/stored. A sample can only be resumed on the problem that produced it."""

import gymnasium as gym
import numpy as np

import goodpolicy as gp

CLINIC_STATES = ["mild", "≥65", ("severe", 2), "well"]
CLINIC_ACTIONS = {"mild": ["wait", "low"], "≥65": ["wait", "low", "high"], ("severe", 2): ["low", "high"]}
CLINIC_SETTINGS = {"threshold": 1.3, "delta": 0.001, "horizon": 3, "minimize": True, "reward_range": (0, 1)}
GRID_SETTINGS = {"threshold": 2.0, "delta": 0.001, "horizon": 3, "reward_range": (0, 1), "stationary": True}
LAKE_SETTINGS = {"threshold": 0.5, "delta": 0.001, "return_range": (0, 1)}


def step_clinic(state, action, rng):
    recovered = rng.random() < {"wait": 0.1, "low": 0.4, "high": 0.7}[action]
    next_state = "well" if recovered else CLINIC_STATES[rng.integers(3)]
    return next_state, float(not recovered), recovered


def make_clinic():
    """Named states, admissible actions and costs."""
    return gp.Simulator(
        lambda rng: CLINIC_STATES[rng.integers(3)], step_clinic, states=CLINIC_STATES, actions=CLINIC_ACTIONS
    )


def simulate_clinic_trial(policy, seed):
    """Return the arguments of `Study.tell` after the trial id."""
    rng = np.random.default_rng(seed)
    states = [CLINIC_STATES[rng.integers(3)]]
    actions = []
    costs = []
    terminated = False
    while len(actions) < 3 and not terminated:
        actions.append(policy(states[-1], len(actions)))
        state, cost, terminated = step_clinic(states[-1], actions[-1], rng)
        states.append(state)
        costs.append(cost)
    return states, actions, costs, terminated


class MaskedGrid(gym.Env):
    """Product spaces with offsets, and an action mask in `info`."""

    observation_space = gym.spaces.MultiDiscrete([2, 3], start=[-1, 5])
    action_space = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Discrete(2, start=7)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw_state()

    def draw_state(self):
        self.state = self.np_random.integers([-1, 5], [1, 8])
        return self.state, {"action_mask": np.array([1, 1, self.state[0] == 0, 1], np.int8)}

    def step(self, action):
        reward = float(self.np_random.random() < (0.9 if action == (self.state[1] % 2, 8) else 0.2))
        state, info = self.draw_state()
        return state, reward, False, False, info


def make_lake():
    """A Gymnasium id with options, which results fingerprint."""
    return gym.make("FrozenLake-v1", desc=["SFF", "FFF", "FHG"])


DOSE_SETTINGS = {"threshold": 2.0, "minimize": True, "horizon": 6, "reward_range": (0, 1)}


def step_dose(state, action, rng):
    level = np.clip((0.7 - 0.3 * action[1]) * state["level"] + action[0] + rng.normal(0, 0.05), 0, 3)
    return {"level": level, "phase": (state["phase"] + 1) % 3}, min(1, abs(level[0] - 1))


def make_dose():
    return gp.Simulator(
        lambda rng: {"level": rng.uniform(0, 2, 1), "phase": 0},
        step_dose,
        states=gym.spaces.Dict({"level": gym.spaces.Box(0, np.inf, (1,), np.float64), "phase": gym.spaces.Discrete(3)}),
        actions=gym.spaces.Tuple([gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)]),
    )


def build_clinic_baseline():
    """A table that takes the first action, where that is allowed."""
    return gp.find(make_clinic(), **CLINIC_SETTINGS | {"threshold": 9}).policy


CLINIC_TARGETS = [gp.CVaR(alpha=0.5, at_most=2.4), gp.Mean(at_most=1.4, std_bound=1.5)]
VERSION_3_SETTINGS = {
    "targets": lambda: CLINIC_SETTINGS | {"targets": CLINIC_TARGETS},
    "baseline": lambda: CLINIC_SETTINGS | {"threshold": 0.1, "baseline": build_clinic_baseline()},
    "tree": lambda: CLINIC_SETTINGS | {"policies": gp.DecisionTree(3)},
}
