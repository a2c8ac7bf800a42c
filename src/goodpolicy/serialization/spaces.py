"""Finite spaces and Gymnasium spaces as JSON."""

import math
import operator
from typing import Any

import numpy as np
from gymnasium import spaces

from goodpolicy.core import limits
from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.core.spaces import Names, Product, Range, Space
from goodpolicy.errors import InputError
from goodpolicy.policies.parameters import restore_tuples


def encode_space(space: Space) -> dict[str, Any]:
    match space:
        case Range():
            return {"count": space.count, "start": space.start}
        case Product():
            return {"parts": list(map(encode_space, space.parts)), "shape": space.shape}
        case Names():
            return {"names": list(space.names)}
    raise TypeError(f"A {type(space).__name__} has no stored form")


def decode_space(record: dict[str, Any]) -> Space:
    if "names" in record:
        return Names(restore_tuples(list(record["names"])))
    if "parts" in record:
        return Product(tuple(map(decode_space, record["parts"])), restore_tuples(record["shape"]))
    return Range(operator.index(record["count"]), operator.index(record["start"]))


def encode_gym_space(space: spaces.Space[Any]) -> dict[str, Any]:
    """A space that does not flatten to numbers is only described, and cannot be decoded."""
    match space:
        case NamedSpace():
            return {"type": "names", "names": encode_space(space.names)}
        case spaces.Discrete():
            return {"type": "discrete", "count": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            counts = space.nvec.tolist()
            return {
                "type": "multi_discrete",
                "counts": counts,
                "starts": space.start.tolist(),
                "dtype": str(space.dtype),
            }
        case spaces.MultiBinary():
            return {"type": "multi_binary", "shape": list(space.shape)}
        case spaces.Box():
            low, high = (
                bound.flat[0].item() if len(np.unique(bound)) == 1 else bound.tolist()
                for bound in (space.low, space.high)
            )
            return {"type": "box", "low": low, "high": high, "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Tuple():
            return {"type": "tuple", "parts": list(map(encode_gym_space, space.spaces))}
        case spaces.Dict():
            return {"type": "dict", "keys": list(space.spaces), "parts": list(map(encode_gym_space, space.values()))}
    return {"type": "other", "description": type(space).__name__}


def decode_gym_space(record: dict[str, Any]) -> spaces.Space[Any]:
    match record["type"]:
        case "names":
            return NamedSpace(decode_space(record["names"]))
        case "discrete":
            return spaces.Discrete(record["count"], start=record["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(record["counts"], record["dtype"], start=record["starts"])
        case "multi_binary":
            return spaces.MultiBinary(record["shape"][0] if len(record["shape"]) == 1 else record["shape"])
        case "box":
            shape = tuple(record["shape"])
            limits.require_at_most(
                math.prod(shape), limits.MAX_TABLE_ENTRIES, "The size of a stored space", "Restore the file."
            )
            low, high = (np.full(shape, record[key], record["dtype"]) for key in ("low", "high"))
            return spaces.Box(low, high, shape, record["dtype"])
        case "tuple":
            return spaces.Tuple(map(decode_gym_space, record["parts"]))
        case "dict":
            return spaces.Dict(
                list(zip(restore_tuples(record["keys"]), map(decode_gym_space, record["parts"]), strict=True))
            )
    raise InputError(f"A space of type {record['type']!r} has no stored form.")
