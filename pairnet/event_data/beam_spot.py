"""The region where the collisions happen."""

from typing import NamedTuple


class BeamSpot(NamedTuple):
    z: float  # of its center, mm
    sigma_z: float


MIN_BEAM_SIGMA = 5.0  # mm; the networks were trained on no shorter beam spot
WIDE_BEAM_SPOT = BeamSpot(0.0, 55.0)  # assumed until it is measured; the LHC's is about this long
