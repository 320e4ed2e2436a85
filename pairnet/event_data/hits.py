"""The record of one hit, as kernels read it."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, Record, define_record
from pairnet.backend.compilation import inline_function
from pairnet.backend.lanes import to_float, where
from pairnet.detector.geometry import Geometry
from pairnet.detector.surfaces import transform_to_local

# It fills one cache line exactly.
HIT = define_record(
    **dict.fromkeys(["x", "y", "z", "r", "phi"], np.float32),  # mm and radians
    log_density=np.float32,  # of the hits around it in its grid, per mm²
    **dict.fromkeys(["sigma_u", "sigma_v"], np.float32),  # mm; along a strip, that of a uniform distribution
    value_sum=np.float32,  # of its cells
    module=np.int32,
    row=np.int32,  # in the event's table
    index=np.int32,  # among all the event's sorted hits
    grid_bin=np.int32,
    overlap_hit=np.int32,  # the index in its grid of the nearest hit on an overlapping module, or its own
    size_u=np.int16,  # of its cluster, in the cells of its layer's coarsest modules
    size_v=np.int16,
    cell_count=np.int8,  # 0 if unknown
    module_proximity=np.int8,  # how close the nearest hit on its module is, from 1 up; 0 if not measured
    layer=np.int8,
    slant=np.int8,  # the sign of the correlation between its cells' u and v
)
MAX_INT8 = np.iinfo(np.int8).max

type HitArray = Array  # (hit_count,) HIT records


class Measurements(NamedTuple):
    """All that reconstruction sees of an event."""

    hits: HitArray
    geometry: Geometry  # with this event's sensor depths and largest errors


def has_clusters(hits: HitArray) -> bool:
    return bool(hits["cell_count"][:1].any() or hits["cell_count"].any())  # the first nearly always decides


@inline_function
def get_layer_coordinate(geometry: Geometry, hit: Record) -> float:
    """z on a barrel, and r on a disc."""
    return where(hit.layer < geometry.barrel_count, hit.z, hit.r)


@inline_function
def compute_edge_proximity(geometry: Geometry, hit: Record) -> float:
    """0 on the center line of the hit's module, and 1 at its edge in u."""
    module = geometry.modules[hit.module]
    u, v, _ = transform_to_local(module, hit.x, hit.y, hit.z)
    return to_float(abs(u) / (module.half_u + module.taper * v))
