"""The space-point grid: on each layer, hits are binned in rows along the layer coordinate and columns in phi."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import FloatArray, IndexArray, IntArray, MaskArray, Record, allocate_aligned
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.fast_math import approximate_log, clip
from pairnet.backend.intrinsics import PREFETCH_DISTANCE, prefetch_item
from pairnet.backend.lanes import LANE_COUNT, to_index
from pairnet.backend.record_lanes import select_lanes
from pairnet.backend.threads import map_ranges
from pairnet.detector.geometry import Geometry
from pairnet.detector.layers import LayerArray
from pairnet.event_data.beam_spot import BeamSpot
from pairnet.event_data.hits import HIT, HitArray, Measurements, get_layer_coordinate

ROW_COUNT, COLUMN_COUNT = 32, 128  # on each layer; COLUMN_COUNT is a power of two
LAYER_BIN_COUNT = ROW_COUNT * COLUMN_COUNT

KEY_BITS, BIN_BITS, COORDINATE_BITS = 63, 18, 11  # of a sort key; phi within the bin takes what the index leaves
KEY_STEPS_PER_MM = 64

DENSITY_COLUMNS = 4  # on either side of a hit, that count towards its local density
DENSITY_PRIOR_HITS = 6.0  # pulls the density of a sparse region towards the mean of its row
OWN_ROW_WEIGHT, NEARBY_ROW_WEIGHT = 0.7, 0.1  # in that mean; the three nearby rows include the hit's own


class SpacePointGrid(NamedTuple):
    """The hits that a pass may use."""

    hits: HitArray  # sorted by bin
    bin_starts: IndexArray  # (layer_count * LAYER_BIN_COUNT + 1,): the first hit of each bin
    # Of each hit, and then LANE_COUNT zeros. A search reads only these two, which stay in the processor's cache.
    phi: FloatArray
    layer_coordinates: FloatArray
    geometry: Geometry
    beam_spot: BeamSpot


@inline_function
def compute_row(layer: Record, layer_coordinate: float) -> int:
    return to_index(clip((layer_coordinate - layer.low) * ROW_COUNT / (layer.high - layer.low), 0.0, ROW_COUNT - 1.0))


@kernel
def _assign_bins(geometry: Geometry, hits: HitArray, index_bits: int, keys: IntArray) -> None:
    """Set the `grid_bin` of each hit, and its sort key: the bin, phi, the layer coordinate and the index."""
    phi_bits = KEY_BITS - BIN_BITS - COORDINATE_BITS - index_bits
    for i in range(len(hits)):
        hit = hits[i]
        phi = int(clip((hit.phi + math.pi) / (2 * math.pi), 0.0, 1 - 1e-12) * (COLUMN_COUNT << phi_bits))
        coordinate = get_layer_coordinate(geometry, hit)
        row = hit.layer * ROW_COUNT + compute_row(geometry.layers[hit.layer], coordinate)
        hit.grid_bin = row * COLUMN_COUNT + (phi >> phi_bits)
        key = ((row * COLUMN_COUNT) << phi_bits) + phi
        key = (key << COORDINATE_BITS) + int(coordinate * KEY_STEPS_PER_MM) % (1 << COORDINATE_BITS)
        keys[i] = (key << index_bits) + i


@kernel
def _reorder_hits(source: HitArray, keys: IntArray, start: int, stop: int, index_bits: int, hits: HitArray) -> None:
    """Fill hits[start:stop] in the order of `keys`, with each hit's `index` set."""
    for i in range(start, stop):
        prefetch_item(source, keys[min(i + PREFETCH_DISTANCE, stop - 1)] & ((1 << index_bits) - 1))
        hits[i] = source[keys[i] & ((1 << index_bits) - 1)]
        hits[i].index = i


def compute_sort_keys(hits: HitArray, geometry: Geometry) -> IntArray:
    """Ascending, in grid order, which depends on neither the order of the table's rows nor the hit ids."""
    keys = np.empty(len(hits), np.int64)
    _assign_bins(geometry, hits, len(hits).bit_length(), keys)
    keys.sort()  # several times faster than argsort
    return keys


def sort_hits(unsorted: HitArray, keys: IntArray, threads: int) -> HitArray:
    hits, index_bits = allocate_aligned(len(keys), HIT), len(keys).bit_length()
    map_ranges(lambda start, stop: _reorder_hits(unsorted, keys, start, stop, index_bits, hits), len(keys), threads)
    return hits


@inline_function
def _find_layer_start(source: HitArray, indices: IndexArray, layer: int) -> int:
    """The first position in source[indices] on that layer or a later one."""
    low, high = 0, len(indices)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if source[indices[middle]].layer < layer else (low, middle)
    return low


@compiled_function
def _copy_layer(source: HitArray, indices: IndexArray, layer: int, start: int, grid: SpacePointGrid) -> int:
    """Copy a layer's hits, which begin at source[indices[start]], and set its `bin_starts`. Returns their end."""
    first_bin, end = layer * LAYER_BIN_COUNT, start
    # Until the cumulative sum, each bin holds the count of the previous one. Other threads read the first and the last.
    bin_starts = grid.bin_starts[first_bin : first_bin + LAYER_BIN_COUNT + 1]
    bin_starts[1:LAYER_BIN_COUNT] = 0
    while end < len(indices) and source[indices[end]].layer == layer:
        prefetch_item(source, indices[min(end + PREFETCH_DISTANCE, len(indices) - 1)])
        hit = grid.hits[end] = source[indices[end]]
        grid.hits[end].overlap_hit, grid.phi[end] = end, hit.phi
        grid.layer_coordinates[end], end = get_layer_coordinate(grid.geometry, hit), end + 1
        if hit.grid_bin + 1 - first_bin < LAYER_BIN_COUNT:
            bin_starts[hit.grid_bin + 1 - first_bin] += 1
    bin_starts[0], bin_starts[LAYER_BIN_COUNT] = start, end
    for i in range(np.uint64(1), np.uint64(LAYER_BIN_COUNT)):
        start += bin_starts[i]
        bin_starts[i] = start
    return end


@inline_function
def _count_nearby_hits(bin_starts: IndexArray, first_row: int, end_row: int, column: int) -> int:
    """In those rows, within DENSITY_COLUMNS of a column."""
    low, high = (column - DENSITY_COLUMNS) % COLUMN_COUNT, (column + DENSITY_COLUMNS + 1) % COLUMN_COUNT
    all_count = bin_starts[np.uint64(end_row * COLUMN_COUNT)] - bin_starts[np.uint64(first_row * COLUMN_COUNT)]
    count = (high < low) * all_count  # across phi = pi, the loop subtracts the hits outside the range
    for base in range(first_row * COLUMN_COUNT, end_row * COLUMN_COUNT, COLUMN_COUNT):
        count += bin_starts[np.uint64(base + high)] - bin_starts[np.uint64(base + low)]
    return count


@compiled_function
def _estimate_density(layers: LayerArray, layer: int, bin_starts: IndexArray, hits: HitArray) -> None:
    """Set the `log_density` of those `hits` that are on a layer, whose `bin_starts` are complete."""
    row_height = (layers[layer].high - layers[layer].low) / ROW_COUNT
    for row in range(layer * ROW_COUNT, (layer + 1) * ROW_COUNT):
        first_row, end_row = max(row - 1, layer * ROW_COUNT), min(row + 2, (layer + 1) * ROW_COUNT)
        start, end = bin_starts[row * COLUMN_COUNT], bin_starts[(row + 1) * COLUMN_COUNT]
        rows_count = bin_starts[end_row * COLUMN_COUNT] - bin_starts[first_row * COLUMN_COUNT]
        row_weight = OWN_ROW_WEIGHT * (end - start) + NEARBY_ROW_WEIGHT * rows_count
        expected_count = rows_count * (2 * DENSITY_COLUMNS + 1) / COLUMN_COUNT
        scale = row_weight / (2 * math.pi * (expected_count + DENSITY_PRIOR_HITS))
        for i in range(np.uint64(start), np.uint64(end)):  # the field holds the count until the lanes convert it
            hits[i].log_density = _count_nearby_hits(bin_starts, first_row, end_row, hits[i].grid_bin % COLUMN_COUNT)
        for first in range(start, end, LANE_COUNT):
            hit = select_lanes(hits[:end], first)
            # Long strips all lie in the row of their center, but stand for tracks along their whole length.
            area = hit.r * max(row_height, math.sqrt(2 * math.pi) * hit.sigma_v)
            hit.log_density = approximate_log((hit.log_density - 1 + DENSITY_PRIOR_HITS) * scale / area)


@kernel
def _fill_layers(source: HitArray, indices: IndexArray, start: int, stop: int, grid: SpacePointGrid) -> None:
    """From that of source[indices[start]] up to that of source[indices[stop]], each while it is in the cache."""
    first_layer = source[indices[start]].layer if start else 0
    end_layer = source[indices[stop]].layer if stop < len(indices) else len(grid.geometry.layers)
    end = _find_layer_start(source, indices, first_layer)
    for layer in range(first_layer, end_layer):
        end = _copy_layer(source, indices, layer, end, grid)
        _estimate_density(grid.geometry.layers, layer, grid.bin_starts, grid.hits)


def count_hits_by_layer(grid: SpacePointGrid) -> IntArray:
    starts = grid.bin_starts[::LAYER_BIN_COUNT]
    return starts[1:] - starts[:-1]


@kernel
def _fill_layer_hits(bin_starts: IndexArray, is_selected: MaskArray, indices: IndexArray) -> int:
    """`is_selected` is by layer. Returns the count of `indices`."""
    count = 0
    for layer in range(len(is_selected)):
        if is_selected[layer]:
            for i in range(bin_starts[layer * LAYER_BIN_COUNT], bin_starts[(layer + 1) * LAYER_BIN_COUNT]):
                indices[np.uint64(count)], count = i, count + 1
    return count


def list_layer_hits(grid: SpacePointGrid, layers: IndexArray) -> IndexArray:
    """The indices of the hits on those layers, ascending."""
    is_selected, indices = np.zeros(len(grid.geometry.layers), bool), np.empty(len(grid.hits), np.intp)
    is_selected[layers] = True
    return indices[: _fill_layer_hits(grid.bin_starts, is_selected, indices)]


def build_grid(
    measurements: Measurements, beam_spot: BeamSpot, is_selected: MaskArray | None = None, threads: int = 1
) -> SpacePointGrid:
    """A copy of the selected hits, or of all, each with the density of the others around it."""
    source, geometry = measurements
    indices = np.arange(len(source)) if is_selected is None else np.flatnonzero(is_selected)
    hits = allocate_aligned(len(indices), HIT)
    phi, layer_coordinates = np.empty((2, len(hits) + LANE_COUNT), np.float32)
    phi[len(hits) :] = layer_coordinates[len(hits) :] = 0
    bin_starts = np.empty(len(geometry.layers) * LAYER_BIN_COUNT + 1, np.int32)
    grid = SpacePointGrid(hits, bin_starts, phi, layer_coordinates, geometry, beam_spot)
    map_ranges(lambda start, stop: _fill_layers(source, indices, start, stop, grid), len(hits), threads)
    return grid
