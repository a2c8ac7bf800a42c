"""The digest by which a sweep's file identifies its settings. Stored files depend on its exact value."""

import hashlib
from typing import Any

_VERSION_1_KEYS = (
    *("threshold", "delta", "horizon", "reward_range", "return_range", "minimize", "tolerance"),
    *("states", "actions", "stationary", "rewards", "allowed", "method"),
)
_KEYS = {1: _VERSION_1_KEYS, 2: (*_VERSION_1_KEYS, "markov", "observation_space", "action_space")}
_TARGET_KEYS = "targets", "std_bound", "has_baseline", "family", "fingerprint"


def compute_sweep_digest(
    run_settings: list[dict[str, Any]], max_episodes: int | None, max_seconds: float | None, version: int
) -> str:
    """Digest the settings of each kind of run, as a result stores them, in the layout of format `version`."""
    limits = {"max_episodes": max_episodes, "max_seconds": max_seconds}
    entries = [
        [{key: settings.get(key) for key in _KEYS[version]}, settings["environment"], limits]
        for settings in run_settings
    ]
    for entry, settings in zip(entries, run_settings, strict=True):
        if any(settings[key] for key in _TARGET_KEYS):  # Other sweeps keep their digests.
            entry.append({key: settings[key] for key in _TARGET_KEYS})
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:12]
