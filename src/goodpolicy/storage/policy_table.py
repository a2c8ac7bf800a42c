"""The policies of a study, by id."""

from typing import Any

from goodpolicy.errors import InputError
from goodpolicy.serialization import json_codec
from goodpolicy.serialization.policies import PolicyCodec
from goodpolicy.storage.event_store import EventStore

CACHE_SIZE = 16
UNSTORED_DIGEST = "unstored"  # One row stands for every exploration policy that is the user's own code.


class PolicyTable:
    """Keeps the recently used policies in memory, so that the learner is told the very objects that it proposed."""

    def __init__(self, store: EventStore, codec: PolicyCodec) -> None:
        self._store = store
        self._codec = codec
        self._cache: dict[int, Any] = {}

    def store_policy(self, policy: Any, is_candidate: bool) -> int:
        """Return the id of `policy`, which is added to the study if it is new."""
        digest = self._codec.compute_digest(policy)
        if digest is None and is_candidate:
            raise InputError(
                "storage cannot hold a candidate that is a function or an object, because a study stores no code. "
                "Propose tables, with Learner.policy, or use resume in place of storage."
            )
        policy_id = self._store.find_policy_id(digest or UNSTORED_DIGEST)
        if policy_id is None:
            text = json_codec.dumps(self._codec.encode(policy))
            # A control without a candidate has the id 0, so that protocols are numbered from 1.
            policy_id = self._store.append_policy(digest or UNSTORED_DIGEST, text, 0 if policy is None else None)
        self._remember_policy(policy_id, policy)
        return policy_id

    def find_policy_id(self, policy: Any) -> int | None:
        digest = None if policy is None else self._codec.compute_digest(policy)
        return None if digest is None else self._store.find_policy_id(digest)

    def read_policy(self, policy_id: int) -> Any | None:
        """Return a policy, or `None` if it could not be stored."""
        if policy_id not in self._cache:
            with self._store.decoding(f"policy {policy_id}"):
                digest, text = self._store.read_policy(policy_id)
                policy = self._codec.decode(json_codec.loads(text))
                if digest != (self._codec.compute_digest(policy) or UNSTORED_DIGEST):
                    raise ValueError("It does not match its digest.")
            self._remember_policy(policy_id, policy)
        return self._cache[policy_id]

    def clear_cache(self) -> None:
        """Call this after a rollback, which may free ids for other policies."""
        self._cache.clear()

    def _remember_policy(self, policy_id: int, policy: Any) -> None:
        self._cache.pop(policy_id, None)
        self._cache[policy_id] = policy
        if len(self._cache) > CACHE_SIZE:
            del self._cache[next(iter(self._cache))]
