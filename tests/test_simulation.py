import numpy as np
import pytest
from scipy.stats import mannwhitneyu

import pairnet
from pairnet.event_data.hit_weights import is_primary
from pairnet.event_data.measurements import build_measurements
from pairnet.models.compact_mlp import score_table
from pairnet.simulation.collisions import decay_two_body
from pairnet.simulation.digitization import SensorCrossings, add_synthetic_cells, digitize_crossings, set_sensor_depths
from pairnet.training.compact.mining import Examples


def test_a_full_event_is_consistent(simulate):
    event = simulate()
    assert 100_000 < len(event.hits) < 125_000
    assert event.particles.particle_id.is_unique
    assert set(event.cells.hit_id) == set(event.hits.hit_id)
    assert event.truth.weight.sum() == pytest.approx(1, abs=1e-4)
    counts = event.truth.particle_id.value_counts()
    assert np.array_equal(counts.reindex(event.particles.particle_id, fill_value=0), event.particles.nhits)
    assert 0.18 < 1 - is_primary(event.particles).mean() < 0.26
    pixels = event.hits.volume_id <= 9
    assert np.median(np.abs(event.hits.z - event.truth.tz)[pixels]) < 0.01


def test_a_seed_fixes_the_event(simulate):
    first, again, other = (simulate(seed=seed, pileup=5) for seed in (1, 1, 2))
    assert first.hits.equals(again.hits)
    assert first.cells.equals(again.cells)
    assert not first.hits.equals(other.hits)


def test_only_primaries_have_weight_in_the_codalab_phase(simulate):
    truth = simulate("codalab", pileup=20).truth
    assert is_primary(truth[truth.weight > 0]).all()


def test_decays_keep_the_parents_mass():
    first, second = decay_two_body(
        np.random.default_rng(0).normal(size=(50, 3)), 1.1, (0.9, 0.14), np.random.default_rng(1)
    )
    energy = np.sqrt(0.9**2 + (first**2).sum(axis=1)) + np.sqrt(0.14**2 + (second**2).sum(axis=1))
    np.testing.assert_allclose(energy**2 - ((first + second) ** 2).sum(axis=1), 1.1**2)


def test_the_digitiser_lights_the_cells_of_official_hits(trackml_directory, detector):
    event = pairnet.read_event(trackml_directory / "small")
    truth = event.truth.set_index("hit_id").loc[event.hits.hit_id]
    modules = detector.find_modules(event.hits)
    crossings = SensorCrossings(modules, truth[["tx", "ty", "tz"]].to_numpy(), truth[["tpx", "tpy", "tpz"]].to_numpy())
    actual = digitize_crossings(set_sensor_depths(detector.geometry, 1, 2), crossings, np.random.default_rng(0))
    actual = set(zip(event.hits.hit_id.to_numpy()[actual["hit"]], actual["ch0"], actual["ch1"], strict=True))
    official = set(event.cells[["hit_id", "ch0", "ch1"]].itertuples(index=False, name=None))
    assert len(actual & official) > 0.8 * len(actual | official)


def test_synthetic_cells_reveal_noise_no_more_than_real_ones(real_events, detector, train_network):
    def compute_auc(event):
        hits = build_measurements(event, detector).hits
        hits = hits[np.argsort(hits["row"])]
        is_noise = event.truth.set_index("hit_id").particle_id[event.hits.hit_id].to_numpy() == 0
        columns = [np.log(hits[name] + 1e-3) for name in ("cell_count", "value_sum", "size_u", "size_v", "r")]
        inputs = np.column_stack([*columns, np.abs(hits["z"]), hits["layer"] < 10, np.abs(hits["slant"])])
        examples = Examples(*map(np.float32, (inputs[::2], is_noise[::2], np.ones(len(inputs[::2])))))
        logits = score_table(train_network(examples, [64, 64], 1500, 512), np.float32(inputs[1::2]))
        noise, signal = logits[is_noise[1::2]], logits[~is_noise[1::2]]
        return mannwhitneyu(noise, signal).statistic / len(noise) / len(signal)

    synthetic = add_synthetic_cells(real_events[21001], detector, 1, 2, np.random.default_rng(0))
    assert 0.85 < compute_auc(synthetic) <= compute_auc(real_events[21001])
