"""Refutes a finite set of given policies, with one downward bet on each."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from goodpolicy.core.episode import Episode
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.target import Target
from goodpolicy.refutation.base import Refuter
from goodpolicy.verification.drift import DRIFT_ADVICE, detect_drift
from goodpolicy.verification.mixture import MixtureWealthProcess
from goodpolicy.verification.verifier import TrialDecision
from goodpolicy.verification.wealth import LOG_ZERO


class FiniteSetRefuter(Refuter):
    """Bets on negated returns. A refutation needs every bet to succeed, so each is staked the whole share of δ.

    Args:
        target: The threshold, δ and the return range.
        delta_share: The share of δ for "none" or "misses", in (0, 1].
        policy_count: The size of the set, or `None` until `close_set` is called.
        get_index: Maps a trial to the index of its policy in the set, or to `None`. By default it is the candidate id.

    Attributes:
        processes: The downward wealth process of each candidate that has been run, by candidate id.
    """

    def __init__(
        self,
        target: Target,
        delta_share: float,
        policy_count: int | None,
        get_index: Callable[[TrialDecision], int | None] = attrgetter("candidate_id"),
    ) -> None:
        self._get_index = get_index
        self.processes: dict[int, MixtureWealthProcess] = {}
        self._target = target
        self._ruled_out_return = min(target.refutation_threshold, target.return_range[1]) - target.rounding_tolerance
        self._log_stake = math.log(target.delta) + math.log(delta_share)
        self._policy_count = policy_count
        self._open_rows: dict[int, tuple[int, int]] = {}  # trial number -> candidate id, row

    def is_candidate_refuted(self, candidate_id: int) -> bool:
        return candidate_id in self.processes and self.processes[candidate_id].is_certified

    def register_trial(self, number: int, decision: TrialDecision) -> None:
        if (candidate_id := self._get_index(decision)) is None:
            return
        log_stake = LOG_ZERO
        if candidate_id not in self.processes:
            self.processes[candidate_id] = self._create_process()
            log_stake = self._log_stake
        self._open_rows[number] = candidate_id, self.processes[candidate_id].register_trial(log_stake)

    def record_result(self, number: int, policy: Any, outcome: Episode | float | None) -> None:
        if number not in self._open_rows:
            return
        if isinstance(outcome, Episode):
            outcome = outcome.total
        candidate_id, row = self._open_rows.pop(number)
        process = self.processes[candidate_id]
        process.record_result(row, None if outcome is None else -outcome)
        if process.is_certified:
            self._update_bound()

    def record_unordered(self, returns: Floats) -> None:
        """Take all returns of the only policy at once. See `MixtureWealthProcess.record_unordered`."""
        self._open_rows = {}
        self.is_refuted = False
        self.processes.setdefault(0, self._create_process()).record_unordered(-returns, self._log_stake)
        self._update_bound()

    def close_set(self, policy_count: int) -> None:
        """Declare the size of the set, once a generator of policies has ended."""
        self._policy_count = policy_count
        self._update_bound()

    def test_assumptions(self) -> None:
        has_drift = any(detect_drift(process.observed_returns) for process in self.processes.values())
        self.contradiction = DRIFT_ADVICE if has_drift else None

    def snapshot(self, encode_policy: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            "log_stake": self._log_stake,
            "candidates": [{"id": key, "process": process.snapshot()} for key, process in self.processes.items()],
            "open_trials": [
                {"number": number, "candidate": candidate_id, "row": row}
                for number, (candidate_id, row) in self._open_rows.items()
            ],
        }

    def restore(self, state: dict[str, Any], decode_policy: Callable[[Any, int | None], Any]) -> None:
        self._log_stake = state["log_stake"]
        self._open_rows = {trial["number"]: (trial["candidate"], trial["row"]) for trial in state["open_trials"]}
        for entry in state["candidates"]:
            process = self.processes[entry["id"]] = self._create_process()
            open_rows = {row for candidate_id, row in self._open_rows.values() if candidate_id == entry["id"]}
            process.restore(entry["process"], open_rows)
        self._update_bound()

    def _create_process(self) -> MixtureWealthProcess:
        worst_return, best_return = self._target.return_limits
        return MixtureWealthProcess(-self._ruled_out_return, -best_return, -worst_return)

    def _update_bound(self) -> None:
        is_complete = len(self.processes) == self._policy_count
        if is_complete and all(process.is_certified for process in self.processes.values()):
            self.test_assumptions()
            if self.contradiction is None:
                self.is_refuted = True
                self.upper_bound = self._ruled_out_return
