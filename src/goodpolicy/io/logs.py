"""Reads episodes on any spaces: logs, which may stop at any step, and the trials of a study."""

import warnings
from collections.abc import Iterable
from os import PathLike
from typing import Any

from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.io.episodes import (
    OPTIONAL_COLUMNS,
    REQUIRED_COLUMNS,
    StepError,
    build_checked_episode,
    convert_tabular_rows,
    group_rows,
    parse_episode,
    parse_reward_column,
    validate_lengths,
)
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.table import Table
from goodpolicy.io.values import add_metrics, list_metric_columns, parse_step_metrics
from goodpolicy.problem.problem import Problem, TabularProblem


def read_logs(logs: Any, problem: Problem, layout: StepLayout | None = None) -> list[Episode]:
    """Return the episodes of `logs`, in order of first appearance. One warning names the columns that are ignored.

    Args:
        logs: A file, a DataFrame, or tuples of (states, actions, rewards) with optional `terminated` and metrics.
        layout: That of a study.
    """
    layout = layout or StepLayout(problem)
    if isinstance(logs, str | PathLike) or hasattr(logs, "columns"):
        table = open_step_table(logs, layout)
        episodes = convert_rows(table, layout, group_rows(table, has_integer_ids=False), require_complete=False)
        if headings := list(table.find_other_columns()):
            warnings.warn(f"{table.source_name}: these columns are ignored: {', '.join(headings)}.", stacklevel=3)
        return list(episodes.values())
    try:
        return [parse_listed_episode(layout, *entry, require_complete=False) for entry in logs]
    except TypeError:
        raise InputError(
            "logs must be a file, a DataFrame, or tuples of (states, actions, rewards, terminated)."
        ) from None


def parse_listed_episode(
    layout: StepLayout,
    states: Iterable[Any],
    actions: Iterable[Any],
    rewards: Iterable[float],
    terminated: bool = False,
    metrics: Any = None,
    *,
    require_complete: bool,
) -> Episode:
    """`parse_episode` for any spaces."""
    problem = layout.problem
    if isinstance(problem, TabularProblem):
        return parse_episode(problem, states, actions, rewards, terminated, metrics, require_complete=require_complete)
    states, actions, rewards = validate_lengths(states, actions, rewards)
    source = "this episode" if require_complete else "logs"
    for columns, values in (layout.states, states), (layout.actions, actions):
        vectors = columns.encoding.flatten_all(values)
        columns.validate(vectors, lambda _, __, message: InputError(f"In {source}, {message}."))
    episode = build_checked_episode(problem, states, actions, rewards, bool(terminated), require_complete)
    return add_metrics(episode, problem, metrics)


def open_step_table(source: Any, layout: StepLayout) -> Table:
    """Open a CSV or xlsx file, or a DataFrame, with one row for each step."""
    required = REQUIRED_COLUMNS | layout.states.aliases | layout.actions.aliases
    needs_last_state = not layout.is_study and not isinstance(layout.problem, TabularProblem)
    required |= layout.next_states.aliases if needs_last_state else {}
    optional = OPTIONAL_COLUMNS | ({} if needs_last_state else layout.next_states.aliases)
    return Table(source, required | list_metric_columns(layout.problem.target), optional)


def convert_rows(
    table: Table, layout: StepLayout, rows_by_trial: dict[Any, list[int]], require_complete: bool
) -> dict[Any, Episode]:
    """Return the episode of each trial. `require_complete` is as in `parse_episode`."""
    problem = layout.problem
    if isinstance(problem, TabularProblem):
        return convert_tabular_rows(table, problem, rows_by_trial, require_complete)
    metrics = parse_step_metrics(table, problem.target)
    states = layout.states.parse(table)
    actions = layout.actions.parse(table)
    next_rows = list(range(len(table)))
    if layout.is_study:  # Nothing follows the last state, so it may be blank.
        next_rows = [
            row for row, is_blank in enumerate(table.find_blank_rows(layout.next_states.headings)) if not is_blank
        ]
    next_states = dict(zip(next_rows, layout.next_states.parse(table.select_rows(next_rows)), strict=True))
    rewards = parse_reward_column(table, problem.target)
    is_terminal = table.parse_flags("terminated")
    episodes = {}
    for trial, rows in rows_by_trial.items():
        if require_complete and any(is_terminal[row] for row in rows[:-1]):
            raise table.make_error(rows[-1], "terminated", f"trial {trial} terminated on an earlier row")
        visited = [*(states[row] for row in rows), next_states.get(rows[-1], states[rows[-1]])]
        taken = [actions[row] for row in rows]
        try:
            episode = build_checked_episode(
                problem, visited, taken, rewards[rows].tolist(), is_terminal[rows[-1]], require_complete
            )
            episodes[trial] = add_metrics(episode, problem, {name: values[rows] for name, values in metrics.items()})
        except StepError as error:
            raise table.make_error(rows[error.step], error.column, str(error)) from None
        except InputError as error:
            raise table.make_error(rows[0], "trial", str(error)) from None
    return episodes
