"""What the compact pair networks see of two hits."""

import math
from typing import Any, NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FeatureTable
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_float
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data.grid import SpacePointGrid
from pairnet.fitting.seed_fits import fit_doublet
from pairnet.models.cluster_features import compute_cell_features
from pairnet.models.compact_mlp import store_rows
from pairnet.models.feature_scales import CURVATURE_FLOOR, INVERSE_CURVATURE_SCALE, Z0_SCALE, Z_SCALE
from pairnet.models.neighbor_features import compute_neighbor_features, list_input_names


class DoubletFeatures(NamedTuple):
    """z is mirrored so that the doublet lies on the positive side."""

    log_r_a: float
    log_r_b: float
    z_a: float
    z_b: float
    barrel_a: float
    barrel_b: float
    log_separation: float
    radial_step: float
    curvature: float  # of the circle through the beam line
    log_curvature: float
    turning_angle: float
    cot: float
    z0_pull: float
    z0: float
    log_beam: float
    density_a: float
    density_b: float
    dip: float


DOUBLET_INPUTS = list_input_names(DoubletFeatures._fields, "ab")


@inline_function
def compute_doublet_features(grid: SpacePointGrid, a: Lanes, b: Lanes, is_prompt: bool) -> tuple[Any, ...]:
    """A nested tuple, in the order of DOUBLET_INPUTS."""
    fit, geometry, beam_spot = fit_doublet(a, b, is_prompt), grid.geometry, grid.beam_spot
    side = math.copysign(1.0, a.z + b.z)
    separation2 = fit.arc**2 + (b.z - a.z) ** 2
    inverse_separation = 1 / math.sqrt(separation2)
    geometric = DoubletFeatures(
        log_r_a=approximate_log(a.r),
        log_r_b=approximate_log(b.r),
        z_a=signed_log(side * a.z / Z_SCALE),
        z_b=signed_log(side * b.z / Z_SCALE),
        barrel_a=to_float(a.layer < geometry.barrel_count),
        barrel_b=to_float(b.layer < geometry.barrel_count),
        log_separation=approximate_log(separation2),
        radial_step=(b.r - a.r) * inverse_separation,
        curvature=signed_log(abs(fit.curvature) * INVERSE_CURVATURE_SCALE),
        log_curvature=approximate_log(abs(fit.curvature) + CURVATURE_FLOOR),
        turning_angle=abs(fit.curvature) * fit.arc,
        cot=signed_log(side * fit.at_a.cot_theta),
        z0_pull=signed_log(abs(fit.z0 - beam_spot.z) / beam_spot.sigma_z),
        z0=signed_log(side * (fit.z0 - beam_spot.z) / Z0_SCALE),
        log_beam=approximate_log(beam_spot.sigma_z),
        density_a=to_float(a.log_density),
        density_b=to_float(b.log_density),
        dip=side * (b.z - a.z) * inverse_separation,
    )
    turn_sign = math.copysign(1.0, fit.curvature)
    return (
        geometric,
        compute_neighbor_features(grid, a, fit.at_a, turn_sign, is_prompt),
        compute_neighbor_features(grid, b, fit.at_b, turn_sign, is_prompt),
        compute_cell_features(geometry, a, fit.at_a),
        compute_cell_features(geometry, b, fit.at_b),
    )


@kernel
def _fill_table(grid: SpacePointGrid, doublets: Array, is_prompt: bool, table: FeatureTable) -> None:
    for start in range(0, len(doublets), LANE_COUNT):
        batch = select_lanes(doublets, start)
        a, b = grid.hits[batch.inner], grid.hits[batch.outer]
        store_rows(table[start:], compute_doublet_features(grid, a, b, is_prompt))


def build_doublet_table(grid: SpacePointGrid, doublets: Array, is_prompt: bool) -> FeatureTable:
    """A row of DOUBLET_INPUTS for each DOUBLET record."""
    table = np.empty((len(doublets), len(DOUBLET_INPUTS)), np.float32)
    _fill_table(grid, doublets, is_prompt, table)
    return table
