import json
from pathlib import Path

import pytest

RULES = """
def push_left(observation):
    return 0

def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)
"""
TARGET = ["--threshold", 30, "--return-range", 0, 50, "--horizon", 50, "--seed", 0, "--json"]


@pytest.mark.parametrize(
    ("names", "expected_status", "expected_index"),
    [(["push_left", "balance"], 0, 1), (["push_left", "push_left"], 3, None)],
    ids=["found", "none"],
)
def test_choose_reports_index_and_status(cli, names, expected_status, expected_index):
    Path("pole_rules.py").write_text(RULES)
    run = cli("choose", "CartPole-v1", *(f"pole_rules:{name}" for name in names), *TARGET)
    assert (run.exit_code, json.loads(run.stdout)["index"]) == (expected_status, expected_index)
