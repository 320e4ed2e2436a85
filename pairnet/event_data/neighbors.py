"""The close neighbors of a hit on its layer, which noise hits seldom have.

An overlap hit is a second hit of the same particle, where a layer's modules overlap. Several close hits on one module
indicate a nuclear interaction.
"""

import math

import numpy as np

from pairnet.backend.arrays import IndexArray
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import approximate_log, clip
from pairnet.backend.intrinsics import PREFETCH_DISTANCE, prefetch_item
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_float
from pairnet.backend.record_lanes import gather_lanes, select_lanes
from pairnet.backend.threads import map_ranges
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT
from pairnet.event_data.grid import SpacePointGrid, build_grid, list_layer_hits
from pairnet.event_data.grid_search import (
    MAX_WINDOW_HITS,
    WINDOW,
    WINDOW_CAPACITY,
    WindowArray,
    WindowHits,
    append_window_hits,
    create_window_hits,
    store_window,
)
from pairnet.event_data.hits import MAX_INT8, HitArray, Measurements, get_layer_coordinate
from pairnet.propagation.navigation import SearchRegion

SEARCH_THICKNESSES = 3.0  # the half width of the search, in half thicknesses of the layer
PROXIMITY_STEPS = 4  # of `module_proximity`, for each factor of e in the squared distance
MIN_DISTANCE2 = 1e-4  # mm²


@inline_function
def _get_search_width(layer: Lanes) -> Lanes:
    """In mm, on either side of a hit."""
    return to_float(SEARCH_THICKNESSES * (layer.half_thickness + layer.sigma_v))


@inline_function
def _find_nearest_hit(hits: HitArray, index: int, others: IndexArray, on_same_module: bool) -> tuple[int, float]:
    """The nearest of `others` or else `index`, and its squared distance in mm²."""
    hit, nearest, min_distance2 = hits[index], index, math.inf
    for i in others:
        other = hits[i]
        distance2 = (other.x - hit.x) ** 2 + (other.y - hit.y) ** 2 + (other.z - hit.z) ** 2
        if (distance2 < min_distance2) & ((other.module == hit.module) == on_same_module) & (i != index):
            nearest, min_distance2 = i, distance2
    return nearest, min_distance2


@kernel
def _fill_neighbors(
    grid: SpacePointGrid, indices: IndexArray, on_same_module: bool, windows: WindowArray, found: WindowHits
) -> None:
    """Set the `module_proximity` of the hits at `indices` if `on_same_module`, and otherwise their `overlap_hit`."""
    for start in range(0, len(indices), LANE_COUNT):
        batch = gather_lanes(grid.hits, indices, start)
        width, center = _get_search_width(grid.geometry.layers[batch.layer]), get_layer_coordinate(grid.geometry, batch)
        region = SearchRegion(batch.phi, width / batch.r, center - width, center + width)
        store_window(select_lanes(windows, 0), grid.geometry, batch.layer, region)
        for lane in range(min(LANE_COUNT, len(indices) - start)):
            prefetch_item(grid.hits, indices[min(start + lane + PREFETCH_DISTANCE, len(indices) - 1)])
            i, count = (
                indices[start + lane],
                append_window_hits(grid, windows[lane], False, MAX_WINDOW_HITS, 0, found, 0),
            )
            nearest, distance2 = _find_nearest_hit(grid.hits, i, found.hits[:count], on_same_module)
            if on_same_module:
                log_ratio = approximate_log(width[lane] ** 2 / (min(distance2, width[lane] ** 2) + MIN_DISTANCE2))
                grid.hits[i].module_proximity = int(clip(PROXIMITY_STEPS * log_ratio, 1.0, to_float(MAX_INT8)))
            else:
                grid.hits[i].overlap_hit = nearest


def _mark_neighbors(grid: SpacePointGrid, indices: IndexArray, on_same_module: bool, threads: int) -> None:
    def mark_range(start: int, stop: int) -> None:
        buffers = np.empty(LANE_COUNT, WINDOW), create_window_hits(WINDOW_CAPACITY)
        _fill_neighbors(grid, indices[start:stop], on_same_module, *buffers)

    map_ranges(mark_range, len(indices), threads)


def mark_overlap_hits(grid: SpacePointGrid, layers: IndexArray, threads: int = 1) -> None:
    """Set the `overlap_hit` of the grid's hits on those layers."""
    _mark_neighbors(grid, list_layer_hits(grid, layers), False, threads)


def mark_module_proximity(grid: SpacePointGrid, indices: IndexArray | None = None, threads: int = 1) -> None:
    """Set the `module_proximity` of each hit, or of those at `indices`. `grid` holds all the event's hits.

    It ranges from 1 for a hit with no neighbor on its module, up to MAX_INT8.
    """
    _mark_neighbors(grid, np.arange(len(grid.hits)) if indices is None else indices, True, threads)


def add_module_proximity(measurements: Measurements) -> Measurements:
    """A copy in which each hit has its `module_proximity`."""
    mark_module_proximity(grid := build_grid(measurements, WIDE_BEAM_SPOT))
    return measurements._replace(hits=grid.hits)
