"""The next layer that a track intersects, the propagation to it, and where on it the track's hits can lie."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import approximate_atan2, clip
from pairnet.backend.lanes import is_any, is_bit_clear, to_float, to_index, where
from pairnet.detector.geometry import Geometry
from pairnet.propagation.covariance import Covariance
from pairnet.propagation.helix import (
    Helix,
    compute_arc_to_perigee,
    compute_arc_to_radius,
    is_moving_inward,
    move_on_helix,
)
from pairnet.propagation.kalman import State, apply_material, transport_state
from pairnet.propagation.material import compute_path_factor

NO_LAYER = -1
FORWARD, BACKWARD = 1.0, -1.0  # directions of propagation: along the particle's momentum, and against it
MAX_STEP_ANGLE = 2.0  # radians
MAX_STEP_RADII = 3  # a step's arc, over the outermost barrel's radius
EDGE_MARGIN = 0.03  # a track that passes a layer within this fraction of its step may still hit it
BARREL_MARGIN, DISC_MARGIN = 2, 1  # mm, in addition

GATE_SIGMAS = 10.0  # half width of a search region; slow protons and electrons scatter far more than the assumed pion
MAX_HALF_WIDTH = 80.0  # mm
MIN_INCIDENCE = 0.1  # bounds the region of a grazing track
STRIP_SIGMAS_ACROSS, STRIP_SIGMAS_ALONG = 0.3, 3  # of a hit's error along v, added to the half widths
STRIP_END_MARGIN = 3.0  # mm; on a disc, a strip off its module's center line is not radial
COVERAGE_SIGMAS, MIN_COVERAGE_WIDTH = 2, 0.1  # the half width over which coverage is averaged, and its least in mm


class SearchRegion(NamedTuple):
    """A rectangle on a layer. It is empty if `low` exceeds `high`."""

    phi: float
    half_phi: float
    low: float  # in the layer coordinate, mm
    high: float


@inline_function
def _compute_z_range(barrel: Record, h: Helix, arc: float) -> tuple[float, float]:
    """Where a track may cross a barrel that is `arc` mm ahead."""
    z, margin = h.z + h.cot_theta * arc, (barrel.half_thickness + EDGE_MARGIN * arc) * abs(h.cot_theta) + BARREL_MARGIN
    return z - margin, z + margin


@inline_function
def get_outer_radius(geometry: Geometry) -> float:
    """Of the outermost barrel in mm; without barrels, of the first disc."""
    return geometry.layers[geometry.barrel_count - 1].position if geometry.barrel_count else geometry.layers[0].high


@inline_function
def _find_next_barrel(
    geometry: Geometry, h: Helix, curvature: float, visited_layers: int, max_arc: float
) -> tuple[float, float]:
    radius, barrel_count, nearest = math.sqrt(h.x * h.x + h.y * h.y), geometry.barrel_count, to_float(NO_LAYER)
    radial_sign, z_sign = where(is_moving_inward(h), -1.0, 1.0), math.copysign(1.0, h.cot_theta)
    is_ascending = is_any(radial_sign > 0)  # so that the nearest layer comes first, and excludes the others
    for j in range(barrel_count):
        i = j if is_ascending else barrel_count - 1 - j
        layer = geometry.layers[np.uint64(i)]
        min_arc = radial_sign * (layer.position - radius)  # far cheaper than the true arc
        is_candidate = (min_arc >= 0) & (min_arc < max_arc)
        if not is_any(is_candidate):
            continue
        min_z, max_z = _compute_z_range(layer, h, min_arc)
        is_candidate &= is_bit_clear(visited_layers, i) & (where(z_sign > 0, layer.high - min_z, max_z - layer.low) > 0)
        if is_any(is_candidate):
            arc = compute_arc_to_radius(h, curvature, layer.position)
            min_z, max_z = _compute_z_range(layer, h, arc)
            is_nearest = is_candidate & (arc < max_arc) & (min_z < layer.high) & (max_z > layer.low)
            nearest, max_arc = where(is_nearest, i, nearest), where(is_nearest, arc, max_arc)
    return nearest, max_arc


@inline_function
def _find_next_disc(
    geometry: Geometry, h: Helix, curvature: float, visited_layers: int, nearest: float, max_arc: float
) -> tuple[float, float]:
    """A disc that is nearer than `max_arc`, or else the layer `nearest`."""
    radius, tan_theta = math.sqrt(h.x * h.x + h.y * h.y), 1 / h.cot_theta
    is_ascending = is_any(h.cot_theta > 0)
    for j in range(geometry.barrel_count, len(geometry.layers)):
        i = j if is_ascending else len(geometry.layers) - 1 - j + geometry.barrel_count
        layer = geometry.layers[np.uint64(i)]
        # Discs can share a z, so one that is just behind is still a candidate.
        arc, shell_arc = (layer.position - h.z) * tan_theta, layer.half_thickness * abs(tan_theta)
        is_candidate = (arc >= -shell_arc) & (abs(arc) < max_arc)
        if not is_any(is_candidate):
            continue
        margin = shell_arc + EDGE_MARGIN * abs(arc) + DISC_MARGIN
        low, high = layer.low - margin, layer.high + margin
        is_candidate &= is_bit_clear(visited_layers, i) & (radius + abs(arc) >= low) & (radius - abs(arc) <= high)
        if is_any(is_candidate):
            end = move_on_helix(h, curvature, arc)
            end_radius = math.sqrt(end.x * end.x + end.y * end.y)
            is_nearest = is_candidate & (low < end_radius) & (end_radius < high)
            nearest, max_arc = where(is_nearest, i, nearest), where(is_nearest, arc, max_arc)
    return nearest, max_arc


@inline_function
def find_layer_within(
    geometry: Geometry, h: Helix, curvature: float, visited_layers: int, max_arc: float
) -> tuple[int, float]:
    """The nearest layer ahead whose bit is clear in `visited_layers`, or NO_LAYER; and the arc to it in mm."""
    arc = min(MAX_STEP_ANGLE / (abs(curvature) + 1e-12), max_arc)
    layer, arc = _find_next_barrel(geometry, h, curvature, visited_layers, arc)
    layer, arc = _find_next_disc(geometry, h, curvature, visited_layers, layer, arc)
    return to_index(layer), arc


@inline_function
def find_next_layer(geometry: Geometry, h: Helix, curvature: float, visited_layers: int) -> tuple[int, float]:
    return find_layer_within(geometry, h, curvature, visited_layers, MAX_STEP_RADII * get_outer_radius(geometry))


@inline_function
def propagate_state(geometry: Geometry, state: State, arc: float, direction: float, scattering_scale: float) -> State:
    """The state after `arc` mm, through any passive cylinders. `scattering_scale` multiplies their variance."""
    field, cylinders, is_inward = geometry.field[0], geometry.passive_cylinders, is_moving_inward(state.helix)
    for i in range(len(cylinders)):
        cylinder, h = cylinders[to_index(where(is_inward, len(cylinders) - 1 - i, i))], state.helix
        if not is_any(abs(math.sqrt(h.x * h.x + h.y * h.y) - cylinder.radius) < arc):
            continue
        partial_arc = compute_arc_to_radius(h, state.bending * h.qopt, cylinder.radius)
        is_crossed = partial_arc < arc
        if is_any(is_crossed):
            crossed = transport_state(field, state, partial_arc)
            factor = compute_path_factor(crossed.helix, True, cylinder.max_path_factor)
            scattering2 = scattering_scale * factor * cylinder.scattering_constant**2
            crossed = apply_material(crossed, scattering2, direction * factor * cylinder.energy_loss)
            state, arc = where(is_crossed, crossed, state), where(is_crossed, arc - partial_arc, arc)
    return transport_state(field, state, arc)


@inline_function
def propagate_to_perigee(geometry: Geometry, backward: State, scattering_scale: float) -> State:
    """A state that runs against the particle's momentum, at its closest approach to the z axis."""
    arc = compute_arc_to_perigee(backward.helix, backward.bending * backward.helix.qopt)
    return propagate_state(geometry, backward, arc, BACKWARD, scattering_scale)


@inline_function
def _compute_coverage(layer: Record, center: float, half_width: float) -> float:
    """The fraction of `center` ± `half_width`, in the layer coordinate, that modules cover."""
    low, high = center - half_width, center + half_width
    overlap = clip(high, layer.low, layer.high) - clip(low, layer.low, layer.high)
    gap = max(min(high, layer.gap_high) - max(low, layer.gap_low), 0.0)
    return (overlap - gap) / (2 * half_width)


@inline_function
def _project_sigma(c: Covariance, d: float, z: float) -> float:
    """The standard deviation of the position along the vector (d, z)."""
    return math.sqrt(abs(d * d * to_float(c.d.d) + 2 * d * z * to_float(c.d.z) + z * z * to_float(c.z.z)))


@inline_function
def predict_intersection(layer: Record, state: State) -> tuple[SearchRegion, float]:
    """For a state near a layer: where its hits on it can lie, and the probability that it crosses a module."""
    h, c = state.helix, state.covariance
    r = math.sqrt(h.x * h.x + h.y * h.y) + 1e-9
    radial, azimuthal = (h.x * h.cos_phi + h.y * h.sin_phi) / r, (h.x * h.sin_phi - h.y * h.cos_phi) / r
    is_barrel = layer.is_barrel
    normal, slope = where(is_barrel, radial, h.cot_theta), where(is_barrel, h.cot_theta, radial)
    inverse = math.copysign(1 / max(abs(normal), MIN_INCIDENCE), normal)
    arc, center = (layer.position - where(is_barrel, r, h.z)) * inverse, where(is_barrel, h.z, r)
    sigma_across = _project_sigma(c, where(is_barrel, inverse, radial), where(is_barrel, 0.0, -azimuthal * inverse))
    sigma_along = _project_sigma(
        c, where(is_barrel, slope * inverse, 1.0) * azimuthal, where(is_barrel, 1.0, slope * inverse)
    )
    center += slope * arc
    shell_arc = layer.half_thickness * abs(inverse)
    across = (
        GATE_SIGMAS * (sigma_across + layer.sigma_u) + shell_arc * abs(azimuthal) + STRIP_SIGMAS_ACROSS * layer.sigma_v
    )
    along = min(GATE_SIGMAS * sigma_along + shell_arc * abs(slope), MAX_HALF_WIDTH)
    along += min(STRIP_SIGMAS_ALONG * layer.sigma_v, layer.half_v + STRIP_END_MARGIN)
    phi = approximate_atan2(h.y, h.x) + arc * azimuthal / r
    region = SearchRegion(phi, min(across, MAX_HALF_WIDTH) / r, center - along, center + along)
    coverage_width = COVERAGE_SIGMAS * sigma_along + shell_arc * abs(slope) + MIN_COVERAGE_WIDTH
    return region, _compute_coverage(layer, center, coverage_width)
