"""The state of the Kalman filter, and its prediction: transport through the field, and material."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Record, define_record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import compute_sinc_versine
from pairnet.backend.intrinsics import load_tuple, store_tuple
from pairnet.propagation.covariance import (
    Covariance,
    Deviation,
    add_outer_product,
    build_diagonal,
    build_symmetric,
    pack_upper_triangle,
    unpack_upper_triangle,
)
from pairnet.propagation.helix import Helix, compute_arc_to_perigee, reverse_helix
from pairnet.propagation.material import PION_MASS, apply_energy_loss, compute_inverse_beta_p2
from pairnet.propagation.stepper import step_through_field

# Standard deviations of a state that no hit has updated. They are far wider than any hit's.
PRIOR_SIGMA = Deviation(d=10.0, phi=0.2, qopt=2.0, z=20.0, cot_theta=0.2)
PRIOR_RELATIVE_QOPT_VARIANCE = 0.1
ENERGY_STRAGGLING = 0.4  # the standard deviation of a layer's energy loss, over its mean


class State(NamedTuple):
    helix: Helix
    covariance: Covariance
    bending: float  # curvature over qopt in the local field


# A stored State. The prior is 10⁶ times a hit's variance, so the covariance needs float64; a zero pads it.
STATE = define_record(helix_and_bending=(np.float32, 8), covariance=(np.float64, 16))


@inline_function
def load_state(record: Record) -> State:
    x, y, z, cos_phi, sin_phi, cot_theta, qopt, bending = load_tuple(record.helix_and_bending)
    helix = Helix(x, y, z, cos_phi, sin_phi, cot_theta, qopt)
    return State(helix, unpack_upper_triangle(load_tuple(record.covariance)), bending)


@inline_function
def store_state(record: Record, state: State) -> None:
    store_tuple(record.helix_and_bending, (state.helix, state.bending))
    store_tuple(record.covariance, (pack_upper_triangle(state.covariance), 0.0))


@inline_function
def create_prior_state(h: Helix, bending: float) -> State:
    covariance = build_diagonal(
        PRIOR_SIGMA.d**2,
        PRIOR_SIGMA.phi**2,
        PRIOR_SIGMA.qopt**2 + PRIOR_RELATIVE_QOPT_VARIANCE * h.qopt**2,
        PRIOR_SIGMA.z**2 * (1 + h.cot_theta**2),
        PRIOR_SIGMA.cot_theta**2 * (1 + h.cot_theta**2),
    )
    return State(h, covariance, bending)


@inline_function
def reverse_state(state: State) -> State:
    """The same track in the opposite direction: d, qopt and cot(theta) change sign."""
    c = state.covariance
    covariance = build_symmetric(
        Deviation(c.d.d, -c.d.phi, c.d.qopt, -c.d.z, c.d.cot_theta),
        Deviation(0.0, c.phi.phi, -c.phi.qopt, c.phi.z, -c.phi.cot_theta),
        Deviation(0.0, 0.0, c.qopt.qopt, -c.qopt.z, c.qopt.cot_theta),
        Deviation(0.0, 0.0, 0.0, c.z.z, -c.z.cot_theta),
        c.cot_theta,
    )
    return State(reverse_helix(state.helix), covariance, state.bending)


@inline_function
def compute_arc_to_point(state: State, x: float, y: float) -> float:
    """Signed, to the closest approach to a point in x-y."""
    h = state.helix
    shifted = Helix(h.x - x, h.y - y, h.z, h.cos_phi, h.sin_phi, h.cot_theta, h.qopt)
    return compute_arc_to_perigee(shifted, state.bending * h.qopt)


@inline_function
def _apply_jacobian(v: Deviation, arc: float, curvature: float, bending: float, cot_theta: float) -> Deviation:
    """The transport Jacobian of a perfect helix, times `v`."""
    angle = curvature * arc
    sinc, versine = compute_sinc_versine(angle)
    cos, first, second = 1 - versine * angle * angle, arc * sinc, arc * arc * versine
    third = arc * arc * arc * (1 / 6 - angle * angle / 120)
    curvature_change = bending * v.qopt
    area = first * v.d + second * v.phi + third * curvature_change  # inside the reference circle, the path is shorter
    return Deviation(
        cos * v.d + first * v.phi + second * curvature_change,
        cos * v.phi + first * (curvature_change - curvature * curvature * v.d),
        v.qopt,
        v.z + arc * v.cot_theta - cot_theta * curvature * area,
        v.cot_theta,
    )


@inline_function
def transport_state(field: Record, state: State, arc: float) -> State:
    """The state after `arc` mm through the field, with no material."""
    end, bending = step_through_field(field, state.helix, state.bending, arc)
    c, path = state.covariance, (arc, bending * state.helix.qopt, bending, state.helix.cot_theta)
    d, phi, qopt = _apply_jacobian(c.d, *path), _apply_jacobian(c.phi, *path), _apply_jacobian(c.qopt, *path)
    z, cot = _apply_jacobian(c.z, *path), _apply_jacobian(c.cot_theta, *path)
    covariance = build_symmetric(
        _apply_jacobian(Deviation(d.d, phi.d, qopt.d, z.d, cot.d), *path),
        _apply_jacobian(Deviation(d.phi, phi.phi, qopt.phi, z.phi, cot.phi), *path),
        _apply_jacobian(Deviation(d.qopt, phi.qopt, qopt.qopt, z.qopt, cot.qopt), *path),
        _apply_jacobian(Deviation(d.z, phi.z, qopt.z, z.z, cot.z), *path),
        _apply_jacobian(Deviation(d.cot_theta, phi.cot_theta, qopt.cot_theta, z.cot_theta, cot.cot_theta), *path),
    )
    return State(end, covariance, bending)


@inline_function
def apply_material(state: State, scattering2: float, energy_loss: float) -> State:
    """`scattering2` is the squared scattering constant in GeV². It and `energy_loss` include the path factor."""
    h = state.helix
    secant2 = 1 + h.cot_theta * h.cot_theta
    variance = scattering2 * compute_inverse_beta_p2(h, PION_MASS)
    after = apply_energy_loss(h, energy_loss, PION_MASS)
    covariance = add_outer_product(state.covariance, variance * secant2, Deviation(0.0, 1.0, 0.0, 0.0, 0.0))
    covariance = add_outer_product(covariance, variance, Deviation(0.0, 0.0, h.qopt * h.cot_theta, 0.0, secant2))
    covariance = add_outer_product(covariance, ENERGY_STRAGGLING**2, Deviation(0.0, 0.0, after.qopt - h.qopt, 0.0, 0.0))
    return State(after, covariance, state.bending)
