import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import uproot
from distributed import Client, LocalCluster

import pairnet
from pairnet.event_data.event import Event
from pairnet.io.writers import write_event


@pytest.fixture(scope="module")
def event_batch(simulate, tmp_path_factory):
    directory = tmp_path_factory.mktemp("event_batch")
    events = [simulate(event_id=i, pileup=15, noise_per_module=0.1) for i in range(16)]
    for event in events:
        write_event(event, directory)
    expected = pd.concat(
        [pairnet.reconstruct(e.hits, e.cells).assign(event_id=e.id) for e in events], ignore_index=True
    )
    return directory, expected[["event_id", "hit_id", "track_id"]]


def start_reconstruction(tmp_path, *arguments):
    """The running command, once it has finished one event."""
    process = subprocess.Popen([sys.executable, "-m", "pairnet", "reconstruct", "out=run", *arguments], cwd=tmp_path)
    while process.poll() is None and not list(tmp_path.glob("run/.unfinished/event*.json")):
        time.sleep(0.005)
    return process


def test_a_killed_run_leaves_no_partial_output_and_resumes(run_command, event_batch, tmp_path):
    with start_reconstruction(tmp_path, f"event={event_batch[0]}", "threads=1") as process:
        process.kill()
    assert not (tmp_path / "run/submission.csv").exists()
    assert "keeping them" in run_command("reconstruct", f"event={event_batch[0]}", "out=run").stderr
    assert pd.read_csv(tmp_path / "run/submission.csv").equals(event_batch[1])
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
        ".pairnet.lock",
        "run.json",
        "submission.csv",
        "tracks.parquet",
    ]


def test_a_dask_run_survives_a_killed_worker(event_batch, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        worker_id = next(iter(client.run(os.getpid).values()))
        with start_reconstruction(
            tmp_path, f"event={event_batch[0]}", f"scheduler={cluster.scheduler_address}"
        ) as process:
            os.kill(worker_id, signal.SIGKILL)
            assert not (tmp_path / "run/submission.csv").exists()
    assert process.returncode == 0
    assert pd.read_csv(tmp_path / "run/submission.csv").equals(event_batch[1])


def test_a_local_cluster_and_root_output_with_an_empty_event(run_command, small_event, prefix, tmp_path):
    write_event(Event(1, small_event.hits[:0]), prefix.parent)
    run_command("reconstruct", "event=data", "workers=2", "root=true", "out=run")
    tracks = pd.read_parquet(tmp_path / "run/tracks.parquet")
    with uproot.open(tmp_path / "run/tracks.root") as file:
        assert file.classname_of("tracks") == "TTree"
        assert file["tracks/hit_ids"].array().tolist() == [list(ids) for ids in tracks.hit_ids]
        assert file["tracks/quality"].array().tolist() == tracks.quality.tolist()
        assert file["tracks/charge"].typename == "int32_t"
    assert [result["tracks"] for result in json.loads((tmp_path / "run/run.json").read_text())["events"]] == [
        0,
        len(tracks),
    ]


def test_one_invalid_event_is_reported_and_can_be_corrected(run_command, simulate, tmp_path):
    prefixes = [write_event(simulate(event_id=i, pileup=3, noise_per_module=0.01), tmp_path / "data") for i in range(3)]
    broken = Path(f"{prefixes[1]}-hits.csv")
    original = broken.read_text()
    broken.write_text("hit_id,x\n1,2\n")
    errors = run_command("reconstruct", "event=data", "out=run", succeeds=False).stderr.splitlines()
    assert errors[-2].startswith("error: data/event000000001-hits.csv: missing column")
    assert "1 of 3 events failed" in errors[-1]
    assert set(pd.read_csv(tmp_path / "run/submission.csv").event_id) == {0, 2}
    broken.write_text(original)
    assert "already holds 2 of these 3" in run_command("reconstruct", "event=data", "out=run").stderr
    assert set(pd.read_csv(tmp_path / "run/submission.csv").event_id) == {0, 1, 2}


def test_a_finished_run_is_neither_overwritten_nor_mixed(run_command, prefix, tmp_path):
    arguments, submission = ["reconstruct", "event=data", "out=run"], tmp_path / "run/submission.csv"
    run_command(*arguments)
    modification_time = submission.stat().st_mtime_ns
    assert "already holds 1 of these 1" in run_command(*arguments).stderr
    assert "differs in preset" in run_command(*arguments, "preset=fast", succeeds=False).stderr
    Path(f"{prefix}-cells.csv").unlink()
    assert "other or older files" in run_command(*arguments, succeeds=False).stderr
    assert submission.stat().st_mtime_ns == modification_time
    run_command(*arguments, "overwrite=true")
    assert submission.stat().st_mtime_ns > modification_time
    assert json.loads((tmp_path / "run/run.json").read_text())["recipe"]["versions"]["pairnet"]


def test_memory_stays_flat_over_125_events(event_batch, tmp_path):
    source, peaks = next(event_batch[0].glob("*-hits.csv")), []
    # The peak of a child starts at its parent's, so a small process stands between.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    for count in (25, 125):
        (directory := tmp_path / f"events{count}").mkdir()
        for i in range(count):
            (directory / f"event{i}-hits.csv").symlink_to(source)
        arguments = [
            "-m",
            "pairnet",
            "reconstruct",
            f"event={directory}",
            f"out={directory}_run",
            "threads=2",
            "preset=fast",
        ]
        output = subprocess.check_output([sys.executable, "-c", script, sys.executable, *arguments], text=True)
        assert f"event {count - 1}:" in output
        peaks.append(int(output.split()[-1]))
    assert peaks[1] < 1.08 * peaks[0]
