"""The 11 features of one hit, and the names of the 27 features of a pair. Importing this does not load torch."""

import numpy as np

from pairnet.backend.arrays import FeatureTable
from pairnet.backend.compilation import kernel
from pairnet.backend.intrinsics import store_tuple
from pairnet.backend.lanes import to_float
from pairnet.detector.geometry import Geometry
from pairnet.event_data.clusters import compute_cluster_directions
from pairnet.event_data.hits import HitArray, Measurements

DIRECTIONS = ("first", "second")  # the two unit vectors that a cluster's shape allows
HIT_FEATURES = ["x", "y", "z", "cells", "value", *(f"{vector}_{axis}" for vector in DIRECTIONS for axis in "xyz")]

# Hit a is the nearer to the beam line. A network's input names state the coordinate frame that it was trained in.
DETECTOR_FRAME_INPUTS = [
    *(f"{name}_{hit}" for hit in "ab" for name in HIT_FEATURES),
    *(f"cos_{vector}_{hit}" for hit in "ab" for vector in DIRECTIONS),
    "z0",
]
PAIR_FRAME_INPUTS = [f"pair_frame_{name}" for name in DETECTOR_FRAME_INPUTS]
FRAME_INPUTS = {"detector": DETECTOR_FRAME_INPUTS, "pair": PAIR_FRAME_INPUTS}


@kernel
def _fill_hit_features(geometry: Geometry, hits: HitArray, features: FeatureTable) -> None:
    """Write the HIT_FEATURES of hits[i] to features[i]; positions are in mm."""
    for i in range(len(hits)):
        hit = hits[i]
        directions = compute_cluster_directions(hit, geometry.modules[hit.module], geometry.layers[hit.layer])
        value_sum = to_float(hit.value_sum) if hit.cell_count else 0.0
        store_tuple(features[i], (hit.x, hit.y, hit.z, hit.cell_count, value_sum, directions))


def compute_hit_features(measurements: Measurements) -> FeatureTable:
    """The HIT_FEATURES of each hit. All but the position are zero for a hit without cells."""
    features = np.empty((len(measurements.hits), len(HIT_FEATURES)), np.float32)
    _fill_hit_features(measurements.geometry, measurements.hits, features)
    return features
