"""The one run loop: a back end runs the episodes that a method requests, until there is a reason to stop."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from goodpolicy.core.interrupts import DeadlineExceeded, DeadlineWatchdog, handle_interrupts
from goodpolicy.errors import EpisodeError, Error
from goodpolicy.methods.protocol import SequentialMethod, Ticket
from goodpolicy.methods.report import Verdict
from goodpolicy.policies.families import ParameterSetting
from goodpolicy.policies.parametric import BoundPolicy
from goodpolicy.problem.metrics import MetricError
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.runs.history import HistoryRecorder
from goodpolicy.runs.limits import RunLimits
from goodpolicy.runs.progress import RunProgress

BuiltResult = TypeVar("BuiltResult")
MAX_COMPILED_EPISODES = 100_000


class RunLoop:
    """Runs `method` once.

    Args:
        progress: The caller's argument: whether to show progress, by default on a terminal.
    """

    def __init__(
        self,
        method: SequentialMethod[Any],
        backend: RolloutBackend,
        limits: RunLimits,
        history: HistoryRecorder,
        progress: bool | None,
    ) -> None:
        self._method = method
        self._backend = backend
        self._limits = limits
        self._history = history
        self._progress = RunProgress(history.target, progress)

    def run(self, build_result: Callable[[str], BuiltResult]) -> BuiltResult:
        """Return `build_result(stopped_by)`, or raise the error that stopped the run, with that result attached."""
        failure = None
        try:
            with closing(self._progress), handle_interrupts():
                try:
                    with DeadlineWatchdog(self._limits.deadline) as watchdog:
                        stopped_by = self._run_episodes(watchdog)
                except DeadlineExceeded:
                    stopped_by = "max_seconds"
                self._method.finalize_bounds()
        except KeyboardInterrupt:
            stopped_by = "interrupt"
        except Error as error:
            failure = error
        try:
            self._mark_unreplayable_tickets(self._backend.failed_ticket if failure else None)
        except Error as error:
            failure = failure or error
        if failure is None:
            return build_result(self._method.stop_reason or stopped_by)
        failure.result = build_result("error")
        raise failure

    def _run_episodes(self, watchdog: DeadlineWatchdog) -> str:
        method = self._method
        backend = self._backend
        history = self._history
        for ticket in method.get_open_tickets():
            if ticket.policy is None:  # It was the user's own code, which a checkpoint cannot store.
                method.mark_missing(ticket)
        method.prepare_trial()
        replay_queue = deque(method.get_open_tickets())
        pending_count = 0
        max_started_count = method.ticket_count - len(replay_queue) + self._limits.max_episodes
        while method.verdict is Verdict.UNDECIDED:
            started_count = method.ticket_count - len(replay_queue)
            now = time.monotonic()
            if started_count - pending_count >= history.due_count:
                history.record_point(method, started_count - pending_count)
            if now >= self._progress.due_time:
                self._progress.show(method, started_count - pending_count)
            stop_reason = method.stop_reason or ("max_episodes" if started_count >= max_started_count else None)
            stop_reason = stop_reason or ("max_seconds" if now >= self._limits.deadline else None)
            if not pending_count:
                if stop_reason:
                    return stop_reason
                next_stop = min(max_started_count, history.due_count, started_count + MAX_COMPILED_EPISODES)
                if backend.run_compiled_episodes(method, int(next_stop - started_count)):
                    continue
            launch_count = min(backend.capacity - pending_count, max_started_count - started_count)
            if launch_count > 1 or pending_count:
                launch_count = min(
                    launch_count, max(method.most_open - pending_count, len(replay_queue), not pending_count)
                )
            for _ in range(0 if stop_reason else int(launch_count)):
                backend.launch_episode(replay_queue.popleft() if replay_queue else method.ask())
                pending_count += 1
            ticket, outcome = self._collect_episode(watchdog)
            pending_count -= 1
            method.tell(ticket, outcome)
        return "verdict"

    def _collect_episode(self, watchdog: DeadlineWatchdog) -> tuple[Ticket, Any]:
        try:
            watchdog.is_armed = self._backend.runs_user_code
            collected = self._backend.collect_episode()
        except MetricError as error:
            raise EpisodeError(f"In {self._describe_failed_episode()}, {error}") from None
        except Error:
            raise
        except (Exception, SystemExit) as error:
            suffix = f" This was {self._describe_failed_episode()}." if self._backend.failed_ticket else ""
            raise EpisodeError(
                f"An episode raised {type(error).__name__}: {str(error).rstrip('.')}.{suffix}"
            ) from error
        finally:
            watchdog.is_armed = False
        self._backend.failed_ticket = None
        return collected

    def _describe_failed_episode(self) -> str:
        ticket = self._backend.failed_ticket
        assert ticket is not None
        has_parameters = isinstance(ticket.policy, BoundPolicy | ParameterSetting)
        return f"episode {ticket.number + 1}" + (f" ({ticket.policy!r})" if has_parameters else "")

    def _mark_unreplayable_tickets(self, failed_ticket: Ticket | None) -> None:
        """Dropping the open episodes would favour short ones, so each is repeated on resume or counts as lost."""
        for ticket in self._method.get_open_tickets():
            if not self._backend.is_replayable or (failed_ticket and failed_ticket.number == ticket.number):
                self._method.mark_missing(ticket)
