"""The path through a thin layer, and its scattering and energy loss."""

import math

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import clip
from pairnet.backend.lanes import where
from pairnet.propagation.helix import Helix

PION_MASS = 0.13957  # GeV; reconstruction assumes it for every track
MAX_MOMENTUM_LOSS = 0.3  # as a fraction, in one layer; the linear formula fails beyond it


@inline_function
def compute_inverse_beta_p2(h: Helix, mass: float) -> float:
    """1 / (βp)² in 1/GeV². Times a squared scattering constant, it is the variance of the scattering angle."""
    inverse_p2 = h.qopt * h.qopt / (1 + h.cot_theta * h.cot_theta)
    return inverse_p2 * (1 + mass * mass * inverse_p2)


@inline_function
def compute_incidence(h: Helix, is_barrel: bool) -> float:
    """The displacement along a layer's normal for each unit of arc."""
    radial = (h.x * h.cos_phi + h.y * h.sin_phi) / math.sqrt(h.x * h.x + h.y * h.y + 1e-12)
    return where(is_barrel, radial, h.cot_theta)


@inline_function
def compute_path_factor(h: Helix, is_barrel: bool, max_factor: float) -> float:
    """The path through a layer over its thickness."""
    return min(math.sqrt(1 + h.cot_theta * h.cot_theta) / (abs(compute_incidence(h, is_barrel)) + 1e-9), max_factor)


@inline_function
def compute_layer_path_factor(h: Helix, layer: Record) -> float:
    return where(layer.max_path_factor > 1, compute_path_factor(h, layer.is_barrel, layer.max_path_factor), 1.0)


@inline_function
def apply_energy_loss(h: Helix, energy_loss: float, mass: float) -> Helix:
    """`energy_loss` is that of a relativistic particle in GeV, and grows as 1/β². A negative one reverses time."""
    inverse_p2 = h.qopt * h.qopt / (1 + h.cot_theta * h.cot_theta)
    inverse_beta2 = 1 + mass * mass * inverse_p2
    change = energy_loss * inverse_beta2 * math.sqrt(inverse_p2 * inverse_beta2)
    qopt = h.qopt * (1 + clip(change, -MAX_MOMENTUM_LOSS, MAX_MOMENTUM_LOSS))
    return Helix(h.x, h.y, h.z, h.cos_phi, h.sin_phi, h.cot_theta, qopt)
