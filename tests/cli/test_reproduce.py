import shutil
from unittest import mock

import pandas as pd
import pytest

from goodpolicy.cli import reproduce

from support import REPOSITORY_ROOT


def test_reproduce_replaces_its_own_earlier_output(tmp_path, monkeypatch):
    directory = shutil.copytree(REPOSITORY_ROOT / "docs/figures", tmp_path / "figures")
    experiment = mock.Mock(trials=1, x="gap", x_label="gap", scales=("linear", "linear"), note="")
    experiment.run.return_value = pd.read_csv(directory / "gap.csv").assign(episodes=1)
    monkeypatch.setitem(reproduce.EXPERIMENTS, "gap", experiment)
    figure_path, data_path = reproduce.reproduce("gap", directory)
    assert (pd.read_csv(data_path)["episodes"] == 1).all()
    assert figure_path.read_bytes() != (REPOSITORY_ROOT / "docs/figures/gap.png").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["figure1", "confidence", "gap", "hard"])
@pytest.mark.extended
def test_reproduce_writes_figure_and_data_consistent_with_theorems(name, cli, tmp_path):
    assert cli("reproduce", name, "--trials", 2, "--out", "figures").exit_code == 0
    assert (tmp_path / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
    data = pd.read_csv(tmp_path / f"figures/{name}.csv")
    assert not data[["wrong", "undecided"]].any(axis=None)
    means = data.groupby("series")["episodes"].mean()
    if name == "figure1":
        assert means["floor"] < means["betting"] < means["bee-gpi"] < means["bpi-ucrl"]
    elif name == "confidence":
        slopes = data.groupby("panel")["slope"]
        spread = slopes.max() / slopes.min()
        assert spread["BEE-GPI, positive"] < 1.6 < min(spread["BPI-UCRL, positive"], spread["BEE-GPI, negative"])
    elif name == "gap":
        assert data.query("series == 'bee-gpi'")["exponent"].between(-2.6, -1.8).all()
    else:
        assert max(means["Theorem 5"], means["Theorem 27"]) < means["betting"] < means["bee-gpi"]
