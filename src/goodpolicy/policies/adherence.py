"""Runs a policy on recorded states, to see which actions it prescribes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Bools, Floats
from goodpolicy.policies.encoding import SpaceEncoding

ACTION_TOLERANCE = 1e-6  # Relative, for real actions that were stored in single precision.


def call_policy(policy: Any, state: Any, step: int, mask: Bools | None, actions: SpaceEncoding) -> Floats:
    """Return the flattened action of a frozen policy. A call with `step` 0 starts an episode."""
    try:
        return actions.flatten(policy(state, step, {} if mask is None else {"action_mask": mask}))
    except Exception as error:  # It may be the user's own code.
        raise InputError(
            f"A policy gave no valid action for the state {state!r} at step {step}: {type(error).__name__}: {error}"
        ) from error


def is_policy_followed(
    policy: Any, states: Sequence[Any], taken: Sequence[Any], masks: Bools | None, actions: SpaceEncoding
) -> bool:
    """Return whether each of `taken` is the action of `policy`. States and actions are the user's own values."""
    tolerances = ACTION_TOLERANCE * ~actions.is_integer
    for step, action in enumerate(taken):
        prescribed = call_policy(policy, states[step], step, None if masks is None else masks[step], actions)
        if (np.abs(actions.flatten(action) - prescribed) > tolerances * np.abs(prescribed)).any():
            return False
    return True
