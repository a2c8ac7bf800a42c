import math

import pytest

import goodpolicy as gp
from goodpolicy.environments.model import declare_model_problem
from goodpolicy.verification.verifier import TrialDecision, Verifier

from problems import build_bandit


@pytest.mark.parametrize(
    ("decisions", "message"),
    [
        pytest.param([(0, 0, math.log(0.05), 1.0)], "stake exceeds", id="stake_exceeds_budget"),
        pytest.param([(0, 0, -4.0, 2.0)], "lose more", id="bet_too_large"),
        pytest.param([(0, 0, -4.0, 1.0, 0)], "repeats a seed", id="repeated_seed"),
        pytest.param([(0, 0, -4.0, -0.1)], "lose more", id="negative_bet"),
        pytest.param([(0, 0, -4.0, 1.0), (1, 0, -math.inf, 1.0)], "changed", id="policy_changed"),
        pytest.param([(0, 0, -4.0, 1.0), (1, 1, -5.0, 1.0), (0, 0, -math.inf, 1.0)], "retired", id="candidate_retired"),
        pytest.param([(0, 0, -3.2, 1.9), (1, 1, -3.2, 1.0)], "stake exceeds", id="stake_exceeds_balance"),
    ],
)
def test_register_trial_rejects_invalid_decision(decisions, message):
    """Each decision is the policy's action, the candidate id, the log stake and the bet."""
    problem = declare_model_problem(build_bandit([0.4, 0.6]), threshold=0.5)
    verifier = Verifier(problem.target, 0.87)
    *valid, invalid = [TrialDecision(problem.policy([action]), *fields) for action, *fields in decisions]
    for decision in valid:
        verifier.register_trial(decision)
    with pytest.raises(gp.InputError, match=message):
        verifier.register_trial(invalid)
