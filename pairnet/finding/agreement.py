"""The quality of a track in the published system: the agreement between the tracks grown from each of its hits."""

import numpy as np

from pairnet.backend.arrays import FloatArray, IndexArray
from pairnet.backend.compilation import kernel
from pairnet.event_data.tracks import TrackArray

DISAGREEMENT_COST = 8  # of a hit outside the track, against 1 for a hit inside it, as published


@kernel
def _fill_best_tracks(seeds: TrackArray, tracks: TrackArray, best_tracks: IndexArray) -> None:
    """tracks[i] was grown from seeds[i]. `best_tracks` is by hit, and initially -1."""
    for i in range(len(seeds)):
        for hit in seeds[i].hits[: seeds[i].hit_count]:
            if tracks[i].hit_count and (best_tracks[hit] < 0 or tracks[i].quality > tracks[best_tracks[hit]].quality):
                best_tracks[hit] = i


def select_best_tracks(seeds: TrackArray, tracks: TrackArray, hit_count: int) -> IndexArray:
    """For each hit, the index of the track of the largest summed probability that was grown from it, or -1."""
    best_tracks = np.full(hit_count, -1, np.int64)
    _fill_best_tracks(seeds, tracks, best_tracks)
    return best_tracks


@kernel
def _fill_agreement(tracks: TrackArray, rows: IndexArray, best_tracks: IndexArray, agreement: FloatArray) -> None:
    """agreement[i] is that of tracks[rows[i]], from -DISAGREEMENT_COST or less up to 1."""
    for i in range(len(rows)):
        hits, total = tracks[rows[i]].hits[: tracks[rows[i]].hit_count], 0
        for seed_hit in hits:
            if best_tracks[seed_hit] >= 0:
                other = tracks[best_tracks[seed_hit]]
                for hit in other.hits[: other.hit_count]:
                    total += 0 if hit == seed_hit else 1 if hit in hits else -DISAGREEMENT_COST
        agreement[i] = total / (len(hits) * (len(hits) - 1))


def rank_by_agreement(tracks: TrackArray, best_tracks: IndexArray) -> TrackArray:
    """The tracks that are some hit's best, with the agreement as `quality`: 1 if each of their hits grows the same."""
    rows = np.unique(best_tracks[best_tracks >= 0])
    ranked, agreement = tracks.take(rows), np.empty(len(rows), np.float32)
    _fill_agreement(tracks, rows, best_tracks, agreement)
    ranked["quality"] = agreement
    return ranked
