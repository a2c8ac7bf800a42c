"""Fits a tree to a teacher's actions by best-first CART. scikit-learn's trees cannot test membership in a set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.learners.trees.config import TREE
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.policies.tree_nodes import Leaf, Node, Path, Split, replace_node


class _Expansion(NamedTuple):
    gain: float
    path: Path
    rows: Ints
    feature: int = 0
    test: float | tuple[float, ...] = 0.0


def fit_imitations(language: TreeLanguage, features: Floats, actions: Floats, rng: np.random.Generator) -> list[Node]:
    """Return varied trees that map the rows of `features` to those of `actions`. The first fits best."""
    trees = [fit_tree(language, features, actions, language.features, language.max_leaves)]
    for _ in range(TREE.imitation_count - 1):
        rows = rng.integers(len(features), size=max(1, len(features) // 4))
        columns = [feature for feature in language.features if rng.random() < 0.7]
        leaf_count = int(rng.integers(language.max_leaves // 2, language.max_leaves)) + 1
        trees.append(fit_tree(language, features[rows], actions[rows], columns, leaf_count))
    return trees


def fit_tree(language: TreeLanguage, features: Floats, actions: Floats, columns: list[int], leaf_count: int) -> Node:
    """Split on `columns` where the squared error of the encoded actions falls most."""
    targets = _encode_actions(language, actions)

    def create_leaf(rows: Ints) -> Leaf:
        distances = np.square(targets[rows] - targets[rows].mean(axis=0)).sum(axis=1)
        return language.create_leaf(actions[rows[distances.argmin()]])

    def find_expansion(path: Path, rows: Ints) -> _Expansion:
        options = (
            _Expansion(gain, path, rows, column, test)
            for column in columns
            for gain, test in _iterate_tests(language, column, features[rows, column], targets[rows])
        )
        return max(options, key=lambda option: option.gain, default=_Expansion(0.0, path, rows))

    all_rows = np.arange(len(features))
    root: Node = create_leaf(all_rows)
    frontier = [find_expansion((), all_rows)]
    for _ in range(leaf_count - 1):
        frontier.sort(key=lambda option: option.gain)
        gain, path, rows, feature, test = frontier.pop()
        if gain < 1e-9:
            break
        outcomes = Split(feature, test, root, root).evaluate(features[rows])
        root = replace_node(root, path, Split(feature, test, create_leaf(rows[outcomes]), create_leaf(rows[~outcomes])))
        frontier += [find_expansion((*path, outcome), rows[outcomes == outcome]) for outcome in (True, False)]
    return root


def _encode_actions(language: TreeLanguage, actions: Floats) -> Floats:
    """Return indicators for a component with few values, and otherwise its standardised value."""
    parts = [
        values[:, None] == np.unique(values)
        if count <= TREE.max_class_count
        else (values[:, None] - values.mean()) / (values.std() or 1.0)
        for values, count in zip(actions.T, language.actions.value_counts, strict=True)
    ]
    return np.hstack(parts, dtype=np.float64)


def _iterate_tests(
    language: TreeLanguage, feature: int, values: Floats, targets: Floats
) -> Iterator[tuple[float, float | tuple[float, ...]]]:
    """Yield the best test of each kind on one feature, with its gain."""
    levels, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(levels) < 2:
        return
    sums = np.column_stack([np.bincount(inverse, column) for column in (targets - targets.mean(axis=0)).T])

    def find_best_prefix(order: Ints) -> tuple[float, int]:
        sizes = counts[order].cumsum()[:-1]
        gains = np.square(sums[order].cumsum(axis=0)[:-1]).sum(axis=1) * len(values) / sizes / (len(values) - sizes)
        return float(gains.max()), int(gains.argmax()) + 1

    if language.allows_threshold[feature]:
        gain, size = find_best_prefix(np.arange(len(levels)))
        threshold = language.round_threshold(feature, (levels[size - 1] + levels[size]) / 2, values)
        if levels[0] <= threshold < levels[-1]:
            yield gain, threshold
    for column in sums.T if language.allows_set[feature] else ():
        order = np.argsort(column / counts)
        gain, size = find_best_prefix(order)
        members = min(order[:size], order[size:], key=len)
        yield TREE.set_gain_factor * gain, tuple(np.sort(levels[members]).tolist())
