"""The user's own columns in a study: how their headings and cells are compared, and how later cells are merged."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from goodpolicy.io.spreadsheets import escape_text

Columns = dict[str, Any]  # By heading: one cell for all steps, or a list with one for each step. A blank cell is "".
SPREADSHEET_PRECISION = 1e-14  # Relative. Spreadsheets keep 15 digits.
OWN_PREFIX = "own "


def convert_own_cell(cell: Any) -> Any:
    """Return text or a finite number, which JSON can hold. A date becomes ISO 8601."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, int) or (isinstance(cell, float) and np.isfinite(cell)):
        return cell
    text = "" if cell is None else str(cell).strip()
    return text[1:] if escape_text(text[1:]) == text and text else text


def convert_own_columns(columns: Mapping[Any, Any]) -> Columns:
    """Convert each cell. A heading that repeats an earlier one, apart from case and spacing, gets its position."""
    converted: Columns = {}
    for position, (key, value) in enumerate(columns.items(), 1):
        heading = str(key)
        while find_heading(converted, heading) is not None:
            heading = f"{heading} {position}"
        converted[heading] = list(map(convert_own_cell, value)) if isinstance(value, list) else convert_own_cell(value)
    return converted


def fold_heading(heading: str) -> str:
    """Remove case and spacing. A unit stays, since "dose (mg)" and "dose (ml)" are different columns."""
    return re.sub(r"[\s_]", "", heading.casefold())


def find_heading(headings: Iterable[str], heading: str) -> str | None:
    """Return the spelling that `heading` has in `headings`."""
    key = fold_heading(heading)
    return next((each for each in headings if fold_heading(each) == key), None)


def list_distinct_headings(headings: Iterable[str]) -> list[str]:
    """Return the first spelling of each heading."""
    spellings: dict[str, str] = {}
    for heading in dict.fromkeys(headings):
        spellings.setdefault(fold_heading(heading), heading)
    return list(spellings.values())


def get_cell(columns: Mapping[str, Any] | None, heading: str, step: int = 0) -> Any:
    """Return the cell of one step, or "" if there is none."""
    if not columns:
        return ""
    value = columns[heading] if heading in columns else columns.get(find_heading(columns, heading) or "", "")
    return (value[step] if step < len(value) else "") if isinstance(value, list) else value


def count_steps(*column_sets: Mapping[str, Any] | None) -> int:
    """Return the length of the longest list of cells, or 1."""
    values = (value for columns in column_sets for value in (columns or {}).values())
    return max([1, *(len(value) for value in values if isinstance(value, list))])


def is_same_cell(first: Any, second: Any, precision: float = SPREADSHEET_PRECISION) -> bool:
    """A CSV file returns a number or a boolean as text."""
    if isinstance(first, str) and isinstance(second, str):
        return first == second
    texts = [str(cell).casefold().replace(",", ".") for cell in (first, second)]
    try:
        return math.isclose(float(texts[0]), float(texts[1]), rel_tol=precision)
    except ValueError:
        return texts[0] == texts[1]


def merge_columns(earlier: Columns | None, later: Columns, enrolled: Columns | None, is_amendment: bool) -> Columns:
    """Return `earlier` with the cells of `later` that differ from `enrolled`, which a worksheet has prefilled.

    Only if `is_amendment` does a blank or prefilled cell erase an earlier one.
    """
    merged = dict(earlier or {})
    for spelling, value in later.items():
        heading = find_heading([*merged, *(enrolled or ())], spelling) or spelling
        old_cells = [get_cell(merged, heading, step) for step in range(count_steps(earlier, later))]
        cells = list(old_cells)
        for step in range(len(value) if isinstance(value, list) else len(cells)):
            cell = get_cell(later, spelling, step)
            if is_same_cell(cell, cells[step]):
                continue
            cell = "" if is_same_cell(cell, get_cell(enrolled, heading, step)) else cell
            if cell != "" or is_amendment:
                cells[step] = cell
        if cells != old_cells:
            merged[heading] = cells if isinstance(value, list) else cells[0]
    return merged


def clear_steps(columns: Columns | None, step_count: int) -> Columns:
    """Blank the first `step_count` cells of each list, and drop the lists that are then blank."""
    return {
        heading: [""] * step_count + cells[step_count:]
        for heading, cells in (columns or {}).items()
        if any(cell != "" for cell in cells[step_count:])
    }
