"""A complete simulated event, as its tables of hits, cells, truth and particles."""

import numpy as np
import pandas as pd

from pairnet.backend.arrays import IndexArray, concatenate_records
from pairnet.detector.geometry import Detector, Geometry
from pairnet.detector.module_table import ID_COLUMNS
from pairnet.detector.surfaces import transform_to_global
from pairnet.errors import InputError
from pairnet.event_data.event import Event
from pairnet.event_data.hit_weights import (
    COLLISION_SHIFT,
    DESCENDANT_SHIFT,
    GENERATION_SHIFT,
    PRIMARY_SHIFT,
    compute_hit_weights,
)
from pairnet.simulation.collisions import ParticleArray, generate_particles
from pairnet.simulation.digitization import (
    SensorCrossings,
    build_cell_table,
    compute_cluster_centers,
    digitize_crossings,
    sample_noise_directions,
    set_sensor_depths,
)
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.transport import TRUE_HIT, TrueHitArray, transport_particles


def _sample_noise_hits(geometry: Geometry, mean_per_module: float, rng: np.random.Generator) -> TrueHitArray:
    indices = np.repeat(np.arange(len(geometry.modules)), rng.poisson(mean_per_module, len(geometry.modules)))
    modules, hits = geometry.modules[indices], np.zeros(len(indices), TRUE_HIT)
    v = rng.uniform(-1, 1, len(modules)) * modules["half_v"]
    u = rng.uniform(-1, 1, len(modules)) * (modules["half_u"] + modules["taper"] * v)
    position = np.column_stack(transform_to_global(modules, u, v))
    hits["particle"], hits["module"] = -1, indices
    hits["x"], hits["y"], hits["z"] = position.T
    hits["px"], hits["py"], hits["pz"] = sample_noise_directions(position, rng).T
    return hits


def _number_within_groups(groups: IndexArray) -> IndexArray:
    return pd.Series(groups).groupby(groups).cumcount().to_numpy()


def _build_particle_table(particles: ParticleArray, hit_particles: IndexArray) -> pd.DataFrame:
    ids = particles["collision"] + 1 << COLLISION_SHIFT
    ids += _number_within_groups(particles["collision"])[particles["ancestor"]] + 1 << PRIMARY_SHIFT
    ids += particles["generation"] << GENERATION_SHIFT
    ids += _number_within_groups(particles["ancestor"]) << DESCENDANT_SHIFT
    columns = {name: particles[name].astype(np.float32) for name in ("vx", "vy", "vz", "px", "py", "pz")}
    hit_counts = np.bincount(hit_particles[hit_particles >= 0], minlength=len(particles))
    return pd.DataFrame({"particle_id": ids, **columns, "q": particles["q"].astype(np.int32), "nhits": hit_counts})


def simulate_event(detector: Detector, settings: SimulationSettings, seed: int = 0, event_id: int = 0) -> Event:
    """The same seed and event id always give the same event."""
    if not detector.geometry.layers["module_t"].all():
        raise InputError(
            f"simulation needs the modules and their cells, which the detector {detector.layout.name} lacks"
        )
    rng = np.random.default_rng([seed, event_id])
    geometry = set_sensor_depths(detector.geometry, settings.barrel_depth, settings.disc_depth)
    particles, true_hits = transport_particles(
        geometry, generate_particles(settings, rng), settings.interaction_rate, rng
    )
    true_hits = true_hits[rng.random(len(true_hits)) < settings.efficiency]
    true_hits = concatenate_records([true_hits, _sample_noise_hits(geometry, settings.noise_per_module, rng)])
    # The order within a module is random, so that hit ids say nothing about particles.
    true_hits = true_hits.take(np.lexsort((rng.random(len(true_hits)), true_hits["module"])))

    modules, hit_particles, hit_ids = true_hits["module"], true_hits["particle"], np.arange(1, len(true_hits) + 1)
    position, momentum = (np.column_stack([true_hits[prefix + axis] for axis in "xyz"]) for prefix in ("", "p"))
    cells = digitize_crossings(geometry, SensorCrossings(modules, position, momentum), rng)
    columns = [*compute_cluster_centers(geometry, modules, cells).astype(np.float32).T, *detector.module_ids[modules].T]
    hits = pd.DataFrame({"hit_id": hit_ids, **dict(zip([*"xyz", *ID_COLUMNS], columns, strict=True))})

    table = _build_particle_table(particles, hit_particles)
    weights = compute_hit_weights(true_hits["z"], hit_particles, table)
    if settings.primaries_only:
        weights *= particles["generation"][hit_particles] == 0
    particle_ids = np.where(hit_particles >= 0, table["particle_id"].to_numpy()[hit_particles], 0)
    truth = pd.DataFrame({"hit_id": hit_ids, "particle_id": particle_ids})
    truth[["tx", "ty", "tz", "tpx", "tpy", "tpz"]] = np.hstack([position, momentum]).astype(np.float32)
    truth["weight"] = (weights / (weights.sum() or 1)).astype(np.float32)
    table = table.sort_values("particle_id", ignore_index=True)
    return Event(event_id, hits, build_cell_table(cells, hit_ids), truth, table)
