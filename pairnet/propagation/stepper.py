"""A step of a charged particle through the non-uniform field."""

import math

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.detector.field import compute_field
from pairnet.propagation.helix import Helix, move_on_helix

UNIT_CURVATURE = 0.299792458e-3  # 1/mm, of a unit charge with a pT of 1 GeV in 1 T


@inline_function
def compute_bending(field: Record, h: Helix) -> tuple[float, float]:
    """The derivatives of phi and of cot(theta) by the arc, for each unit of `qopt`. The first is "the bending"."""
    bx, by, bz = compute_field(field, h.x, h.y, h.z)
    forward, left = bx * h.cos_phi + by * h.sin_phi, by * h.cos_phi - bx * h.sin_phi
    return UNIT_CURVATURE * (h.cot_theta * forward - bz), UNIT_CURVATURE * left * (1 + h.cot_theta * h.cot_theta)


@inline_function
def step_through_field(field: Record, h: Helix, bending: float, arc: float) -> tuple[Helix, float]:
    """The helix after `arc` mm, given an estimate of the bending. Also returns the mean bending over the step.

    The field at a third of the step determines the final position, and the mean field the final direction.
    """
    early, early_tilt = compute_bending(field, move_on_helix(h, bending * h.qopt, arc / 3))
    late, late_tilt = compute_bending(field, move_on_helix(h, bending * h.qopt, 2 * arc / 3))
    end = move_on_helix(h, early * h.qopt, arc)
    extra_angle = 0.5 * (late - early) * h.qopt * arc
    cos_phi = end.cos_phi - extra_angle * (end.sin_phi + 0.5 * extra_angle * end.cos_phi)
    sin_phi = end.sin_phi + extra_angle * (end.cos_phi - 0.5 * extra_angle * end.sin_phi)
    cot_theta = h.cot_theta + 0.5 * (early_tilt + late_tilt) * h.qopt * arc
    z = end.z + 0.5 * early_tilt * h.qopt * arc * arc
    qopt = h.qopt * math.sqrt((1 + cot_theta * cot_theta) / (1 + h.cot_theta * h.cot_theta))
    return Helix(end.x, end.y, z, cos_phi, sin_phi, cot_theta, qopt), 0.5 * (early + late)
