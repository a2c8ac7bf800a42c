"""`goodpolicy find`, `goodpolicy check` and `goodpolicy choose`."""

import itertools
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NoReturn

from typer import Argument, Option

import goodpolicy as gp
from goodpolicy.cli import options
from goodpolicy.cli.environments import configure_environment
from goodpolicy.cli.output import run_and_report
from goodpolicy.cli.references import load_policy
from goodpolicy.core.imports import import_object

_POLICY_OPTIONS = "vec_normalize", "baseline_vec_normalize", "deterministic", "env_options", "wrappers", "copies"


class _LoadedPolicy(NamedTuple):
    policy: Any
    reference: str  # As given on the command line.
    statistics_option: str


def run_find_command(
    env: options.Env,
    threshold: options.Threshold = None,
    targets: options.Targets = None,
    baseline: options.Baseline = None,
    std_bound: options.StdBound = None,
    delta: options.Delta = 0.05,
    horizon: options.Horizon = None,
    reward_range: options.RewardRange = None,
    return_range: options.ReturnRange = None,
    markov: options.Markov = False,
    stationary: options.Stationary = False,
    minimize: options.Minimize = False,
    tolerance: options.Tolerance = 0.0,
    policies: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="A gp.ParametricPolicy, a gp.DecisionTree, or a simulation's ranges."),
    ] = None,
    max_leaves: Annotated[int | None, Option(help="Search among the decision trees with so many leaves.")] = None,
    learner: Annotated[str | None, Option(help="tabular or dynamics. By default it follows from the spaces.")] = None,
    state_features: Annotated[
        str | None, Option(help="module:name of an array with a row of numbers for each state.")
    ] = None,
    initial_policy: Annotated[
        str | None, Option(help="A .zip checkpoint, a result of find, or module:name. It is tried first.")
    ] = None,
    method: Annotated[str, Option(help="betting, or the paper's bee-gpi.")] = "betting",
    vec_normalize: options.VecNormalize = None,
    baseline_vec_normalize: options.BaselineVecNormalize = None,
    env_options: options.EnvOptions = None,
    wrappers: options.Wrappers = None,
    max_episodes: options.MaxEpisodes = 1_000_000,
    max_seconds: options.MaxSeconds = None,
    seed: options.Seed = None,
    resume: options.Resume = None,
    storage: Annotated[Path | None, Option(help="A study file to record into, and to continue from.")] = None,
    logs: options.Logs = None,
    progress: options.Progress = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    parallel: options.Parallel = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find a policy that reaches the threshold, or show that none does."""
    values = dict(locals())
    arguments = options.to_library_arguments(values)
    if arguments.pop("max_leaves", None) is not None:
        if policies is not None:
            raise gp.InputError("Pass --policies or --max-leaves, not both.")
        arguments["policies"] = gp.DecisionTree(max_leaves or 0)
    elif policies is not None:
        arguments["policies"] = import_object(policies)
    loaded = []
    if state_features is not None:
        arguments["state_features"] = import_object(state_features)
    if initial_policy is not None:
        loaded = _load_policies([initial_policy], vec_normalize, use_parameters=policies is not None)
        arguments["initial_policy"] = loaded[0].policy
    elif vec_normalize is not None:
        raise gp.InputError("--vec-normalize needs --initial-policy.")
    _run_on_environment("find", arguments, values, loaded)


def run_check_command(
    env: Annotated[
        str, Argument(metavar="FILE|ENV", help="A CSV or xlsx file of returns. With --policy, an environment.")
    ],
    threshold: options.Threshold = None,
    targets: options.Targets = None,
    baseline: options.Baseline = None,
    std_bound: options.StdBound = None,
    policy: Annotated[
        str | None, Option(help="The policy to run: a .zip checkpoint, a result of find, or module:name.")
    ] = None,
    column: Annotated[str | None, Option(help="The heading of the file's returns.")] = None,
    delta: options.Delta = 0.05,
    horizon: options.Horizon = None,
    reward_range: options.RewardRange = None,
    return_range: options.ReturnRange = None,
    minimize: options.Minimize = False,
    tolerance: options.Tolerance = 0.0,
    vec_normalize: options.VecNormalize = None,
    baseline_vec_normalize: options.BaselineVecNormalize = None,
    deterministic: options.Deterministic = None,
    env_options: options.EnvOptions = None,
    wrappers: options.Wrappers = None,
    copies: options.Copies = None,
    max_episodes: Annotated[
        int | None, Option(help="For an environment. By default a million. A file is decided whole.")
    ] = None,
    max_seconds: options.MaxSeconds = None,
    seed: options.Seed = None,
    resume: options.Resume = None,
    progress: options.Progress = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    parallel: options.Parallel = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Show that one policy meets or misses the threshold.

    Returns in a file must come from one fixed policy, in launch order. A training log is not that. Loading a
    checkpoint runs pickle, so name only files that you trust.
    """
    values = dict(locals())
    arguments = options.to_library_arguments(values)
    if policy is None:
        if any(values[name] is not None for name in _POLICY_OPTIONS):
            raise gp.InputError("The options for an environment or a checkpoint need --policy. A file is not run.")
        if not Path(env).exists():
            raise gp.InputError(f"There is no file {env}. To run an environment, give --policy.")
        for name in "env", "rng", "parallel":
            arguments.pop(name, None)
        run_and_report(lambda: gp.check_returns(env, **arguments), "check", out, json)
    arguments.pop("column", None)
    loaded = _load_policies([policy], vec_normalize)
    _run_on_environment("check", arguments | {"policy": loaded[0].policy}, values, loaded)


def run_choose_command(
    env: options.Env,
    policies: Annotated[list[str], Argument(help="Each a .zip checkpoint, a result of find, or module:name.")],
    threshold: options.Threshold = None,
    targets: options.Targets = None,
    baseline: options.Baseline = None,
    std_bound: options.StdBound = None,
    delta: options.Delta = 0.05,
    horizon: options.Horizon = None,
    reward_range: options.RewardRange = None,
    return_range: options.ReturnRange = None,
    minimize: options.Minimize = False,
    tolerance: options.Tolerance = 0.0,
    vec_normalize: options.VecNormalize = None,
    baseline_vec_normalize: options.BaselineVecNormalize = None,
    deterministic: options.Deterministic = None,
    env_options: options.EnvOptions = None,
    wrappers: options.Wrappers = None,
    copies: options.Copies = None,
    max_episodes: options.MaxEpisodes = 1_000_000,
    max_seconds: options.MaxSeconds = None,
    seed: options.Seed = None,
    resume: options.Resume = None,
    progress: options.Progress = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    parallel: options.Parallel = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find one among several policies that reaches the threshold, or show that all miss it.

    They are numbered from 0. Loading a checkpoint runs pickle, so name only files that you trust.
    """
    values = dict(locals())
    arguments = options.to_library_arguments(values)
    loaded = _load_policies(policies, vec_normalize)
    _run_on_environment("choose", arguments | {"policies": [each.policy for each in loaded]}, values, loaded)


def _load_policies(
    references: list[str], statistics_paths: list[Path] | None, use_parameters: bool = False
) -> list[_LoadedPolicy]:
    paths: list[Path | None] = [*statistics_paths] if statistics_paths else [None]
    if len(paths) not in (1, len(references)):
        raise gp.InputError(
            f"--vec-normalize is given {len(paths)} times. Give it once, or once for each policy ({len(references)})."
        )
    return [
        _LoadedPolicy(load_policy(reference, use_parameters, path), reference, "--vec-normalize")
        for reference, path in zip(references, itertools.cycle(paths))
    ]


def _run_on_environment(
    call: str, arguments: dict[str, Any], values: dict[str, Any], loaded: list[_LoadedPolicy]
) -> NoReturn:
    """Complete the library's `arguments` from the `values` of the command's options, and report `gp.<call>`."""
    from goodpolicy.environments.statistics import MissingStatisticsError
    from goodpolicy.rollouts.workers import open_executor

    def run_call() -> Any:
        try:
            return getattr(gp, call)(**arguments)
        except MissingStatisticsError as error:
            source = next((each for each in loaded if each.policy is error.policy), None)
            if source is None or not source.reference.lower().endswith(".zip"):
                raise
            option = source.statistics_option
            raise gp.InputError(
                f"{source.reference} {error.cause}. Give its file from VecNormalize.save as {option}"
                + (f", or give {option} none if it was trained on raw observations." if error.may_be_raw else ".")
            ) from None

    references = [each.reference for each in loaded]
    baseline_statistics = values["baseline_vec_normalize"]
    if values["baseline"] is not None:
        arguments["baseline"] = load_policy(values["baseline"], vec_normalize=baseline_statistics)
        loaded = [*loaded, _LoadedPolicy(arguments["baseline"], values["baseline"], "--baseline-vec-normalize")]
    elif baseline_statistics is not None:
        raise gp.InputError("--baseline-vec-normalize needs --baseline.")
    arguments["env"] = configure_environment(
        values["env"], values["env_options"], values["wrappers"], values.get("copies")
    )
    with open_executor(values["workers"], values["scheduler"]) as (executor, worker_count):
        arguments = {"executor": executor, "parallel": worker_count} | arguments
        run_and_report(run_call, call, values["out"], values["json"], references)
