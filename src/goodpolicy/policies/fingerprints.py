"""Fingerprints that tell policies apart across processes."""

from contextlib import suppress
from typing import Any

from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint, compute_fingerprint
from goodpolicy.errors import InputError
from goodpolicy.policies.adapters import ENTRY_POINTS, ImmutablePolicy, find_reset_methods
from goodpolicy.policies.copying import PolicyTemplate
from goodpolicy.policies.snapshots import PolicySnapshot
from goodpolicy.policies.tabular import Policy


def compute_policy_fingerprint(policy: Any) -> str:
    """Digest the code and data on which a policy's actions depend.

    Args:
        policy: Any accepted policy.

    Returns:
        32 hexadecimal digits. They are equal for a policy and its snapshot, and for the same definition in another
        process of the same Python version.
    """
    return combine_fingerprint(compute_policy_components(policy))


def compute_policy_components(policy: Any, prefix: str = "policy") -> Fingerprint:
    """Digest each attribute of a policy separately, as it is at the start of an episode.

    Args:
        policy: Any accepted policy. It is not modified.
        prefix: The first element of each path.

    Returns:
        A digest for each attribute path.
    """
    if isinstance(policy, PolicySnapshot):
        policy = policy.create_copy(0)
    if isinstance(policy, ImmutablePolicy):
        return compute_fingerprint(policy.fingerprint, prefix=prefix)
    if isinstance(policy, Policy):
        return compute_fingerprint((*policy.sparse_table, policy.allowed), prefix=prefix)
    with suppress(InputError):  # An uncopyable policy is digested in its current state.
        if find_reset_methods(policy):
            policy = PolicyTemplate(policy, share_weights=True).create_copy(0)
            for reset in find_reset_methods(policy):
                with suppress(Exception, SystemExit):  # The first episode reports the failure.
                    reset()
    return compute_fingerprint(policy, ENTRY_POINTS, prefix)
