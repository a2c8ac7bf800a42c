"""Recognises Stable-Baselines3's objects without importing it, which would import PyTorch."""

from typing import Any, Protocol, TypeGuard


class VecEnv(Protocol):
    """Stands for Stable-Baselines3's `VecEnv` in annotations."""

    num_envs: int

    def step_wait(self) -> Any: ...

    def close(self) -> None: ...


def is_sb3_instance(value: Any, *class_names: str) -> bool:
    """Return whether `value` is an instance of one of the named classes of Stable-Baselines3."""
    return any(
        cls.__name__ in class_names and cls.__module__.startswith("stable_baselines3.") for cls in type(value).__mro__
    )


def is_vec_env(value: Any) -> TypeGuard[VecEnv]:
    return is_sb3_instance(value, "VecEnv")


def list_statistics(normalizer: Any | None) -> list[tuple[str, Any]]:
    """Return the names and values that determine how a `VecNormalize` transforms observations."""
    names = ("obs_rms",) if normalizer is None else ("obs_rms", "norm_obs", "clip_obs", "epsilon")
    return [(name, None if normalizer is None else vars(normalizer).get(name)) for name in names]


def list_vec_layers(env: Any) -> list[Any]:
    """Return the wrappers of a `VecEnv` from the outermost to the innermost, and then the unwrapped one."""
    return [env, *list_vec_layers(env.venv)] if is_sb3_instance(env, "VecEnvWrapper") else [env]
