"""Checks that each subject of a study has one trial, and that a trial is told for the subject who was enrolled."""

from collections.abc import Sequence
from typing import Any

from goodpolicy.errors import InputError
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.own_columns import Columns, count_steps, find_heading, get_cell, is_same_cell
from goodpolicy.io.subject_ids import find_id_heading, normalize_id
from goodpolicy.io.worksheets import Subject
from goodpolicy.storage.events import TrialAnnotated, TrialStarted
from goodpolicy.storage.persistent_search import PersistentSearch

STATE_PRECISION = 1e-6  # Relative. A space may hold float32.


class SubjectRegister:
    """Its methods need a transaction."""

    def __init__(self, search: PersistentSearch, layout: StepLayout) -> None:
        self._search = search
        self._layout = layout
        self._declared_heading: str | None = search.store.settings.get("subject_id")

    def explain_refusal(self, subjects: Sequence[Subject], open_trials: Sequence[int]) -> str | None:
        """Return why `subjects` cannot be enrolled, if they cannot. It is empty if only a count was given."""
        if not subjects:
            heading = self._declared_heading
            return heading and f"This study identifies subjects by {heading!r}. Give subjects in place of a count."
        trials_by_id = self._read_trials_by_id()
        if subjects[0].id is None:
            if trials_by_id:
                return "Earlier subjects have an id, and these have none. Add that column, and ask again."
            return self._explain_repeated_list(subjects, open_trials)
        for subject in subjects:
            if (trial := trials_by_id.get(normalize_id(subject.id))) is not None:
                return (
                    f"The subject {subject.id!r} is in the {'open' if trial in open_trials else 'ended'} trial {trial} "
                    "already, so no trial was started. A subject gets one trial: remove that row, or correct its id. "
                    "show lists the open trials again."
                )
        return None

    def explain_mismatch(
        self, start: TrialStarted, current: TrialAnnotated, columns: Columns, first_cells: Sequence[Any]
    ) -> str | None:
        """Return how the id in `columns`, or a filled cell of the first state, differs from the subject's."""
        heading, expected_id = self._get_id(start.columns, current.columns)
        told_heading = find_heading(columns, heading or "") or find_id_heading(columns, self._declared_heading)
        cells = [get_cell(columns, told_heading, step) for step in range(count_steps(columns))] if told_heading else []
        ids = [cell for cell in (expected_id, *cells) if cell != ""]
        if len(set(map(normalize_id, ids))) > 1:
            told_id = next(each for each in ids if normalize_id(each) != normalize_id(ids[0]))
            owner = self._read_trials_by_id().get(normalize_id(told_id), start.trial)
            message = f"Trial {start.trial} belongs to the subject {ids[0]!r}, not to {told_id!r}"
            if owner != start.trial:  # No amendment may give a subject two trials.
                raise InputError(f"{message}, who is in trial {owner}. Correct the trial's number or the id.")
            return message
        for name, enrolled, cell in zip(
            self._layout.states.headings, start.first_cells or (), first_cells, strict=False
        ):
            expected = enrolled if (corrected := get_cell(current.visits, name)) == "" else corrected
            if cell != "" and not is_same_cell(cell, expected, STATE_PRECISION):
                return f"Trial {start.trial} was enrolled with {name} {expected!r}, but its first step has {cell!r}"
        return None

    def restore_id(self, start: TrialStarted, columns: Columns) -> Columns:
        """Return `columns` with the enrolled spelling of the subject's id, which a spreadsheet may have changed."""
        enrolled_heading, enrolled_id = self._get_id(start.columns, None)
        if enrolled_heading is None or (heading := find_heading(columns, enrolled_heading)) is None:
            return columns
        cells = (get_cell(columns, heading, step) for step in range(count_steps(columns)))
        is_same = all(cell == "" or normalize_id(cell) == normalize_id(enrolled_id) for cell in cells)
        return columns | {heading: enrolled_id} if is_same else columns

    def _get_id(self, enrolled: Columns | None, told: Columns | None) -> tuple[str | None, Any]:
        """Return the heading of a trial's id, and the latest id or ""."""
        heading = find_id_heading(enrolled or (), self._declared_heading)
        if (heading := heading or find_id_heading(told or (), self._declared_heading)) is None:
            return None, ""
        cells = (*(get_cell(told, heading, step) for step in range(count_steps(told))), get_cell(enrolled, heading))
        return heading, next((cell for cell in cells if cell != ""), "")

    def _read_trials_by_id(self) -> dict[str, int]:
        ids = {trial: self._get_id(*columns)[1] for trial, columns in self._search.store.read_own_columns().items()}
        return {normalize_id(each): trial for trial, each in ids.items() if each != ""}

    def _explain_repeated_list(self, subjects: Sequence[Subject], open_trials: Sequence[int]) -> str | None:
        """Without an id column, own columns identify a subject if they differ within the list."""
        if len({repr(each.columns) for each in subjects if each.columns}) < len(subjects):
            return None
        keys = {repr((each.columns, self._layout.format_state(each.first_state))) for each in subjects}
        for start in (self._search.read_trial(trial).start for trial in open_trials):
            if repr((start.columns, start.first_cells)) in keys:
                return (
                    f"The subject {start.columns} is in the open trial {start.trial} already, so no trial was started. "
                    "Remove that row, or add a column subject with an id. show lists the open trials again."
                )
        return None
