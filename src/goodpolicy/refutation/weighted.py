"""Refutes several targets on a tabular problem, through weighted sums of their scores. See docs/guarantees.md."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.core.validation import UNBOUNDED
from goodpolicy.problem.criteria import Criterion
from goodpolicy.problem.problem import TabularProblem
from goodpolicy.problem.target import Target
from goodpolicy.refutation.base import Refuter
from goodpolicy.refutation.tabular import BoundShares, TabularRefuter


def select_additive_criteria(target: Target) -> list[Criterion]:
    """Return the criteria that limit a bounded sum over the steps. Pairs repeat seeds, so a baseline allows none."""
    return [
        criterion
        for criterion in (() if target.has_baseline else target.criteria)
        if criterion.is_linear
        and not criterion.is_always_met
        and math.isfinite(criterion.high - criterion.low)
        and not any(callable(target.columns[column].metric) for column, _ in criterion.terms)
    ]


def list_weights(criterion_count: int) -> list[tuple[int, ...]]:
    """Return the grid of weights. Stored runs depend on it."""
    if criterion_count <= 3:
        levels = (0, 1, 4, 16) if criterion_count == 2 else (0, 1, 4)
        return [weights for weights in itertools.product(levels, repeat=criterion_count) if 1 in weights]
    units = [tuple(int(index == unit) for index in range(criterion_count)) for unit in range(criterion_count)]
    return [
        *units,
        (1,) * criterion_count,
        *(tuple(1 + (criterion_count - 1) * each for each in unit) for unit in units),
    ]


class WeightedRefuter(Refuter):
    """If no policy reaches a weighted sum of the levels, none reaches them all. The weights share exp(`log_delta`).

    Attributes:
        parts: One refuter for each weighted sum.
    """

    def __init__(self, problem: TabularProblem, log_delta: float, shares: BoundShares) -> None:
        self.needs_markov_declaration = not problem.markov
        self.parts: list[TabularRefuter] = []
        self._terms: list[list[tuple[float, Criterion]]] = []
        criteria = select_additive_criteria(problem.target)
        grid = list_weights(len(criteria))
        for weights in grid:
            terms = [
                (weight / (each.high - each.low), each)
                for weight, each in zip(weights, criteria, strict=True)
                if weight
            ]
            self._terms.append(terms)
            self.parts.append(TabularRefuter(_build_problem(problem, terms), log_delta - math.log(len(grid)), shares))
        self.reorder_buffer = self.parts[0].reorder_buffer

    def record_result(self, number: int, policy: Any, outcome: Episode | None) -> None:
        for part, terms in zip(self.parts, self._terms, strict=True):
            weighted = None
            if outcome is not None and outcome.metrics is not None:
                rewards = np.sum([weight * each.compute_quantities(outcome.metrics) for weight, each in terms], axis=0)
                weighted = outcome._replace(rewards=rewards, total=float(rewards.sum()), metrics=None)
            part.record_result(number, policy, weighted)

    def collect_parts(self) -> None:
        """Take the verdict of the parts, whose bounds the scheduler updates."""
        self.violation = next(filter(None, (part.violation for part in self.parts)), None)
        self.is_refuted |= self.violation is None and any(part.is_refuted for part in self.parts)

    def snapshot(self, encode_policy: Callable[[Any], Any]) -> dict[str, Any]:
        return {"parts": [part.snapshot(encode_policy) for part in self.parts]}

    def restore(self, state: dict[str, Any], decode_policy: Callable[[Any, int | None], Any]) -> None:
        for part, part_state in zip(self.parts, state["parts"], strict=True):
            part.restore(part_state, decode_policy)
        self.collect_parts()


def _build_problem(problem: TabularProblem, terms: list[tuple[float, Criterion]]) -> TabularProblem:
    target = problem.target
    threshold = sum(weight * (each.level + each.tolerance) for weight, each in terms)
    return_range = sum(weight * each.low for weight, each in terms), sum(weight * each.high for weight, each in terms)
    reward_range = UNBOUNDED
    if target.has_threshold and [each for _, each in terms] == [target.criteria[0]]:
        reward_range = terms[0][0] * target.reward_range[0], terms[0][0] * target.reward_range[1]
    # A flag is also read at the horizon, so its reward depends on the step.
    has_flag = any(target.columns[column].is_flag for _, each in terms for column, _ in each.terms)
    return dataclasses.replace(
        problem,
        target=Target(threshold, target.delta, target.horizon, reward_range, return_range),
        rewards=None,
        stationary=problem.stationary and not has_flag,
    )
