"""`find`: is there a policy that reaches the threshold?"""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import Any

from numpy.typing import ArrayLike

from goodpolicy.api.algorithms import (
    DEFAULT_METHOD,
    LearnerFactory,
    LearnerLike,
    MethodLike,
    create_method,
    get_algorithm_name,
    validate_method,
)
from goodpolicy.api.stored_search import open_run_storage
from goodpolicy.api.target_arguments import compute_target_fingerprint, require_resumed_target
from goodpolicy.core.episode import Episode
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.factory import EnvLike, open_environment
from goodpolicy.environments.simulation import SimulationAdapter
from goodpolicy.errors import InputError
from goodpolicy.io.logs import read_logs
from goodpolicy.io.writing import FilePath
from goodpolicy.learners.plugin import freeze_policy
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.methods.protocol import SequentialMethod
from goodpolicy.methods.trivial import TrivialVerdict
from goodpolicy.policies.families import DecisionTree, Family, ParameterFamily, RuleFamily, create_family
from goodpolicy.policies.parametric import ParametricPolicy
from goodpolicy.problem.criteria_builder import is_return_needed, validate_targets
from goodpolicy.problem.problem import Problem
from goodpolicy.problem.targets import TargetSpec
from goodpolicy.results.result import FindResult, Result
from goodpolicy.runs.history import HistoryRecorder
from goodpolicy.runs.identity import Rng, RunIdentity
from goodpolicy.runs.limits import DEFAULT_MAX_EPISODES, RunLimits
from goodpolicy.runs.loop import RunLoop
from goodpolicy.runs.progress import announce_compilation
from goodpolicy.runs.results import collect_find_fields
from goodpolicy.search.search import Search
from goodpolicy.serialization.policies import compute_policy_digest
from goodpolicy.serialization.problems import summarize_problem
from goodpolicy.storage.persistent_search import PersistentSearch


def find(
    env: EnvLike,
    *,
    threshold: float | None = None,
    targets: Iterable[TargetSpec] | None = None,
    baseline: Any = None,
    std_bound: float | None = None,
    delta: float = 0.05,
    horizon: int | None = None,
    reward_range: Sequence[float] | None = None,
    return_range: Sequence[float] | None = None,
    rewards: ArrayLike | None = None,
    markov: bool = False,
    stationary: bool = False,
    minimize: bool = False,
    tolerance: float = 0.0,
    policies: ParametricPolicy | DecisionTree | Mapping[str, Any] | None = None,
    learner: LearnerLike = None,
    state_features: ArrayLike | None = None,
    initial_policy: Any = None,
    method: MethodLike = DEFAULT_METHOD,
    max_episodes: int | None = DEFAULT_MAX_EPISODES,
    max_seconds: float | None = None,
    resume: Result | None = None,
    rng: Rng = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    parallel: int | None = None,
    storage: FilePath | None = None,
    logs: Any = None,
) -> FindResult:
    """Find a policy whose expected return reaches `threshold`, or show that none exists.

    Args:
        env: A `gp.MDP`, a Gymnasium environment or its id, a function that makes one, a vector environment or
            `VecEnv`, or a function `simulate(rng, **parameters)` that runs one episode and gives its return.
        threshold: The target for the expected sum of rewards in an episode.
        targets: Further requirements on the same episodes: `gp.Mean`, `gp.Probability`, `gp.Ratio`, `gp.CVaR` and
            `gp.Sharpe`. With them, `threshold` may be omitted.
        baseline: A policy to beat. `threshold` is then the margin over it, and each trial runs both on one seed.
        std_bound: Declares a bound on the standard deviation of the return, or of its difference from the baseline's.
            It can replace the ranges.
        delta: The maximum probability of a wrong verdict.
        horizon: Steps in an episode. By default the model's, or the environment's time limit.
        reward_range: Bounds on one reward. An environment needs this or `return_range`.
        return_range: Bounds on an episode's sum, under every policy.
        rewards: The reward table, if it is known in advance. Shape (S, A) or (H, S, A).
        markov: Declares that each observation holds everything that the future depends on. "None" needs it, except
            on a model or a `gp.Simulator`. It may be added on `resume`.
        stationary: Declares `markov`, and that the dynamics do not depend on the step. It makes "none" cheaper.
        minimize: The rewards are costs, and the threshold is an upper limit.
        tolerance: Lets "none" mean that no policy beats the threshold by this much.
        policies: Limits the search to a `gp.ParametricPolicy` or a `gp.DecisionTree`. For a simulation function, the
            ranges of its parameters.
        learner: What proposes the policies: "tabular", "dynamics", or a subclass of `gp.Learner`. By default it
            follows from the spaces.
        state_features: For finitely many states, a row of numbers that describes each, in the order of their indices.
            Similar states then share what is learned. No verdict rests on them.
        initial_policy: A known policy, of any kind that `check` accepts. It is the first candidate. With
            `policies`, it is a dict of the first parameters to try, or a policy that runs the first episodes.
        method: "betting", "bee-gpi", or a subclass of `gp.Method`.
        max_episodes: The most episodes that this call may run. Then the verdict is "undecided".
        max_seconds: The same for time. Ctrl-C and SIGTERM also end the run as "undecided".
        resume: An undecided result to continue from, under the same `delta`.
        rng: A seed or a NumPy generator. The same seed gives the same run.
        progress: Whether to show progress. By default, on a terminal.
        executor: Runs the episodes. `env` must then be an id, a simulator or a function.
        parallel: The number of concurrent episodes. Without an executor, they run on threads.
        storage: A study file to record into, and to continue from after a crash.
        logs: Earlier episodes, which guide the search and never count as evidence.

    Returns:
        A result whose verdict is "found", "none" or "undecided".
    """
    validate_method(method, learner)
    if method != DEFAULT_METHOD and any(
        value is not None for value in (storage, logs, initial_policy, policies, state_features)
    ):
        raise InputError('storage, logs, initial_policy, policies and state_features need method="betting".')
    if storage is not None and resume is not None:
        raise InputError("A run continues from its storage by itself. Omit resume.")
    is_initial_code = initial_policy is not None and policies is None and compute_policy_digest(initial_policy) is None
    if storage is not None and is_initial_code:
        raise InputError(
            "A study stores no code, so with storage, initial_policy must come from find. Use resume instead."
        )
    limits = RunLimits.start(max_episodes, max_seconds)
    specs = validate_targets(targets)
    require_resumed_target(resume, threshold, specs)
    with (
        announce_compilation(progress),
        open_environment(env, horizon, executor, parallel, is_return_needed(threshold, specs)) as environment,
        ExitStack() as resources,
    ):
        problem = environment.declare_problem(
            threshold=threshold,
            delta=delta,
            reward_range=reward_range,
            return_range=return_range,
            rewards=rewards,
            markov=markov or (isinstance(resume, Result) and resume.settings.get("markov", False)),
            stationary=stationary,
            minimize=minimize,
            tolerance=tolerance,
            targets=specs,
            std_bound=std_bound,
            has_baseline=baseline is not None,
        )
        family = create_family(policies, environment.policy_context, isinstance(environment, SimulationAdapter))
        if isinstance(family, ParameterFamily):
            environment.validate_policy(family.build_default_policy())
            initial_policy = family.convert_policy(initial_policy)
            if isinstance(family, RuleFamily) and isinstance(baseline, Mapping):
                baseline = family.bind(dict(baseline))
        if initial_policy is not None:
            environment.validate_policy(initial_policy)
        if baseline is not None:
            baseline = freeze_policy(environment.validate_policy(baseline), problem, environment.policy_context)
        factory = LearnerFactory(learner, environment.policy_context, initial_policy, family, baseline, state_features)
        settings = build_find_settings(problem, method, None if family is None else family.describe())
        identity = RunIdentity(
            settings | {"environment": environment.identity},
            rng,
            resume,
            lambda: (
                environment.compute_fingerprint()
                | environment.compute_statistics_fingerprint(None, "env")
                | ({} if family is None else family.compute_fingerprint())
                | compute_target_fingerprint(specs, baseline)
            ),
            environment.create_provenance_builder(baseline),
        )
        logged_episodes = [] if logs is None else read_logs(logs, problem)
        if problem.target.is_trivial:
            return build_trivial_result(problem, identity, family)
        search: SequentialMethod[Episode]
        if storage is None:
            search = create_method(method, factory, problem, identity.create_method_rng())
            identity.restore_method(search)
            if isinstance(search, Search):
                for episode in logged_episodes:
                    search.observe_log(episode)
                search.scheduler.limit_trials(limits.max_episodes)
            history = HistoryRecorder.continue_result(problem.target, resume)
        else:
            search = open_run_storage(storage, problem, identity, factory)
            resources.enter_context(closing(search.store))
            search.add_logs(logged_episodes)
            with search.transaction() as stored_search:
                stored_search.scheduler.limit_trials(limits.max_episodes)
            history = HistoryRecorder(problem.target, search.read_history())
        result = run_find(search, environment, problem, identity, limits, history, progress)
        if isinstance(search, PersistentSearch):
            search.write_cache()
        return result


def run_find(
    method: SequentialMethod[Episode],
    environment: EnvironmentAdapter,
    problem: Problem,
    identity: RunIdentity,
    limits: RunLimits,
    history: HistoryRecorder,
    progress: bool | None,
) -> FindResult:
    """Run `method` on `environment` until it stops."""
    backend = environment.create_episode_backend(problem, identity.create_seed_schedule("find"))
    return RunLoop(method, backend, limits, history, progress).run(
        lambda stopped_by: FindResult(
            **collect_find_fields(method, identity, problem.target, history.points, stopped_by)
        )
    )


def build_find_settings(problem: Problem, method: MethodLike, family: dict[str, Any] | None = None) -> dict[str, Any]:
    """`family` is the description of `policies`."""
    return summarize_problem(problem) | {
        "method": get_algorithm_name(method),
        "is_custom_method": callable(method),
        "family": family,
    }


def build_trivial_result(problem: Problem, identity: RunIdentity, family: Family | None = None) -> FindResult:
    if isinstance(family, DecisionTree):
        policy = TreeLanguage(problem, family).build_default_policy()
    else:
        policy = (family or problem).build_default_policy()
    method = TrivialVerdict(problem.target, policy)
    return FindResult(**collect_find_fields(method, identity, problem.target, (), "range"))
