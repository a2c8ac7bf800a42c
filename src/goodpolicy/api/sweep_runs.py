"""The single runs of a sweep, as a worker executes them."""

import hashlib
from functools import partial
from typing import Any, NamedTuple

from goodpolicy.api.algorithms import DEFAULT_METHOD, LearnerFactory, create_method, validate_method
from goodpolicy.api.find import build_find_settings, build_trivial_result, run_find
from goodpolicy.api.target_arguments import compute_target_fingerprint
from goodpolicy.core.episode import Episode
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.factory import open_environment
from goodpolicy.environments.simulation import SimulationAdapter
from goodpolicy.errors import InputError
from goodpolicy.io.sweep_file import SweepRow
from goodpolicy.learners.base import Learner
from goodpolicy.learners.plugin import freeze_policy
from goodpolicy.methods.protocol import SequentialMethod
from goodpolicy.methods.report import Verdict
from goodpolicy.models.mdp import MDP
from goodpolicy.paper.bee_gpi import BpiUcrl
from goodpolicy.policies.families import create_family
from goodpolicy.problem.problem import Problem
from goodpolicy.results.result import FindResult
from goodpolicy.rollouts.pickling import PickledObject
from goodpolicy.rollouts.seeding import SEED_SCHEME, find_indirect_generators, reseed_generators, seed_worker
from goodpolicy.runs.history import HistoryRecorder
from goodpolicy.runs.identity import RunIdentity
from goodpolicy.runs.limits import RunLimits


class SweepJob(NamedTuple):
    """One run."""

    method: str
    threshold: float
    delta: float
    trial: int

    def derive_seed(self, sweep_seed: int) -> int:
        """Stored sweeps depend on this exact value."""
        text = repr((sweep_seed, self.method, self.threshold, self.delta, self.trial))
        return int(hashlib.sha256(text.encode()).hexdigest()[:15], 16)


class SweepPlan(NamedTuple):
    """What all runs share.

    Attributes:
        env: A model, or a pickled environment of which each run takes its own copy.
        methods: By name.
        optimal_value: V* in the user's units, on a model.
    """

    env: MDP | PickledObject
    methods: dict[str, Any]
    horizon: int | None
    declarations: dict[str, Any]
    max_episodes: int | None
    max_seconds: float | None
    optimal_value: float | None
    seed_scheme: int = SEED_SCHEME


def describe_run(plan: SweepPlan, job: SweepJob) -> dict[str, Any]:
    """Set up `job` without running it, so that a bad argument fails early, and return its settings."""
    RunLimits.start(plan.max_episodes, plan.max_seconds)
    with _open_environment(plan, 0) as environment:
        _, identity, _ = _set_up_run(plan, job, environment, 0)
        fingerprint = compute_target_fingerprint(plan.declarations["targets"], plan.declarations.get("baseline"))
        return identity.settings | {
            "environment": environment.identity,
            "fingerprint": fingerprint | identity.fingerprint,
        }


def run_jobs(coordinator_id: str, pickled_plan: PickledObject, jobs: list[SweepJob], sweep_seed: int) -> list[SweepRow]:
    plan = pickled_plan.load(sweep_seed)
    rows = []
    for job in jobs:
        seed = job.derive_seed(sweep_seed)
        seed_worker(coordinator_id, seed)
        with _open_environment(plan, seed) as environment:
            if not isinstance(environment.env, MDP):
                reseed_generators(find_indirect_generators(environment.env).values(), seed)
            problem, identity, method = _set_up_run(plan, job, environment, seed)
            if method is None:
                result = build_trivial_result(problem, identity)
            else:
                limits = RunLimits.start(plan.max_episodes, plan.max_seconds)
                history = HistoryRecorder(problem.target, None)
                result = run_find(method, environment, problem, identity, limits, history, progress=False)
        if result.stopped_by == "interrupt":
            raise KeyboardInterrupt
        rows.append(
            SweepRow(*job, result.verdict.value, result.episodes, result.stopped_by, *_judge_result(result, plan))
        )
    return rows


def _open_environment(plan: SweepPlan, seed: int) -> EnvironmentAdapter:
    return open_environment(plan.env if isinstance(plan.env, MDP) else plan.env.create_copy(seed), plan.horizon)


def _set_up_run(
    plan: SweepPlan, job: SweepJob, environment: EnvironmentAdapter, seed: int
) -> tuple[Problem, RunIdentity, SequentialMethod[Episode] | None]:
    """The method is `None` if the return range alone gives the verdict."""
    declarations = dict(plan.declarations)
    baseline = declarations.pop("baseline", None)
    family = create_family(
        declarations.pop("policies", None), environment.policy_context, isinstance(environment, SimulationAdapter)
    )
    problem = environment.declare_problem(
        threshold=job.threshold, delta=job.delta, has_baseline=baseline is not None, **declarations
    )
    if baseline is not None:
        baseline = freeze_policy(environment.validate_policy(baseline), problem, environment.policy_context)
    target = problem.target
    identity = RunIdentity(
        build_find_settings(problem, job.method, None if family is None else family.describe()),
        seed,
        None,
        dict if family is None else family.compute_fingerprint,
    )
    identity.seed_scheme = plan.seed_scheme
    method = plan.methods[job.method]
    learner = None
    if isinstance(method, type) and issubclass(method, Learner):
        learner = method
        method = DEFAULT_METHOD
    elif method == BpiUcrl.name:
        gap = 0.0 if plan.optimal_value is None else target.direction.to_internal(plan.optimal_value) - target.threshold
        if gap <= 0:
            raise InputError("bpi-ucrl needs a model whose best value beats the threshold: it is given the difference.")
        method = partial(BpiUcrl, epsilon=gap)
    validate_method(method)
    if target.is_trivial:
        return problem, identity, None
    rng = identity.create_method_rng()
    return (
        problem,
        identity,
        create_method(
            method, LearnerFactory(learner, environment.policy_context, family=family, baseline=baseline), problem, rng
        ),
    )


def _judge_result(result: FindResult, plan: SweepPlan) -> tuple[float | None, bool | None]:
    """Return the true value of the certified policy, and whether the verdict is right, where those are known."""
    target = result.target
    if not isinstance(plan.env, MDP) or plan.optimal_value is None or result.verdict is Verdict.UNDECIDED:
        return None, None
    if result.policy is None:
        return None, target.direction.to_internal(plan.optimal_value) < target.refutation_threshold
    value = plan.env.value(result.policy)
    return value, target.direction.to_internal(value) >= target.threshold - target.rounding_tolerance
