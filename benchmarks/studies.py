"""Studies beside `find`, the episodes that logs save, and the latency of a long study."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import goodpolicy as gp
from goodpolicy.environments.model import declare_model_problem
from goodpolicy.rollouts.runners import ModelRunner

from harness import map_on_all_cores, print_header, print_row, time_call
from problems import UNIT_RETURN_RANGE, load_toy_text_model

BATCH_SIZE = 500


def run_episode(mdp, policy, seed):
    """Return the episode as the arguments of `Study.tell`."""
    episode = ModelRunner(mdp)(policy, seed)
    return episode.states, episode.actions, episode.rewards, episode.terminated


def run_reopened_study(seed, staged):
    """Return the episode count, the correctness and the protocol count of a study that is reopened for each trial."""
    mdp = gp.instances.single_chain()
    arguments = {"threshold": 3, "rewards": mdp.rewards, "markov": True, "rng": seed}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "study.db"
        study = gp.Study.create(path, states=4, actions=2, horizon=8, staged=staged, **arguments)
        while study.verdict == "undecided":
            trial = study.ask()
            study.close()
            study = gp.Study.open(path)
            study.tell(trial.id, *run_episode(mdp, trial.policy, seed * 10**6 + trial.id))
        result = study.result()
        study.close()
    is_right = result.verdict == "found" and mdp.value(result.policy) >= 3
    return result.episodes, is_right, result.settings["study"]["protocol_count"]


def run_find(seed):
    mdp = gp.instances.single_chain()
    result = gp.find(mdp, threshold=3, rewards=mdp.rewards, markov=True, rng=seed)
    return result.episodes, result.verdict == "found" and mdp.value(result.policy) >= 3


def measure_with_logs(seed):
    """Return the mean logged return and the mean episode count. The logging policy is ε-greedy, with ε = 0.1."""
    mdp = load_toy_text_model("FrozenLake8x8-v1")
    rng = np.random.default_rng(seed)
    optimal_table = mdp.optimal_policy().table
    problem = declare_model_problem(mdp, threshold=0.8, **UNIT_RETURN_RANGE)
    logs = []
    for _ in range(2000):
        is_random = rng.random(optimal_table.shape) < 0.1
        table = np.where(is_random, rng.integers(4, size=optimal_table.shape), optimal_table)
        logs.append(run_episode(mdp, problem.policy(table), int(rng.integers(2**62))))
    results = [
        gp.find(mdp, threshold=0.8, logs=logs, rng=10 * seed + index, **UNIT_RETURN_RANGE) for index in range(10)
    ]
    return np.mean([rewards.sum() for _, _, rewards, _ in logs]), np.mean([result.episodes for result in results])


def generate_step_rows(study, mdp, trial_count):
    for trial in study.ask(trial_count):
        states, actions, rewards, _ = run_episode(mdp, trial.policy, trial.id)
        yield from ((trial.id, *step) for step in zip(states, actions, rewards, states[1:], strict=False))


def open_and_ask(path):
    with gp.Study.open(path) as study:
        return study.ask()


def report_latency(directory, study_sizes=(1000, 100_000)):
    """The threshold is V*, so the study stays undecided."""
    mdp = gp.instances.single_chain()
    path = Path(directory) / "long.db"
    arguments = {"threshold": mdp.optimal_value(), "delta": 1e-9, "reward_range": (0, 1), "markov": True, "rng": 0}
    columns = ["trial", "state", "action", "reward", "next_state"]
    episode_count = 0
    baseline_seconds = None
    print_header("Episodes in the study", "ask, ms", "tell, ms", "Ratios to the first row", "Opening and one ask, s")
    with gp.Study.create(path, states=4, actions=2, horizon=8, staged=False, **arguments) as study:
        for study_size in study_sizes:
            while episode_count < study_size:
                study.tell_file(pd.DataFrame(generate_step_rows(study, mdp, BATCH_SIZE), columns=columns))
                episode_count += BATCH_SIZE
            timings = []
            for _ in range(1500 if baseline_seconds else 300):  # Enough to include a write of the cache.
                ask_seconds, trial = time_call(study.ask)
                tell_seconds, _ = time_call(partial(study.tell, trial.id, *run_episode(mdp, trial.policy, trial.id)))
                timings.append([ask_seconds, tell_seconds])
            mean_seconds = np.mean(timings, axis=0)
            baseline_seconds = baseline_seconds or tuple(mean_seconds)
            open_seconds, trial = time_call(partial(open_and_ask, path))
            study.abandon(trial.id)
            ratios = "{:.2f}, {:.2f}".format(*(mean_seconds / baseline_seconds))
            print_row(study_size, *(1000 * mean_seconds), ratios, open_seconds)


if __name__ == "__main__":
    print_header("Single Chain at 3, 200 seeds", "Mean episodes", "Right", "Mean protocols")
    for name, function in {
        "A study, reopened for every trial": partial(run_reopened_study, staged=True),
        "The same with staged=False": partial(run_reopened_study, staged=False),
        "find": run_find,
    }.items():
        episodes, correct_rate, *protocols = np.mean(map_on_all_cores(function, zip(range(200))), axis=0)
        print_row(name, episodes, f"{correct_rate:.1%}", *(protocols or [""]))
    print_header("FrozenLake8x8 at 0.8: mean return of 2,000 logs", "Fresh episodes", "Floor")
    floor = gp.bounds.floor(load_toy_text_model("FrozenLake8x8-v1"), threshold=0.8, **UNIT_RETURN_RANGE)
    print_row(*np.mean(map_on_all_cores(measure_with_logs, [(seed,) for seed in range(16)]), axis=0), floor)
    with tempfile.TemporaryDirectory() as directory:
        report_latency(directory)
