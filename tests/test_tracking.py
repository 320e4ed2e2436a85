from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import pairnet
from pairnet.evaluation.score import compute_scores
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT, BeamSpot
from pairnet.event_data.event import Event
from pairnet.event_data.grid import build_grid
from pairnet.event_data.grid_search import MAX_RANGE_HITS
from pairnet.event_data.tracks import TRACK
from pairnet.finding.ambiguity_resolution import resolve_ambiguities
from pairnet.fitting.beam_spot_fit import fit_beam_spot
from pairnet.models.torch_mlp import select_device
from pairnet.pipelines.iterative import WIDEST_PASS


@pytest.fixture(scope="module")
def tracker():
    return pairnet.Tracker()


def score_tracker(tracker, event):
    return compute_scores(event, tracker(event.hits, event.cells))


def get_hit_groups(submission):
    return {frozenset(ids) for _, ids in submission.groupby("track_id").hit_id}


def test_a_real_kaggle_event_keeps_its_score_and_gains_from_cells(tracker, real_events):
    with_cells, without = (
        score_tracker(tracker, real_events[1005]),
        score_tracker(tracker, replace(real_events[1005], cells=None)),
    )
    assert without["all"] > 0.96
    assert with_cells["all"] > max(0.972, without["all"] + 0.005)


def test_the_real_codalab_event_keeps_its_score_and_gains_from_cells(tracker, real_events):
    with_cells, without = (
        score_tracker(tracker, real_events[21001]),
        score_tracker(tracker, replace(real_events[21001], cells=None)),
    )
    assert with_cells["primary"] > 0.994
    assert with_cells["all"] > max(0.965, without["all"] + 0.003)


@pytest.mark.parametrize("event_id", [1005, 21001])
def test_the_fast_preset_keeps_its_score(real_events, event_id):
    assert score_tracker(pairnet.Tracker("fast"), real_events[event_id])["primary"] > 0.955


@pytest.mark.parametrize(("phase", "sigma"), [("kaggle", 5.5), ("codalab", 55)])
def test_a_simulated_event_and_its_beam_spot(tracker, simulate, phase, sigma):
    event = simulate(phase)
    result = tracker.run(event)
    assert pairnet.score_event(event.truth, result.submission) > 0.96
    assert fit_beam_spot(result.measurements.hits, result.tracks[:3000]) == pytest.approx(
        BeamSpot(0, sigma), abs=0.3 * sigma
    )


def test_threads_row_order_and_hit_ids_do_not_matter(simulate):
    event = simulate(pileup=60)
    expected = pairnet.Tracker(threads=1)(event.hits, event.cells)
    hits, cells = (frame.sample(frac=1, random_state=1) for frame in (event.hits, event.cells))
    shuffled = pairnet.Tracker(threads=3)(hits, cells)
    assert np.array_equal(shuffled.hit_id, hits.hit_id)
    pd.testing.assert_frame_equal(shuffled.sort_values("hit_id", ignore_index=True), expected)
    renamed = pairnet.reconstruct(*(frame.assign(hit_id=frame.hit_id * 10**9 - 5) for frame in (hits, cells)))
    assert np.array_equal(renamed.track_id, shuffled.track_id)


def test_frames_as_the_challenges_library_loads_them(small_event):
    narrow = [
        f.astype({c: "f4" if f[c].dtype.kind == "f" else "i4" for c in f})
        for f in (small_event.hits, small_event.cells)
    ]
    wide = [f.astype({c: "f8" if f[c].dtype.kind == "f" else "i8" for c in f}) for f in narrow]
    before = narrow[0].copy()
    submission = pairnet.reconstruct(*narrow)
    assert list(submission) == ["hit_id", "track_id"]
    assert get_hit_groups(submission) == get_hit_groups(pairnet.reconstruct(*wide))
    assert pairnet.score_event(small_event.truth, submission) > 0.95
    pd.testing.assert_frame_equal(narrow[0], before)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_events(small_event, count):
    hits = small_event.hits[:: len(small_event.hits) // 4][:count]
    submission = pairnet.reconstruct(hits, small_event.cells[small_event.cells.hit_id.isin(hits.hit_id)])
    assert list(submission.hit_id) == list(hits.hit_id)
    assert submission.track_id.nunique() == count


def test_the_better_candidate_keeps_shared_hits():
    candidates = np.zeros(3, TRACK)
    for track, hits, quality in zip(candidates, (range(7, 15), range(8), range(4, 12)), (0.8, 0.9, 0.7), strict=True):
        track["hits"][:8], track["hit_count"], track["quality"] = hits, 8, quality
    is_unassigned = np.ones(16, bool)
    accepted = resolve_ambiguities(candidates, 0.3, is_unassigned)
    assert [list(t["hits"][: t["hit_count"]]) for t in accepted] == [list(range(8)), list(range(8, 15))]
    assert list(np.flatnonzero(is_unassigned)) == [15]


def test_an_unknown_preset_is_named(small_event):
    with pytest.raises(pairnet.InputError, match="choose from accurate"):
        pairnet.reconstruct(small_event.hits, preset="best")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_is_an_error():
    with pytest.raises(pairnet.InputError, match="no CUDA GPU"):
        pairnet.Tracker("fast", device="cuda")


@pytest.mark.parametrize(("capability", "expected"), [((6, 1), "cpu"), ((9, 0), "cuda")])
def test_auto_skips_a_gpu_that_torch_has_no_kernels_for(monkeypatch, capability, expected):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "sm_100"]}
    for name, answer in (answers | {"get_device_capability": capability}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert select_device("auto").type == expected


def test_the_work_for_each_hit_is_bounded_among_copies_of_a_track(tracker, small_event):
    particle_id = small_event.particles.query("nhits == 10 and px**2 + py**2 > 1").particle_id.iloc[0]
    hits = pd.concat([small_event.hits[small_event.truth.particle_id == particle_id]] * 500)
    grid = build_grid(tracker.build_measurements(Event(0, hits.assign(hit_id=range(len(hits))))), WIDE_BEAM_SPOT)
    unlimited = replace(WIDEST_PASS, pair_logit=-np.inf, seed_logit=-np.inf, pairs_per_hit=5000, seeds_per_hit=5000)
    doublets = tracker.pipeline.find_doublets(grid, unlimited)
    assert np.diff(doublets.starts)[0] <= 3 * MAX_RANGE_HITS
    assert 0 < len(tracker.pipeline.find_seeds(grid, doublets, unlimited, np.array([0]))) < 1000


def test_an_event_fuller_than_any_training_event_is_found_in_the_early_passes(simulate):
    event = simulate(pileup=800)
    assert pairnet.Tracker("fast").run(event).tracks["pass_index"].mean() < 1.3


def test_jet_cores_are_reconstructed(tracker, simulate):
    event = simulate("jets", dense_jets=8)
    assert score_tracker(tracker, event)["primary"] > 0.93


def test_unchanged_tracks_keep_the_associations_that_a_new_search_gives(tracker, small_event):
    result = tracker.run(small_event)
    grid = build_grid(result.measurements, WIDE_BEAM_SPOT)
    tracks, earlier = tracker.pipeline.reassign_hits(grid, result.tracks[::2].copy())
    tracks = np.concatenate([result.tracks[1::2], tracks])[::-1].copy()
    reused, fresh = (tracker.pipeline.reassign_hits(grid, tracks, last_round)[0] for last_round in (earlier, None))
    assert reused["hits"].tolist() == fresh["hits"].tolist()
