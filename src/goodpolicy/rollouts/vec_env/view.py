"""A private chain of a `VecEnv`'s wrappers, which leaves the caller's statistics and logs as they are."""

from typing import Any

import numpy as np

from goodpolicy.core.sb3_bridge import is_sb3_instance, list_vec_layers


class _Layer:
    """The minimal `VecEnvWrapper`. It keeps the rewards of the last step."""

    def __init__(self, venv: Any) -> None:
        self.venv = venv
        self.rewards: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.venv, name)

    def step_async(self, actions: Any) -> None:
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        result = self.venv.step_wait()
        self.rewards = np.array(result[1])
        return result


class _FrozenNormalization(_Layer):
    """Replaces `VecNormalize`. It updates nothing, leaves rewards raw, and has separate statistics for each slot."""

    def __init__(self, venv: Any, original: Any) -> None:
        super().__init__(venv)
        self.observation_space = original.observation_space
        self.original = original
        self.normalizers = [original] * original.num_envs

    def reset(self) -> Any:
        return self._normalize_batch(self.venv.reset())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for slot in np.flatnonzero(dones):
            if "terminal_observation" in (info := infos[slot]):
                info["terminal_observation"] = self.normalizers[slot].normalize_obs(info["terminal_observation"])
        return self._normalize_batch(observations), rewards, dones, infos

    def _normalize_batch(self, observations: Any) -> Any:
        batches = {each: each.normalize_obs(observations) for each in dict.fromkeys(self.normalizers)}
        if len(batches) == 1:
            return batches[self.normalizers[0]]
        return _merge_rows([batches[each] for each in self.normalizers])


def _merge_rows(batches: list[Any]) -> Any:
    """Return a batch that has its row `slot` from `batches[slot]`."""
    if isinstance(batches[0], dict):
        return {key: _merge_rows([batch[key] for batch in batches]) for key in batches[0]}
    return np.array([batch[slot] for slot, batch in enumerate(batches)])


class VecEnvView:
    """Steps the copies of `env` through shallow copies of its wrappers.

    Args:
        env: The caller's `VecEnv`.
        has_monitors: Whether the copies have a `Monitor`, whose rewards take precedence over the wrappers'.

    Attributes:
        base: The unwrapped `VecEnv`.
    """

    def __init__(self, env: Any, has_monitors: bool) -> None:
        *wrappers, self.base = list_vec_layers(env)
        self._normalization: _FrozenNormalization | None = None
        self._reward_layer = _Layer(self.base) if has_monitors and wrappers else None
        self._top: Any = self._reward_layer or self.base
        for wrapper in reversed(wrappers):
            if is_sb3_instance(wrapper, "VecNormalize"):
                self._top = self._normalization = _FrozenNormalization(self._top, wrapper)
            elif is_sb3_instance(wrapper, "VecMonitor"):
                if not has_monitors:
                    self._top = self._reward_layer = _Layer(self._top)
            elif not is_sb3_instance(wrapper, "VecVideoRecorder"):
                layer = object.__new__(type(wrapper))  # `copy.copy` recurses in the wrapper's `__getattr__`.
                vars(layer).update(vars(wrapper), venv=self._top)
                self._top = layer

    @property
    def normalizes(self) -> bool:
        return self._normalization is not None

    def select_statistics(self, slot: int, normalizer: Any | None) -> bool:
        """Give `slot` the `VecNormalize` `normalizer`, or else the caller's, and return whether that is a change."""
        assert self._normalization is not None
        previous = self._normalization.normalizers[slot]
        self._normalization.normalizers[slot] = normalizer or self._normalization.original
        return self._normalization.normalizers[slot] is not previous

    def reset(self, seed: int | None = None) -> Any:
        """Reset all copies, and return their observations. The seeds that the caller has set remain pending."""
        pending = {name: vars(self.base)[name] for name in ("_seeds", "_options") if name in vars(self.base)}
        try:
            if seed is not None:
                self.base.seed(seed)
            return self._top.reset()
        finally:
            vars(self.base).update(pending)

    def step(self, actions: Any) -> Any:
        """Like `VecEnv.step`, with the rewards that are judged."""
        self._top.step_async(actions)
        observations, rewards, dones, infos = self._top.step_wait()
        return observations, rewards if self._reward_layer is None else self._reward_layer.rewards, dones, infos
