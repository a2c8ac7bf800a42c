"""Checkpoints on the command line, and the examples of the manual's page."""

import hashlib
import json
import shlex
from pathlib import Path

import pytest
import sb3_contrib
import stable_baselines3
from sb3_support import create_balancing_model, create_falling_model, create_linear_model
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import goodpolicy as gp

from support import REPOSITORY_ROOT, extract_code_blocks

CODE_BLOCKS = extract_code_blocks(REPOSITORY_ROOT / "docs/stable-baselines3.md")
(GATE_SCRIPT,) = (code for language, code in CODE_BLOCKS if language == "sh")
GATE_ARGUMENTS = shlex.split(GATE_SCRIPT.replace("\\\n", ""))[1:]
TARGET = ["--threshold", 30, "--return-range", 0, 100, "--horizon", 100, "--seed", 0]


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code in (code for language, code in CODE_BLOCKS if language == "python"):
        exec(code, namespace)
    assert namespace["result"].provenance.policy.digest == namespace["callback"].result.provenance.policy.digest


@pytest.mark.parametrize(
    ("create_candidate", "create_production", "extra_arguments", "expected_status"),
    [
        (create_balancing_model, create_falling_model, [], 0),
        (create_falling_model, create_balancing_model, [], 3),
        (create_falling_model, create_falling_model, ["--max-episodes", 8], 4),
        (create_falling_model, create_falling_model, ["--baseline", "production"], 2),
    ],
    ids=["meets", "misses", "undecided", "suffix_is_not_added"],
)
def test_release_gate_exit_status(cli, create_candidate, create_production, extra_arguments, expected_status):
    create_candidate().save("candidate.zip")
    create_production().save("production.zip")
    assert cli(*GATE_ARGUMENTS, *extra_arguments, "--seed", 0).exit_code == expected_status
    if expected_status != 2:
        provenance = gp.load("gate.json").provenance
        for name, policy in ("candidate.zip", provenance.policy), ("production.zip", provenance.baseline):
            assert policy.files == {name: hashlib.sha256(Path(name).read_bytes()).hexdigest()}
        assert provenance.versions["stable_baselines3"] == stable_baselines3.__version__
    if expected_status == 4:
        assert cli(*GATE_ARGUMENTS, "--resume", "gate.json").exit_code == 0


def test_statistics_are_loaded_only_when_named(cli):
    env = VecNormalize(make_vec_env("CartPole-v1"))
    model = create_linear_model([0.1, 0.3, 10.0, 3.0], env)
    model.learn(0)
    env.obs_rms.mean[:] = 0, 0, 5, 0  # The model then always pushes left.
    env.obs_rms.var[:] = 1
    model.save("model.zip")
    env.save("vecnormalize.pkl")
    arguments = ["check", "CartPole-v1", "--policy", "model.zip", *TARGET]
    assert "--vec-normalize" in cli(*arguments).stderr
    output = json.loads(cli(*arguments, "--vec-normalize", "vecnormalize.pkl", "--json").stdout)
    assert output["verdict"] == "misses"
    assert list(output["provenance"]["policy"]["files"]) == ["model.zip", "vecnormalize.pkl"]
    assert cli(*arguments, "--vec-normalize", "vecnormalize.pkl", "--parallel", 2).exit_code == 3
    assert "VecNormalize.save" in cli(*arguments, "--vec-normalize", "model.zip").stderr


def test_stochastic_option_is_stored(cli):
    create_balancing_model().save("model.zip")
    output = cli("check", "CartPole-v1", "--policy", "model.zip", "--stochastic", "--json", *TARGET).stdout
    assert json.loads(output)["settings"]["deterministic"] is False


@pytest.mark.parametrize("name", ["A2C", "PPO", "DQN", "SAC", "TD3", "ARS", "CrossQ", "QRDQN", "TQC", "TRPO"])
def test_load_checkpoint_detects_algorithm(name, tmp_path):
    algorithm = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    algorithm("MlpPolicy", "CartPole-v1" if "DQN" in name else "Pendulum-v1", policy_kwargs={"net_arch": [4]}).save(
        tmp_path / "model.zip"
    )
    assert type(gp.sb3.load_checkpoint(tmp_path / "model.zip")) is algorithm


def test_changed_model_no_longer_reports_its_file(tmp_path):
    create_falling_model().save(tmp_path / "model.zip")
    model = gp.sb3.load_checkpoint(tmp_path / "model.zip")
    model.policy.action_net.bias.data += 1
    assert gp.check("CartPole-v1", model, threshold=475, return_range=(0, 500)).provenance.policy.files == {}


def test_choose_names_certified_checkpoint(cli):
    for name in "early", "late":
        Path(name).mkdir()
    create_falling_model().save("early/model.zip")
    create_balancing_model().save("late/model.zip")
    arguments = ["choose", "CartPole-v1", "early/model.zip", "./late/model.zip", *TARGET, "--threshold", 70]
    run = cli(*arguments, "--copies", 4, "--out", "choice.json")
    assert run.exit_code == 0
    assert "SHA-256 of model.zip" in run.stdout
    assert run.stdout.endswith("Chosen: ./late/model.zip\n")
    assert json.loads(cli(*arguments, "--copies", 4, "--json").stdout)["chosen"] == "./late/model.zip"
    assert 'already decided: its verdict is "found"' in cli(*arguments, "--resume", "choice.json").stderr
