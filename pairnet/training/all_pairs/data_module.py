"""The Lightning data module: an endless stream of events, the latest of which are mined for batches on the device."""

import multiprocessing
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Generator, Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pairnet.backend.threads import count_available_threads
from pairnet.event_data.truth import remove_cells
from pairnet.models.all_pairs_features import compute_pair_features, flip_directions
from pairnet.training.all_pairs.event_buffer import EventBuffer, EventTensors, build_event_buffer, build_event_tensors
from pairnet.training.all_pairs.sampling import PairSample, mine_false_pairs, sample_true_pairs
from pairnet.training.all_pairs.settings import AllPairsSettings, SamplingSettings
from pairnet.training.all_pairs.validation import ValidationPairs, sample_validation_pairs
from pairnet.training.events import TrainingEvents
from pairnet.training.module import Batch, NetworkModule

VALIDATION_TRUE_BATCHES, VALIDATION_FALSE_BATCHES = 4, 16  # so that validation costs a few training steps
RAMP_SPEED = 8  # events arrive this many times faster while the buffer fills


@dataclass(eq=False)
class EventDataset(IterableDataset[EventTensors]):
    events: TrainingEvents
    sampling: SamplingSettings
    seed: list[int]  # differs between processes, and between a run and its resumption

    def __iter__(self) -> Iterator[EventTensors]:
        worker = get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        for index in self.events.draw_indices(rng):
            event = self.events.load_labelled(index)
            event = remove_cells(event) if rng.random() < self.sampling.without_cells else event
            yield build_event_tensors(event, self.sampling.true_per_event, rng)


def create_event_loader(dataset: EventDataset, worker_count: int, pin_memory: bool) -> DataLoader[EventTensors]:
    # A fork after torch or numba has run can hang, so workers come from a server that has only imported them.
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["__main__", __name__])
    return DataLoader(
        dataset,
        batch_size=None,
        num_workers=worker_count,
        multiprocessing_context=context if worker_count else None,
        pin_memory=pin_memory,
    )


@dataclass
class BufferStream:
    """The event buffer of each step. It never ends, so no process of a distributed run waits for another's batch."""

    loader: DataLoader[EventTensors]
    capacity: int  # events
    steps_per_event: float
    device: torch.device

    def __iter__(self) -> Iterator[EventBuffer]:
        latest, steps_due = deque[EventTensors](maxlen=self.capacity), 1.0
        for event in self.loader:
            latest.append(EventTensors(*(tensor.to(self.device, non_blocking=True) for tensor in event)))
            steps_due += self.steps_per_event / (1 if len(latest) == self.capacity else RAMP_SPEED)
            if steps_due >= 1:
                yield from [build_event_buffer(latest)] * int(steps_due)
                steps_due %= 1


class AllPairsDataModule(LightningDataModule):
    """`module` mines the hard negatives: with its largest distilled network, or else with its main one."""

    trainer: Trainer

    def __init__(self, events: TrainingEvents, settings: AllPairsSettings, module: NetworkModule) -> None:
        super().__init__()
        self.events, self.settings, self.module = events, settings, module

    @property
    def device(self) -> torch.device:
        return self.trainer.strategy.root_device

    @property
    def batch_size(self) -> int:
        return self.settings.cpu_batch_size if self.device.type == "cpu" else self.settings.gpu_batch_size

    @property
    def true_count(self) -> int:
        """True pairs in a batch."""
        return max(round(self.batch_size / (1 + self.settings.sampling.false_per_true)), 1)

    @cached_property
    def validation_pairs(self) -> ValidationPairs:
        rng, events = np.random.default_rng(0), []
        for index in self.events.validation:
            tensors = build_event_tensors(self.events.load_labelled(index), self.settings.sampling.true_per_event, rng)
            events.append(EventTensors(*(tensor.to(self.device) for tensor in tensors)))
        counts = (batches * self.batch_size for batches in (VALIDATION_TRUE_BATCHES, VALIDATION_FALSE_BATCHES))
        return sample_validation_pairs(build_event_buffer(events), *counts)

    def _compute_features(self, buffer: EventBuffer, pairs: PairSample) -> Tensor:
        return compute_pair_features(buffer.events.hit_features, pairs.first, pairs.second, self.settings.frame)

    @torch.no_grad()
    def score_pairs(self, role: str, buffer: EventBuffer, pairs: PairSample, batch_size: int | None = None) -> Tensor:
        batches = torch.split(self._compute_features(buffer, pairs), batch_size or len(pairs.first))
        return torch.cat([self.module(role, features) for features in batches])

    def sample_batch(self, buffer: EventBuffer, generator: Generator) -> Batch:
        sampling, mining_role = self.settings.sampling, self.module.roles[:2][-1]
        true = sample_true_pairs(buffer, self.true_count, generator)
        false = mine_false_pairs(
            buffer, self.true_count, sampling, partial(self.score_pairs, mining_role, buffer), generator
        )
        false = false._replace(weight=sampling.near_weight * false.weight)
        pairs = PairSample(*map(torch.cat, zip(true, false, strict=True)))
        features = self._compute_features(buffer, pairs)
        if self.settings.frame == "detector":
            flip_directions(features, generator)
        return Batch(
            features, (torch.arange(len(features), device=self.device) < self.true_count).float(), pairs.weight
        )

    def train_dataloader(self) -> Iterator[Batch]:
        sampling, on_gpu = self.settings.sampling, self.device.type == "cuda"
        worker_count = min(self.settings.gpu_workers, count_available_threads()) if on_gpu else 0
        seed = [self.events.seed, self.trainer.global_rank, self.trainer.global_step]
        generator = Generator(self.device).manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        loader = create_event_loader(EventDataset(self.events, sampling, seed), worker_count, on_gpu)
        steps_per_event = sampling.repeats * sampling.true_per_event / self.true_count
        for buffer in BufferStream(loader, sampling.mixed_events, steps_per_event, self.device):
            yield self.sample_batch(buffer, generator)
