"""Track following that adds, on each layer, the hit of the largest summed probability with the track's hits.

The Kalman filter is the circle test: only hits near the helix through the track's own hits are candidates, so only
their pairs need a score. A kernel cannot call a network in torch. It therefore requests the pairs that the cache
lacks and continues with the geometrically best hit, and the track is followed again once they are scored. A track is
final when it requests nothing, so it is the one that scoring every pair beforehand would give.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, IntArray, MaskArray, Record
from pairnet.backend.compilation import compiled_function, implement_interface, inline_function, kernel, view_function
from pairnet.backend.threads import map_parallel, split_tasks
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import MAX_TRACK_HITS, TRACK, TrackArray
from pairnet.finding.track_extension import (
    HIT_CANDIDATE,
    ExtensionActor,
    HitCandidateArray,
    create_extension_actor,
    score_clusters,
    select_hits,
)
from pairnet.fitting.layer_loop import set_known_hits
from pairnet.fitting.track_states import (
    MAX_TRACK_STATES,
    FilterArray,
    FilterPairs,
    create_filter_pairs,
    get_track_states,
    list_hits_in_reverse,
)
from pairnet.fitting.two_way_filter import filter_both_directions
from pairnet.models.pair_cache import UNSCORED, PairCache, ScoredPairArray, get_probability

BATCH_SIZE = 64  # seeds that are followed together
MAX_CANDIDATES = 8  # on one layer, by likelihood; this bounds the work for each hit
TRACKS_PER_ROUND = 16384
REQUESTS_PER_TASK = 2**18

type RequestTable = Array  # (2, n) indices among the event's hits, of pairs that the cache lacks


class FollowingCuts(NamedTuple):
    threshold: float  # the least mean probability of a new hit with the track's hits
    max_miss_fraction: float  # of those pairs, below the threshold
    max_sigmas: float  # of its distance from the track's helix
    margin: float  # by which its log-likelihood ratio may lie below that of the best hit that passes


class PairSelector(NamedTuple):
    """The state of one thread."""

    cuts: FollowingCuts
    probabilities: ScoredPairArray  # a PairCache's table
    is_available: MaskArray  # for each hit of the grid: whether a track may take it
    ranking: HitCandidateArray  # (MAX_CANDIDATES + 1,), of one track
    track_hits: IndexArray  # (MAX_TRACK_HITS,), in the grid
    requests: RequestTable
    request_count: IntArray  # (1,); it continues to count when `requests` is full
    has_requests: MaskArray  # (BATCH_SIZE,), by track


@inline_function
def _request_probability(selector: PairSelector, first: Record, second: Record) -> float:
    probability = get_probability(selector.probabilities, first.index, second.index)
    if probability == UNSCORED:
        column = selector.request_count[0]
        if column < selector.requests.shape[1]:
            selector.requests[0, column], selector.requests[1, column] = first.index, second.index
        selector.request_count[0] = column + 1
    return probability


@compiled_function
def _compute_mean_probability(
    selector: PairSelector, grid: SpacePointGrid, track_hits: IndexArray, hit: Record
) -> float:
    """Of a hit with a track's hits; 0 if it fails the cuts. An unscored pair counts as certain until it is scored."""
    total, miss_count, cuts = 0.0, 0, selector.cuts
    for i in track_hits:
        probability = _request_probability(selector, grid.hits[i], hit)
        probability = 1.0 if probability == UNSCORED else probability
        total += probability
        miss_count += probability < cuts.threshold
    mean = total / len(track_hits)
    return mean if mean >= cuts.threshold and miss_count <= cuts.max_miss_fraction * len(track_hits) else 0.0


@view_function
def _rank_candidates(selector: PairSelector, candidates: HitCandidateArray, min_llr: float) -> HitCandidateArray:
    """Those of one track that pass the circle test, likeliest first."""
    ranking, count = selector.ranking, 0
    for candidate in candidates:
        is_near = candidate.chi2 < selector.cuts.max_sigmas**2 and candidate.llr > min_llr
        if is_near and selector.is_available[candidate.hit]:
            slot = count
            while slot and ranking[slot - 1].llr < candidate.llr:
                ranking[slot] = ranking[slot - 1]
                slot -= 1
            ranking[slot], count = candidate, min(count + 1, MAX_CANDIDATES)
    return ranking[:count]


@view_function
def _list_track_hits(track: Record, output: IndexArray) -> IndexArray:
    """Of a running filter: those that it has used, and the known ones ahead."""
    count = list_hits_in_reverse(get_track_states(track), output)
    for hits in (
        track.track_state.hits[: track.track_state.hit_count],
        track.known_hits[track.used_count : track.known_count],
    ):
        for hit in hits:
            output[count], count = hit, count + 1
    return output[:count]


@inline_function
def _select_hit(selector: PairSelector, grid: SpacePointGrid, track: Record, ranking: HitCandidateArray) -> None:
    track_hits, best_probability, cutoff = _list_track_hits(track, selector.track_hits), 0.0, -math.inf
    for candidate in ranking:
        if candidate.llr < cutoff:
            break
        probability = _compute_mean_probability(selector, grid, track_hits, grid.hits[candidate.hit])
        if probability > best_probability:
            track.next_hit, best_probability = candidate.hit, probability
            cutoff = max(cutoff, candidate.llr - selector.cuts.margin)


@implement_interface(select_hits, PairSelector)
def _select_by_probability(
    selector: PairSelector, grid: SpacePointGrid, filters: FilterArray, candidates: HitCandidateArray
) -> None:
    start = 0
    for end in range(1, len(candidates) + 1):
        i, earlier_requests = candidates[start].track, selector.request_count[0]
        if end == len(candidates) or candidates[end].track != i:
            _select_hit(
                selector, grid, filters[i], _rank_candidates(selector, candidates[start:end], filters[i].min_llr)
            )
            selector.has_requests[i] |= selector.request_count[0] > earlier_requests
            start = end


@implement_interface(score_clusters, PairSelector)
def _skip_clusters(selector: PairSelector, grid: SpacePointGrid, filters: FilterArray, indices: IndexArray) -> None:
    """The pair probabilities already include the clusters."""


@inline_function
def _sum_probabilities(selector: PairSelector, grid: SpacePointGrid, track_hits: IndexArray) -> float:
    total = 0.0
    for j in range(len(track_hits)):
        for i in track_hits[:j]:
            total += _request_probability(selector, grid.hits[i], grid.hits[track_hits[j]])
    return total


@kernel
def _follow_rows(
    actor: ExtensionActor,
    seeds: TrackArray,
    rows: IndexArray,
    buffers: FilterPairs,
    tracks: TrackArray,
    is_final: MaskArray,
) -> None:
    """Set tracks[row] and is_final[row] from seeds[row] for each of `rows`, until the selector's requests are full."""
    grid, selector = actor.grid, actor.selector
    while len(rows) and selector.request_count[0] < selector.requests.shape[1]:
        batch, rows = rows[:BATCH_SIZE], rows[BATCH_SIZE:]
        pairs = FilterPairs(buffers.forward[: len(batch)], buffers.backward[: len(batch)])
        for i in range(len(batch)):
            set_known_hits(pairs.forward[i], seeds[batch[i]].hits[: seeds[batch[i]].hit_count])
            selector.has_requests[i] = False
        filter_both_directions(actor, Measurements(grid.hits, grid.geometry), pairs, MAX_TRACK_STATES)
        for i in range(len(batch)):
            track, earlier_requests = tracks[batch[i]], selector.request_count[0]
            track.hit_count = list_hits_in_reverse(get_track_states(pairs.backward[i]), track.hits)
            if not selector.has_requests[i]:
                track.quality = _sum_probabilities(selector, grid, track.hits[: track.hit_count])
                is_final[batch[i]] = selector.request_count[0] == earlier_requests


def follow_by_probability(
    grid: SpacePointGrid,
    seeds: TrackArray,
    is_available: MaskArray,
    cuts: FollowingCuts,
    cache: PairCache,
    threads: int,
) -> TrackArray:
    """A track for each of `seeds`, whose `quality` is the summed probability of all its pairs.

    Seeds and tracks hold indices in `grid`. A track is empty if no helix passes through its seed.
    """
    tracks, is_final = np.zeros(len(seeds), TRACK), np.zeros(len(seeds), bool)

    def follow_part(rows: IndexArray, part: slice) -> RequestTable:
        buffers = np.empty(MAX_CANDIDATES + 1, HIT_CANDIDATE), np.empty(MAX_TRACK_HITS, np.int32)
        requests, request_count = np.empty((2, REQUESTS_PER_TASK), np.int32), np.zeros(1, np.int64)
        selector = PairSelector(
            cuts, cache.table, is_available, *buffers, requests, request_count, np.empty(BATCH_SIZE, bool)
        )
        actor = create_extension_actor(grid, selector, BATCH_SIZE)
        _follow_rows(actor, seeds, rows[part], create_filter_pairs(BATCH_SIZE), tracks, is_final)
        return requests[:, : request_count[0]]

    while len(rows := np.flatnonzero(~is_final)[:TRACKS_PER_ROUND]):
        first, second = np.hstack(map_parallel(partial(follow_part, rows), split_tasks(len(rows), threads), threads))
        cache.score_pairs(first, second)
    return tracks
