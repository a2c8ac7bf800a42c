"""One calling convention for tables, functions and objects with Stable-Baselines3's `predict`."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from goodpolicy.core import gym_bridge
from goodpolicy.core.object_graph import get_class_module, is_library_module
from goodpolicy.errors import InputError
from goodpolicy.policies.masks import get_flat_mask
from goodpolicy.policies.normalization import IdentityNormalizer, TrainingInput, infer_training_input
from goodpolicy.policies.sampling import TorchStream
from goodpolicy.policies.tabular import Policy

Info = Mapping[str, Any]
ENTRY_POINTS = frozenset({"__call__", "predict", "reset"})
NEW_LIFE_KEY = "goodpolicy.new_life"  # In `info`, when an episode continues after a lost life.
_PREDICT_PARAMETERS = frozenset({"state", "episode_start", "deterministic"})


class PolicyContext(NamedTuple):
    """What an adapter needs to know about the environment."""

    action_space: gym.Space[Any] | None = None
    normalizes_observations: bool = False  # Whether a wrapper already applies observation statistics.
    deterministic: bool = True  # The argument of `predict`.
    expects_batches: bool = False  # Whether any `predict` with Stable-Baselines3's signature takes batches.


class PolicyAdapter(ABC):
    """Runs one policy, for one episode at a time."""

    observation_function: Callable[[Any], Any] | None = None  # Equivalent to `compute_action`, and faster.
    needs_full_info = False  # Whether the policy reads more of `info` than the action mask.

    def start_episode(self, seed: int | None) -> None:
        """Clear the memory of the previous episode. `seed` is that of the new episode."""

    @abstractmethod
    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        """Return the action for `observation` at `step`, counted from 0."""


class AdaptablePolicy(ABC):
    """A policy that supplies its own adapter. Adapters of one policy can run concurrently."""

    normalizer: Any = None  # See `find_policy_normalizer`.

    @abstractmethod
    def create_adapter(self, context: PolicyContext) -> PolicyAdapter:
        """Return a new adapter for an environment described by `context`."""


class ImmutablePolicy(AdaptablePolicy):
    """A function of the observation, the step and the action mask. It has no state, so episodes can share it."""

    fingerprint: str

    @abstractmethod
    def __call__(self, observation: Any, step: int, info: Info | None = None) -> Any:
        """Return the action for `observation` at `step`, counted from 0, among those that `info` allows."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImmutablePolicy) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def create_adapter(self, context: PolicyContext) -> PolicyAdapter:
        return _ImmutableAdapter(self)


class _ImmutableAdapter(PolicyAdapter):
    def __init__(self, policy: ImmutablePolicy) -> None:
        self._policy = policy

    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        return self._policy(observation, step, info)


class TableAdapter(PolicyAdapter):
    """Runs a `gp.Policy`."""

    def __init__(self, policy: Policy, context: PolicyContext) -> None:
        self.policy = policy
        self._typed_actions = None  # A stored policy does not record the dtype of array actions.
        if isinstance(context.action_space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary | gym.spaces.Tuple):
            self._typed_actions = gym_bridge.to_finite_space(context.action_space, "action")

    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        action = self.policy(observation, step, info)
        if self._typed_actions is None:
            return action
        return self._typed_actions.value(self.policy.actions.index(action))


class FunctionAdapter(PolicyAdapter):
    """Runs a callable, passing `step`, `info` and `action_masks` if it has parameters with those names."""

    def __init__(self, policy: Any, function: Callable[..., Any], context: PolicyContext) -> None:
        self._function = function
        self._action_space = context.action_space
        self._reset_methods = find_reset_methods(policy)
        self.parameters = _get_free_parameters(function)
        self.needs_full_info = "info" in self.parameters
        if self.parameters.isdisjoint({"step", "info", "action_masks"}):
            self.observation_function = function

    def start_episode(self, seed: int | None) -> None:
        for reset in self._reset_methods:
            reset()

    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        return self._function(observation, **self._build_arguments(step, info))

    def _build_arguments(self, step: int, info: Info) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        if "step" in self.parameters:
            arguments["step"] = step
        if self.needs_full_info:
            arguments["info"] = info
        if "action_masks" in self.parameters:
            arguments["action_masks"] = get_flat_mask(info, self._action_space)
        return arguments


class PredictAdapter(FunctionAdapter):
    """Runs Stable-Baselines3's `predict`, with its recurrent state and observation statistics."""

    def __init__(self, policy: Any, function: Callable[..., Any], context: PolicyContext) -> None:
        super().__init__(policy, function, context)
        self.observation_function = None
        self.is_deterministic = getattr(function, "keywords", {}).get("deterministic", context.deterministic)
        if not self.is_deterministic and any(getattr(owner, "use_sde", False) for owner in iterate_owners(policy)):
            raise InputError(
                "With use_sde, predict repeats the noise that training sampled last, so the episodes do not represent "
                "the stochastic policy. Pass deterministic=True."
            )
        self._stream: TorchStream | None = None
        self._state: Any = None
        self._normalizer = None if context.normalizes_observations else find_policy_normalizer(policy)
        if "**" in self.parameters:
            self.parameters |= _PREDICT_PARAMETERS - getattr(function, "keywords", {}).keys()

    def start_episode(self, seed: int | None) -> None:
        super().start_episode(seed)
        self._state = None
        if not self.is_deterministic and seed is not None and "torch" in sys.modules:
            self._stream = TorchStream(seed)

    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        episode_starts = np.array([step == 0 or NEW_LIFE_KEY in info])
        action = self.predict(observation, episode_starts, self._build_arguments(step, info))
        return action.item() if isinstance(action, np.ndarray) and not action.ndim else action

    def predict(self, observation: Any, episode_starts: Any, arguments: dict[str, Any]) -> Any:
        """Return the action for one observation, or the actions for a batch. `arguments` are passed on."""
        standard = {"state": self._state, "episode_start": episode_starts, "deterministic": self.is_deterministic}
        arguments |= {name: value for name, value in standard.items() if name in self.parameters}
        if self._normalizer is not None:
            observation = self._normalizer.normalize_obs(observation)
        with nullcontext() if self._stream is None else self._stream.activate():
            action = self._function(observation, **arguments)
        if "state" in self.parameters or (isinstance(action, tuple) and len(action) == 2 and action[1] is None):
            action, self._state = action
        return action


def create_policy_adapter(policy: Any, context: PolicyContext) -> PolicyAdapter:
    """Select the adapter for a policy. The policy is not copied.

    Args:
        policy: A `gp.Policy`, a snapshot, a callable, or an object with `predict`.
        context: Properties of the environment.

    Returns:
        An adapter that runs the policy as its owner would.

    Raises:
        InputError: If `policy` is not a policy, or cannot be run as its owner would.
    """
    if isinstance(policy, Policy):
        return TableAdapter(policy, context)
    if isinstance(policy, AdaptablePolicy):
        return policy.create_adapter(context)
    if callable(getattr(policy, "predict", None)):
        return PredictAdapter(policy, policy.predict, context)
    if not callable(policy):
        raise InputError(
            f"A {type(policy).__name__} is not a policy. Pass a goodpolicy policy, a function of the "
            "observation, or an object with Stable-Baselines3's predict."
        )
    if any(getattr(owner, "__name__", None) == "predict" for owner in iterate_owners(policy)):
        return PredictAdapter(policy, policy, context)
    return FunctionAdapter(policy, policy, context)


def find_policy_normalizer(policy: Any) -> Any | None:
    """Return the `VecNormalize` that is attached to the model behind `policy`.

    Without one, return `IdentityNormalizer` if the model was trained on raw observations, and otherwise None.
    """
    if isinstance(policy, AdaptablePolicy):
        return policy.normalizer
    model = next((owner for owner in iterate_owners(policy) if hasattr(owner, "get_vec_normalize_env")), None)
    if model is None:
        return None
    if (normalizer := model.get_vec_normalize_env()) is not None:
        return normalizer
    return IdentityNormalizer if infer_training_input(model) is TrainingInput.RAW else None


def find_reset_methods(policy: Any) -> list[Callable[[], Any]]:
    """Return the `reset` methods of `policy` and of the objects that it is bound to, except environments."""
    methods = []
    for owner in iterate_owners(policy):
        reset = getattr(owner, "reset", None)
        if callable(reset) and not isinstance(owner, gym.Env | gym.vector.VectorEnv) and reset not in methods:
            try:
                inspect.signature(reset).bind()
            except TypeError as error:
                raise InputError(
                    f"The policy's reset is called without arguments before each episode, but it cannot be: {error}. "
                    "Give its parameters default values."
                ) from None
            except ValueError:  # A built-in function may have no signature.
                pass
            methods.append(reset)
    return methods


def iterate_owners(policy: Any) -> Iterator[Any]:
    """Yield `policy`, and the objects that a bound method or a partial binds it to."""
    yield policy
    if isinstance(policy, MethodType):
        yield policy.__self__
    elif isinstance(policy, partial):
        yield from iterate_owners(policy.func)
        for argument in (*policy.args, *policy.keywords.values()):
            if not isinstance(argument, type) and not is_library_module(get_class_module(type(argument))):
                yield argument


def _get_free_parameters(function: Callable[..., Any]) -> frozenset[str]:
    """Return the names of the parameters after the observation that no partial fixes. "**" is `**kwargs`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except (TypeError, ValueError):
        return frozenset()
    names = {"**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in parameters}
    return frozenset(names - function.keywords.keys() if isinstance(function, partial) else names)
