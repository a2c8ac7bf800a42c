"""Which observation statistics each policy receives, and the validation of a model's spaces."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_support import UNDECIDABLE, Game
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import goodpolicy as gp

OPTIONS = {"max_episodes": 8, **UNDECIDABLE}
ARGUMENTS = ["--threshold", 0, "--return-range", -1e6, 1e6, "--max-episodes", 2]
UNBOUNDED = gym.spaces.Box(-np.inf, np.inf, (4,))
IMAGE = gym.spaces.Box(0, 255, (4, 4, 1), np.uint8)
VARIANTS = {
    "float32": (UNBOUNDED, lambda value: value),
    "float64": (gym.spaces.Box(-np.inf, np.inf, (4,), np.float64), lambda value: value.astype(np.float64)),
    "large": (UNBOUNDED, lambda value: value + 50),
    "constant": (UNBOUNDED, lambda value: np.append(value[:3], np.float32(2))),
    "image": (IMAGE, lambda value: np.tile(100 * value + 100, 4).astype(np.uint8).reshape(IMAGE.shape)),
    "dict": (
        gym.spaces.Dict(goal=UNBOUNDED, state=UNBOUNDED),
        lambda value: {"goal": np.ones_like(value), "state": value},
    ),
}


def create_game(variant="float32"):
    space, transform = VARIANTS[variant]
    return gym.wrappers.TransformObservation(Game(), transform, space)


def create_games(variant="float32", count=1):
    return DummyVecEnv([lambda: create_game(variant)] * count)


def add_normalization(env, mean=0.5):
    env = VecNormalize(env, training=False)
    env.obs_rms.mean += mean
    return env


def train_model(env, algorithm=PPO, seed=0):
    """Run a few steps, which set the model's last observations, with at most one update."""
    options = {"n_steps": 4, "batch_size": 4, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 50}
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    policy_options = {"net_arch": [], "normalize_images": False}
    return algorithm(policy, env, seed=seed, policy_kwargs=policy_options, **options).learn(4)


@pytest.fixture
def reload_model(tmp_path):
    def save_and_load(model, **options):
        model.save(tmp_path / "model.zip")
        return gp.sb3.load_checkpoint(tmp_path / "model.zip", **options)

    return save_and_load


def compute_returns(env, policy, **options):
    return gp.check(env, policy, **OPTIONS | options).returns.tolist()


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_raw_model_receives_raw_observations(algorithm, reload_model):
    raw = train_model(create_games(), algorithm)
    candidate = train_model(add_normalization(create_games()), seed=1)
    env = add_normalization(create_games(count=3))
    expected = compute_returns(create_game(), raw)
    assert compute_returns(env, raw) == expected
    assert compute_returns(env, lambda observation: raw.predict(observation, deterministic=True)[0]) != expected
    expected_gains = compute_returns(create_game(), candidate, baseline=raw)
    for policy in candidate, reload_model(candidate):
        assert compute_returns(env, policy, baseline=raw) == expected_gains
    estimates = [gp.choose(each, iter([raw]), **OPTIONS).estimate for each in (create_games(count=3), env)]
    assert estimates[0] == estimates[1]


def test_environment_statistics_are_not_assumed_for_several_policies(reload_model):
    attached = train_model(add_normalization(create_games()))
    unattached = reload_model(attached)
    env = add_normalization(create_games())
    assert compute_returns(env, unattached) == compute_returns(create_game(), attached)
    for policy, message in (unattached, "another policy"), (lambda _: 0, "raw or normalised"):
        with pytest.raises(gp.InputError, match=message):
            gp.check(env, attached, baseline=policy, **OPTIONS)
        with pytest.raises(gp.InputError, match=message):
            gp.choose(env, [policy, attached], **OPTIONS)
        with pytest.raises(gp.InputError, match=message):
            gp.find(env, baseline=policy, horizon=5, **OPTIONS)


def test_resume_rejects_other_statistics_for_baseline(reload_model):
    raw, baseline = train_model(create_games()), reload_model(train_model(add_normalization(create_games())))
    paused = gp.check(add_normalization(create_games()), raw, baseline=baseline, **OPTIONS)
    with pytest.raises(gp.InputError, match="obs_rms"):
        gp.check(add_normalization(create_games(), 1), raw, baseline=baseline, resume=paused, **OPTIONS)


def test_last_observation_verifies_environment_statistics(reload_model):
    candidate, attached = train_model(create_games()), train_model(add_normalization(create_games()), DQN)
    baseline = reload_model(attached)
    expected = compute_returns(create_game(), candidate, baseline=attached)
    assert compute_returns(add_normalization(create_games()), candidate, baseline=baseline) == expected
    with pytest.raises(gp.InputError, match="VecNormalize"):
        gp.check(add_normalization(create_games(), 1), candidate, baseline=baseline, **OPTIONS)


def test_normalizing_wrapper_requires_equal_statistics():
    models = [train_model(add_normalization(create_games(), mean)) for mean in (0.5, 1)]
    normalizer = models[0].get_vec_normalize_env()
    env = gym.wrappers.NormalizeObservation(create_game())
    env.obs_rms, env.update_running_mean = normalizer.obs_rms, False
    assert compute_returns(env, models[0], baseline=models[0]) == [0] * 4
    with pytest.raises(gp.InputError, match="Remove the wrapper"):
        gp.check(env, models[0], baseline=models[1], **OPTIONS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_off_policy_checkpoint_without_its_statistics_is_rejected(variant, reload_model):
    model = reload_model(train_model(VecNormalize(create_games(variant)), DQN))
    with pytest.raises(gp.InputError, match="VecNormalize"):
        gp.check(create_game(variant), model, **OPTIONS)


@pytest.mark.parametrize(
    ("variant", "create_env"),
    [
        *((variant, create_games) for variant in ("float64", "large", "constant", "image")),
        ("float32", lambda variant: create_games(variant, 4)),
        ("dict", lambda variant: VecNormalize(create_games(variant), norm_obs=False)),
    ],
)
def test_off_policy_checkpoint_with_raw_observations_is_accepted(variant, create_env, reload_model):
    model = train_model(create_env(variant), DQN)
    assert compute_returns(create_game(variant), reload_model(model)) == compute_returns(create_game(variant), model)


def test_ambiguous_checkpoint_needs_declaration(reload_model):
    model = train_model(create_games(), DQN)
    with pytest.raises(gp.InputError, match="vec_normalize=False"):
        gp.check(create_game(), reload_model(model), **OPTIONS)
    declared = reload_model(model, vec_normalize=False)
    assert compute_returns(add_normalization(create_games()), declared) == compute_returns(create_game(), model)
    with pytest.raises(gp.InputError, match="was trained under VecNormalize"):
        reload_model(train_model(add_normalization(create_games())), vec_normalize=False)


def test_statistics_must_belong_to_model(reload_model, tmp_path):
    path = tmp_path / "statistics.pkl"
    raw = train_model(create_games())
    for env in create_games("dict"), DummyVecEnv([Game]):
        VecNormalize(env).save(path)
        with pytest.raises(gp.InputError, match=r"statistics\.pkl has the observation space"):
            reload_model(raw, vec_normalize=path)
    add_normalization(create_games()).save(path)
    with pytest.raises(gp.InputError, match="trained without VecNormalize"):
        gp.check(create_game(), reload_model(raw, vec_normalize=path), **OPTIONS)

    env = VecFrameStack(add_normalization(create_games()), 2)
    stacked = train_model(VecFrameStack(add_normalization(create_games()), 2))
    assert compute_returns(env, reload_model(stacked, vec_normalize=path)) == compute_returns(env, stacked)
    with pytest.raises(gp.InputError, match="same wrappers"):
        gp.check(VecFrameStack(create_games(), 2), stacked, **OPTIONS)


def test_normalized_image_model_runs_on_raw_images():
    model = train_model(add_normalization(create_games("image")))
    expected = compute_returns(add_normalization(create_games("image")), model)
    assert compute_returns(create_game("image"), model) == expected


def test_model_spaces_must_match_environment():
    model = train_model(create_games())
    other_actions = create_game()
    other_actions.action_space = gym.spaces.Discrete(4)
    for env, kind in (Game(), "observation"), (create_games("dict"), "observation"), (other_actions, "action"):
        for policy in model, model.predict, model.policy:
            with pytest.raises(gp.InputError, match=f"{kind} space .* but the environment has"):
                gp.check(env, policy, **OPTIONS)


def test_command_names_file_and_option(cli):
    train_model(DummyVecEnv([Game])).save("raw.zip")
    train_model(DummyVecEnv([Game]), DQN).save("ambiguous.zip")
    env = add_normalization(DummyVecEnv([Game]))
    train_model(env).save("production.zip")
    env.save("production.pkl")
    for command in ["check", "sb3_support:Game", "--policy", "raw.zip"], ["find", "sb3_support:Game", "--horizon", 5]:
        message = cli(*command, "--baseline", "production.zip", *ARGUMENTS).stderr
        assert "production.zip was trained" in message
        assert "--baseline-vec-normalize" in message
    arguments = ["check", "sb3_support:Game", *ARGUMENTS, "--policy"]
    assert "--vec-normalize none" in cli(*arguments, "ambiguous.zip").stderr
    assert cli(*arguments, "ambiguous.zip", "--vec-normalize", "none").exit_code == 4
    assert "statistics of a VecNormalize" in cli(*arguments, "production.pkl").stderr
