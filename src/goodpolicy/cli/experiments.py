"""`goodpolicy sweep` and `goodpolicy reproduce`."""

import sys
from contextlib import redirect_stdout
from json import dumps
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import goodpolicy as gp
from goodpolicy.cli import options
from goodpolicy.cli.references import load_policy
from goodpolicy.io.text_table import format_table


def run_sweep_command(
    env: options.Env,
    thresholds: Annotated[list[float], Option("--threshold", help="Repeat it for several.")],
    deltas: Annotated[list[float] | None, Option("--delta", help="Repeat it for several.", show_default="0.05")] = None,
    methods: Annotated[
        list[str] | None, Option("--method", help="betting, bee-gpi or bpi-ucrl.", show_default="betting")
    ] = None,
    trials: Annotated[int, Option(help="Runs of each kind.")] = 20,
    horizon: options.Horizon = None,
    reward_range: options.RewardRange = None,
    return_range: options.ReturnRange = None,
    targets: options.Targets = None,
    baseline: options.Baseline = None,
    std_bound: options.StdBound = None,
    markov: options.Markov = False,
    stationary: options.Stationary = False,
    minimize: options.Minimize = False,
    tolerance: options.Tolerance = 0.0,
    max_episodes: options.MaxEpisodes = 1_000_000,
    max_seconds: options.MaxSeconds = None,
    seed: options.Seed = None,
    progress: options.Progress = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, Option(help="A CSV file. A second run does only the missing rows.")] = None,
    json: options.Json = False,
) -> None:
    """Run find many times, on all cores, and compare the episodes."""
    arguments = options.to_library_arguments(locals())
    from goodpolicy.rollouts.workers import open_executor

    if baseline is not None:
        arguments["baseline"] = load_policy(baseline)
    with open_executor(workers, scheduler) as (executor, _), redirect_stdout(sys.stderr):
        runs = gp.sweep(**arguments, executor=executor, out=out)
    if json:
        typer.echo(dumps({"runs": runs.astype(object).where(runs.notna(), None).to_dict("records")}))
        return
    counts = {verdict: runs["verdict"] == verdict for verdict in ("found", "none", "undecided")}
    if "right" in runs:
        counts["wrong"] = ~runs["right"].fillna(True)
    groups = runs.assign(**counts).groupby(["method", "threshold", "delta"], sort=False)
    summary = (
        groups[list(counts)]
        .sum()
        .assign(episodes=groups["episodes"].mean().round(1), error=groups["episodes"].sem().round(1))
    )
    table = summary.reset_index()
    typer.echo(format_table(list(table.columns), table.itertuples(index=False)))


def run_reproduce_command(
    name: Annotated[str, Argument(help="figure1, confidence, gap or hard.")],
    out: Annotated[Path, Option(help="The directory for the figure and its data.")] = Path("figures"),
    trials: Annotated[int | None, Option(help="Runs for each point. By default 20, or 10 for gap and hard.")] = None,
    seed: options.Seed = 0,
    progress: options.Progress = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Redo the figure of Li and Cheung's paper, or test one of its theorems."""
    from goodpolicy.cli.reproduce import reproduce
    from goodpolicy.rollouts.workers import open_executor

    with open_executor(workers, scheduler) as (executor, _):
        for path in reproduce(name, out, trials, rng=seed, progress=progress, executor=executor):
            typer.echo(f"Wrote {path}")
