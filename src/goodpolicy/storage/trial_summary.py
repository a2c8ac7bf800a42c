"""Summarises every trial of a study, in plain data that a result can store."""

import re
from collections import Counter
from typing import Any

import numpy as np

from goodpolicy.core.fingerprints import combine_fingerprint
from goodpolicy.errors import InputError
from goodpolicy.results.policy_text import format_policy
from goodpolicy.search.stages import StageScheduler
from goodpolicy.serialization.policies import decode_policy
from goodpolicy.storage.estimates import TrialOutcomes
from goodpolicy.storage.event_store import EventStore
from goodpolicy.storage.events import TrialEnded
from goodpolicy.storage.persistent_search import PersistentSearch
from goodpolicy.verification.joint_wealth import JointWealthProcess
from goodpolicy.verification.wealth import ScheduledWealthProcess, WealthProcess

MAX_LISTED_PROTOCOLS = 50
MAX_EVIDENCE_POINTS = 200


def get_protocol_name(settings: dict[str, Any], policy_id: int | None) -> str:
    """`policy_id` is `None` for the baseline."""
    return str(settings["baseline"]["name"]) if policy_id is None else f"protocol {policy_id}"


def find_protocol_id(store: EventStore, name: str) -> int | None:
    """Invert `get_protocol_name`."""
    if store.settings["baseline"] and name == get_protocol_name(store.settings, None):
        return None
    match = re.fullmatch(r"protocol (\d{1,18})", name)
    if match is None or not store.has_policy(int(match[1])):
        raise InputError(f"The study has no protocol {name!r}. Pass the `protocol` of one of its trials.")
    return int(match[1])


def build_trial_summary(search: PersistentSearch, outcomes: TrialOutcomes) -> dict[str, Any]:
    """docs/formats.md describes the keys."""
    store = search.store
    with search.transaction() as replayed:
        revisions = store.read_revisions()
        scheduler = replayed.scheduler
        stages = scheduler.stages if isinstance(scheduler, StageScheduler) else []
        _, _, candidate = scheduler.get_best_candidate()
        reasons = Counter(
            (get_protocol_name(store.settings, start.protocol_id), end.reason)
            for start, _, end, _ in outcomes.trials
            if end is not None and end.status == "lost" and end.reason
        )
        return {
            "file": store.path.name,
            "event_count": store.get_last_event_id(),
            "times": store.read_time_span(),
            "baseline": store.settings["baseline"] and get_protocol_name(store.settings, None),
            "code_digest": combine_fingerprint(store.settings["fingerprint"])
            if store.settings["fingerprint"]
            else None,
            "log_count": store.count_logs(),
            "stage_count": sum(stage.first_number < replayed.ticket_count for stage in stages),
            "protocol_count": sum(policy_id is not None for policy_id in outcomes.rows_by_protocol),
            **outcomes.summarize_rows(range(len(outcomes.trials))),
            "protocols": _list_protocols(search, outcomes),
            "estimate": outcomes.describe_estimate(),
            "losses": [{"protocol": name, "reason": text, "count": count} for (name, text), count in reasons.items()],
            "withdrawals": [{"time": time, **event._asdict()} for time, event in store.read_withdrawals()],
            "amendments": [
                {
                    "trial": revision.end.trial,
                    "time": revision.time,
                    "reason": revision.reason,
                    "before": _summarize_end(search, revision.earlier_end),
                    "after": _summarize_end(search, revision.end),
                }
                for revision in revisions
            ],
            "evidence": [] if candidate is None else _sample_log_wealths(candidate.process),
        }


def describe_protocol(search: PersistentSearch, policy_id: int | None) -> str:
    """Return the text of a stored policy, or with `None` that of the baseline."""
    if policy_id is not None:
        return format_policy(search.policies.read_policy(policy_id))
    record = search.store.settings["baseline"]
    if record["kind"] == "name":
        return "Actions are recorded, and not prescribed."
    return format_policy(decode_policy(record["policy"])) if "policy" in record else f"The function {record['name']}."


def _list_protocols(search: PersistentSearch, outcomes: TrialOutcomes) -> list[dict[str, Any]]:
    """Of too many protocols, list the baseline, the candidate and those with the most trials, without their text."""
    rows = outcomes.rows_by_protocol
    policy_ids = sorted(rows, key=lambda each: (each not in (None, outcomes.policy_id), -len(rows[each])))
    return [
        {
            "name": get_protocol_name(search.store.settings, policy_id),
            "rule": describe_protocol(search, policy_id) if len(rows) <= MAX_LISTED_PROTOCOLS else None,
            "is_candidate": policy_id is not None and policy_id == outcomes.policy_id,
            **outcomes.summarize_rows(rows[policy_id]),
            "controls": outcomes.summarize_rows(outcomes.find_concurrent_controls(policy_id))
            if search.problem.target.is_randomized and policy_id is not None
            else None,
        }
        for policy_id in sorted(policy_ids[:MAX_LISTED_PROTOCOLS], key=lambda each: each or 0)
    ]


def _sample_log_wealths(process: WealthProcess) -> list[list[float]]:
    """Stop at the certificate, or else at the first open trial, whose worst case would hide the trend."""
    assert isinstance(process, ScheduledWealthProcess | JointWealthProcess)
    log_wealths = process.get_log_wealth_history()
    row_count = min(process.open_rows, default=len(log_wealths))
    if process.is_certified:
        row_count = int((log_wealths >= 0).argmax(axis=0).max()) + 1
    rows = np.linspace(0, row_count - 1, min(row_count, MAX_EVIDENCE_POINTS)).round().astype(int)
    return [[row + 1, *log_wealths[row].tolist()] for row in rows.tolist()]


def _summarize_end(search: PersistentSearch, end: TrialEnded) -> dict[str, Any]:
    if end.episode_json is None:
        return {"status": end.status, "return": None}
    total = search.decode_episode(end.trial, end.episode_json).total
    return {"status": end.status, "return": search.problem.target.direction.to_user(total)}
