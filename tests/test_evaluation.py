import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from pairnet.evaluation.majority import match_majorities
from pairnet.evaluation.matching import MATCHINGS, Selection, match_event, match_particles, match_tracks
from pairnet.evaluation.metrics import Metrics, compute_rate
from pairnet.evaluation.resolutions import Resolutions
from pairnet.io import submissions

LARGE_ID = 2**60  # ids that a float would merge


@pytest.mark.parametrize(
    ("particles", "tracks", "matched", "duplicated"),
    [
        ("1111", "aaaa", [1, 1, 1], [0, 0, 0]),
        ("11110", "aaaaa", [1, 1, 0], [0, 0, 0]),
        ("1112", "aaaa", [1, 0, 0], [0, 0, 0]),
        ("1122", "aaaa", [0, 0, 0], [0, 0, 0]),
        ("111111", "aaabbb", [0, 2, 0], [1, 1, 1]),
        ("1111", "aaab", [1, 1, 0], [0, 0, 0]),
        ("0000", "aaaa", [0, 0, 0], [0, 0, 0]),
    ],
)
def test_the_three_matchings(particles, tracks, matched, duplicated):
    ids = pd.Series([int(p) and LARGE_ID + int(p) for p in particles])
    table = match_tracks(ids, pd.Series(map(ord, tracks)))
    assert [table[f"matched_{name}"].sum() for name in MATCHINGS] == matched
    listed = pd.DataFrame({"particle_id": [LARGE_ID + 1, LARGE_ID + 2]})
    selected = match_particles(listed, table)
    assert [selected[f"found_{name}"].sum() for name in MATCHINGS] == [min(count, 1) for count in matched]
    assert [selected[f"duplicated_{name}"].sum() for name in MATCHINGS] == duplicated


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-1, 5)), max_size=30))
def test_majorities_agree_with_counting(hits):
    tracks, particles = np.array(hits, int).reshape(-1, 2).T
    for track, majority in enumerate(zip(*match_majorities(tracks, particles, 5), strict=True)):
        counts = Counter(particle for hit_track, particle in hits if hit_track == track and particle >= 0)
        assert majority == max(counts.items(), key=lambda item: item[::-1], default=(-1, 0))


def test_intervals_are_clopper_pearson_and_empty_bins_are_blank():
    filled, empty = compute_rate(np.array([3.0, 0.0]), np.array([10.0, 0.0])).T
    assert filled == pytest.approx([0.3, beta.ppf(0.158655, 3, 8), beta.ppf(0.841345, 4, 7)], abs=1e-5)
    assert np.isnan(empty).all()


def test_the_truth_as_a_submission_is_perfect_and_a_name_stays_text(run_command, small_event, prefix, tmp_path):
    track_id = np.where(small_event.truth.particle_id == 0, small_event.truth.hit_id, small_event.truth.particle_id)
    pd.DataFrame({"hit_id": small_event.truth.hit_id, "track_id": track_id}).to_csv(tmp_path / "<b>.csv", index=False)
    run_command("evaluate", "submission=<b>.csv", f"event={prefix}", "out=report")
    metrics = json.loads((tmp_path / "report/metrics.json").read_text())
    assert metrics["scores"] == {"official": 1, "all": 1, "primary": 1}
    assert [metrics["matchings"]["perfect"][kind]["value"] for kind in ("efficiency", "fake_rate")] == [1, 0]
    page = (tmp_path / "report/report.html").read_text()
    assert "&lt;b&gt;.csv" in page
    assert page.count("<img alt=") == len(list((tmp_path / "report/plots").iterdir())) == 25
    assert "<script src=" not in page
    assert len(page) < 15e6


def get_true_tracks(event):
    return event.truth.query("particle_id != 0").rename(columns={"particle_id": "track_id"})


def test_tracks_that_share_hits_are_duplicates(small_event, detector):
    tracks = get_true_tracks(small_event)
    doubled = pd.concat([tracks, tracks.assign(track_id=tracks.track_id + 1)])
    matched = match_event(small_event, doubled, detector, Selection(0.15, 4, 4))
    assert matched.tracks.matched_perfect.all()
    assert matched.particles.duplicated_perfect.all()
    assert matched.scores["official"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("cuts", "table", "condition"),
    [
        ({"min_layers": 9}, "particles", "nlayers >= 9"),
        ({"max_radius": 24}, "particles", "radius < 24"),
        ({"primaries": True}, "particles", "primary"),
        ({"track_min_pt": 1}, "tracks", "pt >= 1"),
        ({"track_min_hits": 7}, "tracks", "nhits >= 7"),
        ({"track_min_quality": 0.5}, "tracks", "quality >= 0.5"),
    ],
)
def test_each_selection_removes_what_it_names(small_event, detector, cuts, table, condition):
    tracks = get_true_tracks(small_event)
    quality = pd.Series(np.linspace(0, 1, tracks.track_id.nunique()), tracks.track_id.unique())
    everything, selected = (
        getattr(match_event(small_event, tracks, detector, Selection(0, 9, 0, **options), 1, quality), table)
        for options in ({}, cuts)
    )
    assert 0 < len(selected) == len(everything.query(condition)) < len(everything)


def test_the_two_phases_are_never_averaged(simulate, detector):
    metrics = Metrics(Selection(0.15, 4, 4))
    for event_id, phase in enumerate(["kaggle", "codalab"]):
        event = simulate(phase, pileup=5, noise_per_module=0)
        metrics.add_event(
            event_id, match_event(event, get_true_tracks(event)[:: 1 + event_id], detector, metrics.selection)
        )
    summary = metrics.build_summary()
    assert summary["scores"]["official"] is None
    assert [scores["official"] for scores in summary["phases"].values()] == [
        summary["events"][i]["official"] for i in (0, 1)
    ]


def test_resolutions_recover_a_known_width():
    values = np.random.default_rng(0).normal(0.01, 0.05, 20_000)
    columns = {"matched_double_majority": True, "true_pt": 1.5, "true_eta": 0.1}
    for name in ("d0", "z0", "phi", "theta", "qop"):
        columns |= {name: values, f"true_{name}": 0.0, f"{name}_error": 0.025}
    (resolutions := Resolutions()).add_tracks(pd.DataFrame(columns))
    assert resolutions.compute_total("residual", "phi") == pytest.approx((0.01, 0.05, 20_000), abs=0.0015)
    assert np.nanmax(resolutions.compute_curves("pull", "d0", "eta")[1]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("name", ["tracks.csv", "tracks.csv.gz", "tracks.parquet"])
def test_a_submission_is_read_in_blocks(name, tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "BLOCK_BYTES", 300)
    monkeypatch.setattr(submissions, "BLOCK_ROWS", 30)
    table = pd.DataFrame(
        {"event_id": np.arange(200) % 3, "hit_id": np.arange(200), "track_id": LARGE_ID + np.arange(200)}
    )
    table.to_parquet(tmp_path / name) if name.endswith("parquet") else table.to_csv(tmp_path / name, sep=";")
    actual = submissions.SubmissionFile(tmp_path / name).read_event(2)
    assert actual.to_numpy().tolist() == table.query("event_id == 2")[["hit_id", "track_id"]].to_numpy().tolist()
