"""The interface between a method, which requests episodes, and the run loop."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from goodpolicy.core.episode import Episode
from goodpolicy.methods.report import Forecast, Report, Verdict
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.problem import TabularProblem

Outcome = TypeVar("Outcome")  # An `Episode`, or just its return.


class Ticket(NamedTuple):
    """A request for one episode of `policy`. Numbers count from 0 in launch order.

    Attributes:
        seed_number: The earlier ticket whose seed the episode should repeat, if any.
    """

    number: int
    policy: Any
    seed_number: int | None = None


class SequentialMethod(ABC, Generic[Outcome]):
    """Issues tickets, and is told their outcomes, until it has a verdict.

    Attributes:
        verdict: Set by the method once it has one.
        ticket_count: The tickets issued so far.
        stop_reason: Set by an undecided method that cannot continue. It becomes the result's `stopped_by`.
        most_open: The maximum number of tickets that may be open at once.
    """

    verdict = Verdict.UNDECIDED
    ticket_count = 0
    stop_reason: str | None = None
    most_open: float = 1

    def ticket(self, policy: Any) -> Ticket:
        """Issue the next ticket, for `ask` to return."""
        self.ticket_count += 1
        return Ticket(self.ticket_count - 1, policy)

    @abstractmethod
    def ask(self) -> Ticket:
        """Request one more episode."""

    @abstractmethod
    def tell(self, ticket: Ticket, episode: Outcome) -> None:
        """Take the episode of `ticket`, and set `verdict` once there is one."""

    @abstractmethod
    def report(self) -> Report:
        """Return what is known now. After "found", `candidate` is the certified policy."""

    def prepare_trial(self) -> None:
        """Do the work that precedes the next `ask`, which may itself give a verdict."""

    def compute_forecast(self) -> Forecast:
        return Forecast()

    def mark_missing(self, ticket: Ticket) -> None:
        """Record that the episode of `ticket` will never arrive."""

    def finalize_bounds(self) -> None:
        """Bring the bounds up to date, because the run is about to stop."""

    def get_open_tickets(self) -> list[Ticket]:
        """Return the tickets that were not told. A resumed run repeats them with the same seeds."""
        return []

    def snapshot(self) -> dict[str, Any] | None:
        """Return named numbers and arrays from which `restore` can continue, or `None` if it cannot."""
        return None

    def restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


class Method(SequentialMethod[Episode]):
    """A complete algorithm with its own stopping rule. Subclass it, and pass the class as `method`.

    goodpolicy's guarantee does not cover its verdict. To keep the guarantee, subclass `Learner` instead.

    Args:
        problem: The sizes, the horizon and the target.
        rng: The source of all the method's random numbers.
    """

    name = "custom"

    def __init__(self, problem: TabularProblem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng

    def policy(self, table: ArrayLike) -> Policy:
        """Return the policy with these action indices, of shape (horizon, states) or (states,)."""
        return self.problem.policy(table)
