"""The back ends for a Stable-Baselines3 `VecEnv`."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from goodpolicy.methods.protocol import Ticket
from goodpolicy.policies.adapters import NEW_LIFE_KEY, Info, find_policy_normalizer
from goodpolicy.policies.batching import BatchPredictor
from goodpolicy.policies.masks import add_mask_to_info
from goodpolicy.rollouts.backend import get_reset_seed
from goodpolicy.rollouts.recorders import RecorderFactory, copy_info
from goodpolicy.rollouts.seed_reuse import UsedStates
from goodpolicy.rollouts.seeding import SeedSchedule
from goodpolicy.rollouts.slots import SlotBackend
from goodpolicy.rollouts.vec_env import copies
from goodpolicy.rollouts.vec_env.view import VecEnvView


class _VecEnvBackend(SlotBackend):
    def __init__(self, env: Any, view: VecEnvView, recorders: RecorderFactory, seeds: SeedSchedule) -> None:
        super().__init__(env.num_envs, env.action_space, recorders, seeds)
        self._view = view
        self._batch_space = batch_space(copy.deepcopy(env.observation_space), env.num_envs)
        self._batch: Any = None
        self._observations: list[Any] = []
        self._infos: list[Info] = [{}] * env.num_envs
        self._dones = [False] * env.num_envs

    def _reset_all(self, seed: int | None = None) -> None:
        self._store_batch(self._view.reset(seed))
        self._infos = list(self._view.base.reset_infos)
        self._dones = [True] * self.capacity

    def _select_statistics(self, slot: int, ticket: Ticket) -> bool:
        """Let `slot` use the observation statistics of the ticket's policy, and return whether they are new to it."""
        return self._view.normalizes and self._view.select_statistics(slot, find_policy_normalizer(ticket.policy))

    def _store_batch(self, batch: Any) -> None:
        self._batch = batch
        self._observations = list(batch if type(batch) is np.ndarray else iterate(self._batch_space, batch))

    def _step_slots(self) -> None:
        actions = self._select_actions(self._batch, self._observations, self._infos)
        dtype = self._action_space.dtype
        action_batch = actions if dtype is None else np.array(actions, dtype)
        batch, rewards, dones, infos = self._view.step(action_batch)
        self._store_batch(batch)
        self._dones = dones.tolist()
        self._infos = list(infos)
        rewards = rewards.tolist()
        for slot, (_, recorder, policy) in list(self._active.items()):
            info = infos[slot]
            recorder.rewards.append(rewards[slot])
            if recorder.infos is not None:
                recorder.infos.append(copy_info(info))
            if self._dones[slot] and NEW_LIFE_KEY not in info:
                truncated = info.get("TimeLimit.truncated", False)
                self._finish_episode(slot, info.get("terminal_observation"), not truncated, truncated)
            elif len(recorder.rewards) == recorder.max_steps:
                self._finish_episode(slot, self._observations[slot], False, False)
            elif self._dones[slot] and isinstance(policy, BatchPredictor):
                policy.episode_starts[slot] = True


class ControlledBackend(_VecEnvBackend):
    """Resets each copy of a `DummyVecEnv` or a `SubprocVecEnv` with its ticket's seed. Idle copies are not stepped."""

    def __init__(self, env: Any, view: VecEnvView, recorders: RecorderFactory, seeds: SeedSchedule) -> None:
        super().__init__(env, view, recorders, seeds)
        self._copies = copies.VecEnvCopies(view.base)
        self._starting_slots: list[int] = []  # Those of the first queued tickets, which the next step resets.
        self._running_count = 0  # Of the copies that were last told to run.
        self._idle_action = self._action_space.sample()

    def collect_episode(self) -> tuple[Ticket, Any]:
        collected = super().collect_episode()
        if not (self._queue or self._active or self._finished):  # A generator of policies may now use the copies.
            self._copies.call_each(copies.release_copy)
        return collected

    def close(self) -> None:
        with suppress(Exception):  # The workers may have ended.
            self._copies.discard_replies()
            self._copies.call_each(copies.detach_controller)

    def _assign_slots(self) -> None:
        self._start_requested_episodes()
        if self._active:
            if self._queue or self._running_count > len(self._active):
                self._request_episodes({})
            return
        idle_seeds = {}
        if self._batch is None:
            self._copies.call_each(copies.attach_controller, self._build_monitor_arguments())
            self._is_monitoring = True
            idle_seeds = {slot: self._seeds.get_idle_seed(slot) for slot in range(self.capacity)}
        self._request_episodes(idle_seeds)
        self._reset_all()
        self._assign_slots()

    def _request_episodes(self, idle_seeds: dict[int, int]) -> None:
        """Request a reset for each ticket that may start, and stop the other free copies, except `idle_seeds`."""
        free_slots = self._list_free_slots()
        tickets = dict(zip(free_slots, self._select_tickets(len(free_slots)), strict=False))
        seeds = dict(idle_seeds)
        for slot, ticket in tickets.items():
            seeds[slot] = get_reset_seed(ticket, self._seeds.get_episode_seed)
            self._select_statistics(slot, ticket)
        arguments = [(slot not in self._active, seeds.get(slot)) for slot in range(self.capacity)]
        self._copies.call_each(copies.request_episode, arguments)
        self._starting_slots = list(tickets)
        self._running_count = len(self._active) + len(seeds)

    def _start_requested_episodes(self) -> None:
        for slot in self._starting_slots:
            self._infos[slot] = self._view.base.reset_infos[slot]
            self._start_episode(slot)
        self._starting_slots = []

    def _select_idle_action(self, info: Info) -> Any:
        return self._idle_action

    def _poll_monitors(self) -> list[tuple[str | None, UsedStates, bool]]:
        return self._copies.call_each(copies.poll_monitor)


class NativeBackend(_VecEnvBackend):
    """For a `VecEnv` without accessible copies. A ticket waits for a slot that has been reset automatically."""

    is_replayable = False

    def __init__(self, env: Any, view: VecEnvView, recorders: RecorderFactory, seeds: SeedSchedule) -> None:
        super().__init__(env, view, recorders, seeds)
        self._has_masks = view.base.has_attr("action_masks")

    def _assign_slots(self) -> None:
        if not self._active:
            for slot, ticket in enumerate(self._select_tickets(self.capacity)):
                self._select_statistics(slot, ticket)
            self._reset_all(self._get_batch_seed() if self._batch is None else None)
        ended_slots = [slot for slot, is_done in enumerate(self._dones) if is_done]
        for slot in ended_slots:
            self._infos[slot] = self._view.base.reset_infos[slot]
            # With other statistics, the first observation was normalised for another policy.
            if (tickets := self._select_tickets(1)) and not self._select_statistics(slot, tickets[0]):
                self._start_episode(slot)
        if self._has_masks:
            masks = zip(self._infos, self._view.base.env_method("action_masks"), strict=True)
            self._infos = [add_mask_to_info(info, flags, self._action_space) for info, flags in masks]
