import dataclasses

import pytest

import goodpolicy as gp

from problems import build_bandit, load_toy_text_model
from support import UNIT_RETURN_RANGE


def test_refutation_forecast_advises_stationary():
    result = gp.find(
        load_toy_text_model("FrozenLake-v1"), threshold=0.85, max_episodes=1000, rng=0, **UNIT_RETURN_RANGE
    )
    assert result.remaining > 100_000
    assert "stationary" in result.advice


@pytest.mark.slow
def test_verification_forecast_advises_return_range():
    result = gp.find("Taxi-v4", threshold=0, reward_range=(-10, 20), max_episodes=500, rng=0)
    assert 300 < result.remaining < 800
    assert "return_range" in result.advice


def test_unexplored_problem_gets_no_forecast_and_no_tolerance_advice():
    """The reward lies at the end of a lock that is too long for these episodes."""

    def step(state, action, rng):
        return min(2 * state + action + 1, 2**16), float(state == 2**15 - 2)

    env = gp.Simulator(lambda rng: 0, step, states=2**16 + 1, actions=2)
    result = gp.find(env, threshold=0.01, horizon=15, max_episodes=1200, rng=0, **UNIT_RETURN_RANGE)
    assert (result.stopped_by, result.remaining) == ("max_episodes", None)
    assert "no forecast" in result.advice and "shown" not in str(result)


def test_threshold_at_optimum_advises_tolerance():
    mdp = build_bandit([0.2, 0.5])
    assert "tolerance" in gp.find(mdp, threshold=0.5, max_episodes=1500, rng=0).advice


@pytest.mark.parametrize(("threshold", "expected"), [(0.8, "futility"), (0.95, "verdict")])
def test_find_stops_early_only_if_no_verdict_is_in_reach(threshold, expected):
    """The optimum is 0.744."""
    mdp = load_toy_text_model("FrozenLake-v1")
    arguments = {"max_episodes": 15_000, "stationary": expected == "verdict", "rng": 0, **UNIT_RETURN_RANGE}
    result = gp.find(mdp, threshold=threshold, **arguments)
    assert result.stopped_by == expected and result.episodes < 7500


@pytest.mark.slow
def test_stored_run_stops_for_futility_and_continues(tmp_path):
    mdp = load_toy_text_model("FrozenLake-v1")
    arguments = {"threshold": 0.8, "storage": tmp_path / "run.db", "rng": 0, **UNIT_RETURN_RANGE}
    result = gp.find(mdp, max_episodes=6000, **arguments)
    assert result.stopped_by == "futility" and result.episodes < 4000
    assert gp.find(mdp, max_episodes=10, **arguments).episodes == result.episodes + 10


def test_summary_omits_bound_near_worst_return():
    result = gp.find(build_bandit([0.2, 0.6]), threshold=0.5, max_episodes=20, rng=0)
    assert "shown" not in str(dataclasses.replace(result, policy_bound=1e-4))
    assert "shown to reach 0.3" in str(dataclasses.replace(result, policy_bound=0.3))
