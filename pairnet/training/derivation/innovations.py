"""How far each hit of a true track lies from the Kalman filter's prediction, starting from the true initial state."""

import numpy as np

from pairnet.backend.arrays import Array
from pairnet.backend.compilation import kernel
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TrackArray
from pairnet.fitting.hit_likelihood import NO_HIT, match_hit
from pairnet.fitting.kalman_fitter import FIT_BATCH_SIZE, FitterActor
from pairnet.fitting.layer_loop import ALL_LAYERS, filter_layers, set_known_hits, start_filter
from pairnet.fitting.track_states import TRACK_FILTER, FilterArray
from pairnet.propagation.covariance import build_diagonal
from pairnet.propagation.helix import Helix
from pairnet.propagation.kalman import State, load_state
from pairnet.propagation.navigation import FORWARD
from pairnet.propagation.residual import convert_residual_to_local
from pairnet.propagation.stepper import compute_bending
from pairnet.propagation.update import update_state

POSITION_VARIANCE, RELATIVE_VARIANCE = 1e-6, 1e-9  # of a true state, which files round: mm², and for the others

type InnovationTable = Array  # (2, hit_count, 2): the residual in mm and then its variance, of u and of v given u


@kernel
def _fill_innovations(
    measurements: Measurements,
    tracks: TrackArray,
    initial: Array,
    filters: FilterArray,
    table: InnovationTable,
) -> None:
    """`initial` holds an INITIAL_STATE record for each track, and `filters` a filter."""
    hits, geometry = measurements
    small = RELATIVE_VARIANCE
    for t in range(len(tracks)):
        start, track_hits = initial[t], tracks[t].hits[: tracks[t].hit_count]
        h = Helix(start.x, start.y, start.z, start.cos_phi, start.sin_phi, start.cot_theta, start.qopt)
        covariance = build_diagonal(POSITION_VARIANCE, small, small, POSITION_VARIANCE, small)
        set_known_hits(filters[t], track_hits)
        start_filter(hits, filters[t], State(h, covariance, compute_bending(geometry.field[0], h)[0]), 1.0, ALL_LAYERS)
    filter_layers(FitterActor(), measurements, filters[: len(tracks)], FORWARD)
    for track in filters[: len(tracks)]:
        for n in range(track.state_count):
            track_state, state = track.track_states[n], load_state(track.predictions[n])
            for j in range(track_state.hit_count):
                i = track_state.hits[j]
                residual = match_hit(geometry, hits, state, hits[i], track_state.hits[0] if j else NO_HIT).residual
                local = convert_residual_to_local(state, residual, geometry.modules[hits[i].module])
                table[0, i, 0], table[1, i, 0], slope = local.u, local.uu, local.uv / local.uu
                if not residual.is_strip:
                    table[0, i, 1], table[1, i, 1] = local.v - slope * local.u, local.vv - slope * local.uv
                state = update_state(state, residual)


def compute_innovations(measurements: Measurements, tracks: TrackArray, initial_states: Array) -> Array:
    """(2, 2 * hit_count): the residuals and their variances. Both are NaN where there is none."""
    table = np.full((2, len(measurements.hits), 2), np.nan)
    filters = np.empty(FIT_BATCH_SIZE, TRACK_FILTER)
    for start in range(0, len(tracks), FIT_BATCH_SIZE):
        batch = slice(start, start + FIT_BATCH_SIZE)
        _fill_innovations(measurements, tracks[batch], initial_states[batch], filters, table)
    return np.where(table[1] > 0, table, np.nan).reshape(2, -1)
