"""Traversal of the state that an object can reach: attributes, closures, globals and class attributes."""

import argparse
import gc
import itertools
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from goodpolicy.core.sb3_bridge import list_statistics

SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, np.generic)
_SEQUENCE_TYPES = (list, tuple, deque)
_CONTAINER_TYPES = frozenset({*_SEQUENCE_TYPES, dict, set, frozenset})
_MAX_OBJECT_VISITS = 5_000  # Bounds the cost of code that reaches a whole framework. Containers do not count.
_IMPLICIT_NAMES = frozenset({"__call__", "__getitem__", "__getattr__", "forward"})

AttributeNames = frozenset[str] | None  # None selects every attribute.
_Edge = tuple[str, Any, AttributeNames]  # Path suffix, child, and the attribute names to follow from the child.


@cache
def is_library_module(module_name: str | None) -> bool:
    """Return whether the module is goodpolicy, the standard library or an installed package."""
    package = (module_name or "").partition(".")[0]
    if package == "__main__":
        return False
    path = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    if not path.name:  # A namespace package has no file.
        path = Path(getattr(sys.modules.get(module_name or ""), "__file__", None) or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if not is_installed and path.name == "__init__.py":  # `pip install --target` uses any directory.
        is_installed = any(path.parent.parent.glob("*.dist-info"))
    return is_installed or package == "goodpolicy" or package in sys.stdlib_module_names


def get_class_module(cls: type) -> str:
    """Return the name of the module of `cls`. Some extension types, such as SWIG's, have none."""
    return getattr(cls, "__module__", None) or "builtins"


def get_code_names(code: CodeType) -> frozenset[str]:
    """Return the global names, attribute names and string constants of `code`, nested functions included."""
    nested_names = (get_code_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    strings = (constant for constant in code.co_consts if isinstance(constant, str))
    return frozenset(code.co_names).union(strings, *nested_names)


class ObjectGraph:
    """A breadth-first traversal that follows the user's code, and only the data of libraries.

    Args:
        is_opaque: Selects objects that are visited but not entered.
        max_items: Maximum number of items to visit in one container. None visits all.
        user_packages: Installed packages whose code is followed like the user's.
        follows_lazy_state: Whether to follow `functools.cache` contents and imports inside functions, which depend on
            what has run.
    """

    def __init__(
        self,
        is_opaque: Callable[[Any], bool] = lambda value: False,
        max_items: int | None = None,
        user_packages: Collection[str] = (),
        follows_lazy_state: bool = False,
    ) -> None:
        self._is_opaque = is_opaque
        self._max_items = max_items
        self._user_packages = user_packages
        self._follows_lazy_state = follows_lazy_state

    def iterate(self, root: Any, attribute_names: AttributeNames = None) -> Iterator[tuple[str, Any]]:
        """Visit every object that `root` reaches, in an order that is the same in every process.

        Args:
            root: The first object.
            attribute_names: Entry points of `root`. Only attributes that their code names are followed.

        Yields:
            A dotted path and the object. The items of a container share its path.
        """
        queue: deque[_Edge] = deque([("", root, attribute_names)])
        visited: dict[int, tuple[Any, AttributeNames]] = {}  # Holds each object, so that its id is not reused.
        visit_count = 0
        while queue:
            path, value, names = queue.popleft()
            yield path, value
            if isinstance(value, SCALAR_TYPES) or self._is_opaque(value):
                continue
            if id(value) in visited and type(value) is not tuple:
                followed_names = visited[id(value)][1]
                if followed_names is None or (names is not None and names <= followed_names):
                    continue
                names = None if names is None else names | followed_names
            if not isinstance(value, (*_CONTAINER_TYPES, np.ndarray, CodeType)):
                visit_count += 1
                if visit_count > _MAX_OBJECT_VISITS:
                    continue
            visited[id(value)] = (value, names)
            with suppress(Exception):  # Attribute access runs foreign code. Unreadable state is skipped.
                for suffix, child, child_names in self._iterate_edges(value, names):
                    queue.append((path + suffix, child, child_names))

    def _is_user_code(self, module_name: str | None) -> bool:
        return not is_library_module(module_name) or (module_name or "").partition(".")[0] in self._user_packages

    def _iterate_edges(self, value: Any, names: AttributeNames) -> Iterator[_Edge]:
        if isinstance(value, FunctionType):
            yield from self._iterate_function(value, names)
        elif isinstance(value, MethodType):
            function = value.__func__
            used_names = get_code_names(function.__code__) if isinstance(function, FunctionType) else frozenset()
            yield ".__func__", function, names
            yield ".__self__", value.__self__, _merge_names(names, used_names)
        elif isinstance(value, BuiltinMethodType):
            yield ".__self__", value.__self__, names
        elif isinstance(value, partial):
            yield ".func", value.func, names
            yield ".args", (value.args, value.keywords), None
        elif isinstance(value, property):
            yield "", value.fget, names
        elif isinstance(value, ModuleType):
            if names is not None and self._is_user_code(value.__name__):
                yield from _select_attributes(vars(value), names)
        elif isinstance(value, type):
            yield from _select_attributes(*self._get_class_attributes(value, names))
        else:
            yield from (("", item, names) for item in itertools.islice(self._get_items(value), self._max_items))
            if type(value) not in _CONTAINER_TYPES:
                yield from self._iterate_instance(value, names)

    def _get_items(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            items = itertools.islice(value.items(), self._max_items)
            yield from sorted(items, key=lambda item: repr(item[0]))
        elif isinstance(value, set | frozenset):
            yield from sorted(itertools.islice(value, self._max_items), key=repr)
        elif isinstance(value, _SEQUENCE_TYPES):
            yield from value
        elif isinstance(value, np.ndarray) and (value.dtype.hasobject or value.dtype.names):
            yield from value.ravel()[: self._max_items].tolist()

    def _iterate_function(self, function: FunctionType, names: AttributeNames) -> Iterator[_Edge]:
        code = function.__code__
        code_names = get_code_names(code)
        used_names = code_names | (names or _IMPLICIT_NAMES)
        if self._is_user_code(function.__module__):
            yield ".__code__", code, None
            yield ".__defaults__", (function.__defaults__, function.__kwdefaults__), used_names
            for name in sorted(code_names & function.__globals__.keys()):
                yield f".{name}", function.__globals__[name], used_names
            yield from _select_attributes(vars(function), used_names)
            if self._follows_lazy_state:
                for name in sorted((sys.modules.keys() & code.co_names) - function.__globals__.keys()):
                    yield f".{name}", sys.modules[name], used_names
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                yield f".{name}", cell.cell_contents, used_names

    def _get_class_attributes(self, cls: type, names: AttributeNames) -> tuple[dict[str, Any], AttributeNames]:
        """Return the attributes that user classes define, and `names` plus the names that their methods use."""
        user_classes = [base for base in reversed(cls.__mro__) if self._is_user_code(base.__module__)]
        attributes = {name: value for base in user_classes for name, value in vars(base).items()}
        if names is None:
            return {name: value for name, value in attributes.items() if not _is_metadata(name)}, None
        names |= _IMPLICIT_NAMES
        while True:
            members = (vars(base)[name] for base in user_classes for name in names & vars(base).keys())
            functions = (getattr(member, "fget", None) or getattr(member, "__wrapped__", member) for member in members)
            used_names = names.union(*(get_code_names(f.__code__) for f in functions if isinstance(f, FunctionType)))
            if used_names == names:
                return attributes, names
            names = used_names

    def _iterate_instance(self, value: Any, names: AttributeNames) -> Iterator[_Edge]:
        cls = type(value)
        package = cls.__module__.partition(".")[0]
        if hasattr(cls, "get_vec_normalize_env"):  # A Stable-Baselines3 model. Its training state is irrelevant.
            yield ".policy", value.policy, None
            for name, statistic in list_statistics(value.get_vec_normalize_env()):
                yield f".{name}", statistic, None
            return
        is_torch_module = hasattr(cls, "state_dict") and hasattr(cls, "named_modules")
        if is_torch_module:
            yield ".state_dict", value.state_dict(), None
        if self._is_user_code(cls.__module__):
            class_attributes, names = self._get_class_attributes(cls, names)
            slots = {name: getattr(value, name, None) for name in getattr(cls, "__slots__", ())}
            attributes = class_attributes | slots | getattr(value, "__dict__", {})
            yield from _select_attributes(attributes, names)
        elif is_torch_module or isinstance(value, np.ndarray):
            return
        elif package == "pandas":
            yield "", [np.asarray(part) for part in (value, *getattr(value, "axes", ()))], None
        elif "__wrapped__" in dir(value):
            yield "", value.__wrapped__, names
            if self._follows_lazy_state and hasattr(value, "cache_info"):
                yield ".cache", gc.get_referents(value), names
        elif package not in sys.stdlib_module_names or isinstance(value, SimpleNamespace | argparse.Namespace):
            if hasattr(value, "__dict__"):
                yield from _select_attributes(vars(value), None)
            else:
                yield "", value.__getstate__(), None


def _is_metadata(name: str) -> bool:
    return name == "_abc_impl" or (name.startswith("__") and name.endswith("__") and name not in _IMPLICIT_NAMES)


def _merge_names(names: AttributeNames, other_names: frozenset[str]) -> AttributeNames:
    return None if names is None else names | other_names


def _select_attributes(attributes: dict[str, Any], names: AttributeNames) -> Iterator[_Edge]:
    for name in sorted(attributes if names is None else names & attributes.keys()):
        yield f".{name}", attributes[name], names
