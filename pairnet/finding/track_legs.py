"""Following a track through a turning point, onto a leg that crosses the same layers again.

A looper turns back at its apex, and a secondary that starts towards the beam line turns away at its perigee. A track
crosses each layer once in every other stage, so this one runs last.
"""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import IndexArray, MaskArray, Record, concatenate_records
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.lanes import to_float
from pairnet.backend.threads import map_parallel, split_range
from pairnet.detector.geometry import Geometry
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import MAX_TRACK_HITS, MIN_TRACK_HITS, TRACK, TrackArray, get_track_indices
from pairnet.finding.likelihood_selector import LikelihoodSelector
from pairnet.finding.track_extension import ExtensionActor, create_extension_actor
from pairnet.fitting.kalman_fitter import FIT_BATCH_SIZE, extrapolate_to_perigee, iterate_fitted_batches
from pairnet.fitting.layer_loop import ALL_LAYERS, filter_layers, start_filter
from pairnet.fitting.track_states import FilterPairs, get_track_states
from pairnet.propagation.helix import compute_circle_curvature, is_moving_inward
from pairnet.propagation.kalman import State, load_state
from pairnet.propagation.navigation import BACKWARD, FORWARD, MAX_STEP_ANGLE, get_outer_radius, propagate_state

MIN_LOOPER_HITS = 5  # of the outward leg, to predict the other
MAX_DIAMETER = 1.1  # of a looper's circle, over the detector's radius
PAST_APEX_ANGLE = 0.02  # radians
PAST_PERIGEE_ARC = 1.0  # mm
MAX_LEG_EVIDENCE = 4.0  # that a leg adds to the logit of its track's quality


class LegSearch(NamedTuple):
    direction: float  # FORWARD through the apex, or BACKWARD through the perigee
    min_hits: int  # of a leg
    min_llr: float  # summed over its hits


APEX_SEARCH, PERIGEE_SEARCH = LegSearch(FORWARD, 3, 12.0), LegSearch(BACKWARD, 1, 4.0)


@kernel
def _mark_loopers(measurements: Measurements, tracks: TrackArray, may_loop: MaskArray) -> None:
    hits, max_diameter = measurements.hits, MAX_DIAMETER * get_outer_radius(measurements.geometry)
    for i in range(len(tracks)):
        track_hits, count = tracks[i].hits, tracks[i].hit_count
        a, b, c = hits[track_hits[0]], hits[track_hits[count // 2]], hits[track_hits[count - 1]]
        first_x, first_y = to_float(b.x) - a.x, to_float(b.y) - a.y
        curvature = compute_circle_curvature(first_x, first_y, to_float(c.x) - b.x, to_float(c.y) - b.y)
        may_loop[i] = count >= MIN_LOOPER_HITS and abs(curvature) * max_diameter > 2


def find_loopers(measurements: Measurements, tracks: TrackArray) -> MaskArray:
    """For each track, whether its apex may lie inside the detector."""
    may_loop = np.empty(len(tracks), bool)
    _mark_loopers(measurements, tracks, may_loop)
    return may_loop


@inline_function
def _compute_angle_to_apex(state: State) -> float:
    """That a track turns by until it is farthest from the beam line; negative if it has passed that point."""
    h, curvature = state.helix, state.bending * state.helix.qopt
    outward, left = h.x * h.cos_phi + h.y * h.sin_phi, h.y * h.cos_phi - h.x * h.sin_phi
    return math.atan2(abs(curvature) * outward, -1 - curvature * left)


@inline_function
def _propagate_past_turn(
    geometry: Geometry, forward: Record, backward: Record, direction: float
) -> tuple[bool, State, float]:
    """Whether a fitted track's apex or perigee is within reach, the state just beyond it, and the scattering scale."""
    if direction == FORWARD:
        state, scale = load_state(forward.last_state), forward.scattering_scale
        angle = max(_compute_angle_to_apex(state) + PAST_APEX_ANGLE, 0.0)
        arc, is_reached = angle / abs(state.bending * state.helix.qopt), angle < MAX_STEP_ANGLE
    else:
        state, scale = extrapolate_to_perigee(geometry, backward), backward.scattering_scale
        arc, is_reached = PAST_PERIGEE_ARC, is_moving_inward(load_state(backward.last_state).helix)
    return is_reached, propagate_state(geometry, state, arc, direction, scale), scale


@kernel
def _follow_legs(actor: ExtensionActor, direction: float, fitted: FilterPairs, legs: TrackArray) -> None:
    """Write the hits of the actor's grid on each track's leg to `legs`, with their summed LLR as its `quality`."""
    hits, geometry, filters = actor.grid.hits, actor.grid.geometry, fitted.forward
    for i in range(len(legs)):
        track = filters[i]
        track.known_count, track.state_count, track.is_active = 0, 0, False
        if fitted.backward[i].state_count:
            is_reached, state, scale = _propagate_past_turn(geometry, track, fitted.backward[i], direction)
            if is_reached:
                start_filter(hits, track, state, scale, ALL_LAYERS)
    filter_layers(actor, Measurements(hits, geometry), filters, direction)
    for i in range(len(legs)):
        leg = legs[i]
        for track_state in get_track_states(filters[i]):
            for index in track_state.hits[: track_state.hit_count]:
                leg.hits[leg.hit_count] = hits[index].index
                leg.hit_count += 1
            leg.quality += track_state.llr + track_state.overlap_llr + track_state.cluster_llr


@inline_function
def _insert_hit(track: Record, position: int, hit: int) -> None:
    for j in range(track.hit_count, position, -1):
        track.hits[j] = track.hits[j - 1]
    track.hits[position] = hit
    track.hit_count += 1


@kernel
def _attach_legs(
    legs: TrackArray,
    indices: IndexArray,
    search: LegSearch,
    owners: IndexArray,
    is_settled: MaskArray,
    tracks: TrackArray,
) -> None:
    """Move the hits of legs[n] to tracks[indices[n]], in that order. The two arrays before `tracks` are by hit."""
    for n in range(len(legs)):
        i, leg_hits, llr = indices[n], legs[n].hits[: legs[n].hit_count], legs[n].quality
        track, is_valid = tracks[i], len(leg_hits) >= search.min_hits and llr > search.min_llr
        for hit in track.hits[: track.hit_count]:
            is_valid &= owners[hit] == i  # or it is itself another track's leg
        for hit in leg_hits:
            is_valid &= owners[hit] != i and not is_settled[hit]
        if is_valid:
            for hit in leg_hits[: MAX_TRACK_HITS - track.hit_count]:
                owners[hit] = i
                _insert_hit(track, track.hit_count if search.direction == FORWARD else 0, hit)
            for hit in track.hits[: track.hit_count]:
                is_settled[hit] = True
            odds_factor = math.exp(min(llr - search.min_llr, MAX_LEG_EVIDENCE))  # Bayes' rule
            track.quality = odds_factor * track.quality / (odds_factor * track.quality + 1 - track.quality)
    for i in range(len(tracks)):
        track, count = tracks[i], 0
        for hit in track.hits[: track.hit_count]:
            track.hits[count] = hit
            count += owners[hit] == i
        track.hit_count = count


def add_legs(
    measurements: Measurements,
    grid: SpacePointGrid,
    selector: LikelihoodSelector,
    search: LegSearch,
    tracks: TrackArray,
    is_selected: MaskArray,
    threads: int,
) -> TrackArray:
    """`tracks`, the selected ones with their legs from `grid`. One that loses too many hits is dropped."""
    indices, hit_count = np.flatnonzero(is_selected), len(measurements.hits)
    indices = indices[np.argsort(-tracks["quality"][indices])]
    tracks, legs = concatenate_records([tracks]), np.zeros(len(indices), TRACK)

    def follow_part(part: slice) -> None:
        actor = create_extension_actor(grid, selector, FIT_BATCH_SIZE)
        for batch, pairs in iterate_fitted_batches(measurements, tracks.take(indices[part])):
            _follow_legs(actor, search.direction, pairs, legs[part][batch])

    map_parallel(follow_part, split_range(len(legs), threads), threads)
    _attach_legs(legs, indices, search, get_track_indices(tracks, hit_count), np.zeros(hit_count, bool), tracks)
    return tracks.take(np.flatnonzero(tracks["hit_count"] >= MIN_TRACK_HITS))
