"""A result identifies its policy, its environment and the software versions."""

import gymnasium as gym
import pytest

import goodpolicy as gp

TARGET = {"threshold": 475, "return_range": (0, 500), "max_episodes": 2, "rng": 0}


def create_rule(weight):
    def balance(observation):
        return int(observation[2] + weight * observation[3] > 0)

    return balance


def compute_provenance(env, weight=0.5):
    return gp.check(env, create_rule(weight), **TARGET).provenance


def clip_rewards(low):
    return gym.wrappers.ClipReward(gym.make("CartPole-v1"), low, 1)


def test_provenance_survives_file(tmp_path):
    result = gp.check(clip_rewards(0), create_rule(0.5), baseline=create_rule(0), **TARGET | {"threshold": -5})
    result.save(tmp_path / "result.json")
    policy, baseline, environment, versions = gp.load(tmp_path / "result.json").provenance
    assert (policy, baseline, environment, versions) == result.provenance
    assert (policy.name, policy.files, environment.name) == ("balance", {}, "CartPole-v1")
    assert policy.digest != baseline.digest
    assert environment.wrappers[:2] == ("ClipReward", "TimeLimit")
    assert (versions["goodpolicy"], versions["gymnasium"]) == (gp.__version__, gym.__version__)


def test_policy_digest_is_equal_in_check_and_choose():
    chosen = gp.choose("CartPole-v1", iter([create_rule(0.5)]), **TARGET)
    assert chosen.provenance.policy == compute_provenance("CartPole-v1").policy
    assert chosen.provenance.policy != compute_provenance("CartPole-v1", 0.6).policy


def test_environment_digest_depends_on_wrappers_and_options():
    envs = [
        "CartPole-v1",
        clip_rewards(0),
        clip_rewards(0.5),
        gym.make("CartPole-v1", max_episode_steps=490),
        gym.wrappers.vector.ClipReward(gym.make_vec("CartPole-v1", 2, "sync"), 0, 1),
    ]
    assert len({compute_provenance(env).environment.digest for env in envs}) == len(envs)


def test_environment_digest_ignores_copies_and_recording():
    recorded = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    envs = ["CartPole-v1", recorded, recorded, gym.make_vec("CartPole-v1", 2, "sync")]
    assert len({compute_provenance(env).environment.digest for env in envs}) == 1


@pytest.mark.parametrize("create_env", [lambda: "CartPole-v1", lambda: clip_rewards(0.5)], ids=["removed", "changed"])
def test_resume_rejects_other_wrappers(create_env):
    paused = gp.check(clip_rewards(0), create_rule(0.5), **TARGET)
    assert gp.check(clip_rewards(0), create_rule(0.5), resume=paused, **TARGET).episodes == 4
    with pytest.raises(gp.InputError, match=r"env\.wrappers"):
        gp.check(create_env(), create_rule(0.5), resume=paused, **TARGET)


def test_found_policy_has_digest_of_its_saved_copy(tmp_path):
    found = gp.find("single-chain", threshold=3, rng=0)
    found.save(tmp_path / "found.json")
    checked = gp.check("single-chain", gp.load(tmp_path / "found.json").policy, threshold=3, max_episodes=1)
    assert checked.provenance == found.provenance


def test_recorded_returns_have_only_versions():
    provenance = gp.check_returns([500] * 5, threshold=475, return_range=(0, 500)).provenance
    assert (provenance.policy, provenance.environment, provenance.versions["goodpolicy"]) == (
        None,
        None,
        gp.__version__,
    )
