"""Identifies the target and the `baseline` of a run, for `resume`."""

from collections.abc import Iterable, Sequence
from typing import Any

from goodpolicy.core.fingerprints import Fingerprint, compute_fingerprint
from goodpolicy.errors import InputError
from goodpolicy.policies.fingerprints import compute_policy_components
from goodpolicy.problem.targets import TargetSpec
from goodpolicy.results.result import Result


def compute_target_fingerprint(specs: Iterable[TargetSpec], baseline: Any) -> Fingerprint:
    """Digest the code that evidence depends on, which the stored settings cannot hold."""
    functions = [metric for spec in specs for metric in spec.metrics if callable(metric)]
    fingerprint = compute_fingerprint(functions, prefix="targets") if functions else {}
    return fingerprint if baseline is None else fingerprint | compute_policy_components(baseline, "baseline")


def require_resumed_target(resume: Result | None, threshold: float | None, specs: Sequence[TargetSpec]) -> None:
    """Name the real cause, before some other argument is reported as missing."""
    if resume is not None and threshold is None and not specs:
        raise InputError("resume takes no settings from the result. Pass the same threshold and declarations again.")
