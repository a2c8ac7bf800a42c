import json
import subprocess
import sys
from pathlib import Path

import pytest

RULES = """
import gymnasium as gym

def move_right(observation):
    return 2

def halve_rewards(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward / 2)
"""
CHECK = ["check", "FrozenLake-v1", "--policy", "lake_rules:move_right", "--threshold", 0.3, "--return-range", 0, 1]


@pytest.fixture(autouse=True)
def write_rules(cli):
    Path("lake_rules.py").write_text(RULES)


def test_options_and_wrappers_reach_environment(cli):
    options = ["--env-option", "is_slippery=false", "--env-option", "desc=['SFG', 'HHH']"]
    output = json.loads(cli(*CHECK, *options, "--wrapper", "lake_rules:halve_rewards", "--json").stdout)
    assert (output["verdict"], output["estimate"]) == ("meets", 0.5)
    assert output["provenance"]["environment"]["wrappers"][0] == "TransformReward"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env-option", "is_slippery"], "name=value"),
        (["--env-option", "colour=red"], "colour"),
        (["--vec-normalize", "statistics.pkl"], ".zip checkpoint"),
        (["--baseline-vec-normalize", "statistics.pkl"], "needs --baseline"),
        (["--policy", "missing.zip"], "Cannot read missing.zip"),
    ],
)
def test_bad_option_is_reported(cli, arguments, message):
    run = cli(*CHECK, *arguments)
    assert run.exit_code == 2
    assert message in run.stderr


def test_public_calls_do_not_import_pytorch():
    code = "import sys, goodpolicy as gp; gp.check, gp.choose, gp.sb3.load_checkpoint; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
