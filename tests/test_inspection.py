"""Scored pairs as a table, and `PairInspector`."""

import numpy as np
import pandas as pd
import pytest

import pairnet
from pairnet.config import ALL_PAIRS_MODEL, DEFAULT_MODEL
from pairnet.detector.module_table import build_module_table
from pairnet.event_data.event import Event
from pairnet.inspection import PairInspector, false_partners
from pairnet.io.writers import write_event
from pairnet.models.cascade import DeviceNetwork


def list_long_tracks(event):
    """The hit ids of each prompt particle of ten or more hits, from the inside out."""
    prompt = event.particles.query("vx**2 + vy**2 < 1 and nhits >= 10 and px**2 + py**2 > 0.1")
    hits = event.hits.merge(event.truth).merge(prompt).eval("distance = x**2 + y**2 + z**2").sort_values("distance")
    return [group for _, group in hits.groupby("particle_id")]


@pytest.mark.parametrize("preset", ["accurate", "fast", "paper"])
def test_scored_pairs_connect_the_tracks(small_event, preset):
    hits, cells = (
        frame.assign(hit_id=frame["hit_id"] * 10**12) for frame in (small_event.hits[::-1], small_event.cells)
    )
    pairs = pairnet.Tracker(preset).score_pairs(hits, cells).set_index(["hit_id_a", "hit_id_b"])["probability"]
    a, b = (pairs.index.get_level_values(level) // 10**12 for level in (0, 1))
    assert pairs.index.is_monotonic_increasing
    assert len(edges := set(map(frozenset, zip(a, b, strict=True)))) == len(pairs)
    radius = small_event.hits.set_index("hit_id").eval("sqrt(x**2 + y**2)")
    assert (radius[a].to_numpy() <= radius[b].to_numpy() + 1e-3).all()
    particle = small_event.truth.set_index("hit_id")["particle_id"]
    assert (particle[a].to_numpy() == particle[b].to_numpy())[pairs > 0.9].mean() > 0.8
    layers = (
        track.drop_duplicates(["volume_id", "layer_id"])["hit_id"].tolist() for track in list_long_tracks(small_event)
    )
    assert np.mean([frozenset(ids[i : i + 2]) in edges for ids in layers for i in range(len(ids) - 1)]) > 0.94


def test_the_command_writes_the_pairs_of_every_event(run_command, simulate, small_event, prefix, tmp_path):
    write_event(simulate(event_id=8, pileup=2, noise_per_module=0), prefix.parent)
    arguments, path = ["reconstruct", "event=data", "out=run"], tmp_path / "run/pairs.parquet"
    path.parent.mkdir()
    path.write_text("a user's file")
    assert "already holds pairs.parquet" in run_command(*arguments, "pairs=true", succeeds=False).stderr
    assert "preset accurate, the shipped model, detector TrackML" in run_command(*arguments, "overwrite=true").stdout
    assert path.read_text() == "a user's file"
    submission = (tmp_path / "run/submission.csv").read_bytes()

    run_command(*arguments, "pairs=true", "overwrite=true")
    pairs = pd.read_parquet(path)
    assert list(pairs) == ["event_id", "hit_id_a", "hit_id_b", "probability"]
    assert pairs["event_id"].unique().tolist() == [7, 8]
    expected = pairnet.Tracker().score_pairs(small_event.hits, small_event.cells)
    pd.testing.assert_frame_equal(pairs[pairs["event_id"] == 7].drop(columns="event_id"), expected)
    assert (tmp_path / "run/submission.csv").read_bytes() == submission
    run_command(*arguments, "overwrite=true")
    assert not path.exists()
    assert "scores no pairs" in run_command(*arguments, "preset=dbscan", "pairs=true", succeeds=False).stderr


@pytest.mark.parametrize("model", [None, ALL_PAIRS_MODEL, DEFAULT_MODEL])
def test_the_inspector_takes_any_model(small_event, model):
    inspector, tracks = PairInspector(small_event, model), list_long_tracks(small_event)[::-12][:10]
    grown = [inspector.track(track["hit_id"].iloc[3]) for track in tracks]
    assert [hits[0] for hits in grown] == [track["hit_id"].iloc[3] for track in tracks]
    assert sum(set(hits) == set(track["hit_id"]) for hits, track in zip(grown, tracks, strict=True)) >= 8
    assert inspector.candidates(grown[0][0], least=0.1)["hit_id"].isin(grown[0]).any()

    pairs, particle = inspector.pairs(5), small_event.truth.set_index("hit_id")["particle_id"]
    assert np.array_equal(pairs["true"], particle[pairs["hit_id"]].to_numpy() == particle[pairs["partner_hit_id"]])
    true = pairs[pairs["true"]]
    np.testing.assert_allclose(
        inspector.score_pairs(true["partner_hit_id"], true["hit_id"]), true["probability"], atol=1e-4
    )
    with pytest.raises(pairnet.InputError, match="no hit -5"):
        inspector.track(-5)


def test_the_inspector_takes_a_detector(small_event, tmp_path):
    build_module_table("trackml").eval("module_id = module_id + 10000").to_csv(tmp_path / "detector.csv")
    event = Event(0, small_event.hits.eval("module_id = module_id + 10000"), small_event.cells)
    hit_id = list_long_tracks(small_event)[0]["hit_id"].iloc[0]
    assert PairInspector(event, detector=tmp_path / "detector.csv").track(hit_id) == PairInspector(small_event).track(
        hit_id
    )


def test_growing_one_track_scores_about_one_pair_for_each_hit(small_event, monkeypatch):
    inspector, counts = PairInspector(small_event), []
    inspector.candidates(1)
    compute_logits = DeviceNetwork.compute_logits

    def count_pairs(network, hit_features, pairs, threads):
        counts.append(pairs.shape[1])
        return compute_logits(network, hit_features, pairs, threads)

    monkeypatch.setattr(DeviceNetwork, "compute_logits", count_pairs)
    assert len(inspector.track(list_long_tracks(small_event)[0]["hit_id"].iloc[0])) >= 9
    assert sum(counts) < 2 * len(small_event.hits)


def test_both_counts_of_false_partners_agree_when_they_sample_every_hit(simulate):
    inspector = PairInspector(simulate(pileup=1, particles_per_collision=0, noise_per_module=0))
    expected = false_partners(inspector.pairs(10_000), [0.5, 0.97])
    assert expected[1] > 0.5
    assert inspector.count_false_partners([0.5, 0.97], 10_000) == pytest.approx(expected, rel=0.02)
