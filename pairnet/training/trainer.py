"""Lightning's Trainer, with pairnet's logs, checkpoint files and cluster environment."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from pytorch_lightning.plugins import TorchCheckpointIO

from pairnet.errors import InputError
from pairnet.io.writers import open_atomic
from pairnet.training.module import LOG_STEPS


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own moves the file from the temporary directory, which is a copy across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(Path(path)) as file:
            torch.save(checkpoint, file)


def is_distributed(options: dict[str, Any]) -> bool:
    return bool(options.get("devices", 1) != 1 or options.get("num_nodes", 1) != 1)


def _select_environment(options: dict[str, Any]) -> list[LightningEnvironment]:
    """Lightning takes Slurm's tasks for the run's processes, even if only one of the two is a single process."""
    has_many_tasks = int(os.environ.get("SLURM_NTASKS", "1")) > 1
    is_mismatched = SLURMEnvironment.detect() and has_many_tasks != is_distributed(options)
    return [LightningEnvironment()] if is_mismatched and not TorchElasticEnvironment.detect() else []


def create_trainer(
    options: dict[str, Any], callbacks: list[Callback], output_directory: Path, role: str, version: int | None = None
) -> Trainer:
    """It logs to `metrics.csv` and TensorBoard in logs/ROLE/version_N. Without `version`, N is the first unused one."""
    csv_logger = CSVLogger(output_directory / "logs", role, version)
    defaults: dict[str, Any] = {
        "default_root_dir": output_directory,  # where Lightning looks for the checkpoint of a requeued Slurm job
        "logger": [
            csv_logger,
            TensorBoardLogger(csv_logger.save_dir, role, csv_logger.version, default_hp_metric=False),
        ],
        "log_every_n_steps": LOG_STEPS,
        "use_distributed_sampler": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
    }
    plugins = [AtomicCheckpointIO(), *_select_environment(options), *options.get("plugins", [])]
    options = defaults | options | {"callbacks": callbacks + options.get("callbacks", []), "plugins": plugins}
    try:
        return Trainer(**options)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"trainer: {error}") from error
