"""The wheel, installed in a clean environment outside the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

import goodpolicy as gp

from support import REPOSITORY_ROOT, extract_code_blocks


@pytest.mark.slow
def test_wheel_runs_readme_and_compiles_once_outside_install_directory(tmp_path):
    def run_command(*command):
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process

    def list_installed_files():
        return set((tmp_path / "venv").glob("lib/*/site-packages/goodpolicy/**/*"))

    def get_cache_times():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.nb*")}

    path = f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "1"}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")
    run_command(find_uv_bin(), "build", "--wheel", "--out-dir", "dist", "--python", sys.executable, REPOSITORY_ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert "goodpolicy/py.typed" in zipfile.ZipFile(wheel).namelist()
    run_command(find_uv_bin(), "venv", "--python", sys.executable, "venv")
    run_command(find_uv_bin(), "pip", "install", "--python", "venv", wheel)
    original_files = list_installed_files()

    assert run_command("goodpolicy", "--version").stdout == f"goodpolicy {gp.__version__}\n"
    command = "goodpolicy", "find", "single-chain", "--threshold", "3", "--seed", "0"
    first = run_command(*command)
    cache_times = get_cache_times()
    second = run_command(*command)
    assert ("Compiling" in first.stderr, second.stderr, second.stdout) == (True, "", first.stdout)
    assert get_cache_times() == cache_times != {}
    for language, code in extract_code_blocks(REPOSITORY_ROOT / "README.md"):
        assert "Found" in run_command("python" if language == "python" else "bash", "-c", code).stdout
    assert list_installed_files() == original_files != set()
