"""A result as one self-contained HTML file."""

import base64
import io
import math
import mimetypes
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import jinja2
from matplotlib.figure import Figure

from goodpolicy.errors import InputError
from goodpolicy.io.writing import FilePath, OutputKind, atomic_write
from goodpolicy.methods.report import Verdict
from goodpolicy.policies.parametric import format_parameters
from goodpolicy.policies.tabular import Policy
from goodpolicy.results import plots
from goodpolicy.results.fields import CheckFields, ChooseFields, FindFields, ResultFields
from goodpolicy.results.policy_text import format_policy, tabulate_policy
from goodpolicy.results.study_summary import (
    format_trial_version,
    iterate_covariates,
    list_study_notes,
    list_study_tables,
)
from goodpolicy.results.summary import format_assumptions, format_headline, list_findings
from goodpolicy.results.target_summary import format_randomization_note, iterate_declarations, tabulate_targets
from goodpolicy.serialization.policies import compute_policy_digest

REPORT = OutputKind.from_signature("a report", rb'<!DOCTYPE html>\s*<html lang="en" data-format="goodpolicy report">')
MAX_POLICY_ROWS = 200
MAX_POLICY_STEPS = 12
PANEL_INCHES = 3.7, 2.7
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("goodpolicy.results", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(result: ResultFields, path: FilePath) -> None:
    assert isinstance(result, FindFields | CheckFields)
    if mimetypes.guess_type(path)[0] not in (None, "text/html"):
        raise InputError(f"A report is HTML, so it cannot be {path}. End the name in .html, and print that to a PDF.")
    findings = " ".join(list_findings(result)), format_assumptions(result), format_randomization_note(result)
    study = result.settings.get("study")
    page = _TEMPLATES.get_template("report.html").render(
        result=result,
        claim=format_headline(result),
        findings=list(filter(None, [*findings, *list_study_notes(result)])),
        assumptions=list(_iterate_assumptions(result)),
        targets=tabulate_targets(result),
        figures=list(_iterate_figures(result)),
        policy=_describe_policy(result),
        episodes_by_policy=result.episodes_by_policy if isinstance(result, ChooseFields) else (),
        missing_count=_count_missing_returns(result),
        study=study,
        format_trial_version=format_trial_version,
        study_tables=list(list_study_tables(result)),
        identification=[(name, value) for name, value in _iterate_identification(result) if value is not None],
    )
    with atomic_write(path, REPORT) as draft:
        draft.write_text(page, "utf-8")


def _iterate_assumptions(result: ResultFields) -> Iterator[str]:
    target = result.target
    if result.stopped_by == "range":
        yield "The declared bounds hold for every episode."
        return
    if target.is_randomized:
        yield "Each subject was enrolled before the assignment was known, and no assignment was drawn twice."
        yield "One subject's treatment does not affect another's outcome. The population may change over time."
        if target.targets:
            yield "For the further targets, the population does not change."
    else:
        yield "Episodes are independent, and neither the environment nor the policy changed."
    sums = "sums from {:g} to {:g}".format(*result.settings["return_range"])
    if declarations := ", and ".join(iterate_declarations(result)) if target.criteria else sums:
        yield f"Under every policy, episodes have {declarations}."
    yield (
        "No episode was left out because of its outcome. For the verdict, a lost, overridden or open one counts as the "
        "worst case."
    )
    if "study" in result.settings:
        yield "Every episode is recorded as it happened, after any amendments. Logs are never evidence."
    if result.verdict is Verdict.NONE and result.settings.get("markov") and not result.settings.get("family"):
        yield "Each state holds everything that the future depends on."


def _iterate_figures(result: FindFields | CheckFields) -> Iterator[tuple[str, str]]:
    """Yield the caption and the image of each plot."""
    evidence = result.settings.get("study", {}).get("evidence")
    for index, name in enumerate([str(each.target) for each in result.targets] or ["The threshold"]):
        figure = Figure(PANEL_INCHES, layout="constrained")
        if result.targets and result.targets[index].history:
            plots.draw_target(figure.add_subplot(), result.targets[index], plots.get_trial_label(result, index == 0))
            yield f"{name}: the estimate", _encode_figure(figure)
        if index == 0 and (not result.targets or (isinstance(result, CheckFields) and result.target.has_threshold)):
            figure.clear()
            plots.draw_bounds(figure.add_subplot(), result)
            yield f"{name}: the bounds that hold at every moment", _encode_figure(figure)
        if evidence:
            figure.clear()
            points = [(row[0], row[index + 1]) for row in evidence]
            plots.draw_wealth(figure.add_subplot(), points, plots.get_trial_label(result, has_controls=True))
            yield f"{name}: the evidence", _encode_figure(figure)


def _encode_figure(figure: Figure) -> str:
    """As an image, an SVG cannot run anything."""
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _describe_policy(result: ResultFields) -> dict[str, Any] | None:
    """A result of `check` holds no policy."""
    if not isinstance(result, FindFields) or (result.candidate is None and result.candidate_parameters is None):
        return None
    if not isinstance(result.candidate, Policy):
        parameters = result.candidate_parameters
        return {"text": format_policy(result.candidate) if parameters is None else format_parameters(parameters)}
    header, rows = tabulate_policy(result.candidate)
    if len(rows) <= MAX_POLICY_ROWS and len(header) <= 1 + MAX_POLICY_STEPS:
        return {"header": header, "rows": rows}
    figure = Figure((2 * PANEL_INCHES[0], 1.5 * PANEL_INCHES[1]), layout="constrained")
    plots.draw_policy(figure.add_subplot(), result.candidate)
    return {"image": _encode_figure(figure)}


def _count_missing_returns(result: ResultFields) -> int:
    return sum(map(math.isnan, result.returns)) if isinstance(result, CheckFields) and result.target.uses_return else 0


def _iterate_identification(result: ResultFields) -> Iterator[tuple[str, Any]]:
    settings = result.settings
    study = settings.get("study", {})
    if (provenance := result.provenance) is None:
        yield "Policy digest", compute_policy_digest(getattr(result, "candidate", None))
        yield "Environment", settings.get("environment")
    else:
        for role, policy in ("Policy", provenance.policy), ("Baseline", provenance.baseline):
            if policy is not None:
                yield role, f"{policy.name}, digest {policy.digest}"
                yield from ((f"{role} file", f"{name}, SHA-256 {digest}") for name, digest in policy.files.items())
        if (environment := provenance.environment) is not None:
            yield "Environment", f"{environment.name}, digest {environment.digest}"
            yield "Wrappers", ", ".join(environment.wrappers) or None
        yield "Versions", ", ".join(f"{name} {number}" for name, number in provenance.versions.items())
    yield "Study", f"{study['file']}, up to event {study['event_count']:,}" if study else None
    yield "First and last event", " to ".join(time or "not recorded" for time in study.get("times", ())) or None
    yield "Baseline", study.get("baseline")
    yield "Digest of the study's code", study.get("code_digest")
    yield "Margin" if result.target.has_baseline else "Threshold", result.threshold
    yield "Error rate δ", result.delta
    yield "Horizon", settings["horizon"]
    if study and "observation_space" in settings:
        yield "Covariates", "; ".join(iterate_covariates(settings))
    if "max_leaves" in (family := settings.get("family") or {}):
        yield "Policies searched", f"Decision trees with at most {family['max_leaves']} leaves"
    yield "Method", settings.get("method")
    yield "Report written", f"{datetime.now(UTC).isoformat(timespec='seconds')}, by goodpolicy {version('goodpolicy')}"
