"""Refutes a finite set of policies that must each meet several targets."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria_builder import BASELINE_COLUMN
from goodpolicy.problem.metrics import get_values
from goodpolicy.problem.target import Target
from goodpolicy.refutation.base import Refuter
from goodpolicy.verification.score_tests import detect_contradiction, is_violation_shown
from goodpolicy.verification.verifier import TrialDecision

TEST_GROWTH = 1.03  # Of a sample between two tests. Any schedule is valid.


class _Sample:
    """One policy's rows in launch order. Those before the first open one are tested."""

    def __init__(self) -> None:
        self.rows: list[Floats] = []
        self.pending_counts: dict[int, int] = {}
        self.due_count = 1.0
        self.missed_indices: list[int] = []

    @property
    def settled_count(self) -> int:
        return min(self.pending_counts, default=len(self.rows))


class JointSetRefuter(Refuter):
    """A policy is refuted once one target is shown to be violated, so the targets share δ. The policies do not.

    The arguments are those of `FiniteSetRefuter`.
    """

    def __init__(
        self,
        target: Target,
        delta_share: float,
        policy_count: int | None,
        get_index: Callable[[TrialDecision], int | None] = attrgetter("candidate_id"),
    ) -> None:
        self._target = target
        self._log_delta = math.log(target.delta) + math.log(delta_share) - math.log(len(target.criteria))
        self._policy_count = policy_count
        self._get_index = get_index
        self._samples: dict[int, _Sample] = {}
        self._open_rows: dict[int, tuple[int, int, bool]] = {}  # trial number -> policy index, row, is baseline
        self._unpaired: tuple[int, int] | None = None

    def is_candidate_refuted(self, candidate_id: int) -> bool:
        return bool(self.get_missed_indices(candidate_id))

    def get_missed_indices(self, candidate_id: int) -> list[int]:
        """Return the indices of the criteria that the policy is shown to violate."""
        return self._samples[candidate_id].missed_indices if candidate_id in self._samples else []

    def is_sample_passing(self, candidate_id: int) -> bool:
        """Return whether the policy's sample meets every target, which is no evidence."""
        if (sample := self._samples.get(candidate_id)) is None:
            return False
        values = np.array(sample.rows)
        return all(criterion.is_met_by(criterion.compute_quantities(values)) for criterion in self._target.criteria)

    def register_trial(self, number: int, decision: TrialDecision) -> None:
        if self._unpaired is not None:
            self._open_rows[number] = *self._unpaired, True
            self._unpaired = None
        elif (index := self._get_index(decision)) is not None:
            sample = self._samples.setdefault(index, _Sample())
            row = len(sample.rows)
            sample.rows.append(np.full(len(self._target.columns) + self._target.has_baseline, math.nan))
            sample.pending_counts[row] = 1 + self._target.has_baseline
            self._open_rows[number] = index, row, False
            self._unpaired = (index, row) if self._target.has_baseline else None

    def record_result(self, number: int, policy: Any, outcome: Any | None) -> None:
        if number not in self._open_rows:
            return
        index, row, is_baseline = self._open_rows.pop(number)
        sample = self._samples[index]
        if outcome is not None and is_baseline:
            sample.rows[row][BASELINE_COLUMN] = get_values(outcome)[0]
        elif outcome is not None:
            sample.rows[row][: len(self._target.columns)] = get_values(outcome)
        sample.pending_counts[row] -= 1
        if not sample.pending_counts[row]:
            del sample.pending_counts[row]
        if sample.settled_count >= sample.due_count:
            self._test_sample(sample)

    def close_set(self, policy_count: int) -> None:
        """Declare the size of the set, once a generator of policies has ended."""
        self._policy_count = policy_count
        self._update_verdict()

    def test_assumptions(self) -> None:
        samples = (np.array(sample.rows) for sample in self._samples.values())
        self.contradiction = next(
            filter(None, (detect_contradiction(self._target.criteria, each) for each in samples)), None
        )

    def snapshot(self, encode_policy: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            "log_delta": self._log_delta,
            "samples": [
                {
                    "index": index,
                    "rows": np.array(sample.rows),
                    "pending_counts": [list(item) for item in sample.pending_counts.items()],
                }
                for index, sample in self._samples.items()
            ],
            "open_rows": [[number, *entry] for number, entry in self._open_rows.items()],
            "unpaired": self._unpaired,
        }

    def restore(self, state: dict[str, Any], decode_policy: Callable[[Any, int | None], Any]) -> None:
        self._log_delta = state["log_delta"]
        self._open_rows = {number: (index, row, is_baseline) for number, index, row, is_baseline in state["open_rows"]}
        self._unpaired = state["unpaired"] and tuple(state["unpaired"])
        for entry in state["samples"]:
            sample = self._samples[entry["index"]] = _Sample()
            sample.rows = list(np.array(entry["rows"]))
            sample.pending_counts = dict(map(tuple, entry["pending_counts"]))
        for sample in self._samples.values():
            if sample.settled_count:
                self._test_sample(sample)

    def _test_sample(self, sample: _Sample) -> None:
        values = np.array(sample.rows[: sample.settled_count])
        sample.due_count = TEST_GROWTH * len(values)
        for index, criterion in enumerate(self._target.criteria):
            quantities = criterion.compute_quantities(values)
            # Testing is slow, and futile while the sample meets the target.
            is_suspect = index not in sample.missed_indices and not criterion.is_met_by(quantities)
            if is_suspect and is_violation_shown(criterion, quantities, self._log_delta):
                sample.missed_indices.append(index)
                self._update_verdict()

    def _update_verdict(self) -> None:
        if len(self._samples) == self._policy_count and all(map(self.is_candidate_refuted, self._samples)):
            self.test_assumptions()
            self.is_refuted = self.contradiction is None
