"""Importance sampling from all pairs of an event, on the device and without waiting for it.

Every step keeps weights that undo its bias, so the weighted loss of a batch estimates that of all pairs.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pairnet.models.all_pairs_features import compute_beam_helix, gather_hits
from pairnet.training.all_pairs.event_buffer import EventBuffer
from pairnet.training.all_pairs.settings import SamplingSettings
from pairnet.training.importance_sampling import sample_systematically

MEAN_PHI_OFFSET = 0.04  # between the hits of a proposal, as a fraction of the event's hits in order of phi
UNIFORM_FRACTION = 0.1  # of the proposals, so that any pair can be drawn
Z0_SIGMAS, Z0_RESOLUTION = 2.2, 10.0  # the compatibility of a pair halves at z0 = 2.2 beam sigmas + 10 mm
MAX_CURVATURE = 0.004  # and at this curvature, 1/mm: 0.15 GeV in 2 T
MIN_COMPATIBILITY = 0.01  # of a pair that is far from the beam spot
HARDNESS_POWER = 0.75  # between the loss of a false pair (1) and the root of its gradient's variance (0.5)


class PairSample(NamedTuple):
    """Each field has the shape (pair_count,)."""

    first: Tensor  # hit indices in an EventBuffer
    second: Tensor
    weight: Tensor  # the number of pairs that each represents, over the number of true pairs of its event


def sample_true_pairs(buffer: EventBuffer, count: int, generator: Generator) -> PairSample:
    pairs, device = buffer.events.true_pairs, generator.device
    event, row = (torch.randint(size, (count,), generator=generator, device=device) for size in pairs.shape[:2])
    first, second = (pairs[event, row] + buffer.first_hit[event, None]).unbind(1)
    return PairSample(first, second, torch.full((count,), 1 / count, device=device))


def propose_false_pairs(buffer: EventBuffer, count: int, generator: Generator) -> tuple[PairSample, Tensor]:
    """Random pairs, mostly near in phi, and the compatibility of each with a helix from the beam spot, from 0 to 1.

    A true pair among them has weight 0.
    """
    events, device = buffer.events, generator.device
    event = torch.randint(len(events.hit_count), (count,), generator=generator, device=device)
    hit_count, first_hit = events.hit_count[event], buffer.first_hit[event]
    choice, quantile, start = torch.rand(3, count, generator=generator, device=device)

    # Offsets of up to half the way around the event reach every unordered pair once.
    max_offset, mean_offset = (hit_count - 1) / 2, MEAN_PHI_OFFSET * hit_count
    offset = torch.where(choice < UNIFORM_FRACTION, quantile * max_offset, -mean_offset * torch.log1p(-quantile))
    density = UNIFORM_FRACTION / max_offset + (1 - UNIFORM_FRACTION) * torch.exp(-offset / mean_offset) / mean_offset
    first = (start * hit_count).long() % hit_count
    first, second = first_hit + first, first_hit + (first + offset.long() + 1) % hit_count

    particle = events.particle[first]
    is_false = ((particle != events.particle[second]) | (particle < 0)) & (offset < max_offset)
    weight = is_false * hit_count / (density * events.true_pair_count[event] * count)
    helix = compute_beam_helix(*gather_hits(buffer.positions, first, second))
    z0_pull = helix.z0 / (Z0_SIGMAS * events.beam_sigma + Z0_RESOLUTION)[event]
    compatibility = MIN_COMPATIBILITY + 1 / (
        (1 + z0_pull.square()) * (1 + (helix.curvature / MAX_CURVATURE).square().square())
    )
    return PairSample(first, second, weight), compatibility


def resample_pairs(pairs: PairSample, priority: Tensor, count: int, generator: Generator) -> tuple[PairSample, Tensor]:
    """Systematic resampling in proportion to weight * priority. Also returns the chosen rows."""
    start = torch.rand((), generator=generator, device=generator.device)
    rows, spacing = sample_systematically(pairs.weight * priority, count, start)
    return PairSample(pairs.first[rows], pairs.second[rows], spacing.float() / priority[rows]), rows


def _normalize_priority(priority: Tensor, pairs: PairSample) -> Tensor:
    return priority / (pairs.weight * priority).sum().clamp(min=1e-20)


def mine_false_pairs(
    buffer: EventBuffer,
    true_count: int,
    settings: SamplingSettings,
    score_pairs: Callable[[PairSample], Tensor],
    generator: Generator,
) -> PairSample:
    """The false pairs of a batch with `true_count` true ones. `score_pairs` returns the mining network's logits."""

    def scale_count(per_true_pair: float) -> int:
        return max(round(per_true_pair * true_count), 1)

    pairs, compatibility = propose_false_pairs(buffer, scale_count(settings.proposals), generator)
    if settings.hard:
        pairs, rows = resample_pairs(pairs, compatibility, scale_count(settings.suspects), generator)
        compatibility = compatibility[rows]
    priority = settings.random * _normalize_priority(torch.ones_like(compatibility), pairs)
    priority += settings.near * _normalize_priority(compatibility, pairs)
    if settings.hard:
        priority += settings.hard * _normalize_priority(score_pairs(pairs).sigmoid() ** HARDNESS_POWER, pairs)
    return resample_pairs(pairs, priority, scale_count(settings.false_per_true), generator)[0]
