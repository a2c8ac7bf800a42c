"""Options that several commands share. Nothing here imports numba or pandas, so `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import goodpolicy as gp
from goodpolicy.cli.references import parse_target

_TARGET, _RUN, _PARALLEL = "Target and declarations", "Run", "Parallel"
_ENVIRONMENT, _CHECKPOINTS = "Environment", "Stable-Baselines3"
OptionalRange = tuple[float, float] | None

Env = Annotated[str, Argument(help="single-chain, double-chain, a Gymnasium id, module:name, or a model file.")]
Threshold = Annotated[
    float | None,
    Option(help="Target for the expected sum of rewards, or margin over --baseline.", rich_help_panel=_TARGET),
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        help="A further target, as in 'Probability(is_safe, at_least=0.9)'. Repeatable.",
        rich_help_panel=_TARGET,
    ),
]
Baseline = Annotated[
    str | None,
    Option(
        help="The policy to beat: a .zip checkpoint, a result of find or module:name. For a file, its column.",
        rich_help_panel=_TARGET,
    ),
]
StdBound = Annotated[
    float | None,
    Option(help="A bound on the return's standard deviation, in place of a range.", rich_help_panel=_TARGET),
]
Delta = Annotated[float, Option(help="Maximum probability of a wrong verdict.", rich_help_panel=_TARGET)]
Horizon = Annotated[int | None, Option(help="Steps in an episode. By default the time limit.", rich_help_panel=_TARGET)]
RewardRange = Annotated[
    OptionalRange, Option(metavar="LOW HIGH", help="Bounds on one reward.", rich_help_panel=_TARGET)
]
ReturnRange = Annotated[
    OptionalRange, Option(metavar="LOW HIGH", help="Bounds on an episode's sum.", rich_help_panel=_TARGET)
]
Markov = Annotated[
    bool,
    Option(
        "--markov", help='Each state holds all that the future depends on. "None" needs it.', rich_help_panel=_TARGET
    ),
]
Stationary = Annotated[
    bool, Option("--stationary", help="Markov, and the dynamics do not depend on the step.", rich_help_panel=_TARGET)
]
Minimize = Annotated[
    bool, Option("--minimize", help="Rewards are costs, and the threshold a limit.", rich_help_panel=_TARGET)
]
Tolerance = Annotated[
    float,
    Option(help="Let none or misses mean that the threshold is not exceeded by this much.", rich_help_panel=_TARGET),
]

EnvOptions = Annotated[
    list[str] | None,
    Option(
        "--env-option",
        metavar="NAME=VALUE",
        help="An argument of the environment. Repeatable.",
        rich_help_panel=_ENVIRONMENT,
    ),
]
Wrappers = Annotated[
    list[str] | None,
    Option(
        "--wrapper",
        metavar="MODULE:NAME",
        help="Wraps the environment. Repeatable, innermost first.",
        rich_help_panel=_ENVIRONMENT,
    ),
]
Copies = Annotated[
    int | None,
    Option(min=1, help="Run so many copies in a DummyVecEnv, with batched predictions.", rich_help_panel=_CHECKPOINTS),
]
VecNormalize = Annotated[
    list[Path] | None,
    Option(
        help="The VecNormalize statistics of the checkpoint, or none. For several: once, or once for each.",
        rich_help_panel=_CHECKPOINTS,
    ),
]
BaselineVecNormalize = Annotated[
    Path | None, Option(help="The VecNormalize statistics of --baseline, or none.", rich_help_panel=_CHECKPOINTS)
]
Deterministic = Annotated[
    bool | None,
    Option(
        "--deterministic/--stochastic",
        help="Whether predict takes its best action, as by default, or samples one.",
        rich_help_panel=_CHECKPOINTS,
    ),
]

MaxEpisodes = Annotated[int, Option(help="Stop undecided after so many.", rich_help_panel=_RUN)]
MaxSeconds = Annotated[float | None, Option(help="Stop undecided after so long.", rich_help_panel=_RUN)]
Seed = Annotated[int | None, Option(help="The same seed gives the same run.", rich_help_panel=_RUN)]
Resume = Annotated[Path | None, Option(help="An undecided result to continue from.", rich_help_panel=_RUN)]
Progress = Annotated[bool | None, Option(help="Show progress. By default, on a terminal.", rich_help_panel=_RUN)]
Logs = Annotated[Path | None, Option(help="Old episodes, as a guide and never as evidence.", rich_help_panel=_RUN)]

Workers = Annotated[int | None, Option(help="Local processes to use.", rich_help_panel=_PARALLEL)]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler on a trusted network.", rich_help_panel=_PARALLEL)
]
Parallel = Annotated[
    int | None, Option(help="Concurrent episodes. By default one for each worker.", rich_help_panel=_PARALLEL)
]

Out = Annotated[Path | None, Option(help="Save the result as JSON.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def to_library_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Convert a command's options, omitting those that are unset or that the command handles itself."""
    command_options = (
        "out",
        "json",
        "workers",
        "scheduler",
        "env_options",
        "wrappers",
        "copies",
        "vec_normalize",
        "baseline_vec_normalize",
    )
    arguments = {
        "rng" if name == "seed" else name: value
        for name, value in values.items()
        if name not in command_options and value is not None
    }
    if "targets" in arguments:
        arguments["targets"] = list(map(parse_target, arguments["targets"]))
    if "resume" in arguments:
        arguments["resume"] = gp.load(arguments["resume"])
    return arguments
