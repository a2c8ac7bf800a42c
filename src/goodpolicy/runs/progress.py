"""Progress on standard error: one line that is rewritten in place, and a notice while kernels compile."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from numba.core import event

from goodpolicy.methods.protocol import SequentialMethod
from goodpolicy.problem.target import Target
from goodpolicy.results.summary import format_forecast

GAUGE_WIDTH = 20
MIN_REFRESH_SECONDS = 0.2
MAX_REFRESH_SECONDS = 5.0
MAX_REFRESH_SHARE = 1 / 20  # Of the run's time that refreshing may take, and of its length between lines in a log.


def is_progress_shown(progress: bool | None) -> bool:
    """Resolve the caller's argument: by default, progress is shown on a terminal."""
    return sys.stderr is not None and sys.stderr.isatty() if progress is None else progress


def create_progress_bar(progress: bool | None, **options: Any) -> Any:
    """Return a `tqdm` with these `options`, which erases itself when it is closed."""
    from tqdm import tqdm

    return tqdm(disable=not is_progress_shown(progress), leave=False, dynamic_ncols=True, **options)


class RunProgress:
    """Shows the episodes, the bounds around the threshold and the forecast.

    Attributes:
        due_time: The `time.monotonic()` at which `show` should next be called.
    """

    def __init__(self, target: Target, progress: bool | None) -> None:
        self._target = target
        self._start_time = time.monotonic()
        self._bar = create_progress_bar(True, bar_format="{desc}") if is_progress_shown(progress) else None
        self.due_time = math.inf if self._bar is None else self._start_time

    def show(self, method: SequentialMethod[Any], episode_count: int) -> None:
        assert self._bar is not None
        start_time = time.monotonic()
        report = method.report()
        point = report.to_history_point(episode_count, self._target)
        forecast = method.compute_forecast()
        low, high = sorted((point.policy_bound, point.optimum_bound))
        parts = [f"{episode_count:,} episodes"]
        if self._target.criteria:
            parts += [f"{sum(each.is_shown for each in report.targets)} of {len(self._target.criteria)} targets shown"]
        else:
            parts += [f"{low:.4g} {self._format_gauge(low, high)} {high:.4g}"]
        parts += [f"~{format_forecast(forecast.remaining)} more"] if forecast.remaining else []
        parts += [f"{forecast.option} may help"] if forecast.option else []
        parts += [f"estimate {point.estimate:.4g}"] if point.estimate is not None else []
        self._bar.set_description_str("  ".join(parts))
        now = time.monotonic()
        cost_delay = min(MAX_REFRESH_SECONDS, (now - start_time) / MAX_REFRESH_SHARE)
        log_delay = 0 if sys.stderr.isatty() else (now - self._start_time) * MAX_REFRESH_SHARE
        self.due_time = now + max(MIN_REFRESH_SECONDS, cost_delay, log_delay)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _format_gauge(self, low: float, high: float) -> str:
        """Draw the return range, with = between the bounds and | at the threshold."""
        direction = self._target.direction
        start, end = direction.range_to_user(self._target.return_range)

        def locate_cell(value: float) -> int:
            return min(GAUGE_WIDTH - 1, int(GAUGE_WIDTH * (value - start) / (end - start)))

        cells = ["=" if locate_cell(low) <= cell <= locate_cell(high) else "." for cell in range(GAUGE_WIDTH)]
        cells[locate_cell(direction.to_user(self._target.threshold))] = "|"
        return f"[{''.join(cells)}]"


class _CompileListener(event.Listener):  # type: ignore[misc]
    has_printed = False

    def on_start(self, compile_event: Any) -> None:
        if not self.has_printed and compile_event.data["dispatcher"].py_func.__module__.startswith("goodpolicy"):
            self.has_printed = True
            print("\rCompiling for this machine. This takes some seconds, the first time only.", file=sys.stderr)

    def on_end(self, compile_event: Any) -> None:
        pass


_COMPILE_LISTENER = _CompileListener()


@contextmanager
def announce_compilation(progress: bool | None) -> Iterator[None]:
    """Print a notice, once in a process, if a kernel is compiled and not just loaded from the cache."""
    with event.install_listener("numba:compile", _COMPILE_LISTENER) if is_progress_shown(progress) else nullcontext():
        yield
