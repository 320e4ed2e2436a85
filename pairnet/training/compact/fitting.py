"""Training one compact network on examples that are held in memory."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch.nn.functional import binary_cross_entropy_with_logits

from pairnet.training.compact.mining import Examples, count_false_per_true
from pairnet.training.module import Batch
from pairnet.training.perceptron import Perceptron
from pairnet.training.validation_callback import LOGGED_RECALL, Metrics, PeriodicValidation

VALIDATION_COUNT = 10  # in the training of one network


@dataclass
class RandomBatches:
    examples: Examples
    batch_size: int

    def __iter__(self) -> Iterator[Batch]:
        columns = [torch.from_numpy(column) for column in self.examples]
        while True:
            rows = torch.randint(len(columns[0]), (self.batch_size,))
            inputs, targets, weights = (column.index_select(0, rows) for column in columns)
            yield Batch(inputs, targets, weights / self.batch_size)


class KeepBestWeights(PeriodicValidation):
    """Ends training with the weights of the lowest validation loss."""

    def __init__(self, network: Perceptron, examples: Examples, step_count: int) -> None:
        super().__init__(max(step_count // VALIDATION_COUNT, 1))
        self.network, self.examples = network, examples
        self.best_metrics: Metrics = {}

    @torch.no_grad()
    def compute_metrics(self) -> Metrics:
        inputs, targets, weights = map(torch.from_numpy, self.examples)
        logits = self.network(inputs.to(self.network.mean.device)).cpu()
        return {
            "val_loss": float(binary_cross_entropy_with_logits(logits, targets, weights)),
            "val_false_per_true": count_false_per_true(targets.numpy(), logits.numpy(), weights.numpy(), LOGGED_RECALL),
        }

    def save_state(self, trainer: Trainer, metrics: Metrics, is_best: bool) -> None:
        if is_best:
            self.best_metrics, self.best_weights = metrics, copy.deepcopy(self.network.state_dict())

    def on_fit_end(self, *_: Any) -> None:
        self.network.load_state_dict(self.best_weights)
