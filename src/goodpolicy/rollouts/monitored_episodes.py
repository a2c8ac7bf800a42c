"""The episodes and rewards that Stable-Baselines3's `Monitor` reports from below other wrappers."""

import copy
from collections.abc import Callable
from typing import Any

from goodpolicy.core import gym_bridge, limits
from goodpolicy.core.gym_bridge import Env, VectorEnv
from goodpolicy.core.sb3_bridge import is_sb3_instance
from goodpolicy.errors import EpisodeError
from goodpolicy.policies.adapters import NEW_LIFE_KEY

StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]


class MonitoredEpisodes:
    """Continues an episode after a lost life, and replaces each reward with the monitor's.

    Args:
        env: The environment, whose current `step` is used.
        monitor: One of its inner wrappers.
        reset: Resets `env`.
    """

    def __init__(self, env: Env, monitor: Any, reset: Callable[..., Any]) -> None:
        self._step = env.step
        self._reset = reset
        self._action_space = copy.deepcopy(env.action_space)
        self._monitor = monitor
        self._rewards: list[float] = []  # The monitor's list. It starts a new one exactly when it is reset.
        self._read_count = 0
        self._step_count = 0

    def reset(self, *, seed: int) -> Any:
        """Start a whole episode. A life-loss wrapper allows that only once the previous one is over."""
        for _ in range(limits.MAX_HORIZON):
            previous_rewards = self._monitor.rewards
            result = self._reset(seed=seed)
            if self._monitor.rewards is not previous_rewards:
                self._rewards = self._monitor.rewards
                self._read_count = self._step_count = 0
                return result
            self._finish_life()
        raise EpisodeError("A wrapper never passes reset on to Monitor, so no new episode can start.")

    def step(self, action: Any) -> StepResult:
        observation, _, terminated, truncated, info = self._step(action)
        self._step_count += 1
        if terminated and not truncated and not self._monitor.needs_reset:
            next_observation, next_info = self._reset()
            if self._monitor.rewards is self._rewards and not self._monitor.needs_reset:
                observation, terminated, info = next_observation, False, {**info, **next_info, NEW_LIFE_KEY: True}
        reward = sum(self._rewards[self._read_count :])
        self._read_count = len(self._rewards)
        # Skipped frames count towards an inner time limit, which then ends the episode before the horizon.
        return observation, reward, terminated or (truncated and self._step_count < self._read_count), truncated, info

    def _finish_life(self) -> None:
        for _ in range(limits.MAX_HORIZON):
            if any(self._step(self._action_space.sample())[2:4]):
                return


def find_monitor(env: Env | VectorEnv) -> Any | None:
    """Return the outermost `Monitor` among the wrappers of `env`."""
    return next((layer for layer in gym_bridge.iterate_layers(env) if is_sb3_instance(layer, "Monitor")), None)


def get_episode_functions(env: Env, reset: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the `reset` and `step` of the episodes that are judged. The argument `reset` resets `env`."""
    if (monitor := find_monitor(env)) is None or monitor is env:
        return reset, env.step
    episodes = MonitoredEpisodes(env, monitor, reset)
    return episodes.reset, episodes.step
