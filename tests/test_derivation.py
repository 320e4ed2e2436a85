from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pairnet
from pairnet.detector.module_table import READOUT_COLUMNS
from pairnet.io.writers import write_event
from pairnet.models.model_file import load_model
from pairnet.training.derivation.likelihood_fit import Parameters, fit_parameters
from pairnet.training.derivation.outline import derive_outline
from pairnet.training.derivation.readout import derive_readout


def strip_modules(event):
    """Only positions, with one id for each layer."""
    hits = event.hits.assign(layer_id=100 * event.hits.volume_id + event.hits.layer_id)
    truth = event.truth[["hit_id", "particle_id"]]
    return replace(event, hits=hits[["hit_id", "x", "y", "z", "layer_id"]], cells=None, truth=truth)


def test_the_likelihood_fit_finds_a_mean_and_a_width_from_far_away():
    sample = np.random.default_rng(0).normal(0.3, 0.02, 5000)
    parameters = Parameters(np.zeros(2), np.array([1.0, 3.0]), np.array([False, True]))
    mean, log_sigma = fit_parameters(
        lambda x: np.array([sample - x[0], np.full(5000, np.exp(2 * x[1]))]), parameters, 1
    )
    assert (mean, np.exp(log_sigma)) == pytest.approx((0.3, 0.02), rel=0.03)


def test_the_readout_follows_from_the_cells(simulate_odd, odd_detector):
    expected = odd_detector.layout.table
    actual = derive_readout(expected.assign(**dict.fromkeys(READOUT_COLUMNS, np.nan)), [simulate_odd(pileup=60)])
    is_pixel = expected.volume_id <= 18
    np.testing.assert_allclose(actual[["pitch_u", "readout_hu"]], expected[["pitch_u", "readout_hu"]], rtol=0.01)
    np.testing.assert_allclose(actual.module_t[is_pixel], expected.module_t[is_pixel], rtol=0.3)


def test_a_layer_id_that_several_layers_share_is_refused(small_event):
    with pytest.raises(pairnet.InputError, match="neither one barrel nor one disc"):
        derive_outline(small_event.hits.assign(volume_id=0))


def test_two_commands_track_a_detector_that_only_its_hits_describe(run_command, simulate_odd, tmp_path):
    detector = pairnet.load_detector("odd", field=-3.8)
    events = [simulate_odd(i, detector, pileup=20) for i in range(4)]
    for event in events:
        write_event(strip_modules(event), tmp_path / ("train" if event.id else "test"))
    assert "need their own model" in run_command("reconstruct", "event=test", succeeds=False).stderr
    arguments = [
        "model=compact",
        "data.path=train",
        "trainer.max_steps=300",
        "model.batch_size=512",
        "model.sparse_copies=0",
    ]
    log = run_command("train", *arguments, "out=model").stderr
    assert all(word in log for word in ("barrel", "field: -3.", "beam spot", "seed region"))
    assert load_model(tmp_path / "model").detector.field["coefficients"][0][0] == pytest.approx(-3.8, rel=0.01)

    run_command("reconstruct", "event=test", "model=model", "out=run")
    particles = events[0].particles.query("px**2 + py**2 > 1 and nhits >= 9 and vx**2 + vy**2 < 1")
    owners, tracks = events[0].truth.set_index("hit_id").particle_id, pd.read_parquet(tmp_path / "run/tracks.parquet")
    tracks["particle_id"] = [owners[hit_ids].mode()[0] for hit_ids in tracks.hit_ids]
    found = particles.merge(tracks.query("nhits >= 7"), on="particle_id")
    assert found.particle_id.nunique() > 0.95 * len(particles)
    assert found.eval("charge * pt / (q * sqrt(px**2 + py**2))").median() == pytest.approx(1, abs=0.02)
