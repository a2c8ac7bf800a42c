"""Trees for the problems of the tabular learner."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Actions, Floats
from goodpolicy.learners.base import ReturnEstimate
from goodpolicy.learners.tabular.empirical_model import EmpiricalModel
from goodpolicy.learners.tabular.learner import TabularLearner
from goodpolicy.learners.trees.config import TREE
from goodpolicy.learners.trees.evolution import TreeEvolution
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.policies.families import DecisionTree
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_nodes import Forest, Node, Split, iterate_nodes
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.problem import TabularProblem


class TabularTreeLearner(TabularLearner):
    """Explores as the tabular learner does, and scores trees exactly on its model."""

    name = "tabular tree"
    supports_refutation = False

    def __init__(self, problem: TabularProblem, family: DecisionTree, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self._language = TreeLanguage(problem, family)
        self._evolution = TreeEvolution(self._language, rng)
        self._tree: TreePolicy | None = None
        self._round_due = 1.0
        self._observations = np.empty((0, problem.observation_encoding.size))  # Of the visited states, flattened.

    def propose_candidate(self) -> Any | None:
        if self.counts.episode_count >= self._round_due:
            self._round_due = TREE.tabular_round_growth * self.counts.episode_count
            self._tree = self._search_tree(self._update_model())
        return self._tree

    def propose_exploration_policy(self) -> Any | None:
        policy = super().propose_exploration_policy()
        self.optimistic_value = math.inf  # The best table says little about the best tree.
        return self._tree if self._tree and self.rng.random() < TREE.tabular_candidate_share else policy

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        if not self.counts.episode_count or not isinstance(policy, TreePolicy):
            return None
        model = self._update_model()
        return self._build_estimate(model, model.evaluate_plan(self._convert_to_plan(model, policy.root)))

    def _search_tree(self, model: EmpiricalModel) -> TreePolicy:
        plan = model.create_empty_plan()
        model.evaluate_plan(plan)
        # States that the greedy plan avoids keep some weight, since a tree may well go there.
        weights = model.compute_occupancy(plan).ravel()
        weights += 0.1 * weights.mean()
        cells = self.rng.choice(len(weights), TREE.sample_count, p=weights / weights.sum())
        steps, states = np.divmod(cells, plan.shape[1])
        features = np.column_stack([self._flatten_states(model)[states], steps])
        actions = self.problem.flatten_action_indices(model.sparse_model.action[plan[steps, states]])

        @cache
        def evaluate_tree(tree: Node) -> ReturnMoments:
            return model.evaluate_plan(self._convert_to_plan(model, tree))

        def score_trees(trees: Sequence[Node], is_final: bool) -> tuple[Floats, Floats]:
            moments = np.array(list(map(evaluate_tree, trees)))
            return moments[:, 0], moments[:, 1]

        backup_count = TREE.population_size * self.problem.horizon * (len(model.pooled_weight) + model.pair_count)
        generation_count = int(np.clip(TREE.tabular_backup_count / backup_count, *TREE.tabular_generation_counts))
        masks = None
        if self._language.actions.size == 1 and self._language.actions.supports_masks:
            masks = model.action_mask[steps.clip(max=len(model.action_mask) - 1), states]
        root = self._evolution.search_tree(
            features, actions, masks, score_trees, generation_count, TREE.tabular_stalled_count
        )
        return self._language.build_policy(root, self.problem.allowed is not None or self.counts.masks.size > 0)

    def _flatten_states(self, model: EmpiricalModel) -> Floats:
        if len(new_ids := model.state_ids[len(self._observations) :]):
            self._observations = np.concatenate([self._observations, self.problem.flatten_state_indices(new_ids)])
        return self._observations

    def _convert_to_plan(self, model: EmpiricalModel, root: Node) -> Actions:
        observations = self._flatten_states(model)
        step_feature = self._language.step_feature
        splits = [node for _, node in iterate_nodes(root) if isinstance(node, Split) and node.feature == step_feature]
        # The actions change only at the step after a threshold.
        first_steps = np.unique([0, *(int(np.clip(split.test, -1, self.problem.horizon)) + 1 for split in splits)])
        vectors = Forest([root], self._language.actions).compute_actions(
            np.tile(observations, (len(first_steps), 1)), first_steps.repeat(len(observations)), None
        )
        table = self.problem.index_action_vectors(vectors).reshape(len(first_steps), -1)
        return model.table_to_plan(table[first_steps.searchsorted(np.arange(self.problem.horizon), "right") - 1])
