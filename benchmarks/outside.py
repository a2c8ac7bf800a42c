"""Episodes on problems from elsewhere. The argument is a directory of converted QVBS models, with its index.json."""

import json
import sys
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np

import goodpolicy as gp

from harness import compute_geometric_mean, map_on_all_cores, print_header, print_row
from varied_problems import TimedRoom

THRESHOLD_SHARE = 0.25  # Of the way from the optimum to random play.
NONE_THRESHOLDS = {"firewire": 0.382, "wlan": 0.938, "wlan5_collisions": 0.5, "pacman": 0.499}
NONE_THRESHOLDS |= {"tireworld": 0.289, "cdrive": 0.757, "csma": 0.354}
MAX_EPISODES = 600_000


class TrueState(gym.ObservationWrapper):
    """Shows a MiniGrid agent's position and heading."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.MultiDiscrete([env.unwrapped.width, env.unwrapped.height, 4])

    def observation(self, observation):
        return np.array([*self.unwrapped.agent_pos, self.unwrapped.agent_dir])


def make_minigrid():
    return TrueState(gym.make("minigrid:MiniGrid-Empty-5x5-v0"))


ROOM_ARGUMENTS = {"threshold": 0.8, "horizon": 100, "return_range": (0, 1)}
ENVIRONMENTS = {
    "TimedRoom 0.8": (TimedRoom, ROOM_ARGUMENTS, 20),
    "MiniGrid-Empty-5x5 0.8": (make_minigrid, ROOM_ARGUMENTS, 20),
    "Rainy Taxi −5": (lambda: gym.make("Taxi-v4", is_rainy=True), {"threshold": -5, "reward_range": (-10, 20)}, 6),
}


def read_index(directory):
    return json.loads(Path(directory, "index.json").read_text())["models"]


@cache
def load_case(directory, name, verdict):
    """Return a model, and the arguments for which `verdict` is right."""
    entry = read_index(directory)[name]
    arguments = {"minimize": entry["minimize"], "return_range": entry["return_range"]}
    if verdict == "none":
        arguments |= {"threshold": NONE_THRESHOLDS[name], "stationary": True}
    else:
        arguments["threshold"] = entry["storm_value"] + THRESHOLD_SHARE * (entry["random_value"] - entry["storm_value"])
    return gp.MDP.load(Path(directory, f"{name}.npz")), arguments


def run_model(directory, name, verdict, seed):
    model, arguments = load_case(directory, name, verdict)
    result = gp.find(model, rng=seed, max_episodes=MAX_EPISODES, **arguments)
    return result.episodes, result.verdict == verdict


def run_environment(name, seed):
    make_environment, arguments, _ = ENVIRONMENTS[name]
    result = gp.find(make_environment(), rng=seed, max_episodes=16_000, **arguments)
    return result.episodes, result.verdict == "found"


def measure_runs(function, arguments, seed_count):
    """Return the decided runs, the mean episodes, and the most."""
    episodes, is_decided = np.array(map_on_all_cores(function, [(*arguments, 1000 + k) for k in range(seed_count)])).T
    return f"{is_decided.sum()} of {seed_count}", float(episodes.mean()), int(episodes.max())


def report_models(directory):
    print_header("Model", "Found", "Mean", "Worst", "Floor", "Ratio")
    ratios = []
    for name in read_index(directory):
        model, arguments = load_case(directory, name, "found")
        columns = measure_runs(run_model, (directory, name, "found"), 1 if name == "gathering" else 10)
        floor = gp.bounds.floor(model, **arguments)
        ratios += [columns[1] / floor] * (name != "gathering")
        print_row(name, *columns, floor, columns[1] / floor)
    print(f"\nGeometric mean of the ratio, without gathering: {compute_geometric_mean(ratios):.2f}")
    print_header("Model", "None", "Mean", "Worst")
    for name, threshold in NONE_THRESHOLDS.items():
        print_row(f"{name} {threshold}", *measure_runs(run_model, (directory, name, "none"), 2))


if __name__ == "__main__":
    from outside import report_models, run_environment  # Workers then import this file, and keep its cache.

    print_header("Environment", "Found", "Mean", "Worst")
    for environment_name, (_, _, count) in ENVIRONMENTS.items():
        print_row(environment_name, *measure_runs(run_environment, (environment_name,), count))
    for model_directory in sys.argv[1:]:
        report_models(model_directory)
