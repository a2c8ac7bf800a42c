import numpy as np
import pytest

import goodpolicy as gp
from goodpolicy.counts.transition_counts import TransitionCounts
from goodpolicy.environments.model import declare_model_problem
from goodpolicy.learners.tabular.pooling import Pooling, select_pooling
from goodpolicy.learners.tabular.step_rewards import StepRewards
from goodpolicy.rollouts.runners import ModelRunner

from problems import build_model_from_rows
from varied_problems import TimedRoom


def count_episodes(success_probabilities, episode_count):
    """One state and one action, which pays 1 with a probability for each step. Also return the rewards."""
    rows = [
        (0, 0, 0, probability if reward else 1 - probability, reward, 0, step)
        for step, probability in enumerate(success_probabilities)
        for reward in (0, 1)
    ]
    mdp = build_model_from_rows(rows, [1], len(success_probabilities))
    problem = declare_model_problem(mdp, threshold=1)
    counts = TransitionCounts(problem, 16)
    episodes = [ModelRunner(mdp)(problem.build_default_policy(), seed) for seed in range(episode_count)]
    for episode in episodes:
        counts.add_episode(episode)
    counts.flush()
    return counts, np.array([episode.rewards for episode in episodes])


def test_predict_rewards_matches_weighted_mean():
    counts, rewards = count_episodes(np.linspace(0.1, 0.9, 12), 5)
    weights = 0.5 ** abs(np.arange(12) - np.arange(12)[:, None])
    expected = (weights @ rewards.sum(axis=0) + 0.3 * rewards.mean()) / (5 * weights.sum(axis=1) + 0.3)
    means, variances = StepRewards.collect(counts).predict_rewards(0.5, 0.3)
    assert means[:, 0] == pytest.approx(expected)
    assert variances[0] == pytest.approx(np.mean((rewards - expected) ** 2))


@pytest.mark.parametrize(("slope", "is_smoothed"), [(0, False), (0.4, True)], ids=["constant", "trend"])
def test_rewards_are_pooled_apart_from_transitions(slope, is_smoothed):
    pooling = select_pooling(count_episodes(0.5 + slope * np.linspace(-1, 1, 20), 30)[0], Pooling())
    assert (pooling.step_prior_strength, pooling.reward_decay < 1) == (np.inf, is_smoothed)


@pytest.mark.parametrize("seed", range(5))
def test_find_reaches_goal_early_if_its_reward_falls_with_time(seed):
    arguments = {"threshold": 0.8, "horizon": 100, "return_range": (0, 1), "max_episodes": 150}
    assert gp.find(TimedRoom(), learner="tabular", rng=seed, **arguments).verdict == "found"
