"""`check`: does one given policy reach the threshold?"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from goodpolicy.api.target_arguments import compute_target_fingerprint, require_resumed_target
from goodpolicy.environments.factory import EnvLike, open_environment
from goodpolicy.methods.report import Verdict
from goodpolicy.methods.trivial import TrivialVerdict
from goodpolicy.problem.criteria_builder import is_return_needed, validate_targets
from goodpolicy.problem.targets import TargetSpec
from goodpolicy.refutation.finite_set import FiniteSetRefuter
from goodpolicy.results.result import CheckResult, Result
from goodpolicy.runs.history import HistoryRecorder
from goodpolicy.runs.identity import Rng, RunIdentity
from goodpolicy.runs.limits import DEFAULT_MAX_EPISODES, RunLimits
from goodpolicy.runs.loop import RunLoop
from goodpolicy.runs.progress import announce_compilation
from goodpolicy.runs.results import collect_common_fields
from goodpolicy.search.configurations import create_check_search
from goodpolicy.search.search import Search
from goodpolicy.serialization.policies import compute_policy_digest
from goodpolicy.serialization.problems import encode_target
from goodpolicy.verification.joint_wealth import JointWealthProcess

CHECK_VERDICTS = {Verdict.FOUND: Verdict.MEETS, Verdict.NONE: Verdict.MISSES, Verdict.UNDECIDED: Verdict.UNDECIDED}


def check(
    env: EnvLike,
    policy: Any,
    *,
    threshold: float | None = None,
    targets: Iterable[TargetSpec] | None = None,
    baseline: Any = None,
    std_bound: float | None = None,
    delta: float = 0.05,
    horizon: int | None = None,
    reward_range: Sequence[float] | None = None,
    return_range: Sequence[float] | None = None,
    minimize: bool = False,
    tolerance: float = 0.0,
    deterministic: bool = True,
    max_episodes: int | None = DEFAULT_MAX_EPISODES,
    max_seconds: float | None = None,
    resume: Result | None = None,
    rng: Rng = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    parallel: int | None = None,
) -> CheckResult:
    """Run `policy` until it is shown to meet or to miss `threshold`. The spaces may be of any kind.

    Args:
        env: As in `find`, and so are all other keyword arguments.
        policy: A goodpolicy policy; a function of the observation, which may also take `step` and `info`; or an
            object with Stable-Baselines3's `predict`. Its `reset()`, if it has one, runs before each episode.
        deterministic: Passed to the `predict` of `policy` and of `baseline`. False judges their sampled actions.

    Returns:
        A result whose verdict is "meets", "misses" or "undecided".
    """
    limits = RunLimits.start(max_episodes, max_seconds)
    specs = validate_targets(targets)
    require_resumed_target(resume, threshold, specs)
    with (
        announce_compilation(progress),
        open_environment(env, horizon, executor, parallel, is_return_needed(threshold, specs)) as environment,
    ):
        environment.set_deterministic(deterministic)
        policy = environment.validate_policy(policy)
        if baseline is not None:
            baseline = environment.validate_policy(baseline)
        target = environment.declare_target(
            reward_range,
            return_range,
            threshold=threshold,
            delta=delta,
            minimize=minimize,
            tolerance=tolerance,
            targets=specs,
            std_bound=std_bound,
            has_baseline=baseline is not None,
        )
        settings = {
            "method": "check",
            "environment": environment.identity,
            "policy": compute_policy_digest(policy),
            "deterministic": bool(deterministic),
        }
        provenance = environment.create_provenance_builder(baseline)(policy)
        identity = RunIdentity(
            encode_target(target) | settings,
            rng,
            resume,
            lambda: (
                environment.compute_fingerprint()
                | environment.compute_policy_components(policy)
                | compute_target_fingerprint(specs, baseline)
            ),
            lambda _: provenance,
        )
        if target.is_trivial:
            return build_check_result(TrivialVerdict(target, policy), identity, "range")
        search = create_check_search(target, policy, baseline)
        identity.restore_method(search)
        backend = environment.create_return_backend(target, identity.create_seed_schedule("check"))
        # The result computes its history from its returns, on demand.
        loop = RunLoop(search, backend, limits, HistoryRecorder(target, None), progress)
        return loop.run(lambda stopped_by: build_check_result(search, identity, stopped_by))


def build_check_result(method: Search | TrivialVerdict, identity: RunIdentity, stopped_by: str) -> CheckResult:
    """Return the result of a search from `create_check_search`, with its returns up to the verdict."""
    returns = np.empty(0)
    if isinstance(method, Search) and isinstance(method.refuter, FiniteSetRefuter) and method.refuter.processes:
        downward = method.refuter.processes[0]
        last_row = (downward if method.verifier.certified is None else method.verifier.certified.process).certified_row
        negated_returns = downward.get_returns()[: None if last_row is None else last_row + 1]
        returns = method.verifier.target.direction.to_user(-negated_returns)
    elif isinstance(method, Search) and (candidate := method.verifier.active_candidates.get(0)):
        assert isinstance(candidate.process, JointWealthProcess)
        target = method.verifier.target
        settled = candidate.process.values[: min(candidate.process.open_rows, default=None)]
        returns = target.outcome_direction.to_user(target.compute_outcomes(settled))
    observed = returns[~np.isnan(returns)]
    fields = collect_common_fields(method, identity, stopped_by)
    if not isinstance(method, Search) or method.verifier.target.criteria:
        fields["targets"] = method.report().targets
    fields["provenance"] = identity.build_provenance(None)
    fields["verdict"] = CHECK_VERDICTS[method.verdict]
    return CheckResult(**fields, estimate=float(observed.mean()) if len(observed) else None, returns=returns)
