"""How often verdicts and bounds are wrong, on adversarial instances."""

from functools import cache
from unittest import mock

import numpy as np

import goodpolicy as gp
from goodpolicy.search.search import Search

from harness import map_on_all_cores, print_header, print_row
from problems import build_bandit, build_model_from_rows

SEED_COUNT = 1000


def build_single_action_model(outcomes):
    """Each outcome is a probability and a reward."""
    return build_model_from_rows([(0, 0, 0, probability, reward, 1) for probability, reward in outcomes], [1], 1)


def build_alternating_model(success_probability):
    """The rewarded action changes at every step, so in pooled samples both succeed half as often."""
    rows = [
        (0, action, 0, probability, reward * (action == step % 2), 0, step)
        for step, action in np.ndindex(4, 2)
        for probability, reward in ((success_probability, 1), (1 - success_probability, 0))
    ]
    return build_model_from_rows(rows, [1], 4)


def build_corridor_model(length, jackpot_probability):
    """Every step looks deterministic until its rare jackpot, which is the worst case for the deterministic bound."""
    rows = [
        (state, 0, min(state + 1, length - 1), probability, reward, reward)
        for state in range(length)
        for probability, reward in ((jackpot_probability, 1), (1 - jackpot_probability, 0))
    ]
    return build_model_from_rows(rows, np.arange(length) == 0, length)


# Each is a model, a threshold and a tolerance. The tolerance lets a run so near the threshold end.
ADVERSARIAL_CASES = {
    "8 arms 0.001 under the threshold": (build_bandit([0.499] * 8), 0.5, 0.3),
    "Rare disaster, just under": (build_single_action_model([(0.95, 1), (0.05, -3.02)]), 0.8, 0.19),
    "Rare jackpot, just over threshold + tolerance": (build_single_action_model([(0.95, 0), (0.05, 1)]), 0.01, 0.0399),
    "Steps differ, just under": (build_alternating_model(0.749), 3, 0.6),
    "Steps differ, just over threshold + tolerance": (build_alternating_model(0.8), 2.4, 0.799),
}
CORRIDOR_MODEL = build_corridor_model(6, 0.0034)  # V* is 0.0202.
UNIFORM_MODEL = gp.instances.uniform(3, 2, 2, 0.35, 0.15)  # V* is 0.5.


def run_case(mdp, threshold, tolerance, delta, seed, options):
    """Return whether the verdict is wrong, whether it is missing, whether a bound was ever wrong, and the episodes."""
    optimal_value = mdp.optimal_value()
    evaluate_candidate = cache(lambda candidate: mdp.value(candidate.policy))
    prepare_trial = Search.prepare_trial
    has_wrong_bound = False

    def prepare_trial_and_check_bounds(search):
        nonlocal has_wrong_bound
        prepare_trial(search)
        has_wrong_bound |= search.refuter.upper_bound < optimal_value
        candidate = search.verifier.last_candidate
        if candidate is not None and evaluate_candidate(candidate) < threshold:
            has_wrong_bound |= candidate.process.compute_lower_bound() > evaluate_candidate(candidate)

    with mock.patch.object(Search, "prepare_trial", prepare_trial_and_check_bounds):
        result = gp.find(mdp, threshold=threshold, tolerance=tolerance, delta=delta, rng=seed, **options)
    if result.verdict == "found":
        is_wrong = mdp.value(result.policy) < threshold
    else:
        is_wrong = result.verdict == "none" and optimal_value >= threshold + tolerance
    return is_wrong, result.verdict == "undecided", has_wrong_bound, result.episodes


def report_case(name, case, delta, method, **options):
    jobs = [(*case, delta, seed, options | {"method": method}) for seed in range(SEED_COUNT)]
    *rates, mean_episodes = np.mean(map_on_all_cores(run_case, jobs), axis=0)
    wrong_verdicts, undecided, wrong_bounds = (f"{rate:.1%}" for rate in rates)
    print_row(
        name, method, delta, wrong_verdicts, wrong_bounds if method == "betting" else "", undecided, mean_episodes
    )


if __name__ == "__main__":
    print_header("Instance", "Method", "δ", "Wrong verdict", "Wrong bound at any time", "Undecided", "Mean episodes")
    for name, case in ADVERSARIAL_CASES.items():
        for delta in 0.2, 0.05:
            report_case(name, case, delta, "betting")
    name = "Six rare jackpots, stationary, just over threshold + tolerance"
    for delta in 0.2, 0.05:
        report_case(name, (CORRIDOR_MODEL, 0.005, 0.015), delta, "betting", stationary=True, return_range=(0, 1))
    for name, threshold in ("Uniform, 0.1 over", 0.4), ("Uniform, 0.1 under", 0.6):
        for method in "betting", "bee-gpi":
            report_case(name, (UNIFORM_MODEL, threshold, 0), 0.2, method)
