"""Access to the individual environments inside Gymnasium's synchronous and asynchronous vector environments."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import gymnasium as gym

from goodpolicy.core.gym_bridge import Env, VectorEnv
from goodpolicy.errors import EpisodeError
from goodpolicy.policies.masks import find_mask_method
from goodpolicy.rollouts.seed_reuse import SeedReuseDetector, UsedStates
from goodpolicy.rollouts.seeding import RepeatedSeed, reseed_for_resume, reseed_generators, seed_worker

DISPATCHER_ATTRIBUTE = "goodpolicy_dispatcher"
_MONITORED_RESETS = 6  # Autoreset adds resets that start no ticket's episode.


class VectorCopies:
    """Calls functions on each copy of a vector environment, in the process that holds the copy.

    Attributes:
        count: Number of accessible copies. It is 0 for a natively vectorised environment.
    """

    def __init__(self, env: VectorEnv) -> None:
        self._env = cast(Any, env.unwrapped)
        self._is_async = isinstance(env.unwrapped, gym.vector.AsyncVectorEnv)
        self.count = env.num_envs if self._is_async or isinstance(env.unwrapped, gym.vector.SyncVectorEnv) else 0
        if self._is_async:
            self._env.set_attr(DISPATCHER_ATTRIBUTE, [partial(dispatch_call, index) for index in range(self.count)])

    def call_each(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]] | None = None) -> list[Any]:
        """Return `function(copy, *arguments[index])` for each copy. `function` must be importable."""
        arguments = arguments or [()] * self.count
        if self._is_async:
            return list(self._env.call(DISPATCHER_ATTRIBUTE, function, arguments))
        return [function(self._env.envs[index], *arguments[index]) for index in range(self.count)]

    def abort_pending_call(self) -> None:
        """Discard the reply to an interrupted call. If a worker hangs, terminate the workers."""
        if self._is_async and not self._env.closed and (call := self._env._state.value) != "default":
            try:
                getattr(self._env, f"{call}_wait")(timeout=0.5)
            except Exception:
                for process in self._env.processes:
                    process.kill()
                with suppress(Exception):
                    self._env.close(terminate=True)


def dispatch_call(index: int, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> Any:
    """Run in a worker process. Its loop does not pass the environment, so it is read from the caller."""
    frame = inspect.currentframe()
    assert frame is not None and frame.f_back is not None
    env = next(value for value in frame.f_back.f_locals.values() if isinstance(value, gym.Env))
    return function(env, *arguments[index])


def has_mask_method(env: Env) -> bool:
    """Return whether `env.action_masks()` applies to the action space of `env`."""
    return find_mask_method(env) is not None


def get_action_masks(env: Env, is_active: bool) -> Any:
    """Return `env.action_masks()` if `is_active`, else None."""
    method = find_mask_method(env) if is_active else None
    return None if method is None else method()


class MonitoredReset:
    """Temporarily replaces `env.reset`, so that a `SeedReuseDetector` also sees automatic resets."""

    def __init__(self, env: Env) -> None:
        self.detector = SeedReuseDetector(env, episode_count=_MONITORED_RESETS)
        self.error_message: str | None = None  # An exception would end an asynchronous worker.
        self.instance_reset = vars(env).get("reset")
        self.is_paused = False  # From a repeated seed to the next new one.
        self._reset = env.reset

    def __call__(self, **options: Any) -> Any:
        if self.detector.remaining_episodes <= 0:
            return self._reset(**options)
        self.observe(self.detector.observe_episode_end)
        if options.get("seed") is not None:
            self.is_paused = isinstance(options["seed"], RepeatedSeed)
        self.detector.observe_before_reset()
        result = self._reset(**options)
        self.observe(self.detector.observe_after_reset)
        return result

    def observe(self, observe_generators: Callable[[], None]) -> None:
        if self.is_paused:
            return
        try:
            observe_generators()
        except EpisodeError as error:
            self.error_message = self.error_message or str(error)

    def poll(self) -> tuple[str | None, UsedStates, bool]:
        """Return the detected error, the generator states that were used, and whether monitoring is complete."""
        is_complete = self.detector.remaining_episodes <= 0
        if not is_complete:
            self.observe(self.detector.observe_steps)
        return self.error_message, self.detector.used_states, is_complete


def create_monitor(env: Env, coordinator_id: str, seed: int, is_resumed: bool) -> MonitoredReset:
    """Give the copy `env` its own random streams from `seed`, and return a `reset` that detects seed reuse."""
    monitor = MonitoredReset(env)
    seed_worker(coordinator_id, seed)
    reseed_generators(monitor.detector.indirect_generators.values(), seed)
    if is_resumed:
        reseed_for_resume(env, None, seed ^ 1)
    return monitor


def start_monitoring(env: Env, *monitor_arguments: Any) -> None:
    """Replace `env.reset` with the result of `create_monitor`."""
    stop_monitoring(env)
    vars(env)["reset"] = create_monitor(env, *monitor_arguments)


def poll_monitor(env: Env) -> Any:
    """Return `MonitoredReset.poll` of a monitored copy."""
    return vars(env)["reset"].poll()


def stop_monitoring(env: Env) -> None:
    """Restore `env.reset`."""
    if isinstance(monitor := vars(env).get("reset"), MonitoredReset):
        del vars(env)["reset"]
        if monitor.instance_reset is not None:
            vars(env)["reset"] = monitor.instance_reset
