"""The verifier: a function of the trial decisions and their returns, and of nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.target import Target
from goodpolicy.verification.budget import ErrorBudget
from goodpolicy.verification.joint_wealth import JointWealthProcess
from goodpolicy.verification.mixture import MixtureWealthProcess
from goodpolicy.verification.randomized_wealth import RandomizedWealthProcess
from goodpolicy.verification.wealth import LOG_ZERO, ScheduledWealthProcess, WealthProcess


class TrialDecision(NamedTuple):
    """Everything that is fixed before one episode is run.

    Attributes:
        policy: The policy to run.
        candidate_id: The candidate that is bet on, or `None` for an exploration trial.
        log_stake: The log of the amount that moves from the error budget to the candidate.
        bet: λ in the wealth factor 1 + λ(X − threshold), or `None` to bet as a mixture of constant bets.
            With several targets, one bet of `verification.bets` for each.
        seed_number: For an exploration trial, an earlier trial whose seed it repeats.
        is_control: With concurrent controls, whether the subject gets the baseline in place of `policy`.
    """

    policy: Any
    candidate_id: int | None = None
    log_stake: float = LOG_ZERO
    bet: Any = None
    seed_number: int | None = None
    is_control: bool = False


@dataclass(eq=False)
class Candidate:
    """A frozen policy and the wealth process that bets on it."""

    id: int
    policy: Any
    process: WealthProcess


class OpenTrial(NamedTuple):
    """A trial whose result has not arrived. `row` is its row in the candidate's wealth process."""

    policy: Any
    candidate: Candidate | None
    row: int
    is_baseline: bool = False


class Verifier:
    """Certifies a policy below the threshold with probability at most `delta_share` · δ, whatever is decided.

    Args:
        target: The threshold, δ and the return range.
        delta_share: The share of δ in the error budget, in (0, 1].
        is_concurrent: Whether all candidates stay active. Otherwise a higher candidate id retires the previous one.

    Attributes:
        active_candidates: The candidates that may be bet on, by id.
        certified: The first candidate whose wealth reached 1.
        open_trials: By trial number. Numbers count from 0 in launch order.
        unpaired_trial: With a baseline, a candidate's trial that the next trial must complete to a pair.
        cuts_stakes: Whether a stake is cut to the balance. Set it to replay decisions on amended episodes.
    """

    def __init__(self, target: Target, delta_share: float, is_concurrent: bool = False) -> None:
        if not 0 < delta_share <= 1:
            raise InputError(f'The share of delta for "found" must lie between 0 and 1, not {delta_share}.')
        self.target = target
        self.budget = ErrorBudget(math.log(target.delta) + math.log(delta_share))
        self.is_concurrent = is_concurrent or target.is_randomized  # Under drift, no refund is safe.
        self.trial_count = 0
        self.exploration_count = 0
        self.last_candidate_id = -1
        self.active_candidates: dict[int, Candidate] = {}
        self.certified: Candidate | None = None
        self.open_trials: dict[int, OpenTrial] = {}
        self.unpaired_trial: OpenTrial | None = None
        self.cuts_stakes = False

    @property
    def last_candidate(self) -> Candidate | None:
        """The candidate with the highest id, unless it is retired."""
        return self.active_candidates.get(self.last_candidate_id)

    def register_trial(self, decision: TrialDecision) -> int:
        """Record `decision` before its episode is run, and return the trial's number.

        Raises:
            InputError: If the decision would void the guarantee.
        """
        candidate = None
        row = 0
        if decision.is_control and not self.target.is_randomized:
            raise InputError("A control trial needs a study with a baseline.")
        if (unpaired := self.unpaired_trial) is not None:
            if decision.candidate_id is not None:
                raise InputError("A candidate's trial must be followed by the baseline's, which has no bet of its own.")
            candidate, row = unpaired.candidate, unpaired.row
        elif decision.candidate_id is None:
            self.exploration_count += 1
        elif decision.seed_number is not None:
            raise InputError("A trial that repeats a seed is not independent, so it is not valid evidence.")
        else:
            candidate = self._activate_candidate(decision.candidate_id, decision.policy, decision.bet is None)
            log_stake = self._cut_stake(decision.log_stake) if self.cuts_stakes else decision.log_stake
            if log_stake > LOG_ZERO:
                self.budget.withdraw(log_stake)
            if isinstance(candidate.process, RandomizedWealthProcess):
                row = candidate.process.register_trial(log_stake, decision.bet, decision.is_control)
            else:
                row = candidate.process.register_trial(log_stake, decision.bet)
        is_baseline = unpaired is not None or decision.is_control
        trial = self.open_trials[self.trial_count] = OpenTrial(decision.policy, candidate, row, is_baseline)
        self.unpaired_trial = trial if self.target.is_paired and decision.candidate_id is not None else None
        self.trial_count += 1
        return self.trial_count - 1

    def record_result(self, number: int, episode_return: Any) -> None:
        """Take the return of an open trial or its values, or `None` if it was lost or its policy was overridden."""
        _, candidate, row, is_baseline = self.open_trials.pop(number)
        if candidate is None or self.certified is not None:
            return
        if isinstance(candidate.process, JointWealthProcess):
            candidate.process.record_result(row, episode_return, is_baseline)
        else:
            candidate.process.record_result(row, episode_return)
        if candidate.process.is_certified:
            self.certified = candidate
        elif candidate.id not in self.active_candidates:
            self.budget.refund(candidate.process)

    def record_unordered(self, policy: Any, returns: Floats) -> None:
        """Stake the whole budget on `policy`, and take all its returns at once, in place of any earlier trials."""
        candidate = self._activate_candidate(0, policy, is_mixture=True)
        assert isinstance(candidate.process, MixtureWealthProcess)
        self.budget.log_balance = LOG_ZERO
        self.open_trials = {}
        candidate.process.record_unordered(returns, self.budget.log_initial)
        self.trial_count = len(returns)
        self.certified = candidate if candidate.process.is_certified else None

    def _activate_candidate(self, candidate_id: int, policy: Any, is_mixture: bool) -> Candidate:
        """Return the active candidate with this id and policy, which is created if the id is new."""
        if candidate_id > self.last_candidate_id or (self.is_concurrent and candidate_id not in self.active_candidates):
            if not self.is_concurrent:
                self._retire_candidate(self.last_candidate_id)
            self.last_candidate_id = max(candidate_id, self.last_candidate_id)
            self.active_candidates[candidate_id] = Candidate(candidate_id, policy, self._create_process(is_mixture))
        candidate = self.active_candidates.get(candidate_id)
        if candidate is None or not (policy is candidate.policy or policy == candidate.policy):
            raise InputError(f"Candidate {candidate_id} was changed or retired, so its bets are not valid evidence.")
        return candidate

    def _cut_stake(self, log_stake: float) -> float:
        """A cut also forfeits the refunds that are still pending. Otherwise a worse record could buy a larger stake."""
        if log_stake > self.budget.log_balance:
            for candidate in (trial.candidate for trial in self.open_trials.values()):
                if candidate is not None and candidate.id not in self.active_candidates:
                    candidate.process.log_refunded = candidate.process.log_staked
        return min(log_stake, self.budget.log_balance)

    def _retire_candidate(self, candidate_id: int) -> None:
        """End all betting on a candidate, and refund it."""
        if candidate := self.active_candidates.pop(candidate_id, None):
            self.budget.refund(candidate.process)

    def snapshot(self, encode_policy: Callable[[Any], Any]) -> dict[str, Any]:
        """Return the state of an undecided verifier, with each policy replaced by `encode_policy(policy)`."""
        trials = [*self.open_trials.values(), *filter(None, [self.unpaired_trial])]
        waiting = {trial.candidate.id: trial.candidate for trial in trials if trial.candidate}
        unpaired = self.unpaired_trial
        return {
            "unpaired": unpaired and unpaired.candidate and [unpaired.candidate.id, unpaired.row],
            "log_initial_budget": self.budget.log_initial,
            "log_balance": self.budget.log_balance,
            "trial_count": self.trial_count,
            "exploration_count": self.exploration_count,
            "last_candidate_id": self.last_candidate_id,
            "candidates": [
                {
                    "id": candidate.id,
                    "policy": encode_policy(candidate.policy),
                    "is_active": candidate.id in self.active_candidates,
                    "is_mixture": isinstance(candidate.process, MixtureWealthProcess),
                    "log_refunded": candidate.process.log_refunded,
                    "process": candidate.process.snapshot(),
                }
                for candidate in (waiting | self.active_candidates).values()
            ],
            "open_trials": [
                {
                    "number": number,
                    "policy": encode_policy(policy),
                    "candidate": candidate and candidate.id,
                    "row": row,
                    "is_baseline": is_baseline,
                }
                for number, (policy, candidate, row, is_baseline) in self.open_trials.items()
            ],
        }

    def restore(self, state: dict[str, Any], decode_policy: Callable[[Any, int | None], Any]) -> None:
        """Continue from `snapshot`. `decode_policy(encoded, candidate_id)` returns `None` for an unavailable policy."""
        self.budget = ErrorBudget(state["log_initial_budget"])
        self.budget.log_balance = state["log_balance"]
        self.trial_count = state["trial_count"]
        self.exploration_count = state["exploration_count"]
        self.last_candidate_id = state["last_candidate_id"]
        self.active_candidates = {}
        candidates = {}
        for entry in state["candidates"]:
            process = self._create_process(entry["is_mixture"])
            open_rows = {trial["row"] for trial in state["open_trials"] if trial["candidate"] == entry["id"]}
            process.restore(entry["process"], open_rows)
            process.log_refunded = entry["log_refunded"]
            candidate = Candidate(entry["id"], decode_policy(entry["policy"], entry["id"]), process)
            candidates[candidate.id] = candidate
            if entry["is_active"]:
                self.active_candidates[candidate.id] = candidate
            if candidate.policy is None:
                self._retire_candidate(candidate.id)
        for trial in state["open_trials"]:
            policy = decode_policy(trial["policy"], trial["candidate"])
            owner = None if trial["candidate"] is None else candidates[trial["candidate"]]
            self.open_trials[trial["number"]] = OpenTrial(policy, owner, trial["row"], trial.get("is_baseline", False))
        if state.get("unpaired") is not None:
            candidate_id, row = state["unpaired"]
            self.unpaired_trial = OpenTrial(None, candidates[candidate_id], row)

    def _create_process(self, is_mixture: bool) -> WealthProcess:
        if self.target.is_randomized:
            return RandomizedWealthProcess(self.target)
        if self.target.criteria:
            return JointWealthProcess(self.target)
        worst_return, best_return = self.target.return_limits
        if is_mixture:
            return MixtureWealthProcess(self.target.verification_threshold, worst_return, best_return)
        return ScheduledWealthProcess(self.target.verification_threshold, worst_return)
