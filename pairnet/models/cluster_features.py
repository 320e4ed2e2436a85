"""What the compact networks see of a hit's cluster, given the direction of a track."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import FeatureTable, Record, VectorArray
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.intrinsics import store_tuple
from pairnet.backend.lanes import is_any, to_float, where
from pairnet.detector.geometry import Geometry
from pairnet.detector.layers import PIXEL
from pairnet.event_data.clusters import ClusterShape, compute_local_slopes, predict_cluster
from pairnet.event_data.hits import HitArray
from pairnet.models.compact_mlp import PackedNetwork, compute_logits
from pairnet.models.feature_scales import PATH_EXCESS_SCALE
from pairnet.propagation.helix import Helix


class CellFeatures(NamedTuple):
    """A cluster against the one that a track would leave. All zero for a hit without cells."""

    has_cells: float
    extra_u: float  # cells more than expected
    extra_v: float
    extra_path: float  # the value sum over the expected path, less one; pixels only
    slant: float  # 1 if it is slanted as expected, -1 if in the mirrored direction
    log_size_u: float
    log_size_v: float


class ClusterFeatures(NamedTuple):
    expected_u: float
    expected_v: float
    sensor: float
    barrel: float
    log_cells: float


CLUSTER_INPUTS = [*ClusterFeatures._fields, *CellFeatures._fields]


@inline_function
def _predict_cluster_at_hit(geometry: Geometry, hit: Record, h: Helix) -> ClusterShape:
    slope_u, slope_v = compute_local_slopes(geometry.modules[hit.module], h)
    return predict_cluster(geometry.layers[hit.layer], slope_u, slope_v)


@inline_function
def compute_cell_features(geometry: Geometry, hit: Record, h: Helix) -> CellFeatures:
    has_cells = to_float(hit.cell_count > 0)
    if not is_any(hit.cell_count > 0):
        zero = has_cells  # a number or lanes, like `hit`
        return CellFeatures(zero, zero, zero, zero, zero, zero, zero)
    expected, is_pixel = _predict_cluster_at_hit(geometry, hit, h), geometry.layers[hit.layer].sensor_type == PIXEL
    extra_path = where(is_pixel, (hit.value_sum / expected.path - 1) / PATH_EXCESS_SCALE, 0.0)
    return CellFeatures(
        has_cells=has_cells,
        extra_u=has_cells * signed_log(hit.size_u - 1 - abs(expected.extent_u)),
        extra_v=has_cells * signed_log(hit.size_v - 1 - abs(expected.extent_v)),
        extra_path=has_cells * signed_log(extra_path),
        slant=has_cells * hit.slant * math.copysign(1.0, expected.extent_u * expected.extent_v),
        log_size_u=has_cells * approximate_log(hit.size_u),
        log_size_v=has_cells * approximate_log(hit.size_v),
    )


@inline_function
def _compute_cluster_features(geometry: Geometry, hit: Record, h: Helix) -> tuple[ClusterFeatures, CellFeatures]:
    layer, expected = geometry.layers[hit.layer], _predict_cluster_at_hit(geometry, hit, h)
    features = ClusterFeatures(
        expected_u=signed_log(abs(expected.extent_u)),
        expected_v=signed_log(abs(expected.extent_v)),
        sensor=to_float(layer.sensor_type),
        barrel=to_float(layer.is_barrel),
        log_cells=approximate_log(hit.cell_count),
    )
    return features, compute_cell_features(geometry, hit, h)


@inline_function
def compute_cluster_llr(geometry: Geometry, network: PackedNetwork, hit: Record, h: Helix) -> float:
    """The log-likelihood ratio of a hit's cluster: from a track in this direction, against a neighbor's cluster."""
    if not is_any(hit.cell_count > 0):
        return 0.0
    return where(hit.cell_count > 0, compute_logits(network, _compute_cluster_features(geometry, hit, h)), 0.0)


@kernel
def fill_cluster_table(geometry: Geometry, hits: HitArray, directions: VectorArray, table: FeatureTable) -> None:
    """Write the CLUSTER_INPUTS of hits[i] with a track along directions[i] to table[i]."""
    for i in range(len(directions)):
        x, y, z = directions[i, 0], directions[i, 1], directions[i, 2]
        transverse = math.sqrt(x * x + y * y)
        h = Helix(0.0, 0.0, 0.0, x / transverse, y / transverse, z / transverse, 0.0)
        store_tuple(table[i], _compute_cluster_features(geometry, hits[i], h))
