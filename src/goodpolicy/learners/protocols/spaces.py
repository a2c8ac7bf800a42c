"""The kinds of protocol: trees, tables and a user's rule. Each can be fitted to action values, and varied."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.learners.protocols.config import PROTOCOL
from goodpolicy.learners.protocols.value_model import StepBatch, ValueModel
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.policies.adapters import PolicyContext, create_policy_adapter
from goodpolicy.policies.adherence import call_policy
from goodpolicy.policies.families import DecisionTree, Family, ParameterFamily
from goodpolicy.policies.snapshots import PolicySnapshot
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_nodes import Leaf, Node, Path, Split, iterate_nodes, replace_node, simplify_tree
from goodpolicy.problem.problem import Problem, TabularProblem


def compute_batch_actions(policy: Any, batch: StepBatch, row_count: int | None = None) -> Floats:
    """Return the flattened actions that `policy` takes in the first `row_count` rows of `batch`."""
    problem = batch.problem
    rows = slice(row_count)
    masks = None if batch.masks is None else batch.masks[rows]
    if isinstance(policy, TreePolicy):
        return policy.compute_actions(batch.states[rows], batch.steps[rows], masks)
    if isinstance(policy, PolicySnapshot) and isinstance(function := policy.create_copy(0), partial | FunctionType):
        # A copy for each episode would take most of the time, and only an object has memory.
        policy = create_policy_adapter(function, PolicyContext(problem.action_space)).compute_action
    states = batch.raw_states[rows]
    if isinstance(problem, TabularProblem):
        states = list(map(problem.states.value, map(int, states)))
    return np.array(
        [
            call_policy(policy, state, step, None if masks is None else masks[row], problem.action_encoding)
            for row, (state, step) in enumerate(zip(states, batch.steps.tolist(), strict=False))
        ]
    )


class ProtocolSpace(ABC):
    @abstractmethod
    def list_initial_protocols(self, options: Floats) -> list[Any]:
        """Return varied protocols for a study without any episode."""

    @abstractmethod
    def fit_protocol(self, model: ValueModel, action_values: Floats, min_gain: float) -> Any:
        """Return a protocol whose actions have a high sum of `action_values`. A branch must add `min_gain` to it."""

    @abstractmethod
    def iterate_variants(self, protocol: Any, model: ValueModel) -> Iterator[Any]:
        """Yield protocols that differ from `protocol` in one respect."""


class TreeSpace(ProtocolSpace):
    def __init__(self, problem: Problem, family: DecisionTree) -> None:
        self._language = TreeLanguage(problem, family)
        self._uses_masks = isinstance(problem, TabularProblem) and problem.allowed is not None

    def list_initial_protocols(self, options: Floats) -> list[Any]:
        return [self._build_policy(self._language.create_leaf(option)) for option in options]

    def fit_protocol(self, model: ValueModel, action_values: Floats, min_gain: float) -> TreePolicy:
        features = np.column_stack([model.batch.states, model.batch.steps])

        def create_leaf(rows: Ints) -> Leaf:
            return self._language.create_leaf(model.options[action_values[rows].sum(axis=0).argmax()])

        def find_split(path: Path, rows: Ints) -> tuple[float, Path, Ints, int, Any]:
            splits = [
                (gain, path, rows, feature, test)
                for feature in self._language.features
                for gain, test in self._iterate_tests(feature, features[rows, feature], action_values[rows])
            ]
            return max(splits, key=lambda split: split[0], default=(0.0, path, rows, 0, 0.0))

        root: Node = create_leaf(np.arange(len(features)))
        frontier = [find_split((), np.arange(len(features)))]
        for _ in range(self._language.max_leaves - 1):
            frontier.sort(key=lambda split: split[0])
            gain, path, rows, feature, test = frontier.pop()
            if gain <= min_gain:
                break
            outcomes = Split(feature, test, root, root).evaluate(features[rows])
            split = Split(feature, test, create_leaf(rows[outcomes]), create_leaf(rows[~outcomes]))
            root = replace_node(root, path, split)
            frontier += [find_split((*path, outcome), rows[outcomes == outcome]) for outcome in (True, False)]
        return self._build_policy(simplify_tree(root, features))

    def iterate_variants(self, protocol: Any, model: ValueModel) -> Iterator[Any]:
        features = np.column_stack([model.batch.states, model.batch.steps])
        for path, node in iterate_nodes(protocol.root):
            for leaf in map(self._language.create_leaf, model.options if isinstance(node, Leaf) else ()):
                yield self._build_policy(simplify_tree(replace_node(protocol.root, path, leaf), features))

    def _build_policy(self, root: Node) -> TreePolicy:
        return self._language.build_policy(root, self._uses_masks)

    def _iterate_tests(self, feature: int, values: Floats, action_values: Floats) -> Iterator[tuple[float, Any]]:
        """Yield the best test for each order of the feature's values, with its gain."""
        levels, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(levels) < 2:
            return
        sums = np.column_stack([np.bincount(inverse, column) for column in action_values.T])
        totals = sums.sum(axis=0)

        def find_best_prefix(order: Ints) -> tuple[float, int]:
            prefixes = sums[order].cumsum(axis=0)[:-1]
            gains = prefixes.max(axis=1) + (totals - prefixes).max(axis=1) - totals.max()
            return float(gains.max()), int(gains.argmax()) + 1

        if self._language.allows_threshold[feature]:
            gain, size = find_best_prefix(np.arange(len(levels)))
            threshold = self._language.round_threshold(feature, (levels[size - 1] + levels[size]) / 2, values)
            if levels[0] <= threshold < levels[-1]:
                yield gain, threshold
        for column in sums.T if self._language.allows_set[feature] else ():
            order = np.argsort((column - sums[:, totals.argmax()]) / counts)
            gain, size = find_best_prefix(order)
            yield gain, tuple(np.sort(levels[min(order[:size], order[size:], key=len)]).tolist())


class TableSpace(ProtocolSpace):
    """Tables that list the states which were seen."""

    def __init__(self, problem: TabularProblem) -> None:
        self._problem = problem

    def list_initial_protocols(self, options: Floats) -> list[Any]:
        empty_table = np.empty((0, self._problem.horizon), np.int64)
        actions = self._problem.index_action_vectors(options)
        return [self._build_policy(np.empty(0, np.int64), empty_table, action) for action in actions]

    def fit_protocol(self, model: ValueModel, action_values: Floats, min_gain: float) -> Any:
        states, inverse = np.unique(model.batch.raw_states, return_inverse=True)
        sums = np.zeros((len(states), self._problem.horizon, len(model.options)))
        np.add.at(sums, (inverse, model.batch.steps), action_values)
        # A state has one action for all steps, unless another gains enough at some step.
        sums[np.arange(len(states)), :, sums.sum(axis=1).argmax(axis=1)] += min_gain + 1e-12
        actions = self._problem.index_action_vectors(model.options)
        return self._build_policy(states, actions[sums.argmax(axis=2)], actions[action_values.sum(axis=0).argmax()])

    def iterate_variants(self, protocol: Any, model: ValueModel) -> Iterator[Any]:
        states, counts = np.unique(model.batch.raw_states, return_counts=True)
        for row in np.argsort(-counts)[: PROTOCOL.max_action_count]:
            for action in self._problem.index_action_vectors(model.options):
                table = protocol.get_action_indices(states).T.copy()
                table[row] = action
                yield self._build_policy(states, table, protocol.sparse_table.fallback[0])

    def _build_policy(self, states: Ints, table: Any, fallback_action: int) -> Any:
        fallback = np.full(self._problem.horizon, fallback_action, np.int32)
        return self._problem.build_sparse_policy(states.astype(np.int64), table.astype(np.int32), fallback)


class RuleSpace(ProtocolSpace):
    def __init__(self, family: ParameterFamily, rng: np.random.Generator) -> None:
        self._family = family
        self._rng = rng
        self._center = np.full(len(family.space.dimensions), 0.5)

    def list_initial_protocols(self, options: Floats) -> list[Any]:
        return self._sample_protocols(self._center, PROTOCOL.rule_scales[0])

    def fit_protocol(self, model: ValueModel, action_values: Floats, min_gain: float) -> Any:
        def sum_values(protocol: Any) -> float:
            actions = compute_batch_actions(protocol, model.batch, PROTOCOL.search_step_count)
            nearest = np.square(actions[:, None] - model.options).sum(axis=2).argmin(axis=1)
            return float(action_values[np.arange(len(actions)), nearest].sum())

        point = self._center
        for scale in PROTOCOL.rule_scales:
            best = max(self._sample_protocols(point, scale), key=sum_values)
            point = self._family.space.get_point(best.parameters)
        return best

    def iterate_variants(self, protocol: Any, model: ValueModel) -> Iterator[Any]:
        yield from self._sample_protocols(self._family.space.get_point(protocol.parameters), PROTOCOL.rule_scales[1])

    def _sample_protocols(self, center: Floats, scale: float) -> list[Any]:
        """The first is at `center`."""
        points = [center, *self._rng.normal(center, scale, (PROTOCOL.rule_sample_count, len(center)))]
        return list(dict.fromkeys(self._family.bind(self._family.space.get_values(point)) for point in points))


def create_protocol_space(problem: Problem, family: Family | None, rng: np.random.Generator) -> ProtocolSpace:
    if family is None:
        assert isinstance(problem, TabularProblem)
        return TableSpace(problem)
    return TreeSpace(problem, family) if isinstance(family, DecisionTree) else RuleSpace(family, rng)
