"""`ExecutorBackend` on threads, processes and a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client, LocalCluster
from gymnasium.vector import SyncVectorEnv

import goodpolicy as gp
from goodpolicy.rollouts.workers import LocalProcessExecutor

from problems import load_toy_text_model
from support import (
    UNIT_RETURN_RANGE,
    BernoulliBandit,
    LongFailureBandit,
    compute_max_failure_count,
    create_constant_policy,
    is_verdict_correct,
    measure_mean_episodes,
)

make_frozen_lake = partial(gym.make, "FrozenLake-v1")
ARGUMENTS = {"threshold": 0.4, "rng": 1, **UNIT_RETURN_RANGE}


def summarize_run(result):
    return result.verdict, result.episodes, result.history, result.candidate.table.tolist()


class WorkerKiller(gym.Wrapper):
    """Kills the first worker that finds the file, on its fifth episode."""

    def __init__(self, marker_file):
        super().__init__(make_frozen_lake())
        self.marker_file = marker_file
        self.episode_count = 0

    def reset(self, **options):
        self.episode_count += 1
        if self.episode_count == 5:
            try:
                self.marker_file.unlink()
            except FileNotFoundError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().reset(**options)


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def marker_file(tmp_path):
    (tmp_path / "kill").touch()
    return tmp_path / "kill"


def test_close_closes_copies_whose_episodes_outlast_the_verdict():
    created_envs = []
    stepped_after_close = []

    class SlowEnv(BernoulliBandit):
        def __init__(self):
            super().__init__()
            self.closed = threading.Event()
            created_envs.append(self)

        def step(self, action):
            time.sleep(0.04)
            stepped_after_close.append(self.closed.is_set())
            return super().step(action)

        def close(self):
            self.closed.set()

    assert gp.find(SlowEnv, threshold=0.65, horizon=1, parallel=8, rng=0, **UNIT_RETURN_RANGE).policy(0, 0) == 1
    assert all(env.closed.wait(30) for env in created_envs)
    assert not any(stepped_after_close)


@pytest.mark.slow
@pytest.mark.extended
def test_pending_episodes_add_bounded_cost():
    model = load_toy_text_model("FrozenLake-v1")
    arguments = {"threshold": 0.6, **UNIT_RETURN_RANGE}
    means = {each: measure_mean_episodes(model, 200, parallel=each, **arguments)[0] for each in (1, 16, 64)}
    assert means[16] <= 1.3 * means[1]
    assert means[64] <= 1.9 * means[1]


@pytest.mark.slow
def test_seed_determines_run_on_every_backend():
    expected = gp.find(make_frozen_lake, parallel=4, **ARGUMENTS)
    assert is_verdict_correct(expected, load_toy_text_model("FrozenLake-v1"))
    for executor in ThreadPoolExecutor(2), ProcessPoolExecutor(2, multiprocessing.get_context("spawn")):
        with executor:
            assert summarize_run(
                gp.find(make_frozen_lake, executor=executor, parallel=4, **ARGUMENTS)
            ) == summarize_run(expected)
    assert summarize_run(gp.find(SyncVectorEnv([make_frozen_lake]), **ARGUMENTS)) == summarize_run(
        gp.find(make_frozen_lake, **ARGUMENTS)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dask", "local"])
def test_killed_worker_does_not_change_result(kind, marker_file, request):
    executor = (
        request.getfixturevalue("cluster").get_executor(pure=False) if kind == "dask" else LocalProcessExecutor(2)
    )
    make = partial(WorkerKiller, marker_file)
    assert summarize_run(gp.find(make, executor=executor, parallel=4, **ARGUMENTS)) == summarize_run(
        gp.find(make_frozen_lake, parallel=4, **ARGUMENTS)
    )
    assert not marker_file.exists()

    marker_file.touch()
    arguments = {"thresholds": [0.2, 0.3], "trials": 3, "rng": 0, **UNIT_RETURN_RANGE}
    assert gp.sweep(make, executor=executor, **arguments).equals(gp.sweep(make_frozen_lake, workers=1, **arguments))
    assert not marker_file.exists()


@pytest.mark.slow
def test_commands_accept_workers_or_scheduler(cluster, cli):
    command = [
        "find",
        "FrozenLake-v1",
        "--threshold",
        "0.3",
        "--return-range",
        "0",
        "1",
        "--seed",
        "0",
        "--parallel",
        "2",
        "--json",
    ]
    executor_options = [], ["--workers", 2], ["--scheduler", cluster.scheduler.address]
    outputs = [cli(*command, *options) for options in executor_options]
    assert {(output.exit_code, output.stdout) for output in outputs} == {(0, outputs[0].stdout)}


@pytest.mark.slow
def test_completion_order_does_not_bias_verdict():
    arguments = {"threshold": 0.5, "delta": 0.2, "max_episodes": 100, **UNIT_RETURN_RANGE}
    on_threads = [
        gp.check(partial(BernoulliBandit, [0.4], 0.002), create_constant_policy(0), parallel=16, rng=seed, **arguments)
        for seed in range(15)
    ]
    in_vectors = [
        gp.find(SyncVectorEnv([partial(LongFailureBandit, [0.4])] * 16), horizon=10, rng=seed, **arguments)
        for seed in range(25)
    ]
    assert (
        sum(result.verdict in ("meets", "found") for result in on_threads + in_vectors)
        <= compute_max_failure_count(40, 0.2) / 3
    )
    serial = gp.check(BernoulliBandit([0.4]), create_constant_policy(0), rng=0, **arguments)
    assert (
        gp.check(
            SyncVectorEnv([partial(LongFailureBandit, [0.4])] * 16), create_constant_policy(0), rng=0, **arguments
        ).returns.tolist()
        == serial.returns.tolist()
    )


@pytest.mark.slow
def test_stochastic_policy_has_distinct_streams_in_workers():
    rng = np.random.default_rng(0)
    arguments = {
        "threshold": 0.5,
        "delta": 1e-6,
        "max_episodes": 100,
        "executor": LocalProcessExecutor(2),
        **UNIT_RETURN_RANGE,
    }
    for policy in lambda _: int(rng.integers(2)), lambda _: np.random.randint(2):  # noqa: NPY002
        assert 0.3 < gp.check(partial(BernoulliBandit, [0, 1]), policy, rng=0, **arguments).estimate < 0.7


def test_worker_error_carries_result():
    class FailingEnv(BernoulliBandit):
        def step(self, action):
            raise RuntimeError("out of fuel")

    with pytest.raises(gp.EpisodeError, match="out of fuel") as caught:
        gp.find(FailingEnv, horizon=1, parallel=4, **ARGUMENTS)
    assert gp.find(BernoulliBandit, horizon=1, resume=caught.value.result, **ARGUMENTS).verdict == "found"


def test_factory_returning_same_environment_is_rejected():
    env = BernoulliBandit()
    with pytest.raises(gp.InputError, match="same environment"):
        gp.find(lambda: env, horizon=1, parallel=4, **ARGUMENTS)
