import json

import pytest

CREATE_CONTROLLED = "study new s.db --actions rest,drug --horizon 1 --return-range 0 1 --seed 0"


def test_study_commands_create_ask_tell_and_report(cli):
    command = "study new s.db --states 007,b --actions =x,y --allow b:y --horizon 2 --threshold 1 --reward-range 0 1"
    assert [cli(*command.split()).exit_code for _ in range(2)] == [0, 2]
    trials = json.loads(cli("study", "ask", "s.db", "-n", 3, "--json").stdout)["trials"]
    assert trials[0]["policy"]["b"] == ["y", "y"]
    tell = cli("study", "tell", "s.db", "--trial", 2, "--states", "b,B,007", "--actions", "y,y", "--rewards", "1,0.5")
    assert tell.stdout.startswith("Told: 1 followed")
    assert cli("study", "abandon", "s.db", 3).exit_code == 0
    assert cli("study", "show", "s.db").stdout.split()[:3] == ["Trial", "1", "(protocol"]
    status = cli("study", "status", "s.db")
    assert status.exit_code == 4
    assert 'Holding up "none": 1' in status.stdout


def test_printed_policy_omits_states_without_decisions(cli):
    create = "study new s.db --states ill,cured,never --actions x,y --horizon 2 --threshold 0.5 --reward-range 0 1"
    tell = "study tell s.db --trial 1 --states ill,cured --actions x --rewards 1 --terminated"
    for command in f"{create} --no-staged", "study ask s.db", tell:
        cli(*command.split())
    rows = cli("study", "ask", "s.db").stdout.splitlines()[2:-1]
    assert [row.strip().split("  ")[0] for row in rows] == ["ill", "(any other)"]


def test_status_shows_next_stage_before_ask_assigns_it(cli, tmp_path):
    (tmp_path / "logs.csv").write_text(
        "episode,age,sex,action,reward,propensity\n"
        + "".join(f"{i},{20 + i % 60},f,{'xy'[i % 2]},{int((i % 60 > 30) == i % 2)},0.5\n" for i in range(240))
    )
    create = "study new s.db --covariate age=18..85 --covariate sex=f,m --actions x,y --horizon 1 --threshold 0"
    created = cli(
        *create.split(), *["--return-range", "0", "1", "--max-leaves", "2", "--baseline", "care", "--logs", "logs.csv"]
    )
    assert created.stderr.count("Warning: logs.csv: these columns are ignored: propensity.") == 1
    status = cli("study", "status", "s.db").stdout
    assert "Stage 1, not started" in status
    assert "protocol 1, for 50% of subjects:\nif age <= 5" in status
    trials = json.loads(cli("study", "ask", "s.db", "-n", 40, "--json").stdout)["trials"]
    assert {(trial["protocol"], trial["is_control"]) for trial in trials} == {("protocol 1", False), ("care", True)}
    assert all(trial["policy"] in status for trial in trials)


def test_ask_refuses_existing_worksheet_before_starting_trials(cli, tmp_path):
    cli(
        *[
            "study",
            "new",
            "s.db",
            "--states",
            "a",
            "--actions",
            "x",
            "--horizon",
            "1",
            "--threshold",
            "0.5",
            "--reward-range",
            "0",
            "1",
        ]
    )
    assert [cli("study", "ask", "s.db", "--out", "visits.csv").exit_code for _ in range(2)] == [0, 2]
    assert json.loads(cli("study", "status", "s.db", "--json").stdout)["open_trials"] == [1]


@pytest.mark.parametrize(
    ("states", "column", "state"), [("--states ill", "state", "ill"), ("--covariate age=18..85", "age", 40)]
)
def test_baseline_named_as_action_is_prescribed(states, column, state, cli, tmp_path):
    assert cli(*f"{CREATE_CONTROLLED} {states} --threshold 0 --baseline Drug".split()).exit_code == 0
    assert cli("study", "ask", "s.db", "-n", 2).stdout.startswith("Trials 1, 2 (Drug)")
    (tmp_path / "visits.csv").write_text(f"trial,{column},action,reward\n1,{state},drug,1\n2,{state},rest,1\n")
    told = cli("study", "tell", "s.db", "visits.csv").stdout
    assert told.startswith("Told: 1 followed, 1 overridden.") and "Overridden so far: 2\n" in told
    assert "Overridden trial ids: 2\n" in cli("study", "status", "s.db").stdout


def test_function_baseline_is_named_and_next_command_works(cli, tmp_path):
    (tmp_path / "standard_care.py").write_text("def choose_rest(state):\n    return 'rest'\n")
    (tmp_path / "subjects.csv").write_text("subject,state\nA,ill\n")
    create = f"{CREATE_CONTROLLED} --states ill --threshold 0 --baseline"
    assert "write standard_care:choose_rest" in cli(*create.split(), "standard_care.choose_rest").stderr
    hint = cli(*create.split(), "standard_care:choose_rest").stdout.partition("run: goodpolicy ")[2]
    assert "The baseline is the function choose_rest" in cli("study", "ask", "s.db").stderr
    assert "The function choose_rest." in cli(*hint.replace("subjects.xlsx", "subjects.csv").split()).stdout
    assert "The function choose_rest." in cli("study", "status", "s.db").stdout


def test_new_reports_margin_outside_range_and_confidence_as_delta(cli):
    created = cli(*f"{CREATE_CONTROLLED} --states ill --threshold 5 --baseline care --delta 0.95".split())
    assert "it takes no subjects" in created.stdout and "study ask" not in created.stdout
    assert "For 95% confidence, pass 0.05." in created.stderr


def test_amend_prints_each_change_and_selects_trials(cli, tmp_path):
    def write_visits(*rewards):
        rows = (f"{trial},ill,rest,{reward}\n" for trial, reward in enumerate(rewards, 1))
        (tmp_path / "visits.csv").write_text("trial,state,action,reward\n" + "".join(rows))

    write_visits(1, 0, 0)
    create = f"{CREATE_CONTROLLED} --states ill --threshold 0 --baseline care"
    for command in create, "study ask s.db -n 3", "study tell s.db visits.csv", "study abandon s.db 1 --reason left":
        assert cli(*command.split()).exit_code == 0
    write_visits(1, 1, 0.5)
    amend = "study", "amend", "s.db", "visits.csv", "--reason", "typo"
    assert "undo the amendment 'left' of trial 1" in cli(*amend).stderr
    assert cli(*amend, "--trial", 2, "--trial", 3).stdout.splitlines()[1:] == [
        "Trial 2 was followed, return 0. It is now followed, return 1.",
        "Trial 3 was followed, return 0. It is now followed, return 0.5.",
    ]
