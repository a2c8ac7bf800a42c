"""`check` beside PyDSMC and a t-test, whose sample sizes are set for 80% power. Needs the extra [peers]."""

import statistics

import numpy as np
from pydsmc.statistics import ClopperPearsonIntervalMethod, DKWMethod
from rules import run_episode
from scipy import stats
from target_problems import Autoscaler, compute_scaling

import goodpolicy as gp

from harness import print_header, print_row

POOL_SIZE = 2000
RESAMPLE_COUNT = 40
SAMPLE_SIZES = np.unique(np.geomspace(3, 10**6, 140).astype(int)).tolist()


def simulate_scaling(seed):
    """Return the requests that a day could still have dropped, at a limit of 3%."""
    env = Autoscaler()
    observation, _ = env.reset(seed=seed)
    margin = 0.0
    for _ in range(24):
        observation, _, _, _, info = env.step(compute_scaling(observation, 0, 4))
        margin += 0.03 * info["arrivals"] - info["dropped"]
    return margin


def find_sample_size(pool, is_shown):
    """Bisect for the smallest size at which 80% of resamples of `pool` show the target."""
    rng = np.random.default_rng(0)
    low, high = 0, len(SAMPLE_SIZES) - 1
    while low < high:
        middle = (low + high) // 2
        samples = (rng.choice(pool, SAMPLE_SIZES[middle]) for _ in range(RESAMPLE_COUNT))
        low, high = (low, middle) if np.mean(list(map(is_shown, samples))) >= 0.8 else (middle + 1, high)
    return SAMPLE_SIZES[low]


def compute_pydsmc_bound(sample, bounds):
    """The lower end of PyDSMC's sound interval for a fixed sample size. Its κ is two-sided."""
    is_binomial = bounds == (0, 1)
    method = (ClopperPearsonIntervalMethod if is_binomial else DKWMethod)(None, 0.1, False, bounds, is_binomial)
    for value in np.sort(sample).tolist():
        method.add_sample(value)
    return method.get_interval()[1][0]


def report_case(name, pool, threshold, bounds, std_bound):
    def measure_check(**declarations):
        runs = (
            gp.check(lambda rng: rng.choice(pool), {}, threshold=threshold, rng=seed, **declarations)
            for seed in range(RESAMPLE_COUNT)
        )
        return statistics.fmean(run.episodes for run in runs)

    pydsmc_size = find_sample_size(pool, lambda sample: compute_pydsmc_bound(sample, bounds) >= threshold)
    t_size = find_sample_size(
        pool,
        lambda sample: np.ptp(sample) and stats.ttest_1samp(sample, threshold, alternative="greater").pvalue < 0.05,
    )
    with_std_bound = measure_check(return_range=bounds, std_bound=std_bound) if std_bound else ""
    print_row(name, measure_check(return_range=bounds), pydsmc_size, with_std_bound, t_size)


def main():
    print_header("Case", "`check`", "PyDSMC", "`check` with `std_bound`", "t-test")
    parameters = {"reorder_point": 27, "order_up_to": 55}
    returns = np.array([run_episode("Inventory", parameters, seed) for seed in range(POOL_SIZE)])
    report_case("Inventory at cost 900, `std_bound=200`", returns, -900, (-10140, 0), 200)
    margins = np.array(list(map(simulate_scaling, range(POOL_SIZE))))
    report_case("Autoscaler, 3% dropped, `std_bound=15`", margins, 0, (-960, 28.8), 15)
    report_case("A probability of 0.95, at 0.9", np.repeat([0.0, 1.0], [1, 19]), 0.9, (0, 1), None)


if __name__ == "__main__":
    main()
