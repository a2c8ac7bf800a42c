import itertools
import math

import numpy as np
import pytest

import goodpolicy as gp

from support import UNIT_RETURN_RANGE, sample_bernoulli

TARGET = {"threshold": 0.6, **UNIT_RETURN_RANGE}


def check_bernoulli_iterator(mean, size, seed, **arguments):
    return gp.check_returns(iter(sample_bernoulli(mean, size, seed)), **arguments, **TARGET)


@pytest.mark.slow
@pytest.mark.parametrize("return_count", [600, pytest.param(3000, marks=pytest.mark.extended)])
def test_iterator_on_threshold_gets_each_verdict_at_most_delta(return_count):
    verdicts = [check_bernoulli_iterator(0.6, return_count, seed, delta=0.2).verdict for seed in range(500)]
    assert 20 < verdicts.count("meets") <= 100
    assert 20 < verdicts.count("misses") <= 100


@pytest.mark.slow
def test_interval_covers_mean_at_stopping_time():
    intervals = [check_bernoulli_iterator(0.65, 3000, seed, delta=0.2).interval for seed in range(200)]
    assert sum(not low <= 0.65 <= high for low, high in intervals) <= 40


@pytest.mark.slow
@pytest.mark.extended
def test_iterator_mean_stopping_time_is_below_baseline():
    assert np.mean([check_bernoulli_iterator(0.7, 5000, seed, delta=0.001).episodes for seed in range(500)]) < 424


@pytest.mark.parametrize("container", [np.array, iter], ids=["collection", "iterator"])
def test_too_few_returns_are_undecided_with_forecast_and_resumable(container):
    returns = sample_bernoulli(0.7, 3000, 1)
    complete = gp.check_returns(container(returns), delta=0.001, **TARGET)
    partial = gp.check_returns(container(returns[:60]), delta=0.001, **TARGET)
    assert (partial.verdict, partial.stopped_by) == ("undecided", "data")
    assert partial.remaining > 0
    resumed = gp.check_returns(container(returns[60:]), delta=0.001, resume=partial, **TARGET)
    assert (resumed.verdict, resumed.episodes) == ("meets", complete.episodes)


def test_iterator_is_read_only_until_verdict():
    returns = sample_bernoulli(0.9, 500, 0)
    iterator = iter(returns)
    result = gp.check_returns(iterator, **TARGET)
    assert result.episodes == 500 - len(list(iterator))
    assert gp.check_returns(returns[: result.episodes], **TARGET).verdict == result.verdict == "meets"
    assert gp.check_returns(returns[: result.episodes - 1], **TARGET).verdict == "undecided"
    assert gp.check_returns(returns, **TARGET).episodes == 500


def test_iterator_stops_at_its_end_or_at_max_episodes():
    result = gp.check_returns(iter([1, 0, 1]), **TARGET)
    assert (result.verdict, result.episodes, result.stopped_by) == ("undecided", 3, "data")
    assert gp.check_returns(itertools.repeat(0.6), max_episodes=50, **TARGET).stopped_by == "max_episodes"


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        pytest.param([], "at least one", id="empty_list"),
        pytest.param(iter([]), "empty", id="empty_iterator"),
        pytest.param([1] * 500 + [math.nan], "Row 501.*NaN", id="nan"),
        pytest.param([1] * 500 + [1.5], "Row 501.*outside", id="outside_range"),
        pytest.param([1] * 500 + ["high"], "Row 501.*not a number", id="text"),
        pytest.param(iter([1, 7]), "Row 2.*outside", id="iterator_outside_range"),
        pytest.param([[1, 0], [0, 1]], "shape", id="matrix"),
        pytest.param({0.2, 0.3}, "launch order", id="set"),
    ],
)
def test_check_returns_rejects_invalid_returns(returns, message):
    with pytest.raises(gp.InputError, match=message):
        gp.check_returns(returns, **TARGET)


def test_check_returns_rejects_training_log(tmp_path):
    np.savetxt(tmp_path / "training.csv", np.linspace(0, 1, 400))
    with pytest.raises(gp.InputError, match="training log"):
        gp.check_returns(tmp_path / "training.csv", **TARGET)


@pytest.mark.parametrize("container", [np.array, iter], ids=["collection", "iterator"])
def test_check_returns_supports_minimize_and_tolerance(container):
    result = gp.check_returns(
        container(sample_bernoulli(0.2, 500, 0)), threshold=0.4, minimize=True, **UNIT_RETURN_RANGE
    )
    assert result.verdict == "meets"
    assert result.interval[0] < result.estimate < result.interval[1]
    returns = container(sample_bernoulli(0.6, 5000, 3))
    assert gp.check_returns(returns, tolerance=0.1, delta=0.001, **TARGET).verdict == "misses"
