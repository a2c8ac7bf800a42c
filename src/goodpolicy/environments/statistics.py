"""Validates that each policy of a run receives the observations that it was trained on."""

from typing import Any

from goodpolicy.core.fingerprints import Fingerprint, combine_fingerprint
from goodpolicy.core.provenance import get_object_name
from goodpolicy.core.sb3_bridge import is_sb3_instance
from goodpolicy.errors import InputError
from goodpolicy.policies.adapters import find_policy_normalizer, iterate_owners
from goodpolicy.policies.model_spaces import matches_statistics, validate_model_spaces
from goodpolicy.policies.normalization import (
    IdentityNormalizer,
    TrainingInput,
    compute_statistics_fingerprint,
    infer_training_input,
    reproduces_last_observation,
)
from goodpolicy.policies.snapshots import PolicySnapshot
from goodpolicy.problem.declaration import GymSpaces


class MissingStatisticsError(InputError):
    """A model has no `VecNormalize` statistics, and may need them.

    Attributes:
        policy: The policy as the caller passed it.
        cause: The predicate of a sentence about the model.
        may_be_raw: Whether the caller can declare that it needs none.
    """

    policy: Any = None
    cause = ""
    may_be_raw = False


class StatisticsValidator:
    """Validates the policies of one run, one at a time, against the environment and against each other.

    Args:
        normalizer: The environment's `VecNormalize`, which each policy can replace with its own.
        has_fixed_statistics: Whether a Gymnasium wrapper normalises the observations of all policies.
    """

    def __init__(self, normalizer: Any | None, has_fixed_statistics: bool) -> None:
        self._compares_policies = True
        self._normalizer = normalizer
        self._has_fixed_statistics = has_fixed_statistics
        self._policy_count = 0
        self._raw_count = 0
        # The first policy that receives the environment's statistics without evidence that they are its own.
        self._assumed: tuple[Any, TrainingInput] | None = None
        self._digests: set[str] = set()

    def validate_policy(self, policy: Any, gym_spaces: GymSpaces) -> None:
        """Raise `InputError` unless `policy` fits `gym_spaces`, and its observation statistics are known."""
        owners = list(iterate_owners(policy.create_copy(0) if isinstance(policy, PolicySnapshot) else policy))
        if not any(getattr(owner, "__name__", None) == "predict" for owner in owners):
            del owners[1:]  # Any other function may transform the input of a model that it is bound to.
        for owner in owners:
            if is_sb3_instance(owner, "BaseAlgorithm", "BasePolicy"):
                validate_model_spaces(owner, *gym_spaces, compares_bounds=not self._has_fixed_statistics)
        model = next((owner for owner in owners if hasattr(owner, "get_vec_normalize_env")), None)
        normalizer = find_policy_normalizer(policy)
        self._policy_count += 1
        self._raw_count += normalizer is IdentityNormalizer
        if normalizer is None:
            self._validate_unattached(policy, model)
        elif model is not None and is_sb3_instance(normalizer, "VecNormalize") and normalizer.norm_obs:
            self._validate_attached(model, normalizer, gym_spaces[0])
        if self._compares_policies:
            self._validate_against_others(normalizer)

    def compute_fingerprint(self) -> Fingerprint:
        """Digest the environment's statistics if they may be the baseline's, whose own fingerprint omits them."""
        if self._normalizer is None or self._assumed is None or self._policy_count == 1:
            return {}
        return compute_statistics_fingerprint(self._normalizer, "env")

    def add_learned_policy(self, has_baseline: bool) -> None:
        """Count the policy that `find` learns. Without a baseline, no other policy affects its verdict."""
        self._compares_policies = has_baseline
        self._policy_count += 1

    def _validate_attached(self, model: Any, normalizer: Any, observation_space: Any) -> None:
        if infer_training_input(model) is TrainingInput.RAW and not reproduces_last_observation(normalizer, model):
            raise InputError(
                f"The {type(model).__name__} model was trained without VecNormalize, but has its statistics attached. "
                "Load it without them."
            )
        space = observation_space if self._normalizer is None else self._normalizer.observation_space
        if not self._has_fixed_statistics and not matches_statistics(normalizer.observation_space, space):
            raise InputError(
                f"The model's VecNormalize statistics have the observation space {normalizer.observation_space}, but "
                f"would be applied to {space}. Put a VecNormalize in the environment, below the same wrappers as in "
                "training."
            )

    def _validate_unattached(self, policy: Any, model: Any | None) -> None:
        training_input = infer_training_input(model)
        has_statistics = self._has_fixed_statistics or self._normalizer is not None
        if self._normalizer is not None and reproduces_last_observation(self._normalizer, model):
            return
        is_ambiguous = training_input is TrainingInput.AMBIGUOUS and not self._has_fixed_statistics
        if is_ambiguous or (training_input is TrainingInput.NORMALIZED and not has_statistics):
            raise _create_missing_statistics_error(policy, training_input)
        is_normalizing = self._normalizer is not None and self._normalizer.norm_obs
        if training_input is TrainingInput.NORMALIZED or is_normalizing:
            self._assumed = self._assumed or (policy, training_input)

    def _validate_against_others(self, normalizer: Any | None) -> None:
        if self._assumed is not None:
            policy, training_input = self._assumed
            if training_input is TrainingInput.NORMALIZED:
                # A raw model cannot own the statistics, and a `VecNormalize` can be bypassed for it.
                if self._policy_count - (0 if self._has_fixed_statistics else self._raw_count) > 1:
                    raise _create_missing_statistics_error(policy, training_input, is_shared=True)
            elif self._policy_count > 1:
                raise InputError(
                    "env has a VecNormalize and the run has several policies, but nothing shows whether "
                    f"{get_object_name(policy)} expects raw or normalised observations. Pass the environment without "
                    "VecNormalize. Load each model with gp.sb3.load_checkpoint(path, vec_normalize), and call "
                    "normalize_obs in each function that needs it."
                )
        if self._has_fixed_statistics:
            is_attached = normalizer is not None and normalizer is not IdentityNormalizer
            fingerprint = compute_statistics_fingerprint(normalizer, "") if is_attached else {}
            self._digests.add(combine_fingerprint(fingerprint))
            if len(self._digests) > 1:
                raise InputError(
                    "A wrapper of env normalises the observations of all policies, but they do not all have the same "
                    "VecNormalize statistics. Remove the wrapper: each model then uses its own statistics."
                )


def _create_missing_statistics_error(
    policy: Any, training_input: TrainingInput, is_shared: bool = False
) -> MissingStatisticsError:
    may_be_raw = training_input is TrainingInput.AMBIGUOUS
    if may_be_raw:
        cause = "is off-policy, and its checkpoint does not show whether it was trained under VecNormalize"
    else:
        cause = "was trained under VecNormalize, but its statistics are not attached"
    if is_shared:
        cause += ", and those of the environment may belong to another policy of this run"
    error = MissingStatisticsError(
        f"The model {get_object_name(policy)} {cause}. Load it with gp.sb3.load_checkpoint(path, vec_normalize)"
        + (", or with vec_normalize=False if it was trained on raw observations." if may_be_raw else ".")
    )
    error.policy, error.cause, error.may_be_raw = policy, cause, may_be_raw
    return error
