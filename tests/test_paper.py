from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pairnet
from pairnet.config import ALL_PAIRS_MODEL, load_settings
from pairnet.evaluation.score import compute_scores, find_matched_hits
from pairnet.event_data.grid import build_grid
from pairnet.event_data.tracks import TRACK
from pairnet.finding.agreement import rank_by_agreement, select_best_tracks
from pairnet.finding.pair_following import FollowingCuts, follow_by_probability
from pairnet.inspection import PairInspector
from pairnet.models.all_pairs_inputs import PAIR_FRAME_INPUTS
from pairnet.models.model_file import NetworkWeights, load_model
from pairnet.models.pair_cache import PairCache
from pairnet.pipelines.settings import Preset
from pairnet.training.all_pairs.settings import AllPairsSettings
from pairnet.training.perceptron import Perceptron

FORMAT_1 = Path(__file__).parent / "data/format_1"
CUTS = FollowingCuts(threshold=0.1, max_miss_fraction=1.0, max_sigmas=5.0, margin=100.0)


def build_track_records(hit_lists, qualities=0):
    tracks = np.zeros(len(hit_lists), TRACK)
    for track, hits in zip(tracks, hit_lists, strict=True):
        track["hits"][: len(hits)], track["hit_count"] = hits, len(hits)
    tracks["quality"] = qualities
    return tracks


def list_hits(track):
    return track["hits"][: track["hit_count"]].tolist()


def configure_paper(**changes):
    return Preset(paper=replace(load_settings(Preset, "preset", "paper").paper, **changes))


@pytest.fixture(scope="module")
def seeds(labelled):
    """The hits on the second to fourth barrel layers, of each prompt particle that has them."""
    table = pd.DataFrame({"particle": labelled.particle, "layer": labelled.measurements.hits["layer"]}).reset_index()
    table = table[(table["particle"] >= 0) & labelled.is_prompt[labelled.particle] & table["layer"].between(1, 3)]
    return build_track_records(table.groupby(["particle", "layer"])["index"].first().unstack().dropna().to_numpy(int))


def follow_with_logits(measurements, labelled, seeds, compute_logits, cuts=CUTS):
    everything = np.ones(len(measurements.hits), bool)
    cache = PairCache(lambda first, second: (np.arange(len(first)), compute_logits(first, second)))
    return follow_by_probability(build_grid(measurements, labelled.beam_spot), seeds, everything, cuts, cache, 2), cache


def test_following_takes_only_hits_that_pass_the_threshold(labelled, seeds):
    particle = labelled.particle
    tracks, _ = follow_with_logits(
        labelled.measurements, labelled, seeds, lambda a, b: np.where(particle[a] == particle[b], 5.0, -5.0)
    )
    assert all(len(set(particle[list_hits(track)])) == 1 for track in tracks)
    assert tracks["hit_count"].sum() > 0.97 * labelled.hit_counts[particle[seeds["hits"][:, 0]]].sum()
    tracks, _ = follow_with_logits(labelled.measurements, labelled, seeds, lambda a, _: np.full(len(a), -5.0))
    assert (tracks["hit_count"] == 3).all()


def test_the_larger_summed_probability_wins_among_hits_that_pass_the_circle_test(labelled, seeds):
    hits = labelled.measurements.hits.repeat(2)  # each hit is followed by a copy on its module
    hits["index"] = np.arange(len(hits))
    doubled_seeds = build_track_records(2 * seeds["hits"][:, :3])
    particle, is_copy = labelled.particle.repeat(2), np.arange(len(hits)) % 2

    def compute_copy_fraction(shift, copy_logit):
        shifted = hits.copy()
        shifted["z"] += shift * is_copy

        def compute_logits(a, b):
            return np.where(particle[a] == particle[b], copy_logit * (is_copy[a] + is_copy[b]), -9.0)

        tracks, _ = follow_with_logits(
            labelled.measurements._replace(hits=shifted), labelled, doubled_seeds, compute_logits
        )
        return is_copy[[i for track in tracks for i in list_hits(track) if hits["layer"][i] == 0]].mean()

    assert compute_copy_fraction(shift=0.01, copy_logit=1.0) > 0.97
    assert compute_copy_fraction(shift=0.01, copy_logit=-1.0) < 0.03
    assert compute_copy_fraction(shift=20.0, copy_logit=1.0) < 0.03


def test_scoring_on_request_gives_the_tracks_of_scoring_every_pair(labelled, seeds, monkeypatch):
    hits = labelled.measurements.hits
    is_kept = np.isin(labelled.particle, labelled.particle[seeds["hits"][:80, 0]])
    grid = build_grid(labelled.measurements, labelled.beam_spot, is_kept)
    grid_seeds = build_track_records(np.searchsorted(grid.hits["index"], seeds["hits"][:80, :3]))

    def score_pairs(first, second):
        return np.arange(len(first)), 3 * np.sin(hits["phi"][first] * hits["phi"][second] * 1e4) - 2

    complete, lazy = PairCache(score_pairs), PairCache(score_pairs)
    complete.score_pairs(*grid.hits["index"][np.array(np.triu_indices(len(grid.hits), 1))])
    monkeypatch.setattr("pairnet.finding.pair_following.REQUESTS_PER_TASK", 50)
    cuts = CUTS._replace(threshold=0.25)
    expected, tracks = (
        follow_by_probability(grid, grid_seeds, is_kept[is_kept], cuts, cache, 2) for cache in (complete, lazy)
    )
    assert list(map(list_hits, tracks)) == list(map(list_hits, expected))
    assert 4 < tracks["hit_count"].mean() < 10
    assert lazy.count < complete.count / 20


def test_quality_is_the_agreement_between_seeds():
    seeds = build_track_records([(0, 1, 2), (0, 1, 7), (3, 4, 5), (5, 4, 6)])
    tracks = build_track_records([(0, 1, 2), (), (3, 4, 5), (5, 4, 6)], qualities=[3, 9, 2, 1])
    best_tracks = select_best_tracks(seeds, tracks, 8)
    assert best_tracks.tolist() == [0, 0, 0, 2, 2, 2, 3, -1]
    # Hits 4 and 5 grow a track with one other hit inside the last track and one outside it; hit 6 grows it whole.
    assert rank_by_agreement(tracks, best_tracks)["quality"] == pytest.approx([1, 1, (2 * (1 - 8) + 2) / 6])


def test_the_paper_preset_finds_tracks_whatever_the_threads_and_the_row_order(simulate):
    event = simulate("codalab", pileup=30, noise_per_module=0.15)
    submission = pairnet.Tracker("paper", threads=2)(event.hits, event.cells)
    assert pairnet.score_event(event.truth, submission) > 0.97
    reversed_submission = pairnet.Tracker("paper", threads=1)(event.hits[::-1], event.cells)
    assert submission.equals(reversed_submission[::-1].reset_index(drop=True))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_events(small_event, count):
    hits = small_event.hits[:: len(small_event.hits) // 4][:count]
    tracker = pairnet.Tracker("paper")
    assert tracker(hits).track_id.nunique() == count
    assert list(tracker.score_pairs(hits)) == ["hit_id_a", "hit_id_b", "probability"]


def test_a_real_kaggle_event_keeps_its_score_and_its_displaced_tracks(real_events):
    event = real_events[1001]
    submission = pairnet.Tracker("paper")(event.hits, event.cells)
    assert compute_scores(event, submission)["all"] > 0.94
    truth = event.truth.merge(submission).merge(event.particles[["particle_id", "vx", "vy"]], how="left")
    is_good = find_matched_hits(truth["particle_id"].to_numpy(), truth["track_id"].to_numpy())
    is_displaced = np.hypot(truth["vx"], truth["vy"]) > 1
    assert np.average(is_good[is_displaced], weights=truth["weight"][is_displaced]) > 0.7


def test_the_real_codalab_event_keeps_its_score(real_events):
    event = real_events[21001]
    assert compute_scores(event, pairnet.Tracker("paper")(event.hits, event.cells))["primary"] > 0.975


def test_the_shipped_network_keeps_few_false_partners(real_events):
    assert PairInspector(real_events[1000]).count_false_partners(0.97, hits=40) < 250


@pytest.fixture(scope="module")
def rejecting_model(tmp_path_factory):
    """The shipped networks, behind a full-size one that rejects every pair."""
    torch.manual_seed(0)
    settings, model = load_settings(AllPairsSettings, "training/model", "paper"), load_model(ALL_PAIRS_MODEL)
    assert settings.hidden == [4096, 2048, 2048, 2048, 1024]
    layers = Perceptron(np.eye(27, dtype=np.float32), settings.hidden).export_layers()
    layers[-1] = (0 * layers[-1][0], np.array([-20.0]))
    narrow = model.networks["paper_narrow"] = model.networks["paper"]
    model.networks["paper"] = NetworkWeights(PAIR_FRAME_INPUTS, layers, "relu", narrow.thresholds)
    model.save(directory := tmp_path_factory.mktemp("model"), float16=True)
    return directory


def test_a_models_main_network_runs_when_selected_and_its_narrow_one_on_a_cpu(rejecting_model, simulate):
    event = simulate(pileup=1, particles_per_collision=0, noise_per_module=0)
    tracker = pairnet.Tracker(model=rejecting_model, device="cpu")
    assert tracker.get_setup().builder.describe_model() == f"model {rejecting_model} (256-256-256 on cpu)"
    assert len(tracker.run(event).tracks) > 30
    assert len(pairnet.Tracker(configure_paper(network="main"), rejecting_model).run(event).tracks) == 0


def test_an_ensemble_averages_networks_of_both_frames(small_event):
    def compute_logits(model, ensemble=()):
        pairs = pairnet.Tracker("paper", model, ensemble=ensemble).score_pairs(small_event.hits, small_event.cells)
        probability = pairs.set_index(["hit_id_a", "hit_id_b"])["probability"]
        return np.log(probability / (1 - probability))[probability.between(0.01, 0.99)]

    members = [compute_logits(model) for model in (ALL_PAIRS_MODEL, FORMAT_1 / "paper")]
    errors = (compute_logits(ALL_PAIRS_MODEL, [FORMAT_1 / "paper"]) - sum(members) / 2).dropna()
    assert len(errors) > 1000
    assert errors.abs().max() < 0.01
    with pytest.raises(pairnet.InputError, match="only preset=paper"):
        pairnet.Tracker("accurate", ensemble=[ALL_PAIRS_MODEL])


@pytest.mark.parametrize(("name", "missing"), [("paper", "paper_pruner"), ("paper_pruner", "paper")])
def test_models_of_format_1_open_and_find_tracks(small_event, name, missing, caplog):
    tracker = pairnet.Tracker(model=FORMAT_1 / name)
    assert f"lacks {missing}, search windows" in caplog.text
    assert pairnet.score_event(small_event.truth, tracker(small_event.hits, small_event.cells)) > 0.93


def test_dbscan_keeps_its_score_on_a_real_event(real_events):
    assert compute_scores(real_events[1001], pairnet.reconstruct(real_events[1001].hits, preset="dbscan"))["all"] > 0.64
