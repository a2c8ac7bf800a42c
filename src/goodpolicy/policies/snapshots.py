"""Immutable copies of policies, for candidates whose owner keeps modifying them."""

import copy
from typing import Any

from goodpolicy.policies.adapters import (
    AdaptablePolicy,
    ImmutablePolicy,
    Info,
    PolicyAdapter,
    PolicyContext,
    create_policy_adapter,
    find_policy_normalizer,
)
from goodpolicy.policies.copying import PolicyTemplate
from goodpolicy.policies.normalization import IdentityNormalizer
from goodpolicy.policies.tabular import Policy


def create_policy_snapshot(
    policy: Any, context: PolicyContext | None = None
) -> "Policy | ImmutablePolicy | PolicySnapshot":
    """Copy a policy, so that later changes to it have no effect on the copy.

    Attributes, closures and the globals of functions are copied. Classes and modules are shared, and so is the
    state that methods reach through them.

    Args:
        policy: Any accepted policy.
        context: Properties of the environment, used only when the snapshot is called directly.

    Returns:
        A policy that is called as `policy(observation, step, info=None)`. For a `gp.Policy` it is a `gp.Policy`.

    Raises:
        InputError: If `policy` is not a policy, or cannot be copied.
    """
    if isinstance(policy, PolicySnapshot | ImmutablePolicy):
        return policy
    if isinstance(policy, Policy):
        return Policy(policy.states, policy.actions, copy.deepcopy(policy.sparse_table), copy.deepcopy(policy.allowed))
    return PolicySnapshot(policy, context or PolicyContext())


class PolicySnapshot(AdaptablePolicy):
    """A frozen policy. Each episode runs on a new copy, and a call with `step=0` starts an episode."""

    def __init__(self, policy: Any, context: PolicyContext) -> None:
        self.needs_full_info = create_policy_adapter(policy, context).needs_full_info
        self._template = PolicyTemplate(policy, share_weights=False)
        self.shares_mutable_state = self._template.shares_mutable_state
        self.normalizer = find_policy_normalizer(policy)
        if self.normalizer not in (None, IdentityNormalizer):
            self.normalizer = find_policy_normalizer(self.create_copy(0))
        self._context = context
        self._adapter: PolicyAdapter | None = None

    def __call__(self, observation: Any, step: int, info: Info | None = None) -> Any:
        if step == 0 or self._adapter is None:
            self._adapter = self.create_adapter(self._context)
            self._adapter.start_episode(None)
        return self._adapter.compute_action(observation, step, info or {})

    def create_copy(self, seed: int | None) -> Any:
        """Return a mutable copy of the original policy, whose generators are derived from `seed`."""
        return self._template.create_copy(seed)

    def create_adapter(self, context: PolicyContext) -> PolicyAdapter:
        return _SnapshotAdapter(self, context)

    def __reduce__(self) -> tuple[Any, ...]:
        return PolicySnapshot, (self.create_copy(0), self._context)


class _SnapshotAdapter(PolicyAdapter):
    def __init__(self, snapshot: PolicySnapshot, context: PolicyContext) -> None:
        self.needs_full_info = snapshot.needs_full_info
        self._snapshot = snapshot
        self._context = context

    def start_episode(self, seed: int | None) -> None:
        self._adapter = create_policy_adapter(self._snapshot.create_copy(seed), self._context)
        self._adapter.start_episode(seed)
        self.observation_function = self._adapter.observation_function

    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        return self._adapter.compute_action(observation, step, info)
