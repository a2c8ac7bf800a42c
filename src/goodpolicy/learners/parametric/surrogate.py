"""A Gaussian process for the mean return as a function of the parameters."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from goodpolicy.kernels.jit import Bools, Floats, Ints
from goodpolicy.learners.parametric.config import SURROGATE

# The last four hyperparameters are amplitudes: of the mean return, and of the noise's three parts.
_SIGNAL, _INDEPENDENT_NOISE, _, _SHARED_SHAPE = range(-4, 0)


class Samples(NamedTuple):
    """Real returns, with one row for each setting and seed group.

    Attributes:
        points: Shape (rows, parameters), in the unit cube.
        means: The mean return of each row.
        counts: Its episodes.
        squared_deviation_sums: Of their returns from `means`.
        seed_groups: Rows with the same nonnegative value had the same seed.
    """

    points: Floats
    means: Floats
    counts: Floats
    squared_deviation_sums: Floats
    seed_groups: Ints


class Warp:
    """Standardises returns, and compresses those below the median, as bad settings differ more than good ones."""

    def __init__(self, values: Floats, min_width: float = 0.0) -> None:
        """Returns within about `min_width` below the median stay linear."""
        median, upper = np.quantile(values, [0.5, 0.9])
        self._width = max(float(upper - median), min_width) or float(values.std()) or 1.0
        self._knee = float(median) - min_width
        self._mean = 0.0
        self._scale = 1.0
        warped = self.apply(values)
        self._mean = float(warped.mean())
        self._scale = float(warped.std()) or 1.0

    def apply(self, values: Floats) -> Floats:
        distances = (values - self._knee) / self._width
        return (np.where(distances > 0, distances, -np.log1p(np.abs(distances))) - self._mean) / self._scale

    def invert(self, warped: Floats) -> Floats:
        distances = warped * self._scale + self._mean
        return self._knee + self._width * np.where(distances > 0, distances, -np.expm1(np.abs(distances.clip(-30, 0))))

    def compute_slopes(self, values: Floats) -> Floats:
        return 1 / (self._scale * (self._width + np.maximum(0.0, self._knee - values)))


class Surrogate:
    """Models warped returns as slope · prediction + a smooth function + noise, part of which a seed fixes.

    The kernel is Matérn 5/2. Hyperparameters maximise their posterior density. scikit-learn's process has neither
    priors nor noise that is correlated within groups.

    Args:
        is_ordered: For each parameter, whether its coordinate is a distance or only a category.
        predictions: A dynamics model's mean return for each row of `samples`, if there is a model.
        hyperparameters: Those of an earlier fit, which are kept. With `None` they are fitted.

    Attributes:
        log_evidence: The log density of the returns, and of the hyperparameters, up to a constant.
    """

    def __init__(
        self, samples: Samples, is_ordered: Bools, predictions: Floats | None, hyperparameters: Floats | None = None
    ) -> None:
        # Compressing skewed noise would make single episodes look better than the means of many.
        degree_count = (samples.counts - 1).sum()
        noise = math.sqrt(samples.squared_deviation_sums.sum() / degree_count) if degree_count > 2 else 0.0
        self.warp = Warp(samples.means, SURROGATE.linear_noise_width * noise)
        self._points = samples.points
        self._is_ordered = is_ordered
        self._features = self._compute_features(predictions, len(samples.means))
        self._offset = SURROGATE.prior_mean if predictions is None else 0.0
        self._residuals = self.warp.apply(samples.means) - self._features - self._offset
        self._squared_distances = self._compute_squared_distances(samples.points)
        self._inverse_counts = np.diag(1 / samples.counts)
        groups = samples.seed_groups
        self._seed_overlaps = np.where(groups >= 0, groups == groups[:, None], self._inverse_counts)
        degrees = np.minimum(samples.counts - 1, SURROGATE.max_replicate_count)
        variances = samples.squared_deviation_sums / np.maximum(samples.counts - 1, 1)
        self._replicate_count = float(degrees.sum())
        self._replicate_square_sum = float(degrees @ (variances * self.warp.compute_slopes(samples.means) ** 2))

        median, spread = SURROGATE.length_scale_prior
        priors = [(median * math.sqrt(len(is_ordered)), spread)] * len(is_ordered)
        priors.append(SURROGATE.signal_prior if predictions is None else SURROGATE.residual_prior)
        priors += [SURROGATE.noise_prior] * 3
        medians, self._prior_spreads = np.array(priors).T
        self._prior_means = np.log(medians)
        if hyperparameters is None:
            bounds = [(mean - 4, mean + 4) for mean in self._prior_means]
            options: Any = {"maxiter": 30, "ftol": 1e-4}
            hyperparameters = optimize.minimize(
                self._factorize, self._prior_means, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            ).x
        self.hyperparameters: Floats = hyperparameters
        self.log_evidence = -self._factorize(hyperparameters)[0]

    @property
    def noise_variance(self) -> float:
        """The variance of one warped return."""
        return float(np.exp(2 * self.hyperparameters[_INDEPENDENT_NOISE:]).sum())

    def predict(self, points: Floats, predictions: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the posterior mean and standard deviation of the warped mean return, each of shape (rows,)."""
        squares = np.exp(2 * self.hyperparameters)
        features = self._compute_features(predictions, len(points))
        correlations = _compute_matern(self._compute_squared_distances(points) @ (1 / squares[:_SIGNAL]))[0]
        covariances = (
            squares[_SIGNAL] * correlations
            + SURROGATE.mean_variance
            + SURROGATE.slope_variance * np.outer(features, self._features)
        )
        explained = ((covariances @ self._precision) * covariances).sum(axis=1)
        variances = squares[_SIGNAL] + SURROGATE.mean_variance + SURROGATE.slope_variance * features**2 - explained
        return self._offset + features + covariances @ self._weights, np.sqrt(np.maximum(variances, 1e-12))

    def _compute_features(self, predictions: Floats | None, row_count: int) -> Floats:
        return np.zeros(row_count) if predictions is None else self.warp.apply(predictions)

    def _compute_squared_distances(self, points: Floats) -> Floats:
        """Return shape (len(points), sample rows, parameters)."""
        differences = points[:, None] - self._points
        differences[..., ~self._is_ordered] = SURROGATE.category_distance * (differences[..., ~self._is_ordered] != 0)
        return differences * differences

    def _factorize(self, hyperparameters: Floats) -> tuple[float, Floats]:
        """Solve for the posterior, and return the negative log density of `hyperparameters` and its gradient."""
        squares = np.exp(2 * hyperparameters)
        correlations, slopes = _compute_matern(self._squared_distances @ (1 / squares[:_SIGNAL]))
        overlaps = self._seed_overlaps
        parts = np.array([correlations, self._inverse_counts, overlaps, overlaps * correlations])
        covariance = np.tensordot(squares[_SIGNAL:], parts, 1) + SURROGATE.mean_variance + 1e-6 * np.eye(len(overlaps))
        covariance += SURROGATE.slope_variance * np.outer(self._features, self._features)
        factor = linalg.cho_factor(covariance)
        self._precision = linalg.cho_solve(factor, np.eye(len(covariance)))
        self._weights = self._precision @ self._residuals

        noise_variance = squares[_INDEPENDENT_NOISE:].sum()
        deviations = (hyperparameters - self._prior_means) / self._prior_spreads
        freedom = SURROGATE.prior_degrees_of_freedom
        loss = (freedom + 1) * np.log1p(deviations**2 / freedom).sum()
        loss += self._weights @ self._residuals + 2 * np.log(factor[0].diagonal()).sum()
        loss += self._replicate_count * math.log(noise_variance) + self._replicate_square_sum / noise_variance
        sensitivity = self._precision - np.outer(self._weights, self._weights)
        gradient = (freedom + 1) * deviations / (freedom + deviations**2) / self._prior_spreads
        gradient[_SIGNAL:] += squares[_SIGNAL:] * np.tensordot(parts, sensitivity, 2)
        amplitudes = squares[_SIGNAL] + squares[_SHARED_SHAPE] * overlaps
        gradient[:_SIGNAL] -= (
            np.tensordot(sensitivity * amplitudes * slopes, self._squared_distances, 2) / squares[:_SIGNAL]
        )
        excess = self._replicate_count - self._replicate_square_sum / noise_variance
        gradient[_INDEPENDENT_NOISE:] += excess * squares[_INDEPENDENT_NOISE:] / noise_variance
        return float(loss) / 2, gradient


def _compute_matern(squared_distances: Floats) -> tuple[Floats, Floats]:
    """Return the Matérn 5/2 correlation, and its derivative by `squared_distances`."""
    distances = np.sqrt(5 * squared_distances)
    decay = np.exp(-distances)
    return (1 + distances + distances**2 / 3) * decay, -5 / 6 * (1 + distances) * decay
