"""The hyperparameters of the parametric learner. They affect cost, never the validity of a verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SurrogateConfig:
    """The Gaussian process. A prior is the median and the log-scale spread, in units of the standardised returns.

    Attributes:
        length_scale_prior: For each parameter, in units of its range times the root of the parameter count.
        signal_prior: The amplitude of the mean return,
        residual_prior: or of its difference from a model's prediction.
        noise_prior: The amplitude of each of the noise's parts.
        prior_degrees_of_freedom: Of these priors, which are Student's t, so that a parameter can prove irrelevant.
        linear_noise_width: Returns up to this many standard deviations of the noise below the median are not warped.
        prior_mean: The return that is expected far from all episodes. Pessimism keeps the search off the corners.
        mean_variance: The prior variance of a constant that is added to it.
        slope_variance: The prior variance of the factor on the model's prediction, whose mean is 1.
        category_distance: The distance between two unordered choices, in units of a range.
        max_replicate_count: The most replicates of one point that inform the noise level.
    """

    length_scale_prior: tuple[float, float] = (0.14, 0.5)
    signal_prior: tuple[float, float] = (0.9, 0.7)
    residual_prior: tuple[float, float] = (0.07, 1.2)
    noise_prior: tuple[float, float] = (0.2, 1.2)
    prior_degrees_of_freedom: float = 4
    linear_noise_width: float = 2
    prior_mean: float = -1.0
    mean_variance: float = 0.1
    slope_variance: float = 0.2
    category_distance: float = 0.5
    max_replicate_count: int = 10


@dataclass(frozen=True)
class ParametricConfig:
    """Attributes:
    min_design_size: The first episodes follow a Sobol sequence: this many, or the parameter count plus 3.
    max_row_count: The surrogate sees at most this many distinct settings: the best and the latest.
    hyperparameter_growth: The growth of the episode count between two fits of its hyperparameters.
    episodes_per_plan_divisor: A plan may last for the episode count divided by this.
    new_settings_per_parameter: Episodes in which new settings are always considered. Later, the share declines.
    proposal_count: Random points in each stage of maximising the acquisition function,
    proposal_scales: whose distance from the best points so far has these scales.
    optimism_range: An exploring episode maximises the mean plus a number of standard deviations from this range.
    min_challenged_episode_count: A setting that fails after this many episodes leaves half its turns to the runner-up.
    selection_z: The candidate has the highest mean less this many standard deviations,
    switch_z: and is replaced only by one that leads it by this many more.
    min_staked_episode_count: Its own episodes before it may be verified.
    max_prior_count: The most episodes that the surrogate's knowledge of a setting is worth,
    own_weight_count: and the own episodes at which their mean counts as much as the surrogate.
    seed_group_size: Consecutive exploring episodes that share a seed, times the root of the parameter count.
    evidence_weight: The factor on the log odds that the dynamics model helps, which weigh the two surrogates.
    first_round_episode_count: Episodes before the first fit of that model.
    search_growth: The growth of the episode count between two fits,
    verification_growth: and the same once the candidate's own returns exceed the threshold.
    max_verified_share: No fit is due once it has had this share of the episodes that certify it.
    min_model_episode_count: After this many episodes, a model that does not help to predict the returns is dropped.
    search_steps: Simulated steps for each setting in the search on the model,
    evaluation_steps: and for each prediction that the surrogate uses.
    search_design_size: Sobol points that start that search.
    population_size: Settings in each generation of CMA-ES,
    generation_counts: whose generations are the first number, plus the second for each parameter.
    elite_count: The best settings of the search that the surrogate ranks.
    scored_proposal_count: Proposals of the model-free surrogate that are added to those for each exploring episode.
    """

    min_design_size: int = 6
    max_row_count: int = 160
    hyperparameter_growth: float = 1.12
    episodes_per_plan_divisor: float = 100
    new_settings_per_parameter: float = 20
    proposal_count: int = 200
    proposal_scales: tuple[float, ...] = (0.2, 0.07, 0.02)
    optimism_range: tuple[float, float] = (0.5, 2.5)
    min_challenged_episode_count: int = 60
    selection_z: float = 0.5
    switch_z: float = 0.15
    min_staked_episode_count: int = 2
    max_prior_count: float = 30
    own_weight_count: float = 10
    seed_group_size: float = 6
    evidence_weight: float = 0.3
    first_round_episode_count: int = 10
    search_growth: float = 1.5
    verification_growth: float = 2.0
    max_verified_share: float = 0.3
    min_model_episode_count: int = 20
    search_steps: int = 250
    evaluation_steps: int = 1250
    search_design_size: int = 64
    population_size: int = 12
    generation_counts: tuple[int, int] = (10, 3)
    elite_count: int = 16
    scored_proposal_count: int = 2


SURROGATE = SurrogateConfig()
PARAMETRIC = ParametricConfig()
