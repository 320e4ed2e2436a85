"""Greedy ambiguity resolution: tracks take their hits in descending quality, so that no hit is on two."""

import numpy as np

from pairnet.backend.arrays import IndexArray, MaskArray
from pairnet.backend.compilation import kernel
from pairnet.backend.intrinsics import PREFETCH_DISTANCE, prefetch_item
from pairnet.event_data.tracks import MIN_TRACK_HITS, TRACK, TrackArray, contains_hit

MAX_LOST_FRACTION = 0.25  # of a candidate's hits, to better candidates
QUALITY_POWER = 3  # quality is the expected power of the fraction of hits that a track shares with its particle


@kernel
def _accept_candidates(
    candidates: TrackArray,
    order: IndexArray,
    min_quality: float,
    min_hits: int,
    is_unassigned: MaskArray,
    accepted: TrackArray,
) -> int:
    """Write the accepted of candidates[order] to the zeroed `accepted`, and return their count."""
    count = 0
    for n in range(len(order)):
        prefetch_item(candidates, order[min(n + PREFETCH_DISTANCE, len(order) - 1)])
        candidate, kept_count = candidates[order[n]], 0
        for j in range(candidate.hit_count):
            kept_count += is_unassigned[candidate.hits[j]]
        if kept_count < min_hits or candidate.hit_count - kept_count > MAX_LOST_FRACTION * candidate.hit_count:
            continue
        quality = candidate.quality * (kept_count / candidate.hit_count) ** QUALITY_POWER
        if quality < min_quality:
            continue
        track = accepted[count]
        track.quality, track.pass_index = quality, candidate.pass_index
        for hit in candidate.hits[: candidate.hit_count]:
            if is_unassigned[hit]:
                is_unassigned[hit], track.hits[track.hit_count] = False, hit
                track.hit_count += 1
        count += 1
    return count


def resolve_ambiguities(
    candidates: TrackArray, min_quality: float, is_unassigned: MaskArray, min_hits: int = MIN_TRACK_HITS
) -> TrackArray:
    """The accepted tracks. Their hits are cleared in `is_unassigned`."""
    accepted, order = np.zeros(len(candidates), TRACK), np.argsort(-candidates["quality"])
    return accepted[: _accept_candidates(candidates, order, min_quality, min_hits, is_unassigned, accepted)]


@kernel
def accept_extensions(tracks: TrackArray, extended: TrackArray, is_unassigned: MaskArray) -> None:
    """Give each of `tracks`, in their order, those hits of extended[i] that are still unassigned."""
    for i in range(len(tracks)):
        track, extension, count = tracks[i], extended[i], 0
        for hit in extension.hits[: extension.hit_count]:
            if is_unassigned[hit] or contains_hit(track.hits[: track.hit_count], hit):
                extension.hits[count] = hit
                count += 1
        if count > track.hit_count:
            for hit in track.hits[: track.hit_count]:
                is_unassigned[hit] = True  # the filter drops the hits beyond MAX_TRACK_STATES
            track.hit_count = count
            for j in range(count):
                track.hits[j], is_unassigned[extension.hits[j]] = extension.hits[j], False
