"""The unbiased residual of each hit: its distance from the track that the hits on all the other layers give."""

import math

import numpy as np

from pairnet.backend.arrays import Array, define_record
from pairnet.backend.compilation import kernel
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TrackArray
from pairnet.fitting.kalman_fitter import iterate_fitted_batches
from pairnet.fitting.smoothing import CROSSING, copy_predictions, get_layer_history, smooth_state
from pairnet.fitting.track_states import FilterPairs, get_track_states
from pairnet.propagation.residual import compute_residual, convert_residual_to_local

# In mm along the module's axes. The errors include the track's; both values of v are NaN for a strip.
HIT_RESIDUAL = define_record(track=np.int32, hit=np.int32, **dict.fromkeys(["u", "v", "u_error", "v_error"], float))
type ResidualArray = Array  # (n,) HIT_RESIDUAL records


@kernel
def _fill_residuals(
    measurements: Measurements, pairs: FilterPairs, first_track: int, crossings: Array, output: ResidualArray
) -> int:
    """Write a record for each hit of each track that could be fitted. Returns their count."""
    (hits, geometry), count = measurements, 0
    for t in range(len(pairs.forward)):
        forward, backward = pairs.forward[t], pairs.backward[t]
        for n in range(forward.state_count if backward.state_count else 0):
            track_state = forward.track_states[n]
            position = get_layer_history(get_track_states(backward), track_state.layer).position
            copy_predictions(crossings[0], forward, backward, n, position)
            state = smooth_state(geometry, crossings[0])
            for index in track_state.hits[: track_state.hit_count]:
                module, record = geometry.modules[hits[index].module], output[count]
                residual = compute_residual(state, hits[index], module, 0.0)
                local = convert_residual_to_local(state, residual, module)
                record.track, record.hit = first_track + t, index
                record.u, record.u_error = local.u, math.sqrt(local.uu)
                record.v, record.v_error = (math.nan, math.nan) if residual.is_strip else (local.v, math.sqrt(local.vv))
                count += 1
    return count


def compute_residuals(measurements: Measurements, tracks: TrackArray) -> ResidualArray:
    output, count = np.empty(tracks["hit_count"].sum(), HIT_RESIDUAL), 0
    for batch, pairs in iterate_fitted_batches(measurements, tracks):
        count += _fill_residuals(measurements, pairs, batch.start, np.empty(1, CROSSING), output[count:])
    return output[:count]
