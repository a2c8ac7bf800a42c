import numpy as np
import pytest
from scipy.optimize import approx_fprime

from goodpolicy.learners.parametric.surrogate import Samples, Surrogate, Warp

IS_ORDERED = np.array([True, False])


def create_samples(rng, offsets):
    points = np.column_stack([rng.random(30), rng.choice([0.25, 0.75], 30)])
    groups = np.arange(30) // 6
    means = -np.square(points[:, 0] - 0.3) + offsets[groups] + 0.002 * rng.standard_normal(30)
    return Samples(points, means, np.ones(30), np.zeros(30), groups)


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    samples = create_samples(rng, np.zeros(5))._replace(
        counts=rng.integers(1, 4, 30).astype(float), squared_deviation_sums=np.full(30, 0.01)
    )
    surrogate = Surrogate(samples, IS_ORDERED, samples.means + 0.1 * rng.random(30))
    point = rng.normal(-1, 0.3, 6)
    expected = approx_fprime(point, lambda each: surrogate._factorize(each)[0], 1e-6)
    assert surrogate._factorize(point)[1] == pytest.approx(expected, abs=1e-3)


def test_shared_seed_offsets_do_not_move_optimum():
    rng = np.random.default_rng(1)
    surrogate = Surrogate(create_samples(rng, rng.normal(0, 0.15, 5)), IS_ORDERED, None)
    grid = np.column_stack([np.linspace(0, 1, 101), np.full(101, 0.25)])
    assert grid[surrogate.predict(grid)[0].argmax(), 0] == pytest.approx(0.3, abs=0.1)


def test_warp_is_invertible():
    values = np.array([-5000.0, -900, -850, -800, -790])
    warp = Warp(values)
    assert warp.invert(warp.apply(values)) == pytest.approx(values)
