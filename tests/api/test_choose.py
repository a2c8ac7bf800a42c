import numpy as np
import pytest

import goodpolicy as gp
from goodpolicy.verification.mixture import MIXTURE_PRIOR

from reference.mixture import compute_mixture_wealth
from support import UNIT_RETURN_RANGE, BernoulliBandit, compute_max_failure_count, create_constant_policy

TARGET = {"threshold": 0.6, **UNIT_RETURN_RANGE}


@pytest.mark.slow
@pytest.mark.extended
def test_choose_finds_only_good_policy_in_few_episodes():
    means = np.append(np.linspace(0.3, 0.55, 49), 0.7)
    results = [
        gp.choose(BernoulliBandit(means), list(map(create_constant_policy, range(50))), rng=seed, **TARGET)
        for seed in range(40)
    ]
    assert {(result.verdict, result.index, result.policy(0)) for result in results} == {("found", 49, 49)}
    assert np.mean([result.episodes for result in results]) < 1400
    assert sum(results[0].episodes_by_policy) == results[0].episodes


@pytest.mark.slow
@pytest.mark.parametrize("container", [list, iter])
def test_choose_keeps_error_rate_over_many_policies(container):
    arguments = {"threshold": 0.5001, "delta": 0.2, "max_episodes": 300, **UNIT_RETURN_RANGE}
    results = [
        gp.choose(BernoulliBandit([0.5]), container([create_constant_policy(0)] * 30), rng=seed, **arguments)
        for seed in range(50)
    ]
    assert sum(result.verdict == "found" for result in results) <= compute_max_failure_count(50, 0.15)


def test_choose_divides_stake_by_policy_count():
    """With constant returns, a longer list costs exactly the log of its length in log wealth."""
    episode_counts = gp.choose(BernoulliBandit([1.0]), [create_constant_policy(0)] * 100, **TARGET).episodes_by_policy
    weights = MIXTURE_PRIOR.compute_weights(0.6, 0, 1)
    wealth = compute_mixture_wealth(np.full(50, 0.4), MIXTURE_PRIOR.fractions / 0.6, weights)
    assert max(episode_counts) == 1 + (wealth * 0.75 * 0.05 / 100 >= 1).argmax()


@pytest.mark.parametrize("container", [list, iter])
def test_choose_returns_none_when_all_policies_miss(container):
    result = gp.choose(
        BernoulliBandit([0.1, 0.3, 0.2]), container(map(create_constant_policy, range(3))), rng=0, **TARGET
    )
    assert (result.verdict, result.policy, result.index) == ("none", None, None)


@pytest.mark.parametrize("parallel", [1, 8])
def test_choose_never_revisits_generated_policy(parallel):
    class MutablePolicy:
        action = 0

        def __call__(self, observation):
            return self.action

    def generate_checkpoints():
        for policy.action in range(6):
            yield policy

    policy = MutablePolicy()
    means = [0.1, 0.3, 0.6, 0.9, 0.0, 0.0]
    result = gp.choose(lambda: BernoulliBandit(means), generate_checkpoints(), rng=0, parallel=parallel, **TARGET)
    assert (result.verdict, result.index, policy.action) == ("found", 3, 3)


def test_choose_is_undecided_when_last_generated_policy_is_on_threshold():
    result = gp.choose(BernoulliBandit([0.6]), iter([create_constant_policy(0)]), delta=1e-6, rng=0, **TARGET)
    assert (result.verdict, result.stopped_by) == ("undecided", "policies")


@pytest.mark.parametrize("container", [list, iter])
def test_choose_resumes_from_file(container, tmp_path):
    env = BernoulliBandit([0.4, 0.8])
    policies = [create_constant_policy(0), create_constant_policy(1)]
    gp.choose(env, container(policies), max_episodes=9, rng=0, **TARGET).save(tmp_path / "r.json")
    result = gp.choose(env, container(policies), resume=gp.load(tmp_path / "r.json"), **TARGET)
    assert (result.policy, result.episodes) == (policies[1], env.episode_count)


@pytest.mark.parametrize(
    "policies",
    [[], iter([]), create_constant_policy(0), [3]],
    ids=["empty_list", "empty_iterator", "single_policy", "non_policy"],
)
def test_choose_rejects_invalid_policies(policies):
    with pytest.raises(gp.InputError, match="polic"):
        gp.choose(BernoulliBandit(), policies, **TARGET)
