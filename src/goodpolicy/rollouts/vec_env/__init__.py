"""Episodes on a Stable-Baselines3 `VecEnv`. No module here imports that library."""
