"""Describes a policy for a result, including the files that it came from."""

from typing import Any
from weakref import WeakKeyDictionary

from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint
from goodpolicy.core.provenance import PolicyProvenance, get_object_name
from goodpolicy.policies.fingerprints import compute_policy_components, compute_policy_fingerprint

_SOURCES: WeakKeyDictionary[Any, tuple[str, dict[str, str]]] = WeakKeyDictionary()  # model -> digest, files


def register_source_files(model: Any, files: dict[str, str]) -> None:
    """Record the SHA-256 of each file that holds `model`. Results report them for as long as it is unchanged."""
    _SOURCES[model] = compute_policy_fingerprint(model), files


def describe_policy(policy: Any, components: Fingerprint | None = None) -> PolicyProvenance:
    """Describe `policy`. `components` replaces its own, if the environment adds observation statistics."""
    digest = combine_fingerprint(components or compute_policy_components(policy))
    source_digest, files = next((entry for model, entry in _SOURCES.items() if model is policy), (None, {}))
    return PolicyProvenance(get_object_name(policy), digest, dict(files) if source_digest == digest else {})
