"""Five-dimensional vectors and symmetric matrices as named tuples, which stay in registers."""

from typing import Any, NamedTuple

from pairnet.backend.compilation import inline_function


class Deviation(NamedTuple):
    """From a reference helix, in the vertical plane across its direction."""

    d: float  # to the left of the track, mm
    phi: float
    qopt: float
    z: float
    cot_theta: float


class Covariance(NamedTuple):
    d: Deviation
    phi: Deviation
    qopt: Deviation
    z: Deviation
    cot_theta: Deviation


@inline_function
def add_scaled(a: Deviation, scale: float, b: Deviation) -> Deviation:
    """a + scale * b."""
    return Deviation(
        a.d + scale * b.d,
        a.phi + scale * b.phi,
        a.qopt + scale * b.qopt,
        a.z + scale * b.z,
        a.cot_theta + scale * b.cot_theta,
    )


@inline_function
def compute_dot_product(a: Deviation, b: Deviation) -> float:
    return a.d * b.d + a.phi * b.phi + a.qopt * b.qopt + a.z * b.z + a.cot_theta * b.cot_theta


@inline_function
def build_symmetric(d: Deviation, phi: Deviation, qopt: Deviation, z: Deviation, cot: Deviation) -> Covariance:
    """From the upper triangle of these rows, so that the compiler drops the work on the lower."""
    return Covariance(
        d,
        Deviation(d.phi, phi.phi, phi.qopt, phi.z, phi.cot_theta),
        Deviation(d.qopt, phi.qopt, qopt.qopt, qopt.z, qopt.cot_theta),
        Deviation(d.z, phi.z, qopt.z, z.z, z.cot_theta),
        Deviation(d.cot_theta, phi.cot_theta, qopt.cot_theta, z.cot_theta, cot.cot_theta),
    )


@inline_function
def pack_upper_triangle(c: Covariance) -> tuple[Any, ...]:
    """Its 15 elements, row by row, as a nested tuple."""
    _, phi, qopt, z, cot = c
    phi_row, qopt_row = (phi.phi, phi.qopt, phi.z, phi.cot_theta), (qopt.qopt, qopt.z, qopt.cot_theta)
    return c.d, phi_row, qopt_row, (z.z, z.cot_theta), cot.cot_theta


@inline_function
def unpack_upper_triangle(v: tuple[float, ...]) -> Covariance:
    return Covariance(
        Deviation(v[0], v[1], v[2], v[3], v[4]),
        Deviation(v[1], v[5], v[6], v[7], v[8]),
        Deviation(v[2], v[6], v[9], v[10], v[11]),
        Deviation(v[3], v[7], v[10], v[12], v[13]),
        Deviation(v[4], v[8], v[11], v[13], v[14]),
    )


@inline_function
def build_diagonal(d: float, phi: float, qopt: float, z: float, cot_theta: float) -> Covariance:
    return Covariance(
        Deviation(d, 0.0, 0.0, 0.0, 0.0),
        Deviation(0.0, phi, 0.0, 0.0, 0.0),
        Deviation(0.0, 0.0, qopt, 0.0, 0.0),
        Deviation(0.0, 0.0, 0.0, z, 0.0),
        Deviation(0.0, 0.0, 0.0, 0.0, cot_theta),
    )


@inline_function
def add_outer_product(c: Covariance, scale: float, v: Deviation) -> Covariance:
    """c + scale * v vᵀ."""
    return build_symmetric(
        add_scaled(c.d, scale * v.d, v),
        add_scaled(c.phi, scale * v.phi, v),
        add_scaled(c.qopt, scale * v.qopt, v),
        add_scaled(c.z, scale * v.z, v),
        add_scaled(c.cot_theta, scale * v.cot_theta, v),
    )


@inline_function
def multiply_vector(c: Covariance, v: Deviation) -> Deviation:
    """c v."""
    total = add_scaled(add_scaled(Deviation(0.0, 0.0, 0.0, 0.0, 0.0), v.d, c.d), v.phi, c.phi)
    return add_scaled(add_scaled(add_scaled(total, v.qopt, c.qopt), v.z, c.z), v.cot_theta, c.cot_theta)


@inline_function
def scale_covariance(c: Covariance, factor: float) -> Covariance:
    extra = factor - 1
    return build_symmetric(
        add_scaled(c.d, extra, c.d),
        add_scaled(c.phi, extra, c.phi),
        add_scaled(c.qopt, extra, c.qopt),
        add_scaled(c.z, extra, c.z),
        add_scaled(c.cot_theta, extra, c.cot_theta),
    )
