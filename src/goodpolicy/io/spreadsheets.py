"""Writes tables to CSV or xlsx, so that no cell changes when it is read back."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from goodpolicy.core import limits
from goodpolicy.errors import InputError
from goodpolicy.io.writing import OutputKind, atomic_write, require_replaceable

Rows = Iterable[Sequence[Any]]  # The header is the first row.
MAX_CELL_LENGTH = 32_767  # In xlsx, in UTF-16 code units.
_MIN_ROUNDED_INTEGER = 10**15  # A spreadsheet keeps 15 digits.
_CONVERTED_TEXT = re.compile(r"\s*([-=+@'#]|[\d.,]+[\d.,:/%e+\- ]*$|(true|false)$)|[\t\r]", re.IGNORECASE)


def validate_table_suffix(path: Path) -> bool:
    """Return whether `path` names an xlsx file, as opposed to a CSV file."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"{path} must end in .csv or .xlsx.")
    return path.suffix.lower() == ".xlsx"


def write_csv_files(files: Mapping[Path, tuple[OutputKind, Rows]], max_mode: int) -> None:
    """Write several CSV files. None is replaced until all are written.

    Args:
        files: The output kind and the rows of each path.
        max_mode: The permission bits that a new file may have.
    """
    for path, (kind, _) in files.items():
        require_replaceable(path, kind)
    with ExitStack() as drafts:
        for path, (kind, rows) in files.items():
            draft = drafts.enter_context(atomic_write(path, kind, max_mode))
            with draft.open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file).writerows(map(escape_text, row) for row in rows)


def escape_text(cell: Any) -> Any:
    """Return `cell`, with a leading apostrophe if it is text that a spreadsheet would convert or evaluate."""
    return f"'{cell}" if isinstance(cell, str) and _CONVERTED_TEXT.match(cell) else cell


def write_workbook(path: Path, kind: OutputKind, tables: Mapping[str, Rows], max_mode: int) -> None:
    """Write an xlsx file. Strings, and integers that a spreadsheet would round, become text cells.

    Args:
        path: The output path.
        kind: The kind of file that may be replaced.
        tables: The rows of each worksheet, by its name.
        max_mode: The permission bits that a new file may have.
    """
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with atomic_write(path, kind, max_mode) as draft, ExitStack() as temporary_files:
        workbook = Workbook(draft, {"constant_memory": True, "tmpdir": draft.parent})
        for name, rows in tables.items():
            worksheet = workbook.add_worksheet(name)
            temporary_files.callback(worksheet.row_data_fh.close)  # Windows cannot delete an open file.
            _write_worksheet(worksheet, rows)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _write_worksheet(worksheet: Any, rows: Rows) -> None:
    remedy = "Export to CSV."
    worksheet.freeze_panes(1, 0)
    for row_index, row in enumerate(rows):
        limits.require_at_most(row_index + 1, worksheet.xls_rowmax, f"A row number in {worksheet.name}", remedy)
        limits.require_at_most(len(row), worksheet.xls_colmax, f"The column count of {worksheet.name}", remedy)
        for column_index, cell in enumerate(row):
            if not (isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= _MIN_ROUNDED_INTEGER)):
                worksheet.write(row_index, column_index, cell)
            elif worksheet.write_string(row_index, column_index, str(cell)):  # Nonzero if it was truncated.
                raise InputError(
                    f"Row {row_index + 1} of {worksheet.name} has a cell that exceeds the xlsx limit of "
                    f"{MAX_CELL_LENGTH:,} characters. {remedy}"
                )
