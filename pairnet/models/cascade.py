"""Scoring hit pairs with a cascade of 27-feature networks, on the CPU or a GPU.

Hit features and pair indices go to the device, and only the pairs that survive every stage come back.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pairnet.backend.arrays import FeatureTable, FloatArray, IndexArray
from pairnet.backend.threads import map_parallel
from pairnet.models.all_pairs_features import compute_pair_features
from pairnet.models.model_file import NetworkWeights
from pairnet.models.torch_mlp import compute_logits, select_dtype

# By device type. On a CPU, features need long vectors to repay torch's overhead, and activations must fit the cache.
FEATURE_BATCH_SIZES = {"cpu": 2**14, "cuda": 2**21}  # pairs
ACTIVATION_COUNTS = {"cpu": 2**17, "cuda": 2**29}  # in the widest layer: 0.5 MB of float32, or 1 GB of bf16
MIN_BATCH_SIZE = 512  # pairs, to repay loading a large network's weights


class DeviceNetwork:
    """A network's weights on a device. `dtype` is that of its activations, by default the fastest that suits it."""

    def __init__(self, weights: NetworkWeights, device: torch.device, dtype: torch.dtype | None = None) -> None:
        self.weights, self.device, self.dtype = weights, device, dtype or select_dtype(device, weights.is_large)
        self.batch_size = max(ACTIVATION_COUNTS[device.type] // max(weights.hidden_widths), MIN_BATCH_SIZE)
        dtypes = [torch.float32] + [self.dtype] * len(weights.hidden_widths)
        self.layers = [
            (torch.tensor(weight, dtype=dtype, device=device), torch.tensor(bias, dtype=dtype, device=device))
            for (weight, bias), dtype in zip(weights.layers, dtypes, strict=True)
        ]

    def compute_logits(self, hit_features: Tensor, pairs: Tensor, threads: int) -> Tensor:
        """`pairs` has the shape (2, pair_count). The batches, and so the result, do not depend on `threads`."""

        def score_batch(batch: Tensor) -> Tensor:
            torch.set_num_threads(1)  # a batch for each thread scales better than torch's threads within a batch
            features = compute_pair_features(hit_features, batch[0], batch[1], self.weights.frame)
            parts = torch.split(features, self.batch_size)
            return torch.cat([compute_logits(self.layers, self.weights.activation, part, self.dtype) for part in parts])

        torch_threads, batches = torch.get_num_threads(), torch.split(pairs, FEATURE_BATCH_SIZES[self.device.type], 1)
        try:
            return torch.cat(map_parallel(score_batch, batches, threads if self.device.type == "cpu" else 1))
        finally:
            torch.set_num_threads(torch_threads)


class CascadeStage(NamedTuple):
    networks: Sequence[DeviceNetwork]  # an ensemble, whose logits are averaged
    min_logit: float = -math.inf  # of a pair that survives
    pairs_per_hit: int = 0  # that survive for each first hit, where the caller asks for this limit; 0 is no limit


def select_best_per_hit(hit: Tensor, logits: Tensor, count: int) -> Tensor:
    """The rows of each hit's `count` highest logits, sorted by hit."""
    order = logits.argsort(descending=True, stable=True)
    sorted_hit, by_hit = hit[order].sort(stable=True)
    rank = torch.arange(len(hit), device=hit.device) - torch.searchsorted(sorted_hit, sorted_hit)
    return order[by_hit[rank < count]]


class PairScorer:
    """A cascade, and the features of one event's hits on its device."""

    def __init__(self, stages: Sequence[CascadeStage], hit_features: FeatureTable, threads: int) -> None:
        self.stages, self.threads, self.device = stages, threads, stages[0].networks[0].device
        self.hit_features = torch.from_numpy(hit_features).to(self.device)

    def _upload_pairs(self, first: IndexArray, second: IndexArray) -> Tensor:
        return torch.from_numpy(np.stack([first, second], dtype=np.int32)).to(self.device)

    def _run_stage(self, stage: CascadeStage, pairs: Tensor) -> Tensor:
        members = [network.compute_logits(self.hit_features, pairs, self.threads) for network in stage.networks]
        return torch.stack(members).mean(0)

    def compute_last_logits(self, first: IndexArray, second: IndexArray) -> FloatArray:
        """Of every pair, by the last stage alone."""
        return self._run_stage(self.stages[-1], self._upload_pairs(first, second)).numpy(force=True)

    def run_cascade(
        self, first: IndexArray, second: IndexArray, min_logit: float = -math.inf, limit_per_hit: bool = False
    ) -> tuple[IndexArray, FloatArray]:
        """The rows of the pairs that survive every stage and then exceed `min_logit`, and their last logits."""
        pairs = self._upload_pairs(first, second)
        rows = torch.arange(len(first), device=self.device)
        for stage in self.stages:
            logits = self._run_stage(stage, pairs)
            (kept,) = (logits > (min_logit if stage is self.stages[-1] else stage.min_logit)).nonzero(as_tuple=True)
            if limit_per_hit and stage.pairs_per_hit:
                kept = kept[select_best_per_hit(pairs[0, kept], logits[kept], stage.pairs_per_hit)]
            pairs, rows, logits = pairs[:, kept], rows[kept], logits[kept]
        return rows.numpy(force=True), logits.numpy(force=True)
