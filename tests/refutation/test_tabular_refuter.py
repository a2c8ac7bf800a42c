"""`TabularRefuter`, against its reference implementation and against exact values."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

import goodpolicy as gp
from goodpolicy.environments.model import declare_model_problem
from goodpolicy.refutation.backward_pass import BackwardPass
from goodpolicy.refutation.deterministic import compute_max_visits
from goodpolicy.rollouts.runners import ModelRunner
from goodpolicy.search.configurations import FIND_FOUND_SHARE
from goodpolicy.serialization import json_codec

from problems import build_model_from_rows, generate_signed_reward_case
from reference.refuter import compute_optimum_bound
from support import (
    UNIT_RETURN_RANGE,
    BernoulliBandit,
    compute_max_failure_count,
    create_constant_policy,
    create_default_search,
    sample_dense_model,
)


def build_noisy_model(seed):
    """Random rewards of both signs, early termination, and an unreachable state."""
    rng = np.random.default_rng(seed)
    rows = [
        (state, action, rng.integers(3), probability, rng.choice([-1, 0, 0.5, 1]), rng.random() < 0.2)
        for state, action in np.ndindex(4, 2)
        for probability in rng.dirichlet(np.ones(3))
    ]
    return build_model_from_rows(rows, [0.6, 0.4, 0, 0], 3)


def record_random_episodes(mdp, episode_count, lost_numbers=(), is_lost_policy_tabular=True, **declarations):
    """Return the refuter of a default search, and its episodes and lost policies in the reference's format."""
    problem = declare_model_problem(mdp, threshold=0.5, **declarations)
    rng = np.random.default_rng(0)
    refuter = create_default_search(problem, np.random.default_rng(0)).refuter
    runner = ModelRunner(mdp)
    episodes = []
    lost_tables = []
    for number in range(episode_count):
        policy = problem.policy(rng.integers(mdp.actions.size, size=(mdp.horizon, mdp.states.size)))
        if number in lost_numbers:
            refuter.record_result(number, policy if is_lost_policy_tabular else create_constant_policy(0), None)
            lost_tables.append(policy.table if is_lost_policy_tabular else None)
            continue
        episode = runner(policy, number)
        refuter.record_result(number, policy, episode)
        next_states = [*episode.states[1:-1], None if episode.terminated else episode.states[-1]]
        episodes.append(list(zip(episode.states, episode.actions, episode.rewards, next_states, strict=False)))
    return refuter, episodes, lost_tables


@pytest.mark.parametrize("losses", ["none_lost", "lost_tables", "lost_functions"])
@pytest.mark.parametrize("is_pooled", [False, True], ids=["by_step", "pooled"])
@pytest.mark.parametrize("kind", ["noisy", "tight_range", "known_rewards"])
def test_compute_bounds_matches_reference(kind, is_pooled, losses):
    mdp = gp.MDP(*sample_dense_model(1, 3, 2, 3, by_step=False)) if kind == "known_rewards" else build_noisy_model(2)
    declarations = {"return_range": mdp.return_range} if kind == "tight_range" else {}
    lost_numbers = () if losses == "none_lost" else (3, 50, 51)
    refuter, episodes, lost_tables = record_random_episodes(
        mdp, 500, lost_numbers, losses == "lost_tables", stationary=is_pooled, **declarations
    )
    target = refuter.problem.target
    arguments = {
        "states": mdp.states.size,
        "actions": 2,
        "horizon": 3,
        "best_reward": target.reward_range[1],
        "best_return": target.return_range[1],
        "delta": 0.05 * (1 - FIND_FOUND_SHARE),
        "is_pooled": is_pooled,
        "known_rewards": None if mdp.rewards is None else mdp.rewards[0],
        "lost_tables": lost_tables,
    }
    cell_bound, summed_bound = (bound.value for bound in refuter.compute_bounds([4]))
    assert cell_bound == pytest.approx(compute_optimum_bound(episodes, **arguments), abs=1e-5)
    expected_summed_bound = compute_optimum_bound(episodes, **arguments, level=4, width=np.ptp(target.return_range))
    assert -1e-5 <= summed_bound - expected_summed_bound <= 2e-3
    assert mdp.optimal_value() < min(cell_bound, summed_bound) <= cell_bound < target.return_range[1]


def build_protocol_model(rare_probability=0.01):
    """Mostly deterministic, with a cycle, a seldom visited branch, and one pair whose second outcome is rare."""
    moves = {(0, 1): 3, (1, 0): 0, (1, 1): 3, (2, 0): 3, (2, 1): 2, (3, 0): 4, (4, 0): 3}
    rows = [(*pair, next_state, 1, 0, 0) for pair, next_state in moves.items()]
    rows += [(0, 0, 1, 0.8, 0, 0), (0, 0, 2, 0.2, 0, 0), (4, 1, 0, 0.5, 0.3, 1), (4, 1, 0, 0.5, 0, 1)]
    rows += [(3, 1, 0, 1 - rare_probability, 0.1, 1), (3, 1, 0, rare_probability, 1, 1)]
    return build_model_from_rows(rows, np.arange(5) == 0, 6)


@pytest.mark.parametrize("margin", [0.005, 0.03, 0.2])
@pytest.mark.parametrize("lost_numbers", [(), (1000,)], ids=["none_lost", "one_lost"])
def test_deterministic_bound_agrees_with_reference(lost_numbers, margin):
    mdp = build_protocol_model()
    refuter, episodes, lost_tables = record_random_episodes(
        mdp, 1500, lost_numbers, stationary=True, **UNIT_RETURN_RANGE
    )
    expected = compute_optimum_bound(
        episodes,
        states=5,
        actions=2,
        horizon=6,
        best_reward=1,
        best_return=1,
        delta=0.05 * (1 - FIND_FOUND_SHARE),
        is_pooled=True,
        lost_tables=lost_tables,
        width=1,
        margin=margin,
        complete_count=min(lost_numbers, default=None),
    )
    assert refuter.compute_bounds(margin=margin)[1].value == pytest.approx(expected, abs=1e-5)
    assert expected > mdp.optimal_value()


def test_restore_keeps_deterministic_bound():
    refuter, _, _ = record_random_episodes(build_protocol_model(), 1000, stationary=True)
    restored, _, _ = record_random_episodes(build_protocol_model(), 0, stationary=True)
    restored.restore(json_codec.loads(json_codec.dumps(refuter.snapshot(str))), None)
    assert restored.compute_bounds(margin=0.03)[1].value == pytest.approx(refuter.compute_bounds(margin=0.03)[1].value)


@pytest.mark.parametrize("seed", range(6))
def test_max_visits_covers_most_frequent_policy(seed):
    rng = np.random.default_rng(seed)
    transitions = np.eye(6)[rng.integers(6, size=(6, 2))]
    transitions[0] = rng.dirichlet(np.ones(6), 2)
    initial = np.arange(6) == 0
    refuter, _, _ = record_random_episodes(gp.MDP(transitions, rng.random((6, 2)), initial, 7), 400, stationary=True)
    refuter.counts.flush()
    samples = BackwardPass(refuter.counts, Counter(), is_pooled=True).samples
    groups = np.flatnonzero(np.diff(samples.outcome_indptr) == 1)
    for group, bound in zip(groups, compute_max_visits(samples, groups, 7, log_odds=5), strict=True):
        rewards = np.zeros((6, 2))
        rewards[refuter.counts.get_state_ids()[samples.state[group]], samples.action[group]] = 1
        assert gp.MDP(transitions, rewards, initial, 7).optimal_value() <= bound + 1e-9


@pytest.mark.slow
def test_rare_jackpots_in_corridor_are_seldom_refuted():
    """Each of 20 steps pays 1 so rarely that most look deterministic, but together they just reach the threshold."""
    rows = [(state, 0, (state + 1) % 20, 0.998, 0, 0) for state in range(20)]
    mdp = build_model_from_rows([*rows, *((state, 0, 0, 0.002, 1, 1) for state in range(20))], np.arange(20) == 0, 20)
    arguments = {"threshold": 0.999 * mdp.optimal_value(), "delta": 0.5, "stationary": True, **UNIT_RETURN_RANGE}
    verdicts = [gp.find(mdp, max_episodes=150, rng=seed, **arguments).verdict for seed in range(25)]
    assert verdicts.count("none") <= compute_max_failure_count(25, 0.5 * (1 - FIND_FOUND_SHARE))


def test_deterministic_corridor_is_refuted_sooner_than_cell_bound_allows():
    rows = [(state, 0, state + 1, 1, 0, 0) for state in range(49)] + [(49, 0, 0, 0.9, 0, 1), (49, 0, 0, 0.1, 1, 1)]
    mdp = build_model_from_rows(rows, np.arange(50) == 0, 50)
    result = gp.find(mdp, threshold=0.5, stationary=True, rng=0, **UNIT_RETURN_RANGE)
    assert result.verdict == "none" and result.episodes < 300  # The cell bound takes over 1,000.


def test_record_result_holds_episodes_after_first_open_trial():
    mdp = build_noisy_model(2)
    refuter, _, _ = record_random_episodes(mdp, 100)
    initial_bound = refuter.update_bound()[0].value
    policy = mdp.optimal_policy()
    for number in range(101, 400):
        refuter.record_result(number, policy, ModelRunner(mdp)(policy, number))
    assert refuter.update_bound()[0].value == initial_bound
    refuter.record_result(100, policy, None)
    assert refuter.update_bound()[0].value < initial_bound


@pytest.mark.slow
def test_bounds_of_run_hold_at_all_times():
    failure_count = 0
    for seed in range(40):
        mdp = generate_signed_reward_case(seed).model if seed % 2 else gp.MDP(*sample_dense_model(seed))
        optimal_value = mdp.optimal_value()
        result = gp.find(mdp, threshold=optimal_value + 0.1, delta=0.2, max_episodes=300, rng=seed)
        is_valid = all(point.policy_bound <= optimal_value <= point.optimum_bound for point in result.history)
        failure_count += not (is_valid and result.policy_bound <= mdp.value(result.candidate))
    assert failure_count <= compute_max_failure_count(40, 0.2) / 3


def test_rounding_error_refutes_nothing():
    mdp = gp.MDP(np.ones((1, 2, 1)), [[0.1, 0.0]], [1], 10)
    with pytest.raises(gp.InputError, match="best return"):
        gp.find(mdp, threshold=1)
    env = gp.Simulator(lambda rng: 0, lambda state, action, rng: (0, 0.1), states=1, actions=1)
    assert gp.find(env, threshold=1, horizon=10, reward_range=(0, 0.11), max_episodes=300).verdict == "undecided"


@pytest.mark.parametrize(("markov", "expected"), [(False, "undecided"), (True, "none")], ids=["undeclared", "declared"])
def test_none_needs_markov_declaration(markov, expected):
    result = gp.find(BernoulliBandit([0.1, 0.2]), threshold=0.8, horizon=1, markov=markov, rng=0, **UNIT_RETURN_RANGE)
    assert result.verdict == expected
    assert (result.optimum_bound < 0.8) == markov


def test_declaring_markov_on_resume_keeps_candidate():
    arguments = {"threshold": 0.9, "horizon": 1, "rng": 0, **UNIT_RETURN_RANGE}
    paused = gp.find(BernoulliBandit([0.1, 0.5]), **arguments)
    result = gp.find(BernoulliBandit([0.1, 0.5]), markov=True, resume=paused, **arguments)
    assert (result.verdict, result.episodes, result.candidate(0, 0)) == ("none", paused.episodes, 1)


def test_path_return_outside_range_withholds_none():
    """Either step can have reward 1, but never both. As a Markov chain, the steps join into a return of 2."""
    was_rewarded = False

    def step(state, action, rng):
        nonlocal was_rewarded
        if state == 0:
            was_rewarded = rng.random() < 0.2
            return 1, float(was_rewarded), False
        return 1, float(not was_rewarded and rng.random() < 0.2), True

    result = gp.find(
        gp.Simulator(lambda rng: 0, step, states=2, actions=1), threshold=0.8, horizon=2, rng=0, **UNIT_RETURN_RANGE
    )
    assert (result.verdict, result.stopped_by, result.optimum_bound) == ("undecided", "contradiction", 1)
    assert "not Markov" in result.withheld
    assert "withheld" in str(result)


def test_step_dependence_withholds_pooled_none():
    step_numbers = None

    def reset(rng):
        nonlocal step_numbers
        step_numbers = itertools.count(1)
        return 0

    def step(state, action, rng):
        return 0, float(action == next(step_numbers) % 2)

    env = gp.Simulator(reset, step, states=1, actions=2)
    result = gp.find(env, threshold=3.5, horizon=4, reward_range=(0, 1), stationary=True, max_episodes=2000, rng=0)
    assert result.verdict != "none"


def test_changing_action_mask_withholds_none():
    class RandomMaskEnv(BernoulliBandit):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {"action_mask": np.array([1, self.np_random.random() < 0.5])}

    arguments = {"horizon": 1, "markov": True, "rng": 0, **UNIT_RETURN_RANGE}
    result = gp.find(RandomMaskEnv(), threshold=0.95, **arguments)
    assert (result.verdict, result.stopped_by) == ("undecided", "contradiction")
    assert "masks" in result.withheld
    assert gp.find(RandomMaskEnv(), threshold=0.45, max_episodes=20_000, **arguments).verdict == "found"


def test_refuter_and_verifier_shares_sum_to_delta():
    problem = declare_model_problem(build_noisy_model(2), threshold=0.5, delta=0.1)
    search = create_default_search(problem, np.random.default_rng(0))
    verifier_delta = math.exp(search.verifier.budget.log_initial)
    assert verifier_delta == pytest.approx(0.1 * FIND_FOUND_SHARE)
    assert verifier_delta + math.exp(search.snapshot()["refuter"]["log_delta"]) == pytest.approx(0.1)
