"""A synthetic three-stage treatment, which replaces real subjects in a study with named states.

    python examples/treatment.py study.db outcomes.csv

runs the study's open trials, and writes their episodes with one row for each step.
"""

import csv
import sys

import numpy as np

import goodpolicy as gp

STATES = ["mild", "severe", "well"]
# The probabilities of mild, severe and well after one stage. Reaching well has reward 1, and ends the episode.
TRANSITION_PROBABILITIES = {
    ("mild", "wait"): [0.5, 0.3, 0.2],
    ("mild", "low dose"): [0.3, 0.1, 0.6],
    ("mild", "high dose"): [0.3, 0.4, 0.3],
    ("severe", "low dose"): [0.2, 0.75, 0.05],
    ("severe", "high dose"): [0.6, 0.15, 0.25],
}


def simulate_subject(policy, rng):
    """Yield one subject's steps: (step, state, action, reward, next state, terminated)."""
    state = STATES[rng.integers(2)]
    for step in range(3):
        action = policy(state, step)
        next_state = STATES[rng.choice(3, p=TRANSITION_PROBABILITIES[state, action])]
        yield step, state, action, int(next_state == "well"), next_state, next_state == "well"
        if next_state == "well":
            return
        state = next_state


if __name__ == "__main__":
    study_path, output_path = sys.argv[1:]
    with gp.Study.open(study_path) as study, open(output_path, "w", newline="") as file:  # noqa: PTH123
        writer = csv.writer(file)
        writer.writerow(["trial", "step", "state", "action", "reward", "next_state", "terminated"])
        for trial in study.open_trials():
            writer.writerows(
                (trial.id, *row) for row in simulate_subject(trial.policy, np.random.default_rng(trial.id))
            )
