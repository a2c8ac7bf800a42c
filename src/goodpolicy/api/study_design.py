"""What a study compares: its protocols, its baseline and its stages, as they are declared and stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from goodpolicy.core.fingerprints import Fingerprint, find_mismatch
from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.errors import InputError
from goodpolicy.io.names import make_name_parser
from goodpolicy.learners.plugin import freeze_policy
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.policies.adapters import PolicyContext
from goodpolicy.policies.families import DecisionTree, Family, RuleFamily, create_family, decode_family
from goodpolicy.policies.fingerprints import compute_policy_components
from goodpolicy.policies.parametric import ParametricPolicy, get_function_name
from goodpolicy.policies.tabular import Policy
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_nodes import Leaf
from goodpolicy.policies.vector import VectorPolicy
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.serialization.json_codec import is_same_value
from goodpolicy.serialization.policies import decode_policy, encode_policy

DEFAULT_MAX_LEAVES = 6


@dataclass(frozen=True)
class StudyDesign:
    """Attributes:
    baseline: A frozen policy. `None` for usual care, and for a function that was not passed again.
    baseline_record: Its stored form, with a `kind` of "name", "policy" or "function", and a `name`.
    missing_arguments: Those of `Study.open` without which the study can only be read.
    """

    family: Family | None = None
    baseline: Any = None
    baseline_record: dict[str, Any] | None = None
    missing_arguments: tuple[str, ...] = ()

    @classmethod
    def declare(cls, problem: Problem, policies: Any, baseline: Any) -> "StudyDesign":
        """Validate the arguments of `Study.create`."""
        if policies is None and not isinstance(problem, TabularProblem):
            policies = DecisionTree(DEFAULT_MAX_LEAVES)
        if not isinstance(policies, DecisionTree | ParametricPolicy | None):
            raise InputError(f"policies must be a gp.DecisionTree or a gp.ParametricPolicy, not {policies!r}.")
        context = PolicyContext(problem.action_space)
        family = create_family(policies, context, is_simulation=False)
        if isinstance(family, DecisionTree):
            TreeLanguage(problem, family)  # Validates the names.
        if baseline is None:
            return cls(family)
        if isinstance(baseline, str):
            if re.fullmatch(r"(protocol \d+)?", baseline.strip()):
                raise InputError(f'baseline={baseline!r} cannot name usual care. Use a name such as "usual care".')
            if (constant := _build_constant_policy(problem, baseline)) is None:
                return cls(family, None, {"kind": "name", "name": baseline})
            return cls(family, constant, {"kind": "policy", "name": baseline, "policy": encode_policy(constant)})
        if isinstance(baseline, Mapping):
            baseline = _tabulate_baseline(problem, baseline)
        if isinstance(baseline, VectorPolicy):
            baseline.validate_spaces(problem.observation_space, problem.action_space)
        elif isinstance(baseline, Policy) and (baseline.states, baseline.actions) != _get_finite_spaces(problem):
            raise InputError("The baseline is a table for other states or actions. Declare the same, in its order.")
        frozen = freeze_policy(baseline, problem, context)
        if isinstance(frozen, Policy | VectorPolicy):
            return cls(family, frozen, {"kind": "policy", "name": "baseline", "policy": encode_policy(frozen)})
        return cls(family, frozen, {"kind": "function", "name": get_function_name(baseline)})

    @classmethod
    def restore(cls, settings: dict[str, Any], problem: Problem, policies: Any, baseline: Any) -> "StudyDesign":
        """Combine a study's settings with the code that was passed again, which must be unchanged."""
        record = settings["baseline"]
        family = decode_family(settings["family"])
        if isinstance(baseline, str) and record is not None and record["kind"] == "name" and record["name"] == baseline:
            baseline = None  # A stored study may call usual care by an action's name.
        given = cls.declare(problem, policies, baseline)
        if policies is not None and not is_same_value(given.family and given.family.describe(), settings["family"]):
            raise InputError("policies differs from the study's. Pass the same rule and ranges, or omit it.")
        if baseline is not None and not is_same_value(given.baseline_record, record):
            raise InputError("baseline differs from the study's. Pass the same one, or omit it.")
        if (path := find_mismatch(settings["fingerprint"], given.compute_fingerprint())) is not None:
            raise InputError(f"{path.partition('@')[0]} has changed since the study was created. Pass the original.")
        needs_rule = policies is None and (settings["family"] or {}).get("kind") == "rule"
        needs_function = baseline is None and record is not None and record["kind"] == "function"
        return cls(
            family if policies is None else given.family,
            decode_policy(record["policy"]) if record is not None and "policy" in record else given.baseline,
            record,
            ("policies",) * needs_rule + ("baseline",) * needs_function,
        )

    def compute_fingerprint(self) -> Fingerprint:
        """Digest the code, which the study cannot store."""
        fingerprint = self.family.compute_fingerprint() if isinstance(self.family, RuleFamily) else {}
        is_function = self.baseline is not None and not isinstance(self.baseline, Policy | VectorPolicy)
        return fingerprint | (compute_policy_components(self.baseline, "baseline") if is_function else {})

    def require_code(self) -> None:
        if self.missing_arguments:
            names = " and ".join(self.missing_arguments)
            options = " and ".join(f"--{name} module:name" for name in self.missing_arguments)
            message = f"A study stores no code. Pass {names} again: to Study.open, or as {options}."
            if "baseline" in self.missing_arguments and self.baseline_record is not None:
                message += f" The baseline is the function {self.baseline_record['name']}."
            raise InputError(message)


def _get_finite_spaces(problem: Problem) -> Any:
    return (problem.states, problem.actions) if isinstance(problem, TabularProblem) else None


def _build_constant_policy(problem: Problem, action_name: str) -> Policy | VectorPolicy | None:
    """Return the policy that always takes the named action, or `None` if no action has that name."""
    if not isinstance(problem.action_space, NamedSpace):
        return None
    try:
        action = make_name_parser(problem.action_space.names)(action_name)
    except InputError:
        return None
    if isinstance(problem, TabularProblem):
        return problem.policy(np.full((problem.horizon, problem.states.size), action))
    return TreePolicy(problem.observation_space, problem.action_space, problem.horizon, Leaf((float(action),)))


def _tabulate_baseline(problem: Problem, actions_by_state: Mapping[Any, Any]) -> Policy:
    """Each state has one action, or a list with one for each step."""
    if not isinstance(problem, TabularProblem):
        raise InputError("A baseline can be a dict only if states is a list of names. For a rule, pass rule.bind(...).")
    table = np.zeros((problem.horizon, problem.states.size), np.int64)
    for state in map(problem.states.value, range(problem.states.size)):
        if state not in actions_by_state:
            raise InputError(
                f"baseline has no action for the state {state!r}. Give one for each state, also final ones."
            )
    for state, actions in actions_by_state.items():
        try:
            indices = list(map(problem.actions.index, actions if isinstance(actions, list) else [actions]))
            table[:, problem.states.index(state)] = indices
        except (InputError, ValueError) as error:
            raise InputError(f"baseline needs one action, or one for each step, in {state!r}: {error}.") from None
    return problem.policy(table)
