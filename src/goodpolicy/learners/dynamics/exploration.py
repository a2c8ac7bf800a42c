"""Policies for exploring episodes."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.dynamics.actor_critic import ActorCritic
from goodpolicy.learners.dynamics.buffer import Transitions
from goodpolicy.learners.dynamics.config import DynamicsConfig
from goodpolicy.learners.dynamics.features import ActionFeatures
from goodpolicy.learners.dynamics.mlp import sample_gumbel
from goodpolicy.learners.dynamics.simulator import Simulator
from goodpolicy.policies.adapters import ImmutablePolicy
from goodpolicy.policies.encoding import ObservationEncoding
from goodpolicy.policies.network import NetworkPolicy, build_constant_policy


class NoisyPolicy(ImmutablePolicy):
    """Adds fixed noise to the outputs of a network.

    Args:
        network: The policy whose outputs are perturbed.
        noise: The noise at each step, shape (horizon, output count).

    Attributes:
        fingerprint: Hex digest of `network` and `noise`.
    """

    def __init__(self, network: NetworkPolicy, noise: Floats) -> None:
        self.network = network
        self.noise = noise
        self.fingerprint = hashlib.sha256(network.fingerprint.encode() + noise.tobytes()).hexdigest()

    def __call__(self, observation: Any, step: int, info: Mapping[str, Any] | None = None) -> Any:
        """Return the action for `observation` at the zero-based `step`, among those in `info["action_mask"]`."""
        return self.network.select_noisy_action(observation, step, info, self.noise[step % len(self.noise)])


def sample_random_policy(
    observations: ObservationEncoding, actions: ActionFeatures, horizon: int, rng: np.random.Generator
) -> NoisyPolicy:
    """Draw a policy that ignores the observation, and repeats each random action for a random number of steps."""
    network = build_constant_policy(observations.space, actions.encoding.space, horizon, actions.offset)
    change_probability = horizon ** -rng.uniform(0, 0.5)
    rows = np.cumsum(rng.random(horizon) < change_probability)
    return NoisyPolicy(network, _sample_uniform_noise(actions, horizon + 1, rng)[rows])


def sample_actor_policy(agent: ActorCritic, random_probability: float, rng: np.random.Generator) -> NoisyPolicy:
    """Draw a realisation of the stochastic actor, which acts at random with `random_probability` at each step."""
    horizon = agent.states.horizon
    noise = agent.sample_noise(horizon) * agent.actions.scale
    return add_random_actions(agent.build_policy(), noise, agent.actions, random_probability, rng)


def add_random_actions(
    network: NetworkPolicy, noise: Floats, actions: ActionFeatures, probability: float, rng: np.random.Generator
) -> NoisyPolicy:
    """Perturb `network` by `noise`, shape (horizon, output count), or at each step with `probability` at random."""
    random_noise = _sample_uniform_noise(actions, len(noise), rng)
    random_noise[:, actions.numeric_count :] *= 1e3  # Dominates the scores.
    is_random = rng.random((len(noise), 1)) < probability
    return NoisyPolicy(network, np.where(is_random, random_noise, noise))


def search_novel_policy(
    simulator: Simulator, transitions: Transitions, config: DynamicsConfig, rng: np.random.Generator
) -> NetworkPolicy:
    """Find a linear policy whose simulated observations lie far from `transitions`, by the cross-entropy method.

    A policy's score is the sum over its steps of log(1 + squared Mahalanobis distance).
    """
    states = simulator.states
    actions = simulator.actions
    count = states.observation_feature_count
    features = states.compute_features(transitions.next_observations, transitions.steps)[:, :count]
    center = features.mean(axis=0)
    covariance = (features - center).T.astype(np.float64) @ (features - center) / len(features)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance + 0.05 * np.eye(count)))
    size = config.novelty_population_size
    mean = np.zeros((count + 1, len(actions.output_basis)))
    std = np.ones_like(mean)
    for _ in range(config.novelty_generation_count):
        population = mean + std * rng.standard_normal((size, *mean.shape))
        layers = population @ actions.output_basis
        batch = simulator.sample_states(size, 1.0, rng)
        scores = np.zeros(size)
        is_running = np.ones(size, bool)
        for _ in range(min(states.horizon, config.novelty_max_step_count)):
            outputs = np.einsum("pi,pio->po", batch.features[:, :count], layers[:, :-1]) + layers[:, -1]
            masks = simulator.sample_masks(batch, rng)
            vectors = actions.encoding.decode_outputs(actions.offset + actions.scale * outputs, masks)
            result = simulator.simulate_step(batch, vectors, rng)
            batch = result.states
            scores += is_running * np.log1p(np.square((batch.features[:, :count] - center) @ whitening).sum(axis=1))
            is_running &= ~result.is_done
        elite = population[np.argsort(-scores)[: config.novelty_elite_count]]
        mean = elite.mean(axis=0)
        std = elite.std(axis=0)
    layer = elite[0] @ actions.output_basis
    return states.build_policy([(layer[:-1], layer[-1])], actions)


def _sample_uniform_noise(actions: ActionFeatures, row_count: int, rng: np.random.Generator) -> Floats:
    """Draw noise that gives uniform actions when added to `actions.offset`, shape (row_count, output count)."""
    noise = sample_gumbel((row_count, len(actions.scale)), rng).astype(np.float64)
    noise[:, : actions.numeric_count] = rng.uniform(-1, 1, (row_count, actions.numeric_count))
    return noise * actions.scale
