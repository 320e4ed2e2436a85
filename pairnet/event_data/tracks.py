"""The record of one track, and the conversions between tracks and the track index of each hit."""

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, IntArray, define_record
from pairnet.backend.compilation import inline_function, kernel
from pairnet.detector.geometry import MAX_LAYERS
from pairnet.event_data.hits import HitArray

MIN_TRACK_HITS, MAX_TRACK_HITS = 3, 32

# The first `hit_count` of `hits` are hit indices, from the inside out.
TRACK = define_record(
    hit_count=np.int32,
    quality=np.float32,
    pass_index=np.int32,  # of the pass or stage that found it
    # Of the probabilities of its hits in the last hit association: the mean, and the third highest.
    **dict.fromkeys(["mean_association", "third_association"], np.float32),
    hits=(np.int32, MAX_TRACK_HITS),  # last, so that a short track's fields lie together in memory
)

type TrackArray = Array  # (track_count,) TRACK records
type TripletTable = Array  # (triplet_count, 3) of hit indices, from the inside out


@inline_function
def contains_hit(hit_indices: IndexArray, hit: int) -> bool:
    """`in` would make each process that loads the kernel import SciPy."""
    is_found = False
    for index in hit_indices:
        is_found |= index == hit
    return is_found


def convert_triplets_to_tracks(triplets: TripletTable) -> TrackArray:
    tracks = np.zeros(len(triplets), TRACK)
    tracks["hits"][:, :3], tracks["hit_count"] = triplets, 3
    return tracks


def flatten_tracks(tracks: TrackArray) -> tuple[IndexArray, IndexArray]:
    """The track index and the hit index of every hit of every track, in order."""
    track_indices, slots = np.nonzero(np.arange(MAX_TRACK_HITS) < tracks["hit_count"][:, None])
    return track_indices, tracks["hits"][track_indices, slots]


@kernel
def _fill_track_indices(tracks: TrackArray, track_indices: IndexArray) -> None:
    """`track_indices` has the shape (hit_count,)."""
    for i in range(len(tracks)):
        for hit in tracks[i].hits[: tracks[i].hit_count]:
            track_indices[hit] = i


def get_track_indices(tracks: TrackArray, hit_count: int) -> IndexArray:
    """The track of each hit, or -1."""
    track_indices = np.full(hit_count, -1, np.int32)
    _fill_track_indices(tracks, track_indices)
    return track_indices


@kernel
def _fill_track_ids(hits: HitArray, track_indices: IndexArray, track_count: int, track_ids: IntArray) -> None:
    """Fill the zeroed `track_ids`. Rows without a measurement, which lie outside `volumes`, get the last ids."""
    last_id = track_count
    for i in range(len(hits)):
        last_id += track_indices[i] < 0
        track_ids[hits[i].row] = last_id if track_indices[i] < 0 else track_indices[i] + 1
    for row in range(len(track_ids)):
        if track_ids[row] == 0:
            track_ids[row] = last_id = last_id + 1


def build_track_ids(tracks: TrackArray, hits: HitArray, row_count: int) -> IntArray:
    """For each row of the event's table: its track's index plus one, or else an id of its own."""
    track_ids = np.zeros(row_count, np.int64)
    _fill_track_ids(hits, get_track_indices(tracks, len(hits)), len(tracks), track_ids)
    return track_ids


def build_tracks(hits: HitArray, track_indices: IndexArray, hit_indices: IndexArray, track_count: int) -> TrackArray:
    """The inverse of `flatten_tracks`, with each track's layers in order of distance from the origin.

    A track keeps its first MAX_TRACK_HITS hits.
    """
    track, distance = track_indices.astype(np.int64), np.hypot(hits["r"], hits["z"])[hit_indices]
    group = np.unique(track * MAX_LAYERS + hits["layer"][hit_indices], return_inverse=True)[1]  # hits on one layer
    order = np.lexsort((distance, group, (np.bincount(group, distance) / np.bincount(group))[group], track))
    tracks, sizes = np.zeros(track_count, TRACK), np.bincount(track, minlength=track_count)
    slots = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[track[order]]
    order, slots = order[slots < MAX_TRACK_HITS], slots[slots < MAX_TRACK_HITS]
    tracks["hits"][track[order], slots], tracks["hit_count"] = hit_indices[order], sizes.clip(max=MAX_TRACK_HITS)
    return tracks


def sort_track_hits(hits: HitArray, tracks: TrackArray) -> TrackArray:
    """The same tracks, with their hits from the inside out."""
    ordered = tracks.copy()
    ordered["hits"] = build_tracks(hits, *flatten_tracks(tracks), len(tracks))["hits"]
    return ordered
