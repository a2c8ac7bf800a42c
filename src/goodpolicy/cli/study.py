"""`goodpolicy study`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import goodpolicy as gp
from goodpolicy.cli import options
from goodpolicy.cli.output import EXIT_STATUSES, print_result, wrap_command
from goodpolicy.cli.study_options import load_code, parse_allow_rules, parse_covariates
from goodpolicy.cli.study_output import (
    format_counts,
    format_ids,
    print_status_notes,
    print_trials,
    print_withdrawal,
    select_trials,
)

app = typer.Typer(
    no_args_is_help=True, help="Search with episodes that happen elsewhere: new, then ask and tell until a verdict."
)
File = Annotated[Path, Argument(help="The study's file.")]
Policies = Annotated[str | None, Option(metavar="MODULE:NAME", help="The study's rule, if it has one.")]
Baseline = Annotated[str | None, Option(metavar="MODULE:NAME", help="The study's baseline, if it is a function.")]
Worksheet = Annotated[Path | None, Option(help="A new xlsx or CSV file to fill in, which tell reads back.")]
Episodes = Annotated[Path | None, Argument(help="CSV or xlsx, with one row a step: trial, state, action, reward.")]
TrialOption = Annotated[int | None, Option(help="Without a file: the trial's number,")]
States = Annotated[str | None, Option(help="its named states, one more than actions,")]
Actions = Annotated[str | None, Option(help="its actions,")]
Rewards = Annotated[str | None, Option(help="and its rewards, all with commas between.")]
Terminated = Annotated[bool, Option("--terminated", help="The episode ended by itself.")]
Metrics = Annotated[
    list[str] | None, Option(metavar="NAME=VALUES", help="A target's metric, with one value a step. Repeatable.")
]
TrialId = Annotated[int, Argument(metavar="TRIAL_NUMBER", help="The trial's number, not the subject's id.")]


@app.command(name="new")
@wrap_command
def create_study(
    path: File,
    actions: Annotated[str, Option(help="Names, with commas between.")],
    horizon: Annotated[int, Option(help="Steps in an episode.")],
    states: Annotated[str | None, Option(help="Names, with commas between.")] = None,
    covariate: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUES", help="In place of --states: age=18..85, or sex=female,male. Repeatable."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            help="The standard of care: one of the actions, a name for usual care, a result of find, or module:name."
        ),
    ] = None,
    policies: Annotated[str | None, Option(metavar="MODULE:NAME", help="A ParametricPolicy or a DecisionTree.")] = None,
    max_leaves: Annotated[int | None, Option(help="Protocols are decision trees with at most so many leaves.")] = None,
    max_protocols: Annotated[int | None, Option(help="The most protocols that subjects may get.")] = None,
    staged: Annotated[bool, Option(help="Change protocols in stages, not for each subject.")] = True,
    subject_id: Annotated[
        str | None, Option(help='The heading of the subjects\' id column, if it is not like "subject" or "patient id".')
    ] = None,
    threshold: options.Threshold = None,
    targets: options.Targets = None,
    std_bound: options.StdBound = None,
    allow: Annotated[
        list[str] | None, Option(metavar="STATE:ACTIONS", help="Only these actions in this state. Repeatable.")
    ] = None,
    delta: options.Delta = 0.05,
    reward_range: options.RewardRange = None,
    return_range: options.ReturnRange = None,
    markov: options.Markov = False,
    stationary: options.Stationary = False,
    minimize: options.Minimize = False,
    tolerance: options.Tolerance = 0.0,
    seed: options.Seed = None,
    logs: options.Logs = None,
) -> None:
    """Create a study. Its threshold, delta and ranges cannot change later."""
    arguments: dict[str, Any] = options.to_library_arguments(locals())
    from goodpolicy.io.names import split_list

    if (states is None) == (not arguments.pop("covariate", None)):
        raise gp.InputError("Give either --states, or one --covariate for each column of the state.")
    arguments["states"] = parse_covariates(covariate or []) if states is None else split_list(states)
    arguments["actions"] = split_list(actions)
    if rules := arguments.pop("allow", None):
        arguments["actions"] = parse_allow_rules(arguments["states"], arguments["actions"], rules)
    arguments |= load_code(policies, baseline)
    if arguments.pop("max_leaves", None) is not None:
        if policies is not None:
            raise gp.InputError("Give either --policies or --max-leaves.")
        arguments["policies"] = gp.DecisionTree(max_leaves or 0)
    with gp.Study.create(**arguments) as study:
        if isinstance(arguments["baseline"], str) and study.verdict == "undecided":
            typer.echo(f"The baseline {baseline!r}:\n{study.describe_protocol(arguments['baseline'])}")
        if study.verdict != "undecided":
            typer.echo(
                f"Created {path}, but it takes no subjects. Check the threshold and the ranges.\n{study.result()}"
            )
            return
    command = ["goodpolicy", "study", "ask", str(path), "subjects.xlsx", "--out", "visits.xlsx"]
    for name, reference in ("policies", policies), ("baseline", baseline):
        command += [f"--{name}", reference] if reference and ":" in reference else []
    typer.echo(f"Created {path}. List the enrolled subjects in a file, then run: {shlex.join(command)}")


@app.command(name="ask")
@wrap_command
def ask_trials(
    path: File,
    subjects: Annotated[
        Path | None, Argument(help="CSV or xlsx, with one row a subject: the first state, and columns of your own.")
    ] = None,
    count: Annotated[int | None, Option("--count", "-n", help="Without subjects: the trials to start.")] = None,
    out: Worksheet = None,
    policies: Policies = None,
    baseline: Baseline = None,
    json: options.Json = False,
) -> None:
    """Start trials, and show the policy to follow in each. Enrol the subjects first."""
    from goodpolicy.io.worksheets import require_new_worksheet

    if subjects is not None and count is not None:
        raise gp.InputError("Give either a file of subjects or --count.")
    if out is not None:
        require_new_worksheet(out)
    with gp.Study.open(path, **load_code(policies, baseline)) as study:
        trials = study.ask(1 if count is None else count) if subjects is None else study.ask(subjects=subjects)
        print_trials(study, trials, json)
        try:
            if out is not None:
                study.write_worksheet(out, trials)
        except gp.Error as error:
            raise type(error)(f"{error} The trials were started, so do not ask again. Run show with --out.") from None


@app.command(name="show")
@wrap_command
def show_trials(path: File, out: Worksheet = None, json: options.Json = False) -> None:
    """Show the policies of the open trials again."""
    with gp.Study.open(path) as study:
        print_trials(study, study.open_trials(), json)
        if out is not None:
            study.write_worksheet(out)


@app.command(name="tell")
@wrap_command
def tell_trials(
    path: File,
    file: Episodes = None,
    trial: TrialOption = None,
    states: States = None,
    actions: Actions = None,
    rewards: Rewards = None,
    terminated: Terminated = False,
    metric: Metrics = None,
    policies: Policies = None,
    baseline: Baseline = None,
) -> None:
    """Record how trials went. Telling the same again changes nothing, and new notes are added."""
    with gp.Study.open(path, **load_code(policies, baseline)) as study:
        earlier_stage = study.get_stage()
        episode = _parse_episode(study, file, trial, states, actions, rewards, terminated, metric)
        status_counts = study.tell_file(file) if episode is None else Counter([study.tell(*episode)])
        typer.echo(f"Told: {format_counts(status_counts)}. Verdict: {study.verdict}.")
        if (stage := study.get_stage()) and earlier_stage and stage.number > earlier_stage.number:
            typer.echo(f"Stage {stage.number} is planned. Review it before you ask: goodpolicy study status {path}")
        if status_counts["overridden"]:
            typer.echo(
                "An overridden trial did not follow its policy, so it counts as the worst case. If that is a typing "
                f"error, amend it. Overridden so far: {format_ids(select_trials(study.get_statuses(), 'overridden'))}"
            )
    print_status_notes(status_counts)


@app.command(name="amend")
@wrap_command
def amend_trials(
    path: File,
    reason: Annotated[str, Option(help="Why. It is kept with both versions.")],
    file: Episodes = None,
    trial: Annotated[
        list[int] | None, Option(help="The trial's number. With a file, only these trials are amended. Repeatable.")
    ] = None,
    states: States = None,
    actions: Actions = None,
    rewards: Rewards = None,
    terminated: Terminated = False,
    metric: Metrics = None,
    policies: Policies = None,
    baseline: Baseline = None,
) -> None:
    """Correct trials that were told or abandoned, and recompute the evidence. That may withdraw a verdict."""
    from goodpolicy.results.study_summary import format_trial_version

    with gp.Study.open(path, **load_code(policies, baseline)) as study:
        earlier_verdict = study.verdict
        single_trial = trial[0] if file is None and trial is not None and len(trial) == 1 else None
        if episode := _parse_episode(study, file, single_trial, states, actions, rewards, terminated, metric):
            status_counts = Counter([study.amend(*episode, reason=reason)])
        else:
            status_counts = study.amend_file(file, reason=reason, trials=trial or None)
        typer.echo(f"Trials: {format_counts(status_counts)}. Verdict: {study.verdict}.")
        if status_counts["amended"]:
            for each in study.result().settings["study"]["amendments"][-status_counts["amended"] :]:
                before, after = map(format_trial_version, (each["before"], each["after"]))
                change = (
                    f"has other cells, and is still {after}" if before == after else f"was {before}. It is now {after}"
                )
                typer.echo(f"Trial {each['trial']} {change}.")
        print_status_notes(status_counts)
        print_withdrawal(earlier_verdict, study.verdict)


@app.command(name="abandon")
@wrap_command
def abandon_trial(
    path: File,
    trial: TrialId,
    reason: Annotated[str | None, Option(help="Why. It is exported. A trial that was told needs one.")] = None,
    policies: Policies = None,
    baseline: Baseline = None,
) -> None:
    """Give up on a trial. It counts as the worst case."""
    with gp.Study.open(path, **load_code(policies, baseline)) as study:
        earlier_verdict = study.verdict
        study.abandon(trial, reason=reason)
        typer.echo(f"Abandoned trial {trial}.")
        print_withdrawal(earlier_verdict, study.verdict)


@app.command(name="logs")
@wrap_command
def add_logs(
    path: File,
    file: Annotated[Path, Argument(help="CSV or xlsx, with one row a step.")],
    policies: Policies = None,
    baseline: Baseline = None,
) -> None:
    """Add old episodes. They guide the search, and never count as evidence."""
    with gp.Study.open(path, **load_code(policies, baseline)) as study:
        added_count = study.add_logs(file)
    typer.echo(f"Added {added_count:,} logged episodes." if added_count else "These logs were added before.")


@app.command(name="declare")
@wrap_command
def declare_markov(path: File, markov: options.Markov = False) -> None:
    """Add the declaration of Markov states, permanently. It costs no trial."""
    if not markov:
        raise gp.InputError("Pass --markov, the one declaration that a study can add.")
    with gp.Study.open(path) as study:
        study.declare_markov()
        typer.echo(f"Declared Markov states. Verdict: {study.verdict}.")


@app.command(name="status")
@wrap_command
def show_status(path: File, json: options.Json = False) -> None:
    """Show the verdict, the outcomes so far, the open trials, and the protocols of the next subjects."""
    from goodpolicy.results.policy_text import format_policy

    with gp.Study.open(path) as study:
        result = study.result()
        blocking_trials = study.holding_up()
        statuses = study.get_statuses()
        stage = study.get_stage()
        arms = [
            {"protocol": name, "probability": probability, "rule": study.describe_protocol(name)}
            for name, (_, probability) in (stage.arms if stage else {}).items()
        ]
    stage_record = stage and stage._asdict() | {"arms": arms}
    print_result(
        result, json, open_trials=select_trials(statuses, "open"), holding_up=blocking_trials, stage=stage_record
    )
    if not json:
        sections = {
            f"{each.title()} trial ids": select_trials(statuses, each) for each in ("overridden", "lost", "open")
        }
        sections |= {f'Holding up "{verdict}"': ids for verdict, ids in blocking_trials.items()}
        for title, ids in sections.items():
            if ids:
                typer.echo(f"{title}: {format_ids(ids)}")
        if isinstance(result.policy, gp.Policy):
            typer.echo(format_policy(result.policy))
        if stage is not None:
            progress = f"{stage.trial_count} trials started" if stage.trial_count else "not started"
            typer.echo(f"\nStage {stage.number}, {progress}, lasts until {stage.size} of its trials are told.")
            for arm in arms:
                typer.echo(f"\n{arm['protocol']}, for {arm['probability']:.0%} of subjects:\n{arm['rule']}")
    raise typer.Exit(EXIT_STATUSES[result.verdict])


@app.command(name="export")
@wrap_command
def export_study(path: File, file: Annotated[Path, Argument(help="The .xlsx or .csv file to write.")]) -> None:
    """Write every trial, the certified policy and the settings."""
    with gp.Study.open(path) as study:
        for output_path in study.export(file):
            typer.echo(f"Wrote {output_path}")


def _parse_episode(
    study: "gp.Study",
    file: Path | None,
    trial: int | None,
    states: str | None,
    actions: str | None,
    rewards: str | None,
    terminated: bool,
    metrics: list[str] | None,
) -> tuple[Any, ...] | None:
    """Return the arguments of `Study.tell`, or `None` if the episodes are in `file`."""
    from goodpolicy.io.names import parse_names, split_list

    if file is not None and (trial, states, actions, rewards) == (None,) * 4:
        return None
    if file is not None or trial is None or not (states and actions and rewards):
        raise gp.InputError("Give either a file, or all of --trial, --states, --actions and --rewards.")
    if not isinstance(problem := study.problem, gp.TabularProblem):
        raise gp.InputError("This study's states are not names. Give a file, such as the one from ask --out.")
    values = {name: split_list(texts) for name, _, texts in (each.rpartition("=") for each in metrics or ())}
    names = parse_names(problem.states, split_list(states)), parse_names(problem.actions, split_list(actions))
    return trial, *names, split_list(rewards), terminated, values
