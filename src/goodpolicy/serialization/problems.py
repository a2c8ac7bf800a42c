"""Targets and problems as JSON, in the user's units."""

from typing import Any

from goodpolicy.core.gym_bridge import to_gym_space
from goodpolicy.core.spaces import Space
from goodpolicy.core.validation import validate_delta, validate_finite, validate_horizon, validate_range
from goodpolicy.errors import InputError
from goodpolicy.problem.direction import Direction
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.target import Target, convert_threshold
from goodpolicy.problem.targets import validate_std_bound
from goodpolicy.serialization.json_codec import compute_digest, is_same_value
from goodpolicy.serialization.spaces import decode_gym_space, decode_space, encode_gym_space, encode_space
from goodpolicy.serialization.targets import decode_target_spec, encode_target_spec


def encode_target(target: Target) -> dict[str, Any]:
    """The keys that earlier versions lack are `None` by default, so that their runs can be resumed."""
    direction = target.direction
    return {
        "threshold": target.user_threshold,
        "delta": target.delta,
        "horizon": target.horizon,
        "reward_range": list(direction.range_to_user(target.reward_range)),
        "return_range": list(direction.range_to_user(target.return_range)),
        "minimize": target.minimize,
        "tolerance": target.tolerance,
        "targets": list(map(encode_target_spec, target.targets)) or None,
        "std_bound": target.std_bound,
        "has_baseline": target.has_baseline or None,
    } | ({"is_randomized": True} if target.is_randomized else {})


def decode_target(record: dict[str, Any]) -> Target:
    direction = Direction(bool(record["minimize"]))
    specs = tuple(map(decode_target_spec, record.get("targets") or ()))
    has_baseline = bool(record.get("has_baseline"))
    threshold = None if specs and record["threshold"] is None else validate_finite(record["threshold"], "threshold")
    return Target(
        threshold=convert_threshold(threshold, direction, has_baseline),
        delta=validate_delta(record["delta"]),
        horizon=None if record["horizon"] is None else validate_horizon(record["horizon"]),
        reward_range=direction.range_to_internal(validate_range(record["reward_range"], "reward_range")),
        return_range=direction.range_to_internal(validate_range(record["return_range"], "return_range")),
        minimize=direction.minimize,
        tolerance=validate_finite(record["tolerance"], "tolerance"),
        targets=specs,
        std_bound=validate_std_bound(record.get("std_bound")),
        has_baseline=has_baseline,
        is_randomized=bool(record.get("is_randomized")),
    )


def encode_problem(problem: Problem) -> dict[str, Any]:
    record = encode_target(problem.target)
    if not isinstance(problem, TabularProblem):
        return record | {
            "observation_space": encode_gym_space(problem.observation_space),
            "action_space": encode_gym_space(problem.action_space),
        }
    return record | {
        "states": encode_space(problem.states),
        "actions": encode_space(problem.actions),
        "stationary": problem.stationary,
        # Stored digests cover the sign of each zero, which only the exact inverse restores.
        "rewards": None if problem.rewards is None else problem.target.direction.to_internal(problem.rewards),
        "allowed": problem.allowed,
        "markov": problem.markov,
    }


def summarize_problem(problem: Problem) -> dict[str, Any]:
    """Return `encode_problem` with each table replaced by its digest, as a result stores it."""
    record = encode_problem(problem)
    return record | {
        key: compute_digest([record[key]]) for key in ("rewards", "allowed") if record.get(key) is not None
    }


def decode_problem(record: dict[str, Any]) -> Problem:
    target = decode_target(record)
    horizon = validate_horizon(record["horizon"])
    if "observation_space" in record:
        return Problem(
            target=target,
            horizon=horizon,
            observation_space=decode_gym_space(record["observation_space"]),
            action_space=decode_gym_space(record["action_space"]),
        )
    states = decode_space(record["states"])
    actions = decode_space(record["actions"])
    for table in record["rewards"], record["allowed"]:
        validate_table_shape(table, horizon, states, actions)
    return TabularProblem(
        target=target,
        horizon=horizon,
        observation_space=to_gym_space(states),
        action_space=to_gym_space(actions),
        states=states,
        actions=actions,
        markov=bool(record["markov"]),
        stationary=bool(record["stationary"]),
        rewards=None if record["rewards"] is None else target.direction.to_internal(record["rewards"]),
        allowed=record["allowed"],
    )


def validate_table_shape(table: Any, horizon: int, states: Space, actions: Space) -> None:
    """Check that a stored table is `None`, or has shape (1 or horizon, states, actions)."""
    if table is not None and table.shape not in [(layers, states.size, actions.size) for layers in (1, horizon)]:
        raise InputError(f"A stored table has shape {table.shape}, which does not fit the states and actions.")


def require_same_settings(stored: dict[str, Any], current: dict[str, Any], source: str) -> None:
    """Check that a run continues on the question that its evidence was gathered for.

    Args:
        stored: The settings of the result or the study that `source` names.
        current: Those of this call. The declaration `markov` may differ, since no sample depends on it.
    """
    for name, value in current.items():
        stored_value = stored.get(name)
        if name == "markov" or (name == "environment" and None in (stored_value, value)):
            continue  # Not every environment can be identified.
        if not is_same_value(stored_value, value):
            is_short = len(f"{stored_value}{value}") < 80
            difference = f"{name}={stored_value!r}, not {value!r}" if is_short else f"a different {name}"
            raise InputError(f"{source} has {difference}. Pass the same settings, or start a new run.")
