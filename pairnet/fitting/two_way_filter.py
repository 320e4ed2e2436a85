"""Filtering a track outwards and then inwards, so that each of its ends is predicted from the other."""

from typing import Any

from pairnet.backend.arrays import IndexArray, Record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import clip
from pairnet.backend.lanes import to_float
from pairnet.detector.geometry import Geometry
from pairnet.event_data.hits import HitArray, Measurements
from pairnet.fitting.layer_loop import ALL_LAYERS, filter_layers, start_filter
from pairnet.fitting.track_states import (
    UNPREDICTED_LAYERS,
    FilterPairs,
    TrackStateArray,
    get_track_states,
    list_hits_in_reverse,
)
from pairnet.propagation.helix import Helix, compute_circle_curvature, connect_hits, reverse_helix
from pairnet.propagation.kalman import State, create_prior_state, load_state
from pairnet.propagation.navigation import BACKWARD, FORWARD
from pairnet.propagation.stepper import compute_bending

MAX_INITIAL_QOPT = 15.0  # e/GeV


@inline_function
def estimate_initial_state(geometry: Geometry, a: Record, b: Record, c: Record) -> State:
    """At hit `a`, on the circle through three hits. If `c` is `b`, the beam line is the third point."""
    x, y = (0.0, 0.0) if c.index == b.index else (to_float(c.x), to_float(c.y))
    curvature = compute_circle_curvature(to_float(b.x) - a.x, to_float(b.y) - a.y, x - b.x, y - b.y)
    h, at_b, _ = connect_hits(a, b, curvature, 1.0)
    bending = compute_bending(geometry.field[0], at_b)[0]
    qopt = clip(curvature / bending, -MAX_INITIAL_QOPT, MAX_INITIAL_QOPT)
    return create_prior_state(Helix(h.x, h.y, h.z, h.cos_phi, h.sin_phi, h.cot_theta, qopt), bending)


@inline_function
def _find_layer_starts(hits: HitArray, track_hits: IndexArray) -> tuple[int, int]:
    """The positions in `track_hits` where its second and third layers begin. A missing one repeats the previous."""
    second = 0
    for j in range(1, len(track_hits)):
        if hits[track_hits[j]].layer != hits[track_hits[j - 1]].layer:
            if second:
                return second, j
            second = j
    return second, second


@inline_function
def _find_hole_layers(track_states: TrackStateArray) -> int:
    """The bits of the layers without a hit."""
    layers = 0
    for track_state in track_states:
        if not track_state.hit_count:
            layers |= 1 << track_state.layer
    return layers


@inline_function
def _count_states(track_states: TrackStateArray, layer_count: int) -> int:
    """Up to and including the last of the first `layer_count` layers with hits."""
    count = 0
    for n in range(len(track_states)):
        if track_states[n].hit_count and layer_count:
            count, layer_count = n + 1, layer_count - 1
    return count


@inline_function
def _copy_predictions(forward: TrackStateArray, backward: TrackStateArray) -> None:
    """To the first layers of a backward filter, which it cannot predict."""
    for track_state in backward[: _count_states(backward, UNPREDICTED_LAYERS)]:
        for other in forward:
            if other.layer == track_state.layer:
                track_state.llr, track_state.chi2 = other.llr, other.chi2


@compiled_function
def _start_at_known_hits(measurements: Measurements, track: Record, scattering_scale: float, hole_layers: int) -> None:
    """A track on one layer does not start."""
    hits, known_hits = measurements.hits, track.known_hits[: track.known_count]
    second, third = _find_layer_starts(hits, known_hits)
    if second:
        a, b, c = hits[known_hits[0]], hits[known_hits[second]], hits[known_hits[third]]
        start_filter(hits, track, estimate_initial_state(measurements.geometry, a, b, c), scattering_scale, hole_layers)


@inline_function
def _start_backward(measurements: Measurements, forward: Record, backward: Record, layer_count: int) -> None:
    """Through the first `layer_count` layers with hits of `forward`, after copying its states on any further ones."""
    states = get_track_states(forward)
    refiltered, end = states[: _count_states(states, layer_count)], _count_states(states, len(states))
    backward.known_count = list_hits_in_reverse(refiltered, backward.known_hits)
    backward.state_count, backward.is_active = end - len(refiltered), False
    for n in range(backward.state_count):
        backward.track_states[n] = states[end - 1 - n]
    if backward.state_count:
        _start_at_known_hits(measurements, backward, forward.scattering_scale, _find_hole_layers(refiltered))
        if not backward.is_active:
            backward.state_count = 0
    elif end:
        last = load_state(forward.last_state)
        state = create_prior_state(reverse_helix(last.helix), last.bending)
        start_filter(measurements.hits, backward, state, forward.scattering_scale, _find_hole_layers(refiltered))


@compiled_function
def filter_both_directions(actor: Any, measurements: Measurements, pairs: FilterPairs, backward_layers: int) -> None:
    """Filter forwards through the known hits of each forward filter, and back through its first `backward_layers`.

    A backward filter then has all the track's hits, or no track states if no helix passes through the known ones.
    """
    forward, backward = pairs
    for track in forward:
        _start_at_known_hits(measurements, track, 1.0, ALL_LAYERS)
    filter_layers(actor, measurements, forward, FORWARD)
    for i in range(len(forward)):
        _start_backward(measurements, forward[i], backward[i], backward_layers)
    filter_layers(actor, measurements, backward, BACKWARD)
    for i in range(len(forward)):
        states = get_track_states(forward[i])
        refiltered_count = _count_states(states, backward_layers)
        copied_count = _count_states(states, len(states)) - refiltered_count
        if copied_count:
            _copy_predictions(states[:refiltered_count], get_track_states(backward[i])[copied_count:])
