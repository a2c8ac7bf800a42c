"""`check_returns`: `check` for returns that were recorded elsewhere."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from goodpolicy.api.check import build_check_result
from goodpolicy.api.check_values import decide_iterator, decide_values
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.io.returns import read_returns, validate_returns
from goodpolicy.io.values import list_metric_columns, read_episode_values
from goodpolicy.io.writing import FilePath
from goodpolicy.kernels.jit import Floats
from goodpolicy.methods.protocol import Ticket
from goodpolicy.methods.report import Verdict
from goodpolicy.methods.trivial import TrivialVerdict
from goodpolicy.problem.target import Target, declare_target
from goodpolicy.problem.targets import TargetSpec
from goodpolicy.results.fields import CheckFields
from goodpolicy.results.result import CheckResult, Result
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.runs.history import HistoryRecorder
from goodpolicy.runs.identity import RunIdentity
from goodpolicy.runs.limits import DEFAULT_MAX_EPISODES, RunLimits
from goodpolicy.runs.loop import RunLoop
from goodpolicy.runs.progress import announce_compilation
from goodpolicy.search.configurations import create_check_search, record_collection
from goodpolicy.search.search import Search
from goodpolicy.serialization.problems import encode_target
from goodpolicy.verification.drift import detect_drift
from goodpolicy.verification.repeated_returns import MergedReturns, merge_returns, skip_repeated_returns

RECORDED_POLICY = object()  # Stands for the policy that produced the returns.
NO_NEW_ROWS_ADVICE = (
    "These returns repeat those of resume, so they were not counted again. If they are new episodes, pass all "
    "returns in one collection."
)


def check_returns(
    returns: Iterable[Any] | FilePath,
    *,
    threshold: float | None = None,
    targets: Iterable[TargetSpec] | None = None,
    baseline: Any = None,
    std_bound: float | None = None,
    delta: float = 0.05,
    horizon: int | None = None,
    reward_range: Sequence[float] | None = None,
    return_range: Sequence[float] | None = None,
    minimize: bool = False,
    tolerance: float = 0.0,
    column: str | None = None,
    max_episodes: int | None = None,
    max_seconds: float | None = None,
    resume: Result | None = None,
    progress: bool | None = None,
) -> CheckResult:
    """Decide whether the one fixed policy that produced `returns` meets or misses `threshold`.

    Args:
        returns: An array, a Series, a DataFrame, or a CSV or xlsx file, which is decided on as a whole. Or an
            iterator, which is read in launch order, and only as far as needed.
        targets: As in `find`. Their metrics are columns of the table, or keys of a dict for each episode.
        baseline: The baseline's returns on the same seeds, in the same order, or the heading of their column.
        column: The heading of the returns in a table. By default it is inferred.
        max_episodes: The most returns to read from an iterator. By default a million.
        resume: An undecided result. `returns` may hold all returns, or only the new ones. The other keyword
            arguments are as in `find`.

    Returns:
        A result whose verdict is "meets", "misses" or "undecided".
    """
    limits = RunLimits.start(DEFAULT_MAX_EPISODES if max_episodes is None else max_episodes, max_seconds)
    target = declare_target(
        threshold=threshold,
        delta=delta,
        horizon=horizon,
        reward_range=reward_range,
        return_range=return_range,
        minimize=minimize,
        tolerance=tolerance,
        targets=targets,
        std_bound=std_bound,
        has_baseline=baseline is not None,
    )
    if target.criteria:
        if resume is not None:
            raise InputError(
                "Only a plain threshold on a finite range has resume. "
                "Pass all rows again: that spends no more of delta."
            )
        return _check_values(returns, baseline, target, column, limits)
    identity = RunIdentity(encode_target(target) | {"method": "check_returns"}, resume=resume)
    earlier = MergedReturns(np.empty(0))
    if isinstance(resume, CheckFields):
        earlier = MergedReturns(resume.returns, resume.ambiguous_count)
    with announce_compilation(progress):
        collection = np.empty(0) if isinstance(returns, Iterator) else _read_collection(returns, target, column)
        if target.is_trivial:
            return build_check_result(TrivialVerdict(target, None), identity, "range")
        if not isinstance(returns, Iterator):
            return _decide_collection(earlier, target.direction.to_user(collection), target, identity)
        if earlier.ambiguous_count:
            raise InputError("This result can be resumed only with a collection. Pass a list in place of the iterator.")
        search = _create_search(target, identity)
        backend = _IteratorBackend(skip_repeated_returns(earlier.returns, returns), target)
        try:
            loop = RunLoop(search, backend, limits, HistoryRecorder(target, None), progress)
            return loop.run(lambda stopped_by: build_check_result(search, identity, stopped_by))
        except _IteratorExhausted as exhausted:
            if not len(exhausted.result.returns):
                raise InputError("returns is empty. It needs one number for each episode.") from None
            search.finalize_bounds()
            return build_check_result(search, identity, search.stop_reason or "data")


def _check_values(source: Any, baseline: Any, target: Target, column: str | None, limits: RunLimits) -> CheckResult:
    settings = encode_target(target) | {"method": "check_returns"}
    if baseline is not None and not isinstance(baseline, Iterable):
        raise InputError("baseline must be paired returns, or their heading. For a known value, add it to threshold.")
    if not isinstance(source, Iterator):
        return decide_values(_read_values(source, baseline, target, column), target, settings)
    is_paired = baseline is not None and not isinstance(baseline, str)
    rows = zip(source, baseline, strict=False) if baseline is not None and is_paired else source

    def read_rows(rows: list[Any]) -> Floats:
        own, paired = map(list, zip(*rows, strict=True)) if is_paired else (rows, baseline)
        return _read_values(own, paired, target, column)

    return decide_iterator(rows, read_rows, target, settings, limits)


def _read_values(source: Any, baseline: Any, target: Target, column: str | None) -> Floats:
    """Return the rows that `decide_values` takes."""
    if isinstance(source, Mapping) or (isinstance(source, Sequence) and source and isinstance(source[0], Mapping)):
        import pandas as pd

        source = pd.DataFrame(source)
    is_table = isinstance(source, str | PathLike) or hasattr(source, "columns")
    if not is_table and (names := [*list_metric_columns(target), *[baseline] * isinstance(baseline, str)]):
        raise InputError(f"returns needs the columns {names}. Pass a table, or one dict for each episode.")
    returns = None
    if target.uses_return:
        returns = target.direction.to_user(_read_collection(source, target, column))
    elif column is not None:
        raise InputError("column names the returns, but no target uses them. Pass threshold, or omit column.")
    values = read_episode_values(source, target, returns)
    if baseline is None:
        return values
    if isinstance(baseline, str):
        paired = _read_collection(source, target, baseline)
    else:
        paired = _read_collection(baseline if hasattr(baseline, "__len__") else list(baseline), target, None)
    if len(paired) != len(values):
        raise InputError(f"baseline has {len(paired)} returns, but returns has {len(values)}. They must be pairs.")
    return np.column_stack([values, target.direction.to_user(paired)])


def _create_search(target: Target, identity: RunIdentity) -> Search:
    search = create_check_search(target, RECORDED_POLICY)
    identity.restore_method(search)
    return search


def _decide_collection(earlier: MergedReturns, given: Floats, target: Target, identity: RunIdentity) -> CheckResult:
    """`earlier` and `given` are in the user's units."""

    def decide_returns(returns: Floats) -> Search:
        search = _create_search(target, identity)
        record_collection(search, target.direction.to_internal(returns))
        return search

    merged = merge_returns(earlier, given)
    search = decide_returns(merged.returns)
    if merged.ambiguous_count and decide_returns(merged.returns[merged.ambiguous_count :]).verdict != search.verdict:
        search.verdict = Verdict.UNDECIDED
    result = build_check_result(search, identity, search.stop_reason or "data")
    has_no_new_rows = result.stopped_by == "data" and np.array_equal(merged.returns, earlier.returns)
    advice = NO_NEW_ROWS_ADVICE if has_no_new_rows else result.advice
    return dataclasses.replace(result, ambiguous_count=merged.ambiguous_count, advice=advice)


def _read_collection(returns: Any, target: Target, column: str | None) -> Floats:
    """Return the returns in internal units."""
    if isinstance(returns, str | PathLike) or hasattr(returns, "columns"):
        values = read_returns(returns, target, column)
        if detect_drift(values):
            raise InputError(
                "The returns drift, as in a training log or a sorted file. Freeze the policy and record new "
                "episodes, or restore the order in which they ran."
            )
        return values
    if hasattr(returns, "to_frame") and len(returns):  # The name and the index of a Series are checked as a table's.
        name = returns.name if isinstance(returns.name, str) and returns.name.strip() else "return"
        return read_returns(returns.to_frame(name), target, name)
    if not isinstance(returns, Iterable) or isinstance(returns, Set | Mapping):
        raise InputError(f"returns must be numbers in launch order, or a file, not a {type(returns).__name__}.")
    return _convert_returns(returns if hasattr(returns, "__array__") else list(returns), target, first_index=0)


def _convert_returns(returns: Any, target: Target, first_index: int) -> Floats:
    def make_error(index: int, message: str) -> InputError:
        return InputError(f"Row {first_index + index + 1} (index {first_index + index}): {message}")

    try:
        values = np.asarray(returns, np.float64)
    except (TypeError, ValueError):
        index, value = next(((i, each) for i, each in enumerate(returns) if not isinstance(each, Real)), (0, returns))
        raise make_error(index, f"{value!r} is not a number.") from None
    if values.ndim != 1 or not len(values):
        raise InputError(f"returns needs one number for each episode, and at least one. Its shape is {values.shape}.")
    return validate_returns(values, target, make_error)


class _IteratorExhausted(EpisodeError):
    pass


class _IteratorBackend(RolloutBackend):
    """Answers each ticket with the iterator's next return."""

    def __init__(self, returns: Iterator[Any], target: Target) -> None:
        self._rows = enumerate(returns)
        self._target = target

    def launch_episode(self, ticket: Ticket) -> None:
        self._ticket = ticket

    def collect_episode(self) -> tuple[Ticket, float]:
        self.failed_ticket = self._ticket
        for index, value in self._rows:
            return self._ticket, float(_convert_returns([value], self._target, index)[0])
        self.failed_ticket = None  # No episode was lost.
        raise _IteratorExhausted("")
