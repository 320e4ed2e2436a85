"""Hit association: every hit near an accepted track, seen from a smoothed state that excludes the hit's layer."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FeatureTable, IndexArray, define_record
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.intrinsics import load_tuple, prefetch_item
from pairnet.backend.lanes import LANE_COUNT, Lanes, is_any, to_float, to_index, where
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.grid_search import (
    MAX_WINDOW_HITS,
    WINDOW_CAPACITY,
    WindowHits,
    append_window_hits,
    create_window_hits,
)
from pairnet.event_data.hits import compute_edge_proximity
from pairnet.event_data.tracks import TrackArray, contains_hit
from pairnet.finding.layer_searches import (
    LAYER_FEATURE_COUNT,
    LAYER_SEARCH,
    MAX_TRACK_SEARCHES,
    LayerSearchArray,
    append_searches,
    smooth_searches,
)
from pairnet.fitting.filter_steps import propagate_to_perigees
from pairnet.fitting.hit_likelihood import NO_HIT, match_hit
from pairnet.fitting.smoothing import apply_layer_scattering
from pairnet.fitting.track_states import MAX_HITS_PER_LAYER, FilterPairs
from pairnet.models.association_features import ABSENT_LLR, HitFeatures, LayerFeatures
from pairnet.models.cluster_features import compute_cluster_llr
from pairnet.models.compact_mlp import PackedNetwork, store_rows
from pairnet.models.feature_scales import LLR_SCALE, MARGIN_SCALE, QOPT_FLOOR, Z_SCALE
from pairnet.models.neighbor_features import get_proximity_feature
from pairnet.models.quality_features import compute_beam_pulls
from pairnet.propagation.helix import compute_radial_cosine
from pairnet.propagation.kalman import load_state
from pairnet.propagation.navigation import propagate_to_perigee
from pairnet.propagation.update import update_state
from pairnet.seeding.selection import BATCH_SIZE, keep_passing

MIN_ASSOCIATION_LLR = -7.0  # of a hit that the track does not have
MAX_LLR_DEFICIT = 7.0  # of such a hit, below the layer's best
MAX_BEAM_PULL_RADIUS = 130.0  # mm: a hit inside it constrains the track's origin

ASSOCIATION = define_record(
    track=np.int32,
    hit=np.int32,
    position=np.int32,  # of the layer along the track: 0 at its first hit, and negative before that
    is_own=np.int32,  # the track has the hit already
    llr=np.float32,
    chi2=np.float32,
    margin=np.float32,  # of its llr over that of the layer's best other hit
)
type AssociationArray = Array  # (n,) ASSOCIATION records, each track's together and in order of position


class Associations(NamedTuple):
    records: AssociationArray
    features: FeatureTable  # ASSOCIATION_INPUTS


NEARBY_HIT = define_record(
    **dict.fromkeys(["search", "hit", "is_own"], np.int32),
    **dict.fromkeys(["llr", "chi2", "cluster_llr"], np.float32),  # `llr` includes the cluster's
    other_hit=np.int32,  # the layer's best other hit, or NO_HIT
    other_llr=np.float32,
)
type NearbyHitArray = Array  # (n,) NEARBY_HIT records; each search's are contiguous


class AssociationBuffers(NamedTuple):
    """Of one thread."""

    searches: LayerSearchArray
    found: WindowHits
    nearby: NearbyHitArray


def create_association_buffers() -> AssociationBuffers:
    searches, nearby_capacity = (
        np.empty(BATCH_SIZE + MAX_TRACK_SEARCHES, LAYER_SEARCH),
        BATCH_SIZE + 2 * WINDOW_CAPACITY,
    )
    return AssociationBuffers(searches, create_window_hits(WINDOW_CAPACITY), np.empty(nearby_capacity, NEARBY_HIT))


@compiled_function
def _list_nearby_hits(grid: SpacePointGrid, buffers: AssociationBuffers, first: int, end: int) -> tuple[int, int]:
    """Fill `buffers.nearby` from searches[first:end], up to about BATCH_SIZE. Returns the count and the next search."""
    count, nearby = 0, buffers.nearby
    while first < end and count < BATCH_SIZE:
        search = buffers.searches[first]
        for j in range(MAX_HITS_PER_LAYER):  # the track's own hits, wherever they lie
            nearby[count].search, nearby[count].hit, nearby[count].is_own = first, search.own_hits[j], True
            count += search.own_hits[j] != NO_HIT
        for hit in buffers.found.hits[
            : append_window_hits(grid, search.window, False, MAX_WINDOW_HITS, 0, buffers.found, 0)
        ]:
            prefetch_item(grid.hits, hit)
            nearby[count].search, nearby[count].hit, nearby[count].is_own = first, hit, False
            count += not contains_hit(search.own_hits, hit)
        first += 1
    return count, first


@compiled_function
def _match_nearby_hits(
    grid: SpacePointGrid, network: PackedNetwork, searches: LayerSearchArray, nearby: NearbyHitArray
) -> int:
    """Set their likelihoods. Move to the front and count those above ABSENT_LLR, and the tracks' own."""
    count = 0
    for start in range(0, len(nearby), LANE_COUNT):
        batch = select_lanes(nearby, start)
        match = match_hit(
            grid.geometry, grid.hits, load_state(searches[batch.search].state), grid.hits[batch.hit], NO_HIT
        )
        is_kept, batch.llr, batch.chi2 = (match.llr > ABSENT_LLR) | (batch.is_own > 0), match.llr, match.chi2
        count = keep_passing(nearby, start, is_kept, count)
    for start in range(0, count, LANE_COUNT):
        batch = select_lanes(nearby[:count], start)
        helix = load_state(searches[batch.search].state).helix
        cluster_llr = compute_cluster_llr(grid.geometry, network, grid.hits[batch.hit], helix)
        batch.llr, batch.cluster_llr = batch.llr + cluster_llr, cluster_llr
    return count


@compiled_function
def _rank_nearby_hits(searches: LayerSearchArray, nearby: NearbyHitArray) -> int:
    """Set their best other hits. Move to the front and count those that become associations."""
    for candidate in nearby:
        search = searches[candidate.search]
        if candidate.llr > search.best_llr:
            search.second_hit, search.second_llr = search.best_hit, search.best_llr
            search.best_hit, search.best_llr = candidate.hit, candidate.llr
        elif candidate.llr > search.second_llr:
            search.second_hit, search.second_llr = candidate.hit, candidate.llr
    count = 0
    for candidate in nearby:
        search = searches[candidate.search]
        is_best = candidate.hit == search.best_hit
        candidate.other_hit = search.second_hit if is_best else search.best_hit
        candidate.other_llr = search.second_llr if is_best else search.best_llr
        nearby[count] = candidate
        count += (candidate.is_own > 0) | (candidate.llr > max(MIN_ASSOCIATION_LLR, search.best_llr - MAX_LLR_DEFICIT))
    return count


@compiled_function
def _compute_pulls_with_hit(grid: SpacePointGrid, crossing: Lanes, hit: Lanes) -> tuple[float, float]:
    """The beam pulls of a track whose backward filter ends with `hit`."""
    backward, scale = load_state(crossing.backward), crossing.scattering_scale
    state = update_state(backward, match_hit(grid.geometry, grid.hits, backward, hit, NO_HIT).residual)
    state = apply_layer_scattering(grid.geometry.layers[hit.layer], state, scale)
    return compute_beam_pulls(grid.beam_spot, propagate_to_perigee(grid.geometry, state, scale))


@inline_function
def _compute_hit_features(grid: SpacePointGrid, search: Lanes, nearby: Lanes, layers_before: float) -> HitFeatures:
    geometry, hit, state = grid.geometry, grid.hits[nearby.hit], load_state(search.state)
    match, has_other = match_hit(geometry, grid.hits, state, hit, NO_HIT), nearby.other_hit >= 0
    other = grid.hits[to_index(where(has_other, nearby.other_hit, nearby.hit))]
    overlap_llr = match_hit(geometry, grid.hits, update_state(state, match.residual), other, nearby.hit).llr
    is_first, d0_pull, z0_pull = (hit.r < MAX_BEAM_PULL_RADIUS) & (layers_before < 1), 0.0, 0.0
    if is_any(is_first):
        d0_pull, z0_pull = _compute_pulls_with_hit(grid, search.crossing, hit)
    return HitFeatures(
        llr=signed_log(match.llr / LLR_SCALE),
        chi2=signed_log(match.chi2),
        peak=match.log_peak_density,
        cluster_llr=signed_log(nearby.cluster_llr),
        cells=to_float(hit.cell_count > 0),
        own=to_float(nearby.is_own),
        margin=signed_log((nearby.llr - nearby.other_llr) / MARGIN_SCALE),
        overlap_llr=signed_log(where(has_other, max(overlap_llr, ABSENT_LLR), ABSENT_LLR) / LLR_SCALE),
        same_module=to_float(has_other & (other.module == hit.module)),
        coverage=search.coverage,
        edge=compute_edge_proximity(geometry, hit),
        d0_pull_with=signed_log(where(is_first, d0_pull, 0.0)),
        z0_pull_with=signed_log(where(is_first, z0_pull, 0.0)),
        log_qopt=approximate_log(abs(state.helix.qopt) + QOPT_FLOOR),
        cot=signed_log(state.helix.cot_theta * math.copysign(1.0, hit.z)),
        outward=compute_radial_cosine(state.helix),
        log_r=approximate_log(hit.r),
        z=signed_log(abs(hit.z) / Z_SCALE),
        barrel=to_float(hit.layer < geometry.barrel_count),
        density=to_float(hit.log_density),
        proximity=get_proximity_feature(hit),
    )


@compiled_function
def _write_associations(
    grid: SpacePointGrid, searches: LayerSearchArray, nearby: NearbyHitArray, output: Associations
) -> None:
    for start in range(0, len(nearby), LANE_COUNT):
        batch = select_lanes(nearby, start)
        search = searches[batch.search]
        layer_features = LayerFeatures(*load_tuple(search.features)[:LAYER_FEATURE_COUNT])
        hit_features = _compute_hit_features(grid, search, batch, layer_features.layers_before)
        store_rows(output.features[start : len(nearby)], (layer_features, hit_features))
    for n in range(len(nearby)):
        record, candidate, source = output.records[n], nearby[n], searches[nearby[n].search]
        record.track, record.position, record.hit, record.is_own = (
            source.track,
            source.position,
            candidate.hit,
            candidate.is_own,
        )
        record.llr, record.chi2, record.margin = candidate.llr, candidate.chi2, candidate.llr - candidate.other_llr


@kernel
def fill_associations(
    grid: SpacePointGrid,
    tracks: TrackArray,
    track_indices: IndexArray,
    cluster_network: PackedNetwork,
    fitted: FilterPairs,
    buffers: AssociationBuffers,
    output: Associations,
) -> int:
    """Write the associations of the `fitted` tracks, which have those indices, without their competitor features.

    `grid` holds all the event's hits. Returns their count, which the caller must check against the length of `output`.
    """
    searches, nearby, total, search_count = buffers.searches, buffers.nearby, 0, 0
    propagate_to_perigees(grid.geometry, fitted.backward)
    for t in range(len(tracks)):
        forward, backward, quality = fitted.forward[t], fitted.backward[t], tracks[t].quality
        search_count += append_searches(
            grid.beam_spot, forward, backward, track_indices[t], quality, searches[search_count:]
        )
        if search_count < BATCH_SIZE and t < len(tracks) - 1:
            continue
        smooth_searches(grid.geometry, searches[:search_count])
        first = 0
        while first < search_count:
            count, first = _list_nearby_hits(grid, buffers, first, search_count)
            count = _rank_nearby_hits(
                searches, nearby[: _match_nearby_hits(grid, cluster_network, searches, nearby[:count])]
            )
            if total + count <= len(output.records):
                _write_associations(
                    grid, searches, nearby[:count], Associations(output.records[total:], output.features[total:])
                )
            total += count
        search_count = 0
    return total
