"""Fingerprints and descriptions of an environment with its wrappers."""

import inspect
from collections.abc import Sequence
from typing import Any

from goodpolicy.core import gym_bridge
from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint, compute_fingerprint
from goodpolicy.core.gym_bridge import Env, VectorEnv
from goodpolicy.core.provenance import EnvironmentProvenance

# They affect no episode, except that the horizon stands for TimeLimit, and the policy's statistics for VecNormalize.
_PASSIVE_WRAPPERS = frozenset(
    {
        "HumanRendering",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
        "TimeLimit",
        "VecCheckNan",
        "VecNormalize",
        "VecVideoRecorder",
    }
)
_MONITORS = frozenset({"Monitor", "VecMonitor"})  # Only their position matters: it determines the rewards.
_IGNORED_PARAMETERS = frozenset({"self", "env", "venv", "render_mode"})


def compute_environment_fingerprint(env: Env | VectorEnv) -> Fingerprint:
    """Digest the id, the options and the wrappers of `env`. The environment's own code is excluded."""
    *wrappers, inner = gym_bridge.iterate_layers(env)
    fingerprint = compute_wrapper_fingerprint(wrappers, "env.wrappers")
    if (spec := inner.spec) is not None:
        fingerprint |= compute_fingerprint(spec.id, prefix="env.id")
        for name in sorted(spec.kwargs.keys() - {"render_mode"}):
            fingerprint |= compute_fingerprint(spec.kwargs[name], prefix=f"env.options.{name}")
    return fingerprint


def compute_wrapper_fingerprint(wrappers: Sequence[Any], prefix: str) -> Fingerprint:
    """Digest the names and options of those `wrappers`, outermost first, that affect episodes."""
    names: list[str] = []
    fingerprint: Fingerprint = {}
    for wrapper in wrappers:
        name = type(wrapper).__name__
        if name not in _PASSIVE_WRAPPERS | _MONITORS:
            fingerprint |= _compute_options_fingerprint(wrapper, f"{prefix}[{len(names)}]")
            names.append(name)
        elif name in _MONITORS and names:
            names.append(name)
    return compute_fingerprint(names, prefix=prefix) | fingerprint


def describe_environment(env: Env | VectorEnv) -> EnvironmentProvenance:
    """Describe `env`, but not the copies inside a vector environment."""
    *wrappers, inner = gym_bridge.iterate_layers(env)
    name = type(inner).__name__ if inner.spec is None else inner.spec.id
    fingerprint = compute_environment_fingerprint(env) | compute_fingerprint((name, gym_bridge.get_time_limit(env)))
    if inner.spec is None:
        fingerprint |= _compute_options_fingerprint(inner, "env.options")
    return EnvironmentProvenance(name, _list_names(wrappers), combine_fingerprint(fingerprint))


def add_vector_wrappers(
    copies: Sequence[EnvironmentProvenance], wrappers: Sequence[Any], fingerprint: Fingerprint
) -> EnvironmentProvenance:
    """Describe a vector environment. Without an effective wrapper, it has the digest of its equal `copies`.

    Args:
        copies: The description of each copy.
        wrappers: Those around the vector environment, outermost first.
        fingerprint: Their `compute_wrapper_fingerprint`.
    """
    digests = sorted({copy.digest for copy in copies})
    is_plain = len(digests) == 1 and len(fingerprint) == 1 and {*fingerprint.values()} == {compute_fingerprint([])[""]}
    digest = digests[0] if is_plain else combine_fingerprint(fingerprint | compute_fingerprint(digests))
    return EnvironmentProvenance(copies[0].name, _list_names(wrappers) + copies[0].wrappers, digest)


def _list_names(wrappers: Sequence[Any]) -> tuple[str, ...]:
    return tuple(type(wrapper).__name__ for wrapper in wrappers)


def _compute_options_fingerprint(layer: Any, prefix: str) -> Fingerprint:
    """Digest the constructor's arguments: those that Gymnasium recorded, or else the attributes of the same names."""
    attributes = vars(layer)
    options = attributes.get("_saved_kwargs") or {
        name: attributes.get(f"_{name}", attributes.get(name)) for name in inspect.signature(layer.__init__).parameters
    }
    fingerprint: Fingerprint = {}
    for name in sorted(options.keys() - _IGNORED_PARAMETERS):
        fingerprint |= compute_fingerprint(options[name], prefix=f"{prefix}.{name}")
    return fingerprint
