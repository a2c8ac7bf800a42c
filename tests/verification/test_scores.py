"""Exact expectations over small distributions, for which the truth is known."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

import goodpolicy as gp
from goodpolicy.problem.target import declare_target
from goodpolicy.refutation.joint_set import JointSetRefuter
from goodpolicy.verification import score_tests
from goodpolicy.verification.bets import compute_log_factors
from goodpolicy.verification.mixture import MIXTURE_PRIOR
from goodpolicy.verification.verifier import TrialDecision, Verifier

from reference.scores import compute_cvar

COIN_TARGETS = [gp.Probability("first", at_least=0.5), gp.Probability("second", at_least=0.5)]
BET = 1.0, 0.0, 0.0, 1.0
LOG_STAKE = math.log(0.04)


def build_criterion(spec, return_range=(-1, 1)):
    return declare_target(threshold=None, horizon=None, targets=[spec], return_range=return_range).criteria[0]


@settings(max_examples=60)
@given(st.sampled_from(["Mean", "std_bound", "CVaR", "Sharpe"]), st.integers(0, 10**6))
def test_factor_has_mean_at_most_one_on_boundary(kind, seed):
    rng = np.random.default_rng(seed)
    values = np.array([-1, *rng.uniform(0, 1, 3)])
    probabilities = rng.dirichlet([0.2, 3, 3, 3])
    mean = probabilities @ values
    deviation = math.sqrt(probabilities @ (values - mean) ** 2)
    spec = {
        "Mean": lambda: gp.Mean(at_least=mean),
        "std_bound": lambda: gp.Mean(at_least=mean, std_bound=deviation),
        "CVaR": lambda: gp.CVaR(alpha=0.3, at_least=max(-0.99, compute_cvar(values, probabilities, 0.3))),
        "Sharpe": lambda: gp.Sharpe(at_least=max(0, mean / deviation)),
    }[kind]()
    criterion = build_criterion(spec)
    menu = score_tests.build_menu(criterion)
    means = probabilities @ np.exp(compute_log_factors(criterion, menu.bets, values[:, None]))
    assert 0.9999 < means.max() <= 1 + 1e-12
    assert np.exp(menu.log_weights).sum() == pytest.approx(1)
    worst = compute_log_factors(criterion, menu.bets, np.array([[-1], [1], [math.nan]]))
    assert (worst[2] <= worst[:2].min(axis=0)).all() and np.isfinite(worst).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_ratio_score_has_mean_zero_at_level(sign):
    spec = gp.Ratio("n", "d", bounds=((0, 4), (1, 3)), **{"at_least" if sign > 0 else "at_most": 0.75})
    criterion = build_criterion(spec)
    scores = criterion.compute_quantities(np.array([[0, 0, 3], [0, 3, 1]])) - criterion.level
    assert scores.tolist() == [-2.25 * sign, 2.25 * sign]
    assert criterion.compute_max_loss(0, 1) == pytest.approx(2.25 if sign > 0 else 3.25, abs=1e-5)


def compute_log_mixture(ratios):
    weights = MIXTURE_PRIOR.compute_weights(0.5, 0, 1)
    return math.log(sum(w * np.prod(1 - f + f * ratios) for f, w in zip(MIXTURE_PRIOR.fractions, weights, strict=True)))


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_cvar_evidence_is_below_mixture_at_every_location(seed):
    values = np.random.default_rng(seed).uniform(-1, 1, 60)
    evidence = score_tests._compute_tail_evidence(build_criterion(gp.CVaR(alpha=0.2, at_least=-0.3)), values)
    locations = -0.3 + np.geomspace(1e-4, 1e3, 150)
    exact = min(compute_log_mixture(np.maximum(nu - values, 0) / (0.2 * (nu + 0.3))) for nu in locations)
    assert 0.8 * exact - 1 < evidence <= exact


@pytest.mark.parametrize(
    ("spec", "probability"),
    [
        (gp.Mean(at_least=0.5), 0.75),
        (gp.CVaR(alpha=0.5, at_least=0), 0.75),
        (gp.Sharpe(at_least=0.5 / math.sqrt(0.75)), 0.75),
    ],
    ids=["mean", "cvar", "sharpe"],
)
def test_misses_is_rare_on_boundary_and_comes_beyond_it(spec, probability):
    """The return is 1 or −1, so the probability of ever rejecting follows from a recursion over the counts."""
    criterion = build_criterion(spec)
    running = np.ones(1)
    for count in range(6, 61, 6):
        running = np.convolve(running, binom.pmf(np.arange(7), 6, probability))
        samples = (np.repeat([1.0, -1.0], [wins, count - wins]) for wins in range(count + 1))
        flags = (score_tests.is_violation_shown(criterion, sample, math.log(0.3)) for sample in samples)
        running[: len(list(itertools.takewhile(bool, flags)))] = 0
    assert 0.7 <= running.sum() < 0.9999


def test_sharpe_misses_needs_both_bounds_at_half_of_delta():
    criterion = build_criterion(gp.Sharpe(at_least=1.0))
    values = np.tile([0.6, -0.4], 20)
    mirror = build_criterion(gp.Mean(at_least=0.0)).mirror()
    for log_delta in np.linspace(-12, -0.1, 60):
        upper_mean = -score_tests.compute_lower_bound(mirror, -values, log_delta - math.log(2))
        evidence = min(compute_log_mixture(((values - m) / m) ** 2) for m in np.linspace(1e-3, upper_mean, 20))
        is_shown = score_tests.is_violation_shown(criterion, values, log_delta)
        assert not is_shown or evidence + log_delta >= math.log(2)
    assert is_shown


def test_evidence_falls_as_level_rises():
    criterion = build_criterion(gp.Mean(at_least=-0.9, std_bound=0.3))
    weights = [score_tests.build_menu(criterion.with_level(level)).log_weights for level in (-0.8, 0.5)]
    assert np.array_equal(*weights)
    values = np.random.default_rng(0).uniform(0, 1, 30)
    evidences = [
        score_tests.compute_log_evidence(criterion.with_level(level), values) for level in np.linspace(-0.9, 0.9, 20)
    ]
    assert (np.diff(evidences) < 0).all()


def run_trials(verifier, rows, candidate_id=0, log_stake=LOG_STAKE):
    for index, row in enumerate(rows):
        decision = TrialDecision(None, candidate_id, -math.inf if index else log_stake, [BET, BET])
        verifier.record_result(verifier.register_trial(decision), row and np.array([0, *row]))


def test_each_target_must_reach_one_and_refund_is_lowest_wealth():
    verifier = Verifier(declare_target(threshold=None, horizon=1, targets=COIN_TARGETS), 1.0)
    run_trials(verifier, [(1, 1), (1, 0)] * 4 + [None])
    process = verifier.last_candidate.process
    assert process.is_shown == [True, False] and verifier.certified is None
    assert np.exp(process.log_wealths) == pytest.approx([0.04 * 1.5**8 / 2, 0.04 * 0.75**4 / 2], 1e-4)
    run_trials(verifier, [(0, 0)], 1, -math.inf)
    assert math.exp(verifier.budget.log_balance) == pytest.approx(0.01 + 0.04 * 0.75**4 / 2, 1e-4)


def test_pair_counts_only_when_both_episodes_have_ended():
    verifier = Verifier(declare_target(threshold=0, horizon=1, return_range=(0, 1), has_baseline=True), 1.0)
    own = verifier.register_trial(TrialDecision(None, 0, math.log(0.05), [(0.5, 0, 0, 1)]))
    with pytest.raises(gp.InputError, match="followed by the baseline"):
        verifier.register_trial(TrialDecision(None, 0, -math.inf, [(0.5, 0, 0, 1)]))
    verifier.record_result(verifier.register_trial(TrialDecision(None)), np.array([0.25]))
    process = verifier.last_candidate.process
    assert math.exp(process.log_wealth) == pytest.approx(0.025, 1e-4)
    verifier.record_result(own, np.array([0.75]))
    assert math.exp(process.log_wealth) == pytest.approx(0.0625)


@pytest.mark.parametrize(
    "bets",
    [[BET], None, [BET, (2.0, 0, 0, 1)], [BET, (-1.0, 0, 0, 1)], [BET, (1.0, 1, 0, 1)], [BET, (1.0, 0, 0, 0)]],
    ids=["too_few", "mixture", "too_large", "negative", "undeclared_std_bound", "zero_scale"],
)
def test_invalid_bets_are_rejected(bets):
    verifier = Verifier(declare_target(threshold=None, horizon=1, targets=COIN_TARGETS), 1.0)
    with pytest.raises(gp.InputError, match="bet"):
        verifier.register_trial(TrialDecision(None, 0, -4.0, bets))


def test_downward_tests_share_delta():
    refuter = JointSetRefuter(declare_target(threshold=None, horizon=1, targets=COIN_TARGETS), 1.0, 1)
    expected = next(count for count in itertools.count(1) if compute_log_mixture(np.full(count, 2.0)) >= math.log(40))
    for number in range(expected):
        assert not refuter.is_refuted
        refuter.register_trial(number, TrialDecision(None, 0))
        refuter.record_result(number, None, np.array([0, 1, 0]))
    assert refuter.is_refuted and refuter.get_missed_indices(0) == [1]
