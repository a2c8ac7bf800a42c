"""Episodes and time of `find` on continuous, structured and large spaces, beside its peers. Needs the extra [peers]."""

import argparse
import itertools
import resource
import statistics
import time
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from vector_problems import PROBLEMS

import goodpolicy as gp

from harness import print_header, print_row

MAX_EPISODES = 2000
MAX_PEER_TRAINING_EPISODES = 400
SIMULATION_STEPS = 50_000  # Divided by the horizon, the episodes of the independent simulation.


class Measurement(NamedTuple):
    """One run. `search_episodes` precede the certified policy, and `value` is its mean in fresh episodes."""

    is_found: bool
    episodes: int
    search_episodes: int
    seconds: float
    value: float = np.nan


class EpisodeCounter(gym.Wrapper):
    def __init__(self, env, finished):
        super().__init__(env)
        self.finished = finished

    def step(self, action):
        outcome = super().step(action)
        if outcome[2] or outcome[3]:
            self.finished.append(None)
        return outcome


def simulate_policy(problem, policy):
    """Return the mean return of `policy`, without any of goodpolicy's rollout code."""
    env = problem.make_environment()
    total = 0.0
    episode_count = SIMULATION_STEPS // problem.horizon
    for seed in range(episode_count):
        observation, info = env.reset(seed=seed)
        for step in range(problem.horizon):
            observation, reward, terminated, _, info = env.step(policy(observation, step, info))
            total += reward
            if terminated:
                break
    return total / episode_count


def measure_find(problem, seed):
    from goodpolicy.search.search import Search

    policies = []
    register_trial = Search.register_trial
    Search.register_trial = lambda search, decision: (
        policies.append(decision.policy) or register_trial(search, decision)
    )
    start = time.process_time()
    try:
        arguments = {"threshold": problem.threshold, "return_range": problem.return_range, "max_episodes": MAX_EPISODES}
        result = gp.find(problem.make_environment(), rng=seed, **arguments)
    finally:
        Search.register_trial = register_trial
    seconds = time.process_time() - start
    if result.policy is None:
        return Measurement(False, result.episodes, result.episodes, seconds)
    # A table is first run as the network that it was made from, so this counts at most a few episodes too many.
    search_episodes = policies.index(result.policy)
    return Measurement(True, result.episodes, search_episodes, seconds, simulate_policy(problem, result.policy))


def measure_peer(generate_policies, problem, seed):
    """The episodes in which `choose` discards earlier policies are not counted as the peer's search."""
    finished = []
    policies = generate_policies(lambda: EpisodeCounter(problem.make_environment(), finished), seed)
    policies = itertools.takewhile(lambda _: len(finished) <= MAX_PEER_TRAINING_EPISODES, policies)
    start = time.process_time()
    arguments = {"threshold": problem.threshold, "return_range": problem.return_range, "max_episodes": 5 * MAX_EPISODES}
    result = gp.choose(problem.make_environment(), policies, rng=seed, **arguments)
    seconds = time.process_time() - start
    return Measurement(result.verdict == "found", result.episodes + len(finished), len(finished), seconds)


def report_scaling():
    """Time one round on logs of random actions."""
    problem = PROBLEMS["Pendulum"]
    env = problem.make_environment()
    logs = []
    for seed in range(50):
        actions = np.random.default_rng(seed).uniform(-2, 2, (problem.horizon, 1))
        states = [env.reset(seed=seed)[0]]
        outcomes = [env.step(action) for action in actions]
        logs.append((states + [outcome[0] for outcome in outcomes], actions, [outcome[1] for outcome in outcomes]))
    print_header("Transitions", "CPU seconds for the logs and one round", "Peak MB")
    for repeats in (1, 10, 100):
        start = time.process_time()
        gp.find(env, threshold=-200, return_range=problem.return_range, logs=logs * repeats, max_episodes=0, rng=0)
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print_row(repeats * len(logs) * problem.horizon, time.process_time() - start, peak_megabytes)


def report_futility():
    start = time.process_time()
    result = gp.find("Acrobot-v1", threshold=-40, return_range=(-500, 0), rng=100)
    print(f"\n{result}\n{time.process_time() - start:.0f} CPU seconds")


def select_measure(method, name):
    if method == "find":
        return measure_find
    import vector_peers as peers

    if method == "cma-es":
        return partial(measure_peer, peers.generate_cma_policies)
    settings = peers.ZOO_SAC.get(name) if method == "sac" else peers.ZOO_PPO.get(name, {"normalize": True})
    return settings and partial(measure_peer, partial(peers.generate_sb3_checkpoints, method.upper(), settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    parser.add_argument("--methods", nargs="+", default=["find"], choices=["find", "ppo", "sac", "cma-es"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100, help="The learner was tuned on seeds below 100.")
    parser.add_argument("--limits", action="store_true", help="Measure scaling and futility instead.")
    arguments = parser.parse_args()
    if arguments.limits:
        report_scaling()
        report_futility()
        return
    headings = "Problem", "Method", "Found", "Mean episodes", "Worst", "Before the certified policy", "CPU seconds"
    print_header(*headings, "Lowest simulated mean")
    for name, method in itertools.product(arguments.problems, arguments.methods):
        if measure := select_measure(method, name):
            runs = [measure(PROBLEMS[name], arguments.first_seed + index) for index in range(arguments.seeds)]
            print_row(
                name,
                method,
                f"{sum(run.is_found for run in runs)} of {len(runs)}",
                statistics.mean(run.episodes for run in runs),
                max(run.episodes for run in runs),
                statistics.mean(run.search_episodes for run in runs),
                statistics.mean(run.seconds for run in runs),
                min((run.value for run in runs if run.is_found and method == "find"), default=""),
            )


if __name__ == "__main__":
    main()
