"""Episodes in studies and checkpoints."""

import json
import math
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.problem.metrics import validate_values
from goodpolicy.problem.problem import Problem, TabularProblem


def encode_study_episode(episode: Episode, problem: Problem) -> str:
    """Return plain JSON with rewards in the user's units. The digests of a study's logs depend on this exact text."""
    states = episode.states
    actions = episode.actions
    if not isinstance(problem, TabularProblem):
        states = problem.observation_encoding.flatten_all(states)
        actions = problem.action_encoding.flatten_all(actions)
    record = {
        "states": states.tolist(),
        "actions": actions.tolist(),
        "rewards": problem.target.direction.to_user(episode.rewards).tolist(),
        "terminated": bool(episode.terminated),
        "masks": None if episode.masks is None else episode.masks.astype(int).tolist(),
    }
    if episode.metrics is not None:
        record["metrics"] = episode.metrics[:, 1:].tolist()
    return json.dumps(record, separators=(",", ":"))


def decode_study_episode(text: str, problem: Problem) -> Episode:
    record = json.loads(text)
    masks = None if record["masks"] is None else np.array(record["masks"], np.bool_)
    states = record["states"]
    actions = record["actions"]
    problem.validate_stored_episode(states, actions, record["rewards"], masks)
    if not isinstance(problem, TabularProblem):
        states = list(map(problem.observation_encoding.unflatten, np.array(states, np.float64)))
        actions = list(map(problem.action_encoding.unflatten, np.array(actions, np.float64)))
    episode = problem.build_episode(states, actions, record["rewards"], record["terminated"], masks)
    if not problem.target.criteria:
        return episode
    metrics = np.reshape(record["metrics"], (len(actions), len(problem.target.columns) - 1))
    metrics = np.column_stack([record["rewards"], metrics]).astype(np.float64)
    validate_values(problem.target.columns, metrics.sum(axis=0))
    return episode._replace(metrics=metrics)


def decode_study_values(text: str, problem: Problem) -> list[float]:
    """Return a stored episode's value in each of the target's columns, without the cost of decoding its steps."""
    record = json.loads(text)
    values = [math.fsum(record["rewards"]), *map(math.fsum, zip(*record.get("metrics", ()), strict=True))]
    low, high = problem.target.return_limits
    if not low <= problem.target.direction.to_internal(values[0]) <= high:
        decode_study_episode(text, problem)  # Raises the error, unless the excess is rounding.
    return values


def encode_checkpoint_episode(episode: Episode | None) -> dict[str, Any] | None:
    """Rewards stay in internal units."""
    if episode is None:
        return None
    return {
        "states": episode.states,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminated": episode.terminated,
        "total": episode.total,
        "masks": episode.masks,
    }


def decode_checkpoint_episode(record: dict[str, Any] | None, problem: TabularProblem) -> Episode | None:
    if record is None:
        return None
    states = np.asarray(record["states"], np.int64)
    actions = np.asarray(record["actions"], np.int64)
    rewards = np.asarray(record["rewards"], np.float64)
    problem.validate_stored_episode(states, actions, rewards, record["masks"])
    return Episode(states, actions, rewards, bool(record["terminated"]), float(record["total"]), record["masks"])
