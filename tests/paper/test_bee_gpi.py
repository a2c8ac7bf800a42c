"""BEE-GPI and BPI-UCRL, against a literal implementation and an independent table of means."""

import numpy as np
import pytest

import goodpolicy as gp
from goodpolicy.paper.bee_gpi import BeeGpi

from reference.paper import Paper
from support import compute_geometric_mean, create_method_and_runner, measure_mean_episodes, sample_dense_model

THRESHOLDS = [1, 1.5, 2, 2.5, 3]

MEANS = {
    ("single-chain", "bee-gpi"): [327, 480, 738, 1244, 2525],
    ("single-chain", "bpi-ucrl"): [663, 937, 1415, 2408, 5033],
    ("double-chain", "bee-gpi"): [195, 276, 391, 565, 866],
    ("double-chain", "bpi-ucrl"): [374, 504, 691, 990, 1508],
}

NEGATIVE = {
    ("single-chain", 4.5): 4874,
    ("single-chain", 5): 850,
    ("double-chain", 5.5): 3979,
    ("double-chain", 6): 530,
}


def build_unit_model(seed):
    transitions, rewards, initial, horizon = sample_dense_model(seed, 3, 2, 3)
    return gp.MDP(transitions, (rewards - rewards.min()) / np.ptp(rewards), initial, horizon)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mdp", "shift"),
    [
        (gp.instances.double_chain(3, 4), -1.2),
        (gp.instances.single_chain(3, 4), 0.8),
        (build_unit_model(0), -0.7),
        (build_unit_model(1), 0.45),
    ],
    ids=["chain_found", "chain_none", "random_found", "random_none"],
)
def test_bee_gpi_matches_literal_algorithm(mdp, shift):
    threshold = mdp.optimal_value() + shift
    method_under_test, run_ticket = create_method_and_runner(mdp, 1, BeeGpi, threshold=threshold, delta=0.1)

    def break_ties(phase, explored, q):
        # Ties are broken at random, so take ours, where it is among the best.
        table = method_under_test.report().candidate.table
        greedy = q.argmax(axis=2)
        chosen = np.take_along_axis(q, table[..., None], axis=2)[..., 0]
        return np.where(chosen >= q.max(axis=2) - 1e-7, table, greedy)

    def run_episode(policy):
        assert method_under_test.verdict == "undecided"
        ticket = method_under_test.ask()
        assert (ticket.policy.table == policy).all()
        method_under_test.tell(ticket, episode := run_ticket(ticket))
        return episode.states, episode.total

    paper = Paper(np.broadcast_to(mdp.rewards, (mdp.horizon, 3, 2)), threshold, 0.1)
    assert paper.run(break_ties, run_episode) == method_under_test.verdict == ("found" if shift < 0 else "none")
    assert paper.phases == [list(phase) for phase in method_under_test.report().phases]


@pytest.mark.parametrize("threshold", [2, 5])
def test_run_on_model_matches_python_loop(threshold):
    class Interpreted(BeeGpi):
        pass

    compiled, interpreted = (
        gp.find("single-chain", threshold=threshold, method=method, rng=3) for method in (BeeGpi, Interpreted)
    )
    assert (compiled.phases, compiled.history) == (interpreted.phases, interpreted.history)
    assert (compiled.candidate.table == interpreted.candidate.table).all()


@pytest.mark.slow
@pytest.mark.parametrize(("chain", "method"), MEANS)
def test_paper_methods_match_figure_1_means(chain, method):
    runs = gp.sweep(chain, thresholds=THRESHOLDS, deltas=0.001, methods=method, trials=20, rng=0, workers=1)
    assert runs["right"].all()
    assert runs.groupby("threshold")["episodes"].mean().tolist() == pytest.approx(MEANS[chain, method], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("chain", "threshold"), NEGATIVE)
def test_bee_gpi_refutes_in_phase_nine(chain, threshold):
    results = [gp.find(chain, threshold=threshold, delta=0.001, method="bee-gpi", rng=seed) for seed in range(30)]
    assert {(result.verdict, len(result.phases)) for result in results} == {("none", 9)}
    assert np.mean([result.episodes for result in results]) == pytest.approx(NEGATIVE[chain, threshold], rel=0.1)


@pytest.mark.slow
@pytest.mark.extended
def test_betting_finds_with_thirty_times_fewer_episodes():
    savings = [
        baseline / measure_mean_episodes(chain, 20, threshold=threshold, delta=0.001)[0]
        for chain in ("single-chain", "double-chain")
        for threshold, baseline in zip(THRESHOLDS, MEANS[chain, "bee-gpi"], strict=True)
    ]
    assert compute_geometric_mean(savings) >= 30


@pytest.mark.slow
@pytest.mark.parametrize(("stationary", "saving"), [(False, 5), (True, 6)])
@pytest.mark.extended
def test_betting_refutes_with_fewer_episodes(stationary, saving):
    savings = [
        baseline / measure_mean_episodes(chain, 8, threshold=threshold, delta=0.001, stationary=stationary)[0]
        for (chain, threshold), baseline in NEGATIVE.items()
    ]
    assert compute_geometric_mean(savings) >= saving * 0.93  # The benchmark, with more seeds, measures it exactly.


def test_bee_gpi_phases_account_for_every_episode():
    result = gp.find("single-chain", threshold=3, method="bee-gpi", rng=0)
    assert sum(phase.exploring + phase.verifying for phase in result.phases) == result.episodes
    assert "oracle said" in str(result)


def test_bee_gpi_is_invariant_to_reward_scale():
    transitions, rewards, initial, horizon = sample_dense_model(0)
    plain = gp.MDP(transitions, rewards, initial, horizon)
    scaled = gp.MDP(transitions, 8 * rewards - 3, initial, horizon)
    threshold = plain.optimal_value() - 0.8
    first = gp.find(plain, threshold=threshold, method="bee-gpi", rng=0)
    assert gp.find(scaled, threshold=8 * threshold - 3 * horizon, method="bee-gpi", rng=0).phases == first.phases


def test_bee_gpi_runs_on_environment_with_known_rewards():
    mdp = gp.instances.double_chain()
    result = gp.find(mdp.to_gymnasium(), threshold=2, rewards=mdp.rewards[0], method="bee-gpi", rng=0)
    assert result.verdict == "found"
    assert mdp.value(result.policy) >= 2


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("FrozenLake-v1", {"return_range": (0, 1)}, "known in advance"),
        ("single-chain", {"stationary": True}, "no stationary"),
        ("single-chain", {"tolerance": 0.1}, "tolerance"),
        ("single-chain", {"logs": []}, "betting"),
    ],
    ids=["unknown_rewards", "stationary", "tolerance", "logs"],
)
def test_bee_gpi_rejects_unsupported_option(env, options, message):
    with pytest.raises(gp.InputError, match=message):
        gp.find(env, threshold=0.5, method="bee-gpi", **options)


def test_bee_gpi_allows_one_open_ticket():
    method, _ = create_method_and_runner(gp.instances.single_chain(), 0, BeeGpi, threshold=2)
    method.ask()
    with pytest.raises(gp.InputError, match="one open ticket"):
        method.ask()
