"""Calibrating the pixels' cell values, in any unit or read-out, against the shapes of their clusters.

The networks take a pixel cluster's value sum as the particle's path through the sensor, in mm.
"""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FloatArray
from pairnet.backend.compilation import kernel
from pairnet.detector.geometry import Geometry
from pairnet.detector.layers import PIXEL
from pairnet.event_data.hits import HitArray

MAX_DEPTH_CLUSTER_SIZE = 3  # cells in u and in v, of a pixel cluster whose value sum measures the sensor depth
IN_PLANE_FACTOR_U = 0.5  # a cluster's squared path along u, over its squared extent
IN_PLANE_FACTOR_V = 0.8  # the same along v, for a cluster of up to MAX_DEPTH_CLUSTER_SIZE
DEFAULT_DEPTH = 2  # in units of module_t, which is a half thickness
PLAUSIBLE_DEPTHS = (0.4, 4.0)  # in units of module_t; outside them, the values are not in mm
MIN_LONG_RADIUS, MIN_LONG_Z = 60.0, 300.0  # mm, of a barrel hit whose path lies mostly in the sensor's plane
MIN_SAMPLE_SIZE = 20  # clusters, to measure a unit or a spread
MIN_SHAPE_SAMPLE_SIZE = 2500  # clusters, to measure the depth from lengths; among fewer, noise hits bias it
MAX_SAMPLE_SIZE = 4096  # depths, to measure their spread
MAX_UNIT_CHECK_HITS = 16_384  # a sample is enough to confirm that the values are in mm
UNIT_TOLERANCE = 0.01  # relative; within it and the sample's error, the values are taken as mm
UNIT_SAMPLE_ERROR = 0.15  # three standard errors of the unit, times the square root of the sample size
UNIT_ITERATIONS = 3  # the depth and the unit depend on each other; each iteration cuts the error about tenfold
# Interquartile range over median, of the depths from values that measure the path. The second counts over depth².
MAX_DEPTH_SPREAD, THIN_SENSOR_SPREAD = 0.135, 0.08
SHAPE_Z_RANGE = (170.0, 340.0)  # mm; three widths of a long beam spot from the center and from the barrel's end
MAX_DEPTH_MISMATCH = 0.05  # relative, between the depths from rescaled values and from cluster lengths


@kernel
def _fill_depths(geometry: Geometry, hits: HitArray, values: FloatArray, depths: Array) -> tuple[int, int]:
    """List the depth that each small pixel cluster's value sum implies, in units of module_t.

    depths[0] gets those of the discs, and depths[1] those of the barrels. Returns their counts.
    """
    disc_count = barrel_count = 0
    for i in range(len(hits)):
        hit, layer = hits[i], geometry.layers[hits[i].layer]
        if hit.cell_count and layer.sensor_type == PIXEL and max(hit.size_u, hit.size_v) <= MAX_DEPTH_CLUSTER_SIZE:
            extent_u, extent_v = (hit.size_u - 1) * layer.pitch_u, (hit.size_v - 1) * layer.pitch_v
            in_plane2 = extent_u**2 * IN_PLANE_FACTOR_U + extent_v**2 * IN_PLANE_FACTOR_V
            depth = math.sqrt(max(values[i] ** 2 - in_plane2, 0.0)) / layer.module_t
            depths[0, disc_count] = depths[1, barrel_count] = depth
            disc_count += (depth > 0) & (not layer.is_barrel)
            barrel_count += (depth > 0) & layer.is_barrel
    return disc_count, barrel_count


def _measure_depths(hits: HitArray, values: FloatArray, geometry: Geometry) -> list[FloatArray]:
    """From the value sums of the small pixel clusters: those of the discs, and those of the barrels."""
    depths = np.empty((2, len(hits)), np.float32)
    return [row[:count] for row, count in zip(depths, _fill_depths(geometry, hits, values, depths), strict=True)]


def _is_noisy(depths: FloatArray) -> bool:
    if len(depths) < MIN_SAMPLE_SIZE:
        return False
    low, median, high = np.quantile(depths[:: 1 + len(depths) // MAX_SAMPLE_SIZE], [0.25, 0.5, 0.75])
    return bool((high - low) / median > MAX_DEPTH_SPREAD + THIN_SENSOR_SPREAD / median**2)


def _set_depths(geometry: Geometry, disc_depth: float, barrel_depth: float) -> Geometry:
    layers = geometry.layers.copy()
    layers["depth"] = layers["module_t"] * np.where(layers["is_barrel"], barrel_depth, disc_depth)
    return geometry._replace(layers=layers)


def _get_layer_values(hits: HitArray, geometry: Geometry, name: str) -> Array:
    return np.asarray(geometry.layers[name][hits["layer"]])


def _estimate_paths(hits: HitArray, geometry: Geometry) -> FloatArray:
    """The path through the sensor in mm, from each cluster's shape alone."""
    extent_u, extent_v = ((hits[f"size_{x}"] - 1) * _get_layer_values(hits, geometry, f"pitch_{x}") for x in "uv")
    depth = _get_layer_values(hits, geometry, "depth")
    return np.asarray(np.sqrt(depth**2 + IN_PLANE_FACTOR_U * extent_u**2 + extent_v**2))


def _is_pixel_cluster(hits: HitArray, geometry: Geometry) -> Array:
    return np.asarray((hits["cell_count"] > 0) & (_get_layer_values(hits, geometry, "sensor_type") == PIXEL))


def _select_barrel_clusters(hits: HitArray, geometry: Geometry, min_z: float) -> HitArray:
    """The pixel clusters beyond MIN_LONG_RADIUS and |z| = `min_z`."""
    layers = geometry.layers
    is_selected = layers["is_barrel"] & (layers["sensor_type"] == PIXEL) & (layers["position"] > MIN_LONG_RADIUS)
    candidates = hits.take(np.flatnonzero(is_selected[hits["layer"]] & (np.abs(hits["z"]) > min_z)))
    return candidates[candidates["cell_count"] > 0]


def _measure_shape_depth(hits: HitArray, geometry: Geometry) -> float:
    """Of the barrels, in units of module_t. A cluster's length is the depth times cot(theta)."""
    clusters = _select_barrel_clusters(hits, geometry, 0)
    pitch, module_t = (_get_layer_values(clusters, geometry, name) for name in ("pitch_v", "module_t"))
    z = np.abs(clusters["z"])
    depths = (clusters["size_v"] - 1) * pitch * clusters["r"] / z / module_t
    depth = np.median(depths[z > MIN_LONG_Z]).clip(*PLAUSIBLE_DEPTHS)
    # A selection on z favors vertices that add to it, so select again on the z that each length predicts.
    is_selected = (SHAPE_Z_RANGE[0] < z * depths / depth) & (z * depths / depth < SHAPE_Z_RANGE[1])
    return float(np.median(depths[is_selected]).clip(*PLAUSIBLE_DEPTHS) if is_selected.any() else depth)


def _measure_unit(long_clusters: HitArray, geometry: Geometry) -> float:
    """The value that one mm of path gives."""
    return float(np.median(long_clusters["value_sum"] / _estimate_paths(long_clusters, geometry)))


class ValueCalibration(NamedTuple):
    geometry: Geometry  # with the depths that the value sums imply
    is_plausible: bool  # as depths in mm
    is_noisy: bool  # the clusters disagree on them


def _calibrate_depths(hits: HitArray, values: FloatArray, geometry: Geometry) -> ValueCalibration:
    samples = _measure_depths(hits, values, geometry)
    depths = [float(np.median(sample)) if len(sample) else DEFAULT_DEPTH for sample in samples]
    is_plausible = any(map(len, samples)) and PLAUSIBLE_DEPTHS[0] < min(depths) <= max(depths) < PLAUSIBLE_DEPTHS[1]
    return ValueCalibration(_set_depths(geometry, *depths), is_plausible, any(map(_is_noisy, samples)))


def _rescale_values(hits: HitArray, values: FloatArray, geometry: Geometry) -> ValueCalibration:
    """Convert the pixels' `value_sum` to mm, in place. Values that are not proportional to the path count as noisy."""
    geometry = _set_depths(geometry, DEFAULT_DEPTH, _measure_shape_depth(hits, geometry))
    is_reliable = len(_select_barrel_clusters(hits, geometry, MIN_LONG_Z)) >= MIN_SHAPE_SAMPLE_SIZE
    calibration = from_shapes = ValueCalibration(geometry, is_plausible=is_reliable, is_noisy=True)
    for _ in range(UNIT_ITERATIONS):
        if (unit := _measure_unit(_select_barrel_clusters(hits, geometry, MIN_LONG_Z), calibration.geometry)) <= 0:
            return from_shapes
        values /= unit
        np.copyto(hits["value_sum"], values, where=_is_pixel_cluster(hits, geometry))
        calibration = _calibrate_depths(hits, values, geometry)
    mismatch = abs(calibration.geometry.layers["depth"][0] / geometry.layers["depth"][0] - 1)  # layer 0 is a barrel
    is_proportional = calibration.is_plausible and not calibration.is_noisy and mismatch < MAX_DEPTH_MISMATCH
    return calibration if is_proportional else from_shapes


def calibrate_values(hits: HitArray, values: FloatArray, geometry: Geometry) -> Geometry:
    """Convert the pixels' `value_sum` to mm, in place. Returns the geometry with the event's sensor depths.

    `values` has each hit's value sum in float64, and is modified too.
    Values that do not measure the path, as with binary read-out, are replaced by an estimate from the cluster's shape.
    If there are too few clusters for that, the cells are not used.
    """
    calibration = _calibrate_depths(hits, values, geometry)
    long_clusters = _select_barrel_clusters(hits[:: 1 + len(hits) // MAX_UNIT_CHECK_HITS], geometry, MIN_LONG_Z)
    if len(long_clusters) >= MIN_SAMPLE_SIZE:
        tolerance = UNIT_TOLERANCE + UNIT_SAMPLE_ERROR / math.sqrt(len(long_clusters))
        if not calibration.is_plausible or abs(_measure_unit(long_clusters, calibration.geometry) - 1) > tolerance:
            calibration = _rescale_values(hits, values, geometry)
    if not calibration.is_plausible:
        hits["cell_count"] = 0
        return geometry
    if calibration.is_noisy:
        is_pixel = _is_pixel_cluster(hits, geometry)
        hits["value_sum"][is_pixel] = _estimate_paths(hits[is_pixel], calibration.geometry)
    return calibration.geometry
