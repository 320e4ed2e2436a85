"""The hits around a vertex, any of which may be the first of a particle from it."""

import math

import numpy as np

from pairnet.backend.arrays import Array, define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import approximate_asin, approximate_atan2
from pairnet.backend.lanes import LANE_COUNT, Lanes, is_bit_clear, where
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data.grid import SpacePointGrid, count_hits_by_layer
from pairnet.event_data.grid_search import (
    MAX_WINDOW_HITS,
    WINDOW,
    WINDOW_CAPACITY,
    WindowHits,
    append_window_hits,
    store_window,
)
from pairnet.propagation.navigation import SearchRegion

MIN_DISTANCE, MAX_DISTANCE = 15.0, 600.0  # mm; a nearer hit gives no direction

LAYER_WINDOW = define_record(window=WINDOW, layer=np.int32, radius=np.float32)  # of the sphere around a vertex, mm
type LayerWindowArray = Array  # (layer_count,) LAYER_WINDOW records


def create_layer_windows(grid: SpacePointGrid, max_hits: float) -> LayerWindowArray:
    """Each radius encloses about `max_hits` on its layer, which bounds the work for a vertex at any pile-up."""
    layers, windows = grid.geometry.layers, np.zeros(len(grid.geometry.layers), LAYER_WINDOW)
    circumference = math.pi * np.where(layers["is_barrel"], 2 * layers["position"], layers["low"] + layers["high"])
    area_per_hit = circumference * (layers["high"] - layers["low"]) / np.maximum(count_hits_by_layer(grid), 1)
    windows["layer"] = np.arange(len(layers))
    windows["radius"] = np.minimum(np.sqrt(max_hits * area_per_hit / math.pi), MAX_DISTANCE)
    return windows


@inline_function
def _intersect_sphere(layer: Lanes, center: Lanes, radius: float) -> SearchRegion:
    """A region that contains the intersection of a layer with a sphere."""
    is_barrel, r = layer.is_barrel, math.sqrt(center.x**2 + center.y**2)
    gap = abs(layer.position - where(is_barrel, r, center.z))
    half_width, middle = where(gap < radius, math.sqrt(abs(radius**2 - gap**2)), -1.0), where(is_barrel, center.z, r)
    sin = abs(half_width) / where(is_barrel, 2 * math.sqrt(abs(r * layer.position)), r)
    half_phi = where(sin < 1, approximate_asin(sin) * where(is_barrel, 2.0, 1.0), math.pi)
    return SearchRegion(approximate_atan2(center.y, center.x), half_phi, middle - half_width, middle + half_width)


@compiled_function
def list_nearby_hits(grid: SpacePointGrid, vertex: Lanes, windows: LayerWindowArray, found: WindowHits) -> int:
    """Write the hits around a vertex to `found.hits`, without those on its layer. Returns their count.

    `vertex` is the same in every lane.
    """
    for start in range(0, len(windows), LANE_COUNT):
        batch = select_lanes(windows, start)
        region = _intersect_sphere(grid.geometry.layers[batch.layer], vertex, batch.radius)
        store_window(batch.window, grid.geometry, batch.layer, region)
    x, y, z, count = vertex.x[0], vertex.y[0], vertex.z[0], 0
    for item in windows:
        if is_bit_clear(vertex.visited_layers[0], item.layer) and count < len(found.hits) - WINDOW_CAPACITY:
            end = append_window_hits(grid, item.window, False, MAX_WINDOW_HITS, 0, found, count)
            for i in found.hits[count:end]:
                hit, found.hits[np.uint64(count)] = grid.hits[np.uint64(i)], i
                chord2 = (hit.x - x) ** 2 + (hit.y - y) ** 2
                count += (chord2 > MIN_DISTANCE**2) & (chord2 + (hit.z - z) ** 2 < item.radius**2)
    return count
