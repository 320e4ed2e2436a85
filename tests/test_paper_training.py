import json
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pairnet
from pairnet.inspection import PairInspector
from pairnet.io.writers import write_event
from pairnet.models.model_file import load_model
from pairnet.training.perceptron import Perceptron

ROOT = Path(__file__).parent.parent
FORMAT_1_RUN = ROOT / "tests/data/unfinished"
TINY = [
    "data.path=train_1.zip",
    "model.hidden=[32,32]",
    "model.pruner_hidden=[16]",
    "model.optimiser.lr=0.02",
    "model.cpu_batch_size=256",
    "threads=1",
]


@pytest.fixture(autouse=True)
def archive(simulate, tmp_path):
    with zipfile.ZipFile(tmp_path / "train_1.zip", "w") as zip_file:
        for i in range(4):
            write_event(simulate(event_id=i, pileup=10, noise_per_module=0.05), tmp_path / "data")
        for path in (tmp_path / "data").iterdir():
            zip_file.write(path, f"train_1/{path.name}")


def stop_training(arguments, directory, is_due, signal_number):
    """Send a signal to a training run once `is_due()`. Returns its exit status and standard error."""
    with (directory / "log").open("w") as log:
        # A shell's background job ignores SIGINT, and its children would too.
        restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        command = [sys.executable, "-m", "pairnet", *arguments]
        process = subprocess.Popen(command, cwd=directory, stderr=log, preexec_fn=restore_sigint)
        try:
            while process.poll() is None and not is_due():
                time.sleep(0.02)
            process.send_signal(signal_number)
            return process.wait(timeout=120), (directory / "log").read_text()
        finally:
            process.kill()


def test_a_killed_run_is_a_model_and_resumes_to_a_complete_one(run_command, small_event, prefix, tmp_path, monkeypatch):
    arguments, model = (
        ["train", *TINY, "trainer.max_steps=650", "model.checkpoint_steps=200", "out=model"],
        tmp_path / "model",
    )
    _, log = stop_training(arguments, tmp_path, (model / "checkpoints/last.ckpt").exists, signal.SIGKILL)
    assert "will take about" in log
    assert "model=compact" in log
    stopped = load_model(model)
    assert (stopped.training["step"], stopped.training["finished"]) == (200, False)
    assert "other settings (seed=0)" in run_command(*arguments, "seed=1", succeeds=False).stderr
    resumed = run_command(*arguments, "overwrite=true").stderr
    assert "step 200/" not in resumed
    assert "step 650/650" in resumed
    assert "false partners a hit at 97% recall" in resumed
    assert "already holds a model" in run_command(*arguments, succeeds=False).stderr

    finished = load_model(model)
    losses = pd.concat(map(pd.read_csv, model.glob("logs/paper/*/metrics.csv"))).set_index("step")["val_loss"].dropna()
    assert finished.training["step"] == losses.idxmin() > 200
    best = load_model(model / "checkpoints/best.ckpt")
    assert np.array_equal(best.networks["paper"].layers[1][0], finished.networks["paper"].layers[1][0])
    curves = EventAccumulator(str(model / "logs/paper/version_1")).Reload()
    assert [point.step for point in curves.Scalars("val_false_partners")] == [400, 600, 650]

    run = run_command("reconstruct", f"event={prefix}", "model=model", "preset.paper.retries=1")
    assert f"preset paper, model {model} (32-32 on cpu), detector TrackML" in run.stdout
    assert "lacks" not in run.stderr
    for name in ("ALL_PAIRS_MODEL", "SHORT_BEAM_MODEL"):
        monkeypatch.setattr(f"pairnet.pipelines.builder.{name}", tmp_path / "absent")
    assert (
        pairnet.score_event(small_event.truth, pairnet.Tracker(model=model)(small_event.hits, small_event.cells)) > 0.85
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_before_the_first_checkpoint_leaves_a_model(tmp_path, signal_number):
    arguments = ["train", *TINY, "trainer.max_steps=100000", "model.checkpoint_steps=100000", "out=model"]
    status, log = stop_training(
        arguments, tmp_path, lambda: "will take" in (tmp_path / "log").read_text(), signal_number
    )
    assert status != 0
    assert "Traceback" not in log
    assert load_model(tmp_path / "model").training["step"] >= 5


def test_divergence_is_an_error_and_leaves_no_model(run_command, tmp_path):
    arguments = [
        "train",
        *TINY,
        "model.optimiser.name=SGD",
        "model.optimiser.lr=1e9",
        "trainer.max_steps=20",
        "out=model",
    ]
    assert "diverged" in run_command(*arguments, succeeds=False).stderr
    assert not (tmp_path / "model/model.json").exists()


def test_fine_tuning_starts_from_the_shipped_networks(run_command, small_event, tmp_path):
    run_command(
        "train", "model=narrow", "init=default", "data.path=data", "trainer.max_steps=5", "threads=1", "out=tuned"
    )
    tuned, shipped = (PairInspector(small_event, model).pairs(10) for model in (tmp_path / "tuned", None))
    assert 0 < (tuned["probability"] - shipped["probability"])[tuned["true"]].abs().mean() < 0.1


def test_a_network_built_from_exported_layers_computes_the_same():
    torch.manual_seed(0)
    inputs = torch.randn(100, 5) * 30 + 7
    network, constant_sample = (
        Perceptron(inputs.numpy(), [8, 8], "selu"),
        np.float32([[1, 2, 3, 4, 5], [9, 2, 0, 4, 1]]),
    )
    torch.testing.assert_close(
        Perceptron.from_layers(constant_sample, network.export_layers(), "selu")(inputs), network(inputs)
    )


def test_an_unfinished_run_of_format_1_opens_as_a_model_and_as_init(run_command, tmp_path):
    state = torch.load(FORMAT_1_RUN / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
    for path in (FORMAT_1_RUN, FORMAT_1_RUN / "checkpoints/last.ckpt"):
        network = load_model(path).networks["paper"]
        assert (network.activation, network.frame, network.hidden_widths) == ("selu", "detector", [8])
        np.testing.assert_allclose(network.layers[0][0], state["net.linears.0.weight"] * state["net.scale"])
    assert "(8 on cpu)" in run_command("reconstruct", "event=data/event000000000", f"model={FORMAT_1_RUN}").stdout
    run_command("train", *TINY, f"init={FORMAT_1_RUN}", "trainer.max_steps=2", "out=tuned")
    np.testing.assert_allclose(
        load_model(tmp_path / "tuned").networks["paper"].layers[1][0], network.layers[1][0], atol=0.02
    )


def test_an_unfinished_run_of_format_1_resumes(run_command, tmp_path):
    shutil.copytree(FORMAT_1_RUN, tmp_path / "model")
    arguments = ["data.simulated=2", "model.hidden=[8]", "model.cpu_batch_size=128", "model.checkpoint_steps=200"]
    resumed = run_command("train", *arguments, "threads=1", "trainer.max_steps=400", "out=model").stderr
    assert "step 200/" not in resumed
    assert "step 400/400" in resumed
    assert load_model(tmp_path / "model").networks["paper"].activation == "selu"


def test_two_processes_train_one_model(run_command, tmp_path):
    arguments = ["trainer.max_steps=100", "model.checkpoint_steps=10", "trainer.devices=2", "trainer.accelerator=cpu"]
    run_command("train", *TINY, *arguments, "out=two, with a=b")
    directory = tmp_path / "two, with a=b"
    assert {role: network.hidden_widths for role, network in load_model(directory).networks.items()} == {
        "paper": [32, 32],
        "paper_pruner": [16],
    }
    assert torch.load(directory / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 100
    losses = pd.read_csv(next(directory.glob("logs/paper/*/metrics.csv")))["val_loss"].dropna()
    assert losses.iloc[-1] < 0.6 * losses.iloc[0]


def test_the_cuda_check_runs_to_its_end_on_a_cpu(tmp_path):
    options = ["checked", "--device", "cpu", "--hits", "20", "--events", "data/event000000000"]
    overrides = [*TINY, "model.narrow_hidden=[24]", "trainer.max_steps=100"]
    subprocess.run([sys.executable, ROOT / "scripts/check_cuda.py", *options, *overrides], cwd=tmp_path, check=True)
    report = json.loads((tmp_path / "checked/report.json").read_text())
    assert report["mean_score"] > 0.7
    assert 0 < report["mean_probability_error"] < 0.005
    assert min(report["fraction_of_peak"], report["false_partners"]) > 0
    assert list(load_model(tmp_path / "checked/model").networks) == ["paper", "paper_narrow", "paper_pruner"]


def test_a_sweep_gives_each_job_its_directory(run_command, tmp_path):
    run_command("train", "--multirun", *TINY, "trainer.max_steps=5", "model.optimiser.name=Adam,SGD", "out=sweep")
    records = [json.loads((tmp_path / f"sweep/{i}/model.json").read_text())["training"] for i in range(2)]
    assert [record["model"]["optimiser"]["name"] for record in records] == ["Adam", "SGD"]
