"""Resolves the arguments `method` and `learner`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.learners.base import Learner
from goodpolicy.learners.dynamics.learner import DynamicsLearner
from goodpolicy.learners.plugin import PluginLearner, freeze_policy
from goodpolicy.learners.portfolio import PORTFOLIO, PortfolioLearner
from goodpolicy.learners.tabular.feature_learner import FeatureLearner
from goodpolicy.learners.tabular.learner import TabularLearner
from goodpolicy.learners.targets.base import TargetLearner
from goodpolicy.learners.targets.weighted import WeightedLearner
from goodpolicy.learners.trees.dynamics import DynamicsTreeLearner
from goodpolicy.learners.trees.tabular import TabularTreeLearner
from goodpolicy.methods.protocol import Method, SequentialMethod
from goodpolicy.paper.bee_gpi import BeeGpi, BpiUcrl
from goodpolicy.policies.adapters import PolicyContext
from goodpolicy.policies.families import Family, ParameterFamily
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.search.configurations import create_learner_search
from goodpolicy.search.initial_policy import InitialPolicyLearner

DEFAULT_METHOD = "betting"
MethodLike = str | Callable[[TabularProblem, np.random.Generator], Method]
LearnerLike = str | Callable[[Any, np.random.Generator], Learner] | None


def validate_method(method: MethodLike, learner: LearnerLike = None) -> None:
    if method == BpiUcrl.name:
        raise InputError("bpi-ucrl cannot certify a threshold without the best value. Use it in a sweep, on a model.")
    if not callable(method) and method not in (DEFAULT_METHOD, BeeGpi.name):
        raise InputError(f"method must be 'betting' or 'bee-gpi', or a subclass of gp.Method, not {method!r}.")
    if not callable(learner) and learner not in (None, TabularLearner.name, DynamicsLearner.name):
        raise InputError(f"learner must be 'tabular' or 'dynamics', or a subclass of gp.Learner, not {learner!r}.")
    if learner is not None and method != DEFAULT_METHOD:
        raise InputError(f'learner needs method="betting", not {get_algorithm_name(method)!r}.')


def get_algorithm_name(algorithm: MethodLike | LearnerLike) -> str:
    """Return the `name` that a class defines itself, or else its own name."""
    if isinstance(algorithm, str):
        return algorithm
    return str(vars(algorithm).get("name") or getattr(algorithm, "__name__", Method.name))


@dataclass(frozen=True)
class LearnerFactory:
    """Builds the learner that the arguments of `find` select.

    Attributes:
        baseline: A frozen policy. The search runs it, and the learner only sees its episodes.
    """

    learner: LearnerLike = None
    context: PolicyContext = field(default_factory=PolicyContext)
    initial_policy: Any = None
    family: Family | None = None
    baseline: Any = None
    state_features: Any = None

    def __call__(self, problem: Problem, rng: np.random.Generator) -> Learner:
        family = self.family
        if family is not None and (callable(self.learner) or (self.learner and isinstance(family, ParameterFamily))):
            raise InputError("policies brings its own learner. Omit learner.")
        if self.state_features is not None and (family is not None or self.learner not in (None, TabularLearner.name)):
            raise InputError("state_features is for the tabular learner. Omit it, or omit policies and learner.")
        initial_policy = self.initial_policy
        if initial_policy is not None:
            initial_policy = freeze_policy(initial_policy, problem, self.context)
        is_candidate = family is None or (
            isinstance(family, ParameterFamily) and family.get_parameters(initial_policy) is not None
        )
        if not (criteria := problem.target.criteria):
            learner = self._create_plain_learner(problem, rng, may_combine=family is None)
            return learner if initial_policy is None else InitialPolicyLearner(learner, initial_policy, is_candidate)
        instance: TargetLearner
        if isinstance(family, ParameterFamily) and (len(criteria) > 1 or not criteria[0].is_linear):
            from goodpolicy.learners.targets.parametric import TargetParametricLearner

            instance = TargetParametricLearner(problem, family, rng)
        else:
            instance = WeightedLearner(problem, partial(self._create_plain_learner, rng=rng, may_combine=False), rng)
        instance.initial_policy = initial_policy if is_candidate else None
        return instance

    def _create_plain_learner(self, problem: Problem, rng: np.random.Generator, may_combine: bool) -> Learner:
        """`may_combine` says whether the tabular and the dynamics learner can run together."""
        learner = self.learner
        if callable(learner):
            instance = learner(problem, rng)
            if not isinstance(instance, Learner):
                raise InputError(f"learner made a {type(instance).__name__}. It must make a gp.Learner.")
            return PluginLearner(instance, self.context)
        if isinstance(self.family, ParameterFamily):
            from goodpolicy.learners.parametric.learner import ParametricLearner  # SciPy's statistics load slowly.

            return ParametricLearner(problem, self.family, rng)
        if self.state_features is not None:
            return FeatureLearner(require_tabular(problem, "state_features"), self.state_features, rng)
        if learner is None and isinstance(problem, TabularProblem):
            supports_dynamics = PortfolioLearner.is_applicable(problem)
            if may_combine and supports_dynamics:
                return PortfolioLearner(problem, rng)
            is_large = supports_dynamics and problem.states.size >= PORTFOLIO.large_state_count
            learner = DynamicsLearner.name if is_large else TabularLearner.name
        if learner == TabularLearner.name:
            tabular = require_tabular(problem, "The tabular learner")
            return (
                TabularLearner(tabular, rng) if self.family is None else TabularTreeLearner(tabular, self.family, rng)
            )
        return DynamicsLearner(problem, rng) if self.family is None else DynamicsTreeLearner(problem, self.family, rng)


def create_method(
    method: MethodLike, factory: LearnerFactory, problem: Problem, rng: np.random.Generator
) -> SequentialMethod[Episode]:
    if method == DEFAULT_METHOD:
        return create_learner_search(factory(problem, rng), rng, family=factory.family, baseline=factory.baseline)
    if problem.target.criteria or factory.family is not None:
        raise InputError('policies, targets, baseline, std_bound and one-sided ranges need method="betting".')
    create: Any = BeeGpi if isinstance(method, str) else method
    instance = create(require_tabular(problem, f"The method {get_algorithm_name(method)!r}"), rng)
    if not isinstance(instance, Method):
        raise InputError(f"method made a {type(instance).__name__}. It must make a gp.Method, or be passed as learner.")
    return instance


def require_tabular(problem: Problem, subject: str) -> TabularProblem:
    if not isinstance(problem, TabularProblem):
        raise InputError(
            f"{subject} needs finitely many states and actions, within the size limits, but the spaces are "
            f"{problem.observation_space} and {problem.action_space}. Omit method and learner."
        )
    return problem
