import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import goodpolicy as gp
from goodpolicy.policies.parameters import ParameterSpace

RANGES = {
    "count": range(3, 20, 2),
    "share": (-0.5, 2),
    "mode": ["a", None, (1, 2)],
    "size": [8, 1, 2.5],
    "rate": stats.loguniform(1e-3, 10),
    "batch": stats.randint(1, 9),
    "offset": stats.norm(5, 2),
}
SPACE = ParameterSpace(RANGES)


@given(st.lists(st.floats(0, 1), min_size=len(RANGES), max_size=len(RANGES)))
def test_values_are_in_range_and_survive_round_trip(coordinates):
    values = SPACE.get_values(np.array(coordinates))
    assert all(values[name] in RANGES[name] for name in ("count", "mode", "size"))
    assert -0.5 <= values["share"] <= 2 and 1e-3 <= values["rate"] <= 10
    assert type(values["batch"]) is int and 1 <= values["batch"] <= 8
    assert SPACE.get_values(SPACE.get_point(values)) == values
    stored = ParameterSpace.from_description(json.loads(json.dumps(SPACE.describe())))
    assert stored.get_values(np.array(coordinates)) == values


def test_log_scale_has_geometric_mean_at_center():
    assert SPACE.get_values(np.full(len(RANGES), 0.5))["rate"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"level": (3, 1)}, "low < high"),
        ({"level": (1, 2, 3)}, "as a list"),
        ({"level": range(0)}, "nonempty"),
        ({"level": 5}, "nonempty"),
        ({"level": [min, max]}, "cannot be stored"),
        ({"level": stats.loguniform(-1, 2)}, "no range"),
        ({"levle": (0, 1)}, "Cannot call"),
        ({}, "dict from each name"),
        ({f"p{index}": (0, 1) for index in range(33)}, "limit is 32"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(gp.InputError, match=message):
        gp.ParametricPolicy(lambda observation, level: 0, parameters)


def test_bound_rule_forgets_memory_between_episodes():
    calls = []

    def count_calls(observation, step, offset):
        calls.append(step)
        return len(calls) + offset

    policy = gp.ParametricPolicy(count_calls, {"offset": range(3)}).bind(offset=2)
    assert [policy(0, step) for step in (0, 1, 0)] == [3, 4, 3]
    assert not calls
