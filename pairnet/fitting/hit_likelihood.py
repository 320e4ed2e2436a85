"""How well a hit fits a track state on its layer."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import approximate_log
from pairnet.backend.lanes import is_any, to_index, where
from pairnet.detector.geometry import Geometry
from pairnet.event_data.hits import HitArray
from pairnet.propagation.kalman import State
from pairnet.propagation.material import (
    PION_MASS,
    compute_incidence,
    compute_inverse_beta_p2,
    compute_layer_path_factor,
)
from pairnet.propagation.navigation import MIN_INCIDENCE
from pairnet.propagation.residual import Residual, compute_chi2, compute_residual

STUDENT_DEGREES = 4.0  # of freedom of the residuals' Student distribution, whose tails allow for large scatterings
MIN_COT_THETA2 = 1e-2  # bounds the path between two modules of a disc
NO_HIT = -1


class HitMatch(NamedTuple):
    llr: float  # the log-likelihood ratio of the hit's position: on this track, against the local hit density
    chi2: float
    log_peak_density: float  # of the predicted position's distribution, per mm²
    residual: Residual


@inline_function
def match_hit(geometry: Geometry, hits: HitArray, state: State, hit: Record, previous: int) -> HitMatch:
    """`previous` is the index of a hit that the track already has on this layer, or NO_HIT."""
    layer, h, extra_variance = geometry.layers[hit.layer], state.helix, 0.0
    if is_any(previous >= 0):  # the track scattered in that hit's module
        other = hits[to_index(max(previous, 0))]
        in_barrel = ((hit.x - other.x) ** 2 + (hit.y - other.y) ** 2) * (1 + h.cot_theta**2)
        in_disc = (hit.z - other.z) ** 2 * (1 + 1 / (h.cot_theta**2 + MIN_COT_THETA2))
        path2 = where(previous >= 0, where(layer.is_barrel, in_barrel, in_disc), 0.0)
        scattering2 = layer.overlap_scattering_constant**2 * compute_layer_path_factor(h, layer)
        extra_variance = path2 * scattering2 * compute_inverse_beta_p2(h, PION_MASS)
    residual = compute_residual(state, hit, geometry.modules[hit.module], extra_variance)
    chi2, determinant = compute_chi2(state.covariance, residual)
    chi2 += residual.is_strip  # the expected term of the coordinate that it lacks, so that all hits compare alike
    incidence2 = max(compute_incidence(h, layer.is_barrel) ** 2, MIN_INCIDENCE**2)
    log_peak_density = 0.5 * approximate_log(incidence2 / determinant) - math.log(2 * math.pi)
    log_likelihood = log_peak_density - (STUDENT_DEGREES / 2 + 1) * approximate_log(1 + chi2 / STUDENT_DEGREES)
    return HitMatch(log_likelihood - hit.log_density, chi2, log_peak_density, residual)
