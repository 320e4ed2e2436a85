"""True tracks from the beam line, with their known initial states: the sample that a detector is calibrated on."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FloatArray, concatenate_records, define_record
from pairnet.errors import InputError
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TrackArray, build_tracks, flatten_tracks
from pairnet.event_data.truth import LabelledEvent
from pairnet.propagation.helix import Helix
from pairnet.propagation.stepper import UNIT_CURVATURE

MIN_PT = 0.3  # GeV
MIN_HITS, MAX_HITS = 3, 20
MAX_CHORD_ANGLE = 1.1  # radians from the initial direction; a track that turns further may loop
MIN_FIELD_CHORD = 0.15  # of the longest, for a hit to measure the field
ELECTRON_PDG_CODE = 11

INITIAL_STATE = define_record(**dict.fromkeys(Helix._fields, float))


class TrueTracks(NamedTuple):
    measurements: Measurements  # only their hits, in the order of `flatten_tracks`
    tracks: TrackArray
    initial_states: Array  # (track_count,) INITIAL_STATE records
    curvatures: FloatArray  # of the circle from its track's initial state to each hit, 1/mm


def select_true_tracks(event: LabelledEvent) -> TrueTracks:
    """Without a `q` column, the charges are those that a positive field implies."""
    particles, (hits, geometry) = event.particles, event.measurements
    px, py, pz = particles[["px", "py", "pz"]].to_numpy(float).T
    pt, phi = np.hypot(px, py), np.arctan2(py, px)
    dx, dy = (hits[axis] - event.vertex[event.particle, i] for i, axis in enumerate("xy"))
    angles = (np.arctan2(dy, dx) - phi[event.particle] + np.pi) % (2 * np.pi) - np.pi
    is_signal = event.particle >= 0
    is_usable = event.is_prompt & (pt > MIN_PT) & (event.hit_counts >= MIN_HITS) & (event.hit_counts <= MAX_HITS)
    is_usable[event.particle[is_signal & (np.abs(angles) > MAX_CHORD_ANGLE)]] = False
    if "particle_type" in particles:
        is_usable &= particles["particle_type"].abs().to_numpy() != ELECTRON_PDG_CODE
    rows, used = np.flatnonzero(is_usable), np.flatnonzero(is_signal & is_usable[event.particle])
    tracks = build_tracks(hits, np.searchsorted(rows, event.particle[used]), used, len(rows))
    order = flatten_tracks(tracks)[1]
    turns = np.bincount(event.particle[is_signal], angles[is_signal], len(particles))
    charges = particles["q"].to_numpy(float) if "q" in particles else -np.sign(turns)
    states = np.zeros(len(rows), INITIAL_STATE)
    states["x"], states["y"], states["z"] = event.vertex[rows].T
    states["cos_phi"], states["sin_phi"] = np.cos(phi[rows]), np.sin(phi[rows])
    states["cot_theta"], states["qopt"] = pz[rows] / pt[rows], charges[rows] / pt[rows]
    curvatures = 2 * np.sin(angles[order]) / np.hypot(dx, dy)[order]
    return TrueTracks(Measurements(hits[order], geometry), tracks, states, curvatures)


def estimate_central_field(sample: TrueTracks) -> float:
    """The median Bz in tesla that the hits imply, to a few percent."""
    if not len(sample.tracks):
        raise InputError(f"deriving the detector needs particles from the beam line above {MIN_PT} GeV in every event")
    qopt, radii = sample.initial_states["qopt"].repeat(sample.tracks["hit_count"]), sample.measurements.hits["r"]
    is_usable = (radii >= MIN_FIELD_CHORD * radii.max()) & (qopt != 0)
    return float(np.median(-sample.curvatures[is_usable] / (UNIT_CURVATURE * qopt[is_usable])))


def join_true_tracks(samples: list[TrueTracks], max_count: int) -> TrueTracks:
    """The first `max_count` tracks, with their hits numbered anew."""
    tracks = concatenate_records([sample.tracks for sample in samples])[:max_count]
    hit_count, geometry = tracks["hit_count"].sum(), samples[0].measurements.geometry
    hits = concatenate_records([sample.measurements.hits for sample in samples])[:hit_count]
    hits["index"] = np.arange(hit_count)
    tracks["hits"] = (np.cumsum(tracks["hit_count"]) - tracks["hit_count"])[:, None] + np.arange(
        tracks["hits"].shape[1]
    )
    if geometry.modules is not samples[-1].measurements.geometry.modules:  # each hit has a module of its own
        modules = [sample.measurements.geometry.modules[sample.measurements.hits["module"]] for sample in samples]
        geometry, hits["module"] = geometry._replace(modules=concatenate_records(modules)), hits["index"]
    states = concatenate_records([sample.initial_states for sample in samples])[:max_count]
    curvatures = np.concatenate([sample.curvatures for sample in samples])[:hit_count]
    return TrueTracks(Measurements(hits, geometry), tracks, states, curvatures)
