"""The rows of an export that hold a trial's steps and the user's own columns."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from goodpolicy.io.export_layout import END_REASON_COLUMN, create_export_layout, is_export_heading
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.own_columns import OWN_PREFIX, count_steps, find_heading, get_cell
from goodpolicy.problem.problem import TabularProblem
from goodpolicy.storage.event_store import StoredTrial
from goodpolicy.storage.events import TrialAnnotated, TrialEnded, TrialStarted
from goodpolicy.storage.persistent_search import PersistentSearch
from goodpolicy.storage.trial_summary import get_protocol_name


class StepRows:
    """Tabulates the steps of trials. A mask with more than `max_mask_length` actions continues in further columns."""

    def __init__(
        self,
        search: PersistentSearch,
        layout: StepLayout,
        trials: Sequence[StoredTrial],
        mask_length: int,
        max_mask_length: int,
    ) -> None:
        self._search = search
        self._layout = layout
        problem = search.problem
        settings = search.store.settings
        # The episodes of `find` may have hundreds of components, so each state is one cell.
        self._is_packed = settings["stages"] is None and not isinstance(problem, TabularProblem)
        self._mask_slices = [slice(start, start + max_mask_length) for start in range(0, mask_length, max_mask_length)]
        export_layout = create_export_layout(layout)
        self._state_headings = export_layout.states.headings
        metric_names = [each.name for each in problem.target.columns[1:]]
        self.header = self._list_episode_headings(export_layout)
        self._visit_headings = [*self._list_episode_headings(layout), *metric_names]  # As they are in a worksheet.
        self.header += [f"metric {index}: {name}" for index, name in enumerate(metric_names, 1)]
        self._has_controls = settings["baseline"] is not None
        ends = [*(trial.end for trial in trials), *(each.earlier_end for each in search.store.read_revisions())]
        self._has_reasons = any(end is not None and end.reason for end in ends)
        self.header += [*["control", "protocol"] * self._has_controls, *[END_REASON_COLUMN] * self._has_reasons]
        self._own_headings = {}  # The exported heading of each stored one.
        for heading in search.store.list_own_headings():
            exported = heading
            while is_export_heading(exported) or find_heading(self.header, exported):
                exported = OWN_PREFIX + exported
            self._own_headings[heading] = exported
            self.header.append(exported)

    def iterate_rows(
        self, start: TrialStarted, end: TrialEnded | None, told: TrialAnnotated | TrialEnded
    ) -> Iterator[Sequence[Any]]:
        """Yield each step of the episode, and each further row with a cell of its own. There is at least one row.

        Args:
            told: Holds the trial's own columns and visits.
        """
        rows = list(self._iterate_episode_rows(end))
        name = get_protocol_name(self._search.store.settings, start.protocol_id)
        trial_cells = [*[int(start.is_control), name] * self._has_controls, *[end and end.reason] * self._has_reasons]
        own_rows = [
            [get_cell(told.columns, heading, step) for heading in self._own_headings]
            for step in range(max(len(rows), count_steps(told.columns, told.visits)))
        ]
        row_count = max(1, len(rows))
        for step in range(row_count, len(own_rows)):
            cell_pairs = zip(own_rows[step], own_rows[step - 1], strict=True)
            has_note = any(cell not in ("", above) for cell, above in cell_pairs)
            if has_note or any(get_cell(told.visits, heading, step) != "" for heading in told.visits or ()):
                row_count = step + 1
        enrolled = [get_cell(start.columns, heading) for heading in self._own_headings]
        for step in range(row_count):
            row = rows[step] if step < len(rows) else self._build_visit_row(start, told, step, row_count)
            yield (*row, *trial_cells, *map(_select_filled_cell, own_rows[step], enrolled))

    def iterate_subject_rows(self, starts: Iterable[TrialStarted]) -> Iterator[Sequence[Any]]:
        """List each subject as enrolled."""
        enrolled = [start for start in starts if start.first_cells]
        headings = [key for key in self._own_headings if any(get_cell(each.columns, key) != "" for each in enrolled)]
        yield "enrolled_trial", *self._state_headings, *map(self._own_headings.get, headings)
        for start in enrolled:
            own_cells = (_select_filled_cell(get_cell(start.columns, heading)) for heading in headings)
            yield start.trial, *(start.first_cells or ()), *own_cells

    def _list_episode_headings(self, layout: StepLayout) -> list[str]:
        states, actions, next_states = (
            [role] if self._is_packed else columns.headings
            for role, columns in (
                ("state", layout.states),
                ("action", layout.actions),
                ("next_state", layout.next_states),
            )
        )
        masks = ["admissible", *(f"admissible_{part + 1}" for part in range(1, len(self._mask_slices)))]
        return ["return", "step", *states, *actions, "reward", *next_states, "terminated", *masks]

    def _build_visit_row(
        self, start: TrialStarted, told: TrialAnnotated | TrialEnded, step: int, row_count: int
    ) -> list[Any]:
        """Return a row that is not part of an episode. It has no return, and no step if it holds only the enrolment."""
        first_state = dict(
            zip(self._layout.states.headings, start.first_cells or () if step == 0 else (), strict=False)
        )
        cells = (
            _select_filled_cell(get_cell(told.visits, heading, step), first_state.get(heading, ""))
            for heading in self._visit_headings[2:]
        )
        return [None, step if told.visits or row_count > 1 else None, *cells]

    def _iterate_episode_rows(self, end: TrialEnded | None) -> Iterator[Sequence[Any]]:
        if end is None or end.episode_json is None:
            return
        problem = self._search.problem
        direction = problem.target.direction
        episode = self._search.decode_episode(end.trial, end.episode_json)
        states: list[list[Any]]
        if self._is_packed:
            states = [[json.dumps(problem.observation_encoding.flatten(each).tolist())] for each in episode.states]
            actions = [[json.dumps(problem.action_encoding.flatten(each).tolist())] for each in episode.actions]
        else:
            is_tabular = isinstance(problem, TabularProblem)
            states = list(map(self._layout.format_state, episode.states.tolist() if is_tabular else episode.states))
            actions = list(map(self._layout.format_action, episode.actions.tolist() if is_tabular else episode.actions))
            if not is_tabular and states[-1] == states[-2]:  # The last state was not told.
                states[-1] = [None] * len(states[-1])
        for step, (action, reward) in enumerate(zip(actions, episode.rewards.tolist(), strict=True)):
            mask = "" if episode.masks is None else "".join("ny"[flag] for flag in episode.masks[step].tolist())
            yield (
                direction.to_user(episode.total),
                step,
                *states[step],
                *action,
                direction.to_user(reward),
                *states[step + 1],
                int(episode.terminated and step == len(actions) - 1),
                *(mask[part] or None for part in self._mask_slices),
                *(() if episode.metrics is None else episode.metrics[step, 1:].tolist()),
            )


def _select_filled_cell(*cells: Any) -> Any:
    return next((cell for cell in cells if cell != ""), None)
