"""`EmpiricalModel`, against exact dynamic programming."""

import numpy as np
import pytest

from goodpolicy.learners.tabular.empirical_model import EmpiricalModel
from goodpolicy.learners.tabular.planning_kernels import plan_optimistically
from goodpolicy.learners.tabular.pooling import Pooling

from counts_support import collect_counts
from problems import build_model_from_rows, load_toy_text_model


@pytest.mark.slow
def test_empirical_model_plans_near_optimally_over_long_horizon():
    lake = load_toy_text_model("FrozenLake8x8-v1")
    rng = np.random.default_rng(0)
    model = EmpiricalModel(collect_counts(lake, 3000, optimal_probability=0.8), Pooling())
    moments = model.evaluate_plan(plan := model.create_empty_plan())
    value = lake.value(model.plan_to_policy(plan, rng))
    assert value >= lake.optimal_value() - 0.03
    assert moments.mean == pytest.approx(value, abs=0.04)
    assert moments.variance == pytest.approx(moments.mean * (1 - moments.mean), abs=0.02)

    unseen_weights = np.zeros((1, model.pair_count))
    values = np.zeros((3, len(model.state_ids) + 1))
    plan_optimistically(
        model.sparse_model,
        unseen_weights,
        np.zeros((lake.horizon, 2)),
        (0.0, 1.0),
        1.0,
        0,
        plan := model.create_empty_plan(),
        values,
    )
    sparse_model = model.sparse_model
    exact = np.zeros(len(model.state_ids) + 1)
    pair = np.arange(model.pair_count).repeat(np.diff(sparse_model.outcome_indptr))
    probability = sparse_model.weight[0] / np.bincount(pair, sparse_model.weight[0])[pair]
    for _ in range(lake.horizon):
        q = np.bincount(pair, probability * (sparse_model.reward[0] + exact[sparse_model.next_state]), model.pair_count)
        exact[:-1] = np.maximum.reduceat(q, sparse_model.pair_indptr[:-1])
    assert values[0] == pytest.approx(exact, abs=0.01)


def test_empirical_model_finds_path_of_horizon_length():
    """Each state's best action changes at one step, when the final reward becomes reachable."""
    length = 60
    rng = np.random.default_rng(0)
    rows = [(state, 0, state, 1, 0.1, 1) for state in range(length)]
    rows += [(state, 1, (state + 1) % length, 1, state == length - 1, state == length - 1) for state in range(length)]
    lock = build_model_from_rows(rows, np.arange(length) == 0, length)
    model = EmpiricalModel(collect_counts(lock, 2000, optimal_probability=0.97), Pooling())
    model.evaluate_plan(plan := model.create_empty_plan())
    assert lock.value(model.plan_to_policy(plan, rng)) == lock.optimal_value() == 1
