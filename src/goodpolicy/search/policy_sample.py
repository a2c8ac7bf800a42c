"""One policy's own values, and the estimates and bets that follow from them. No verdict rests on them."""

import math
from collections.abc import Sequence

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.methods.report import TargetResult
from goodpolicy.problem.criteria_builder import BASELINE_COLUMN
from goodpolicy.problem.moments import RunningMoments
from goodpolicy.problem.score_moments import JointMoments, ScoreMoments
from goodpolicy.problem.target import Target
from goodpolicy.search.bettor import Bettor
from goodpolicy.search.config import BETTOR, SCHEDULER
from goodpolicy.search.target_results import build_target_result, compute_evidence_share
from goodpolicy.verification.bets import NO_BET
from goodpolicy.verification.joint_wealth import JointWealthProcess
from goodpolicy.verification.verifier import Candidate

REFRESH_GROWTH = 1.02  # Of the sample between two computations of its moments.


class PolicySample:
    """Rows come from exploration, and from the wealth processes that bet on the policy."""

    def __init__(self, target: Target) -> None:
        self.count = 0
        self._target = target
        self._values = np.empty((8, len(target.columns) + target.has_baseline))
        self._bettors = list(map(Bettor, target.criteria))
        self._bet_count = 0
        self._process: JointWealthProcess | None = None
        self._process_count = 0
        self._parts: tuple[ScoreMoments, ...] = ()
        self._parts_due = 0.0

    @property
    def values(self) -> Floats:
        return self._values[: self.count]

    @property
    def has_enough_pairs(self) -> bool:
        """Whether the pairs show how much noise the policy shares with the baseline."""
        return (
            self._target.has_baseline and np.isfinite(self.values[:, BASELINE_COLUMN]).sum() >= SCHEDULER.min_pair_count
        )

    def add_values(self, values: Floats) -> None:
        """An unpaired episode has no value for the baseline."""
        if self.count == len(self._values):
            self._values = np.concatenate([self._values, self._values])
        self._values[self.count] = math.nan
        self._values[self.count, : len(values)] = values
        self.count += 1

    def read_candidate(self, candidate: Candidate | None) -> None:
        """Take the rows that `candidate` has completed since the last call."""
        process = None if candidate is None else candidate.process
        assert process is None or isinstance(process, JointWealthProcess)
        if process is not self._process:
            self._process = process
            self._process_count = 0
        if process is not None:
            for row in process.completed_rows[self._process_count :]:
                self.add_values(process.values[row])
            self._process_count = len(process.completed_rows)

    def compute_bets(self, moments: JointMoments | None = None) -> list[tuple[float, ...]]:
        """Return one bet for each criterion.

        The lowest wealth limits a refund. So a target that is shown has no bet, and with `moments`, one that is far
        ahead of the slowest has a smaller bet.
        """
        for criterion, bettor in zip(self._target.criteria, self._bettors, strict=True):
            for quantity in criterion.compute_quantities(self.values[self._bet_count :]).tolist():
                bettor.add_quantity(quantity)
        self._bet_count = self.count
        flags = [False] * len(self._bettors) if self._process is None else self._process.is_shown
        bets = [NO_BET if flag else bettor.compute_bet() for bettor, flag in zip(self._bettors, flags, strict=True)]
        if moments is None:
            return bets
        log_wealth = math.log(self._target.delta) if self._process is None else self._process.expected_log_wealth
        costs = moments.estimate_target_episodes(log_wealth)
        if not 0 < max(costs) < math.inf:
            return bets
        shares = np.clip(BETTOR.pace_margin * np.array(costs) / max(costs), BETTOR.min_bet_share, 1.0).tolist()
        return [(share * size, *score) for share, (size, *score) in zip(shares, bets, strict=True)]

    def compute_parts(self, baseline: RunningMoments | None = None) -> tuple[ScoreMoments, ...]:
        """Estimate each score. With `baseline`, its mean replaces each of its returns, so pairs are not needed."""
        if not self._target.has_baseline:
            baseline = None
        if self.count >= self._parts_due or baseline is not None:
            self._parts_due = REFRESH_GROWTH * self.count + 0.5
            values = self.values.copy()
            if baseline is not None:
                values[:, BASELINE_COLUMN] = baseline.mean
            parts = []
            for criterion in self._target.criteria:
                quantities = criterion.compute_quantities(values)
                quantities = quantities[~np.isnan(quantities)]
                parts.append(ScoreMoments.from_sample(criterion, quantities))
            if baseline is not None:
                parts[0] = parts[0]._replace(
                    variance=parts[0].variance + baseline.squared_deviation_sum / max(1, baseline.count - 1),
                    sample_count=1 + 2 / (1 / max(1e-9, self.count) + 1 / max(1, baseline.count)),
                )
            self._parts = tuple(parts)
        return self._parts

    def apply_pairs(self, parts: tuple[ScoreMoments, ...]) -> tuple[ScoreMoments, ...]:
        """Give the margin over the baseline the variance of the pairs, and their mean if that is the more precise."""
        if not self.has_enough_pairs:
            return parts
        criterion = self._target.criteria[0]
        differences = criterion.compute_quantities(self.values)
        paired = ScoreMoments.from_sample(criterion, differences[~np.isnan(differences)])
        equivalent_count = parts[0].sample_count * paired.variance / parts[0].variance
        if equivalent_count > paired.sample_count:
            paired = paired._replace(mean=parts[0].mean, sample_count=equivalent_count)
        return paired, *parts[1:]

    def join_parts(self, parts: Sequence[ScoreMoments]) -> JointMoments:
        """Add how far each target's wealth leads the lowest."""
        leads = [math.inf if criterion.is_always_met else 0.0 for criterion in self._target.criteria]
        if (process := self._process) is not None and (lowest := process.expected_log_wealth) > -math.inf:
            leads = [math.inf if each >= 0 else each - lowest for each in process.expected_log_wealths]
        return JointMoments(tuple(parts), tuple(leads), 1 + self._target.has_baseline)

    def compute_moments(self) -> JointMoments:
        return self.join_parts(self.compute_parts())

    def estimate_refutation_trials(self) -> float:
        """Estimate the trials, in all, that show a mean, a probability or a ratio to be violated, or ∞."""
        growths = [0.0]
        for mirror in (criterion.mirror() for criterion in self._target.criteria if criterion.is_linear):
            quantities = mirror.compute_quantities(self.values)
            growths.append(ScoreMoments.from_sample(mirror, quantities[~np.isnan(quantities)]).compute_growth())
        return math.log(len(self._bettors) / self._target.delta) / max(growths) if max(growths) else math.inf

    def build_target_results(self, missed_indices: Sequence[int] = ()) -> tuple[TargetResult, ...]:
        """Once there is a wealth process, only its rows count: the others took part in selecting the policy."""
        process = self._process
        values = self.values if process is None or not process.completed_rows else process.values
        evidences = [float(criterion.is_always_met) for criterion in self._target.criteria]
        if process is not None:
            evidences = [compute_evidence_share(each, process.log_staked) for each in process.expected_log_wealths]
            evidences = [
                1.0 if is_shown else min(each, 0.999)
                for each, is_shown in zip(evidences, process.is_shown, strict=True)
            ]
        return tuple(
            build_target_result(criterion, values, evidence, index in missed_indices)
            for index, (criterion, evidence) in enumerate(zip(self._target.criteria, evidences, strict=True))
        )
