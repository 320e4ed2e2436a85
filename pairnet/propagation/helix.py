"""The geometry of a perfect helix. Arcs are transverse arc lengths in mm, and curvatures are in 1/mm."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import inline_function
from pairnet.backend.fast_math import clip, compute_arc_ratio, compute_sinc_versine, convert_sine_to_cosine
from pairnet.backend.lanes import to_float, where


class Helix(NamedTuple):
    x: float
    y: float
    z: float
    cos_phi: float  # of the direction's azimuth
    sin_phi: float
    cot_theta: float  # dz over the arc
    qopt: float  # charge over transverse momentum, e/GeV


@inline_function
def rotate_direction(cos_phi: float, sin_phi: float, angle: float) -> tuple[float, float]:
    sinc, versine = compute_sinc_versine(angle)
    cos, sin = 1 - versine * angle * angle, sinc * angle
    return cos_phi * cos - sin_phi * sin, sin_phi * cos + cos_phi * sin


@inline_function
def move_on_helix(h: Helix, curvature: float, arc: float) -> Helix:
    """Positive curvature turns left."""
    angle = curvature * arc
    sinc, versine = compute_sinc_versine(angle)
    forward, left = arc * sinc, arc * angle * versine
    cos_phi, sin_phi = rotate_direction(h.cos_phi, h.sin_phi, angle)
    x, y = h.x + forward * h.cos_phi - left * h.sin_phi, h.y + forward * h.sin_phi + left * h.cos_phi
    return Helix(x, y, h.z + h.cot_theta * arc, cos_phi, sin_phi, h.cot_theta, h.qopt)


@inline_function
def reverse_helix(h: Helix) -> Helix:
    return Helix(h.x, h.y, h.z, -h.cos_phi, -h.sin_phi, -h.cot_theta, -h.qopt)


@inline_function
def is_moving_inward(h: Helix) -> bool:
    return h.x * h.cos_phi + h.y * h.sin_phi < 0


@inline_function
def compute_radial_cosine(h: Helix) -> float:
    """Of the angle between the direction and the radius, in x-y."""
    return (h.x * h.cos_phi + h.y * h.sin_phi) / math.sqrt(h.x * h.x + h.y * h.y)


@inline_function
def compute_impact_parameter(h: Helix) -> float:
    """d0 of a helix that is at its perigee."""
    return h.y * h.cos_phi - h.x * h.sin_phi


@inline_function
def convert_chord_to_arc(curvature: float, chord: float) -> float:
    return chord * compute_arc_ratio(convert_sine_to_cosine(0.5 * curvature * chord))


@inline_function
def _convert_tangent_to_arc(curvature: float, tangent: float) -> float:
    """The arc whose two end tangents, up to their intersection, add up to `tangent`."""
    cos = 1 / math.sqrt(1 + (0.5 * curvature * tangent) ** 2)
    return tangent * cos * compute_arc_ratio(cos)


@inline_function
def compute_arc_to_radius(h: Helix, curvature: float, radius: float) -> float:
    """To the next intersection with a cylinder within half a turn, or infinity."""
    outward, left = h.x * h.cos_phi + h.y * h.sin_phi, h.y * h.cos_phi - h.x * h.sin_phi
    gap = radius * radius - h.x * h.x - h.y * h.y
    discriminant = outward * outward + gap * (1 + curvature * left - 0.25 * gap * curvature * curvature)
    tangent = gap / (outward + math.copysign(math.sqrt(max(discriminant, 0.0)), gap))
    is_reached = (discriminant >= 0) & (tangent >= 0) & (tangent < math.inf)
    return where(is_reached, _convert_tangent_to_arc(curvature, tangent), math.inf)


@inline_function
def compute_arc_to_perigee(h: Helix, curvature: float) -> float:
    """Signed, to the closest approach to the z axis."""
    outward, left = h.x * h.cos_phi + h.y * h.sin_phi, h.y * h.cos_phi - h.x * h.sin_phi
    a, b = -curvature * outward, 1 + curvature * left
    return _convert_tangent_to_arc(curvature, -2 * outward / max(b + math.sqrt(a * a + b * b), 1e-9))


@inline_function
def compute_circle_curvature(dx1: float, dy1: float, dx2: float, dy2: float) -> float:
    """Of the circle through three points, from the two displacements between them."""
    lengths = (dx1 * dx1 + dy1 * dy1) * (dx2 * dx2 + dy2 * dy2) * ((dx1 + dx2) ** 2 + (dy1 + dy2) ** 2)
    return 2 * (dx1 * dy2 - dy1 * dx2) / math.sqrt(lengths + 1e-30)


@inline_function
def connect_hits(a: Record, b: Record, curvature: float, bending: float) -> tuple[Helix, Helix, float]:
    """The helix of a given curvature from hit `a` to hit `b`: at `a`, at `b`, and the arc between.

    `bending` is the curvature for each unit of `qopt`.
    """
    dx, dy = to_float(b.x) - a.x, to_float(b.y) - a.y
    chord = math.sqrt(dx * dx + dy * dy) + 1e-9
    sin = clip(0.5 * curvature * chord, -1.0, 1.0)
    cos = convert_sine_to_cosine(sin)
    arc = chord * compute_arc_ratio(cos)
    dx, dy, cot_theta, qopt = dx / chord, dy / chord, (to_float(b.z) - a.z) / arc, curvature / bending
    x, y, z = to_float(a.x), to_float(a.y), to_float(a.z)
    start = Helix(x, y, z, dx * cos + dy * sin, dy * cos - dx * sin, cot_theta, qopt)
    x, y, z = to_float(b.x), to_float(b.y), to_float(b.z)
    return start, Helix(x, y, z, dx * cos - dy * sin, dy * cos + dx * sin, cot_theta, qopt), arc
