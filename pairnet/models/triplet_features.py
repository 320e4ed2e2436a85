"""What the compact seed networks see of three hits."""

import math
from typing import Any, NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, FeatureTable
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_float
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data.grid import SpacePointGrid
from pairnet.fitting.seed_fits import estimate_perigee, fit_triplet
from pairnet.models.cluster_features import compute_cell_features
from pairnet.models.compact_mlp import store_rows
from pairnet.models.feature_scales import D0_FLOOR, D0_PULL_FLOOR, D0_SCALE, TRIPLET_QOPT_FLOOR, Z0_SCALE, Z_SCALE
from pairnet.models.neighbor_features import compute_neighbor_features, list_input_names
from pairnet.propagation.helix import compute_impact_parameter


class TripletFeatures(NamedTuple):
    """z is mirrored so that the triplet lies on the positive side."""

    first_logit: float  # of its two doublets
    second_logit: float
    kink: float
    log_kink_error: float
    log_d0: float
    log_d0_pull: float
    signed_d0: float
    log_qopt: float
    qopt: float
    z0_pull: float
    log_z0: float
    cot: float
    log_r_a: float
    log_r_b: float
    log_r_c: float
    z_a: float
    z_c: float
    density_a: float
    density_b: float
    density_c: float
    log_first_arc: float
    log_second_arc: float
    barrels: float  # of its hits
    outward: float  # the radial cosine at its last hit


TRIPLET_INPUTS = list_input_names(TripletFeatures._fields, "abc")


@inline_function
def compute_triplet_features(grid: SpacePointGrid, seed: Lanes, is_prompt: bool) -> tuple[Any, ...]:
    """Of SEED records: a nested tuple, in the order of TRIPLET_INPUTS."""
    a, b, c = grid.hits[seed.inner], grid.hits[seed.middle], grid.hits[seed.outer]
    geometry, beam_spot, barrel_count = grid.geometry, grid.beam_spot, grid.geometry.barrel_count
    fit = fit_triplet(geometry, a, b, c)
    perigee, d0_pull = estimate_perigee(geometry, a, fit)
    d0, side, turn_sign = (
        compute_impact_parameter(perigee),
        math.copysign(1.0, a.z + c.z),
        math.copysign(1.0, fit.curvature),
    )
    geometric = TripletFeatures(
        first_logit=seed.first_logit,
        second_logit=seed.second_logit,
        kink=fit.kink_pull,
        log_kink_error=approximate_log(fit.kink_error / (1 + fit.at_b.cot_theta**2)),
        log_d0=approximate_log(abs(d0) + D0_FLOOR),
        log_d0_pull=approximate_log(d0_pull + D0_PULL_FLOOR),
        signed_d0=signed_log(turn_sign * d0 / D0_SCALE),
        log_qopt=approximate_log(abs(fit.at_a.qopt) + TRIPLET_QOPT_FLOOR),
        qopt=abs(fit.at_a.qopt),
        z0_pull=signed_log(abs(perigee.z - beam_spot.z) / beam_spot.sigma_z),
        log_z0=signed_log(side * (perigee.z - beam_spot.z) / Z0_SCALE),
        cot=signed_log(side * fit.at_b.cot_theta),
        log_r_a=approximate_log(a.r),
        log_r_b=approximate_log(b.r),
        log_r_c=approximate_log(c.r),
        z_a=signed_log(side * a.z / Z_SCALE),
        z_c=signed_log(side * c.z / Z_SCALE),
        density_a=to_float(a.log_density),
        density_b=to_float(b.log_density),
        density_c=to_float(c.log_density),
        log_first_arc=approximate_log(fit.first_arc),
        log_second_arc=approximate_log(fit.second_arc),
        barrels=(a.layer < barrel_count) + (b.layer < barrel_count) + (c.layer < barrel_count),
        outward=(c.x * fit.at_c.cos_phi + c.y * fit.at_c.sin_phi) / c.r,
    )
    return (
        geometric,
        compute_neighbor_features(grid, a, fit.at_a, turn_sign, is_prompt),
        compute_neighbor_features(grid, b, fit.at_b, turn_sign, is_prompt),
        compute_neighbor_features(grid, c, fit.at_c, turn_sign, is_prompt),
        compute_cell_features(geometry, a, fit.at_a),
        compute_cell_features(geometry, b, fit.at_b),
        compute_cell_features(geometry, c, fit.at_c),
    )


@kernel
def _fill_table(grid: SpacePointGrid, seeds: Array, is_prompt: bool, table: FeatureTable) -> None:
    for start in range(0, len(seeds), LANE_COUNT):
        store_rows(table[start:], compute_triplet_features(grid, select_lanes(seeds, start), is_prompt))


def build_triplet_table(grid: SpacePointGrid, seeds: Array, is_prompt: bool) -> FeatureTable:
    """A row of TRIPLET_INPUTS for each SEED record."""
    table = np.empty((len(seeds), len(TRIPLET_INPUTS)), np.float32)
    _fill_table(grid, seeds, is_prompt, table)
    return table
