"""Keeping the best doublets or triplets of each hit."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.intrinsics import allocate_on_stack, append_lane_indices
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_float
from pairnet.backend.record_lanes import select_lanes
from pairnet.models.compact_mlp import ScoredRecords

BATCH_SIZE = 256  # candidates that are filtered and scored together; their hits stay in the cache between the steps


class SelectionCuts(NamedTuple):
    min_logit: float
    count_per_hit: int


@inline_function
def keep_passing(records: ScoredRecords, start: int, passes: Lanes, count: int) -> int:
    """Move those of the lanes at `start` that pass to the end of the first `count` records. Returns the new count."""
    flags = to_float(passes)
    for lane in range(min(LANE_COUNT, len(records) - start)):
        # Unsigned indices skip numba's check for negative ones.
        records[np.uint64(count)] = records[np.uint64(start + lane)]
        count += flags[lane] > 0
    return count


@compiled_function
def append_best(batch: ScoredRecords, cuts: SelectionCuts, output: ScoredRecords, count: int) -> int:
    """Append each `inner` hit's best records in `batch` to the first `count` of `output`. Returns the new count.

    A hit's records are in descending order of logit.
    """
    start, inner, rows = count, -1, allocate_on_stack(np.int32)
    for first in range(0, len(batch), BATCH_SIZE):
        row_count, end = 0, min(first + BATCH_SIZE, len(batch))
        for lane_start in range(first, end, LANE_COUNT):
            passes = select_lanes(batch, lane_start).logit > cuts.min_logit
            row_count = append_lane_indices(rows, row_count, passes, lane_start, end)
        for row in rows[:row_count]:
            record = batch[np.uint64(row)]
            start, inner = start if record.inner == inner else count, record.inner
            is_full = count - start == cuts.count_per_hit
            if is_full and record.logit <= output[np.uint64(count - 1)].logit:
                continue
            count += not is_full
            slot = count - 1
            while slot > start and output[np.uint64(slot - 1)].logit < record.logit:
                output[np.uint64(slot)] = output[np.uint64(slot - 1)]
                slot -= 1
            output[np.uint64(slot)] = record
    return count
