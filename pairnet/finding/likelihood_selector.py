"""Selecting the hit of the highest log-likelihood ratio on each layer, that of its cluster included."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import IndexArray
from pairnet.backend.compilation import compiled_function, implement_interface
from pairnet.backend.intrinsics import allocate_on_stack
from pairnet.backend.lanes import LANE_COUNT
from pairnet.backend.record_lanes import gather_lanes
from pairnet.event_data.grid import SpacePointGrid
from pairnet.finding.track_extension import HitCandidateArray, score_clusters, select_hits
from pairnet.fitting.track_states import FilterArray
from pairnet.models.cluster_features import compute_cluster_llr
from pairnet.models.compact_mlp import PackedNetwork
from pairnet.propagation.kalman import load_state

MAX_CLUSTER_LLR = 3.0  # a cluster seldom adds more, so it is not scored for a hit that is further behind
DECISIVE_LLR = 5.0  # nor for one whose position leaves no doubt


class LikelihoodSelector(NamedTuple):
    cluster_network: PackedNetwork


@compiled_function
def _add_cluster_llr(
    network: PackedNetwork, grid: SpacePointGrid, filters: FilterArray, candidates: HitCandidateArray, rows: IndexArray
) -> None:
    """To the `llr` of candidates[rows]."""
    for start in range(0, len(rows), LANE_COUNT):
        batch = gather_lanes(candidates, rows, start)
        helix = load_state(filters[batch.track].state).helix
        batch.llr += compute_cluster_llr(grid.geometry, network, grid.hits[batch.hit], helix)


@implement_interface(select_hits, LikelihoodSelector)
def _select_by_likelihood(
    selector: LikelihoodSelector, grid: SpacePointGrid, filters: FilterArray, candidates: HitCandidateArray
) -> None:
    rows, count = allocate_on_stack(np.uint32), 0
    for n in range(len(candidates)):
        candidate, rows[count] = candidates[n], n
        is_open = (filters[candidate.track].min_llr - MAX_CLUSTER_LLR < candidate.llr) & (candidate.llr < DECISIVE_LLR)
        count += is_open & (grid.hits[candidate.hit].cell_count > 0)
        if count == len(rows) or n == len(candidates) - 1:
            _add_cluster_llr(selector.cluster_network, grid, filters, candidates, rows[:count])
            count = 0
    for candidate in candidates:
        track = filters[candidate.track]
        track.next_hit = candidate.hit if candidate.llr > track.min_llr else track.next_hit
        track.min_llr = max(track.min_llr, candidate.llr)


@implement_interface(score_clusters, LikelihoodSelector)
def _score_clusters(
    selector: LikelihoodSelector, grid: SpacePointGrid, filters: FilterArray, indices: IndexArray
) -> None:
    selected, slot = allocate_on_stack(np.uint32), 0
    while len(indices):
        count = 0
        for i in indices:
            track, selected[count] = filters[i], i
            if slot < track.track_state.hit_count:
                track.next_hit, count = track.track_state.hits[slot], count + 1
        indices, slot = selected[:count], slot + 1
        for start in range(0, count, LANE_COUNT):
            batch = gather_lanes(filters, indices, start)
            hit, helix = grid.hits[batch.next_hit], load_state(batch.state).helix
            batch.track_state.cluster_llr += compute_cluster_llr(grid.geometry, selector.cluster_network, hit, helix)
