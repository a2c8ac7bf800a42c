"""Subjects' ids, own columns and unfinished visits: what a study refuses, keeps and exports."""

import io
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import goodpolicy as gp

DESIGN = {"states": {"urate": (4, 14)}, "actions": ["a", "b"], "horizon": 2, "return_range": (0, 1), "threshold": 0}
HEADER = "trial,Subject ID,step,urate,action,reward,terminated,note"


def create_study(directory, **arguments):
    return gp.Study.create(directory / "study.db", baseline="usual care", rng=0, **DESIGN | arguments)


@pytest.fixture
def study(tmp_path):
    with create_study(tmp_path) as study:
        study.ask(subjects=[{"Subject ID": "S1", "urate": 8}, {"Subject ID": "007", "urate": 9}])
        yield study


def parse_rows(*rows, header=HEADER):
    return pd.read_csv(io.StringIO("\n".join([header, *rows])), dtype=str, keep_default_na=False)


def export_rows(study, columns, table="csv"):
    study.export(study.path.with_name("out.csv"))
    path = study.path.with_name("out.csv" if table == "csv" else f"out.{table}.csv")
    return pd.read_csv(path, dtype=str, keep_default_na=False)[columns.split(",")].agg(",".join, axis=1).tolist()


@pytest.mark.parametrize(
    ("subjects", "message"),
    [
        pytest.param([{"Subject ID": "S1", "date": "later"}], "open trial 1 already", id="other_columns"),
        pytest.param([{"patient": " s1"}], "open trial 1 already", id="other_spelling"),
        pytest.param([{"subject_id": 7.0}], "ended trial 2 already", id="dropout_as_number"),
        pytest.param([{"subject": "S3"}, {"subject": "S3"}], "row 2.*also in row 1", id="duplicate_rows"),
        pytest.param([{"subject": "S3"}, {"subject": None}], "row 2.*id is empty", id="blank_id"),
        pytest.param([{"site": "north"}], "these have none", id="no_id_column"),
    ],
)
def test_ask_enrols_each_id_once(subjects, message, study):
    study.abandon(2)
    with pytest.raises(gp.InputError, match=message):
        study.ask(subjects=[{"urate": 8.5} | subject for subject in subjects])
    assert [trial.id for trial in study.ask(subjects=[{"urate": 8, "subject": "S3", "id": "S1"}])] == [3]


def test_declared_subject_id_is_required_and_takes_precedence(tmp_path):
    with create_study(tmp_path, subject_id="Fall-Nr") as study:
        study.ask(subjects=[{"urate": 8, "id": 1, "Fall-Nr": name} for name in "AB"])
        for arguments, message in (
            ({"subjects": [{"urate": 9, "fall-nr": "B"}]}, "trial 2 already"),
            ({"subjects": [{"urate": 9, "id": 2}]}, "no column 'Fall-Nr'"),
            ({"n": 1}, "in place of a count"),
        ):
            with pytest.raises(gp.InputError, match=message):
                study.ask(**arguments)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        pytest.param(["1,7,0,8,a,1,1,"], "who is in trial 2", id="swapped_id"),
        pytest.param(["1,S1,0,8,a,0,,", "1,S9,1,8,a,1,,"], "not to 'S9'", id="id_in_later_row"),
        pytest.param(["1,S1,0,13,a,1,1,"], "enrolled with urate 8.0, but its first step has 13", id="first_state"),
        pytest.param(["1,S1,0,13,a,,,"], "enrolled with urate 8", id="first_state_of_open_trial"),
    ],
)
def test_tell_rejects_other_subject(rows, message, study):
    with pytest.raises(gp.InputError, match=message):
        study.tell_file(parse_rows(*rows))
    assert export_rows(study, "status,Subject ID,urate")[0] == "open,S1,8.0"


def test_amend_corrects_enrolment_and_keeps_it(study):
    with pytest.raises(gp.InputError, match="enrolled with urate"):
        study.tell(1, [{"urate": 13}] * 2, ["a"], [1], True)
    with pytest.raises(gp.InputError, match="who is in trial 2"):
        study.amend_file(parse_rows("1,007,0,8,a,1,1,"), reason="Typing error")
    corrected = parse_rows("1,S9,0,13,a,1,1,")
    assert study.amend_file(corrected, reason="Typing error") == {"followed": 1}
    assert study.tell_file(corrected) == {"repeated": 1}
    assert export_rows(study, "Subject ID,urate,end_reason")[0] == "S9,13.0,Typing error"
    assert export_rows(study, "Subject ID,urate", "subjects")[0] == "S1,8.0"
    with pytest.raises(gp.InputError, match="trial 1 already"):
        study.ask(subjects=[{"subject": "S9", "urate": 8}])


def test_export_keeps_visits_of_dropout_and_notes_after_termination(study):
    sheet = parse_rows("1,S1,0,8,a,0,,SAE", "1,S1,1,7.5,,,,withdrew", "2,007,0,9,b,1,1,", "2,007,1,,,,,follow-up")
    assert study.tell_file(sheet) == {"open": 1, "followed": 1}
    study.abandon(1, reason="withdrew consent")
    assert study.tell_file(sheet) == {"abandoned": 1, "repeated": 1}
    assert export_rows(study, "status,return,step,urate,action,reward,end_reason,note") == [
        "lost,,0,8.0,a,0.0,withdrew consent,SAE",
        "lost,,1,7.5,,,withdrew consent,withdrew",
        "followed,1.0,0,9.0,b,1.0,,",
        "followed,,1,,,,,follow-up",
    ]
    assert study.tell_file(study.path.with_name("out.csv")) == {"abandoned": 1, "repeated": 1}
    study.abandon(1, reason="moved away")
    assert study.result().settings["study"]["losses"] == [
        {"protocol": "usual care", "reason": "moved away", "count": 1}
    ]


def test_tell_adds_notes_to_told_trial_and_keeps_earlier_ones(study):
    counts = [study.tell_file(parse_rows(f"1,S1,0,8,a,1,1,{note}")) for note in ("", "rash", "rash", "SAE", "")]
    assert [next(iter(each)) for each in counts] == ["followed", "annotated", "repeated", "annotated", "repeated"]
    assert study.tell(1, [{"urate": 8}] * 2, ["a"], [1], True, columns={"site": "Bonn"}) == "annotated"
    assert study.tell_file(parse_rows("1,S1,0,8,,,,")) == {"told earlier": 1}
    with pytest.raises(gp.InputError, match="unfinished here"):
        study.amend_file(parse_rows("1,S1,0,8,a,,1,"), reason="Unknown outcome")
    with gp.Study.open(study.path) as reopened:
        assert export_rows(reopened, "note,site")[0] == "SAE,Bonn"
        assert export_rows(reopened, "trial,column,earlier,later", "replaced") == ["1,note,rash,SAE"]


@pytest.mark.parametrize("pending", ["a,,1,0,0", "a,1,1,,0", "a,1,1,0,"], ids=["reward", "metric", "flag"])
def test_pending_value_leaves_only_its_trial_open(pending, tmp_path):
    targets = [gp.Mean("dose", at_most=1, bounds=(0, 2)), gp.Probability("rash", at_most=0.5)]
    header = "trial,urate,action,reward,terminated,dose,rash"
    with create_study(tmp_path, targets=targets) as study:
        study.ask(2)
        for cells, expected in (pending, {"open": 1, "followed": 1}), ("a,1,1,0,0", {"followed": 1, "repeated": 1}):
            assert study.tell_file(parse_rows(f"1,8,{cells}", "2,9,a,1,1,0,0", header=header)) == expected


def test_notes_added_to_export_are_kept(study):
    study.abandon(1)
    path, *_ = study.export(study.path.with_name("out.csv"))
    assert study.tell_file(pd.read_csv(path).assign(reason=["moved", "ill"])) == {"annotated": 1, "open": 1}
    assert export_rows(study, "status,urate,own reason") == ["lost,8.0,moved", "open,9.0,ill"]


def test_heading_in_other_case_is_same_column(study):
    study.ask(subjects=[{"subject id": "S3", "urate": 8, "Dose (mg)": 1, "Dose (ml)": 2}])
    study.write_worksheet(path := study.path.with_name("visits.csv"))
    assert list(pd.read_csv(path))[:5] == ["trial", "Subject ID", "Dose (mg)", "Dose (ml)", "protocol"]
    study.tell_file(parse_rows("1,S1,0,8,a,1,1,first"))
    study.tell_file(parse_rows("2,7,0,9,a,1,1,second", header=HEADER.title()))
    assert export_rows(study, "Subject ID,note") == ["S1,first", "'007,second", "S3,"]
    assert list(pd.read_csv(path.with_name("out.csv")))[-5:] == [
        "protocol",
        "Subject ID",
        "Dose (mg)",
        "Dose (ml)",
        "note",
    ]


def test_columns_named_like_fixed_ones_get_prefix_and_round_trip(tmp_path):
    with create_study(tmp_path, states={"status": ["ill", "well"], "Policy": (0, 1)}, horizon=1) as study:
        study.ask(subjects=[{"status": "ill", "Policy": 1, "protocol": "IRB-1", "cost": 3, "Bet": "x"}])
        study.write_worksheet(path := tmp_path / "visits.csv")
        assert study.tell_file(pd.read_csv(path).assign(action="a", reward=1)) == {"followed": 1}
        columns = "status,state status,state Policy,protocol,own protocol,own cost,own Bet"
        assert export_rows(study, columns) == ["followed,ill,1.0,usual care,IRB-1,3,x"]
        assert study.tell_file(tmp_path / "out.csv") == {"repeated": 1}
        assert study.tell_file(pd.read_csv(tmp_path / "out.csv").assign(note="late")) == {"annotated": 1}


@pytest.mark.parametrize("trial", [2, 99], ids=["open_trial", "unknown_trial"])
def test_export_rejects_corrupted_trial_number_behind_cache(trial, tmp_path):
    with gp.Study.create(tmp_path / "study.db", **DESIGN | {"states": ["s"], "threshold": 0.5}) as study:
        study.tell(study.ask(2)[0].id, ["s", "s"], ["a"], [1], True)
        study._search.write_cache()
    with closing(sqlite3.connect(study.path)) as connection, connection:
        connection.execute("UPDATE events SET trial = ? WHERE trial = 1 AND policy IS NULL", [trial])
    with gp.Study.open(study.path) as study, pytest.raises(gp.InputError, match="is damaged"):
        study.export(tmp_path / "out.csv")
