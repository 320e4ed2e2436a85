"""Layer connections: two layers that tracks cross in turn, with search limits that contain most of those tracks."""

from typing import Any

import numpy as np

from pairnet.backend.arrays import Array, define_record
from pairnet.detector.geometry import Detector

PROMPT, DISPLACED = KINDS = "prompt", "displaced"  # tracks from the beam spot, and tracks from anywhere
ALL_PAIRS_PREFIX = "paper_"  # on the kind, for the connections of the 27-feature networks

# The field names are the keys of `model.json`. Lengths are in mm.
LAYER_CONNECTION = define_record(
    inner=np.int32,  # layer indices
    outer=np.int32,
    share=float,  # the fraction of tracks that take it, of those that leave `inner` or that reach `outer`, if fewer
    # A prompt connection bounds the helix through the beam line.
    curvature=np.float32,  # 1/mm
    z0=np.float32,  # its distance from the vertex
    # A displaced connection is an ellipse on the outer layer, for inner hits with layer coordinates from low to high.
    low=np.float32,
    high=np.float32,
    offset=np.float32,  # the ellipse's center has the layer coordinate offset + slope * (that of the inner hit)
    slope=np.float32,
    half_along=np.float32,  # its half axis in the layer coordinate
    half_phi=np.float32,
)
CONNECTION_KEYS = {
    PROMPT: ("inner", "outer", "share", "curvature", "z0"),
    DISPLACED: ("inner", "outer", "share", "low", "high", "offset", "slope", "half_along", "half_phi"),
}

type ConnectionArray = Array  # (connection_count,) LAYER_CONNECTION records, sorted by inner and outer layer
type StoredConnection = dict[str, Any]  # CONNECTION_KEYS, with each layer as its volume id and layer id


def build_connection_array(stored: list[StoredConnection], kind: str, detector: Detector) -> ConnectionArray:
    """Those of the stored connections whose layers the detector has."""
    layer_indices = {ids: i for i, ids in enumerate(detector.layout.layer_ids)}
    connections = np.zeros(len(stored), LAYER_CONNECTION)
    for key in CONNECTION_KEYS[kind]:
        values = [connection[key] for connection in stored]
        connections[key] = (
            [layer_indices.get(tuple(ids), -1) for ids in values] if key in ("inner", "outer") else values
        )
    return np.sort(connections[(connections["inner"] >= 0) & (connections["outer"] >= 0)], order=["inner", "outer"])
