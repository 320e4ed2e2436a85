"""An event's measurements together with the truth about each, for training and for studies."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, IndexArray, IntArray, MaskArray, VectorArray
from pairnet.detector.geometry import Detector
from pairnet.errors import InputError
from pairnet.event_data.beam_spot import MIN_BEAM_SIGMA, BeamSpot
from pairnet.event_data.event import Event
from pairnet.event_data.hit_weights import get_particle_rows
from pairnet.event_data.hits import Measurements
from pairnet.event_data.measurements import build_measurements

MAX_PROMPT_RADIUS = 1.0  # mm, of a prompt particle's vertex
MOMENTUM_COLUMNS = ["tpx", "tpy", "tpz"]


class LabelledEvent(NamedTuple):
    measurements: Measurements
    particle: IndexArray  # of each hit; -1 for noise
    momentum: VectorArray  # at each hit, GeV; zero if unknown
    hit_counts: IntArray  # of each particle
    is_prompt: MaskArray  # of each particle
    vertex: VectorArray  # of each particle, mm
    beam_spot: BeamSpot
    particles: pd.DataFrame


def _add_unlisted_particles(hits: pd.DataFrame, truth: pd.DataFrame, particles: pd.DataFrame) -> pd.DataFrame:
    """Those that only the truth names, as ColliderML's soft secondaries are. Each starts at its innermost hit."""
    unlisted = truth[(truth["particle_id"] != 0) & ~truth["particle_id"].isin(particles["particle_id"])]
    if unlisted.empty:
        return particles
    table = unlisted[["hit_id", "particle_id"]].merge(hits, on="hit_id")
    first_hits = table.iloc[np.argsort(np.linalg.norm(table[["x", "y", "z"]], axis=1))].drop_duplicates("particle_id")
    added = first_hits[["particle_id", *"xyz"]].rename(columns={axis: f"v{axis}" for axis in "xyz"})
    return pd.concat([particles, added], ignore_index=True)


def label_event(event: Event, detector: Detector) -> LabelledEvent:
    truth, particles, get_source = event.truth, event.particles, event.get_source
    if truth is None or particles is None:
        raise InputError(f"{get_source('hits')}: training needs the event's truth and particles files beside it")
    measurements = build_measurements(event, detector)
    rows = pd.Index(truth["hit_id"]).get_indexer(pd.Index(event.hits["hit_id"]))[measurements.hits["row"]]
    if (rows < 0).any():
        raise InputError(f"{get_source('truth')}: some hits have no row here; is it another event's truth?")
    if not (get_particle_rows(truth, particles) >= 0).any():
        raise InputError(f"{get_source('particles')}: none of these particles has a hit; are they another event's?")
    particles = _add_unlisted_particles(event.hits, truth, particles)
    particle = get_particle_rows(truth, particles)[rows]
    momentum = truth.reindex(columns=MOMENTUM_COLUMNS, fill_value=0).to_numpy(np.float32)[rows]
    vertex = particles[["vx", "vy", "vz"]].to_numpy(float)
    is_prompt = np.hypot(vertex[:, 0], vertex[:, 1]) < MAX_PROMPT_RADIUS
    beam_spot = BeamSpot(float(vertex[is_prompt, 2].mean()), max(float(vertex[is_prompt, 2].std()), MIN_BEAM_SIGMA))
    hit_counts = np.bincount(particle[particle >= 0], minlength=len(particles))
    return LabelledEvent(measurements, particle, momentum, hit_counts, is_prompt, vertex, beam_spot, particles)


def remove_cells(event: LabelledEvent) -> LabelledEvent:
    hits = event.measurements.hits.copy()
    hits["cell_count"] = 0
    return event._replace(measurements=event.measurements._replace(hits=hits))


def thin_event(event: LabelledEvent, fraction: float, noise_fraction: float, rng: np.random.Generator) -> LabelledEvent:
    """With a random `fraction` of the particles, and `noise_fraction` of the noise hits."""
    is_kept = (rng.random(len(event.hit_counts)) < fraction)[event.particle]
    rows = np.flatnonzero(np.where(event.particle < 0, rng.random(len(is_kept)) < noise_fraction, is_kept))
    hits = event.measurements.hits.take(rows)
    hits["index"] = np.arange(len(rows))
    measurements = event.measurements._replace(hits=hits)
    return event._replace(measurements=measurements, particle=event.particle[rows], momentum=event.momentum[rows])


def list_true_pairs(event: LabelledEvent) -> Array:
    """(2, pair_count) hit indices: every two hits of a particle."""
    order = np.flatnonzero(event.particle >= 0)
    order = order[np.argsort(event.particle[order], kind="stable")]
    offsets = range(1, max(event.hit_counts.max(), 2))
    pairs = np.hstack([np.stack([order[:-offset], order[offset:]]) for offset in offsets])
    return pairs[:, event.particle[pairs[0]] == event.particle[pairs[1]]]
