"""What a decision tree calls the components of an observation, and how Python code reads them."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.core.spaces import Space
from goodpolicy.errors import InputError
from goodpolicy.policies.encoding import SpaceEncoding


class Feature(NamedTuple):
    """One number that a tree can test.

    Attributes:
        name: As it is printed.
        expression: Reads it from the arguments `observation` and `step`.
        values: The name of each value, if the space has names.
    """

    name: str
    expression: str
    is_integer: bool
    values: Space | None = None

    def get_value(self, number: float) -> Hashable:
        """Convert from the flattened form."""
        if self.values is not None:
            value = self.values.value(int(number))
            return tuple(value.tolist()) if isinstance(value, np.ndarray) else value
        return int(number) if self.is_integer else number


def describe_features(encoding: SpaceEncoding, names: tuple[str, ...] | None) -> list[Feature]:
    """Return one feature for each component of a flattened observation, and then the step."""
    accessors = list(_iterate_accessors(encoding.space, "observation", "observation"))
    if names is not None and len(names) != len(accessors):
        raise InputError(
            f"feature_names has {len(names)} names, but an observation has {len(accessors)} numbers: "
            f"{', '.join(name for name, _, _ in accessors)}. Name each, in this order. A name is one feature, so "
            "declare the states as a Gymnasium Tuple or Dict to test their parts."
        )
    features = [
        Feature(name if names is None else names[index], expression, bool(encoding.is_integer[index]), values)
        for index, (name, expression, values) in enumerate(accessors)
    ]
    return [*features, Feature("step", "step", True)]


def _iterate_accessors(space: spaces.Space[Any], name: str, expression: str) -> Iterator[tuple[str, str, Space | None]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            child_name = str(key) if name == "observation" else f"{name}.{key}"
            yield from _iterate_accessors(space[key], child_name, f"{expression}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _iterate_accessors(child, f"{name}[{index}]", f"{expression}[{index}]")
    elif isinstance(space, NamedSpace):
        yield "state" if name == "observation" else name, expression, space.names
    else:
        for indices in np.ndindex(space.shape or ()):
            suffix = "".join(f"[{index}]" for index in indices)
            yield name + suffix * (space.shape != (1,)), expression + suffix, None
