"""The public result classes: the fields, with methods to print, save and plot them."""

import textwrap
from typing import TYPE_CHECKING, Any

from goodpolicy.io.text_table import format_table
from goodpolicy.io.writing import FilePath
from goodpolicy.results.fields import CheckFields, ChooseFields, FindFields, ResultFields
from goodpolicy.results.file import read_result, write_result
from goodpolicy.results.study_summary import list_study_notes, list_study_tables
from goodpolicy.results.summary import LINE_WIDTH, format_summary
from goodpolicy.results.target_summary import format_randomization_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ResultFields):
    """The outcome of a run. Print it for a statement of what was shown, and of what that assumes."""

    def save(self, path: FilePath) -> None:
        """Write versioned JSON to `path`, for `gp.load`. Only an earlier result of the same kind is replaced."""
        write_result(self, path)

    def plot(self) -> "Figure":
        """Plot the bounds and the threshold against episodes, and the policy if it is a table."""
        from goodpolicy.results.plots import plot_result  # Matplotlib is slow to import.

        return plot_result(self)

    def write_report(self, path: FilePath) -> None:
        """Write one self-contained HTML file to `path`. Only an earlier report is replaced."""
        from goodpolicy.results.report import write_report  # Matplotlib is slow to import.

        write_report(self, path)

    def __repr__(self) -> str:
        notes = filter(None, [format_randomization_note(self), *list_study_notes(self)])
        tables = (f"\n{title}\n{format_table(header, rows)}" for title, header, rows in list_study_tables(self))
        return "\n".join([format_summary(self), *(textwrap.fill(note, LINE_WIDTH) for note in notes), *tables])


class FindResult(FindFields, Result):
    """From `find` and `Study.result`."""


class ChooseResult(ChooseFields, FindResult):
    """From `choose`."""


class CheckResult(CheckFields, Result):
    """From `check` and `check_returns`."""


def load(path: FilePath) -> Any:
    """Read the `FindResult`, `ChooseResult` or `CheckResult` that `save` wrote to `path`, in any earlier release."""
    kind, fields = read_result(path)
    return {"find": FindResult, "choose": ChooseResult, "check": CheckResult}[kind](**fields)
