"""Reads a column of returns, and validates it against the declared range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.errors import InputError
from goodpolicy.io.headings import is_cost_heading, normalize_heading, require_minimize
from goodpolicy.io.return_layout import (
    reject_empty_rows,
    reject_other_quantity,
    reject_several_policies,
    reject_step_log,
    reject_summary_rows,
)
from goodpolicy.io.table import Table
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.target import Target

_ALIASES = ("returns", "r", "episode return", "episode reward", "total reward", "reward", "rewards", "score", "cost")


def read_returns(source: Any, target: Target, column: str | None = None) -> Floats:
    """Read a table with one row for each episode.

    Args:
        source: A CSV or xlsx file, or a DataFrame.
        target: Supplies the declared range and `minimize`.
        column: The heading of the returns. By default it is inferred.

    Returns:
        The returns in row order, negated under `minimize`.
    """
    name = column or "return"
    metric_names = {normalize_heading(each.name) for each in target.columns if each.is_recorded}
    aliases = [alias for alias in _ALIASES if normalize_heading(alias) not in metric_names]
    remedy = "Check the heading's spelling." if column else "Name the column of the returns with column (--column)."
    table = Table(source, {name: () if column else aliases}, remedy=remedy)
    if column and table.sheet.header is None:
        raise InputError(f"{table.source_name} has no column {column}.")
    if not column:
        reject_other_quantity(table, name)
    heading = table.get_heading(name)
    require_minimize(table.source_name, heading, target.minimize, reward_heading="return")
    cost_heading = next(filter(is_cost_heading, table.sheet.header or ()), None)
    if target.minimize and not column and cost_heading and not is_cost_heading(heading):
        raise InputError(
            f"{table.source_name}: both {heading!r} and {cost_heading!r} could be the cost. Name one with column."
        )
    reject_summary_rows(table, name)
    reject_several_policies(table)
    reject_step_log(table, name, is_column_explicit=bool(column))
    returns = table.parse_rewards(name, target.direction.range_to_user(target.return_range))
    reject_empty_rows(table, name)
    return validate_returns(returns, target, lambda index, message: table.make_error(index, name, message))


def validate_returns(returns: Floats, target: Target, make_error: Callable[[int, str], InputError]) -> Floats:
    """Check that every return lies in the declared range.

    Args:
        returns: At least one return, in the user's units.
        target: Supplies the declared range and `minimize`.
        make_error: Builds the error from an index into `returns` and a message.

    Returns:
        The returns, negated under `minimize`.
    """
    low, high = target.direction.range_to_user(target.return_limits)
    low, high = max(low, -limits.MAX_RETURN), min(high, limits.MAX_RETURN)
    if not (low <= returns.min() and returns.max() <= high):
        index = int(((returns >= low) & (returns <= high)).argmin())
        if np.isnan(returns[index]):
            raise make_error(index, "the return is NaN. Fill it in: leaving an episode out would bias the rest.")
        raise make_error(index, target.format_range_error("the return", returns[index], "return_range"))
    return target.direction.to_internal(returns)
