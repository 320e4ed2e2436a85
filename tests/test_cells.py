from dataclasses import replace

import numpy as np
import pytest

import pairnet

READOUTS = {
    "binary": lambda cells: 1,
    "zero": lambda cells: 0,
    "electrons": lambda cells: cells.value * 80_000,
    "miscalibrated": lambda cells: cells.value * 0.97,
    "four_bits": lambda cells: np.minimum(np.ceil(cells.value * 50), 15),
    "noisy": lambda cells: (
        cells.value * np.random.default_rng(0).lognormal(0, 0.2, cells.hit_id.max() + 1)[cells.hit_id]
    ),
}


@pytest.fixture(scope="module")
def tracker():
    return pairnet.Tracker("fast")


@pytest.fixture(scope="module", params=[("kaggle", 200), ("codalab", 200), ("codalab", 5)], ids=str)
def event(request, simulate):
    return simulate(request.param[0], pileup=request.param[1])


@pytest.mark.parametrize("readout", READOUTS)
def test_cells_of_any_readout_do_not_lower_the_score(tracker, event, readout):
    without_cells = pairnet.score_event(event.truth, tracker(event.hits))
    submission = tracker(event.hits, event.cells.assign(value=READOUTS[readout]))
    assert pairnet.score_event(event.truth, submission) >= without_cells


def test_a_subset_of_the_hits_takes_all_cells(tracker, small_event):
    hits, cells = small_event.hits.query("volume_id < 10"), small_event.cells
    assert tracker(hits, cells).equals(tracker(hits, cells[cells.hit_id.isin(hits.hit_id)]))


@pytest.mark.parametrize("preset", ["fast", "accurate", "paper"])
@pytest.mark.parametrize("particle_count", [1, 10, 100])
@pytest.mark.parametrize("has_cells", [True, False])
def test_sparse_events_are_reconstructed(real_events, preset, particle_count, has_cells):
    event = real_events[1000]
    particles = event.particles.query("px**2 + py**2 > 1 and nhits >= 10 and vx**2 + vy**2 < 0.01")
    scores = []
    for seed in range(5):
        truth = event.truth[
            event.truth.particle_id.isin(particles.particle_id.sample(particle_count, random_state=seed))
        ]
        hits, cells = (table[table.hit_id.isin(truth.hit_id)] for table in (event.hits, event.cells))
        scores.append(pairnet.score_event(truth, pairnet.reconstruct(hits, cells if has_cells else None, preset)))
    assert np.mean(scores) >= 0.98


def test_clusters_equal_a_plain_grouping_of_shuffled_cells(tracker, small_event):
    hits = small_event.hits.sample(frac=0.8, random_state=0)
    cells = small_event.cells[small_event.cells.hit_id % 7 > 0].sample(frac=1, random_state=0)
    actual = tracker.build_measurements(replace(small_event, hits=hits, cells=cells)).hits
    grouped = cells.groupby("hit_id").value.agg(["size", "sum"]).reindex(hits.hit_id.iloc[actual["row"]], fill_value=0)
    assert actual["cell_count"].tolist() == grouped["size"].clip(upper=127).tolist()
    assert actual["value_sum"] == pytest.approx(grouped["sum"].to_numpy(), rel=1e-6)
