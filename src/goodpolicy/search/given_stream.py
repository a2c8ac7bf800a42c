"""The policies of a generator, with what a resumed run needs to recognise them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint, intersect_fingerprints

PAUSE = object()  # A generator yields this to stop the run without declaring that its policies have ended.
PAUSE_STOP_REASON = "training"
LAST_UNCHANGED = object()  # Follows the last policy, if the end of the generator has not modified it.


class PolicyStream(Iterator[Any]):
    """Yields `policies`, and records their fingerprints.

    Args:
        policies: The caller's generator.
        compute_components: Digests one policy.
    """

    def __init__(self, policies: Iterator[Any], compute_components: Callable[[Any], Fingerprint]) -> None:
        self._policies = policies
        self._compute_components = compute_components
        self._last_policy: Any = None
        self._digests: list[str] = []
        self._components: Fingerprint = {}

    def __next__(self) -> Any:
        try:
            policy = next(self._policies)
        except StopIteration:
            last_policy, self._last_policy = self._last_policy, None
            if last_policy is None or not self._are_digests_distinct() or not self._is_last_policy(last_policy):
                raise
            return LAST_UNCHANGED
        if policy is not PAUSE:
            self._last_policy = policy
            self._components = self._compute_components(policy)
            self._digests.append(combine_fingerprint(self._components))
        return policy

    def snapshot(self, paused_policy: Any | None) -> dict[str, Any]:
        """`paused_policy` is the last policy, unless it was abandoned."""
        components = None
        if paused_policy is not None:  # What changed during the run is its memory.
            components = intersect_fingerprints(self._components, self._compute_components(paused_policy))
        return {"digests": list(self._digests), "paused": components}

    def restore(self, state: dict[str, Any], candidate: Any | None) -> Any | None:
        """Continue from `snapshot`, and return the paused policy, or None if it is unavailable or has changed.

        Args:
            state: The snapshot.
            candidate: The candidate of the resumed result. It is None if that was read from a file. The generator
                must then yield the policy again: first, or after those that it yielded before it.
        """
        self._digests = list(state["digests"])
        self._components = state["paused"] or {}
        if self._components:
            is_available = candidate is not None and self._is_last_policy(candidate)
            self._last_policy = candidate if is_available else self._skip_to_last_policy()
        return self._last_policy

    def _skip_to_last_policy(self) -> Any | None:
        for policy in self._policies if self._are_digests_distinct() else ():
            if policy is not PAUSE and self._is_last_policy(policy):
                return policy
            if policy is PAUSE or combine_fingerprint(self._compute_components(policy)) not in self._digests:
                self._policies = itertools.chain([policy], self._policies)
                break
        return None

    def _is_last_policy(self, policy: Any) -> bool:
        return self._components.items() <= self._compute_components(policy).items()

    def _are_digests_distinct(self) -> bool:
        """Equal digests suggest state that no fingerprint reaches, such as weights in native code."""
        return len(set(self._digests)) == len(self._digests)
