import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from pairnet.config import ALL_PAIRS_MODEL
from pairnet.event_data.grid import build_grid
from pairnet.event_data.truth import list_true_pairs
from pairnet.models.all_pairs_features import compute_pair_features
from pairnet.models.all_pairs_inputs import compute_hit_features
from pairnet.models.cascade import FEATURE_BATCH_SIZES, CascadeStage, DeviceNetwork, PairScorer
from pairnet.models.model_file import load_model
from pairnet.models.pair_cache import UNSCORED, PairCache, get_probability
from pairnet.seeding.cascade_doublets import iterate_candidates
from pairnet.seeding.doublets import DoubletSearch, find_doublets
from pairnet.seeding.selection import SelectionCuts
from pairnet.seeding.windows import WindowCuts

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def networks():
    return load_model(ALL_PAIRS_MODEL).networks


def compute_reference_logits(network, hit_features, pairs):
    x = compute_pair_features(torch.from_numpy(hit_features), *torch.tensor(pairs), network.frame).double().numpy()
    for weight, bias in network.layers[:-1]:
        x = np.maximum(x @ weight.T + bias, 0)
    return x @ network.layers[-1][0][0] + network.layers[-1][1]


def test_the_cascade_keeps_what_scoring_every_pair_would(labelled, networks, monkeypatch):
    monkeypatch.setitem(FEATURE_BATCH_SIZES, "cpu", 1500)
    hit_features, pairs = compute_hit_features(labelled.measurements), list_true_pairs(labelled)
    pruner, main = (DeviceNetwork(networks[role], CPU) for role in ("paper_pruner", "paper"))
    stages = [CascadeStage([pruner], 0.5, 3), CascadeStage([main, pruner])]
    table = pd.DataFrame({role: compute_reference_logits(networks[role], hit_features, pairs) for role in networks})
    table = table.assign(first=pairs[0], mean=(table["paper"] + table["paper_pruner"]) / 2)
    passed = table[table["paper_pruner"] > 0.5]
    best = passed.sort_values("paper_pruner").groupby("first").tail(3)
    for limit_per_hit, kept in ((False, passed), (True, best)):
        expected = kept["mean"][kept["mean"] > 2]
        rows, logits = PairScorer(stages, hit_features, 2).run_cascade(*pairs, 2.0, limit_per_hit)
        assert 1000 < len(expected) < len(kept)
        assert len(set(rows) ^ set(expected.index)) <= 4  # float32 rounding at a threshold
        np.testing.assert_allclose(logits, table["mean"][rows], atol=0.01)


def test_bf16_barely_moves_the_probabilities(labelled, networks):
    hit_features, pairs = compute_hit_features(labelled.measurements), list_true_pairs(labelled)[:, ::10]
    scorer = PairScorer([CascadeStage([DeviceNetwork(networks["paper"], CPU, torch.bfloat16)])], hit_features, 1)
    expected = expit(compute_reference_logits(networks["paper"], hit_features, pairs))
    errors = np.abs(expit(scorer.compute_last_logits(*pairs)) - expected)
    assert 1e-5 < errors.mean() < 0.005
    assert errors.max() < 0.1


def test_scoring_restores_torchs_thread_count(labelled, networks):
    torch.set_num_threads(2)
    scorer = PairScorer(
        [CascadeStage([DeviceNetwork(networks["paper"], CPU)])], compute_hit_features(labelled.measurements), 2
    )
    scorer.run_cascade(*list_true_pairs(labelled))
    assert torch.get_num_threads() == 2


@given(st.lists(st.integers(0, 1500), min_size=1, max_size=4), st.integers(0, 100))
def test_the_cache_scores_each_pair_once_and_agrees_with_a_dict(batch_sizes, seed):
    rng, scored = np.random.default_rng(seed), []

    def score_pairs(first, second):
        scored.extend(map(frozenset, zip(first, second, strict=True)))
        rows = np.flatnonzero((first + second) % 3)
        return rows, np.sin(first + second)[rows]

    cache = PairCache(score_pairs)
    for size in batch_sizes:
        first = rng.integers(80, size=size)
        second = (first + rng.integers(1, 80, size)) % 80
        expected = np.where((first + second) % 3, expit(np.sin(first + second)), 0)
        np.testing.assert_allclose(cache.score_pairs(first, second), expected, atol=1e-6)
    assert len(scored) == len(set(scored)) == cache.count
    assert {frozenset(entry[:2]) for entry in cache.get_entries().tolist()} == {
        pair for pair in scored if sum(pair) % 3
    }
    assert get_probability(cache.table, 3, 80) == UNSCORED


@pytest.mark.parametrize("kind", ["prompt", "displaced"])
def test_bounded_blocks_list_every_candidate_once(labelled, pipeline, kind, monkeypatch):
    monkeypatch.setattr("pairnet.seeding.cascade_doublets.CANDIDATES_PER_TASK", 200)
    grid, cuts = build_grid(labelled.measurements, labelled.beam_spot), WindowCuts(kind == "prompt", 1.0)
    search = DoubletSearch(
        pipeline.connections[kind], pipeline.networks[f"{kind}_pair"], cuts, SelectionCuts(-math.inf, 2000)
    )
    expected, blocks = (
        find_doublets(grid, search, 1).records,
        list(iterate_candidates(grid, search.connections, cuts, 2)),
    )
    assert len(blocks) > 5
    assert sorted(np.concatenate(blocks)[["inner", "outer"]].tolist()) == sorted(expected[["inner", "outer"]].tolist())
    assert sum(len(set(block["inner"])) for block in blocks) == len(set(expected["inner"]))
