"""The magnetic field of a solenoid, as a polynomial or a map in r and z."""

import math

import numpy as np

from pairnet.backend.arrays import Array, Record, define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import clip
from pairnet.backend.lanes import to_float, to_index, where
from pairnet.detector.field_map import MAP_SHAPE
from pairnet.detector.settings import FIELD_TERM_COUNTS, FieldSettings

UNIFORM, POLYNOMIAL, MAP = range(3)
FIELD = define_record(
    kind=np.int64,
    **dict.fromkeys(["x", "y", "z"], float),  # as in FieldSettings
    coefficients=(float, FIELD_TERM_COUNTS),
    **dict.fromkeys(["max_r", "max_z"], float),  # of a map, mm
    **dict.fromkeys(["br", "bz"], (np.float32, math.prod(MAP_SHAPE))),  # its nodes, row by row
)
type FieldArray = Array  # (1,) FIELD record; numba cannot pass a bare record inside a tuple


def build_field(settings: FieldSettings) -> FieldArray:
    field = np.zeros(1, FIELD)
    if settings.grid is not None:
        for name, values in settings.grid.items():
            field[name] = np.ravel(values)
        field["kind"], field["coefficients"][0, 0, 0] = MAP, field["bz"][0, MAP_SHAPE[1] // 2]
        return field
    field["x"], field["y"], field["z"] = settings.centre
    for a, row in enumerate(settings.coefficients):
        field["coefficients"][0, a, : len(row)] = row
    field["kind"] = POLYNOMIAL if np.count_nonzero(field["coefficients"]) > 1 else UNIFORM
    return field


@inline_function
def get_central_field(field: Record) -> float:
    """Bz at the solenoid's center, in tesla."""
    return field.coefficients[0, 0]


@inline_function
def _interpolate_nodes(values: Array, row: float, column: float) -> float:
    """Bilinear, at fractional indices."""
    i, j = to_float(to_index(min(row, MAP_SHAPE[0] - 2))), to_float(to_index(min(column, MAP_SHAPE[1] - 2)))
    node, weight = i * MAP_SHAPE[1] + j, column - j
    inner = (1 - weight) * values[to_index(node)] + weight * values[to_index(node + 1)]
    outer = (1 - weight) * values[to_index(node + MAP_SHAPE[1])] + weight * values[to_index(node + MAP_SHAPE[1] + 1)]
    return to_float(inner + (row - i) * (outer - inner))


@compiled_function
def _interpolate_map(field: Record, x: float, y: float, z: float) -> tuple[float, float, float]:
    r = math.sqrt(x * x + y * y) + 1e-9
    is_finite = r + abs(z) < math.inf  # unless a filter has diverged
    row = where(is_finite, min(r / field.max_r, 1.0), 0.0) * (MAP_SHAPE[0] - 1)
    column = where(is_finite, clip(0.5 + 0.5 * z / field.max_z, 0.0, 1.0), 0.5) * (MAP_SHAPE[1] - 1)
    radial = _interpolate_nodes(field.br, row, column) / r
    return radial * x, radial * y, _interpolate_nodes(field.bz, row, column)


@compiled_function
def _evaluate_polynomial(field: Record, x: float, y: float, z: float) -> tuple[float, float, float]:
    """The radial part follows from div B = 0."""
    x, y, z = (x - field.x) * 1e-3, (y - field.y) * 1e-3, (z - field.z) * 1e-3
    r2, z2 = x * x + y * y, z * z
    bz = radial = 0.0
    for a in range(FIELD_TERM_COUNTS[0] - 1, -1, -1):
        value = slope = 0.0
        for b in range(FIELD_TERM_COUNTS[1] - 1, -1, -1):
            slope = slope * z2 + value
            value = value * z2 + field.coefficients[a, b]
        bz = bz * r2 + value
        radial = radial * r2 - slope / (a + 1)
    return radial * z * x, radial * z * y, bz


@inline_function
def compute_field(field: Record, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Bx, By and Bz in tesla, at a position in mm."""
    if field.kind == POLYNOMIAL:
        return _evaluate_polynomial(field, x, y, z)
    if field.kind == MAP:
        return _interpolate_map(field, x, y, z)
    return 0.0, 0.0, get_central_field(field)
