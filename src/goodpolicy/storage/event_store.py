"""A study's file: settings, and an append-only list of events. docs/formats.md describes the tables."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.io.own_columns import Columns, list_distinct_headings
from goodpolicy.io.reading import reject_training_output
from goodpolicy.io.writing import FilePath
from goodpolicy.methods.report import HistoryPoint
from goodpolicy.serialization import json_codec
from goodpolicy.serialization.migrations import FORMAT_VERSION, get_migrations
from goodpolicy.storage.database import Database, create_database
from goodpolicy.storage.events import (
    COLUMNS,
    EpisodeLogged,
    Event,
    StagePlanned,
    TrialAmended,
    TrialAnnotated,
    TrialEnded,
    TrialStarted,
    VerdictWithdrawn,
    decode_event,
    encode_event,
)

APPLICATION_ID = int.from_bytes(b"gpol")
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE settings (json TEXT NOT NULL)",
    "CREATE TABLE policies (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, json TEXT NOT NULL)",
    """CREATE TABLE events (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, trial INTEGER,
        policy INTEGER REFERENCES policies, candidate INTEGER, log_stake REAL, bet REAL, json TEXT,
        annotations TEXT, time TEXT)""",
    "CREATE UNIQUE INDEX once ON events (trial, policy IS NULL)",
    "CREATE TABLE logs (digest TEXT PRIMARY KEY)",
    "CREATE TABLE history (episodes INTEGER PRIMARY KEY, policy_bound REAL, estimate REAL, optimum_bound REAL)",
    "CREATE TABLE cache (id INTEGER PRIMARY KEY CHECK (id = 0), event INTEGER NOT NULL, json TEXT NOT NULL)",
)
_SCHEMA_CHANGES = {4: ("ALTER TABLE events ADD annotations TEXT", "ALTER TABLE events ADD time TEXT")}  # By version.
_INSERT_EVENT = f"INSERT INTO events ({', '.join(COLUMNS)}, time) VALUES ({'?, ' * len(COLUMNS)}?)"
_SELECT_HISTORY = "SELECT episodes, policy_bound, estimate, optimum_bound FROM history ORDER BY episodes"


class StoredEvent(NamedTuple):
    """`time` is in UTC and ISO 8601, or `None` for an event from before format version 4."""

    id: int
    event: Event
    time: str | None


class StoredTrial(NamedTuple):
    """A trial's events and their ids. An open trial has no end. The end is as it was first told."""

    start: TrialStarted
    start_id: int
    end: TrialEnded | None
    end_id: int | None


class Revision(NamedTuple):
    """An amendment, with the start of its trial and the end that it replaced."""

    event_id: int
    time: str | None
    reason: str
    start: TrialStarted
    earlier_end: TrialEnded
    end: TrialEnded


class EventStore:
    """Reads any format version. A file of an earlier version is migrated by the first transaction that writes.

    Attributes:
        settings: In the current format.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"There is no study at {path}. Check the name, or create one.")
        reject_training_output(self.path)
        self._database = Database(self.path)
        try:
            with self.transaction(write=False):
                self.settings = self._read_settings()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(path: FilePath, settings: dict[str, Any], logged_episodes: Sequence[str] = ()) -> bool:
        """Create a complete study at `path`, or nothing. Return `False` if the path exists."""
        path = Path(path)
        text = json_codec.dumps_with_checksum(settings)
        if path.exists():
            return False
        with suppress(FileExistsError):
            with create_database(path) as draft, closing(Database(draft, path)) as database:
                with database.transaction(write=True):
                    for statement in _SCHEMA:
                        database.execute(statement)
                    database.execute("INSERT INTO settings VALUES (?)", text)
                    _insert_logs(database, logged_episodes)
                database.enable_write_ahead_log()
            return True
        return False

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self, write: bool) -> Iterator[None]:
        if write:
            self._database.enable_write_ahead_log()
        with self._database.transaction(write):
            if write and get_migrations(version := self._database.fetch_value("PRAGMA user_version"), self.path):
                for later_version in range(version + 1, FORMAT_VERSION + 1):
                    for statement in _SCHEMA_CHANGES.get(later_version, ()):
                        self._database.execute(statement)
                self._database.execute("UPDATE settings SET json = ?", json_codec.dumps_with_checksum(self.settings))
                self._database.execute("DELETE FROM cache")
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield

    @contextmanager
    def decoding(self, part: str) -> Iterator[None]:
        """Report an error in the block as damage to `part` of the file."""
        try:
            yield
        except json_codec.DECODING_ERRORS as error:
            raise InputError(f"The study {self.path} is damaged in {part}. Restore it from a copy. {error}") from error

    def append_event(self, event: Event) -> None:
        _insert_event(self._database, event)

    def append_logs(self, logged_episodes: Sequence[str]) -> bool:
        """Append episodes in JSON, unless exactly these were appended before. Return whether they were new."""
        return _insert_logs(self._database, logged_episodes)

    def read_events(self, after_id: int = 0) -> Iterator[StoredEvent]:
        """Yield each later event."""
        for expected_id, stored in enumerate(self._select_events("id > ?", after_id), after_id + 1):
            if stored.id != expected_id:
                with self.decoding(f"event {expected_id}"):
                    raise ValueError("It is missing.")
            yield stored

    def read_trial(self, trial: int) -> StoredTrial:
        """Return a trial that was started."""
        match list(self._select_events("trial = ?", trial)):
            case [(start_id, TrialStarted() as start, _)]:
                return StoredTrial(start, start_id, None, None)
            case [(start_id, TrialStarted() as start, _), (end_id, TrialEnded() as end, _)]:
                return StoredTrial(start, start_id, end, end_id)
        with self.decoding(f"trial {trial}"):
            raise ValueError("Its start is missing.")

    def read_revisions(self) -> list[Revision]:
        revisions = []
        ends: dict[int, TrialEnded] = {}
        for event_id, event, time in self._select_events("trial IS NULL AND kind = 'amended'"):
            assert isinstance(event, TrialAmended)
            start, _, first_end, _ = self.read_trial(trial := event.end.trial)
            if first_end is None:
                with self.decoding(f"event {event_id}"):
                    raise ValueError("It amends an open trial.")
            revisions.append(Revision(event_id, time, event.reason, start, ends.get(trial, first_end), event.end))
            ends[trial] = event.end
        return revisions

    def read_stages(self) -> list[tuple[int, StagePlanned]]:
        events = self._select_events("trial IS NULL AND kind = 'stage'")
        return [(event_id, event) for event_id, event, _ in events if isinstance(event, StagePlanned)]

    def read_annotations(self) -> list[tuple[int, TrialAnnotated]]:
        events = self._select_events("trial IS NULL AND kind = 'annotated'")
        return [(event_id, event) for event_id, event, _ in events if isinstance(event, TrialAnnotated)]

    def read_withdrawals(self) -> list[tuple[str | None, VerdictWithdrawn]]:
        """Return each withdrawal with its time."""
        events = self._select_events("trial IS NULL AND kind = 'withdrawn'")
        return [(time, event) for _, event, time in events if isinstance(event, VerdictWithdrawn)]

    def find_refutation_id(self) -> int | None:
        """Return the id of the event that refuted the threshold, unless there is none since the last amendment."""
        event_id: int | None = self._database.fetch_value(
            """SELECT id FROM events WHERE kind = 'none'
                AND id > (SELECT coalesce(max(id), 0) FROM events WHERE kind = 'amended')"""
        )
        return event_id

    def read_own_columns(self) -> dict[int, tuple[Columns | None, Columns | None]]:
        """Return the own columns at enrolment, and as last told, of the trials that have annotations."""
        columns: dict[int, tuple[Columns | None, Columns | None]] = {}
        for _, event, _ in self._select_events("annotations IS NOT NULL") if self._has_annotations() else ():
            event = event.end if isinstance(event, TrialAmended) else event
            if isinstance(event, TrialStarted):
                columns[event.trial] = event.columns, None
            elif isinstance(event, TrialEnded | TrialAnnotated):
                columns[event.trial] = columns.get(event.trial, (None, None))[0], event.columns
        return columns

    def list_own_headings(self) -> list[str]:
        """Return the headings of the user's own columns, in order of first appearance."""
        if not self._has_annotations():
            return []
        rows = self._database.execute("SELECT key FROM events, json_each(annotations, '$.columns') ORDER BY events.id")
        return list_distinct_headings(heading for (heading,) in rows)

    def count_logs(self) -> int:
        return int(self._database.fetch_value("SELECT count(*) FROM events WHERE trial IS NULL AND kind = 'logged'"))

    def read_time_span(self) -> list[str | None]:
        """Return the times of the first and of the last event, or nothing if there is no event."""
        return [stored.time for stored in self._select_events("id IN (1, ?)", self.get_last_event_id())]

    def get_last_event_id(self) -> int:
        return self._database.fetch_value("SELECT max(id) FROM events") or 0

    def find_policy_id(self, digest: str) -> int | None:
        policy_id: int | None = self._database.fetch_value("SELECT id FROM policies WHERE digest = ?", digest)
        return policy_id

    def append_policy(self, digest: str, text: str, policy_id: int | None = None) -> int:
        """Add a policy in JSON, and return its id. By default that is the next one."""
        return self._database.execute("INSERT INTO policies VALUES (?, ?, ?)", policy_id, digest, text).lastrowid or 0

    def read_policy(self, policy_id: int) -> tuple[str, str]:
        """Return a policy's digest and JSON."""
        digest, text = self._database.execute("SELECT digest, json FROM policies WHERE id = ?", policy_id).fetchone()
        return digest, text

    def has_policy(self, policy_id: int) -> bool:
        return self._database.fetch_value("SELECT 1 FROM policies WHERE id = ?", policy_id) is not None

    def read_policy_ids(self) -> list[int]:
        return [policy_id for (policy_id,) in self._database.execute("SELECT id FROM policies ORDER BY id")]

    def read_history(self, last_only: bool = False) -> list[HistoryPoint]:
        rows = self._database.execute(_SELECT_HISTORY + " DESC LIMIT 1" * last_only)
        with self.decoding("its history"):
            return [
                HistoryPoint(count, float(lower), estimate and float(estimate), float(upper))
                for count, lower, estimate, upper in rows
            ]

    def append_history(self, point: HistoryPoint) -> None:
        values = point.episodes, point.policy_bound, point.estimate, point.optimum_bound
        self._database.execute("INSERT INTO history VALUES (?, ?, ?, ?)", *values)

    def discard_derived_data(self, end_id: int) -> None:
        """Delete the cache, and the history points that may rest on the trial end with the event id `end_id`."""
        self._database.execute("DELETE FROM cache")
        self._database.execute(
            """DELETE FROM history WHERE episodes >
                (SELECT count(*) FROM events WHERE id < ? AND trial IS NOT NULL AND policy IS NULL)""",
            end_id,
        )

    def read_cache(self) -> tuple[int, dict[str, Any]] | None:
        """Return an event id and the state after it, or `None` if the cache is empty, damaged or of an old format."""
        with suppress(*json_codec.DECODING_ERRORS):
            text = self._database.fetch_value("SELECT json FROM cache")
            json_codec.verify_checksum(text)
            record = json_codec.loads(text)
            if record["event"] <= self.get_last_event_id():
                return record["event"], record["state"]
        return None

    def write_cache(self, event_id: int, state: dict[str, Any]) -> None:
        text = json_codec.dumps_with_checksum({"event": event_id, "state": state})
        self._database.execute("REPLACE INTO cache VALUES (0, ?, ?)", event_id, text)

    def _has_annotations(self) -> bool:
        return bool(self._database.fetch_value("PRAGMA user_version") >= min(_SCHEMA_CHANGES))

    def _select_events(self, condition: str, *parameters: Any) -> Iterator[StoredEvent]:
        for row in self._database.execute(f"SELECT * FROM events WHERE {condition} ORDER BY id", *parameters):
            event_id = row[0]
            *values, time = (*row, None, None)[1 : len(COLUMNS) + 2]  # An earlier version has fewer columns.
            with self.decoding(f"event {event_id}"):
                event = decode_event(tuple(values))
            yield StoredEvent(event_id, event, time)

    def _read_settings(self) -> dict[str, Any]:
        if self._database.fetch_value("PRAGMA application_id") != APPLICATION_ID:
            raise InputError(f"{self.path} is not a goodpolicy study. It was left untouched.")
        version = self._database.fetch_value("PRAGMA user_version")
        migrations = get_migrations(max(1, version), self.path)
        with self.decoding("its settings"):
            text = self._database.fetch_value("SELECT json FROM settings")
            settings = dict(json_codec.loads(text))
            if settings.pop("checksum", None) or version != 1:
                json_codec.verify_checksum(text)
            for migration in migrations:
                settings = migration.study_settings(settings)
        return settings


def _insert_logs(database: Database, logged_episodes: Sequence[str]) -> bool:
    digest = json_codec.compute_digest(np.frombuffer(text.encode(), np.uint8) for text in logged_episodes)
    if not logged_episodes or not database.execute("INSERT OR IGNORE INTO logs VALUES (?)", digest).rowcount:
        return False
    for text in logged_episodes:
        _insert_event(database, EpisodeLogged(text))
    return True


def _insert_event(database: Database, event: Event) -> None:
    database.execute(_INSERT_EVENT, *encode_event(event), datetime.now(UTC).isoformat(timespec="seconds"))
