"""What the quality networks see of a track candidate. "First" is the innermost hit, and "last" the outermost."""

import math
from typing import NamedTuple

from pairnet.backend.arrays import Record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.lanes import to_float
from pairnet.event_data.beam_spot import BeamSpot
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import compute_edge_proximity
from pairnet.fitting.seed_fits import BEAM_WIDTH
from pairnet.fitting.track_states import UNPREDICTED_LAYERS, TrackStateArray, get_track_states
from pairnet.models.feature_scales import D0_FLOOR, LLR_SCALE, QOPT_FLOOR, TOTAL_LLR_SCALE, Z0_SCALE, Z_SCALE
from pairnet.models.neighbor_features import get_proximity_feature
from pairnet.propagation.helix import compute_impact_parameter, compute_radial_cosine
from pairnet.propagation.kalman import State, load_state

MAX_LLR = 10.0  # the "worst" of no hits
MAX_HIT_CHI2 = 30.0  # in the mean
MAX_QOPT_FEATURE = 12.0  # e/GeV
LAYER_COUNT_OFFSET = 1.5  # spreads the logarithms of short tracks
OVERLAP_EDGE_PROXIMITY = 0.8  # beyond it, the neighboring module should have a hit too


class QualityFeatures(NamedTuple):
    hits: float
    layers: float
    log_layers: float
    holes_inside: float
    holes_before: float
    holes_after: float
    llr: float
    mean_llr: float
    worst_llr: float
    second_worst_llr: float
    first_llr: float
    second_llr: float
    last_llr: float
    second_last_llr: float
    forward_llr: float
    overlap_llr: float
    worst_overlap_llr: float
    mean_chi2: float
    worst_chi2: float
    first_chi2: float
    last_chi2: float
    scattering_scale: float
    log_qopt: float
    qopt: float
    cot: float
    log_d0: float
    d0_pull: float
    z0_pull: float
    log_z0: float
    log_first_r: float
    first_z: float
    log_last_r: float
    last_z: float
    first_outward: float
    last_outward: float
    density: float
    single_at_edge: float  # hits near a module's edge that lack an overlap hit
    first_proximity: float
    last_proximity: float
    seed_logit: float
    cells: float
    cluster_llr: float
    worst_cluster_llr: float
    first_cluster_llr: float


QUALITY_INPUTS = list(QualityFeatures._fields)


class FilterSummary(NamedTuple):
    """Of one filter's track states. "Final" is in the order of propagation, and holes count by their coverage."""

    layer_count: int  # with hits
    inner_holes: float  # before the final hit
    final_holes: float  # after it
    llr: float
    worst_llr: float
    second_worst_llr: float
    final_llr: float
    second_final_llr: float
    chi2: float
    worst_chi2: float
    final_chi2: float


class HitSummary(NamedTuple):
    """Of the backward filter's hits."""

    hit_count: int
    log_density: float  # summed over the layers
    overlap_llr: float
    worst_overlap_llr: float
    single_at_edge: float
    cluster_llr: float
    worst_cluster_llr: float
    first_cluster_llr: float
    first_proximity: float


@inline_function
def compute_beam_pulls(beam_spot: BeamSpot, perigee: State) -> tuple[float, float]:
    """A track's distance from the beam spot in d0 and in z0, over its errors."""
    h, c = perigee.helix, perigee.covariance
    return (
        abs(compute_impact_parameter(h)) / math.sqrt(abs(c.d.d) + BEAM_WIDTH**2),
        abs(h.z - beam_spot.z) / math.sqrt(abs(c.z.z) + beam_spot.sigma_z**2),
    )


@inline_function
def _summarize_filter(track_states: TrackStateArray) -> FilterSummary:
    layer_count, worst, second_worst = 0, MAX_LLR, MAX_LLR
    inner_holes = holes = llr = final = second_final = chi2 = worst_chi2 = final_chi2 = 0.0
    for state in track_states:
        if state.hit_count == 0:
            holes += state.coverage
            continue
        layer_count, inner_holes, holes = layer_count + 1, inner_holes + holes, 0.0
        if layer_count > UNPREDICTED_LAYERS:
            llr, second_final, final = llr + state.llr, final, state.llr
            second_worst, worst = min(second_worst, max(worst, state.llr)), min(worst, state.llr)
            chi2, worst_chi2, final_chi2 = chi2 + min(state.chi2, MAX_HIT_CHI2), max(worst_chi2, state.chi2), state.chi2
    return FilterSummary(
        layer_count, inner_holes, holes, llr, worst, second_worst, final, second_final, chi2, worst_chi2, final_chi2
    )


@inline_function
def _summarize_hits(grid: SpacePointGrid, backward: TrackStateArray) -> HitSummary:
    hit_count, worst_overlap, worst_cluster = 0, MAX_LLR, MAX_LLR
    density = overlap = single_at_edge = cluster = first_cluster = first_proximity = 0.0
    for state in backward:
        if state.hit_count == 0:
            continue
        hit, hit_count = grid.hits[state.hits[0]], hit_count + state.hit_count
        density += hit.log_density
        cluster, first_cluster = cluster + state.cluster_llr, state.cluster_llr
        worst_cluster, first_proximity = min(worst_cluster, state.cluster_llr), 0.0
        for i in state.hits[: state.hit_count]:
            first_proximity = max(first_proximity, get_proximity_feature(grid.hits[i]))
        if state.hit_count > 1:
            overlap, worst_overlap = overlap + state.overlap_llr, min(worst_overlap, state.overlap_llr)
        else:
            single_at_edge += max(compute_edge_proximity(grid.geometry, hit) - OVERLAP_EDGE_PROXIMITY, 0.0)
    return HitSummary(
        hit_count,
        density,
        overlap,
        worst_overlap,
        single_at_edge,
        cluster,
        worst_cluster,
        first_cluster,
        first_proximity,
    )


@compiled_function
def compute_quality_features(
    grid: SpacePointGrid, forward: Record, backward: Record, seed_logit: float
) -> QualityFeatures:
    """From the two finished filters of a candidate. The `state` of `backward` is at the perigee."""
    outward, inward = _summarize_filter(get_track_states(forward)), _summarize_filter(get_track_states(backward))
    hits, perigee = _summarize_hits(grid, get_track_states(backward)), load_state(backward.state)
    d0_pull, z0_pull = compute_beam_pulls(grid.beam_spot, perigee)
    first, last = load_state(backward.last_state).helix, load_state(forward.last_state).helix
    side, predicted_count = math.copysign(1.0, first.z + last.z), max(inward.layer_count - UNPREDICTED_LAYERS, 1)
    return QualityFeatures(
        hits=to_float(hits.hit_count),
        layers=to_float(inward.layer_count),
        log_layers=approximate_log(inward.layer_count - LAYER_COUNT_OFFSET),
        holes_inside=inward.inner_holes,
        holes_before=inward.final_holes,
        holes_after=outward.final_holes,
        llr=signed_log(inward.llr / TOTAL_LLR_SCALE),
        mean_llr=signed_log(inward.llr / predicted_count / LLR_SCALE),
        worst_llr=signed_log(inward.worst_llr / LLR_SCALE),
        second_worst_llr=signed_log(inward.second_worst_llr / LLR_SCALE),
        first_llr=signed_log(inward.final_llr / LLR_SCALE),
        second_llr=signed_log(inward.second_final_llr / LLR_SCALE),
        last_llr=signed_log(outward.final_llr / LLR_SCALE),
        second_last_llr=signed_log(outward.second_final_llr / LLR_SCALE),
        forward_llr=signed_log(outward.llr / TOTAL_LLR_SCALE),
        overlap_llr=signed_log(hits.overlap_llr / TOTAL_LLR_SCALE),
        worst_overlap_llr=signed_log(hits.worst_overlap_llr / LLR_SCALE),
        mean_chi2=signed_log(inward.chi2 / predicted_count),
        worst_chi2=signed_log(inward.worst_chi2),
        first_chi2=signed_log(inward.final_chi2),
        last_chi2=signed_log(outward.final_chi2),
        scattering_scale=approximate_log(backward.scattering_scale),
        log_qopt=approximate_log(abs(first.qopt) + QOPT_FLOOR),
        qopt=min(abs(first.qopt), MAX_QOPT_FEATURE),
        cot=signed_log(-side * first.cot_theta),
        log_d0=approximate_log(abs(compute_impact_parameter(perigee.helix)) + D0_FLOOR),
        d0_pull=signed_log(d0_pull),
        z0_pull=signed_log(z0_pull),
        log_z0=signed_log(side * (perigee.helix.z - grid.beam_spot.z) / Z0_SCALE),
        log_first_r=approximate_log(first.x**2 + first.y**2),
        first_z=signed_log(side * first.z / Z_SCALE),
        log_last_r=approximate_log(last.x**2 + last.y**2),
        last_z=signed_log(side * last.z / Z_SCALE),
        first_outward=-compute_radial_cosine(first),
        last_outward=compute_radial_cosine(last),
        density=hits.log_density / inward.layer_count,
        single_at_edge=hits.single_at_edge,
        first_proximity=hits.first_proximity,
        last_proximity=get_proximity_feature(grid.hits[backward.track_states[0].hits[0]]),
        seed_logit=signed_log(seed_logit / LLR_SCALE),
        cells=to_float(grid.hits[forward.track_states[0].hits[0]].cell_count > 0),
        cluster_llr=signed_log(hits.cluster_llr / LLR_SCALE),
        worst_cluster_llr=signed_log(hits.worst_cluster_llr),
        first_cluster_llr=signed_log(hits.first_cluster_llr),
    )
