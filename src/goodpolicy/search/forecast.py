"""Estimates of the episodes that a run still needs, and of the declaration that would save most."""

import math

from goodpolicy.methods.report import Forecast
from goodpolicy.problem.moments import ReturnMoments
from goodpolicy.problem.score_moments import JointMoments, ScoreMoments
from goodpolicy.problem.target import Target
from goodpolicy.refutation.tabular import TabularRefuter
from goodpolicy.search.config import FORECAST, SCHEDULER
from goodpolicy.verification.wealth import WealthProcess

MAX_FORECAST = 1e18


def forecast_verification(target: Target, moments: ReturnMoments, log_wealth: float, lowest_return: float) -> Forecast:
    """Forecast "found", and advise a tighter range if that would cut the cost.

    Args:
        moments: The candidate's estimated return.
        log_wealth: Its current wealth, or the stake that it would get.
        lowest_return: The lowest return observed so far.
    """
    threshold = target.verification_threshold
    cost = moments.estimate_episodes(log_wealth, threshold, target.return_limits[0])
    if cost == math.inf:
        return Forecast()
    remaining = max(1, math.ceil(cost))
    std_advice = advise_std_bound(moments.mean - threshold, moments.variance, cost, log_wealth)
    with_std_advice = Forecast(remaining, std_advice and "std_bound", std_advice)
    if not lowest_return < threshold:
        return with_std_advice
    tight_cost = moments.estimate_episodes(log_wealth, threshold, lowest_return)
    if not cost > FORECAST.min_saving_ratio * tight_cost:
        return with_std_advice
    advice = (
        f"No episode was worse than {target.direction.to_user(lowest_return):.4g}. If no episode can be, a new run "
        f"with that end of return_range needs about {cost / tight_cost:,.0f} times fewer episodes to verify."
    )
    return Forecast(remaining, "return_range", f"{advice} {std_advice or ''}".strip())


def advise_std_bound(gap: float, variance: float, cost: float, log_wealth: float) -> str | None:
    """Advise `std_bound` if, at a multiple of the standard deviation, it would save most of `cost`."""
    std_bound = FORECAST.std_bound_factor * math.sqrt(variance)
    if not std_bound or log_wealth == -math.inf:
        return None
    std_cost = -log_wealth / ScoreMoments(gap, variance, 1, math.inf, std_bound).compute_growth()
    if cost < FORECAST.min_std_saving_ratio * std_cost:
        return None
    return (
        f"The standard deviation is about {math.sqrt(variance):.3g}. If it cannot exceed {std_bound:.2g}, rare "
        f"disasters included, a run that declares that as std_bound needs about {cost / std_cost:,.0f} times fewer."
    )


def forecast_targets(target: Target, moments: JointMoments, log_wealth: float) -> Forecast:
    """Forecast "found" or "meets" from the slowest target."""
    costs = moments.estimate_target_episodes(log_wealth)
    cost = max(costs)
    if not 0 < cost < math.inf or moments.sample_count < FORECAST.min_target_sample_count:
        return Forecast()
    criterion, part = target.criteria[costs.index(cost)], moments.parts[costs.index(cost)]
    advice = None
    if criterion.std_bound == math.inf and hasattr(criterion.spec, "std_bound"):
        advice = advise_std_bound(part.mean, part.variance, cost, -cost * part.compute_growth())
    return Forecast(math.ceil(cost), advice and "std_bound", advice and f"For {criterion.spec}: {advice}")


def forecast_alternative(target: Target, moments: ReturnMoments, episode_count: int) -> Forecast:
    """Advise the threshold at which a candidate with `moments` can be certified in about `episode_count` episodes."""
    low = worst_return = target.return_limits[0]
    high = moments.mean
    for _ in range(FORECAST.threshold_bisection_steps if high > target.return_range[0] else 0):
        middle = (low + high) / 2
        if moments.estimate_episodes(math.log(target.delta), middle, worst_return) < episode_count:
            low = middle
        else:
            high = middle
    if low <= target.return_range[0]:
        return Forecast(
            advice="No policy did better than the worst return. Pass an initial_policy, or logs, that does."
        )
    advice = (
        f"check could certify the candidate at a threshold of {target.direction.to_user(low):.4g}, in about "
        f"{episode_count:,} episodes. To search on, resume."
    )
    return Forecast(option="threshold", advice=advice)


def add_tolerance_advice(forecast: Forecast, target: Target, moments: ReturnMoments, episode_count: int) -> Forecast:
    """Advise a tolerance if `episode_count` episodes cannot tell the estimated mean from the threshold."""
    if episode_count < FORECAST.min_near_threshold_count or target.tolerance or forecast.option:
        return forecast
    if abs(moments.mean - target.threshold) > FORECAST.near_threshold_z * math.sqrt(moments.variance / episode_count):
        return forecast
    advice = "The value is too near the threshold to tell. Resume with a tolerance, so that the run ends."
    return Forecast(forecast.remaining, "tolerance", advice)


def estimate_refutation_cost(moments: ReturnMoments, downward: WealthProcess) -> float:
    """Return the episodes until a `downward` process, which bets on negated returns, reaches a wealth of 1."""
    negated = ReturnMoments(-moments.mean, moments.variance)
    return negated.estimate_episodes(downward.expected_log_wealth, downward.threshold, downward.worst_return)


def forecast_given_policy(target: Target, upward: WealthProcess, downward: WealthProcess) -> Forecast:
    """Forecast whichever of one policy's two processes will succeed first."""
    returns = upward.observed_returns
    if not len(returns):
        return Forecast()
    moments = ReturnMoments(float(returns.mean()), float(returns.var()))
    forecast = forecast_verification(target, moments, upward.expected_log_wealth, float(returns.min()))
    refutation_cost = estimate_refutation_cost(moments, downward)
    if refutation_cost < (forecast.remaining or math.inf):
        forecast = Forecast(max(1, math.ceil(refutation_cost)))
    return add_tolerance_advice(forecast, target, moments, len(returns))


def is_bound_near_range_end(refuter: TabularRefuter) -> bool:
    """Whether the bound is nearer to the best return than to the threshold. It then says little about its margin."""
    target = refuter.problem.target
    return 2 * refuter.upper_bound > target.refutation_threshold + target.return_range[1]


def forecast_refutation(refuter: TabularRefuter, best_value: float) -> Forecast:
    """Forecast "none" for a problem whose best expected return is about `best_value`."""
    problem = refuter.problem
    episode_count = refuter.counts.episode_count
    goal = problem.target.refutation_threshold
    if goal <= best_value or refuter.violation or not episode_count:
        return Forecast()
    gap = goal - best_value
    needed = episode_count * (max(0.0, refuter.upper_bound - best_value) / gap) ** FORECAST.margin_exponent
    pooled_growth = _estimate_pooled_growth(refuter, goal, SCHEDULER.deterministic_margin_share * gap)
    pooled_needed = episode_count * pooled_growth**FORECAST.growth_exponent
    if pooled_needed < math.inf and is_bound_near_range_end(refuter):
        needed = max(needed, pooled_needed * (1 if problem.stationary else problem.horizon**FORECAST.growth_exponent))
    remaining = math.ceil(min(max(needed - episode_count, 1), MAX_FORECAST))
    if (
        problem.stationary
        or problem.horizon == 1
        or needed < FORECAST.min_saving_ratio * pooled_needed < math.inf
        or refuter.compute_step_dependence() > FORECAST.step_dependence_log_odds
    ):
        return Forecast(remaining)
    saving = f"about {needed / pooled_needed:,.0f}" if pooled_needed < math.inf else f"up to {problem.horizon:,}"
    advice = f"If the dynamics do not depend on the step, a run that declares stationary needs {saving} times fewer."
    return Forecast(remaining, "stationary", advice)


def _estimate_pooled_growth(refuter: TabularRefuter, goal: float, margin: float) -> float:
    """Return the factor on the current counts at which the pooled bound would fall below `goal`."""
    low, high = FORECAST.log_growth_range
    if (
        refuter.count_cells() > FORECAST.max_pooled_cells
        or refuter.extrapolate_upper_bound(math.exp(high), margin) >= goal
    ):
        return math.inf
    for _ in range(FORECAST.bisection_steps):
        middle = (low + high) / 2
        if refuter.extrapolate_upper_bound(math.exp(middle), margin) < goal:
            high = middle
        else:
            low = middle
    return math.exp((low + high) / 2)
