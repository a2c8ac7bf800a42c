"""The estimates of a study, and its outcomes by protocol and by arm."""

import base64
import re

import numpy as np
import pandas as pd
import pytest

import goodpolicy as gp

DESIGN = {"states": ["s"], "actions": ["a", "b"], "horizon": 1, "return_range": (0, 1), "threshold": 0, "rng": 0}


def create_study(directory, **arguments):
    """The logs make the action b the candidate of the first stage."""
    best_action = "a" if arguments.get("minimize") else "b"
    logs = [(["s", "s"], [action], [action == best_action], True, {"dose": [0]}) for action in "ab" * 20]
    return gp.Study.create(directory / "study.db", **DESIGN | {"baseline": {"s": "a"}, "logs": logs} | arguments)


def tabulate_trials(trials):
    rows = [(trial.id, "s", trial.policy("s", 0), trial.is_control) for trial in trials]
    return pd.DataFrame(rows, columns=["trial", "state", "action", "is_control"])


def format_result(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("minimize", [False, True])
def test_estimates_use_trials_told_after_certificate(minimize, tmp_path):
    targets = [gp.Mean("dose", at_most=0.9, bounds=(0, 1))]
    with create_study(tmp_path, targets=targets, minimize=minimize) as study:
        rows = tabulate_trials(study.ask(80))
        is_late = rows["trial"] > 60
        rows["reward"] = ((rows["is_control"] == is_late) != minimize).astype(int)
        study.tell_file(rows.assign(dose=is_late.astype(int)))
        result = study.result()
    candidate_mean, control_mean = rows.groupby("is_control")["reward"].mean()
    gain = abs(candidate_mean - control_mean)
    assert result.verdict == "found"
    assert [result.estimate, *(each.estimate for each in result.targets)] == pytest.approx(
        [gain, gain, is_late[~rows["is_control"]].mean()]
    )
    assert all(-1 <= estimate <= 1 for _, estimate in result.targets[0].history)
    assert "worst case" not in str(result)
    assert "if each subject was enrolled once" in format_result(result)


def test_missing_outcomes_give_worst_case_beside_estimate(tmp_path):
    with create_study(tmp_path, targets=[gp.Mean("dose", at_most=0.9, bounds=(0, 2))]) as study:
        rows = tabulate_trials(study.ask(20)).assign(reward=0.75, dose=0.5)
        treated, controls = (group.copy() for _, group in rows.groupby("is_control"))
        study.abandon(treated["trial"].iloc[0])
        treated.loc[treated.index[1], "action"] = "a"
        study.tell_file(pd.concat([treated[1:], controls[1:].assign(reward=0.5)]))
        result = study.result()
    gain = np.mean([0, 0, *[0.75] * (len(treated) - 2)]) - np.mean([1, *[0.5] * (len(controls) - 1)])
    dose = np.mean([2, 2, *[0.5] * (len(treated) - 2)])
    text = format_result(result)
    assert f"at least 0 0.25 {gain:.4g} " in text
    assert f"at most 0.9 0.5 {dose:.4g} " in text
    assert f"{len(treated) - 2} of the candidate and {len(controls) - 1} of its controls" in text
    assert "omits 1 overridden, 1 lost, 1 open" in text


def test_study_without_baseline_has_estimate_and_worst_case(tmp_path):
    with create_study(tmp_path, baseline=None, threshold=0.5) as study:
        rows = tabulate_trials(study.ask(40))[:-1]
        study.tell_file(rows.assign(reward=np.where(rows["trial"] <= 30, 1, 0)))
        result = study.result()
    assert (result.verdict, result.estimate) == ("found", pytest.approx(30 / 39))
    assert "the estimate is 0.75." in format_result(result)


def test_estimate_of_paired_run_is_mean_gain_of_its_pairs(tmp_path):
    path = tmp_path / "run.db"
    expected = gp.find("single-chain", baseline=lambda state: 0, threshold=0, storage=path, rng=0)
    with gp.Study.open(path) as study:
        result = study.result()
    assert [result.estimate, result.targets[0].estimate] == pytest.approx([expected.targets[0].estimate] * 2)


def test_futile_study_shows_harmful_protocol_and_advises_stopping(tmp_path):
    with create_study(tmp_path, baseline="usual care", logs=None) as study:
        for count in 20, 200:
            trials = study.ask(count)
            rewards = [(0.8 if count > 20 else 0.9) if trial.is_control else 0.25 for trial in trials]
            actions = [trial.policy("s", 0) if trial.policy else "a" for trial in trials]
            rows = {"trial": [trial.id for trial in trials], "state": "s", "action": actions, "reward": rewards}
            study.tell_file(pd.DataFrame(rows))
        result = study.result()
    count = sum(trial.protocol == "protocol 1" for trial in trials)
    assert result.estimate == pytest.approx(0.25 - 0.8)
    assert f"protocol 1 (candidate) {count} {count} 0 0 0 0.25 0.8" in format_result(result)
    assert "stopping for futility" in result.advice


def test_report_separates_evidence_from_exploration(tmp_path):
    with create_study(tmp_path, logs=None) as study:
        study.ask(5)
        study.add_logs([(["s", "s"], [action], [action == "b"]) for action in "ab" * 20])
        study.ask(15)
        study.tell_file(tabulate_trials(study.open_trials()).assign(reward=0))
        rows = tabulate_trials(study.ask(10))
        study.tell_file(rows.assign(reward=1 - rows["is_control"]))
        study.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    control_count = rows["is_control"].sum()
    assert re.findall(r"<td>baseline</td><td>(\d+)<", page) == [str(control_count), str(20 + control_count)]
    assert "The other 20 explored" in page
    images = [base64.b64decode(text) for text in re.findall(r'base64,([^"]*)', page)]
    assert [b"subjects in both arms" in image for image in images] == [True, True]
