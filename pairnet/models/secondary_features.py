"""What the seed network of a secondary pass sees of three hits and the vertex that they were found from."""

import math
from typing import Any, NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FeatureTable
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_float
from pairnet.backend.record_lanes import select_lanes
from pairnet.detector.geometry import Geometry
from pairnet.event_data.grid import SpacePointGrid
from pairnet.fitting.seed_fits import fit_triplet
from pairnet.fitting.vertices import NEXT_LAYER, PASSIVE_MATERIAL, VertexArray, VertexResidual, compute_vertex_residual
from pairnet.models.compact_mlp import PackedNetwork, compute_logits, store_rows
from pairnet.models.feature_scales import QOPT_FLOOR, Z_SCALE
from pairnet.models.triplet_features import TRIPLET_INPUTS, compute_triplet_features
from pairnet.propagation.helix import Helix, compute_radial_cosine
from pairnet.propagation.navigation import NO_LAYER, find_layer_within

MAX_ARC_RATIO = 0.85  # of the arc to a crossed layer, over that to the first hit


class VertexFeatures(NamedTuple):
    """Of a vertex, and of a particle's helix from it."""

    passive: float  # 1 if the vertex lies in passive material
    next_layer: float  # 1 if it lies in front of the layer after the parent's last hit
    vertex_barrel: float
    vertex_sensor: float
    log_vertex_r: float
    vertex_z: float
    parent_log_qopt: float
    parent_cot: float
    parent_quality: float
    parent_log_hits: float
    opening_cos: float  # of the angle to the parent
    vertex_outward: float
    log_vertex_arc: float  # to the first hit


class PointingFeatures(NamedTuple):
    """Of a triplet's helix, extrapolated back to the vertex."""

    log_vertex_error: float
    vertex_pull_across: float  # in x-y
    vertex_pull_z: float
    parent_pull: float  # from the parent's line, wherever the vertex lies on it
    parent_shift: float  # and where that is, in mm from the vertex
    first_hole: float  # 1 if it crosses a layer before its first hit
    holes: float  # between its hits


SECONDARY_INPUTS = [*TRIPLET_INPUTS, *VertexFeatures._fields, *PointingFeatures._fields]


@inline_function
def _compute_vertex_features(geometry: Geometry, vertex: Lanes, h: Helix, arc: float) -> VertexFeatures:
    """`h` is at the vertex."""
    layer = geometry.layers[vertex.layer]
    dot_product = h.cos_phi * vertex.cos_phi + h.sin_phi * vertex.sin_phi + h.cot_theta * vertex.cot_theta
    return VertexFeatures(
        passive=to_float(vertex.surface == PASSIVE_MATERIAL),
        next_layer=to_float(vertex.surface == NEXT_LAYER),
        vertex_barrel=to_float(layer.is_barrel),
        vertex_sensor=to_float(layer.sensor_type),
        log_vertex_r=approximate_log(vertex.x**2 + vertex.y**2),
        vertex_z=signed_log(abs(vertex.z) / Z_SCALE),
        parent_log_qopt=approximate_log(abs(vertex.qopt) + QOPT_FLOOR),
        parent_cot=signed_log(abs(vertex.cot_theta)),
        parent_quality=vertex.parent_quality,
        parent_log_hits=approximate_log(vertex.parent_hit_count),
        opening_cos=dot_product / math.sqrt((1 + vertex.cot_theta**2) * (1 + h.cot_theta**2)),
        vertex_outward=compute_radial_cosine(h),
        log_vertex_arc=approximate_log(arc),
    )


@inline_function
def _compute_pointing_features(
    geometry: Geometry, vertex: Lanes, residual: VertexResidual, hole_count: Lanes
) -> PointingFeatures:
    h, arc, across, dz, across_error, z_error = residual
    # The change of each pull, if the vertex moves by 1 mm along the parent.
    step, cos = 1 / math.sqrt(1 + vertex.cot_theta**2), h.cos_phi * vertex.cos_phi + h.sin_phi * vertex.sin_phi
    across_rate = (h.cos_phi * vertex.sin_phi - h.sin_phi * vertex.cos_phi) * step / across_error
    z_rate = (vertex.cot_theta - h.cot_theta * cos) * step / z_error
    inverse_rate = 1 / math.sqrt(across_rate**2 + z_rate**2 + 1e-6)
    across_pull, z_pull = across / across_error, dz / z_error
    crossed_layer, _ = find_layer_within(geometry, h, h.qopt, vertex.visited_layers, MAX_ARC_RATIO * arc)
    return PointingFeatures(
        log_vertex_error=approximate_log(across_error),
        vertex_pull_across=signed_log(across_pull * math.copysign(1.0, h.qopt)),
        vertex_pull_z=signed_log(abs(z_pull)),
        parent_pull=signed_log(abs(across_pull * z_rate - z_pull * across_rate) * inverse_rate),
        parent_shift=signed_log((across_pull * across_rate + z_pull * z_rate) * inverse_rate**2),
        first_hole=to_float(crossed_layer != NO_LAYER),
        holes=to_float(hole_count),
    )


@inline_function
def _compute_features(grid: SpacePointGrid, vertices: VertexArray, seed: Lanes) -> tuple[Any, ...]:
    """Of SECONDARY_SEED records: a nested tuple, in the order of SECONDARY_INPUTS."""
    geometry, vertex, a = grid.geometry, vertices[seed.vertex], grid.hits[seed.inner]
    fit = fit_triplet(geometry, a, grid.hits[seed.middle], grid.hits[seed.outer])
    residual = compute_vertex_residual(geometry, vertex, a, fit)
    return (
        compute_triplet_features(grid, seed, False),
        _compute_vertex_features(geometry, vertex, residual.at_vertex, residual.arc),
        _compute_pointing_features(geometry, vertex, residual, seed.hole_count),
    )


@compiled_function
def score_secondary_seeds(grid: SpacePointGrid, vertices: VertexArray, network: PackedNetwork, seeds: Array) -> None:
    """Set the `logit` of each."""
    for start in range(0, len(seeds), LANE_COUNT):
        batch = select_lanes(seeds, start)
        batch.logit = compute_logits(network, _compute_features(grid, vertices, batch))


@kernel
def _fill_table(grid: SpacePointGrid, vertices: VertexArray, seeds: Array, table: FeatureTable) -> None:
    for start in range(0, len(seeds), LANE_COUNT):
        store_rows(table[start:], _compute_features(grid, vertices, select_lanes(seeds, start)))


def build_secondary_table(grid: SpacePointGrid, vertices: VertexArray, seeds: Array) -> FeatureTable:
    """A row of SECONDARY_INPUTS for each SECONDARY_SEED record."""
    table = np.empty((len(seeds), len(SECONDARY_INPUTS)), np.float32)
    _fill_table(grid, vertices, seeds, table)
    return table
