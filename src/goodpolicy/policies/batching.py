"""One call of Stable-Baselines3's `predict` for all copies of a vector environment."""

from typing import Any

import numpy as np

from goodpolicy.core.sb3_bridge import is_sb3_instance
from goodpolicy.policies.adapters import (
    Info,
    PolicyAdapter,
    PolicyContext,
    PredictAdapter,
    create_policy_adapter,
    find_reset_methods,
    iterate_owners,
)


class BatchPredictor:
    """Runs one policy in every slot, so that a row of its recurrent state always belongs to the same slot.

    Attributes:
        actions: The last batch of actions.
        episode_starts: The slots whose recurrent state the next call clears.
    """

    is_exclusive = False

    def __init__(self, adapter: PredictAdapter, slot_count: int, seed: int) -> None:
        self.actions: Any = None
        self.episode_starts = np.ones(slot_count, np.bool_)
        self.uses_masks = "action_masks" in adapter.parameters
        self.is_deterministic = adapter.is_deterministic
        self._adapter = adapter
        adapter.start_episode(seed)

    def predict_actions(self, observations: Any, masks: Any) -> None:
        """Set `actions` for a batch of `observations`. `masks` has one row for each, or is None."""
        arguments = {"action_masks": masks} if self.uses_masks else {}
        self.actions = self._adapter.predict(observations, self.episode_starts, arguments)
        self.episode_starts = np.zeros(len(self.episode_starts), np.bool_)


class SlotAdapter(PolicyAdapter):
    """Gives one episode its row of the last batch of actions."""

    def __init__(self, predictor: BatchPredictor, slot: int) -> None:
        self._predictor = predictor
        self._slot = slot

    def start_episode(self, seed: int | None) -> None:
        self._predictor.episode_starts[self._slot] = True

    def compute_action(self, observation: Any, step: int, info: Info) -> Any:
        return self._predictor.actions[self._slot]


def create_batch_predictor(policy: Any, context: PolicyContext, slot_count: int, seed: int) -> BatchPredictor | None:
    """Return None unless `policy` is known to accept batches, and to treat their rows independently."""
    adapter = create_policy_adapter(policy, context)
    if not isinstance(adapter, PredictAdapter) or find_reset_methods(policy) or adapter.parameters & {"step", "info"}:
        return None
    owners = list(iterate_owners(policy))
    is_sb3_model = any(is_sb3_instance(owner, "BaseAlgorithm", "BasePolicy") for owner in owners)
    if not (is_sb3_model or (context.expects_batches and {"state", "episode_start"} <= adapter.parameters)):
        return None
    if not adapter.is_deterministic and any(hasattr(owner, "exploration_rate") for owner in owners):
        return None  # DQN draws one number to decide whether all rows explore.
    return BatchPredictor(adapter, slot_count, seed)
