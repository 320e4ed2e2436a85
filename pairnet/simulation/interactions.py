"""What material does to a simulated particle: scattering, energy loss and nuclear interactions."""

import math

import numpy as np

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import compiled_function
from pairnet.propagation.helix import Helix, rotate_direction
from pairnet.propagation.material import PION_MASS, apply_energy_loss, compute_inverse_beta_p2
from pairnet.simulation.collisions import MASS_FRACTIONS, MIN_PT, PROTON_MASS, ParticleArray

# These values are fitted to real events.
CORE_WIDTH, TAIL_WIDTH, TAIL_FRACTION = 0.88, 2.2, 0.04  # of the scattering angle, over the scattering constant's
MAX_AZIMUTH_SIGMA = 0.3  # radians
FIXED_LOSS_FRACTION = 0.6  # of the mean energy loss; the rest is exponential
MAX_GENERATION = 3
EXTRA_SECONDARY_TRIALS, EXTRA_SECONDARY_PROBABILITY = 4, 0.27  # binomial, beyond the first secondary
MIN_SECONDARY_P, MAX_SECONDARY_P, SECONDARY_P_POWER = 0.11, 0.49, 1.8  # GeV; the direction is isotropic
LEADING_FRACTION = 0.05  # of secondaries, which instead continue with part of their parent's momentum
MAX_LEADING_MOMENTUM_FRACTION, LEADING_SIGMA = 0.4, 0.25  # and a Gaussian kick in GeV
POSITIVE_FRACTION = 0.65
PROTON_FRACTION = MASS_FRACTIONS[2]  # of positive secondaries; the others are pions


@compiled_function
def scatter_particle(
    h: Helix, scattering_constant: float, energy_loss: float, factor: float, mass: float, rng: np.random.Generator
) -> Helix:
    """After a thin layer, whose material is given at normal incidence in GeV, with the path `factor`."""
    secant2 = 1 + h.cot_theta**2
    width = TAIL_WIDTH if rng.random() < TAIL_FRACTION else CORE_WIDTH
    sigma = scattering_constant * math.sqrt(factor * compute_inverse_beta_p2(h, mass)) * width
    angle = min(sigma * math.sqrt(secant2), MAX_AZIMUTH_SIGMA) * rng.standard_normal()
    cos_phi, sin_phi = rotate_direction(h.cos_phi, h.sin_phi, angle)
    cot_theta = h.cot_theta + sigma * secant2 * rng.standard_normal()
    qopt = h.qopt * math.sqrt((1 + cot_theta * cot_theta) / secant2)
    loss = factor * energy_loss * (FIXED_LOSS_FRACTION + (1 - FIXED_LOSS_FRACTION) * rng.standard_exponential())
    return apply_energy_loss(Helix(h.x, h.y, h.z, cos_phi, sin_phi, cot_theta, qopt), loss, mass)


@compiled_function
def add_secondaries(
    particles: ParticleArray, count: int, parent: Record, module: int, h: Helix, rng: np.random.Generator
) -> int:
    """Append the products of a nuclear interaction at `h` to the first `count` of `particles`.

    Returns the new count, which may exceed its length. `module` is that in which they leave a hit, or -1.
    """
    parent_p, secondary_count = math.sqrt(1 + h.cot_theta**2) / abs(h.qopt), 1
    for _ in range(EXTRA_SECONDARY_TRIALS):
        secondary_count += rng.random() < EXTRA_SECONDARY_PROBABILITY
    for _ in range(secondary_count if parent.generation < MAX_GENERATION else 0):
        x, y, z = rng.standard_normal(), rng.standard_normal(), rng.standard_normal()
        p = min(MIN_SECONDARY_P + (MAX_SECONDARY_P - MIN_SECONDARY_P) * rng.random() ** SECONDARY_P_POWER, parent_p)
        if rng.random() < LEADING_FRACTION:
            pt = MAX_LEADING_MOMENTUM_FRACTION * rng.random() / abs(h.qopt)
            x, y, z = (
                LEADING_SIGMA * x + pt * h.cos_phi,
                LEADING_SIGMA * y + pt * h.sin_phi,
                LEADING_SIGMA * z + pt * h.cot_theta,
            )
        else:
            scale = p / math.sqrt(x * x + y * y + z * z)
            x, y, z = x * scale, y * scale, z * scale
        if x * x + y * y < MIN_PT**2:
            continue
        child, is_heavy = particles[min(count, len(particles) - 1)], rng.random() < PROTON_FRACTION
        child.vx, child.vy, child.vz, child.px, child.py, child.pz = h.x, h.y, h.z, x, y, z
        child.q = 1.0 if rng.random() < POSITIVE_FRACTION else -1.0
        child.mass = PROTON_MASS if is_heavy and child.q > 0 else PION_MASS
        child.collision, child.ancestor, child.generation = parent.collision, parent.ancestor, parent.generation + 1
        child.module = module
        count += 1
    return count
