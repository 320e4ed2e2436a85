"""From a particle's crossing of a sensor to the cells that it activates."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, FloatArray, IndexArray, IntArray, VectorArray, define_record
from pairnet.backend.compilation import inline_function, kernel
from pairnet.detector.geometry import Detector, Geometry
from pairnet.detector.layers import PIXEL
from pairnet.detector.surfaces import transform_to_global, transform_to_local
from pairnet.errors import InputError
from pairnet.event_data.clusters import compute_local_slopes, predict_cluster
from pairnet.event_data.event import Event
from pairnet.event_data.truth import MOMENTUM_COLUMNS
from pairnet.propagation.helix import Helix

VALUE_SIGMA = 0.1  # relative, of each pixel's value
MAX_SLOPE = 12.0  # of a path through a sensor; real clusters are no longer
EDGE_INSET = 0.01  # cells by which a crossing is kept inside the readout
NOISE_HALF_ANGLE = math.pi / 4  # noise points away from the origin to within this, in phi and in theta
UNLABELLED_FRACTION = 0.15  # of an event's noise hits get a track's direction, for real hits that lack a label
UNLABELLED_ANGLE_FACTOR = 0.1  # on NOISE_HALF_ANGLE, for those

CELL = define_record(hit=np.int64, ch0=np.int64, ch1=np.int64, value=float)
type CellArray = Array  # (n,) CELL records; a value is a path in mm
type JitterTable = Array  # (crossing_count, 2) shifts in u and v, in cells


class SensorCrossings(NamedTuple):
    module: IndexArray
    position: VectorArray  # mm
    direction: VectorArray


def set_sensor_depths(geometry: Geometry, barrel_depth: float, disc_depth: float) -> Geometry:
    """A copy with these depths, in units of module_t."""
    layers = geometry.layers.copy()
    layers["depth"] = layers["module_t"] * np.where(layers["is_barrel"], barrel_depth, disc_depth)
    return geometry._replace(layers=layers)


def sample_noise_directions(
    position: VectorArray, rng: np.random.Generator, half_angle: FloatArray | float = NOISE_HALF_ANGLE
) -> VectorArray:
    x, y, z = position.T
    angles = np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)
    phi, theta = (angle + half_angle * rng.uniform(-1, 1, len(x)) for angle in angles)
    return np.column_stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


@inline_function
def _clip_to_readout(center: float, extent: float, cell_count: int) -> tuple[float, float]:
    """The range of t, within ±1/2, for which center + t * extent lies on the readout."""
    a, b = -center / (extent + 1e-12), (cell_count - center) / (extent + 1e-12)
    return max(min(a, b), -0.5), min(max(a, b), 0.5)


@inline_function
def _compute_exit(cell: int, center: float, extent: float) -> float:
    """The t at which center + t * extent leaves a cell."""
    return (cell + (extent > 0) - center) / extent if extent else math.inf


@kernel
def _fill_cells(geometry: Geometry, crossings: SensorCrossings, jitter: JitterTable, cells: CellArray) -> int:
    """Write the cells of each crossing to `cells`. Returns their count, which may exceed its length."""
    count = 0
    for i in range(len(crossings.module)):
        module, position, direction = (
            geometry.modules[crossings.module[i]],
            crossings.position[i],
            crossings.direction[i],
        )
        layer, transverse = geometry.layers[module.layer], math.sqrt(direction[0] ** 2 + direction[1] ** 2) + 1e-12
        h = Helix(0.0, 0.0, 0.0, direction[0] / transverse, direction[1] / transverse, direction[2] / transverse, 0.0)
        slope_u, slope_v = compute_local_slopes(module, h)
        scale = min(MAX_SLOPE / math.sqrt(slope_u**2 + slope_v**2 + 1e-12), 1.0)
        extent_u, extent_v, path = predict_cluster(layer, scale * slope_u, scale * slope_v)
        extent_u, extent_v = extent_u * layer.pitch_u / module.pitch_u, extent_v * layer.pitch_v / module.pitch_v
        u, v, _ = transform_to_local(module, position[0], position[1], position[2])
        count_u = round(2 * module.readout_half_u / module.pitch_u)
        count_v = round(2 * module.half_v / module.pitch_v)
        u = min(max(u / module.pitch_u + count_u / 2 + jitter[i, 0], EDGE_INSET), count_u - EDGE_INSET)
        v = min(max(v / module.pitch_v + count_v / 2 + jitter[i, 1], EDGE_INSET), count_v - EDGE_INSET)
        (low_u, high_u), (low_v, high_v) = (
            _clip_to_readout(u, extent_u, count_u),
            _clip_to_readout(v, extent_v, count_v),
        )
        t, end = max(low_u, low_v) + 1e-9, min(high_u, high_v) - 1e-9
        ch0, ch1 = int(u + t * extent_u), int(v + t * extent_v)
        while t < end:
            exit_u, exit_v = _compute_exit(ch0, u, extent_u), _compute_exit(ch1, v, extent_v)
            next_t, cell = min(exit_u, exit_v, end), cells[min(count, len(cells) - 1)]
            cell.hit, cell.ch0, cell.ch1, cell.value = i, ch0, ch1, (next_t - t) * path
            count, t = count + 1, next_t
            if exit_u < exit_v:
                ch0 += 1 if extent_u > 0 else -1
            else:
                ch1 += 1 if extent_v > 0 else -1
    return count


def digitize_crossings(
    geometry: Geometry, crossings: SensorCrossings, rng: np.random.Generator, add_jitter: bool = False
) -> CellArray:
    """Values are analog in the pixels, and 1 in the strips.

    `add_jitter` moves each crossing within its cell, for positions that were themselves measured from cells.
    """
    jitter = add_jitter * rng.uniform(-0.5, 0.5, (len(crossings.module), 2))
    vectors = (np.array(values, float, order="C") for values in (crossings.position, crossings.direction))
    crossings = SensorCrossings(crossings.module.astype(np.int64), *vectors)
    cells = np.empty(_fill_cells(geometry, crossings, jitter, np.empty(1, CELL)), CELL)
    _fill_cells(geometry, crossings, jitter, cells)
    is_analog = geometry.layers["sensor_type"][geometry.modules["layer"][crossings.module]][cells["hit"]] == PIXEL
    cells["value"] = np.where(is_analog, cells["value"] * np.abs(rng.normal(1, VALUE_SIGMA, len(cells))), 1)
    return cells


def compute_cluster_centers(geometry: Geometry, module_indices: IndexArray, cells: CellArray) -> VectorArray:
    """The position of each hit: the mean of its cells' centers, weighted by their values."""
    modules, hit_count = geometry.modules[module_indices], len(module_indices)
    total = np.bincount(cells["hit"], cells["value"], hit_count)
    ch0, ch1 = (np.bincount(cells["hit"], cells["value"] * (cells[c] + 0.5), hit_count) / total for c in ("ch0", "ch1"))
    u = (ch0 - np.round(2 * modules["readout_half_u"] / modules["pitch_u"]) / 2) * modules["pitch_u"]
    v = (ch1 - np.round(2 * modules["half_v"] / modules["pitch_v"]) / 2) * modules["pitch_v"]
    return np.column_stack(transform_to_global(modules, u, v))


def build_cell_table(cells: CellArray, hit_ids: IntArray) -> pd.DataFrame:
    channels = {name: cells[name] for name in ("ch0", "ch1")}
    return pd.DataFrame({"hit_id": hit_ids[cells["hit"]], **channels, "value": cells["value"].astype(np.float32)})


def add_synthetic_cells(
    event: Event, detector: Detector, barrel_depth: float, disc_depth: float, rng: np.random.Generator
) -> Event:
    """A copy of a labelled event, with cells from the momenta in its truth. Depths are in units of module_t."""
    if event.truth is None or "tpx" not in event.truth:
        raise InputError(f"{event.get_source('truth')}: synthetic cells need the truth's tpx, tpy and tpz")
    truth = event.truth.set_index("hit_id").reindex(event.hits["hit_id"], fill_value=0)
    position = event.hits[["x", "y", "z"]].to_numpy(float)
    momentum = np.nan_to_num(truth[MOMENTUM_COLUMNS].to_numpy(float))
    has_momentum = (truth["particle_id"].to_numpy() != 0) & momentum.any(axis=1)
    half_angle = (
        np.where(rng.random(len(position)) < UNLABELLED_FRACTION, UNLABELLED_ANGLE_FACTOR, 1) * NOISE_HALF_ANGLE
    )
    direction = np.where(has_momentum[:, None], momentum, sample_noise_directions(position, rng, half_angle))
    crossings = SensorCrossings(detector.find_modules(event.hits), position, direction)
    geometry = set_sensor_depths(detector.geometry, barrel_depth, disc_depth)
    cells = digitize_crossings(geometry, crossings, rng, add_jitter=True)
    return replace(event, cells=build_cell_table(cells, event.hits["hit_id"].to_numpy()))
