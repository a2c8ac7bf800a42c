"""The tables that a study exchanges with people: subjects to enrol, and worksheets to fill in."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.spaces import Space
from goodpolicy.errors import InputError
from goodpolicy.io.episodes import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, group_rows, parse_indices
from goodpolicy.io.export_layout import AMENDMENT_COLUMNS, TRIAL_COLUMNS, create_export_layout, is_export_heading
from goodpolicy.io.headings import normalize_heading
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.logs import convert_rows, open_step_table
from goodpolicy.io.names import format_name
from goodpolicy.io.numbers import UnusableCell
from goodpolicy.io.own_columns import (
    OWN_PREFIX,
    Columns,
    convert_own_cell,
    convert_own_columns,
    get_cell,
    list_distinct_headings,
)
from goodpolicy.io.spreadsheets import validate_table_suffix, write_csv_files, write_workbook
from goodpolicy.io.subject_ids import find_id_heading, normalize_id
from goodpolicy.io.table import Table
from goodpolicy.io.values import list_metric_columns
from goodpolicy.io.writing import OutputKind, require_replaceable
from goodpolicy.problem.problem import TabularProblem

WORKSHEET = OutputKind("empty", lambda _: False)  # An earlier worksheet may have been filled in.
PROTOCOL_HEADING = "protocol"


class Subject(NamedTuple):
    """`first_state` is as an `Episode` holds it, or `None`. `columns` are the user's own, and include `id`."""

    first_state: Any = None
    columns: Columns | None = None
    id: Any = None


class ToldTrial(NamedTuple):
    """What the user reports of one trial.

    Attributes:
        episode: `None` if it is unfinished.
        columns: The user's own.
        visits: The cells of the study's columns, in the rows that are not part of `episode`.
        row: The index of its first row in a table.
    """

    episode: Episode | None
    columns: Columns
    visits: Columns
    row: int = 0


def validate_headings(layout: StepLayout, subject_id: str | None) -> None:
    """Refuse a covariate or a `subject_id` that the table reader could take for another column."""
    taken = _list_fixed_headings(layout)
    for heading in (*_list_element_headings(layout), *filter(None, [subject_id])):
        if (key := normalize_heading(heading)) in taken:
            raise InputError(f"The name {heading!r} is taken by a worksheet's column {taken[key]!r}. Rename it.")
        taken[key] = heading


def read_subjects(source: Any, layout: StepLayout, subject_id: str | None) -> list[Subject]:
    """Read one row for each subject, with the first state, from a file, a DataFrame or a list of dictionaries.

    Args:
        subject_id: The heading of the id column, if the study declares one.
    """
    if isinstance(source, Sequence) and not isinstance(source, str):
        import pandas as pd

        if not source or not all(isinstance(row, Mapping) for row in source):
            raise InputError("subjects must be a file, a DataFrame, or a list with one dict for each subject.")
        source = pd.DataFrame(list(source), dtype=object)
    table = Table(source, layout.states.aliases, is_single_column=False)
    own_columns = _read_own_columns(table)
    if {"trial", "step", "reward"} <= set(map(normalize_heading, own_columns)):
        raise InputError(f"{table.source_name} is a worksheet. Pass it to tell, or list the subjects without trials.")
    taken = {*_list_fixed_headings(layout), *map(normalize_heading, _list_element_headings(layout))}
    columns = {}
    for heading, cells in own_columns.items():
        while normalize_heading(heading) in taken or heading in columns:
            heading = OWN_PREFIX + heading
        columns[heading] = cells
    ids = _read_subject_ids(table, columns, subject_id)
    return [
        Subject(state, {heading: cells[row] for heading, cells in columns.items() if cells[row] != ""}, ids[row])
        for row, state in enumerate(layout.parse_states(table))
    ]


def read_told_trials(source: Any, layout: StepLayout) -> tuple[Table, dict[int, ToldTrial]]:
    """Read a table with one row for each step, which may be an export. Return it, and each trial by its id."""
    table, table_layout = _open_told_table(source, layout)
    is_export = set(TRIAL_COLUMNS[2:]) <= table.find_other_columns().keys()
    if is_export and "step" in table.column_indices:  # A trial without a visit has one row, without a step.
        table.cells[table.find_blank_rows(["step"]), table.column_indices["step"]] = 0
    rows_by_trial = group_rows(table, has_integer_ids=True)
    episode_rows = _find_episode_rows(table, table_layout, rows_by_trial, is_export)
    episodes = {}
    if episode_rows:
        finished = table.select_rows(sorted(episode_rows))
        episodes = convert_rows(finished, table_layout, group_rows(finished, True), require_complete=True)
    columns = _read_own_columns(table)
    if is_export:
        own_headings = (key for key in columns if key in AMENDMENT_COLUMNS or not is_export_heading(key))
        columns = {_restore_own_heading(key): columns[key] for key in own_headings}
    visits = {
        heading: _read_visit_column(table, table_heading, names, episode_rows)
        for (heading, names), table_heading in zip(
            _list_visit_columns(layout).items(), _list_visit_columns(table_layout), strict=True
        )
    }
    flags = enumerate(table.parse_flags("terminated"))
    visits["terminated"] = [1 if flag and row not in episode_rows else "" for row, flag in flags]

    def select_cells(cells_by_heading: Columns, rows: list[int]) -> Columns:
        return {heading: [cells[row] for row in rows] for heading, cells in cells_by_heading.items()}

    return table, {
        trial: ToldTrial(episodes.get(trial), select_cells(columns, rows), select_cells(visits, rows), rows[0])
        for trial, rows in rows_by_trial.items()
    }


def _list_visit_columns(layout: StepLayout) -> dict[str, Space | None]:
    """Return the headings under which a step is told, each with its categories, or `None` for numbers."""
    columns: dict[str, Space | None] = {}
    for each, role in (layout.states, "states"), (layout.actions, "actions"), (layout.next_states, "states"):
        categories = [getattr(layout.problem, role)] if isinstance(layout.problem, TabularProblem) else each.categories
        columns |= zip(each.headings, categories, strict=False)
    return columns | dict.fromkeys(["reward", *list_metric_columns(layout.problem.target)])


def require_new_worksheet(path: Path) -> None:
    validate_table_suffix(path)
    require_replaceable(path, WORKSHEET)


def write_worksheet(
    path: Path,
    layout: StepLayout,
    trials: Sequence[tuple[int, str, list[Any] | None, Mapping[str, Any]]],
    protocols: Mapping[str, str],
    max_mode: int,
) -> None:
    """Write one row for each possible step of each trial.

    Args:
        trials: The id, the protocol's name, the cells of the first state if known, and the own columns of each.
        protocols: The text of each protocol, by its name. An xlsx file lists them on a second sheet.
        max_mode: The permission bits that the file may have.
    """
    own_headings = list_distinct_headings(heading for *_, columns in trials for heading in columns)
    header = ["trial", *own_headings, PROTOCOL_HEADING, "step", *layout.states.headings, *layout.actions.headings]
    header += ["reward", *list_metric_columns(layout.problem.target), "terminated"]
    header += ["next_state"] * getattr(layout.problem, "stationary", False)
    rows: list[Sequence[Any]] = [header]
    for trial, name, first_cells, columns in trials:
        own_cells = [None if (cell := get_cell(columns, heading)) == "" else cell for heading in own_headings]
        for step in range(layout.problem.horizon):
            row = [trial, *own_cells, name, step, *(first_cells or () if step == 0 else ())]
            rows.append(row + [None] * (len(header) - len(row)))
    if validate_table_suffix(path):
        lines = [(name, line) for name, text in protocols.items() for line in text.splitlines()]
        write_workbook(path, WORKSHEET, {"trials": rows, "protocols": [(PROTOCOL_HEADING, "rule"), *lines]}, max_mode)
    else:
        write_csv_files({path: (WORKSHEET, rows)}, max_mode)


def _list_fixed_headings(layout: StepLayout) -> dict[str, str]:
    """Map each normalised heading or alias that does not depend on the spaces to its column."""
    fixed = REQUIRED_COLUMNS | OPTIONAL_COLUMNS | {PROTOCOL_HEADING: ()} | list_metric_columns(layout.problem.target)
    return {normalize_heading(each): name for name, aliases in fixed.items() for each in (name, *aliases)}


def _list_element_headings(layout: StepLayout) -> list[str]:
    return [*layout.actions.headings, *layout.states.headings, *layout.next_states.headings]


def _read_subject_ids(table: Table, columns: Columns, subject_id: str | None) -> list[Any]:
    if (heading := find_id_heading(columns, subject_id)) is None:
        if subject_id is not None:
            raise InputError(f"{table.source_name} has no column {subject_id!r}, the study's subject_id. Add it.")
        return [None] * len(table)
    first_rows: dict[str, int] = {}
    for row, cell in enumerate(columns[heading]):
        if cell == "":
            raise table.make_error(row, heading, "the subject's id is empty. Fill it in")
        if (first_row := first_rows.setdefault(normalize_id(cell), row)) != row:
            message = f"the subject {cell!r} is also in row {table.row_numbers[first_row]}. List each subject once"
            raise table.make_error(row, heading, message)
    return list(columns[heading])


def _open_told_table(source: Any, layout: StepLayout) -> tuple[Table, StepLayout]:
    if (export_layout := create_export_layout(layout)) is not layout:
        with suppress(InputError):  # It is not an export.
            return open_step_table(source, export_layout), export_layout
    return open_step_table(source, layout), layout


def _restore_own_heading(heading: str) -> str:
    name = heading.removeprefix(OWN_PREFIX)
    return name if is_export_heading(name) and normalize_heading(name) != PROTOCOL_HEADING else heading


def _find_episode_rows(
    table: Table, layout: StepLayout, rows_by_trial: dict[int, list[int]], is_export: bool
) -> set[int]:
    """Return the steps of the finished trials. An export omits the rows that an unfinished trial has not reached."""
    has_action = np.logical_not(table.find_blank_rows(layout.actions.headings))
    has_reward = np.logical_not(table.find_blank_rows(["reward"]))
    is_pending = has_action & ~has_reward
    is_flag_pending = np.zeros(len(table), np.bool_)  # A flag is read at the last step only.
    for column in layout.problem.target.columns:
        if column.is_recorded:
            pending = is_flag_pending if column.is_flag else is_pending
            pending |= has_action & np.array(table.find_blank_rows([column.name]), np.bool_)
    is_terminal = table.parse_flags("terminated")
    episode_rows = set()
    for rows in rows_by_trial.values():
        count = max((index + 1 for index, row in enumerate(rows) if has_action[row] or has_reward[row]), default=0)
        last_row = rows[count - 1]
        has_ended = count and (is_terminal[last_row] or count >= (layout.problem.horizon if is_export else len(rows)))
        if has_ended and not is_pending[rows].any() and not is_flag_pending[last_row]:
            episode_rows.update(rows[:count])
    return episode_rows


def _read_visit_column(table: Table, heading: str, names: Space | None, episode_rows: set[int]) -> list[Any]:
    """Return the cells outside `episode_rows`. They are no evidence, so one that cannot be parsed is kept as text."""

    def parse_cells(rows: list[int]) -> list[Any]:
        selected = table.select_rows(rows)
        try:
            if names is None:
                return list(selected.parse_numbers(heading).tolist())
            return [format_name(names, index) for index in parse_indices(selected, heading, names)]
        except InputError:
            if len(rows) > 1:
                return [cell for row in rows for cell in parse_cells([row])]
            return list(map(convert_own_cell, selected.parse_texts(heading)))

    rows = [
        row for row, is_blank in enumerate(table.find_blank_rows([heading])) if not (is_blank or row in episode_rows)
    ]
    cells = dict(zip(rows, parse_cells(rows) if rows else (), strict=True))
    return [cells.get(row, "") for row in range(len(table))]


def _read_own_columns(table: Table) -> Columns:
    columns = {}
    for heading, index in table.find_other_columns().items():
        cells = table.cells[:, index].tolist()
        for row, cell in enumerate(cells):
            if isinstance(cell, UnusableCell):
                raise table.make_error(row, heading, cell.reason)
        columns[heading] = cells
    return convert_own_columns(columns)
