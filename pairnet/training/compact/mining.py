"""Selecting the examples that are worth training on."""

from typing import NamedTuple

import numpy as np
import torch

from pairnet.backend.arrays import FeatureTable, FloatArray, IndexArray
from pairnet.models.pair_cache import compute_probability
from pairnet.training.importance_sampling import sample_systematically

MIN_PRIORITY = 0.02  # keeps some examples that the network already classifies correctly


class Examples(NamedTuple):
    inputs: FeatureTable
    targets: FloatArray  # from 0 to 1
    weights: FloatArray


def concatenate_examples(parts: list[Examples]) -> Examples:
    return Examples(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def mine_examples(
    targets: FloatArray, logits: FloatArray | None, budget: int, rng: np.random.Generator
) -> tuple[IndexArray, FloatArray]:
    """Up to `budget` rows, and weights that undo the selection so that probabilities stay calibrated.

    With a network's logits, its errors have priority: hard negatives and missed positives. Otherwise the rarer class.
    """
    if len(targets) == 0:
        return np.zeros(0, np.int64), np.zeros(0, np.float32)
    predictions = targets.mean() if logits is None else compute_probability(np.nan_to_num(logits))
    priority = np.sqrt(np.abs(targets - predictions)) + MIN_PRIORITY
    draws, spacing = sample_systematically(torch.from_numpy(priority), budget, rng.random())
    rows = np.unique(draws.numpy())
    weights = np.maximum(float(spacing) / priority[rows], 1)  # the inverse of the probability of being drawn at all
    return rows, (weights / weights.mean()).astype(np.float32)


def count_false_per_true(targets: FloatArray, logits: FloatArray, weights: FloatArray, recall: float) -> float:
    """The weight of false examples kept for each true one, at the threshold that keeps `recall` of the true."""
    order = np.argsort(-logits)
    true = np.cumsum((weights * (targets > 0.5))[order], dtype=float)
    false = np.cumsum((weights * (targets <= 0.5))[order], dtype=float)
    index = np.searchsorted(true, recall * true[-1])
    return float(false[index] / true[index]) if true[index] else float("nan")
