"""The parts of a summary that describe several targets, a baseline or a declared standard deviation."""

import math
from collections.abc import Iterator

from goodpolicy.core.validation import intersect_ranges
from goodpolicy.io.text_table import format_table
from goodpolicy.methods.report import TargetResult, Verdict
from goodpolicy.problem.targets import RETURN
from goodpolicy.results.fields import ResultFields


def format_target_table(result: ResultFields) -> str:
    return format_table(*tabulate_targets(result))


def tabulate_targets(result: ResultFields) -> tuple[list[str], list[list[str]]]:
    """Return a header and rows. A study with missing outcomes has the worst case beside each estimate."""
    worst_cases = result.settings.get("study", {}).get("estimate", {}).get("worst_cases")
    rows = [
        [
            str(each.target),
            format_estimate(each.estimate),
            *([format_estimate(worst_cases[index], "unknown")] if worst_cases else []),
            format_target_status(result, each),
        ]
        for index, each in enumerate(result.targets)
    ]
    return ["target", "estimate", *["worst case"] * bool(worst_cases), "status"], rows


def format_estimate(value: float | None, default: str = "") -> str:
    return default if value is None else f"{value:.4g}"


def format_target_status(result: ResultFields, entry: TargetResult) -> str:
    if entry.is_missed:
        return "missed"
    if entry.is_shown:
        return "shown"
    if result.verdict is not Verdict.UNDECIDED or result.stopped_by == "contradiction":
        return "not shown"
    status = f"{math.floor(100 * entry.evidence)}% of the evidence"
    is_slowest = entry.estimate is not None and entry is _find_slowest_target(result)
    return status + ", holds up the verdict" * is_slowest


def format_randomization_note(result: ResultFields) -> str:
    """State what a margin over concurrent controls means, if one was certified."""
    if not result.target.is_randomized or result.stopped_by != "verdict":
        return ""
    return (
        "Subjects got the policy or the baseline at random. If the population changed over time, the gain that is "
        "shown is a weighted average over these subjects."
    )


def _find_slowest_target(result: ResultFields) -> TargetResult:
    """A target whose estimate is on the wrong side comes before one that only lacks evidence."""

    def rank_target(entry: TargetResult) -> tuple[bool, bool, float]:
        is_met = entry.estimate is None or entry.target.sign * (entry.estimate - entry.target.level) > 0
        return entry.is_shown, is_met, entry.evidence

    return min(result.targets, key=rank_target)


def iterate_declarations(result: ResultFields) -> Iterator[str]:
    """Yield each declaration that the verdict rests on."""
    target = result.target
    used_indices = {max(0, index) for criterion in target.criteria for index, _ in criterion.terms}
    ranges: dict[str, tuple[float, float]] = {}
    for column in (target.columns[index] for index in sorted(used_indices)):
        if not column.is_flag:
            name = "sums" if column.metric == RETURN else column.name
            ranges[name] = intersect_ranges(ranges.get(name, column.bounds), column.bounds)
    for name, (low, high) in ranges.items():
        if math.isfinite(high - low):
            yield f"{name} from {low:g} to {high:g}"
        elif math.isfinite(low) or math.isfinite(high):
            yield f"{name} of at {'least' if math.isfinite(low) else 'most'} {min(low, high, key=abs):.6g}"
    for criterion in target.criteria:
        if criterion.std_bound < math.inf:
            subject = criterion.spec.statistic.removeprefix("mean ")
            yield f"a standard deviation of at most {criterion.std_bound:g} (std_bound) for {subject}"
