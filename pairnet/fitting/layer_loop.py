"""The Kalman filter's loop over the layers, which a batch of tracks crosses in step.

As in ACTS's propagator, an actor decides what happens on each layer: the fitter's only filters the track's hits, and
track following's also searches for more. A track's result does not depend on the others in its batch.
"""

from typing import Any

import numpy as np

from pairnet.backend.arrays import IndexArray, Record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.intrinsics import allocate_on_stack
from pairnet.event_data.hits import HitArray, Measurements
from pairnet.event_data.tracks import MAX_TRACK_HITS
from pairnet.fitting.filter_steps import STRIP_ARC_SIGMAS, cross_material, propagate_filters, update_filters
from pairnet.fitting.hit_likelihood import NO_HIT
from pairnet.fitting.track_states import MAX_HITS_PER_LAYER, MAX_TRACK_STATES, FilterArray, get_track_states
from pairnet.propagation.helix import Helix
from pairnet.propagation.kalman import State, load_state, store_state
from pairnet.propagation.navigation import NO_LAYER

ALL_LAYERS = -1  # as bits
MAX_CONSECUTIVE_HOLES = 1.6  # each counted by its coverage
MAX_OVERLAP_DISTANCE = 70.0  # mm in x-y, between the hits of one crossing of a layer
MAX_QOPT = 30.0  # beyond it, the filter has diverged
MAX_NORM_ERROR = 0.01  # of cos² + sin² of the direction, likewise


def visit_layers(
    actor: Any, measurements: Measurements, filters: FilterArray, indices: IndexArray, direction: float
) -> None:
    """Add their hits to the filters at `indices`, and set their coverage."""
    raise NotImplementedError("each actor type implements this for compiled code")


@inline_function
def set_known_hits(track: Record, hit_indices: IndexArray) -> None:
    """For a filter without track states."""
    track.known_count, track.state_count, track.is_active = len(hit_indices), 0, False
    for j in range(len(hit_indices)):
        track.known_hits[j] = hit_indices[j]


@compiled_function
def start_filter(hits: HitArray, track: Record, state: State, scattering_scale: float, hole_layers: int) -> None:
    """At the first of its known hits, if it has any, and after any track states that it holds.

    `hole_layers` has the bits of the other layers that may lie between known hits.
    """
    store_state(track.state, state)
    track.last_state, track.scattering_scale, track.hole_layers = track.state, scattering_scale, hole_layers
    track.visited_layers = track.used_count = track.layer_count = track.hole_count = 0
    track.is_active, track.navigates = True, track.known_count == 0
    track.next_hit = track.known_hits[0] if track.known_count else NO_HIT
    track.capacity = MAX_TRACK_HITS - track.known_count
    for index in track.known_hits[: track.known_count]:
        track.visited_layers |= 1 << hits[index].layer
    for track_state in get_track_states(track):
        track.capacity -= track_state.hit_count


@compiled_function
def add_known_hits(measurements: Measurements, filters: FilterArray, indices: IndexArray) -> None:
    """Those on the current layer."""
    selected = allocate_on_stack(np.uint32)
    while len(indices):
        count = 0
        for i in indices:
            track, selected[count] = filters[i], i
            if track.used_count < track.layer_end:
                track.next_hit, count = track.known_hits[track.used_count], count + 1
                track.used_count += 1
        indices = selected[:count]
        update_filters(measurements, filters, indices)


@inline_function
def _is_same_crossing(first: Record, hit: Record, layer: int) -> bool:
    """A looper's two crossings of its outermost layer follow each other, but lie far apart."""
    limit = MAX_OVERLAP_DISTANCE + STRIP_ARC_SIGMAS * hit.sigma_v
    return bool(hit.layer == layer and (hit.x - first.x) ** 2 + (hit.y - first.y) ** 2 < limit**2)


@inline_function
def _has_diverged(h: Helix) -> bool:
    return not (abs(h.cos_phi**2 + h.sin_phi**2 - 1) < MAX_NORM_ERROR and abs(h.qopt) < MAX_QOPT)


@inline_function
def _enter_layer(hits: HitArray, track: Record) -> bool:
    """Clear the `track_state`, and find the layer's known hits. Returns whether the track continues."""
    track_state, known_hits, first = track.track_state, track.known_hits, track.used_count
    if track_state.layer == NO_LAYER or _has_diverged(load_state(track.state).helix):
        if first < track.known_count:  # no helix passes through the known hits
            track.state_count = 0
        return False
    track.visited_layers |= 1 << track_state.layer
    track_state.hits[0], track_state.hit_count, track_state.dimension_count = NO_HIT, 0, 0
    track_state.llr = track_state.chi2 = track_state.overlap_llr = track_state.total_chi2 = track_state.cluster_llr = 0
    track.modules[:] = -1
    end, limit = first, min(first + MAX_HITS_PER_LAYER, track.known_count)  # further hits get another track state
    while end < limit and _is_same_crossing(hits[known_hits[first]], hits[known_hits[end]], track_state.layer):
        end += 1
    track.layer_end = end
    return True


@inline_function
def _leave_layer(track: Record) -> bool:
    """Append the `track_state` to the finished ones. Returns whether the track continues."""
    track.track_states[track.state_count] = track.track_state
    track.state_count += 1
    if track.track_state.hit_count:
        track.last_state, track.layer_count, track.hole_count = track.state, track.layer_count + 1, 0.0
    else:
        track.hole_count += track.track_state.coverage
    remaining_count, state_capacity = track.known_count - track.used_count, MAX_TRACK_STATES - track.state_count
    may_have_hole = track.hole_layers & ~track.visited_layers != 0
    track.navigates = (may_have_hole or not remaining_count) and state_capacity > remaining_count
    track.next_hit = track.known_hits[track.used_count] if remaining_count else NO_HIT
    return bool(state_capacity > 0 and (remaining_count > 0 or track.hole_count <= MAX_CONSECUTIVE_HOLES))


@compiled_function
def filter_layers(actor: Any, measurements: Measurements, filters: FilterArray, direction: float) -> None:
    """Run each started filter through its known hits, and on until too many holes follow its last hit."""
    active, count = allocate_on_stack(np.uint32), 0
    for i in range(len(filters)):
        active[count] = i
        count += filters[i].is_active
    while count:
        propagate_filters(measurements, filters, active[:count], direction)
        indices, count = active[:count], 0
        for i in indices:
            active[count] = i
            count += _enter_layer(measurements.hits, filters[i])
        visit_layers(actor, measurements, filters, active[:count], direction)
        cross_material(measurements.geometry, filters, active[:count], direction)
        indices, count = active[:count], 0
        for i in indices:
            active[count] = i
            count += _leave_layer(filters[i])
