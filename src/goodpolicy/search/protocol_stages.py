"""Stages for a study with covariates, a family of protocols, or concurrent controls."""

import math
from typing import Any, NamedTuple

import numpy as np

from goodpolicy.core.episode import Episode
from goodpolicy.learners.protocols.config import PROTOCOL
from goodpolicy.learners.protocols.learner import ProtocolFit
from goodpolicy.learners.protocols.spaces import create_protocol_space
from goodpolicy.learners.protocols.value_model import ReturnPredictor, list_action_options
from goodpolicy.methods.report import Forecast, TargetResult
from goodpolicy.policies.families import Family
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.problem import Problem
from goodpolicy.search.candidates import is_same_policy
from goodpolicy.search.search import Search
from goodpolicy.search.stages import STAGES, Stage, StageScheduler
from goodpolicy.serialization.policies import PolicyCodec
from goodpolicy.verification.verifier import Candidate, Verifier

USUAL_CARE = object()  # Stands for a baseline that is only a name.
MIN_FIT_COUNT = 10  # Episodes.
MIN_FUTILITY_COUNT = 200  # Ended trials.
FUTILITY_ADVICE = (
    'This study cannot say "none", so it may never end. Compare the outcomes of the protocols, and consider stopping '
    "for futility, which keeps the guarantee."
)
MAX_LOSS_FRACTION = 0.9  # Of the wealth, in one trial with concurrent controls.


class _Assessment(NamedTuple):
    """`cost` is the subjects until `policy` is certified. `margin` is its least margin, in standard deviations."""

    policy: Any
    cost: float
    margin: float
    bet: float


class ProtocolStageScheduler(StageScheduler):
    """Refits a value model before each stage, and verifies the protocol that should take the fewest subjects.

    Args:
        baseline: The policy to beat, or `None` if it is usual care or there is none.
    """

    supports_snapshot = False  # It needs every episode.

    def __init__(
        self,
        problem: Problem,
        family: Family | None,
        baseline: Any,
        max_protocols: int | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(Verifier(problem.target, 1.0, is_concurrent=True), max_protocols, rng)
        self._problem = problem
        self._space = create_protocol_space(problem, family, rng)
        self._baseline = baseline
        self._episodes: list[Episode] = []
        self._is_log: list[bool] = []
        self._control_returns: list[float] = []
        self._predictor: ReturnPredictor | None = None
        self._predictor_due_count = float(MIN_FIT_COUNT)

    def observe_outcome(self, policy: Any, candidate: Candidate | None, outcome: Episode | None) -> None:
        if outcome is not None:
            self._episodes.append(outcome)
            self._is_log.append(policy is None)
            if policy is USUAL_CARE:
                self._control_returns.append(outcome.total)

    def get_best_candidate(self) -> tuple[Any, float | None, Candidate | None]:
        planned = next((stage.candidate for stage in reversed(self.stages) if stage.candidate is not None), None)
        if planned is None:  # The most promising protocol of a stage comes first.
            started = (stage for stage in reversed(self.stages) if stage.first_number < self.verifier.trial_count)
            planned = next((stage.protocols[0] for stage in started if stage.protocols), None)
        entry = self.verifier.certified or self.find_candidate(planned)
        if entry is None:
            return planned, None, None
        outcomes = entry.process.observed_returns
        return entry.policy, float(outcomes.mean()) if len(outcomes) else None, entry

    def compute_forecast(self) -> Forecast:
        entry = self.get_best_candidate()[2]
        told_count = self.verifier.trial_count - len(self.verifier.open_trials)
        if told_count >= MIN_FUTILITY_COUNT and self.stages[-1].candidate is None:
            return Forecast(advice=f"No protocol so far is promising enough to be tested. {FUTILITY_ADVICE}")
        if entry is None or (count := len(entry.process.observed_returns)) < STAGES.min_protocol_size:
            return Forecast()
        log_wealth = entry.process.expected_log_wealth
        if (growth := log_wealth - entry.process.log_staked) > 0:
            return Forecast(math.ceil(-log_wealth * count / growth))
        return Forecast(advice=f"The latest candidate has gained no evidence so far. {FUTILITY_ADVICE}")

    def build_target_results(self, policy: Any, candidate: Candidate | None) -> tuple[TargetResult, ...]:
        return self._get_sample(candidate).build_target_results() if self.target.criteria else ()

    def _propose_stage(self, used: list[Any], may_add: bool) -> Stage:
        stage = self._create_stage(STAGES.min_protocol_size)
        controls = (None,) * self.target.is_randomized
        if len(self._episodes) < MIN_FIT_COUNT:
            initial = self._space.list_initial_protocols(list_action_options(self._problem, self._rng))
            # With a baseline, its subjects show where to start from.
            policies = controls or tuple(initial[:: -(-len(initial) // (STAGES.variant_count + 1))])
            return stage._replace(exploration_policies=policies, size=stage.size // (1 + len(controls)))
        fit = self._fit_protocols()
        options = [
            self._assess_protocol(fit, policy)
            for policy in dict.fromkeys([*used, *(fit.propose_candidates() if may_add else ())])
        ]
        best = min(
            options,
            key=lambda each: (each.cost * (STAGES.switch_cost_ratio if each.policy in used else 1), -each.margin),
        )
        if best.cost <= STAGES.max_cost_ratio * len(self._episodes) or not may_add:
            size = max(stage.size, int(min(best.cost, STAGES.max_cost_ratio * len(self._episodes)) / 2))
            return stage._replace(size=size, candidate=best.policy, stake_fraction=STAGES.stake_fraction, bet=best.bet)
        variants = fit.propose_variants(best.policy)[: STAGES.variant_count]
        protocols = (each for each in (best.policy, *variants) if not is_same_policy(each, self._baseline))
        return stage._replace(exploration_policies=(*protocols, *controls))

    def _fit_protocols(self) -> ProtocolFit:
        step_counts = np.cumsum([len(episode.actions) for episode in reversed(self._episodes)])
        latest = slice(-max(1, int((step_counts <= PROTOCOL.max_step_count).sum())), None)
        log_weight = 1 / (1 + self.verifier.trial_count / STAGES.log_half_life)
        weights = np.where(self._is_log[latest], log_weight, 1.0)
        return ProtocolFit(
            self._problem,
            self._space,
            self._episodes[latest],
            weights,
            self._baseline,
            self._control_returns,
            self._rng,
        )

    def _assess_protocol(self, fit: ProtocolFit, policy: Any) -> _Assessment:
        target = self.target
        entry = self.find_candidate(policy)
        estimates = fit.estimate_margins(policy)
        means = [
            each.mean - STAGES.selection_bias_z * math.sqrt(each.variance / each.sample_count) for each in estimates
        ]
        variances = [each.variance * (1 + target.is_randomized) for each in estimates]
        log_wealth = math.log(STAGES.stake_fraction) + self.verifier.budget.log_balance
        if target.is_randomized and (predictor := self._get_predictor()) is not None:
            variances[0] = 4 * predictor.residual_variance + 1e-3 * variances[0]
        if entry is not None:
            log_wealth = entry.process.expected_log_wealth
            if target.has_threshold:  # Its own subjects overrule a model that is wrong.
                gains = entry.process.observed_returns - target.threshold
                means[0] = (STAGES.max_prior_count * means[0] + gains.sum()) / (STAGES.max_prior_count + len(gains))
        margin = min(mean / math.sqrt(variance) for mean, variance in zip(means, variances, strict=True))
        low = target.return_limits[0]
        bet = 0.0
        if not target.criteria:
            bet, _ = ReturnMoments(target.threshold + means[0], variances[0]).compute_kelly_bet(target.threshold, low)
        elif target.is_randomized:
            bet = max(0.0, means[0]) / (variances[0] + means[0] ** 2)
        cost = -2 * log_wealth * (1 + 1 / margin**2) if margin > 0 else math.inf
        return _Assessment(policy, cost, margin, bet)

    def _compute_bet(self, stage: Stage, entry: Candidate | None) -> Any:
        bets = super()._compute_bet(stage, entry)
        if not self.target.is_randomized:
            return bets
        low, high = self.target.return_range
        location = (low + high) / 2
        if (predictor := self._get_predictor()) is not None:
            prediction = predictor.mean if self.first_state is None else predictor.predict(self.first_state)
            location = min(max(prediction, low), high)
        max_loss = float(self.target.criteria[0].compute_max_loss(low, 1.0))  # The bet must not depend on the subject.
        size = min(self._limit_bet(stage.bet, entry), MAX_LOSS_FRACTION / max_loss)
        return [(size, 0.0, location, 1.0), *bets[1:]]

    def _get_predictor(self) -> ReturnPredictor | None:
        if len(self._episodes) >= self._predictor_due_count:
            self._predictor = ReturnPredictor(self._problem, self._episodes[-PROTOCOL.max_step_count :], self._rng)
            self._predictor_due_count = STAGES.refit_growth * len(self._episodes)
        return self._predictor


def create_protocol_search(
    problem: Problem, family: Family | None, baseline: Any, max_protocols: int | None, rng: np.random.Generator
) -> Search:
    """No candidate is retired or refunded, so a protocol that returns keeps its evidence. There is no "none"."""
    scheduler = ProtocolStageScheduler(problem, family, baseline, max_protocols, rng)
    return Search(scheduler.verifier, None, scheduler, PolicyCodec(problem, family), baseline or USUAL_CARE)
