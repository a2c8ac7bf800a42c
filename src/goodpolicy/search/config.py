"""Constants of the schedulers. They affect the cost of a verdict, never its error rate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SchedulerConfig:
    """For `find` and studies. docs/method.md explains the rules.

    Attributes:
        stake_fraction: The fraction of a full error budget that is staked on a candidate.
        min_log_top_up: A stake is raised only when it is this far, in logs, below what it should be.
        selection_bias_z: Standard errors subtracted from an estimate, which is biased by the data that selected it.
        switch_cost_ratio: A new candidate must cost less than this share of the active one's remaining cost.
        switch_cost_per_open_trial: Episodes added to the cost of a switch for each open trial that it wastes.
        max_verification_cost_ratio: Verify once that costs at most this multiple of the exploration episodes,
        pessimistic_z: or once the cost with this many standard errors subtracted
        max_pessimistic_cost_ratio: is at most this multiple,
        max_optimism_ratio: or once the optimistic value exceeds the candidate's by at most this multiple of its gap.
        min_exploration_share: The share of all trials that explore, so that no run stays on a poor candidate.
        min_prior_exploration_share: The share of a verification's cost that is explored before it starts.
        exploration_staleness: The relative growth of the episodes between two plans while exploring,
        verification_staleness: while verifying,
        profitable_staleness: and once the wealth exceeds the stake, when a switch rarely pays.
        min_plans_per_doubling: Plans are at least about this frequent while they are cheap,
        min_plans_per_sweep: and at least this many times the plans that it takes to try every action.
        replan_wealth_drop: The factor by which the wealth must fall to force a new plan.
        wave_episodes: For this many episodes, all open trials are awaited before the next plan,
        wave_rounds: or for this many rounds of open trials, if that is more.
        open_cost_share: While verifying, the open trials are at most this share of the remaining cost,
        min_open_trials: plus this many.
        review_growth: The growth of the trial count between two updates of the refuter's bound,
        review_offset: plus this many trials.
        summed_review_growth: The same for the summed or the deterministic bound, while another is lower.
        max_margin_share: A level of the summed bound is computed if its margin is below this share of the gap,
        max_level_count: for at most this many levels.
        deterministic_margin_share: The share of the gap that the deterministic bound adds as its margin.
        max_probe_share: The largest share of exploration that measures a candidate which the learner cannot evaluate,
        min_probe_share: and the smallest.
        max_probe_share_of_candidate: The share of all episodes after which such a candidate makes way for the next.
        min_own_return_count: From this many returns of a certified policy, their mean is the reported estimate.
        refutation_share: In a small family without a promising member, the share of exploration that serves "none".
        weighted_bound_growth: The growth of the trial count between two updates of a weighted sum's bound.
        limit_growth: The factor on the counts at which a bound is taken as an estimate of the best value.
        full_stake_z: With targets, a stake is full once the own episodes would show the margin by this many standard
            errors,
        min_stake_share: and at least this share of that before.
        min_baseline_count: The baseline runs this many episodes first,
        baseline_share: and then this share of the exploration, unless pairs have run it as often.
        min_pair_count: From this many pairs, they estimate the variance of a candidate's margin over the baseline.
        max_prior_count: With several targets, the most own episodes that a learner's estimate is worth.
        max_sampled_policies: The most policies whose own values are kept.
    """

    stake_fraction: float = 0.92
    min_log_top_up: float = 0.5
    selection_bias_z: float = 0.5
    switch_cost_ratio: float = 0.9
    switch_cost_per_open_trial: float = 3
    max_verification_cost_ratio: float = 4
    pessimistic_z: float = 2
    max_pessimistic_cost_ratio: float = 8
    max_optimism_ratio: float = 3
    min_exploration_share: float = 0.05
    min_prior_exploration_share: float = 0.02
    exploration_staleness: float = 1 / 8
    verification_staleness: float = 1 / 4
    profitable_staleness: float = 1
    min_plans_per_doubling: float = 128
    min_plans_per_sweep: float = 10
    replan_wealth_drop: float = 3
    wave_episodes: int = 60
    wave_rounds: int = 3
    open_cost_share: float = 0.5
    min_open_trials: int = 5
    review_growth: float = 1.5
    review_offset: int = 8
    summed_review_growth: float = 1.15
    max_margin_share: float = 0.75
    max_level_count: int = 2
    deterministic_margin_share: float = 0.15
    max_probe_share: float = 0.5
    min_probe_share: float = 0.1
    max_probe_share_of_candidate: float = 0.25
    min_own_return_count: int = 30
    refutation_share: float = 0.7
    weighted_bound_growth: float = 1.02
    limit_growth: float = 1e6
    full_stake_z: float = 1.5
    min_stake_share: float = 0.15
    min_baseline_count: int = 4
    baseline_share: float = 0.15
    min_pair_count: int = 8
    max_prior_count: float = 100
    max_sampled_policies: int = 64


@dataclass(frozen=True)
class StreamConfig:
    """For `choose` on a generator.

    Attributes:
        stake_fraction: The fraction of a full error budget that is staked on a policy.
        min_returns_before_stake: Returns that are observed first, so that a poor policy loses no stake.
        optimistic_z: Standard errors added to a policy's mean to estimate its verification cost.
        max_perfect_cost_ratio: A policy is abandoned if that cost exceeds this multiple of a perfect policy's,
        max_spent_ratio: plus this multiple of the episodes of the earlier policies,
        max_refutation_cost_ratio: unless refuting it costs at most this multiple of its own episodes.
        max_target_cost: With several targets, this replaces the multiple of a perfect policy's cost,
        min_target_count: and a policy first has this many trials.
        waiting_z: A policy is also abandoned if its remaining cost, with these standard errors added to its mean,
            exceeds the cost of waiting for a better one. That cost is
        waiting_perfect_ratio: this multiple of a perfect policy's cost,
        min_waiting_cost: but at least this many trials,
        waiting_growth: times this for each earlier policy whose sample met the target, so that a plateau is certified,
        waiting_spent_ratio: plus this multiple of the trials of the earlier policies.
        min_waiting_evidence: Waiting is considered once the returns, times a perfect policy's cost, reach this (the
            nearer the threshold is to the best return, the more one low return reveals),
        min_waiting_policies: and the generator has yielded this many policies, which suggests that more will follow.
        target_waiting_cost: With several targets, the cost of waiting starts at this many episodes,
        target_waiting_z: and this replaces `waiting_z`.
        open_trial_ratio: Further concurrent trials for each completed one. Most checkpoints need only a few.
    """

    stake_fraction: float = 0.7
    min_returns_before_stake: int = 4
    optimistic_z: float = 2.5
    max_perfect_cost_ratio: float = 30
    max_spent_ratio: float = 4
    max_refutation_cost_ratio: float = 2
    max_target_cost: float = 5000
    min_target_count: int = 10
    waiting_z: float = 0.3
    waiting_perfect_ratio: float = 1.1
    min_waiting_cost: float = 80
    waiting_growth: float = 2
    waiting_spent_ratio: float = 0.25
    min_waiting_evidence: float = 60
    min_waiting_policies: int = 3
    target_waiting_cost: float = 200
    target_waiting_z: float = 1
    open_trial_ratio: float = 0.25


@dataclass(frozen=True)
class ForecastConfig:
    """For the forecast and advice of an undecided run.

    Attributes:
        min_saving_ratio: A declaration is advised only if it divides the episodes by at least this.
        min_near_threshold_count: The episodes after which a value may be called too near the threshold,
        near_threshold_z: if it is within this many standard errors of it.
        min_gap_z: A forecast needs a gap of this many standard errors.
        favourable_z: Standard errors by which the estimate may err, when a verdict is called out of reach.
        optimism_window: The learner's optimistic value is the median over this many plans.
        margin_exponent: The episodes grow as the bound's margin to minus this: 1 without noise, and 2 in the limit.
        growth_exponent: On a uniform growth of all counts, which overstates the cost, since exploration is targeted.
        max_pooled_cells: The most cells for which the pooled bound is extrapolated, which is slow.
        log_growth_range: The factors on the counts, in logs, among which that extrapolation searches,
        bisection_steps: and its number of steps.
        alternative_episode_count: After futility, the threshold is advised that takes this many episodes to certify,
        threshold_bisection_steps: found in this many steps.
        step_dependence_log_odds: `stationary` is not advised above these log odds that steps differ.
        std_bound_factor: `std_bound` is advised at this multiple of the sample's standard deviation,
        min_std_saving_ratio: if that divides the episodes by at least this.
        min_target_sample_count: With several targets, the episodes before there is a forecast.
    """

    min_saving_ratio: float = 1.5
    min_near_threshold_count: int = 1000
    near_threshold_z: float = 2
    min_gap_z: float = 1.5
    favourable_z: float = 3
    optimism_window: int = 15
    margin_exponent: float = 1.4
    growth_exponent: float = 0.7
    max_pooled_cells: int = 10**6
    log_growth_range: tuple[float, float] = (-7.0, 14.0)
    bisection_steps: int = 6
    alternative_episode_count: int = 200
    threshold_bisection_steps: int = 30
    step_dependence_log_odds: float = 3
    std_bound_factor: float = 2
    min_std_saving_ratio: float = 2
    min_target_sample_count: int = 10


@dataclass(frozen=True)
class CalibrationConfig:
    """Correcting the model by verification residuals."""

    min_weight: float = 5.0  # Effective number of residuals needed for a correction.
    bias_z: float = 3.0  # Standard errors of the mean residual that are attributed to noise.
    decay_exponent: int = 2  # A residual's weight is (episodes then / episodes now) to this power.


@dataclass(frozen=True)
class FutilityConfig:
    """When a search stops as undecided. The first four attributes are for a search without "none".

    Attributes:
        min_episode_count: The episodes that a call runs first, and at least as many as it resumed from.
        z: The best candidate must be this many standard errors below the threshold.
        reference_share: It is compared with the best candidate after this share of the call's episodes,
        min_progress: and must have closed less than this share of that candidate's distance to the threshold.
        min_limit_review_count: With "none", a call first runs this many episodes, and as many as it resumed from.
        min_shortfall_ratio: It stops if both verdicts need this multiple of the episodes that it has left.
    """

    min_episode_count: int = 500
    z: float = 2
    reference_share: float = 1 / 3
    min_progress: float = 0.25
    min_limit_review_count: int = 2000
    min_shortfall_ratio: float = 6


@dataclass(frozen=True)
class InitialPolicyConfig:
    """For `initial_policy`.

    Attributes:
        min_episode_count: It is run for this many episodes first.
        optimistic_z: It is promising while its mean plus this many standard errors is above the threshold,
        max_share: and then has this share of the episodes, unless it is being verified.
    """

    min_episode_count: int = 3
    optimistic_z: float = 1
    max_share: float = 0.5


@dataclass(frozen=True)
class BettorConfig:
    """For the bets on several targets.

    Attributes:
        min_score_count: Episodes before a score with free parameters is bet on.
        min_sample_count: Episodes before their spread affects a bet.
        min_linearity: A bet is limited by the range if the largest one gains this share of its linear extrapolation,
        max_observed_loss: and no episode has lost more than this share of the worst loss.
        range_limited_fraction: It then risks at least this fraction of the wealth.
        pace_margin: In `find`, a target's bet is scaled by this times its cost over the slowest target's, up to 1,
        min_bet_share: but by no less than this.
    """

    min_score_count: int = 3
    min_sample_count: int = 4
    min_linearity: float = 0.7
    max_observed_loss: float = 0.25
    range_limited_fraction: float = 0.97
    pace_margin: float = 2
    min_bet_share: float = 0.15


BETTOR = BettorConfig()
FUTILITY = FutilityConfig()
INITIAL_POLICY = InitialPolicyConfig()
CALIBRATION = CalibrationConfig()
SCHEDULER = SchedulerConfig()
STREAM = StreamConfig()
FORECAST = ForecastConfig()
