"""A decision tree as nested if/else: for people, and as Python."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.errors import InputError
from goodpolicy.policies.encoding import ActionEncoding
from goodpolicy.policies.tree_features import Feature
from goodpolicy.policies.tree_nodes import Leaf, Node, Split, iterate_nodes

INDENT = "    "


def format_test(split: Split, feature: Feature, subject: str) -> str:
    if not isinstance(split.test, tuple):
        return f"{subject} <= {math.floor(split.test) if feature.is_integer else split.test!r}"
    values = tuple(map(feature.get_value, split.test))
    return f"{subject} == {values[0]!r}" if len(values) == 1 else f"{subject} in {values!r}"


def iterate_lines(
    node: Node, format_split: Callable[[Split], str], format_leaf: Callable[[Leaf], str], keyword: str = "if"
) -> Iterator[str]:
    if isinstance(node, Leaf):
        yield format_leaf(node)
        return
    yield f"{keyword} {format_split(node)}:"
    yield from (INDENT + line for line in iterate_lines(node.if_true, format_split, format_leaf))
    if isinstance(node.if_false, Split):
        yield from iterate_lines(node.if_false, format_split, format_leaf, "elif")
    else:
        yield from ("else:", INDENT + format_leaf(node.if_false))


def convert_to_plain(value: Any) -> Any:
    """Replace the arrays in an action by lists, with the shortest decimals that identify each number."""
    if isinstance(value, np.ndarray | np.generic):
        return value.astype(str).astype(np.float64).tolist() if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, Mapping):
        return {key: convert_to_plain(item) for key, item in value.items()}
    return tuple(map(convert_to_plain, value)) if type(value) is tuple else value


def write_function(root: Node, features: list[Feature], actions: ActionEncoding, uses_masks: bool, name: str) -> str:
    """Return the source of `name(observation, step=0)`. With `uses_masks`, it also takes `action_mask`."""
    if not name.isidentifier():
        raise InputError(f"name must be a Python identifier, not {name!r}.")

    def format_split(split: Split) -> str:
        feature = features[split.feature]
        _require_literals(map(feature.get_value, split.test) if isinstance(split.test, tuple) else ())
        # NumPy would compare a float32 with the threshold in single precision.
        return format_test(split, feature, feature.expression if feature.is_integer else f"float({feature.expression})")

    def format_leaf(leaf: Leaf) -> str:
        return f"{'action =' if uses_masks else 'return'} {_format_action(actions.unflatten(np.array(leaf.action)))}"

    body = list(iterate_lines(root, format_split, format_leaf))
    used = sorted({node.feature for _, node in iterate_nodes(root) if isinstance(node, Split)})
    legend = [
        f"# {features[index].expression}: {' '.join(features[index].name.split())}"
        for index in used
        if features[index].name != features[index].expression
    ]
    lines = [*legend, *body, *(_iterate_mask_lines(actions) if uses_masks else ())]
    header = f"def {name}(observation, step=0{', action_mask=None' * uses_masks}):"
    uses_arrays = any("np.array(" in line for line in body) and not isinstance(actions.space, NamedSpace)
    return "import numpy as np\n\n\n" * uses_arrays + "\n".join([header, *(INDENT + line for line in lines)]) + "\n"


def _format_action(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"np.array({convert_to_plain(value)!r}, {value.dtype.name!r})"
    if isinstance(value, Mapping):
        _require_literals(value)
        return "{" + ", ".join(f"{key!r}: {_format_action(item)}" for key, item in value.items()) + "}"
    if type(value) is tuple:
        return "(" + ", ".join(map(_format_action, value)) + "," * (len(value) == 1) + ")"
    _require_literals([value])
    return repr(value)


def _iterate_mask_lines(actions: ActionEncoding) -> Iterator[str]:
    space = actions.space
    if isinstance(space, NamedSpace | spaces.Discrete):
        count = actions.output_count
        if isinstance(space, NamedSpace):
            _require_literals(names := list(map(space.names.value, range(count))))
            yield f"actions = {names!r}"
        else:
            yield f"actions = range({space.start}, {space.start + count})"
        yield "if action_mask is not None and not action_mask[actions.index(action)]:"
        yield f"{INDENT}return actions[list(map(bool, action_mask)).index(True)]"
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        yield f"for index, (flags, low) in enumerate(zip(action_mask or (), {actions.low.astype(int).tolist()})):"
        yield f"{INDENT}if not flags[action.flat[index] - low]:"
        yield f"{INDENT * 2}action.flat[index] = low + list(map(bool, flags)).index(True)"
    else:
        raise InputError(f"A tree with masks on {space} cannot be exported. Use Discrete or MultiDiscrete actions.")
    yield "return action"


def _require_literals(values: Any) -> None:
    for value in values:
        try:
            ast.literal_eval(repr(value))
        except (SyntaxError, ValueError):
            raise InputError(f"The name {value!r} is no Python literal. Use text, numbers or tuples of them.") from None
