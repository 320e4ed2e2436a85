"""From an event's tables to its measurements."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray, IndexArray, IntArray, allocate_aligned, convert_column
from pairnet.backend.compilation import kernel
from pairnet.backend.fast_math import approximate_atan2
from pairnet.backend.lanes import to_float
from pairnet.backend.threads import map_parallel, map_ranges
from pairnet.detector.geometry import Detector, Geometry
from pairnet.detector.layers import UNIFORM_SIGMA
from pairnet.detector.module_table import ID_COLUMNS
from pairnet.detector.surfaces import build_tangent_modules, transform_to_local
from pairnet.errors import TRAINING_HINT, InputError
from pairnet.event_data.cell_values import calibrate_values
from pairnet.event_data.cells import add_clusters, sort_cells
from pairnet.event_data.event import Event
from pairnet.event_data.grid import compute_sort_keys, sort_hits
from pairnet.event_data.hits import HIT, HitArray, Measurements

MAX_HITS_PER_EVENT = 2_000_000
MAX_UNIT_RADIUS_RATIO = 0.11  # of the outermost hit to the detector, if the positions are in cm or m
MODULE_TOLERANCE = 6.0  # mm that a hit may lie outside its module: half a long strip
OUTLINE_TOLERANCE = 20.0  # mm that it may lie outside its layer, in a detector without modules
TANGENT_HALF_SIZE = 1e4  # mm, of the module that each hit gets there: the hit is neither at an edge nor a strip

type Coordinates = tuple[FloatArray, FloatArray, FloatArray]  # x, y and z in mm, by table row


@kernel
def _fill_hits(geometry: Geometry, rows: IndexArray, modules: IndexArray, columns: Coordinates, hits: HitArray) -> int:
    """Fill hits[i] from the table's row rows[i]. Returns the row of a hit that is off its module, or -1."""
    x, y, z = columns
    for i in range(len(rows)):
        row, hit = rows[i], hits[i]
        module = geometry.modules[modules[row]]
        hit.log_density = hit.value_sum = hit.index = hit.grid_bin = hit.overlap_hit = 0
        hit.size_u = hit.size_v = hit.cell_count = hit.module_proximity = hit.slant = 0
        hit.x, hit.y, hit.z = x[row], y[row], z[row]
        hit.r = math.sqrt(hit.x * hit.x + hit.y * hit.y)
        hit.phi = approximate_atan2(to_float(hit.y), to_float(hit.x))
        hit.row, hit.module, hit.layer = row, modules[row], module.layer
        layer = geometry.layers[hit.layer]
        normal, coordinate = (hit.r, hit.z) if layer.is_barrel else (hit.z, hit.r)
        hit.sigma_u = layer.sigma_u * module.pitch_u / layer.pitch_u
        hit.sigma_v = layer.sigma_v * module.pitch_v / layer.pitch_v
        if module.half_u:
            u, v, w = transform_to_local(module, hit.x, hit.y, hit.z)
            half_width = module.half_u + abs(module.taper) * module.half_v
            excess = max(abs(u) - half_width, abs(v) - module.half_v, abs(w)) - MODULE_TOLERANCE
        else:
            excess = max(layer.low - coordinate, coordinate - layer.high)
            excess = max(excess, abs(normal - layer.position) - layer.half_thickness) - OUTLINE_TOLERANCE
        if not excess < 0:
            return int(row)
    return -1


def _build_hits(event: Event, detector: Detector, hit_ids: IntArray, threads: int) -> HitArray:
    """In ascending order of id."""
    table, source = event.hits, event.get_source("hits")
    if detector.layout.has_modules and "module_id" not in table:
        raise InputError(f"{source}: missing column module_id; hits without it need their own model: {TRAINING_HINT}")
    modules = detector.find_modules(table, threads)
    if (modules < 0).any():
        row = int(np.argmin(modules))
        ids = ", ".join(f"{column} {table[column].iloc[row]}" for column in ID_COLUMNS if column in table)
        raise InputError(
            f"{source}: hit {hit_ids[row]} is on an unknown module ({ids}) of {detector.layout.name}; "
            f"for another detector, give detector=FILE or train a model: {TRAINING_HINT}"
        )
    hits, rows = allocate_aligned(len(table), HIT), np.argsort(hit_ids, kind="stable")
    x, y, z = (convert_column(table[column], float) for column in "xyz")

    def fill_range(start: int, stop: int) -> int:
        return _fill_hits(detector.geometry, rows[start:stop], modules, (x, y, z), hits[start:stop])

    if (row := next((row for row in map_ranges(fill_range, len(hits), threads) if row >= 0), -1)) >= 0:
        position = f"({x[row]:g}, {y[row]:g}, {z[row]:g})"
        cause = "check the axes and the module numbering, and for another detector give detector=FILE"
        if np.hypot(x, y).max() < MAX_UNIT_RADIUS_RATIO * detector.layout.measure_extent()[0]:
            cause = "positions must be in mm, not m or cm"
        raise InputError(f"{source}: hit {hit_ids[row]} at {position} is off its module; {cause}")
    return hits


def _set_own_errors(hits: HitArray, table: pd.DataFrame, geometry: Geometry) -> Geometry:
    """Copy the table's `sigma_u` and `sigma_v` to `hits`. Returns the geometry with each layer's largest."""
    layers, layer_indices = geometry.layers.copy(), hits["layer"].astype(np.intp)
    for axis in (axis for axis in "uv" if f"sigma_{axis}" in table):
        length = 2 * geometry.modules[f"half_{axis}"][hits["module"]]
        sigma = np.minimum(table[f"sigma_{axis}"].to_numpy(np.float32)[hits["row"]], UNIFORM_SIGMA * length)
        largest = np.zeros(len(layers), np.float32)
        np.maximum.at(largest, layer_indices, sigma)
        hits[f"sigma_{axis}"] = sigma
        np.copyto(layers[f"sigma_{axis}"], largest, where=largest > 0)
    return geometry._replace(layers=layers)


def _add_tangent_modules(hits: HitArray, geometry: Geometry) -> Geometry:
    """Give each hit a module of its own, since the detector lists none."""
    is_barrel = hits["layer"] < geometry.barrel_count
    modules = build_tangent_modules(hits["x"], hits["y"], hits["z"], is_barrel, TANGENT_HALF_SIZE)
    modules["layer"], hits["module"] = hits["layer"], np.arange(len(hits))
    return geometry._replace(modules=modules)


def _build_volume_measurements(event: Event, detector: Detector, threads: int, volumes: Sequence[int]) -> Measurements:
    rows = np.flatnonzero(event.hits["volume_id"].isin(volumes))
    cells = event.cells if len(rows) else None
    measurements = build_measurements(replace(event, hits=event.hits.iloc[rows], cells=cells), detector, threads)
    measurements.hits["row"] = rows[measurements.hits["row"]]
    return measurements


def build_measurements(
    event: Event, detector: Detector, threads: int = 1, volumes: Sequence[int] | None = None
) -> Measurements:
    """Each hit with its module and cluster, in the order of the space-point grid. Reads only hits and cells."""
    if volumes is not None:
        return _build_volume_measurements(event, detector, threads, volumes)
    if (count := len(event.hits)) > MAX_HITS_PER_EVENT:
        raise InputError(f"{event.get_source('hits')}: {count:,} hits; the limit is {MAX_HITS_PER_EVENT:,} an event")
    hit_ids, geometry, cells = convert_column(event.hits["hit_id"], np.int64), detector.geometry, event.cells
    hits = _build_hits(event, detector, hit_ids, threads)
    if not detector.layout.has_modules:
        geometry, cells = _add_tangent_modules(hits, geometry), None
    if "sigma_u" in event.hits or "sigma_v" in event.hits:
        geometry = _set_own_errors(hits, event.hits, geometry)
    if cells is None or not geometry.layers["module_t"].all():  # a thickness of 0 stands for an unknown readout
        return Measurements(sort_hits(hits, compute_sort_keys(hits, geometry), threads), geometry)
    values = add_clusters(hits, hit_ids, sort_cells(cells), geometry, event.get_source("cells"), threads)
    tasks: list[partial[Any]] = [
        partial(calibrate_values, hits, values, geometry),
        partial(compute_sort_keys, hits, geometry),
    ]
    geometry, keys = map_parallel(call, tasks, threads)
    return Measurements(sort_hits(hits, keys, threads), geometry)
