"""Listing the hits of a space-point grid that lie inside a window, LANE_COUNT of them at a time."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FloatArray, IndexArray, Record, define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import to_int64
from pairnet.backend.intrinsics import append_lane_indices, fill_lanes, load_lanes, prefetch_item, store_tuple
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_float, to_index, where
from pairnet.detector.geometry import Geometry
from pairnet.event_data.grid import COLUMN_COUNT, ROW_COUNT, SpacePointGrid, compute_row
from pairnet.propagation.navigation import SearchRegion

LAYER_MARGIN = 1  # mm by which a region may miss a layer and still be searched
MAX_RANGE_HITS = 128  # of a window in one row; only a jet's core has more, and this bounds the work for each hit
MAX_WINDOW_HITS = 1024  # around a track or a hit, likewise
WINDOW_CAPACITY = MAX_WINDOW_HITS + MAX_RANGE_HITS + LANE_COUNT  # the elements that a search for those may write
PHI_OFFSET = 5 * math.pi  # keeps column indices positive, and puts phi = -pi in column 0

WINDOW = define_record(
    region=(np.float32, len(SearchRegion._fields)),
    # The bins under it: the first row, counted through all layers, and the row count; then the same of the columns.
    bins=(np.int32, 4),
)
type WindowArray = Array  # (n,) WINDOW records


class WindowHits(NamedTuple):
    """The hits of several windows, each with the number that the caller gave its window."""

    hits: IndexArray  # int32
    owners: IndexArray


def create_window_hits(capacity: int) -> WindowHits:
    return WindowHits(*np.empty((2, capacity), np.int32))


@inline_function
def store_window(window: Lanes, geometry: Geometry, layer_index: Lanes, region: SearchRegion) -> None:
    layer: Lanes = geometry.layers[layer_index]
    scale = COLUMN_COUNT / (2 * math.pi)
    phi, half_phi, low, high = region
    is_on_layer = (low <= layer.high + LAYER_MARGIN) & (high >= layer.low - LAYER_MARGIN)
    is_valid = is_on_layer & (low <= high) & (abs(phi) + half_phi < PHI_OFFSET)
    row, column = compute_row(layer, low), to_index((phi - half_phi + PHI_OFFSET) * scale)
    row_count = where(is_valid, compute_row(layer, high) + 1 - row, 0)
    column_count = min(to_index((phi + half_phi + PHI_OFFSET) * scale) + 1 - column, COLUMN_COUNT)
    store_tuple(window.region, region)
    store_tuple(window.bins, (layer_index * ROW_COUNT + row, row_count, column, column_count))


@inline_function
def prefetch_window_hits(grid: SpacePointGrid, window: Record) -> None:
    """Of its first row."""
    first_row, row_count, column = window.bins[0], window.bins[1], window.bins[2] & (COLUMN_COUNT - 1)
    if row_count > 0:
        start = grid.bin_starts[np.uint64(first_row * COLUMN_COUNT + column)]
        prefetch_item(grid.phi, start)
        prefetch_item(grid.layer_coordinates, start)


@compiled_function
def _narrow_range(hit_phi: FloatArray, phi: float, start: int, end: int) -> tuple[int, int]:
    """The MAX_RANGE_HITS of hit_phi[start:end] around `phi`, which may lie a full turn from theirs."""
    phi += 2 * math.pi * round((hit_phi[(start + end) // 2] - phi) / (2 * math.pi))
    low, high = start, end
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if hit_phi[middle] < phi else (low, middle)
    first = min(max(low - MAX_RANGE_HITS // 2, start), end - MAX_RANGE_HITS)
    return first, first + MAX_RANGE_HITS


@inline_function
def _is_in_region(window: Record, is_elliptic: bool, phi: Lanes, layer_coordinate: Lanes) -> Lanes:
    center, half_phi, low, high = window.region[0], window.region[1], window.region[2], window.region[3]
    distance = abs(phi - center)
    distance = min(distance, abs(2 * math.pi - distance))
    if is_elliptic:
        return (distance / half_phi) ** 2 + ((2 * layer_coordinate - low - high) / (high - low)) ** 2 < 1
    return (distance <= half_phi) & (low <= layer_coordinate) & (layer_coordinate <= high)


@inline_function
def append_window_hits(
    grid: SpacePointGrid, window: Record, is_elliptic: bool, max_hits: int, owner: int, output: WindowHits, count: int
) -> int:
    """Append the hits in a window, or in the ellipse inside it, to the first `count` of `output`, and count them all.

    It searches no further row once it has `max_hits`.
    """
    first_row, row_count, column, column_count = window.bins[0], window.bins[1], window.bins[2], window.bins[3]
    limit, column = count + max_hits, column & (COLUMN_COUNT - 1)
    while column_count > 0 and row_count > 0:  # twice, where the window wraps around
        end_column = min(column + column_count, COLUMN_COUNT)
        for row in range(first_row, first_row + row_count):
            start = to_int64(grid.bin_starts[np.uint64(row * COLUMN_COUNT + column)])
            end = to_int64(grid.bin_starts[np.uint64(row * COLUMN_COUNT + end_column)])
            if end - start > MAX_RANGE_HITS:
                start, end = _narrow_range(grid.phi, to_float(window.region[0]), start, end)
            if count >= limit:
                break
            while True:  # an empty range takes one step too, which is faster than a mispredicted branch
                phi, layer_coordinate = load_lanes(grid.phi, start), load_lanes(grid.layer_coordinates, start)
                is_inside = _is_in_region(window, is_elliptic, phi, layer_coordinate)
                fill_lanes(output.owners, count, owner)
                count, start = append_lane_indices(output.hits, count, is_inside, start, end), start + LANE_COUNT
                if start >= end:
                    break
        column, column_count = 0, column_count - (end_column - column)
    return count
