"""`resume` continues the same run, and only the same run."""

import gymnasium as gym
import pytest

import goodpolicy as gp

from problems import build_bandit
from support import UNIT_RETURN_RANGE, compute_max_failure_count


@pytest.mark.parametrize("method", ["betting", "bee-gpi"])
@pytest.mark.parametrize(("threshold", "expected"), [(3.5, "found"), (5, "none")])
def test_resume_continues_through_files(method, threshold, expected, tmp_path):
    arguments = {"threshold": threshold, "method": method, "max_episodes": 10 if method == "betting" else 450}
    result = gp.find("single-chain", rng=0, **arguments)
    call_count = 1
    while result.verdict == "undecided":
        assert (result.stopped_by, result.episodes) == ("max_episodes", call_count * arguments["max_episodes"])
        result.save(tmp_path / "run.json")
        result = gp.find("single-chain", resume=gp.load(tmp_path / "run.json"), **arguments)
        call_count += 1
    assert (result.verdict, result.history[0].episodes) == (expected, 0)
    assert call_count > 1
    if method == "bee-gpi":
        assert result.phases == gp.find("single-chain", rng=0, threshold=threshold, method=method).phases


@pytest.mark.slow
def test_repeated_resume_spends_delta_once():
    found_count = 0
    for seed in range(40):
        result = None
        for _ in range(12):
            result = gp.find(build_bandit([0.5]), threshold=0.5001, delta=0.2, max_episodes=8, resume=result, rng=seed)
            if result.verdict != "undecided":
                break
        found_count += result.verdict == "found"
    assert found_count <= compute_max_failure_count(40, 0.2)


@pytest.mark.parametrize(
    ("name", "value"),
    [("delta", 0.1), ("threshold", 3), ("stationary", True), ("method", "bee-gpi"), ("env", "double-chain")],
)
def test_resume_rejects_changed_setting(name, value):
    arguments = {"env": "single-chain", "threshold": 4}
    earlier = gp.find(**arguments, max_episodes=5)
    with pytest.raises(gp.InputError, match="same settings"):
        gp.find(**arguments | {name: value}, resume=earlier)


def test_resume_rejects_changed_environment_options():
    earlier = gp.find("FrozenLake-v1", threshold=0.6, max_episodes=5, **UNIT_RETURN_RANGE)
    assert (
        gp.find(gym.make("FrozenLake-v1"), threshold=0.6, max_episodes=5, resume=earlier, **UNIT_RETURN_RANGE).episodes
        == 10
    )
    with pytest.raises(gp.InputError, match="environment"):
        gp.find(gym.make("FrozenLake-v1", is_slippery=False), threshold=0.6, resume=earlier, **UNIT_RETURN_RANGE)


def test_resume_accepts_new_tolerance_but_not_decided_result():
    undecided = gp.find(build_bandit([0.5]), threshold=0.5, max_episodes=50, rng=0)
    decided = gp.find(build_bandit([0.5]), threshold=0.5, tolerance=0.2, resume=undecided)
    assert decided.verdict == "none"
    with pytest.raises(gp.InputError, match="undecided"):
        gp.find(build_bandit([0.5]), threshold=0.5, resume=decided)


def test_resume_without_settings_names_the_cause():
    result = gp.find("single-chain", threshold=3, max_episodes=1, rng=0)
    with pytest.raises(gp.InputError, match="same threshold and declarations"):
        gp.find("single-chain", resume=result)
