"""The Kalman filter's steps on one layer, each for many tracks at once in SIMD lanes.

Each step takes an array of filters and the indices of those that it applies to.
"""

from pairnet.backend.arrays import IndexArray, Record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import clip
from pairnet.backend.intrinsics import load_tuple
from pairnet.backend.lanes import LANE_COUNT, Lanes, is_any, to_float, to_index, where
from pairnet.backend.record_lanes import gather_lanes, select_lanes
from pairnet.detector.geometry import Geometry
from pairnet.event_data.grid_search import store_window
from pairnet.event_data.hits import Measurements
from pairnet.fitting.hit_likelihood import match_hit
from pairnet.fitting.scattering import inflate_for_outlier, update_scattering_scale
from pairnet.fitting.track_states import MIN_CONSTRAINING_LAYERS, FilterArray
from pairnet.propagation.helix import is_moving_inward
from pairnet.propagation.kalman import State, apply_material, compute_arc_to_point, load_state, store_state
from pairnet.propagation.material import compute_layer_path_factor
from pairnet.propagation.navigation import (
    NO_LAYER,
    find_next_layer,
    predict_intersection,
    propagate_state,
    propagate_to_perigee,
)
from pairnet.propagation.update import update_state

MAX_POINT_SIGMA, STRIP_ARC_SIGMAS = 10.0, 4.0  # mm; and the most by which the arc to a strip differs from its center's


@inline_function
def _compute_arc_to_hit(geometry: Geometry, state: State, hit: Lanes) -> float:
    h, arc = state.helix, compute_arc_to_point(state, hit.x, hit.y)
    is_disc_strip = (hit.sigma_v > MAX_POINT_SIGMA) & (hit.layer >= geometry.barrel_count)  # it gives z, but hardly r
    slack = where(is_disc_strip, STRIP_ARC_SIGMAS * hit.sigma_v, 0.0)
    return arc + clip((hit.z - h.z) / (h.cot_theta + 1e-12) - arc, -slack, slack)


@inline_function
def _select_next_layer(measurements: Measurements, track: Lanes, state: State) -> tuple[float, float]:
    """The next known hit's layer or a nearer one, and the arc to it in mm; NO_LAYER where the track ends."""
    layer, arc, h, has_hit = to_float(NO_LAYER), 0.0, state.helix, track.next_hit >= 0
    if is_any(track.navigates):
        nearest, arc = find_next_layer(measurements.geometry, h, state.bending * h.qopt, track.visited_layers)
        layer = where(track.navigates, nearest, NO_LAYER)
    may_turn = is_moving_inward(h) & (track.next_hit < 0)
    if is_any(may_turn):  # hits beyond the perigee belong to other particles
        layer = where(may_turn & (compute_arc_to_point(state, 0.0, 0.0) < arc), NO_LAYER, layer)
    if is_any(has_hit):
        hit = measurements.hits[to_index(max(track.next_hit, 0))]
        arc_to_hit = _compute_arc_to_hit(measurements.geometry, state, hit)
        is_next = has_hit & ((layer == NO_LAYER) | (arc_to_hit < arc))
        layer, arc = where(is_next, hit.layer, layer), where(is_next, arc_to_hit, arc)
    return layer, where(layer == NO_LAYER, 0.0, arc)


@compiled_function
def propagate_filters(measurements: Measurements, filters: FilterArray, indices: IndexArray, direction: float) -> None:
    """To the next layer, which becomes that of their `track_state`."""
    for start in range(0, len(indices), LANE_COUNT):
        track = gather_lanes(filters, indices, start)
        layer, arc = _select_next_layer(measurements, track, load_state(track.state))
        if is_any(layer != NO_LAYER):
            scale = track.scattering_scale
            store_state(
                track.state, propagate_state(measurements.geometry, load_state(track.state), arc, direction, scale)
            )
        track.track_state.layer = layer


@inline_function
def get_first_hit(track_state: Lanes) -> Lanes:
    return load_tuple(track_state.hits)[0]


@compiled_function
def update_filters(measurements: Measurements, filters: FilterArray, indices: IndexArray) -> None:
    """Update each state by its `next_hit`, and record that hit in its `track_state`."""
    hits, geometry = measurements
    for start in range(0, len(indices), LANE_COUNT):
        track = gather_lanes(filters, indices, start)
        track_state, state = track.track_state, load_state(track.state)
        match = match_hit(geometry, hits, state, hits[track.next_hit], get_first_hit(track_state))
        is_first, is_strip = track_state.hit_count == 0, match.residual.is_strip
        is_predicted = is_first & (track.layer_count >= MIN_CONSTRAINING_LAYERS)
        state = inflate_for_outlier(state, where(is_predicted, match.chi2, 0.0))
        track_state.llr, track_state.chi2, track_state.overlap_llr, track_state.total_chi2 = (
            where(is_first, match.llr, track_state.llr),
            where(is_first, match.chi2, track_state.chi2),
            where(is_first, 0.0, track_state.overlap_llr + match.llr),
            track_state.total_chi2 + match.chi2 - is_strip,
        )
        track_state.dimension_count += 2 - is_strip
        store_state(track.state, update_state(state, match.residual))
    for i in indices:
        track_state, hit = filters[i].track_state, filters[i].next_hit
        track_state.hits[track_state.hit_count], filters[i].modules[track_state.hit_count] = hit, hits[hit].module
        track_state.hit_count += 1


@compiled_function
def predict_windows(geometry: Geometry, filters: FilterArray, indices: IndexArray) -> None:
    """Set their `window`, and the `coverage` of their `track_state`."""
    for start in range(0, len(indices), LANE_COUNT):
        track = gather_lanes(filters, indices, start)
        layer = track.track_state.layer
        region, track.track_state.coverage = predict_intersection(geometry.layers[layer], load_state(track.state))
        store_window(track.window, geometry, layer, region)


@inline_function
def apply_layer_material(layer: Record, state: State, track_state: Record, direction: float, scale: float) -> State:
    """Of each module with a hit; at a hole, of one module in proportion to the coverage."""
    factor = compute_layer_path_factor(state.helix, layer) * where(track_state.hit_count > 0, 1.0, track_state.coverage)
    overlap_count = max(track_state.hit_count - 1, 0)
    scattering2 = layer.scattering_constant**2 + overlap_count * layer.overlap_scattering_constant**2
    return apply_material(state, scale * factor * scattering2, direction * factor * layer.energy_loss)


@compiled_function
def cross_material(geometry: Geometry, filters: FilterArray, indices: IndexArray, direction: float) -> None:
    """Of the current layer, after updating the scattering scale by that layer's hit."""
    for start in range(0, len(indices), LANE_COUNT):
        track = gather_lanes(filters, indices, start)
        track_state, scale = track.track_state, track.scattering_scale
        is_predicted = (track_state.hit_count > 0) & (track.layer_count >= MIN_CONSTRAINING_LAYERS)
        scale = where(is_predicted, update_scattering_scale(scale, track_state.chi2, track.layer_count), scale)
        layer, state = geometry.layers[track_state.layer], load_state(track.state)
        store_state(track.state, apply_layer_material(layer, state, track_state, direction, scale))
        track.scattering_scale = scale


@compiled_function
def propagate_to_perigees(geometry: Geometry, backward: FilterArray) -> None:
    """Set the `state` of each finished backward filter, from its innermost hit."""
    for start in range(0, len(backward), LANE_COUNT):
        track = select_lanes(backward, start)
        store_state(track.state, propagate_to_perigee(geometry, load_state(track.last_state), track.scattering_scale))
