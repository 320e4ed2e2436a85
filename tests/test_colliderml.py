import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairnet
from pairnet.evaluation.matching import Selection, match_event

RELEASE_1_TYPES = {
    "volume_id": pa.uint8(),
    "layer_id": pa.uint16(),
    "surface_id": pa.uint32(),
    "particle_id": pa.uint64(),
}


def write_shard(path, frames):
    """In the types of Release 1. `frames` is by event id."""
    columns = {"event_id": pa.array(list(frames), pa.uint32())}
    for name, dtype in next(iter(frames.values())).dtypes.items():
        kind = RELEASE_1_TYPES.get(name, pa.float32() if dtype.kind == "f" else pa.int64())
        columns[name] = pa.array([frame[name].to_numpy() for frame in frames.values()]).cast(pa.list_(kind))
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=2)


@pytest.fixture
def shard_events(simulate_odd, tmp_path):
    events = {i: simulate_odd(i, pileup=2) for i in (7, 3, 4)}
    hits = {
        i: e.hits.merge(e.truth).rename(columns={"module_id": "surface_id"}).drop(columns="hit_id")
        for i, e in events.items()
    }
    hits[4].loc[5, "x"] = np.nan
    write_shard(tmp_path / "ttbar_tracker_hits/0.parquet", hits)
    particles = {i: events[i].particles.rename(columns={"q": "charge"}).assign(pdg_id=211) for i in (3, 7)}
    write_shard(tmp_path / "ttbar_particles/0.parquet", particles)
    return events


def test_shards_are_joined_on_the_event_id_in_any_order(shard_events, tmp_path):
    files = {item.id: item for item in pairnet.find_events(tmp_path / "ttbar_tracker_hits")}
    assert list(files) == [3, 4, 7]
    for event_id in (7, 3, 7):
        actual, expected = files[event_id].read(), shard_events[event_id]
        assert actual.hits.hit_id.tolist() == list(range(len(expected.hits)))
        assert actual.hits.z.tolist() == expected.hits.z.tolist()
        assert actual.truth.particle_id.tolist() == expected.truth.particle_id.tolist()
        assert actual.particles.particle_id.tolist() == expected.particles.particle_id.tolist()
    assert files[4].read_table("particles") is None


def test_a_position_that_is_nan_fails_only_its_event(run_command, shard_events, tmp_path):
    process = run_command("reconstruct", "event=.", "out=run", succeeds=False)
    assert "detector OpenDataDetector" in process.stdout
    assert "event 4: x in data row 6 is 'nan'" in process.stderr
    tracks = pd.read_parquet(tmp_path / "run/tracks.parquet").query("event_id == 7 and nhits > 9")
    assert tracks.pt.max() == pytest.approx(
        shard_events[7].particles.query("nhits > 9").eval("sqrt(px**2 + py**2)").max(), rel=0.1
    )


def test_the_sample_keeps_its_efficiency_above_the_ckfs(colliderml_directory, odd_detector):
    tracker, selection = pairnet.Tracker(), Selection(0.15, 3, 9, max_radius=24, track_min_hits=7)
    own, ckf = [], []
    for files in pairnet.find_events(colliderml_directory):
        event = files.read()
        own.append(match_event(event, tracker(event.hits), odd_detector, selection).particles)
        ckf.append(match_event(event, files.read_tracks("ckf"), odd_detector, selection).particles)
    assert pd.concat(own).found_double_majority.mean() > 0.95
    assert pd.concat(own).query("pt > 1").found_double_majority.mean() > 0.985
    assert pd.concat(ckf).query("pt > 1").found_double_majority.mean() == pytest.approx(0.966, abs=0.002)
