"""The problems that the benchmarks run on: named cases, and families drawn from a seed."""

from functools import cache, partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from goodpolicy.instances import double_chain, single_chain
from goodpolicy.models.mdp import MDP


class Case(NamedTuple):
    model: MDP
    threshold: float
    delta: float = 0.05
    declarations: dict = {}  # noqa: RUF012


UNIT_RETURN_RANGE = {"return_range": (0, 1)}


def build_model_from_rows(rows, initial, horizon):
    """Rows are (state, action, next state, probability, reward, terminal), and perhaps the step."""
    return MDP.from_outcomes(*np.array(rows, float).T, initial=initial, horizon=horizon)


def build_bandit(means):
    rows = [
        (0, arm, 0, probability if success else 1 - probability, success, 1)
        for arm, probability in enumerate(means)
        for success in (0, 1)
    ]
    return build_model_from_rows(rows, [1], 1)


@cache
def load_toy_text_model(name, horizon=None):
    return MDP.from_gymnasium(name, horizon)


@cache
def build_taxi_model():
    """With its action masks, and its full reward range on an action that no episode can reach."""
    env = gym.make("Taxi-v4").unwrapped
    rows = [
        (state, action, next_state, probability, reward, terminal)
        for state in range(500)
        for action in np.flatnonzero(env.action_mask(state))
        for probability, next_state, reward, terminal in env.P[state][action]
    ]
    rows += [(500, 0, 500, 0.5, -10, 1), (500, 0, 500, 0.5, 20, 1)]
    return build_model_from_rows(rows, np.append(env.initial_state_distrib, 0), 200)


@cache
def load_sepsis_model():
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), with admissible actions only."""
    import icu_sepsis  # noqa: F401

    dynamics = gym.make("Sepsis/ICU-Sepsis-v2").unwrapped.dynamics
    allowed = np.zeros((716, 25, 1), bool)
    for state, actions in enumerate(dynamics["admissible_actions"][:713]):
        allowed[state, actions] = True
    indices = np.nonzero(dynamics["tx_mat"] * allowed)
    outcomes = dynamics["tx_mat"][indices], dynamics["r_mat"][indices], indices[2] >= 713
    return MDP.from_outcomes(*indices, *outcomes, initial=dynamics["d_0"], horizon=50)


def load_sepsis_features():
    """The 47 measurements at the centre of each state's cluster of patients."""
    import icu_sepsis  # noqa: F401

    return gym.make("Sepsis/ICU-Sepsis-v2").unwrapped.state_cluster_centers


def generate_feature_case(seed, state_count=1000):
    """Return a contextual bandit whose success is a smooth function of three features, and those features."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(state_count, 3))
    probability = 1 / (1 + np.exp(-2 * np.sin(features @ rng.normal(0, 0.7, (3, 4)) + rng.uniform(0, 6, 4))))
    return _build_context_case(probability, rng), features


def build_forest_model(age_count=10, horizon=50):
    """Forest management: waiting risks a fire and pays 1 at the oldest age, and cutting pays a little at once."""
    transitions = np.zeros((age_count, 2, age_count))
    transitions[:, :, 0] = 0.1, 1
    transitions[np.arange(age_count), 0, np.arange(1, age_count + 1).clip(max=age_count - 1)] += 0.9
    rewards = np.zeros((age_count, 2))
    rewards[1:, 1] = 0.25
    rewards[-1] = 1, 0.5
    return MDP(transitions, rewards, np.arange(age_count) == 0, horizon)


def _build_unreachable_case(model, factor, is_stationary):
    return Case(model, factor * model.optimal_value(), 0.05, {"stationary": is_stationary})


def _build_200_decoys(seed):
    return Case(build_bandit(np.random.default_rng(seed).permutation([0.48] * 200 + [0.6])), 0.5)


def _create_case_factory(case):
    return lambda seed: case


CHAINS = {"single": single_chain(), "double": double_chain()}
FIGURE_1_CASES = {
    f"{name} chain {threshold}": _create_case_factory(Case(chain, threshold, 0.001))
    for name, chain in CHAINS.items()
    for threshold in (1, 1.5, 2, 2.5, 3)
}
FOUND_CASES = {
    "FrozenLake 0.6": lambda _: Case(load_toy_text_model("FrozenLake-v1"), 0.6, 0.05, UNIT_RETURN_RANGE),
    "FrozenLake 0.7": lambda _: Case(load_toy_text_model("FrozenLake-v1"), 0.7, 0.05, UNIT_RETURN_RANGE),
    "FrozenLake8x8 0.8": lambda _: Case(load_toy_text_model("FrozenLake8x8-v1"), 0.8, 0.05, UNIT_RETURN_RANGE),
    "Taxi 0": lambda _: Case(build_taxi_model(), 0),
    "ICU-Sepsis 0.80": lambda _: Case(load_sepsis_model(), 0.8, 0.05, UNIT_RETURN_RANGE),
    "ICU-Sepsis 0.84": lambda _: Case(load_sepsis_model(), 0.84, 0.05, UNIT_RETURN_RANGE),
    "200 decoys": _build_200_decoys,
}
NONE_CASES = {
    f"{name} chain {threshold}{', stationary' * is_stationary}": _create_case_factory(
        Case(CHAINS[name], threshold, 0.001, {"stationary": is_stationary})
    )
    for is_stationary in (False, True)
    for name, threshold in (("single", 4.5), ("single", 5), ("double", 5.5), ("double", 6))
} | {
    "FrozenLake 0.85, stationary": lambda _: Case(
        load_toy_text_model("FrozenLake-v1"), 0.85, 0.05, UNIT_RETURN_RANGE | {"stationary": True}
    )
}


LONG_NONE_CASES = {
    f"{name}{', stationary' * is_stationary}": partial(build_case, is_stationary)
    for is_stationary in (False, True)
    for name, build_case in {
        "forest": lambda is_stationary, seed: _build_unreachable_case(
            build_forest_model(5 + 2 * (seed % 4)), 1.3, is_stationary
        ),
        "long rivers": lambda is_stationary, seed: _build_unreachable_case(
            _build_long_river(seed), 1.25, is_stationary
        ),
    }.items()
}


def _build_long_river(seed):
    return generate_river_case(seed, horizon=60).model


def _build_reachable_case(model, rng, declarations=None):
    """A threshold between the value of acting at random and the best value."""
    tables = rng.integers(model.actions.size, size=(8, model.horizon, model.states.size))
    random_value = np.mean([model.value(table) for table in tables])
    return Case(
        model, random_value + rng.uniform(0.55, 0.8) * (model.optimal_value() - random_value), 0.05, declarations or {}
    )


def _sample_sparse_transitions(rng, shape, successor_count):
    transitions = np.zeros((*shape, shape[-2]))
    for pair in np.ndindex(shape):
        transitions[pair][rng.choice(shape[-2], successor_count, replace=False)] = rng.dirichlet(
            np.ones(successor_count)
        )
    return transitions


def generate_sparse_case(seed):
    rng = np.random.default_rng(seed)
    states, actions, horizon = rng.integers((10, 2, 5), (60, 6, 20))
    transitions = _sample_sparse_transitions(rng, (states, actions), rng.integers(2, 5))
    rewards = rng.random((states, actions)) * (rng.random((states, actions)) < 0.3)
    return _build_reachable_case(MDP(transitions, rewards, np.arange(states) == 0, horizon), rng)


def generate_lake_case(seed):
    rng = np.random.default_rng(seed)
    while True:
        layout = generate_random_map(int(rng.integers(4, 8)), 0.85, int(rng.integers(2**31)))
        model = MDP.from_gymnasium(gym.make("FrozenLake-v1", desc=layout), horizon=60)
        if model.optimal_value() > 0.3:
            return _build_reachable_case(model, rng, UNIT_RETURN_RANGE)


def generate_lock_case(seed):
    """A combination lock: one action in each state usually advances, and the others reset it for a small reward."""
    rng = np.random.default_rng(seed)
    length, actions = rng.integers((5, 2), (14, 5))
    slip_probability = rng.uniform(0, 0.1)
    rows = []
    for state, correct_action in enumerate(rng.integers(actions, size=length)):
        is_last = state == length - 1
        rows += [
            (state, correct_action, (state + 1) % length, 1 - slip_probability, is_last, is_last),
            (state, correct_action, state, slip_probability, 0, 0),
        ]
        rows += [(state, action, 0, 1, 0.002, 0) for action in range(actions) if action != correct_action]
    return _build_reachable_case(
        build_model_from_rows(rows, np.arange(length) == 0, length + 3), rng, {"return_range": (0, 1.1)}
    )


def generate_river_case(seed, horizon=None):
    """RiverSwim: moving downstream is safe with a small reward. Moving upstream often fails, and only the end pays."""
    rng = np.random.default_rng(seed)
    length = rng.integers(5, 11)
    forward_probability = rng.uniform(0.35, 0.6)
    transitions = np.zeros((length, 2, length))
    rewards = np.zeros((length, 2))
    for state, upstream_action in enumerate(rng.integers(2, size=length)):
        transitions[state, 1 - upstream_action, max(state - 1, 0)] = 1
        for next_state, probability in (
            (state + 1, forward_probability),
            (state, 0.95 - forward_probability),
            (state - 1, 0.05),
        ):
            transitions[state, upstream_action, np.clip(next_state, 0, length - 1)] += probability
        rewards[state, upstream_action] = state == length - 1
        rewards[state, 1 - upstream_action] = 0.01 * (state == 0)
    model = MDP(transitions, rewards, np.arange(length) == 0, horizon or 4 * length)
    return _build_reachable_case(model, rng)


def generate_signed_reward_case(seed):
    """Noisy rewards of both signs, and episodes that may end early."""
    rng = np.random.default_rng(seed)
    states, actions, horizon = rng.integers((5, 2, 4), (25, 5, 12))
    rows = []
    for state, action in np.ndindex(states, actions):
        mean = rng.normal(0, 0.5)
        for probability in rng.dirichlet(np.ones(6)):
            rows.append(
                (
                    state,
                    action,
                    rng.integers(states),
                    probability,
                    np.clip(rng.normal(mean), -3, 3),
                    rng.random() < 0.05,
                )
            )
    return _build_reachable_case(build_model_from_rows(rows, np.full(states, 1 / states), horizon), rng)


def generate_step_dependent_case(seed):
    rng = np.random.default_rng(seed)
    states, actions, horizon = rng.integers((4, 2, 4), (10, 4, 9))
    transitions = _sample_sparse_transitions(rng, (horizon, states, actions), 2)
    rewards = np.broadcast_to((rng.random((horizon, states, 1)) < 0.3), (horizon, states, actions)) + 0.0
    rewards[-1, 0] = 1
    model = MDP(transitions, rewards, np.full(states, 1 / states), horizon)
    return _build_reachable_case(model, rng)


def generate_decoy_case(seed):
    rng = np.random.default_rng(seed)
    threshold = rng.uniform(0.3, 0.7)
    arm_count = rng.integers(10, 60)
    means = np.append(threshold - rng.exponential(0.05, arm_count), threshold + rng.uniform(0.08, 0.2))
    return Case(build_bandit(rng.permutation(means.clip(0, 1))), threshold)


def generate_maze_case(seed):
    """Walls between cells, a few pits, a few cells where wind overrules the action, and a cost for each step."""
    rng = np.random.default_rng(seed)
    while True:
        height, width = rng.integers(4, 8, size=2)
        slip_probability = rng.uniform(0.05, 0.3)
        cell_count = height * width
        rows = []
        is_walled = rng.random((cell_count, 4)) < 0.15
        is_pit, is_windy = rng.random((2, cell_count)) < 0.08
        wind = rng.integers(4, size=cell_count)
        for cell, action, heading in np.ndindex(cell_count, 4, 4):
            down, right = np.add(divmod(cell, width), ((0, 1), (1, 0), (0, -1), (-1, 0))[heading])
            next_state = down * width + right if 0 <= down < height and 0 <= right < width else cell
            next_state = cell if is_walled[cell, heading] else next_state
            probability = slip_probability / 4 + (1 - slip_probability) * (
                heading == (wind[cell] if is_windy[cell] else action)
            )
            is_goal = next_state == cell_count - 1
            rows.append((cell, action, next_state, probability, is_goal - 0.01, is_goal or is_pit[next_state]))
        model = build_model_from_rows(rows, np.arange(cell_count) == 0, 40)
        if model.optimal_value() > 0.3:
            return _build_reachable_case(model, rng, {"return_range": (-0.4, 1)})


def generate_contextual_bandit_case(seed):
    """One decision for each of several kinds of subject, which succeeds or fails."""
    rng = np.random.default_rng(seed)
    return _build_context_case(rng.random(rng.integers((3, 2), (25, 6))), rng)


def _build_context_case(probability, rng):
    rows = [
        (context, action, context, probability if success else 1 - probability, success, 1)
        for (context, action), probability in np.ndenumerate(probability)
        for success in (0, 1)
    ]
    return _build_reachable_case(build_model_from_rows(rows, np.full(len(probability), 1 / len(probability)), 1), rng)


def generate_inventory_case(seed):
    """Inventory control with ordering, delivery and holding costs."""
    rng = np.random.default_rng(seed)
    capacity, order_count, horizon = rng.integers((8, 3, 6), (25, 7, 15))
    demand = rng.dirichlet(np.full(order_count, 2))
    unit_cost, delivery_cost, holding_cost = rng.uniform(0, (0.5, 0.6, 0.1))
    rows = []
    for stock, order, demanded in np.ndindex(capacity + 1, order_count, order_count):
        available = min(stock + order, capacity)
        sold = min(demanded, available)
        profit = sold - unit_cost * order - delivery_cost * (order > 0) - holding_cost * (available - sold)
        rows.append((stock, order, available - sold, demand[demanded], profit, 0))
    return _build_reachable_case(build_model_from_rows(rows, np.arange(capacity + 1) == 0, horizon), rng)


def generate_queue_case(seed):
    """Two queues share one server. Each step pays for a job that is done, and costs for those that wait."""
    rng = np.random.default_rng(seed)
    size, horizon = rng.integers((4, 15), (8, 30))
    arrival_probability, service_probability, service_reward = rng.uniform(
        [[0.15], [0.4], [0.3]], [[0.4], [0.9], [1]], (3, 2)
    )
    rows = []
    for first, second, action, completed, *arrivals in np.ndindex(size, size, 2, 2, 2, 2):
        waiting = np.array([first, second])
        probability = np.where(arrivals, arrival_probability, 1 - arrival_probability).prod() * (
            service_probability[action] if completed else 1 - service_probability[action]
        )
        served = completed and waiting[action] > 0
        waiting[action] -= served
        next_state = np.minimum(waiting + arrivals, size - 1) @ (size, 1)
        rows.append(
            (
                first * size + second,
                action,
                next_state,
                probability,
                served * service_reward[action] - 0.05 * waiting.sum(),
                0,
            )
        )
    return _build_reachable_case(build_model_from_rows(rows, np.arange(size**2) == 0, horizon), rng)


TUNED_FAMILIES = {
    "sparse": generate_sparse_case,
    "locks": generate_lock_case,
    "by step": generate_step_dependent_case,
    "decoys": generate_decoy_case,
}
TUNED_FAMILIES |= {
    "lakes": generate_lake_case,
    "mazes": generate_maze_case,
    "contexts": generate_contextual_bandit_case,
}
HELD_OUT_FAMILIES = {
    "rivers": generate_river_case,
    "signed": generate_signed_reward_case,
    "shelves": generate_inventory_case,
    "queues": generate_queue_case,
}
