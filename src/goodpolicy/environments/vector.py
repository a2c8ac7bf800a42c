"""The adapter for Gymnasium vector environments."""

from goodpolicy.core import gym_bridge
from goodpolicy.core.fingerprints import Fingerprint
from goodpolicy.core.gym_bridge import VectorEnv
from goodpolicy.core.provenance import EnvironmentProvenance
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.inspection import inspect_environment, validate_properties
from goodpolicy.environments.provenance import (
    add_vector_wrappers,
    compute_environment_fingerprint,
    compute_wrapper_fingerprint,
    describe_environment,
)
from goodpolicy.policies.adapters import PolicyContext
from goodpolicy.problem.declaration import GymSpaces
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.recorders import RecorderFactory
from goodpolicy.rollouts.seeding import SeedSchedule
from goodpolicy.rollouts.vector import VectorBackend
from goodpolicy.rollouts.vector_copies import VectorCopies


class VectorAdapter(EnvironmentAdapter):
    """Runs one episode in each copy of a vector environment."""

    def __init__(self, env: VectorEnv, horizon: int | None) -> None:
        copies = VectorCopies(env)
        properties = [inspect_environment(env), *copies.call_each(inspect_environment)]
        properties = [entry._replace(has_monitor=False) for entry in properties]  # Its episodes are not followed.
        context = PolicyContext(env.single_action_space, any(entry.normalizes_observations for entry in properties))
        super().__init__(env, validate_properties(properties, horizon), context)
        # Computed now, because the workers may not respond after an interrupt.
        *wrappers, inner = gym_bridge.iterate_layers(env)
        wrapper_fingerprint = compute_wrapper_fingerprint(wrappers, "env.vector_wrappers")
        self._fingerprint = wrapper_fingerprint | next(iter(copies.call_each(compute_environment_fingerprint)), {})
        descriptions = copies.call_each(describe_environment) or [describe_environment(inner)]
        self._provenance = add_vector_wrappers(descriptions, wrappers, wrapper_fingerprint)

    def describe(self) -> EnvironmentProvenance:
        return self._provenance

    def compute_fingerprint(self) -> Fingerprint:
        return self._fingerprint

    def get_gym_spaces(self) -> GymSpaces:
        return self.env.single_observation_space, self.env.single_action_space

    def _create_backend(self, recorders: RecorderFactory, seeds: SeedSchedule) -> RolloutBackend:
        return VectorBackend(self.env, recorders, seeds)
