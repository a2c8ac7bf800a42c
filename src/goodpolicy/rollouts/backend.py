"""The interface between the run loop and whatever executes episodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from goodpolicy.methods.protocol import SequentialMethod, Ticket
from goodpolicy.rollouts.seeding import RepeatedSeed


def get_reset_seed(ticket: Ticket, get_seed: Callable[[int], int]) -> int:
    """Return the seed for `reset`. Anything that outlasts the episode must use `get_seed(ticket.number)` instead."""
    return get_seed(ticket.number) if ticket.seed_number is None else RepeatedSeed(get_seed(ticket.seed_number))


class RolloutBackend(ABC):
    """Executes the episodes of tickets.

    Attributes:
        capacity: Maximum number of pending episodes.
        is_replayable: Whether a ticket's seed alone determines its episode.
        runs_user_code: Whether `collect_episode` may be waiting for the user's code, which can hang.
        failed_ticket: The ticket whose episode caused the error that `collect_episode` raised.
    """

    capacity = 1
    is_replayable = True
    runs_user_code = True
    failed_ticket: Ticket | None = None

    @abstractmethod
    def launch_episode(self, ticket: Ticket) -> None:
        """Schedule the episode of `ticket`."""

    @abstractmethod
    def collect_episode(self) -> tuple[Ticket, Any]:
        """Wait for a launched episode, and return its ticket and its record."""

    def run_compiled_episodes(self, method: SequentialMethod[Any], max_episodes: int) -> bool:
        """Run up to `max_episodes` episodes of `method` without tickets, and return whether that is supported."""
        return False

    def close(self) -> None:
        """Abandon pending episodes, and close the environments that this back end created."""
