"""The fixed headings of an export's trials, and the headings that covariates and own columns have beside them."""

import re

from goodpolicy.io.headings import normalize_heading
from goodpolicy.io.layout import StepLayout

TRIAL_COLUMNS = ("trial", "status", "asked_at", "told_at", "policy", "candidate", "log_stake", "bet")
AMENDMENT_COLUMNS = ("amended_trial", "amended_at", "reason", "earlier_status")
END_REASON_COLUMN = "end_reason"
_FIXED_KEYS = frozenset(
    map(normalize_heading, (*TRIAL_COLUMNS, *AMENDMENT_COLUMNS, END_REASON_COLUMN, "return", "control", "protocol"))
)


def is_export_heading(heading: str) -> bool:
    """Return whether `heading` could be taken for a column that an export adds to those of a worksheet."""
    return normalize_heading(heading) in _FIXED_KEYS or bool(re.fullmatch(r"admissible(_\d+)?|metric \d+: .*", heading))


def create_export_layout(layout: StepLayout) -> StepLayout:
    """Put "state " before each covariate that is named like a fixed column. Return `layout` if there is none."""
    headings = [f"state {each}" if is_export_heading(each) else each for each in layout.states.headings]
    return layout if headings == layout.states.headings else StepLayout(layout.problem, True, headings)
