"""The interface of a refuter."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from goodpolicy.verification.verifier import TrialDecision


class Refuter(ABC):
    """Bounds the expected return of every policy in some set from above.

    Attributes:
        upper_bound: In internal units. It holds at all times with the refuter's share of δ.
        is_refuted: Whether `upper_bound` has ruled out the threshold plus the tolerance.
        needs_markov_declaration: Whether both rest on Markov states that the user has not declared.
        violation: The assumption that the episodes contradict, if any. The bound is then trivial.
        contradiction: The advice if one policy's returns drift or contradict a declaration. It voids both verdicts.
    """

    upper_bound = float("inf")
    is_refuted = False
    needs_markov_declaration = False
    violation: str | None = None
    contradiction: str | None = None

    def register_trial(self, number: int, decision: TrialDecision) -> None:
        """Record `decision` before its episode is run."""

    @abstractmethod
    def record_result(self, number: int, policy: Any, outcome: Any | None) -> None:
        """Take the outcome of an open trial of `policy`, or `None` if it was lost or overridden."""

    def accept_refutation(self, upper_bound: float) -> None:
        """Take a refutation that a study has recorded."""
        self.upper_bound = upper_bound
        self.is_refuted = True

    @abstractmethod
    def snapshot(self, encode_policy: Callable[[Any], Any]) -> dict[str, Any]:
        """Return the samples, and every constant that the bound depends on."""

    @abstractmethod
    def restore(self, state: dict[str, Any], decode_policy: Callable[[Any, int | None], Any]) -> None: ...
