from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

import pairnet
from pairnet.config import load_settings
from pairnet.event_data.truth import label_event
from pairnet.training.all_pairs.data_module import BufferStream, EventDataset, create_event_loader
from pairnet.training.all_pairs.event_buffer import build_event_buffer, build_event_tensors
from pairnet.training.all_pairs.sampling import mine_false_pairs, propose_false_pairs, sample_true_pairs
from pairnet.training.all_pairs.settings import AllPairsSettings
from pairnet.training.all_pairs.validation import evaluate_logits, sample_validation_pairs
from pairnet.training.events import DataSettings, TrainingEvents

SAMPLING = load_settings(AllPairsSettings, "training/model", "paper").sampling


@pytest.fixture(scope="module")
def events(detector, simulate):
    simulated = (simulate(event_id=i, pileup=1 + i, noise_per_module=0.01) for i in range(2))
    return [build_event_tensors(label_event(event, detector), 50_000, np.random.default_rng(0)) for event in simulated]


def list_all_pairs(event):
    """Both hit indices of every pair, and whether it is true."""
    first, second = torch.triu_indices(len(event.particle), len(event.particle), 1)
    return first, second, (event.particle[first] == event.particle[second]) & (event.particle[first] >= 0)


def compute_logits(event, first, second):
    """A stand-in for a network: the closer the directions of two hits from the origin, the higher."""
    directions = torch.nn.functional.normalize(event.hit_features[:, :3])
    return 2 - 40 * (directions[first] - directions[second]).norm(dim=1)


def test_sampled_pairs_stay_within_their_event(events):
    buffer, generator = build_event_buffer(events), torch.Generator()
    true, (false, _) = sample_true_pairs(buffer, 5000, generator), propose_false_pairs(buffer, 50_000, generator)
    particle, boundary = buffer.events.particle, len(events[0].particle)
    for pairs in (true, false):
        assert torch.equal(pairs.first < boundary, pairs.second < boundary)
        assert float((pairs.first < boundary).float().mean()) == pytest.approx(0.5, abs=0.03)
    assert ((particle[true.first] == particle[true.second]) & (true.first != true.second)).all()
    assert not false.weight[(particle[false.first] == particle[false.second]) & (particle[false.first] >= 0)].any()


def test_mining_favours_likely_pairs_and_its_weights_give_the_sums_over_all_pairs(events):
    buffer, expected = build_event_buffer(events), []
    for event in events:
        first, second, is_true = list_all_pairs(event)
        probability = compute_logits(event, first, second)[~is_true].sigmoid()
        expected.append([len(probability) / int(is_true.sum()), float(probability.sum() / is_true.sum())])

    def score_pairs(pairs):
        return compute_logits(buffer.events, pairs.first, pairs.second)

    mean_probabilities = []
    for settings in (SAMPLING, replace(SAMPLING, hard=0, near=1.4)):
        pairs = mine_false_pairs(buffer, 100_000, settings, score_pairs, torch.Generator())
        probability = score_pairs(pairs).sigmoid()
        assert len(probability) == 170_000
        sums = [float(pairs.weight.sum()), float((pairs.weight * probability).sum())]
        assert sums == pytest.approx(np.mean(expected, axis=0), rel=0.08)
        mean_probabilities.append(float(probability.mean()))
    assert mean_probabilities[0] > 3 * mean_probabilities[1]


def test_validation_estimates_the_false_partners_of_scoring_all_pairs(events):
    event = events[1]
    pairs = sample_validation_pairs(build_event_buffer([event]), 100_000, 300_000)
    result = evaluate_logits(
        pairs, *(compute_logits(event, p.first, p.second) for p in (pairs.true, pairs.false)), 0.03
    )
    first, second, is_true = list_all_pairs(event)
    logits, threshold = compute_logits(event, first, second), dict(result.thresholds)[0.97]
    scored_ends = (event.is_scored[first].int() + event.is_scored[second]) * (event.layer[first] != event.layer[second])
    assert float((logits[is_true & (scored_ends > 0)] >= threshold).float().mean()) == pytest.approx(0.97, abs=0.005)
    expected = scored_ends[~is_true & (logits >= threshold)].sum() / event.is_scored.sum()
    assert result.false_partners == pytest.approx(float(expected), rel=0.05)


def test_worker_processes_feed_a_buffer_of_bounded_size(detector, prefix):
    training_events = TrainingEvents(
        DataSettings(str(prefix), None, 1, None, ["kaggle"], True, 0, None), pairnet.find_events(prefix), [detector], 0
    )
    loader = create_event_loader(EventDataset(training_events, replace(SAMPLING, true_per_event=100), [0]), 2, False)
    buffers = list(islice(BufferStream(loader, 3, 2.0, torch.device("cpu")), 12))
    assert [len(buffer.first_hit) for buffer in buffers] == [1] + [3] * 11
    assert len({tuple(buffer.events.true_pairs[-1, 0].tolist()) for buffer in buffers}) == 7


def test_file_fraction_sets_the_draws_from_files_and_spares_the_held_out_event(detector, prefix):
    training_events = TrainingEvents(
        DataSettings(str(prefix), None, 1, 100, ["kaggle"], True, 0, 0.3), pairnet.find_events(prefix), [detector], 0
    )
    training_events.files *= 3
    training_events.training = range(1, len(training_events))
    draws = Counter(islice(training_events.draw_indices(np.random.default_rng(0)), 5000))
    assert draws[0] == 0
    assert draws[1] + draws[2] == pytest.approx(1500, rel=0.1)
