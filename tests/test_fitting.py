from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from constructed import ConstructedTrack, build_helix_measurements, fit_row_tracks
from scipy.stats import chi2

import pairnet
from pairnet.detector.geometry import PASSIVE_CYLINDER
from pairnet.evaluation.matching import Selection, match_event
from pairnet.fitting.perigee import PARAMETERS
from pairnet.propagation.covariance import build_diagonal
from pairnet.propagation.helix import Helix
from pairnet.propagation.kalman import State
from pairnet.propagation.navigation import FORWARD, propagate_state

EVERYTHING = Selection(0, 9, 0)


def measure_width(values):
    low, high = np.nanquantile(values, [0.1587, 0.8413])
    return (high - low) / 2


def get_true_tracks(event):
    return event.truth.query("particle_id != 0").rename(columns={"particle_id": "track_id"})


def compute_pulls(tracks):
    return pd.DataFrame(
        {name: (tracks[name] - tracks[f"true_{name}"]) / tracks[f"{name}_error"] for name in PARAMETERS}
    )


@pytest.fixture(scope="module")
def real_tracks(real_events):
    tracker, tables = pairnet.Tracker(), []
    for event in real_events.values():
        result = tracker.run(event)
        quality = tracker.fit(result).set_index("track_id").quality
        tracks = match_event(event, result.submission, tracker.detector, EVERYTHING, 2, quality).tracks
        tables.append(
            tracks.merge(event.particles[["particle_id", "vx", "vy", "vz"]], how="left").assign(
                last=lambda table, event=event: list(
                    event.hits.set_index("hit_id").loc[table.hit_ids.str[-1], ["x", "y", "z"]].to_numpy()
                )
            )
        )
    return pd.concat(tables, ignore_index=True)


def test_prompt_tracks_of_real_events_have_unit_pulls_and_a_flat_chi2_probability(real_tracks):
    prompt = real_tracks.query("matched_double_majority and true_radius < 1")
    widths = compute_pulls(prompt).groupby(pd.cut(prompt.true_eta.abs(), [0, 1, 2.5, 3, 4])).agg(measure_width)
    assert 0.85 < widths.min(axis=None) < widths.max(axis=None) < 1.15
    assert 0.06 < (chi2.sf(prompt.chi2, prompt.ndf) > 0.9).mean() < 0.15
    assert prompt.query("abs(true_eta) < 2.5").eval("pt / true_pt").median() == pytest.approx(1, abs=0.003)


def test_displaced_tracks_start_at_their_vertex(real_tracks):
    displaced = real_tracks.query("matched_double_majority and true_radius > 1")
    vertex, first = displaced[["vx", "vy", "vz"]].to_numpy(), displaced[["first_x", "first_y", "first_z"]].to_numpy()
    is_reversed = np.linalg.norm(first - vertex, axis=1) > np.linalg.norm(np.stack(displaced["last"]) - vertex, axis=1)
    assert is_reversed.mean() <= 0.005


def test_quality_is_the_probability_of_a_match(real_tracks):
    bins = real_tracks.groupby((real_tracks.quality * 10).clip(upper=9.5).astype(int))
    errors = (bins.matched_double_majority.mean() - bins.quality.mean()).abs()
    assert (errors[bins.size() >= 100] < 0.05 + 1 / bins.size()[bins.size() >= 100]).all()  # or one track more


def test_stereo_strips_count_one_dimension_and_give_unit_pulls(simulate_odd, odd_detector):
    event = simulate_odd(pileup=60)
    tracks = match_event(event, get_true_tracks(event), odd_detector, EVERYTHING).tracks.query(
        "true_radius < 1 and true_pt > 0.5"
    )
    strip_counts = (
        event.truth[event.hits.volume_id >= 28].particle_id.value_counts().reindex(tracks.particle_id, fill_value=0)
    )
    assert (tracks.ndf == 2 * tracks.nhits - strip_counts.to_numpy() - 5).all()
    assert compute_pulls(tracks[strip_counts.to_numpy() > 0]).agg(measure_width).between(0.8, 1.15).all()


def test_the_covariance_whitens_the_errors_and_residuals_have_unit_pulls(simulate, detector):
    event = simulate(pileup=40)
    fitted = pairnet.Tracker().fit(get_true_tracks(event), event.hits, residuals=True).set_index("track_id")
    tracks = match_event(event, get_true_tracks(event), detector, EVERYTHING).tracks.query(
        "true_radius < 1 and nhits > 7"
    )
    covariance, rows = np.zeros((len(tracks), 5, 5)), np.triu_indices(5)
    covariance[:, *rows] = covariance[:, *rows[::-1]] = np.stack(fitted.covariance[tracks.track_id])
    errors = tracks[list(PARAMETERS)].to_numpy() - tracks[[f"true_{name}" for name in PARAMETERS]].to_numpy()
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), errors[..., None])[..., 0]
    assert [measure_width(column) for column in whitened.T] == pytest.approx([1] * 5, abs=0.2)
    for axis in "uv":
        pulls = np.concatenate(fitted[f"residual_{axis}"].tolist()) / np.concatenate(
            fitted[f"residual_{axis}_error"].tolist()
        )
        assert measure_width(pulls) == pytest.approx(1, abs=0.2)


def test_holes_counts_the_first_state_and_a_shifted_hits_residual():
    track = ConstructedTrack()
    measurements = build_helix_measurements([track], z_shifts={6: 2.0}, missing_rows=[0, 3])
    fit = fit_row_tracks(measurements, [[9, 8, 7, 6, 5, 4, 2, 1]], with_residuals=True).iloc[0]
    assert (fit.nholes, fit.npixel, fit.nstrip, fit.charge) == (1, 2, 6, 1)
    assert fit.hit_ids.tolist() == [1, 2, 4, 5, 6, 7, 8, 9]
    assert (np.hypot(fit.first_x, fit.first_y), 1 / np.tan(fit.first_theta)) == pytest.approx(
        (72, track.cot_theta), rel=0.02
    )
    assert fit.residual_v[4] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(("copy_count", "fitted_count"), [(5, 14), (40, 32)])
def test_many_hits_on_a_layer_or_a_track_are_fitted(small_event, copy_count, fitted_count):
    particle_id = small_event.particles.query("nhits == 10 and px**2 + py**2 > 1").particle_id.iloc[0]
    hits = small_event.hits[small_event.truth.particle_id == particle_id]
    hits = hits.iloc[np.argsort(hits.eval("x**2 + y**2 + z**2"))]
    hits = pd.concat([hits[:-1], *[hits[-1:]] * copy_count], ignore_index=True).assign(hit_id=lambda frame: frame.index)
    fit = pairnet.Tracker().fit(hits[["hit_id"]].assign(track_id=0), hits).iloc[0]
    assert (fit.ndf, fit.nhits, sorted(fit.hit_ids)) == (2 * fitted_count - 5, len(hits), list(hits.hit_id))
    assert fit.pt > 0.9


@pytest.mark.parametrize(("x", "cos_phi"), [(5.0, 1.0), (305.0, -1.0)])
def test_a_step_crosses_every_passive_cylinder_in_either_direction(detector, x, cos_phi):
    cylinders = np.array([(radius, 0, 0.01, 1) for radius in (19, 200)], PASSIVE_CYLINDER)
    state = State(Helix(x, 0.0, 0.0, cos_phi, 0.0, 0.0, 0.1), build_diagonal(1.0, 1.0, 1.0, 1.0, 1.0), 0.0)
    end = propagate_state(detector.geometry._replace(passive_cylinders=cylinders), state, 300.0, FORWARD, 1.0)
    assert 10 - 1 / end.helix.qopt == pytest.approx(0.02, rel=0.01)


def test_own_errors_weight_the_hits(small_event):
    tracks, tracker = get_true_tracks(small_event), pairnet.Tracker()
    narrow, wide = (tracker.fit(tracks, small_event.hits.assign(sigma_u=sigma, sigma_v=3.0)) for sigma in (0.03, 0.5))
    assert (wide.d0_error / narrow.d0_error).median() > 1.5


def test_the_command_fits_any_trackers_tracks_as_the_api_does(run_command, small_event, prefix, tmp_path):
    get_true_tracks(small_event)[["hit_id", "track_id"]].to_csv(tmp_path / "theirs.csv")
    arguments = ["fit", "submission=theirs.csv", f"event={prefix}", "out=fitted", "root=true"]
    run_command(*arguments)
    actual = pd.read_parquet(tmp_path / "fitted/tracks.parquet")
    expected = pairnet.Tracker().fit(get_true_tracks(small_event), replace(small_event, cells=None))
    assert actual.track_id.equals(expected.track_id)
    np.testing.assert_allclose(actual.qop, expected.qop, rtol=1e-3)
    assert "already holds tracks.parquet" in run_command(*arguments, succeeds=False).stderr
