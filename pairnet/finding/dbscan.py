"""Helix unrolling with DBSCAN, which needs no model.

A helix from (0, 0, -d) turns by -k for each mm of z, so with z' = z + d all its hits share the features
t = phi + k z' and f = 2 sin(k z') / r. Clusters in those features are tracks.
"""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FloatArray, IndexArray, Record, concatenate_records, define_record
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.fast_math import compute_sinc_versine
from pairnet.backend.threads import map_parallel
from pairnet.event_data.hits import HitArray
from pairnet.event_data.tracks import MAX_TRACK_HITS, TRACK, TrackArray

SCAN_TASK_COUNT = 8  # it determines the order of the candidates, so it must not depend on the threads
T_SCALE = math.sqrt(2)  # standardizes t, since cos(t) and sin(t) each have a variance of 1/2
T_PERIOD = 2 * math.pi * T_SCALE
MAX_TURNING_ANGLE = 1.3  # of |k z'|, radians
ROW_OFFSET = 2**20  # keeps the rows of the hash grid positive
HASH_MULTIPLIER = 40_507  # a prime

SPACE_POINT = define_record(**dict.fromkeys(["phi", "z", "inverse_r"], np.float32), module=np.int32, index=np.int32)
POINT = define_record(
    t=np.float32,
    f=np.float32,
    next_in_bucket=np.int32,
    parent=np.int32,  # in the union-find tree of its cluster
    size=np.int32,  # of the cluster, at its root; 0 for a hit that the helix cannot reach
    next_in_cluster=np.int32,  # a circular list
)
type SpacePointArray = Array  # (n,) SPACE_POINT records: mm, 1/mm and radians
type PointArray = Array  # (n,) POINT records, one for each space point


class HashGrid(NamedTuple):
    """Its cells are at least two search radii wide, so that a neighborhood spans two by two."""

    points: PointArray
    bucket_heads: IndexArray  # its length is a power of two


class ClusterCuts(NamedTuple):
    min_size: int
    eps: float  # in standardized features
    extension_radius: float  # likewise


def build_space_points(hits: HitArray) -> SpacePointArray:
    space_points = np.zeros(len(hits), SPACE_POINT)
    space_points["inverse_r"] = 1 / hits["r"]
    for name in ("phi", "z", "module", "index"):
        space_points[name] = hits[name]
    return space_points


def create_hash_grid(point_count: int) -> HashGrid:
    return HashGrid(np.empty(point_count, POINT), np.empty(1 << point_count.bit_length(), np.int32))


@inline_function
def _get_bucket(grid: HashGrid, column: int, row: int) -> int:
    return (column * HASH_MULTIPLIER + row) & (len(grid.bucket_heads) - 1)


@inline_function
def _count_columns(radius: float) -> int:
    return int(math.pi * T_SCALE / radius)


@inline_function
def _get_nearby_cells(grid: HashGrid, i: int, radius: float) -> tuple[tuple[int, int], tuple[int, int]]:
    """The two columns and the two rows that cover the neighborhood of point i."""
    column_count = _count_columns(radius)
    column = int(grid.points[i].t * column_count / T_PERIOD + column_count - 0.5)
    column = column - column_count if column >= column_count else column
    row = int(grid.points[i].f / (2 * radius) + ROW_OFFSET - 0.5)
    return (column, 0 if column + 1 == column_count else column + 1), (row, row + 1)


@inline_function
def _find_root(points: PointArray, i: int) -> int:
    while points[i].parent != i:
        points[i].parent = points[points[i].parent].parent
        i = points[i].parent
    return i


@inline_function
def _compute_distance2(points: PointArray, i: int, j: int) -> float:
    dt = abs(points[i].t - points[j].t)
    return min(dt, T_PERIOD - dt) ** 2 + (points[i].f - points[j].f) ** 2


@compiled_function
def unroll_helices(space_points: SpacePointArray, k: float, d: float, points: PointArray) -> None:
    """Set `points` to the standardized features for `k` in 1/mm and `d` in mm, each as a cluster of its own."""
    total = total2 = count = 0.0
    for i in range(len(space_points)):
        angle, point = k * (space_points[i].z + d), points[i]
        t = space_points[i].phi + angle + math.pi
        point.t = T_SCALE * (t + 2 * math.pi * (int(t < 0) - int(t >= 2 * math.pi)))
        point.size, point.parent, point.next_in_cluster = abs(angle) < MAX_TURNING_ANGLE, i, i
        point.f = 2 * angle * compute_sinc_versine(angle)[0] * space_points[i].inverse_r if point.size else 0.0
        total, total2, count = total + point.f, total2 + point.f**2, count + point.size
    scale = 1 / math.sqrt(max(total2 / max(count, 1) - (total / max(count, 1)) ** 2, 1e-30))
    for i in range(len(space_points)):
        points[i].f *= scale


@compiled_function
def cluster_points(grid: HashGrid, eps: float, radius: float) -> None:
    """DBSCAN with every point a core point: join all within `eps`. The grid can then be searched up to `radius`."""
    points, column_count = grid.points, _count_columns(radius)
    for i in range(len(grid.bucket_heads)):
        grid.bucket_heads[i] = -1
    for i in range(len(points)):
        if points[i].size == 0:
            continue
        columns, rows = _get_nearby_cells(grid, i, radius)
        for column in columns:
            for row in rows:
                j = grid.bucket_heads[_get_bucket(grid, column, row)]
                while j >= 0:
                    if _compute_distance2(points, i, j) <= eps * eps and _find_root(points, i) != _find_root(points, j):
                        a, b = points[_find_root(points, i)], points[_find_root(points, j)]
                        a.parent, b.size = b.parent, a.size + b.size
                        a.next_in_cluster, b.next_in_cluster = b.next_in_cluster, a.next_in_cluster
                    j = points[j].next_in_bucket
        column = min(int(points[i].t * column_count / T_PERIOD), column_count - 1)
        bucket = _get_bucket(grid, column, int(points[i].f / (2 * radius) + ROW_OFFSET))
        points[i].next_in_bucket, grid.bucket_heads[bucket] = grid.bucket_heads[bucket], i


@inline_function
def _add_point(space_points: SpacePointArray, track: Record, i: int) -> bool:
    """Returns False, and adds nothing, if the track has a hit on that module."""
    for j in track.hits[: track.hit_count]:
        if space_points[j].module == space_points[i].module:
            return False
    track.hits[track.hit_count] = i
    track.hit_count += 1
    return True


@compiled_function
def _extend_cluster(
    space_points: SpacePointArray, grid: HashGrid, radius: float, end: int, direction: float, track: Record
) -> None:
    """From the point `end`, repeatedly add the nearest neighbor at a larger (`direction` 1) or smaller (-1) radius."""
    while end >= 0 and track.hit_count < MAX_TRACK_HITS:
        best, min_distance2 = -1, radius * radius
        columns, rows = _get_nearby_cells(grid, end, radius)
        for column in columns:
            for row in rows:
                j = grid.bucket_heads[_get_bucket(grid, column, row)]
                while j >= 0:
                    is_beyond = direction * (space_points[end].inverse_r - space_points[j].inverse_r) > 0
                    if is_beyond and _compute_distance2(grid.points, end, j) < min_distance2:
                        best, min_distance2 = j, _compute_distance2(grid.points, end, j)
                    j = grid.points[j].next_in_bucket
        end = best if best >= 0 and _add_point(space_points, track, best) else -1


@kernel
def _fill_candidates(
    space_points: SpacePointArray, k: float, d: float, cuts: ClusterCuts, grid: HashGrid, tracks: TrackArray
) -> int:
    """Write a candidate to `tracks` for each cluster at `k` in 1/mm and `d` in mm. Returns their count."""
    points, count, radius = grid.points, 0, cuts.extension_radius
    unroll_helices(space_points, k, d, points)
    cluster_points(grid, cuts.eps, radius)
    for root in range(len(points)):
        if points[root].parent != root or not cuts.min_size <= points[root].size <= MAX_TRACK_HITS:
            continue
        track, i, inner, outer = tracks[count], root, root, root
        track.hit_count = 0
        for _ in range(points[root].size):
            if _add_point(space_points, track, i):
                inner = i if space_points[i].inverse_r > space_points[inner].inverse_r else inner
                outer = i if space_points[i].inverse_r < space_points[outer].inverse_r else outer
            i = points[i].next_in_cluster
        if track.hit_count < cuts.min_size:
            continue
        core_size = 2 * track.hit_count - points[root].size  # two hits on one module mean that two tracks have merged
        _extend_cluster(space_points, grid, radius, inner, -1.0, track)
        _extend_cluster(space_points, grid, radius, outer, 1.0, track)
        track.quality = (core_size + track.hit_count) / (2 * MAX_TRACK_HITS)
        for j in range(track.hit_count):
            track.hits[j] = space_points[track.hits[j]].index
        count += 1
    return count


def scan_rates(
    space_points: SpacePointArray, rates: FloatArray, d: float, cuts: ClusterCuts, threads: int
) -> TrackArray:
    """The candidates at each of the values of k in `rates`. They may share hits, and their hits are unordered."""

    def scan_part(part: int) -> TrackArray:
        grid, output = create_hash_grid(len(space_points)), np.zeros(len(space_points) // cuts.min_size + 1, TRACK)
        parts = [
            output[: _fill_candidates(space_points, k, d, cuts, grid, output)].copy()
            for k in rates[part::SCAN_TASK_COUNT]
        ]
        return concatenate_records([output[:0], *parts])

    return concatenate_records(map_parallel(scan_part, range(SCAN_TASK_COUNT), threads))
