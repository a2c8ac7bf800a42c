"""Constants of the tabular learner's heuristics. They affect the episodes that a verdict takes, never its validity.

Kernels read the `NamedTuple` instances as compile-time constants, so this file is part of the kernel cache key.
Strengths and weights are in pseudo-counts.
"""

from dataclasses import dataclass
from typing import NamedTuple


class ModelConfig(NamedTuple):
    """Building and sampling an `EmpiricalModel`. α is its Dirichlet concentration."""

    max_reward_levels: int = 16  # Distinct rewards that outcomes distinguish.
    step_dependence_log_odds: float = 3.0  # Above this, steps are not fully pooled.
    reward_decays: tuple[float, ...] = (0.03, 0.5, 0.85)  # Of a reward's weight, for each step of distance.
    reward_dependence_log_odds: float = 5.0  # Above this, rewards are smoothed over the steps, and not pooled.
    pooled_reward_weight: float = 0.01  # Far from the steps that were sampled, a reward reverts to its mean.
    timed_discount_rate: float = 0.2  # Over the horizon, in a plan that tests whether earlier rewards are higher.
    concentration_iterations: int = 3  # Fixed-point iterations for α.
    unvisited_pessimism: float = 0.5  # Fraction of an unvisited destination's weight that gets the worst value.
    shrinkage_linear: float = 3.0  # The initial shrinkage strength is linear·α + quadratic·α².
    shrinkage_quadratic: float = 0.4
    shrinkage_damping: float = 0.6  # Factor on that strength, divided by 1 + the mean pseudo-count of a pair.
    unseen_weight_scale: float = 0.7  # The prior weight of an unseen outcome is scale·α, clipped to [min, max].
    min_unseen_weight: float = 0.05
    max_unseen_weight: float = 0.7
    optimism_exponent: int = 8  # Extra unseen weight scales with a uniform variate to this power.


class PlanningConfig(NamedTuple):
    """The backward passes."""

    stride_error_tolerance: float = 0.01  # Value error allowed between full backups, relative to the value spread.
    max_stride: int = 16  # Steps between full backups.
    stride_divisor: int = 8  # A stride is at most the remaining steps divided by this.
    tie_noise: float = 1e-7  # Relative noise on the value of an untried pair.
    late_step_penalty: float = 0.04  # Relative penalty on an untried pair at the horizon, linear in the step.
    unseen_penalty: float = 0.04  # Relative penalty on an unseen outcome, against an untried pair.
    untried_skip_probability: float = 1 / 3  # Probability that a plan ranks an untried pair last.
    min_occupancy: float = 1e-12  # Smaller state probabilities are not propagated.
    untried_value_fraction: float = 0.5  # Fraction of its state's future bonus that an untried pair gets.
    bonus_noise_low: float = 0.7  # Each bonus is multiplied by a uniform variate in [low, low + width).
    bonus_noise_width: float = 0.6


class EvaluationConfig(NamedTuple):
    """Shrinkage and extrapolation in `evaluate_plan`."""

    refit_interval: int = 8  # Steps between refits of the shrinkage. This many final steps each refit it.
    min_exact_steps: int = 8  # Steps to back up before extrapolating.
    extrapolation_tolerance: float = 2e-4  # Extrapolation error allowed, relative to the value spread.
    min_strength_for_untried: float = 3.0  # With weaker shrinkage, an untried action is never greedy.
    min_degrees_of_freedom: float = 1e-3  # Floor on n − 1 in the within-action variance.
    advantage_prior_strength: float = 3.0  # Shrinks each action's advantage toward 0.
    fitted_strength_scale: float = 2.0  # The fitted strength is this over the signal-to-noise ratio.
    min_signal_to_noise: float = 0.005
    initial_exponent: float = 0.3  # Weights of the initial and the fitted strength in their geometric mean.
    fitted_exponent: float = 0.7


class DisplacementConfig(NamedTuple):
    """The `DisplacementModel`."""

    # Conditions for using the model.
    max_displacements: int = 12  # Only the most frequent are modelled, and the self-transition.
    min_coverage: float = 0.6  # Fraction of the outcomes that must have a modelled displacement.
    max_noisy_fraction: float = 0.1  # Fraction of the repeated displacements whose reward may vary.
    max_termination_conflicts: float = 0.05  # Fraction of outcomes that may differ from their destination's majority.
    max_cells_per_outcome: int = 100  # pairs × displacements is at most this × outcomes + `base_max_cells`.
    base_max_cells: int = 10_000

    # Selecting the prior strength.
    prior_strengths: tuple[float, ...] = (1.0, 3.0, 8.0, 20.0, 50.0, 200.0, 1000.0)
    weak_prior_strengths: tuple[float, ...] = (0.1, 0.3)  # If one of these fits best, the model is not used.
    strong_prior_strength: float = 8.0  # From this strength on, untried pairs also get pseudo-counts.
    strength_penalty: float = 0.25  # Nats for each unit of |log(strength / strong_prior_strength)|.
    prior_log_odds: float = 3.0  # In favour of the model, against a uniform base distribution.
    max_predicted_mass: float = 0.995  # The rest of the base distribution is uniform.
    min_uniform_support: int = 4  # Floor on the state count in that uniform distribution.

    # Fitting the probabilities.
    min_saturation_count: float = 10.0  # A pair contributes at most the larger of this and the prior strength.
    blocked_prior: float = 0.15  # Prior probability that an unobserved displacement is blocked in a state.
    fit_iterations: int = 4
    initial_stay_fraction: float = 0.1  # Fraction of self-transitions first attributed to the action itself.
    stay_smoothing: float = 1e-3  # Added to the probability of an unblocked self-transition.
    odds_smoothing: float = 0.02  # Added to the denominator of the likelihood ratio for blocking.

    # Adding pseudo-counts.
    min_probability: float = 0.02  # A rarer displacement to a visited destination gets none.
    blocked_uncertainty_scale: float = 4.0  # This many possibly blocked pseudo-counts halve a pair's sampling weight.
    reward_fit_iterations: int = 3  # Backfitting rounds of the destination and action-displacement effects.
    reward_shrinkage: tuple[float, float, float] = (1e-300, 0.5, 0.3)  # For those two effects and the pair effect.


@dataclass(frozen=True)
class LearnerConfig:
    """The `TabularLearner`."""

    pooling_growth: float = 1.5  # Growth of the episode count between two selections of the prior strengths.
    backups_per_episode: float = 2000  # Planning work that one episode between two plans pays for.
    backups_per_new_pair: float = 1e5  # Added for each pair that the last plan tried first, since repeats find none.
    min_new_pair_count: float = 50  # The least count of such pairs while all returns are equal.
    backups_per_step: float = 50  # Also added for each step of an episode.
    candidate_period: int = 5  # One in this many exploration policies tests the candidate,
    timed_period: int = 10  # and one in this many whether rewards depend on the step,
    first_timed_plan: int = 3  # from this one on.
    max_stake_share: float = 0.8  # The rest is a reserve for when the model has overrated a candidate.
    max_stake_reduction: float = 0.95  # A stake is multiplied by 1 − reduction · missing mass ** exponent.
    missing_mass_exponent: int = 4
    stationary_cost_share: float = 0.15  # Of a run's episodes, what a policy that ignores the step may add.
    steering_share: float = 1 / 3  # Of the refutation policies, those that steer and are not greedy,
    pooled_steering_share: float = 2 / 3  # and the same where samples are pooled over the steps.
    min_steering_gain: float = 2  # Without pooling, it must promise this multiple of greedy play's fall in the bound.


@dataclass(frozen=True)
class FeatureConfig:
    """The `FeatureLearner`."""

    kernel_rates: tuple[float, ...] = (1.0, 8.0)  # Of the Gaussian kernels, for a mean squared distance of 2.
    max_landmark_count: int = 512  # The states on which the kernel is decomposed,
    max_rank: int = 48  # and the components that are kept.
    strength_range: tuple[float, float] = (0.01, 1e5)
    first_iteration_count: int = 8  # Rounds of backfitting at the last step. Each earlier step continues with one.
    min_state_count: int = 20  # Features are tested once this many states have been visited,
    fold_count: int = 4  # by cross-validation,
    min_gain_z: float = 1.0  # and used if they lower its error by this many standard errors.
    stake_share: float = 0.6  # Of a full stake. The table's rule would count each new state against it.
    tabular_share: float = 0.25  # Of the exploration policies, those that ignore the features.
    backups_per_episode: float = 500  # Planning work that one episode between two plans pays for.


FEATURES = FeatureConfig()
MODEL = ModelConfig()
LEARNER = LearnerConfig()
PLANNING = PlanningConfig()
EVALUATION = EvaluationConfig()
DISPLACEMENT = DisplacementConfig()
