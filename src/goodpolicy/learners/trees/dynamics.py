"""Trees for the problems of the dynamics learner."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Bools, Floats
from goodpolicy.learners.dynamics.learner import DynamicsLearner
from goodpolicy.learners.dynamics.simulator import Simulator, StateBatch
from goodpolicy.learners.trees.config import TREE
from goodpolicy.learners.trees.evolution import TreeEvolution
from goodpolicy.learners.trees.imitation import fit_tree
from goodpolicy.learners.trees.language import TreeLanguage
from goodpolicy.policies.families import DecisionTree
from goodpolicy.policies.network import NetworkPolicy
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_nodes import Forest, Node, simplify_tree
from goodpolicy.problem.problem import Problem


class DynamicsTreeLearner(DynamicsLearner):
    """Networks explore and teach, and only trees are candidates."""

    name = "dynamics tree"

    def __init__(self, problem: Problem, family: DecisionTree, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self._language = TreeLanguage(problem, family)
        self._evolution = TreeEvolution(self._language, rng)

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._last_round_episode_count = 0  # No candidate was stored, so a round is due.

    def _convert_network(self, network: NetworkPolicy, simulator: Simulator | None, effort: float) -> TreePolicy:
        transitions = self._world.transitions.get_transitions()
        transitions = transitions.select_rows(self.rng.integers(transitions.row_count, size=TREE.sample_count))
        features = np.column_stack([transitions.observations, transitions.steps])
        masks = None if transitions.masks.all() else transitions.masks
        actions = network.compute_actions(transitions.observations, transitions.steps, masks)
        language = self._language
        if simulator is None:
            root = fit_tree(language, features, actions, language.features, language.max_leaves)
            return language.build_policy(simplify_tree(root, features), self._world.has_masks)

        # Half of the states are the teacher's own, which early episodes may never have reached.
        own_features, own_actions, own_masks = self._simulate_teacher(network, simulator)
        half = TREE.sample_count // 2
        features = np.concatenate([features[:half], own_features[:half]])
        actions = np.concatenate([actions[:half], own_actions[:half]])
        masks = None if masks is None else np.concatenate([masks[:half], own_masks[:half] > 0])
        rollout_count = max(4, round(TREE.rollout_steps / self._horizon))

        def score_trees(trees: Sequence[Node], is_final: bool) -> tuple[Floats, Floats]:
            forest = Forest(trees, language.actions)
            return simulator.simulate_population(
                lambda states, masks, _: forest.compute_actions(states.observations, states.steps, masks),
                len(trees),
                rollout_count * TREE.final_rollout_factor**is_final,
                int(self.rng.integers(2**62)),
                is_cautious=True,
            )

        generation_count = (
            math.sqrt(effort) * TREE.generation_count * min(1, TREE.rollout_steps / rollout_count / self._horizon)
        )
        root = self._evolution.search_tree(features, actions, masks, score_trees, round(generation_count))
        return language.build_policy(root, self._world.has_masks)

    def _simulate_teacher(self, network: NetworkPolicy, simulator: Simulator) -> list[Floats]:
        """Return the features of the states that `network` visits, its actions and the masks, in random order."""
        parts = []

        def record_actions(states: StateBatch, masks: Bools | None, is_running: Bools) -> Floats:
            actions = network.compute_actions(states.observations, states.steps, masks)
            columns = [states.observations, states.steps, actions, *([] if masks is None else [masks])]
            parts.append(np.column_stack(columns)[is_running])
            return actions

        rollout_count = max(16, TREE.sample_count // self._horizon)
        simulator.simulate_population(record_actions, 1, rollout_count, int(self.rng.integers(2**62)))
        ends = np.cumsum([self._language.step_feature + 1, self._language.actions.size])
        return np.hsplit(self.rng.permutation(np.concatenate(parts)), ends)
