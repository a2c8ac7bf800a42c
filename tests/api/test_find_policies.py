"""`find(policies=...)`: rules, simulation functions and trees."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from dynamics_support import SMALL_CONFIG, SignMatching
from scipy import stats

import goodpolicy as gp
from goodpolicy.learners.dynamics import learner as dynamics_learner
from goodpolicy.learners.parametric import rule_model
from goodpolicy.learners.parametric.learner import ParametricLearner
from goodpolicy.search.search import Search

from support import UNIT_RETURN_RANGE, BernoulliBandit, compute_max_failure_count

RANGES = {"gain": stats.loguniform(0.01, 100), "mode": ["slow", "fast"], "count": range(10)}
LEVELS = {"level": range(4)}


def compute_mean(gain, mode, count):
    return 0.8 - 0.1 * abs(np.log10(gain) - 1) - 0.2 * (mode == "slow") - 0.01 * abs(count - 7)


def simulate(rng, gain, mode, count):
    return compute_mean(gain, mode, count) + rng.uniform(-0.1, 0.1)


def flip_coin(rng, level):
    return {"return": rng.random() < 0.2 + 0.1 * level}


def choose_arm(observation, info, cutoff):
    return int(cutoff > 0.7)


@pytest.fixture(autouse=True)
def use_small_networks(monkeypatch):
    for module in dynamics_learner, rule_model:
        monkeypatch.setattr(module, "DynamicsConfig", lambda: SMALL_CONFIG)


@pytest.fixture
def decisions(monkeypatch):
    recorded = []
    register_trial = Search.register_trial
    monkeypatch.setattr(Search, "register_trial", lambda *call: recorded.append(call[1]) or register_trial(*call))
    return recorded


@pytest.mark.slow
def test_simulation_search_shares_seeds_only_while_exploring(decisions, tmp_path):
    draws = []

    def record_draw(rng, **parameters):
        draws.append(rng.random())
        return simulate(rng, **parameters)

    result = gp.find(record_draw, policies=RANGES, threshold=0.72, rng=0, **UNIT_RETURN_RANGE)
    assert compute_mean(**result.parameters) >= 0.72 and result.episodes < 200
    assert len(set(draws)) < len(draws) - 5
    assert all(draws.count(draw) == 1 for draw, each in zip(draws, decisions, strict=True) if each.bet is not None)
    result.save(tmp_path / "result.json")
    loaded = gp.load(tmp_path / "result.json")
    assert loaded.parameters == result.parameters and f"mode={loaded.parameters['mode']!r}" in str(loaded)
    assert gp.check(simulate, loaded.policy, threshold=0.6, **UNIT_RETURN_RANGE).verdict == "meets"


def test_check_and_choose_take_parameter_dicts():
    arguments = {"threshold": 0.35, "rng": 0, **UNIT_RETURN_RANGE}
    assert gp.check(flip_coin, {"level": 0}, **arguments).verdict == "misses"
    assert gp.choose(flip_coin, [{"level": 0}, {"level": 5}], **arguments).parameters == {"level": 5}


@pytest.mark.slow
@pytest.mark.parametrize("has_storage", [False, True])
def test_small_family_gets_none_across_interruptions(has_storage, tmp_path):
    arguments = {"policies": LEVELS, "threshold": 0.8, "rng": 0, **UNIT_RETURN_RANGE}
    arguments |= {"storage": tmp_path / "run.db"} if has_storage else {}
    gp.find(flip_coin, max_episodes=30, **arguments).save(tmp_path / "first.json")
    result = gp.find(flip_coin, **arguments, resume=None if has_storage else gp.load(tmp_path / "first.json"))
    assert result.verdict == "none" and result.parameters is None
    assert "no combination of the given parameters" in str(result) and "Markov" not in str(result)
    assert not has_storage or gp.Study.open(tmp_path / "run.db").verdict == "none"


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "wrong_verdict"), [(0.5, "none"), (0.501, "found")])
def test_small_family_error_rate_is_below_delta(threshold, wrong_verdict):
    arguments = {"policies": {"level": [0, 3]}, "threshold": threshold, "delta": 0.3, "max_episodes": 40}
    verdicts = [gp.find(flip_coin, rng=seed, **arguments, **UNIT_RETURN_RANGE).verdict for seed in range(25)]
    assert verdicts.count(wrong_verdict) <= compute_max_failure_count(25, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["threads", "vector", "storage"])
def test_rule_is_certified_on_each_backend(backend, tmp_path):
    rule = gp.ParametricPolicy(choose_arm, {"cutoff": (0, 1)})
    options = {"threads": {"parallel": 3}, "vector": {}, "storage": {"storage": tmp_path / "run.db"}}[backend]
    env = gym.vector.SyncVectorEnv([BernoulliBandit] * 3) if backend == "vector" else BernoulliBandit
    result = gp.find(env, policies=rule, threshold=0.55, horizon=1, rng=0, **options, **UNIT_RETURN_RANGE)
    assert result.parameters["cutoff"] > 0.7 and result.policy(0, 0) == 1
    if backend == "storage":
        with gp.Study.open(tmp_path / "run.db") as study:
            assert study.result().parameters == result.parameters and study.result().policy is None
            assert pd.read_csv(study.export(tmp_path / "run.csv")[1])["value"][0] == result.parameters["cutoff"]


def test_sweep_searches_within_family():
    runs = gp.sweep(
        flip_coin, policies={"level": [0, 7]}, thresholds=0.5, trials=1, workers=1, rng=0, **UNIT_RETURN_RANGE
    )
    assert runs["verdict"].tolist() == ["found"]


def test_resume_rejects_changed_rule():
    arguments = {"threshold": 0.55, "horizon": 1, "max_episodes": 3, **UNIT_RETURN_RANGE}
    first = gp.find(BernoulliBandit(), policies=gp.ParametricPolicy(choose_arm, {"cutoff": (0, 1)}), **arguments)
    for policies in (
        gp.ParametricPolicy(lambda observation, cutoff: 0, {"cutoff": (0, 1)}),
        gp.ParametricPolicy(choose_arm, {"cutoff": (0, 2)}),
        None,
    ):
        with pytest.raises(gp.InputError, match=r"policies|family"):
            gp.find(BernoulliBandit(), policies=policies, resume=first, **arguments)


def reseed_globally(rng, level):
    np.random.seed(1)  # noqa: NPY002
    return np.random.random() * rng.random()  # noqa: NPY002


@pytest.mark.parametrize("function", [reseed_globally, lambda rng, level: np.random.default_rng(1).random()])
def test_simulation_with_constant_seed_is_rejected(function):
    with pytest.raises(gp.EpisodeError, match="constant seed"):
        gp.find(function, policies=LEVELS, threshold=0.1, **UNIT_RETURN_RANGE)


def test_simulation_may_seed_global_generator_from_rng():
    def seed_from_rng(rng):
        np.random.seed(rng.integers(2**32))  # noqa: NPY002
        return np.random.random()  # noqa: NPY002

    assert gp.check(seed_from_rng, {}, threshold=0.1, rng=0, **UNIT_RETURN_RANGE).verdict == "meets"


def test_resume_rejects_changed_simulation():
    arguments = {"policies": LEVELS, "threshold": 0.5, "max_episodes": 3, **UNIT_RETURN_RANGE}
    with pytest.raises(gp.InputError, match="simulate"):
        gp.find(lambda rng, level: rng.random(), resume=gp.find(flip_coin, **arguments), **arguments)


def test_initial_parameters_run_first(decisions):
    initial = {"gain": 3.0, "mode": "fast", "count": 2}
    gp.find(simulate, policies=RANGES, initial_policy=initial, threshold=0.7, max_episodes=1, **UNIT_RETURN_RANGE)
    assert decisions[0].policy.parameters == initial
    assert (
        gp.find(simulate, policies=RANGES, initial_policy=initial, threshold=0.5, rng=0, **UNIT_RETURN_RANGE).parameters
        == initial
    )


class SignRule:
    def __init__(self, cutoff, smoothing):
        self.cutoff = cutoff
        self.smoothing = smoothing
        self.signal = 0.0

    def __call__(self, observation):
        self.signal += (1 - self.smoothing) * (observation["signal"][0] - self.signal)
        return int(self.signal > self.cutoff)


def reject_simulated_signal(observation, cutoff, smoothing):
    assert observation["signal"].base is None  # A simulated one is a reshaped view.
    return int(observation["signal"][0] > cutoff)


@pytest.mark.slow
@pytest.mark.parametrize("function", [SignRule, reject_simulated_signal])
def test_rule_runs_on_learned_dynamics_unless_it_fails_there(function, monkeypatch):
    learners = []
    observe = ParametricLearner.observe_episode
    monkeypatch.setattr(ParametricLearner, "observe_episode", lambda *call: learners.append(call[0]) or observe(*call))
    rule = gp.ParametricPolicy(function, {"cutoff": (-1, 1), "smoothing": (0, 1)})
    result = gp.find(
        SignMatching(), policies=rule, threshold=29, horizon=20, reward_range=(0, 1.5), rng=0, max_episodes=19
    )
    assert abs(result.candidate_parameters["cutoff"]) < 0.4
    if function is SignRule:
        assert learners[0].model._has_memory and result.candidate_parameters["smoothing"] < 0.6
    else:
        assert learners[0].model is None


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (simulate, {}, "needs policies="),
        (BernoulliBandit(), {"policies": LEVELS}, "gp.ParametricPolicy"),
        (BernoulliBandit(), {"policies": [choose_arm]}, "use choose"),
        (simulate, {"policies": LEVELS}, "Cannot call simulate"),
        (flip_coin, {"policies": LEVELS, "initial_policy": {"level": 9}}, "within the range"),
        (flip_coin, {"policies": LEVELS, "learner": "tabular"}, "Omit learner"),
        (lambda generator, level: 0, {"policies": LEVELS}, "name its first parameter rng"),
        (lambda rng, level: {"cost": 1}, {"policies": LEVELS}, 'under "return"'),
    ],
)
def test_invalid_search_is_rejected(env, arguments, message):
    with pytest.raises(gp.Error, match=message):
        gp.find(env, threshold=0.5, horizon=1, **arguments, **UNIT_RETURN_RANGE)


@pytest.mark.slow
def test_tree_on_model_is_certified_and_stored(tmp_path):
    model = gp.MDP.load(Path(__file__).parents[2] / "examples/model.csv")
    trees = gp.DecisionTree(max_leaves=2, use_step=False)
    arguments = {"policies": trees, "threshold": 0.55, "storage": tmp_path / "run.db", **UNIT_RETURN_RANGE}
    gp.find(model, rng=0, max_episodes=20, **arguments)
    result = gp.find(model, **arguments)
    assert result.policy.leaf_count <= 2 and "step" not in str(result.policy)
    assert gp.check(model, result.policy, threshold=0.55, rng=1, **UNIT_RETURN_RANGE).verdict == "meets"
    assert gp.Study.open(tmp_path / "run.db").result().policy == result.policy
    assert len(result.plot().axes) == 2


@pytest.mark.slow
def test_tree_on_vector_problem_finds_sign_rule(tmp_path):
    arguments = {"policies": gp.DecisionTree(3), "threshold": 17, "horizon": 20, "reward_range": (0, 1.5), "rng": 0}
    gp.find(SignMatching(), max_episodes=5, **arguments).save(tmp_path / "first.json")
    result = gp.find(SignMatching(), resume=gp.load(tmp_path / "first.json"), **arguments)
    assert str(result.policy).startswith("if ") and "signal <=" in str(result)
    assert [result.policy({"signal": np.array([signal])}, 5) for signal in (-0.5, 0.5)] == [0, 1]


@pytest.mark.slow
def test_command_imports_simulation_and_ranges(cli, tmp_path, monkeypatch):
    (tmp_path / "coin.py").write_text(
        "RANGES = {'level': [0.2, 0.9]}\ndef flip(rng, level): return rng.random() < level"
    )
    monkeypatch.syspath_prepend(tmp_path)
    target = "--threshold", 0.6, "--return-range", 0, 1, "--seed", 0
    assert "level=0.9" in cli("find", "coin:flip", "--policies", "coin:RANGES", *target, "--out", "r.json").output
    assert cli("check", "coin:flip", "--policy", "r.json", *target).exit_code == 0
    assert "has no 'RANGE'" in cli("find", "coin:flip", "--policies", "coin:RANGE", *target).output


def run_month(wear, action, rng):
    return (0, 0.2) if action else (min(9, wear + rng.integers(3)), 1 - wear / 9)


def test_tabular_learner_prefers_policy_that_ignores_step():
    machine = gp.Simulator(lambda rng: 0, run_month, states=10, actions=2)
    table = gp.find(machine, threshold=23, horizon=40, reward_range=(0, 1), rng=0).policy.table
    assert (table == table[0]).all()


def test_tabular_learner_uses_step_where_target_needs_it():
    rewards = np.array([[[1.0, 0.0]], [[0.0, 1.0]]] * 2)
    model = gp.MDP(np.ones((1, 2, 1)), rewards, [1.0], 4)
    assert gp.find(model, threshold=3.2, rng=0).policy.table.ravel().tolist() == [0, 1, 0, 1]
