"""Between them, these tests run every kernel on a simulated event. CI repeats them with NUMBA_BOUNDSCHECK=1."""

import numpy as np
import pytest

import pairnet
from pairnet.cli.precompilation import compile_last_stages
from pairnet.event_data.truth import label_event
from pairnet.finding.hit_association import fill_associations
from pairnet.finding.track_legs import _follow_legs
from pairnet.fitting.kalman_fitter import _fill_fits
from pairnet.models.roles import COMPACT_ROLES, SECONDARY_ROLES
from pairnet.pipelines.settings import Preset
from pairnet.training.calibration import WindowSettings, calibrate_connections
from pairnet.training.compact.examples import ExampleCollector


@pytest.mark.parametrize(("preset", "min_score"), [("accurate", 0.95), ("fast", 0.8), ("paper", 0.95), ("dbscan", 0.6)])
def test_each_preset_finds_and_fits_tracks(simulate, preset, min_score):
    event, tracker = simulate(pileup=40, noise_per_module=0.2), pairnet.Tracker(preset, threads=1)
    result = tracker.run(event)
    assert pairnet.score_event(event.truth, result.submission) > min_score
    assert tracker.fit(result)["pt"].notna().mean() > 0.97


def test_precompilation_uses_the_signatures_of_a_real_run(simulate):
    tracker = pairnet.Tracker(threads=1)
    tracker.fit(tracker.run(simulate(pileup=40, noise_per_module=0.2)))
    compile_last_stages()
    assert [len(kernel.signatures) for kernel in (fill_associations, _follow_legs, _fill_fits)] == [1, 1, 1]


def test_training_collects_both_classes_for_every_role(simulate, detector, pipeline):
    labelled = label_event(simulate(pileup=40, noise_per_module=0.5), detector)
    stages = ["pair", "seed", "quality", "claim", "match", "cluster", *SECONDARY_ROLES]
    collector = ExampleCollector(pipeline, stages, COMPACT_ROLES, 500, np.random.default_rng(0))
    collector.collect_event(labelled, Preset(pipeline.passes, loopers=True))
    for role, inputs in COMPACT_ROLES.items():
        parts = collector.examples[role]
        assert {part.inputs.shape[1] for part in parts} == {len(inputs)}
        assert 0 < np.mean(np.concatenate([part.targets for part in parts]) > 0.5) < 1


def test_calibration_connects_adjacent_barrel_layers(labelled, detector):
    connections = calibrate_connections([labelled], detector, WindowSettings(1e-4, 1e-4, 0.99, 4e-4), {})["prompt"]
    (first,) = (item for item in connections if (item["inner"], item["outer"]) == ([8, 2], [8, 4]))
    assert 0.002 < first["curvature"] < 0.0045  # the simulation stops at 0.15 GeV, which is 0.004 / mm
    assert first["share"] > 0.9
