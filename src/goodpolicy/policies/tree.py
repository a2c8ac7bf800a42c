"""A decision tree as a policy."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.policies.tree_features import describe_features
from goodpolicy.policies.tree_nodes import Forest, Leaf, Node, Split, count_leaves, iterate_nodes
from goodpolicy.policies.tree_source import convert_to_plain, format_test, iterate_lines, write_function
from goodpolicy.policies.vector import VectorPolicy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MASK_NOTE = "If that action is not admissible, take the first one that is."


class TreePolicy(VectorPolicy):
    """Print it for nested if/else. Its thresholds are exactly the printed ones.

    Args:
        root: The tree, on flattened observations and actions.
        uses_masks: Whether an action that a mask forbids is replaced by the first admissible one.
        feature_names: As in `DecisionTree`.
        action_names: As in `DecisionTree`.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        horizon: int,
        root: Node,
        uses_masks: bool = False,
        feature_names: Any = None,
        action_names: Any = None,
    ) -> None:
        super().__init__(observation_space, action_space, horizon)
        self._root = root
        self.uses_masks = uses_masks
        self.feature_names = None if feature_names is None else tuple(feature_names)
        self.action_names = None if action_names is None else tuple(action_names)
        self._features = describe_features(self._observations, self.feature_names)
        if action_names is not None and not (
            isinstance(action_space, spaces.Discrete) and len(action_names) == action_space.n
        ):
            raise InputError(f"action_names needs one name for each action of a Discrete space, not of {action_space}.")
        for _, node in iterate_nodes(root):
            if isinstance(node, Split) and not 0 <= node.feature < len(self._features):
                raise InputError(f"The tree tests feature {node.feature}, but there are {len(self._features)}.")
            if isinstance(node, Leaf) and tuple(self._actions.project(np.array(node.action))) != node.action:
                raise InputError(f"The tree's action {node.action} is not in {action_space}.")
        self._forest = Forest([root], self._actions)
        self.fingerprint = hashlib.sha256(repr((root, uses_masks)).encode()).hexdigest()

    @property
    def root(self) -> Node:
        return self._root

    @property
    def leaf_count(self) -> int:
        return count_leaves(self._root)

    def compute_actions(self, vectors: Floats, steps: Ints, masks: Bools | None) -> Floats:
        return self._forest.compute_actions(vectors, steps, masks if self.uses_masks else None)

    def to_python(self, name: str = "select_action") -> str:
        """Return the source of a function `name(observation, step=0)` that takes the same actions.

        It imports nothing, or NumPy if the actions are arrays. If the environment has masks, it takes `action_mask`.
        """
        return write_function(self._root, self._features, self._actions, self.uses_masks, name)

    def plot(self) -> "Figure":
        """Draw the tree."""
        from goodpolicy.policies.tree_plot import plot_tree  # Matplotlib is slow to import.

        return plot_tree(self._root, self.format_node)

    def format_node(self, node: Node) -> str:
        """Return a split's test or a leaf's action, in the user's names."""
        if isinstance(node, Split):
            return format_test(node, self._features[node.feature], self._features[node.feature].name)
        if self.action_names is not None:
            return str(self.action_names[int(node.action[0] - self._actions.low[0])])
        action = convert_to_plain(self._actions.unflatten(np.array(node.action)))
        return action if isinstance(action, str) else f"action {action}"

    def __str__(self) -> str:
        return "\n".join(
            [*iterate_lines(self._root, self.format_node, self.format_node), *[MASK_NOTE] * self.uses_masks]
        )

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._horizon, self._root, self.uses_masks, self.feature_names, self.action_names
        return type(self), (self.observation_space, self.action_space, *arguments)
