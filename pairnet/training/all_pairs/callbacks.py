"""Lightning callbacks: validation with checkpoints, and the estimate of the duration."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from pairnet.models.all_pairs_inputs import FRAME_INPUTS
from pairnet.models.model_file import BEST_CHECKPOINT, CHECKPOINT_KEY, LAST_CHECKPOINT, Model, NetworkWeights
from pairnet.training.all_pairs.data_module import AllPairsDataModule
from pairnet.training.all_pairs.validation import evaluate_logits
from pairnet.training.validation_callback import LOGGED_RECALL, Metrics, PeriodicValidation

TIMED_STEPS = 5

log = logging.getLogger("pairnet")


class ValidateAndSave(PeriodicValidation):
    """Writes the checkpoints, and the model's files with the best weights. `model` holds the windows and the record."""

    def __init__(self, data: AllPairsDataModule, model: Model, output_directory: Path) -> None:
        super().__init__(data.settings.checkpoint_steps)
        self.data, self.model, self.output_directory = data, model, output_directory

    def compute_metrics(self) -> Metrics:
        """Also puts the present weights and their thresholds into `model`."""
        data, pairs, by_role = self.data, self.data.validation_pairs, {}
        for role in data.module.roles:
            true, false = (
                data.score_pairs(role, pairs.buffer, part, data.batch_size) for part in (pairs.true, pairs.false)
            )
            result = evaluate_logits(pairs, true, false, data.settings.sampling.near_weight)
            by_role[role] = {"val_loss": result.loss, "val_false_partners": result.false_partners}
            network: Any = data.module.networks[role]
            inputs = FRAME_INPUTS[data.settings.frame]
            self.model.networks[role] = NetworkWeights(
                inputs, network.export_layers(), network.activation, result.thresholds
            )
        self.model.training |= {"step": data.trainer.global_step, "metrics": by_role}
        main_role, *student_roles = data.module.roles
        return by_role[main_role] | {
            f"{role}/{name}": value for role in student_roles for name, value in by_role[role].items()
        }

    def save_state(self, trainer: Trainer, metrics: Metrics, is_best: bool) -> None:
        if is_best:
            trainer.save_checkpoint(self.output_directory / BEST_CHECKPOINT)
            if trainer.is_global_zero:
                self.model.save(self.output_directory)
        trainer.save_checkpoint(self.output_directory / LAST_CHECKPOINT)
        if trainer.is_global_zero:
            by_role = self.model.training["metrics"].items()
            counts = ", ".join(f"{values['val_false_partners']:.0f} ({role})" for role, values in by_role)
            progress = f"step {trainer.global_step}/{trainer.max_steps}: val_loss {metrics['val_loss']:.4g}"
            log.info("%s; false partners a hit at %s recall: %s", progress, f"{LOGGED_RECALL:.0%}", counts)

    def on_save_checkpoint(self, _trainer: Trainer, _module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = self.model.build_description()

    def on_exception(self, trainer: Trainer, _module: LightningModule, exception: BaseException) -> None:
        # Saving waits for every process, and a signal need not reach them all.
        if isinstance(exception, KeyboardInterrupt | SIGTERMException) and trainer.world_size == 1:
            self.run_validation(trainer)


class EstimateDuration(Callback):
    """On a CPU, where the full-size network takes hours."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if len(self.times) < TIMED_STEPS and pl_module.device.type == "cpu" and trainer.is_global_zero:
            self.times.append(time.perf_counter())
            if len(self.times) == TIMED_STEPS:
                minutes = np.diff(self.times).min() * (trainer.max_steps - trainer.global_step) / 60
                log.info("On this CPU, training will take about %.1f minutes, plus reading events.", minutes)
                log.info("For the networks of the accurate and fast presets, use model=compact.")
