"""Kills, a full disk and four writers, for stages, worksheets, amendments, reports and the migration."""

import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from functools import partial

import pytest

import goodpolicy as gp
from goodpolicy.storage.database import Database

from support import REPOSITORY_ROOT

FORK = multiprocessing.get_context("fork")
STATE = {"age": 40}
SUBJECTS = "subjects.csv"
COMMANDS = {
    "ask": f"study ask study.db {SUBJECTS} --out visits.xlsx",
    "tell": "study tell study.db told.csv",  # It ends a stage.
    "amend": "study amend study.db amended.csv --reason typo",
    "abandon": "study abandon study.db 1 --reason typo",
    "show": "study show study.db --out visits.xlsx",
    "report": "report study.db report.html",
    "migrate": "study abandon study.db 143",
}
pytestmark = [pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"), pytest.mark.slow]


@pytest.fixture
def path(cli, tmp_path):
    arguments = {"actions": ["a", "b"], "horizon": 1, "threshold": 0, "return_range": (0, 1), "delta": 1e-200}
    with gp.Study.create(tmp_path / "study.db", states={"age": (0, 99)}, baseline="care", rng=0, **arguments) as study:
        for trial in study.ask(20)[:18]:
            study.tell(trial.id, [STATE] * 2, ["a"], [trial.id % 2])
    (tmp_path / SUBJECTS).write_text("age,id\n30,A\n40,B\n")
    (tmp_path / "told.csv").write_text("trial,age,action,reward\n19,40,a,1\n20,40,b,1\n")
    (tmp_path / "amended.csv").write_text("trial,age,action,reward\n1,40,a,0\n2,40,a,1\n")
    return tmp_path / "study.db"


def read_contents(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        version = connection.execute("PRAGMA user_version").fetchone()
        return version, [row[:8] for row in connection.execute("SELECT * FROM events")]


def run_forked(function):
    process = FORK.Process(target=function)
    process.start()
    process.join()
    return process.exitcode


def prepare_study(name, path):
    """Return a copy of the study on which the command `name` runs."""
    if name == "migrate":
        shutil.copy(REPOSITORY_ROOT / "tests/stored/1/clinic.db", path)
    with gp.Study.open(path) as study:
        study.result()  # Loads the kernels before any fork.
    return shutil.copy(path, path.with_name("original.db"))


@pytest.mark.parametrize("name", ["ask", "tell", "amend", "abandon", "migrate"])
def test_kill_after_any_write_leaves_all_or_nothing(name, path, cli):
    def run_until_write(write_count):
        execute = Database.execute

        def execute_and_count(database, sql, *parameters):
            nonlocal write_count
            cursor = execute(database, sql, *parameters)
            write_count -= sql.startswith(("INSERT", "UPDATE", "DELETE", "ALTER", "PRAGMA user_version ="))
            if not write_count:
                os.kill(os.getpid(), signal.SIGKILL)
            return cursor

        Database.execute = execute_and_count
        os._exit(cli(*COMMANDS[name].split()).exit_code)

    before = read_contents(prepare_study(name, path))
    write_count = 1
    while (exit_code := run_forked(partial(run_until_write, write_count))) == -signal.SIGKILL:
        assert read_contents(path) == before
        write_count += 1
    version, events = read_contents(path)
    assert (exit_code, version, events[: len(before[1])]) == (0, (4,), before[1])
    assert write_count > 2
    assert len(events) > len(before[1])


@pytest.mark.parametrize(
    ("name", "writer"), [("show", "xlsxwriter.Workbook.close"), ("report", "pathlib.Path.replace")]
)
def test_kill_while_writing_output_leaves_no_partial_file(name, writer, path, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writer, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        assert run_forked(lambda: cli(*COMMANDS[name].split())) == -signal.SIGKILL
    output = path.with_name(COMMANDS[name].split()[-1])
    assert not output.exists()
    assert (cli(*COMMANDS[name].split()).exit_code, output.exists()) == (0, True)


@pytest.mark.parametrize("name", COMMANDS)
def test_full_disk_changes_nothing(name, path, cli):
    def run_with_full_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("SELECT * FROM events").fetchall()  # Keeps the shared memory file, so that reading works.
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            result = cli(*COMMANDS[name].split())
        os._exit(result.exit_code if "Error: Cannot" in result.output else 1)

    before = read_contents(prepare_study(name, path))
    assert run_forked(run_with_full_disk) == 2
    assert read_contents(path) == before
    assert cli(*COMMANDS[name].split()).exit_code == 0


def test_four_writers_ask_tell_and_amend_consistently(path):
    def run_trials():
        with gp.Study.open(path) as study:
            for index in range(12):
                (trial,) = study.ask(subjects=[STATE])
                episode = [STATE] * 2, [trial.policy(STATE, 0) if trial.policy else "a"]
                study.tell(trial.id, *episode, [0])
                if index % 3 == 0:
                    assert study.amend(trial.id, *episode, [1], reason="typo") == "amended"
            study.write_worksheet(path.with_name(f"{os.getpid()}.xlsx"))
            study.write_report(path.with_suffix(".html"))

    with gp.Study.open(path) as study:
        study.tell_file("told.csv")
    workers = [FORK.Process(target=run_trials) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    with gp.Study.open(path) as study:
        summary = study.result().settings["study"]
    assert (summary["counts"], len(summary["amendments"]), summary["stage_count"]) == ({"followed": 68}, 16, 3)
    assert path.with_suffix(".html").read_text("utf-8").rstrip().endswith("</html>")
