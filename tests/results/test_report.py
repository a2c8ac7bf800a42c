"""The HTML report of each kind of result."""

import re
import shutil

import pytest

import goodpolicy as gp

from support import REPOSITORY_ROOT

STORED = REPOSITORY_ROOT / "tests/stored"
MARKUP = "<script>alert($x$)</script>"


def read_report(result, directory):
    result.write_report(directory / "report.html")
    return (directory / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("1/check", "Verdict: undecided"),
        ("1/lake-choose", "<th>Policy</th>"),
        ("1/clinic-none", "Each state holds everything"),
        ("1/lake-found", "The action in each state at each step"),
        ("2/dose-found", "A neural network"),
        ("3/tree-found", "<pre>if "),
        ("3/simulation", "lost / load at most 0.3: the estimate"),
    ],
)
def test_report_of_saved_result_is_self_contained(name, expected, tmp_path):
    page = read_report(gp.load(STORED / f"{name}.json"), tmp_path)
    assert expected in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_report_of_trivial_verdict_rests_on_bounds(tmp_path):
    assert "The declared bounds hold" in read_report(gp.find("single-chain", threshold=99), tmp_path)


def test_report_identifies_what_was_certified(tmp_path):
    result = gp.check("single-chain", lambda state: 1, baseline=lambda state: 0, threshold=0, rng=0)
    page = read_report(result, tmp_path)
    policy, baseline, environment, versions = result.provenance
    assert all(text in page for text in (policy.digest, baseline.digest, environment.digest, versions["numpy"]))


def test_report_of_study_escapes_names_and_accounts_for_trials(tmp_path):
    arguments = {"states": [MARKUP], "actions": ["a"], "horizon": 1, "threshold": 0, "return_range": (0, 1)}
    with gp.Study.create(tmp_path / "study.db", baseline=MARKUP, **arguments) as study:
        study.ask(4)
        study.abandon(1, reason=MARKUP)
        study.abandon(2)
        study.amend(2, [MARKUP] * 2, ["a"], [1], reason=MARKUP)
        study.result().save(tmp_path / "result.json")
    page = read_report(gp.load(tmp_path / "result.json"), tmp_path)
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert re.findall(r">(\d+)<", page.partition("<td>all</td>")[2])[:5] == ["4", "1", "0", "1", "2"]


def test_report_command_reads_study_and_replaces_only_reports(cli, tmp_path):
    shutil.copy(STORED / "1/clinic.db", tmp_path)
    original = (tmp_path / "clinic.db").read_bytes()
    assert [cli("report", "clinic.db", "report.html").exit_code for _ in range(2)] == [0, 0]
    assert "not recorded" in (tmp_path / "report.html").read_text("utf-8")
    assert cli("report", STORED / "1/found.json", "clinic.db").exit_code == 2
    assert (tmp_path / "clinic.db").read_bytes() == original


def test_report_states_design_and_refuses_other_file_type(tmp_path):
    design = {"states": {"age": (18, 85), "sex": ["f", "m"], "relapses": range(4)}, "policies": gp.DecisionTree(4)}
    with gp.Study.create(
        tmp_path / "study.db", actions=2, horizon=1, threshold=0.5, return_range=(0, 1), **design
    ) as study:
        study.write_report(tmp_path / "report.html")
        with pytest.raises(gp.InputError, match="A report is HTML"):
            study.write_report(tmp_path / "report.pdf")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "age: 18 to 85; relapses: 0 to 3; sex: f, m" in page and "at most 4 leaves" in page
