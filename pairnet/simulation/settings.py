"""The `simulation` settings."""

from dataclasses import dataclass

from pairnet.errors import InputError

MAX_PILEUP = 2047  # a particle id has 11 bits for its collision


@dataclass
class SimulationSettings:
    pileup: int  # collisions in an event
    beam_sigma_z: float  # mm
    beam_sigma_xy: float  # mm
    barrel_depth: float  # of the sensors, in units of module_t
    disc_depth: float
    primaries_only: bool  # give weight only to particles from the collisions
    particles_per_collision: float  # charged, from the beam line, with pT > 0.1 GeV and |η| < 4
    decays_per_collision: float  # of neutral particles, into two charged ones
    interaction_rate: float  # probability of a nuclear interaction in a layer, per GeV of its scattering constant
    efficiency: float  # probability that a crossed module records a hit
    noise_per_module: float
    dense_jets: int  # narrow jets of many stiff particles, added to the hard collision

    def __post_init__(self) -> None:
        if not 1 <= self.pileup <= MAX_PILEUP:
            raise InputError(f"simulation.pileup must be from 1 to {MAX_PILEUP}, not {self.pileup}")
        if not all(0 < depth <= 10 for depth in (self.barrel_depth, self.disc_depth)):
            raise InputError("simulation: sensor depths must be above 0 and at most 10, in units of module_t")
        if negative := [name for name, value in vars(self).items() if not value >= 0]:
            raise InputError(f"simulation.{negative[0]} cannot be negative")
