"""Seeds by a compact network: two doublets that share a hit and lie on one helix."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, concatenate_records, define_record
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.backend.intrinsics import allocate_on_stack, append_lane_indices
from pairnet.backend.lanes import LANE_COUNT
from pairnet.backend.record_lanes import select_lanes
from pairnet.backend.threads import map_parallel, split_tasks
from pairnet.event_data.grid import SpacePointGrid
from pairnet.fitting.seed_fits import estimate_perigee, fit_triplet
from pairnet.models.compact_mlp import PackedNetwork, compute_logits
from pairnet.models.triplet_features import compute_triplet_features
from pairnet.seeding.doublets import Doublets
from pairnet.seeding.selection import BATCH_SIZE, SelectionCuts, append_best, keep_passing

MAX_KINK_PULL = 9.0
MAX_PROMPT_D0_PULL = 60.0  # it admits the decays of charm and many of strange particles
MAX_JOINED_PER_HIT = 400  # only a jet's core has more, and this bounds the work for each hit
JOIN_CAPACITY = 2 * MAX_JOINED_PER_HIT  # the last doublet that a hit joins may add as many again
MAX_SEED_QOPT = 10.0  # e/GeV: slower particles stop in the first layers

SEED_HITS = ("inner", "middle", "outer")
SEED_FIELDS = {
    **dict.fromkeys(SEED_HITS, np.int32),
    "logit": np.float32,
    **dict.fromkeys(["first_logit", "second_logit"], np.float32),  # of its doublets
    "dip": np.float32,  # of the first
}
SEED = define_record(**SEED_FIELDS)
type SeedArray = Array  # (n,) SEED records, with hit indices in a grid


class JoinCuts(NamedTuple):
    """On two doublets that share a hit."""

    max_dip_difference: float  # radians
    min_logit_sum: float  # if finite, each hit's doublets must be in descending order of logit


class TripletSearch(NamedTuple):
    is_prompt: bool
    network: PackedNetwork
    join_cuts: JoinCuts
    selection_cuts: SelectionCuts


@inline_function
def join_doublets(doublets: Doublets, inner: int, cuts: JoinCuts, output: SeedArray, count: int) -> int:
    """Append the triplets that start on hit `inner` to the first `count` of `output`. Returns the new count."""
    records, starts = doublets
    limit, rows = count + MAX_JOINED_PER_HIT, allocate_on_stack(np.int32)
    for first in records[starts[inner] : starts[inner + 1]]:
        if count >= limit:
            break
        start, row_count = starts[first.outer], 0
        end = min(starts[first.outer + 1], start + MAX_JOINED_PER_HIT)
        while start < end and first.logit + records[np.uint64(start)].logit >= cuts.min_logit_sum:
            batch = select_lanes(records, start)
            passes = abs(batch.dip - first.dip) <= cuts.max_dip_difference
            passes &= batch.logit + first.logit >= cuts.min_logit_sum
            row_count, start = append_lane_indices(rows, row_count, passes, start, end), start + LANE_COUNT
        for row in rows[:row_count]:
            seed, second, count = output[np.uint64(count)], records[np.uint64(row)], count + 1
            seed.inner, seed.middle, seed.outer, seed.dip = inner, first.outer, second.outer, first.dip
            seed.first_logit, seed.second_logit = first.logit, second.logit
    return count


@compiled_function
def _filter_triplets(grid: SpacePointGrid, is_prompt: bool, seeds: SeedArray) -> int:
    """Move to the front the triplets that can lie on one helix, and return their count."""
    count = 0
    for start in range(0, len(seeds), LANE_COUNT):
        batch = select_lanes(seeds, start)
        a, b, c = grid.hits[batch.inner], grid.hits[batch.middle], grid.hits[batch.outer]
        fit = fit_triplet(grid.geometry, a, b, c)
        passes = (fit.kink_pull < MAX_KINK_PULL) & (abs(fit.at_a.qopt) < MAX_SEED_QOPT) & (c.layer != a.layer)
        if is_prompt:
            passes &= estimate_perigee(grid.geometry, a, fit)[1] <= MAX_PROMPT_D0_PULL
        count = keep_passing(seeds, start, passes, count)
    return count


@compiled_function
def _score_triplets(grid: SpacePointGrid, network: PackedNetwork, is_prompt: bool, seeds: SeedArray) -> None:
    """Set the `logit` of each."""
    for start in range(0, len(seeds), LANE_COUNT):
        batch = select_lanes(seeds, start)
        batch.logit = compute_logits(network, compute_triplet_features(grid, batch, is_prompt))


@kernel
def _search_triplets(
    grid: SpacePointGrid,
    doublets: Doublets,
    inner_hits: IndexArray,
    search: TripletSearch,
    buffer: SeedArray,
    output: SeedArray,
) -> int:
    """Write the best triplets of `inner_hits` to `output`, and return their count."""
    count = pending_count = 0
    for n in range(len(inner_hits)):
        pending_count = join_doublets(doublets, inner_hits[n], search.join_cuts, buffer, pending_count)
        if pending_count >= BATCH_SIZE or n == len(inner_hits) - 1:
            batch = buffer[: _filter_triplets(grid, search.is_prompt, buffer[:pending_count])]
            _score_triplets(grid, search.network, search.is_prompt, batch)
            count, pending_count = append_best(batch, search.selection_cuts, output, count), 0
    return count


def find_triplets(
    grid: SpacePointGrid, doublets: Doublets, search: TripletSearch, threads: int, inner_hits: IndexArray | None = None
) -> SeedArray:
    """Those that start on any hit of the grid, or on `inner_hits`."""
    hits = np.flatnonzero(doublets.starts[1:] > doublets.starts[:-1]) if inner_hits is None else inner_hits

    def search_part(part: slice) -> SeedArray:
        output = np.empty(len(hits[part]) * search.selection_cuts.count_per_hit, SEED)
        buffer = np.empty(BATCH_SIZE + JOIN_CAPACITY, SEED)
        return output[: _search_triplets(grid, doublets, hits[part], search, buffer, output)]

    return concatenate_records(map_parallel(search_part, split_tasks(len(hits), threads), threads))


def find_two_layer_seeds(grid: SpacePointGrid, doublets: Doublets, min_logit: float) -> SeedArray:
    """Seeds of one doublet, at least one of whose hits has an overlap hit. Their `outer` repeats `middle`."""
    records, has_overlap = doublets.records, grid.hits["overlap_hit"] != np.arange(len(grid.hits))
    records = records.take(np.flatnonzero(records["logit"] > min_logit))
    records = records.take(np.flatnonzero(has_overlap[records["inner"]] | has_overlap[records["outer"]]))
    seeds = np.zeros(len(records), SEED)
    seeds["inner"], seeds["middle"], seeds["outer"] = records["inner"], records["outer"], records["outer"]
    seeds["logit"], seeds["dip"] = records["logit"], records["dip"]
    return seeds
