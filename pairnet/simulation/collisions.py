"""The charged particles that come from an event's collisions. Spectra follow the challenge's particle files."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FloatArray, IndexArray, VectorArray, concatenate_records, define_record
from pairnet.propagation.material import PION_MASS
from pairnet.simulation.settings import SimulationSettings

KAON_MASS, PROTON_MASS = 0.49368, 0.93827
MASSES, MASS_FRACTIONS = (PION_MASS, KAON_MASS, PROTON_MASS), (0.80, 0.07, 0.13)
MIN_PT, MAX_ETA = 0.1, 4.0  # of a listed particle
MEDIAN_PT, LOG_PT_SIGMA = 0.43, 0.77
FORWARD_FALLOFF = 0.05  # lowers the uniform spectrum in η towards its ends
EMPTY_FRACTION = 0.28  # of collisions, that leave no charged particle
JET_COUNT, PARTICLES_PER_JET, JET_PT, JET_WIDTH = 6, 9, 2.0, 0.12  # of the one hard collision
JET_ETA_SIGMA, JET_LOG_PT_SIGMA = 1.4, 1.0
DENSE_JET_PARTICLES, DENSE_JET_WIDTHS, DENSE_JET_PT = (10, 150), (0.008, 0.06), 8.0  # the ranges are log-uniform
MAX_ACTIVITY, HARD_ACTIVITY = 4, 2  # the soft multiplicity of any collision and of the hard one, over the mean
NEUTRAL_MAX_ETA = MAX_ETA + 0.5  # their daughters can still be in range

PARTICLE = define_record(
    **dict.fromkeys(["vx", "vy", "vz", "px", "py", "pz", "q", "mass"], float),
    collision=np.int64,
    ancestor=np.int64,  # the primary particle that it descends from
    generation=np.int64,
    module=np.int64,  # in which it was produced, or -1
)
type ParticleArray = Array  # (n,) PARTICLE records: mm, GeV and e


class NeutralSpecies(NamedTuple):
    fraction: float
    mass: float
    ctau: float  # mm
    median_pt: float
    daughters: tuple[float, float]  # masses


NEUTRAL_SPECIES = (
    NeutralSpecies(0.68, 0.49761, 26.8, 0.52, (PION_MASS, PION_MASS)),  # K0 short
    NeutralSpecies(0.23, 1.11568, 78.9, 0.7, (PROTON_MASS, PION_MASS)),  # lambda
    NeutralSpecies(0.09, 1.86484, 0.4, 2.0, (KAON_MASS, PION_MASS)),  # stands for charm and beauty
)


def _compute_momenta(pt: FloatArray, eta: FloatArray, phi: FloatArray) -> VectorArray:
    return np.asarray(pt[:, None] * np.column_stack([np.cos(phi), np.sin(phi), np.sinh(eta)]))


def _sample_soft_momenta(
    count: int, median_pt: float, rng: np.random.Generator, max_eta: float = MAX_ETA
) -> VectorArray:
    pt = rng.lognormal(np.log(median_pt), LOG_PT_SIGMA, count)
    uniform = rng.uniform(-1, 1, count)
    return _compute_momenta(
        pt,
        max_eta * uniform * (1 + FORWARD_FALLOFF * uniform**4) / (1 + FORWARD_FALLOFF),
        rng.uniform(-np.pi, np.pi, count),
    )


def _sample_jet_momenta(rng: np.random.Generator) -> VectorArray:
    axes = rng.normal(0, JET_ETA_SIGMA, JET_COUNT), rng.uniform(-np.pi, np.pi, JET_COUNT)
    eta, phi = (rng.normal(axis.repeat(PARTICLES_PER_JET), JET_WIDTH) for axis in axes)
    return _compute_momenta(rng.lognormal(np.log(JET_PT), JET_LOG_PT_SIGMA, len(eta)), eta, phi)


def _sample_dense_jet_momenta(count: int, rng: np.random.Generator) -> VectorArray:
    sizes, widths = (low * (high / low) ** rng.random(count) for low, high in (DENSE_JET_PARTICLES, DENSE_JET_WIDTHS))
    jet = np.repeat(np.arange(count), sizes.astype(int))
    axes = rng.normal(0, JET_ETA_SIGMA, count), rng.uniform(-np.pi, np.pi, count)
    eta, phi = (rng.normal(axis[jet], widths[jet]) for axis in axes)
    return _compute_momenta(rng.lognormal(np.log(DENSE_JET_PT), JET_LOG_PT_SIGMA, len(jet)), eta, phi)


def decay_two_body(
    momentum: VectorArray, mass: float, daughters: tuple[float, float], rng: np.random.Generator
) -> tuple[VectorArray, VectorArray]:
    """The daughters' momenta, from decays that are isotropic at rest."""
    energy = (mass**2 + daughters[0] ** 2 - daughters[1] ** 2) / (2 * mass)
    at_rest = rng.normal(size=momentum.shape)
    at_rest *= np.sqrt(energy**2 - daughters[0] ** 2) / np.linalg.norm(at_rest, axis=1, keepdims=True)
    parent_energy = np.sqrt(mass**2 + (momentum**2).sum(axis=1, keepdims=True))
    projection = (at_rest * momentum).sum(axis=1, keepdims=True)
    first = at_rest + momentum * (energy + projection / (parent_energy + mass)) / mass
    return first, momentum - first


def _build_particles(
    collision: IndexArray, vertex: VectorArray, momentum: VectorArray, charge: FloatArray, mass: FloatArray | float
) -> ParticleArray:
    particles = np.zeros(len(collision), PARTICLE)
    particles["vx"], particles["vy"], particles["vz"] = vertex.T
    particles["px"], particles["py"], particles["pz"] = momentum.T
    particles["collision"], particles["q"], particles["mass"], particles["module"] = collision, charge, mass, -1
    pt = np.hypot(*momentum.T[:2])
    return particles[(pt > MIN_PT) & (np.abs(momentum[:, 2]) < np.sinh(MAX_ETA) * pt)]


def generate_particles(settings: SimulationSettings, rng: np.random.Generator) -> ParticleArray:
    """The primary particles, in order of collision."""
    sigmas = [settings.beam_sigma_xy, settings.beam_sigma_xy, settings.beam_sigma_z]
    vertices = rng.normal(0, sigmas, (settings.pileup, 3))
    activity = rng.exponential(size=settings.pileup).clip(max=MAX_ACTIVITY) * (
        rng.random(settings.pileup) > EMPTY_FRACTION
    )
    activity[0] = HARD_ACTIVITY
    activity /= activity.sum()

    jets = np.vstack([_sample_jet_momenta(rng), _sample_dense_jet_momenta(settings.dense_jets, rng)])
    soft = rng.choice(settings.pileup, round(settings.particles_per_collision * settings.pileup), p=activity)
    collision = np.append(np.zeros(len(jets), int), soft)
    momentum = np.vstack([jets, _sample_soft_momenta(len(soft), MEDIAN_PT, rng)])
    mass = rng.choice(MASSES, len(collision), p=MASS_FRACTIONS)
    parts = [_build_particles(collision, vertices[collision], momentum, rng.choice([-1, 1], len(collision)), mass)]
    for species in NEUTRAL_SPECIES:
        collision = rng.choice(
            settings.pileup, round(species.fraction * settings.decays_per_collision * settings.pileup), p=activity
        )
        momentum = _sample_soft_momenta(len(collision), species.median_pt, rng, NEUTRAL_MAX_ETA)
        vertex = vertices[collision] + momentum / species.mass * rng.exponential(species.ctau, (len(collision), 1))
        charge = rng.choice([-1, 1], len(collision))
        products = zip(
            decay_two_body(momentum, species.mass, species.daughters, rng),
            (charge, -charge),
            species.daughters,
            strict=True,
        )
        parts += [_build_particles(collision, vertex, *product) for product in products]
    particles = concatenate_records(parts)
    particles = particles[np.argsort(particles["collision"], kind="stable")]
    particles["ancestor"] = np.arange(len(particles))
    return particles
