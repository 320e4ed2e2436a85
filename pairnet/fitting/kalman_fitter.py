"""The Kalman fitter: track parameters at the perigee, as ACTS defines them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, Record, define_record
from pairnet.backend.compilation import implement_interface, inline_function, kernel
from pairnet.backend.threads import map_parallel, split_range
from pairnet.detector.geometry import Geometry
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TrackArray
from pairnet.fitting.filter_steps import apply_layer_material, predict_windows
from pairnet.fitting.layer_loop import add_known_hits, set_known_hits, visit_layers
from pairnet.fitting.perigee import PARAMETERS, PERIGEE, store_perigee
from pairnet.fitting.track_states import (
    MAX_TRACK_STATES,
    FilterArray,
    FilterPairs,
    TrackStateArray,
    create_filter_pairs,
    get_track_states,
)
from pairnet.fitting.two_way_filter import filter_both_directions
from pairnet.propagation.helix import compute_impact_parameter
from pairnet.propagation.kalman import State, load_state, reverse_state
from pairnet.propagation.navigation import BACKWARD, propagate_to_perigee

FIT_BATCH_SIZE = 128  # tracks; their filters stay in the processor's cache until they are read
PARAMETER_COUNT = len(PARAMETERS)
MIN_HOLE_COVERAGE = 0.9  # below it, the track may have passed beside the layer

FIT = define_record(
    perigee=PERIGEE,  # at the closest approach to the z axis
    first=PERIGEE,  # at the first hit, before that layer's material
    chi2=float,
    ndf=np.int32,
    hole_count=np.int32,  # between the first hit and the last
)
type FitArray = Array  # (track_count,) FIT records; the floats are NaN if no helix passes through a track's hits


class FitterActor(NamedTuple):
    """Filters the known hits, and stores each predicted state for the smoother."""


@implement_interface(visit_layers, FitterActor)
def _fit_layers(
    actor: FitterActor, measurements: Measurements, filters: FilterArray, indices: IndexArray, direction: float
) -> None:
    for i in indices:
        filters[i].predictions[filters[i].state_count] = filters[i].state
    add_known_hits(measurements, filters, indices)
    predict_windows(measurements.geometry, filters, indices)


@kernel
def _filter_tracks(measurements: Measurements, tracks: TrackArray, pairs: FilterPairs) -> None:
    for i in range(len(tracks)):
        set_known_hits(pairs.forward[i], tracks[i].hits[: tracks[i].hit_count])
    filter_both_directions(FitterActor(), measurements, pairs, MAX_TRACK_STATES)


def iterate_fitted_batches(measurements: Measurements, tracks: TrackArray) -> Iterator[tuple[slice, FilterPairs]]:
    """Each batch of `tracks`, whose hits are listed from the inside out, and its filters. The next overwrites them."""
    buffers = create_filter_pairs(min(FIT_BATCH_SIZE, len(tracks)))
    for batch in split_range(len(tracks), len(tracks) // FIT_BATCH_SIZE + 1):
        pairs = FilterPairs(*(filters[: batch.stop - batch.start] for filters in buffers))
        _filter_tracks(measurements, tracks[batch], pairs)
        yield batch, pairs


@inline_function
def _summarize_states(track_states: TrackStateArray, fit: Record) -> None:
    fit.chi2, fit.ndf, pending_holes = 0.0, -PARAMETER_COUNT, 0
    for track_state in track_states:
        fit.chi2, fit.ndf = fit.chi2 + track_state.total_chi2, fit.ndf + track_state.dimension_count
        if track_state.hit_count:
            fit.hole_count, pending_holes = fit.hole_count + pending_holes, 0
        elif track_state.coverage > MIN_HOLE_COVERAGE:
            pending_holes += 1


@inline_function
def extrapolate_to_perigee(geometry: Geometry, backward: Record) -> State:
    """From a backward filter's innermost track state, so that layers crossed without a hit add their material."""
    state, scale = load_state(backward.last_state), backward.scattering_scale
    innermost = backward.track_states[backward.state_count - 1]
    if innermost.hit_count == 0:
        state = load_state(backward.predictions[backward.state_count - 1])
        state = apply_layer_material(geometry.layers[innermost.layer], state, innermost, BACKWARD, scale)
    return propagate_to_perigee(geometry, state, scale)


@kernel
def _fill_fits(geometry: Geometry, backward_filters: FilterArray, fits: FitArray) -> None:
    """Complete each of `fits` whose track could be fitted."""
    for i in range(len(fits)):
        backward, fit = backward_filters[i], fits[i]
        if backward.state_count:
            _summarize_states(get_track_states(backward), fit)
            perigee = reverse_state(extrapolate_to_perigee(geometry, backward))
            store_perigee(perigee, compute_impact_parameter(perigee.helix), fit.perigee)
            store_perigee(reverse_state(load_state(backward.last_state)), 0.0, fit.first)


def fit_tracks(measurements: Measurements, tracks: TrackArray, threads: int) -> FitArray:
    fits = np.zeros(len(tracks), FIT)

    def fit_part(part: slice) -> None:
        for batch, pairs in iterate_fitted_batches(measurements, tracks[part]):
            _fill_fits(measurements.geometry, pairs.backward, fits[part][batch])

    map_parallel(fit_part, split_range(len(tracks), threads), threads)
    is_unfitted = fits["perigee"]["theta"] == 0
    for name in ("perigee", "first", "chi2"):
        fits[name][is_unfitted] = np.nan
    return fits


def compute_pt(fits: FitArray) -> Array:
    """In GeV."""
    return np.sin(fits["perigee"]["theta"]) / np.abs(fits["perigee"]["qop"])
