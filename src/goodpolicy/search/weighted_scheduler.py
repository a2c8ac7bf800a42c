"""The scheduler for several targets on a tabular problem, where weighted sums of them can be refuted."""

from typing import Any

import numpy as np

from goodpolicy.learners.base import Learner
from goodpolicy.methods.report import CONTRADICTION_STOP_REASON, FUTILITY_STOP_REASON
from goodpolicy.refutation.tabular import TabularRefuter
from goodpolicy.refutation.weighted import WeightedRefuter
from goodpolicy.search.config import SCHEDULER
from goodpolicy.search.learner_scheduler import LearnerScheduler
from goodpolicy.search.refutation_schedule import RefutationSchedule
from goodpolicy.verification.verifier import Verifier


class WeightedScheduler(LearnerScheduler):
    """While no candidate is promising, most exploration follows the bound that is most likely to refute."""

    def __init__(
        self, verifier: Verifier, refuter: WeightedRefuter, learner: Learner, rng: np.random.Generator
    ) -> None:
        super().__init__(verifier, None, learner, rng)
        self._refuter = refuter
        self._schedules = [RefutationSchedule(verifier, part) for part in refuter.parts]
        self._best_values: list[float | None] = [None] * len(refuter.parts)
        self._focus = 0  # The part whose estimated best value is furthest below its threshold.
        self._is_refutable = False
        self._review_due = 0.0
        self._bound_due = 0.0
        self._greedy_policy: Any = None

    def finalize_plan(self) -> None:
        super().finalize_plan()
        if self.verifier.certified is None and self._refuter.parts[0].has_step_for_each_cell():
            self._review_parts()

    def _plan_trials(self) -> None:
        super()._plan_trials()
        trial_count = self.verifier.trial_count
        is_promising = self.candidate is None or self.candidate.moments.mean > 0
        if is_promising or not self._refuter.parts[0].has_step_for_each_cell():
            return
        if trial_count >= self._review_due:
            self._review_due = SCHEDULER.review_growth * trial_count + SCHEDULER.review_offset
            self._review_parts()
        if self._is_refutable and trial_count >= self._bound_due:
            self._bound_due = SCHEDULER.weighted_bound_growth * trial_count
            self._update_part(self._focus)
        # Futility would pre-empt "none". Where only a randomised policy is feasible, no sum can be refuted.
        if self._is_refutable and self.stop_reason == FUTILITY_STOP_REASON:
            self.stop_reason = None
        if self._is_refutable and self._refuter.violation:
            self.stop_reason = CONTRADICTION_STOP_REASON
        if self._is_refutable and not self.learner.needs_episode and self._rng.random() < SCHEDULER.refutation_share:
            self.exploration_policy = self._greedy_policy

    def _review_parts(self) -> None:
        parts = self._refuter.parts
        values = [part.extrapolate_upper_bound(SCHEDULER.limit_growth) for part in parts]
        self._best_values = list(values)
        margins = list(map(_compute_relative_margin, parts, values))
        self._focus = int(np.argmin(margins))
        self._is_refutable = margins[self._focus] < 0
        for index in sorted(range(len(parts)), key=margins.__getitem__, reverse=True):
            if margins[index] < 0:
                self._update_part(index)

    def _update_part(self, index: int) -> None:
        if bound := self._schedules[index].update_bound(self._best_values[index], compares_candidate=False):
            self._greedy_policy = bound.greedy_policy
        self._refuter.collect_parts()


def _compute_relative_margin(part: TabularRefuter, value: float) -> float:
    """Return the lead of `value` over the threshold, relative to the distance that the bound has to fall."""
    target = part.problem.target
    return (value - target.threshold) / (target.return_range[1] - min(value, target.threshold))
