"""`find` within a user's rule, beside Optuna followed by `check`, and among decision trees. Needs the extra [peers]."""

import argparse
import statistics
import time
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from rule_problems import RULES, TREATMENT
from vector_problems import PROBLEMS
from vectors import simulate_policy

import goodpolicy as gp
from goodpolicy.search.search import Search

from harness import compute_geometric_mean, print_header, print_row

EPISODE_COUNTS = 10, 15, 20, 30, 45, 60, 90, 120
EVALUATION_EPISODES = 200
TREE_PROBLEMS = {"CartPole": PROBLEMS["CartPole"], "Inventory": PROBLEMS["Inventory"], "TreatmentTrial": TREATMENT}


@cache
def make_environment(name):
    return RULES[name].problem.make_environment()


def run_episode(name, parameters, seed):
    """Return one episode's return, without any of goodpolicy's rollout code."""
    function, _, problem, *_ = RULES[name]
    if problem is None:
        return function(np.random.default_rng(seed), **parameters)
    policy = function(**parameters) if isinstance(function, type) else partial(function, **parameters)
    takes_step = not isinstance(function, type) and "step" in function.__code__.co_varnames
    env = make_environment(name)
    observation, _ = env.reset(seed=seed)
    total = 0.0
    for step in range(problem.horizon):
        observation, reward, terminated, *_ = env.step(policy(observation, step) if takes_step else policy(observation))
        total += reward
        if terminated:
            break
    return total


@cache
def evaluate_parameters(name, items):
    return statistics.mean(run_episode(name, dict(items), seed) for seed in range(EVALUATION_EPISODES))


def run_find(name, seed, **arguments):
    function, parameters, problem, _, return_range = RULES[name]
    if problem is None:
        return gp.find(function, policies=parameters, return_range=return_range, rng=seed, **arguments)
    policies = gp.ParametricPolicy(function, parameters)
    return gp.find(make_environment(name), policies=policies, return_range=problem.return_range, rng=seed, **arguments)


def trace_find(name, seed):
    """Return the candidate's parameters at each episode count. The threshold is out of reach, so it never verifies."""
    picks = []
    tell = Search.tell

    def tell_and_record(search, ticket, episode):
        tell(search, ticket, episode)
        if search.ticket_count in EPISODE_COUNTS:
            picks.append(search.report().candidate.parameters)

    low, high = RULES[name].return_range or RULES[name].problem.return_range
    with patch.object(Search, "tell", tell_and_record):
        run_find(name, seed, threshold=high - 0.001 * (high - low), max_episodes=EPISODE_COUNTS[-1])
    return picks


def suggest_value(trial, name, spec):
    if isinstance(spec, range):
        return trial.suggest_int(name, spec.start, spec.stop - 1)
    if isinstance(spec, list):
        return trial.suggest_categorical(name, spec)
    is_log = not isinstance(spec, tuple)
    return trial.suggest_float(name, *(spec.support() if is_log else spec), log=is_log)


def trace_optuna(name, seed):
    """The default sampler, with one episode for each trial. Its pick is `best_params`."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    picks = []
    for number in range(1, EPISODE_COUNTS[-1] + 1):
        trial = study.ask()
        parameters = {key: suggest_value(trial, key, spec) for key, spec in RULES[name].parameters.items()}
        study.tell(trial, run_episode(name, parameters, 1000 * (seed + 1) + number))
        if number in EPISODE_COUNTS:
            picks.append(study.best_params)
    return picks


def report_search(names, seeds):
    print_header("Rule", "Search", *map(str, EPISODE_COUNTS), "Episodes to match Optuna at 120", "CPU seconds")
    matching_counts = []
    for name in names:
        curves = {}
        for label, trace in ("Optuna", trace_optuna), ("find", trace_find):
            start = time.process_time()
            picks = [trace(name, seed) for seed in seeds]
            seconds = (time.process_time() - start) / len(seeds)
            curves[label] = np.mean([[evaluate_parameters(name, tuple(p.items())) for p in run] for run in picks], 0)
            is_behind = curves[label] < curves["Optuna"][-1]
            count = (*EPISODE_COUNTS, np.inf)[max(np.flatnonzero(is_behind) + 1, default=0)]
            print_row(name, label, *(f"{value:.4g}" for value in curves[label]), count, seconds)
        matching_counts.append(count)
    print(f"\nGeometric mean: {compute_geometric_mean(matching_counts):.0f} episodes")


def report_certification(seeds):
    problem = PROBLEMS["Inventory"]
    target = {"threshold": problem.threshold, "max_episodes": 3000}

    def run_optuna(seed, episode_count):
        policy = partial(
            RULES["Inventory"].function, **trace_optuna("Inventory", seed)[EPISODE_COUNTS.index(episode_count)]
        )
        result = gp.check(make_environment("Inventory"), policy, return_range=problem.return_range, rng=seed, **target)
        return result.verdict == "meets", episode_count + result.episodes

    def run_search(seed):
        result = run_find("Inventory", seed, **target)
        return result.verdict == "found", result.episodes

    print_header("Inventory at cost 900", "Certified", "Mean episodes", "Median", "Worst", "CPU seconds")
    methods = {f"Optuna for {count}, then check": partial(run_optuna, episode_count=count) for count in (60, 120)}
    for label, run in (methods | {"find": run_search}).items():
        start = time.process_time()
        successes, counts = zip(*map(run, seeds), strict=True)
        summary = statistics.fmean(counts), float(statistics.median(counts)), max(counts)
        print_row(label, f"{sum(successes)} of {len(seeds)}", *summary, (time.process_time() - start) / len(seeds))


def report_trees(names, seeds, max_leaves):
    print_header("Problem", "Leaves", "Found", "Mean episodes", "Worst", "CPU seconds", "Lowest simulated mean")
    for name in names:
        problem = TREE_PROBLEMS[name]
        arguments = {"threshold": problem.threshold, "return_range": problem.return_range, "max_episodes": 10_000}
        policies = gp.DecisionTree(max_leaves) if max_leaves else None
        start = time.process_time()
        results = [gp.find(problem.make_environment(), policies=policies, rng=seed, **arguments) for seed in seeds]
        seconds = (time.process_time() - start) / len(seeds)
        counts = [result.episodes for result in results]
        values = [simulate_policy(problem, result.policy) for result in results if result.policy]
        found = f"{len(values)} of {len(seeds)}"
        print_row(name, max_leaves or "any policy", found, statistics.fmean(counts), max(counts), seconds, min(values))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="*", default=list(RULES), choices=list(RULES))
    parser.add_argument("--trees", nargs="*", default=list(TREE_PROBLEMS), choices=list(TREE_PROBLEMS))
    parser.add_argument("--max-leaves", nargs="+", type=int, default=[6, 0], help="0 is the unrestricted search.")
    parser.add_argument("--certify", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100, help="The learners were tuned on seeds below 100.")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    if arguments.certify:
        report_certification(seeds)
    if arguments.rules:
        report_search(arguments.rules, seeds)
    for max_leaves in arguments.max_leaves if arguments.trees else ():
        report_trees(arguments.trees, seeds, max_leaves)


if __name__ == "__main__":
    main()
