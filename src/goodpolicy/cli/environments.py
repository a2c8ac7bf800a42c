"""The options that configure an environment."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from goodpolicy.core.imports import import_object
from goodpolicy.errors import InputError


def configure_environment(
    reference: str, assignments: list[str] | None, wrapper_references: list[str] | None, copy_count: int | None
) -> Any:
    """Return the library's argument `env`.

    Args:
        reference: The command's argument ENV.
        assignments: Keyword arguments of the environment, as name=value.
        wrapper_references: Wrappers as module:name, from the innermost to the outermost.
        copy_count: The size of a `DummyVecEnv`, or None for one environment.
    """
    if not assignments and not wrapper_references and copy_count is None:
        return reference
    from goodpolicy.environments.factory import resolve_environment
    from goodpolicy.environments.simulation import is_simulation_function

    make_env = resolve_environment(reference, None)
    if not callable(make_env) or is_simulation_function(make_env):
        raise InputError(
            "--env-option, --wrapper and --copies need a Gymnasium id, or a function that makes an environment, and "
            f"{reference} is neither."
        )
    options = dict(map(_parse_assignment, assignments or ()))
    wrappers = list(map(import_object, wrapper_references or ()))
    make_wrapped_env = partial(_make_wrapped_environment, make_env, options, wrappers)
    if copy_count is None:
        return make_wrapped_env
    return partial(import_object("stable_baselines3.common.vec_env:DummyVecEnv"), [make_wrapped_env] * copy_count)


def _parse_assignment(text: str) -> tuple[str, Any]:
    """The value is a Python literal, or else a string. `true` and `false` are booleans, since any string is true."""
    name, separator, value = text.partition("=")
    if not separator or not name.isidentifier():
        raise InputError(f"--env-option must have the form name=value, such as map_name=8x8, not {text!r}.")
    try:
        return name, ast.literal_eval(value.title() if value.lower() in ("true", "false") else value)
    except (SyntaxError, ValueError):
        return name, value


def _make_wrapped_environment(make_env: Callable[..., Any], options: dict[str, Any], wrappers: list[Any]) -> Any:
    try:
        env = make_env(**options)
        for wrapper in wrappers:
            env = wrapper(env)
    except TypeError as error:
        raise InputError(f"Cannot make the environment: {error}. Check --env-option and --wrapper.") from error
    return env
