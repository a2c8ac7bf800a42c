"""What makes two calls the same run: the settings, the seed, and fingerprints of the environment and the policies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goodpolicy.core.fingerprints import Fingerprint, find_mismatch, intersect_fingerprints
from goodpolicy.core.provenance import Provenance, get_versions
from goodpolicy.core.validation import validate_integer
from goodpolicy.errors import InputError
from goodpolicy.methods.protocol import SequentialMethod
from goodpolicy.methods.report import Verdict
from goodpolicy.policies.provenance import describe_policy
from goodpolicy.results.fields import ResultFields
from goodpolicy.rollouts.seeding import SEED_SCHEME, SeedSchedule
from goodpolicy.serialization.json_codec import DECODING_ERRORS
from goodpolicy.serialization.problems import require_same_settings

Rng = np.random.Generator | np.random.SeedSequence | int | None


def draw_seed(rng: Rng) -> int:
    """Return a 63-bit seed from the caller's argument `rng`."""
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise InputError(f"rng must be a whole number from 0, or a NumPy generator, not {rng!r}.") from None


def build_policy_provenance(policy: Any) -> Provenance:
    """Return the provenance of a result whose episodes ran elsewhere."""
    return Provenance(None if policy is None else describe_policy(policy), None, None, get_versions())


class RunIdentity:
    """Validates `resume` against this call, and writes the checkpoint from which a later call can resume.

    Args:
        settings: What was asked and declared, as a result stores it.
        rng: The caller's seed. A resumed run keeps its own.
        resume: The undecided result to continue from.
        compute_fingerprint: Digests the environment and the policies.
        build_provenance: Maps the result's policy, or `None`, to the result's provenance.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        rng: Rng = None,
        resume: ResultFields | None = None,
        compute_fingerprint: Callable[[], Fingerprint] = dict,
        build_provenance: Callable[[Any], Provenance] = build_policy_provenance,
    ) -> None:
        self.build_provenance = build_provenance
        self.settings = settings
        self.resume = resume
        self.seed = draw_seed(rng)
        self.seed_scheme = SEED_SCHEME
        self.fingerprint = compute_fingerprint()
        self._compute_fingerprint = compute_fingerprint
        if resume is None:
            return
        if not isinstance(resume, ResultFields):
            raise InputError(
                f"resume takes an undecided result, not a {type(resume).__name__}. Read a file with gp.load."
            )
        if resume.verdict is not Verdict.UNDECIDED:
            raise InputError(
                f'The run to resume is already decided: its verdict is "{resume.verdict.value}". Only an undecided '
                "run can continue. Use that verdict, or omit resume to start a new run."
            )
        if resume.checkpoint is None:
            raise InputError(
                "The run to resume has no checkpoint. A run with storage continues if you pass that storage again, "
                "without resume. Otherwise its method cannot continue, so start a new run."
            )
        fixed_settings = {name: value for name, value in settings.items() if name != "tolerance"}
        require_same_settings(resume.settings, fixed_settings, "The run to resume")
        self.continue_from(resume.checkpoint, "resume", had_error=resume.stopped_by == "error")

    def continue_from(self, record: dict[str, Any], source: str, had_error: bool = False) -> None:
        """Take the seed of the checkpoint or study that `source` names, if its fingerprint matches."""
        self.seed = validate_integer(record["seed"], f"The seed of {source}", 0) % 2**63
        self.seed_scheme = record["seed_scheme"]
        stored = record["fingerprint"]
        if had_error:  # A function among the environment's options may have been repaired.
            stored = {path: value for path, value in stored.items() if not (path.startswith("env.") and "@" in path)}
        if (path := find_mismatch(stored, self.fingerprint)) is not None:
            raise InputError(
                f"{path.partition('@')[0]} does not match {source}: its fingerprint is {self.fingerprint[path]!r}, but "
                f"the run was started with {stored[path]!r}. Pass the same environment and policy, with the same "
                "settings, or start a new run."
            )
        if stored:
            self.fingerprint = intersect_fingerprints(stored, self.fingerprint)

    def create_seed_schedule(self, call: str) -> SeedSchedule:
        """Return the episode seeds of this run. `call` is "find", "check" or "choose"."""
        return SeedSchedule(self.seed, call, self.seed_scheme)

    def create_method_rng(self) -> np.random.Generator:
        """Return the generator for a method's own decisions, which differs in each resumed call."""
        return np.random.default_rng([self.seed, 0 if self.resume is None else self.resume.episodes])

    def restore_method(self, method: SequentialMethod[Any]) -> None:
        if self.resume is not None and self.resume.checkpoint is not None:
            try:
                method.restore(self.resume.checkpoint["method"])
            except DECODING_ERRORS as error:
                raise InputError(f"The result cannot be resumed. {error}") from None

    def build_checkpoint(self, method: SequentialMethod[Any]) -> dict[str, Any] | None:
        if (state := method.snapshot()) is None:
            return None
        # What changed during the run is the policy's memory or a cache, so it does not identify the policy.
        fingerprint = intersect_fingerprints(self.fingerprint, self._compute_fingerprint())
        return {"seed": self.seed, "seed_scheme": self.seed_scheme, "fingerprint": fingerprint, "method": state}
