"""Episode runners execute one whole episode from a policy and a seed."""

from types import FunctionType
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.gym_bridge import Env
from goodpolicy.kernels.sampling import EpisodeBuffer, sample_episode
from goodpolicy.models.mdp import MDP
from goodpolicy.policies.adapters import PolicyAdapter, create_policy_adapter
from goodpolicy.policies.masks import add_mask_to_info, find_mask_method
from goodpolicy.policies.tabular import Policy
from goodpolicy.policies.unreset_state import UnresetStateMonitor
from goodpolicy.problem.direction import Direction
from goodpolicy.rollouts.monitored_episodes import get_episode_functions
from goodpolicy.rollouts.recorders import RecorderFactory, copy_info
from goodpolicy.rollouts.seed_reuse import SeedReuseDetector, StateHistory
from goodpolicy.rollouts.seeding import RepeatedSeed

_MAX_CACHED_ADAPTERS = 64


class GymRunner:
    """Runs episodes on one Gymnasium environment.

    Args:
        env: The environment.
        recorders: Determines what an episode returns.
        global_histories: See `SeedReuseDetector`.
    """

    def __init__(
        self, env: Env, recorders: RecorderFactory, global_histories: dict[str, StateHistory] | None = None
    ) -> None:
        self.env = env
        self.recorders = recorders
        self.detector = SeedReuseDetector(env, global_histories)
        self._get_mask = find_mask_method(env)
        self._reset, self._step = get_episode_functions(env, env.reset)
        # Holds each policy, so that its id is not reused.
        self._adapters: dict[int, tuple[Any, PolicyAdapter, UnresetStateMonitor]] = {}
        self._last_policy: Any = None  # Its adapter is kept, since a policy and its baseline alternate.

    def __call__(self, policy: Any, seed: int) -> Any:
        """Run one episode of `policy` itself, not of a copy."""
        if isinstance(policy, Policy):
            return self.run_episode(create_policy_adapter(policy, self.recorders.context), seed)
        if id(policy) not in self._adapters:
            # Inspecting a signature costs as much as several steps. Only functions are cheap enough to keep alive.
            if len(self._adapters) >= _MAX_CACHED_ADAPTERS or not isinstance(policy, FunctionType):
                self._adapters = {key: entry for key, entry in self._adapters.items() if entry[0] is self._last_policy}
            self._adapters[id(policy)] = (
                policy,
                create_policy_adapter(policy, self.recorders.context),
                UnresetStateMonitor(policy),
            )
        self._last_policy = policy
        _, adapter, monitor = self._adapters[id(policy)]
        monitor.start_episode()
        return self.run_episode(adapter, seed)

    def run_episode(self, adapter: PolicyAdapter, seed: int) -> Any:
        """Run the episode with `seed`, and return its record."""
        is_monitored = self.detector.remaining_episodes > 0 and not isinstance(seed, RepeatedSeed)
        if is_monitored:
            self.detector.observe_before_reset()
        observation, info = self._reset(seed=int(seed))
        if is_monitored:
            self.detector.observe_after_reset()
        recorder = self.recorders.start_episode(adapter, seed)
        step = self._step
        select_action = recorder.select_action
        observation_function = recorder.observation_function
        append_reward = recorder.rewards.append
        infos = recorder.infos
        get_mask = self._get_mask
        for _ in range(recorder.max_steps):
            if observation_function is not None:
                action = observation_function(observation)
            elif get_mask is None:
                action = select_action(observation, info)
            else:
                action = select_action(observation, add_mask_to_info(info, get_mask(), self.env.action_space))
            observation, reward, terminated, truncated, info = step(action)
            append_reward(float(reward))
            if infos is not None:
                infos.append(copy_info(info))
            if terminated or truncated:
                break
        if is_monitored:
            self.detector.observe_episode_end()
        return recorder.finish_episode(observation, terminated, truncated)


class ModelRunner:
    """Runs episodes of a `gp.Policy` on a model, in a kernel.

    Args:
        model: The model.
        minimize: Whether the rewards are costs, which episodes negate.
    """

    def __init__(self, model: MDP, minimize: bool = False) -> None:
        self.horizon = model.horizon
        self.dynamics = model.dynamics._replace(reward=Direction(minimize).to_internal(model.dynamics.reward))

    def __call__(self, policy: Policy, seed: int) -> Episode:
        path = self.allocate_buffer()
        steps, terminated, total = sample_episode(self.dynamics, policy.sparse_table, int(seed), path)
        return Episode(path.states[: steps + 1], path.actions[:steps], path.rewards[:steps], terminated, total)

    def allocate_buffer(self) -> EpisodeBuffer:
        """Return uninitialised buffers for one episode."""
        return EpisodeBuffer(
            np.empty(self.horizon + 1, np.int64), np.empty(self.horizon, np.int64), np.empty(self.horizon)
        )
