"""A hierarchical regression of action values on the features of their states.

A pair's value is the sum of a function of the features, an effect of its state, a function of the features for its
action, and an effect of the pair. Each term has a Gaussian prior, whose strength is fitted by empirical Bayes.
"""

from typing import Any, NamedTuple

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.kernels.jit import Floats, Ints
from goodpolicy.learners.tabular.config import FEATURES


class PriorStrengths(NamedTuple):
    """The noise variance over the prior variance of each term."""

    shared: float = 10.0
    state: float = 30.0
    action: float = 100.0
    pair: float = 20.0


def build_feature_basis(state_features: Any, state_count: int) -> Floats:
    """Return the leading principal components of a kernel on the standardised features. Shape (states, rank)."""
    if hasattr(state_features, "sort_index") and set(state_features.index) == set(range(state_count)):
        state_features = state_features.sort_index()  # A pandas index of state numbers outlives any reordering.
    try:
        features = np.asarray(state_features, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"state_features must be an array or a DataFrame of numbers, with 0 or 1 for each category: {error}."
        ) from None
    if features.ndim not in (1, 2) or len(features) != state_count or not features.size:
        raise InputError(
            f"state_features needs a row of numbers for each of the {state_count:,} states, not shape {features.shape}."
        )
    features = features.reshape(state_count, -1)
    if len(invalid := np.argwhere(~np.isfinite(features))):
        raise InputError(
            f"state_features has no finite value in row {invalid[0, 0]}, column {invalid[0, 1]}. Fill it in."
        )
    deviations = features.std(axis=0)
    features = (features - features.mean(axis=0)) / np.where(deviations > 0, deviations, 1) / np.sqrt(features.shape[1])
    indices = np.random.default_rng(0).permutation(state_count)[: FEATURES.max_landmark_count]
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_kernel(features[indices], features[indices]))
    is_kept = eigenvalues > max(1e-6 * eigenvalues[-1], eigenvalues[: -FEATURES.max_rank].max(initial=0.0))
    projection = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    blocks = np.array_split(features, 1 + state_count // 4096)
    return np.concatenate([_compute_kernel(block, features[indices]) @ projection for block in blocks])


def _compute_kernel(first: Floats, second: Floats) -> Floats:
    """Return the sum of a constant, a linear, and Gaussian kernels."""
    products = first @ second.T
    distances = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * products
    kernel: Floats = 1 + products + sum(np.exp(-rate * distances) for rate in FEATURES.kernel_rates)
    return kernel


class FeatureRegression:
    """Fits the mean targets of the pairs by backfitting. Each fit starts from the previous one.

    Args:
        basis: The rows of the visited states.
        state: The state index of each pair. Shape (pairs,), like `action` and `sample_count`.

    Attributes:
        action_coefficients: Shape (actions, rank).
    """

    def __init__(
        self,
        basis: Floats,
        state: Ints,
        action: Ints,
        action_count: int,
        sample_count: Floats,
        strengths: PriorStrengths,
    ) -> None:
        self.action_coefficients = np.zeros((action_count, basis.shape[1]))
        self._basis = basis
        self._state = state
        self._action = action
        self._sample_count = sample_count
        self._strengths = strengths
        self._reliability = sample_count / (sample_count + strengths.pair)
        self._weight = strengths.pair * self._reliability  # With the pair's own effect integrated out.
        self._state_weight = np.bincount(state, self._weight, len(basis))
        # The shared term also has the states' effects integrated out.
        self._state_share = strengths.state / (self._state_weight + strengths.state)
        identity = np.eye(basis.shape[1])
        gram = (basis.T * self._state_weight * self._state_share) @ basis
        self._shared_covariance = np.linalg.inv(gram + strengths.shared * identity)
        grams = np.array([(basis.T * weights) @ basis for weights in self._tabulate(self._weight)])
        self._action_covariances = np.linalg.inv(grams + strengths.action * identity)
        self._shared_coefficients = np.zeros(basis.shape[1])
        self._state_effects = np.zeros(len(basis))
        self._residuals = np.zeros(len(state))

    def fit_values(self, targets: Floats, iteration_count: int) -> Floats:
        """Return the posterior mean of each pair's value. `targets` is arbitrary where a pair has no sample."""
        centre = self._weight @ targets / self._weight.sum()
        targets = targets - centre
        action_terms = self._predict_action_terms(self.action_coefficients)
        for _ in range(iteration_count):
            sums = np.bincount(self._state, self._weight * (targets - action_terms), len(self._basis))
            self._shared_coefficients = self._shared_covariance @ (sums * self._state_share @ self._basis)
            shared = self._basis @ self._shared_coefficients
            self._state_effects = (sums - self._state_weight * shared) / (self._state_weight + self._strengths.state)
            state_terms = (shared + self._state_effects)[self._state]
            moments = self._tabulate(self._weight * (targets - state_terms)) @ self._basis
            self.action_coefficients = (self._action_covariances @ moments[:, :, None])[:, :, 0]
            action_terms = self._predict_action_terms(self.action_coefficients)
        self._residuals = targets - state_terms - action_terms
        values: Floats = centre + state_terms + action_terms + self._reliability * self._residuals
        return values

    def estimate_noise(self, within_sum: float) -> float:
        """Estimate the variance of one target in the last fit, from the sum of squares within the pairs too."""
        return float((within_sum + self._weight @ np.square(self._residuals)) / self._sample_count.sum()) + 1e-300

    def sample_errors(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Sample the posterior error of each pair's value and of `action_coefficients`, for a noise variance of 1."""
        variates = rng.standard_normal((*self.action_coefficients.shape, 1))
        coefficients = (np.linalg.cholesky(self._action_covariances) @ variates)[:, :, 0]
        own_errors = rng.standard_normal(len(self._state)) / np.sqrt(self._sample_count + self._strengths.pair)
        return own_errors + (1 - self._reliability) * self._predict_action_terms(coefficients), coefficients

    def update_strengths(self, noise: float) -> PriorStrengths:
        """Take one step of MacKay's iteration on the last fit: each term's degrees of freedom over its square."""
        strengths = self._strengths
        degrees = (
            len(self._shared_coefficients) - strengths.shared * np.trace(self._shared_covariance),
            (1 - self._state_share).sum(),
            self.action_coefficients.size - strengths.action * np.einsum("aii", self._action_covariances).sum(),
            self._reliability @ (1 - self._weight / (self._state_weight[self._state] + strengths.state)),
        )
        terms = (
            self._shared_coefficients,
            self._state_effects,
            self.action_coefficients,
            self._reliability * self._residuals,
        )
        # One pseudo-observation at the default keeps the first fits stable.
        fitted = [
            (degree + 1) / (np.square(term).sum() / noise + 1 / default)
            for degree, term, default in zip(degrees, terms, PriorStrengths(), strict=True)
        ]
        return PriorStrengths(*np.clip(fitted, *FEATURES.strength_range).tolist())

    def _tabulate(self, values: Floats) -> Floats:
        table = np.zeros((len(self.action_coefficients), len(self._basis)))
        table[self._action, self._state] = values
        return table

    def _predict_action_terms(self, coefficients: Floats) -> Floats:
        terms: Floats = (coefficients @ self._basis.T)[self._action, self._state]
        return terms
