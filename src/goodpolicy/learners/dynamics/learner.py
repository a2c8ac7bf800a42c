"""The learner's interface, and its schedule of training and exploration."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.learners.base import Learner, PlanningCost, ReturnEstimate
from goodpolicy.learners.dynamics.actor_critic import ActorCritic
from goodpolicy.learners.dynamics.buffer import Transitions
from goodpolicy.learners.dynamics.candidates import Candidate, CandidatePool
from goodpolicy.learners.dynamics.config import DynamicsConfig
from goodpolicy.learners.dynamics.exploration import (
    NoisyPolicy,
    add_random_actions,
    sample_actor_policy,
    sample_random_policy,
    search_novel_policy,
)
from goodpolicy.learners.dynamics.mlp import limit_blas_threads
from goodpolicy.learners.dynamics.model_free import ModelFreeSearch, PolicyGradientSearch
from goodpolicy.learners.dynamics.model_search import train_on_simulator
from goodpolicy.learners.dynamics.q_learning import QLearningSearch
from goodpolicy.learners.dynamics.simulator import Simulator
from goodpolicy.learners.dynamics.world_model import WorldModel, select_prefix
from goodpolicy.policies.network import NetworkPolicy
from goodpolicy.policies.vector import VectorPolicy
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.problem import Problem


class DynamicsLearner(Learner):
    """Proposes policies that it trains on a model of the observed transitions.

    Args:
        config: Hyperparameters. None selects the defaults.

    Attributes:
        episode_count: Number of observed episodes.
        round_count: Number of times that the model and the policy were trained.

    Raises:
        InputError: If a space does not flatten to numbers, or to too many.
    """

    name = "dynamics"
    supports_refutation = False

    def __init__(self, problem: Problem, rng: np.random.Generator, config: DynamicsConfig | None = None) -> None:
        super().__init__(problem, rng)
        self.episode_count = 0
        self.round_count = 0
        self._config = config or DynamicsConfig()
        self._horizon = int(problem.horizon)
        self._world = WorldModel(problem, self._config, rng)
        self._actions = self._world.actions
        self._pool = CandidatePool(self._config)
        self._agent: ActorCritic | None = None
        self._model_free: ModelFreeSearch | None = None
        self._model_free_due_count = 0.0
        self._untested: list[VectorPolicy] = []
        self._last_prediction = -math.inf
        self._last_round_episode_count = 0
        self._exploration_count = 0
        self._do_candidates_terminate = False
        self._has_refined = False

    @property
    def is_model_free(self) -> bool:
        """Whether the model-free search has started."""
        return self._model_free is not None

    @property
    def _threshold(self) -> float:
        return self.problem.target.threshold

    @property
    def _max_return(self) -> float:
        return self.problem.target.return_range[1]

    def replace_episodes(self, problem: Problem, episodes: Iterable[Episode]) -> None:
        """Continue on the same dynamics with other rewards. The networks are kept, and a round is due."""
        self.problem = problem
        self._world.clear_transitions()
        for episode in episodes:
            self._world.add_episode(episode)
        self._pool = CandidatePool(self._config)
        self._untested = []
        self._model_free = None
        self._last_round_episode_count = 0

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        transitions = self._world.add_episode(episode)
        self.episode_count += 1
        if candidate := self._pool.find_candidate(policy):
            candidate.record_return(float(episode.total))
            self._do_candidates_terminate = episode.terminated and transitions.row_count < self._horizon
        if self._model_free is not None:
            self._model_free.observe_episode(policy, transitions)

    def propose_candidate(self) -> VectorPolicy | None:
        """Train if a round is due, and return the best candidate, or None before the first round."""
        with limit_blas_threads():
            if self._is_round_due():
                self._run_round()
            search = self._model_free
            if search and len(search.recent_returns) > 1 and self.episode_count >= self._model_free_due_count:
                self._add_model_free_candidate(search)
        best = self._pool.select_best()
        if best is None:
            return None
        # A prediction alone never earns a stake.
        self.needs_episode = bool(self._untested) or best.episode_count < self._config.min_staked_episode_count
        mean, variance, sample_count, *_ = self._pool.estimate_return(best)
        self.optimistic_value = mean + self._config.optimistic_z * math.sqrt(variance / sample_count)
        return best.policy

    def propose_exploration_policy(self) -> VectorPolicy | NoisyPolicy | None:
        """Return the policy for one exploring episode, or None if verifying the candidate would teach as much."""
        config = self._config
        if self._untested:
            return self._untested.pop()
        best = self._pool.select_best()
        if best is None:
            return sample_random_policy(self._world.observations, self._actions, self._horizon, self.rng)
        is_promising = best.episode_count < config.min_tested_episode_count and best.real_mean > self._threshold
        if is_promising or best.episode_count < config.min_staked_episode_count:
            return best.policy
        if self._is_worth_verifying(best) and self.rng.random() < config.verification_probability:
            return None
        simulator = self._world.simulator
        if simulator is None or self._agent is None:
            if not isinstance(best.policy, NetworkPolicy):
                return best.policy
            noise = np.zeros((self._horizon, self._actions.encoding.output_count))
            probability = self.rng.uniform(0, config.max_random_action_probability)
            return add_random_actions(best.policy, noise, self._actions, probability, self.rng)
        if self._model_free is not None and self.rng.random() < config.model_free_fraction:
            with limit_blas_threads():
                return self._model_free.propose_policy()
        self._exploration_count += 1
        is_novelty_turn = self._exploration_count % 2 and self._exploration_count < 2 * config.novelty_search_count
        if is_novelty_turn and self._last_prediction < self._threshold:
            with limit_blas_threads():
                return search_novel_policy(simulator, self._world.transitions.get_transitions(), config, self.rng)
        if self.rng.random() < config.retest_probability:
            return self._pool.select_optimistic().policy
        return sample_actor_policy(self._agent, self.rng.uniform(0, config.max_random_action_probability), self.rng)

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        if (candidate := self._pool.find_candidate(policy)) is None:
            return None
        estimate = self._pool.estimate_return(candidate)
        moments = ReturnMoments.from_range(estimate.mean, estimate.variance, *self.problem.target.return_range)
        return estimate._replace(likely_low=moments.likely_low)

    def estimate_planning_cost(self) -> PlanningCost:
        return PlanningCost(plans_per_sweep=math.inf)  # The noise of an exploration policy serves one episode.

    def snapshot(self) -> dict[str, Any]:
        """Return the stored transitions and the best candidate, as plain numbers and new arrays."""
        state: dict[str, Any] = {
            "episode_count": self.episode_count,
            "last_round_episode_count": self._last_round_episode_count,
        }
        state |= self._world.snapshot()
        if (best := self._pool.select_best()) and isinstance(best.policy, NetworkPolicy):
            state |= {f"candidate.{name}": value for name, value in vars(best).items() if name != "policy"}
            state |= {f"policy.{name}": array.copy() for name, array in best.policy.parameters.items()}
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        """Load a `snapshot` of the same problem into a learner that has observed nothing.

        The networks are not stored, so the next round trains new ones. Until then, the best candidate explores.
        """
        self._last_round_episode_count = int(state["last_round_episode_count"])
        self.episode_count = int(state["episode_count"])
        self._world.restore(state)
        if parameters := select_prefix(state, "policy."):
            problem = self.problem
            policy = NetworkPolicy(problem.observation_space, problem.action_space, self._horizon, parameters)
            self._pool.add_candidate(Candidate(policy, **select_prefix(state, "candidate.")))

    def _is_worth_verifying(self, candidate: Candidate) -> bool:
        """Whether its lower bound could be certified within a small multiple of the episodes so far."""
        cost = ReturnMoments(self._pool.compute_bound(candidate), candidate.variance).estimate_cost(self.problem.target)
        return cost <= self._config.verification_cost_ratio * self.episode_count

    def _is_round_due(self) -> bool:
        config = self._config
        if not self._last_round_episode_count:
            return self.episode_count >= config.initial_episode_count
        real_mean = self._pool.get_highest_real_mean()
        if real_mean - self._threshold > config.sufficient_lead * (self._max_return - self._threshold):
            return False
        if (best := self._pool.select_best()) and best.episode_count >= config.min_tested_episode_count:
            cost = ReturnMoments(self._pool.compute_bound(best), best.variance).estimate_cost(self.problem.target)
            if config.max_verified_share * cost < best.episode_count < 2 * cost:
                return False
        is_secondary = (real_mean > self._threshold and self._has_refined) or self._model_free is not None
        growth = config.verification_growth if is_secondary else config.search_growth
        previous = self._last_round_episode_count
        return self.episode_count >= max(previous + config.min_round_interval, growth * previous)

    def _run_round(self) -> None:
        config = self._config
        self._last_round_episode_count = self.episode_count  # First, so that an interrupted round is not repeated.
        effort = self._world.compute_effort(self.episode_count)
        self._has_refined = self._pool.get_highest_real_mean() > self._threshold
        if self._has_refined:
            effort = max(effort, config.refinement_effort)
        simulator = self._world.fit_simulator(effort)
        if self._agent is not None and self._agent.states is not simulator.states:
            self._agent = None
        seed = int(self.rng.integers(2**63))
        best = self._pool.select_best()
        if best is not None and not best.is_model_free:
            best.predicted_mean, best.predicted_variance = simulator.simulate_returns(best.policy, seed)
            best.training_episode_count = self.episode_count
        agent = self._agent or ActorCritic(simulator.states, self._actions, config, self.rng)
        candidate = self._train_candidate(agent, simulator, effort, seed)
        if agent is self._agent and best is not None and self._has_search_stalled(best, candidate):
            new_agent = ActorCritic(simulator.states, self._actions, config, self.rng)
            new_candidate = self._train_candidate(new_agent, simulator, effort, seed)
            if new_candidate.predicted_mean >= candidate.predicted_mean:
                agent = new_agent
                candidate = new_candidate
        self._agent = agent
        self._last_prediction = candidate.predicted_mean
        policy = self._convert_network(agent.build_policy(), simulator, effort)
        if policy != candidate.policy:
            candidate = self._simulate_candidate(policy, simulator, seed)
        self._pool.add_candidate(candidate)
        self._untested = [candidate.policy]
        if self._model_free is None and self._is_model_failing():
            self._model_free = self._create_model_free_search(agent, self._world.transitions.get_transitions())
        self._exploration_count = 0
        self.round_count += 1

    def _is_model_failing(self) -> bool:
        config = self._config
        is_inaccurate = self._pool.is_model_inaccurate(self._threshold)
        start = config.model_free_min_episode_count if is_inaccurate else config.model_free_max_episode_count
        return self.episode_count >= start and self._pool.get_highest_real_mean() <= self._threshold

    def _create_model_free_search(self, agent: ActorCritic, transitions: Transitions) -> ModelFreeSearch:
        config = self._config
        encoding = self._actions.encoding
        if encoding.size == 1 and encoding.score_slices:
            uses_step = agent.uses_step or self._horizon <= config.max_finite_horizon
            return QLearningSearch(self._world.transitions, self._actions, agent.states, uses_step, config, self.rng)
        features = agent.states.compute_features(transitions.observations, transitions.steps)
        return PolicyGradientSearch(agent.copy_for_exploration(features), config, self.rng)

    def _add_model_free_candidate(self, search: ModelFreeSearch) -> None:
        self._model_free_due_count = self._config.model_free_candidate_growth * self.episode_count
        returns = np.array(search.recent_returns)
        mean = float(returns.mean())
        policy = self._convert_network(search.build_policy(), None, 1.0)
        self._pool.add_candidate(Candidate(policy, mean, float(returns.var()), mean, len(returns), is_model_free=True))
        self._untested.append(policy)

    def _train_candidate(self, agent: ActorCritic, simulator: Simulator, effort: float, seed: int) -> Candidate:
        """Train `agent` on `simulator`, and evaluate its deterministic policy there with `seed`."""
        config = self._config
        is_refining = agent is self._agent and self._has_refined
        discount_rate = config.discount_rate
        if is_refining and self._do_candidates_terminate:
            discount_rate = config.terminating_discount_rate
            config = dataclasses.replace(config, entropy_coefficient=config.terminating_entropy_coefficient)
        elif is_refining:
            discount_rate = config.refinement_discount_rate
        agent.discount = max(config.min_discount, 1 - discount_rate / self._horizon)
        train_on_simulator(agent, simulator, round(effort * config.iteration_count), config, self.rng)
        return self._simulate_candidate(agent.build_policy(), simulator, seed)

    def _simulate_candidate(self, policy: VectorPolicy, simulator: Simulator, seed: int) -> Candidate:
        mean, variance = simulator.simulate_returns(policy, seed)
        return Candidate(policy, mean, variance, mean, self.episode_count)

    def _convert_network(self, network: NetworkPolicy, simulator: Simulator | None, effort: float) -> VectorPolicy:
        """Return the candidate for a trained `network`. `simulator` is the model that it was trained on, if any."""
        return network

    def _has_search_stalled(self, best: Candidate, candidate: Candidate) -> bool:
        """Return whether `candidate` gains so little on `best` under the model that it may be a local optimum."""
        if self.episode_count < self._config.restart_min_episode_count:
            return False
        required_gain = self._config.restart_min_progress * abs(self._threshold - best.predicted_mean)
        return candidate.predicted_mean < best.predicted_mean + required_gain < self._max_return
