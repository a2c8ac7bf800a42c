"""The interface of a learner."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.policies.tabular import Policy
from goodpolicy.problem.problem import Problem, TabularProblem


class ReturnEstimate(NamedTuple):
    """A learner's belief about one policy's return, with costs negated.

    Attributes:
        mean: The expected return.
        variance: The variance of one episode's return.
        sample_count: The number of episodes that would give `mean` the same standard error.
        likely_low: A low return that is still likely. Above the worst return, it allows a larger bet.
        stake_share: In (0, 1]. Below 1 while the learner's model has too few samples for a full stake.
    """

    mean: float
    variance: float
    sample_count: float
    likely_low: float = -math.inf
    stake_share: float = 1.0


class PlanningCost(NamedTuple):
    """What decides how often a learner is asked for new policies.

    Attributes:
        episodes: The episodes that should pass between two plans for planning to be a small share of the time.
        plans_per_sweep: The exploration policies that it takes to try every action in every known state. With ∞,
            a new one is requested for every episode.
    """

    episodes: float = 1.0
    plans_per_sweep: float = 1.0


class Learner(ABC):
    """Proposes policies from episodes. Subclass it, and pass the class to `find` as `learner`.

    goodpolicy decides when to explore and when to verify, and runs a copy of each proposed policy, so no learner can
    make a verdict wrong. A policy is anything that `check` accepts. Costs arrive negated: more is always better.

    Args:
        problem: The spaces, the horizon and the target.
        rng: The source of all the learner's random numbers.

    Attributes:
        optimistic_value: The best expected return that is still plausible, if the learner knows it when it proposes
            an exploration policy. Near the candidate's value it ends exploration, and below the threshold it hands
            exploration to the refuter.
        needs_episode: Whether the next episode must explore, even while a candidate is being verified.
        supports_refutation: Whether its exploration can lead to "none". If not, a run can stop for futility.
        log_count: Set by the scheduler: the logged episodes, which are not part of the run's episode count.
        seed_group: Exploration policies that are proposed under one value run on one seed. Built-in learners only.
    """

    name = "custom"
    optimistic_value = math.inf
    needs_episode = False
    supports_refutation = True
    log_count = 0
    seed_group: int | None = None

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng

    def policy(self, table: ArrayLike) -> Policy:
        """Return the policy with these action indices, of shape (horizon, states) or (states,)."""
        if not isinstance(self.problem, TabularProblem):
            raise InputError("A policy table needs finite spaces. Propose a function of the observation instead.")
        return self.problem.policy(table)

    @abstractmethod
    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        """Take an episode.

        Args:
            policy: The object that this learner proposed, or `None` if the episode followed any other policy.
            episode: With finite spaces, its states and actions are indices from 0. Otherwise they are the
                environment's own observations and actions.
        """

    @abstractmethod
    def propose_candidate(self) -> Any | None:
        """Return the policy that is believed to be best, or `None` if there is none yet."""

    @abstractmethod
    def propose_exploration_policy(self) -> Any | None:
        """Return the policy whose episodes would be most informative, or `None` to leave the choice to goodpolicy."""

    def estimate_return(self, policy: Any) -> ReturnEstimate | None:
        """Estimate the return of a proposed candidate. With `None`, episodes are spent on measuring it."""
        return None

    def estimate_planning_cost(self) -> PlanningCost:
        return PlanningCost()

    def propose_refutation_policy(self, bound: Any) -> Any:
        """Return a policy whose episodes lower the refuter's `UpperBound`."""
        return bound.greedy_policy

    def snapshot(self) -> dict[str, Any] | None:
        """Return named numbers and arrays for `restore`. With `None`, a resumed run starts the learner afresh."""
        return None

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from `snapshot`."""
