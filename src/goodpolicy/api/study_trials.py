"""Describes the trials and stages of a study, and records how its trials end."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from goodpolicy.api.study_design import StudyDesign
from goodpolicy.api.study_subjects import SubjectRegister
from goodpolicy.api.study_versions import UndoGuard, is_same_episode
from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.own_columns import Columns, clear_steps, find_heading, get_cell, merge_columns
from goodpolicy.io.worksheets import PROTOCOL_HEADING, ToldTrial
from goodpolicy.policies.snapshots import PolicySnapshot
from goodpolicy.problem.problem import TabularProblem
from goodpolicy.search.search import Search
from goodpolicy.search.stages import StageScheduler
from goodpolicy.serialization.episodes import encode_study_episode
from goodpolicy.storage.events import TrialAnnotated, TrialEnded, TrialStarted
from goodpolicy.storage.persistent_search import PersistentSearch
from goodpolicy.storage.trial_summary import get_protocol_name


@dataclass(frozen=True)
class Trial:
    """One episode to run, by following `policy`. It unpacks as `id, policy`.

    Attributes:
        policy: `None` for usual care, and for a baseline function that was not passed again.
        protocol: The name of `policy` in spreadsheets and reports.
        is_control: Whether the subject gets the baseline.
        columns: The user's own values for this subject.
    """

    id: int
    policy: Any
    protocol: str = ""
    is_control: bool = False
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.id, self.policy))


class StageSummary(NamedTuple):
    """The stage from which subjects are assigned.

    Attributes:
        number: From 1.
        size: The results after which the next stage is planned.
        trial_count: The trials that it has started.
        arms: For each protocol's name, its policy and the probability that a subject gets it.
    """

    number: int
    size: int
    trial_count: int
    arms: dict[str, tuple[Any, float]]


class TrialRecorder:
    """Its methods need a transaction, except `record_batch`."""

    def __init__(self, search: PersistentSearch, design: StudyDesign, layout: StepLayout) -> None:
        self.subjects = SubjectRegister(search, layout)
        self._layout = layout
        self._search = search
        self._design = design
        self._problem = search.problem

    def describe_trial(self, start: TrialStarted) -> Trial:
        name, policy = self._describe_protocol(start.protocol_id)
        if isinstance(policy, PolicySnapshot):  # It may have memory, and trials overlap.
            policy = copy.copy(policy)
        return Trial(start.trial, policy, name, start.is_control, start.columns or {})

    def describe_stage(self, search: Search) -> StageSummary | None:
        if not isinstance(search.scheduler, StageScheduler) or not (stages := self._search.store.read_stages()):
            return None
        _, stage = stages[-1]
        arms: dict[str, tuple[Any, float]] = {}
        compared = [stage.candidate_policy_id, *[None] * self._problem.target.is_randomized]
        for policy_ids, share in (
            (compared, 1 - stage.exploration_share),
            (stage.exploration_policy_ids, stage.exploration_share),
        ):
            for name, policy in map(self._describe_protocol, policy_ids if share else ()):
                arms[name] = policy, arms.get(name, (None, 0.0))[1] + share / len(policy_ids)
        return StageSummary(len(search.scheduler.stages), stage.size, search.ticket_count + 1 - stage.first_trial, arms)

    @contextmanager
    def record_batch(self, reason: str | None, allows_undo: bool) -> Iterator[Callable[[int, ToldTrial | None], str]]:
        """Yield a function that tells one trial, or with `None` abandons it, and returns how it counts.

        With `reason`, it may replace what is stored. With `allows_undo`, that includes restoring an earlier version.
        """
        amendments: list[TrialEnded] = []

        def record_trial(trial: int, told: ToldTrial | None) -> str:
            if not 1 <= trial <= search.ticket_count:
                raise InputError(f"There is no trial {trial}. Ask for a trial before telling it.")
            if told is None:
                return self._abandon_trial(trial, reason, amendments)
            return self._tell_trial(trial, told, reason, amendments, guard)

        with self._search.transaction(write=True) as search:
            guard = None if reason is None or allows_undo else UndoGuard(self._search)
            earlier_open_count = len(search.verifier.open_trials)
            yield record_trial
            if reason is not None and amendments:
                self._search.amend_trials(amendments, reason)
            elif reason is None or len(search.verifier.open_trials) < earlier_open_count:
                search.prepare_trial()
                self._search.plan_stage()

    def _abandon_trial(self, trial: int, reason: str | None, amendments: list[TrialEnded]) -> str:
        stored = self._search.read_trial(trial)
        _, columns, visits, _ = self._search.get_annotation(stored)
        if stored.end is None:
            self._search.end_trial(trial, "lost", None, columns=columns, visits=visits, reason=reason)
            return "lost"
        if stored.end.status == "lost" and reason in (None, stored.end.reason):
            return "repeated"
        if reason is None:
            raise InputError(f"Trial {trial} was already told. To take that back, abandon it with a reason.")
        amendments.append(TrialEnded(trial, "lost", None, columns, visits, reason))
        return "amended"

    def _tell_trial(
        self, trial: int, told: ToldTrial, reason: str | None, amendments: list[TrialEnded], guard: UndoGuard | None
    ) -> str:
        start, _, end, _ = stored = self._search.read_trial(trial)
        earlier = (
            None if end is None or end.episode_json is None else self._search.decode_episode(trial, end.episode_json)
        )
        current = self._search.get_annotation(stored)
        is_same = (
            earlier is not None and told.episode is not None and is_same_episode(self._problem, earlier, told.episode)
        )
        # The first state of a told trial is compared as part of its episode.
        first_cells = [] if earlier is not None else self._get_first_cells(told)
        mismatch = self.subjects.explain_mismatch(start, current, told.columns, first_cells)
        if reason is None:
            _reject_implicit_amendment(trial, end, told, is_same, mismatch)
        else:
            self._validate_amendment(trial, end, told, mismatch)
        step_count = len(episode.actions) if (episode := told.episode or earlier) else 0
        columns, visits = self._merge_cells(start, current, told, step_count, reason is not None)
        if guard is not None:
            guard.validate_episode(trial, told.episode)
            guard.validate_cells(current, end, TrialAnnotated(trial, columns, visits), step_count)
        is_annotated = (columns, visits) != (current.columns or {}, current.visits or {})
        if told.episode is not None and end is None:
            status = self._classify_episode(start, told.episode)
            self._search.end_trial(trial, status, told.episode, columns=columns, visits=visits, reason=reason)
            return status
        if told.episode is not None and reason is not None and (is_annotated or not is_same):
            text = encode_study_episode(told.episode, self._problem)
            amendments.append(TrialEnded(trial, self._classify_episode(start, told.episode), text, columns, visits))
            return "amended"
        if is_annotated:
            self._search.annotate_trial(TrialAnnotated(trial, columns, visits, reason))
        return _describe_unchanged_end(end, told, is_annotated)

    def _validate_amendment(self, trial: int, end: TrialEnded | None, told: ToldTrial, mismatch: str | None) -> None:
        if end is None and told.episode is not None and not mismatch:
            raise InputError(f"Trial {trial} is still open, so there is nothing to amend. Tell it instead.")
        if end is not None and end.episode_json is not None and told.episode is None and self._has_action(told):
            raise InputError(
                f"Trial {trial} was told, but is unfinished here. Complete it, or abandon it with a reason."
            )

    def _merge_cells(
        self, start: TrialStarted, current: TrialAnnotated, told: ToldTrial, step_count: int, is_amendment: bool
    ) -> tuple[Columns, Columns]:
        """Return the trial's own columns, and its visits after the `step_count` steps of its episode."""
        prefilled = dict(start.columns or {})
        if heading := find_heading(told.columns, PROTOCOL_HEADING):
            prefilled[heading] = get_protocol_name(self._search.store.settings, start.protocol_id)
        first_state = {
            name: [cell] for name, cell in zip(self._layout.states.headings, start.first_cells or (), strict=False)
        }
        visits = merge_columns(current.visits, told.visits, first_state, is_amendment)
        columns = merge_columns(current.columns, self.subjects.restore_id(start, told.columns), prefilled, is_amendment)
        return columns, clear_steps(visits, step_count)

    def _get_first_cells(self, told: ToldTrial) -> list[Any]:
        if told.episode is None:
            return [get_cell(told.visits, heading) for heading in self._layout.states.headings]
        state = told.episode.states[0]
        return self._layout.format_state(int(state) if isinstance(self._problem, TabularProblem) else state)

    def _has_action(self, told: ToldTrial) -> bool:
        return any(cell != "" for heading in self._layout.actions.headings for cell in told.visits[heading])

    def _describe_protocol(self, policy_id: int | None) -> tuple[str, Any]:
        policy = self._design.baseline if policy_id is None else self._search.policies.read_policy(policy_id)
        return get_protocol_name(self._search.store.settings, policy_id), policy

    def _classify_episode(self, start: TrialStarted, episode: Episode) -> str:
        _, policy = self._describe_protocol(start.protocol_id)
        is_followed = start.is_control if policy is None else self._problem.is_followed(policy, episode)
        return "followed" if is_followed else "overridden"


def _reject_implicit_amendment(
    trial: int, end: TrialEnded | None, told: ToldTrial, is_same: bool, mismatch: str | None
) -> None:
    """Refuse the changes that only an amendment may make."""
    if mismatch:
        raise InputError(f"{mismatch}. Correct that, or if the enrolment was wrong, amend it with a reason.")
    if end is not None and told.episode is not None and not is_same:
        state = "abandoned" if end.episode_json is None else "already told, with a different episode"
        raise InputError(f"Trial {trial} was {state}. Leave it out, or if that was wrong, amend it with a reason.")


def _describe_unchanged_end(end: TrialEnded | None, told: ToldTrial, is_annotated: bool) -> str:
    if end is None:
        return "open"
    if is_annotated:
        return "annotated"
    if end.episode_json is None:
        return "abandoned"
    return "told earlier" if told.episode is None else "repeated"
