"""Seeds of secondary particles: three hits on a helix from a vertex at the end of a found track.

A nuclear interaction emits slow particles in all directions, most of them outside the layer connections' windows. Its
vertex is a fourth point, which lets a search in every direction tell them from noise.
"""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, concatenate_records, define_record
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.fast_math import approximate_atan2
from pairnet.backend.intrinsics import append_lane_indices
from pairnet.backend.lanes import LANE_COUNT, Lanes, is_any, to_lanes
from pairnet.backend.record_lanes import gather_lanes, select_lanes
from pairnet.backend.threads import map_parallel, split_tasks
from pairnet.detector.field import get_central_field
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.grid_search import WindowHits, create_window_hits
from pairnet.fitting.seed_fits import compute_scattering_variance, fit_triplet
from pairnet.fitting.vertices import VertexArray, compute_vertex_residual
from pairnet.models.cluster_features import compute_cluster_llr
from pairnet.models.compact_mlp import PackedNetwork
from pairnet.models.secondary_features import score_secondary_seeds
from pairnet.propagation.helix import Helix, compute_circle_curvature, connect_hits
from pairnet.propagation.stepper import UNIT_CURVATURE
from pairnet.seeding.nearby_hits import LayerWindowArray, create_layer_windows, list_nearby_hits
from pairnet.seeding.trial_helices import (
    TRIAL_HELIX,
    Tolerances,
    TrialHelixArray,
    load_helix,
    search_next_layer,
    skip_layer,
    store_trial,
)
from pairnet.seeding.triplets import SEED_FIELDS

# Each first hit starts a trial helix of either charge. These are fractions of the largest curvature.
TRIAL_CURVATURE, TRIAL_CURVATURE_TOLERANCE = 0.62, 0.33
CURVATURE_CHANGE = 0.06  # relative, that energy loss and the field's shape cause between two layers
VERTEX_SIGMA, VERTEX_TOLERANCE = 1.5, 3.0  # mm; a layer's support lies a few mm from its modules
SCATTERING_SIGMAS, HIT_SIGMAS = 3.0, 2.0  # in the tolerances
MIN_CLUSTER_LLR = -2.5
MAX_FIRST_ANGLE = 2.0  # radians, that a helix turns between the vertex and its first hit
MAX_CHI2 = 20.0  # of a seed and its vertex, with three degrees of freedom
MAX_HOLES = 1  # between a seed's hits
MIN_TASK_VERTICES = 8
CAPACITY = 8192  # of each buffer; it bounds the work for each vertex

SECONDARY_SEED = define_record(**SEED_FIELDS, vertex=np.int32, hole_count=np.int32)
type SecondarySeedArray = Array  # (n,) SECONDARY_SEED records


class SecondarySearch(NamedTuple):
    seed_network: PackedNetwork
    cluster_network: PackedNetwork
    window_hits: float  # on each layer, that may be the first of a vertex's particles
    max_curvature: float  # 1/mm
    min_logit: float


class SecondaryBuffers(NamedTuple):
    """Of one thread."""

    layer_windows: LayerWindowArray
    found: WindowHits
    passing: IndexArray  # among those
    single: TrialHelixArray  # from the vertex through one hit
    double: TrialHelixArray  # and through two
    seeds: SecondarySeedArray


@inline_function
def _compute_max_scattering(grid: SpacePointGrid, hit: Lanes, h: Helix) -> float:
    """In phi, at a hit of a helix whose `qopt` is its curvature."""
    qopt = h.qopt / (UNIT_CURVATURE * get_central_field(grid.geometry.field[0]))
    h = Helix(h.x, h.y, h.z, h.cos_phi, h.sin_phi, h.cot_theta, qopt)
    return SCATTERING_SIGMAS * math.sqrt(compute_scattering_variance(grid.geometry, hit, h) * (1 + h.cot_theta**2))


@inline_function
def _fits_cluster(grid: SpacePointGrid, search: SecondarySearch, hit: Lanes, h: Helix, passes: Lanes) -> Lanes:
    if not is_any(passes):
        return passes
    return passes & (compute_cluster_llr(grid.geometry, search.cluster_network, hit, h) > MIN_CLUSTER_LLR)


@compiled_function
def _add_first_hits(grid: SpacePointGrid, vertex: Lanes, search: SecondarySearch, buffers: SecondaryBuffers) -> int:
    """Fill `buffers.single`, and return the count."""
    hit_count, count = min(list_nearby_hits(grid, vertex, buffers.layer_windows, buffers.found), CAPACITY // 2), 0
    hits = buffers.found.hits[:hit_count]
    for sign in (-1.0, 1.0):
        curvature, passing_count = to_lanes(sign * TRIAL_CURVATURE * search.max_curvature), 0
        for start in range(0, hit_count, LANE_COUNT):
            a = gather_lanes(grid.hits, hits, start)
            _, h, arc = connect_hits(vertex, a, curvature, 1.0)
            passes = _fits_cluster(grid, search, a, h, abs(curvature) * arc < MAX_FIRST_ANGLE)
            passing_count = append_lane_indices(buffers.passing, passing_count, passes, start, hit_count)
        trials, count = buffers.single[count : count + passing_count], count + passing_count
        for n in range(len(trials)):
            trials[n].first_hit = hit = hits[buffers.passing[n]]
            trials[n].hole_count, trials[n].visited_layers = 0, 1 << grid.hits[hit].layer
        for start in range(0, len(trials), LANE_COUNT):
            trial = select_lanes(trials, start)
            a = grid.hits[trial.first_hit]
            _, h, arc = connect_hits(vertex, a, curvature, 1.0)
            phi = VERTEX_TOLERANCE / arc
            cot = (phi + _compute_max_scattering(grid, a, h)) * math.sqrt(1 + h.cot_theta**2)
            store_trial(trial, h, Tolerances(TRIAL_CURVATURE_TOLERANCE * search.max_curvature, arc, phi, cot))
    return count


@inline_function
def _fit_second_hit(vertex: Lanes, a: Lanes, b: Lanes) -> tuple[Helix, Helix, float, float]:
    """The circle through a vertex and two hits: at each hit, and the arc to it."""
    curvature = compute_circle_curvature(a.x - vertex.x, a.y - vertex.y, b.x - a.x, b.y - a.y)
    _, at_a, first_arc = connect_hits(vertex, a, curvature, 1.0)
    _, at_b, second_arc = connect_hits(a, b, curvature, 1.0)
    return at_a, at_b, first_arc, second_arc


@compiled_function
def _add_second_hits(
    grid: SpacePointGrid,
    vertex: Lanes,
    search: SecondarySearch,
    buffers: SecondaryBuffers,
    single_count: int,
    count: int,
) -> int:
    """Extend `buffers.single` by a layer, into `buffers.double` after its first `count`. Returns the new count."""
    hit_count, passing_count = search_next_layer(grid, buffers.single[:single_count], buffers.found), 0
    hits, owners = buffers.found.hits[:hit_count], buffers.found.owners[:hit_count]
    for start in range(0, hit_count, LANE_COUNT):
        trial, b = gather_lanes(buffers.single, owners, start), gather_lanes(grid.hits, hits, start)
        a = grid.hits[trial.first_hit]
        at_a, at_b, first_arc, second_arc = _fit_second_hit(vertex, a, b)
        max_kink = _compute_max_scattering(grid, a, at_a) + VERTEX_TOLERANCE / first_arc
        max_kink += HIT_SIGMAS * (a.sigma_v / first_arc + (a.sigma_v + b.sigma_v) / second_arc)
        passes = abs(at_b.cot_theta - at_a.cot_theta) < max_kink * math.sqrt(1 + at_a.cot_theta**2)
        passes &= (abs(at_a.qopt) < search.max_curvature) & (at_a.qopt * load_helix(trial).qopt > 0)
        passes = _fits_cluster(grid, search, b, at_b, passes)
        passing_count = append_lane_indices(buffers.passing, passing_count, passes, start, hit_count)
    trials = buffers.double[count : count + passing_count]
    for n in range(len(trials)):
        double, single = trials[n], buffers.single[owners[buffers.passing[n]]]
        double.first_hit, double.last_hit = single.first_hit, hits[buffers.passing[n]]
        double.hole_count, double.visited_layers = single.hole_count, single.visited_layers
    for start in range(0, len(trials), LANE_COUNT):
        trial = select_lanes(trials, start)
        a, b = grid.hits[trial.first_hit], grid.hits[trial.last_hit]
        _, h, first_arc, second_arc = _fit_second_hit(vertex, a, b)
        phi = _compute_max_scattering(grid, b, h)
        curvature = (phi + VERTEX_TOLERANCE / first_arc) / (first_arc + second_arc) + CURVATURE_CHANGE * abs(h.qopt)
        cot = (phi + HIT_SIGMAS * (a.sigma_v + b.sigma_v) / second_arc) * math.sqrt(1 + h.cot_theta**2)
        store_trial(trial, h, Tolerances(curvature, second_arc, phi, cot))
    return count + len(trials)


@compiled_function
def _add_third_hits(
    grid: SpacePointGrid, vertex: Lanes, buffers: SecondaryBuffers, double_count: int, count: int
) -> int:
    """Extend `buffers.double` by a layer, into `buffers.seeds` after its first `count`. Returns the new count."""
    hit_count, passing_count = search_next_layer(grid, buffers.double[:double_count], buffers.found), 0
    hits, owners = buffers.found.hits[:hit_count], buffers.found.owners[:hit_count]
    for start in range(0, hit_count, LANE_COUNT):
        trial, c = gather_lanes(buffers.double, owners, start), gather_lanes(grid.hits, hits, start)
        a = grid.hits[trial.first_hit]
        fit = fit_triplet(grid.geometry, a, grid.hits[trial.last_hit], c)
        residual = compute_vertex_residual(grid.geometry, vertex, a, fit)
        chi2 = fit.kink_pull**2 + residual.across**2 / (residual.across_error**2 + VERTEX_SIGMA**2)
        chi2 += residual.dz**2 / (residual.z_error**2 + VERTEX_SIGMA**2)
        passing_count = append_lane_indices(buffers.passing, passing_count, chi2 < MAX_CHI2, start, hit_count)
    seeds = buffers.seeds[count : count + passing_count]
    for n in range(len(seeds)):
        seed, double = seeds[n], buffers.double[owners[buffers.passing[n]]]
        seed.inner, seed.middle, seed.outer = double.first_hit, double.last_hit, hits[buffers.passing[n]]
        seed.first_logit, seed.second_logit, seed.hole_count = 0, 0, double.hole_count
        seed.dip = approximate_atan2(load_helix(double).cot_theta, 1.0)
    return count + len(seeds)


@kernel
def _search_secondaries(
    grid: SpacePointGrid,
    vertices: VertexArray,
    start: int,
    search: SecondarySearch,
    buffers: SecondaryBuffers,
    output: SecondarySeedArray,
) -> tuple[int, int]:
    """Fill `output` from vertices[start:], while it surely has capacity. Returns the count and the next vertex."""
    count = 0
    while start < len(vertices) and count + CAPACITY <= len(output):
        vertex = select_lanes(vertices[: start + 1], start)  # in every lane
        single_count, double_count, seed_count = _add_first_hits(grid, vertex, search, buffers), 0, 0
        while single_count:
            double_count = _add_second_hits(grid, vertex, search, buffers, single_count, double_count)
            single_count = skip_layer(buffers.single[:single_count], MAX_HOLES)
        while double_count:
            seed_count = _add_third_hits(grid, vertex, buffers, double_count, seed_count)
            double_count = skip_layer(buffers.double[:double_count], MAX_HOLES)
        for seed in buffers.seeds[:seed_count]:
            seed.vertex = start
        score_secondary_seeds(grid, vertices, search.seed_network, buffers.seeds[:seed_count])
        for seed in buffers.seeds[:seed_count]:
            output[count] = seed
            count += seed.logit > search.min_logit
        start += 1
    return count, start


def find_secondary_seeds(
    grid: SpacePointGrid, vertices: VertexArray, search: SecondarySearch, threads: int
) -> SecondarySeedArray:
    layer_windows = create_layer_windows(grid, search.window_hits)

    def search_part(part: slice) -> SecondarySeedArray:
        buffers = SecondaryBuffers(
            layer_windows=layer_windows.copy(),
            found=create_window_hits(CAPACITY),
            passing=np.empty(CAPACITY, np.int32),
            single=np.empty(CAPACITY, TRIAL_HELIX),
            double=np.empty(CAPACITY, TRIAL_HELIX),
            seeds=np.empty(CAPACITY, SECONDARY_SEED),
        )
        start, parts = part.start, [np.empty(0, SECONDARY_SEED)]
        while start < part.stop:
            output = np.empty(2 * CAPACITY, SECONDARY_SEED)
            count, start = _search_secondaries(grid, vertices[: part.stop], start, search, buffers, output)
            parts.append(output[:count])
        return concatenate_records(parts)

    parts = split_tasks(len(vertices), threads, MIN_TASK_VERTICES)
    return concatenate_records(map_parallel(search_part, parts, threads))
