"""Collects the fields of a result from a method that has stopped."""

from collections.abc import Iterable
from typing import Any

from goodpolicy.methods.protocol import SequentialMethod
from goodpolicy.methods.report import Forecast, HistoryPoint, Verdict
from goodpolicy.policies.families import ParameterSetting
from goodpolicy.policies.parametric import BoundPolicy
from goodpolicy.problem.target import Target
from goodpolicy.runs.identity import RunIdentity


def collect_common_fields(method: SequentialMethod[Any], identity: RunIdentity, stopped_by: str) -> dict[str, Any]:
    """Return the fields of `Result`, except the estimate."""
    is_undecided = method.verdict is Verdict.UNDECIDED
    forecast = method.compute_forecast() if is_undecided else Forecast()
    return {
        "verdict": method.verdict,
        "episodes": method.ticket_count - (len(method.get_open_tickets()) if is_undecided else 0),
        "stopped_by": stopped_by if is_undecided or stopped_by in ("range", "error") else "verdict",
        "remaining": forecast.remaining,
        "advice": forecast.advice,
        "settings": identity.settings,
        "checkpoint": identity.build_checkpoint(method) if is_undecided else None,
    }


def collect_find_fields(
    method: SequentialMethod[Any],
    identity: RunIdentity,
    target: Target,
    history: Iterable[HistoryPoint],
    stopped_by: str,
) -> dict[str, Any]:
    """Return the fields of `FindResult`. The current bounds become the last point of `history`."""
    fields = collect_common_fields(method, identity, stopped_by)
    report = method.report()
    point = report.to_history_point(fields["episodes"], target)
    if method.verdict is Verdict.FOUND and stopped_by != "range" and target.user_threshold is not None:
        point = point._replace(policy_bound=target.user_threshold)
    candidate = report.candidate
    parameters = candidate.parameters if isinstance(candidate, BoundPolicy | ParameterSetting) else None
    if isinstance(candidate, ParameterSetting) and (identity.settings.get("family") or {}).get("kind") == "rule":
        candidate = None  # A study stores the parameters, but not the rule.
    return fields | {
        "provenance": identity.build_provenance(candidate),
        "candidate": candidate,
        "candidate_parameters": parameters,
        "estimate": point.estimate,
        "policy_bound": point.policy_bound,
        "optimum_bound": point.optimum_bound,
        "withheld": report.withheld,
        "phases": report.phases,
        "targets": report.targets,
        "history": (*(earlier for earlier in history if earlier.episodes < point.episodes), point),
    }
