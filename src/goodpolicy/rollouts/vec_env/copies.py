"""Control of the individual environments inside a `DummyVecEnv` or a `SubprocVecEnv`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from goodpolicy.core.gym_bridge import Env
from goodpolicy.core.sb3_bridge import is_sb3_instance
from goodpolicy.policies.adapters import NEW_LIFE_KEY
from goodpolicy.policies.masks import add_mask_to_info, find_mask_method
from goodpolicy.rollouts.monitored_episodes import StepResult, get_episode_functions
from goodpolicy.rollouts.vector_copies import DISPATCHER_ATTRIBUTE, create_monitor, dispatch_call

_CONTROLLER_ATTRIBUTE = "goodpolicy_controller"
_REPLY_TIMEOUT_SECONDS = 0.5


class VecEnvCopies:
    """Calls functions on each copy of an unwrapped `VecEnv`, in the process that holds the copy.

    Attributes:
        count: Number of accessible copies. It is 0 for a natively vectorised environment.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._has_workers = is_sb3_instance(env, "SubprocVecEnv")
        self.count: int = env.num_envs if self._has_workers or is_sb3_instance(env, "DummyVecEnv") else 0
        for index in range(self.count * self._has_workers):
            env.set_attr(DISPATCHER_ATTRIBUTE, partial(dispatch_call, index), index)

    def call_each(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]] | None = None) -> list[Any]:
        """Return `function(copy, *arguments[index])` for each copy. `function` must be importable."""
        arguments = arguments or [()] * self.count
        if self._has_workers:
            return list(self._env.env_method(DISPATCHER_ATTRIBUTE, function, arguments))
        return [function(self._env.envs[index], *arguments[index]) for index in range(self.count)]

    def discard_replies(self) -> None:
        """Wait for an interrupted call, and discard its replies. If a worker hangs, terminate the workers."""
        if not self._has_workers:
            return
        try:
            for remote in self._env.remotes:
                remote.send(("get_attr", DISPATCHER_ATTRIBUTE))  # Its reply follows all earlier ones.
            for remote in self._env.remotes:
                reply = None
                while not isinstance(reply, partial):
                    if not remote.poll(_REPLY_TIMEOUT_SECONDS):
                        raise TimeoutError
                    reply = remote.recv()
            self._env.waiting = False
        except Exception:
            for process in self._env.processes:
                process.kill()
            self._env.closed = True
            raise


class CopyController:
    """Replaces `step` and `reset` of one copy, which then runs only the episodes that are requested.

    A `VecEnv` cannot reset one copy. So a requested reset is reported as the end of an episode in the next step, which
    also clears that copy's state in wrappers such as `VecFrameStack`.
    """

    def __init__(self, env: Env, *monitor_arguments: Any) -> None:
        self.monitor = create_monitor(env, *monitor_arguments)
        self._env = env
        self._reset_episode, self._step_episode = get_episode_functions(env, self.monitor)
        self._get_mask = find_mask_method(env)
        self._replaced: dict[str, Any] = {name: vars(env)[name] for name in ("step", "reset") if name in vars(env)}
        self._own_step = env.step
        self._own_reset = env.reset
        self._pending_seed: int | None = None
        self._is_released = False
        self._is_running = False
        self._has_ended = False
        self._observation: Any = None
        self._info: dict[str, Any] = {}
        vars(env).update({"step": self._step, "reset": self._get_reset_result, _CONTROLLER_ATTRIBUTE: self})

    def request_episode(self, seed: int | None) -> None:
        """Stop the current episode, and start the one with `seed`, if any, in the next step."""
        self._pending_seed = seed
        self._is_running = self._is_released = False

    def release(self) -> None:
        """Pass `step` and `reset` on to the copy, until the next request."""
        self._is_released = True

    def restore(self) -> None:
        """Leave the copy with its own methods, and ready for a step."""
        for name in "step", "reset", _CONTROLLER_ATTRIBUTE:
            del vars(self._env)[name]
        vars(self._env).update(self._replaced)
        if self._has_ended:
            self._own_reset()

    def _step(self, action: Any) -> StepResult:
        if self._is_released:
            if self._has_ended:
                self._get_reset_result()
            return self._own_step(action)
        if not self._is_running:
            is_starting = self._pending_seed is not None
            return self._observation, 0.0, is_starting, False, {}
        self._observation, reward, terminated, truncated, info = self._step_episode(action)
        if terminated or truncated:
            self._is_running = False
            self._has_ended = True
        elif self._get_mask is not None:
            info = add_mask_to_info(info, self._get_mask(), self._env.action_space)
        self._info = info
        return self._observation, reward, terminated or NEW_LIFE_KEY in info, truncated, dict(info)

    def _get_reset_result(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        if self._is_released:
            self._has_ended = False
            return self._own_reset(**options)
        if (seed := self._pending_seed) is not None:
            self._pending_seed = None
            self._observation, self._info = self._reset_episode(seed=seed)
            self._is_running = True
            self._has_ended = False
            if self._get_mask is not None:
                self._info = add_mask_to_info(self._info, self._get_mask(), self._env.action_space)
        return self._observation, self._info


def attach_controller(env: Env, *monitor_arguments: Any) -> None:
    """Put `env` under a new `CopyController`."""
    detach_controller(env)
    CopyController(env, *monitor_arguments)


def detach_controller(env: Env) -> None:
    """Undo `attach_controller`, if it was called."""
    if (controller := vars(env).get(_CONTROLLER_ATTRIBUTE)) is not None:
        controller.restore()


def request_episode(env: Env, is_selected: bool, seed: int | None) -> None:
    """Call `CopyController.request_episode` if `is_selected`."""
    if is_selected:
        vars(env)[_CONTROLLER_ATTRIBUTE].request_episode(seed)


def release_copy(env: Env) -> None:
    """Call `CopyController.release`."""
    vars(env)[_CONTROLLER_ATTRIBUTE].release()


def poll_monitor(env: Env) -> Any:
    """Return `MonitoredReset.poll` of a controlled copy."""
    return vars(env)[_CONTROLLER_ATTRIBUTE].monitor.poll()
