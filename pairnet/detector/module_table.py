"""The table of a detector's modules, and its generation from the layer dimensions in `conf/detectors/`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from pairnet.backend.arrays import Array, FloatArray, IndexArray, VectorArray
from pairnet.config import CONF

ID_COLUMNS = ["volume_id", "layer_id", "module_id"]
LAYER_COLUMNS = ID_COLUMNS[:2]
CENTER_COLUMNS = ["cx", "cy", "cz"]
AXIS_COLUMNS = {axis: [f"rot_{coordinate}{axis}" for coordinate in "xyz"] for axis in "uvw"}
PLACEMENT_COLUMNS = [*CENTER_COLUMNS, *(name for names in AXIS_COLUMNS.values() for name in names)]
SHAPE_COLUMNS = ["module_minhu", "module_maxhu", "module_hv"]
READOUT_COLUMNS = ["module_t", "pitch_u", "pitch_v", "readout_hu"]  # NaN where unknown, as in ACTS's files
FLOAT_COLUMNS = [*PLACEMENT_COLUMNS, "module_t", *SHAPE_COLUMNS, "pitch_u", "pitch_v", "readout_hu"]
BUILT_IN_DETECTORS = {"trackml": "TrackML", "odd": "OpenDataDetector"}  # by file name

type ModuleRows = Array  # (module_count, len(FLOAT_COLUMNS)), in order of module id


class Barrel(NamedTuple):
    volume: int
    radii: list[float]  # of its layers, mm
    stave_counts: list[int]  # modules in phi, on each layer
    ring_count: int  # modules along z
    ring_spacing: float  # mm
    tilt: float  # of a module's normal in phi, radians
    sizes: list[float]  # the last FLOAT_COLUMNS, mm
    stagger: float = 0.0  # mm by which even rings lie outside the layer's radius, and odd ones inside
    # The radial and the azimuthal offset and the stereo angle of each sensor of a module. With them, ids follow
    # the names of staves and rings; without them, they increase with phi and then with z.
    sides: list[list[float]] | None = None


class Ring(NamedTuple):
    radius: float  # mm
    module_count: int
    offsets: list[float]  # mm in |z|; this and the next two repeat around the ring
    sizes: list[float]
    normals: Sequence[float] = (1,)  # 1 points away from z = 0
    stereo: Sequence[float] = (0,)  # the angle from the radius to v, radians
    side_count: int = 1  # sensors at each phi
    phi: float | None = None  # of the first module; by default, half a step from -pi


class EndCap(NamedTuple):
    volumes: list[int | None]  # at negative and at positive z
    positions: list[float]  # |z| of its discs, mm
    rings: list[Ring]
    # The ring of each module id, repeating; within a ring, ids increase with phi. Without it, ids follow the names.
    numbering: str = ""
    first_layer: int = 2  # its id


def _distribute_phi(count: int, first: float | None = None) -> FloatArray:
    steps = np.arange(count)
    return (steps + 0.5) * 2 * np.pi / count - np.pi if first is None else first + steps * 2 * np.pi / count


def _sort_by_name(count: int) -> IndexArray:
    """DD4hep numbers the parts in the alphabetical order of their names: 0, 1, 10, 11, ..., 2."""
    return np.array(sorted(range(count), key=str))


def _compute_radial_vectors(phi: FloatArray) -> VectorArray:
    return np.column_stack([np.cos(phi), np.sin(phi), np.zeros_like(phi)])


def _build_rows(center: VectorArray, v: VectorArray, w: VectorArray, sizes: list[float]) -> ModuleRows:
    return np.hstack([center, np.cross(v, w), v, w, np.tile(sizes, (len(center), 1))])


def _build_barrel_layer(barrel: Barrel, radius: float, stave_count: int) -> ModuleRows:
    sides = np.array(barrel.sides or [[0, 0, 0]])
    if barrel.sides:
        staves, rings = _sort_by_name(stave_count), _sort_by_name(barrel.ring_count)
        stave, ring, side = (grid.ravel() for grid in np.meshgrid(staves, rings, range(len(sides)), indexing="ij"))
    else:
        ring, stave, side = np.indices((barrel.ring_count, stave_count, 1)).reshape(3, -1)
    phi, (radial, azimuthal, stereo) = _distribute_phi(stave_count, 0 if barrel.sides else None)[stave], sides[side].T
    center = _compute_radial_vectors(phi) * (radius + radial + barrel.stagger * (-1.0) ** ring)[:, None]
    center += _compute_radial_vectors(phi + np.pi / 2) * azimuthal[:, None]
    center[:, 2] = (ring - (barrel.ring_count - 1) / 2) * barrel.ring_spacing
    v = _compute_radial_vectors(phi + barrel.tilt + np.pi / 2) * np.sin(stereo)[:, None]
    v[:, 2] = np.cos(stereo)
    return _build_rows(center, v, _compute_radial_vectors(phi + barrel.tilt), barrel.sizes)


def _build_ring(ring: Ring, z: float) -> ModuleRows:
    """In order of phi."""
    offsets, normals, stereo = (np.resize(x, ring.module_count) for x in (ring.offsets, ring.normals, ring.stereo))
    phi = _distribute_phi(ring.module_count // ring.side_count, ring.phi).repeat(ring.side_count)
    center = _compute_radial_vectors(phi) * ring.radius
    center[:, 2] = z + np.sign(z) * offsets
    return _build_rows(center, _compute_radial_vectors(phi + stereo), np.outer(normals, [0, 0, np.sign(z)]), ring.sizes)


def _build_disc(end_cap: EndCap, z: float) -> ModuleRows:
    parts = [_build_ring(ring, z).reshape(-1, ring.side_count, len(FLOAT_COLUMNS)) for ring in end_cap.rings]
    if not end_cap.numbering:
        return np.vstack([row for part in parts for row in part[_sort_by_name(len(part))]])
    rows = np.vstack(parts)[:, 0]
    ring_by_module_id = np.resize(list(end_cap.numbering), len(rows))
    return rows[np.argsort(np.argsort(ring_by_module_id, kind="stable"))]


def build_module_table(name: str) -> pd.DataFrame:
    """A row for each module of a built-in detector, with ID_COLUMNS and FLOAT_COLUMNS."""
    layout: Any = yaml.safe_load((CONF / "detectors" / f"{name}.yaml").read_bytes())
    layers = {}  # ids are even, as in ACTS, whose odd ones are the gaps between
    for barrel in (Barrel(**values) for values in layout["barrels"]):
        for i, dimensions in enumerate(zip(barrel.radii, barrel.stave_counts, strict=True)):
            layers[barrel.volume, 2 * i + 2] = _build_barrel_layer(barrel, *dimensions)
    for values in layout["end_caps"]:
        end_cap = EndCap(**values | {"rings": [Ring(**ring) for ring in values["rings"]]})
        for volume, side in zip(end_cap.volumes, (-1, 1), strict=True):
            if volume is not None:
                for i, z in enumerate(sorted(side * z for z in end_cap.positions)):
                    layers[volume, 2 * i + end_cap.first_layer] = _build_disc(end_cap, z)
    layers = dict(sorted(layers.items()))
    ids = [np.column_stack(np.broadcast_arrays(*ids, np.arange(len(rows)) + 1)) for ids, rows in layers.items()]
    return join_module_table(np.vstack(ids), np.vstack(list(layers.values())))


def join_module_table(ids: Array, values: Array) -> pd.DataFrame:
    """From the (n, 3) ID_COLUMNS and the (n, 19) FLOAT_COLUMNS."""
    return pd.concat([pd.DataFrame(ids, columns=ID_COLUMNS), pd.DataFrame(values, columns=FLOAT_COLUMNS)], axis=1)
