"""A replay with cut stakes never exceeds the ideal run of docs/guarantees.md."""

import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from goodpolicy.problem.target import declare_target
from goodpolicy.verification.verifier import TrialDecision, Verifier

DELTA = 0.05
# Each candidate has one trial: its stake, its true return, the launches until it is told, and whether it is lost.
TRIALS = st.lists(
    st.tuples(st.floats(0.001, DELTA), st.sampled_from([0.0, 0.5, 1.0]), st.integers(0, 3), st.booleans()), max_size=6
)


def compute_ideal_stakes(trials):
    balance = DELTA
    for stake, episode_return, _, _ in trials:
        yield (stake := min(stake, balance))
        balance += min(stake, stake * (1 + 1.8 * (episode_return - 0.5))) - stake


def replay_stakes(trials):
    verifier = Verifier(declare_target(threshold=0.5, delta=DELTA, horizon=1, return_range=(0, 1)), 1.0)
    verifier.cuts_stakes = True
    for number, (stake, *_) in enumerate(trials):
        verifier.register_trial(TrialDecision(number, number, math.log(stake), 1.8))
        yield math.exp(verifier.last_candidate.process.log_staked)
        for earlier, (_, episode_return, delay, is_lost) in enumerate(trials):
            if earlier + delay == number:
                verifier.record_result(earlier, None if is_lost else episode_return)


@settings(max_examples=200)
@given(TRIALS)
@example([(DELTA, 1.0, 1, False), (DELTA, 0.0, 0, False), (DELTA, 1.0, 0, False)])  # A refund arrives after a cut.
def test_cut_stakes_never_exceed_ideal_stakes(trials):
    for replayed, ideal in zip(replay_stakes(trials), compute_ideal_stakes(trials), strict=True):
        assert replayed <= ideal + 1e-9


def test_stake_is_cut_to_shrunken_refund():
    trials = [(0.04, 0.0, 0, False), (0.04, 1.0, 0, False)]
    assert list(replay_stakes(trials)) == pytest.approx([0.04, 0.01 + 0.004])
