"""One episode, as learners and methods see it."""

from typing import Any, NamedTuple

from goodpolicy.kernels.jit import Bools, Floats


class Episode(NamedTuple):
    """Costs are negated, so more is always better.

    Attributes:
        states: One more than `actions`. With finite spaces, an array of indices from 0; else a list of observations.
        actions: With finite spaces, an array of indices from 0; else a list of the environment's actions.
        rewards: Shape (steps,).
        terminated: `False` if the horizon cut the episode off.
        total: The return: the sum of `rewards`.
        masks: Shape (steps, actions). The admissible actions at each step, if the environment gave any.
        metrics: Shape (steps, columns). What each step adds to the values that `targets` read, in the user's units.
    """

    states: Any
    actions: Any
    rewards: Floats
    terminated: bool
    total: float
    masks: Bools | None = None
    metrics: Floats | None = None
