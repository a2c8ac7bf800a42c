"""Studies with covariates, protocols, stages and concurrent controls."""

import json

import gymnasium as gym
import numpy as np
import openpyxl
import pandas as pd
import pytest

import goodpolicy as gp

from controlled_studies import run_null_study
from support import compute_max_failure_count

COVARIATES = {"age": (18, 85), "sex": ["f", "m"]}
COMMON = {"actions": ["a", "b"], "horizon": 1, "return_range": (0, 1), "rng": 0}


def choose_a(observation):
    return "a"


def choose_by_age(observation, cutoff):
    return "b" if observation["age"] > cutoff else "a"


RULE = gp.ParametricPolicy(choose_by_age, {"cutoff": range(18, 86)})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def compute_success_rate(state, action):
    return 0.9 if (state["age"] > 50) == (action == "b") else 0.1


def run_study(study, max_subjects=1000, to_reward=float):
    """Return the names of the protocols that subjects got. Each was shown before it was assigned."""
    rng = np.random.default_rng(0)
    names = set()
    while study.verdict == "undecided" and max_subjects > 0:
        states = [{"age": float(rng.integers(18, 86)), "sex": "fm"[rng.integers(2)]} for _ in range(20)]
        announced = study.get_stage().arms
        for trial, state in zip(study.ask(subjects=states), states, strict=True):
            assert trial.protocol in announced
            names |= set() if trial.is_control else {trial.protocol}
            action = "a" if trial.policy is None else trial.policy(state, 0)
            reward = to_reward(rng.random() < compute_success_rate(state, action))
            assert (
                study.tell(trial.id, [state] * 2, [action], [reward], metrics={"dose": [action == "b"]}) == "followed"
            )
        max_subjects -= len(states)
    return names


def compute_value(policy):
    states = [{"age": age, "sex": sex} for age in range(18, 86) for sex in "fm"]
    return np.mean([compute_success_rate(state, policy(state, 0)) for state in states])


@pytest.mark.parametrize(
    "arguments",
    [
        {"baseline": choose_a, "threshold": 0.1},
        {"baseline": "usual care", "threshold": 0.1, "policies": RULE},
        {"threshold": 0.6, "policies": gp.DecisionTree(2)},
        {"baseline": choose_a, "threshold": 0.1, "targets": [gp.Probability("dose", at_most=0.8)]},
    ],
    ids=["function", "usual_care_and_rule", "no_baseline", "further_target"],
)
def test_study_certifies_good_protocol_within_max_protocols(arguments, path):
    with gp.Study.create(path, states=COVARIATES, max_protocols=6, **COMMON, **arguments) as study:
        names = run_study(study)
        result = study.result()
    assert result.verdict == "found"
    assert compute_value(result.policy) >= 0.6
    assert result.settings["study"]["protocol_count"] == len(names) <= 6


def test_export_reproduces_certificate_for_costs(path):
    with gp.Study.create(path, states=COVARIATES, baseline=choose_a, threshold=0.1, minimize=True, **COMMON) as study:
        run_study(study, to_reward=lambda is_success: 1.0 - is_success)
        assert study.result().estimate > 0.1
        trials = pd.read_csv(study.export(path.with_suffix(".csv"))[0]).dropna(subset="candidate")
    assert np.exp(trials["log_stake"]).sum() <= 0.05
    rows = trials[trials["candidate"] == trials["candidate"].iloc[-1]]
    bets, _, predictions, _ = np.array([json.loads(text)[0] for text in rows["bet"]]).T
    contrasts = 2 * (1 - 2 * rows["control"]) * (-rows["return"] - predictions)
    assert np.exp(rows["log_stake"].iloc[0]) * np.cumprod(1 + bets * (contrasts - 0.1)).max() >= 1
    assert 0.3 < rows["control"].mean() < 0.7


@pytest.mark.parametrize("max_protocols", [1, 3])
@pytest.mark.parametrize("baseline", [None, {0: 0, 1: 0, 2: 0}], ids=["no_baseline", "table"])
def test_max_protocols_caps_hopeless_tabular_study(baseline, max_protocols, path):
    arguments = {"states": 3, "actions": 3, "horizon": 1, "return_range": (0, 1), "threshold": 0.5, "delta": 1e-9}
    rng = np.random.default_rng(0)
    policies = set()
    with gp.Study.create(path, baseline=baseline, max_protocols=max_protocols, rng=0, **arguments) as study:
        for _ in range(15):
            for trial in study.ask(10):
                policies |= set() if trial.is_control else {trial.policy}
                state = int(rng.integers(3))
                study.tell(trial.id, [state] * 2, [trial.policy(state, 0)], [rng.random() < 0.5])
    assert 1 <= len(policies) <= max_protocols


@pytest.mark.slow
def test_error_rate_holds_under_drift_when_bad_outcomes_arrive_last(tmp_path):
    outcomes = [run_null_study(tmp_path / f"{seed}.db", seed, subject_count=60, delta=0.2) for seed in range(15)]
    wrong_count, naive_count = np.sum(outcomes, axis=0)
    assert wrong_count <= compute_max_failure_count(15, 0.2) / 2 < naive_count


def test_drift_does_not_withhold_controlled_verdict(path):
    logs = [(["s", "s"], [action], [0.5 + 0.1 * (action == "b")]) for action in "ab" * 50]
    with gp.Study.create(path, states=["s"], baseline={"s": "a"}, threshold=0, logs=logs, **COMMON) as study:
        for _ in range(100):
            for trial in study.ask(10) if study.verdict == "undecided" else ():
                action = trial.policy("s", 0)
                study.tell(trial.id, ["s", "s"], [action], [0.8 * (trial.id > 40) + 0.1 * (action == "b")])
        assert study.verdict == "found"


def test_code_is_needed_to_write_and_must_be_unchanged(path):
    gp.Study.create(path, states=COVARIATES, baseline=choose_a, policies=RULE, threshold=0, **COMMON).close()
    with gp.Study.open(path) as study:
        assert study.result().verdict == "undecided"
        with pytest.raises(gp.InputError, match="Pass policies and baseline again"):
            study.ask()

    def choose_b(observation):
        return "b"

    choose_b.__name__ = "choose_a"
    with pytest.raises(gp.InputError, match="has changed"):
        gp.Study.open(path, baseline=choose_b, policies=RULE)
    with gp.Study.open(path, baseline=choose_a, policies=RULE) as study:
        trial = study.ask()
        assert trial.is_control
        assert study.tell(trial.id, [{"age": 30, "sex": "f"}] * 2, ["b"], [1]) == "overridden"


def test_study_takes_gymnasium_spaces_and_real_actions(path):
    spaces = {"states": gym.spaces.Box(0, 1, (2,)), "actions": gym.spaces.Box(0, 1, (1,))}
    rng = np.random.default_rng(0)
    with gp.Study.create(path, threshold=0.8, **COMMON | spaces) as study:
        for _ in range(60):
            for trial in study.ask(10) if study.verdict == "undecided" else ():
                action = trial.policy(state := rng.random(2), 0)
                assert study.tell(trial.id, [state] * 2, [action], [1 - abs(action[0] - 0.7)]) == "followed"
        assert study.verdict == "found"


@pytest.mark.parametrize("suffix", [".xlsx", ".csv"])
def test_worksheet_is_read_back_as_it_fills(suffix, path):
    sheet_path = path.with_suffix(suffix)
    read, write = (pd.read_excel, "to_excel") if suffix == ".xlsx" else (pd.read_csv, "to_csv")
    with gp.Study.create(path, states=COVARIATES, baseline="care", threshold=0, **COMMON | {"horizon": 2}) as study:
        study.ask(subjects=[{"id": f"=A{index}", "Age": 40.5, "sex": "F"} for index in range(3)])
        study.write_worksheet(sheet_path)
        if suffix == ".xlsx":
            assert openpyxl.load_workbook(sheet_path)["trials"]["B2"].data_type == "s"
        assert study.tell_file(sheet_path) == {"open": 3}
        sheet = read(sheet_path, dtype=object).drop(columns="id")
        sheet.loc[[0, 2, 3, 4], ["age", "sex", "action", "reward"]] = 40.5, "f", "b", 0
        sheet.loc[0, "terminated"] = "yes"
        getattr(sheet.assign(pulse=range(60, 66)), write)(sheet_path, index=False)
        assert study.tell_file(sheet_path) == {"followed": 2, "open": 1}
        assert study.tell_file(sheet_path) == {"repeated": 2, "open": 1}
        with pytest.raises(gp.InputError, match="never overwritten"):
            study.write_worksheet(sheet_path)
        trials = pd.read_excel(study.export(path.with_name("export.xlsx"))[0], dtype=str, engine="openpyxl").fillna("")
        assert study.tell_file(path.with_name("export.xlsx")) == {"repeated": 2, "open": 1}
    expected = [["=A0", "f", "60"], ["=A0", "", "61"], ["=A1", "f", "62"], ["=A1", "f", "63"]]
    expected += [["=A2", "f", "64"], ["=A2", "", "65"]]
    assert trials[["id", "sex", "pulse"]].to_numpy().tolist() == expected


def test_logs_name_ignored_columns_once(path):
    logs = pd.DataFrame({"episode": [1, 2], "age": 30, "sex": "f", "action": "a", "reward": 1, "propensity": 0.5})
    with pytest.warns(UserWarning, match="ignored: propensity") as warnings:
        gp.Study.create(path, states=COVARIATES, threshold=0.5, logs=logs, **COMMON).close()
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param({"states": {"age": (85, 18)}}, "'age' has", id="reversed_range"),
        pytest.param({"states": {"reward": (0, 1)}}, "is taken by", id="reserved_column"),
        pytest.param({"baseline": {"s": "a"}}, "only if states", id="table_with_covariates"),
        pytest.param({"states": ["s", "t"], "baseline": {"s": "a"}}, "no action for the state 't'", id="partial_table"),
        pytest.param({"baseline": "care", "std_bound": 1}, "std_bound", id="std_bound"),
        pytest.param({"staged": False}, "need stages", id="unstaged"),
        pytest.param({"max_protocols": 0}, "max_protocols", id="no_protocols"),
    ],
)
def test_create_rejects_invalid_design_and_leaves_no_file(arguments, message, path):
    with pytest.raises(gp.InputError, match=message):
        gp.Study.create(path, threshold=0.5, **COMMON | {"states": COVARIATES} | arguments)
    assert not path.exists()


def test_overlapping_trials_do_not_share_memory_of_baseline(path):
    class RepeatFirstState:
        def __call__(self, observation, step):
            self.first = self.first if step else observation
            return self.first

    arguments = COMMON | {"states": ["a", "b"], "horizon": 2}
    with gp.Study.create(path, baseline=RepeatFirstState(), threshold=0, **arguments) as study:
        first, second = study.ask(2)
        assert [first.policy("a", 0), second.policy("b", 0), first.policy("b", 1)] == ["a", "b", "a"]
        assert study.tell(first.id, ["a", "b", "b"], ["a", "a"], [0, 1]) == "followed"


def test_ask_rejects_subject_outside_range_and_starts_no_trial(path):
    with gp.Study.create(path, states=COVARIATES, threshold=0.5, **COMMON) as study:
        with pytest.raises(gp.InputError, match="row 2, column age"):
            study.ask(subjects=[{"age": 30, "sex": "f"}, {"age": 95, "sex": "f"}])
        assert not study.open_trials()


@pytest.mark.parametrize(("states", "state"), [(["ill"], "ill"), ({"age": (18, 85)}, {"age": 40})])
def test_baseline_is_not_explored_as_protocol(states, state, tmp_path):
    design = {"actions": ["rest", "drug"], "horizon": 1, "threshold": 0, "return_range": (0, 1), "baseline": "rest"}
    with gp.Study.create(tmp_path / "study.db", states=states, rng=0, **design) as study:
        for trial in study.ask(20):
            study.tell(trial.id, [state, state], ["rest"], [trial.id % 2])
        actions = {name: policy(state, 0) for name, (policy, _) in study.get_stage().arms.items()}
    assert actions.pop("rest") == "rest" and set(actions.values()) == {"drug"}
