"""The 27 features of a hit pair, in torch. Training and reconstruction both compute them on the network's device."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pairnet.models.all_pairs_inputs import DETECTOR_FRAME_INPUTS, DIRECTIONS, HIT_FEATURES

MAX_Z0 = 500.0  # mm; beyond it, z0 only says that the pair is not from the beam spot
EPSILON = 1e-9  # mm², so that two hits at one position have finite features

X, Y, Z = (HIT_FEATURES.index(axis) for axis in "xyz")
DIRECTION_ROWS = [HIT_FEATURES.index(f"{vector}_x") for vector in DIRECTIONS]  # y and z follow each
DIRECTION_COLUMNS = [DETECTOR_FRAME_INPUTS.index(f"{vector}_x_{hit}") for hit in "ab" for vector in DIRECTIONS]


class BeamHelix(NamedTuple):
    """The helix from the beam line through hits a and b. Each field has the shape (pair_count,)."""

    curvature: Tensor  # 1/mm, positive to the left
    cot_theta: Tensor
    z0: Tensor  # mm
    chord_x: Tensor  # the unit vector from a to b, in x-y
    chord_y: Tensor
    sin_half_turn: Tensor  # of the angle between the chord and either tangent
    cos_half_turn: Tensor


def gather_hits(hit_features: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Copies of the inner and the outer hit of each pair, each with the shape (feature_count, pair_count)."""
    a, b = (hit_features.index_select(0, indices).T.contiguous() for indices in (first, second))
    is_swapped = a[X] * a[X] + a[Y] * a[Y] > b[X] * b[X] + b[Y] * b[Y]
    return torch.where(is_swapped, b, a), torch.where(is_swapped, a, b)


def _compute_arc_ratio(sine: Tensor) -> tuple[Tensor, Tensor]:
    """Arc over chord, as `fast_math.compute_arc_ratio` approximates it, and the cosine of half the turning angle."""
    cosine = (1 - sine * sine).clamp_(min=0).sqrt_()
    return (14 + cosine) / (9 + 6 * cosine), cosine


def compute_beam_helix(a: Tensor, b: Tensor) -> BeamHelix:
    """`a` and `b` are as `gather_hits` returns them; only their positions are read."""
    radius_a, radius_b = (a[X] * a[X] + a[Y] * a[Y]).sqrt_(), (b[X] * b[X] + b[Y] * b[Y]).sqrt_()
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    chord = (dx * dx + dy * dy + EPSILON).sqrt_()
    sine = ((a[X] * dy - a[Y] * dx) / (radius_a * radius_b)).clamp_(-1, 1)
    arc_ratio, cosine = _compute_arc_ratio(sine)
    cot_theta = (b[Z] - a[Z]) / (chord * arc_ratio)
    arc_to_a = radius_a * _compute_arc_ratio(sine * radius_a / chord)[0]
    return BeamHelix(2 * sine / chord, cot_theta, a[Z] - cot_theta * arc_to_a, dx / chord, dy / chord, sine, cosine)


def _transform_to_pair_frame(a: Tensor, b: Tensor) -> None:
    """Rotate about the beam line until a is at phi = 0, and mirror in z until the pair's midpoint has z >= 0.

    A solenoid has both symmetries, so a network need not spend its weights on learning them.
    """
    radius = (a[X] * a[X] + a[Y] * a[Y]).sqrt_()
    cos_phi, sin_phi, z_sign = a[X] / radius, a[Y] / radius, torch.where(a[Z] + b[Z] < 0, -1.0, 1.0)
    for hit in (a, b):
        for row in (X, *DIRECTION_ROWS):
            x, y, z = hit[row : row + 3]
            hit[row], hit[row + 1] = x * cos_phi + y * sin_phi, y * cos_phi - x * sin_phi
            z *= z_sign
    a[Y] = 0


def compute_pair_features(hit_features: Tensor, first: Tensor, second: Tensor, frame: str) -> Tensor:
    """float32 (pair_count, 27), in the order of FRAME_INPUTS[frame]. The order within a pair does not matter."""
    a, b = gather_hits(hit_features, first, second)
    if frame == "pair":
        _transform_to_pair_frame(a, b)
    helix = compute_beam_helix(a, b)
    sin_theta, alignments = (1 + helix.cot_theta * helix.cot_theta).rsqrt_(), []
    for hit, sine in ((a, helix.sin_half_turn), (b, -helix.sin_half_turn)):
        tangent_x = helix.chord_x * helix.cos_half_turn + helix.chord_y * sine
        tangent_y = helix.chord_y * helix.cos_half_turn - helix.chord_x * sine
        for row in DIRECTION_ROWS:
            x, y, z = hit[row : row + 3]
            alignments.append((x * tangent_x + y * tangent_y + z * helix.cot_theta).abs_() * sin_theta)
    return torch.cat([a, b, torch.stack([*alignments, helix.z0.clamp(-MAX_Z0, MAX_Z0)])]).T


def flip_directions(features: Tensor, generator: Generator) -> Tensor:
    """Reverse each direction vector of each row at random, in place: the published augmentation."""
    shape = len(DIRECTION_COLUMNS), len(features), 1
    signs = torch.randint(2, shape, generator=generator, device=features.device) * 2 - 1
    for column, sign in zip(DIRECTION_COLUMNS, signs, strict=True):
        features[:, column : column + 3] *= sign
    return features
