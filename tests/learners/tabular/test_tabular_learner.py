"""The tabular learner, in complete runs."""

import gymnasium as gym
import pytest
from studies import measure_with_logs

import goodpolicy as gp

from plain_learner import PlainLearner
from problems import build_bandit, load_toy_text_model
from support import UNIT_RETURN_RANGE, create_method_and_runner, measure_mean_episodes


@pytest.mark.parametrize("seed", range(3))
def test_learner_starts_long_verification_on_optimal_route(seed):
    """The route one row further from the cliff also passes, but takes 40% longer to certify."""
    env = gym.make("CliffWalking-v1")
    result = gp.find(env, threshold=-20, horizon=100, reward_range=(-100, -1), max_episodes=300, rng=seed)
    assert load_toy_text_model("CliffWalking-v1", 100).value(result.candidate) == -13


@pytest.mark.slow
@pytest.mark.extended
def test_learner_beats_plain_learner():
    default, plain = (
        measure_mean_episodes(
            load_toy_text_model("FrozenLake8x8-v1"), 10, threshold=0.8, learner=learner, **UNIT_RETURN_RANGE
        )[0]
        for learner in (None, PlainLearner)
    )
    assert default <= 0.85 * plain


@pytest.mark.parametrize("seed", range(3))
def test_learner_retries_arm_after_initial_failures(seed):
    """The decoys always look promising, so the refuter never takes over."""
    arms = build_bandit([0.9] + [0.495] * 15)
    failures = [([0, 0], [0], [0.0], True)] * 10
    result = gp.find(arms, threshold=0.5, delta=0.001, logs=failures, max_episodes=10_000, rng=seed)
    assert result.verdict == "found"
    assert result.policy(0, step=0) == 0


def test_learner_verifies_immediately_given_enough_logs():
    logs = [([0, 0], [arm], [float(i % 10 < 4 + 2 * arm)], True) for arm in (0, 1) for i in range(1000)]
    method, _ = create_method_and_runner(build_bandit([0.4, 0.6]), 0, threshold=0.5, delta=0.05)
    for states, actions, rewards, terminated in logs:
        method.observe_log(method.scheduler.learner.problem.build_episode(states, actions, rewards, terminated, None))
    assert method.ask().policy(0, step=0) == 1
    assert method.verifier.exploration_count == 0


@pytest.mark.slow
def test_good_logs_bring_fresh_episodes_near_floor():
    """The floor is 62 episodes, and a run without logs takes about 150."""
    assert measure_with_logs(0)[1] < 110


def test_learner_batches_first_episodes():
    method, run_ticket = create_method_and_runner(
        load_toy_text_model("FrozenLake-v1"), 0, threshold=0.6, delta=0.05, **UNIT_RETURN_RANGE
    )
    first = method.ask()
    second = method.ask()
    method.tell(first, run_ticket(first))
    assert method.most_open == 0
    method.tell(second, run_ticket(second))
    assert method.most_open >= 16


@pytest.mark.slow
@pytest.mark.extended
def test_learner_wastes_few_episodes_in_parallel():
    serial, concurrent = (
        measure_mean_episodes(
            load_toy_text_model("FrozenLake-v1"), 60, threshold=0.6, parallel=parallel, **UNIT_RETURN_RANGE
        )
        for parallel in (1, 16)
    )
    assert serial[1] == concurrent[1] == {gp.Verdict.FOUND}
    assert concurrent[0] <= 1.5 * serial[0]
