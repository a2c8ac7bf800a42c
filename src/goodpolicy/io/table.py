"""The table reader: named columns, with errors that name the row and the column."""

import copy
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.io.headings import MONITOR_HEADINGS, normalize_heading
from goodpolicy.io.numbers import (
    PERCENT_SCALE,
    UnusableCell,
    infer_decimal_marks,
    is_blank,
    is_numeric,
    is_percentage,
    parse_number,
)
from goodpolicy.io.sheets import Row, Sheet, convert_frame, count_columns, read_sheet
from goodpolicy.kernels.jit import Floats

ColumnAliases = Mapping[str, Sequence[str]]  # The alternative headings of each column.
MAX_EXACT_INTEGER = 2**53  # Above this, a float may be a rounded integer.
FLAG_VALUES = dict.fromkeys(("1", "true", "yes", "y", "t", "x", "wahr", "vrai", "ja"), True)
FLAG_VALUES |= dict.fromkeys(("", "0", "false", "no", "n", "f", "falsch", "faux", "nein"), False)


class Table:
    """Named columns of a CSV file, an xlsx file or a pandas DataFrame.

    Args:
        source: A path or a DataFrame.
        required: The columns that must be present. A single required column is numeric, and needs no header.
        optional: The columns that may be present. An absent column reads as blank.
        remedy: Follows the error for a missing header.
        is_single_column: Overrides whether a single required column is numeric, and needs no header.

    Attributes:
        source_name: The source, for error messages.
        sheet: The table as it was read, with empty rows.
        cells: The data rows, with all columns.
        row_numbers: The row number of each data row, as a spreadsheet counts.
        column_indices: The index in `cells` of each named column that is present.
    """

    def __init__(
        self,
        source: Any,
        required: ColumnAliases,
        optional: ColumnAliases | None = None,
        remedy: str = "",
        is_single_column: bool = True,
    ) -> None:
        self._column_names = {
            normalize_heading(alias): name
            for name, aliases in {**required, **(optional or {})}.items()
            for alias in aliases
        } | {
            normalize_heading(name): name for name in (*required, *(optional or ()))
        }  # A metric may be named as an alias.
        self.source_name = "The table" if hasattr(source, "columns") else str(source)
        self.sheet = self._read_sheet(source, list(required), remedy, is_single_column and len(required) == 1)
        self.column_indices = self._match_columns(self.sheet.header) or dict.fromkeys(required, 0)
        self.cells = self.sheet.cells
        self.row_numbers = self.sheet.row_numbers
        if self.cells.dtype == object:
            self._select_data_rows()
        if not len(self):
            raise InputError(f"{self.source_name} has no rows below its header.")

    def _read_sheet(self, source: Any, required: list[str], remedy: str, single_column: bool) -> Sheet:
        closest_row: Row = []  # The first of those with the most required headings.
        missing_columns = required

        def is_header(row: Row) -> bool:
            nonlocal closest_row, missing_columns
            present = {self._column_names.get(normalize_heading(cell)) for cell in row}
            missing = [name for name in required if name not in present]
            if len(missing) < len(missing_columns) or all(map(is_blank, closest_row)):
                closest_row, missing_columns = row, missing
            return not missing

        if not hasattr(source, "columns"):
            sheet = read_sheet(source, is_header, single_column)
        else:
            sheet = convert_frame(source, include_index=single_column) if is_header(source.columns) else None
        if sheet is not None:
            return sheet
        headings = textwrap.shorten(", ".join(str(cell) for cell in closest_row if not is_blank(cell)), 120)
        if not headings:
            raise InputError(f"{self.source_name} is empty. It needs a header row with {', '.join(required)}.")
        raise InputError(
            f"{self.source_name} has no column {' or '.join(missing_columns)}. Its header row seems to be: {headings}. "
            + (remedy or "Rename a column, or add what is missing.")
        )

    def _match_columns(self, header: Row | None) -> dict[str, int]:
        headings = [normalize_heading(cell) for cell in header or ()]
        column_names = self._column_names
        if "r" in column_names and set(headings) >= MONITOR_HEADINGS:
            column_names = {"r": column_names["r"]}  # The other columns of a Monitor file are extra information.
        indices: dict[str, int] = {}
        for index, heading in enumerate(headings):
            if header and (name := column_names.get(heading)) and indices.setdefault(name, index) != index:
                raise InputError(
                    f"{self.source_name}: both {header[indices[name]]!r} and {header[index]!r} could be the {name}. "
                    "Rename one."
                )
        return indices

    def _select_data_rows(self) -> None:
        """Drop empty rows and repeated headers, and reject rows with extra cells."""
        header = self.sheet.header
        column_count = count_columns(header)
        headings = [str(cell).strip() for cell in (header or ())[:column_count]]
        last_heading = headings[-1] if headings else None
        selected = []
        for index, row in enumerate(self.cells.tolist()):
            if is_blank(row[0]) and all(map(is_blank, row)):
                continue
            if header is None:
                filled_cells = [cell for cell in row if not is_blank(cell)]
                if len(filled_cells) > 1 or re.fullmatch(r"-?\d+,\d+", str(filled_cells[0])):
                    name = next(iter(self.column_indices))
                    raise self.make_error(index, None, f"it may hold two numbers. Add a header with the column {name}")
                self.cells[index] = filled_cells + [""] * (len(row) - 1)
            elif self.sheet.separator == "," and row[column_count].isdigit():
                raise self.make_error(
                    index, None, "it has more cells than the header. Name each column, and quote decimal commas"
                )
            elif str(row[column_count - 1]).strip() == last_heading and headings == [
                str(cell).strip() for cell in row[:column_count]
            ]:
                continue
            selected.append(index)
        self.cells = self.cells[selected]
        self.row_numbers = [self.row_numbers[index] for index in selected]

    def __len__(self) -> int:
        return len(self.row_numbers)

    def select_rows(self, indices: list[int]) -> "Table":
        """Return a table of some data rows, which keep their row numbers."""
        table = copy.copy(self)
        table.cells = self.cells[indices]
        table.row_numbers = [self.row_numbers[index] for index in indices]
        return table

    def find_blank_rows(self, columns: Sequence[str]) -> list[bool]:
        """Return for each data row whether all of `columns` are blank."""
        return [all(map(is_blank, cells)) for cells in zip(*map(self._get_cells, columns), strict=True)]

    def find_other_columns(self) -> dict[str, int]:
        """Return the index in `cells` of each column that has a heading and was not asked for."""
        indices: dict[str, int] = {}
        for index, cell in enumerate(self.sheet.header or ()):
            if index not in self.column_indices.values() and not is_blank(cell):
                heading = str(cell).strip()
                indices[f"{heading} {index + 1}" if heading in indices else heading] = index
        return indices

    def make_error(self, index: int, column: str | None, message: str) -> InputError:
        """Build an error that names a cell.

        Args:
            index: The index of the data row.
            column: The column's name, or `None` for the whole row.
            message: What is wrong, and the remedy.

        Returns:
            The error to raise.
        """
        location = f"row {self.row_numbers[index]}" + (f", column {column}" if column else "")
        return InputError(f"{self.source_name}, {location}: {message.rstrip('.')}.")

    def get_heading(self, column: str) -> str:
        """Return the heading of `column` as the source spells it. Without a header, return the caption."""
        header = self.sheet.header
        return str(header[self.column_indices[column]]).strip() if header else self.sheet.caption

    def _get_cells(self, column: str) -> list[Any]:
        if column not in self.column_indices:
            return [""] * len(self)
        return list(self.cells[:, self.column_indices[column]].tolist())

    def parse_texts(self, column: str) -> list[str]:
        """Return the cells of `column` as stripped text. The float 7.0 becomes "7"."""
        texts = []
        for index, cell in enumerate(self._get_cells(column)):
            if isinstance(cell, UnusableCell):
                raise self.make_error(index, column, cell.reason)
            is_integer = isinstance(cell, float) and cell.is_integer()
            if is_integer and abs(cell) >= MAX_EXACT_INTEGER:
                raise self.make_error(index, column, f"{cell:.0f} may have been rounded. Store the column as text")
            texts.append(str(int(cell) if is_integer else cell).strip())
        return texts

    def parse_numbers(self, column: str, default: float | None = None) -> Floats:
        """Parse a column of finite numbers.

        Args:
            column: The column's name.
            default: The value of a blank cell. If `None`, a blank cell is an error.

        Returns:
            One number for each data row.
        """
        if self.cells.dtype != object and column in self.column_indices:
            return self.cells[:, self.column_indices[column]]
        cells = self._get_cells(column)
        if not self.sheet.may_group_with_points:
            with suppress(TypeError, ValueError, OverflowError):  # Fast path for plain notation.
                if np.isfinite(values := np.array([float(cell) for cell in cells])).all():
                    return values
        decimal_marks = infer_decimal_marks(cells) or infer_decimal_marks(
            filter(is_numeric, self.cells[:, list(self.column_indices.values())].flat)
        )
        if not decimal_marks and not self.sheet.may_group_with_points and not any("," in str(cell) for cell in cells):
            decimal_marks = {"."}
        values = np.empty(len(self))
        for index, cell in enumerate(cells):
            try:
                values[index] = _parse_finite_number(cell, decimal_marks, default)
            except ValueError as error:
                raise self.make_error(index, column, str(error)) from None
        return values

    def parse_rewards(
        self, column: str, declared_range: tuple[float, float] = (-math.inf, math.inf), default: float | None = None
    ) -> Floats:
        """Parse a column of rewards or returns, whose unit the user chooses.

        `95%` is 0.95 if the range lies within [-1, 1], or excludes 95. Otherwise it is ambiguous.

        Args:
            column: The column's name.
            declared_range: The lowest and highest value, in the user's units.
            default: As in `parse_numbers`.

        Returns:
            One number for each data row.
        """
        values = self.parse_numbers(column, default)
        low, high = declared_range
        if self.cells.dtype == object and max(-low, high) > 1:
            for index, cell in enumerate(self._get_cells(column)):
                if is_percentage(cell) and (points := values[index] * PERCENT_SCALE) and low <= points <= high:
                    raise self.make_error(
                        index,
                        column,
                        f"{points:g}% may mean {values[index]:g} or {points:g}, and the range ({low:g}, {high:g}) "
                        "allows either. Write plain numbers in the unit of the threshold, without a percent sign",
                    )
        return values

    def parse_integers(self, column: str) -> list[int]:
        """Return the cells of `column` as non-negative integers."""
        values = self.parse_numbers(column)
        if (is_invalid := (values != values.round()) | (values < 0) | (values > MAX_EXACT_INTEGER)).any():
            index = int(is_invalid.argmax())
            raise self.make_error(index, column, f"{values[index]:g} is not a non-negative integer")
        return [int(value) for value in values]

    def parse_flags(self, column: str) -> list[bool]:
        """Return the cells of `column` as booleans. A blank cell is false."""
        texts = self.parse_texts(column)
        flags = [FLAG_VALUES.get(re.sub(r"[.,]0+$", "", text.lower())) for text in texts]
        if None in flags:
            raise self.make_error(flags.index(None), column, f"{texts[flags.index(None)]!r} is not true or false")
        return [bool(flag) for flag in flags]


def _parse_finite_number(cell: Any, decimal_marks: set[str], default: float | None) -> float:
    if is_blank(cell):
        if default is None:
            raise ValueError("the cell is empty. Fill it in")
        return default
    if not math.isfinite(value := parse_number(cell, decimal_marks)):
        raise ValueError(f"{cell!r} is not a finite number")
    return value
