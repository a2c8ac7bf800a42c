"""Episode seeds, and reseeding of generators that those seeds do not reach."""

import hashlib
import itertools
import os
import random
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from goodpolicy.core import gym_bridge
from goodpolicy.core.generators import GENERATOR_TYPES, get_generator_kind, reseed_generator
from goodpolicy.core.object_graph import ObjectGraph, get_class_module
from goodpolicy.errors import InputError
from goodpolicy.kernels.rng import derive_seed

SEED_SCHEME = 2
_STREAMS = {"find": 0, "check": 1, "choose": 2, "idle": 3}  # Stored runs depend on these values.
_UINT32_MASK = 2**32 - 1
_PROGRAM_ID = uuid.uuid4().hex
_MAX_SEARCHED_OBJECTS = 20_000
_MAX_SEARCHED_ITEMS = 16  # In each container.
_STREAM_OFFSET = 1_000  # Keeps reseeded generators apart from those of policy copies.


class RepeatedSeed(int):
    """The seed of an earlier episode, used again on purpose. The detection of seed reuse skips such episodes."""


class SeedSchedule:
    """Maps an episode's number to its seed, so that an unfinished episode can be replayed.

    Scheme 1 gives 63-bit seeds that are the same for every kind of call. Scheme 2 applies a keyed 32-bit permutation
    to `number + 2**30 * stream`. Its seeds are distinct, and disjoint between calls for 2**30 episodes.

    Args:
        run_seed: The seed of the run, below 2**63.
        call: "find", "check" or "choose".
        scheme: 1 or 2.
    """

    def __init__(self, run_seed: int, call: str, scheme: int = SEED_SCHEME) -> None:
        if scheme not in (1, 2):
            raise InputError(f"seed_scheme is {scheme!r}, but only 1 and 2 are supported. Upgrade goodpolicy.")
        self._run_seed = run_seed
        self._scheme = scheme
        self._stream = _STREAMS[call]
        digest = hashlib.sha256(str(run_seed).encode()).digest()
        self._round_keys = [int.from_bytes(digest[start : start + 4], "little") for start in (0, 4, 8)]
        self.kernel_seed = run_seed
        if scheme == 2 and call != "find":
            self.kernel_seed = int.from_bytes(hashlib.sha256(digest + call.encode()).digest()[:8], "little") >> 1

    def get_episode_seed(self, number: int) -> int:
        """Return the seed that `reset` receives in episode `number`."""
        return derive_seed(self._run_seed, number) if self._scheme == 1 else self._permute(number, self._stream)

    def get_kernel_seed(self, number: int) -> int:
        """Return the 63-bit seed of episode `number` on a model."""
        return derive_seed(self.kernel_seed, number)

    def get_idle_seed(self, index: int) -> int:
        """Return a seed that no episode uses, for a vector environment's copy that has no ticket."""
        return self._permute(index, _STREAMS["idle"])

    def _permute(self, number: int, stream: int) -> int:
        value = number + (stream << 30)
        for key in self._round_keys:  # Addition, odd multiplication and xorshift are bijections modulo 2**32.
            value = ((value + key) * 0x7FEB352D) & _UINT32_MASK
            value ^= value >> 15
        return value


def get_process_id() -> str:
    """Return an identifier that differs between processes, across forks and machines."""
    return f"{_PROGRAM_ID} {os.getpid()}"


def find_direct_generators(env: gym_bridge.Env) -> dict[str, Any]:
    """Return the generators that are attributes of `env` or its wrappers, by name."""
    return {
        f"{type(layer).__name__}.{name}": value
        for layer in gym_bridge.iterate_layers(env)
        for name, value in vars(layer).items()
        if get_generator_kind(value) is not None
    }


def find_indirect_generators(root: Any) -> dict[str, Any]:
    """Find the generators in helper objects, closures, class attributes and module globals.

    Args:
        root: An environment or a policy.

    Returns:
        Generators by attribute path, except the global generators and those of `find_direct_generators`.
    """
    layers = list(gym_bridge.iterate_layers(root))
    packages = {type(layer).__module__.partition(".")[0] for layer in layers} - {"gymnasium", "goodpolicy"}
    graph = ObjectGraph(
        _is_leaf,
        _MAX_SEARCHED_ITEMS,
        packages - sys.stdlib_module_names,
        follows_lazy_state=True,
    )
    excluded = [np.random.random.__self__, random.random.__self__]  # type: ignore[attr-defined]
    if isinstance(root, gym.Env):
        excluded += find_direct_generators(root).values()
    seen_ids = set(map(id, excluded))
    generators: dict[str, Any] = {}
    for path, value in itertools.islice(graph.iterate(root), _MAX_SEARCHED_OBJECTS):
        if get_generator_kind(value) is not None and id(value) not in seen_ids:
            seen_ids.add(id(value))
            name = type(root).__name__ + path
            generators[f"{name}[{len(generators)}]" if name in generators else name] = value
    return generators


def _is_leaf(value: Any) -> bool:
    """Gymnasium's toy-text environments hide no generator, and their transition tables are slow to search."""
    return isinstance(value, GENERATOR_TYPES) or get_class_module(type(value)).startswith("gymnasium.envs.toy_text")


def reseed_generators(generators: Iterable[Any], seed: int) -> None:
    """Move each of `generators`, in place, to its own stream of `seed`."""
    for index, generator in enumerate(generators, _STREAM_OFFSET):
        reseed_generator(generator, seed, index)


def seed_worker(coordinator_id: str, seed: int, generators: Iterable[Any] = ()) -> None:
    """Seed a worker process, which otherwise starts with the same generator states as every other worker.

    Args:
        coordinator_id: The `get_process_id()` of the caller's process, in which this function does nothing.
        seed: The seed of the episode or run.
        generators: Generators to reseed in addition to the global ones.
    """
    if coordinator_id != get_process_id():
        _seed_global_generators(seed)
        reseed_generators(generators, seed)


def reseed_for_resume(env: gym_bridge.Env, policy: Any, seed: int) -> None:
    """Reseed the generators that `reset(seed=...)` may not reach.

    A script that seeds them with a constant would otherwise repeat its earlier episodes when it resumes a run.
    """
    generators = [*find_direct_generators(env).values(), *find_indirect_generators(env).values()]
    reseed_generators([*generators, *find_indirect_generators(policy).values()], seed)
    # Mixing in the current states keeps the program's later draws dependent on its own seeding.
    _seed_global_generators(seed ^ random.getrandbits(62) ^ int(np.random.randint(2**31)))  # noqa: NPY002


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the states of the global generators afterwards. PyTorch must have been imported."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        with sys.modules["torch"].random.fork_rng():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
