"""Improves trees by mutation and selection, on their returns under a model."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from goodpolicy.core.interrupts import check_deadline
from goodpolicy.kernels.jit import Bools, Floats
from goodpolicy.learners.trees.config import TREE
from goodpolicy.learners.trees.imitation import fit_imitations
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.policies.tree_nodes import (
    Forest,
    Leaf,
    Node,
    Split,
    count_leaves,
    iterate_nodes,
    replace_node,
    select_rows,
    simplify_tree,
)

# Returns the mean and the variance of each tree's return. The flag asks for more precision.
ScoreFunction = Callable[[Sequence[Node], bool], tuple[Floats, Floats]]


class TreeEvolution:
    """A (μ + λ) evolution strategy. Parents are scored again in each generation, so a lucky score does not last."""

    def __init__(self, language: TreeLanguage, rng: np.random.Generator) -> None:
        self._language = language
        self._rng = rng
        self._parents: list[Node] = []

    def search_tree(
        self,
        features: Floats,
        actions: Floats,
        masks: Bools | None,
        score: ScoreFunction,
        generation_count: int,
        max_stalled_count: float = math.inf,
    ) -> Node:
        """Return the best tree, starting from the last call's parents and from imitations of a teacher.

        Args:
            features: Shape (rows, observation size + 1). Typical states, with their steps.
            actions: The teacher's flattened action in each.
            masks: The admissible actions in each.
            max_stalled_count: The search ends after this many generations with the same best tree.
        """
        self._features = features
        self._actions = actions
        imitations = fit_imitations(self._language, features, actions, self._rng)
        parents = self._select_best([*self._parents, *imitations], score, is_final=False)
        best_trees = [parents[0]]
        while len(best_trees) <= generation_count and best_trees.count(parents[0]) <= max_stalled_count:
            check_deadline()
            ranks = self._rng.geometric(0.3, TREE.population_size - len(parents)) - 1
            children = [self._mutate_tree(parents[rank % len(parents)]) for rank in ranks]
            parents = self._select_best([*parents, *children], score, is_final=False)
            best_trees.append(parents[0])
        self._parents = self._select_best([*self._parents[:1], *parents], score, is_final=True)
        return self._parents[0] if masks is None else self._replace_masked_actions(self._parents[0], masks)

    def _replace_masked_actions(self, root: Node, masks: Bools) -> Node:
        """Let a leaf whose action is never admissible name the action that is taken instead."""
        features = self._features
        taken = Forest([root], self._language.actions).compute_actions(features[:, :-1], features[:, -1], masks)
        for path, node in iterate_nodes(root):
            rows = select_rows(root, path, np.hstack([features, taken]))[:, features.shape[1] :]
            if isinstance(node, Leaf) and (rows == rows[0]).all():
                root = replace_node(root, path, Leaf(tuple(rows[0].tolist())))
        return simplify_tree(root, features)

    def _select_best(self, trees: list[Node], score: ScoreFunction, is_final: bool) -> list[Node]:
        trees = list(dict.fromkeys(simplify_tree(tree, self._features) for tree in trees))
        means, variances = score(trees, is_final)
        scale = float(np.sqrt(variances[means.argmax()])) + 1e-6 * float(np.abs(means).max()) + 1e-12
        penalties = [
            TREE.leaf_penalty * count_leaves(tree) + TREE.step_penalty * self._uses_step(tree) for tree in trees
        ]
        order = np.argsort(scale * np.array(penalties) - means, kind="stable")
        return [trees[index] for index in order[: TREE.parent_count]]

    def _uses_step(self, tree: Node) -> bool:
        step_feature = self._language.step_feature
        return any(isinstance(node, Split) and node.feature == step_feature for _, node in iterate_nodes(tree))

    def _mutate_tree(self, root: Node) -> Node:
        rng = self._rng
        for _ in range(rng.geometric(0.6)):
            nodes = list(iterate_nodes(root))
            path, node = nodes[rng.integers(len(nodes))]
            if len(rows := select_rows(root, path, self._features)):
                root = replace_node(root, path, self._mutate_node(node, rows))
        while count_leaves(root) > self._language.max_leaves:
            splits = [(path, node) for path, node in iterate_nodes(root) if count_leaves(node) == 2]
            path, split = splits[rng.integers(len(splits))]
            root = replace_node(root, path, self._sample_branch(split))
        return root

    def _mutate_node(self, node: Node, rows: Floats) -> Node:
        """`rows` are the states that reach `node`."""
        draw = self._rng.random()
        if draw < 0.6:
            return self._mutate_leaf(node) if isinstance(node, Leaf) else self._shift_test(node, rows)
        if isinstance(node, Split) and draw < 0.7:
            return self._sample_branch(node)
        if isinstance(node, Split) and draw < 0.85:
            return self._sample_split(rows, node.if_true, node.if_false)
        return self._sample_split(rows, node, self._mutate_leaf(node))

    def _sample_branch(self, node: Node) -> Node:
        assert isinstance(node, Split)
        return node.if_true if self._rng.random() < 0.5 else node.if_false

    def _mutate_leaf(self, node: Node) -> Leaf:
        rng = self._rng
        encoding = self._language.actions
        action = self._actions[rng.integers(len(self._actions))]
        if isinstance(node, Leaf) and rng.random() < 0.8:
            action = np.array(node.action)
            column = rng.integers(encoding.size)
            count = encoding.value_counts[column]
            if count <= TREE.max_category_count:
                offset = action[column] - encoding.low[column] + rng.integers(1, max(2, count))
                action[column] = encoding.low[column] + offset % count
            else:
                spread = self._actions[:, column].std() or 0.1 * abs(action[column]) or 1.0
                action[column] += spread * rng.choice([0.15, 0.5, 1.5]) * rng.standard_normal()
        return self._language.create_leaf(action)

    def _shift_test(self, split: Split, rows: Floats) -> Split:
        rng = self._rng
        values = rows[:, split.feature]
        if isinstance(split.test, tuple):
            return split._replace(test=tuple(sorted(set(split.test) ^ {float(rng.choice(values))})))
        shifted = split.test + values.std() * rng.choice([0.1, 0.3, 1.0]) * rng.standard_normal()
        is_integer = bool((values == np.rint(values)).all())
        if is_integer:
            shifted = split.test + np.sign(shifted - split.test) * np.ceil(abs(shifted - split.test))
        return split._replace(test=self._language.round_threshold(split.feature, shifted, values))

    def _sample_split(self, rows: Floats, first: Node, second: Node) -> Split:
        rng = self._rng
        language = self._language
        feature = language.features[rng.integers(len(language.features))]
        value = float(rng.choice(rows[:, feature]))
        if not language.allows_threshold[feature] or (language.allows_set[feature] and rng.random() < 0.5):
            return Split(feature, (value,), second, first)
        threshold = language.round_threshold(feature, value, rows[:, feature])
        return Split(feature, threshold, *((first, second) if rng.random() < 0.5 else (second, first)))
