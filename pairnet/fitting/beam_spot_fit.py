"""The beam spot, measured from an event's own tracks."""

import numpy as np

from pairnet.backend.arrays import FloatArray
from pairnet.backend.compilation import kernel
from pairnet.event_data.beam_spot import MIN_BEAM_SIGMA, WIDE_BEAM_SPOT, BeamSpot
from pairnet.event_data.hits import HitArray
from pairnet.event_data.tracks import TrackArray
from pairnet.fitting.seed_fits import fit_doublet

MIN_CENTER_TRACKS, MIN_BEAM_TRACKS = 5, 150  # to measure its center, and its length
SUFFICIENT_BEAM_TRACKS = 1500  # more do not change the result
MAX_FIRST_RADIUS = 80  # mm, of a usable track's first hit
OUTER_HIT = 3  # the position in a track of the hit that gives z0 together with the first
TWO_SIGMA_QUANTILES = (0.023, 0.977)


@kernel
def _fill_z0(hits: HitArray, tracks: TrackArray, z0: FloatArray) -> None:
    """Of each track in mm; NaN for one that starts far from the beam line."""
    for i in range(len(tracks)):
        track = tracks[i]
        inner, outer = hits[track.hits[0]], hits[track.hits[min(track.hit_count - 1, OUTER_HIT)]]
        is_usable = inner.r < MAX_FIRST_RADIUS and inner.layer != outer.layer
        z0[i] = fit_doublet(inner, outer, True).z0 if is_usable else np.nan


def fit_beam_spot(hits: HitArray, tracks: TrackArray, prior: BeamSpot = WIDE_BEAM_SPOT) -> BeamSpot:
    """With few tracks, it keeps the length of `prior`."""
    z0 = np.empty(len(tracks))
    _fill_z0(hits, tracks, z0)
    z0 = z0[np.isfinite(z0)]
    if len(z0) < MIN_BEAM_TRACKS:
        return prior._replace(z=float(np.median(z0))) if len(z0) >= MIN_CENTER_TRACKS else prior
    # A range and not a standard deviation, so that a few vertices with many tracks cannot hide the others.
    low, high = np.interp(TWO_SIGMA_QUANTILES, np.linspace(0, 1, len(z0)), np.sort(z0))  # np.quantile is slower
    return BeamSpot(float(low + high) / 2, max(float(high - low) / 4, MIN_BEAM_SIGMA))
