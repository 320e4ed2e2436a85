import pytest
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.trainer.states import TrainerFn

import pairnet
from pairnet.training.events import DataSettings, TrainingEvents
from pairnet.training.trainer import create_trainer


@pytest.mark.parametrize(("task_count", "devices"), [(4, 1), (1, 2)])
def test_the_process_count_need_not_be_slurms(monkeypatch, tmp_path, task_count, devices):
    for name, value in {"NTASKS": task_count, "JOB_NAME": "train", "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    trainer = create_trainer({"accelerator": "cpu", "devices": devices}, [], tmp_path, "main")
    assert isinstance(trainer._accelerator_connector.cluster_environment, LightningEnvironment)
    assert trainer.world_size == devices


def test_a_failed_save_keeps_the_previous_checkpoint(tmp_path):
    path, checkpoint_io = tmp_path / "last.ckpt", create_trainer({}, [], tmp_path, "main").strategy.checkpoint_io
    checkpoint_io.save_checkpoint({"step": 1}, path)
    with pytest.raises(TypeError, match="pickle"):
        checkpoint_io.save_checkpoint({"step": (i for i in range(2))}, path)
    assert torch.load(path) == {"step": 1}


def test_an_unknown_trainer_option_is_an_input_error(tmp_path):
    with pytest.raises(pairnet.InputError, match="epochs"):
        create_trainer({"epochs": 1}, [], tmp_path, "main")


def test_the_checksum_follows_the_content_of_the_events(prefix, small_event, detector):
    settings = DataSettings(str(prefix), None, 1, None, ["kaggle"], True, 0, None)
    checksum = TrainingEvents(settings, pairnet.find_events(prefix), [detector], 0).compute_checksum()
    assert TrainingEvents(settings, pairnet.find_events(prefix), [detector], 0).compute_checksum() == checksum
    small_event.truth.assign(particle_id=1).to_csv(f"{prefix}-truth.csv", index=False)
    assert TrainingEvents(settings, pairnet.find_events(prefix), [detector], 0).compute_checksum() != checksum


def test_another_jobs_slurm_checkpoint_is_not_loaded(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").touch()
    trainer = create_trainer({"accelerator": "cpu"}, [], tmp_path / "out", "main")
    assert isinstance(trainer._accelerator_connector.cluster_environment, SLURMEnvironment)
    assert trainer._checkpoint_connector._parse_ckpt_path(TrainerFn.FITTING, None, True, True) is None
