"""Upper bounds on the expected return of every policy of a tabular problem. See docs/guarantees.md."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.counts.step_dependence import compute_step_dependence
from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.problem import TabularProblem
from goodpolicy.refutation.backward_pass import BackwardPass
from goodpolicy.refutation.backward_pass_kernels import BackwardPassBuffers
from goodpolicy.refutation.base import Refuter
from goodpolicy.refutation.deterministic import DeterministicPairs
from goodpolicy.refutation.markov_test import Dependence, MarkovTest
from goodpolicy.refutation.reorder_buffer import ReorderBuffer
from goodpolicy.serialization.episodes import decode_checkpoint_episode, encode_checkpoint_episode
from goodpolicy.verification.wealth import WealthProcess

MIN_LEVEL_DELTA = 1e-305  # Below this, the Gamma quantile is not accurate.
MAX_STEP_DEPENDENCE_LOG_ODDS = 30  # Above these odds that steps differ, `stationary` is contradicted.


class BoundShares(NamedTuple):
    """How the refuter divides its δ. A run stores them, because its bound depends on them.

    Attributes:
        cell_share: The share of the cell bound.
        level_shares: The share of the rest for each level of the summed bound, from level 1.
        deterministic_share: The share of the deterministic bound.
    """

    cell_share: float
    level_shares: tuple[float, ...]
    deterministic_share: float

    @classmethod
    def select(cls, problem: TabularProblem) -> "BoundShares":
        """A run ends at a margin of about half its gap, so these favour gaps of about a tenth of the range."""
        weights = [0.6 ** abs(level - 4.5) for level in range(1, 13)]
        cell_share = 1.0 if problem.horizon == 1 else 0.5 if problem.stationary else 0.2
        deterministic_share = 0.1 * (problem.stationary and problem.horizon > 1)
        return cls(cell_share, tuple(weight / sum(weights) for weight in weights), deterministic_share)

    @classmethod
    def decode(cls, record: dict[str, Any]) -> "BoundShares":
        """A run that began before format version 4 has no deterministic bound."""
        level_shares = tuple(map(float, record["level_shares"]))
        return cls(float(record["cell_share"]), level_shares, float(record.get("deterministic_share", 0)))

    def encode(self) -> dict[str, Any]:
        return {
            "cell_share": self.cell_share,
            "level_shares": list(self.level_shares),
            "deterministic_share": self.deterministic_share,
        }


class UpperBound(NamedTuple):
    """One bound, and where more samples would lower it.

    Attributes:
        is_pooled: Whether a sample at one step counts at every step.
        greedy_policy: The policy that attains the bound.
        state_ids: Shape (visited states,).
        gain: Shape (horizon, visited states). The fall in a greedy cell's bound from one more sample.
    """

    value: float
    is_pooled: bool
    greedy_policy: Policy
    state_ids: Ints
    gain: Floats


class TabularRefuter(Refuter):
    """Reads episodes in launch order. If the states are Markov, it errs with probability at most exp(`log_delta`)."""

    def __init__(self, problem: TabularProblem, log_delta: float, shares: BoundShares) -> None:
        self.problem = problem
        self.counts = TransitionCounts(problem)
        self.reorder_buffer: ReorderBuffer[tuple[Any, Episode | None]] = ReorderBuffer()
        self.upper_bound = problem.target.return_range[1]
        self.needs_markov_declaration = not problem.markov
        self._log_delta = log_delta
        self._shares = shares
        self._lost_counts: Counter[Policy | None] = Counter()  # `None` stands for any policy that is not a table.
        self._markov_test = MarkovTest(problem)
        self._deterministic_pairs = self._create_deterministic_pairs()
        self._step_count = 0
        # Where rewards are known, the last step has nothing left to estimate.
        self._uncertain_step_count = problem.horizon - (problem.rewards is not None)

    @property
    def levels(self) -> range:
        return range(1, len(self._shares.level_shares) + 1)

    def record_result(self, number: int, policy: Any, outcome: Episode | None) -> None:
        for released_policy, episode in self.reorder_buffer.push(number, (policy, outcome)):
            if episode is None:
                self._lost_counts[released_policy if isinstance(released_policy, Policy) else None] += 1
            else:
                self.counts.add_episode(episode)
                self._markov_test.add(episode)
                self._step_count += len(episode.actions)
                if self._deterministic_pairs and not self._lost_counts:  # A lost episode may hide a second outcome.
                    self._deterministic_pairs.add_episode(episode)

    def update_bound(
        self, levels: Iterable[int] = (), margin: float = 0.0, process: WealthProcess | None = None
    ) -> list[UpperBound]:
        """Set `upper_bound`, `is_refuted` and `violation` from `compute_bounds`, and return those bounds.

        Args:
            process: The wealth process of a candidate, whose lower bound may contradict the upper bound.
        """
        bounds = [] if self.is_refuted else self.compute_bounds(levels, margin)
        if bounds:
            value = min(bound.value for bound in bounds) + self.problem.target.rounding_tolerance
            is_low = value < self.problem.target.refutation_threshold
            if is_low and process is not None and process.compute_lower_bound() > value:
                self.violation = "a policy was shown to beat the bound on all policies, so the states are not Markov"
            self._set_bound(value)
        return bounds

    def compute_bounds(self, levels: Iterable[int] = (), margin: float = 0.0) -> list[UpperBound]:
        """Return the cell bound, then the other bounds. All hold together, at all times.

        Args:
            levels: Those of the summed bound.
            margin: e for the deterministic bound, which is left out if this is 0 or no pair qualifies.
        """
        self.counts.flush()
        if not self.counts.episode_count:
            return []
        is_pooled = self.problem.stationary
        rates = {level: rate for level in levels if (rate := self._compute_rate(level)) < math.inf}
        backward_pass = BackwardPass(self.counts, self._lost_counts, is_pooled)
        self.violation = self.violation or self._detect_impossible_data(backward_pass.best_path_return)

        state_ids = self.counts.get_state_ids()
        value, cell = backward_pass.compute_cell_bound(self._compute_log_odds(), keep_all_steps=bool(rates))
        passes = [(value, is_pooled, cell)]
        for level, rate in rates.items():
            value, summed = backward_pass.compute_summed_bound(rate, cell.q)
            passes.append((value + self.compute_margin(level), False, summed))
        if exact := self._compute_deterministic_bound(backward_pass, cell, margin):
            passes.append((exact[0], True, exact[1]))
        fallback = np.zeros(self.problem.horizon, np.int32)
        return [
            UpperBound(
                value,
                pooled,
                self.problem.build_sparse_policy(state_ids, each.greedy.T, fallback),
                state_ids,
                each.gain,
            )
            for value, pooled, each in passes
        ]

    def compute_margin(self, level: int) -> float:
        """Return e, which `level` of the summed bound adds to the value of the initial cell."""
        low, high = self.problem.target.return_limits
        return (high - low) / 2.0**level

    def extrapolate_upper_bound(self, growth: float, margin: float = 0.0) -> float:
        """Return the pooled bound if every count were multiplied by `growth`. It is a forecast, not evidence."""
        self.counts.flush()
        backward_pass = BackwardPass(self.counts, self._lost_counts, is_pooled=True)
        backward_pass.scale_counts(growth)
        value, cell = backward_pass.compute_cell_bound(self._compute_log_odds(), keep_all_steps=False)
        exact = self._compute_deterministic_bound(backward_pass, cell, margin, growth)
        return value if exact is None else min(value, exact[0])

    def compute_step_dependence(self) -> float:
        """Return the log odds that the outcomes differ by step."""
        self.counts.flush()
        return compute_step_dependence(self.counts)[1]

    def count_cells(self) -> int:
        """Return the steps times the visited states times the actions."""
        self.counts.flush()
        return self.problem.horizon * self.counts.states.size * self.problem.actions.size

    def has_step_for_each_cell(self) -> bool:
        """With fewer observed steps than cells, the bounds are slow to compute and nearly trivial."""
        counted_cells = self.problem.horizon * max(1, self.counts.states.size) * self.problem.actions.size
        return self._step_count >= counted_cells and self._step_count >= self.count_cells()

    def snapshot(self, encode_policy: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            "log_delta": self._log_delta,
            **self._shares.encode(),
            "upper_bound": self.upper_bound,
            "released_count": self.reorder_buffer.released_count,
            "waiting": [
                {"number": number, "policy": encode_policy(policy), "episode": encode_checkpoint_episode(episode)}
                for number, (policy, episode) in self.reorder_buffer.waiting.items()
            ],
            "lost": [{"policy": encode_policy(policy), "count": count} for policy, count in self._lost_counts.items()],
            "counts": self.counts.snapshot(),
            "markov_test": self._markov_test.snapshot(),
            "deterministic_pairs": self._deterministic_pairs and self._deterministic_pairs.snapshot(),
        }

    def restore(self, state: dict[str, Any], decode_policy: Callable[[Any, int | None], Any]) -> None:
        self._log_delta = state["log_delta"]
        self._shares = BoundShares.decode(state)
        self._deterministic_pairs = self._create_deterministic_pairs()
        if self._deterministic_pairs:
            self._deterministic_pairs.restore(state["deterministic_pairs"])
        self.reorder_buffer.released_count = state["released_count"]
        for entry in state["waiting"]:
            episode = decode_checkpoint_episode(entry["episode"], self.problem)
            self.reorder_buffer.waiting[entry["number"]] = decode_policy(entry["policy"], None), episode
        for entry in state["lost"]:
            self._lost_counts[decode_policy(entry["policy"], None)] += entry["count"]
        self.counts.restore(state["counts"])
        self._step_count = int(self.counts.step_count)
        if state["markov_test"] is not None:
            self._markov_test.restore(state["markov_test"])
        if state["upper_bound"] < self.problem.target.return_range[1]:
            self._set_bound(state["upper_bound"])

    def _compute_deterministic_bound(
        self, backward_pass: BackwardPass, cell: BackwardPassBuffers, margin: float, growth: float = 1.0
    ) -> tuple[float, BackwardPassBuffers] | None:
        if self._deterministic_pairs is None or margin <= 0:
            return None
        log_odds = self._compute_log_odds()
        unseen_probability = self._deterministic_pairs.compute_unseen_probabilities(
            backward_pass.samples, self.counts.get_state_ids(), log_odds, margin, growth
        )
        if not (unseen_probability < 1).any():
            return None
        value, output = backward_pass.compute_deterministic_bound(log_odds, unseen_probability, cell)
        return value + margin, output

    def _create_deterministic_pairs(self) -> DeterministicPairs | None:
        share = self._shares.deterministic_share
        return DeterministicPairs(self.problem, self._log_delta + math.log(share)) if share else None

    def _set_bound(self, value: float) -> None:
        target = self.problem.target
        is_doubted = self.violation is not None
        if value < target.refutation_threshold and not is_doubted:
            dependence = self._detect_dependence()
            is_doubted = dependence is not None
            self.is_refuted = not is_doubted
            if dependence is not None and dependence.is_conclusive:
                self.violation = dependence.description
        self.upper_bound = target.return_range[1] if is_doubted else min(value, target.return_range[1])

    def _compute_log_odds(self) -> float:
        """Return log(cells / δ_c), for the cells of one optimal policy."""
        cell_count = self.problem.states.size * self._uncertain_step_count + 1
        return math.log(cell_count) - math.log(self._shares.cell_share) - self._log_delta

    def _compute_rate(self, level: int) -> float:
        """Return λ = x/e, where x is the mean of the top fraction α of a Gamma(uncertain steps + 1) variable."""
        from scipy.special import gammaincc, gammainccinv  # A slow import that most runs never need.

        shape = self._uncertain_step_count + 1
        summed_share = 1 - self._shares.cell_share - self._shares.deterministic_share
        alpha = math.exp(self._log_delta) * summed_share * self._shares.level_shares[level - 1]
        if alpha < MIN_LEVEL_DELTA:
            return math.inf
        return float(shape * gammaincc(shape + 1, gammainccinv(shape, alpha)) / alpha) / self.compute_margin(level)

    def _detect_dependence(self) -> Dependence | None:
        if self.problem.stationary and self.compute_step_dependence() > MAX_STEP_DEPENDENCE_LOG_ODDS:
            return Dependence("outcomes differ by step, although stationary was declared", is_conclusive=True)
        return self._markov_test.detect_dependence()

    def _detect_impossible_data(self, best_path_return: float) -> str | None:
        target = self.problem.target
        if best_path_return > target.return_limits[1]:
            path_return = target.direction.to_user(best_path_return)
            return (
                f"observed steps join into an episode with a return of {path_return:.6g}, "
                "outside the range, so the range is wrong or the states are not Markov"
            )
        masks = self.counts.masks
        flags = masks.data.T
        if self.problem.stationary and masks.size:
            flags = np.zeros((self.counts.states.size, flags.shape[1]), np.bool_)
            np.logical_or.at(flags, masks.keys[0], masks.data.T)
        was_allowed, was_forbidden = np.hsplit(flags, 2)
        if (was_allowed & was_forbidden).any():
            return "one state showed two different action masks, so the states are not Markov"
        return None
