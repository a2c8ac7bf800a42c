"""`Study`: ask what to try, and tell how it went, over days or months."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, overload

from numpy.typing import ArrayLike

from goodpolicy.api.algorithms import DEFAULT_METHOD
from goodpolicy.api.find import build_find_settings, build_trivial_result
from goodpolicy.api.stored_search import create_study_file, open_study_search
from goodpolicy.api.study_design import StudyDesign
from goodpolicy.api.study_trials import StageSummary, TrialRecorder
from goodpolicy.api.study_trials import Trial as Trial
from goodpolicy.core import limits
from goodpolicy.core.episode import Episode
from goodpolicy.core.validation import validate_flag, validate_integer
from goodpolicy.errors import InputError
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.logs import parse_listed_episode, read_logs
from goodpolicy.io.own_columns import convert_own_columns
from goodpolicy.io.worksheets import (
    Subject,
    ToldTrial,
    read_subjects,
    read_told_trials,
    validate_headings,
    write_worksheet,
)
from goodpolicy.io.writing import FilePath
from goodpolicy.methods.report import MARKOV_STOP_REASON, Verdict
from goodpolicy.policies.families import DecisionTree
from goodpolicy.policies.parametric import ParametricPolicy
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.covariates import declare_study_problem
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.targets import TargetSpec
from goodpolicy.results.result import FindResult
from goodpolicy.runs.identity import Rng, RunIdentity
from goodpolicy.runs.results import collect_find_fields
from goodpolicy.search.search import Search
from goodpolicy.storage.estimates import TrialOutcomes
from goodpolicy.storage.export import export_study
from goodpolicy.storage.persistent_search import PersistentSearch
from goodpolicy.storage.trial_summary import build_trial_summary, describe_protocol, find_protocol_id

FIND_ONLY_MESSAGE = (
    "This study's policies are not all tables, so ask and tell are not available. Continue it with find's storage."
)


class Study:
    """A search kept in one SQLite file. Each call is on disk when it returns, and processes may share the file."""

    def __init__(self, search: PersistentSearch, design: StudyDesign) -> None:
        self.problem = search.problem
        self.path = search.store.path
        self._layout = _create_layout(self.problem, design)
        self._search = search
        self._design = design
        self._recorder = TrialRecorder(search, design, self._layout)

    @classmethod
    def create(
        cls,
        path: FilePath,
        *,
        states: Any,
        actions: Any,
        horizon: int,
        threshold: float | None = None,
        targets: Iterable[TargetSpec] | None = None,
        baseline: Any = None,
        policies: DecisionTree | ParametricPolicy | None = None,
        max_protocols: int | None = None,
        staged: bool = True,
        subject_id: str | None = None,
        std_bound: float | None = None,
        delta: float = 0.05,
        reward_range: Sequence[float] | None = None,
        return_range: Sequence[float] | None = None,
        rewards: ArrayLike | None = None,
        markov: bool = False,
        stationary: bool = False,
        minimize: bool = False,
        tolerance: float = 0.0,
        rng: Rng = None,
        logs: Any = None,
    ) -> Self:
        """Start a study. The arguments that are not listed are as in `find`.

        Args:
            path: The file to create. It must not exist.
            states: A list of names, a count, a Gymnasium space, or a dict of columns. A column is a tuple (low, high)
                for a number, a `range` for an integer, or a list of categories.
            actions: A list of names, a count, a Gymnasium space, or a mapping from each named state to the actions
                allowed there.
            baseline: The standard of care, which subjects get at random in place of the candidate: a table, a dict
                from each state to its action, a tree, a function, the name of an action, or any other name for usual
                care. `threshold` is the margin.
            policies: The kind of protocol. By default tables for named states, and otherwise trees of 6 leaves.
            max_protocols: The most distinct protocols that subjects may get, besides the baseline.
            staged: If false, each subject may get another table. It needs named states and no baseline.
            subject_id: The heading of the subjects' id column. By default a heading such as "subject" or "patient id".
        """
        problem = declare_study_problem(
            states,
            actions,
            horizon=horizon,
            threshold=threshold,
            delta=delta,
            reward_range=reward_range,
            return_range=return_range,
            rewards=rewards,
            markov=markov,
            stationary=stationary,
            minimize=minimize,
            tolerance=tolerance,
            targets=targets,
            std_bound=std_bound,
            has_baseline=baseline is not None,
            is_randomized=baseline is not None,
        )
        if any(callable(column.metric) for column in problem.target.columns):
            raise InputError("A study stores no code, so a metric cannot be a function. Name it, and tell its values.")
        design = StudyDesign.declare(problem, policies, baseline)
        stages = {"max_protocols": None if max_protocols is None else validate_integer(max_protocols, "max_protocols")}
        if not validate_flag(staged, "staged") and (design.family or design.baseline_record or max_protocols):
            raise InputError("Covariates, policies, baseline and max_protocols need stages. Omit staged=False.")
        layout = _create_layout(problem, design)
        if subject_id is not None and not (isinstance(subject_id, str) and subject_id.strip()):
            raise InputError(f"subject_id must be the heading of a column, not {subject_id!r}.")
        if subject_id is not None or not isinstance(problem, TabularProblem):
            validate_headings(layout, subject_id)
        identity = RunIdentity({}, rng, compute_fingerprint=design.compute_fingerprint)
        episodes = [] if logs is None else read_logs(logs, problem, layout)
        design_settings = {
            "stages": stages if staged else None,
            "baseline": design.baseline_record,
            "subject_id": subject_id,
        }
        if not create_study_file(path, problem, identity, episodes, design.family, design_settings):
            raise InputError(f"{path} already exists, and is never overwritten. Open it, or choose another name.")
        study = cls.open(path, policies=policies, baseline=baseline)
        if staged:
            study._search.plan_stage()
        return study

    @classmethod
    def open(cls, path: FilePath, *, policies: Any = None, baseline: Any = None) -> Self:
        """Open a study that this or any earlier release created.

        A study stores no code. If `policies` was a rule or `baseline` a function, pass it again to write.
        """
        return cls(*open_study_search(path, policies, baseline))

    def close(self) -> None:
        self._search.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def ask(self) -> Trial: ...
    @overload
    def ask(self, n: int) -> list[Trial]: ...
    @overload
    def ask(self, *, subjects: Any) -> list[Trial]: ...
    def ask(self, n: int | None = None, *, subjects: Any = None) -> Trial | list[Trial]:
        """Start a trial, or a list of `n`. Enrol each subject first: who is treated must not depend on the policy.

        Args:
            subjects: In place of `n`, a file, a DataFrame or a list of dicts, with each subject's first state and any
                columns of your own. With a baseline, that state reduces the noise. An id may be enrolled only once.
        """
        self._require_writable()
        if n is not None and subjects is not None:
            raise InputError("Pass either n or subjects, which has one row for each trial to start.")
        subject_id = self._search.store.settings.get("subject_id")
        enrolled = [] if subjects is None else read_subjects(subjects, self._layout, subject_id)
        trial_count = len(enrolled) or (1 if n is None else validate_integer(n, "n"))
        limits.require_at_most(trial_count, limits.MAX_OPEN_EPISODES, "The number of trials", "Ask for fewer.")
        with self._search.transaction(write=True) as search:
            open_trials = [number + 1 for number in search.verifier.open_trials] if enrolled else []
            refusal = self._explain_end(search) or self._recorder.subjects.explain_refusal(enrolled, open_trials)
            trials = [] if refusal else [self._start_trial(each) for each in enrolled or [Subject()] * trial_count]
        if refusal:
            raise InputError(refusal)
        return trials[0] if n is None and subjects is None else trials

    def tell(
        self,
        trial: int,
        states: Iterable[Any],
        actions: Iterable[Any],
        rewards: Iterable[float],
        terminated: bool = False,
        metrics: Mapping[str, Any] | None = None,
        *,
        columns: Mapping[str, Any] | None = None,
    ) -> str:
        """Record what happened in a trial.

        Args:
            trial: The trial's id.
            states: One more than `actions`.
            actions: Those that were really taken.
            rewards: One for each action.
            terminated: Whether the episode ended by itself. An episode shorter than the horizon must have.
            metrics: For each metric that a target names, one value for each step. For a `Probability`, one will do.
            columns: Values of your own, such as a subject id, which are kept and exported.

        Returns:
            "followed", or "overridden" if an action was not the policy's. If it was told before, "repeated", or
            "annotated" if `columns` has a new value.
        """
        return self._record_end(trial, self._parse_episode(states, actions, rewards, terminated, metrics), columns)

    def amend(
        self,
        trial: int,
        states: Iterable[Any],
        actions: Iterable[Any],
        rewards: Iterable[float],
        terminated: bool = False,
        metrics: Mapping[str, Any] | None = None,
        *,
        reason: str,
        columns: Mapping[str, Any] | None = None,
    ) -> str:
        """Replace what was told of a trial, and recompute the evidence, which may withdraw a verdict.

        Both versions are kept, with `reason`. The other arguments are as in `tell`.

        Returns:
            "amended", or "repeated" if nothing differs.
        """
        episode = self._parse_episode(states, actions, rewards, terminated, metrics)
        return self._record_end(trial, episode, columns, _validate_reason(reason))

    def abandon(self, trial: int, *, reason: str | None = None) -> None:
        """End a trial without an episode. It counts as the worst case. `reason` is kept, and a told trial needs one."""
        self._require_writable()
        self._record_end(trial, None, None, None if reason is None else _validate_reason(reason))

    def tell_file(self, source: FilePath | Any) -> Counter[str]:
        """`tell` every episode of a file or DataFrame with one row for each step. If one row is bad, none is told.

        Other columns are kept, and so are the rows of an unfinished trial, which stays "open".
        """
        return self._record_table(source, None)

    def amend_file(self, source: FilePath | Any, *, reason: str, trials: Iterable[int] | None = None) -> Counter[str]:
        """`amend` every trial that differs in a table like that of `tell_file`.

        Args:
            trials: The ids of the only trials to amend. Without it, a table that would undo an amendment, or revert
                a cell that was told, is refused, since it is likely to be an old copy.
        """
        trial_ids = None if trials is None else {validate_integer(trial, "each of trials") for trial in trials}
        return self._record_table(source, _validate_reason(reason), trial_ids)

    def add_logs(self, logs: Any) -> int:
        """Add earlier episodes, which guide the search and never count as evidence. Return how many were added."""
        if self._search.store.settings["stages"] is not None:
            self._design.require_code()
        return self._search.add_logs(read_logs(logs, self.problem, self._layout))

    def declare_markov(self) -> None:
        """Declare, permanently, that each state holds everything that the future depends on. "None" needs it."""
        self._search.declare_markov()

    def open_trials(self) -> list[Trial]:
        """Return the trials that were not told, oldest first."""
        with self._search.transaction() as search:
            starts = [self._search.read_trial(number + 1).start for number in search.verifier.open_trials]
            return list(map(self._recorder.describe_trial, starts))

    def get_stage(self) -> StageSummary | None:
        """Return the stage from which `ask` assigns subjects, unless the study has no stages or has ended."""
        with self._search.transaction() as search:
            return None if self._explain_end(search) else self._recorder.describe_stage(search)

    def get_statuses(self) -> dict[int, str]:
        """Return for each trial's id whether it is "followed", "overridden", "lost" or "open"."""
        return {start.trial: "open" if end is None else end.status for start, _, end, _ in self._search.read_trials()}

    def describe_protocol(self, name: str) -> str:
        """Return the text of the protocol or the baseline that `Trial.protocol` names."""
        with self._search.transaction():
            return describe_protocol(self._search, find_protocol_id(self._search.store, name))

    def write_worksheet(self, path: FilePath, trials: Iterable[Trial] | None = None) -> None:
        """Write a new xlsx or CSV file to fill in for `tell_file`, with `trials`, or else all open ones."""
        trials = self.open_trials() if trials is None else list(trials)
        with self._search.transaction():
            first_cells = {trial.id: self._search.read_trial(trial.id).start.first_cells for trial in trials}
        rows = [(trial.id, trial.protocol, first_cells[trial.id], trial.columns) for trial in trials]
        texts = {name: self.describe_protocol(name) for name in sorted({trial.protocol for trial in trials})}
        write_worksheet(Path(path), self._layout, rows, texts, self.path.stat().st_mode)

    def holding_up(self) -> dict[str, list[int]]:
        """Return, for each verdict, the open trials that keep later episodes from counting in full."""
        with self._search.transaction() as search:
            if search.verdict is not Verdict.UNDECIDED:
                return {}
            open_trials = search.verifier.open_trials
            last_told = next(
                (number for number in reversed(range(search.ticket_count)) if number not in open_trials), -1
            )
            late_trials = {
                number + 1: trial for number, trial in search.verifier.open_trials.items() if number < last_told
            }
            active = list(search.verifier.active_candidates.values())
            none_ids = [] if search.refuter is None else list(late_trials)
        verifying_ids = [trial_id for trial_id, trial in late_trials.items() if trial.candidate in active]
        return {Verdict.FOUND.value: verifying_ids, Verdict.NONE.value: none_ids}

    @property
    def verdict(self) -> Verdict:
        if self.problem.target.is_trivial:
            return self.result().verdict
        with self._search.transaction() as search:
            return search.verdict

    def result(self) -> FindResult:
        """Return the result so far. Its `settings["study"]` accounts for every trial."""
        search = self._search
        identity = RunIdentity(build_find_settings(self.problem, DEFAULT_METHOD, search.store.settings["family"]))
        if self.problem.target.is_trivial:
            return build_trivial_result(self.problem, identity, self._design.family)
        search.finalize_bounds()
        with search.transaction():
            if isinstance(self.problem, TabularProblem):
                identity.settings["markov"] = search.is_markov()
            stopped_by = search.stop_reason or "open"
            fields = collect_find_fields(search, identity, self.problem.target, search.read_history(), stopped_by)
            outcomes = TrialOutcomes(search)
            identity.settings["study"] = build_trial_summary(search, outcomes)
            return FindResult(**outcomes.replace_estimates(fields))

    def write_report(self, path: FilePath) -> None:
        """Write the report of `result()`, as one HTML file."""
        self.result().write_report(path)

    def export(self, path: FilePath) -> list[Path]:
        """Write every trial, the certified policy and the settings to an xlsx or CSV `path`. Return the files."""
        result = self.result()
        with self._search.transaction():
            return export_study(self._search, result, self._layout, path)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def _require_writable(self) -> None:
        settings = self._search.store.settings
        is_table = isinstance(self.problem, TabularProblem) and settings["family"] is None
        if settings["stages"] is None and (not is_table or self.problem.target.has_baseline):
            raise InputError(FIND_ONLY_MESSAGE)
        self._design.require_code()

    def _start_trial(self, subject: Subject) -> Trial:
        first_cells = None if subject.first_state is None else self._layout.format_state(subject.first_state)
        ticket, start = self._search.start_trial(
            True, subject.first_state, columns=subject.columns, first_cells=first_cells
        )
        if self._search.store.settings["stages"] is None and not isinstance(ticket.policy, Policy):
            raise InputError(FIND_ONLY_MESSAGE)
        return self._recorder.describe_trial(start)

    def _explain_end(self, search: Search) -> str | None:
        """Return why the study takes no more trials, if it does not."""
        if self.problem.target.is_trivial or search.verdict is not Verdict.UNDECIDED:
            return f'The study has its verdict, "{self.verdict}", and needs no more trials. See its result.'
        if search.stop_reason == MARKOV_STOP_REASON:
            return (
                "The study has stopped: no policy reaches the target if its states are Markov. If each state holds "
                "everything that the future depends on, call declare_markov() or run `goodpolicy study declare "
                f'{self.path} --markov`, and the verdict is "none". Otherwise start a study with richer states.'
            )
        if search.contradiction:
            return f"The study has stopped. {search.contradiction}"
        return None

    def _parse_episode(self, *arguments: Any) -> Episode:
        self._require_writable()
        return parse_listed_episode(self._layout, *arguments, require_complete=True)

    def _record_end(
        self, trial: int, episode: Episode | None, columns: Mapping[str, Any] | None, reason: str | None = None
    ) -> str:
        trial_id = validate_integer(trial.id if isinstance(trial, Trial) else trial, "trial", 0)
        with self._recorder.record_batch(reason, allows_undo=True) as record_trial:
            return record_trial(trial_id, episode and ToldTrial(episode, convert_own_columns(columns or {}), {}))

    def _record_table(self, source: Any, reason: str | None, trial_ids: set[int] | None = None) -> Counter[str]:
        self._require_writable()
        table, trials = read_told_trials(source, self._layout)
        if trial_ids is not None and (missing_ids := trial_ids - trials.keys()):
            raise InputError(f"{table.source_name} has no row of trial {min(missing_ids)}. Check the trial's number.")
        status_counts: Counter[str] = Counter()
        with self._recorder.record_batch(reason, allows_undo=trial_ids is not None) as record_trial:
            for trial in sorted(trials if trial_ids is None else trial_ids):
                try:
                    status_counts[record_trial(trial, trials[trial])] += 1
                except InputError as error:
                    raise table.make_error(trials[trial].row, None, str(error)) from None
        return status_counts


def _create_layout(problem: Problem, design: StudyDesign) -> StepLayout:
    return StepLayout(problem, True, design.family.feature_names if isinstance(design.family, DecisionTree) else None)


def _validate_reason(reason: Any) -> str:
    if not isinstance(reason, str) or not reason.strip():
        raise InputError(f"The record needs a reason: pass text that is not blank, not {reason!r}.")
    return reason.strip()
