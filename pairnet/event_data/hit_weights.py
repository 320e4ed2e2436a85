"""The weight of each hit in the TrackML score."""

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, FloatArray, IndexArray, MaskArray

ORDER_PROFILE = (10, 8, 6, 5, 3, 3, 3, 5, 6)  # from a particle's first hit to its last
MIN_SCORED_HITS, MAX_PROFILE_HITS = 4, 20
PT_RAMP = ((0.5, 3.0), (0.2, 1.0))  # GeV, and the factor there

# A particle id holds, from these bits up: its collision, its primary particle, its generation and a running number.
COLLISION_SHIFT, PRIMARY_SHIFT, GENERATION_SHIFT, DESCENDANT_SHIFT = 52, 36, 24, 12
GENERATION_MASK = (1 << PRIMARY_SHIFT) - (1 << GENERATION_SHIFT)


def is_primary(particles: pd.DataFrame) -> MaskArray:
    """Without a `primary` column, by the generation in TrackML's particle ids."""
    if "primary" in particles:
        return particles["primary"].to_numpy(bool)
    return np.asarray(particles["particle_id"].to_numpy() & GENERATION_MASK == 0)


def get_particle_rows(truth: pd.DataFrame, particles: pd.DataFrame) -> IndexArray:
    """The row in `particles` of each row of `truth`; -1 for noise."""
    return pd.Index(particles["particle_id"]).get_indexer(pd.Index(truth["particle_id"]))


def _build_profile_table() -> Array:
    """The weight by a particle's hit count and by the hit's rank."""
    table = np.zeros((MAX_PROFILE_HITS + 1, MAX_PROFILE_HITS + 1))
    for hit_count in range(MIN_SCORED_HITS, MAX_PROFILE_HITS + 1):
        row = np.interp(np.linspace(0, 1, hit_count), np.linspace(0, 1, len(ORDER_PROFILE)), ORDER_PROFILE)
        table[hit_count, :hit_count] = row / row.sum()
    return table


def compute_hit_weights(z: FloatArray, rows: IndexArray, particles: pd.DataFrame) -> FloatArray:
    """Weights that sum to 1 over all particles, from each hit's z and its row in `particles`."""
    signal = np.flatnonzero(rows >= 0)
    order = signal[np.lexsort((np.abs(z[signal] - particles["vz"].to_numpy()[rows[signal]]), rows[signal]))]
    particle = rows[order]
    sizes = np.bincount(particle, minlength=len(particles))
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[particle]
    # A truth that lacks some of a particle's hits must not raise the weight of the rest.
    hit_counts = particles["nhits"].to_numpy(int) if "nhits" in particles else sizes
    profile = _build_profile_table()[hit_counts[particle].clip(0, MAX_PROFILE_HITS), rank.clip(max=MAX_PROFILE_HITS)]
    weights = np.zeros(len(rows))
    weights[order] = profile * np.interp(np.hypot(particles["px"], particles["py"]), *PT_RAMP)[particle]
    return weights / (weights.sum() or 1)
