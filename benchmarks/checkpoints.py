"""Certification of PPO on CartPole during training, and the time per step beside `evaluate_policy`. Needs [sb3]."""

import argparse
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import goodpolicy as gp

from harness import print_header, print_row

ENV_ID = "CartPole-v1"
TARGET = {"threshold": 475, "return_range": (0, 500)}
SEED_COUNT = 10
COPY_COUNT = 8
REFERENCE_EPISODES = 500
TIMING_REPEATS = 15


def estimate_value(model):
    """Return the mean of many episodes, which stands for the true value."""
    env = gym.make_vec(ENV_ID, REFERENCE_EPISODES)
    observations, _ = env.reset(seed=model.num_timesteps)
    is_running = np.ones(REFERENCE_EPISODES, bool)
    total = 0.0
    while is_running.any():
        observations, rewards, terminated, truncated, _ = env.step(model.predict(observations, deterministic=True)[0])
        total += rewards[is_running].sum()
        is_running &= ~(terminated | truncated)
    return total / REFERENCE_EPISODES


class PassingCheckpointFinder(BaseCallback):
    """Finds the first checkpoint that truly passes."""

    passing_timesteps = None

    def _on_rollout_start(self):
        if self.n_calls and self.passing_timesteps is None and estimate_value(self.model) >= TARGET["threshold"]:
            self.passing_timesteps = self.model.num_timesteps

    def _on_step(self):
        return True


def measure_certification(copy_count):
    """Print the episodes and the training of each seed, and their means. Return the last certified model."""
    print_header("Seed", "Episodes", "Timesteps", "First passing checkpoint", "Ratio", "Certified value")
    rows = []
    for seed in range(SEED_COUNT):
        finder = PassingCheckpointFinder()
        callback = gp.sb3.CertifyCallback(make_vec_env(ENV_ID, copy_count), rng=seed, verbose=0, **TARGET)
        model = PPO("MlpPolicy", ENV_ID, seed=seed, device="cpu").learn(200_000, callback=[finder, callback])
        training = model.num_timesteps, finder.passing_timesteps, model.num_timesteps / finder.passing_timesteps
        rows.append([callback.result.episodes, *training, float(estimate_value(callback.result.policy))])
        print_row(seed, *rows[-1])
    print_row("Mean", *np.mean(rows, axis=0))
    return callback.result.policy


def measure_step_time(model):
    """Print the CPU time for each step that counts, over that of `evaluate_policy`. A return is a step count."""
    env = make_vec_env(ENV_ID, COPY_COUNT)
    ratios = []
    for seed in range(TIMING_REPEATS):
        start_time = time.process_time()
        result = gp.check(env, model, rng=seed, max_episodes=7 * COPY_COUNT, **TARGET)
        check_time = (time.process_time() - start_time) / result.returns.sum()
        start_time = time.process_time()
        returns, _ = evaluate_policy(model, env, result.episodes, return_episode_rewards=True)
        ratios.append(check_time * sum(returns) / (time.process_time() - start_time))
    print(
        f"Time per step over evaluate_policy's: median {np.median(ratios):.2f}, {min(ratios):.2f} to {max(ratios):.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=COPY_COUNT, help="of the evaluation environment in training")
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)  # Faster, with the same results.
    measure_step_time(measure_certification(parser.parse_args().copies))
