"""Rules with parameters, and the problems that they control. Higher returns are better in all of them."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy import stats
from vector_problems import PROBLEMS, VectorProblem


class RuleProblem(NamedTuple):
    """`problem` is `None` if `function` is a simulation, whose returns then lie in `return_range`."""

    function: Callable
    parameters: dict
    problem: VectorProblem | None
    is_held_out: bool = False
    return_range: tuple[float, float] | None = None


def compute_order(observation, reorder_point, order_up_to):
    """The (s, S) rule."""
    position = int(observation.sum())
    return min(50, max(0, order_up_to - position)) if position <= reorder_point else 0


def schedule_servers(observation, step, base, amplitude, peak_hour, jobs_per_server):
    """Follow a daily curve, plus a server for every few waiting jobs."""
    desired = base + amplitude * np.cos(2 * np.pi * (step - peak_hour) / 24) + observation[0] / jobs_per_server
    return int(np.sign(round(desired) - observation[1]))


class DoseController:
    """A proportional-integral controller on a smoothed measurement. Its memory is hidden from the observation."""

    def __init__(self, proportional_gain, integral_gain, initial_dose, smoothing):
        self.gains = proportional_gain, integral_gain
        self.smoothing = smoothing
        self.integral = initial_dose
        self.error = 1.0

    def __call__(self, observation):
        self.error += (1 - self.smoothing) * (1 - observation[0] - self.error)
        self.integral += self.gains[1] * self.error
        return np.array([min(1.0, max(0.0, self.integral + self.gains[0] * self.error))], np.float32)


def trade_in_bands(observation, step, buy_below, sell_above, charge_slope, closing_steps):
    """Buy and sell outside a band that falls with the charge, and sell out at the end."""
    charge = observation["charge"]
    price = observation["price"][0] + charge_slope * charge
    if charge and (price > sell_above or step >= 48 - closing_steps):
        return 0
    return 2 if charge < 5 and price < buy_below and step < 48 - closing_steps else 1


def hedge_release(observation, hedge_below, hedge_shape, spill_above, pump_below):
    """Ration the release at a low volume, spill at a high one, and pump at a low one."""
    volume = observation[0]
    share = min(1.0, volume / hedge_below)
    share = {"linear": share, "root": share**0.5, "step": 1.0 if share == 1 else 0.7}[hedge_shape]
    release = min(25.0, 10 * share + max(0.0, volume - spill_above))
    return {"release": np.array([release]), "pump": np.array([volume < pump_below], np.int8)}


def simulate_maintenance(rng, replace_after, inspect_every, wear_limit, crew_count):
    """One year of eight machines as a discrete-event simulation. Return minus the cost, at most 3,000."""
    lives = 120 * rng.weibull(2.5, (8, 400))
    repair_times = rng.exponential(1.0, (8, 400))
    crews = [0.0] * crew_count
    cost = 60.0 * crew_count + 0.5 * 8 * 365 / inspect_every

    def schedule_stop(machine, cycle, start):
        life = lives[machine, cycle]
        planned = min(replace_after, np.ceil(wear_limit * life / inspect_every) * inspect_every)
        return start + min(life, planned), machine, cycle, life < planned

    events = sorted(schedule_stop(machine, 0, 0.0) for machine in range(8))
    while events[0][0] < 365:
        time, machine, cycle, has_failed = heapq.heappop(events)
        end = max(time, crews[0]) + repair_times[machine, cycle] * (6 if has_failed else 2)
        heapq.heapreplace(crews, end)
        cost += (30 if has_failed else 5) + 2 * (end - time)
        heapq.heappush(events, schedule_stop(machine, cycle + 1, end))
    return -min(cost, 3000.0)


RULES = {
    "Inventory": RuleProblem(
        compute_order, {"reorder_point": range(101), "order_up_to": range(151)}, PROBLEMS["Inventory"]
    ),
    "ServerPool": RuleProblem(
        schedule_servers,
        {"base": (0, 8), "amplitude": (0, 5), "peak_hour": range(24), "jobs_per_server": stats.loguniform(1, 100)},
        PROBLEMS["ServerPool"],
    ),
    "Infusion": RuleProblem(
        DoseController,
        {
            "proportional_gain": stats.loguniform(0.02, 3),
            "integral_gain": stats.loguniform(0.002, 0.5),
            "initial_dose": (0, 0.6),
            "smoothing": (0, 0.9),
        },
        PROBLEMS["Infusion"],
    ),
    "Battery": RuleProblem(
        trade_in_bands,
        {"buy_below": (0, 2), "sell_above": (0, 2), "charge_slope": (0, 0.3), "closing_steps": range(20)},
        PROBLEMS["Battery"],
        is_held_out=True,
    ),
    "Reservoir": RuleProblem(
        hedge_release,
        {
            "hedge_below": (1, 100),
            "hedge_shape": ["linear", "root", "step"],
            "spill_above": (30, 100),
            "pump_below": (0, 100),
        },
        PROBLEMS["Reservoir"],
        is_held_out=True,
    ),
    "Maintenance": RuleProblem(
        simulate_maintenance,
        {
            "replace_after": (10, 300),
            "inspect_every": stats.loguniform(1, 100),
            "wear_limit": (0.2, 1.0),
            "crew_count": range(1, 6),
        },
        None,
        is_held_out=True,
        return_range=(-3000, 0),
    ),
}


class TreatmentTrial(gym.Env):
    """Up to three stages of a drug, therapy or both. The observation is (age, symptom score).

    A score below 5 is remission, which pays 1 and ends the episode. After each stage, 4% of patients drop out.
    """

    def __init__(self):
        self.observation_space = gym.spaces.Box(np.array([18.0, 0.0]), np.array([85.0, 27.0]), dtype=np.float64)
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.patient = self.np_random.uniform([18, 10], [85, 24])
        self.responsiveness = self.np_random.normal(0, 1.2)
        return self.patient.copy(), {}

    def step(self, action):
        age, score = self.patient
        drug = 7.3 - 0.06 * age
        therapy = 1.8 + 0.04 * age
        both = 2.7 + 0.15 * score - 0.04 * max(0, age - 55)
        change = self.np_random.normal(0, 2.5) - (drug, therapy, both)[action] - self.responsiveness
        self.patient[1] = np.clip(score + change, 0, 27)
        has_dropped_out = self.np_random.random() < 0.04
        is_in_remission = bool(self.patient[1] < 5) and not has_dropped_out
        return self.patient.copy(), float(is_in_remission), has_dropped_out or is_in_remission, False, {}


TREATMENT = VectorProblem(lambda: gym.wrappers.TimeLimit(TreatmentTrial(), 3), 3, 0.52, (0, 1), (0, 1))
