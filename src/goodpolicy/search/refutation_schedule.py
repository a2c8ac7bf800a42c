"""Decides when the tabular refuter's bounds are computed, and which. Any schedule is valid."""

from goodpolicy.refutation.tabular import TabularRefuter, UpperBound
from goodpolicy.search.config import SCHEDULER
from goodpolicy.verification.verifier import Verifier


class RefutationSchedule:
    """The bounds cost more than a plan, so they are computed at geometric intervals unless exploration follows them."""

    def __init__(self, verifier: Verifier, refuter: TabularRefuter) -> None:
        self.refuter = refuter
        self._verifier = verifier
        self._review_due = 0.0
        self._summed_review_due = 0.0
        self._deterministic_review_due = 0.0

    def is_due(self) -> bool:
        return self._verifier.trial_count >= self._review_due and self.refuter.has_step_for_each_cell()

    def update_bound(
        self, best_value: float | None, is_final: bool = False, compares_candidate: bool = True
    ) -> UpperBound | None:
        """Update the refuter, and return its lowest bound.

        Args:
            best_value: The estimated best expected return, which selects the margins of the bounds.
            is_final: Whether the run is about to stop, so that no bound is deferred.
            compares_candidate: Whether the bound is on the same return as the candidate's lower bound.
        """
        trial_count = self._verifier.trial_count
        self._review_due = SCHEDULER.review_growth * trial_count + SCHEDULER.review_offset
        gap = 0.0 if best_value is None else self._verifier.target.refutation_threshold - best_value
        levels = []
        if is_final or trial_count >= self._summed_review_due:
            max_margin = SCHEDULER.max_margin_share * gap
            levels = [level for level in self.refuter.levels if self.refuter.compute_margin(level) < max_margin]
        levels = levels[: SCHEDULER.max_level_count]
        active = self._verifier.certified or self._verifier.last_candidate
        process = None if active is None or not compares_candidate else active.process
        is_deterministic_due = is_final or trial_count >= self._deterministic_review_due
        bounds = self.refuter.update_bound(
            levels, is_deterministic_due * SCHEDULER.deterministic_margin_share * gap, process
        )
        if not bounds:
            return None
        # A bound that is not the lowest is left out for a while.
        lowest = min(bounds, key=lambda bound: bound.value)
        if levels and (lowest is bounds[0] or lowest.is_pooled):
            self._summed_review_due = SCHEDULER.summed_review_growth * trial_count
        if is_deterministic_due and (lowest is bounds[0] or not lowest.is_pooled):
            self._deterministic_review_due = SCHEDULER.summed_review_growth * trial_count
        return lowest
