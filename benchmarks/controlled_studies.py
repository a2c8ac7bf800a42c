"""Studies with concurrent controls: the subjects and protocols that they take, and their wrong verdicts.

python benchmarks/controlled_studies.py [subjects|errors] [SEEDS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rule_problems import TreatmentTrial
from target_problems import choose_standard_care

import goodpolicy as gp

from harness import print_header, print_row

BATCH_SIZE = 10
MAX_SUBJECTS = 5000
OPEN_COUNT = 20
NULL_SUBJECTS = 100


def run_episode(env, observation, policy):
    """Return the arguments of `Study.tell` for a subject who is enrolled already."""
    states, actions, rewards, terminated = [observation], [], [], False
    while len(actions) < 3 and not terminated:
        actions.append(policy(states[-1], len(actions)))
        observation, reward, terminated, _, _ = env.step(actions[-1])
        states.append(observation)
        rewards.append(reward)
    return states, actions, rewards, terminated


def enrol_subject(rng):
    env = TreatmentTrial()
    return env, env.reset(seed=int(rng.integers(2**62)))[0]


def run_treatment_study(path, seed, log_count):
    """Return the subjects, the protocols, whether one was certified, its true gain, and the CPU seconds."""
    rng = np.random.default_rng(seed)
    logs = [run_episode(*enrol_subject(rng), lambda *_: int(rng.integers(3))) for _ in range(log_count)]
    start = time.process_time()
    with gp.Study.create(
        path,
        states=TreatmentTrial().observation_space,
        actions=3,
        horizon=3,
        threshold=0,
        baseline=choose_standard_care,
        policies=gp.DecisionTree(6, ["age", "score"]),
        return_range=(0, 1),
        max_protocols=6 if logs else 12,
        logs=logs,
        rng=seed,
    ) as study:
        subject_count = 0
        while study.verdict == "undecided" and subject_count < MAX_SUBJECTS:
            subjects = [enrol_subject(rng) for _ in range(BATCH_SIZE)]
            rows = [{"age": age, "score": score} for _, (age, score) in subjects]
            trials = study.ask(subjects=rows)
            for trial, subject in zip(trials, subjects, strict=True):
                study.tell(trial.id, *run_episode(*subject, trial.policy))
            subject_count += BATCH_SIZE
        result = study.result()
    seconds = time.process_time() - start
    values = [
        np.mean([sum(run_episode(*enrol_subject(paired), policy)[2]) for _ in range(1500)])
        for policy, paired in (
            (result.candidate, np.random.default_rng(10**6)),
            (choose_standard_care, np.random.default_rng(10**6)),
        )
    ]
    return (
        subject_count,
        result.settings["study"]["protocol_count"],
        result.verdict == "found",
        values[0] - values[1],
        seconds,
    )


def run_null_study(path, seed, subject_count=NULL_SUBJECTS, delta=0.05):
    """Return whether a protocol was certified, and whether one would be if results counted in order of arrival.

    No action matters, the success rate drifts from 0.2 to 0.8, and biased logs make one action look far better.
    Results that favour the candidate arrive first.
    """
    rng = np.random.default_rng(seed)
    logs = [(["s", "s"], [action], [index < count]) for action, count in (("a", 2), ("b", 18)) for index in range(20)]
    with gp.Study.create(
        path,
        states=["s"],
        actions=["a", "b"],
        horizon=1,
        threshold=0,
        baseline={"s": "a"},
        return_range=(0, 1),
        delta=delta,
        logs=logs * 4,
        rng=seed,
    ) as study:
        pending = []
        naive_wealth = naive_peak = delta
        for _ in range(subject_count // 5):
            if study.verdict != "undecided":
                break
            for trial in study.ask(OPEN_COUNT + 5 - len(pending)):
                reward = float(rng.random() < 0.2 + 0.6 * min(1, trial.id / subject_count))
                pending.append((reward != trial.is_control, -trial.id, reward, trial))
            pending.sort()
            for is_favourable, _, reward, trial in (pending.pop() for _ in range(5)):
                study.tell(trial.id, ["s", "s"], [trial.policy("s", 0)], [reward])
                naive_wealth *= 1.25 if is_favourable else 0.75
                naive_peak = max(naive_peak, naive_wealth)
        for _, _, reward, trial in reversed(pending):
            study.tell(trial.id, ["s", "s"], [trial.policy("s", 0)], [reward])
        return study.verdict == "found", naive_peak >= 1


def run_seeds(function, seed_count, *arguments):
    rows = []
    for seed in range(seed_count):
        with tempfile.TemporaryDirectory() as directory:
            rows.append(function(Path(directory) / "study.db", seed, *arguments))
    return np.array(rows, float).T


def report_subjects(seed_count=30):
    names = "Found", "Mean subjects", "Standard error", "Most", "Mean protocols", "Most", "Least gain", "CPU s"
    print_header("TreatmentTrial", *names)
    for name, log_count in ("1,500 logs", 1500), ("No logs", 0):
        subjects, protocols, is_found, gains, seconds = run_seeds(run_treatment_study, seed_count, log_count)
        spread = subjects.mean(), subjects.std(ddof=1) / np.sqrt(seed_count), subjects.max()
        counts = protocols.mean(), int(protocols.max())
        print_row(name, f"{is_found.sum():.0f} of {seed_count}", *spread, *counts, gains.min(), seconds.mean())


def report_errors(seed_count=1000):
    print_header("Seeds", "Wrong verdicts", "If results counted in order of arrival")
    print_row(seed_count, *map(int, run_seeds(run_null_study, seed_count).sum(axis=1)))


if __name__ == "__main__":
    for name, report in ("subjects", report_subjects), ("errors", report_errors):
        if sys.argv[1:2] in ([], [name]):
            report(*map(int, sys.argv[2:]))
