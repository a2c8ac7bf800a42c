"""The back end for any `concurrent.futures.Executor`."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, NamedTuple

from goodpolicy.core.gym_bridge import Env, close_environment
from goodpolicy.methods.protocol import Ticket
from goodpolicy.policies.isolation import IsolatedPolicy
from goodpolicy.policies.tabular import Policy
from goodpolicy.rollouts.backend import RolloutBackend, get_reset_seed
from goodpolicy.rollouts.pickling import PickledObject
from goodpolicy.rollouts.recorders import RecorderFactory
from goodpolicy.rollouts.runners import GymRunner
from goodpolicy.rollouts.seed_reuse import (
    GLOBAL_GENERATOR_LOCK,
    StateHistory,
    UsedStates,
    create_global_histories,
    merge_used_states,
)
from goodpolicy.rollouts.seeding import (
    SeedSchedule,
    find_indirect_generators,
    get_process_id,
    reseed_for_resume,
    reseed_generators,
    seed_worker,
)
from goodpolicy.rollouts.workers import DaemonThreadExecutor, RetryingTask, WorkerLostError

MAX_LAUNCH_INTERVAL_SECONDS = 0.002  # Between two launches on threads.
SHORT_EPISODE_SECONDS = 0.025  # `close` waits for shorter episodes. Longer ones end in the background.
_MAX_CACHED_RUNS = 4
_MAX_CACHED_POLICIES = 64


class _EpisodeRequest(NamedTuple):
    coordinator_id: str
    run_id: str
    environment: PickledObject  # The function that makes the environment, and the `RecorderFactory`.
    policy_id: int
    policy: PickledObject
    seed: int
    reset_seed: int  # Unlike `seed`, it may be that of another episode.
    is_resumed: bool


class _RunCache(NamedTuple):
    """The objects of one run that a worker keeps between episodes, because they are costly to create."""

    idle_runners: list[GymRunner]
    global_histories: dict[str, StateHistory]
    policies: dict[int, tuple[IsolatedPolicy, list[Any]]]  # With the generators that each policy reaches.
    exclusive_lock: threading.Lock  # Shared by all policies, because two may use the same class attribute.


_run_caches: dict[str, _RunCache] = {}
_closed_run_ids: deque[str] = deque(maxlen=100)  # An episode can outlast its run.
_cache_lock = threading.Lock()
_policy_lock = threading.Lock()


class ExecutorBackend(RolloutBackend):
    """Collects episodes in launch order, so the run does not depend on which finishes first.

    Args:
        make_env: Creates one copy of the environment.
        recorders: Determines what an episode returns.
        seeds: The episodes' seeds.
        executor: Runs the episodes. None uses threads.
        capacity: Maximum number of pending episodes.
    """

    def __init__(
        self,
        make_env: Callable[[], Env],
        recorders: RecorderFactory,
        seeds: SeedSchedule,
        executor: Executor | None,
        capacity: int,
    ) -> None:
        self.capacity = capacity
        self._seeds = seeds
        self._owns_executor = executor is None
        self._executor = executor or DaemonThreadExecutor(capacity)
        self._run_id = uuid.uuid4().hex
        self._environment = PickledObject((make_env, recorders), include_registry=True)
        self._pending: deque[tuple[Ticket, RetryingTask]] = deque()
        self._policies: dict[int, tuple[int, PickledObject]] = {}
        self._is_resumed: bool | None = None
        self._used_states: UsedStates = {}
        self._episode_seconds = 0.0
        self._next_launch_time = 0.0

    def launch_episode(self, ticket: Ticket) -> None:
        # While no episode is pending, a generator of policies may have modified the same object.
        if not self._pending or len(self._policies) >= _MAX_CACHED_POLICIES:
            self._policies.clear()
        if id(ticket.policy) not in self._policies:
            self._policies[id(ticket.policy)] = (ticket.number, PickledObject(ticket.policy))
        if self._is_resumed is None:
            self._is_resumed = ticket.number > 0
        policy_id, policy = self._policies[id(ticket.policy)]
        seed = self._seeds.get_episode_seed(ticket.number)
        reset_seed = get_reset_seed(ticket, self._seeds.get_episode_seed)
        request = _EpisodeRequest(
            get_process_id(), self._run_id, self._environment, policy_id, policy, seed, reset_seed, self._is_resumed
        )
        self.failed_ticket = None
        self._stagger_launch()
        self._pending.append((ticket, RetryingTask(self._executor, _run_episode, request)))

    def _stagger_launch(self) -> None:
        """Threads that start together wake together, and contention for the GIL can triple their run time."""
        if isinstance(self._executor, ThreadPoolExecutor | DaemonThreadExecutor):
            if (delay := self._next_launch_time - time.perf_counter()) > 0:
                time.sleep(delay)
            interval = min(MAX_LAUNCH_INTERVAL_SECONDS, self._episode_seconds / self.capacity / 2)
            self._next_launch_time = time.perf_counter() + interval

    def collect_episode(self) -> tuple[Ticket, Any]:
        ticket, task = self._pending[0]
        self.failed_ticket = ticket
        try:
            outcome, used_states, self._episode_seconds = task.get_result()
        except WorkerLostError:
            self.failed_ticket = None  # The episode is not at fault, and can be replayed.
            raise
        self._pending.popleft()
        merge_used_states(self._used_states, used_states)
        return ticket, outcome

    def close(self) -> None:
        running = [task.future for _, task in self._pending if not task.future.cancel()]
        if self._owns_executor:
            wait(running, timeout=0.2 if self._episode_seconds < SHORT_EPISODE_SECONDS else 0)
            self._executor.shutdown(wait=False)
        _closed_run_ids.append(self._run_id)
        _evict_run(self._run_id)


def _run_episode(request: _EpisodeRequest) -> tuple[Any, UsedStates, float]:
    """Run in a worker. Return the episode's record, the generator states that it used, and its duration."""
    with _cache_lock:
        cache = _run_caches.setdefault(request.run_id, _RunCache([], create_global_histories(), {}, threading.Lock()))
        runner = cache.idle_runners.pop() if cache.idle_runners else None
        stale_run_ids = list(_run_caches)[:-_MAX_CACHED_RUNS]
    for run_id in stale_run_ids:
        _evict_run(run_id)
    runner = runner or _create_runner(request, cache)
    try:
        policy, policy_generators = _load_policy(request, cache)
        with ExitStack() as stack:
            if policy.is_exclusive:
                stack.enter_context(cache.exclusive_lock)
                if not policy.is_exclusive:  # The probe ended while this thread waited.
                    stack.close()
            generators = [*runner.detector.indirect_generators.values(), *policy_generators]
            seed_worker(request.coordinator_id, int(request.reset_seed), generators)
            is_monitored = runner.detector.remaining_episodes > 0
            start_time = time.perf_counter()
            adapter = policy.create_adapter(runner.recorders.context, request.seed)
            outcome = runner.run_episode(adapter, request.reset_seed)
            policy.finish_episode()
        return outcome, dict(runner.detector.used_states) if is_monitored else {}, time.perf_counter() - start_time
    finally:
        with _cache_lock:
            if is_cached := _run_caches.get(request.run_id) is cache:
                cache.idle_runners.append(runner)
        if not is_cached:
            close_environment(runner.env)
        elif request.run_id in _closed_run_ids:
            _evict_run(request.run_id)


def _create_runner(request: _EpisodeRequest, cache: _RunCache) -> GymRunner:
    make_env, recorders = request.environment.load(request.seed)
    with GLOBAL_GENERATOR_LOCK:  # A constructor may seed and use the global generators.
        seed_worker(request.coordinator_id, request.seed ^ 1)
        runner = GymRunner(make_env(), recorders, cache.global_histories)
        # A helper object that the constructor seeds with a constant is identical in every copy.
        reseed_generators(runner.detector.indirect_generators.values(), request.seed ^ 1)
        if request.is_resumed:
            reseed_for_resume(runner.env, None, request.seed ^ 2)
    return runner


def _load_policy(request: _EpisodeRequest, cache: _RunCache) -> tuple[IsolatedPolicy, list[Any]]:
    with _policy_lock:
        if (entry := cache.policies.pop(request.policy_id, None)) is None:
            policy = request.policy.load(request.seed)
            generators = [] if isinstance(policy, Policy) else list(find_indirect_generators(policy).values())
            entry = (IsolatedPolicy(policy), generators)
            if len(cache.policies) >= _MAX_CACHED_POLICIES:
                del cache.policies[next(iter(cache.policies))]
        cache.policies[request.policy_id] = entry
        return entry


def _evict_run(run_id: str) -> None:
    with _cache_lock:
        cache = _run_caches.pop(run_id, None)
    for runner in cache.idle_runners if cache else ():
        close_environment(runner.env)
