"""The provenance of a result as JSON."""

from typing import Any

from goodpolicy.core.provenance import EnvironmentProvenance, PolicyProvenance, Provenance


def encode_provenance(provenance: Provenance) -> dict[str, Any]:
    policy, baseline, environment, versions = provenance
    return {
        "policy": policy and _encode_policy(policy),
        "baseline": baseline and _encode_policy(baseline),
        "environment": environment
        and {"name": environment.name, "wrappers": environment.wrappers, "digest": environment.digest},
        "versions": versions,
    }


def decode_provenance(record: dict[str, Any]) -> Provenance:
    environment = record["environment"]
    return Provenance(
        record["policy"] and _decode_policy(record["policy"]),
        record["baseline"] and _decode_policy(record["baseline"]),
        environment
        and EnvironmentProvenance(environment["name"], tuple(environment["wrappers"]), environment["digest"]),
        dict(record["versions"]),
    )


def _encode_policy(policy: PolicyProvenance) -> dict[str, Any]:
    return {"name": policy.name, "digest": policy.digest, "files": policy.files}


def _decode_policy(record: dict[str, Any]) -> PolicyProvenance:
    return PolicyProvenance(record["name"], record["digest"], dict(record["files"]))
