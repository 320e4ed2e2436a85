"""What the compact networks see of a hit's close neighbors, and the layout of a seed's per-hit features."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.lanes import Lanes, to_float, to_lanes, where
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import compute_edge_proximity
from pairnet.models.cluster_features import CellFeatures
from pairnet.models.feature_scales import PROXIMITY_SCALE
from pairnet.propagation.helix import Helix

# The approximate errors of an overlap hit's position, relative to a track through the other hit.
OVERLAP_SCATTERING_ANGLE = 0.02  # radians, of a slow particle
SIGMA_U_FACTOR, DISC_SIGMA_V_FACTOR = 2, 0.5  # across the track
SIGMA_V_FACTOR, MIN_COT_THETA = 1.4, 0.1  # in z


class NeighborFeatures(NamedTuple):
    proximity: float
    edge: float  # only a hit near its module's edge should have an overlap hit
    overlap: float  # 1 if it has one
    overlap_distance: float
    overlap_across: float  # that hit's pulls, relative to the track
    overlap_z: float


def list_input_names(geometric_names: tuple[str, ...], hit_labels: str) -> list[str]:
    groups = NeighborFeatures._fields, CellFeatures._fields
    return [*geometric_names, *(f"{name}_{label}" for names in groups for label in hit_labels for name in names)]


@inline_function
def get_proximity_feature(hit: Record) -> float:
    return to_float(hit.module_proximity) / PROXIMITY_SCALE


@inline_function
def compute_neighbor_features(
    grid: SpacePointGrid, hit: Lanes, h: Helix, turn_sign: float, is_prompt: bool
) -> NeighborFeatures:
    """`turn_sign` is the sign of the curvature, which mirrors the track. All zero in a prompt pass."""
    if is_prompt:
        zero = to_lanes(0.0)
        return NeighborFeatures(zero, zero, zero, zero, zero, zero)
    other, layer = grid.hits[hit.overlap_hit], grid.geometry.layers[hit.layer]
    dx, dy, dz = other.x - hit.x, other.y - hit.y, other.z - hit.z
    forward, across = dx * h.cos_phi + dy * h.sin_phi, dy * h.cos_phi - dx * h.sin_phi
    across_error = OVERLAP_SCATTERING_ANGLE * abs(forward) + SIGMA_U_FACTOR * layer.sigma_u
    across_error += where(layer.is_barrel, 0.0, DISC_SIGMA_V_FACTOR * layer.sigma_v)
    z_error = OVERLAP_SCATTERING_ANGLE * (abs(forward) + abs(dz))
    z_error += SIGMA_V_FACTOR * layer.sigma_v * where(layer.is_barrel, 1.0, abs(h.cot_theta) + MIN_COT_THETA)
    has_overlap = to_float(other.module != hit.module)  # a hit without one is its own `overlap_hit`
    return NeighborFeatures(
        proximity=get_proximity_feature(hit),
        edge=compute_edge_proximity(grid.geometry, hit),
        overlap=has_overlap,
        overlap_distance=has_overlap * approximate_log(1 + dx * dx + dy * dy + dz * dz),
        overlap_across=has_overlap * signed_log(across * math.copysign(1.0, forward) * turn_sign / across_error),
        overlap_z=has_overlap * signed_log(abs(dz - h.cot_theta * forward) / z_error),
    )
