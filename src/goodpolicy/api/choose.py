"""`choose`: which of several given policies reaches the threshold?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Executor
from typing import Any

from goodpolicy.api.target_arguments import compute_target_fingerprint, require_resumed_target
from goodpolicy.core.fingerprints import Fingerprint
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.factory import EnvLike, open_environment
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.methods.report import Verdict
from goodpolicy.methods.trivial import TrivialVerdict
from goodpolicy.problem.criteria_builder import is_return_needed, validate_targets
from goodpolicy.problem.targets import TargetSpec
from goodpolicy.results.result import ChooseResult, Result
from goodpolicy.runs.history import HistoryRecorder
from goodpolicy.runs.identity import Rng, RunIdentity
from goodpolicy.runs.limits import DEFAULT_MAX_EPISODES, RunLimits
from goodpolicy.runs.loop import RunLoop
from goodpolicy.runs.progress import announce_compilation
from goodpolicy.runs.results import collect_find_fields
from goodpolicy.search.configurations import create_choose_search
from goodpolicy.search.given_policies import GivenPolicyScheduler, StreamScheduler
from goodpolicy.search.given_stream import PAUSE, PolicyStream
from goodpolicy.serialization.policies import compute_policy_digest
from goodpolicy.serialization.problems import encode_target


def choose(
    env: EnvLike,
    policies: Iterable[Any],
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
) -> ChooseResult:
    """Find one among `policies` that reaches `threshold`, or show that all miss it.

    Args:
        env: As in `find`, and so are all other keyword arguments.
        policies: Policies that `check` accepts. From a list, episodes go to the policy whose value could be highest.
            From a generator, such as checkpoints during training, the next is taken when waiting for a better one is
            likely to cost fewer episodes than verifying the last.
        deterministic: As in `check`.

    Returns:
        A result whose verdict is "found", "none" or "undecided".
    """
    if not isinstance(policies, Iterable) or isinstance(policies, Mapping | Set | str):
        raise InputError("policies must be a list or a generator. For one policy, use check.")
    limits = RunLimits.start(max_episodes, max_seconds)
    specs = validate_targets(targets)
    require_resumed_target(resume, threshold, specs)
    with (
        announce_compilation(progress),
        open_environment(env, horizon, executor, parallel, is_return_needed(threshold, specs)) as environment,
    ):
        environment.set_deterministic(deterministic)
        listed = None if isinstance(policies, Iterator) else list(map(environment.validate_policy, policies))
        if listed == []:
            raise InputError("policies is empty. Pass at least one.")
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
        digests = listed and list(map(compute_policy_digest, listed))
        settings = encode_target(target) | {
            "method": "choose",
            "environment": environment.identity,
            "policies": digests,
            "deterministic": bool(deterministic),
        }
        identity = RunIdentity(
            settings,
            rng,
            resume,
            lambda: _compute_fingerprint(environment, listed or []) | compute_target_fingerprint(specs, baseline),
            environment.create_provenance_builder(baseline),
        )
        stream = PolicyStream(
            _validate_stream(listed or policies, environment, resume is not None), environment.compute_policy_components
        )
        if target.is_trivial:
            policy = next(stream)
            fields = collect_find_fields(
                TrivialVerdict(target, None if policy is PAUSE else policy), identity, target, (), "range"
            )
            return ChooseResult(**fields, index=0 if target.is_always_met else None, episodes_by_policy=())
        search = create_choose_search(target, listed or stream, baseline)
        scheduler = search.scheduler
        assert isinstance(scheduler, GivenPolicyScheduler)
        if isinstance(scheduler, StreamScheduler) and resume is not None and resume.checkpoint is not None:
            paused_policy = stream.restore(resume.checkpoint["stream"], getattr(resume, "candidate", None))
            scheduler.continue_policy(paused_policy, len(getattr(resume, "episodes_by_policy", ())) - 1)
        identity.restore_method(search)
        history = HistoryRecorder.continue_result(target, resume)

        def build_result(stopped_by: str) -> ChooseResult:
            certified = search.verifier.certified
            fields = collect_find_fields(search, identity, target, history.points, stopped_by)
            if isinstance(scheduler, StreamScheduler) and fields["checkpoint"] is not None:
                fields["checkpoint"]["stream"] = stream.snapshot(scheduler.current_policy)
            return ChooseResult(
                **fields,
                index=certified.id if certified and search.verdict is Verdict.FOUND else None,
                episodes_by_policy=tuple(scheduler.trial_counts),
            )

        backend = environment.create_return_backend(target, identity.create_seed_schedule("choose"))
        return RunLoop(search, backend, limits, history, progress).run(build_result)


def _compute_fingerprint(environment: EnvironmentAdapter, policies: list[Any]) -> Fingerprint:
    fingerprint = dict(environment.compute_fingerprint())
    for index, policy in enumerate(policies):
        fingerprint |= environment.compute_policy_components(policy, f"policies[{index}]")
    return fingerprint


def _validate_stream(policies: Iterable[Any], environment: EnvironmentAdapter, may_be_empty: bool) -> Iterator[Any]:
    is_empty = True
    try:
        for policy in policies:
            is_empty = False
            yield policy if policy is PAUSE else environment.validate_policy(policy)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise EpisodeError(f"The generator of policies raised {type(error).__name__}: {error}") from error
    if is_empty and not may_be_empty:
        raise InputError("The generator gave no policy. It must yield at least one.")
