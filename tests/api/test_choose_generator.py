"""`choose` on a generator: waiting for a better policy, and resuming."""

import itertools

import numpy as np
import pytest

import goodpolicy as gp
from goodpolicy.search.given_stream import PAUSE

from support import UNIT_RETURN_RANGE, BernoulliBandit, create_constant_policy

TARGET = {"threshold": 0.95, **UNIT_RETURN_RANGE}


def choose_among(means, policies=None, **options):
    policies = policies or map(create_constant_policy, range(len(means)))
    return gp.choose(BernoulliBandit(means), policies, **TARGET | options)


def test_marginal_checkpoint_is_dropped_for_next():
    results = [choose_among([0.2, 0.5, 0.95, 1.0], rng=seed) for seed in range(10)]
    assert sum(result.index == 3 for result in results) >= 9
    assert sum(result.episodes_by_policy[2] for result in results) / 10 < 60


def test_plateau_above_threshold_is_certified():
    policies = itertools.repeat(create_constant_policy(0))
    assert choose_among([0.98], policies, rng=0, max_episodes=5000).verdict == "found"


def simulate_cost(rng, mean):
    return float(np.clip(rng.normal(mean, 100), 0, 10_000))


def choose_cheap_policy(means, **options):
    """The best end of the range is far out of reach, so no successor is nearly perfect."""
    policies = ({"mean": mean} for mean in means)
    return gp.choose(simulate_cost, policies, return_range=(0, 10_000), **options)


COST_TARGETS = [{"threshold": 900, "minimize": True}, {"targets": [gp.Mean(at_most=900)]}]


@pytest.mark.parametrize("target", COST_TARGETS, ids=["threshold", "targets"])
def test_plateau_far_from_best_return_is_certified_after_few_policies(target):
    results = [choose_cheap_policy([3000, 1500, *[800] * 50], rng=seed, **target) for seed in range(3)]
    assert all(result.verdict == "found" and result.index < 10 for result in results)


@pytest.mark.parametrize("target", COST_TARGETS, ids=["threshold", "targets"])
def test_barely_passing_policy_is_dropped_for_next(target):
    result = choose_cheap_policy([3000, 1500, 885, 400], rng=0, **target)
    assert result.index == 3 and result.episodes < 200


@pytest.mark.parametrize("target", COST_TARGETS, ids=["threshold", "targets"])
def test_resume_remembers_policies_that_were_dropped(target):
    result = None
    for mean in [3000, 1500, *[800] * 8]:
        policies = iter([{"mean": mean}, PAUSE])
        result = gp.choose(simulate_cost, policies, return_range=(0, 10_000), resume=result, rng=0, **target)
        if result.verdict == "found":
            break
    assert result.verdict == "found" and result.index > 2


@pytest.mark.parametrize("target", COST_TARGETS, ids=["threshold", "targets"])
def test_undecided_summary_names_dropped_policies_and_has_no_forecast(target):
    result = choose_cheap_policy([3000, 1500, 860, 1500], rng=1, **target)
    assert (result.verdict, result.remaining) == ("undecided", None)
    assert "were dropped: 2." in result.advice and "The last parameters are mean=1500" in " ".join(str(result).split())


def test_last_policy_is_verified_when_nothing_follows():
    assert [choose_among([0.2, 0.5, 0.98], rng=seed).index for seed in range(5)] == [2] * 5


def test_policy_modified_at_end_of_generator_is_not_continued():
    class MutablePolicy:
        def __call__(self, observation):
            return self.action

    def generate_checkpoints():
        for policy.action in range(3):
            yield policy
        policy.action = 3

    policy = MutablePolicy()
    assert choose_among([0.2, 0.5, 0.93, 1.0], generate_checkpoints(), rng=0).verdict != "found"


def test_clearly_poor_policies_are_all_refuted():
    assert choose_among([0.1, 0.3, 0.2, 0.1, 0.3, 0.2], threshold=0.6, rng=0).verdict == "none"


@pytest.mark.parametrize("source", ["same_generator", "restarted_generator", "paused_policy"])
def test_resume_keeps_evidence_of_paused_policy(source, tmp_path):
    means = [0.2, 1.0, 0.0]
    expected = choose_among(means, rng=0)
    policies = map(create_constant_policy, range(3))
    paused = choose_among(means, policies, rng=0, max_episodes=60)
    if source != "same_generator":
        paused.save(tmp_path / "paused.json")
        paused = gp.load(tmp_path / "paused.json")
        policies = map(create_constant_policy, range(source == "paused_policy", 3))
    resumed = choose_among(means, policies, resume=paused)
    assert (resumed.index, resumed.episodes_by_policy) == (1, expected.episodes_by_policy)


def test_resume_gives_changed_policy_no_earlier_evidence(tmp_path):
    choose_among([1.0, 1.0], rng=0, max_episodes=60).save(tmp_path / "paused.json")
    resumed = choose_among([1.0, 1.0], iter([create_constant_policy(1)]), resume=gp.load(tmp_path / "paused.json"))
    assert resumed.index == 1
    assert resumed.episodes_by_policy[1] > 60
