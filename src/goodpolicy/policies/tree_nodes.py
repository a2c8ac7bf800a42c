"""The nodes of a decision tree, and the evaluation of many trees at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.policies.encoding import ActionEncoding

Path = tuple[bool, ...]  # The outcomes of the tests from the root to a node.


class Leaf(NamedTuple):
    """`action` is flattened."""

    action: tuple[float, ...]


class Split(NamedTuple):
    """Tests one feature: a component of the flattened observation or, after those, the step.

    Attributes:
        test: A threshold that the feature must not exceed, or the values among which it must be.
    """

    feature: int
    test: float | tuple[float, ...]
    if_true: "Node"
    if_false: "Node"

    def evaluate(self, features: Floats) -> Bools:
        """Return the outcome of the test for each row of `features`."""
        values = features[:, self.feature]
        return np.isin(values, self.test) if isinstance(self.test, tuple) else values <= self.test


Node = Leaf | Split


def iterate_nodes(node: Node, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Yield each node with its path, parents first."""
    yield path, node
    if isinstance(node, Split):
        yield from iterate_nodes(node.if_true, (*path, True))
        yield from iterate_nodes(node.if_false, (*path, False))


def count_leaves(node: Node) -> int:
    return sum(isinstance(each, Leaf) for _, each in iterate_nodes(node))


def replace_node(root: Node, path: Path, replacement: Node) -> Node:
    if not path:
        return replacement
    assert isinstance(root, Split)
    if path[0]:
        return root._replace(if_true=replace_node(root.if_true, path[1:], replacement))
    return root._replace(if_false=replace_node(root.if_false, path[1:], replacement))


def select_rows(root: Node, path: Path, features: Floats) -> Floats:
    """Return the rows of `features` that reach the node at `path`."""
    for outcome in path:
        assert isinstance(root, Split)
        features = features[root.evaluate(features) == outcome]
        root = root.if_true if outcome else root.if_false
    return features


def simplify_tree(node: Node, features: Floats) -> Node:
    """Remove the splits that have equal branches, or that send every row of `features` one way."""
    if isinstance(node, Leaf):
        return node
    outcomes = node.evaluate(features)
    if outcomes.all() or not outcomes.any():
        return simplify_tree(node.if_true if outcomes.all() else node.if_false, features)
    if_true = simplify_tree(node.if_true, features[outcomes])
    if_false = simplify_tree(node.if_false, features[~outcomes])
    return if_true if if_true == if_false else Split(node.feature, node.test, if_true, if_false)


class Forest:
    """Trees in flat arrays, in which a leaf is its own child."""

    def __init__(self, trees: Sequence[Node], actions: ActionEncoding) -> None:
        entries = [(index, path, node) for index, tree in enumerate(trees) for path, node in iterate_nodes(tree)]
        rows = {(index, path): row for row, (index, path, _) in enumerate(entries)}
        self._encoding = actions
        self._depth = max(len(path) for _, path, _ in entries)
        self._roots = np.array([rows[index, ()] for index in range(len(trees))])
        self._features = np.zeros(len(entries), np.int64)
        self._thresholds = np.full(len(entries), -np.inf)
        self._children = np.arange(len(entries)).repeat(2).reshape(-1, 2)
        self._actions = np.zeros((len(entries), actions.size))
        members = []
        for row, (index, path, node) in enumerate(entries):
            if isinstance(node, Leaf):
                self._actions[row] = node.action
                continue
            self._features[row] = node.feature
            self._children[row] = rows[index, (*path, False)], rows[index, (*path, True)]
            if isinstance(node.test, tuple):
                members += [complex(row, value) for value in node.test]
            else:
                self._thresholds[row] = node.test
        self._members = np.sort(np.array(members, np.complex128))  # A pair of a row and a value, as one sortable key.

    def compute_actions(self, observations: Floats, steps: Ints | Floats, masks: Bools | None) -> Floats:
        """Return action vectors. Each tree takes an equal number of consecutive rows.

        A component that `masks` forbids is replaced by its lowest admissible value.
        """
        features = np.column_stack([observations, steps])
        rows = np.arange(len(features))
        nodes = self._roots.repeat(len(features) // len(self._roots))
        for _ in range(self._depth):
            values = features[rows, self._features[nodes]]
            outcomes = values <= self._thresholds[nodes]
            if len(self._members):
                keys = nodes + 1j * values
                outcomes |= self._members.take(self._members.searchsorted(keys), mode="clip") == keys
            nodes = self._children[nodes, outcomes.view(np.int8)]
        actions: Floats = self._actions[nodes]
        if masks is None or masks.all():
            return actions
        encoding = self._encoding
        encoding.validate_masks(masks)
        scores = np.zeros(masks.shape)
        for column, columns in encoding.score_slices.items():
            scores[rows, columns.start + (actions[:, column] - encoding.low[column]).astype(np.int64)] = 1.0
        return encoding.decode_outputs(scores, masks)
