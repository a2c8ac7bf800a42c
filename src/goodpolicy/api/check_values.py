"""Decides several targets on values that were recorded elsewhere. The order of the rows does not matter."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats
from goodpolicy.methods.report import CONTRADICTION_STOP_REASON, Forecast, Verdict
from goodpolicy.problem.score_moments import JointMoments, ScoreMoments
from goodpolicy.problem.target import Target
from goodpolicy.refutation.joint_set import TEST_GROWTH
from goodpolicy.results.result import CheckResult
from goodpolicy.runs.identity import build_policy_provenance
from goodpolicy.runs.limits import RunLimits
from goodpolicy.search.forecast import forecast_targets
from goodpolicy.search.target_results import build_target_result, compute_evidence_share
from goodpolicy.verification.score_tests import compute_log_evidence, detect_contradiction, is_violation_shown


def decide_values(values: Floats, target: Target, settings: dict[str, Any], stopped_by: str = "data") -> CheckResult:
    """`values` has one row of `target.columns` for each episode, and then the baseline's return if there is one."""
    criteria = target.criteria
    log_delta = math.log(target.delta)
    samples = [criterion.compute_quantities(values) for criterion in criteria]
    log_wealths = [log_delta + compute_log_evidence(*pair) for pair in zip(criteria, samples, strict=True)]
    misses = [
        criterion.is_never_met
        or (
            not criterion.is_met_by(sample)
            and is_violation_shown(criterion, sample, log_delta - math.log(len(criteria)))
        )
        for criterion, sample in zip(criteria, samples, strict=True)
    ]
    verdict = Verdict.MEETS if min(log_wealths) >= 0 else Verdict.MISSES if any(misses) else Verdict.UNDECIDED
    results = [
        build_target_result(criterion, values, compute_evidence_share(log_wealth, log_delta), is_missed)
        for criterion, log_wealth, is_missed in zip(criteria, log_wealths, misses, strict=True)
    ]
    forecast = Forecast()
    if advice := detect_contradiction(criteria, values):
        verdict, stopped_by, forecast = Verdict.UNDECIDED, CONTRADICTION_STOP_REASON, Forecast(advice=advice)
        results = [each._replace(is_shown=False, is_missed=False) for each in results]
    elif verdict is Verdict.UNDECIDED:
        leads = tuple(math.inf if each >= 0 else each - min(log_wealths) for each in log_wealths)
        moments = JointMoments(tuple(map(ScoreMoments.from_sample, criteria, samples)), leads, 1 + target.has_baseline)
        forecast = forecast_targets(target, moments, min(log_wealths))
    returns = target.outcome_direction.to_user(target.compute_outcomes(values))
    return CheckResult(
        verdict=verdict,
        episodes=len(values) * (1 + target.has_baseline),
        stopped_by=stopped_by if verdict is Verdict.UNDECIDED else "verdict",
        estimate=float(returns.mean()) if target.uses_return else None,
        remaining=forecast.remaining,
        advice=forecast.advice,
        settings=settings,
        checkpoint=None,
        provenance=build_policy_provenance(None),
        targets=tuple(results),
        returns=returns,
    )


def decide_iterator(
    rows: Iterator[Any],
    read_values: Callable[[list[Any]], Floats],
    target: Target,
    settings: dict[str, Any],
    limits: RunLimits,
) -> CheckResult:
    """Decide on growing prefixes of `rows`, which `read_values` converts, until there is a reason to stop."""
    consumed: list[Any] = []
    while True:
        due_count = int(min(limits.max_episodes, max(1 + len(consumed), TEST_GROWTH * len(consumed))))
        consumed += itertools.islice(rows, due_count - len(consumed))
        if not consumed:
            raise InputError("returns is empty, or max_episodes is 0. It needs one entry for each episode.")
        stopped_by = ""
        if len(consumed) < due_count:
            stopped_by = "data"
        elif due_count == limits.max_episodes:
            stopped_by = "max_episodes"
        elif time.monotonic() >= limits.deadline:
            stopped_by = "max_seconds"
        if (result := decide_values(read_values(consumed), target, settings, stopped_by)).stopped_by:
            return result
