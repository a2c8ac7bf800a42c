"""`targets`, `baseline`, `std_bound` and one-sided ranges, through each call."""

import json
import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from dynamics_support import SMALL_CONFIG

import goodpolicy as gp
from goodpolicy.core.spaces import Range
from goodpolicy.learners.dynamics import learner as dynamics_learner
from goodpolicy.problem.declaration import declare_tabular_problem
from goodpolicy.refutation.tabular import BoundShares
from goodpolicy.refutation.weighted import WeightedRefuter

from reference.scores import compute_factor, compute_score
from support import UNIT_RETURN_RANGE, BernoulliBandit, create_constant_policy


class CostlyBandit(gym.Env):
    """Two steps. Each pays and costs 0.5 with the action's probabilities. Only action 1 is good and cheap."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(3)
    PROBABILITIES = (0.1, 0.1), (0.7, 0.3), (0.95, 0.9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.info = {}
        return 0, self.info

    def step(self, action):
        is_paid, is_charged = self.np_random.random(2) < self.PROBABILITIES[action]
        self.step_count += 1
        self.info.update(cost=0.5 * is_charged, load=1, is_paid=is_paid)  # The same dictionary at each step.
        return 1, 0.5 * is_paid, self.step_count == 2, False, self.info


def limit_cost(level):
    return gp.Mean("cost", at_most=level, bounds=(0, 1))


def simulate_normal(rng, mean, deviation=1.0):
    return rng.normal(mean, deviation)


BANDIT = {"horizon": 2, "rng": 0, **UNIT_RETURN_RANGE}
ALL_KINDS = [
    limit_cost(0.5),
    gp.Probability("is_paid", at_least=0.5),
    gp.Ratio("cost", "load", at_most=0.3, bounds=((0, 1), (2, 2))),
    gp.CVaR(alpha=0.5, at_least=0.25),
    gp.Sharpe(at_least=1),
    gp.Mean(lambda trajectory: sum(trajectory.actions) + len(trajectory.infos), at_most=5, bounds=(2, 6)),
]
TRUE_STATISTICS = [0.3, 0.7, 0.15, 0.41, 0.7 / math.sqrt(0.105), 4]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "threads", *gym.vector.AutoresetMode])
def test_check_measures_every_kind_on_each_backend(backend, tmp_path):
    env = CostlyBandit
    if not isinstance(backend, str):
        env = gym.vector.SyncVectorEnv([CostlyBandit] * 3, autoreset_mode=backend)
    options = {"parallel": 3} if backend == "threads" else {}
    result = gp.check(
        env,
        create_constant_policy(1),
        targets=ALL_KINDS,
        baseline=create_constant_policy(0),
        threshold=0.5,
        **BANDIT,
        **options,
    )
    assert result.verdict == "meets" and all(each.is_shown for each in result.targets)
    assert [each.estimate for each in result.targets] == pytest.approx([0.6, *TRUE_STATISTICS], rel=0.25)
    assert result.returns.min() >= 0  # On a common seed, action 1 is paid whenever action 0 is.
    result.save(tmp_path / "result.json")
    assert str(gp.load(tmp_path / "result.json")) == str(result)
    assert len(result.plot().axes) == 7


@pytest.mark.parametrize("index", range(5))
def test_check_misses_each_kind(index):
    result = gp.check(
        CostlyBandit(), create_constant_policy(2 * (index in (0, 2))), targets=[ALL_KINDS[index]], **BANDIT
    )
    assert result.verdict == "misses" and result.targets[0].is_missed and result.threshold is None


@pytest.mark.parametrize("first_count", [7, 8])
def test_resumed_pairs_equal_uninterrupted_run(first_count, tmp_path):
    arguments = {"baseline": create_constant_policy(0), "threshold": 0.4, "targets": [limit_cost(0.5)], **BANDIT}
    policy = create_constant_policy(1)
    first = gp.check(CostlyBandit(), policy, max_episodes=first_count, **arguments)
    assert first.episodes == first_count and "holds up the verdict" in str(first)
    first.save(tmp_path / "first.json")
    resumed = gp.check(CostlyBandit(), policy, resume=gp.load(tmp_path / "first.json"), **arguments)
    assert np.array_equal(resumed.returns, gp.check(CostlyBandit(), policy, **arguments).returns)
    with pytest.raises(gp.InputError, match="baseline"):
        gp.check(CostlyBandit(), policy, resume=first, **arguments | {"baseline": create_constant_policy(2)})


def test_margin_under_minimize_is_saving():
    arguments = {"baseline": {"mean": 10}, "threshold": 1, "minimize": True, "std_bound": 1, "rng": 0}
    result = gp.check(simulate_normal, {"mean": 8}, **arguments)
    assert result.verdict == "meets" and result.estimate == pytest.approx(2) and result.threshold == 1
    assert gp.check(simulate_normal, {"mean": 12}, **arguments).verdict == "misses"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_find_uses_noise_that_pairs_share(seed):
    arguments = {"baseline": {"shift": 0.2}, "threshold": 0.15, "minimize": True, "return_range": (0, 1.2), "rng": seed}
    result = gp.find(lambda rng, shift: rng.random() + shift, policies={"shift": [0.0, 0.1, 0.2]}, **arguments)
    assert result.parameters == {"shift": 0} and result.episodes < 400


def test_simulator_reports_metrics():
    env = gp.Simulator(lambda rng: 0, lambda state, action, rng: (0, 0, False, {"cost": 0.1}), states=1, actions=1)
    result = gp.check(env, create_constant_policy(0), targets=[limit_cost(0.5)], horizon=2)
    assert result.targets[0].estimate == pytest.approx(0.2)


def test_std_bound_is_printed_and_checked():
    result = gp.check(simulate_normal, {"mean": 0.5}, threshold=0, std_bound=1, rng=0)
    assert result.verdict == "meets" and "standard deviation of at most 1" in " ".join(str(result).split())
    assert result.interval[0] < 0.5 < result.interval[1] < 2
    wrong = gp.check(simulate_normal, {"mean": 0, "deviation": 20}, threshold=0, std_bound=1, rng=0)
    assert wrong.stopped_by == "contradiction" and "contradicts std_bound=1" in wrong.advice


def test_forecast_advises_std_bound():
    result = gp.check(simulate_normal, {"mean": 1}, threshold=0, return_range=(-1e3, 1e3), max_episodes=30, rng=0)
    assert "std_bound" in result.advice


def test_one_sided_range_allows_only_meets():
    arguments = {"return_range": (0, math.inf), "max_episodes": 100, "rng": 0}
    assert gp.check(lambda rng: rng.pareto(3) + 1, {}, threshold=1, **arguments).verdict == "meets"
    assert gp.check(lambda rng: rng.pareto(3) + 1, {}, threshold=50, **arguments).verdict == "undecided"


@pytest.mark.parametrize("wrap", [list, iter])
def test_choose_skips_policies_that_violate_one_target(wrap):
    policies = wrap(map(create_constant_policy, [2, 0, 1]))
    assert gp.choose(CostlyBandit(), policies, threshold=0.5, targets=[limit_cost(0.5)], **BANDIT).index == 2
    policies = wrap(map(create_constant_policy, [2, 0]))
    assert gp.choose(CostlyBandit(), policies, threshold=0.5, targets=[limit_cost(0.5)], **BANDIT).verdict == "none"


class GreedyLearner(gp.Learner):
    def __init__(self, problem, rng):
        super().__init__(problem, rng)
        self.totals = [[] for _ in range(3)]

    def observe_episode(self, policy, episode):
        for action, reward in zip(episode.actions, episode.rewards, strict=True):
            self.totals[action].append(reward)

    def propose_candidate(self):
        return self.policy([np.argmax([np.mean(each or [9]) for each in self.totals])] * 2)

    def propose_exploration_policy(self):
        return None


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"learner": "dynamics"},
        {"learner": GreedyLearner},
        {"policies": gp.DecisionTree(2)},
        {"policies": gp.ParametricPolicy(lambda observation, action: action, {"action": range(3)})},
        {"initial_policy": create_constant_policy(1)},
    ],
    ids=["tabular", "dynamics", "plugin", "tree", "rule", "initial_policy"],
)
def test_find_meets_constraint_with_each_learner(options, monkeypatch, tmp_path):
    monkeypatch.setattr(dynamics_learner, "DynamicsConfig", lambda: SMALL_CONFIG)
    arguments = {"threshold": 0.55, "targets": [limit_cost(0.45)], **BANDIT, **options}
    gp.find(CostlyBandit(), max_episodes=12, **arguments).save(tmp_path / "first.json")
    result = gp.find(CostlyBandit(), resume=gp.load(tmp_path / "first.json"), max_episodes=2000, **arguments)
    assert result.verdict == "found" and [result.policy(step, step) for step in (0, 1)] == [1, 1]


@pytest.mark.slow
def test_find_prefers_safe_action_under_risk_target():
    def pay(state, action, rng):
        return 0, 0.4 + 0.1 * rng.random() if action else float(rng.random() < 0.7)

    env = gp.Simulator(lambda rng: 0, pay, states=1, actions=2)
    for target in gp.CVaR(alpha=0.2, at_least=0.3), gp.Sharpe(at_least=3):
        assert (
            gp.find(env, targets=[target], horizon=1, rng=0, max_episodes=3000, **UNIT_RETURN_RANGE).policy(0, 0) == 1
        )


@pytest.mark.slow
def test_find_says_none_only_if_no_randomized_policy_is_feasible():
    arguments = {"markov": True, "max_episodes": 20_000, **BANDIT}
    assert gp.find(CostlyBandit(), threshold=0.85, targets=[limit_cost(0.25)], **arguments).verdict == "none"
    undeclared = gp.find(CostlyBandit(), threshold=0.85, targets=[limit_cost(0.25)], **arguments | {"markov": False})
    assert undeclared.stopped_by == "markov"
    env = gp.Simulator(lambda rng: 0, lambda state, action, rng: (0, action), states=1, actions=2)
    mixed = [gp.Mean(at_least=0.3), gp.Mean(at_most=0.7)]
    assert gp.find(env, targets=mixed, **arguments | {"horizon": 1}).stopped_by == "futility"


def test_weighted_sums_share_delta_and_keep_flags_unpooled():
    targets = [limit_cost(0.25), gp.Probability("is_paid", at_least=0.5)]
    problem = declare_tabular_problem(Range(2), Range(3), horizon=2, threshold=None, targets=targets, stationary=True)
    refuter = WeightedRefuter(problem, math.log(0.01), BoundShares.select(problem))
    assert sum(math.exp(part.snapshot(str)["log_delta"]) for part in refuter.parts) == pytest.approx(0.01)
    assert sum(part.problem.stationary for part in refuter.parts) == 1
    refuter.record_result(
        0,
        None,
        problem.build_episode([0, 1, 1], [0, 0], [0, 0], True)._replace(metrics=np.array([[0, 0.25, 0], [0, 0, 0.5]])),
    )
    for part in refuter.parts:  # This episode is exactly on both levels.
        assert part.counts.observed_return_range[0] == pytest.approx(part.problem.target.threshold)


def recompute_wealths(trials, targets):
    """Return the last candidate's highest wealth for each target, from an export alone."""
    totals = trials.groupby("trial").agg({"return": "first"} | dict.fromkeys(trials.filter(like="metric "), "sum"))
    starts = trials.drop_duplicates("trial").set_index("trial").query("candidate == candidate.max()")
    highest = []
    for index, target in targets.iterrows():
        wealths = [0.0]
        for trial, start in starts.iterrows():
            values = {str(column): value for column, value in enumerate(totals.loc[trial])}
            values["baseline"] = totals["return"].get(trial + 1)
            quantity = sum(weight * values[column] for column, weight in json.loads(target.weights).items())
            size, uses_std, location, scale = json.loads(start.bet)[index]
            score = compute_score(target.kind, quantity, target.level, location, scale, target.alpha)
            factor = compute_factor(score, size, target.std_bound if uses_std else None)
            wealths.append((wealths[-1] + np.nan_to_num(math.exp(start.log_stake))) * factor)
        highest.append(max(wealths))
    return highest


@pytest.mark.slow
def test_export_recomputes_certificate(tmp_path):
    targets = [gp.Mean("cost", at_most=0.6, std_bound=0.35), *ALL_KINDS[2:5]]
    arguments = {"threshold": 0.3, "baseline": create_constant_policy(0), "targets": targets, **BANDIT}
    gp.find(CostlyBandit(), storage=tmp_path / "run.db", max_episodes=61, **arguments)
    assert gp.find(CostlyBandit(), storage=tmp_path / "run.db", **arguments).verdict == "found"
    with gp.Study.open(tmp_path / "run.db") as study:
        assert study.verdict == "found"
        for _ in range(2):
            study.export(tmp_path / "run.xlsx")
    sheets = pd.read_excel(tmp_path / "run.xlsx", None, engine="openpyxl")
    assert 1 <= min(recompute_wealths(sheets["trials"], sheets["targets"])) < 2


@pytest.mark.slow
def test_study_takes_metrics_from_calls_and_files(tmp_path):
    arguments = {"states": ["a"], "actions": ["x"], "horizon": 2, "threshold": 0.5, **UNIT_RETURN_RANGE}
    study = gp.Study.create(tmp_path / "s.db", targets=[limit_cost(0.5), ALL_KINDS[1]], rng=0, **arguments)
    episode = ["a"] * 3, ["x"] * 2, [0.5, 0.5]
    study.ask()
    for metrics, message in [
        (None, "needs the metric 'cost'"),
        ({"cost": 0.1}, "each of the 2 steps"),
        ({"cost": [0.1, math.nan], "is_paid": 1}, "missing"),
    ]:
        with pytest.raises(gp.InputError, match=message):
            study.tell(1, *episode, metrics=metrics)
    study.tell(1, *episode, metrics={"cost": [0.1, 0], "is_paid": True})
    while study.verdict == "undecided":
        rows = {"trial": study.ask().id, "state": "a", "action": "x", "reward": 0.5, "Cost": [0.1, 0]}
        study.tell_file(pd.DataFrame(rows | {"is paid": ["", "yes"]}))
    assert [each.estimate for each in study.result().targets] == pytest.approx([1, 0.1, 1])
    study.close()


def test_check_returns_reads_columns_and_pairs_in_any_order():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"return": rng.uniform(0.4, 1, 150), "cost": rng.uniform(0, 0.5, 150)})
    table = table.assign(old=table["return"] - 0.3, is_paid=rng.random(150) < 0.8)
    arguments = {"threshold": 0.1, "targets": [*ALL_KINDS[:2], *ALL_KINDS[3:5]], **UNIT_RETURN_RANGE}
    results = [
        gp.check_returns(table, baseline="old", **arguments),
        gp.check_returns(table[::-1].to_dict("list"), baseline=table["old"][::-1].tolist(), **arguments),
    ]
    assert [result.verdict for result in results] == ["meets"] * 2 and results[0].episodes == 300
    assert results[0].interval == pytest.approx(results[1].interval)
    assert gp.check_returns(iter(table["return"]), threshold=0.3, std_bound=0.2).episodes < 20
    missed = gp.check_returns(table, targets=[limit_cost(0.1)])
    assert (missed.verdict, missed.estimate) == ("misses", None)
    for options, message in ({"targets": ALL_KINDS[5:]}, "is a function"), ({"threshold": 0, "baseline": 1}, "paired"):
        with pytest.raises(gp.InputError, match=message):
            gp.check_returns([0.5], **options, **UNIT_RETURN_RANGE)


@pytest.mark.slow
def test_sweep_keeps_targets_apart(tmp_path):
    arguments = {"thresholds": 0.5, "trials": 1, "workers": 1, "out": tmp_path / "sweep.csv", **BANDIT}
    assert gp.sweep(CostlyBandit, targets=[limit_cost(0.5)], **arguments)["verdict"].tolist() == ["found"]
    with pytest.raises(gp.InputError, match=r"sweep\.csv"):
        gp.sweep(CostlyBandit, targets=[limit_cost(0.6)], **arguments)


def test_command_parses_targets(cli, tmp_path):
    (tmp_path / "runs.csv").write_text("Return;Old;Is safe\n" + "0,9;0,5;yes\n0,8;0,5;yes\n" * 30)
    command = "check", "runs.csv", "--threshold", 0.1, "--baseline", "old", "--return-range", 0, 1, "--target"
    assert cli(*command, "Probability(is_safe, at_least=0.8)", "--target", "Mean(return, at_most=2)").exit_code == 0
    assert cli(*command, "Mean('return', at_most=0.5, bounds=(-inf, 1))").exit_code == 3
    assert "Cannot read --target" in cli(*command, "print('x')").output


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda: gp.Mean("price", at_most=1, bounds=(0, 2)), r"episode 1, the target 'mean price.*\['cost'"),
        (lambda: gp.Mean("load", at_most=1, bounds=(0, 1.5)), r"episode 1, for the target 'mean load.*is 2, outside"),
        (lambda: gp.Probability(lambda trajectory: 2, at_least=0.5), "not true or false"),
        (lambda: gp.Ratio("cost", lambda trajectory: -1, at_most=1, std_bound=1), "episode 1.*never be negative"),
        (lambda: gp.Ratio("cost", "load", at_most=1, bounds=((0, 1), (-1, 1))), "never be negative"),
        (lambda: gp.Mean(lambda trajectory: "high", at_most=1, std_bound=1), "must be a number"),
        (lambda: gp.Mean("cost", at_most=1), "Declare bounds or std_bound"),
        (lambda: gp.Mean("cost", at_most=0, bounds=(0, 1)), "every episode is perfect"),
        (lambda: gp.Mean("cost", at_least=0, at_most=1), "exactly one"),
        (lambda: gp.Probability("is_paid", at_least=90), "between 0 and 1"),
        (lambda: gp.CVaR(alpha=0.95, at_least=0.5), "worst fraction"),
        (lambda: gp.Sharpe("cost", at_least=1, bounds=(0, math.inf)), "finite bounds"),
        (lambda: "cost <= 1", "targets takes"),
    ],
)
def test_invalid_target_or_metric_is_named(target, message):
    with pytest.raises(gp.Error, match=message):
        gp.check(CostlyBandit(), create_constant_policy(1), targets=[target()], **BANDIT)


def test_bounds_alone_can_decide():
    for level, verdict in (2, "found"), (-1, "none"):
        result = gp.find(BernoulliBandit(), targets=[limit_cost(level)], horizon=1)
        assert (result.verdict, result.episodes) == (verdict, 0) and "bounds alone" in str(result)
