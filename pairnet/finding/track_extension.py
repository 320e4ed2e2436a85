"""Extending tracks: the actor that searches each layer for further hits, as the Kalman filter crosses it."""

from typing import Any, NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, Record, define_record
from pairnet.backend.compilation import compiled_function, implement_interface, inline_function
from pairnet.backend.intrinsics import allocate_on_stack, prefetch_item
from pairnet.backend.lanes import LANE_COUNT
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.grid_search import (
    MAX_WINDOW_HITS,
    WINDOW_CAPACITY,
    WindowHits,
    append_window_hits,
    create_window_hits,
    prefetch_window_hits,
)
from pairnet.event_data.hits import Measurements
from pairnet.fitting.filter_steps import get_first_hit, predict_windows, update_filters
from pairnet.fitting.hit_likelihood import NO_HIT, match_hit
from pairnet.fitting.layer_loop import add_known_hits, visit_layers
from pairnet.fitting.track_states import MAX_HITS_PER_LAYER, FilterArray
from pairnet.propagation.kalman import load_state
from pairnet.propagation.navigation import BACKWARD, GATE_SIGMAS
from pairnet.seeding.selection import keep_passing

# The least log-likelihood ratio of a new hit.
MIN_LLR = -0.7  # where the layer surely has a module
HOLE_PENALTY = 2.5  # added for each hole since the track's last hit, as the particle has probably stopped
MIN_OVERLAP_LLR = 1.0  # for a further hit on a layer

# The forward filter met the innermost hits with a poor direction, so the backward one searches their layers again.
REVISITED_HITS = 3

HIT_CANDIDATE = define_record(
    track=np.int32,  # the index of its filter
    hit=np.int32,
    **dict.fromkeys(["llr", "chi2"], np.float32),  # of its position
)
type HitCandidateArray = Array  # (n,) HIT_CANDIDATE records; each track's are contiguous


class ExtensionActor(NamedTuple):
    """The state of one thread."""

    grid: SpacePointGrid
    selector: Any  # a named tuple for which `select_hits` and `score_clusters` are implemented
    found: WindowHits
    candidates: HitCandidateArray


def create_extension_actor(grid: SpacePointGrid, selector: Any, batch_size: int) -> ExtensionActor:
    capacity = batch_size * WINDOW_CAPACITY
    return ExtensionActor(grid, selector, create_window_hits(capacity), np.empty(capacity, HIT_CANDIDATE))


def select_hits(selector: Any, grid: SpacePointGrid, filters: FilterArray, candidates: HitCandidateArray) -> None:
    """Set the `next_hit` of each filter that should take one of its candidates, whose LLR must exceed its `min_llr`."""
    raise NotImplementedError("each selector type implements this for compiled code")


def score_clusters(selector: Any, grid: SpacePointGrid, filters: FilterArray, indices: IndexArray) -> None:
    """Add to the `cluster_llr` of the current track states of backward filters."""
    raise NotImplementedError("each selector type implements this for compiled code")


@inline_function
def _has_capacity(track: Record) -> bool:
    return bool((track.capacity > 0) & (track.track_state.hit_count < MAX_HITS_PER_LAYER))


@compiled_function
def _list_window_hits(actor: ExtensionActor, filters: FilterArray, indices: IndexArray, direction: float) -> int:
    """Fill the actor's candidates and each filter's `min_llr`. Returns the count of candidates."""
    grid, count = actor.grid, 0
    for i in indices:
        prefetch_window_hits(grid, filters[i].window)
    for i in indices:
        track, track_state = filters[i], filters[i].track_state
        remaining_count = track.known_count - track.used_count
        missing_count = 1 - track_state.coverage + (0.0 if remaining_count else track.hole_count)
        track.min_llr = MIN_OVERLAP_LLR if track_state.hit_count else MIN_LLR + HOLE_PENALTY * missing_count
        is_complete = direction == BACKWARD and track_state.hit_count > 0 and remaining_count > REVISITED_HITS
        if _has_capacity(track) and not is_complete:
            count = append_window_hits(grid, track.window, False, MAX_WINDOW_HITS, i, actor.found, count)
    for n in range(np.uint64(count)):
        actor.candidates[n].track, actor.candidates[n].hit = actor.found.owners[n], actor.found.hits[n]
        prefetch_item(grid.hits, actor.found.hits[n])
    return count


@compiled_function
def _keep_other_modules(grid: SpacePointGrid, filters: FilterArray, candidates: HitCandidateArray) -> int:
    """Move to the front and count those of unfinished searches that are on a module without a hit of their track."""
    count = 0
    for candidate in candidates:
        track = filters[np.uint64(candidate.track)]
        is_new = (track.min_llr < np.inf) & _has_capacity(track)
        for j in range(MAX_HITS_PER_LAYER):
            is_new &= track.modules[j] != grid.hits[np.uint64(candidate.hit)].module
        candidates[np.uint64(count)] = candidate
        count += is_new
    return count


@compiled_function
def _match_candidates(grid: SpacePointGrid, filters: FilterArray, candidates: HitCandidateArray) -> int:
    """Set their `llr` and `chi2`. Move to the front and count those inside the gate."""
    count = 0
    for start in range(0, len(candidates), LANE_COUNT):
        batch = select_lanes(candidates, start)
        track, hit = filters[batch.track], grid.hits[batch.hit]
        match = match_hit(grid.geometry, grid.hits, load_state(track.state), hit, get_first_hit(track.track_state))
        batch.llr, batch.chi2 = match.llr, match.chi2
        count = keep_passing(candidates, start, match.chi2 < GATE_SIGMAS**2, count)
    return count


@inline_function
def _search_layers(
    actor: ExtensionActor, measurements: Measurements, filters: FilterArray, indices: IndexArray, direction: float
) -> None:
    """Each round adds one hit to every track that finds one."""
    grid, extended = actor.grid, allocate_on_stack(np.uint32)
    candidates = actor.candidates[: _list_window_hits(actor, filters, indices, direction)]
    while len(candidates):
        candidates = candidates[: _keep_other_modules(grid, filters, candidates)]
        candidates = candidates[: _match_candidates(grid, filters, candidates)]
        for i in indices:
            filters[i].next_hit = NO_HIT
        select_hits(actor.selector, grid, filters, candidates)
        count = 0
        for i in indices:
            track, extended[count] = filters[i], i
            has_hit = track.next_hit != NO_HIT
            track.min_llr = MIN_OVERLAP_LLR if has_hit else np.inf  # infinity finishes its search
            track.capacity, count = track.capacity - has_hit, count + has_hit
        indices = extended[:count]
        update_filters(measurements, filters, indices)


@implement_interface(visit_layers, ExtensionActor)
def _extend_on_layers(
    actor: ExtensionActor, measurements: Measurements, filters: FilterArray, indices: IndexArray, direction: float
) -> None:
    add_known_hits(measurements, filters, indices)
    predict_windows(measurements.geometry, filters, indices)
    _search_layers(actor, measurements, filters, indices, direction)
    if direction == BACKWARD:
        score_clusters(actor.selector, actor.grid, filters, indices)
