import os
import subprocess
import sys

import pytest

import goodpolicy as gp

from support import REPOSITORY_ROOT

INVALID_COMMANDS = {
    "unknown_id": ("find Nowhere-v0 --threshold 1", "Nowhere"),
    "missing_range": ("find FrozenLake-v1 --threshold 0.5", "range"),
    "delta": ("find single-chain --threshold 1 --delta 2", "delta"),
    "missing_directory": ("find single-chain --threshold 1 --out no/such/directory.json", "no/such"),
    "missing_resume_file": ("find single-chain --threshold 1 --resume missing.json", "Cannot read"),
    "zero_workers": ("find single-chain --threshold 1 --workers 0", "workers"),
    "missing_returns_file": ("check missing.csv --threshold 1 --return-range 0 2", "no file"),
    "unknown_method": ("sweep single-chain --threshold 1 --method best", "method"),
    "unknown_figure": ("reproduce figure9", "figure1"),
    "missing_study": ("study ask missing.db", "no study"),
    "empty_state_name": ("study new s.db --states a,,b --actions x --horizon 1 --threshold 1", "empty entry"),
    "unknown_action": ("study new s.db --states a --actions x --horizon 1 --threshold 1 --allow a:y", "--allow"),
}


@pytest.mark.parametrize(("command", "message"), INVALID_COMMANDS.values(), ids=INVALID_COMMANDS)
def test_invalid_input_exits_with_message_on_stderr(command, message, cli):
    run = cli(*command.split())
    assert (run.exit_code, run.stdout) == (2, "")
    assert message in run.stderr


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        check=True,
        cwd=REPOSITORY_ROOT,
        env=os.environ | environment,
    )


def test_help_imports_neither_numba_nor_pandas():
    code = """
import sys
from goodpolicy.cli.app import app
for arguments in ["--help"], ["find", "--help"], ["study", "new", "--help"], ["--version"]:
    app(arguments, standalone_mode=False)
print(sorted({"numba", "pandas", "numpy"} & sys.modules.keys()))
"""
    assert run_python(code).stdout.endswith(f"goodpolicy {gp.__version__}\n[]\n")
