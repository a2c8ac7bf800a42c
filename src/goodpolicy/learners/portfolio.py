"""The default learner for finite spaces whose states are vectors of integers. See docs/method.md."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.spaces import Product
from goodpolicy.errors import InputError
from goodpolicy.learners.base import PlanningCost, ReturnEstimate
from goodpolicy.learners.dynamics.learner import DynamicsLearner
from goodpolicy.learners.tabular.learner import TabularLearner
from goodpolicy.policies.tabular import Policy
from goodpolicy.policies.vector import VectorPolicy
from goodpolicy.problem.problem import TabularProblem


@dataclass(frozen=True)
class PortfolioConfig:
    """Attributes:
    sample_pair_count: The dynamics learner is considered once this many state-action pairs have been seen.
    max_steps_per_pair: It starts if that took at most this many steps for each pair, so that the table is sparse,
    max_sample_episode_count: and at most this many episodes, so that each episode holds many transitions.
    max_episode_count: It stops after this many episodes, unless its candidate is above the threshold.
    leader_share: The share of exploration that goes to the learner with the better candidate.
    table_window: The tabular learner is judged by the mean return of this many of its latest episodes,
    selection_z: and the dynamics learner by its candidate's mean less this many standard errors.
    max_table_entries: A network is converted to a table if that has at most this many entries.
    large_state_count: Trees and further targets take one learner: the dynamics learner, from this many states.
    """

    sample_pair_count: int = 150
    max_steps_per_pair: float = 3.0
    max_sample_episode_count: int = 50
    max_episode_count: int = 1000
    leader_share: float = 0.9
    table_window: int = 8
    selection_z: float = 1.0
    max_table_entries: int = 10**6
    large_state_count: int = 1000


PORTFOLIO = PortfolioConfig()


class PortfolioLearner(TabularLearner):
    """Adds the dynamics learner if few steps repeat a state-action pair. Both learn from every episode.

    Training takes seconds, so a problem that a table covers quickly never starts it.
    """

    def __init__(self, problem: TabularProblem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.dynamics: DynamicsLearner | None = None
        self._sample: list[Episode] | None = []  # The first episodes, until they settle whether the table is sparse.
        self._sampled_pairs: set[tuple[int, int]] = set()
        self._sampled_step_count = 0
        self._table_returns: deque[float] = deque(maxlen=PORTFOLIO.table_window)
        self._has_masks = False
        self._is_dynamics_leading = False
        self._tables: dict[VectorPolicy, Policy] = {}
        self._networks: dict[Any, VectorPolicy] = {}

    @staticmethod
    def is_applicable(problem: TabularProblem) -> bool:
        return isinstance(problem.states, Product) and problem.allowed is None

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        super().observe_episode(policy, episode)
        self._has_masks |= episode.masks is not None
        if self.dynamics is not None:
            if isinstance(policy, Policy) and policy not in self._networks:
                self._table_returns.append(episode.total)
            self.dynamics.observe_episode(self._networks.get(policy, policy), episode)
        elif self._sample is not None:
            self._extend_sample(self._sample, episode)

    def propose_candidate(self) -> Any | None:
        table = super().propose_candidate()
        dynamics = self.dynamics
        if dynamics is None or (network := dynamics.propose_candidate()) is None:
            return table
        network_value = self._compute_lower_bound(dynamics.estimate_return(network))
        if dynamics.episode_count > PORTFOLIO.max_episode_count and network_value < self.problem.target.threshold:
            self.dynamics = None
            self.needs_episode = self._is_dynamics_leading = False
            return table
        # A sparse table overestimates its policy, so it is judged by real returns.
        returns = self._table_returns
        self._is_dynamics_leading = len(returns) < PORTFOLIO.table_window or network_value > fmean(returns)
        self.needs_episode = dynamics.needs_episode
        return self._convert_network(network) if self._is_dynamics_leading else table

    def propose_exploration_policy(self) -> Any | None:
        dynamics = self.dynamics
        if dynamics is not None:
            is_leader_turn = self.rng.random() < PORTFOLIO.leader_share
            if dynamics.needs_episode or is_leader_turn == self._is_dynamics_leading:
                # A value below the threshold would hand exploration to the refuter, which a sparse table defeats.
                is_threshold_plausible = (
                    self._is_dynamics_leading and dynamics.optimistic_value >= self.problem.target.threshold
                )
                self.optimistic_value = dynamics.optimistic_value if is_threshold_plausible else math.inf
                return dynamics.propose_exploration_policy()
        return super().propose_exploration_policy()

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        if self.dynamics is not None and (
            estimate := self.dynamics.estimate_return(self._networks.get(policy, policy))
        ):
            return estimate
        return None if self._networks and policy in self._networks else super().estimate_return(policy)

    def estimate_planning_cost(self) -> PlanningCost:
        return super().estimate_planning_cost() if self.dynamics is None else self.dynamics.estimate_planning_cost()

    def snapshot(self) -> dict[str, Any]:
        dynamics_state = None if self.dynamics is None else self.dynamics.snapshot()
        return super().snapshot() | {"dynamics": dynamics_state, "is_sampling": self._sample is not None}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._sample = [] if state.get("is_sampling", True) else None
        if state.get("dynamics") is not None:
            self.dynamics = DynamicsLearner(self.problem, self.rng)
            self.dynamics.restore(state["dynamics"])

    def _extend_sample(self, sample: list[Episode], episode: Episode) -> None:
        sample.append(episode)
        self._sampled_pairs.update(zip(episode.states.tolist(), episode.actions.tolist(), strict=False))
        self._sampled_step_count += len(episode.actions)
        is_solved = fmean(each.total for each in sample[-PORTFOLIO.table_window :]) > self.problem.target.threshold
        pair_count = max(len(self._sampled_pairs), PORTFOLIO.sample_pair_count)
        if (
            self._sampled_step_count > PORTFOLIO.max_steps_per_pair * pair_count
            or len(sample) > PORTFOLIO.max_sample_episode_count
        ):
            self._sample = None
        elif len(self._sampled_pairs) >= PORTFOLIO.sample_pair_count and not is_solved:
            self._sample = None
            # A joint mask over several dimensions has no equivalent for a network.
            if not (self._has_masks and isinstance(self.problem.actions, Product)):
                with suppress(InputError):  # The spaces are too large for it.
                    self.dynamics = DynamicsLearner(self.problem, self.rng)
                    for sampled in sample:
                        self.dynamics.observe_episode(None, sampled)

    def _compute_lower_bound(self, estimate: ReturnEstimate | None) -> float:
        if estimate is None:
            return -math.inf
        return estimate.mean - PORTFOLIO.selection_z * math.sqrt(estimate.variance / estimate.sample_count)

    def _convert_network(self, network: VectorPolicy) -> VectorPolicy | Policy:
        """Return `network` as a table if one can represent it, since users of finite spaces expect `policy.table`."""
        problem = self.problem
        if self._has_masks or problem.states.size * problem.horizon > PORTFOLIO.max_table_entries:
            return network
        if network not in self._tables:
            self._tables[network] = problem.tabulate_policy(network)
            self._networks[self._tables[network]] = network
        return self._tables[network]
