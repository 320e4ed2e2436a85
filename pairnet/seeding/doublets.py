"""Doublets by a compact network: the candidates that it gives the highest logits."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import IndexArray, IntArray, concatenate_records
from pairnet.backend.compilation import compiled_function, kernel
from pairnet.backend.fast_math import approximate_atan2
from pairnet.backend.lanes import LANE_COUNT
from pairnet.backend.record_lanes import select_lanes
from pairnet.backend.threads import map_parallel, split_tasks
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import HitArray
from pairnet.fitting.seed_fits import fit_doublet
from pairnet.models.compact_mlp import PackedNetwork, compute_logits
from pairnet.models.doublet_features import compute_doublet_features
from pairnet.models.layer_connections import ConnectionArray
from pairnet.seeding.selection import BATCH_SIZE, SelectionCuts, append_best
from pairnet.seeding.windows import (
    DOUBLET,
    DoubletArray,
    WindowBuffers,
    WindowCuts,
    build_windows,
    create_window_buffers,
    list_candidates,
    list_inner_hits,
)


class Doublets(NamedTuple):
    records: DoubletArray  # sorted by inner hit
    starts: IndexArray  # (hit_count + 1,): the first record of each inner hit


class DoubletSearch(NamedTuple):
    connections: ConnectionArray
    network: PackedNetwork
    window_cuts: WindowCuts
    selection_cuts: SelectionCuts


@compiled_function
def _score_candidates(grid: SpacePointGrid, network: PackedNetwork, is_prompt: bool, candidates: DoubletArray) -> None:
    """Set the `logit` of each."""
    for start in range(0, len(candidates), LANE_COUNT):
        batch = select_lanes(candidates, start)
        a, b = grid.hits[batch.inner], grid.hits[batch.outer]
        batch.logit = compute_logits(network, compute_doublet_features(grid, a, b, is_prompt))


@kernel
def _search_doublets(
    grid: SpacePointGrid, inner_hits: IndexArray, search: DoubletSearch, buffers: WindowBuffers, output: DoubletArray
) -> int:
    """Write the best candidates of the ascending `inner_hits` to `output`, and return their count."""
    connections, cuts, count = search.connections, search.window_cuts, 0
    while len(inner_hits):
        window_count, hit_count = build_windows(grid, inner_hits, connections, cuts, buffers.windows)
        inner_hits, first = inner_hits[hit_count:], 0
        while first < window_count:
            candidate_count, first = list_candidates(grid, connections, cuts, buffers, first, window_count)
            batch = buffers.candidates[:candidate_count]
            _score_candidates(grid, search.network, cuts.is_prompt, batch)
            count = append_best(batch, search.selection_cuts, output, count)
    return count


@kernel
def complete_doublets(hits: HitArray, doublets: DoubletArray, is_prompt: bool, counts: IntArray) -> None:
    """Set the `dip` of each, and add it to counts[inner + 1]. Their cumulative sum then gives `Doublets.starts`."""
    for start in range(0, len(doublets), LANE_COUNT):
        batch = select_lanes(doublets, start)
        batch.dip = approximate_atan2(fit_doublet(hits[batch.inner], hits[batch.outer], is_prompt).at_a.cot_theta, 1.0)
    for doublet in doublets:
        counts[doublet.inner + 1] += 1


def find_doublets(
    grid: SpacePointGrid, search: DoubletSearch, threads: int, inner_hits: IndexArray | None = None
) -> Doublets:
    """Those that start on any hit of the grid, or on the ascending `inner_hits`."""
    connected_hits, max_candidates = list_inner_hits(grid, search.connections)
    hits, counts = connected_hits if inner_hits is None else inner_hits, np.zeros(len(grid.hits) + 1, np.int32)

    def search_part(part: slice) -> DoubletArray:
        output = np.empty(len(hits[part]) * search.selection_cuts.count_per_hit, DOUBLET)
        count = _search_doublets(grid, hits[part], search, create_window_buffers(BATCH_SIZE + max_candidates), output)
        complete_doublets(grid.hits, output[:count], search.window_cuts.is_prompt, counts)
        return output[:count]

    parts = map_parallel(search_part, split_tasks(len(hits), threads), threads)
    return Doublets(concatenate_records(parts, threads), counts.cumsum(out=counts))
