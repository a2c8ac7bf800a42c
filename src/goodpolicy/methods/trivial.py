"""The verdict for a threshold beyond either end of the return range."""

from typing import Any, NoReturn

from goodpolicy.errors import InputError
from goodpolicy.methods.protocol import SequentialMethod, Ticket
from goodpolicy.methods.report import Report, TargetResult, Verdict
from goodpolicy.problem.target import Target


class TrivialVerdict(SequentialMethod[Any]):
    """Every policy meets the threshold, or none does, so no episode is needed.

    Args:
        policy: Any policy. It is the certified one if every policy meets the threshold.
    """

    stop_reason = "range"

    def __init__(self, target: Target, policy: Any) -> None:
        self.verdict = Verdict.FOUND if target.is_always_met else Verdict.NONE
        self._policy = policy if target.is_always_met else None
        self._targets = tuple(
            TargetResult(each.spec, None, each.is_always_met, each.is_never_met, float(each.is_always_met))
            for each in target.criteria
        )

    def ask(self) -> NoReturn:
        raise InputError("The return range alone gives the verdict, so no episode is needed.")

    def tell(self, ticket: Ticket, episode: Any) -> None:
        self.ask()

    def report(self) -> Report:
        return Report(self._policy, targets=self._targets)
