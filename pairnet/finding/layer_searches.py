"""The layers on which hit association searches around a fitted track: those that it crosses, and a few beyond."""

import numpy as np

from pairnet.backend.arrays import Array, Record, define_record
from pairnet.backend.compilation import compiled_function
from pairnet.backend.fast_math import signed_log
from pairnet.backend.intrinsics import store_tuple
from pairnet.backend.lanes import LANE_COUNT, to_float
from pairnet.backend.record_lanes import select_lanes
from pairnet.detector.geometry import Geometry
from pairnet.event_data.beam_spot import BeamSpot
from pairnet.event_data.grid_search import WINDOW, store_window
from pairnet.fitting.hit_likelihood import NO_HIT
from pairnet.fitting.smoothing import CROSSING, copy_predictions, get_layer_history, smooth_state
from pairnet.fitting.track_states import MAX_HITS_PER_LAYER, MAX_TRACK_STATES, get_track_states
from pairnet.models.association_features import ABSENT_LLR, LayerFeatures
from pairnet.models.quality_features import compute_beam_pulls
from pairnet.propagation.kalman import STATE, load_state, store_state
from pairnet.propagation.navigation import predict_intersection

MAX_TRACK_SEARCHES = 2 * MAX_TRACK_STATES
LAYER_FEATURE_COUNT = len(LayerFeatures._fields)

LAYER_SEARCH = define_record(
    state=STATE,  # smoothed
    crossing=CROSSING,
    window=WINDOW,
    features=(np.float32, 12),  # LayerFeatures, padded to whole blocks of lanes
    own_hits=(np.int32, MAX_HITS_PER_LAYER),  # and then NO_HIT
    **dict.fromkeys(["track", "position"], np.int32),  # as in an association
    coverage=np.float32,
    **dict.fromkeys(["best_hit", "second_hit"], np.int32),  # or NO_HIT
    **dict.fromkeys(["best_llr", "second_llr"], np.float32),
)
type LayerSearchArray = Array  # (n,) LAYER_SEARCH records


@compiled_function
def append_searches(
    beam_spot: BeamSpot, forward: Record, backward: Record, track_index: int, quality: float, output: LayerSearchArray
) -> int:
    """Write one track's searches, and return their count. The `state` of its backward filter is at the perigee."""
    if backward.state_count == 0:
        return 0
    outward, inward, count = get_track_states(forward), get_track_states(backward), 0
    d0_pull, z0_pull = compute_beam_pulls(beam_spot, load_state(backward.state))
    first_hit = get_layer_history(inward, outward[0].layer).position  # later backward states lie before it
    for position in range(first_hit + 1 - len(inward), len(outward)):
        track_state = outward[position] if position >= 0 else inward[first_hit - position]
        before, after = get_layer_history(outward, track_state.layer), get_layer_history(inward, track_state.layer)
        if position < 0 and before.position >= 0:
            continue
        search, count = output[count], count + 1
        copy_predictions(search.crossing, forward, backward, position, after.position)
        search.track, search.position, search.coverage = track_index, position, track_state.coverage
        search.best_hit, search.best_llr, search.second_hit, search.second_llr = NO_HIT, ABSENT_LLR, NO_HIT, ABSENT_LLR
        for j in range(MAX_HITS_PER_LAYER):
            search.own_hits[j] = track_state.hits[j] if j < track_state.hit_count else NO_HIT
        features = LayerFeatures(
            quality=to_float(quality),
            layers_before=signed_log(to_float(before.layer_count)),
            layers_after=signed_log(to_float(after.layer_count)),
            holes_between=max(before.hole_count, after.hole_count),
            chi2_before=signed_log(before.chi2),
            chi2_after=signed_log(after.chi2),
            hits_on_layer=to_float(track_state.hit_count),
            scattering_scale=backward.scattering_scale,
            d0_pull=signed_log(d0_pull),
            z0_pull=signed_log(z0_pull),
        )
        store_tuple(search.features, features)
    return count


@compiled_function
def smooth_searches(geometry: Geometry, searches: LayerSearchArray) -> None:
    """Set their `state` and `window`."""
    for start in range(0, len(searches), LANE_COUNT):
        search = select_lanes(searches, start)
        state, layer = smooth_state(geometry, search.crossing), search.crossing.layer
        store_state(search.state, state)
        store_window(search.window, geometry, layer, predict_intersection(geometry.layers[layer], state)[0])
