"""Finds the column that identifies a subject, and compares its ids."""

import re
from collections.abc import Iterable
from typing import Any

from goodpolicy.io.headings import normalize_heading
from goodpolicy.io.own_columns import find_heading

_SUBJECT = "(subject|patient|participant)"
_ID_HEADINGS = f"{_SUBJECT}(id|no|nr|number|code)|u?subjid", _SUBJECT, "(record)?id"  # In order of precedence.


def find_id_heading(headings: Iterable[str], declared: str | None) -> str | None:
    """Return the heading of the subject's id. `declared` is the study's `subject_id`, if it has one."""
    if declared is not None:
        return find_heading(headings, declared)
    keys = {heading: normalize_heading(heading) for heading in headings}
    return next((each for pattern in _ID_HEADINGS for each, key in keys.items() if re.fullmatch(pattern, key)), None)


def normalize_id(cell: Any) -> str:
    """Remove case and spaces, and what a spreadsheet changes in an integer: "007" and 7.0 are both "7"."""
    text = "".join(str(cell).casefold().split())
    return match[1] if (match := re.fullmatch(r"0*(\d+)([.,]0)?", text)) else text
