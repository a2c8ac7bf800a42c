"""The adapter for a Stable-Baselines3 `VecEnv`."""

from typing import Any

from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint
from goodpolicy.core.provenance import EnvironmentProvenance, get_object_name
from goodpolicy.core.sb3_bridge import is_sb3_instance, list_vec_layers
from goodpolicy.environments.adapter import EnvironmentAdapter
from goodpolicy.environments.inspection import inspect_environment, validate_properties
from goodpolicy.environments.provenance import (
    add_vector_wrappers,
    compute_environment_fingerprint,
    compute_wrapper_fingerprint,
    describe_environment,
)
from goodpolicy.environments.statistics import StatisticsValidator
from goodpolicy.errors import InputError
from goodpolicy.policies.adapters import PolicyContext, find_policy_normalizer
from goodpolicy.policies.normalization import compute_statistics_fingerprint
from goodpolicy.problem.declaration import GymSpaces
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.recorders import RecorderFactory
from goodpolicy.rollouts.seeding import SeedSchedule
from goodpolicy.rollouts.vec_env.backend import ControlledBackend, NativeBackend
from goodpolicy.rollouts.vec_env.copies import VecEnvCopies
from goodpolicy.rollouts.vec_env.view import VecEnvView


class VecEnvAdapter(EnvironmentAdapter):
    """Runs one episode in each copy. The statistics of a `VecNormalize` count as part of the policy."""

    def __init__(self, env: Any, horizon: int | None) -> None:
        *wrappers, base = list_vec_layers(env)
        normalizers = [wrapper for wrapper in wrappers if is_sb3_instance(wrapper, "VecNormalize")]
        if len(normalizers) > 1:
            raise InputError(f"env has {len(normalizers)} VecNormalize wrappers, but a model has one. Remove the rest.")
        self._normalizer = next(iter(normalizers), None)
        copies = VecEnvCopies(base)
        properties = copies.call_each(inspect_environment)
        has_fixed_statistics = any(entry.normalizes_observations for entry in properties)
        context = PolicyContext(env.action_space, bool(normalizers) or has_fixed_statistics, expects_batches=True)
        super().__init__(env, validate_properties(properties, horizon), context)
        self._statistics = StatisticsValidator(self._normalizer, has_fixed_statistics)
        self._view = VecEnvView(env, any(entry.has_monitor for entry in properties))
        self._backend_class = ControlledBackend if copies.count else NativeBackend
        # Computed now, because the workers may not respond after an interrupt.
        wrapper_fingerprint = compute_wrapper_fingerprint(wrappers, "env.vector_wrappers")
        self._fingerprint = wrapper_fingerprint | next(iter(copies.call_each(compute_environment_fingerprint)), {})
        descriptions = copies.call_each(describe_environment)
        name = get_object_name(type(base))
        descriptions = descriptions or [EnvironmentProvenance(name, (), combine_fingerprint({"env.id": name}))]
        self._provenance = add_vector_wrappers(descriptions, wrappers, wrapper_fingerprint)

    def compute_fingerprint(self) -> Fingerprint:
        return self._fingerprint | self._statistics.compute_fingerprint()

    def describe(self) -> EnvironmentProvenance:
        return self._provenance

    def compute_statistics_fingerprint(self, policy: Any, prefix: str) -> Fingerprint:
        if self._normalizer is None or find_policy_normalizer(policy) is not None:
            return {}
        return compute_statistics_fingerprint(self._normalizer, prefix)

    def get_gym_spaces(self) -> GymSpaces:
        return self.env.observation_space, self.env.action_space

    def _create_backend(self, recorders: RecorderFactory, seeds: SeedSchedule) -> RolloutBackend:
        return self._backend_class(self.env, self._view, recorders, seeds)
