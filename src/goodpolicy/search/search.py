"""The one search behind `find`, `check`, `choose` and studies."""

import math
from functools import partial
from typing import Any

from goodpolicy.core.episode import Episode
from goodpolicy.core.interrupts import defer_interrupt
from goodpolicy.methods.protocol import SequentialMethod, Ticket
from goodpolicy.methods.report import (
    CONTRADICTION_STOP_REASON,
    MARKOV_FORECAST,
    MARKOV_STOP_REASON,
    MARKOV_WITHHELD,
    Forecast,
    Report,
    Verdict,
)
from goodpolicy.problem.metrics import get_values
from goodpolicy.refutation.base import Refuter
from goodpolicy.search.scheduler import Scheduler
from goodpolicy.serialization.policies import PolicyCodec
from goodpolicy.verification.drift import DRIFT_ADVICE, detect_drift
from goodpolicy.verification.joint_wealth import JointWealthProcess
from goodpolicy.verification.score_tests import detect_contradiction
from goodpolicy.verification.verifier import TrialDecision, Verifier


class Search(SequentialMethod[Any]):
    """Passes each of the scheduler's decisions, and then its outcome, to the verifier and the refuter.

    Args:
        verifier: The only source of "found".
        refuter: The only source of "none". Without one, that verdict is not available.
        scheduler: Decides the trials.
        codec: Stores policies in checkpoints.
        baseline: The policy that runs after each trial of a candidate, on the same seed.

    Attributes:
        contradiction: The advice, if a verdict was withheld because a policy's returns contradict an assumption.
    """

    def __init__(
        self,
        verifier: Verifier,
        refuter: Refuter | None,
        scheduler: Scheduler,
        codec: PolicyCodec,
        baseline: Any = None,
    ) -> None:
        self.verifier = verifier
        self.refuter = refuter
        self.scheduler = scheduler
        self.codec = codec
        self.baseline = baseline
        self.contradiction: str | None = None

    @property
    def most_open(self) -> float:  # type: ignore[override]
        return math.inf if self.verifier.unpaired_trial else self.scheduler.max_open_trials

    def ask(self) -> Ticket:
        self.prepare_trial()
        return self.register_trial(self.decide_trial())

    def decide_trial(self) -> TrialDecision:
        if self.verifier.unpaired_trial is None:
            return self.scheduler.decide_trial()
        return TrialDecision(self.baseline, seed_number=self.verifier.trial_count - 1)

    def tell(self, ticket: Ticket, episode: Episode | float) -> None:
        self.record_result(ticket.number, episode)
        if not self.scheduler.is_waiting:
            self.prepare_trial()

    def mark_missing(self, ticket: Ticket) -> None:
        self.record_result(ticket.number, None)

    def register_trial(self, decision: TrialDecision) -> Ticket:
        """Record a decision, which may come from a stored study."""
        if is_baseline := self.verifier.unpaired_trial is not None:
            decision = decision._replace(policy=self.baseline)
        assert is_baseline or self.refuter is None or decision.seed_number is None, "A refuter needs fresh seeds."
        with defer_interrupt:
            number = self.verifier.register_trial(decision)
            if self.refuter is not None:
                self.refuter.register_trial(number, decision)
            if not is_baseline:
                self.scheduler.observe_decision(decision)
            self.ticket_count += 1
            return Ticket(number, decision.policy, decision.seed_number)

    def record_result(self, number: int, outcome: Episode | float | None, is_overridden: bool = False) -> None:
        """Take the outcome of an open trial.

        Args:
            number: The trial's number.
            outcome: The episode or its return, or `None` if it was lost.
            is_overridden: Whether the episode departed from the policy. It then informs the learner alone.
        """
        policy, candidate, _, is_baseline = self.verifier.open_trials[number]
        if is_baseline:
            policy = self.baseline
        evidence = None if is_overridden else outcome
        with defer_interrupt:
            if isinstance(evidence, Episode):
                self.verifier.record_result(
                    number, evidence.total if evidence.metrics is None else get_values(evidence)
                )
            else:
                self.verifier.record_result(number, evidence)
            if self.refuter is not None:
                self.refuter.record_result(number, policy, evidence)
            self.update_verdict()
        self.scheduler.observe_outcome(None if is_overridden else policy, candidate, outcome)

    def observe_log(self, episode: Episode) -> None:
        """Take an episode that was not requested. It is never evidence."""
        self.scheduler.observe_outcome(None, None, episode)

    def prepare_trial(self) -> None:
        if self.verdict is Verdict.UNDECIDED and self.stop_reason is None and self.verifier.unpaired_trial is None:
            self.scheduler.update_plan()
            self.update_verdict()

    def finalize_bounds(self) -> None:
        if self.verdict is not Verdict.NONE:
            self.scheduler.finalize_plan()
            self.update_verdict()

    def update_verdict(self) -> None:
        """Set `verdict` or `stop_reason` from the verifier, the refuter and the scheduler, in that order."""
        if self.verdict is not Verdict.UNDECIDED or self.contradiction:
            return
        refuter = self.refuter
        self.stop_reason = None
        if self.verifier.certified is not None:
            process = self.verifier.certified.process
            if isinstance(process, JointWealthProcess):
                # A margin over concurrent controls holds under drift.
                criteria = process.criteria[1:] if self.verifier.target.is_randomized else process.criteria
                self.contradiction = detect_contradiction(criteria, process.values)
            elif detect_drift(process.observed_returns):
                self.contradiction = DRIFT_ADVICE
            self.verdict = Verdict.UNDECIDED if self.contradiction else Verdict.FOUND
        elif refuter is not None and refuter.contradiction:
            self.contradiction = refuter.contradiction
        elif refuter is None or not refuter.is_refuted:
            self.stop_reason = self.scheduler.stop_reason
        elif refuter.needs_markov_declaration:
            self.stop_reason = MARKOV_STOP_REASON
        else:
            self.verdict = Verdict.NONE
        if self.contradiction:
            self.stop_reason = CONTRADICTION_STOP_REASON

    def report(self) -> Report:
        policy, estimate, candidate = self.scheduler.get_best_candidate()
        is_void = self.contradiction is not None
        policy_bound = -math.inf if candidate is None or is_void else candidate.process.compute_lower_bound()
        targets = self.scheduler.build_target_results(policy, candidate)
        if is_void:
            targets = tuple(each._replace(is_shown=False, is_missed=False) for each in targets)
        report = partial(Report, policy, estimate, policy_bound, targets=targets)
        refuter = self.refuter
        if refuter is None or is_void:
            return report()
        if refuter.needs_markov_declaration:
            return report(withheld=MARKOV_WITHHELD if refuter.is_refuted else refuter.violation)
        return report(refuter.upper_bound, refuter.violation)

    def compute_forecast(self) -> Forecast:
        if self.contradiction:
            return Forecast(advice=self.contradiction)
        return MARKOV_FORECAST if self.stop_reason == MARKOV_STOP_REASON else self.scheduler.compute_forecast()

    def get_open_tickets(self) -> list[Ticket]:
        return [
            Ticket(number, trial.policy, number - 1 if trial.is_baseline else None)
            for number, trial in self.verifier.open_trials.items()
        ]

    def snapshot(self) -> dict[str, Any] | None:
        if self.contradiction:
            return None
        policy_indices: dict[int, int] = {}
        encoded_policies: list[Any] = []

        def encode_policy(policy: Any) -> int:
            if id(policy) not in policy_indices:
                policy_indices[id(policy)] = len(encoded_policies)
                encoded_policies.append(self.codec.encode(policy))
            return policy_indices[id(policy)]

        return {
            "verifier": self.verifier.snapshot(encode_policy),
            "refuter": self.refuter and self.refuter.snapshot(encode_policy),
            "scheduler": self.scheduler.snapshot(),
            "policies": encoded_policies,
        }

    def restore(self, state: dict[str, Any]) -> None:
        policies = [self.codec.decode(encoded) for encoded in state["policies"]]

        def decode_policy(index: int, candidate_id: int | None) -> Any:
            return self.scheduler.get_given_policy(candidate_id) if policies[index] is None else policies[index]

        self.verifier.restore(state["verifier"], decode_policy)
        for number, trial in self.verifier.open_trials.items():
            if trial.is_baseline:
                self.verifier.open_trials[number] = trial._replace(policy=self.baseline)
        if self.refuter is not None:
            self.refuter.restore(state["refuter"], decode_policy)
        self.scheduler.restore(state["scheduler"])
        self.ticket_count = self.verifier.trial_count
        self.update_verdict()
        if self.verdict is Verdict.NONE:  # No plan will follow, and the result names a candidate.
            self.scheduler.finalize_plan()
