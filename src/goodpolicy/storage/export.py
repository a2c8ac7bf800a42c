"""Exports a study as tables from which its certificate can be recomputed. docs/formats.md describes them."""

import csv
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.io.export_layout import AMENDMENT_COLUMNS, TRIAL_COLUMNS
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.names import format_name
from goodpolicy.io.spreadsheets import (
    MAX_CELL_LENGTH,
    Rows,
    escape_text,
    validate_table_suffix,
    write_csv_files,
    write_workbook,
)
from goodpolicy.io.writing import FilePath, OutputKind
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.problem.problem import TabularProblem
from goodpolicy.problem.target import Target
from goodpolicy.results.fields import FindFields
from goodpolicy.results.policy_text import get_policy_header, iterate_policy_rows
from goodpolicy.serialization.migrations import FORMAT_VERSION
from goodpolicy.storage.event_store import StoredTrial
from goodpolicy.storage.persistent_search import PersistentSearch
from goodpolicy.storage.record_tables import iterate_event_rows, iterate_protocol_rows, iterate_replaced_cell_rows
from goodpolicy.storage.step_rows import StepRows

_OPTIONAL_TABLES = "declared", "targets", "events", "protocols", "amendments", "subjects", "replaced"
# How each table's CSV file starts, after its byte order mark.
_CSV_SIGNATURES = {
    "trials": ",".join([*TRIAL_COLUMNS, "return,step,"]),
    "events": r"event,time,kind,",
    "protocols": r"protocol,rule\r\n",
    "amendments": ",".join(AMENDMENT_COLUMNS),
    "subjects": "enrolled_trial,",
    "replaced": "replaced_at,trial,step,column,",
    "policy": "(state,step 0|tree|parameter,value)[,\r]",
    "policies": "policy,state,step 0[,\r]",
    "settings": r"name,value\r\nversion,",
    "targets": r"target,kind,",
    "declared": r"step,state,action,known_reward\r\n",
}


def export_study(search: PersistentSearch, result: FindFields, layout: StepLayout, path: FilePath) -> list[Path]:
    """Write a study's tables. A new file is no more readable than the study.

    Args:
        search: The study. The caller holds a read transaction.
        result: The study's current result.
        path: An xlsx file, or the CSV file of the trials. The other CSV files are named `NAME.TABLE.csv`.

    Returns:
        The files written.
    """
    path = Path(path)
    is_workbook = validate_table_suffix(path)
    problem = search.problem
    mask_length = problem.actions.size if isinstance(problem, TabularProblem) else limits.MAX_NETWORK_OUTPUTS
    trials = search.read_trials()
    steps = StepRows(search, layout, trials, mask_length, MAX_CELL_LENGTH if is_workbook else mask_length)
    header = [*TRIAL_COLUMNS, *steps.header]
    tables: dict[str, Rows] = {
        "trials": itertools.chain([header], _iterate_trial_rows(search, trials, steps)),
        "policy": [get_policy_header(problem.horizon), *iterate_policy_rows(result.policy, is_brief=True)],
        "policies": _iterate_stored_policy_rows(search),
        "settings": _iterate_setting_rows(search, result),
        "events": iterate_event_rows(search),
    }
    if search.store.settings["stages"] is not None:
        tables["protocols"] = iterate_protocol_rows(search)
    if search.store.read_revisions():
        tables["amendments"] = _iterate_amendment_rows(search, steps)
    if any(trial.start.first_cells for trial in trials):
        tables["subjects"] = steps.iterate_subject_rows(trial.start for trial in trials)
    if len(replaced_rows := list(iterate_replaced_cell_rows(search))) > 1:
        tables["replaced"] = replaced_rows
    if isinstance(result.policy, TreePolicy):
        tables["policy"] = [["tree"], *([line] for line in str(result.policy).splitlines())]
    elif result.parameters is not None:
        tables["policy"] = [
            ["parameter", "value"],
            *(
                [name, value if type(value) in (int, float, str) else repr(value)]
                for name, value in result.parameters.items()
            ),
        ]
    if isinstance(problem, TabularProblem) and (problem.allowed is not None or problem.rewards is not None):
        tables["declared"] = _iterate_declaration_rows(problem)
    if problem.target.criteria:
        tables["targets"] = _iterate_target_rows(problem.target)
    max_mode = Path(search.store.path).stat().st_mode
    if is_workbook:
        write_workbook(
            path, OutputKind("an export of a study", partial(_is_exported_workbook, header)), tables, max_mode
        )
        return [path]
    files = {
        path if name == "trials" else path.with_suffix(f".{name}.csv"): (_get_csv_output_kind(name, header), rows)
        for name, rows in tables.items()
    }
    write_csv_files(files, max_mode & path.stat().st_mode if path.exists() else max_mode)
    return list(files)


def _get_csv_output_kind(table_name: str, header: list[str]) -> OutputKind:
    kind = OutputKind.from_signature(
        f"the {table_name} table of an export", f"\ufeff{_CSV_SIGNATURES[table_name]}".encode()
    )

    def is_exported_trials(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return kind.matches(path) and _has_only_exported_columns(header, next(csv.reader(file)))

    return kind._replace(matches=is_exported_trials) if table_name == "trials" else kind


def _is_exported_workbook(header: list[str], path: Path) -> bool:
    """A workbook with other sheets, or with other columns of trials, holds the user's own data."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file:
            workbook = load_workbook(file, read_only=True)
            headings = next(workbook["trials"].iter_rows(values_only=True))
    except Exception:  # openpyxl has no common exception class for invalid files.
        return False
    has_same_sheets = {*workbook.sheetnames, *_OPTIONAL_TABLES} == _CSV_SIGNATURES.keys()
    return has_same_sheets and _has_only_exported_columns(header, headings)


def _has_only_exported_columns(header: list[str], headings: Sequence[Any]) -> bool:
    known = {*header, *map(escape_text, header), "state", "next_state", "action"}
    return tuple(headings[: len(TRIAL_COLUMNS)]) == TRIAL_COLUMNS and all(
        heading in known or str(heading).startswith(("admissible", "metric ")) for heading in headings
    )


def _iterate_trial_rows(
    search: PersistentSearch, trials: list[StoredTrial], steps: StepRows
) -> Iterator[Sequence[Any]]:
    for trial, stored in enumerate(trials, 1):
        start, start_id, end, end_id = stored
        search.policies.read_policy(start.policy_id)  # Fails if the policy is damaged.
        status = "open" if end is None else end.status
        bet = json.dumps(start.bet) if isinstance(start.bet, list) else start.bet
        decisions = (trial, status, start_id, end_id, start.policy_id, start.candidate_id, start.log_stake, bet)
        yield from ((*decisions, *row) for row in steps.iterate_rows(start, end, search.get_annotation(stored)))


def _iterate_amendment_rows(search: PersistentSearch, steps: StepRows) -> Iterator[Sequence[Any]]:
    """List the version that each amendment replaced."""
    yield (*AMENDMENT_COLUMNS, *steps.header)
    for event_id, _, reason, start, earlier_end, _ in search.store.read_revisions():
        for row in steps.iterate_rows(start, earlier_end, earlier_end):
            yield (start.trial, event_id, reason, earlier_end.status, *row)


def _iterate_stored_policy_rows(search: PersistentSearch) -> Iterator[Sequence[Any]]:
    yield ["policy", *get_policy_header(search.problem.horizon)]
    for policy_id in search.store.read_policy_ids():
        for row in iterate_policy_rows(search.policies.read_policy(policy_id)):
            yield [policy_id, *row]


def _iterate_setting_rows(search: PersistentSearch, result: FindFields) -> Iterator[Sequence[Any]]:
    settings = search.store.settings | result.settings
    problem = search.problem
    yield from [("name", "value"), ("version", FORMAT_VERSION), ("verdict", result.verdict.value)]
    yield "none_at", search.store.find_refutation_id()
    for name in (
        "threshold",
        "delta",
        "found_share",
        "horizon",
        "tolerance",
        "minimize",
        "stationary",
        "markov",
        "cell_share",
        "deterministic_share",
    ):
        if name in settings:
            yield name, int(settings[name]) if isinstance(settings[name], bool) else settings[name]
    for name in "reward", "return":
        for endpoint, value in zip(("low", "high"), settings[f"{name}_range"], strict=True):
            yield f"{name}_{endpoint}", value if math.isfinite(value) else None
    if isinstance(problem, TabularProblem):
        yield from [("states", problem.states.size), ("actions", problem.actions.size)]
    for name, bound in ("policy_bound", result.policy_bound), ("optimum_bound", result.optimum_bound):
        yield name, bound if math.isfinite(bound) else None


def _iterate_target_rows(target: Target) -> Iterator[Sequence[Any]]:
    """List each criterion, with the weights on the metrics that make its quantity."""
    yield "target", "kind", "weights", "level", "low", "high", "std_bound", "alpha"
    for each in target.criteria:
        weights = json.dumps({"baseline" if column < 0 else column: weight for column, weight in each.terms})
        numbers = each.level, each.low, each.high, each.std_bound, getattr(each, "alpha", math.inf)
        yield str(each.spec), type(each.spec).__name__, weights, *(x if math.isfinite(x) else None for x in numbers)


def _iterate_declaration_rows(problem: TabularProblem) -> Iterator[Sequence[Any]]:
    """List the admissible actions, with their rewards if known. A blank step means every step."""
    yield "step", "state", "action", "known_reward"
    allowed = np.ones_like(problem.rewards, np.bool_) if problem.allowed is None else problem.allowed
    for step, state, action in np.argwhere(allowed).tolist():
        reward = (
            None
            if problem.rewards is None
            else problem.target.direction.to_user(problem.rewards.item(step, state, action))
        )
        yield (
            step if len(allowed) > 1 else None,
            format_name(problem.states, state),
            format_name(problem.actions, action),
            reward,
        )
