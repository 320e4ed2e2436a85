"""Track following by likelihood: seeds become track candidates, best seed first, and a network gives their quality."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import FeatureTable, concatenate_records
from pairnet.backend.compilation import compiled_function, kernel
from pairnet.backend.fast_math import sigmoid
from pairnet.backend.intrinsics import allocate_on_stack, prefetch_item, store_tuple
from pairnet.backend.lanes import to_float
from pairnet.backend.threads import map_parallel
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TRACK, TrackArray
from pairnet.finding.likelihood_selector import LikelihoodSelector
from pairnet.finding.seed_batches import (
    HIT_USAGE,
    HitUsageArray,
    list_dip_slices,
    record_candidate,
    select_batch,
    select_seeds,
)
from pairnet.finding.track_extension import ExtensionActor, create_extension_actor
from pairnet.fitting.filter_steps import propagate_to_perigees
from pairnet.fitting.layer_loop import set_known_hits
from pairnet.fitting.track_states import FilterPairs, create_filter_pairs, get_track_states, list_hits_in_reverse
from pairnet.fitting.two_way_filter import filter_both_directions
from pairnet.models.compact_mlp import PackedNetwork, fill_logits
from pairnet.models.quality_features import QUALITY_INPUTS, compute_quality_features
from pairnet.seeding.triplets import SEED, SeedArray

BATCH_SIZE = 64  # seeds that are followed together


class ScoringNetworks(NamedTuple):
    cluster: PackedNetwork
    quality: PackedNetwork


class CandidateCuts(NamedTuple):
    skip_quality: float  # a seed is skipped if two of its hits are on candidates above this
    min_quality: float  # of a kept candidate
    backward_layers: int  # with hits, that the backward filter crosses again


class SliceBuffers(NamedTuple):
    seeds: SeedArray  # of one batch, like the next two
    pairs: FilterPairs
    features: FeatureTable
    usage: HitUsageArray
    tracks: TrackArray  # the output
    table: FeatureTable  # their features; empty if they are not needed


@compiled_function
def _follow_batch(actor: ExtensionActor, seeds: SeedArray, backward_layers: int, buffers: SliceBuffers) -> None:
    """Run a pair of filters for each seed, and write its quality features if a helix passes through it."""
    grid, seed_hits = actor.grid, allocate_on_stack(np.int32)
    forward, backward = buffers.pairs.forward[: len(seeds)], buffers.pairs.backward[: len(seeds)]
    for i in range(len(seeds)):
        seed_hits[0], seed_hits[1], seed_hits[2] = seeds[i].inner, seeds[i].middle, seeds[i].outer
        set_known_hits(forward[i], seed_hits[: 2 + (seeds[i].outer != seeds[i].middle)])
        for j in range(3):
            prefetch_item(grid.hits, seed_hits[j])
    filter_both_directions(
        actor, Measurements(grid.hits, grid.geometry), FilterPairs(forward, backward), backward_layers
    )
    propagate_to_perigees(grid.geometry, backward)
    for i in range(len(seeds)):
        if backward[i].state_count:
            features = compute_quality_features(grid, forward[i], backward[i], to_float(seeds[i].logit))
            store_tuple(buffers.features[i], features)


@kernel
def _follow_slice(
    actor: ExtensionActor, seeds: SeedArray, quality_network: PackedNetwork, cuts: CandidateCuts, buffers: SliceBuffers
) -> int:
    """Write the candidates to `buffers`, and return their count. It overwrites `seeds`."""
    track_hits, logits = allocate_on_stack(np.int32), allocate_on_stack(np.float32)
    count = batch_number = 0
    while len(seeds):
        size, seeds = select_batch(seeds, buffers.usage, batch_number, buffers.seeds)
        _follow_batch(actor, buffers.seeds[:size], cuts.backward_layers, buffers)
        fill_logits(quality_network, buffers.features[:size], logits)
        for i in range(size):
            track, number = buffers.tracks[count], batch_number * BATCH_SIZE + i
            track.quality = sigmoid(logits[i])
            track.hit_count = list_hits_in_reverse(get_track_states(buffers.pairs.backward[i]), track_hits)
            record_candidate(buffers.usage, track_hits[: track.hit_count], number, track.quality > cuts.skip_quality)
            if track.hit_count and track.quality > cuts.min_quality:
                for j in range(track.hit_count):
                    track.hits[j] = actor.grid.hits[track_hits[j]].index
                for j in range(buffers.table.shape[1] if len(buffers.table) else 0):
                    buffers.table[count, j] = buffers.features[i, j]
                count += 1
        batch_number += 1
    return count


def follow_seeds(
    grid: SpacePointGrid,
    seeds: SeedArray,
    networks: ScoringNetworks,
    cuts: CandidateCuts,
    threads: int,
    with_features: bool = False,
) -> tuple[TrackArray, FeatureTable]:
    """Track candidates, which may share hits and which index all the event's hits; and optionally their features."""

    def follow_slice(limits: tuple[float, float]) -> tuple[TrackArray, FeatureTable]:
        selected = select_seeds(seeds, *limits)
        buffers = SliceBuffers(
            seeds=np.empty(BATCH_SIZE, SEED),
            pairs=create_filter_pairs(BATCH_SIZE),
            features=np.zeros((BATCH_SIZE, len(QUALITY_INPUTS)), np.float32),
            usage=np.zeros(len(grid.hits), HIT_USAGE),
            tracks=np.zeros(len(selected), TRACK),
            table=np.empty((len(selected) if with_features else 0, len(QUALITY_INPUTS)), np.float32),
        )
        actor = create_extension_actor(grid, LikelihoodSelector(networks.cluster), BATCH_SIZE)
        count = _follow_slice(actor, selected, networks.quality, cuts, buffers)
        return buffers.tracks[:count], buffers.table[:count]

    tracks, tables = zip(*map_parallel(follow_slice, list_dip_slices(seeds), threads), strict=True)
    return concatenate_records(list(tracks)), np.concatenate(tables)
