"""Policies as JSON. A policy that is the user's own code is never stored, and is encoded as `None`."""

import operator
from typing import Any

from goodpolicy.errors import InputError
from goodpolicy.policies.families import Family, ParameterFamily, ParameterSetting
from goodpolicy.policies.network import NetworkPolicy
from goodpolicy.policies.parameters import Parameters, restore_tuples
from goodpolicy.policies.tabular import Policy, validate_sparse_table
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_nodes import Leaf, Node, Split
from goodpolicy.policies.vector import VectorPolicy
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.serialization.json_codec import compute_digest, dumps
from goodpolicy.serialization.problems import validate_table_shape
from goodpolicy.serialization.spaces import decode_gym_space, decode_space, encode_gym_space, encode_space


def encode_policy(policy: Any) -> dict[str, Any] | None:
    """Return the self-contained form that a result stores."""
    if isinstance(policy, NetworkPolicy):
        return {
            "observation_space": encode_gym_space(policy.observation_space),
            "action_space": encode_gym_space(policy.action_space),
            "horizon": policy.horizon,
            "network": policy.parameters,
        }
    if isinstance(policy, TreePolicy):
        return {
            "observation_space": encode_gym_space(policy.observation_space),
            "action_space": encode_gym_space(policy.action_space),
            "horizon": policy.horizon,
            "tree": _encode_node(policy.root),
            "uses_masks": policy.uses_masks,
            "feature_names": policy.feature_names,
            "action_names": policy.action_names,
        }
    if isinstance(policy, ParameterSetting):
        return {"parameters": policy.parameters}
    if not isinstance(policy, Policy):
        return None
    return {
        "states": encode_space(policy.states),
        "actions": encode_space(policy.actions),
        "listed": policy.sparse_table.state_ids.tolist(),
        "table": policy.sparse_table.table.tolist(),
        "fallback": policy.sparse_table.fallback.tolist(),
        "allowed": policy.allowed,
    }


def decode_policy(record: dict[str, Any] | None) -> Any | None:
    if record is None:
        return None
    if "parameters" in record:
        return ParameterSetting(decode_parameters(record["parameters"]))
    if "observation_space" in record:
        spaces = decode_gym_space(record["observation_space"]), decode_gym_space(record["action_space"])
        if "network" in record:
            return NetworkPolicy(*spaces, record["horizon"], record["network"])
        names = record["feature_names"], record["action_names"]
        return TreePolicy(*spaces, record["horizon"], _decode_node(record["tree"]), bool(record["uses_masks"]), *names)
    states = decode_space(record["states"])
    actions = decode_space(record["actions"])
    sparse_table = validate_sparse_table(
        (record["listed"], record["table"], record["fallback"]), states.size, actions.size
    )
    validate_table_shape(record["allowed"], len(sparse_table.fallback), states, actions)
    return Policy(states, actions, sparse_table, record["allowed"])


def decode_parameters(record: dict[str, Any]) -> Parameters:
    return {name: restore_tuples(value) for name, value in record.items()}


def _encode_node(node: Node) -> dict[str, Any]:
    if isinstance(node, Leaf):
        return {"action": node.action}
    return {
        "feature": node.feature,
        "in" if isinstance(node.test, tuple) else "at_most": node.test,
        "if_true": _encode_node(node.if_true),
        "if_false": _encode_node(node.if_false),
    }


def _decode_node(record: dict[str, Any]) -> Node:
    if "action" in record:
        return Leaf(tuple(map(float, record["action"])))
    test = tuple(map(float, record["in"])) if "in" in record else float(record["at_most"])
    return Split(
        operator.index(record["feature"]), test, _decode_node(record["if_true"]), _decode_node(record["if_false"])
    )


def compute_policy_digest(policy: Any) -> str | None:
    """Return the digest by which results and studies identify a policy that can be stored."""
    if isinstance(policy, VectorPolicy):
        return policy.fingerprint
    if not isinstance(policy, Policy):
        return None
    return compute_digest([policy.sparse_table.state_ids, policy.sparse_table.table, policy.sparse_table.fallback])


class PolicyCodec:
    """The compact form that checkpoints and studies store, which omits the spaces of a table.

    Args:
        problem: `None` for policies that the caller passes again, which are not stored at all.
        family: If it has parameters, its members are stored as those.
    """

    def __init__(self, problem: Problem | None = None, family: Family | None = None) -> None:
        self._problem = problem
        self._family = family if isinstance(family, ParameterFamily) else None

    def compute_digest(self, policy: Any) -> str | None:
        """Return `None` if `policy` cannot be stored."""
        if self._family is not None and (parameters := self._family.get_parameters(policy)) is not None:
            return compute_digest([dumps(parameters)])
        return compute_policy_digest(policy)

    def encode(self, policy: Any) -> Any | None:
        if self._family is not None and (parameters := self._family.get_parameters(policy)) is not None:
            return {"parameters": parameters}
        if self._problem is not None and isinstance(policy, VectorPolicy):
            return encode_policy(policy)
        if isinstance(self._problem, TabularProblem) and isinstance(policy, Policy):
            return [policy.sparse_table.state_ids, policy.sparse_table.table, policy.sparse_table.fallback]
        return None

    def decode(self, record: Any | None) -> Any | None:
        problem = self._problem
        if record is None:
            return None
        if self._family is not None and "parameters" in record:
            return self._family.bind(decode_parameters(record["parameters"]))
        if isinstance(record, dict):
            return decode_policy(record)
        if not isinstance(problem, TabularProblem):
            raise InputError("A stored policy is a table, but the spaces are not finite.")
        sparse_table = validate_sparse_table(record, problem.states.size, problem.actions.size)
        if len(sparse_table.fallback) != problem.horizon:
            raise InputError(f"A stored policy covers {len(sparse_table.fallback)} steps, not {problem.horizon}.")
        return Policy(problem.states, problem.actions, sparse_table, problem.allowed)
