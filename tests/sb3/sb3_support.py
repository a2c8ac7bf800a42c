"""Models and environments for the tests that need PyTorch, which `make test-sb3` runs."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

torch.set_num_threads(1)

CARTPOLE = {"threshold": 475, "return_range": (0, 500), "rng": 0}
# No sample is this near the ends of its range, so a run lasts until max_episodes.
UNDECIDABLE = {"threshold": 0, "return_range": (-1e6, 1e6), "rng": 0}


def create_linear_model(weights, env="CartPole-v1"):
    """Return a PPO model that pushes right if `weights @ observation` is positive."""
    model = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, seed=0, device="cpu")
    with torch.no_grad():
        model.policy.action_net.weight[:] = torch.tensor([[0.0] * 4, weights])
    return model


def create_balancing_model():
    return create_linear_model([0.1, 0.3, 10.0, 3.0])


def create_falling_model():
    return create_linear_model([0.0, 0.0, 1.0, 0.0])


class SeedLog(gym.Wrapper):
    """Logs the seeds of all copies in one process."""

    seeds: ClassVar[list] = []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seeds.append(int(seed))
        return super().reset(seed=seed, options=options)


class Game(gym.Env):
    """Has three lives of random lengths, a score above 1 at each step, and one forbidden action."""

    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self):
        self.ale = self
        self.life_count = 0
        self.forbidden_action = 0

    def lives(self):
        return self.life_count

    def action_masks(self):
        return np.arange(3) != self.forbidden_action

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.life_count = 3
        return self.draw_observation(), {}

    def step(self, action):
        reward = 0.0 if action == self.forbidden_action else 2.0 + int(action)
        self.life_count -= self.np_random.random() < 0.2
        return self.draw_observation(), reward, self.life_count == 0, False, {}

    def draw_observation(self):
        self.forbidden_action = self.np_random.integers(3)
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)
