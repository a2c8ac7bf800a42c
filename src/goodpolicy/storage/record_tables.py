"""The tables of an export that record what happened when, and which protocols were used, and which cells changed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from goodpolicy.io.own_columns import count_steps, get_cell
from goodpolicy.storage.events import (
    StagePlanned,
    TrialAmended,
    TrialAnnotated,
    TrialEnded,
    VerdictWithdrawn,
    encode_event,
)
from goodpolicy.storage.persistent_search import PersistentSearch
from goodpolicy.storage.trial_summary import describe_protocol, get_protocol_name


def iterate_event_rows(search: PersistentSearch) -> Iterator[Sequence[Any]]:
    yield "event", "time", "kind", "trial", "detail"
    for event_id, event, time in search.store.read_events():
        kind, trial, *_ = encode_event(event)
        detail = None
        if isinstance(event, TrialAmended):
            trial, detail = event.end.trial, event.reason
        elif isinstance(event, TrialEnded | TrialAnnotated):
            trial, detail = event.trial, event.reason
        elif isinstance(event, VerdictWithdrawn):
            detail = event.verdict
        elif isinstance(event, StagePlanned):
            policy_ids = [*filter(None, [event.candidate_policy_id]), *event.exploration_policy_ids]
            trial = event.first_trial
            detail = ", ".join(get_protocol_name(search.store.settings, policy_id) for policy_id in policy_ids)
        yield event_id, time, kind, trial, detail


def iterate_replaced_cell_rows(search: PersistentSearch) -> Iterator[Sequence[Any]]:
    """List each told cell, of an own column or of an unfinished visit, that a later event changed."""
    yield "replaced_at", "trial", "step", "column", "earlier", "later"
    versions: dict[int, TrialEnded | TrialAnnotated] = {}
    for event_id, event, _ in search.store.read_events():
        later = event.end if isinstance(event, TrialAmended) else event
        if not isinstance(later, TrialEnded | TrialAnnotated):
            continue
        earlier = versions.get(later.trial, TrialAnnotated(later.trial))
        versions[later.trial] = later
        pairs = [(earlier.columns, later.columns)]
        if isinstance(later, TrialAnnotated) or later.episode_json is None:  # Otherwise the episode holds the visits.
            pairs.append((earlier.visits, later.visits))
        for before, after in pairs:
            for heading, step in itertools.product(before or (), range(count_steps(before))):
                if (cell := get_cell(before, heading, step)) not in ("", later_cell := get_cell(after, heading, step)):
                    yield event_id, later.trial, step, heading, cell, later_cell


def iterate_protocol_rows(search: PersistentSearch) -> Iterator[Sequence[Any]]:
    """List the baseline and every protocol that was planned, with one row for each line of its text."""
    yield "protocol", "rule"
    settings = search.store.settings
    policy_ids = [each for each in search.store.read_policy_ids() if search.policies.read_policy(each) is not None]
    for policy_id in [*[None] * (settings["baseline"] is not None), *policy_ids]:
        for line in describe_protocol(search, policy_id).splitlines():
            yield get_protocol_name(settings, policy_id), line
