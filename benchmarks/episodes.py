"""Episodes to a verdict, beside the floor, the plain learner and Q-learning. Name groups to run only those."""

import sys
from functools import cache

import numpy as np

import goodpolicy as gp

import problems
from harness import compute_geometric_mean, map_on_all_cores, print_header, print_row
from plain_learner import GreedyLearner, PlainLearner
from q_learning import count_episodes_to_certify

SEED_COUNTS = {"FrozenLake 0.6": 200, "FrozenLake 0.7": 100, "FrozenLake8x8 0.8": 100, "Taxi 0": 6, "200 decoys": 20}
FAMILY_SIZE = 30
SEEDS_PER_MEMBER = 3
FAMILIES = problems.TUNED_FAMILIES | problems.HELD_OUT_FAMILIES
CASES = problems.FIGURE_1_CASES | problems.FOUND_CASES | problems.NONE_CASES | problems.LONG_NONE_CASES
CASES |= {name: cache(family) for name, family in FAMILIES.items()}
ALGORITHM_ARGUMENTS = {
    "betting": {},
    "features": {},
    "plain": {"learner": PlainLearner},
    "bee-gpi": {"method": "bee-gpi"},
}
ALGORITHM_ARGUMENTS["greedy"] = {"learner": GreedyLearner}
COLUMNS = "Runs", "Mean", "Standard error", "95th percentile", "Wrong", "Undecided"


def run_case(name, member, seed, algorithm):
    """Return the episode count, whether the verdict is wrong, and whether the run is undecided."""
    case = CASES[name](member)
    if algorithm == "q-learning":
        return count_episodes_to_certify(case, seed, 2**20), False, False
    arguments = ALGORITHM_ARGUMENTS[algorithm] | case.declarations
    if algorithm == "features":
        arguments["state_features"] = problems.load_sepsis_features()
    result = gp.find(case.model, threshold=case.threshold, delta=case.delta, rng=seed, **arguments)
    if result.verdict == "found":
        return result.episodes, case.model.value(result.policy) < case.threshold, False
    is_wrong = result.verdict == "none" and case.model.optimal_value() >= case.threshold
    return result.episodes, is_wrong, result.verdict != "none"


def measure_runs(name, algorithm, member_count, seed_count):
    """Return the outputs of `run_case`, with shape (3, members, seeds)."""
    jobs = [
        (name, member, 10**6 + 1000 * member + seed, algorithm) for member, seed in np.ndindex(member_count, seed_count)
    ]
    return np.array(map_on_all_cores(run_case, jobs), float).T.reshape(3, member_count, seed_count)


def compute_floor(name, member=0):
    case = CASES[name](member)
    return gp.bounds.floor(case.model, threshold=case.threshold, delta=case.delta, **case.declarations)


def measure_q_learning_median(name, member_count):
    median = np.median(measure_runs(name, "q-learning", member_count, 1)[0])
    return float(median) if median < np.inf else "over 1,000,000"


def summarize_runs(episodes, is_wrong, is_undecided):
    """Return the values of `COLUMNS`."""
    standard_error = episodes.std(ddof=1) / np.sqrt(episodes.size)
    percentile = np.percentile(episodes, 95)
    return episodes.size, episodes.mean(), standard_error, percentile, int(is_wrong.sum()), int(is_undecided.sum())


def report_found_cases(names, default_seed_count):
    print_header("Case", *COLUMNS, "Floor", "Plain learner", "Q-learning, median")
    default_ratios = []
    plain_ratios = []
    for name in names:
        run_count = SEED_COUNTS.get(name, default_seed_count)
        runs = measure_runs(name, "betting", run_count, 1)
        plain_mean = measure_runs(name, "plain", run_count, 1)[0].mean()
        floor = compute_floor(name)
        print_row(name, *summarize_runs(*runs), floor, plain_mean, measure_q_learning_median(name, 7))
        default_ratios.append(runs[0].mean() / floor)
        plain_ratios.append(plain_mean / floor)
    print(
        f"\nGeometric mean of the ratio to the floor: {compute_geometric_mean(default_ratios):.3f}, "
        f"and {compute_geometric_mean(plain_ratios):.3f} for the plain learner."
    )


def report_features():
    print_header("Case", "Runs", "With features", "Without")
    sepsis = [measure_runs("ICU-Sepsis 0.80", each, 12, 1)[0].mean() for each in ("features", "betting")]
    print_row("ICU-Sepsis 0.80", 12, *sepsis)
    contexts = [
        np.mean(map_on_all_cores(run_feature_case, [(seed, each) for seed in range(10, 14)])) for each in (1, 0)
    ]
    print_row("1,000 contexts", 4, *contexts)


def run_feature_case(seed, has_features):
    case, features = problems.generate_feature_case(seed)
    return gp.find(
        case.model, threshold=case.threshold, state_features=features if has_features else None, rng=seed
    ).episodes


def report_families():
    """Means are geometric over the members."""
    print_header(
        "Family", "Tuned on", *COLUMNS[:2], *COLUMNS[3:], "Floor", "Plain learner", "Ratio", "Q-learning, median"
    )
    for name in FAMILIES:
        runs = measure_runs(name, "betting", FAMILY_SIZE, SEEDS_PER_MEMBER)
        run_count, _, _, *other_columns = summarize_runs(*runs)
        member_means = runs[0].mean(axis=1)
        mean = compute_geometric_mean(member_means)
        plain_mean = compute_geometric_mean(measure_runs(name, "plain", FAMILY_SIZE, SEEDS_PER_MEMBER)[0].mean(axis=1))
        relative_variances = runs[0].var(axis=1, ddof=1) / member_means**2
        standard_error = mean * np.sqrt(relative_variances.sum() / SEEDS_PER_MEMBER) / FAMILY_SIZE
        print_row(
            name,
            "yes" if name in problems.TUNED_FAMILIES else "no",
            run_count,
            f"{mean:.0f} ± {standard_error:.0f}",
            *other_columns,
            compute_geometric_mean(compute_floor(name, member) for member in range(FAMILY_SIZE)),
            plain_mean,
            mean / plain_mean,
            measure_q_learning_median(name, 15),
        )


def report_none_cases():
    print_header("Case", *COLUMNS, "BEE-GPI")
    ratios = []
    stationary_ratios = []
    for name in problems.NONE_CASES:
        runs = measure_runs(name, "betting", 50 if "chain" in name else 10, 1)
        bee_gpi_mean = ""
        if "chain" in name:
            bee_gpi_mean = measure_runs(name.removesuffix(", stationary"), "bee-gpi", 100, 1)[0].mean()
            (stationary_ratios if "stationary" in name else ratios).append(bee_gpi_mean / runs[0].mean())
        print_row(name, *summarize_runs(*runs), bee_gpi_mean)
    print(
        f"\nTimes fewer than BEE-GPI: {compute_geometric_mean(ratios):.2f}, "
        f"and {compute_geometric_mean(stationary_ratios):.2f} with stationary."
    )


def report_long_none_cases():
    """Means are geometric over the members."""
    print_header("Case", "Mean", "Greedy play", "Ratio")
    for name in problems.LONG_NONE_CASES:
        means = [compute_geometric_mean(measure_runs(name, each, 6, 1)[0, :, 0]) for each in ("betting", "greedy")]
        print_row(name, *means, means[0] / means[1])


GROUPS = {
    "chains": lambda: report_found_cases(problems.FIGURE_1_CASES, 200),
    "found": lambda: report_found_cases([name for name in problems.FOUND_CASES if "Sepsis" not in name], 0),
    "sepsis": lambda: report_found_cases([name for name in problems.FOUND_CASES if "Sepsis" in name], 10),
    "features": report_features,
    "families": report_families,
    "none": report_none_cases,
    "long": report_long_none_cases,
}

if __name__ == "__main__":
    from episodes import GROUPS  # Workers then import this file, and keep its cache of problems.

    for group in sys.argv[1:] or GROUPS:
        GROUPS[group]()
