"""The `goodpolicy` command."""

import warnings
from typing import Annotated

import typer

import goodpolicy as gp
from goodpolicy.cli import experiments, report, runs, study
from goodpolicy.cli.output import wrap_command

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
app.command("find")(wrap_command(runs.run_find_command))
app.command("check")(wrap_command(runs.run_check_command))
app.command("choose")(wrap_command(runs.run_choose_command))
app.command("report")(wrap_command(report.run_report_command))
app.command("sweep")(wrap_command(experiments.run_sweep_command))
app.command("reproduce")(wrap_command(experiments.run_reproduce_command))
app.add_typer(study.app, name="study")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"goodpolicy {gp.__version__}")
        raise typer.Exit


@app.callback()
def show_overview(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Find a policy that reaches a target, or show that none does, in few episodes.

    Exit status: 0 found or meets, 3 none or misses, 4 undecided, 2 bad input.
    """
    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)


def main() -> None:
    app(prog_name="goodpolicy")
