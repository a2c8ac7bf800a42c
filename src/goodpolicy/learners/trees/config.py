"""The hyperparameters of the tree search. They affect cost, never the validity of a verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TreeConfig:
    """Attributes:
    sample_count: The states to which trees are fitted, and from which mutations take their thresholds.
    max_category_count: An integer component with at most this many values may be tested for membership in a set,
    set_gain_factor: which counts as this share of the gain of a threshold.
    max_class_count: An action component with more values than this is imitated as a number.
    resolution: Thresholds and real actions are rounded to about this share of their spread.
    imitation_count: Trees that imitate the teacher, each on resampled states and a random subset of the features.
    population_size: Trees in each generation,
    parent_count: of which this many survive.
    leaf_penalty: The return that one more leaf must gain, in standard deviations of the return.
    step_penalty: The same for testing the step.
    rollout_steps: Simulated steps for each tree in a generation,
    final_rollout_factor: and the factor on that when the last parents are compared.
    generation_count: Generations in a round, times the root of the dynamics learner's effort.
    tabular_generation_counts: The fewest and the most generations on a tabular model,
    tabular_backup_count: where the number follows from this many backups for each round.
    tabular_stalled_count: Such a round ends after this many generations without a better tree.
    tabular_round_growth: The growth of the episode count between two rounds there.
    tabular_candidate_share: The share of exploration that runs the tree, so that the model is accurate where it goes.
    """

    sample_count: int = 2000
    max_category_count: int = 12
    set_gain_factor: float = 0.8
    max_class_count: int = 32
    resolution: float = 0.1
    imitation_count: int = 16
    population_size: int = 40
    parent_count: int = 6
    leaf_penalty: float = 0.01
    step_penalty: float = 0.02
    rollout_steps: int = 600
    final_rollout_factor: int = 8
    generation_count: int = 32
    tabular_generation_counts: tuple[int, int] = (3, 25)
    tabular_backup_count: float = 3e7
    tabular_stalled_count: int = 4
    tabular_round_growth: float = 1.25
    tabular_candidate_share: float = 0.3


TREE = TreeConfig()
