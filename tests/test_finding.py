"""Fitting, track following, hit association and DBSCAN, on constructed helices."""

import math

import numpy as np
import pandas as pd
import pytest
from constructed import (
    ConstructedTrack,
    build_helix_measurements,
    build_row_tracks,
    fit_row_tracks,
    get_hit_indices,
    list_track_rows,
)
from scipy.sparse.csgraph import connected_components

from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT
from pairnet.event_data.grid import build_grid
from pairnet.finding.dbscan import (
    T_PERIOD,
    ClusterCuts,
    build_space_points,
    cluster_points,
    create_hash_grid,
    scan_rates,
)
from pairnet.finding.hit_assignment import find_associations
from pairnet.fitting.hit_likelihood import NO_HIT, match_hit
from pairnet.fitting.kalman_fitter import FIT_BATCH_SIZE, fit_tracks, iterate_fitted_batches
from pairnet.fitting.scattering import update_scattering_scale
from pairnet.fitting.smoothing import CROSSING, copy_predictions, smooth_state
from pairnet.fitting.track_table import build_labelled_tracks, build_track_table
from pairnet.pipelines.settings import PassSettings
from pairnet.pipelines.timer import StageTimer
from pairnet.propagation.kalman import load_state
from pairnet.propagation.stepper import UNIT_CURVATURE
from pairnet.seeding.triplets import SEED, SEED_HITS

TRACK_A, TRACK_B = ConstructedTrack(), ConstructedTrack(pt=-0.8, phi=2.1, cot_theta=-0.7, z0=4.0)
ALL_ROWS = list(range(10))


def follow_triplets(measurements, pipeline, triplets, **options):
    seeds = np.zeros(len(triplets), SEED)
    for name, rows in zip(SEED_HITS, zip(*triplets, strict=True), strict=True):
        seeds[name] = get_hit_indices(measurements, rows)
    settings = PassSettings("prompt", quality=-1.0, pair_logit=0.0, seed_logit=0.0, **options)
    return list_track_rows(
        measurements, pipeline.follow_seeds(build_grid(measurements, WIDE_BEAM_SPOT), seeds, settings)[0]
    )


def reassign_rows(measurements, pipeline, row_lists):
    tracks, _ = pipeline.reassign_hits(
        build_grid(measurements, WIDE_BEAM_SPOT), build_row_tracks(measurements, row_lists)
    )
    return list_track_rows(measurements, tracks)


@pytest.mark.parametrize("track", [TRACK_A, TRACK_B._replace(d0=2.0)])
def test_the_fitter_recovers_a_helix(track):
    measurements = build_helix_measurements([track])
    fit = fit_row_tracks(measurements, [ALL_ROWS]).iloc[0]
    assert fit[["d0", "z0", "phi"]].tolist() == pytest.approx([track.d0, track.z0, track.phi], abs=2e-3)
    assert [1 / math.tan(fit["theta"]), fit["charge"] * fit["pt"]] == pytest.approx(
        [track.cot_theta, track.pt], rel=1e-3
    )
    assert (fit["ndf"], fit["chi2"]) == (15, pytest.approx(0, abs=0.01))


@pytest.mark.parametrize("backward_layers", [3, 4, 7, 10])
@pytest.mark.parametrize("missing_rows", [(), (5,), (8, 9)])
def test_a_short_backward_filter_finds_the_same_hits(pipeline, backward_layers, missing_rows):
    measurements = build_helix_measurements([TRACK_A, TRACK_B], missing_rows=missing_rows)
    actual = follow_triplets(measurements, pipeline, [(2, 3, 4)], backward_layers=backward_layers)
    assert actual == [[row for row in ALL_ROWS if row not in missing_rows]]


def test_hits_on_one_layer_have_no_fit():
    measurements = build_helix_measurements([TRACK_A, TRACK_B, TRACK_A._replace(phi=1.0)], 1)
    assert fit_row_tracks(measurements, [[0, 1, 2]])[["pt", "d0"]].isna().all(axis=None)


def test_the_smoother_predicts_a_layer_without_its_own_hit():
    measurements, crossing = build_helix_measurements([TRACK_A], z_shifts={2: 1.0}), np.zeros(1, CROSSING)[0]
    ((_, (forward, backward)),) = iterate_fitted_batches(measurements, build_row_tracks(measurements, [ALL_ROWS]))
    copy_predictions(crossing, forward[0], backward[0], 2, 7)
    state, hit = smooth_state(measurements.geometry, crossing), measurements.hits[get_hit_indices(measurements, [2])[0]]
    match = match_hit(measurements.geometry, measurements.hits, state, hit, NO_HIT)
    assert (match.residual.d, match.residual.z) == pytest.approx((0, 1), abs=0.02)
    assert state.covariance.z.z < 0.5 * load_state(crossing["backward"]).covariance.z.z


def test_a_fit_does_not_depend_on_the_other_tracks_of_its_batch(labelled, pipeline):
    measurements = labelled.measurements
    tracks = pipeline.find_tracks(measurements, StageTimer())
    order = np.random.default_rng(0).permutation(len(tracks))
    expected, actual = fit_tracks(measurements, tracks, 1)[order], fit_tracks(measurements, tracks[order], 3)
    assert len(tracks) > 2 * FIT_BATCH_SIZE
    assert actual.tobytes() == expected.tobytes()


def test_the_scattering_estimate_follows_the_chi2_within_its_bounds():
    assert update_scattering_scale(1.5, 2.0, 4) == pytest.approx(1.5)
    assert update_scattering_scale(1.0, 10.0, 4) == pytest.approx((14 + 10) / (14 + 2))
    assert update_scattering_scale(1.0, 1e6, 4) == update_scattering_scale(1.0, 15.0, 4)
    assert (update_scattering_scale(0.7, 0.0, 3), update_scattering_scale(8.0, 15.0, 3)) == (0.7, 8.0)


def test_following_extends_a_seed_in_both_directions_and_skips_its_repeats(pipeline):
    measurements = build_helix_measurements([TRACK_A, TRACK_B])
    tracks = follow_triplets(measurements, pipeline, [(3, 4, 5), (11, 12, 13), (1, 2, 3)])
    assert sorted(tracks) == [ALL_ROWS, list(range(10, 20))]


@pytest.mark.parametrize(("missing_rows", "expected"), [([5], [0, 1, 2, 3, 4, 6, 7, 8, 9]), ([5, 6], [0, 1, 2, 3, 4])])
def test_following_passes_one_hole_and_stops_at_two(pipeline, missing_rows, expected):
    assert follow_triplets(build_helix_measurements([TRACK_A], missing_rows=missing_rows), pipeline, [(0, 1, 2)]) == [
        expected
    ]


def test_following_takes_the_nearer_of_two_hits_on_a_module(pipeline):
    missing_rows = [row for row in range(10, 20) if row != 13]
    for z_shifts, expected in (({3: 0.05, 13: 0.3}, 3), ({3: 0.3, 13: 0.05}, 13)):
        measurements = build_helix_measurements([TRACK_A, TRACK_A], z_shifts=z_shifts, missing_rows=missing_rows)
        assert follow_triplets(measurements, pipeline, [(0, 1, 2)]) == [[0, 1, 2, expected, *range(4, 10)]]


def test_association_adds_missing_hits_at_both_ends_and_between(pipeline):
    assert reassign_rows(build_helix_measurements([TRACK_A]), pipeline, [[1, 2, 3, 5, 6, 7, 8]]) == [ALL_ROWS]


def test_association_swaps_the_hits_of_two_close_tracks(pipeline):
    measurements = build_helix_measurements([TRACK_A, TRACK_A._replace(z0=0.4)])
    first, second = ALL_ROWS, list(range(10, 20))
    actual = reassign_rows(measurements, pipeline, [[10, *first[1:]], [0, *second[1:]]])
    assert [rows[:4] for rows in actual] == [first[:4], second[:4]]  # the strips cannot resolve 0.4 mm


def test_associations_beyond_the_initial_capacity_are_kept(pipeline, monkeypatch):
    measurements = build_helix_measurements([TRACK_A])
    arguments = (
        build_grid(measurements, WIDE_BEAM_SPOT),
        build_row_tracks(measurements, [ALL_ROWS]),
        pipeline.networks["cluster"],
        1,
    )
    expected = find_associations(*arguments)
    monkeypatch.setattr("pairnet.finding.hit_assignment.ASSOCIATIONS_PER_TRACK", 2)
    assert expected.records["position"].tolist() == ALL_ROWS
    assert np.array_equal(find_associations(*arguments).features, expected.features)


def test_dbscan_clusters_are_the_connected_components():
    rng, grid, eps = np.random.default_rng(0), create_hash_grid(600), 0.1
    points = grid.points
    points["t"], points["f"], points["size"] = rng.uniform(0, T_PERIOD, 600), rng.normal(0, 0.5, 600), 1
    points["parent"] = points["next_in_cluster"] = np.arange(600)
    cluster_points(grid, eps, 2 * eps)
    dt = np.abs(points["t"][:, None] - points["t"])
    count, components = connected_components(
        np.hypot(np.minimum(dt, T_PERIOD - dt), points["f"][:, None] - points["f"]) <= eps
    )
    roots = np.flatnonzero(points["parent"] == np.arange(600))
    assert 100 < count == len(roots) < 500
    assert np.array_equal(points["size"][roots], np.bincount(components)[components[roots]])
    assert np.array_equal(components[points["next_in_cluster"]], components)


def test_dbscan_finds_a_helix_only_at_its_own_rate():
    measurements = build_helix_measurements([TRACK_A, TRACK_B])
    rate = UNIT_CURVATURE * 2.0 / TRACK_A.pt / (2 * TRACK_A.cot_theta)  # half the turning angle, for each mm of z
    space_points, cuts = build_space_points(measurements.hits), ClusterCuts(5, 0.004, 0.01)
    tracks = list_track_rows(measurements, scan_rates(space_points, np.array([rate, -rate, 3 * rate]), 0.0, cuts, 1))
    assert list(map(sorted, tracks)) == [ALL_ROWS]


def test_a_looper_takes_its_inward_leg_from_a_displaced_track(pipeline):
    looper = ConstructedTrack(pt=0.14, cot_theta=0.1)
    measurements = build_helix_measurements([looper, looper._replace(is_inward=True)], 6)
    tracks = build_row_tracks(measurements, [range(6), range(6, 12)])
    tracks["pass_index"][1] = len(pipeline.passes) - 1
    actual = list_track_rows(measurements, pipeline.follow_legs(measurements, WIDE_BEAM_SPOT, tracks))
    assert actual == [[*range(6), *range(11, 5, -1)]]
    assert fit_tracks(measurements, build_row_tracks(measurements, actual), 1)["perigee"]["qop"] == pytest.approx(
        7.1, rel=0.01
    )


@pytest.mark.parametrize("row_lists", [[range(4, 8)], [range(4, 8), range(8, 12)]])
def test_a_secondary_takes_its_hits_before_the_perigee(pipeline, row_lists):
    secondary = ConstructedTrack(pt=0.8, d0=15.0)
    legs, missing_rows = [secondary, secondary._replace(is_approaching=True)], [*range(4), *range(12, 16)]
    measurements = build_helix_measurements(legs, 8, missing_rows=missing_rows)
    tracks = build_row_tracks(measurements, row_lists, quality=0.3)
    tracks["pass_index"] = len(pipeline.passes) - 1
    joined = pipeline.follow_legs(measurements, WIDE_BEAM_SPOT, tracks)
    assert list_track_rows(measurements, joined) == [[11, 10, 9, 8, 4, 5, 6, 7]]
    assert joined["quality"] > 0.9
    (fit,) = fit_tracks(measurements, joined, 1)
    assert fit["perigee"]["d0"] == pytest.approx(secondary.d0, rel=0.02)
    assert fit["chi2"] < fit["ndf"]
    submission = pd.DataFrame({"hit_id": range(4, 12), "track_id": 1})
    labelled = build_labelled_tracks(submission, measurements.hits, np.arange(12))
    assert list_track_rows(measurements, labelled.records) == list_track_rows(measurements, joined)


def test_a_labelled_looper_is_fitted_on_its_first_leg_and_lists_all_its_hits():
    looper = ConstructedTrack(pt=0.14, cot_theta=0.1)
    measurements, hit_ids = build_helix_measurements([looper, looper._replace(is_inward=True)], 6), np.arange(12)
    tracks = build_labelled_tracks(pd.DataFrame({"hit_id": hit_ids, "track_id": 1}), measurements.hits, hit_ids)
    (track,) = build_track_table(measurements, tracks, hit_ids, 1).itertuples()
    assert track.pt == pytest.approx(0.14, rel=0.02)
    assert (list(track.hit_ids[:6]), sorted(track.hit_ids)) == (list(range(6)), list(range(12)))
    assert (track.npixel, track.nstrip) == (8, 4)
