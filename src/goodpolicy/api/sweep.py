"""`sweep`: many runs of `find`, one row each."""

import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from goodpolicy.api.algorithms import DEFAULT_METHOD, get_algorithm_name
from goodpolicy.api.sweep_runs import SweepJob, SweepPlan, describe_run, run_jobs
from goodpolicy.core import limits
from goodpolicy.core.interrupts import handle_interrupts
from goodpolicy.core.validation import validate_delta, validate_finite, validate_integer
from goodpolicy.environments.factory import EnvLike, resolve_environment
from goodpolicy.errors import InputError
from goodpolicy.io.sweep_file import SweepFile, SweepRow
from goodpolicy.io.writing import FilePath
from goodpolicy.models.mdp import MDP
from goodpolicy.problem.criteria_builder import validate_targets
from goodpolicy.rollouts.pickling import PickledObject
from goodpolicy.rollouts.seeding import get_process_id
from goodpolicy.rollouts.workers import LocalProcessExecutor, RetryingTask, iterate_results
from goodpolicy.runs.identity import Rng, draw_seed
from goodpolicy.runs.limits import DEFAULT_MAX_EPISODES
from goodpolicy.runs.progress import create_progress_bar
from goodpolicy.serialization.sweeps import compute_sweep_digest

if TYPE_CHECKING:
    import pandas as pd

DECLARATIONS = (
    "reward_range",
    "return_range",
    "rewards",
    "markov",
    "stationary",
    "minimize",
    "tolerance",
    "targets",
    "baseline",
    "std_bound",
    "policies",
)
TARGET_TASK_COUNT = 64
MAX_JOBS_PER_TASK = 16


def sweep(
    env: EnvLike,
    *,
    thresholds: float | Iterable[float],
    deltas: float | Iterable[float] = 0.05,
    methods: Any = DEFAULT_METHOD,
    trials: int = 20,
    horizon: int | None = None,
    max_episodes: int | None = DEFAULT_MAX_EPISODES,
    max_seconds: float | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    rng: Rng = None,
    out: FilePath | None = None,
    progress: bool | None = None,
    **declarations: Any,
) -> "pd.DataFrame":
    """Run `find` `trials` times for each method, threshold and δ. The rows depend on `rng` alone.

    Args:
        env: As in `find`, and so are `horizon`, `max_episodes`, `max_seconds`, `rng` and `progress`.
        thresholds: One or several.
        deltas: One or several.
        methods: One or several of `find`'s methods, or subclasses of `gp.Learner`. On a model, also "bpi-ucrl".
        trials: The runs of each kind.
        executor: Runs the runs. By default they go to local processes.
        workers: The number of those processes. By default one for each core.
        out: A CSV file that receives rows as they finish. A second call runs only the missing ones.
        **declarations: `find`'s `reward_range`, `return_range`, `rewards`, `markov`, `stationary`, `minimize`,
            `tolerance`, `targets`, `baseline`, `std_bound` and `policies`.

    Returns:
        One row for each run. On a model, `value` is the certified policy's, and `right` says if the verdict was.
    """
    import pandas as pd

    if unknown := declarations.keys() - DECLARATIONS:
        raise InputError(f"sweep has no argument {unknown.pop()}. It passes on {', '.join(DECLARATIONS)}.")
    method_list = _list_values(methods, "methods")
    methods_by_name = {get_algorithm_name(method): method for method in method_list}
    if len(methods_by_name) < len(method_list):
        raise InputError("Two methods have the same name. Give each its own `name`.")
    threshold_list = [validate_finite(each, "threshold") for each in _list_values(thresholds, "thresholds")]
    axes = methods_by_name, threshold_list, list(map(validate_delta, _list_values(deltas, "deltas")))
    trial_count = validate_integer(trials, "trials")
    run_count = math.prod(map(len, axes)) * trial_count
    limits.require_at_most(run_count, limits.MAX_SWEEP_RUNS, "The number of runs", "Split the sweep.")
    jobs = [SweepJob(*values) for values in itertools.product(*axes, range(trial_count))]

    resolved = resolve_environment(env, horizon)
    declarations["targets"] = validate_targets(declarations.get("targets"))
    is_judged = all(declarations.get(name) in (None, ()) for name in ("targets", "baseline", "policies"))
    plan = SweepPlan(
        env=resolved if isinstance(resolved, MDP) else PickledObject(resolved, include_registry=True),
        methods=methods_by_name,
        horizon=horizon,
        declarations=declarations,
        max_episodes=max_episodes,
        max_seconds=max_seconds,
        optimal_value=resolved.optimal_value(declarations.get("minimize", False))
        if isinstance(resolved, MDP) and is_judged
        else None,
    )
    run_settings = [describe_run(plan, job) for job in jobs[::trial_count]]
    compute_digest = partial(compute_sweep_digest, run_settings, max_episodes, max_seconds)
    file = SweepFile(out, compute_digest, draw_seed(rng), is_seed_given=rng is not None)
    if file.version == 1:  # It assumed Markov states.
        plan = plan._replace(seed_scheme=1, declarations=declarations | {"markov": True})
    missing_jobs = [job for job in jobs if job not in file.rows]
    bar = create_progress_bar(progress, total=len(jobs), initial=len(jobs) - len(missing_jobs), unit="run")
    with closing(bar), handle_interrupts():
        for rows in _iterate_finished_rows(plan, missing_jobs, file.seed, executor, workers):
            file.add_rows(rows)
            bar.update(len(rows))
    file.sort_rows(jobs)
    frame = pd.DataFrame([file.rows[job] for job in jobs]).astype({"right": "boolean", "value": float})
    return frame.drop(columns=["value", "right"] if plan.optimal_value is None else [])


def _list_values(values: Any, name: str) -> list[Any]:
    listed = list(dict.fromkeys(values)) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(f"{name} is empty. Pass at least one.")
    return listed


def _iterate_finished_rows(
    plan: SweepPlan, jobs: list[SweepJob], seed: int, executor: Executor | None, workers: int | None
) -> Iterator[list[SweepRow]]:
    pickled_plan = PickledObject(plan)
    if executor is None:
        executor = LocalProcessExecutor(workers)
        if min(executor.worker_count, len(jobs)) <= 1:
            yield from (run_jobs(get_process_id(), pickled_plan, [job], seed) for job in jobs)
            return
    batch_size = min(MAX_JOBS_PER_TASK, 1 + len(jobs) // TARGET_TASK_COUNT)
    tasks = [
        RetryingTask(executor, run_jobs, get_process_id(), pickled_plan, jobs[start : start + batch_size], seed)
        for start in range(0, len(jobs), batch_size)
    ]
    try:
        yield from iterate_results(tasks)
    finally:
        cancellations = [task.future.cancel() for task in tasks if not task.future.done()]
        if cancellations and isinstance(executor, LocalProcessExecutor):
            executor.shutdown(cancel_futures=True)
