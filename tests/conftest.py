import gzip
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import hypothesis
import pytest
import torch
from forked import run_forked

import pairnet
from pairnet.config import load_settings
from pairnet.event_data.truth import label_event
from pairnet.io.writers import write_event
from pairnet.models.compact_mlp import pack_network
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event
from pairnet.training.compact.fitting import RandomBatches
from pairnet.training.module import NetworkModule, OptimizerSettings
from pairnet.training.perceptron import Perceptron
from pairnet.training.trainer import create_trainer

UNFORKED_ARGUMENTS = ("benchmark", "workers=", "scheduler=", "trainer.devices=")  # these measure or start processes

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def get_data_directory(variable, content):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to the directory of {content}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def trackml_directory():
    return get_data_directory("PAIRNET_TRACKML", "real TrackML events")


@pytest.fixture(scope="session")
def colliderml_directory():
    return get_data_directory("PAIRNET_COLLIDERML", "ColliderML's sample")


@pytest.fixture(scope="session")
def odd_directory():
    return get_data_directory("PAIRNET_ODD", "ACTS's export of the OpenDataDetector")


@pytest.fixture
def acts_directory(tmp_path):
    """One ttbar event in the GenericDetector at 2 T, with the CKF's tracks, as ACTS 48.1 wrote them."""
    (directory := tmp_path / "acts").mkdir()
    for path in (Path(__file__).parent / "data/acts").iterdir():
        (directory / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return directory


@pytest.fixture(scope="session")
def odd_detector():
    return pairnet.load_detector("odd", field=3.0)


@pytest.fixture(scope="session")
def simulate_odd(odd_detector):
    def simulate_changed(event_id=0, detector=odd_detector, **changes):
        settings = load_settings(SimulationSettings, "simulation", "colliderml")
        changes = {"pileup": 10, "noise_per_module": 0.0, "dense_jets": 0} | changes
        return simulate_event(detector, replace(settings, **changes), 0, event_id)

    return simulate_changed


@pytest.fixture(scope="session")
def real_events(trackml_directory):
    return {files.id: files.read() for files in pairnet.find_events(trackml_directory / "val")}


@pytest.fixture(scope="session")
def detector():
    return pairnet.load_detector()


@pytest.fixture(scope="session")
def simulate(detector):
    def simulate_changed(phase="kaggle", seed=0, event_id=0, **changes):
        settings = replace(load_settings(SimulationSettings, "simulation", phase), **changes)
        return simulate_event(detector, settings, seed, event_id)

    return simulate_changed


@pytest.fixture(scope="session")
def small_event(simulate):
    return simulate(event_id=7, pileup=10, noise_per_module=0.05)


@pytest.fixture
def prefix(small_event, tmp_path):
    return write_event(small_event, tmp_path / "data")


@pytest.fixture
def run_command(tmp_path):
    def run_pairnet(*overrides, succeeds=True):
        arguments = list(map(str, [Path(sys.executable).with_name("pairnet"), *overrides]))
        if any(argument.startswith(UNFORKED_ARGUMENTS) for argument in arguments):
            process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
        else:
            process = run_forked(arguments, tmp_path)
        assert (process.returncode == 0) == succeeds, process.stdout + process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run_pairnet


@pytest.fixture(scope="session")
def labelled(small_event, detector):
    return label_event(small_event, detector)


@pytest.fixture(scope="session")
def pipeline():
    return pairnet.Tracker("accurate").pipeline


@pytest.fixture
def train_network(tmp_path):
    def train_packed_network(examples, hidden_widths, step_count, batch_size):
        torch.manual_seed(0)
        torch.set_num_threads(1)  # more stall on a busy machine
        network = Perceptron(examples.inputs, hidden_widths)
        options = {"max_steps": step_count, "enable_progress_bar": False, "accelerator": "cpu"}
        module = NetworkModule({"main": network}, OptimizerSettings("AdamW", 0.01, 0.02))
        create_trainer(options, [], tmp_path, "main").fit(module, RandomBatches(examples, batch_size))
        return pack_network(network.export_layers())

    return train_packed_network
