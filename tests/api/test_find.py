"""`find` on environments and models: its verdicts, its options and its result."""

import gymnasium as gym
import numpy as np
import pytest

import goodpolicy as gp

from problems import build_bandit, build_model_from_rows, load_toy_text_model
from support import (
    UNIT_RETURN_RANGE,
    BernoulliBandit,
    create_constant_policy,
    is_verdict_correct,
    measure_mean_episodes,
    sample_dense_model,
)

METHODS = ["betting", "bee-gpi"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "threshold", "declarations", "seed_count", "max_mean_episodes"),
    [
        pytest.param("FrozenLake-v1", 0.6, UNIT_RETURN_RANGE | {"stationary": True}, 5, 300, id="frozen_lake_found"),
        pytest.param("FrozenLake-v1", 0.85, UNIT_RETURN_RANGE | {"stationary": True}, 1, 10_000, id="frozen_lake_none"),
        pytest.param("FrozenLake8x8-v1", 0.8, UNIT_RETURN_RANGE, 5, 350, id="frozen_lake_8x8"),
        pytest.param("Taxi-v4", 0, {"reward_range": (-10, 20)}, 1, 1500, id="taxi"),
        pytest.param("CliffWalking-v1", -20, {"reward_range": (-100, -1), "horizon": 100}, 1, 7000, id="cliff_walking"),
    ],
)
def test_find_gives_correct_verdict_in_few_episodes(env_id, threshold, declarations, seed_count, max_mean_episodes):
    results = [gp.find(gym.make(env_id), threshold=threshold, rng=seed, **declarations) for seed in range(seed_count)]
    if env_id == "Taxi-v4":  # Its transition table lacks the action masks.
        assert gp.check(env_id, results[0].policy, threshold=0, **declarations, rng=9).verdict == "meets"
    else:
        assert all(
            is_verdict_correct(result, load_toy_text_model(env_id, declarations.get("horizon"))) for result in results
        )
    assert np.mean([result.episodes for result in results]) <= max_mean_episodes


@pytest.mark.slow
@pytest.mark.extended
def test_find_accepts_tuple_observations():
    arguments = {"threshold": -0.15, "horizon": 20, "return_range": (-1, 1)}
    results = [gp.find("Blackjack-v1", rng=seed, **arguments) for seed in range(4)]
    assert {result.verdict for result in results} == {"found"}
    assert np.mean([result.episodes for result in results]) <= 12_000
    policy = results[-1].policy
    assert (policy((20, 10, 0), 0), policy.table.shape) == (0, (20, 32 * 11 * 2))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("offset", [-0.12, 0.12])
def test_find_terminates_and_keeps_error_rate_near_threshold(method, offset):
    """The benchmarks do this closer to the threshold, over 1,000 seeds."""
    mdp = gp.instances.uniform(3, 2, 2, 0.35, 0.15)
    runs = gp.sweep(mdp, thresholds=0.5 + offset, deltas=0.2, methods=method, trials=60, rng=0, workers=1)
    assert (runs["verdict"] != "undecided").all()
    assert (~runs["right"]).mean() <= 0.2


def test_find_is_deterministic_given_seed():
    first, second, third = (
        gp.find("FrozenLake-v1", threshold=0.3, rng=rng, **UNIT_RETURN_RANGE)
        for rng in (5, np.random.default_rng(5), 6)
    )
    assert first.history == second.history != third.history
    assert (first.policy.table == second.policy.table).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("offset", [-0.6, 0.4], ids=["found", "none"])
def test_minimize_mirrors_run_on_negated_rewards(method, offset):
    transitions, rewards, initial, horizon = sample_dense_model(2)
    reward_model = gp.MDP(transitions, rewards, initial, horizon)
    cost_model = gp.MDP(transitions, -rewards, initial, horizon)
    threshold = reward_model.optimal_value() + offset
    maximized = gp.find(reward_model, threshold=threshold, method=method, rng=0)
    minimized = gp.find(cost_model, threshold=-threshold, minimize=True, method=method, rng=0)
    assert (minimized.verdict, minimized.episodes) == (maximized.verdict, maximized.episodes)
    fields = "estimate", "policy_bound", "optimum_bound", "threshold"
    assert [getattr(minimized, field) for field in fields] == [-getattr(maximized, field) for field in fields]
    assert "cost of at most" in str(minimized)


def test_tolerance_ends_run_on_threshold():
    result = gp.find(build_bandit([0.5, 0.3]), threshold=0.5, tolerance=0.1, rng=0)
    assert result.verdict == "none"
    assert 0.5 < result.optimum_bound < 0.6
    assert "at least 0.6" in str(result)


@pytest.mark.parametrize(("threshold", "expected"), [(-1, "found"), (0, "found"), (1.01, "none")])
def test_threshold_outside_return_range_needs_no_episode(threshold, expected):
    env = BernoulliBandit()
    result = gp.find(env, threshold=threshold, horizon=1, **UNIT_RETURN_RANGE)
    assert (result.verdict, result.episodes, env.episode_count, result.stopped_by) == (expected, 0, 0, "range")
    assert expected == "none" or result.policy(0, 0) == 0


def test_find_accepts_product_spaces_with_offsets():
    class OffsetSpacesEnv(gym.Env):
        observation_space = gym.spaces.MultiDiscrete([2, 3], start=[-1, 5])
        action_space = gym.spaces.Tuple([gym.spaces.Discrete(2, start=-1), gym.spaces.Discrete(2, start=7)])

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.observation = self.np_random.integers([-1, 5], [1, 8])
            return self.observation, {}

        def step(self, action):
            assert self.action_space.contains(action)
            return self.observation, float(action == (self.observation[0], 8)), True, True, {}

    policy = gp.find(OffsetSpacesEnv(), threshold=0.9, horizon=1, rng=0, **UNIT_RETURN_RANGE).policy
    assert policy(np.array([-1, 7]), 0) == (-1, 8)


def test_find_uses_simulator_state_and_action_names():
    def step(state, action, rng):
        assert (state, action) != ("low", "rest")
        return ("high", 0.0) if action == "charge" else ("low", float(state == "high" and action == "work"))

    actions = {"low": ["work", "charge"], "high": ["rest", "work"]}
    env = gp.Simulator(lambda rng: "low", step, states=["low", "high"], actions=actions)
    policy = gp.find(env, threshold=1.5, horizon=4, reward_range=(0, 1), rng=0).policy
    assert [policy(state, step) for step, state in enumerate(["low", "high"] * 2)] == ["charge", "work"] * 2


def test_find_learns_step_dependent_dynamics():
    rows = [(0, action, 0, 1, action == step % 2, 0, step) for step in range(6) for action in range(2)]
    env = build_model_from_rows(rows, [1], 6).to_gymnasium()
    assert gp.find(env, threshold=5.5, reward_range=(0, 1), rng=0).policy.table.ravel().tolist() == [0, 1] * 3


@pytest.mark.slow
def test_logs_reduce_new_episodes():
    mdp = build_bandit([0.2] * 30 + [0.9])
    logs = [([0, 0], [arm], [float(arm == 30)], True) for arm in range(31)] * 5
    mean_with_logs, _ = measure_mean_episodes(mdp, 10, threshold=0.6, logs=logs)
    mean_without_logs, _ = measure_mean_episodes(mdp, 10, threshold=0.6)
    assert mean_with_logs < mean_without_logs / 2


@pytest.mark.parametrize(("mean", "logged_reward", "expected"), [(0.2, 1.0, "none"), (0.9, 0.0, "found")])
def test_logs_are_not_evidence(mean, logged_reward, expected):
    logs = [([0, 0], [0], [logged_reward], True)] * 300
    assert gp.find(build_bandit([mean]), threshold=0.6, logs=logs, rng=0).verdict == expected


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e12), (1e-9, -1e-9), (1e12, -1e12)], ids="{:g}".format
)
@pytest.mark.parametrize(
    ("threshold", "expected"), [(0.6, ("found", "meets")), (0.95, ("none", "misses"))], ids=["reachable", "unreachable"]
)
def test_verdict_is_invariant_to_reward_scale(scale, offset, threshold, expected):
    env = gym.wrappers.TransformReward(BernoulliBandit(), lambda reward: reward * scale + offset)
    arguments = {
        "threshold": threshold * scale + offset,
        "return_range": (offset, scale + offset),
        "horizon": 1,
        "max_episodes": 2000,
        "rng": 0,
    }
    assert (
        gp.find(env, markov=True, **arguments).verdict,
        gp.check(env, create_constant_policy(1), **arguments).verdict,
    ) == expected


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("threshold", "expected"), [(0.8, "found"), (1.9, "none")])
def test_find_accepts_tiny_delta(method, threshold, expected):
    mdp = gp.instances.uniform(3, 2, 4, 0.3, 0.4)
    assert gp.find(mdp, threshold=threshold, delta=1e-300, method=method, rng=0).verdict == expected


@pytest.mark.parametrize("method", METHODS)
def test_find_accepts_single_state_action_or_step(method):
    one_action = gp.MDP([[[1, 0]], [[0, 1]]], [[0], [1]], [0.3, 0.7], 1)
    one_state = gp.MDP([[[1], [1]]], [[0.2, 0.7]], [1], 1)
    one_pair = gp.MDP([[[1]]], [[0.2]], [1], 1)
    assert gp.find(one_action, threshold=0.5, method=method, rng=0).verdict == "found"
    assert gp.find(one_state, threshold=0.5, method=method, rng=0).policy(0, 0) == 1
    assert gp.find(one_pair, threshold=0.5, method=method).verdict == "none"


@pytest.mark.slow
def test_find_accounts_for_rare_large_loss():
    env = gp.Simulator(
        lambda rng: 0, lambda state, action, rng: (0, 1 if rng.random() < 0.99 else -99), states=1, actions=1
    )
    arguments = {"threshold": 0.5, "horizon": 1, "reward_range": (-99, 1), "max_episodes": 400}
    assert all(gp.find(env, rng=seed, **arguments).verdict != "found" for seed in range(20))


@pytest.mark.slow
def test_find_accounts_for_rare_large_reward():
    assert all(gp.find(build_bandit([0.0, 0.02]), threshold=0.005, rng=seed).verdict == "found" for seed in range(10))


def test_find_accepts_float32_rewards_at_range_limit():
    env = gp.Simulator(lambda rng: 0, lambda state, action, rng: (0, np.float32(0.1)), states=1, actions=1)
    assert gp.find(env, threshold=0.5, horizon=10, reward_range=(0, 0.1)).verdict == "found"


INVALID_ARGUMENTS = {
    "delta_zero": ("single-chain", {"delta": 0}, "delta"),
    "delta_one": ("single-chain", {"delta": 1}, "delta"),
    "threshold_nan": ("single-chain", {"threshold": float("nan")}, "threshold must be a finite"),
    "threshold_at_best_return": ("single-chain", {"threshold": 8}, "best return"),
    "negative_tolerance": ("single-chain", {"tolerance": -1}, "tolerance"),
    "range_narrower_than_model": ("single-chain", {"return_range": (0, 2)}, "model ranges from -?0 to 5"),
    "rewards_differ_from_model": ("single-chain", {"rewards": np.zeros((4, 2))}, "differs from the model"),
    "sweep_only_method": ("single-chain", {"method": "bpi-ucrl"}, "sweep"),
    "unknown_method": ("single-chain", {"method": "best"}, "method must be"),
    "negative_seed": ("single-chain", {"rng": -1}, "rng"),
    "negative_max_episodes": ("single-chain", {"max_episodes": -1}, "max_episodes"),
    "model_not_stationary": (gp.MDP(*sample_dense_model(0)), {"stationary": True}, "differ by step"),
    "continuous_space": ("CartPole-v1", {"reward_range": (0, 1), "learner": "tabular"}, "Box"),
    "missing_horizon": ("CliffWalking-v1", {"reward_range": (-100, -1)}, "horizon"),
    "missing_range": ("FrozenLake-v1", {}, "never guessed"),
    "reversed_range": ("FrozenLake-v1", {"return_range": (1, 0)}, "low, high"),
    "horizon_above_time_limit": ("FrozenLake-v1", {"horizon": 101, **UNIT_RETURN_RANGE}, "truncates"),
    "unknown_id": ("Nowhere-v0", {}, "Cannot make"),
    "missing_file": ("missing.npz", {}, "Cannot read"),
    "non_environment": (42, {}, "not an environment"),
    "horizon_too_large": (BernoulliBandit(), {"horizon": 10**9, **UNIT_RETURN_RANGE}, "limit"),
    "parallel_on_instance": (BernoulliBandit(), {"horizon": 1, "parallel": 2, **UNIT_RETURN_RANGE}, "function"),
}


@pytest.mark.parametrize(("env", "arguments", "message"), INVALID_ARGUMENTS.values(), ids=INVALID_ARGUMENTS)
def test_find_rejects_invalid_argument_before_any_episode(env, arguments, message):
    with pytest.raises(gp.InputError, match=message):
        gp.find(env, **{"threshold": 0.5} | arguments)
    assert not isinstance(env, BernoulliBandit) or env.episode_count == 0
