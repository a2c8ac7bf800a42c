import pytest

import goodpolicy as gp
from goodpolicy.core.spaces import build_named_spaces
from goodpolicy.io.layout import StepLayout
from goodpolicy.io.logs import convert_rows, open_step_table
from goodpolicy.problem.declaration import declare_tabular_problem

from table_samples import write_text


def read_total(directory, heading, cell, require_complete=True, **declarations):
    problem = declare_tabular_problem(*build_named_spaces(["≥65"], ["a"])[:2], horizon=1, threshold=0.5, **declarations)
    path = write_text(directory, f"trial,state,action,{heading}\n1,≥65,a,{cell}\n")
    layout = StepLayout(problem)
    return convert_rows(open_step_table(path, layout), layout, {1: [0]}, require_complete)[1].total


@pytest.mark.parametrize("require_complete", [True, False], ids=["trials", "logs"])
def test_convert_rows_requires_minimize_for_costs(require_complete, tmp_path):
    assert read_total(tmp_path, "Cost", 1, require_complete, reward_range=(0, 1), minimize=True) == -1
    with pytest.raises(gp.InputError, match="--minimize"):
        read_total(tmp_path, "Cost", 1, require_complete, reward_range=(0, 1))


@pytest.mark.parametrize("parameter", ["reward_range", "return_range"])
def test_convert_rows_rejects_ambiguous_percent_sign(parameter, tmp_path):
    assert read_total(tmp_path, "reward", "95%", **{parameter: (0, 1)}) == 0.95
    with pytest.raises(gp.InputError, match=r"0\.95 or 95"):
        read_total(tmp_path, "reward", "95%", **{parameter: (0, 100)})
