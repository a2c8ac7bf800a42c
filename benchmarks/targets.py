"""Episodes and wrong verdicts for several targets, a baseline and `std_bound`, beside a t-test."""

import argparse
import math
import statistics
import time

import numpy as np
from rule_problems import RULES, TREATMENT
from scipy import stats
from target_problems import Autoscaler, Market, choose_standard_care, compute_position, compute_scaling
from vector_problems import PROBLEMS

import goodpolicy as gp

from harness import print_header, print_row

SCALING_RULE = gp.ParametricPolicy(compute_scaling, {"scale_down_at": range(41), "scale_up_at": range(41)})
GAPS = 0.1, 0.2, 0.3, 0.5, 0.7, 1.0


def find_scaling(seed, policies=SCALING_RULE, std_bound=None):
    dropped = gp.Ratio("dropped", "arrivals", at_most=0.03, bounds=((0, 960), (0, 960)), std_bound=std_bound)
    arguments = {"threshold": 96, "minimize": True, "horizon": 24, "reward_range": (1, 6), "max_episodes": 6000}
    return gp.find(Autoscaler(), policies=policies, targets=[dropped], rng=seed, **arguments)


def find_order(seed):
    rule = gp.ParametricPolicy(*RULES["Inventory"][:2])
    return gp.find(PROBLEMS["Inventory"].make_environment(), policies=rule, threshold=-900, std_bound=200, rng=seed)


CASES = {
    "Autoscaler, rule": find_scaling,
    "Autoscaler, rule, std_bound": lambda seed: find_scaling(seed, std_bound=15),
    "Autoscaler, any policy": lambda seed: find_scaling(seed, policies=None),
    "Inventory, rule, std_bound": find_order,
    "Market, Sharpe": lambda seed: gp.check(
        Market(), compute_position, targets=[gp.Sharpe(at_least=0.3)], horizon=63, return_range=(-1, 1), rng=seed
    ),
    "TreatmentTrial, baseline": lambda seed: gp.find(
        TREATMENT.make_environment(), baseline=choose_standard_care, threshold=0, return_range=(0, 1), rng=seed
    ),
}


def simulate_normal(rng, mean):
    return rng.normal(mean)


def report_cases(names, seeds):
    print_header("Case", "Certified", "Mean episodes", "Worst", "CPU seconds")
    for name in names:
        start = time.process_time()
        results = list(map(CASES[name], seeds))
        counts = [result.episodes for result in results]
        certified = f"{sum(result.verdict in ('found', 'meets') for result in results)} of {len(seeds)}"
        print_row(name, certified, statistics.fmean(counts), max(counts), (time.process_time() - start) / len(seeds))


def report_gaps(seed_count):
    print_header("Gap", "Floor", "Target", "Mean episodes", "t-test at 80% power, gap known")
    for gap in GAPS:
        floor = 2 * math.log(20) / gap**2
        runs = (
            gp.check(simulate_normal, {"mean": gap}, threshold=0, std_bound=1, rng=seed) for seed in range(seed_count)
        )
        sizes = np.arange(2, 700)
        powers = stats.nct.sf(stats.t.isf(0.05, sizes - 1), sizes - 1, gap * np.sqrt(sizes))
        mean_count = statistics.fmean(run.episodes for run in runs)
        print_row(gap, floor, 1.4 * floor + 3, mean_count, int(sizes[(powers >= 0.8).argmax()]))


def simulate_disasters(rng, probability=0.04):
    """The return is 1 with noise, and −24 in a disaster. `load` is 1 or 2."""
    is_disaster = rng.random() < probability
    total = -24.0 if is_disaster else rng.uniform(0.5, 1.5)
    coins = {f"coin_{index}": rng.random() < (0.5 if index == 0 else 0.95) for index in range(5)}
    load = 1 + (rng.random() < 0.5)
    return {"return": total, "is_safe": not is_disaster, "lost": 2.0 * is_disaster, "load": load, **coins}


def list_boundary_cases(shift=1e-9):
    """Return arguments for targets that `simulate_disasters` misses by `shift`."""
    deviation = math.sqrt(0.96 * (1 + 1 / 12) + 0.04 * 24**2)
    bounds = {"return_range": (-24, 1.5)}
    share = 0.46 / 0.96  # Of the uniform returns, those in the worst half.
    tail_mean = (-0.96 + 0.46 * (0.5 + share / 2)) / 0.5
    return {
        "Mean, one-sided range": {"threshold": shift, "return_range": (-24, math.inf)},
        "Mean, std_bound": {"threshold": shift, "std_bound": deviation},
        "Probability": {"targets": [gp.Probability("is_safe", at_least=0.96 + shift)]},
        "Ratio": {"targets": [gp.Ratio("lost", "load", at_most=0.08 / 1.5 - shift, bounds=((0, 2), (1, 2)))]},
        "CVaR": {"targets": [gp.CVaR(alpha=0.5, at_least=tail_mean + shift)], **bounds},
        "Sharpe, no disasters": {"targets": [gp.Sharpe("load", at_least=3 + shift, bounds=(1, 2))]},
        "Sharpe": {"targets": [gp.Sharpe(at_least=shift)], **bounds},
        "Baseline": {"threshold": shift - 1, "baseline": {"probability": 0}, **bounds},
        "One of five": {"targets": [gp.Probability(f"coin_{index}", at_least=0.5 + shift) for index in range(5)]},
    }


def count_verdicts(name, seeds, max_episodes):
    """At the boundary either verdict counts as wrong: a shift of 2e-9 would make it so, and change no run."""
    arguments = list_boundary_cases()[name] | {"max_episodes": max_episodes}
    verdicts = [gp.check(simulate_disasters, {}, rng=seed, **arguments).verdict for seed in seeds]
    return verdicts.count("meets"), verdicts.count("misses")


def report_errors(seed_count, max_episodes):
    print_header("Target", 'Wrong "meets"', 'Wrong "misses"')
    for name in list_boundary_cases():
        print_row(name, *(count / seed_count for count in count_verdicts(name, range(seed_count), max_episodes)))
    samples = [
        [simulate_disasters(rng)["return"] for _ in range(30)] for rng in np.random.default_rng(0).spawn(seed_count)
    ]
    p_values = [stats.ttest_1samp(samples, 0, axis=1, alternative=side).pvalue for side in ("greater", "less")]
    print_row("Mean, t-test on 30 episodes", *(float((each < 0.05).mean()) for each in p_values))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", default=list(CASES), choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100, help="The learners were tuned on seeds below 100.")
    parser.add_argument("--gap-seeds", type=int, default=200)
    parser.add_argument("--error-seeds", type=int, default=1000)
    parser.add_argument("--error-episodes", type=int, default=120)
    arguments = parser.parse_args()
    if arguments.cases:
        report_cases(arguments.cases, range(arguments.first_seed, arguments.first_seed + arguments.seeds))
    if arguments.gap_seeds:
        report_gaps(arguments.gap_seeds)
    if arguments.error_seeds:
        report_errors(arguments.error_seeds, arguments.error_episodes)


if __name__ == "__main__":
    main()
