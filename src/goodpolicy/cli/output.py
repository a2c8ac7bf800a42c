"""The output and the exit statuses of commands."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec

import typer

from goodpolicy.errors import Error, InputError

if TYPE_CHECKING:
    from goodpolicy.results.result import Result

P = ParamSpec("P")
EXIT_STATUSES = {"found": 0, "meets": 0, "none": 3, "misses": 3, "undecided": 4}
BAD_INPUT = 2
_INPUT_OPTIONS = (
    "env",
    "policy",
    "initial_policy",
    "baseline",
    "logs",
    "storage",
)  # `resume` is absent, because its file may be updated in place.
_UNPRINTED_FIELDS = ("checkpoint", "returns", "format")


def wrap_command(command: Callable[P, None]) -> Callable[P, None]:
    """Add the behaviour that all commands share.

    Args:
        command: A Typer command.

    Returns:
        A command that rejects an `--out` that is also an input, and prints a `goodpolicy.Error` without a traceback.
    """

    @functools.wraps(command)
    def run_command(*arguments: P.args, **options: P.kwargs) -> None:
        from goodpolicy.runs.progress import announce_compilation

        values = (item for value in options.values() for item in (value if isinstance(value, list) else [value]))
        if any(":" in value for value in values if isinstance(value, str)):
            sys.path.append("")  # Lets module:name import a module from the working directory.
        try:
            _reject_input_as_output(options)
            with announce_compilation(True):
                command(*arguments, **options)
        except Error as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(BAD_INPUT) from None

    return run_command


def _reject_input_as_output(options: Mapping[str, Any]) -> None:
    if (output_path := options.get("out")) is None:
        return
    for name in _INPUT_OPTIONS:
        value = options.get(name)
        # A string may be an environment id. A Path may be a study that the command will create.
        is_file = isinstance(value, Path) or (isinstance(value, str) and os.path.lexists(value))
        if is_file and os.path.realpath(options[name]) == os.path.realpath(output_path):
            raise InputError(
                f"--out {output_path} is also an input of this command, and is never overwritten. "
                "Choose another output path."
            )


def run_and_report(
    run: Callable[[], "Result"], kind: str, output_path: Path | None, as_json: bool, references: Sequence[str] = ()
) -> NoReturn:
    """Run, print the result, save it, and exit. The partial result of a failed run is also saved.

    Args:
        run: Computes the result.
        kind: The kind of that result, "find", "check" or "choose". Only a result of this kind is replaced.
        output_path: Where to save the result, if anywhere. It is validated before `run` is called.
        as_json: Whether to print JSON instead of a summary.
        references: The policies of "choose", as given on the command line.
    """
    from goodpolicy.io.writing import get_result_output_kind, require_replaceable

    if output_path is not None:
        require_replaceable(output_path, get_result_output_kind(kind))
    try:
        with redirect_stdout(sys.stderr):  # Keeps an environment's output out of the report.
            result = run()
    except Error as error:
        if error.result is not None:
            typer.echo(error.result, err=True)
            if output_path is not None:
                error.result.save(output_path)
        raise
    try:
        index = getattr(result, "index", None)
        chosen = None if index is None else references[index]
        print_result(result, as_json, **({"chosen": chosen} if kind == "choose" else {}))
        if chosen is not None and not as_json:
            typer.echo(f"Chosen: {chosen}")
    finally:  # The terminal or the pipe may be closed.
        if output_path is not None:
            result.save(output_path)
    raise typer.Exit(EXIT_STATUSES[result.verdict])


def print_result(result: "Result", as_json: bool, **extra_fields: Any) -> None:
    """Print a result on standard output.

    Args:
        result: The result.
        as_json: Whether to print one JSON object instead of a summary.
        **extra_fields: Added to the JSON object.
    """
    from goodpolicy.results.file import encode_result
    from goodpolicy.serialization import json_codec

    if as_json:
        fields = {name: value for name, value in encode_result(result).items() if name not in _UNPRINTED_FIELDS}
        typer.echo(json_codec.dumps(fields | extra_fields))
    else:
        typer.echo(result)
