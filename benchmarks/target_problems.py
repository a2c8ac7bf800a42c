"""Problems whose targets are a service level, a risk measure or a standard of care."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Autoscaler(gym.Env):
    """One to six servers for two queues, over a day. The reward is the hour's server count.

    An action is (0, 1 or 2 to remove, keep or add a server; the queue that is served first). `info` counts the
    arrivals and the requests that overflow a queue of 20.
    """

    def __init__(self):
        self.observation_space = spaces.MultiDiscrete([21, 21, 6], start=[0, 0, 1])
        self.action_space = spaces.MultiDiscrete([3, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = [0, 0, 2]
        self.hour = 0
        return np.array(self.state), {}

    def step(self, action):
        move, first = map(int, action)
        server_count = self.state[2]
        capacity = int(self.np_random.poisson(3 * server_count))
        arrivals = self.np_random.poisson(5 - 3.5 * np.cos(np.pi * self.hour / 12), 2).clip(max=20).tolist()
        dropped = 0
        for queue in first, 1 - first:
            backlog = self.state[queue] + arrivals[queue]
            remaining = max(0, backlog - capacity)
            capacity -= backlog - remaining
            self.state[queue] = min(remaining, 20)
            dropped += remaining - self.state[queue]
        self.state[2] = min(6, max(1, server_count + move - 1))
        self.hour += 1
        return np.array(self.state), float(server_count), False, False, {"arrivals": sum(arrivals), "dropped": dropped}


def compute_scaling(observation, scale_down_at, scale_up_at):
    """Add a server at a high backlog, remove one at a low backlog, and serve the longer queue first."""
    backlog = observation[0] + observation[1]
    move = 2 if backlog >= scale_up_at else int(backlog > scale_down_at)
    return np.array([move, int(observation[1] > observation[0])])


class Market(gym.Env):
    """A quarter of daily prices with a hidden, slow drift. The action is the position, and trading has a cost.

    The observation is the 5-day and the 20-day momentum, and the position.
    """

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        drifts = [self.np_random.normal(0, 0.0025)]
        for shock in self.np_random.normal(0, 0.0006, 83).tolist():
            drifts.append(0.97 * drifts[-1] + shock)
        changes = (drifts[1:] + 0.007 * self.np_random.standard_t(4, 83)).clip(-0.1, 0.1)
        self.prices = [0.0, *changes.cumsum().tolist()]
        self.day = 20
        self.position = 0
        return self._get_observation(), {}

    def step(self, action):
        profit = action * (self.prices[self.day + 1] - self.prices[self.day]) - 2e-4 * abs(action - self.position)
        self.position = int(action)
        self.day += 1
        return self._get_observation(), float(profit), False, False, {}

    def _get_observation(self):
        momenta = [(self.prices[self.day] - self.prices[self.day - days]) / (0.01 * days**0.5) for days in (5, 20)]
        return np.array([*momenta, self.position])


def compute_position(observation, band=0.0):
    """Follow the 20-day momentum once it leaves the band."""
    return int(np.sign(observation[1])) if abs(observation[1]) > band else int(observation[2])


def choose_standard_care(observation, step):
    """The drug twice, and then both treatments."""
    return 2 * (step == 2)
