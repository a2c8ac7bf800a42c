"""The sets of policies within which `find` can search."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from goodpolicy.core import limits
from goodpolicy.core.fingerprints import Fingerprint
from goodpolicy.core.validation import validate_integer
from goodpolicy.errors import InputError
from goodpolicy.policies.adapters import ImmutablePolicy, Info, PolicyContext
from goodpolicy.policies.copying import PolicyTemplate
from goodpolicy.policies.fingerprints import compute_policy_components, compute_policy_fingerprint
from goodpolicy.policies.parameters import Parameters, ParameterSpace
from goodpolicy.policies.parametric import BoundPolicy, ParametricPolicy, format_parameters

MAX_REFUTABLE_SIZE = 200  # "None" takes dozens of episodes for each combination.


@dataclass(frozen=True)
class DecisionTree:
    """The decision trees, for `find(policies=...)`.

    Attributes:
        max_leaves: The most leaves that the tree may have.
        feature_names: One name for each number in an observation. By default they follow from the space.
        action_names: One name for each action of a `Discrete` space.
        use_step: Whether the tree may also split on the step.
    """

    max_leaves: int = 8
    feature_names: Iterable[str] | None = None
    action_names: Iterable[str] | None = None
    use_step: bool = True

    def __post_init__(self) -> None:
        max_leaves = validate_integer(self.max_leaves, "max_leaves")
        limits.require_at_most(max_leaves, limits.MAX_TREE_LEAVES, "max_leaves", "For a larger policy, omit policies.")
        object.__setattr__(self, "max_leaves", max_leaves)
        for field in "feature_names", "action_names":
            if (names := getattr(self, field)) is not None:
                if isinstance(names, str) or not isinstance(names, Iterable):
                    raise InputError(f"{field} must be a list of names, not {names!r}.")
                object.__setattr__(self, field, tuple(map(str, names)))

    def compute_fingerprint(self) -> Fingerprint:
        return {}

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "tree",
            "max_leaves": self.max_leaves,
            "feature_names": self.feature_names,
            "action_names": self.action_names,
            "use_step": bool(self.use_step),
        }


class ParameterSetting(ImmutablePolicy):
    """The arguments of a simulation function, as the policy whose one action they are."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._parameters = dict(parameters)
        self.fingerprint = compute_policy_fingerprint(self._parameters)

    @property
    def parameters(self) -> Parameters:
        return dict(self._parameters)

    def __call__(self, observation: Any = 0, step: int = 0, info: Info | None = None) -> Parameters:
        return self.parameters

    def __repr__(self) -> str:
        return format_parameters(self._parameters)


class ParameterFamily:
    """One `ParameterSetting` for each point of `space`.

    Args:
        kind: "simulation", or "rule" for a stored study whose rule was not passed again.
    """

    def __init__(self, space: ParameterSpace, kind: str = "simulation") -> None:
        self.space = space
        self._kind = kind

    @property
    def is_refutable(self) -> bool:
        return self.space.size <= MAX_REFUTABLE_SIZE

    def bind(self, parameters: Parameters) -> Any:
        return ParameterSetting(parameters)

    def get_parameters(self, policy: Any) -> Parameters | None:
        """Return the parameters of `policy`, or `None` if it is not a member."""
        if not isinstance(policy, ParameterSetting):
            return None
        return policy.parameters if self.space.contains(policy.parameters) else None

    def build_default_policy(self) -> Any:
        return self.bind(self.space.get_values(np.full(len(self.space.dimensions), 0.5)))

    def convert_policy(self, policy: Any) -> Any:
        """Return the member that a dict of parameters names. Any other policy is returned unchanged."""
        if isinstance(policy, ParameterSetting):
            policy = policy.parameters
        if not isinstance(policy, Mapping):
            return policy
        if not self.space.contains(dict(policy)):
            raise InputError(f"{policy} must have one value within the range of each of {self.space.describe()}.")
        return self.bind(dict(policy))

    def get_index(self, policy: Any) -> int | None:
        """Return the position of `policy` in `space.iterate_combinations`, or `None` if it is not a member."""
        parameters = self.get_parameters(policy)
        return None if parameters is None else self._indices.get(tuple(map(parameters.get, self.space.dimensions)))

    @cached_property
    def _indices(self) -> dict[tuple[Any, ...], int]:
        return {tuple(values.values()): index for index, values in enumerate(self.space.iterate_combinations())}

    def compute_fingerprint(self) -> Fingerprint:
        return {}

    def describe(self) -> dict[str, Any]:
        return {"kind": self._kind, "parameters": self.space.describe()}


class RuleFamily(ParameterFamily):
    """One `BoundPolicy` for each point, all from one copy of the rule that is taken now."""

    def __init__(self, rule: ParametricPolicy, context: PolicyContext) -> None:
        super().__init__(rule.space, "rule")
        self.context = context
        self._template = PolicyTemplate(rule.function, share_weights=True)

    def bind(self, parameters: Parameters) -> BoundPolicy:
        return BoundPolicy(self._template, parameters, self.context)

    def get_parameters(self, policy: Any) -> Parameters | None:
        is_member = isinstance(policy, BoundPolicy) and policy == self.bind(policy.parameters)
        return policy.parameters if is_member else None

    def compute_fingerprint(self) -> Fingerprint:
        return compute_policy_components(self._template.create_copy(0), "policies")


Family = DecisionTree | ParameterFamily


def create_family(policies: Any, context: PolicyContext, is_simulation: bool) -> Family | None:
    """Validate the argument `policies` of `find`. `is_simulation` says whether `env` is a simulation function."""
    if is_simulation != isinstance(policies, Mapping):
        raise InputError(
            "A function simulate(rng, **parameters) needs policies={name: range, ...}. An environment needs "
            "policies=gp.ParametricPolicy(function, {name: range, ...}), where the function gives the action. "
            "On the command line, name either with --policies module:name."
        )
    if isinstance(policies, Mapping):
        return ParameterFamily(ParameterSpace(policies))
    if isinstance(policies, ParametricPolicy):
        return RuleFamily(policies, context)
    if policies is not None and not isinstance(policies, DecisionTree):
        raise InputError(
            f"policies must be a gp.ParametricPolicy or a gp.DecisionTree, not a {type(policies).__name__}. "
            "Wrap a rule as gp.ParametricPolicy(rule, ranges). For a list of policies, use choose."
        )
    return policies


def decode_family(record: dict[str, Any] | None) -> Family | None:
    """Invert `describe`, except for the code of a rule."""
    if record is None:
        return None
    if record["kind"] == "tree":
        return DecisionTree(record["max_leaves"], record["feature_names"], record["action_names"], record["use_step"])
    return ParameterFamily(ParameterSpace.from_description(record["parameters"]), record["kind"])
