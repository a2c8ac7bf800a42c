"""What the back ends for vector environments share: tickets in slots, and the selection of their actions."""

import copy
import itertools
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.errors import EpisodeError
from goodpolicy.methods.protocol import Ticket
from goodpolicy.policies.adapters import Info, PolicyAdapter
from goodpolicy.policies.batching import BatchPredictor, SlotAdapter, create_batch_predictor
from goodpolicy.policies.isolation import IsolatedPolicy
from goodpolicy.policies.masks import get_flat_mask
from goodpolicy.rollouts.backend import RolloutBackend
from goodpolicy.rollouts.recorders import EpisodeRecorder, RecorderFactory
from goodpolicy.rollouts.seed_reuse import UsedStates, merge_used_states
from goodpolicy.rollouts.seeding import SeedSchedule, get_process_id

_MAX_CACHED_POLICIES = 64


class ActiveEpisode(NamedTuple):
    ticket: Ticket
    recorder: EpisodeRecorder
    policy: IsolatedPolicy | BatchPredictor


class SlotBackend(RolloutBackend):
    """Assigns each ticket to a slot. The episode of a slot without a ticket is ignored.

    Args:
        slot_count: Number of copies in the vector environment.
        action_space: That of one copy.
        recorders: Determines what an episode returns.
        seeds: The episodes' seeds.
    """

    def __init__(
        self, slot_count: int, action_space: gym.Space[Any], recorders: RecorderFactory, seeds: SeedSchedule
    ) -> None:
        self.capacity = slot_count
        self._recorders = recorders
        self._seeds = seeds
        self._action_space = copy.deepcopy(action_space)  # Sampling must not advance the caller's generator.
        self._queue: deque[Ticket] = deque()
        self._active: dict[int, ActiveEpisode] = {}
        self._finished: deque[tuple[ActiveEpisode, Any, bool, bool]] = deque()
        # Holds each policy, so that its id is not reused.
        self._policies: dict[int, tuple[Any, IsolatedPolicy | BatchPredictor]] = {}
        self._is_monitoring = False
        self._used_states: UsedStates = {}

    @abstractmethod
    def _assign_slots(self) -> None:
        """Move queued tickets to slots, as far as that is possible before the next step."""

    @abstractmethod
    def _step_slots(self) -> None:
        """Take one step in all slots, and record it in the active episodes."""

    def _poll_monitors(self) -> list[tuple[str | None, UsedStates, bool]]:
        """Return `MonitoredReset.poll` for each accessible copy."""
        return []

    def launch_episode(self, ticket: Ticket) -> None:
        # While no episode is pending, a generator of policies may have modified the same object.
        if not (self._queue or self._active or self._finished) or len(self._policies) > _MAX_CACHED_POLICIES:
            self._policies.clear()
        self._queue.append(ticket)

    def collect_episode(self) -> tuple[Ticket, Any]:
        self.failed_ticket = None
        if not self._finished:
            while not self._finished:
                self._assign_slots()
                self._step_slots()
            self._detect_seed_reuse()
        episode, observation, terminated, truncated = self._finished.popleft()
        self.failed_ticket = episode.ticket
        return episode.ticket, episode.recorder.finish_episode(observation, terminated, truncated)

    def _get_policy(self, ticket: Ticket) -> IsolatedPolicy | BatchPredictor:
        if id(ticket.policy) not in self._policies:
            seed = self._seeds.get_episode_seed(ticket.number)
            predictor = create_batch_predictor(ticket.policy, self._recorders.context, self.capacity, seed)
            self._policies[id(ticket.policy)] = ticket.policy, predictor or IsolatedPolicy(ticket.policy)
            if predictor is not None and not predictor.is_deterministic:
                self.is_replayable = False  # All slots sample from one stream.
        return self._policies[id(ticket.policy)][1]

    def _list_free_slots(self) -> list[int]:
        return [slot for slot in range(self.capacity) if slot not in self._active]

    def _select_tickets(self, max_count: int) -> list[Ticket]:
        """Return the queued tickets that may start now. At most one exclusive policy runs at a time."""
        if not (self._queue and max_count):
            return []
        tickets = []
        has_exclusive = any(episode.policy.is_exclusive for episode in self._active.values())
        for ticket in itertools.islice(self._queue, max_count):
            is_exclusive = self._get_policy(ticket).is_exclusive
            if is_exclusive and has_exclusive:
                break
            has_exclusive |= is_exclusive
            tickets.append(ticket)
        return tickets

    def _start_episode(self, slot: int) -> None:
        """Start the first queued ticket in `slot`."""
        ticket = self._queue.popleft()
        seed = self._seeds.get_episode_seed(ticket.number)
        policy = self._get_policy(ticket)
        adapter: PolicyAdapter
        if isinstance(policy, BatchPredictor):
            adapter = SlotAdapter(policy, slot)
        else:
            adapter = policy.create_adapter(self._recorders.context, seed)
        self._active[slot] = ActiveEpisode(ticket, self._recorders.start_episode(adapter, seed), policy)

    def _finish_episode(self, slot: int, observation: Any, terminated: bool, truncated: bool) -> None:
        episode = self._active.pop(slot)
        self._finished.append((episode, observation, terminated, truncated))
        if isinstance(episode.policy, IsolatedPolicy):
            episode.policy.finish_episode()

    def _select_actions(self, batch: Any, observations: Sequence[Any], infos: Sequence[Info]) -> list[Any]:
        """Return an action for each slot. `batch` holds the same `observations` in the environment's layout."""
        for policy in dict.fromkeys([episode.policy for episode in self._active.values()]):
            if isinstance(policy, BatchPredictor):
                policy.predict_actions(batch, self._stack_masks(infos) if policy.uses_masks else None)
        return [
            self._select_idle_action(info)
            if (episode := self._active.get(slot)) is None
            else episode.recorder.select_action(observations[slot], info)
            for slot, info in enumerate(infos)
        ]

    def _stack_masks(self, infos: Sequence[Info]) -> Any:
        masks = {slot: get_flat_mask(infos[slot], self._action_space) for slot in self._active}
        masks = {slot: mask for slot, mask in masks.items() if mask is not None}
        if not masks:
            return None
        all_allowed = np.ones_like(next(iter(masks.values())))
        return np.array([masks.get(slot, all_allowed) for slot in range(self.capacity)])

    def _select_idle_action(self, info: Info) -> Any:
        space = self._action_space
        mask = info.get("action_mask")
        if mask is not None and isinstance(space, gym.spaces.Discrete):
            return space.start + np.argmax(mask)
        if mask is not None and isinstance(space, NamedSpace):
            return space.names.value(int(np.argmax(mask)))
        if isinstance(mask, tuple) and isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
            return np.reshape([np.argmax(flags) for flags in mask], space.shape) + getattr(space, "start", 0)
        actions = info.get("admissible_actions", ())
        return actions[0] if len(actions) else space.sample()

    def _build_monitor_arguments(self) -> list[tuple[Any, ...]]:
        """Return the arguments of `create_monitor` for each copy, before the first ticket starts."""
        first_number = self._queue[0].number
        seeds = np.random.SeedSequence(self._seeds.get_episode_seed(first_number)).generate_state(self.capacity)
        return [(get_process_id(), seed, first_number > 0) for seed in seeds.tolist()]

    def _get_batch_seed(self) -> int:
        """Return the seed for resetting all copies at once. The environment adds each slot's index to it."""
        seed = self._seeds.get_episode_seed(self._queue[0].number)
        return min(seed, 2**32 - self.capacity) if seed < 2**32 else seed

    def _detect_seed_reuse(self) -> None:
        if self._is_monitoring:
            reports = self._poll_monitors()
            self._is_monitoring = not all(is_complete for _, _, is_complete in reports)
            for error_message, used_states, _ in reports:
                if error_message is not None:
                    raise EpisodeError(error_message)
                merge_used_states(self._used_states, used_states)
