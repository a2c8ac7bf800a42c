"""No acknowledged result is lost to kills, full disks or concurrent processes, and no invalid file is changed."""

import multiprocessing
import os
import resource
import signal
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

import goodpolicy as gp
from goodpolicy.rollouts.runners import ModelRunner

from problems import load_toy_text_model
from support import UNIT_RETURN_RANGE, BernoulliBandit

UNDECIDABLE = {"states": 1, "actions": 2, "horizon": 1, "threshold": 0.5, "delta": 1e-200, "reward_range": (0, 1)}
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    with gp.Study.create(tmp_path / "study.db", markov=True, **UNDECIDABLE) as study:
        for _ in range(3):  # Loads the kernels before any fork.
            run_trial(study)
    return tmp_path / "study.db"


def run_trial(study):
    trial = study.ask()
    study.tell(trial.id, [0, 0], [trial.policy(0, 0)], [trial.id % 2])
    return trial.id


def run_trials(path, pipe, trial_count):
    with gp.Study.open(path) as study:
        for _ in range(trial_count):
            pipe.send(run_trial(study))


def execute_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return [row[0] for row in connection.execute(sql)]


def read_told_ids(path):
    assert execute_sql(path, "PRAGMA integrity_check") == ["ok"]
    return execute_sql(path, "SELECT trial FROM events WHERE kind = 'followed'")


def read_result(path):
    with gp.Study.open(path) as study:
        return study.result()


@pytest.mark.slow
def test_sigkill_loses_no_acknowledged_tell(path):
    rng = np.random.default_rng(0)
    acknowledged_ids = set()
    reader, writer = FORK.Pipe(duplex=False)
    for _ in range(200):
        worker = FORK.Process(target=run_trials, args=(path, writer, 10**6))
        worker.start()
        assert reader.poll(60)
        time.sleep(rng.uniform(0, 0.01))
        worker.kill()
        worker.join()
        while reader.poll():
            acknowledged_ids.add(reader.recv())
    assert read_result(path).episodes == len(read_told_ids(path))
    assert len(acknowledged_ids) >= 200
    assert acknowledged_ids <= set(read_told_ids(path))


@pytest.mark.slow
def test_concurrent_processes_neither_lose_nor_duplicate_trials(path):
    pipes = [FORK.Pipe(duplex=False) for _ in range(4)]
    workers = [FORK.Process(target=run_trials, args=(path, writer, 40)) for _, writer in pipes]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert sorted(reader.recv() for reader, _ in pipes for _ in range(40)) == list(range(4, 164))
    assert sorted(read_told_ids(path)) == list(range(1, 164))


def run_until_file_size_limit(path, pipe):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, hard_limit))
    study = gp.Study.open(path)
    told_count = 3
    try:
        while True:
            run_trial(study)
            told_count += 1
    except gp.StorageError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
        run_trial(study)
        pipe.send((str(error), told_count + 1))


def test_full_disk_raises_storage_error_and_keeps_file_intact(path):
    reader, writer = FORK.Pipe(duplex=False)
    FORK.Process(target=run_until_file_size_limit, args=(path, writer), daemon=True).start()
    assert reader.poll(60)
    message, told_count = reader.recv()
    assert "disk space" in message
    assert len(read_told_ids(path)) == told_count == read_result(path).episodes


class CrashingEnv(BernoulliBandit):
    def step(self, action):
        if self.episode_count == 12:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


@pytest.mark.slow
def test_find_continues_from_storage_after_crash(tmp_path):
    path = tmp_path / "run.db"
    arguments = {"threshold": 0.7, "horizon": 1, "storage": path, "rng": 0, **UNIT_RETURN_RANGE}
    process = FORK.Process(target=gp.find, args=(CrashingEnv(),), kwargs=arguments)
    process.start()
    process.join()
    assert len(read_told_ids(path)) == 11
    env = BernoulliBandit()
    result = gp.find(env, **arguments)
    assert (result.verdict, result.episodes) == ("found", 11 + env.episode_count)
    assert gp.find(env, **arguments).episodes == read_result(path).episodes == 11 + env.episode_count
    with pytest.raises(gp.InputError, match=r"threshold=0\.7, not 0\.6"):
        gp.find(env, **arguments | {"threshold": 0.6})


def test_find_rejects_storage_with_open_external_trials(path):
    with gp.Study.open(path) as study:
        study.ask()
    with pytest.raises(gp.InputError, match="run elsewhere"):
        gp.find(BernoulliBandit(), storage=path, threshold=0.5, delta=1e-200, horizon=1, reward_range=(0, 1))


@pytest.mark.parametrize(
    "sql",
    ["DELETE FROM cache", "UPDATE cache SET json = '{}'", "UPDATE cache SET json = 'x'"],
    ids=["deleted", "empty_object", "invalid_json"],
)
def test_result_does_not_depend_on_cache(sql, path):
    with gp.Study.open(path) as study:
        for _ in range(150):
            run_trial(study)
    expected = read_result(path)
    assert execute_sql(path, "SELECT count(*) FROM cache") == [1]
    execute_sql(path, sql)
    assert read_result(path).history[-1] == pytest.approx(expected.history[-1])


CORRUPTIONS = {
    "settings_json": "UPDATE settings SET json = 'x'",
    "settings_key": "UPDATE settings SET json = json_remove(json, '$.actions')",
    "policy": "UPDATE policies SET json = '{}'",
    "episode_json": "UPDATE events SET json = '[' WHERE json IS NOT NULL",
    "action": "UPDATE events SET json = json_set(json, '$.actions[0]', 1000000000) WHERE json IS NOT NULL",
    "negative_state": "UPDATE events SET json = json_set(json, '$.states[0]', -1) WHERE json IS NOT NULL",
    "missing_state": "UPDATE events SET json = json_remove(json, '$.states[0]') WHERE json IS NOT NULL",
}


@pytest.mark.parametrize("sql", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_damaged_study_is_rejected_unchanged(sql, path):
    execute_sql(path, sql)
    original = path.read_bytes()
    with pytest.raises(gp.InputError, match=r"damaged in .* Restore it"), gp.Study.open(path) as study:
        study.ask()
    assert path.read_bytes() == original


@pytest.mark.parametrize("kind", ["later_version", "other_database", "text", "empty"])
def test_unsupported_file_is_rejected_unchanged(kind, path):
    if kind == "later_version":
        execute_sql(path, "PRAGMA user_version = 99")
    else:
        path.write_text("plain text\n" * 50 if kind == "text" else "")
        if kind == "other_database":
            execute_sql(path, "CREATE TABLE settings (json)")
    original = path.read_bytes()
    with pytest.raises(gp.InputError, match="newer" if kind == "later_version" else "not a goodpolicy study"):
        gp.Study.open(path)
    with pytest.raises(gp.InputError, match="never overwritten"):
        gp.Study.create(path, **UNDECIDABLE)
    assert path.read_bytes() == original


def test_result_save_never_overwrites_study(path):
    with pytest.raises(gp.InputError, match="never overwritten"):
        read_result(path).save(path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_handles_with_separate_plans_share_study(seed, tmp_path):
    """Plans on FrozenLake last many trials, so one handle's candidate is often replaced by another's."""
    model = load_toy_text_model("FrozenLake-v1")
    rng = np.random.default_rng(seed)
    path = tmp_path / "lake.db"
    arguments = {"horizon": 100, "threshold": 0.6, "reward_range": (0, 1), "return_range": (0, 1), "rng": seed}
    gp.Study.create(path, states=range(16), actions=range(4), **arguments).close()
    handles = [gp.Study.open(path) for _ in range(3)]
    runner = ModelRunner(model)
    while handles[0].verdict == "undecided":
        for trial in [handles[rng.integers(3)].ask() for _ in range(6)]:
            episode = runner(trial.policy, 1000 * seed + trial.id)
            handle = handles[rng.integers(3)]
            handle.tell(trial.id, episode.states, episode.actions, episode.rewards, episode.terminated)
    assert model.value(handles[0].result().policy.table) >= 0.6
    for handle in handles:
        handle.close()
