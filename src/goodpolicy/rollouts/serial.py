"""Back ends that run episodes in the calling thread."""

from collections import deque
from collections.abc import Callable
from typing import Any

from goodpolicy.core.interrupts import defer_interrupt
from goodpolicy.methods.protocol import SequentialMethod, Ticket
from goodpolicy.paper.bee_gpi import BeeGpi, BpiUcrl
from goodpolicy.paper.phase_kernels import run_on_model
from goodpolicy.policies.tabular import Policy
from goodpolicy.rollouts.backend import RolloutBackend, get_reset_seed
from goodpolicy.rollouts.runners import GymRunner, ModelRunner
from goodpolicy.rollouts.seeding import SeedSchedule, reseed_for_resume

EpisodeRunner = Callable[[Any, int], Any]  # Maps a policy and a seed to the record of an episode.


class SerialBackend(RolloutBackend):
    """Runs the oldest ticket first.

    Args:
        runner: Runs one episode.
        get_seed: Maps a ticket's number to its seed.
        capacity: Maximum number of pending episodes.
    """

    def __init__(self, runner: EpisodeRunner, get_seed: Callable[[int], int], capacity: int = 1) -> None:
        self.capacity = capacity
        self._runner = runner
        self._get_seed = get_seed
        self._tickets: deque[Ticket] = deque()

    def launch_episode(self, ticket: Ticket) -> None:
        self._tickets.append(ticket)

    def collect_episode(self) -> tuple[Ticket, Any]:
        ticket = self._tickets.popleft()
        self.failed_ticket = ticket
        return ticket, self._runner(ticket.policy, get_reset_seed(ticket, self._get_seed))


class GymBackend(SerialBackend):
    """Runs the caller's own policy objects on one Gymnasium environment."""

    def __init__(self, runner: GymRunner, seeds: SeedSchedule) -> None:
        super().__init__(runner, seeds.get_episode_seed)
        self._env = runner.env
        self._has_started = False

    def launch_episode(self, ticket: Ticket) -> None:
        if not self._has_started and ticket.number > 0:
            reseed_for_resume(self._env, ticket.policy, self._get_seed(ticket.number))
        self._has_started = True
        self._tickets.append(ticket)


class ModelBackend(SerialBackend):
    """Runs episodes on a model. `kernel_runner`, if given, lets BEE-GPI run entirely in a kernel."""

    def __init__(
        self, runner: EpisodeRunner, seeds: SeedSchedule, capacity: int, kernel_runner: ModelRunner | None = None
    ) -> None:
        super().__init__(runner, seeds.get_kernel_seed, capacity)
        self._kernel_seed = seeds.kernel_seed
        self._kernel_runner = kernel_runner

    def launch_episode(self, ticket: Ticket) -> None:
        self.runs_user_code = not isinstance(ticket.policy, Policy) or (self.runs_user_code and bool(self._tickets))
        self._tickets.append(ticket)

    def run_compiled_episodes(self, method: SequentialMethod[Any], max_episodes: int) -> bool:
        runner = self._kernel_runner
        if runner is None or type(method) not in (BeeGpi, BpiUcrl):  # A subclass may override `ask` and `tell`.
            return False
        assert isinstance(method, BeeGpi)
        # Signals are handled only between kernel calls, so one call is limited to about 50 ms.
        episode_count = min(max_episodes, 1 + 500_000 // len(method.oracle.first_outcome_row))
        method.reserve_outcomes(episode_count)
        path = runner.allocate_buffer()
        arguments = (method.run_state, method.oracle, runner.dynamics, method.sparse_table, self._kernel_seed, path)
        run_on_model(*arguments, 0)  # Compiles while interrupts are not deferred.
        with defer_interrupt:
            run_on_model(*arguments, episode_count)
            method.sync_from_counters()
        return True
