"""The interface of a scheduler. It affects the cost of a verdict, never its error rate."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from goodpolicy.methods.report import Forecast, TargetResult
from goodpolicy.verification.budget import ErrorBudget
from goodpolicy.verification.verifier import Candidate, TrialDecision, Verifier
from goodpolicy.verification.wealth import LOG_ZERO


class Scheduler(ABC):
    """Decides the policy, the stake and the bet of each trial. It reads the verifier, and never writes to it.

    Attributes:
        stop_reason: Set when further trials are pointless.
    """

    stop_reason: str | None = None

    def __init__(self, verifier: Verifier) -> None:
        self.verifier = verifier
        self.target = verifier.target

    @property
    def max_open_trials(self) -> float:
        return math.inf

    @property
    def is_waiting(self) -> bool:
        """Whether planning should wait for the open trials."""
        return False

    def limit_trials(self, max_trial_count: float) -> None:
        """Take the most trials that this call may add, so that it can stop early if they cannot reach a verdict."""

    def update_plan(self) -> None:
        """Prepare the next decisions. It is called after each result, and returns at once unless a plan is due."""

    @abstractmethod
    def decide_trial(self) -> TrialDecision: ...

    def observe_decision(self, decision: TrialDecision) -> None:
        """Take a decision that the verifier has accepted. In a study, another process may have made it."""

    def observe_outcome(self, policy: Any, candidate: Candidate | None, outcome: Any | None) -> None:
        """Take an episode or its return.

        Args:
            policy: The policy that produced it, or `None` for a logged or overridden episode.
            candidate: The candidate that was bet on, if any.
            outcome: `None` if it was lost.
        """

    def finalize_plan(self) -> None:
        """Bring the candidate and the refuter's bound up to date, because the run is about to stop."""

    @abstractmethod
    def get_best_candidate(self) -> tuple[Any, float | None, Candidate | None]:
        """Return the best or certified policy, its estimated return, and its entry in the verifier if it has one."""

    @abstractmethod
    def compute_forecast(self) -> Forecast: ...

    def build_target_results(self, policy: Any, candidate: Candidate | None) -> tuple[TargetResult, ...]:
        """Describe each criterion, for the results of `get_best_candidate`."""
        return ()

    def get_given_policy(self, candidate_id: int | None) -> Any | None:
        """Return a policy that a checkpoint cannot store, if the caller has passed it again."""
        return None

    def snapshot(self) -> dict[str, Any]:
        return {}

    def can_restore(self, state: dict[str, Any]) -> bool:
        """Whether `restore` would recover all that was learned before `state` was taken."""
        return True

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from `snapshot`, after the verifier and the refuter have been restored."""


def compute_log_stake(budget: ErrorBudget, fraction: float, log_expected_refund: float = LOG_ZERO) -> float:
    """Compute a log stake without changing the budget.

    The stake is `fraction * available * sqrt(min(1, available / initial_budget))`, where `available` is the balance
    plus the expected refund.

    Args:
        fraction: The fraction of a full budget to stake, in (0, 1).
        log_expected_refund: The log of what the active candidate will return to the budget.
    """
    log_available = float(np.logaddexp(budget.log_balance, log_expected_refund))
    return math.log(fraction) + log_available + min(0.0, log_available - budget.log_initial) / 2
