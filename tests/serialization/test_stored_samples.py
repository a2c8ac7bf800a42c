"""Files that earlier releases wrote open whole and continue. The samples in tests/stored are never regenerated."""

import json
import shutil
import sqlite3
from contextlib import closing

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import goodpolicy as gp
from goodpolicy.kernels.rng import derive_seed
from goodpolicy.results.file import encode_result
from goodpolicy.search import configurations
from goodpolicy.serialization import json_codec
from goodpolicy.verification import mixture

from stored_problems import (
    CLINIC_SETTINGS,
    CLINIC_STATES,
    DOSE_SETTINGS,
    GRID_SETTINGS,
    LAKE_SETTINGS,
    VERSION_3_SETTINGS,
    MaskedGrid,
    make_clinic,
    make_dose,
    make_lake,
    simulate_clinic_trial,
)
from support import REPOSITORY_ROOT, UNIT_RETURN_RANGE, BernoulliBandit, create_constant_policy

STORED = REPOSITORY_ROOT / "tests/stored"
CHAIN_SETTINGS = {"threshold": 3.5, "delta": 0.01}


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(STORED / "1", tmp_path / "1")


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_load_keeps_every_stored_value(path):
    stored = json.loads(path.read_text())
    loaded = json.loads(json_codec.dumps(encode_result(gp.load(path))))
    assert stored["settings"].items() <= loaded["settings"].items()
    for key in stored.keys() - {"version", "settings", "checkpoint", "checksum", "returns", "interval"}:
        assert loaded[key] == stored[key], key
    assert loaded.get("interval") == pytest.approx(stored.get("interval"))


@pytest.mark.parametrize(
    ("name", "make_env", "settings"),
    [
        ("betting", gp.instances.single_chain, CHAIN_SETTINGS),
        ("bee-gpi", gp.instances.single_chain, CHAIN_SETTINGS | {"method": "bee-gpi"}),
        ("clinic", make_clinic, CLINIC_SETTINGS),
        ("grid-open", MaskedGrid, GRID_SETTINGS),
        ("grid-lost", MaskedGrid, GRID_SETTINGS),
        ("lake", make_lake, LAKE_SETTINGS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_find_resumes_version_1_with_same_bounds(name, make_env, settings):
    earlier = gp.load(STORED / f"1/{name}.json")
    unchanged = gp.find(make_env(), resume=earlier, max_episodes=0, **settings)
    assert (unchanged.episodes, unchanged.settings["markov"]) == (earlier.episodes, True)
    assert unchanged.optimum_bound == pytest.approx(earlier.optimum_bound)
    stored_state = json_codec.loads((STORED / f"1/{name}.json").read_text())["checkpoint"]["method"]
    if "evidence" in stored_state:
        assert unchanged.checkpoint["method"]["verifier"]["log_balance"] == stored_state["evidence"]["log_purse"]
    assert gp.find(make_env(), resume=unchanged, **settings).verdict == "found"


def test_find_resumes_version_1_with_its_seed_derivation():
    seeds = []

    class SeedLog(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return self.env.reset(seed=seed)

    earlier = gp.load(STORED / "1/lake.json")
    gp.find(SeedLog(make_lake()), resume=earlier, max_episodes=1, **LAKE_SETTINGS)
    assert seeds == [derive_seed(earlier.checkpoint["seed"], earlier.episodes)]


def test_check_resumes_version_1_and_compares_fingerprints():
    earlier = gp.load(STORED / "1/lake-check.json")
    policy = gp.load(STORED / "1/lake-found.json").policy
    result = gp.check(make_lake(), policy, resume=earlier, **LAKE_SETTINGS)
    assert (result.verdict, result.returns[:6].tolist()) == ("meets", earlier.returns.tolist())
    with pytest.raises(gp.InputError, match="environment"):
        gp.check(gym.make("FrozenLake-v1", desc=["SFF", "FFF", "FFG"]), policy, resume=earlier, **LAKE_SETTINGS)
    with pytest.raises(gp.InputError, match="policy"):
        gp.check(make_lake(), gp.MDP.from_gymnasium(make_lake()).optimal_policy(), resume=earlier, **LAKE_SETTINGS)


def test_check_returns_resumes_version_1():
    returns = gp.check_returns([8] * 30, return_range=(0, 8), resume=gp.load(STORED / "1/check.json"), **CHAIN_SETTINGS)
    settings = {"threshold": 0.5, "delta": 0.001, "minimize": True, **UNIT_RETURN_RANGE}
    costs = gp.check_returns([0.25] * 20, resume=gp.load(STORED / "1/costs.json"), **settings)
    assert [(result.verdict, result.episodes) for result in (returns, costs)] == [("meets", 33), ("meets", 32)]


def test_choose_resumes_version_1_list_with_same_bound():
    earlier = gp.load(STORED / "1/choose.json")
    arguments = gp.MDP.load(STORED / "1/model.npz"), [create_constant_policy(0), create_constant_policy(1)]
    unchanged = gp.choose(*arguments, resume=earlier, max_episodes=0, **CHAIN_SETTINGS)
    assert unchanged.episodes_by_policy == earlier.episodes_by_policy
    assert (unchanged.estimate, unchanged.remaining) == (pytest.approx(earlier.estimate), earlier.remaining)
    assert gp.choose(*arguments, resume=unchanged, **CHAIN_SETTINGS).index == 1

    policies = [gp.MDP.from_gymnasium(make_lake()).optimal_policy(True), gp.load(STORED / "1/lake-found.json").policy]
    assert gp.choose(make_lake(), policies, resume=gp.load(STORED / "1/lake-choose.json"), **LAKE_SETTINGS).index == 1


def test_choose_resumes_version_1_generator():
    earlier = gp.load(STORED / "1/lake-stream.json")
    policy = gp.load(STORED / "1/lake-found.json").policy
    result = gp.choose(make_lake(), iter([policy]), resume=earlier, **LAKE_SETTINGS)
    assert (result.index, result.episodes_by_policy[:2]) == (2, earlier.episodes_by_policy)


@pytest.mark.parametrize("wrap", [list, iter])
def test_resumed_bound_does_not_depend_on_current_constants(wrap, monkeypatch):
    settings = {"threshold": 0.6, "delta": 1e-4, "rng": 0, **UNIT_RETURN_RANGE}
    earlier = gp.choose(
        BernoulliBandit(), wrap([create_constant_policy(0), create_constant_policy(1)]), max_episodes=40, **settings
    )
    expected = gp.choose(
        BernoulliBandit(), wrap([create_constant_policy(0), create_constant_policy(1)]), resume=earlier, **settings
    )
    monkeypatch.setattr(configurations, "CHOOSE_FOUND_SHARE", 0.99)
    if wrap is list:  # A generator's later policies may use any prior.
        monkeypatch.setattr(mixture, "MIXTURE_PRIOR", mixture.MixturePrior(largest_bet_weight=0.9))
    actual = gp.choose(
        BernoulliBandit(), wrap([create_constant_policy(0), create_constant_policy(1)]), resume=earlier, **settings
    )
    assert (actual.verdict, actual.episodes) == (expected.verdict, expected.episodes)


def test_study_of_version_1_exports_same_tables_without_writing(samples):
    before = (samples / "clinic.db").read_bytes()
    with gp.Study.open(samples / "clinic.db") as study:
        assert study.holding_up() == {"found": [143, 148], "none": [143, 148]}
        study.export(samples / "again.xlsx")
    assert (samples / "clinic.db").read_bytes() == before
    expected, actual = (
        pd.read_excel(samples / name, sheet_name=None, engine="openpyxl") for name in ("clinic.xlsx", "again.xlsx")
    )
    for name in expected.keys() - {"settings"}:
        pd.testing.assert_frame_equal(actual[name], expected[name])
    expected_settings, actual_settings = (dict(tables["settings"].to_numpy()) for tables in (expected, actual))
    for name in expected_settings.keys() - {"version", "none_at"}:
        assert actual_settings[name] == pytest.approx(expected_settings[name], nan_ok=True), name


@pytest.mark.slow
def test_study_of_version_1_migrates_on_first_write_and_continues(samples):
    logs = [simulate_clinic_trial(lambda state, step: "low", 1000 + index) for index in range(12)]
    with gp.Study.open(samples / "clinic.db") as study:
        assert study.add_logs(logs) == 0
        while study.verdict == "undecided":
            for trial in study.open_trials() or study.ask(20):
                assert study.tell(trial.id, *simulate_clinic_trial(trial.policy, trial.id)) == "followed"
    with closing(sqlite3.connect(samples / "clinic.db")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (4,)
    with gp.Study.open(samples / "clinic.db") as study:
        assert (study.verdict, study.result().settings["markov"]) == ("found", True)


def test_study_of_version_1_keeps_none(samples):
    with gp.Study.open(samples / "none.db") as study:
        result = study.result()
    assert (result.verdict, result.episodes, result.optimum_bound) == ("none", 14, pytest.approx(1.51449, abs=1e-5))


@pytest.mark.parametrize(
    ("name", "make_env", "settings", "episode_count"),
    [
        ("study", gp.instances.single_chain, CHAIN_SETTINGS, 20),
        ("grid", MaskedGrid, GRID_SETTINGS, 30),
        ("lake", make_lake, LAKE_SETTINGS, 15),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_find_continues_storage_of_version_1(name, make_env, settings, episode_count, samples):
    with gp.Study.open(samples / f"{name}.db") as study:
        assert study.result().episodes == episode_count
    assert gp.find(make_env(), storage=samples / f"{name}.db", **settings).verdict == "found"


def test_models_of_version_1_load():
    chain = gp.MDP.load(STORED / "1/model.npz")
    assert chain.optimal_value() == pytest.approx(4.0622796)
    assert chain.value(gp.load(STORED / "1/found.json").policy) >= 3.5
    named = gp.MDP.load(STORED / "1/named-model.npz")
    expected = gp.MDP.load(REPOSITORY_ROOT / "examples/model.csv")
    assert (named.states, named.actions) == (expected.states, expected.actions)
    assert np.isclose(named.optimal_value(), expected.optimal_value())


@pytest.mark.parametrize(
    ("name", "make_env", "settings"),
    [
        ("sweep", gp.instances.single_chain, {"thresholds": 3}),
        ("named-sweep", lambda: gp.MDP.load(STORED / "1/named-model.npz"), {"thresholds": 0.5}),
        ("lake-sweep", lambda: make_lake, {"thresholds": [0.3, 0.4], **UNIT_RETURN_RANGE}),
        ("clinic-sweep", make_clinic, {"thresholds": 1.5, "horizon": 3, "minimize": True, "reward_range": (0, 1)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sweep_continues_file_of_version_1(name, make_env, settings, samples):
    path = samples / f"{name}.csv"
    before = path.read_text().splitlines()
    runs = gp.sweep(make_env(), trials=3, workers=1, out=path, **settings)
    assert len(runs) == (len(before) - 1) * 3 // 2
    assert set(before) < set(path.read_text().splitlines())


@pytest.mark.parametrize(
    "replacement",
    [('"threshold":3.5,"delta":0.01,"horizon"', '"threshold":4.5,"delta":0.01,"horizon"'), ('"found"', '"none"')],
    ids=["threshold", "verdict"],
)
def test_load_rejects_inconsistent_version_1(replacement, samples):
    path = samples / "found.json"
    assert replacement[0] in path.read_text()
    path.write_text(path.read_text().replace(*replacement))
    with pytest.raises(gp.InputError, match="damaged"):
        gp.load(path)


def test_load_rejects_any_changed_digit(tmp_path):
    gp.find("single-chain", threshold=3.5, max_episodes=8, rng=0).save(path := tmp_path / "result.json")
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text), indent=2))
    assert gp.load(path).episodes == 8
    for index in [index for index, character in enumerate(text) if character in "12345678"][::7]:
        path.write_text(f"{text[:index]}{int(text[index]) + 1}{text[index + 1 :]}")
        if json.loads(path.read_text()) != json.loads(text):
            with pytest.raises(gp.InputError, match=r"damaged|newer"):
                gp.load(path)


@pytest.mark.parametrize(
    ("name", "make_env", "settings"),
    [("clinic", make_clinic, CLINIC_SETTINGS), ("grid", MaskedGrid, GRID_SETTINGS), ("dose", make_dose, DOSE_SETTINGS)],
    ids=["clinic", "grid", "dose"],
)
@pytest.mark.slow
def test_find_continues_version_2_result_and_study(name, make_env, settings, tmp_path):
    earlier = gp.load(STORED / f"2/{name}.json")
    study_path = shutil.copy(STORED / f"2/{name}.db", tmp_path)
    for source in ({"resume": earlier}, {"storage": study_path}):
        assert gp.find(make_env(), max_episodes=0, **source, **settings).episodes == earlier.episodes
        assert gp.find(make_env(), **source, **settings).verdict == "found"


def test_version_2_network_takes_its_recorded_actions():
    policy = gp.load(STORED / "2/dose-found.json").policy
    for row in pd.read_csv(STORED / "2/dose-actions.csv").itertuples():
        action = policy({"level": np.array([row.level]), "phase": row.phase}, row.step)
        assert (action[0].item(), action[1]) == (pytest.approx(row.dose), row.flush)


def test_version_2_study_keeps_later_declaration(tmp_path):
    with gp.Study.open(shutil.copy(STORED / "2/declared.db", tmp_path)) as study:
        assert study.verdict == "none"


@pytest.mark.slow
@pytest.mark.parametrize("name", VERSION_3_SETTINGS)
def test_find_continues_version_3_result_and_study(name, tmp_path):
    earlier = gp.load(STORED / f"3/{name}.json")
    settings = VERSION_3_SETTINGS[name]()
    for source in ({"resume": earlier}, {"storage": shutil.copy(STORED / f"3/{name}.db", tmp_path)}):
        assert gp.find(make_clinic(), max_episodes=0, **source, **settings).episodes == earlier.episodes
        assert gp.find(make_clinic(), **source, **settings).verdict == "found"


def test_version_3_results_keep_tree_parameters_and_targets(tmp_path):
    tree = gp.load(STORED / "3/tree-found.json").policy
    assert [tree(state, 0) for state in CLINIC_STATES[1:3]] == ["low", "high"]
    with gp.Study.open(shutil.copy(STORED / "3/simulation.db", tmp_path)) as study:
        for result in study.result(), gp.load(STORED / "3/simulation.json"):
            assert result.parameters["mode"] == ("fast", 2)
            assert [str(each.target) for each in result.targets if each.is_shown] == [
                "mean return at least 0.5",
                "lost / load at most 0.3",
            ]


@pytest.mark.slow
def test_version_4_controlled_study_keeps_record_and_continues(tmp_path):
    saved = gp.load(STORED / "4/controlled.json")
    with gp.Study.open(shutil.copy(STORED / "4/controlled.db", tmp_path)) as study:
        summary = study.result().settings["study"]
        for key in "counts", "protocols", "amendments", "times", "log_count", "estimate", "losses":
            assert summary[key] == saved.settings["study"][key], key
        assert np.allclose(summary["evidence"], saved.settings["study"]["evidence"])
        (path,) = study.export(tmp_path / "again.xlsx")
        for name in "trials", "events", "amendments", "subjects":
            expected = pd.read_excel(STORED / "4/controlled.xlsx", name, engine="openpyxl")
            pd.testing.assert_frame_equal(pd.read_excel(path, name, engine="openpyxl")[expected.columns], expected)
        first_states = pd.read_excel(path, "subjects", index_col=0, engine="openpyxl")[["age", "sex"]].to_dict("index")
        rng = np.random.default_rng(0)
        for _ in range(100):
            for trial in study.open_trials() or (study.ask(10) if study.verdict == "undecided" else ()):
                state = first_states.get(trial.id, {"age": float(rng.integers(18, 86)), "sex": "f"})
                action = trial.policy(state, 0) if trial.policy else "a"
                study.tell(trial.id, [state] * 2, [action], [(state["age"] > 50) == (action == "b")])
        assert study.verdict == "found"


def test_version_4_staged_study_keeps_its_stage_and_baseline(tmp_path):
    with gp.Study.open(shutil.copy(STORED / "4/staged.db", tmp_path)) as study:
        stage = study.get_stage()
        assert (stage.number, stage.trial_count) == (2, 2)
        assert study.ask().protocol in stage.arms
    with gp.Study.open(shutil.copy(STORED / "4/table-baseline.db", tmp_path)) as study:
        assert [study.ask().policy(state, 0) for state in ("mild", "severe")] == ["a", "b"]


def test_find_resumes_version_4_with_its_repeat_counts():
    earlier = gp.load(STORED / "4/stationary.json")
    settings = {"threshold": 4.5, "stationary": True}
    unchanged = gp.find(gp.instances.single_chain(), resume=earlier, max_episodes=0, **settings)
    stored, restored = (each.checkpoint["method"]["refuter"]["deterministic_pairs"] for each in (earlier, unchanged))
    assert np.array_equal(stored["repeats"], restored["repeats"]) and stored["repeats"].any()
    assert gp.find(gp.instances.single_chain(), resume=unchanged, **settings).verdict == "none"
