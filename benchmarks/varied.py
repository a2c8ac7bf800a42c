"""Robustness and forecasts on generated problems. The argument is the number of problems."""

import sys

import numpy as np

import goodpolicy as gp

from harness import compute_geometric_mean, map_on_all_cores, print_header, print_row
from plain_learner import PlainLearner
from q_learning import count_episodes_to_check
from varied_problems import generate_varied_case

FIRST_CASE = 1000  # The learner was tuned on the cases below this.
SEEDS = range(3)
RETEST_SEEDS = range(3, 23)
MAX_EPISODES = 20_000


def run_find(case, seed, **arguments):
    return gp.find(case.model, **{"threshold": case.threshold, "rng": seed, **case.declarations, **arguments})


def measure_means(case, seeds):
    """Return the mean episodes of the default, the plain learner and Q-learning. Peers stop at 4 times the first."""
    mean = np.mean([run_find(case, seed, max_episodes=MAX_EPISODES).episodes for seed in seeds])
    limit = int(4 * mean)
    plain = [run_find(case, seed, learner=PlainLearner, max_episodes=limit) for seed in seeds]
    plain_mean = np.mean([limit if result.policy is None else result.episodes for result in plain])
    return mean, plain_mean, np.mean([min(limit, count_episodes_to_check(case, seed, limit)) for seed in seeds])


def measure_case(index):
    """A case that seems over twice as costly is measured again on new seeds, since three are few."""
    case = generate_varied_case(FIRST_CASE + index)
    means = measure_means(case, SEEDS)
    is_suspect = means[0] > 2 * min(means[1:])
    retest = measure_means(case, RETEST_SEEDS) if is_suspect else means
    return *means, is_suspect, retest[0] > 2 * min(retest[1:])


def measure_forecasts(index, verdict):
    """Return the forecast over the episodes that were still needed, at a third and two thirds of a run, or NaN."""
    case = generate_varied_case(FIRST_CASE + index)
    arguments = {"max_episodes": MAX_EPISODES}
    if verdict == "none":
        arguments |= {"threshold": 2 * case.model.optimal_value() - case.threshold}
        arguments |= {"stationary": case.model.dynamics.layer_count == 1}
    try:
        total = run_find(case, 0, **arguments)
    except gp.InputError:  # The threshold is outside the range.
        return []
    counts = [total.episodes // 3, 2 * total.episodes // 3] if total.stopped_by == "verdict" else []
    forecasts = [run_find(case, 0, **arguments | {"max_episodes": count}).remaining for count in counts]
    return [(each or np.nan) / (total.episodes - count) for each, count in zip(forecasts, counts, strict=True)]


def report_robustness(case_count):
    means, plain, q_learning, *flags = np.array(map_on_all_cores(measure_case, np.ndindex(case_count))).T
    print_header("Problems", "Default", "Plain learner", "Q-learning", "Highest mean", "Over twice", "On new seeds")
    geometric_means = map(compute_geometric_mean, (means, plain, q_learning))
    print_row(case_count, *geometric_means, float(means.max()), *(int(each.sum()) for each in flags))


def report_forecasts(case_count):
    print_header("Verdict", "Stops", "With a forecast", "Within a factor of 3", "Median ratio")
    for verdict in "found", "none":
        ratios = np.concatenate(map_on_all_cores(measure_forecasts, [(index, verdict) for index in range(case_count)]))
        given = ratios[~np.isnan(ratios)]
        print_row(verdict, len(ratios), len(given), f"{np.mean(abs(np.log(given)) <= np.log(3)):.0%}", np.median(given))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 300
    report_robustness(count)
    report_forecasts(count // 3)
