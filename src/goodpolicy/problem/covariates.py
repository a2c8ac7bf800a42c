"""The spaces of a study: names, named columns, or Gymnasium spaces."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from goodpolicy.core.gym_bridge import NamedSpace, find_finite_space, to_gym_space
from goodpolicy.core.spaces import build_named_spaces, build_space
from goodpolicy.errors import InputError
from goodpolicy.policies.encoding import MAX_MAGNITUDE
from goodpolicy.problem.declaration import declare_problem, declare_tabular_problem
from goodpolicy.problem.problem import Problem


def declare_study_problem(states: Any, actions: Any, **arguments: Any) -> Problem:
    """Validate the arguments of `Study.create`. Only names, a count or a `Discrete` space make it tabular."""
    if isinstance(states, Mapping) and not isinstance(states, spaces.Space):
        if not states:
            raise InputError("states must name at least one column.")
        states = spaces.Dict([(name, _build_column(name, spec)) for name, spec in states.items()])
    if not isinstance(states, spaces.Space) and not isinstance(actions, spaces.Space):
        state_space, action_space, allowed = build_named_spaces(states, actions)
        return declare_tabular_problem(state_space, action_space, allowed=allowed, **arguments)
    if isinstance(actions, Mapping) and not isinstance(actions, spaces.Space):
        raise InputError("actions can be limited for each state only if states is a list of names. List the actions.")
    gym_spaces: Any = tuple(
        spec if isinstance(spec, spaces.Space) else to_gym_space(build_space(spec, name))
        for name, spec in (("states", states), ("actions", actions))
    )
    if all(isinstance(space, spaces.Discrete | NamedSpace) for space in gym_spaces):
        finite_spaces: Any = map(find_finite_space, gym_spaces)
        return declare_tabular_problem(*finite_spaces, **arguments)
    problem = declare_problem(gym_spaces, **arguments)
    if np.abs([problem.action_encoding.low, problem.action_encoding.high]).max() >= MAX_MAGNITUDE:
        raise InputError(f"The actions of a study need finite bounds, which {problem.action_space} lacks.")
    return problem


def _build_column(name: Any, spec: Any) -> spaces.Space[Any]:
    if isinstance(name, str) and name.strip():
        if isinstance(spec, range) and spec and spec.step == 1:
            return spaces.Discrete(len(spec), start=spec.start)
        if isinstance(spec, list):
            return NamedSpace(build_space(spec, f"The column {name!r}"))
        is_interval = isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(end, Real) for end in spec)
        if is_interval and spec[0] < spec[1]:
            return spaces.Box(float(spec[0]), float(spec[1]), (), np.float64)
    raise InputError(
        f"A column of states has a name, and a tuple (low, high) for a number, a range for an integer, or a list of "
        f"categories. {name!r} has {spec!r}."
    )
