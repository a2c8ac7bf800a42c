"""Estimates from all of a study's stored trials, also those told after its verdict. No verdict rests on them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.methods.report import HISTORY_GROWTH_DIVISOR, TargetResult
from goodpolicy.problem.criteria import Criterion, SharpeCriterion
from goodpolicy.search.target_results import build_target_result
from goodpolicy.serialization.episodes import decode_study_values
from goodpolicy.storage.persistent_search import PersistentSearch


class TrialOutcomes:
    """The outcome of every trial, within a transaction. A row is a trial's id less one.

    Attributes:
        rows_by_protocol: By policy id, and under `None` the controls.
        policy_id: That of the best candidate, if it is stored.
    """

    def __init__(self, search: PersistentSearch) -> None:
        self._target = search.problem.target
        self.trials = search.read_trials()
        self._statuses = ["open" if trial.end is None else trial.end.status for trial in self.trials]
        self._values = np.full((len(self.trials), max(1, len(self._target.columns))), math.nan)  # NaN unless followed.
        self.rows_by_protocol: dict[int | None, list[int]] = defaultdict(list)
        for row, (start, _, end, _) in enumerate(self.trials):
            self.rows_by_protocol[start.protocol_id].append(row)
            if end is not None and end.status == "followed":
                with search.store.decoding(f"trial {start.trial}"):
                    try:
                        self._values[row] = decode_study_values(end.episode_json or "", search.problem)
                    except EpisodeError as error:
                        raise InputError(str(error)) from None
        self._stage_starts = sorted({stage.first_trial - 1 for _, stage in search.store.read_stages()})
        with search.transaction() as replayed:
            policy, _, candidate = replayed.scheduler.get_best_candidate()
        tested = [row for row, each in enumerate(self.trials) if candidate and each.start.candidate_id == candidate.id]
        self.policy_id = self.trials[tested[0]].start.policy_id if tested else search.policies.find_policy_id(policy)
        self._basis, self._rows, self._control_rows = self._select_arms(tested)

    def summarize_rows(self, rows: Sequence[int]) -> dict[str, Any]:
        """Return the count of each status, and the mean return of the followed trials in the user's units."""
        returns = self._values[list(rows), 0]
        return {"counts": dict(Counter(self._statuses[row] for row in rows)), "mean": _compute_mean(returns)}

    def find_concurrent_controls(self, policy_id: int) -> list[int]:
        """Return the controls of the stages in which subjects got a protocol."""
        stages = np.searchsorted(self._stage_starts, self.rows_by_protocol.get(policy_id, []), "right")
        controls = np.array(self.rows_by_protocol.get(None, []), np.int64)
        return list(controls[np.isin(np.searchsorted(self._stage_starts, controls, "right"), stages)].tolist())

    def describe_estimate(self) -> dict[str, Any]:
        """Return what the estimates rest on. docs/formats.md describes the keys."""
        arms = [self._rows, *[self._control_rows] * self._target.has_baseline] if self._basis != "model" else []
        worst_cases = []
        if any(self._statuses[row] != "followed" for rows in arms for row in rows):
            worst_cases = [self._estimate_worst_outcome()] * (self._target.has_threshold or not self._target.criteria)
            worst_cases += map(self._estimate_worst_statistic, self._target.criteria[len(worst_cases) :])
        return {"basis": self._basis, "arms": list(map(self.summarize_rows, arms)), "worst_cases": worst_cases}

    def replace_estimates(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a `FindResult`, with the estimates from the trials, if the candidate has any."""
        if self._basis == "model":
            return fields
        estimate = self._estimate_outcome(self._values[self._rows, 0], self._values[self._control_rows, 0])
        *history, last_point = fields["history"]
        return fields | {
            "estimate": estimate,
            "history": (*history, last_point._replace(estimate=estimate)),
            "targets": tuple(self._update_target(index, entry) for index, entry in enumerate(fields["targets"])),
        }

    def _select_arms(self, tested: list[int]) -> tuple[str, list[int], list[int]]:
        """Return the basis of the estimates, the candidate's rows and its controls' rows.

        Exploring trials took part in selecting the candidate, so they are used only until a testing trial has ended.
        """
        explored = [] if self.policy_id is None else self.rows_by_protocol.get(self.policy_id, [])
        if any(self._statuses[row] != "open" for row in tested):
            if self._target.is_paired:
                return "test", tested, [row + 1 for row in tested if row + 1 < len(self.trials)]
            arms = ([row for row in tested if self.trials[row].start.is_control == flag] for flag in (False, True))
            return "test", next(arms), next(arms)
        if self.policy_id is None or self._target.is_paired or all(self._statuses[row] == "open" for row in explored):
            return "model", [], []
        return "exploration", explored, self.find_concurrent_controls(self.policy_id)

    def _estimate_outcome(self, returns: Floats, control_returns: Floats) -> float | None:
        """Return the mean of `returns`, or with a baseline the gain over the mean of `control_returns`."""
        mean = _compute_mean(returns)
        if mean is None or not self._target.has_baseline:
            return mean
        control_mean = _compute_mean(control_returns)
        return None if control_mean is None else float(self._target.direction.to_internal(mean - control_mean)) + 0.0

    def _estimate_worst_outcome(self) -> float | None:
        worst, best = map(self._target.direction.to_user, self._target.return_range)
        if math.isinf(worst):
            return None
        returns, control_returns = self._values[self._rows, 0], self._values[self._control_rows, 0]
        return self._estimate_outcome(_fill_missing(returns, worst), _fill_missing(control_returns, best))

    def _estimate_worst_statistic(self, criterion: Criterion) -> float | None:
        """Return `None` without finite bounds, and for a Sharpe ratio, which no one value makes worst."""
        values = self._values[self._rows]
        for column, weight in criterion.terms:
            values[:, column] = _fill_missing(values[:, column], self._target.columns[column].bounds[weight < 0])
            if np.isinf(values[:, column]).any():
                return None
        if isinstance(criterion, SharpeCriterion) or not len(values):
            return None
        return estimate if math.isfinite(estimate := criterion.estimate_statistic(values)) else None

    def _update_target(self, index: int, entry: TargetResult) -> TargetResult:
        if index == 0 and self._target.has_baseline:
            history = self._compute_gain_history()
        else:
            history = build_target_result(self._target.criteria[index], self._values[self._rows], 0.0).history
        return entry._replace(estimate=history[-1][1] if history else None, history=history)

    def _compute_gain_history(self) -> tuple[tuple[int, float], ...]:
        """Return the gain after growing counts of followed trials: those of both arms, unless they are paired."""
        rows = np.array([row for row in sorted(self._rows + self._control_rows) if self._statuses[row] == "followed"])
        is_control = np.isin(rows, self._control_rows)
        history = {}
        count = 0
        while count < len(rows):
            count = min(len(rows), count + 1 + count // HISTORY_GROWTH_DIVISOR)
            returns, flags = self._values[rows[:count], 0], is_control[:count]
            if (gain := self._estimate_outcome(returns[~flags], returns[flags])) is not None:
                history[int((~flags).sum()) if self._target.is_paired else count] = gain
        return tuple(history.items())


def _compute_mean(values: Floats) -> float | None:
    observed = values[~np.isnan(values)]
    # Rounding must not take a mean outside the range of its values.
    return float(observed.mean().clip(observed.min(), observed.max())) if len(observed) else None


def _fill_missing(values: Floats, value: float) -> Floats:
    return np.where(np.isnan(values), value, values)
