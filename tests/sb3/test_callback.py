import hashlib
import warnings

import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_support import CARTPOLE, Game
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

import goodpolicy as gp

EASY_TARGET = {"threshold": 3, "return_range": (0, 20), "horizon": 20, "rng": 0, "eval_freq": 32, "verbose": 0}


def create_ppo(env="CartPole-v1", algorithm=PPO, policy="MlpPolicy"):
    return algorithm(policy, env, n_steps=32, batch_size=32, n_epochs=1, seed=0)


def test_callback_stops_saves_and_logs(tmp_path):
    model = create_ppo(VecNormalize(make_vec_env("CartPole-v1")))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    eval_env = VecNormalize(make_vec_env("CartPole-v1", 2))
    callback = gp.sb3.CertifyCallback(eval_env, best_model_save_path=tmp_path / "out", **EASY_TARGET)
    model.learn(1000, callback=callback)
    assert (callback.result.verdict, model.num_timesteps) == ("found", 33)
    assert "certify/is_certified" in (tmp_path / "progress.csv").read_text()

    paths = [tmp_path / "out" / name for name in ("certified_model.zip", "certified_vecnormalize.pkl")]
    certified = gp.load(tmp_path / "out/certified_result.json").provenance.policy
    assert certified.files == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    model.learn(32)
    for policy in gp.sb3.load_checkpoint(*paths), callback.result.policy:
        assert gp.check("CartPole-v1", policy, max_episodes=0, **CARTPOLE).provenance.policy == certified
    assert gp.check("CartPole-v1", model, max_episodes=0, **CARTPOLE).provenance.policy.digest != certified.digest


def test_checkpoints_share_one_run_and_leave_training_unchanged():
    callback = gp.sb3.CertifyCallback("CartPole-v1", eval_freq=32, deterministic=False, **CARTPOLE)
    evaluated = create_ppo().learn(96, callback=callback)
    assert (callback.result.stopped_by, len(callback.result.episodes_by_policy)) == ("training", 3)
    assert all(map(torch.equal, evaluated.policy.parameters(), create_ppo().learn(96).policy.parameters()))
    evaluated.learn(32, callback=callback)
    assert len(callback.result.episodes_by_policy) == 4
    assert callback.result.episodes == sum(callback.result.episodes_by_policy)


@pytest.mark.parametrize(
    ("create_model", "env"),
    [
        (lambda: create_ppo(Game(), MaskablePPO), Game),
        (lambda: create_ppo(Game(), RecurrentPPO, "MlpLstmPolicy"), Game),
        (lambda: DQN("MlpPolicy", Game(), buffer_size=100, learning_starts=16, seed=0), Game),
        (lambda: SAC("MlpPolicy", "Pendulum-v1", buffer_size=100, learning_starts=30, use_sde=True), "Pendulum-v1"),
    ],
    ids=["maskable", "recurrent", "dqn", "sac"],
)
def test_callback_certifies_other_algorithms_with_targets(create_model, env, tmp_path):
    targets = iter([gp.Mean("return", at_least=-900)])
    options = EASY_TARGET | {"threshold": None, "return_range": (-1000, 100), "targets": targets}
    callback = gp.sb3.CertifyCallback(env, best_model_save_path=tmp_path, **options)
    model = create_model().learn(200, callback=callback)
    assert callback.result.verdict == "found"
    assert model.num_timesteps < 40
    certified = gp.sb3.load_checkpoint(tmp_path / "certified_model.zip")
    assert type(certified) is type(model)
    gp.check(env, certified, max_episodes=0, **CARTPOLE)  # It needs no declaration of raw observations.


def test_callback_runs_below_event_callback():
    callback = gp.sb3.CertifyCallback("CartPole-v1", **EASY_TARGET)
    assert create_ppo().learn(200, callback=EveryNTimesteps(10, callback)).num_timesteps == 10


def test_training_continues_after_max_episodes():
    callback = gp.sb3.CertifyCallback("CartPole-v1", eval_freq=32, max_episodes=3, **CARTPOLE)
    with warnings.catch_warnings(record=True, action="always") as records:
        assert create_ppo().learn(192, callback=callback).num_timesteps == 192
    assert (callback.result.episodes, callback.result.stopped_by) == (3, "max_episodes")
    assert sum("without evaluation" in str(record.message) for record in records) == 1


def test_interrupt_during_evaluation_interrupts_training():
    class InterruptedGame(Game):
        def step(self, action):
            raise KeyboardInterrupt

    callback = gp.sb3.CertifyCallback(InterruptedGame(), **EASY_TARGET)
    with pytest.raises(KeyboardInterrupt):
        create_ppo(Game()).learn(200, callback=callback)
    assert callback.result.stopped_by == "interrupt"


def test_bad_options_fail_before_training():
    model = create_ppo()
    with pytest.raises(gp.InputError, match="n_eval_episodes"):
        gp.sb3.CertifyCallback("CartPole-v1", n_eval_episodes=5, **CARTPOLE)
    with pytest.raises(gp.InputError, match="range"):
        model.learn(64, callback=gp.sb3.CertifyCallback("CartPole-v1", threshold=475))
    with pytest.raises(gp.InputError, match="training environment"):
        model.learn(64, callback=gp.sb3.CertifyCallback(model.get_env(), **CARTPOLE))
    assert model.num_timesteps == 0
