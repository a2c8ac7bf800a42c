"""The wealths of a candidate whose subjects are assigned at random to it or to the baseline."""

import math
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.criteria import RandomizedCriterion
from goodpolicy.problem.criteria_builder import BASELINE_COLUMN
from goodpolicy.problem.target import Target
from goodpolicy.verification.bets import LOCATION, NO_BET, validate_bet
from goodpolicy.verification.joint_wealth import JointWealthProcess
from goodpolicy.verification.wealth import LOG_ZERO

_ALLOCATION_STREAM = 0x61726D  # Separates the coin from every other use of the study's seed.


def draw_is_control(seed: int, trial_number: int) -> bool:
    """Toss the fair coin of one trial. A command that is repeated after a crash gets the same coin."""
    sequence = np.random.SeedSequence(seed, spawn_key=(_ALLOCATION_STREAM, trial_number))
    return bool(np.random.default_rng(sequence).integers(2))


class RandomizedWealthProcess(JointWealthProcess):
    """A row is one subject. The margin is bet on in both arms, and further targets only in the candidate's."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert isinstance(self.criteria[0], RandomizedCriterion)
        self._margin = self.criteria[0]
        self._is_control: list[bool] = []

    @property
    def contrasts(self) -> Floats:
        """Each row's unbiased estimate of the gain over the baseline, or NaN if its episode is missing."""
        is_missing = np.isnan(self.values[:, [0, BASELINE_COLUMN]]).all(axis=1)
        return np.where(is_missing, math.nan, self._compute_quantities(0, slice(self._row_count)))

    @property
    def observed_returns(self) -> Floats:
        contrasts = self.contrasts
        return contrasts[~np.isnan(contrasts)]

    @property
    def scored_returns(self) -> Floats:
        """The contrasts of the trials that have ended, where a missing one is the worst."""
        return np.delete(self._compute_quantities(0, slice(self._row_count)), list(self.open_rows))

    def register_trial(self, log_stake: float, bet: Any, is_control: bool = False) -> int:
        if self._row_count and log_stake > LOG_ZERO:
            raise InputError("A candidate with concurrent controls has one stake, so a later one is not valid.")
        validate_bet(self._margin, bet[0])
        self._is_control.append(is_control)
        return super().register_trial(log_stake, [bet[0], *[NO_BET] * (len(bet) - 1)] if is_control else bet)

    def _compute_quantities(self, index: int, rows: int | slice) -> Floats:
        if index:
            return super()._compute_quantities(index, rows)
        is_control = np.asarray(self._is_control[rows])
        returns = np.where(is_control, self._values[rows, BASELINE_COLUMN], self._values[rows, 0])
        internal_returns = self._target.direction.to_internal(returns)
        return self._margin.compute_contrasts(internal_returns, is_control, self._bets[rows, 0, LOCATION])
