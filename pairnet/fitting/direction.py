"""The order of flight of a track's hits, which the shape of a helix leaves open."""

import numpy as np

from pairnet.backend.arrays import MaskArray, Record, concatenate_records
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.lanes import to_float
from pairnet.backend.threads import map_ranges
from pairnet.event_data.hits import HitArray
from pairnet.event_data.tracks import MAX_TRACK_HITS, MIN_TRACK_HITS, TrackArray
from pairnet.fitting.filter_steps import STRIP_ARC_SIGMAS
from pairnet.fitting.layer_loop import MAX_OVERLAP_DISTANCE

MAX_Z_REVERSAL = 10.0  # mm, that scattering and the overlap of modules can explain


@inline_function
def _compute_flight_size(hit: Record) -> float:
    """Particles fly away from both the beam line and the origin. In TrackML, 0.5% of displaced tracks defy this."""
    return to_float(hit.r * (hit.r**2 + hit.z**2 / 2))


@kernel
def _reverse_inward_tracks(hits: HitArray, tracks: TrackArray) -> None:
    for track in tracks:
        own = track.hits[: track.hit_count]
        if len(own) and _compute_flight_size(hits[own[0]]) > _compute_flight_size(hits[own[-1]]):
            for j in range(len(own) // 2):
                own[j], own[-1 - j] = own[-1 - j], own[j]


def orient_tracks(hits: HitArray, tracks: TrackArray, threads: int = 1) -> TrackArray:
    """`tracks`, modified in place so that each starts at the end with the smaller r (r² + z²/2)."""
    map_ranges(lambda start, stop: _reverse_inward_tracks(hits, tracks[start:stop]), len(tracks), threads)
    return tracks


def _is_other_crossing(a: HitArray, b: HitArray) -> MaskArray:
    distance = np.hypot(a["x"] - b["x"], a["y"] - b["y"])
    return (a["layer"] == b["layer"]) & (distance > MAX_OVERLAP_DISTANCE + STRIP_ARC_SIGMAS * b["sigma_v"])


def _has_z_reversal(own: HitArray, is_hit: MaskArray) -> MaskArray:
    """For each row of hits. z is monotonic along a helix, so such a row is not in the order of flight."""
    z = np.where(is_hit, own["z"], np.nan)
    fall, rise = (np.fmax.reduce(np.fmax.accumulate(signed, axis=1) - signed, axis=1) for signed in (z, -z))
    return np.asarray(
        np.minimum(fall, rise) > MAX_Z_REVERSAL + STRIP_ARC_SIGMAS * (own["sigma_v"] * is_hit).max(axis=1)
    )


def select_first_legs(hits: HitArray, tracks: TrackArray) -> TrackArray:
    """Of tracks in the order of their layers, one that turns keeps its hits in the order of z until a layer repeats."""
    own, is_hit = hits.take(tracks["hits"]), np.arange(MAX_TRACK_HITS) < tracks["hit_count"][:, None]
    selected, is_looper = concatenate_records([tracks]), _is_other_crossing(own[:, :-1], own[:, 1:]) & is_hit[:, 1:]
    for row in np.flatnonzero(is_looper.any(axis=1) | _has_z_reversal(own, is_hit)):
        track_hits = own[row, is_hit[row]]
        z = track_hits["z"] - track_hits["z"][0]
        track_hits = track_hits[np.argsort(z if z.sum() > 0 else -z)]
        is_repeated = np.triu(_is_other_crossing(track_hits[:, None], track_hits)).any(axis=0)
        selected["hits"][row, : len(track_hits)] = track_hits["index"]
        selected["hit_count"][row] = max(np.argmax([*is_repeated, True]), MIN_TRACK_HITS)
    return orient_tracks(hits, selected)
