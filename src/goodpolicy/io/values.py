"""Reads the metrics that targets name: from a table with one row for each episode, or for each step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.io.return_layout import reject_several_policies, reject_summary_rows
from goodpolicy.io.table import FLAG_VALUES, Table
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.metrics import Column, MetricError, Trajectory, measure_steps
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.target import Target


def list_metric_columns(target: Target) -> dict[str, tuple[str, ...]]:
    """Return the further columns that a table needs, as `Table` takes them."""
    return {column.name: () for column in target.columns if column.is_recorded}


def parse_metric_column(table: Table, column: Column) -> Floats:
    """Return one number for each row, and NaN for a blank cell. True and false are 1 and 0."""
    texts = [text.lower() for text in table.parse_texts(column.name)]
    if all(text in FLAG_VALUES for text in texts):
        values = np.array([FLAG_VALUES[text] for text in texts], np.float64)
    else:
        values = table.parse_rewards(column.name, column.limits, default=0.0)
    return np.where(list(map(bool, texts)), values, np.nan)


def read_episode_values(source: Any, target: Target, returns: Floats | None) -> Floats:
    """Return shape (episodes, columns) from a table with one row for each episode.

    Args:
        source: A file or a DataFrame. It is not read if the targets use only the return.
        returns: In the user's units, or `None` if no target uses them.
    """
    for column in target.columns:
        if callable(column.metric):
            raise InputError(f"The metric {column.name} is a function, which needs episodes. Add it as a column.")
    names = list_metric_columns(target)
    table = Table(source, names) if names else None
    if table is not None:
        if table.sheet.header is None:
            raise InputError(f"{table.source_name} has no column {next(iter(names))}.")
        reject_summary_rows(table, next(iter(names)))
        reject_several_policies(table)
    values = np.zeros((len(table or returns), len(target.columns)))  # type: ignore[arg-type]
    for index, column in enumerate(target.columns):
        if table is not None and column.is_recorded:
            values[:, index] = parse_metric_column(table, column)
        elif returns is not None:
            values[:, index] = returns
        if index and (invalid := column.find_invalid(values[:, index])):
            row, message = invalid
            raise (
                InputError(f"In episode {row + 1}, {message}")
                if table is None
                else table.make_error(row, column.name, message)
            )
    return values


def parse_step_metrics(table: Table, target: Target) -> dict[str, Floats]:
    return {column.name: parse_metric_column(table, column) for column in target.columns if column.is_recorded}


def add_metrics(episode: Episode, problem: Problem, metrics: Mapping[str, Sequence[float] | Any] | None) -> Episode:
    """Attach the values that the targets read to an episode that was run elsewhere.

    Args:
        metrics: For each name, one value for each step. A `Probability` reads only the last, so one will do.
    """
    target = problem.target
    if not target.criteria:
        return episode
    step_count = len(episode.actions)
    infos: list[dict[str, float]] = [{} for _ in range(step_count)]
    for column in target.columns:
        if column.is_recorded:
            if column.name not in (metrics or {}):
                raise InputError(
                    f"The target {column.owner!r} needs the metric {column.name!r}. Pass metrics={{{column.name!r}: "
                    f"values}}, or --metric on the command line."
                )
            values = _convert_numbers(metrics, column)
            if len(values) != step_count and not (column.is_flag and len(values) == 1):
                raise InputError(f"The metric {column.name} needs one value for each of the {step_count} steps.")
            for info, value in zip(infos[-len(values) :], values.tolist(), strict=True):
                info[column.name] = value
    decoded = problem.decode_episode(episode) if isinstance(problem, TabularProblem) else episode
    rewards = target.direction.to_user(episode.rewards)
    trajectory = Trajectory(decoded.states, decoded.actions, rewards, episode.terminated, float(rewards.sum()), infos)
    try:
        return episode._replace(metrics=measure_steps(target.columns, trajectory))
    except MetricError as error:
        raise InputError(f"In this episode, {error}") from None


def _convert_numbers(metrics: Any, column: Column) -> Floats:
    try:
        return np.ravel(np.asarray(metrics[column.name], np.float64))
    except (TypeError, ValueError):
        raise InputError(f"The metric {column.name} must be numbers, not {metrics[column.name]!r}.") from None
