import os

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import signal

import pytest
from hypothesis import HealthCheck, Phase, settings
from typer.testing import CliRunner

from goodpolicy.cli.app import app

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("no_shrinking", settings.get_profile("seeded"), phases=[Phase.explicit, Phase.generate])
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and subprocesses would inherit that disposition.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Return a function that runs the command in an empty directory, and propagates exceptions other than an exit."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no worker runs one alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_install.py", "test_docs.py"))
