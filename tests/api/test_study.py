"""`Study`: asking and telling, logs, and the export."""

import csv
import dataclasses
import sqlite3
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pytest

import goodpolicy as gp
from goodpolicy.search.config import SCHEDULER

from reference.certificate import compute_refutation_bound, find_certified_policy
from support import REPOSITORY_ROOT, UNIT_RETURN_RANGE, compute_max_failure_count
from treatment import STATES, simulate_subject

ACTIONS = {"mild": ["wait", "low dose", "high dose"], "severe": ["low dose", "high dose"]}
COMMON = {"reward_range": (0, 1), "markov": True, "rng": 0}
TREATMENT = {"states": STATES, "actions": ACTIONS, "horizon": 3, **COMMON, **UNIT_RETURN_RANGE}
BANDIT = {"states": ["s"], "actions": ["a", "b"], "horizon": 1, "threshold": 0.5, **COMMON}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def tell_simulated_subject(study, trial):
    steps = simulate_subject(trial.policy, np.random.default_rng([0, trial.id]))
    _, states, actions, rewards, next_states, terminated = zip(*steps, strict=True)
    return study.tell(trial.id, [*states, next_states[-1]], actions, rewards, terminated[-1])


def tell_reward(study, trial, reward):
    return study.tell(trial.id, ["s", "s"], [trial.policy("s", 0)], [reward])


def export_tables(study, output_directory):
    """Return the exported sheets by name, and the settings sheet as a dictionary."""
    study.export(output_directory / "out.xlsx")
    tables = pd.read_excel(output_directory / "out.xlsx", sheet_name=None, engine="openpyxl")
    return tables, dict(tables["settings"].to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "expected"), [(0.6, "found"), (0.99, "none")])
def test_study_reopened_between_trials_reaches_and_keeps_verdict(threshold, expected, path):
    gp.Study.create(path, threshold=threshold, **TREATMENT).close()
    while True:
        with gp.Study.open(path) as study:
            if study.verdict != "undecided":
                break
            trials = study.ask(1 if expected == "found" else 40)
        with gp.Study.open(path) as study:
            for trial in trials:
                assert tell_simulated_subject(study, trial) == "followed"
    with gp.Study.open(path) as study:
        result = study.result()
        with pytest.raises(gp.InputError, match="has its verdict"):
            study.ask()
    assert (result.verdict, result.history[-1].episodes) == (expected, trials[-1].id)
    assert expected == "none" or gp.MDP.load(REPOSITORY_ROOT / "examples/model.csv").value(result.policy) >= threshold
    assert [entry.name for entry in path.parent.iterdir()] == ["study.db"]


@pytest.mark.slow
def test_export_reproduces_certificate_after_scheduler_change(path, tmp_path, monkeypatch):
    study = gp.Study.create(path, threshold=0.7, staged=False, **TREATMENT)
    rng = np.random.default_rng(0)
    pending = study.ask(6)
    while study.verdict == "undecided":
        if pending[-1].id == 150:  # Simulates a later release, with no cache and other constants.
            study.close()
            with closing(sqlite3.connect(path)) as connection, connection:
                assert connection.execute("DELETE FROM cache").rowcount
            config = dataclasses.replace(SCHEDULER, stake_fraction=0.3, switch_cost_ratio=1.0)
            monkeypatch.setattr("goodpolicy.search.learner_scheduler.SCHEDULER", config)
            monkeypatch.setattr("goodpolicy.search.candidates.SCHEDULER", config)
            study = gp.Study.open(path)
        pending.append(study.ask())
        trial = pending.pop(rng.integers(6))
        if trial.id % 9 == 0:
            study.abandon(trial.id)
        else:
            tell_simulated_subject(study, trial)
    assert pending[-1].id > 150
    tables, settings = export_tables(study, tmp_path)
    trials = tables["trials"]
    policy_id = find_certified_policy(trials, settings)
    policy_rows = tables["policies"].query(f"policy == {policy_id}").drop(columns="policy")
    brief_rows = {state: actions for state, *actions in tables["policy"].to_numpy().tolist()}
    assert policy_rows["state"].tolist() == ["mild", "severe", "well"]
    for state, *actions in policy_rows.to_numpy().tolist():
        assert actions == brief_rows[state if state in brief_rows else "(any other)"]
    assert policy_rows.iloc[1].tolist() == ["severe", *(study.result().policy("severe", step) for step in range(3))]
    without_last_result = trials.assign(told_at=trials["told_at"].mask(trials["told_at"] == trials["told_at"].max()))
    assert find_certified_policy(without_last_result, settings) is None


def test_export_reproduces_refutation(path, tmp_path):
    study = gp.Study.create(path, **BANDIT)
    rng = np.random.default_rng(0)
    while study.verdict == "undecided":
        tell_reward(study, study.ask(), float(rng.random() < 0.2))
    tables, settings = export_tables(study, tmp_path)
    expected = compute_refutation_bound(tables["trials"], settings, ["s"], ["a", "b"])
    assert settings["optimum_bound"] == pytest.approx(expected, abs=1e-5)
    assert settings["optimum_bound"] < 0.5


@pytest.mark.slow
def test_study_keeps_error_rate_when_failures_are_told_last(tmp_path):
    found_count = 0
    for seed in range(15):
        study = gp.Study.create(tmp_path / f"{seed}.db", delta=0.2, **BANDIT)
        rng = np.random.default_rng(seed)
        pending = []
        for _ in range(50):
            if study.verdict == "undecided":
                pending += [(float(rng.random() < 0.4), -trial.id, trial) for trial in study.ask(16 - len(pending))]
                pending.sort()
                reward, _, trial = pending.pop()
                tell_reward(study, trial, reward)
        found_count += study.verdict == "found"
    assert found_count <= compute_max_failure_count(15, 0.2) / 2


@pytest.mark.parametrize(("staged", "exploration_count"), [(False, 3), (True, 10)])
def test_open_trial_delays_verdict_until_told(staged, exploration_count, path):
    study = gp.Study.create(path, staged=staged, **BANDIT)
    for _ in range(exploration_count):
        tell_reward(study, study.ask(), 1)
    delayed, *others = study.ask(8)
    for trial in others:
        tell_reward(study, trial, 1)
    assert (study.verdict, study.holding_up()) == ("undecided", {"found": [delayed.id], "none": [delayed.id]})
    tell_reward(study, delayed, 1)
    assert study.verdict == "found"


def test_overridden_and_abandoned_trials_support_neither_verdict(path):
    study = gp.Study.create(path, **BANDIT)
    for _ in range(120):
        trial = study.ask()
        if trial.id % 3 == 0:
            study.abandon(trial.id)
        else:
            other_action = "a" if trial.policy("s", 0) == "b" else "b"
            assert study.tell(trial.id, ["s", "s"], [other_action], [float(trial.id < 40)]) == "overridden"
    assert (study.verdict, study.result().optimum_bound) == ("undecided", 1)


@pytest.mark.parametrize(
    ("end_trial", "message"),
    [
        pytest.param(lambda study, told, lost: tell_reward(study, told, 0), "different episode", id="other_episode"),
        pytest.param(lambda study, told, lost: study.abandon(told.id), "already told", id="abandon_told"),
        pytest.param(lambda study, told, lost: tell_reward(study, lost, 1), "abandoned", id="tell_abandoned"),
        pytest.param(lambda study, told, lost: study.tell(9, ["s", "s"], ["a"], [1]), "no trial 9", id="unknown_trial"),
    ],
)
def test_trial_end_is_idempotent_and_final(end_trial, message, path):
    study = gp.Study.create(path, **BANDIT)
    told, lost = study.ask(2)
    tell_reward(study, told, 1)
    study.abandon(lost.id)
    original = path.read_bytes()
    assert tell_reward(study, told, 1) == "repeated"
    study.abandon(lost.id)
    with pytest.raises(gp.InputError, match=message):
        end_trial(study, told, lost)
    study.close()  # Moves anything in the write-ahead log to the main file.
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        pytest.param((["mild"], ["wait"], [0]), "one more state", id="missing_state"),
        pytest.param((["mild", "mild"], ["wait"], [0]), "1 of 3 steps", id="incomplete"),
        pytest.param((["mild"] * 5, ["wait"] * 4, [0] * 4), "horizon", id="too_long"),
        pytest.param((["ill", "well"], ["wait"], [1], True), "'ill' is not one of", id="unknown_state"),
        pytest.param((["severe", "well"], ["wait"], [1], True), "not allowed", id="forbidden_action"),
        pytest.param((["mild", "well"], ["wait"], [2], True), "outside reward_range", id="reward_outside_range"),
        pytest.param((["mild", "well"], ["wait"], [float("nan")], True), "NaN", id="reward_nan"),
    ],
)
def test_tell_rejects_invalid_episode_and_leaves_trial_open(episode, message, path):
    study = gp.Study.create(path, threshold=0.6, **TREATMENT)
    with pytest.raises(gp.InputError, match=message):
        study.tell(study.ask().id, *episode)
    assert [trial.id for trial in study.open_trials()] == [1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        pytest.param("2,0,s,c,1", "column action", id="unknown_action"),
        pytest.param("2,0,s,a,7", "column reward", id="reward_outside_range"),
        pytest.param("2,0,s,,1", "column action", id="missing_action"),
        pytest.param("1,0,s,a,1", "column step", id="duplicate_step"),
        pytest.param("5,0,s,a,1", "There is no trial 5", id="unknown_trial"),
    ],
)
def test_tell_file_with_invalid_row_changes_nothing(row, cause, path, tmp_path):
    study = gp.Study.create(path, **BANDIT)
    study.ask(2)
    episodes_path = tmp_path / "episodes.csv"
    episodes_path.write_text(f"trial,step,state,action,reward\n1,0,s,a,1\n{row}\n")
    original = path.read_bytes()
    with pytest.raises(gp.InputError, match=f"row 3[,:] {cause}"):
        study.tell_file(episodes_path)
    assert len(study.open_trials()) == 2
    study.close()
    assert path.read_bytes() == original


def test_add_logs_is_idempotent_and_adds_no_evidence(path):
    study = gp.Study.create(path, threshold=0.6, **TREATMENT)
    assert [study.add_logs(REPOSITORY_ROOT / "examples/logs.csv") for _ in range(2)] == [20, 0]
    result = study.result()
    assert (result.episodes, result.policy_bound, result.optimum_bound) == (0, 0, 1)
    assert result.estimate > 0.3


def test_export_keeps_names_as_text_and_can_be_told_again(path, tmp_path):
    names = ["=high", "007", "1e5", "-x", "'quoted", "été"]
    study = gp.Study.create(path, **BANDIT | {"states": names, "actions": names})
    for trial, state in zip(study.ask(6), names, strict=True):
        study.tell(trial.id, [state, state], [trial.policy(state, 0)], [0.1 + 0.2])
    study.export(tmp_path / "out.xlsx")
    cells = [cell for sheet in openpyxl.load_workbook(tmp_path / "out.xlsx") for row in sheet.rows for cell in row]
    assert set(names) <= {cell.value for cell in cells if cell.data_type == "s"}
    assert all(cell.data_type != "f" for cell in cells)
    study.export(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["state"] for row in csv.DictReader(file)] == ["'=high", "'007", "'1e5", "'-x", "''quoted", "été"]
    assert study.tell_file(tmp_path / "out.csv") == {"repeated": 6}
    assert study.tell_file(tmp_path / "out.xlsx") == {"repeated": 6}


def test_threshold_outside_return_range_is_decided_at_creation(path):
    assert gp.Study.create(path, **BANDIT | {"threshold": 2, "markov": False}).result().verdict == "none"
