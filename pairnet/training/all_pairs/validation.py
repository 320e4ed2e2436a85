"""The loss, the false partners and the thresholds of a network, on a fixed sample of the held-out events."""

from typing import NamedTuple

from torch import Generator, Tensor
from torch.nn.functional import softplus

from pairnet.training.all_pairs.event_buffer import EventBuffer
from pairnet.training.all_pairs.sampling import PairSample, propose_false_pairs, resample_pairs, sample_true_pairs
from pairnet.training.validation_callback import LOGGED_RECALL

THRESHOLD_RECALLS = (0.5, 0.7, 0.8, 0.9, 0.95, LOGGED_RECALL, 0.98, 0.99, 0.995, 0.999)
PROPOSALS_PER_PAIR = 4


class ValidationPairs(NamedTuple):
    buffer: EventBuffer
    true: PairSample
    false: PairSample


class ValidationResult(NamedTuple):
    loss: float
    false_partners: float  # of a scored hit, on other layers, at LOGGED_RECALL
    thresholds: list[list[float]]  # each of THRESHOLD_RECALLS, and the logit at it


def sample_validation_pairs(buffer: EventBuffer, true_count: int, false_count: int) -> ValidationPairs:
    generator = Generator(buffer.positions.device).manual_seed(0)
    proposals, compatibility = propose_false_pairs(buffer, PROPOSALS_PER_PAIR * false_count, generator)
    false, _ = resample_pairs(proposals, compatibility, false_count, generator)
    return ValidationPairs(buffer, sample_true_pairs(buffer, true_count, generator), false)


def _count_scored_ends(buffer: EventBuffer, pairs: PairSample) -> Tensor:
    """The number of scored hits that each pair gives a partner on another layer: 0, 1 or 2."""
    events = buffer.events
    scored_ends = events.is_scored[pairs.first].float() + events.is_scored[pairs.second]
    return scored_ends * (events.layer[pairs.first] != events.layer[pairs.second])


def evaluate_logits(pairs: ValidationPairs, true: Tensor, false: Tensor, false_weight: float) -> ValidationResult:
    """`true` and `false` are a network's logits for `pairs`. `false_weight` is that of each false pair in the loss."""
    loss = softplus(-true).mean() + false_weight * (pairs.false.weight * softplus(false)).sum()
    is_counted = _count_scored_ends(pairs.buffer, pairs.true) > 0
    thresholds = (true[is_counted] if is_counted.any() else true).quantile(1 - true.new_tensor(THRESHOLD_RECALLS))
    is_kept = false >= thresholds[THRESHOLD_RECALLS.index(LOGGED_RECALL)]
    partners_per_true_pair = (pairs.false.weight * _count_scored_ends(pairs.buffer, pairs.false) * is_kept).sum()
    events = pairs.buffer.events
    false_partners = partners_per_true_pair * events.true_pair_count.sum() / events.is_scored.sum().clamp(min=1)
    table = [[recall, round(logit, 3)] for recall, logit in zip(THRESHOLD_RECALLS, thresholds.tolist(), strict=True)]
    return ValidationResult(float(loss), float(false_partners), table)
