"""`markov`: "none" and `optimum_bound` need it, and it can be added later at no cost."""

import gymnasium as gym
import pytest

import goodpolicy as gp

from non_markov import BinnedInventory, HiddenDose
from support import UNIT_RETURN_RANGE, BernoulliBandit

COIN_SETTINGS = {"threshold": 0.9, "horizon": 1, "rng": 0, **UNIT_RETURN_RANGE}
CHAIN = gp.instances.single_chain()
CASES = {
    "betting": (BernoulliBandit, COIN_SETTINGS),
    "bee-gpi": (CHAIN.to_gymnasium, {"threshold": 6, "rewards": CHAIN.rewards, "method": "bee-gpi", "rng": 0}),
}


@pytest.mark.parametrize("case", CASES)
def test_find_without_declaration_stops_undecided_at_same_episode(case, tmp_path):
    make_env, settings = CASES[case]
    declared = gp.find(make_env, markov=True, **settings)
    undeclared = gp.find(make_env, **settings)
    assert declared.verdict == "none"
    assert (undeclared.verdict, undeclared.stopped_by, undeclared.episodes) == (
        "undecided",
        "markov",
        declared.episodes,
    )
    assert {point.optimum_bound for point in undeclared.history} == {undeclared.settings["return_range"][1]}
    assert "declare markov" in undeclared.advice

    undeclared.save(tmp_path / "result.json")
    repeated = gp.find(make_env, resume=gp.load(tmp_path / "result.json"), **settings)
    assert (repeated.stopped_by, repeated.episodes) == ("markov", declared.episodes)
    resumed = gp.find(make_env, markov=True, resume=repeated, **settings)
    assert (resumed.verdict, resumed.episodes) == ("none", declared.episodes)
    assert resumed.optimum_bound == pytest.approx(declared.optimum_bound)


@pytest.mark.parametrize(
    ("env", "declarations"),
    [
        pytest.param(BernoulliBandit(), {"stationary": True}, id="stationary"),
        pytest.param(gp.MDP([[[1], [1]]], [[0.2, 0.7]], [1], 1), {}, id="model"),
        pytest.param(gp.Simulator(lambda rng: 0, lambda *_: (0, 0.5), states=1, actions=1), {}, id="simulator"),
    ],
)
def test_find_takes_markov_as_known(env, declarations):
    assert gp.find(env, **COIN_SETTINGS, **declarations).verdict == "none"


def test_resume_keeps_earlier_declaration():
    earlier = gp.find(BernoulliBandit(), markov=True, max_episodes=5, **COIN_SETTINGS)
    assert gp.find(BernoulliBandit(), resume=earlier, **COIN_SETTINGS).verdict == "none"


def test_find_with_storage_takes_declaration_later(tmp_path):
    settings = COIN_SETTINGS | {"storage": tmp_path / "run.db"}
    undeclared = gp.find(BernoulliBandit(), **settings)
    declared = gp.find(env := BernoulliBandit(), markov=True, **settings)
    assert (undeclared.stopped_by, declared.verdict, declared.episodes) == ("markov", "none", undeclared.episodes)
    assert env.episode_count == 0
    with gp.Study.open(tmp_path / "run.db") as study:
        assert study.verdict == "none"


@pytest.mark.parametrize("name", ["markov", "stationary", "minimize"])
def test_find_refuses_text_as_flag(name):
    with pytest.raises(gp.InputError, match="True or False"):
        gp.find(BernoulliBandit(), **COIN_SETTINGS, **{name: "False"})


def test_study_stops_until_markov_is_declared(cli):
    with gp.Study.create("study.db", states=1, actions=1, **COIN_SETTINGS) as study:
        while study.result().stopped_by == "open":
            study.tell(study.ask().id, [0, 0], [0], [0])
        undeclared = study.result()
        with pytest.raises(gp.InputError, match="declare_markov"):
            study.ask()
    assert (undeclared.verdict, undeclared.stopped_by, undeclared.optimum_bound) == ("undecided", "markov", 1)
    assert cli("study", "status", "study.db").exit_code == 4
    assert cli("study", "declare", "study.db", "--markov").exit_code == 0
    assert cli("study", "status", "study.db").exit_code == 3
    with gp.Study.open("study.db") as study:
        assert (study.result().episodes, study.result().settings["markov"]) == (undeclared.episodes, True)


def test_sweep_passes_declaration_on():
    settings = {"thresholds": 0.9, "horizon": 1, "trials": 1, "workers": 1, "rng": 0, **UNIT_RETURN_RANGE}
    assert gp.sweep(BernoulliBandit(), **settings)["stopped_by"].tolist() == ["markov"]
    assert gp.sweep(BernoulliBandit(), markov=True, **settings)["verdict"].tolist() == ["none"]


@pytest.mark.parametrize("declaration", ["markov", "stationary"])
@pytest.mark.slow
def test_find_withholds_none_on_hidden_dose(declaration):
    settings = {"threshold": 0.7, "horizon": 2, "max_episodes": 5000, declaration: True, **UNIT_RETURN_RANGE}
    results = [gp.find(HiddenDose(), rng=seed, **settings) for seed in range(20)]
    assert sum(result.verdict == "none" for result in results) <= 1  # A few dozen episodes can look Markov.
    assert {result.optimum_bound for result in results if result.stopped_by == "contradiction"} == {1}


def test_find_withholds_none_across_short_resumed_calls():
    result = None
    while result is None or result.stopped_by == "max_episodes":
        result = gp.find(
            HiddenDose(),
            threshold=0.7,
            horizon=2,
            markov=True,
            max_episodes=10,
            resume=result,
            rng=0,
            **UNIT_RETURN_RANGE,
        )
    assert result.verdict != "none"


@pytest.mark.slow
def test_find_withholds_none_on_binned_inventory():
    settings = {"threshold": 820, "minimize": True, "horizon": 26, "reward_range": (0, 390), "stationary": True}
    result = gp.find(BinnedInventory(), rng=0, **settings)
    assert (result.verdict, result.stopped_by, result.optimum_bound) == ("undecided", "contradiction", 0)
    assert "not Markov" in result.withheld


class Improving(BernoulliBandit):
    """The probability of a success rises with the episodes."""

    def step(self, action):
        return 0, float(self.np_random.random() < (0.3 if self.episode_count < 150 else 0.8)), True, False, {}


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda env, **settings: gp.find(env, markov=True, **settings), id="find"),
        pytest.param(lambda env, **settings: gp.choose(env, [lambda _: 0], **settings), id="choose"),
    ],
)
@pytest.mark.parametrize("threshold", [0.1, 0.9], ids=["found", "none"])
@pytest.mark.slow
def test_drifting_environment_gets_no_verdict(run, threshold):
    result = run(Improving([0]), threshold=threshold, delta=1e-80, horizon=1, rng=0, **UNIT_RETURN_RANGE)
    assert (result.verdict, result.stopped_by) == ("undecided", "contradiction")


def test_wrapped_simulator_needs_declaration():
    simulator = gp.Simulator(lambda rng: 0, lambda *_: (0, 0.5), states=1, actions=1)
    assert gp.find(gym.wrappers.TransformObservation(simulator, int, None), **COIN_SETTINGS).stopped_by == "markov"
