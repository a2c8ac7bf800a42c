"""Tests whether outcomes depend on more than the step, the state and the action. It only ever withholds "none"."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.interrupts import defer_interrupt
from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.problem.problem import TabularProblem

# The columns of a row. The first step has the context −1. A period is the bit length of the episode's index.
# REWARD holds a float's bits.
STEP, STATE, ACTION, PREVIOUS_STATE, PREVIOUS_ACTION, PERIOD, NEXT_STATE, REWARD = range(8)
VIOLATIONS = {
    PREVIOUS_ACTION: "outcomes depend on the previous action, so the states are not Markov",
    PREVIOUS_STATE: "outcomes depend on the previous state, so the states are not Markov",
    PERIOD: "outcomes differ between early and late episodes, so the environment changes",
}
HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=8) | 1


@dataclass(frozen=True)
class MarkovTestConfig:
    """Attributes:
    min_log_bayes_factor: The evidence of a dependence at which "none" is withheld at once.
    suspect_log_bayes_factor: The evidence at which "none" is deferred, to collect more episodes.
    min_episode_count: With more than one step, "none" is deferred until then, since fewer can show no dependence.
    max_deferral_ratio: If that evidence lasts while the episodes grow by this factor, "none" is withheld.
    prior_strengths: The pseudo-counts with which a cell's pooled distribution is the prior in each context.
    dependent_shares: The prior probabilities that a cell depends on the context.
    max_row_count: Further episodes are ignored once there are this many distinct rows.
    max_pending_steps: The steps that are buffered before they are counted.
    """

    min_log_bayes_factor: float = 10.0
    suspect_log_bayes_factor: float = 2.0
    min_episode_count: int = 50
    max_deferral_ratio: float = 4.0
    prior_strengths: tuple[float, ...] = (1.0, 4.0, 32.0)
    dependent_shares: tuple[float, ...] = (0.5, 0.1, 0.01)
    max_row_count: int = 2**18
    max_pending_steps: int = 2**17


MARKOV_TEST = MarkovTestConfig()


class Dependence(NamedTuple):
    """Evidence against the Markov property. If it is not conclusive, more episodes will settle it."""

    description: str
    is_conclusive: bool


class MarkovTest:
    """Counts each step together with its context: the previous state, the previous action and the period."""

    def __init__(self, problem: TabularProblem) -> None:
        self._problem = problem
        self._rows = np.empty((0, len(HASH_MULTIPLIERS)), np.int64)
        self._counts: Any = np.empty(0)
        self._episode_count = 0
        self._deadline = math.inf  # The episode count at which a suspicion becomes conclusive.
        self._pending: list[Episode] = []
        self._pending_step_count = 0

    def add(self, episode: Episode) -> None:
        if len(self._rows) < MARKOV_TEST.max_row_count:
            self._pending.append(episode)
            self._pending_step_count += len(episode.actions)
            if self._pending_step_count > MARKOV_TEST.max_pending_steps:
                self._flush()

    def detect_dependence(self) -> Dependence | None:
        """Return the strongest dependence of the next state or the reward on a context, unless it is negligible."""
        self._flush()
        log_factor, description = max(self._compute_evidence(), default=(0.0, ""))
        if log_factor <= MARKOV_TEST.suspect_log_bayes_factor:
            is_early = self._problem.horizon > 1 and self._episode_count < MARKOV_TEST.min_episode_count
            return (
                Dependence("", is_conclusive=False)
                if is_early and len(self._rows) < MARKOV_TEST.max_row_count
                else None
            )
        self._deadline = min(self._deadline, MARKOV_TEST.max_deferral_ratio * self._episode_count)
        is_final = self._episode_count >= self._deadline or len(self._rows) >= MARKOV_TEST.max_row_count
        return Dependence(description, is_final or log_factor > MARKOV_TEST.min_log_bayes_factor)

    def snapshot(self) -> dict[str, Any]:
        self._flush()
        return {
            "rows": self._rows,
            "counts": self._counts,
            "episode_count": self._episode_count,
            "deadline": self._deadline,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._counts = np.asarray(state["counts"], np.float64)
        self._rows = np.asarray(state["rows"], np.int64).reshape(len(self._counts), len(HASH_MULTIPLIERS))
        self._episode_count = int(state["episode_count"])
        self._deadline = float(state["deadline"])

    def _compute_evidence(self) -> Iterator[tuple[float, str]]:
        """Yield a log Bayes factor and a description for each context and each kind of outcome."""
        rows = self._rows
        counts = self._counts
        if not len(rows):
            return
        cells = _label_rows(rows[:, [STEP, STATE, ACTION]])
        rewards = rows[:, REWARD].copy().view(np.float64)
        mean_rewards = (np.bincount(cells, counts * rewards) / np.bincount(cells, counts))[cells]
        is_high_reward = (rewards > mean_rewards) & ~np.isclose(rewards, mean_rewards, 1e-12, 0)
        for outcomes in rows[:, NEXT_STATE], is_high_reward:
            if np.ptp(outcomes.astype(np.int64)):
                for column, description in VIOLATIONS.items():
                    yield compute_log_bayes_factor(cells, rows[:, column], outcomes, counts), description

    def _flush(self) -> None:
        if not self._pending:
            return
        rows = np.concatenate([self._rows, self._build_rows(self._pending)])
        _, first_rows, labels = np.unique(_hash_rows(rows), return_index=True, return_inverse=True)
        with defer_interrupt:
            self._counts = np.bincount(labels, np.append(self._counts, np.ones(self._pending_step_count)))
            self._rows = rows[first_rows]
            self._episode_count += len(self._pending)
            self._pending = []
            self._pending_step_count = 0

    def _build_rows(self, episodes: list[Episode]) -> Ints:
        problem = self._problem
        lengths = np.array([len(episode.actions) for episode in episodes])
        ends = lengths.cumsum()
        steps = np.arange(ends[-1]) - (ends - lengths).repeat(lengths)
        paths = np.concatenate([episode.states for episode in episodes])
        positions = np.arange(ends[-1]) + np.arange(len(episodes)).repeat(lengths)
        rows = np.zeros((ends[-1], len(HASH_MULTIPLIERS)), np.int64)
        rows[:, STATE] = paths[positions]
        rows[:, ACTION] = np.concatenate([episode.actions for episode in episodes])
        rows[:, PREVIOUS_STATE] = np.where(steps > 0, np.roll(rows[:, STATE], 1), -1)
        rows[:, PREVIOUS_ACTION] = np.where(steps > 0, np.roll(rows[:, ACTION], 1), -1)
        rows[:, PERIOD] = np.frexp(self._episode_count + np.arange(len(episodes)))[1].repeat(lengths)
        rows[:, NEXT_STATE] = paths[positions + 1]
        # Without pooling, the state after the last step is irrelevant, and files may omit it.
        is_final = np.array([episode.terminated or not problem.stationary for episode in episodes])
        rows[ends[is_final] - 1, NEXT_STATE] = -1
        if not problem.stationary:
            rows[:, STEP] = steps
        if problem.rewards is None:
            rows[:, REWARD] = np.concatenate([episode.rewards for episode in episodes]).view(np.int64)
        return rows


def compute_log_bayes_factor(cells: Ints, contexts: Ints, outcomes: Any, counts: Floats) -> float:
    """Return the log Bayes factor for a dependence of `outcomes` on `contexts` within some of the `cells`.

    Under the null hypothesis, each cell has its maximum-likelihood distribution. Under the alternative, each of its
    contexts has its own, drawn from a Dirichlet distribution around that one.

    Args:
        cells: Shape (rows,). Labels from 0.
        contexts: Shape (rows,). Any integers.
        outcomes: Shape (rows,). Any integers.
        counts: Shape (rows,). How often each row occurred.
    """
    from scipy.special import gammaln  # A slow import that most runs never need.

    groups = _label_rows(np.column_stack([cells, contexts]))
    pooled_outcomes = _label_rows(np.column_stack([cells, outcomes]))
    entries = _label_rows(np.column_stack([groups, outcomes]))
    probabilities = np.bincount(pooled_outcomes, counts)[pooled_outcomes] / np.bincount(cells, counts)[cells]
    group_counts = np.bincount(groups, counts)
    entry_counts = np.bincount(entries, counts)
    group_cells = cells[np.unique(groups, return_index=True)[1]]
    entry_rows = np.unique(entries, return_index=True)[1]
    is_testable = np.bincount(group_cells) > 1

    best = 0.0
    for strength in MARKOV_TEST.prior_strengths:
        priors = strength * probabilities[entry_rows]
        entry_terms = gammaln(priors + entry_counts) - gammaln(priors) - entry_counts * np.log(priors / strength)
        group_terms = gammaln(strength + group_counts) - gammaln(strength)
        log_factors = (np.bincount(cells[entry_rows], entry_terms) - np.bincount(group_cells, group_terms))[is_testable]
        for share in MARKOV_TEST.dependent_shares:
            best = max(best, float(np.logaddexp(np.log1p(-share), np.log(share) + log_factors).sum()))
    return best


def _hash_rows(rows: Ints) -> Ints:
    """A collision would only merge two rows of the test."""
    mixed = rows * HASH_MULTIPLIERS[: rows.shape[1]]
    return np.asarray((mixed ^ (mixed >> 31)) @ HASH_MULTIPLIERS[: rows.shape[1]])


def _label_rows(rows: Ints) -> Ints:
    """Return a label from 0 for each row, equal for equal rows."""
    return np.unique(_hash_rows(rows), return_inverse=True)[1]
