"""Parses episodes that were run elsewhere, given as lists or as a table with one row for each step."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.spaces import Space
from goodpolicy.core.validation import validate_array
from goodpolicy.errors import EpisodeError, InputError
from goodpolicy.io.headings import require_minimize
from goodpolicy.io.names import make_name_parser
from goodpolicy.io.table import Table
from goodpolicy.io.values import add_metrics, parse_step_metrics
from goodpolicy.kernels.jit import Floats
from goodpolicy.problem.problem import Problem, TabularProblem, look_up_steps
from goodpolicy.problem.target import Target

REQUIRED_COLUMNS = {"trial": ("trial id", "episode", "episode id"), "reward": ("cost",)}
OPTIONAL_COLUMNS = {"step": (), "terminated": ("terminal", "done")}
_UNKNOWN_STATE = -1  # A blank `next_state`.
_LAST_STEP = -1


class StepError(InputError):
    """An invalid episode, with the step and the column that locate the error in a table."""

    def __init__(self, message: str, step: int = _LAST_STEP, column: str = "reward") -> None:
        super().__init__(message)
        self.step = step
        self.column = column


def parse_episode(
    problem: TabularProblem,
    states: Iterable[Any],
    actions: Iterable[Any],
    rewards: Iterable[float],
    terminated: bool = False,
    metrics: Any = None,
    *,
    require_complete: bool,
) -> Episode:
    """Validate an episode that uses the user's names and units.

    Args:
        problem: The declarations.
        states: The visited states, one more than `actions`.
        actions: The actions taken.
        rewards: One reward for each action.
        terminated: Whether the episode terminated.
        metrics: As in `add_metrics`.
        require_complete: Whether the episode must reach the horizon unless it terminated.

    Returns:
        The episode, with states and actions as indices.
    """
    states, actions, rewards = validate_lengths(states, actions, rewards)
    state_indices = _get_indices(problem.states, states, "states")
    action_indices = _get_indices(problem.actions, actions, "actions")
    episode = build_checked_episode(problem, state_indices, action_indices, rewards, bool(terminated), require_complete)
    return add_metrics(episode, problem, metrics)


def validate_lengths(
    states: Iterable[Any], actions: Iterable[Any], rewards: Iterable[float]
) -> tuple[list[Any], list[Any], list[float]]:
    """Return the three as lists, if they have the lengths of an episode."""
    states = list(states)
    actions = list(actions)
    reward_array = validate_array(list(rewards), "rewards")
    if not actions or reward_array.shape != (len(actions),) or len(states) != len(actions) + 1:
        raise InputError(
            f"An episode needs as many rewards as actions, at least one, and one more state. "
            f"This has {len(states)} states, {len(actions)} actions and {reward_array.size} rewards."
        )
    return states, actions, reward_array.tolist()


def _get_indices(space: Space, values: list[Any], parameter: str) -> list[int]:
    try:
        return [space.index(value) for value in values]
    except InputError as error:
        raise InputError(f"In {parameter}, {error}.") from None


def build_checked_episode(
    problem: Problem,
    states: list[Any],
    actions: list[Any],
    rewards: list[float],
    terminated: bool,
    require_complete: bool,
) -> Episode:
    """Validate an episode whose states and actions are as an `Episode` holds them. Errors are `StepError`s."""
    step_count = len(actions)
    horizon = problem.horizon
    if step_count > horizon:
        raise StepError(f"The episode has {step_count} steps, more than the horizon of {horizon}.", horizon, "step")
    if require_complete and step_count < horizon and not terminated:
        remedy = "If it ended early, mark it as terminated. If the rest is lost, abandon the trial."
        raise StepError(f"The episode has {step_count} of {horizon} steps. {remedy}", _LAST_STEP, "terminated")
    if isinstance(problem, TabularProblem) and problem.allowed is not None:
        is_allowed = look_up_steps(problem.allowed, np.array(states[:-1]), np.array(actions))
        if not is_allowed[step := int(is_allowed.argmin())]:
            action = problem.actions.value(actions[step])
            state = problem.states.value(states[step])
            raise StepError(
                f"{action!r} is not allowed in {state!r}. Correct it, or abandon the trial.", step, "action"
            )
    try:
        return problem.build_episode(states, actions, rewards, terminated)
    except EpisodeError as error:
        raise StepError(str(error), error.step) from None


def convert_tabular_rows(
    table: Table, problem: TabularProblem, rows_by_trial: dict[Any, list[int]], require_complete: bool
) -> dict[Any, Episode]:
    """Return the episode of each trial in a table with one row for each step."""
    metrics = parse_step_metrics(table, problem.target)
    rewards = parse_reward_column(table, problem.target)
    states = parse_indices(table, "state", problem.states)
    actions = parse_indices(table, "action", problem.actions)
    next_states = parse_indices(table, "next_state", problem.states)
    is_terminal = table.parse_flags("terminated")
    episodes = {}
    for trial, rows in rows_by_trial.items():
        for offset, row in enumerate(rows):
            previous_row = rows[offset - 1]
            if offset and (is_terminal[previous_row] or next_states[previous_row] not in (_UNKNOWN_STATE, states[row])):
                raise table.make_error(
                    row, "state", f"trial {trial} terminated, or has another next_state, on its previous row"
                )
        final_state = next_states[rows[-1]]
        terminated = is_terminal[rows[-1]]
        if final_state == _UNKNOWN_STATE:
            if not terminated and problem.stationary:
                raise table.make_error(
                    rows[-1], "next_state", "stationary dynamics need the last state, unless the episode terminated"
                )
            # Without stationarity, the final state has value 0, as it does after termination.
            terminated |= len(rows) >= problem.horizon or not require_complete
            final_state = states[rows[-1]]
        try:
            episode = build_checked_episode(
                problem,
                [*(states[row] for row in rows), final_state],
                [actions[row] for row in rows],
                rewards[rows].tolist(),
                terminated,
                require_complete,
            )
            episode = add_metrics(episode, problem, {name: values[rows] for name, values in metrics.items()})
        except StepError as error:
            raise table.make_error(rows[error.step], error.column, str(error)) from None
        except InputError as error:
            raise table.make_error(rows[-1], None, str(error)) from None
        episodes[trial] = episode
    return episodes


def group_rows(table: Table, has_integer_ids: bool) -> dict[Any, list[int]]:
    """Return the rows of each trial in the order of their steps, which must be consecutive."""
    trials: Sequence[Any] = table.parse_integers("trial") if has_integer_ids else table.parse_texts("trial")
    if "" in trials:
        raise table.make_error(trials.index(""), "trial", "the cell is empty. Name the episode on every row")
    rows_by_trial: dict[Any, list[int]] = {}
    for index, trial in enumerate(trials):
        rows_by_trial.setdefault(trial, []).append(index)
    if "step" in table.column_indices:
        steps = table.parse_integers("step")
        first_step = min(1, *steps)
        for trial, rows in rows_by_trial.items():
            rows.sort(key=steps.__getitem__)
            for step, row in enumerate(rows, first_step):
                if steps[row] != step:
                    raise table.make_error(row, "step", f"trial {trial} needs step {step} here. Give each step once")
    return rows_by_trial


def parse_reward_column(table: Table, target: Target) -> Floats:
    """Return the column "reward", in the user's units."""
    require_minimize(table.source_name, table.get_heading("reward"), target.minimize)
    declared_range = target.reward_range if all(map(math.isfinite, target.reward_range)) else target.return_range
    return table.parse_rewards("reward", target.direction.range_to_user(declared_range))


def parse_indices(table: Table, column: str, space: Space) -> list[int]:
    parse_name = make_name_parser(space)
    texts = table.parse_texts(column)
    indices = {"": _UNKNOWN_STATE} if column == "next_state" else {}
    for row, text in enumerate(texts):
        if text not in indices:
            try:
                indices[text] = parse_name(text)
            except InputError as error:
                raise table.make_error(row, column, str(error)) from None
    return [indices[text] for text in texts]
