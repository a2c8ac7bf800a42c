"""A user's rule with ranges for its parameters, and that rule with values for them."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from goodpolicy.errors import InputError
from goodpolicy.policies.adapters import PolicyContext, create_policy_adapter
from goodpolicy.policies.copying import PolicyTemplate
from goodpolicy.policies.parameters import Parameters, ParameterSpace
from goodpolicy.policies.snapshots import PolicySnapshot

_SUPPLIED_ARGUMENTS = "step", "info", "action_masks"


class ParametricPolicy:
    """A family of policies for `find(policies=...)`: one for each combination of the parameters.

    Args:
        function: `function(observation, **parameters)` returns the action. It may also take `step` and `info`. A rule
            with memory may be a class: `function(**parameters)` then makes the policy of one episode.
        parameters: For each name, a `range` of integers, a tuple `(low, high)` of reals, a list of choices, or a SciPy
            distribution such as `loguniform(0.01, 10)`, which sets the scale of the search.
    """

    def __init__(self, function: Callable[..., Any], parameters: Mapping[str, Any]) -> None:
        self.function = function
        self.space = ParameterSpace(parameters)
        if not callable(function):
            raise InputError(f"ParametricPolicy takes a function or a class, not a {type(function).__name__}.")
        leading_arguments = () if isinstance(function, type) else ("observation",)
        validate_signature(function, leading_arguments, self.space.dimensions, _SUPPLIED_ARGUMENTS)

    def bind(self, **parameters: Any) -> "BoundPolicy":
        """Return the policy with these values, such as `rule.bind(**result.parameters)`."""
        if parameters.keys() != self.space.dimensions.keys():
            raise InputError(f"The rule needs the parameters {list(self.space.dimensions)}, not {list(parameters)}.")
        return BoundPolicy(PolicyTemplate(self.function, share_weights=True), parameters, PolicyContext())

    def __repr__(self) -> str:
        return f"ParametricPolicy({get_function_name(self.function)}, {list(self.space.dimensions)})"


class BoundPolicy(PolicySnapshot):
    """A rule with values for its parameters. Each episode runs on a new copy of the rule, so no memory carries over."""

    def __init__(self, template: PolicyTemplate, parameters: Parameters, context: PolicyContext) -> None:
        self._template = template
        self._parameters = dict(parameters)
        self._context = context
        self._adapter = None
        self.shares_mutable_state = template.shares_mutable_state

    @property
    def parameters(self) -> Parameters:
        return dict(self._parameters)

    @property
    def needs_full_info(self) -> bool:  # type: ignore[override]
        return create_policy_adapter(self.create_copy(0), self._context).needs_full_info

    def create_copy(self, seed: int | None) -> Any:
        function = self._template.create_copy(seed)
        return function(**self._parameters) if isinstance(function, type) else partial(function, **self._parameters)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundPolicy) and self._template is other._template and self.parameters == other.parameters
        )

    def __hash__(self) -> int:
        return hash(tuple(self._parameters))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_bound_policy, (self._template.create_copy(0), self._parameters, self._context)

    def __repr__(self) -> str:
        return f"{get_function_name(self._template.create_copy(0))}({format_parameters(self._parameters)})"


def _restore_bound_policy(function: Callable[..., Any], parameters: Parameters, context: PolicyContext) -> BoundPolicy:
    return BoundPolicy(PolicyTemplate(function, share_weights=True), parameters, context)


def validate_signature(
    function: Callable[..., Any], leading: tuple[str, ...], names: Mapping[str, Any], supplied: tuple[str, ...] = ()
) -> None:
    """Check that `function` takes the `leading` arguments and the keywords `names`. It may also take `supplied`."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # A built-in function may have no signature.
        return
    optional = {name: None for name in supplied if name in signature.parameters}
    try:
        signature.bind_partial(*leading, **names)  # A misspelled name is reported before the missing one.
        signature.bind(*leading, **(optional | dict(names)))
    except TypeError as error:
        call = f"{get_function_name(function)}({', '.join([*leading, *(f'{name}=...' for name in names)])})"
        raise InputError(f"Cannot call {call}: {error}. Give each of its parameters a range or a default.") from None


def get_function_name(function: Any) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def format_parameters(parameters: Parameters) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in parameters.items())
