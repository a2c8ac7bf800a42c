"""One wealth for each target of a candidate."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria_builder import BASELINE_COLUMN
from goodpolicy.problem.target import Target
from goodpolicy.verification.bets import compute_log_factors, validate_bet
from goodpolicy.verification.score_tests import find_highest_level
from goodpolicy.verification.wealth import LOG_ZERO, WealthProcess
from goodpolicy.verification.wealth_kernels import LOG_WEALTH, RETURN, update_log_wealth


class JointWealthProcess(WealthProcess):
    """Each target's wealth receives every stake in full. The candidate is certified once each has reached 1.

    A row is one episode, or one pair with the baseline. An open or missing value scores the worst.

    Attributes:
        is_shown: For each criterion, whether its wealth has reached 1.
        completed_rows: The rows whose episodes have all ended, in that order.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target.threshold, target.return_limits[0])
        self.criteria = target.criteria
        self.is_shown = [criterion.is_always_met for criterion in self.criteria]
        self.completed_rows: list[int] = []
        self._target = target
        self._row_count = 0
        self._values = np.empty((16, len(target.columns) + target.has_baseline))
        self._bets = np.empty((16, len(self.criteria), 4))
        # In the layout of `update_log_wealth`, with a bet of 1 on the factor less 1.
        self._histories = [np.empty((16, 4)) for _ in self.criteria]
        self._pending_counts: dict[int, int] = {}

    @property
    def values(self) -> Floats:
        """Shape (rows, columns), in launch order. An open or missing value is NaN."""
        return self._values[: self._row_count]

    @property
    def log_wealths(self) -> list[float]:
        return self._get_log_wealths(self._row_count)

    @property
    def expected_log_wealths(self) -> list[float]:
        """The log wealths before the first open row, or the stake if that is the first. A shown target has 0."""
        row_count = min(self.open_rows, default=self._row_count)
        log_wealths = self._get_log_wealths(row_count) if row_count else [self.log_staked] * len(self.criteria)
        return [0.0 if is_shown else min(each, 0.0) for each, is_shown in zip(log_wealths, self.is_shown, strict=True)]

    @property
    def log_wealth(self) -> float:
        pairs = zip(self.log_wealths, self.criteria, strict=True)
        return min(log_wealth for log_wealth, criterion in pairs if not criterion.is_always_met)

    @property
    def expected_log_wealth(self) -> float:
        return min(self.expected_log_wealths)

    @property
    def observed_returns(self) -> Floats:
        """With a baseline, the advantages over it."""
        returns = self._target.compute_outcomes(self.values)
        return returns[~np.isnan(returns)]

    def register_trial(self, log_stake: float, bet: Any) -> int:
        """`bet` has one bet for each criterion."""
        if not isinstance(bet, Sequence) or len(bet) != len(self.criteria):
            raise InputError(f"A trial needs one bet for each of {len(self.criteria)} targets, not {bet!r}.")
        for criterion, each in zip(self.criteria, bet, strict=True):
            validate_bet(criterion, each)
        row = self._row_count
        if row == len(self._values):
            self._values, self._bets, *self._histories = (
                np.concatenate([array, array]) for array in (self._values, self._bets, *self._histories)
            )
        self.log_staked = float(np.logaddexp(self.log_staked, log_stake))
        self._values[row] = math.nan
        self._bets[row] = bet
        for history in self._histories:
            history[row] = log_stake, 1.0, -1.0, LOG_ZERO
        self._row_count += 1
        self.open_rows.add(row)
        self._pending_counts[row] = 1 + self._target.is_paired
        self._update_row(row)
        return row

    def record_result(self, row: int, episode_return: Any, is_baseline: bool = False) -> None:
        """`episode_return` is the episode's values, or `None` if it is missing."""
        if episode_return is not None and is_baseline:
            self._values[row, BASELINE_COLUMN] = episode_return[0]
        elif episode_return is not None:
            self._values[row, : len(episode_return)] = episode_return
        self._pending_counts[row] -= 1
        if not self._pending_counts[row]:
            del self._pending_counts[row]
            self.open_rows.remove(row)
            self.completed_rows.append(row)
            self._update_row(row)

    def compute_lower_bound(self) -> float:
        if not self._target.has_threshold or self.is_shown[0]:
            return self.threshold
        criterion = self.criteria[0]
        quantities = self._compute_quantities(0, slice(self._row_count))
        quantities[list(self.open_rows)] = math.nan
        history = self._histories[0][: self._row_count].copy()

        def is_rejected(level: float) -> bool:
            history[:, RETURN] = np.expm1(
                compute_log_factors(criterion.with_level(level), self._bets[: len(history), 0], quantities)
            )
            return bool(update_log_wealth(history, 0, len(history), 0.0) >= 0)

        return find_highest_level(criterion, criterion.level, is_rejected)

    def snapshot(self) -> dict[str, Any]:
        count = self._row_count
        return {
            "log_stakes": self._histories[0][:count, 0].copy(),
            "bets": self._bets[:count].copy(),
            "values": self.values.copy(),
            "pending_counts": [list(item) for item in self._pending_counts.items()],
        }

    def restore(self, state: dict[str, Any], open_rows: set[int]) -> None:
        pending_counts = dict(map(tuple, state["pending_counts"]))
        for log_stake, bets, values in zip(state["log_stakes"], state["bets"], state["values"], strict=True):
            row = self.register_trial(log_stake, bets.tolist())
            self._values[row] = values
            self._pending_counts[row] = pending_counts.get(row, 1)
            if row not in pending_counts:
                self.record_result(row, None)

    def get_log_wealth_history(self) -> Floats:
        return np.column_stack([history[: self._row_count, LOG_WEALTH] for history in self._histories])

    def _compute_quantities(self, index: int, rows: int | slice) -> Floats:
        return self.criteria[index].compute_quantities(self._values[rows])

    def _get_log_wealths(self, row_count: int) -> list[float]:
        return [history.item(row_count - 1, LOG_WEALTH) if row_count else LOG_ZERO for history in self._histories]

    def _update_row(self, row: int) -> None:
        for index, (criterion, history) in enumerate(zip(self.criteria, self._histories, strict=True)):
            bet = self._bets[row, index]
            log_factor = 0.0
            if bet[0]:
                log_factor = float(compute_log_factors(criterion, bet, self._compute_quantities(index, row)))
            history[row, RETURN] = math.expm1(log_factor)
            self.is_shown[index] |= update_log_wealth(history, row, self._row_count, 0.0) >= 0
        if all(self.is_shown) and not self.is_certified:
            self.certified_row = self._row_count - 1
