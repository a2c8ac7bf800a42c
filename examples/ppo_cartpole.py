"""Train PPO on CartPole, and stop as soon as a checkpoint is certified at 475. Needs the extra [sb3]."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import goodpolicy as gp

callback = gp.sb3.CertifyCallback(make_vec_env("CartPole-v1", 8), threshold=475, return_range=(0, 500), rng=0)
model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(200_000, callback=callback)
print(f"Training took {model.num_timesteps:,} steps. Episodes by checkpoint: {callback.result.episodes_by_policy}")
