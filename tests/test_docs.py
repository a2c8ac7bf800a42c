"""Runs every Python and shell example of the manual, page by page, and the example programs."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import goodpolicy as gp

from support import REPOSITORY_ROOT, extract_code_blocks

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
# test_install.py and tests/sb3 run their examples.
PAGES_RUN_ELSEWHERE = REPOSITORY_ROOT / "README.md", REPOSITORY_ROOT / "docs/stable-baselines3.md"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page) and page not in PAGES_RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(REPOSITORY_ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)
    namespace = {}
    for language, code in extract_code_blocks(page):
        if language == "python":
            exec(code, namespace)
        else:
            # A loop's test may end with any status, and every other command must succeed.
            run = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert run.returncode == 0, run.stderr
    assert page.name != "studies.md" or gp.Study.open("trial.db").verdict == "found"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_reference_lists_every_parameter_of_find():
    reference = (REPOSITORY_ROOT / "docs/reference.md").read_text("utf-8")
    assert all(f"`{name}`" in reference for name in inspect.signature(gp.find).parameters)


@pytest.mark.slow
def test_custom_method_example_runs():
    run = subprocess.run(
        [sys.executable, REPOSITORY_ROOT / "examples/own_method.py"], capture_output=True, text=True, check=True
    )
    assert "random search" in run.stdout
