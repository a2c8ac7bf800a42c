"""The back end for Gymnasium vector environments, in any autoreset mode."""

import copy
import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from goodpolicy.core.gym_bridge import VectorEnv
from goodpolicy.errors import InputError
from goodpolicy.methods.protocol import Ticket
from goodpolicy.policies.adapters import Info
from goodpolicy.policies.masks import MASK_KEYS, add_mask_to_info, find_mask_method
from goodpolicy.rollouts import vector_copies
from goodpolicy.rollouts.backend import get_reset_seed
from goodpolicy.rollouts.recorders import RecorderFactory, copy_info
from goodpolicy.rollouts.seed_reuse import UsedStates
from goodpolicy.rollouts.seeding import SeedSchedule
from goodpolicy.rollouts.slots import SlotBackend


class VectorBackend(SlotBackend):
    """A slot without a ticket is still stepped.

    Gymnasium's own two classes can reset one slot with its ticket's seed. With any other class, a ticket waits for
    a slot that the environment has reset automatically.

    Args:
        env: The vector environment.
        recorders: Determines what an episode returns.
        seeds: The episodes' seeds.
    """

    def __init__(self, env: VectorEnv, recorders: RecorderFactory, seeds: SeedSchedule) -> None:
        if "autoreset_mode" not in env.metadata:
            raise InputError(
                "The vector environment must define metadata['autoreset_mode'], which determines where episodes begin."
            )
        super().__init__(env.num_envs, env.single_action_space, recorders, seeds)
        self._can_reset_slot = isinstance(env, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
        self.is_replayable = self._can_reset_slot
        self._env = env
        # All environments of one class can share the metadata dictionary.
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", env.metadata["autoreset_mode"]))
        self._copies = vector_copies.VectorCopies(env)
        self._get_batch_mask = find_mask_method(env)
        self._copies_have_masks = any(self._copies.call_each(vector_copies.has_mask_method))
        self._idle_indices = itertools.count()
        self._is_at_start = np.zeros(env.num_envs, np.bool_)
        self._has_ended = np.zeros(env.num_envs, np.bool_)
        self._batch: Any = None
        self._observations: list[Any] = []
        self._batch_infos: list[Any] = [{}] * env.num_envs  # The latest batch that has each slot's info.

    def close(self) -> None:
        self._copies.abort_pending_call()
        with suppress(Exception):  # The workers may have ended.
            self._copies.call_each(vector_copies.stop_monitoring)

    def _assign_slots(self) -> None:
        free_slots = self._list_free_slots()
        tickets = self._select_tickets(len(free_slots))
        reset_mask = self._has_ended & (self._mode is AutoresetMode.DISABLED)
        if not self._observations or not (self._can_reset_slot or self._active or self._is_at_start.any()):
            reset_mask[:] = True
        elif self._can_reset_slot:
            reset_mask[free_slots[: len(tickets)]] = True
        if reset_mask.any():
            self._reset_slots(reset_mask, dict(zip(free_slots, tickets, strict=False)))
        for slot in [slot for slot in free_slots if self._is_at_start[slot]][: len(tickets)]:
            self._start_episode(slot)

    def _reset_slots(self, reset_mask: Any, tickets: dict[int, Ticket]) -> None:
        if not self._observations:
            self._copies.call_each(vector_copies.start_monitoring, self._build_monitor_arguments())
            self._is_monitoring = True
        seeds: Any = None
        if self._can_reset_slot:
            seeds = [self._get_slot_seed(tickets.get(slot)) if flag else None for slot, flag in enumerate(reset_mask)]
        elif reset_mask.all() and self._queue:
            seeds = self._get_batch_seed()
        options = None if reset_mask.all() else {"reset_mask": reset_mask.copy()}
        observations, infos = self._env.reset(seed=seeds, options=options)
        self._store_batch(observations, infos, np.flatnonzero(reset_mask).tolist())
        self._is_at_start = self._is_at_start | reset_mask
        self._has_ended = self._has_ended & ~reset_mask

    def _get_slot_seed(self, ticket: Ticket | None) -> int:
        if ticket is None:
            return self._seeds.get_idle_seed(next(self._idle_indices))
        return get_reset_seed(ticket, self._seeds.get_episode_seed)

    def _poll_monitors(self) -> list[tuple[str | None, UsedStates, bool]]:
        return self._copies.call_each(vector_copies.poll_monitor)

    def _step_slots(self) -> None:
        space = self._env.single_action_space
        masks = self._get_masks()
        slot_infos = []
        for slot, batch_info in enumerate(self._batch_infos):
            episode = self._active.get(slot)
            needs_full_info = episode is not None and episode.recorder.adapter.needs_full_info
            info = _extract_info(batch_info, slot, None if needs_full_info else MASK_KEYS) if batch_info else {}
            slot_infos.append(info if masks is None else add_mask_to_info(info, masks[slot], space))
        actions = self._select_actions(self._batch, self._observations, slot_infos)
        buffer: Any = create_empty_array(space, self.capacity)
        observations, rewards, terminated, truncated, infos = self._env.step(concatenate(space, actions, buffer))
        self._store_batch(observations, infos, range(self.capacity))
        has_ended = np.logical_or(terminated, truncated)
        self._is_at_start = has_ended if self._mode is AutoresetMode.SAME_STEP else self._has_ended
        self._has_ended = has_ended
        for slot, episode in list(self._active.items()):
            episode.recorder.rewards.append(float(rewards[slot]))
            if episode.recorder.infos is not None:
                info = _extract_info(infos, slot, None)
                episode.recorder.infos.append(copy_info(info.get("final_info", info) if has_ended[slot] else info))
            if has_ended[slot] or len(episode.recorder.rewards) == episode.recorder.max_steps:
                observation = _extract_info(infos, slot, ["final_obs"]).get("final_obs", self._observations[slot])
                self._finish_episode(slot, observation, terminated[slot], truncated[slot])

    def _get_masks(self) -> Any:
        if self._get_batch_mask is not None:
            return self._get_batch_mask()
        if not self._copies_have_masks:
            return None
        is_running = ~self._has_ended | self._is_at_start
        return self._copies.call_each(vector_copies.get_action_masks, [(flag,) for flag in is_running.tolist()])

    def _store_batch(self, observations: Any, infos: Any, slots: Iterable[int]) -> None:
        # With `copy=False` the environment overwrites this batch, in which a policy may keep an observation.
        if not getattr(self._env.unwrapped, "copy", True):
            observations = copy.deepcopy(observations)
        self._batch = observations
        self._observations = list(iterate(self._env.observation_space, observations))
        for slot in slots:
            self._batch_infos[slot] = infos


def _extract_info(infos: Any, slot: int, keys: Iterable[str] | None) -> Info:
    """Return the entries `keys` of one slot's info. None selects all entries."""
    if isinstance(infos, list):
        return infos[slot] if keys is None else {key: infos[slot][key] for key in keys if key in infos[slot]}
    if keys is None:
        keys = [key for key in infos if not (str(key).startswith("_") and key[1:] in infos)]
    return {
        key: _extract_info(infos[key], slot, None) if isinstance(infos[key], dict) else infos[key][slot]
        for key in keys
        if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][slot])
    }
