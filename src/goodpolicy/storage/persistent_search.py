"""A search whose every decision and episode is on disk before it counts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.interrupts import DeadlineExceeded
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.methods.protocol import SequentialMethod, Ticket
from goodpolicy.methods.report import Forecast, HistoryPoint, Report, Verdict
from goodpolicy.problem.problem import Problem
from goodpolicy.refutation.base import Refuter
from goodpolicy.refutation.tabular import TabularRefuter
from goodpolicy.refutation.weighted import WeightedRefuter
from goodpolicy.search.search import Search
from goodpolicy.search.stages import Stage, StageScheduler
from goodpolicy.serialization.episodes import decode_study_episode, encode_study_episode
from goodpolicy.serialization.json_codec import DECODING_ERRORS
from goodpolicy.serialization.policies import PolicyCodec
from goodpolicy.storage.event_store import EventStore, Revision, StoredTrial
from goodpolicy.storage.events import (
    EpisodeLogged,
    Event,
    MarkovDeclared,
    StagePlanned,
    ThresholdRefuted,
    TrialAmended,
    TrialAnnotated,
    TrialEnded,
    TrialStarted,
    VerdictWithdrawn,
)
from goodpolicy.storage.policy_table import PolicyTable
from goodpolicy.verification.randomized_wealth import draw_is_control
from goodpolicy.verification.verifier import TrialDecision
from goodpolicy.verification.wealth import LOG_ZERO

# The cache lags by a fixed share of the events, so that its cost for each trial does not grow with the study.
MIN_CACHE_LAG = 256
CACHE_LAG_DIVISOR = 64
UNEXPECTED_EVENT_MESSAGE = "It does not follow from the events before it."


class PersistentSearch(SequentialMethod[Episode]):
    """The search in memory changes only by replaying events, so any number of processes can share one file.

    A trial's id is its ticket's number plus one. An amendment starts the replay again, with the new episode in place
    of the old one.

    Args:
        create_search: Builds an empty search from a random generator.
    """

    def __init__(
        self,
        store: EventStore,
        problem: Problem,
        codec: PolicyCodec,
        create_search: Callable[[np.random.Generator], Search],
    ) -> None:
        self.store = store
        self.problem = problem
        self.policies = PolicyTable(store, codec)
        self._create_search = create_search
        self._search: Search | None = None  # `None` once it may differ from the file.
        self._last_event_id = 0
        self._cached_event_id = 0
        self._is_refutation_stored = False
        self._revisions: dict[int, Revision] = {}  # The latest of each trial.
        self._annotations: dict[int, tuple[int, TrialAnnotated]] = {}  # The latest of each trial, and its event id.
        self._last_amendment_id = 0

    @property
    def most_open(self) -> float:  # type: ignore[override]
        return 1 if self._search is None else self._search.most_open

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Search]:
        """Yield the search after every stored event. A transaction that writes also stores what was concluded."""
        initial_state = None
        try:
            with self.store.transaction(write):
                search = self._replay_events()
                initial_state = self._last_event_id, search.verdict
                yield search
                search = self._search or search  # An amendment replaces it.
                if write:
                    self._store_conclusions(search)
        except BaseException:
            if self._search is not None and initial_state != (self._last_event_id, self._search.verdict):
                self._search = None
            self.policies.clear_cache()
            raise
        self.verdict = search.verdict
        self.ticket_count = search.ticket_count
        self.stop_reason = search.stop_reason

    def ask(self) -> Ticket:
        return self.start_trial(is_external=False)[0]

    def start_trial(
        self, is_external: bool, first_state: Any = None, **annotations: Any
    ) -> tuple[Ticket, TrialStarted]:
        """Start a trial, and return its ticket and its event.

        Args:
            is_external: Whether it is handed to the user, and must never be run on an environment.
            first_state: The subject's state, as an `Episode` holds it, if it is known.
            **annotations: The fields `columns` and `first_cells` of the event.
        """
        with self.transaction(write=True) as search:
            search.prepare_trial()
            if isinstance(search.scheduler, StageScheduler):
                search.scheduler.first_state = first_state
                if not search.scheduler.stages:
                    self.plan_stage()
            policy, candidate_id, log_stake, bet, seed_number, is_control = search.decide_trial()
            number = search.ticket_count
            if candidate_id is not None and self.problem.target.is_randomized:
                is_control = draw_is_control(self.store.settings["seed"], number)  # After the bet is fixed.
            policy_id = self.policies.store_policy(policy, is_candidate=candidate_id is not None)
            stake = None if log_stake == LOG_ZERO else log_stake
            decision = policy_id, candidate_id, stake, bet or 0.0, is_control
            start = TrialStarted(number + 1, is_external, *decision, **annotations)
            self._append_event(start)
            return Ticket(number, policy, seed_number), start

    def tell(self, ticket: Ticket, episode: Episode) -> None:
        with self.transaction(write=True) as search:
            self.end_trial(ticket.number + 1, "followed", episode)
            with suppress(DeadlineExceeded):  # The episode is kept, and the loop sees the deadline itself.
                search.prepare_trial()
                self.plan_stage()

    def mark_missing(self, ticket: Ticket) -> None:
        with self.transaction(write=True):
            self.end_trial(ticket.number + 1, "lost", None)

    def end_trial(self, trial: int, status: str, episode: Episode | None, **annotations: Any) -> None:
        """Store the end of an open trial, within a transaction. `annotations` are the further fields of the event."""
        text = episode and encode_study_episode(episode, self.problem)
        self._append_event(TrialEnded(trial, status, text, **annotations))

    def annotate_trial(self, annotation: TrialAnnotated) -> None:
        """Store what is known of a trial besides its episode, within a transaction."""
        self._append_event(annotation)

    def amend_trials(self, ends: Sequence[TrialEnded], reason: str) -> None:
        """Replace the ends of trials, and recompute the evidence."""
        with self.transaction(write=True) as earlier:
            self._search = None
            for end in ends:
                self.store.append_event(TrialAmended(end, reason))
                self.store.discard_derived_data(self.store.read_trial(end.trial).end_id or 0)
            (search := self._replay_events()).finalize_bounds()
            before, after = (
                (each.verdict, each.verifier.certified and each.verifier.certified.policy) for each in (earlier, search)
            )
            if earlier.verdict is not Verdict.UNDECIDED and before != after:
                self._append_event(VerdictWithdrawn(earlier.verdict.value, reason))
            self.plan_stage(is_data_revised=True)

    def read_trial(self, trial: int) -> StoredTrial:
        """Return a trial with its latest end, within a transaction."""
        return self._apply_revision(self.store.read_trial(trial))

    def read_trials(self) -> list[StoredTrial]:
        """Return all trials as in `read_trial`. They are checked against the search, whose cache skips early events."""
        trials: list[StoredTrial] = []
        with self.transaction() as search:
            for event_id, event, _ in self.store.read_events():
                if isinstance(event, TrialStarted) and event.trial == len(trials) + 1:
                    trials.append(StoredTrial(event, event_id, None, None))
                elif isinstance(event, TrialEnded) and 1 <= event.trial <= len(trials):
                    trials[event.trial - 1] = trials[event.trial - 1]._replace(end=event, end_id=event_id)
                elif isinstance(event, TrialStarted | TrialEnded):
                    with self.store.decoding(f"event {event_id}"):
                        raise ValueError(UNEXPECTED_EVENT_MESSAGE)
            open_numbers = {number for number, trial in enumerate(trials) if trial.end is None}
            if numbers := open_numbers ^ search.verifier.open_trials.keys():
                with self.store.decoding(f"trial {min(numbers) + 1}"):
                    raise ValueError("Its end is missing, or belongs to another trial.")
            return list(map(self._apply_revision, trials))

    def get_annotation(self, stored: StoredTrial) -> TrialAnnotated:
        """Return the latest own columns and visits of a trial from `read_trial`."""
        trial = stored.start.trial
        end_id = self._revisions[trial].event_id if trial in self._revisions else stored.end_id or 0
        event_id, annotation = self._annotations.get(trial, (0, TrialAnnotated(trial)))
        if stored.end is None or event_id > end_id:
            return annotation
        return TrialAnnotated(trial, stored.end.columns, stored.end.visits)

    def plan_stage(self, is_data_revised: bool = False) -> None:
        """Store the next stage if it is due. With `is_data_revised`, also replace a stage that has no subject yet."""
        if self.problem.target.is_trivial:
            return
        with self.transaction(write=True) as search:
            scheduler = search.scheduler
            if not isinstance(scheduler, StageScheduler) or search.verdict is not Verdict.UNDECIDED:
                return
            if scheduler.is_stage_due or (is_data_revised and not scheduler.is_stage_started):
                first_number, size, candidate, exploration_policies, *numbers = scheduler.plan_stage()
                candidate_id, *exploration_ids = (
                    None if policy is None else self.policies.store_policy(policy, is_candidate=True)
                    for policy in (candidate, *exploration_policies)
                )
                self._append_event(StagePlanned(first_number + 1, size, candidate_id, exploration_ids, *numbers))

    def add_logs(self, episodes: Sequence[Episode]) -> int:
        """Return the number of episodes added, which is 0 if exactly these were added before."""
        with self.transaction(write=True):
            is_new = self.store.append_logs([encode_study_episode(episode, self.problem) for episode in episodes])
            if is_new:
                self.plan_stage(is_data_revised=True)
        return len(episodes) if is_new else 0

    def has_tabular_refuter(self) -> bool:
        with self.transaction() as search:
            return isinstance(search.refuter, TabularRefuter | WeightedRefuter)

    def is_markov(self) -> bool:
        with self.transaction() as search:
            return search.refuter is not None and not search.refuter.needs_markov_declaration

    def declare_markov(self) -> None:
        with self.transaction(write=True) as search:
            if search.refuter is not None and not self.is_markov():
                self._append_event(MarkovDeclared())

    def prepare_trial(self) -> None:
        with self.transaction(write=True) as search:
            search.prepare_trial()

    def finalize_bounds(self) -> None:
        with self.transaction() as search:
            search.finalize_bounds()
        if self._has_unstored_refutation(search):
            self.prepare_trial()

    def report(self) -> Report:
        with self.transaction() as search:
            return search.report()

    def compute_forecast(self) -> Forecast:
        with self.transaction() as search:
            return search.compute_forecast()

    def get_open_tickets(self) -> list[Ticket]:
        with self.transaction() as search:
            return search.get_open_tickets()

    def write_cache(self) -> None:
        """Store the state of an undecided search, so that the next process need not train its learner again."""
        with self.store.transaction(write=True):
            search = self._replay_events()
            can_snapshot = not isinstance(search.scheduler, StageScheduler) or search.scheduler.supports_snapshot
            if search.verdict is Verdict.UNDECIDED and not search.contradiction and can_snapshot:
                state = {
                    "search": search.snapshot(),
                    "is_markov": self.is_markov(),
                    "is_refutation_stored": self._is_refutation_stored,
                }
                self.store.write_cache(self._last_event_id, state)
            self._cached_event_id = self._last_event_id

    def read_history(self) -> list[HistoryPoint]:
        with self.store.transaction(write=False):
            return self.store.read_history()

    def decode_episode(self, trial: int, text: str) -> Episode:
        with self.store.decoding(f"trial {trial}"):
            return self._decode_episode(text)

    def _decode_episode(self, text: str) -> Episode:
        try:
            return decode_study_episode(text, self.problem)
        except EpisodeError as error:
            raise InputError(str(error)) from None

    def _apply_revision(self, stored: StoredTrial) -> StoredTrial:
        revision = self._revisions.get(stored.start.trial)
        return stored if revision is None else stored._replace(end=revision.end)

    def _append_event(self, event: Event) -> None:
        self.store.append_event(event)
        self._replay_events()

    def _replay_events(self) -> Search:
        search = self._search or self._load_search()
        self._search = None
        for event_id, event, _ in self.store.read_events(self._last_event_id):
            if isinstance(event, TrialAmended) and event_id > self._last_amendment_id:
                return self._replay_events()
            # Decisions from before an amendment may rest on a wrong episode. See docs/guarantees.md.
            search.verifier.cuts_stakes = is_superseded = event_id < self._last_amendment_id
            if isinstance(event, TrialEnded) and event.trial in self._revisions:
                event = self._revisions[event.trial].end
            if isinstance(event, TrialAnnotated):
                self._annotations[event.trial] = event_id, event
            with self.store.decoding(f"event {event_id}"):
                if not (is_superseded and isinstance(event, ThresholdRefuted)):
                    self._apply_event(search, event)
            self._last_event_id = event_id
        self._search = search
        return search

    def _apply_event(self, search: Search, event: Event) -> None:
        match event, search.refuter:
            case TrialStarted() as start, _ if start.trial == search.ticket_count + 1:
                policy = self.policies.read_policy(start.policy_id)
                log_stake = LOG_ZERO if start.log_stake is None else start.log_stake
                decision = TrialDecision(policy, start.candidate_id, log_stake, start.bet, is_control=start.is_control)
                search.register_trial(decision)
            case TrialAmended(), _:
                pass  # It took effect in place of the trial's first end.
            case TrialAnnotated() | VerdictWithdrawn(), _:
                pass  # These are records only.
            case StagePlanned(first_trial, size, candidate_id, exploration_ids, share, stake_fraction, bet), _:
                candidate, *policies = (
                    None if each is None else self.policies.read_policy(each)
                    for each in (candidate_id, *exploration_ids)
                )
                if isinstance(search.scheduler, StageScheduler):
                    stage = Stage(first_trial - 1, size, candidate, tuple(policies), share, stake_fraction, bet)
                    search.scheduler.start_stage(stage)
            case TrialEnded(trial, status, text), _:
                episode = None if text is None else self._decode_episode(text)
                search.record_result(trial - 1, episode, is_overridden=status == "overridden")
            case EpisodeLogged(text), _:
                search.observe_log(self._decode_episode(text))
            case ThresholdRefuted(optimum_bound), Refuter() as refuter:
                refuter.accept_refutation(self.problem.target.direction.to_internal(optimum_bound))
                self._is_refutation_stored = True
                search.update_verdict()
            case MarkovDeclared(), Refuter() as refuter:
                refuter.needs_markov_declaration = False
                search.update_verdict()
            case _:
                raise ValueError(UNEXPECTED_EVENT_MESSAGE)

    def _load_search(self) -> Search:
        seed = [self.store.settings["seed"], self.store.get_last_event_id()]
        self._last_event_id = self._cached_event_id = 0
        self._is_refutation_stored = False
        revisions = self.store.read_revisions()
        self._revisions = {revision.end.trial: revision for revision in revisions}
        self._annotations = {each.trial: (event_id, each) for event_id, each in self.store.read_annotations()}
        self._last_amendment_id = revisions[-1].event_id if revisions else 0
        if cache := self.store.read_cache():
            event_id, state = cache
            with suppress(*DECODING_ERRORS):  # A cache that does not fit is ignored.
                search = self._create_search(np.random.default_rng(seed))
                if search.scheduler.can_restore(state["search"]["scheduler"]):
                    search.restore(state["search"])
                    if state["is_markov"] and search.refuter is not None:
                        self._apply_event(search, MarkovDeclared())
                    for stage_id, stage in self.store.read_stages():
                        if stage_id <= event_id:
                            self._apply_event(search, stage)
                    self._is_refutation_stored = state["is_refutation_stored"]
                    self._last_event_id = self._cached_event_id = event_id
                    return search
        return self._create_search(np.random.default_rng(seed))

    def _has_unstored_refutation(self, search: Search) -> bool:
        is_refuted = search.refuter is not None and search.refuter.is_refuted and search.verifier.certified is None
        return is_refuted and not self._is_refutation_stored

    def _store_conclusions(self, search: Search) -> None:
        target = self.problem.target
        if search.refuter is not None and self._has_unstored_refutation(search):
            self._append_event(ThresholdRefuted(target.direction.to_user(search.refuter.upper_bound)))
        if search.verdict is not Verdict.UNDECIDED or search.contradiction:
            return
        told_count = search.ticket_count - len(search.verifier.open_trials)
        if all(told_count >= point.next_due_count for point in self.store.read_history(last_only=True)):
            self.store.append_history(search.report().to_history_point(told_count, target))
        if self._last_event_id >= self._cached_event_id + max(MIN_CACHE_LAG, self._last_event_id // CACHE_LAG_DIVISOR):
            self.write_cache()
