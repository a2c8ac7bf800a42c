"""`goodpolicy report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import goodpolicy as gp

SQLITE_SIGNATURE = b"SQLite format 3\0"


def run_report_command(
    source: Annotated[Path, Argument(help="A study, or a result that --out saved.")],
    file: Annotated[Path, Argument(help="The HTML file to write.")],
) -> None:
    """Write one HTML file with the claim, its assumptions, the evidence and the policy."""
    from goodpolicy.io.reading import read_bytes

    if read_bytes(source).startswith(SQLITE_SIGNATURE):
        with gp.Study.open(source) as study:
            study.write_report(file)
    else:
        gp.load(source).write_report(file)
    typer.echo(f"Wrote {file}")
