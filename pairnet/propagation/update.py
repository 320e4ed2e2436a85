"""The Kalman update of a state: by a hit, or by a second estimate."""

from typing import NamedTuple

from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import approximate_atan2, clip
from pairnet.backend.lanes import to_float
from pairnet.propagation.covariance import (
    Covariance,
    Deviation,
    add_outer_product,
    add_scaled,
    build_diagonal,
    compute_dot_product,
    multiply_vector,
)
from pairnet.propagation.helix import Helix, rotate_direction
from pairnet.propagation.kalman import State
from pairnet.propagation.residual import Residual


@inline_function
def _update_scalar(
    shift: Deviation, c: Covariance, projection: Deviation, value: float, variance: float
) -> tuple[Deviation, Covariance]:
    """The Kalman update by one measurement of `projection` times the deviation."""
    column = multiply_vector(c, projection)
    weight = 1 / (compute_dot_product(column, projection) + variance)
    innovation = value - compute_dot_product(shift, projection)
    return add_scaled(shift, weight * innovation, column), add_outer_product(c, -weight, column)


@inline_function
def _shift_helix(h: Helix, shift: Deviation) -> Helix:
    cos_phi, sin_phi = rotate_direction(h.cos_phi, h.sin_phi, clip(shift.phi, -1.0, 1.0))
    x, y, z = h.x - to_float(shift.d) * h.sin_phi, h.y + to_float(shift.d) * h.cos_phi, h.z + to_float(shift.z)
    return Helix(x, y, z, cos_phi, sin_phi, h.cot_theta + to_float(shift.cot_theta), h.qopt + to_float(shift.qopt))


@inline_function
def update_state(state: State, r: Residual) -> State:
    """The Kalman update by a hit, as two uncorrelated scalar measurements."""
    zero, projection = Deviation(0.0, 0.0, 0.0, 0.0, 0.0), Deviation(1.0, r.forward, 0.0, 0.0, 0.0)
    shift, covariance = _update_scalar(zero, state.covariance, projection, r.d, r.dd)
    slope = r.dz / r.dd
    projection = Deviation(-slope, -slope * r.forward, 0.0, 1.0, r.forward)
    shift, covariance = _update_scalar(shift, covariance, projection, r.z - slope * r.d, r.zz - slope * r.dz)
    return State(_shift_helix(state.helix, shift), covariance, state.bending)


class _Combination(NamedTuple):
    shift: Deviation
    covariance: Covariance
    basis: Covariance  # its rows are not correlated with the measurements that are used


@inline_function
def _absorb_measurement(
    done: _Combination, projection: Deviation, difference: Deviation, c: Covariance
) -> _Combination:
    """One step of Gram-Schmidt, which turns an estimate with the covariance `c` into uncorrelated measurements."""
    column, basis = multiply_vector(c, projection), done.basis
    variance = compute_dot_product(column, projection) + 1e-18
    value = compute_dot_product(difference, projection)
    shift, covariance = _update_scalar(done.shift, done.covariance, projection, value, variance)
    basis = Covariance(
        add_scaled(basis.d, -compute_dot_product(basis.d, column) / variance, projection),
        add_scaled(basis.phi, -compute_dot_product(basis.phi, column) / variance, projection),
        add_scaled(basis.qopt, -compute_dot_product(basis.qopt, column) / variance, projection),
        add_scaled(basis.z, -compute_dot_product(basis.z, column) / variance, projection),
        add_scaled(basis.cot_theta, -compute_dot_product(basis.cot_theta, column) / variance, projection),
    )
    return _Combination(shift, covariance, basis)


@inline_function
def combine_states(a: State, b: State) -> State:
    """The weighted mean of two independent estimates of one track at one position."""
    g, h = a.helix, b.helix
    difference = Deviation(
        (h.y - g.y) * g.cos_phi - (h.x - g.x) * g.sin_phi,
        approximate_atan2(g.cos_phi * h.sin_phi - g.sin_phi * h.cos_phi, g.cos_phi * h.cos_phi + g.sin_phi * h.sin_phi),
        h.qopt - g.qopt,
        h.z - g.z,
        h.cot_theta - g.cot_theta,
    )
    done = _Combination(Deviation(0.0, 0.0, 0.0, 0.0, 0.0), a.covariance, build_diagonal(1.0, 1.0, 1.0, 1.0, 1.0))
    done = _absorb_measurement(done, done.basis.d, difference, b.covariance)
    done = _absorb_measurement(done, done.basis.phi, difference, b.covariance)
    done = _absorb_measurement(done, done.basis.qopt, difference, b.covariance)
    done = _absorb_measurement(done, done.basis.z, difference, b.covariance)
    done = _absorb_measurement(done, done.basis.cot_theta, difference, b.covariance)
    return State(_shift_helix(g, done.shift), done.covariance, a.bending)
