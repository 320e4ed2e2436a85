"""Seeds by the 27-feature networks: triplets on one helix, ranked by the summed probability of their three pairs."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import FloatArray, IndexArray, IntArray, MaskArray, concatenate_records
from pairnet.backend.compilation import kernel
from pairnet.backend.fast_math import sigmoid
from pairnet.backend.threads import map_parallel, split_tasks
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.tracks import TripletTable
from pairnet.fitting.seed_fits import estimate_perigee, fit_triplet
from pairnet.models.pair_cache import PairCache
from pairnet.seeding.doublets import Doublets
from pairnet.seeding.selection import SelectionCuts, append_best
from pairnet.seeding.triplets import JOIN_CAPACITY, MAX_SEED_QOPT, SEED, SEED_HITS, JoinCuts, SeedArray, join_doublets

TRIPLETS_PER_HIT = 8  # that start on it and have their third pair scored


class TripletCuts(NamedTuple):
    is_prompt: bool  # the helix must also pass through the beam line
    max_dip_difference: float  # between the two doublets, radians
    max_sigmas: float  # of the deviation from one helix


@kernel
def _search_triplets(
    grid: SpacePointGrid,
    doublets: Doublets,
    inner_hits: IndexArray,
    cuts: TripletCuts,
    buffer: SeedArray,
    output: SeedArray,
) -> int:
    """Write each hit's best triplets to `output`, ranked by their doublets' summed probability. Returns their count."""
    count = 0
    for inner in inner_hits:
        seeds = buffer[: join_doublets(doublets, inner, JoinCuts(cuts.max_dip_difference, -math.inf), buffer, 0)]
        for seed in seeds:
            a, b, c = grid.hits[seed.inner], grid.hits[seed.middle], grid.hits[seed.outer]
            fit = fit_triplet(grid.geometry, a, b, c)
            chi2 = fit.kink_pull**2 + (estimate_perigee(grid.geometry, a, fit)[1] ** 2 if cuts.is_prompt else 0.0)
            passes = chi2 < cuts.max_sigmas**2 and abs(fit.at_a.qopt) < MAX_SEED_QOPT and c.layer != a.layer
            seed.logit = math.log(sigmoid(seed.first_logit) + sigmoid(seed.second_logit)) if passes else -math.inf
        count = append_best(seeds, SelectionCuts(-math.inf, TRIPLETS_PER_HIT), output, count)
    return count


def find_cascade_triplets(
    grid: SpacePointGrid, doublets: Doublets, cuts: TripletCuts, cache: PairCache, threads: int
) -> tuple[TripletTable, FloatArray]:
    """With hit indices in `grid`, and the summed probability of each triplet's three pairs."""
    hits = np.flatnonzero(np.diff(doublets.starts))

    def search_part(part: slice) -> SeedArray:
        output = np.empty(len(hits[part]) * TRIPLETS_PER_HIT, SEED)
        return output[: _search_triplets(grid, doublets, hits[part], cuts, np.empty(JOIN_CAPACITY, SEED), output)]

    seeds = concatenate_records(map_parallel(search_part, split_tasks(len(hits), threads), threads))
    triplets = np.column_stack([seeds[name] for name in SEED_HITS])
    inner, _, outer = grid.hits["index"][triplets.T]
    third_probability = cache.score_pairs(inner, outer)
    is_kept = third_probability > 0
    return triplets[is_kept], (np.exp(seeds["logit"]) + third_probability)[is_kept]


@kernel
def _mark_best(triplets: TripletTable, order: IndexArray, count: int, ranks: IntArray, is_selected: MaskArray) -> None:
    """Mark the triplets that are among the first `count` in `order` for any of their hits. `ranks` is by hit."""
    for i in order:
        for hit in triplets[i]:
            is_selected[i] |= ranks[hit] < count
            ranks[hit] += 1


def select_seeds(triplets: TripletTable, summed_probability: FloatArray, hit_count: int, count: int) -> TripletTable:
    """The triplets that are among the `count` best of any of their hits, best first."""
    order, is_selected = np.argsort(-summed_probability, kind="stable"), np.zeros(len(triplets), bool)
    _mark_best(triplets, order, count, np.zeros(hit_count, np.int32), is_selected)
    return triplets[order[is_selected[order]]]
