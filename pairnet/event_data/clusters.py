"""What the cluster of a hit says about the direction of its track."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.lanes import to_float, where
from pairnet.detector.geometry import Geometry
from pairnet.detector.layers import PIXEL
from pairnet.propagation.helix import Helix

MIN_NORMAL_COMPONENT = 1e-3  # bounds the slopes of a track that is parallel to a module

# Tolerances of the bounds on |cot(theta)|, set so that they keep about 99% of true hits.
LENGTH_TOLERANCE = 0.3  # cells
MIN_LENGTH_FACTOR, MAX_LENGTH_FACTOR = 0.8, 1.18
MIN_PATH_FACTOR, MAX_PATH_FACTOR = 0.9, 1.15  # on a pixel cluster's value sum
COT_THETA_TOLERANCE = 0.1
UNBOUNDED_COT_THETA = 1e6

type Vector = tuple[float, float, float]


class ClusterShape(NamedTuple):
    """That a track would leave."""

    extent_u: float  # signed, in cells, of the charge on the readout side
    extent_v: float
    path: float  # through the sensor, mm


@inline_function
def compute_local_slopes(module: Record, h: Helix) -> tuple[float, float]:
    """du/dw and dv/dw of a track in a module's frame."""
    w = module.wx * h.cos_phi + module.wy * h.sin_phi + module.wz * h.cot_theta
    inverse = math.copysign(1 / max(abs(w), MIN_NORMAL_COMPONENT), w)
    u = module.ux * h.cos_phi + module.uy * h.sin_phi + module.uz * h.cot_theta
    v = module.vx * h.cos_phi + module.vy * h.sin_phi + module.vz * h.cot_theta
    return u * inverse, v * inverse


@inline_function
def predict_cluster(layer: Record, slope_u: float, slope_v: float) -> ClusterShape:
    return ClusterShape(
        extent_u=(slope_u - layer.lorentz_angle) * layer.depth / layer.pitch_u,
        extent_v=slope_v * layer.depth / layer.pitch_v,
        path=to_float(layer.depth * math.sqrt(1 + slope_u * slope_u + slope_v * slope_v)),
    )


@inline_function
def compute_cot_theta_range(geometry: Geometry, hit: Record, use_value_sum: bool) -> tuple[float, float]:
    """In a barrel, a cluster's length bounds |cot(theta)|: a test that is far cheaper than a network."""
    layer = geometry.layers[hit.layer]
    inverse_depth, is_measured = 1 / layer.depth, (hit.cell_count > 0) & layer.is_barrel
    low = max(hit.size_v - 2 - LENGTH_TOLERANCE, 0.0) * layer.pitch_v * inverse_depth * MIN_LENGTH_FACTOR
    high = (hit.size_v + LENGTH_TOLERANCE) * layer.pitch_v * inverse_depth * MAX_LENGTH_FACTOR
    if use_value_sum:  # in pixels it is the path, whose other components are the depth and the width
        path, width = hit.value_sum * inverse_depth, hit.size_u * layer.pitch_u * inverse_depth
        path_low = math.sqrt(max((MIN_PATH_FACTOR * path) ** 2 - 1 - width * width, 0.0))
        path_high = math.sqrt(max((MAX_PATH_FACTOR * path) ** 2 - 1, 0.0)) + COT_THETA_TOLERANCE
        is_pixel = layer.sensor_type == PIXEL
        low, high = where(is_pixel, max(low, path_low), low), where(is_pixel, min(high, path_high), high)
    return where(is_measured, low, 0.0), where(is_measured, high, UNBOUNDED_COT_THETA)


@inline_function
def _compute_global_direction(module: Record, u: float, v: float, w: float) -> Vector:
    scale = 1 / math.sqrt(u * u + v * v + w * w + 1e-30)
    return (
        scale * (u * module.ux + v * module.vx + w * module.wx),
        scale * (u * module.uy + v * module.vy + w * module.wy),
        scale * (u * module.uz + v * module.vz + w * module.wz),
    )


@inline_function
def compute_cluster_directions(hit: Record, module: Record, layer: Record) -> tuple[Vector, Vector]:
    """The two unit vectors that a cluster's extents and the sensor's depth allow; zero for a hit without cells.

    They mirror each other in v. If the cluster is slanted, the first follows it.
    """
    has_cells = 1.0 if hit.cell_count else 0.0
    u, v = has_cells * (hit.size_u - 1) * layer.pitch_u, has_cells * (hit.size_v - 1) * layer.pitch_v
    v, w = -v if hit.slant < 0 else v, has_cells * layer.depth
    return _compute_global_direction(module, u, v, w), _compute_global_direction(module, u, -v, w)
