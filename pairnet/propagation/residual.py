"""A hit relative to a track state: its residual, and the χ² of that."""

from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import clip
from pairnet.backend.lanes import is_any, to_double, to_float, where
from pairnet.detector.surfaces import is_strip
from pairnet.propagation.covariance import Covariance
from pairnet.propagation.helix import Helix
from pairnet.propagation.kalman import State


class Residual(NamedTuple):
    """A hit relative to a state, in mm: its position, and its own covariance across the track (d) and in z."""

    forward: float
    d: float
    z: float
    dd: float
    dz: float
    zz: float
    is_strip: bool  # it measures only u


class LocalResidual(NamedTuple):
    """A hit less the track's intersection with its module, in mm, and the covariance of that difference."""

    u: float
    v: float
    uu: float
    uv: float
    vv: float


@inline_function
def _locate_on_strip(h: Helix, curvature: float, hit: Record, module: Record) -> float:
    """The distance along v from a strip's center to where a nearby track crosses it, or to its end, in mm."""
    dx, dy, dz = hit.x - h.x, hit.y - h.y, hit.z - h.z
    incidence = module.wx * h.cos_phi + module.wy * h.sin_phi + module.wz * h.cot_theta
    arc = (dx * module.wx + dy * module.wy + dz * module.wz) / (incidence + 1e-12)
    left = 0.5 * curvature * arc * arc
    dx, dy = arc * h.cos_phi - left * h.sin_phi - dx, arc * h.sin_phi + left * h.cos_phi - dy
    v = dx * module.vx + dy * module.vy + (arc * h.cot_theta - dz) * module.vz
    return clip(v, -to_float(module.half_v), to_float(module.half_v))


@inline_function
def _project_axes(h: Helix, angle: float, module: Record) -> tuple[float, float, float, float]:
    """The change of d and of z for a step along u, and then along v, where the track has turned by a small `angle`."""
    cos_phi, sin_phi = h.cos_phi - angle * h.sin_phi, h.sin_phi + angle * h.cos_phi
    return (
        module.uy * cos_phi - module.ux * sin_phi,
        module.uz - h.cot_theta * (module.ux * cos_phi + module.uy * sin_phi),
        module.vy * cos_phi - module.vx * sin_phi,
        module.vz - h.cot_theta * (module.vx * cos_phi + module.vy * sin_phi),
    )


@inline_function
def compute_residual(state: State, hit: Record, module: Record, extra_variance: float) -> Residual:
    """`extra_variance` is that of the track's displacement by scattering between the state and the hit, in mm²."""
    h, curvature = state.helix, state.bending * state.helix.qopt
    dx, dy, dz = hit.x - h.x, hit.y - h.y, hit.z - h.z
    on_strip = is_strip(module, hit.sigma_v)
    if is_any(on_strip):
        v = where(on_strip, _locate_on_strip(h, curvature, hit, module), 0.0)
        dx, dy, dz = dx + v * module.vx, dy + v * module.vy, dz + v * module.vz
    forward = dx * h.cos_phi + dy * h.sin_phi
    d = dy * h.cos_phi - dx * h.sin_phi - 0.5 * curvature * forward * forward
    ud, uz, vd, vz = _project_axes(h, curvature * forward, module)
    ud, uz = to_double(hit.sigma_u * ud), to_double(hit.sigma_u * uz)
    vd, vz = to_double(hit.sigma_v * vd), to_double(hit.sigma_v * vz)
    secant2 = 1 + h.cot_theta * h.cot_theta
    extra = extra_variance * secant2
    dd, zz = ud * ud + vd * vd + extra, uz * uz + vz * vz + extra * secant2
    arc = forward * (1 + (curvature * forward) ** 2 / 6)
    return Residual(forward, to_double(d), to_double(dz - h.cot_theta * arc), dd, ud * uz + vd * vz, zz, on_strip)


@inline_function
def _add_track_covariance(c: Covariance, r: Residual) -> tuple[float, float, float]:
    """dd, dz and zz of a residual: the hit's own, and those of the track at the hit."""
    a = r.forward
    dd = r.dd + c.d.d + a * (2 * c.d.phi + a * c.phi.phi)
    dz = r.dz + c.d.z + a * (c.d.cot_theta + c.phi.z + a * c.phi.cot_theta)
    zz = r.zz + c.z.z + a * (2 * c.z.cot_theta + a * c.cot_theta.cot_theta)
    return dd, dz, zz


@inline_function
def convert_residual_to_local(state: State, r: Residual, module: Record) -> LocalResidual:
    ud, uz, vd, vz = _project_axes(state.helix, state.bending * state.helix.qopt * r.forward, module)
    dd, dz, zz = _add_track_covariance(state.covariance, r)
    inverse = 1 / (ud * vz - vd * uz)
    return LocalResidual(
        u=(vz * r.d - vd * r.z) * inverse,
        v=(ud * r.z - uz * r.d) * inverse,
        uu=(vz * vz * dd - 2 * vz * vd * dz + vd * vd * zz) * inverse**2,
        uv=((vz * ud + vd * uz) * dz - vz * uz * dd - vd * ud * zz) * inverse**2,
        vv=(uz * uz * dd - 2 * uz * ud * dz + ud * ud * zz) * inverse**2,
    )


@inline_function
def compute_chi2(c: Covariance, r: Residual) -> tuple[float, float]:
    """A residual's χ², and the determinant of its covariance in mm⁴."""
    dd, dz, zz = _add_track_covariance(c, r)
    determinant = max(dd * zz - dz * dz, 1e-20)
    return abs(r.d * r.d * zz - 2 * r.d * r.z * dz + r.z * r.z * dd) / determinant, determinant
