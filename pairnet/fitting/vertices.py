"""Where the particle of a track that ends inside the detector may have interacted, and so produced others."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, Record, concatenate_records, define_record
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.threads import map_ranges
from pairnet.detector.geometry import Geometry
from pairnet.event_data.hits import HitArray, Measurements
from pairnet.event_data.tracks import TrackArray
from pairnet.fitting.seed_fits import TripletFit, compute_scattering_variance, fit_triplet
from pairnet.propagation.helix import Helix, compute_arc_to_radius, connect_hits, move_on_helix
from pairnet.propagation.material import compute_incidence
from pairnet.propagation.navigation import NO_LAYER, find_next_layer

LAST_MODULE, PASSIVE_MATERIAL, NEXT_LAYER = range(3)  # the surfaces that a vertex may lie on
MAX_TRACK_VERTICES = 3
MIN_RESIDUAL_ERROR = 0.3  # mm
MAX_EXTENT_FRACTION = 0.58  # of the detector's radius and length; beyond it, few particles cross three more layers

VERTEX = define_record(
    **dict.fromkeys(Helix._fields, np.float32),  # of the parent
    surface=np.int32,
    layer=np.int32,  # that it lies on; for passive material, the next one
    parent_hit_count=np.int32,
    parent_quality=np.float32,
    visited_layers=np.int64,  # the bit of the layer that it lies on
)
type VertexArray = Array  # (vertex_count,) VERTEX records


@inline_function
def _find_previous_layer(hits: HitArray, track: Record, position: int) -> int:
    """The position in a track of the last hit on an earlier layer than that at `position`, or -1."""
    previous = position
    while previous >= 0 and hits[track.hits[previous]].layer == hits[track.hits[position]].layer:
        previous -= 1
    return previous


@inline_function
def _store_vertex(vertex: Record, h: Helix, surface: int, layer: int, parent: Record) -> None:
    vertex.x, vertex.y, vertex.z, vertex.cos_phi, vertex.sin_phi, vertex.cot_theta, vertex.qopt = h
    vertex.surface, vertex.layer, vertex.visited_layers = surface, layer, (surface != PASSIVE_MATERIAL) << layer
    vertex.parent_hit_count, vertex.parent_quality = parent.hit_count, parent.quality


@kernel
def _fill_vertices(measurements: Measurements, tracks: TrackArray, vertices: VertexArray) -> int:
    """Returns their count."""
    (hits, geometry), count = measurements, 0
    for track in tracks:
        middle = _find_previous_layer(hits, track, track.hit_count - 1)
        first = _find_previous_layer(hits, track, middle)
        if first < 0:
            continue
        last = hits[track.hits[track.hit_count - 1]]
        fit = fit_triplet(geometry, hits[track.hits[first]], hits[track.hits[middle]], last)
        layer, arc = find_next_layer(geometry, fit.at_c, fit.curvature, 1 << last.layer)
        if layer == NO_LAYER:
            continue
        _store_vertex(vertices[count], fit.at_c, LAST_MODULE, last.layer, track)
        count += 1
        for cylinder in geometry.passive_cylinders:
            partial_arc = compute_arc_to_radius(fit.at_c, fit.curvature, cylinder.radius)
            if partial_arc < arc:
                on_cylinder = move_on_helix(fit.at_c, fit.curvature, partial_arc)
                _store_vertex(vertices[count], on_cylinder, PASSIVE_MATERIAL, layer, track)
                count += 1
                break
        # The particle left no hit there, so it interacted in front of the modules.
        incidence = compute_incidence(move_on_helix(fit.at_c, fit.curvature, arc), geometry.layers[layer].is_barrel)
        arc -= min(geometry.layers[layer].half_thickness / abs(incidence), arc / 2)
        _store_vertex(vertices[count], move_on_helix(fit.at_c, fit.curvature, arc), NEXT_LAYER, layer, track)
        count += 1
    return count


def find_vertices(measurements: Measurements, tracks: TrackArray, threads: int = 1) -> VertexArray:
    """On each surface with material, from a track's last hit up to the next layer. `tracks` run from the inside out."""

    def list_range(start: int, stop: int) -> VertexArray:
        output = np.zeros(MAX_TRACK_VERTICES * (stop - start), VERTEX)
        return output[: _fill_vertices(measurements, tracks[start:stop], output)]

    vertices, layers = concatenate_records(map_ranges(list_range, len(tracks), threads)), measurements.geometry.layers
    r, z = np.where(layers["is_barrel"], [layers["position"], layers["high"]], [layers["high"], layers["position"]])
    is_inside = np.hypot(vertices["x"], vertices["y"]) < MAX_EXTENT_FRACTION * r.max()
    return vertices.take(np.flatnonzero(is_inside & (np.abs(vertices["z"]) < MAX_EXTENT_FRACTION * np.abs(z).max())))


class VertexResidual(NamedTuple):
    """Of a triplet's helix, extrapolated back to a vertex. Lengths are in mm."""

    at_vertex: Helix  # its `qopt` is the curvature
    arc: float  # to the first hit
    across: float  # to the left of the vertex
    dz: float
    across_error: float
    z_error: float


@inline_function
def compute_vertex_residual(geometry: Geometry, vertex: Record, a: Record, fit: TripletFit) -> VertexResidual:
    """`a` is the triplet's first hit."""
    at_vertex, direct, arc = connect_hits(vertex, a, fit.curvature, 1.0)
    h, slope2 = fit.at_a, 1 + fit.at_a.cot_theta**2
    angle2 = compute_scattering_variance(geometry, a, h) * slope2
    # Scattering at the second hit changes the triplet's curvature.
    lever_arm2 = 1 + ((arc + fit.first_arc) / (fit.first_arc + fit.second_arc)) ** 2
    hit_variance = (a.sigma_v * (1 + arc / fit.first_arc)) ** 2 + MIN_RESIDUAL_ERROR**2
    return VertexResidual(
        at_vertex,
        arc,
        across=arc * (h.cos_phi * direct.sin_phi - h.sin_phi * direct.cos_phi),
        dz=arc * (direct.cot_theta - h.cot_theta),
        across_error=math.sqrt(arc * arc * angle2 * lever_arm2 + hit_variance),
        z_error=math.sqrt(arc * arc * angle2 * slope2 + hit_variance),
    )
