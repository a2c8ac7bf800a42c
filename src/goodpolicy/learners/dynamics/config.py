"""The hyperparameters of the dynamics learner."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DynamicsConfig:
    """One set of hyperparameters for all problems. They affect cost, never the validity of a verdict."""

    # Schedule. A round refits the model, trains the policy on it, and adds one candidate.
    initial_episode_count: int = 4
    """Episodes before the first round."""
    min_round_interval: int = 2
    """Minimum number of episodes between rounds."""
    search_growth: float = 1.3
    """Factor by which the episode count grows between rounds."""
    verification_growth: float = 2.0
    """The same factor once a candidate above the threshold has been refined, or the model has failed."""
    sufficient_lead: float = 0.9
    """No round is due while a candidate's real lead over the threshold is this fraction of the largest possible."""
    max_verified_share: float = 0.4
    """Nor once it has had this share of the episodes that certify it, because a switch would then rarely pay."""
    min_tested_episode_count: int = 4
    """Real episodes that a candidate needs before its returns affect the schedule."""
    min_staked_episode_count: int = 2
    """Real episodes that the best candidate needs before it may be verified."""
    optimistic_z: float = 2.0
    """Standard errors by which the optimistic value exceeds the best candidate's mean."""
    effort_episode_count: int = 16
    """Beyond this many episodes, the updates per round grow with the square root of the episode count."""
    max_effort: float = 4.0
    """Limit on that growth, as a factor."""
    refinement_effort: float = 2.5
    """The least such factor once a candidate's real returns exceed the threshold: a better one is certified sooner."""
    buffer_capacity: int = 100_000
    """Maximum number of stored transitions."""
    start_capacity: int = 1000
    """Maximum number of stored initial states."""

    # Features.
    rescale_ratio: float = 2.5
    """The networks are reinitialised when a component's standard deviation grows by this factor."""
    step_feature_count: int = 6
    """Number of cosine features of the step."""
    stationary_step_scale: float = 0.3
    """Scale of the policy's first step feature while the model ignores the step. The others are then 0."""
    action_basis_count: int = 10
    """An action component with more values than this is represented by so many radial basis functions."""
    action_indicator_scale: float = 0.2
    """Scale of such a component's indicators in the actor, through which unordered values are still learned."""

    # Model.
    model_hidden_sizes: tuple[int, ...] = (64, 64)
    """Hidden layers of the transition network."""
    model_update_count: int = 2000
    """Adam updates of the transition network per round."""
    model_batch_size: int = 128
    """Transitions per update."""
    model_learning_rate: float = 4e-3
    """Initial learning rate in each round. It decays linearly."""
    model_weight_decay: float = 0.05
    """Decoupled weight decay, per unit of learning rate."""
    validation_stride: int = 6
    """One transition in this many is held out for early stopping and for the noise distribution."""
    validation_capacity: int = 2000
    """Maximum number of held-out transitions that are evaluated."""
    validation_interval: int = 50
    """Updates between evaluations of the held-out loss."""
    log_noise_range: tuple[float, float] = (-5.0, 2.0)
    """Bounds on the log of the predicted noise, in standard deviations of the target."""
    max_residual: float = 5.0
    """Bound on a resampled residual, in units of the predicted noise."""
    full_training_row_count: int = 500
    """With fewer transitions, the updates per round are reduced in proportion, down to a quarter."""
    dependence_min_episode_count: int = 5
    """Episodes before the residuals are tested for dependence on the step or on action indicators."""
    step_test_bin_count: int = 8
    """Bins of the step in the analysis of variance that detects dependence on the step."""
    dependence_min_statistic: float = 5.0
    """F statistic that such a test requires."""
    dependence_min_variance: float = 0.01
    """Fraction of a target's variance that the tested input must explain."""
    potential_scale: float = 10.0
    """Unit of the reward potential, in standard deviations of the reward."""
    potential_stage_count: int = 4
    """Number of stages in which the potential is trained. Training ends after a stage with a poor fit."""
    potential_min_variance: float = 0.85
    """Fraction of the reward's variance, given the action, that the potential must explain to be used."""
    event_hidden_sizes: tuple[int, ...] = (32, 32)
    """Hidden layers of the networks for termination and for action masks."""
    event_update_count: int = 800
    """Adam updates of each of those networks per round."""
    event_learning_rate: float = 1e-2
    """Their initial learning rate in each round."""
    terminal_fraction: float = 0.25
    """Fraction of a batch that is drawn from terminal transitions."""
    termination_action_scale: float = 0.2
    """Scale of the action among the termination network's inputs, which makes it prefer the next observation."""
    support_margin: float = 0.15
    """Simulated observations stay within the observed range, widened at each end by this fraction."""

    # Proximal policy optimisation (PPO).
    actor_hidden_sizes: tuple[int, ...] = (32, 32)
    """Hidden layers of the policy."""
    critic_hidden_sizes: tuple[int, ...] = (32, 32)
    """Hidden layers of the value function."""
    iteration_count: int = 30
    """PPO iterations on the model per round."""
    rollout_count: int = 256
    """Simulated episodes that advance together."""
    segment_length: int = 32
    """Steps by which they advance per iteration."""
    reset_probability: float = 0.25
    """Probability that a simulated episode restarts between iterations."""
    initial_state_fraction: float = 0.4
    """Fraction of restarts from an initial state. The others start from any stored state."""
    goal_state_fraction: float = 0.3
    """Fraction of those others that lie shortly before a termination, if there is one."""
    goal_step_count: int = 64
    """Maximum number of steps between such a state and the termination."""
    epoch_count: int = 2
    """Passes over the simulated transitions of an iteration."""
    policy_batch_size: int = 512
    """Transitions per update."""
    policy_learning_rate: float = 4e-3
    """Initial learning rate of the actor in each round, and the constant rate of the critic."""
    clip_range: float = 0.2
    """PPO's bound on the change of an action's probability ratio."""
    entropy_coefficient: float = 0.02
    """Initial weight of the entropy bonus in each round, relative to standardised advantages."""
    log_std_range: tuple[float, float] = (-3.0, -0.3)
    """Bounds on the log standard deviation of a numeric action, in half-widths of its range."""
    min_discount: float = 0.99
    """The discount is the larger of this and 1 - `discount_rate` / horizon."""
    discount_rate: float = 5.0
    """See `min_discount`."""
    refinement_discount_rate: float = 0.7
    """Replaces `discount_rate` once a candidate's real returns exceed the threshold, which reduces the bias."""
    terminating_discount_rate: float = 0.05
    """Replaces that if the candidate's episodes terminate, since returns then stay finite without a discount."""
    terminating_entropy_coefficient: float = 0.003
    """Replaces `entropy_coefficient` in the same case. Noisy actions cost something at each step, like a discount."""
    max_finite_horizon: int = 100
    """Training treats a longer horizon as infinite, unless the model depends on the step."""
    gae_lambda: float = 0.95
    """λ of generalised advantage estimation."""
    restart_min_progress: float = 0.2
    """A new actor is also trained if a round gains less than this fraction of the distance to the threshold."""
    restart_min_episode_count: int = 14
    """Episodes before that can happen."""

    # Candidates.
    evaluation_rollout_count: int = 128
    """Simulated episodes per estimate of a candidate's return."""
    candidate_capacity: int = 32
    """Maximum number of candidates whose statistics are kept."""
    error_window: int = 3
    """Number of recently tested candidates from which the model's error is estimated."""
    max_model_sample_count: float = 30.0
    """Maximum number of real episodes that a model prediction is worth."""
    selection_z: float = 1.0
    """Candidates are ranked by their mean less this many standard errors."""

    # Exploration.
    verification_probability: float = 0.7
    """Probability that an episode is left to verification, which also informs the model,"""
    verification_cost_ratio: float = 7.0
    """once certifying the best candidate's lower bound takes at most this multiple of the episodes so far."""
    retest_probability: float = 0.35
    """Probability that an exploring episode runs the candidate with the highest upper confidence bound."""
    max_random_action_probability: float = 0.3
    """The stochastic actor explores with a fraction of random actions that is uniform up to this."""
    novelty_search_count: int = 2
    """Searches for novel observations per round, while the model's return is below the threshold."""
    novelty_population_size: int = 128
    """Linear policies per generation of the search for novel observations."""
    novelty_generation_count: int = 3
    """Generations of that search."""
    novelty_elite_count: int = 12
    """Policies to which the next generation is fitted."""
    novelty_max_step_count: int = 300
    """Maximum length of its simulated episodes."""

    # Model-free search.
    model_free_min_episode_count: int = 60
    """Episodes before the model-free search can start."""
    model_free_max_episode_count: int = 100
    """Episodes after which it starts even if predictions hold: a model can be right only about its own policy."""
    model_free_error_ratio: float = 0.5
    """It starts earlier if the model's error exceeds this fraction of recent candidates' shortfall."""
    model_free_candidate_growth: float = 1.08
    """Factor by which the episode count grows between its candidates."""
    model_free_fraction: float = 0.7
    """Fraction of the exploring episodes that it then gets."""
    model_free_max_score_std: float = 2.0
    """Its actor starts as the model's, with the scores of categorical actions scaled down to this spread."""
    model_free_episode_count: int = 8
    """Minimum number of real episodes per model-free PPO iteration, and the number that predicts a candidate."""
    model_free_step_count: int = 64
    """Minimum number of transitions in them."""
    model_free_epoch_count: int = 10
    """Passes over them."""
    model_free_learning_rate: float = 1.5e-3
    """Learning rate of its actor."""
    model_free_gae_lambda: float = 0.95
    """Its λ, which is larger because the observations may not be Markov."""

    # Q-learning, the model-free search for one discrete action.
    q_hidden_sizes: tuple[int, ...] = (128, 128)
    """Hidden layers of the action-value network."""
    q_step_count: int = 3
    """Real rewards in each target before it bootstraps."""
    q_updates_per_step: int = 3
    """Updates for each new transition,"""
    q_max_updates_per_episode: int = 600
    """but at most this many for an episode,"""
    q_max_update_count: int = 15_000
    """and at most this many at once."""
    q_learning_rate: float = 1e-3
    """Constant learning rate."""
    q_target_rate: float = 0.005
    """Weight of the current network in the target network's moving average, per update."""
    q_advantage_scale: float = 0.2
    """Scale of the differences between actions, relative to the state's value."""
    q_random_action_probability: float = 0.1
    """Fraction of random actions in every other exploring episode."""
