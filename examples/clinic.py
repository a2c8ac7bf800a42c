"""A synthetic clinic, which replaces real subjects in the walk-through of docs/studies.md.

python examples/clinic.py logs logs.xlsx               writes 1,500 old episodes with random treatments
python examples/clinic.py enrol subjects.xlsx ROUND    writes 250 new subjects
python examples/clinic.py treat visits.xlsx STUDY      fills in the worksheet that `study ask --out` wrote
"""

import sys

import numpy as np
import pandas as pd

import goodpolicy as gp

TREATMENTS = ["drug", "therapy", "both"]


def choose_standard_care(observation, step):
    return "drug" if step < 2 else "both"


def draw_state(rng):
    return {"age": round(rng.uniform(18, 85)), "score": round(rng.uniform(10, 24), 1)}


def simulate_visits(state, policy, rng):
    """Yield one row for each stage. A score below 5 is remission, and after each stage 4% drop out."""
    age, score = state["age"], state["score"]
    responsiveness = rng.normal(0, 1.2)
    for step in range(3):
        action = policy({"age": age, "score": score}, step)
        effects = 7.3 - 0.06 * age, 1.8 + 0.04 * age, 2.7 + 0.15 * score - 0.04 * max(0, age - 55)
        next_score = np.clip(score - effects[TREATMENTS.index(action)] - responsiveness + rng.normal(0, 2.5), 0, 27)
        has_dropped_out = rng.random() < 0.04
        reward = int(next_score < 5 and not has_dropped_out)
        terminated = int(reward or has_dropped_out)
        yield {"step": step, "age": age, "score": score, "action": action, "reward": reward, "terminated": terminated}
        if terminated:
            return
        score = round(next_score, 1)


def create_logs():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"episode": episode, **visit}
        for episode in range(1500)
        for visit in simulate_visits(draw_state(rng), lambda *_: rng.choice(TREATMENTS), rng)
    )


def enrol_subjects(round_number):
    rng = np.random.default_rng([1, round_number])
    return pd.DataFrame({"subject": f"S{round_number}-{index}", **draw_state(rng)} for index in range(250))


def fill_worksheet(path, study_path):
    sheet = pd.read_excel(path, dtype=object, engine="openpyxl")
    with gp.Study.open(study_path) as study:
        policies = {trial.id: trial.policy or choose_standard_care for trial in study.open_trials()}
    rows = sheet.to_dict("records")
    for index in np.flatnonzero(sheet["step"] == 0):
        trial = rows[index]["trial"]
        for visit in simulate_visits(rows[index], policies[trial], np.random.default_rng([2, trial])):
            rows[index + visit["step"]] |= visit
    return pd.DataFrame(rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["logs", path]:
            create_logs().to_excel(path, index=False)
        case ["enrol", path, round_number]:
            enrol_subjects(int(round_number)).to_excel(path, index=False)
        case ["treat", path, study_path]:
            fill_worksheet(path, study_path).to_excel(path, index=False)
        case _:
            sys.exit(__doc__)
