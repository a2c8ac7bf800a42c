"""Policies in readable form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from goodpolicy.io.names import format_name
from goodpolicy.io.text_table import format_table
from goodpolicy.policies.families import ParameterSetting
from goodpolicy.policies.network import NetworkPolicy
from goodpolicy.policies.parametric import BoundPolicy, format_parameters
from goodpolicy.policies.tabular import Policy
from goodpolicy.policies.tree import TreePolicy

_MAX_ENUMERATED_STATES = 10_000  # In a larger space, only the states that a policy lists get a row.
_OTHER_STATES = "(any other)"
_ALL_STATES = "(any)"


def format_policy(policy: Any) -> str:
    """Return a table, a tree or the parameters of a rule as text, and describe any other policy."""
    if isinstance(policy, Policy):
        return format_table(*tabulate_policy(policy))
    if isinstance(policy, TreePolicy):
        return str(policy)
    if isinstance(policy, BoundPolicy | ParameterSetting):
        return format_parameters(policy.parameters)
    if isinstance(policy, NetworkPolicy):
        return "A neural network, which the saved result holds."
    return "Your own code, which is not printed here."


def tabulate_policy(policy: Policy) -> tuple[list[str], list[Sequence[Any]]]:
    """Return a header and brief rows, with one column for all steps if the policy ignores the step."""
    rows = list(iterate_policy_rows(policy, is_brief=True))
    if all(len(set(actions)) == 1 for _, *actions in rows):
        return ["state", "at every step"], [row[:2] for row in rows]
    return get_policy_header(policy.horizon), rows


def get_policy_header(horizon: int) -> list[str]:
    """Return the header of `iterate_policy_rows` for a policy with `horizon` steps."""
    return ["state", *(f"step {step}" for step in range(horizon))]


def iterate_policy_rows(policy: Any, is_brief: bool = False) -> Iterator[Sequence[Any]]:
    """Tabulate a policy.

    Args:
        policy: Anything but a `gp.Policy` has no rows.
        is_brief: Whether to omit the states in which no episode has acted, such as terminal and unreachable ones.
            In a large space they are always omitted.

    Yields:
        For each state, its name and then its action at each step. One last row covers the omitted states.
    """
    if not isinstance(policy, Policy):
        return
    listed_states, _, fallback = policy.sparse_table
    states = np.arange(policy.states.size) if policy.states.size <= _MAX_ENUMERATED_STATES else listed_states
    table = policy.get_action_indices(states).T
    # An unlisted state keeps its row if the fallback is not allowed there.
    is_shown = np.isin(states, listed_states) | (table != fallback).any(axis=1) | (not is_brief)
    action_names = [format_name(policy.actions, action) for action in range(policy.actions.size)]
    for state, actions in zip(states[is_shown].tolist(), table[is_shown].tolist(), strict=True):
        yield [format_name(policy.states, state), *(action_names[action] for action in actions)]
    if is_shown.sum() < policy.states.size:
        yield [
            _ALL_STATES if is_brief and not is_shown.any() else _OTHER_STATES,
            *(action_names[action] for action in fallback.tolist()),
        ]
