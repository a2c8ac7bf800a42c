"""Mutation tests: each deliberate error in the proved code must fail a test."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import goodpolicy as gp

from mutant_runner import run_mutated_tests


class Mutant(NamedTuple):
    """Replaces `original` in `module`. `tests` is a test file and a `-k` expression."""

    module: str
    original: str
    replacement: str
    tests: tuple[str, str]


REFUTER = "refutation/test_tabular_refuter.py"
BOUNDS_TESTS = REFUTER, "matches_reference"
EXACT_TESTS = REFUTER, "agrees_with_reference"
WEALTH_TESTS = "verification/test_wealth.py", "product_in_launch_order"
REFUND_TESTS = "verification/test_budget.py", "refund"
COLLECTION_TESTS = "verification/test_mixture.py", "record_unordered"
PAPER_TESTS = "paper/test_bee_gpi.py", "literal_algorithm"
SCORES = "verification/test_scores.py"
FACTOR_TESTS = SCORES, "mean_at_most_one"
CONTROL_TESTS = "verification/test_randomized_wealth.py", "wealth"
AMENDMENT_TESTS = "verification/test_amended_stakes.py", "cut"
MUTANTS = {
    "lost_control_counts_as_worst_return": Mutant(
        "problem/criteria.py",
        "np.where(is_control, self.best_return, self.worst_return)",
        "self.worst_return",
        CONTROL_TESTS,
    ),
    "control_arm_weighs_less": Mutant("problem/criteria.py", "is_control, -2.0,", "is_control, -1.9,", CONTROL_TESTS),
    "randomized_candidate_is_refunded": Mutant(
        "verification/verifier.py", "is_concurrent or target.is_randomized", "is_concurrent", CONTROL_TESTS
    ),
    "cut_keeps_pending_refunds": Mutant(
        "verification/verifier.py", "if log_stake > self.budget.log_balance:", "if False:", AMENDMENT_TESTS
    ),
    "amendment_keeps_refutation": Mutant(
        "storage/persistent_search.py",
        "is_superseded and isinstance(event, ThresholdRefuted)",
        "False",
        ("api/test_study_amendments.py", "withdraws and none"),
    ),
    "repeated_seed_is_evidence": Mutant(
        "verification/verifier.py",
        "elif decision.seed_number is not None:",
        "elif False:",
        ("verification/test_verifier.py", "repeated_seed"),
    ),
    "catoni_normalizer_halved": Mutant(
        "verification/bets.py", "std_bound) ** 2 / 2)", "std_bound) ** 2 / 4)", FACTOR_TESTS
    ),
    "missing_value_scores_zero": Mutant(
        "verification/bets.py", "np.fmax(scores, ", "np.fmax(np.nan_to_num(scores), ", FACTOR_TESTS
    ),
    "cvar_shortfall_halved": Mutant("problem/criteria.py", "0) / self.alpha -", "0) / self.alpha / 2 -", FACTOR_TESTS),
    "sharpe_without_scale": Mutant("problem/criteria.py", "/ scale + scale)", "/ scale)", FACTOR_TESTS),
    "ratio_level_halved": Mutant(
        "problem/criteria_builder.py",
        "-spec.sign * spec.level]",
        "-spec.sign * spec.level / 2]",
        (SCORES, "ratio_score"),
    ),
    "any_target_certifies": Mutant(
        "verification/joint_wealth.py", "if all(self.is_shown)", "if any(self.is_shown)", (SCORES, "each_target")
    ),
    "highest_wealth_refunded": Mutant(
        "verification/joint_wealth.py",
        "return min(log_wealth for",
        "return max(log_wealth for",
        (SCORES, "each_target"),
    ),
    "baseline_return_ignored": Mutant(
        "verification/joint_wealth.py", "= episode_return[0]", "= 0.0", (SCORES, "pair_counts")
    ),
    "no_union_over_targets": Mutant(
        "refutation/joint_set.py", " - math.log(len(target.criteria))", "", (SCORES, "share_delta")
    ),
    "cvar_cell_takes_higher_end": Mutant(
        "verification/score_tests.py", "np.minimum(previous, ratios)", "ratios", (SCORES, "cvar_evidence")
    ),
    "sharpe_bounds_share_no_delta": Mutant(
        "verification/score_tests.py",
        "log_half = log_delta - math.log(2)",
        "log_half = log_delta + 2",
        (SCORES, "both_bounds"),
    ),
    "no_union_over_weights": Mutant(
        "refutation/weighted.py",
        "log_delta - math.log(len(grid))",
        "log_delta",
        ("api/test_targets.py", "weighted_sums"),
    ),
    "cell_radius_halved": Mutant(
        "refutation/backward_pass_kernels.py", "+ 1) / 2) / sample_count", "+ 1) / 2) / sample_count / 2", BOUNDS_TESTS
    ),
    "no_union_over_cells": Mutant(
        "refutation/tabular.py", "self.problem.states.size * self._uncertain_step_count + 1", "1", BOUNDS_TESTS
    ),
    "no_level_margin": Mutant("refutation/tabular.py", "value + self.compute_margin(level)", "value", BOUNDS_TESTS),
    "no_union_over_levels": Mutant(
        "refutation/tabular.py", " * self._shares.level_shares[level - 1]", "", BOUNDS_TESTS
    ),
    "lost_episodes_ignored": Mutant(
        "refutation/tabular.py", "else None] += 1", "else None] += 0", (REFUTER, "lost_tables")
    ),
    "lost_non_tabular_episodes_ignored": Mutant(
        "refutation/tabular.py",
        "else None] += 1",
        "else None] += isinstance(released_policy, Policy)",
        (REFUTER, "lost_functions"),
    ),
    "lost_non_tabular_episodes_add_no_samples": Mutant(
        "refutation/backward_pass.py", "self._problem.horizon if steps is None else 1", "0", (REFUTER, "lost_functions")
    ),
    "no_deterministic_margin": Mutant("refutation/tabular.py", "value + margin, output", "value, output", EXACT_TESTS),
    "late_outcomes_are_free": Mutant("refutation/deterministic.py", "late_count * math", "0 * math", EXACT_TESTS),
    "cycles_ignored": Mutant("refutation/deterministic.py", "np.ceil(horizon / (distances + 1))", "1", EXACT_TESTS),
    "repeats_counted_after_loss": Mutant(
        "refutation/tabular.py", " and not self._lost_counts:", ":", (REFUTER, "one_lost and agrees")
    ),
    "whole_delta_for_none": Mutant("search/configurations.py", " + math.log1p(-found_share)", "", BOUNDS_TESTS),
    "none_without_markov_declaration": Mutant(
        "search/search.py", "elif refuter.needs_markov_declaration:", "elif False:", (REFUTER, "markov_declaration")
    ),
    "markov_assumed": Mutant("refutation/tabular.py", "not problem.markov", "False", (REFUTER, "markov_declaration")),
    "downward_stake_doubled": Mutant(
        "refutation/finite_set.py",
        "math.log(delta_share)",
        "math.log(2 * delta_share)",
        ("refutation/test_finite_set.py", "reference_wealth"),
    ),
    "kl_ball_shrunk": Mutant(
        "kernels/kl.py", "log_mean - radius)", "log_mean - radius * 0.99)", ("kernels/test_kl.py", "conservative")
    ),
    "summed_integral_doubled": Mutant(
        "refutation/summed_kernels.py",
        "math.log(area)",
        "math.log(2 * area)",
        ("refutation/test_summed_kernels.py", "exact_series"),
    ),
    "stake_ignored": Mutant(
        "verification/wealth_kernels.py",
        "and log_wealth >= 0.0",
        "and log_wealth >= history[0, LOG_STAKE]",
        WEALTH_TESTS,
    ),
    "open_trials_neutral": Mutant(
        "verification/wealth.py", "bet, self.worst_return, LOG_ZERO", "bet, self.threshold, LOG_ZERO", WEALTH_TESTS
    ),
    "gains_refunded": Mutant(
        "verification/budget.py", "min(process.log_wealth, process.log_staked)", "process.log_wealth", REFUND_TESTS
    ),
    "losses_refunded": Mutant(
        "verification/budget.py", "min(process.log_wealth, process.log_staked)", "process.log_staked", REFUND_TESTS
    ),
    "mixture_refunded_with_open_trials": Mutant(
        "verification/mixture.py", "LOG_ZERO if self.open_rows else ", "", REFUND_TESTS
    ),
    "stakes_not_withdrawn": Mutant(
        "verification/verifier.py",
        "self.budget.withdraw(log_stake)",
        "pass",
        ("verification/test_verifier.py", "invalid_decision"),
    ),
    "delta_doubled_for_meets": Mutant(
        "verification/verifier.py",
        "math.log(target.delta)",
        "math.log(2 * target.delta)",
        ("verification/test_mixture.py", "iterator_verdict and 0.75"),
    ),
    "collection_decided_on_running_maximum": Mutant(
        "verification/mixture.py",
        "self._apply_until(len(returns))",
        "[self._apply_until(row + 1) for row in range(len(returns))]",
        COLLECTION_TESTS,
    ),
    "collection_decided_on_prefix": Mutant(
        "verification/mixture.py",
        "self._apply_until(len(returns))",
        "self._apply_until(len(returns) - 1)",
        COLLECTION_TESTS,
    ),
    "mixture_lower_bound_loosened": Mutant(
        "verification/mixture.py",
        "reduce(log_weights) >= 0",
        "reduce(log_weights) >= -0.01",
        ("verification/test_mixture.py", "compute_lower_bound"),
    ),
    "interval_delta_not_split": Mutant(
        "verification/interval.py", " - math.log(2)", "", ("verification/test_interval.py", "reference_wealth")
    ),
    "whole_budget_for_each_policy": Mutant(
        "search/given_policies.py",
        " - math.log(policy_count)",
        "",
        ("api/test_choose.py", "divides_stake"),
    ),
    "paper_beta_halved": Mutant(
        "paper/oracle_kernels.py", "return log_odds + (", "return log_odds / 2 + (", PAPER_TESTS
    ),
    "paper_line_14_halved": Mutant(
        "paper/phase_kernels.py", "return horizon * math.sqrt", "return horizon / 2 * math.sqrt", PAPER_TESTS
    ),
}
# The fork server imports these once, so that each mutant imports only goodpolicy and its tests.
PRELOADED_MODULES = ["gymnasium", "hypothesis", "numba", "pandas", "pytest", "scipy.stats", "typer.testing"]


@pytest.mark.slow
@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=MUTANTS)
def test_mutant_is_killed(mutant):
    module_path = Path(gp.__file__).parent / mutant.module
    source = module_path.read_text("utf-8")
    assert mutant.original in source
    mutated_source = source.replace(mutant.original, mutant.replacement)
    test_file, keyword = mutant.tests
    arguments = [str(Path(__file__).parent / test_file), "-k", keyword]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    with ProcessPoolExecutor(1, context) as executor:
        exit_code, output = executor.submit(run_mutated_tests, module_path, mutated_source, arguments).result()
    assert exit_code == pytest.ExitCode.TESTS_FAILED, output
    assert re.search("assert|AssertionError|DID NOT RAISE", output.partition("= FAILURES =")[2]), output
