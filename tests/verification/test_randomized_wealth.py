"""The wealth of a candidate with concurrent controls, against exact enumeration of the coins."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import goodpolicy as gp
from goodpolicy.problem.target import declare_target
from goodpolicy.verification.randomized_wealth import draw_is_control
from goodpolicy.verification.verifier import TrialDecision, Verifier
from goodpolicy.verification.wealth import LOG_ZERO

STAKE = 0.001
UNIT = st.floats(0, 1)
SUBJECTS = st.lists(st.tuples(UNIT, UNIT, UNIT, st.floats(0, 0.4)), min_size=1, max_size=3)


def create_verifier(margin=0.0, **arguments):
    declared = {"horizon": 1, "return_range": (0, 1), "has_baseline": True, "is_randomized": True}
    return Verifier(declare_target(threshold=margin, **declared, **arguments), 1.0)


def compute_wealth(subjects, coins, margin, minimize, lost_index=None):
    """A subject is (return under the candidate, return under the baseline, prediction, bet)."""
    verifier = create_verifier(margin, minimize=minimize)
    for index, ((_, _, prediction, bet), is_control) in enumerate(zip(subjects, coins, strict=True)):
        bets = [(bet, 0.0, -prediction if minimize else prediction, 1.0)]
        verifier.register_trial(TrialDecision("p", 0, LOG_ZERO if index else math.log(STAKE), bets, None, is_control))
    for index in reversed(range(len(subjects))):
        verifier.record_result(index, None if index == lost_index else np.array([subjects[index][coins[index]]]))
    return math.exp(verifier.last_candidate.process.log_wealth)


@settings(max_examples=40)
@given(SUBJECTS, st.floats(-0.3, 0.3), st.booleans())
def test_mean_wealth_over_coins_is_product_of_individual_gains(subjects, margin, minimize):
    coins = itertools.product([False, True], repeat=len(subjects))
    mean_wealth = np.mean([compute_wealth(subjects, each, margin, minimize) for each in coins])
    sign = -1 if minimize else 1
    expected = math.prod(1 + bet * (sign * (treated - control) - margin) for treated, control, _, bet in subjects)
    assert mean_wealth == pytest.approx(STAKE * expected)


@settings(max_examples=40)
@given(SUBJECTS, st.booleans(), st.booleans())
def test_lost_trial_never_raises_wealth(subjects, is_control, minimize):
    arguments = subjects, [is_control] * len(subjects), 0.0, minimize
    assert compute_wealth(*arguments, lost_index=0) <= compute_wealth(*arguments) * (1 + 1e-12)


def test_further_target_has_wealth_only_from_candidate_arm():
    verifier = create_verifier(targets=[gp.Mean("cost", at_most=0.5, bounds=(0, 1))])
    bets = [(0.1, 0.0, 0.5, 1.0), (1.0, 0.0, 0.0, 1.0)]
    for log_stake, is_control in (math.log(STAKE), True), (LOG_ZERO, False):
        number = verifier.register_trial(TrialDecision("p", 0, log_stake, bets, None, is_control))
        verifier.record_result(number, np.array([1.0, 0.25]))
    assert np.exp(verifier.last_candidate.process.log_wealths) == pytest.approx([STAKE * 0.9 * 1.1, STAKE * 1.25])


def test_wealth_is_never_refunded():
    verifier = create_verifier()
    for candidate_id in range(2):
        verifier.register_trial(TrialDecision(candidate_id, candidate_id, math.log(0.02), [(0.0, 0.0, 0.5, 1.0)]))
    assert math.exp(verifier.budget.log_balance) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("log_stake", "bet", "message"),
    [(math.log(STAKE), (0.1, 0, 0.5, 1), "one stake"), (LOG_ZERO, (0.6, 0, 0.9, 1), "whole wealth")],
    ids=["second_stake", "bet_too_large_for_prediction"],
)
def test_register_trial_rejects_invalid_decision(log_stake, bet, message):
    verifier = create_verifier()
    verifier.register_trial(TrialDecision("p", 0, math.log(STAKE), [(0.9, 0, 0.5, 1)]))
    with pytest.raises(gp.InputError, match=message):
        verifier.register_trial(TrialDecision("p", 0, log_stake, [bet]))


def test_coins_are_fair_and_uncorrelated():
    signs = np.array([[2 * draw_is_control(seed, number) - 1 for number in range(2000)] for seed in range(2)])
    for values in signs[0], signs[0] * signs[1], signs[0, 1:] * signs[0, :-1]:
        assert abs(values.mean()) < 4 / math.sqrt(len(values))
