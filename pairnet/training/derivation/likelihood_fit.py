"""The parameters under which Gaussian innovations are most likely, by Fisher scoring, with outliers down-weighted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FloatArray, MaskArray
from pairnet.backend.threads import map_parallel

MAX_ITERATIONS = 12
TOLERANCE = 0.5  # of the mean squared step, in standard errors
DERIVATIVE_STEP = 0.02  # in prior standard deviations; a smaller one would measure the rounding of float32
MAX_DERIVATIVE = 200.0  # a larger one is a jump: the track crosses another layer
STUDENT_DEGREES = 6.0
GAUSSIAN_MEAN = 0.831  # of the weighted squared pull, so that Gaussian innovations give their true width
MIN_VARIANCE_RATIO, MAX_VARIANCE_RATIO = 0.04, 10.0  # in one step


class Parameters(NamedTuple):
    """Each field has one element a parameter."""

    initial: FloatArray  # also the mean of the prior
    prior_sigma: FloatArray
    is_log_sigma: MaskArray  # the logarithm of a standard deviation


def fit_parameters(
    compute_innovations: Callable[[FloatArray], Array], parameters: Parameters, threads: int
) -> FloatArray:
    """`compute_innovations` gives the residuals and their variances for a vector of parameters."""
    values, prior_sigma = parameters.initial.copy(), parameters.prior_sigma

    def differentiate(index: int) -> Array:
        """The changes of the pulls and of the log variances, for one prior standard deviation."""
        shifted = values + DERIVATIVE_STEP * prior_sigma * (np.arange(len(values)) == index)
        new_residuals, new_variances = compute_innovations(shifted)
        changes = np.array([(new_residuals - residuals) / sigmas, np.log(new_variances / variances)]) / DERIVATIVE_STEP
        return np.where(np.abs(changes) < MAX_DERIVATIVE, changes, 0).astype(np.float32)

    for _ in range(MAX_ITERATIONS):
        residuals, variances = compute_innovations(values)
        sigmas = np.sqrt(variances)
        pulls = np.nan_to_num(residuals / sigmas)
        weights = (STUDENT_DEGREES + 1) / (STUDENT_DEGREES + pulls**2)
        by_pull, by_variance = np.stack(map_parallel(differentiate, range(len(values)), threads), axis=1)
        gradient = by_variance @ (weights * pulls**2 / GAUSSIAN_MEAN - 1) / 2 - by_pull @ (weights * pulls)
        information = (by_pull * weights.astype(np.float32)) @ by_pull.T + by_variance @ by_variance.T / 2
        information = information + np.eye(len(values))
        step = np.linalg.solve(information, gradient - (values - parameters.initial) / prior_sigma)
        # A variance is linear in the square of a standard deviation, so its step is taken there.
        ratios = np.clip(1 + 2 * step * prior_sigma, MIN_VARIANCE_RATIO, MAX_VARIANCE_RATIO)
        values += np.where(parameters.is_log_sigma, np.log(ratios) / 2, step.clip(-1, 1) * prior_sigma)
        if step @ information @ step < TOLERANCE * len(values):
            break
    return values
