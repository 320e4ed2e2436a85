"""Validating at an interval and at the last step, for any network."""

import math
from abc import ABC, abstractmethod
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from pairnet.errors import InputError

LOGGED_RECALL = 0.97  # of true examples, at which the false ones are counted

type Metrics = dict[str, float]  # `val_loss` is that of the main network


class PeriodicValidation(Callback, ABC):
    """Logs the metrics, and stops a run that has diverged."""

    def __init__(self, interval: int) -> None:
        self.interval, self.best_loss, self.validated_step = interval, math.inf, 0

    @abstractmethod
    def compute_metrics(self) -> Metrics: ...

    @abstractmethod
    def save_state(self, trainer: Trainer, metrics: Metrics, is_best: bool) -> None: ...

    def run_validation(self, trainer: Trainer) -> None:
        if trainer.global_step == self.validated_step:
            return
        metrics = trainer.strategy.broadcast(self.compute_metrics())
        if not all(math.isfinite(value) for name, value in metrics.items() if name.endswith("val_loss")):
            raise InputError(f"training diverged before step {trainer.global_step}; lower the learning rate")
        for logger in trainer.loggers:
            logger.log_metrics(metrics, trainer.global_step)
            logger.save()
        is_best = metrics["val_loss"] < self.best_loss
        self.best_loss, self.validated_step = min(metrics["val_loss"], self.best_loss), trainer.global_step
        self.save_state(trainer, metrics, is_best)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step % self.interval == 0:
            self.run_validation(trainer)

    def on_train_end(self, trainer: Trainer, _module: LightningModule) -> None:
        self.run_validation(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"best_loss": self.best_loss, "validated_step": self.validated_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_loss, self.validated_step = state_dict["best_loss"], state_dict["validated_step"]
