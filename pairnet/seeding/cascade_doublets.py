"""Doublets by the 27-feature networks: the candidates that the cascade keeps."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pairnet.backend.arrays import IndexArray, concatenate_records
from pairnet.backend.compilation import kernel
from pairnet.backend.threads import map_parallel
from pairnet.event_data.grid import SpacePointGrid
from pairnet.models.layer_connections import ConnectionArray
from pairnet.seeding.doublets import Doublets, complete_doublets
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

if TYPE_CHECKING:
    from pairnet.models.cascade import PairScorer

TASK_COUNT, HITS_PER_TASK = 16, 1024
CANDIDATES_PER_TASK = 2**18  # a block holds those of TASK_COUNT tasks, which bounds the memory


@kernel
def _list_candidates(
    grid: SpacePointGrid,
    inner_hits: IndexArray,
    connections: ConnectionArray,
    cuts: WindowCuts,
    buffers: WindowBuffers,
    output: DoubletArray,
) -> tuple[int, int]:
    """Fill `output` while another hit's candidates fit. Returns their number, and that of the hits that are done."""
    total = 0
    for n in range(len(inner_hits)):
        window_count, _ = build_windows(grid, inner_hits[n : n + 1], connections, cuts, buffers.windows)
        count, _ = list_candidates(grid, connections, cuts, buffers, 0, window_count)
        for candidate in buffers.candidates[:count]:
            output[total] = candidate
            total += 1
        if total + len(buffers.candidates) > len(output):
            return total, n + 1
    return total, len(inner_hits)


def iterate_candidates(
    grid: SpacePointGrid, connections: ConnectionArray, cuts: WindowCuts, threads: int
) -> Iterator[DoubletArray]:
    """Blocks of unscored candidates. No inner hit spans two blocks."""
    inner_hits, max_candidates = list_inner_hits(grid, connections)

    def search_hits(hits: IndexArray) -> tuple[DoubletArray, IndexArray]:
        buffers = create_window_buffers(max_candidates)
        output = np.empty(CANDIDATES_PER_TASK + len(buffers.candidates), DOUBLET)
        candidate_count, hit_count = _list_candidates(grid, hits, connections, cuts, buffers, output)
        return output[:candidate_count], hits[hit_count:]

    pending = [inner_hits[start : start + HITS_PER_TASK] for start in range(0, len(inner_hits), HITS_PER_TASK)]
    while pending:
        results = map_parallel(search_hits, pending[:TASK_COUNT], threads)
        pending = [hits for _, hits in results if len(hits)] + pending[TASK_COUNT:]
        yield concatenate_records([candidates for candidates, _ in results])


def find_cascade_doublets(
    grid: SpacePointGrid, connections: ConnectionArray, cuts: WindowCuts, scorer: "PairScorer", min_logit: float
) -> Doublets:
    parts, event_indices = [np.zeros(0, DOUBLET)], np.ascontiguousarray(grid.hits["index"])
    for candidates in iterate_candidates(grid, connections, cuts, scorer.threads):
        first, second = (event_indices.take(candidates[end]) for end in ("inner", "outer"))
        rows, logits = scorer.run_cascade(first, second, min_logit, limit_per_hit=True)
        parts.append(candidates.take(rows))
        parts[-1]["logit"] = logits
    candidates, counts = concatenate_records(parts), np.zeros(len(grid.hits) + 1, np.int32)
    records = candidates.take(np.argsort(candidates["inner"], kind="stable"))
    complete_doublets(grid.hits, records, cuts.is_prompt, counts)
    return Doublets(records, counts.cumsum(out=counts))
