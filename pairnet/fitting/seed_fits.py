"""The helix through two hits and the beam line, and the helix through three hits."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.lanes import to_float, where
from pairnet.detector.field import get_central_field
from pairnet.detector.geometry import Geometry
from pairnet.propagation.helix import (
    Helix,
    compute_arc_to_perigee,
    compute_circle_curvature,
    compute_impact_parameter,
    connect_hits,
    convert_chord_to_arc,
    move_on_helix,
)
from pairnet.propagation.material import PION_MASS, compute_inverse_beta_p2, compute_layer_path_factor
from pairnet.propagation.stepper import UNIT_CURVATURE

BEAM_WIDTH = 0.02  # mm in x and y, with a margin for imperfect fits


class DoubletFit(NamedTuple):
    at_a: Helix
    at_b: Helix
    arc: float  # mm
    curvature: float  # of the circle through both hits and the beam line, 1/mm
    z0: float


class TripletFit(NamedTuple):
    at_a: Helix
    at_b: Helix
    at_c: Helix
    first_arc: float  # mm
    second_arc: float
    curvature: float  # 1/mm
    kink_pull: float  # the change of cot(theta) at b, over its error
    kink_error: float


@inline_function
def fit_doublet(a: Record, b: Record, is_prompt: bool) -> DoubletFit:
    """The helix through the beam line if `is_prompt`, and otherwise a straight line."""
    dx, dy = to_float(b.x) - a.x, to_float(b.y) - a.y
    curvature = 2 * (a.x * dy - a.y * dx) / (a.r * b.r * (math.sqrt(dx * dx + dy * dy) + 1e-9))
    assumed_curvature = where(is_prompt, curvature, 0.0)
    at_a, at_b, arc = connect_hits(a, b, assumed_curvature, 1.0)
    arc_to_a = convert_chord_to_arc(assumed_curvature, a.r) if is_prompt else a.x * at_a.cos_phi + a.y * at_a.sin_phi
    return DoubletFit(at_a, at_b, arc, curvature, a.z - at_a.cot_theta * arc_to_a)


@inline_function
def _compute_z_variance(geometry: Geometry, hit: Record, cot_theta: float) -> float:
    return to_float(hit.sigma_v) ** 2 * where(hit.layer < geometry.barrel_count, 1.0, cot_theta * cot_theta)


@inline_function
def compute_scattering_variance(geometry: Geometry, hit: Record, h: Helix) -> float:
    layer = geometry.layers[hit.layer]
    factor = compute_layer_path_factor(h, layer)
    return to_float(layer.scattering_constant**2 * factor * compute_inverse_beta_p2(h, PION_MASS))


@inline_function
def fit_triplet(geometry: Geometry, a: Record, b: Record, c: Record) -> TripletFit:
    curvature = compute_circle_curvature(
        to_float(b.x) - a.x, to_float(b.y) - a.y, to_float(c.x) - b.x, to_float(c.y) - b.y
    )
    bending = -UNIT_CURVATURE * get_central_field(geometry.field[0])
    at_a, at_b, first_arc = connect_hits(a, b, curvature, bending)
    _, at_c, second_arc = connect_hits(b, c, curvature, bending)
    cot_theta, first, second = at_b.cot_theta, 1 / first_arc, 1 / second_arc
    error = math.sqrt(
        compute_scattering_variance(geometry, b, at_b) * (1 + cot_theta * cot_theta) ** 2
        + _compute_z_variance(geometry, b, cot_theta) * (first + second) ** 2
        + _compute_z_variance(geometry, a, cot_theta) * first**2
        + _compute_z_variance(geometry, c, cot_theta) * second**2
    )
    kink_pull = abs(at_c.cot_theta - cot_theta) / error
    return TripletFit(at_a, at_b, at_c, first_arc, second_arc, curvature, kink_pull, error)


@inline_function
def estimate_perigee(geometry: Geometry, a: Record, fit: TripletFit) -> tuple[Helix, float]:
    """A triplet's closest approach to the beam line, and |d0| over its approximate error. `a` is its first hit."""
    arc = compute_arc_to_perigee(fit.at_a, fit.curvature)
    h = move_on_helix(fit.at_a, fit.curvature, arc)
    lever_arm2 = arc * arc * (1 + abs(arc) / (fit.first_arc + fit.second_arc)) ** 2
    angle2 = compute_scattering_variance(geometry, a, fit.at_a) * (1 + h.cot_theta**2)
    angle2 += (2 * a.sigma_u / fit.first_arc) ** 2
    return h, abs(compute_impact_parameter(h)) / math.sqrt(lever_arm2 * angle2 + BEAM_WIDTH**2)
