"""Prints the trials of a study."""

import functools
from collections import Counter
from json import dumps

import typer

import goodpolicy as gp

STATUS_NOTES = {
    "annotated": "An annotated trial has new or changed cells in your own columns, or in unfinished visits.",
    "told earlier": 'A trial that was "told earlier" is unfinished in this file, and stays as it was told.',
    "open": (
        "A trial stays open until each of its actions has a reward and any metrics, and its last row is filled in "
        "or a row is marked as terminated."
    ),
}


def select_trials(statuses: dict[int, str], status: str) -> list[int]:
    return [trial for trial in statuses if statuses[trial] == status]


def format_ids(trial_ids: list[int]) -> str:
    return ", ".join(map(str, trial_ids))


def format_counts(status_counts: Counter[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in status_counts.items())


def print_status_notes(status_counts: Counter[str]) -> None:
    for status, note in STATUS_NOTES.items():
        if status_counts[status]:
            typer.echo(note)


def print_withdrawal(earlier_verdict: str, verdict: str) -> None:
    if earlier_verdict not in ("undecided", verdict):
        typer.echo(f'The verdict "{earlier_verdict}" is withdrawn.')


def print_trials(study: "gp.Study", trials: list["gp.Trial"], as_json: bool) -> None:
    from goodpolicy.results.policy_text import iterate_policy_rows

    describe_protocol = functools.cache(study.describe_protocol)
    if as_json:
        records = [
            {
                "id": trial.id,
                "policy": {str(state): row for state, *row in iterate_policy_rows(trial.policy)}
                or describe_protocol(trial.protocol),
                "protocol": trial.protocol,
                "is_control": trial.is_control,
                "columns": trial.columns,
            }
            for trial in trials
        ]
        typer.echo(dumps({"trials": records}))
        return
    groups: dict[str, list[gp.Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.protocol, []).append(trial)
    for name, group in groups.items():
        title = f"Trial{'s' * (len(group) > 1)} {format_ids([trial.id for trial in group])} ({name})"
        typer.echo(f"{title}\n{describe_protocol(name)}\n")
    if not trials:
        typer.echo("No trial is open.")
