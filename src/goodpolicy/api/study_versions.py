"""Compares what is told of a trial with its stored versions."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.io.own_columns import SPREADSHEET_PRECISION, Columns, count_steps, get_cell, is_same_cell
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.storage.event_store import Revision
from goodpolicy.storage.events import TrialAnnotated, TrialEnded
from goodpolicy.storage.persistent_search import PersistentSearch

_REMEDY = (
    "The file may be an old copy. Select the trials that you mean to correct, with --trial or trials=. A selected "
    "trial may return to an earlier version."
)


class UndoGuard:
    """Refuses the parts of a worksheet that would return a trial to an earlier version. It needs a transaction."""

    def __init__(self, search: PersistentSearch) -> None:
        self._search = search
        self._revisions: dict[int, list[Revision]] = defaultdict(list)
        self._versions: dict[int, list[TrialEnded | TrialAnnotated]] = defaultdict(list)
        for revision in search.store.read_revisions():
            self._revisions[revision.end.trial].append(revision)
            self._versions[revision.end.trial] += revision.earlier_end, revision.end
        for _, annotation in search.store.read_annotations():
            self._versions[annotation.trial].append(annotation)

    def validate_episode(self, trial: int, episode: Episode | None) -> None:
        def is_told(end: TrialEnded) -> bool:
            if episode is None or end.episode_json is None:
                return False
            return is_same_episode(self._search.problem, self._search.decode_episode(trial, end.episode_json), episode)

        revisions = self._revisions[trial]
        undone = next((each for each in reversed(revisions) if is_told(each.earlier_end)), None)
        if undone is not None and not is_told(revisions[-1].end):
            raise InputError(f"This would undo the amendment {undone.reason!r} of trial {trial}. {_REMEDY}")

    def validate_cells(
        self, current: TrialAnnotated, end: TrialEnded | None, later: TrialAnnotated, step_count: int
    ) -> None:
        """`step_count` visits are now part of the episode, so they are absent from `later`."""
        versions = [*self._versions[current.trial], *filter(None, [end])]
        for field, first_step in ("columns", 0), ("visits", step_count):
            cells: Columns = getattr(current, field) or {}
            for heading, step in itertools.product(cells, range(first_step, count_steps(cells))):
                cell, later_cell = get_cell(cells, heading, step), get_cell(getattr(later, field), heading, step)
                earlier_cells = "", *(get_cell(getattr(each, field), heading, step) for each in versions)
                if (
                    cell != ""
                    and not is_same_cell(cell, later_cell)
                    and any(is_same_cell(later_cell, each) for each in earlier_cells)
                ):
                    raise InputError(f"This would revert the {heading} {cell!r} of trial {current.trial}. {_REMEDY}")


def is_same_episode(problem: Problem, first: Episode, second: Episode) -> bool:
    """A spreadsheet may round the numbers, and omit a last state that carries no information."""
    if len(first.actions) != len(second.actions):
        return False
    if isinstance(problem, TabularProblem):
        stop = -1 if first.terminated or second.terminated else None
        is_same = np.array_equal(first.states[:stop], second.states[:stop])
        is_same &= np.array_equal(first.actions, second.actions)
        is_same &= not problem.stationary or first.terminated == second.terminated
    else:
        vectors = (
            [
                problem.observation_encoding.flatten_all(each.states[:-1]).ravel(),
                problem.action_encoding.flatten_all(each.actions).ravel(),
            ]
            for each in (first, second)
        )
        is_same = _is_close(*map(np.concatenate, vectors))
    is_same_metrics = first.metrics is None or _is_close(first.metrics, second.metrics)
    return is_same and is_same_metrics and _is_close(first.rewards, second.rewards)


def _is_close(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, SPREADSHEET_PRECISION, 0))
