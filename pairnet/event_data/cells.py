"""From an event's cells to the cluster of each hit, checked against the hit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray, IntArray, convert_column
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import to_int64
from pairnet.backend.threads import map_parallel, split_tasks
from pairnet.detector.geometry import Geometry
from pairnet.detector.layers import PIXEL
from pairnet.detector.surfaces import transform_to_local
from pairnet.errors import InputError
from pairnet.event_data.hits import MAX_INT8, HitArray

MAX_CLUSTER_OFFSET = 3.0  # mm between a hit and the center of its cells, along u; along v, plus one pitch
MAX_MISPLACED_FRACTION = 0.1  # of the clusters, beyond that offset
MAX_REPEATED_FRACTION, MAX_REPEATED_COUNT = 0.002, 3  # of the clusters; the official events have about 10 each


class CellColumns(NamedTuple):
    """In ascending order of `hit_id`."""

    hit_id: IntArray
    u: IntArray  # ch0
    v: IntArray  # ch1
    value: FloatArray


class CellSums(NamedTuple):
    """Of one cluster, in cells."""

    extent_u: int
    extent_v: int
    u: int
    v: int
    uv: int
    value: float


class ClusterCounts(NamedTuple):
    total: int
    misplaced_u: int  # whose cells are not at the hit's position in u
    misplaced_v: int
    repeated: int  # that have more cells than their bounding box


def sort_cells(cells: pd.DataFrame) -> CellColumns:
    hit_ids, u, v = (convert_column(cells[name], np.int64) for name in ("hit_id", "ch0", "ch1"))
    if (hit_ids[1:] < hit_ids[:-1]).any():
        return sort_cells(cells.take(np.argsort(hit_ids, kind="stable")))
    return CellColumns(hit_ids, u, v, convert_column(cells["value"], float))


@inline_function
def _sum_cells(cells: CellColumns, start: int) -> tuple[CellSums, int]:
    """Of the hit whose cells begin at row `start`; and the row after them."""
    row = np.uint64(start)
    hit_id, min_u, max_u, min_v, max_v = cells.hit_id[row], cells.u[row], cells.u[row], cells.v[row], cells.v[row]
    sum_u, sum_v, sum_uv, value = 0, 0, 0, 0.0
    while row < np.uint64(len(cells.hit_id)) and cells.hit_id[row] == hit_id:
        u, v = cells.u[row], cells.v[row]
        min_u, max_u, min_v, max_v = min(min_u, u), max(max_u, u), min(min_v, v), max(max_v, v)
        sum_u, sum_v, sum_uv, value = sum_u + u, sum_v + v, sum_uv + u * v, value + cells.value[row]
        row += np.uint64(1)
    return CellSums(max_u - min_u, max_v - min_v, sum_u, sum_v, sum_uv, value), to_int64(row)


@kernel
def _fill_clusters(
    geometry: Geometry, cells: CellColumns, start: int, hit_ids: IntArray, hits: HitArray, values: FloatArray
) -> ClusterCounts:
    """Set the cluster fields and value sums of `hits`, from the cells at row `start` and after it.

    It counts the clusters that contradict their hits.
    """
    count = misplaced_u = misplaced_v = repeated = 0
    for i in range(len(hits)):
        hit, hit_id = hits[i], hit_ids[hits[i].row]
        while start < len(cells.hit_id) and cells.hit_id[start] < hit_id:
            start += 1
        if start == len(cells.hit_id) or cells.hit_id[start] != hit_id:
            continue
        sums, end = _sum_cells(cells, start)
        cell_count, start, values[i] = end - start, end, sums.value
        module, layer = geometry.modules[hit.module], geometry.layers[hit.layer]
        hit.cell_count = min(cell_count, MAX_INT8)
        # The networks know strips only as digital, with a value of 1 for each cell.
        hit.value_sum = sums.value if layer.sensor_type == PIXEL else cell_count
        hit.size_u = 1 + int(0.5 + sums.extent_u * module.pitch_u / layer.pitch_u)
        hit.size_v = 1 + int(0.5 + sums.extent_v * module.pitch_v / layer.pitch_v)
        hit.slant = min(max(sums.uv * cell_count - sums.u * sums.v, -1), 1)
        u, v, _ = transform_to_local(module, hit.x, hit.y, hit.z)
        offset_u = u + module.readout_half_u - (sums.u / cell_count + 0.5) * module.pitch_u
        offset_v = v + module.half_v - (sums.v / cell_count + 0.5) * module.pitch_v
        misplaced_u += abs(offset_u) > MAX_CLUSTER_OFFSET
        misplaced_v += abs(offset_v) > MAX_CLUSTER_OFFSET + layer.pitch_v
        repeated += cell_count > (sums.extent_u + 1) * (sums.extent_v + 1)
        count += 1
    return ClusterCounts(count, misplaced_u, misplaced_v, repeated)


def add_clusters(
    hits: HitArray, hit_ids: IntArray, cells: CellColumns, geometry: Geometry, source: str, threads: int
) -> FloatArray:
    """Set the cluster fields of `hits`, which ascend in id, and return their value sums. Neither is calibrated yet.

    `hit_ids` is by row of the event's table.
    """
    values = np.zeros(len(hits))

    def fill_part(part: slice) -> ClusterCounts:
        start = int(cells.hit_id.searchsorted(hit_ids[hits["row"][part.start]])) if len(hits) else 0
        return _fill_clusters(geometry, cells, start, hit_ids, hits[part], values[part])

    counts = ClusterCounts(*np.sum(map_parallel(fill_part, split_tasks(len(hits), threads), threads), axis=0))
    if len(cells.hit_id) and len(hits) and not counts.total:
        raise InputError(f"{source}: no hit_id is among the hits; are these another event's cells?")
    if counts.misplaced_u > MAX_MISPLACED_FRACTION * counts.total:
        raise InputError(
            f"{source}: the cells' ch0 is not at their hits' positions; are they another event's, "
            "or of another pitch? cells=false ignores them"
        )
    if counts.misplaced_v > MAX_MISPLACED_FRACTION * counts.total:
        raise InputError(f"{source}: the cells' ch1 is not at their hits' positions; correct it, or give cells=false")
    if counts.repeated > max(MAX_REPEATED_FRACTION * counts.total, MAX_REPEATED_COUNT):
        raise InputError(f"{source}: {counts.repeated:,} hits list a cell more than once; remove the repeated rows")
    return values
