"""Majority matching: the particle that has the most hits on each track. Every metric and label is built on it."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import IndexArray, IntArray
from pairnet.event_data.tracks import TrackArray, flatten_tracks


class Majorities(NamedTuple):
    """Each field has one element a track."""

    particle: IndexArray  # -1 if the track has only noise hits; a tie goes to the higher index
    shared_count: IntArray  # of its hits on the track


def match_majorities(hit_tracks: IndexArray, hit_particles: IndexArray, track_count: int) -> Majorities:
    """From the track and the particle of each hit. A hit whose particle is -1 counts for none."""
    is_signal, stride = hit_particles >= 0, int(hit_particles.max(initial=0)) + 1
    keys, counts = np.unique(
        hit_tracks[is_signal].astype(np.int64) * stride + hit_particles[is_signal], return_counts=True
    )
    tracks, particles = np.divmod(keys, stride)
    best = np.full(track_count, -1)
    np.maximum.at(best, tracks, counts * stride + particles)
    return Majorities(np.where(best < 0, -1, best % stride), best.clip(min=0) // stride)


def match_track_records(tracks: TrackArray, hit_particles: IndexArray) -> Majorities:
    """The tracks may share hits."""
    track_indices, hit_indices = flatten_tracks(tracks)
    return match_majorities(track_indices, hit_particles[hit_indices], len(tracks))
