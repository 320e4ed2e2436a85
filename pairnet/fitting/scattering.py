"""Estimating a track's scattering from its own residuals: protons and electrons scatter more than the assumed pion."""

from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import clip
from pairnet.propagation.covariance import scale_covariance
from pairnet.propagation.kalman import State

EXPECTED_CHI2 = 2  # of a two-dimensional hit
PRIOR_CHI2 = 6.0  # the weight of the assumed scattering against the hits' χ²
MAX_SCALE_CHI2 = 15.0  # so that one outlier does not dominate the estimate
MIN_SCATTERING_SCALE, MAX_SCATTERING_SCALE = 0.7, 8.0
MAX_INFLATION_CHI2 = 100.0


@inline_function
def update_scattering_scale(scale: float, chi2: float, layer_count: int) -> float:
    """The factor on the variance of scattering, after a hit of that χ² which follows `layer_count` layers with hits."""
    weight = PRIOR_CHI2 + EXPECTED_CHI2 * layer_count
    scale = scale * (weight + min(chi2, MAX_SCALE_CHI2)) / (weight + EXPECTED_CHI2)
    return clip(scale, MIN_SCATTERING_SCALE, MAX_SCATTERING_SCALE)


@inline_function
def inflate_for_outlier(state: State, chi2: float) -> State:
    """A χ² above its expectation means that the last scattering was larger than assumed."""
    factor = (PRIOR_CHI2 + clip(chi2, EXPECTED_CHI2, MAX_INFLATION_CHI2)) / (PRIOR_CHI2 + EXPECTED_CHI2)
    return State(state.helix, scale_covariance(state.covariance, factor), state.bending)
