"""`check`, `choose` and `find` on a `VecEnv`, beside Stable-Baselines3's own evaluation."""

import copy
import pickle
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked_policy
from sb3_support import CARTPOLE, UNDECIDABLE, Game, SeedLog, create_balancing_model, create_falling_model
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import goodpolicy as gp

EPISODE_COUNT = 14


def create_cartpoles(count):
    return make_vec_env("CartPole-v1", count, wrapper_class=SeedLog, env_kwargs={"max_episode_steps": 200})


def create_pendulums(count):
    return make_vec_env("Pendulum-v1", count, wrapper_class=SeedLog, env_kwargs={"max_episode_steps": 10})


def create_games(count):
    return DummyVecEnv([lambda: Monitor(SeedLog(Game()))] * count)


def create_life_loss_game():
    return ClipRewardEnv(EpisodicLifeEnv(Monitor(SeedLog(Game()))))


def create_life_loss_games(count):
    return VecFrameStack(DummyVecEnv([create_life_loss_game] * count), 2)


def add_normalization(env, mean=0.3):
    env = VecNormalize(env, training=False)
    env.obs_rms.mean += mean * np.array([1, -1, 0.1, 1])
    env.obs_rms.var *= 0.1
    return env


def create_normalized_games(count):
    return VecFrameStack(add_normalization(create_games(count)), 2)


def create_model(algorithm, env):
    if algorithm is RecurrentPPO:
        return algorithm("MlpLstmPolicy", env, seed=0, policy_kwargs={"lstm_hidden_size": 8})
    return algorithm("MlpPolicy", env, seed=0, **({"buffer_size": 1} if algorithm in (DQN, SAC) else {}))


def check_with_seeds(env, model):
    """Return the returns of `check`, and the seeds of its episodes."""
    SeedLog.seeds.clear()
    returns = gp.check(env, model, max_episodes=EPISODE_COUNT, **UNDECIDABLE).returns
    return returns, list(SeedLog.seeds)


def evaluate_seeds(create_env, model, seeds):
    evaluate = evaluate_masked_policy if isinstance(model, MaskablePPO) else evaluate_policy
    returns = []
    for seed in seeds:
        env = create_env(1)
        env.seed(seed)
        returns += evaluate(model, env, 1, return_episode_rewards=True)[0]
    return returns


@pytest.mark.parametrize(
    ("algorithm", "create_env"),
    [
        (PPO, create_cartpoles),
        (DQN, create_cartpoles),
        (SAC, create_pendulums),
        (RecurrentPPO, create_games),
        (MaskablePPO, create_games),
        (PPO, create_normalized_games),
        (RecurrentPPO, create_life_loss_games),
    ],
    ids=lambda value: value.__name__,
)
def test_returns_equal_evaluate_policy_on_same_seeds(algorithm, create_env):
    model = create_model(algorithm, create_env(1))
    returns, seeds = check_with_seeds(create_env(8), model)
    assert len(set(seeds)) == len(returns) == EPISODE_COUNT
    assert len(set(returns)) > 1
    assert returns == pytest.approx(evaluate_seeds(create_env, model, seeds), rel=1e-5)


def test_single_environment_has_episodes_of_its_monitor():
    model = create_model(RecurrentPPO, Game())
    env = create_life_loss_game()
    env.reset()
    env.step(0)  # A game in progress does not restart at reset.
    returns, seeds = check_with_seeds(env, model)
    assert returns.tolist() == evaluate_seeds(lambda _: DummyVecEnv([create_life_loss_game]), model, seeds)


def test_life_loss_without_monitor_is_rejected():
    with pytest.raises(gp.InputError, match=r"EpisodicLifeEnv.*Monitor"):
        gp.check(DummyVecEnv([lambda: EpisodicLifeEnv(Game())]), lambda _: 0, **UNDECIDABLE)


@pytest.mark.parametrize("create_env", [make_vec_env, lambda name, count: gym.make_vec(name, count, "sync")])
def test_predict_is_called_once_per_vector_step(create_env):
    model = create_balancing_model()
    with patch.object(model.policy, "predict", wraps=model.policy.predict) as predict:
        result = gp.check(create_env("CartPole-v1", 8), model, horizon=50, max_episodes=16, **UNDECIDABLE)
    assert result.returns.tolist() == [50] * 16
    assert 100 <= predict.call_count <= 102


def test_vec_normalize_is_unchanged_and_rewards_are_raw():
    env = VecMonitor(VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 2)))
    env.seed(5)
    state = pickle.dumps(env.venv)
    result = gp.check(env, create_balancing_model(), horizon=20, max_episodes=4, **UNDECIDABLE)
    assert result.returns.tolist() == [20] * 4
    assert (pickle.dumps(env.venv), env.episode_count) == (state, 0)
    assert env.venv.venv.reset()[0] == pytest.approx(gym.make("CartPole-v1").reset(seed=5)[0])


def test_baseline_keeps_its_own_statistics():
    models = [create_model(PPO, add_normalization(create_games(1), mean)) for mean in (0.5, -0.5)]
    options = {"baseline": models[1], "max_episodes": 20, **UNDECIDABLE}
    gains = gp.check(add_normalization(create_games(3), 0), models[0], **options).returns
    assert gains.any()
    assert gains.tolist() == gp.check(Game(), models[0], **options).returns.tolist()


def test_statistics_identify_policy():
    model = create_model(PPO, Game())
    results = [
        gp.check(add_normalization(create_games(1), mean), model, max_episodes=1, **UNDECIDABLE) for mean in (0, 1)
    ]
    attached = create_model(PPO, add_normalization(create_games(1), 1))
    attached_digest = gp.check(Game(), attached, max_episodes=1, **UNDECIDABLE).provenance.policy.digest
    assert results[0].provenance.policy.digest != results[1].provenance.policy.digest == attached_digest
    with pytest.raises(gp.InputError, match="obs_rms"):
        gp.check(add_normalization(create_games(1), 1), model, resume=results[0], **UNDECIDABLE)


@pytest.mark.parametrize("create_env", [Game, lambda: create_games(4)], ids=["single", "vector"])
def test_sampled_actions_follow_rng_alone(create_env):
    def compute_returns(deterministic):
        return gp.check(
            create_env(), model, deterministic=deterministic, max_episodes=8, **UNDECIDABLE
        ).returns.tolist()

    model = create_model(PPO, Game())
    state = torch.get_rng_state()
    sampled = compute_returns(False)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    assert compute_returns(False) == sampled != compute_returns(True)


def test_resume_rejects_other_deterministic():
    model = create_falling_model()
    paused = gp.check("CartPole-v1", model, max_episodes=1, **UNDECIDABLE)
    with pytest.raises(gp.InputError, match="deterministic"):
        gp.check("CartPole-v1", model, deterministic=False, resume=paused, **UNDECIDABLE)


def test_exploring_dqn_is_not_batched():
    model = create_model(DQN, Game())
    with patch("stable_baselines3.dqn.policies.DQNPolicy.predict", return_value=(np.array(0), None)) as predict:
        gp.check(create_games(4), model, deterministic=False, max_episodes=4, **UNDECIDABLE)
    assert {call.args[0].shape for call in predict.call_args_list} == {(4,)}


def test_repeated_exploration_noise_is_rejected():
    model = PPO("MlpPolicy", "Pendulum-v1", use_sde=True)
    with pytest.raises(gp.InputError, match="use_sde"):
        gp.check("Pendulum-v1", model, deterministic=False, **UNDECIDABLE)


def test_subprocesses_give_same_returns_and_stay_usable():
    model = create_model(MaskablePPO, Game())
    env = SubprocVecEnv([lambda: Monitor(Game())] * 2, "fork")
    try:
        assert check_with_seeds(env, model)[0].tolist() == check_with_seeds(create_games(3), model)[0].tolist()
        assert len(evaluate_masked_policy(model, env, 2, return_episode_rewards=True)[0]) == 2
    finally:
        env.close()


def test_constant_seed_is_detected():
    class ConstantSeed(gym.Wrapper):
        def reset(self, **_):
            return super().reset(seed=0)

    with pytest.raises(gp.EpisodeError, match="episodes repeat"):
        gp.check(DummyVecEnv([lambda: ConstantSeed(Game())] * 2), lambda _: 0, max_episodes=20, **UNDECIDABLE)


def test_generator_may_use_evaluation_environment():
    def generate_models():
        yield create_falling_model()
        lengths.extend(evaluate_policy(create_falling_model(), env, 2, return_episode_rewards=True)[1])
        yield create_balancing_model()

    env = make_vec_env("CartPole-v1", 2)
    lengths = []
    assert gp.choose(env, generate_models(), **CARTPOLE | {"threshold": 150}).index == 1
    assert min(lengths) > 10


def test_find_runs_on_function_that_makes_vec_env():
    result = gp.find(
        lambda: make_vec_env("FrozenLake-v1", 4, env_kwargs={"is_slippery": False}),
        threshold=0.5,
        return_range=(0, 1),
        rng=0,
    )
    assert (result.verdict, result.provenance.environment.name) == ("found", "FrozenLake-v1")


class NativeCoins(VecEnv):
    """An episode has return 0 and one step, or return 1 and twenty steps, with equal probabilities."""

    def __init__(self, count):
        self.render_mode = None
        super().__init__(count, gym.spaces.Discrete(1), gym.spaces.Discrete(1))

    def reset(self):
        self.rng = np.random.default_rng([self._seeds[0] or 0, getattr(self, "reset_count", 0)])
        self.reset_count = getattr(self, "reset_count", 0) + 1
        self.lengths = self.rng.choice([1, 20], self.num_envs)
        self.steps = np.zeros(self.num_envs, int)
        return np.zeros(self.num_envs, int)

    def step_wait(self):
        self.steps += 1
        dones = self.steps == self.lengths
        rewards = (self.steps == 20).astype(float)
        self.steps[dones] = 0
        self.lengths[dones] = self.rng.choice([1, 20], dones.sum())
        return np.zeros(self.num_envs, int), rewards, dones, [{} for _ in dones]

    def get_attr(self, attr_name, indices=None):
        return [copy.copy(getattr(self, attr_name))] * self.num_envs

    step_async = close = set_attr = env_method = env_is_wrapped = lambda *_: None


def test_native_vec_env_does_not_favour_short_episodes():
    samples = [
        gp.check(NativeCoins(16), lambda _: 0, max_episodes=20, **UNDECIDABLE | {"rng": seed}).returns
        for seed in range(20)
    ]
    assert np.mean(samples) == pytest.approx(0.5, abs=0.08)
