"""The record of a Kalman filter that runs along one track, and of that track on each layer that it crosses."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, Record, allocate_aligned, define_record
from pairnet.backend.compilation import inline_function, view_function
from pairnet.event_data.grid_search import WINDOW
from pairnet.event_data.tracks import MAX_TRACK_HITS
from pairnet.propagation.kalman import STATE

MAX_TRACK_STATES = 24
MAX_HITS_PER_LAYER = 4  # modules that overlap at a corner
UNPREDICTED_LAYERS = 2  # a filter's first layers with hits say nothing about the fit
MIN_CONSTRAINING_LAYERS = 3  # with hits, after which a state predicts the next hit

TRACK_STATE = define_record(
    hits=(np.int32, MAX_HITS_PER_LAYER),  # the first is NO_HIT at a hole
    hit_count=np.int32,
    layer=np.int32,
    coverage=np.float32,  # the probability that the track crosses a module
    dimension_count=np.int32,  # the coordinates that its hits measure
    **dict.fromkeys(["llr", "chi2"], np.float32),  # of its first hit
    overlap_llr=np.float32,  # summed over its other hits
    **dict.fromkeys(["total_chi2", "cluster_llr"], np.float32),  # summed over all its hits
)
type TrackStateArray = Array  # (n,) TRACK_STATE records, in order of propagation

TRACK_FILTER = define_record(
    state=STATE,
    last_state=STATE,  # after the last layer with a hit
    scattering_scale=np.float32,
    hole_count=np.float32,  # since the last hit
    layer_count=np.int32,  # of earlier layers with hits
    next_hit=np.int32,  # that the next step concerns, or NO_HIT
    **dict.fromkeys(["visited_layers", "hole_layers"], np.int64),  # bits; holes may lie between the known hits
    window=WINDOW,  # on the current layer
    modules=(np.int32, MAX_HITS_PER_LAYER),  # of its hits there, and then -1
    navigates=np.bool_,  # the next layer need not be that of a known hit
    is_active=np.bool_,
    min_llr=np.float32,  # of a further hit on the current layer
    capacity=np.int32,  # for further hits
    state_count=np.int32,  # of finished layers; 0 if no helix passes through the known hits
    # The filter was given its known hits. Those from `used_count` up to `layer_end` are on the current layer.
    **dict.fromkeys(["used_count", "layer_end", "known_count"], np.int32),
    track_state=TRACK_STATE,  # of the current layer
    known_hits=(np.int32, MAX_TRACK_HITS),
    track_states=(TRACK_STATE, MAX_TRACK_STATES),
    predictions=(STATE, MAX_TRACK_STATES),  # on each layer, before its hits; only the fitter stores them
)
type FilterArray = Array  # (batch_size,) TRACK_FILTER records


class FilterPairs(NamedTuple):
    """The two filters of each track of a batch."""

    forward: FilterArray
    backward: FilterArray


def create_filter_pairs(batch_size: int) -> FilterPairs:
    return FilterPairs(allocate_aligned(batch_size, TRACK_FILTER), allocate_aligned(batch_size, TRACK_FILTER))


@view_function
def get_track_states(track: Record) -> TrackStateArray:
    states: TrackStateArray = track.track_states[: track.state_count]
    return states


@inline_function
def list_hits_in_reverse(track_states: TrackStateArray, output: IndexArray) -> int:
    """Write the hits of `track_states` to `output`, from the last layer to the first. Returns their count."""
    count = 0
    for n in range(len(track_states) - 1, -1, -1):
        for j in range(track_states[n].hit_count):
            output[count] = track_states[n].hits[j]
            count += 1
    return count
