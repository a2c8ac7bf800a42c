"""The columns in which a table holds a state or an action."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from goodpolicy.core.spaces import Space
from goodpolicy.errors import InputError
from goodpolicy.io.episodes import parse_indices
from goodpolicy.io.names import format_name
from goodpolicy.io.table import Table
from goodpolicy.kernels.jit import Floats
from goodpolicy.policies.encoding import SpaceEncoding
from goodpolicy.policies.tree_features import describe_features
from goodpolicy.problem.problem import Problem, TabularProblem

MAX_RELATIVE_EXCESS = 0.5  # Of a Box's width. Logged actions are often unclipped.


class ElementColumns:
    """One column for each component of a space.

    Args:
        role: "state", "next_state" or "action". By default the headings are `role`, or `role_0`, `role_1` and so on.
        names: The headings in place of those, which are still read.
        max_excess: How far a real value may lie outside its bounds, relative to their width.
    """

    def __init__(self, role: str, encoding: SpaceEncoding, names: Sequence[str] | None, max_excess: float) -> None:
        defaults = [role] if encoding.size == 1 else [f"{role}_{index}" for index in range(encoding.size)]
        self.headings = list(names or defaults)
        self.aliases = {heading: (default,) for heading, default in zip(self.headings, defaults, strict=True)}
        self.encoding = encoding
        self.categories: list[Space | None] = [feature.values for feature in describe_features(encoding, None)[:-1]]
        self._max_excess = max_excess

    def parse(self, table: Table) -> list[Any]:
        vectors = np.column_stack(
            [
                table.parse_numbers(heading) if names is None else parse_indices(table, heading, names)
                for heading, names in zip(self.headings, self.categories, strict=True)
            ]
        ).astype(np.float64)
        self.validate(vectors, table.make_error)
        return list(map(self.encoding.unflatten, vectors))

    def validate(self, vectors: Floats, make_error: Callable[[int, str, str], InputError]) -> None:
        """Refuse values outside the space, which mostly come from swapped columns or other units."""
        encoding = self.encoding
        tolerance = np.where(encoding.is_integer, 0, self._max_excess * (encoding.high - encoding.low))
        for row, index in np.argwhere(np.abs(vectors - encoding.project(vectors)) > tolerance)[:1].tolist():
            column = self.headings[index]
            kind = "an integer" if encoding.is_integer[index] else "a number"
            bounds = f"from {encoding.low[index]:g} to {encoding.high[index]:g}"
            order = ", and the order: a Dict is flattened by its sorted keys" * (self.aliases[column] == (column,))
            raise make_error(
                row, column, f"{column} is {vectors[row, index]:g}, not {kind} {bounds}. Check the units{order}"
            )

    def format(self, element: Any) -> list[Any]:
        return [
            format_name(names, int(value)) if names is not None else int(value) if is_integer else value
            for value, names, is_integer in zip(
                self.encoding.flatten(element).tolist(), self.categories, self.encoding.is_integer, strict=True
            )
        ]


class StepLayout:
    """The columns of a table with one row for each step.

    Args:
        is_study: Whether states have the user's names as headings, and the last state may be omitted.
        feature_names: Those of a `DecisionTree`.
    """

    def __init__(self, problem: Problem, is_study: bool = False, feature_names: Any = None) -> None:
        self.problem = problem
        self.is_study = is_study
        encoding = problem.observation_encoding
        names = feature_names if is_study and not isinstance(problem, TabularProblem) else None
        if is_study and names is None and isinstance(encoding.space, spaces.Dict):
            names = [feature.name for feature in describe_features(encoding, None)[:-1]]
        max_excess = 1e-6 if is_study else MAX_RELATIVE_EXCESS
        self.states = ElementColumns("state", encoding, names, max_excess)
        self.next_states = ElementColumns(
            "next_state", encoding, names and [f"next_{name}" for name in names], max_excess
        )
        self.actions = ElementColumns("action", problem.action_encoding, None, MAX_RELATIVE_EXCESS)

    def parse_states(self, table: Table) -> list[Any]:
        """Return the state in each row, as an `Episode` holds it."""
        if isinstance(self.problem, TabularProblem):
            return parse_indices(table, "state", self.problem.states)
        return self.states.parse(table)

    def format_state(self, state: Any) -> list[Any]:
        """Invert `parse_states` for one row."""
        if isinstance(self.problem, TabularProblem):
            return [format_name(self.problem.states, state)]
        return self.states.format(state)

    def format_action(self, action: Any) -> list[Any]:
        if isinstance(self.problem, TabularProblem):
            return [format_name(self.problem.actions, action)]
        return self.actions.format(action)
