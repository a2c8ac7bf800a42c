import shutil
import sqlite3
from contextlib import closing

import pytest

import goodpolicy as gp
from goodpolicy.storage import database, event_store

SETTINGS = {"states": 1, "actions": 2, "horizon": 1, "threshold": 0.5, "delta": 1e-200, "reward_range": (0, 1)}


def run_trials(study, trial_count):
    for _ in range(trial_count):
        trial = study.ask()
        study.tell(trial.id, [0, 0], [trial.policy(0, 0)], [trial.id % 2])


def test_open_reader_does_not_block_ask(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WRITE_LOCK_TIMEOUT_MS", 0)
    with gp.Study.create(tmp_path / "study.db", **SETTINGS) as study, closing(sqlite3.connect(study.path)) as reader:
        run_trials(study, 3)
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchone()
        run_trials(study, 2)
        assert study.result().episodes == 5


def test_copy_of_open_study_is_complete(tmp_path):
    with gp.Study.create(tmp_path / "study.db", **SETTINGS) as study:
        run_trials(study, 3)
        shutil.copy(study.path, tmp_path / "copy.db")
    with gp.Study.open(tmp_path / "copy.db") as copy:
        assert copy.result().episodes == 3


def test_failed_create_leaves_nothing(tmp_path, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(event_store, "_insert_logs", fail)
        with pytest.raises(gp.StorageError):
            gp.Study.create(tmp_path / "study.db", **SETTINGS)
    with pytest.raises(gp.InputError, match="can be stored"):
        gp.Study.create(tmp_path / "study.db", **SETTINGS | {"states": [frozenset()]})
    assert not list(tmp_path.iterdir())
    gp.Study.create(tmp_path / "study.db", **SETTINGS).close()


def test_create_ignores_log_of_deleted_study(tmp_path):
    path = tmp_path / "study.db"
    with gp.Study.create(path, **SETTINGS) as study, closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchone()
        run_trials(study, 3)
        stale_log = (tmp_path / "study.db-wal").read_bytes()
    path.unlink()
    (tmp_path / "study.db-wal").write_bytes(stale_log)
    with gp.Study.create(path, **SETTINGS) as study:
        assert study.result().episodes == 0


@pytest.mark.parametrize("trial_count", [3, 140], ids=["replayed", "cached"])
@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM events WHERE id = 2",  # Event 1 is the first stage.
        "UPDATE events SET trial = 9999 WHERE id = 4",
        "UPDATE events SET kind = 'unknown' WHERE id = 3",
        "UPDATE events SET policy = 9999 WHERE id = 2",
        "UPDATE events SET json = json_set(json, '$.rewards[0]', 7) WHERE id = 3",
        "UPDATE settings SET json = json_set(json, '$.threshold', 0.1)",
        "UPDATE policies SET digest = 'x' || digest",
    ],
)
def test_damaged_study_raises_input_error(damage, trial_count, tmp_path):
    with gp.Study.create(path := tmp_path / "study.db", **SETTINGS) as study:
        run_trials(study, trial_count)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(damage)
    with pytest.raises(gp.InputError, match="damaged"), gp.Study.open(path) as study:
        study.export(tmp_path / "export.csv")
