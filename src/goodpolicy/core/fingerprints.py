"""Digests of arbitrary objects that are equal in every process that builds the same object."""

import datetime
import hashlib
import json
import sys
from collections import defaultdict
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from goodpolicy.core.generators import GENERATOR_TYPES
from goodpolicy.core.object_graph import SCALAR_TYPES, AttributeNames, ObjectGraph, is_library_module

Fingerprint = dict[str, str]  # A digest for each attribute path.

_VALUE_TYPES = (*SCALAR_TYPES, Number, Enum, PurePath, range, slice, datetime.date, datetime.timedelta, np.dtype)
_OPAQUE_TYPES = (*GENERATOR_TYPES, *_VALUE_TYPES, gym.Env, gym.vector.VectorEnv)
# Bytecode is comparable only within one Python version, so the version is part of its path.
_BYTECODE_SUFFIX = f"@{sys.implementation.cache_tag}"


def compute_fingerprint(root: Any, attribute_names: AttributeNames = None, prefix: str = "") -> Fingerprint:
    """Digest the code and data that `root` reaches. The state of generators and environments is excluded.

    Args:
        root: Any object.
        attribute_names: Entry points of `root`. None selects every attribute.
        prefix: The path of `root`.

    Returns:
        A digest for each attribute path.
    """
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    graph = ObjectGraph(lambda value: isinstance(value, _OPAQUE_TYPES) or _is_tensor(value))
    for path, value in graph.iterate(root, attribute_names):
        suffix = _BYTECODE_SUFFIX if isinstance(value, CodeType) else ""
        hashes[prefix + path + suffix].update(_encode_value(value) + b"|")
    return {path: path_hash.hexdigest()[:16] for path, path_hash in hashes.items()}


def combine_fingerprint(fingerprint: Fingerprint) -> str:
    """Return one digest of all paths, as 32 hexadecimal digits."""
    return hashlib.sha256(json.dumps(fingerprint, sort_keys=True).encode()).hexdigest()[:32]


def find_mismatch(stored: Fingerprint, current: Fingerprint) -> str | None:
    """Return the first path whose digests differ, or None. A path that only one side has is not compared."""
    return next((path for path, digest in stored.items() if current.get(path, digest) != digest), None)


def intersect_fingerprints(first: Fingerprint, second: Fingerprint) -> Fingerprint:
    """Return the paths on which both fingerprints agree."""
    return {path: digest for path, digest in first.items() if second.get(path) == digest}


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "detach") and hasattr(type(value), "numpy")


def _encode_value(value: Any) -> bytes:
    if _is_tensor(value):
        value = value.detach().cpu().double().numpy()
    if value is None or isinstance(value, GENERATOR_TYPES):  # Generators are often created on first use.
        return b"None"
    if isinstance(value, _VALUE_TYPES):
        return repr(value.item() if isinstance(value, np.generic) else value).encode()
    if isinstance(value, np.ndarray):
        data = b"" if value.dtype.hasobject or value.dtype.names else value.tobytes()
        return f"{value.dtype}{value.shape}".encode() + data
    if isinstance(value, CodeType):
        return value.co_code + repr(value.co_names).encode() + b",".join(map(_encode_constant, value.co_consts))
    if isinstance(value, FunctionType) and not is_library_module(value.__module__):
        return b"function"
    if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType | np.ufunc):
        return value.__name__.encode()
    length = len(value) if isinstance(value, list | tuple | dict | set | frozenset) else ""
    return f"{type(value).__name__}{length}".encode()


def _encode_constant(constant: Any) -> bytes:
    if isinstance(constant, CodeType):
        return _encode_value(constant)
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant).encode()
