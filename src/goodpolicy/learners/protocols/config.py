"""The hyperparameters of the protocol learner. They affect cost, never the validity of a verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProtocolConfig:
    """Attributes:
    basis_count: The radial basis functions of the state and the step.
    action_basis_count: Those that also depend on the action.
    shared_prior: The prior variance of a weight that all actions share, relative to the noise.
    action_prior: The same for a linear effect of an action,
    action_basis_prior: and for a nonlinear one.
    max_indicator_count: A component with more names than this is treated as a number.
    max_action_count: With more actions than this, protocols choose among a sample of them.
    max_step_count: The latest steps to which the model is fitted.
    search_step_count: The steps on which protocols are compared.
    pessimism_z: Standard errors by which an action's value is lowered when a candidate is fitted.
    optimism_z: Standard errors by which a variant's value is raised when it is chosen for exploration.
    leaf_penalty: The return that one more leaf must gain, in standard deviations of the return.
    rule_sample_count: Settings of a rule that are tried in each round of its search.
    rule_scales: The spread of those settings around the best one, for each round.
    """

    basis_count: int = 40
    action_basis_count: int = 10
    shared_prior: float = 1.0
    action_prior: float = 0.01
    action_basis_prior: float = 0.004
    max_indicator_count: int = 200
    max_action_count: int = 32
    max_step_count: int = 20_000
    search_step_count: int = 2_000
    pessimism_z: float = 0.5
    optimism_z: float = 2.0
    leaf_penalty: float = 0.006
    rule_sample_count: int = 24
    rule_scales: tuple[float, ...] = (0.5, 0.2, 0.05)


PROTOCOL = ProtocolConfig()
