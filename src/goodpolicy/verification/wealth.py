"""Wealth processes: nonnegative supermartingales for a policy whose expected return is below a threshold."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.verification.wealth_kernels import (
    BET,
    LOG_STAKE,
    LOG_WEALTH,
    RETURN,
    find_highest_rejected_mean,
    update_log_wealth,
)

LOG_ZERO = -math.inf


class WealthProcess(ABC):
    """Bets that the expected return of one frozen policy exceeds `threshold`, and succeeds at a wealth of 1.

    Each trial is a row, in launch order. A missing result counts as `worst_return`.

    Attributes:
        open_rows: The rows whose results have not arrived.
        certified_row: The first row at which the wealth reached 1, or `None`.
        log_staked: The log of the sum of all stakes.
        log_refunded: The log of what has been returned to the error budget.
    """

    def __init__(self, threshold: float, worst_return: float) -> None:
        self.threshold = threshold
        self.worst_return = worst_return
        self.open_rows: set[int] = set()
        self.certified_row: int | None = None
        self.log_staked = LOG_ZERO
        self.log_refunded = LOG_ZERO

    @property
    def is_certified(self) -> bool:
        return self.certified_row is not None

    @property
    @abstractmethod
    def log_wealth(self) -> float:
        """A lower bound on the log wealth after all registered trials, whatever the open ones return."""

    @property
    @abstractmethod
    def expected_log_wealth(self) -> float:
        """The log wealth if open trials neither gain nor lose. It serves scheduling, and is not evidence."""

    @property
    @abstractmethod
    def observed_returns(self) -> Floats:
        """The returns that have been bet on, in launch order, without missing ones."""

    @abstractmethod
    def register_trial(self, log_stake: float, bet: float | None) -> int:
        """Add a stake, fix the bet λ on one more episode, and return its row."""

    @abstractmethod
    def record_result(self, row: int, episode_return: float | None) -> None:
        """Take the return of an open row, or `None` if it is missing."""

    @abstractmethod
    def compute_lower_bound(self) -> float:
        """Return the expected return that the policy is shown to reach. Refunds cap it at `threshold`."""

    @abstractmethod
    def snapshot(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: dict[str, Any], open_rows: set[int]) -> None:
        """Recompute the wealth from the stakes, bets and returns in `state`."""


class ScheduledWealthProcess(WealthProcess):
    """Each bet is given when its trial is launched. An open trial counts as `worst_return`."""

    def __init__(self, threshold: float, worst_return: float) -> None:
        super().__init__(threshold, worst_return)
        self._row_count = 0
        self._history = np.empty((16, 4))

    @property
    def log_wealth(self) -> float:
        return self._history.item(self._row_count - 1, LOG_WEALTH) if self._row_count else LOG_ZERO

    @property
    def expected_log_wealth(self) -> float:
        worst_gain = self.worst_return - self.threshold
        log_losses = (math.log1p(self._history.item(row, BET) * worst_gain) for row in self.open_rows)
        return min(self.log_wealth - sum(log_losses), 0.0)

    @property
    def observed_returns(self) -> Floats:
        returns = self._history[: self._row_count, RETURN]
        return returns[returns > self.worst_return]

    def register_trial(self, log_stake: float, bet: float | None) -> int:
        if bet is None or not 0 <= bet * (self.threshold - self.worst_return) < 1:
            raise InputError(f"The bet {bet} could lose more than the whole wealth, so it is not valid evidence.")
        row = self._row_count
        if row == len(self._history):
            self._history = np.concatenate([self._history, np.empty_like(self._history)])
        if log_stake > LOG_ZERO:
            self.log_staked = float(np.logaddexp(self.log_staked, log_stake))
        self._history[row] = log_stake, bet, self.worst_return, LOG_ZERO
        self._row_count += 1
        self.open_rows.add(row)
        self._update_from(row)
        return row

    def record_result(self, row: int, episode_return: float | None) -> None:
        self.open_rows.remove(row)
        if episode_return is not None:
            self._history[row, RETURN] = episode_return
            self._update_from(row)

    @property
    def scored_returns(self) -> Floats:
        """The returns of the trials that have ended, where a missing one is the worst."""
        return np.delete(self._history[: self._row_count, RETURN], list(self.open_rows))

    def get_log_wealth_history(self) -> Floats:
        """Return the log wealth after each row, with one column for each target."""
        return self._history[: self._row_count, [LOG_WEALTH]]

    def compute_lower_bound(self) -> float:
        if self.is_certified:
            return self.threshold
        return find_highest_rejected_mean(self._history[: self._row_count], self.worst_return, self.threshold)

    def snapshot(self) -> dict[str, Any]:
        history = self._history[: self._row_count]
        return {
            "log_stakes": history[:, LOG_STAKE].copy(),
            "bets": history[:, BET].copy(),
            "returns": history[:, RETURN].copy(),
        }

    def restore(self, state: dict[str, Any], open_rows: set[int]) -> None:
        rows = np.column_stack([state["log_stakes"], state["bets"], state["returns"]])
        self._row_count = len(rows)
        self._history = np.empty((len(rows) + 16, 4))
        self._history[: len(rows), [LOG_STAKE, BET, RETURN]] = rows
        self.log_staked = float(np.logaddexp.reduce(state["log_stakes"]))
        self.open_rows = open_rows
        self._update_from(0)

    def _update_from(self, start: int) -> None:
        certified_row = update_log_wealth(self._history, start, self._row_count, self.threshold)
        if certified_row >= 0 and not self.is_certified:
            self.certified_row = certified_row
