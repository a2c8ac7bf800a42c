"""Objects that are named as `module:name`."""

import importlib
from functools import reduce
from typing import Any

from goodpolicy.errors import InputError


def import_object(reference: str) -> Any:
    """Import `module`, and return its attribute `name`, which may have dots."""
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise InputError(f"{reference!r} must have the form module:name, such as rules:reorder for a file rules.py.")
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        raise InputError(f"Cannot import {module_name!r}: {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"The module {module_name!r} has no {name!r}. Check the spelling.") from None
