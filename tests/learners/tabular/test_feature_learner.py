import numpy as np
import pandas as pd
import pytest

import goodpolicy as gp
from goodpolicy.learners.tabular.feature_regression import FeatureRegression, PriorStrengths, build_feature_basis

from problems import generate_feature_case, generate_lock_case, load_toy_text_model
from support import UNIT_RETURN_RANGE


def test_fit_values_matches_gaussian_posterior():
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(6, 3))
    state, action = np.divmod(np.arange(12), 2)
    sample_count = np.append(0, rng.integers(1, 9, 11)).astype(float)
    targets = rng.normal(size=12)
    strengths = PriorStrengths(2, 3, 4, 5)
    kernel = basis[state] @ basis[state].T
    prior = kernel / 2 + (state == state[:, None]) / 3 + kernel * (action == action[:, None]) / 4 + np.eye(12) / 5
    centre = np.average(targets, weights=sample_count / (sample_count + 5))
    covariance = prior[1:, 1:] + np.diag(1 / sample_count[1:])
    expected = centre + prior[:, 1:] @ np.linalg.solve(covariance, targets[1:] - centre)
    regression = FeatureRegression(basis, state, action, 2, sample_count, strengths)
    assert regression.fit_values(targets, 300) == pytest.approx(expected)


def test_features_certify_with_fewer_episodes_than_states():
    case, features = generate_feature_case(1, state_count=2000)
    result = gp.find(case.model, threshold=case.threshold, state_features=features, max_episodes=2000, rng=0)
    assert result.verdict == "found" and case.model.value(result.policy) >= case.threshold


def test_dataframe_rows_follow_their_index():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)))
    assert build_feature_basis(frame.sort_values(0), 30) == pytest.approx(build_feature_basis(frame.to_numpy(), 30))


def test_useless_features_do_not_stall_exploration():
    case = generate_lock_case(0)
    features = np.random.default_rng(0).normal(size=(case.model.states.size, 2))
    arguments = {"threshold": case.threshold, "max_episodes": 1000, "rng": 0, **case.declarations}
    assert gp.find(case.model, state_features=features, **arguments).verdict == "found"


def test_features_allow_none_and_resume():
    mdp = gp.instances.single_chain()
    arguments = {"threshold": 5, "stationary": True, "state_features": np.arange(mdp.states.size), "rng": 0}
    paused = gp.find(mdp, max_episodes=20, **arguments)
    assert gp.find(mdp, resume=paused, max_episodes=1000, **arguments).verdict == "none"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param({"state_features": np.zeros((15, 2))}, "each of the 16 states", id="row_count"),
        pytest.param({"state_features": ["a"] * 16}, "DataFrame of numbers", id="text"),
        pytest.param({"state_features": [0, np.nan] * 8}, "row 1, column 0", id="missing"),
        pytest.param({"state_features": range(16), "learner": "dynamics"}, "tabular learner", id="other_learner"),
    ],
)
def test_invalid_features_are_rejected(arguments, message):
    with pytest.raises(gp.InputError, match=message):
        gp.find(load_toy_text_model("FrozenLake-v1"), threshold=0.5, **UNIT_RETURN_RANGE, **arguments)
