"""The tests and the actions that a tree may contain."""

import math
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.trees.config import TREE
from goodpolicy.policies.encoding import ActionEncoding
from goodpolicy.policies.families import DecisionTree
from goodpolicy.policies.parameters import round_to_resolution
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_features import describe_features
from goodpolicy.policies.tree_nodes import Leaf, Node
from goodpolicy.problem.problem import Problem


class TreeLanguage:
    """Features are the components of a flattened observation, and then the step.

    Attributes:
        features: Those that may be tested.
        allows_threshold: For each feature. Names have no order.
        allows_set: For each feature, whether it may be tested for membership in a set.
    """

    def __init__(self, problem: Problem, family: DecisionTree) -> None:
        encoding = problem.observation_encoding
        self.actions = ActionEncoding(problem.action_space)
        self.max_leaves = family.max_leaves
        self.step_feature = encoding.size
        self.features = list(range(encoding.size + (family.use_step and problem.horizon > 1)))
        descriptions = describe_features(encoding, None)
        self.allows_threshold = [feature.values is None for feature in descriptions]
        is_small = (encoding.value_counts > 2) & (encoding.value_counts <= TREE.max_category_count)
        is_index = encoding.is_integer & (not problem.observation_space.shape) & (encoding.size == 1)
        self.allows_set = np.append(is_small | is_index, False) | ~np.array(self.allows_threshold)
        self._is_integer = [feature.is_integer for feature in descriptions]
        self._problem = problem
        self._family = family
        self.build_default_policy()  # Validates the names.

    def build_default_policy(self) -> TreePolicy:
        return self.build_policy(self.create_leaf(np.zeros(self.actions.size)), self.actions.supports_masks)

    def build_policy(self, root: Node, uses_masks: bool) -> TreePolicy:
        problem = self._problem
        names = self._family.feature_names, self._family.action_names
        return TreePolicy(problem.observation_space, problem.action_space, problem.horizon, root, uses_masks, *names)

    def round_threshold(self, feature: int, threshold: float, values: Floats) -> float:
        """Round to few digits, relative to the spread of `values`."""
        if self._is_integer[feature]:
            return float(math.floor(threshold))
        return round_to_resolution(threshold, TREE.resolution * float(values.std()))

    def create_leaf(self, action: Any) -> Leaf:
        widths = np.minimum(self.actions.high - self.actions.low, 10 * np.maximum(np.abs(action), 1))
        rounded = map(round_to_resolution, action, TREE.resolution**2 * widths * ~self.actions.is_integer)
        return Leaf(tuple((self.actions.project(np.array(list(rounded))) + 0.0).tolist()))
