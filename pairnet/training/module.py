"""The Lightning module that trains every network."""

import inspect
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pairnet.errors import InputError
from pairnet.models.model_file import LARGE_WEIGHT_COUNT
from pairnet.models.torch_mlp import select_dtype
from pairnet.training.muon import Muon
from pairnet.training.perceptron import Perceptron

WARM_UP_FRACTION = 0.05  # of the steps, in which the learning rate rises
DECAY_FRACTION = 0.8  # and in which it falls linearly to zero
DISTILLATION_WEIGHT = 0.9  # of the main network's probability in a smaller network's target; the truth has the rest
LOG_STEPS = 50  # logging the loss waits for the GPU, which then idles until the next step is queued


class Batch(NamedTuple):
    inputs: Tensor  # (row_count, input_count)
    targets: Tensor  # (row_count,), from 0 to 1
    weights: Tensor  # (row_count,); the loss is the weighted sum


@dataclass
class OptimizerSettings:
    name: str  # Muon, or a class of torch.optim
    lr: float  # of the main network; a narrower one's is larger by the root of the ratio of their widths
    weight_decay: float

    def __post_init__(self) -> None:
        if self.name != "Muon" and not isinstance(getattr(torch.optim, self.name, None), type):
            raise InputError(f"model.optimiser.name: torch.optim has no {self.name}")


class NetworkModule(LightningModule):
    """Weighted binary cross-entropy. `networks` is by role; any after the first are distilled from it."""

    def __init__(self, networks: dict[str, Perceptron], optimizer_settings: OptimizerSettings) -> None:
        super().__init__()
        self.networks, self.roles, self.optimizer_settings = nn.ModuleDict(networks), list(networks), optimizer_settings

    @cached_property
    def dtypes(self) -> dict[str, torch.dtype]:
        """By role. It is first read once the module is on its device."""
        sizes = {role: sum(map(torch.numel, network.parameters())) for role, network in self.networks.items()}
        return {role: select_dtype(self.device, size > LARGE_WEIGHT_COUNT) for role, size in sizes.items()}

    def forward(self, role: str, inputs: Tensor) -> Tensor:
        return self.networks[role](inputs, self.dtypes[role])

    def training_step(self, batch: Batch, _index: int) -> Tensor:
        main_role, *student_roles = self.roles
        compute_loss = partial(binary_cross_entropy_with_logits, weight=batch.weights, reduction="sum")
        logits = self(main_role, batch.inputs)
        loss = compute_loss(logits, batch.targets)
        if (self.global_step + 1) % LOG_STEPS == 0:
            self.log("loss", loss, prog_bar=True, batch_size=len(logits))
        for role in student_roles:
            soft_targets = batch.targets.lerp(logits.detach().sigmoid(), DISTILLATION_WEIGHT)
            loss = loss + compute_loss(self(role, batch.inputs), soft_targets)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.optimizer_settings
        widths = {role: max(map(len, network.parameters())) for role, network in self.networks.items()}
        factors = {role: math.sqrt(max(widths[self.roles[0]] / width, 1)) for role, width in widths.items()}
        groups = [
            {"params": list(self.networks[role].parameters()), "peak_lr": settings.lr * factors[role]}
            for role in widths
        ]
        optimizer_class: Any = Muon if settings.name == "Muon" else getattr(torch.optim, settings.name)
        fused = {"fused": True} if "fused" in inspect.signature(optimizer_class).parameters else {}
        return optimizer_class(groups, lr=settings.lr, weight_decay=settings.weight_decay, **fused)

    def on_train_batch_start(self, _batch: Batch, _index: int) -> None:
        """The learning rate is a function of the step, so a checkpoint needs no scheduler state."""
        step, step_count = self.global_step, self.trainer.max_steps
        factor = min((step + 1) / (WARM_UP_FRACTION * step_count), 1, (1 - step / step_count) / DECAY_FRACTION)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = factor * group["peak_lr"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "net.mean" in checkpoint["state_dict"]:  # format 1: `load_model` has read its network, so keep only the step
            checkpoint |= {"state_dict": self.state_dict(), "optimizer_states": [], "lr_schedulers": []}
