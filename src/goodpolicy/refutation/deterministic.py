"""One budget for the unseen outcomes of all pairs that have shown a single outcome. See docs/guarantees.md."""

import math

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.interrupts import defer_interrupt
from goodpolicy.counts.transition_counts import MAX_PENDING_STEPS, KeyedTable
from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.problem.problem import TabularProblem
from goodpolicy.refutation.backward_pass_kernels import GroupedSamples
from goodpolicy.refutation.deterministic_kernels import (
    HAS_VARIED,
    REPEAT_COUNT,
    compute_distances,
    compute_max_probabilities,
    count_repeats,
)

# Stored runs depend on both.
MIN_REPEAT_COUNT = 32  # m
RESERVE = 0.1  # ε


class DeterministicPairs:
    """Counts how often each pair has repeated its first outcome. If the problem is stationary, its budget fails with
    probability at most exp(`log_delta`).
    """

    def __init__(self, problem: TabularProblem, log_delta: float) -> None:
        self._problem = problem
        self._log_delta = log_delta
        self._repeats = KeyedTable(2, 4, np.int64)  # state id, action -> the rows of `count_repeats`
        self._pending_episodes: list[Episode] = []

    def add_episode(self, episode: Episode) -> None:
        """Take the next episode in launch order. None may be missing before it."""
        self._pending_episodes.append(episode)
        if len(self._pending_episodes) * self._problem.horizon > MAX_PENDING_STEPS:
            self._flush()

    def compute_unseen_probabilities(
        self, samples: GroupedSamples, state_ids: Ints, log_odds: float, margin: float, growth: float = 1.0
    ) -> Floats:
        """Return u for each group: the probability of an unseen outcome that `margin` does not cover, or ∞.

        Args:
            samples: Pooled over the steps.
            state_ids: The id of each state index.
            log_odds: That of the cell bound.
            growth: A factor on the counts, for a forecast.
        """
        self._flush()
        columns = self._repeats.get_or_insert(state_ids[samples.state], samples.action)
        repeat_counts, has_varied = self._repeats.data[[REPEAT_COUNT, HAS_VARIED]]
        late_count = np.count_nonzero(has_varied * (repeat_counts >= MIN_REPEAT_COUNT))
        budget = (-self._log_delta - late_count * math.log(RESERVE)) / (1 - RESERVE)
        excess_counts = growth * repeat_counts[columns] - MIN_REPEAT_COUNT
        groups = np.flatnonzero((excess_counts > 0) & (np.diff(samples.outcome_indptr) == 1))
        probabilities = np.full(len(columns), math.inf)
        if len(groups):
            low, high = self._problem.target.return_limits
            visits = compute_max_visits(samples, groups, self._problem.horizon, log_odds)
            covered = margin / (high - low) / visits.clip(min=1e-100)
            probabilities[groups] = (budget / excess_counts[groups] - covered).clip(min=0)
        return probabilities

    def snapshot(self) -> dict[str, Ints]:
        self._flush()
        return {"pairs": self._repeats.keys.copy(), "repeats": self._repeats.data.copy()}

    def restore(self, state: dict[str, Ints]) -> None:
        columns = self._repeats.get_or_insert(*state["pairs"])
        self._repeats.data[:, columns] = state["repeats"]

    def _flush(self) -> None:
        if not (episodes := self._pending_episodes):
            return
        states = np.concatenate([episode.states[:-1] for episode in episodes])
        actions = np.concatenate([episode.actions for episode in episodes])
        next_states = np.concatenate([episode.states[1:] for episode in episodes], dtype=np.int64)
        ends = np.cumsum([len(episode.actions) for episode in episodes]) - 1
        next_states[ends[[episode.terminated for episode in episodes]]] ^= -1
        rewards = np.concatenate([episode.rewards for episode in episodes]) * (self._problem.rewards is None) + 0.0
        with defer_interrupt:
            columns = self._repeats.get_or_insert(states, actions)
            count_repeats(self._repeats.buffer, columns, next_states, rewards.view(np.int64))
            self._pending_episodes = []


def compute_max_visits(samples: GroupedSamples, groups: Ints, horizon: int, log_odds: float) -> Floats:
    """Bound the expected visits to `groups`, which have one outcome each, under any policy and any law in the balls."""
    from scipy.sparse import coo_array, csgraph  # A slow import that most runs never need.

    state_count = len(samples.start_counts)
    group = np.arange(len(samples.state)).repeat(np.diff(samples.outcome_indptr))
    totals = np.add.reduceat(samples.weight, samples.outcome_indptr[:-1])  # Lost samples would only lower the bound.
    is_edge = samples.next_state >= 0
    coordinates = group[is_edge], samples.next_state[is_edge]
    moves = coo_array((samples.weight[is_edge], coordinates), (len(totals), state_count))
    moves.sum_duplicates()  # Of outcomes that differ only in their reward.
    edges, edge = np.unique(samples.state[moves.row] * state_count + moves.col, return_inverse=True)
    source, target = np.divmod(edges, state_count)
    probability = np.zeros(len(edges))
    np.maximum.at(probability, edge, _compute_max_probabilities(moves.data, totals[moves.row], log_odds))

    is_start = samples.start_counts > 0
    start_totals = np.full(is_start.sum(), samples.start_counts.sum())
    occupancy = np.zeros(state_count)
    occupancy[is_start] = _compute_max_probabilities(samples.start_counts[is_start], start_totals, log_odds)
    state_visits = np.zeros(state_count)
    for _ in range(horizon):
        state_visits += occupancy
        occupancy = np.bincount(target, occupancy[source] * probability, state_count).clip(max=1)

    # A cycle stays within one strongly connected component.
    graph = coo_array((np.ones(len(edges)), (source, target)), (state_count, state_count))
    component = csgraph.connected_components(graph, connection="strong")[1]
    is_inner = component[source] == component[target]
    indptr = source[is_inner].searchsorted(np.arange(state_count + 1))
    state, next_state = samples.state[groups], samples.next_state[samples.outcome_indptr[groups]]
    is_cyclic = (next_state >= 0) & (component[state] == component[next_state.clip(min=0)])
    distances = np.empty(is_cyclic.sum(), np.int64)
    scratch = np.zeros((3, state_count), np.int64)
    compute_distances(indptr, target[is_inner], next_state[is_cyclic], state[is_cyclic], horizon, scratch, distances)
    path_visits = np.ones(len(groups))
    path_visits[is_cyclic] = np.ceil(horizon / (distances + 1))
    visits: Floats = np.minimum(path_visits, state_visits[state])
    return visits


def _compute_max_probabilities(counts: Floats, totals: Floats, log_odds: float) -> Floats:
    compute_max_probabilities(counts, totals, log_odds, np.empty((2, 2)), probabilities := np.empty(len(counts)))
    return probabilities
