import json

import numpy as np
import pandas as pd
import pytest

from pairnet import find_events, score_event
from pairnet.evaluation.score import compute_scores
from pairnet.event_data.hit_weights import compute_hit_weights, get_particle_rows, is_primary


def test_the_official_scores(trackml_directory):
    truth = find_events(trackml_directory / "small")[0].read_table("truth")
    submissions = pd.read_csv(trackml_directory / "small/submissions.csv")
    for name, official in json.loads((trackml_directory / "small/official_scores.json").read_text()).items():
        submission = submissions[["hit_id", name]].rename(columns={name: "track_id"})
        assert score_event(truth, submission.sample(frac=1, random_state=0)) == pytest.approx(official, abs=1e-9)


def test_the_official_weights(trackml_directory):
    event = find_events(trackml_directory / "small")[0].read()
    truth = event.truth
    actual = compute_hit_weights(truth["tz"].to_numpy(), get_particle_rows(truth, event.particles), event.particles)
    actual *= is_primary(truth)
    np.testing.assert_allclose(actual / actual.sum(), truth["weight"] / truth["weight"].sum(), rtol=2e-3)


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [("aaaabbbb", 1), ("aaaaaaaa", 0), ("aabbcccc", 0.5), ("aaabbbbb", 7 / 8), ("abcdefgh", 0)],
)
def test_majorities_are_strict(tracks, expected):
    truth = pd.DataFrame({"hit_id": range(8), "particle_id": [2**60 + 1] * 4 + [2**60 + 2] * 4, "weight": 3.0})
    assert score_event(truth, pd.DataFrame({"hit_id": range(8), "track_id": list(map(ord, tracks))})) == expected


@pytest.mark.parametrize(("hit_ids", "expected"), [([1, 2, 3], 0.75), ([1, 2], 0), ([1, 2, 3, 4, 5, 6, 7, 8], 1)])
def test_missing_hits_are_their_own_tracks_and_extra_hits_are_ignored(hit_ids, expected):
    truth = pd.DataFrame({"hit_id": [1, 2, 3, 4], "particle_id": 1, "weight": 1.0})
    assert score_event(truth, pd.DataFrame({"hit_id": hit_ids, "track_id": -4})) == expected


def test_recomputed_weights_give_the_score_of_an_incomplete_truth(real_events):
    event = real_events[1005]
    secondary = ~is_primary(event.truth)
    submission = event.truth.assign(track_id=np.where(secondary, event.truth.hit_id, event.truth.particle_id))
    assert compute_scores(event, submission)["all"] == pytest.approx(score_event(event.truth, submission), abs=1e-4)
