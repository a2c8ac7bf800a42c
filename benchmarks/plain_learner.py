"""A baseline for the default learner: it shares nothing between pairs, and shrinks values by a fixed rule."""

import math

import goodpolicy as gp
from goodpolicy.counts.step_dependence import compute_step_dependence
from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.learners.tabular.empirical_model import EmpiricalModel
from goodpolicy.learners.tabular.pooling import Pooling

from plain_evaluation import evaluate_plan


class PlainLearner(gp.Learner):
    name = "plain"

    def __init__(self, problem, rng):
        super().__init__(problem, rng)
        self.counts = TransitionCounts(problem, max_reward_levels=16)
        self.model = None

    def observe_episode(self, policy, episode):
        self.counts.add_episode(episode)
        self.model = None

    def propose_candidate(self):
        if not self.counts.episode_count:
            return None
        plan = self.fit_model().create_empty_plan()
        evaluate_plan(self.model, plan)
        return self.model.plan_to_policy(plan, self.rng)

    def propose_exploration_policy(self):
        if not self.counts.episode_count:
            return None
        plan, self.optimistic_value = self.fit_model().sample_exploration_plan(self.rng)
        return self.model.plan_to_policy(plan, self.rng)

    def estimate_return(self, policy):
        mean, variance = evaluate_plan(self.fit_model(), self.model.policy_to_plan(policy.sparse_table))
        return gp.ReturnEstimate(mean, variance, self.counts.episode_count)

    def fit_model(self):
        if self.model is None:
            self.counts.flush()
            differs_by_step = self.problem.horizon > 1 and compute_step_dependence(self.counts)[1] > 3
            self.model = EmpiricalModel(self.counts, Pooling(0.25, reward_decay=1e-3) if differs_by_step else Pooling())
        return self.model


class GreedyLearner(PlainLearner):
    """Always plays the greedy policy of the refuter's bound."""

    name = "greedy"

    def propose_exploration_policy(self):
        self.optimistic_value = -math.inf
        return self.propose_candidate()
