"""LabelledEvent events as tensors: only per-hit features and true pair indices go to the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pairnet.errors import InputError
from pairnet.event_data.hit_weights import MIN_SCORED_HITS
from pairnet.event_data.truth import LabelledEvent, list_true_pairs
from pairnet.models.all_pairs_inputs import compute_hit_features


class EventTensors(NamedTuple):
    """Of one event, or of several concatenated. Each event's hits are in order of phi."""

    hit_features: Tensor  # (hit_count, 11)
    particle: Tensor  # (hit_count,), -1 for noise
    layer: Tensor  # (hit_count,)
    is_scored: Tensor  # (hit_count,): its particle has enough hits to count in the score
    true_pairs: Tensor  # (event_count, true_per_event, 2): a sample, as hit indices within the event
    hit_count: Tensor  # (event_count,)
    true_pair_count: Tensor  # (event_count,), before sampling
    beam_sigma: Tensor  # (event_count,), mm


def build_event_tensors(event: LabelledEvent, true_per_event: int, rng: np.random.Generator) -> EventTensors:
    order = np.argsort(event.measurements.hits["phi"])
    pairs, particle = np.argsort(order)[list_true_pairs(event)].T, event.particle[order]
    if not len(pairs):
        raise InputError("a training event has no particle with two hits")
    arrays = (
        compute_hit_features(event.measurements)[order],
        particle.astype(np.int32),
        event.measurements.hits["layer"][order],
        (particle >= 0) & (event.hit_counts[particle] >= MIN_SCORED_HITS),
        pairs[None, np.resize(rng.permutation(len(pairs)), true_per_event)].astype(np.int32),
        np.array([len(order)]),
        np.array([len(pairs)]),
        np.array([event.beam_spot.sigma_z], np.float32),
    )
    return EventTensors(*map(torch.from_numpy, arrays))


@dataclass
class EventBuffer:
    """The events that a batch is drawn from."""

    events: EventTensors
    first_hit: Tensor  # (event_count,): the index of each event's first hit
    positions: Tensor  # (hit_count, 3), contiguous because proposals read nothing else


def build_event_buffer(events: Sequence[EventTensors]) -> EventBuffer:
    joined = EventTensors(*map(torch.cat, zip(*events, strict=True)))
    return EventBuffer(joined, joined.hit_count.cumsum(0) - joined.hit_count, joined.hit_features[:, :3].contiguous())
