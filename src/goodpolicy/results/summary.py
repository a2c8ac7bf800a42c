"""A result as text: what was shown, and what that assumes."""

import math
import textwrap
from collections.abc import Iterator

from goodpolicy.io.text_table import format_table
from goodpolicy.methods.report import Verdict
from goodpolicy.policies.parametric import format_parameters
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.results.fields import CheckFields, ChooseFields, FindFields, ResultFields
from goodpolicy.results.target_summary import format_target_table, iterate_declarations

LINE_WIDTH = 100
MIN_BOUND_PROGRESS = 0.05
STOP_REASONS = {
    "max_episodes": "max_episodes was reached",
    "max_seconds": "max_seconds was reached",
    "interrupt": "the run was interrupted",
    "error": "an error stopped the run",
    "contradiction": "the episodes contradict an assumption",
    "markov": "no policy reaches the target if the states are Markov",
    "futility": "no verdict is within reach",
    "data": "the returns ran out",
    "policies": "the policies ran out",
    "training": "no checkpoint is certified so far",
    "open": "the study is still open",
}


def format_summary(result: ResultFields) -> str:
    paragraphs = [format_headline(result), " ".join(list_findings(result)), format_assumptions(result)]
    lines = [textwrap.fill(paragraph, LINE_WIDTH, break_on_hyphens=False) for paragraph in paragraphs if paragraph]
    if result.provenance is not None and result.provenance.policy is not None:
        lines += [f"SHA-256 of {name}: {digest}" for name, digest in result.provenance.policy.files.items()]
    if result.targets:
        lines.insert(1, format_target_table(result))
    if isinstance(result, FindFields) and isinstance(result.policy, TreePolicy):
        lines.append(str(result.policy))
    if isinstance(result, FindFields) and result.phases:
        rows = [(phase.number, phase.oracle, f"{phase.exploring:,}", f"{phase.verifying:,}") for phase in result.phases]
        lines.append(format_table(["phase", "oracle said", "exploring", "verifying"], rows))
    return "\n".join(lines)


def format_forecast(episode_count: int) -> str:
    """Round to two significant digits."""
    return f"{float(f'{episode_count:.2g}'):,.0f}"


def format_headline(result: ResultFields) -> str:
    target = result.target
    spent = f"{result.episodes:,} episode{'s' * (result.episodes != 1)}"
    goal = "an expected cost of at most" if target.minimize else "an expected return of at least"
    ruled_out = target.direction.to_user(
        target.threshold if result.stopped_by == "range" else target.refutation_threshold
    )
    if target.criteria:
        has, have, relative = "meets", "meet", "that meets"
        met_goal = "this target" if len(target.criteria) == 1 else "all these targets"
        missed_goal = met_goal + f", with {target.tolerance:g} to spare on the threshold" * bool(target.tolerance)
    else:
        has, have, relative = "has", "have", "with"
        met_goal, missed_goal = f"{goal} {result.threshold:.10g}", f"{goal} {ruled_out:.10g}"
    match result.verdict:
        case Verdict.FOUND:
            subject = f"policy {result.index}" if isinstance(result, ChooseFields) else "a policy"
            return f"Found after {spent}: {subject} {relative} {met_goal}."
        case Verdict.MEETS:
            return f"Meets after {spent}: the policy {has} {met_goal}."
        case Verdict.NONE:
            subject = "no given policy" if isinstance(result, ChooseFields) else "no policy"
            if result.settings.get("family") and result.stopped_by != "range":
                subject = "no combination of the given parameters"
            return f"None after {spent}: {subject} {has} {missed_goal}."
        case Verdict.MISSES:
            return f"Misses after {spent}: the policy does not {have} {missed_goal}."
    reason = STOP_REASONS.get(result.stopped_by, result.stopped_by)
    return f"Undecided after {spent}: {reason}." + ("" if target.criteria else f" The target is {met_goal}.")


def list_findings(result: ResultFields) -> Iterator[str]:
    is_plain = not result.target.criteria  # Otherwise a table has the estimates.
    if isinstance(result, CheckFields) and result.estimate is not None and is_plain:
        yield f"Its mean is {result.estimate:.5g}."
        if result.stopped_by != "contradiction":
            yield "The two-sided interval for its value is {:.5g} to {:.5g}.".format(*result.interval)
    elif isinstance(result, FindFields):
        worst_return, best_return = map(result.target.direction.to_user, result.target.return_range)
        is_undecided = result.verdict is Verdict.UNDECIDED
        is_generator = isinstance(result, ChooseFields) and result.settings.get("policies") is None
        rank = "last" if is_generator else "best"
        if result.estimate is not None and is_plain:
            owner = "Its" if result.verdict is Verdict.FOUND else f"The {rank} candidate's"
            yield f"{owner} value is about {result.estimate:.4g}."
        if result.candidate_parameters is not None:
            subject = "The" if result.verdict is Verdict.FOUND else f"The {rank}"
            yield f"{subject} parameters are {format_parameters(result.candidate_parameters)}."
        has_candidate = (result.candidate or result.candidate_parameters) is not None
        if (
            is_plain
            and is_undecided
            and has_candidate
            and _is_informative(result.policy_bound, worst_return, result.threshold)
        ):
            yield f"It is shown to reach {result.policy_bound:.4g}."
        if (
            is_plain
            and result.verdict is not Verdict.FOUND
            and _is_informative(result.optimum_bound, best_return, result.threshold)
        ):
            subject = "combination" if result.settings.get("family") else "policy"
            yield f"No {subject} is better than {result.optimum_bound:.6g}."
        if result.withheld and is_undecided:
            yield f'"None" is withheld: {result.withheld}.'
    if result.remaining is not None:
        yield f"A verdict may take about {format_forecast(result.remaining)} more episodes."
    if result.advice:
        yield result.advice
    if result.checkpoint is not None and result.stopped_by in ("max_episodes", "max_seconds", "interrupt", "markov"):
        yield "To continue this run, use resume. Each new run spends delta again."


def _is_informative(bound: float, range_end: float, threshold: float) -> bool:
    """Whether `bound` has covered enough of the way from the end of the range to the threshold to be a finding."""
    return (
        bound != range_end and not abs(bound - range_end) < MIN_BOUND_PROGRESS * abs(threshold - range_end) < math.inf
    )


def format_assumptions(result: ResultFields) -> str:
    low, high = result.settings["return_range"]
    declarations = (
        ", and ".join(iterate_declarations(result)) if result.target.criteria else f"sums from {low:g} to {high:g}"
    )
    if result.stopped_by == "range" and result.target.criteria:
        return f"This follows from the bounds alone: {declarations}."
    if result.stopped_by == "range":
        return f"This follows from the range alone: every episode's sum lies from {low:g} to {high:g}."
    if result.verdict is Verdict.UNDECIDED:
        return ""
    if result.settings.get("is_custom_method"):
        return f"The method {result.settings['method']!r} set this verdict itself. goodpolicy does not guarantee it."
    assumptions = "episodes are independent"
    if result.target.is_randomized:
        assumptions = (
            "each subject was enrolled once and before the assignment was known, and no subject's treatment affects "
            "another's outcome"
        ) + ", and for the further targets the population does not change" * bool(result.target.targets)
    assumptions += f", with {declarations}" * bool(declarations)
    if result.verdict is Verdict.NONE and not isinstance(result, ChooseFields) and not result.settings.get("family"):
        assumptions += ", and the states are Markov" + " and do not depend on the step" * result.settings["stationary"]
    return f"The probability of a wrong verdict is at most {result.delta:g}, if {assumptions}."
