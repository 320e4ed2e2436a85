"""The order in which seeds are followed: in batches, best first, and without those that earlier candidates explain."""

import math
from itertools import pairwise

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, Record, define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.seeding.triplets import SeedArray

# Each slice ends with batches that are not full, so their number grows only as the square root of the seeds.
MAX_ONE_SLICE_SEEDS, MAX_TWO_SLICE_SEEDS = 150, 2500
MAX_DEFERRED_SEEDS = 512  # that a batch may pass over; this bounds the work for each seed
SURE_SEED_LOGIT = 1.0  # seeds above it are followed in the grid's order, which suits the processor's cache
GRID_ORDER_OFFSET = 2**22  # above any hit index, so that those seeds come first

# Each task clears one for every hit, so it is small. Its ids wrap around, and 0 stands for none.
HIT_USAGE = define_record(
    last_candidate=np.uint16,  # on the hit
    last_batch=np.uint8,  # with a seed on the hit
    is_settled=np.bool_,  # the hit is on a candidate above `skip_quality`
)
type HitUsageArray = Array  # (hit_count,) HIT_USAGE records
MAX_CANDIDATE_ID, MAX_BATCH_ID = np.iinfo(np.uint16).max, np.iinfo(np.uint8).max


def list_dip_slices(seeds: SeedArray) -> list[tuple[float, float]]:
    """The limits of slices that are followed independently, since the seeds of one particle have nearly the same dip.

    Their number must not depend on the threads, since it affects which seeds are skipped.
    """
    count = 2 * math.ceil(math.sqrt(len(seeds) / MAX_TWO_SLICE_SEEDS)) if len(seeds) > MAX_ONE_SLICE_SEEDS else 1
    dips = np.sort(seeds["dip"])
    return list(pairwise([-math.inf, *(dips[len(dips) * i // count] for i in range(1, count)), math.inf]))


def select_seeds(seeds: SeedArray, min_dip: float, max_dip: float) -> SeedArray:
    """Those of one slice, in the order of following."""
    seeds = seeds.take(np.flatnonzero((min_dip <= seeds["dip"]) & (seeds["dip"] < max_dip)))
    is_sure = seeds["logit"] >= SURE_SEED_LOGIT
    return seeds.take(np.where(is_sure, seeds["middle"] - GRID_ORDER_OFFSET, -seeds["logit"]).argsort())


@inline_function
def record_candidate(usage: HitUsageArray, hit_indices: IndexArray, candidate_number: int, is_settled: bool) -> None:
    for index in hit_indices:
        usage[index].last_candidate = candidate_number % MAX_CANDIDATE_ID + 1
        usage[index].is_settled |= is_settled


@inline_function
def _is_redundant(seed: Record, usage: HitUsageArray) -> bool:
    """Whether all of a seed's hits are on one earlier candidate, or two of them on good ones."""
    a, b, c = usage[seed.inner], usage[seed.middle], usage[seed.outer]
    if a.last_candidate and a.last_candidate == b.last_candidate and a.last_candidate == c.last_candidate:
        return True
    return int(a.is_settled) + int(b.is_settled) + int(c.is_settled) >= 2


@compiled_function
def select_batch(
    seeds: SeedArray, usage: HitUsageArray, batch_number: int, selected: SeedArray
) -> tuple[int, SeedArray]:
    """Write the next seeds to `selected`. Returns their count, and the seeds that remain.

    A seed that shares a hit with the batch waits for its result, which often makes it redundant.
    """
    count = deferred_count = end = 0
    batch = batch_number % MAX_BATCH_ID + 1
    while end < len(seeds) and count < len(selected) and deferred_count < MAX_DEFERRED_SEEDS:
        seed, end = seeds[end], end + 1
        if _is_redundant(seed, usage):
            continue
        a, b, c = usage[seed.inner], usage[seed.middle], usage[seed.outer]
        shared_count = int(a.last_batch == batch) + int(b.last_batch == batch) + int(c.last_batch == batch)
        if shared_count != 1:  # with two, it is probably the next seed along the same particle
            a.last_batch = b.last_batch = c.last_batch = batch
        if shared_count:
            seeds[deferred_count], deferred_count = seed, deferred_count + 1
        else:
            selected[count], count = seed, count + 1
    for n in range(1, deferred_count + 1):
        seeds[end - n] = seeds[deferred_count - n]
    return count, seeds[end - deferred_count :]
