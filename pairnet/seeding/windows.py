"""Doublet candidates: the pairs of hits inside the search windows of the layer connections."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import approximate_asin
from pairnet.backend.intrinsics import append_lane_indices
from pairnet.backend.lanes import LANE_COUNT, Lanes, is_any, where
from pairnet.backend.record_lanes import gather_lanes, select_lanes
from pairnet.detector.geometry import Geometry
from pairnet.event_data.clusters import compute_cot_theta_range
from pairnet.event_data.grid import SpacePointGrid, count_hits_by_layer, list_layer_hits
from pairnet.event_data.grid_search import (
    LAYER_MARGIN,
    WINDOW,
    WindowHits,
    append_window_hits,
    create_window_hits,
    store_window,
)
from pairnet.event_data.hits import get_layer_coordinate
from pairnet.fitting.seed_fits import fit_doublet
from pairnet.models.layer_connections import ConnectionArray
from pairnet.propagation.helix import convert_chord_to_arc
from pairnet.propagation.navigation import SearchRegion
from pairnet.propagation.stepper import UNIT_CURVATURE
from pairnet.seeding.selection import BATCH_SIZE

BEAM_SIGMAS = 3.5  # the default half length of the beam spot in a prompt window
MAX_HALF_ANGLE = 2.0  # radians; the series for a chord holds below it
MIN_FLIGHT_Z = 1e-3  # mm

DOUBLET = define_record(inner=np.int32, outer=np.int32, logit=np.float32, dip=np.float32)  # dip = atan(cot(theta))
type DoubletArray = Array  # (n,) DOUBLET records, with hit indices in a grid; each inner hit's are contiguous


DOUBLET_WINDOW = define_record(window=WINDOW, inner=np.int32, connection=np.int32)
WINDOW_BATCH_SIZE = 256  # it exceeds the connections of one layer


class WindowBuffers(NamedTuple):
    """Of one thread."""

    windows: Array  # (WINDOW_BATCH_SIZE,) DOUBLET_WINDOW records; each inner hit's are contiguous
    found: WindowHits
    passing: IndexArray  # among those
    candidates: DoubletArray


def create_window_buffers(capacity: int) -> WindowBuffers:
    """For that many candidates."""
    capacity += LANE_COUNT
    return WindowBuffers(
        np.empty(WINDOW_BATCH_SIZE, DOUBLET_WINDOW),
        create_window_hits(capacity),
        np.empty(capacity, np.int32),
        np.empty(capacity, DOUBLET),
    )


class WindowCuts(NamedTuple):
    is_prompt: bool
    max_curvature: float  # of a prompt doublet, 1/mm
    beam_sigmas: float = BEAM_SIGMAS
    use_value_sum: bool = False  # of a pixel cluster, to bound the polar angle
    cluster_slack: float = math.inf  # on a displaced doublet's upper bound of |cot(theta)|, and squared on the lower


def compute_max_curvature(geometry: Geometry, min_pt: float) -> float:
    """In 1/mm, of a track of `min_pt` GeV in the central field."""
    return float(UNIT_CURVATURE * abs(geometry.field["coefficients"][0, 0, 0]) / min_pt)


def list_inner_hits(grid: SpacePointGrid, connections: ConnectionArray) -> tuple[IndexArray, int]:
    """The hits from which a connection leads to other hits, and an upper bound on the candidates of one of them."""
    hit_counts = count_hits_by_layer(grid)
    reachable_counts = np.bincount(connections["inner"], hit_counts[connections["outer"]], len(hit_counts))
    return list_layer_hits(grid, np.flatnonzero(reachable_counts)), int(reachable_counts.max())


def shrink_displaced_windows(grid: SpacePointGrid, connections: ConnectionArray, max_hits: float) -> ConnectionArray:
    """A copy whose ellipses hold at most `max_hits` of the grid's hits, if those are spread evenly over their layer."""
    outer, shrunk = grid.geometry.layers[connections["outer"]], connections.copy()
    area_fractions = connections["half_along"] * connections["half_phi"] / (2 * (outer["high"] - outer["low"]))
    expected_hits = area_fractions * count_hits_by_layer(grid)[connections["outer"]]
    for half_axis in ("half_along", "half_phi"):
        shrunk[half_axis] /= np.sqrt(np.maximum(expected_hits / max_hits, 1))
    return shrunk


@inline_function
def _compute_half_phi(curvature: float, inner_radius: float, outer_radius: float) -> float:
    return abs(approximate_asin(0.5 * curvature * outer_radius) - approximate_asin(0.5 * curvature * inner_radius))


@inline_function
def _predict_barrel_region(
    a: Lanes, layer: Lanes, curvature: float, z0_range: tuple[float, float], cot_theta_range: tuple[float, float]
) -> SearchRegion:
    (z0_low, z0_high), (min_cot_theta, max_cot_theta) = z0_range, cot_theta_range
    radius = layer.position + layer.half_thickness
    curvature = min(curvature, 2 / radius)
    # The shortest and the longest arc from `a` to the layer, over the arc from the beam line to `a`.
    shortest = (layer.position - layer.half_thickness) / a.r - 1
    longest = convert_chord_to_arc(curvature, radius) / convert_chord_to_arc(curvature, a.r) - 1
    min_dz, max_dz = min_cot_theta * shortest * a.r, max_cot_theta * longest * a.r
    low = max(min((a.z - z0_high) * shortest, (a.z - z0_high) * longest), -max_dz)
    high = min(max((a.z - z0_low) * shortest, (a.z - z0_low) * longest), max_dz)
    low = where(low > -min_dz, max(low, min_dz), low)
    high = where(high < min_dz, min(high, -min_dz), high)
    return SearchRegion(a.phi, _compute_half_phi(curvature, a.r, radius), a.z + low, a.z + high)


@inline_function
def _predict_disc_region(a: Lanes, layer: Lanes, curvature: float, z0_range: tuple[float, float]) -> SearchRegion:
    side, gap = math.copysign(1.0, layer.position - a.z), abs(layer.position - a.z)
    from_low, from_high = side * (a.z - z0_range[0]), side * (a.z - z0_range[1])
    max_flight_z, min_flight_z = max(from_low, from_high), max(min(from_low, from_high), MIN_FLIGHT_Z)
    high = min(a.r * (1 + (gap + layer.half_thickness) / min_flight_z), layer.high + LAYER_MARGIN)
    stretch = 1 + (gap - layer.half_thickness) / max_flight_z
    arc = convert_chord_to_arc(curvature, a.r) * stretch
    half_angle = min(0.5 * curvature * arc, MAX_HALF_ANGLE)
    low = where(max_flight_z > 0, min(arc * (1 - half_angle**2 / 6), a.r * stretch), math.inf)
    return SearchRegion(a.phi, _compute_half_phi(curvature, a.r, high), low, high)


@inline_function
def _predict_prompt_region(grid: SpacePointGrid, a: Lanes, connection: Lanes, cuts: WindowCuts) -> SearchRegion:
    """Where helices from the beam spot through hit `a` intersect the outer layer."""
    layer, curvature = grid.geometry.layers[connection.outer], min(connection.curvature, cuts.max_curvature)
    half_length = cuts.beam_sigmas * grid.beam_spot.sigma_z + connection.z0
    z0_range = grid.beam_spot.z - half_length, grid.beam_spot.z + half_length
    on_disc = _predict_disc_region(a, layer, curvature, z0_range)
    if not is_any(layer.is_barrel):
        return on_disc
    cot_theta_range = compute_cot_theta_range(grid.geometry, a, cuts.use_value_sum)
    return where(layer.is_barrel, _predict_barrel_region(a, layer, curvature, z0_range, cot_theta_range), on_disc)


@inline_function
def _predict_displaced_region(grid: SpacePointGrid, a: Lanes, connection: Lanes) -> SearchRegion:
    coordinate = get_layer_coordinate(grid.geometry, a)
    center = connection.offset + connection.slope * coordinate
    half_axis = where((connection.low <= coordinate) & (coordinate <= connection.high), connection.half_along, -1.0)
    return SearchRegion(a.phi, connection.half_phi, center - half_axis, center + half_axis)


@compiled_function
def build_windows(
    grid: SpacePointGrid, inner_hits: IndexArray, connections: ConnectionArray, cuts: WindowCuts, windows: Array
) -> tuple[int, int]:
    """Fill `windows` for as many of the ascending `inner_hits` as fit. Returns the counts of both."""
    count = hit_count = first = end = 0
    for inner in inner_hits:
        layer = grid.hits[inner].layer
        while first < len(connections) and connections[first].inner < layer:
            first += 1
        while end < len(connections) and connections[end].inner <= layer:
            end += 1
        if count + end - first > len(windows):
            break
        for index in range(first, end):
            windows[count].inner, windows[count].connection, count = inner, index, count + 1
        hit_count += 1
    for start in range(0, count, LANE_COUNT):
        batch = select_lanes(windows[:count], start)
        a, connection = grid.hits[batch.inner], connections[batch.connection]
        if cuts.is_prompt:
            region = _predict_prompt_region(grid, a, connection, cuts)
        else:
            region = _predict_displaced_region(grid, a, connection)
        store_window(batch.window, grid.geometry, connection.outer, region)
    return count, hit_count


@inline_function
def _fits_connection(grid: SpacePointGrid, a: Lanes, b: Lanes, connection: Lanes, cuts: WindowCuts) -> Lanes:
    """Whether the helix through two hits fits their connection and their clusters."""
    beam_spot, slack = grid.beam_spot, 1.0 if cuts.is_prompt else cuts.cluster_slack
    has_lengths = (a.cell_count + b.cell_count > 0) & (min(a.layer, b.layer) < grid.geometry.barrel_count)
    uses_clusters = slack < math.inf and is_any(has_lengths)
    passes = a.r >= 0  # true in every lane
    if not (cuts.is_prompt or uses_clusters):
        return passes
    fit = fit_doublet(a, b, cuts.is_prompt)
    if cuts.is_prompt:
        passes = abs(fit.curvature) <= min(connection.curvature, cuts.max_curvature)
        passes &= abs(fit.z0 - beam_spot.z) <= cuts.beam_sigmas * beam_spot.sigma_z + connection.z0
    if uses_clusters:
        a_low, a_high = compute_cot_theta_range(grid.geometry, a, cuts.use_value_sum)
        b_low, b_high = compute_cot_theta_range(grid.geometry, b, cuts.use_value_sum)
        cot_theta = abs(fit.at_a.cot_theta)
        passes &= (max(a_low, b_low) <= cot_theta * slack**2) & (cot_theta <= min(a_high, b_high) * slack)
    return passes


@compiled_function
def list_candidates(
    grid: SpacePointGrid, connections: ConnectionArray, cuts: WindowCuts, buffers: WindowBuffers, first: int, end: int
) -> tuple[int, int]:
    """Fill `buffers.candidates` from buffers.windows[first:end], for whole inner hits until they are about BATCH_SIZE.

    Returns their count and the next window.
    """
    windows, found, count, passing_count = buffers.windows, buffers.found, 0, 0
    while first < end and (count < BATCH_SIZE or windows[first].inner == windows[first - 1].inner):
        window = windows[np.uint64(first)].window
        count, first = (
            append_window_hits(grid, window, not cuts.is_prompt, len(grid.hits), first, found, count),
            first + 1,
        )
    for start in range(0, count, LANE_COUNT):
        batch, b = (
            gather_lanes(windows, found.owners[:count], start),
            gather_lanes(grid.hits, found.hits[:count], start),
        )
        passes = _fits_connection(grid, grid.hits[batch.inner], b, connections[batch.connection], cuts)
        passing_count = append_lane_indices(buffers.passing, passing_count, passes, start, count)
    for n in range(np.uint64(passing_count)):
        i, candidate = np.uint64(buffers.passing[n]), buffers.candidates[n]
        candidate.inner, candidate.outer = windows[np.uint64(found.owners[i])].inner, found.hits[i]
    return passing_count, first
