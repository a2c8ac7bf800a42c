"""The configurations of `Search` behind `find` and studies, `check`, and `choose`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.base import Learner
from goodpolicy.policies.families import Family, ParameterFamily
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.problem.target import Target
from goodpolicy.refutation.finite_set import FiniteSetRefuter
from goodpolicy.refutation.joint_set import JointSetRefuter
from goodpolicy.refutation.tabular import BoundShares, TabularRefuter
from goodpolicy.refutation.weighted import WeightedRefuter, select_additive_criteria
from goodpolicy.search.family_scheduler import FamilyScheduler
from goodpolicy.search.given_policies import ListScheduler, StreamScheduler
from goodpolicy.search.given_targets import TargetListScheduler, TargetStreamScheduler
from goodpolicy.search.learner_scheduler import LearnerScheduler
from goodpolicy.search.scheduler import Scheduler
from goodpolicy.search.search import Search
from goodpolicy.search.weighted_scheduler import WeightedScheduler
from goodpolicy.serialization.policies import PolicyCodec
from goodpolicy.verification.verifier import Verifier

FIND_FOUND_SHARE = 0.87  # Of δ. The rest is for "none", whose cost barely depends on it.
CHOOSE_FOUND_SHARE = 0.75


class DeltaShares(NamedTuple):
    """How a search divides δ: `found_share` for the verifier, and the rest by `bound_shares`.

    Without finite spaces or a small family there is no refuter, and "found" has all of δ.
    """

    found_share: float
    bound_shares: BoundShares | None

    @classmethod
    def select(cls, problem: Problem, family: Family | None = None) -> "DeltaShares":
        target = problem.target
        if target.has_baseline:
            return cls(1.0, None)
        if (
            isinstance(problem, TabularProblem)
            and family is None
            and (not target.criteria or select_additive_criteria(target))
        ):
            return cls(FIND_FOUND_SHARE, BoundShares.select(problem))
        return cls(FIND_FOUND_SHARE if isinstance(family, ParameterFamily) and family.is_refutable else 1.0, None)

    @classmethod
    def decode(cls, record: dict[str, Any], problem: Problem) -> "DeltaShares":
        has_bounds = isinstance(problem, TabularProblem) and record["found_share"] < 1 and record["family"] is None
        return cls(float(record["found_share"]), BoundShares.decode(record) if has_bounds else None)

    def encode(self) -> dict[str, Any]:
        return {"found_share": self.found_share} | ({} if self.bound_shares is None else self.bound_shares.encode())


def create_learner_search(
    learner: Learner,
    rng: np.random.Generator,
    shares: DeltaShares | None = None,
    family: Family | None = None,
    baseline: Any = None,
) -> Search:
    """Search among the policies that `learner` proposes.

    Args:
        rng: Draws the random policies that run until the learner proposes one.
        shares: Those of a stored study.
        family: The policies to which `learner` keeps.
    """
    problem = learner.problem
    found_share, bound_shares = shares or DeltaShares.select(problem, family)
    codec = PolicyCodec(problem, family)
    verifier = Verifier(problem.target, found_share)
    if isinstance(family, ParameterFamily) and found_share < 1:
        members = _get_set_refuter_class(problem.target)(
            problem.target, 1 - found_share, int(family.space.size), lambda decision: family.get_index(decision.policy)
        )
        return Search(verifier, members, FamilyScheduler(verifier, members, learner, family, rng), codec)
    refuter = None
    if isinstance(problem, TabularProblem) and bound_shares is not None:
        log_delta = math.log(problem.target.delta) + math.log1p(-found_share)
        if problem.target.criteria:
            weighted = WeightedRefuter(problem, log_delta, bound_shares)
            return Search(verifier, weighted, WeightedScheduler(verifier, weighted, learner, rng), codec)
        refuter = TabularRefuter(problem, log_delta, bound_shares)
    return Search(verifier, refuter, LearnerScheduler(verifier, refuter, learner, rng, baseline), codec, baseline)


def create_check_search(target: Target, policy: Any, baseline: Any = None) -> Search:
    """Each verdict has all of δ, because for one policy only one of the two can be wrong."""
    verifier = Verifier(target, 1.0, is_concurrent=True)
    refuter = _get_set_refuter_class(target)(target, 1.0, policy_count=1)
    scheduler = (TargetListScheduler if target.criteria else ListScheduler)(verifier, refuter, [policy])
    return Search(verifier, refuter, scheduler, PolicyCodec(), baseline)


def create_choose_search(target: Target, policies: Sequence[Any] | Iterator[Any], baseline: Any = None) -> Search:
    policy_count = None if isinstance(policies, Iterator) else len(policies)
    verifier = Verifier(target, CHOOSE_FOUND_SHARE, is_concurrent=policy_count is not None)
    refuter = _get_set_refuter_class(target)(target, 1 - CHOOSE_FOUND_SHARE, policy_count)
    scheduler: Scheduler
    if isinstance(policies, Iterator):
        scheduler = (TargetStreamScheduler if target.criteria else StreamScheduler)(verifier, refuter, policies)
    else:
        scheduler = (TargetListScheduler if target.criteria else ListScheduler)(verifier, refuter, policies)
    return Search(verifier, refuter, scheduler, PolicyCodec(), baseline)


def _get_set_refuter_class(target: Target) -> type[FiniteSetRefuter] | type[JointSetRefuter]:
    return JointSetRefuter if target.criteria else FiniteSetRefuter


def record_collection(search: Search, returns: Floats) -> None:
    """Decide a search from `create_check_search` on all of `returns`, which replace any earlier trials."""
    assert isinstance(search.refuter, FiniteSetRefuter)
    search.verifier.record_unordered(search.scheduler.get_given_policy(0), returns)
    search.refuter.record_unordered(returns)
    search.ticket_count = len(returns)
    search.finalize_bounds()
