"""A module: a planar trapezoid with the local axes u and v in its plane, and the normal w."""

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, Record, define_record
from pairnet.backend.compilation import inline_function
from pairnet.backend.lanes import Lanes, to_float
from pairnet.detector.module_table import AXIS_COLUMNS, CENTER_COLUMNS

MODULE = define_record(
    **dict.fromkeys(["ux", "uy", "uz", "vx", "vy", "vz", "wx", "wy", "wz"], np.float32),  # unit vectors
    **dict.fromkeys(["x", "y", "z"], np.float32),  # of its center, mm
    **dict.fromkeys(["half_u", "taper", "half_v"], np.float32),  # its half width in mm is half_u + taper * v
    layer=np.int32,
    **dict.fromkeys(["pitch_u", "pitch_v", "readout_half_u"], np.float32),  # its cells form a centered rectangle, mm
)
type ModuleArray = Array  # (module_count,) MODULE records


def build_modules(table: pd.DataFrame) -> ModuleArray:
    modules = np.zeros(len(table), MODULE)
    for i, coordinate in enumerate("xyz"):
        modules[coordinate] = table[CENTER_COLUMNS[i]]
        for axis, columns in AXIS_COLUMNS.items():
            modules[axis + coordinate] = table[columns[i]]
    modules["half_u"] = (table.module_minhu + table.module_maxhu) / 2
    modules["taper"] = (table.module_maxhu - table.module_minhu) / (2 * table.module_hv)
    modules["half_v"], modules["readout_half_u"] = table.module_hv, table.readout_hu
    modules["pitch_u"], modules["pitch_v"] = table.pitch_u, table.pitch_v
    return modules


def transform_to_global(modules: ModuleArray, u: Array, v: Array) -> list[Array]:
    """x, y and z in mm. The last axis of `u` and `v` runs over `modules`."""
    return [modules[axis] + u * modules["u" + axis] + v * modules["v" + axis] for axis in "xyz"]


@inline_function
def transform_to_local(module: Record, x: float, y: float, z: float) -> tuple[float, float, float]:
    """u, v and w in mm."""
    x, y, z = x - module.x, y - module.y, z - module.z
    return (
        x * module.ux + y * module.uy + z * module.uz,
        x * module.vx + y * module.vy + z * module.vz,
        x * module.wx + y * module.wy + z * module.wz,
    )


@inline_function
def is_strip(module: Record, sigma_v: float) -> Lanes:
    """Whether a hit measures only u: its error along v is that of a uniform distribution over the module."""
    return sigma_v > 0.5 * to_float(module.half_v)


def build_tangent_modules(x: Array, y: Array, z: Array, is_barrel: Array, half_size: float) -> ModuleArray:
    """A square module at each position, with u along phi and v along the layer coordinate."""
    modules, radius = np.zeros(len(x), MODULE), np.hypot(x, y) + 1e-9
    modules["x"], modules["y"], modules["z"] = x, y, z
    modules["ux"], modules["uy"] = -y / radius, x / radius
    for axis, is_radial in (("v", ~is_barrel), ("w", is_barrel)):
        modules[axis + "x"], modules[axis + "y"] = is_radial * x / radius, is_radial * y / radius
        modules[axis + "z"] = ~is_radial
    modules["half_u"] = modules["half_v"] = half_size
    return modules
