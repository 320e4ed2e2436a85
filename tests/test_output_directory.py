import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import uproot

import pairnet
from pairnet.cli.common import lock_directory
from pairnet.cli.jobs import ReconstructionJob, run_on_dask, run_on_threads
from pairnet.config import DEFAULT_MODEL
from pairnet.io.writers import convert_tracks_to_arrow, open_atomic, write_event, write_root
from pairnet.models.model_file import load_model

RECONSTRUCT = ["reconstruct", "event=data", "preset=fast", "out=data"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_a_second_run_in_one_directory_is_refused(run_command, prefix):
    with lock_directory(prefix.parent):
        assert "another run is writing" in run_command(*RECONSTRUCT, succeeds=False).stderr


def test_a_users_own_record_file_is_kept(run_command, prefix):
    (path := prefix.with_name("run.json")).write_text('{"mine": 1}')
    assert "not a pairnet run" in run_command(*RECONSTRUCT, succeeds=False).stderr
    assert path.read_text() == '{"mine": 1}'


def test_a_rerun_scores_changed_truth_and_a_failed_one_keeps_the_results(run_command, prefix, small_event):
    assert "score 0.0000" not in run_command(*RECONSTRUCT).stdout
    small_event.truth.assign(particle_id=1).to_csv(f"{prefix}-truth.csv", index=False)
    assert "score 0.0000" in run_command(*RECONSTRUCT).stdout
    assert json.loads(prefix.with_name("run.json").read_text())["events"][0]["score"] == 0
    Path(f"{prefix}-hits.csv").write_text("hit_id,x\n1,2\n")
    expected = read_files(prefix.parent)
    run_command(*RECONSTRUCT, "overwrite=true", succeeds=False)
    assert read_files(prefix.parent) == expected


def test_simulate_replaces_only_its_own_files(run_command, prefix, small_event):
    (notes := Path(f"{prefix}-notes.txt")).write_text("mine")
    run_command("simulate", f"first={small_event.id}", "simulation.pileup=1", "out=data", "overwrite=true")
    assert notes.read_text() == "mine"
    assert len(pairnet.read_event(prefix).hits) != len(small_event.hits)


def test_a_model_and_a_run_carry_their_field(run_command, prefix, small_event, tmp_path):
    model = load_model(DEFAULT_MODEL)
    model.detector.field["coefficients"] = [[3.8]]
    model.save(tmp_path / "model")
    run_command(*RECONSTRUCT, "model=model")
    trackers = pairnet.Tracker("fast", tmp_path / "model"), pairnet.Tracker("fast")
    own, default = (tracker.fit(tracker.run(small_event)).pt for tracker in trackers)
    np.testing.assert_array_equal(pd.read_parquet(prefix.with_name("tracks.parquet")).pt, own)
    assert own.median() > 1.7 * default.median()
    for command in ([*RECONSTRUCT, "model=model"], ["evaluate", "event=data", "submission=data"]):
        assert "another field" in run_command(*command, "field.coefficients=[[3.0]]", succeeds=False).stderr


def test_an_unknown_interpolation_gets_one_line(run_command):
    assert "names no setting" in run_command("reconstruct", "event=a${y}", succeeds=False).stderr


def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path):
    (path := tmp_path / "table.csv").write_text("old")
    with pytest.raises(OSError, match=r"No space left.*table\.csv"), open_atomic(path):
        raise OSError(28, "No space left on device")
    assert read_files(tmp_path) == {"table.csv": b"old"}


@pytest.fixture
def three_events(simulate, tmp_path):
    for event_id in range(3):
        write_event(simulate(event_id=event_id, pileup=1, noise_per_module=0.01), tmp_path)
    return pairnet.find_events(tmp_path)


def test_running_out_of_memory_fails_only_that_event(three_events):
    three_events[1].read = lambda _parts: np.empty(2**58)
    results = list(run_on_threads(ReconstructionJob({"preset": "fast"}, True, False, False), three_events, 1))
    assert "out of memory" in str(results[1])
    assert [results[i].summary["event"] for i in (0, 2)] == [0, 2]


def test_an_event_that_kills_its_workers_fails_alone(three_events):
    class Job:
        token = "job"

        def __call__(self, files):
            return os._exit(1) if files.id == 1 else files.id

    results = set(map(str, run_on_dask(Job(), three_events, None, 2)))
    assert results == {"0", "2", "event000000001: every worker that ran it died"}


def test_a_worker_with_another_model_or_version_refuses_its_events(three_events):
    job = ReconstructionJob({"preset": "fast"}, True, False, False, setup_hash="of another installation")
    assert "has another pairnet version, model or detector" in str(job(three_events[0]))


def test_a_track_without_a_fit_is_written_as_nan(small_event, tmp_path):
    one_layer = small_event.hits.query("volume_id == 8 and layer_id == 2")[["hit_id"]][:3].assign(track_id=1)
    table = convert_tracks_to_arrow(pairnet.Tracker().fit(one_layer, small_event))
    write_root([table], tmp_path / "tracks.root")
    assert np.isnan(table["pt"][0].as_py())
    assert np.isnan(uproot.open(tmp_path / "tracks.root")["tracks"]["covariance"].array(library="np")[0]).all()
