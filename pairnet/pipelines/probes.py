"""Scoring chosen pairs and growing single tracks with a pipeline's networks, for `PairInspector`."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray, IndexArray
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT
from pairnet.event_data.grid import build_grid
from pairnet.event_data.hits import Measurements
from pairnet.event_data.neighbors import add_module_proximity
from pairnet.event_data.tracks import TrackArray, convert_triplets_to_tracks
from pairnet.models.layer_connections import KINDS
from pairnet.models.pair_cache import compute_probability, encode_pairs
from pairnet.pipelines.iterative import WIDEST_PASS, IterativePipeline, limit_density
from pairnet.pipelines.timer import StageTimer

if TYPE_CHECKING:
    from pairnet.pipelines.all_pairs import AllPairsPipeline

PARTNER_COUNT = 60  # of a hit, among which its triplets are searched for
MAX_SEED_ANGLE = 0.5  # radians, seen from the origin, between a hit and the others of its compact seeds
COMPACT_SEEDS_PER_HIT = 32


def _select_track(tracks: TrackArray, hit: int) -> list[int]:
    """The hits of the best track that contains `hit`."""
    for track in tracks[np.argsort(-tracks["quality"], kind="stable")]:
        if hit in (hits := track["hits"][: track["hit_count"]].tolist()):
            return hits
    return []


class AllPairsProbe:
    def __init__(self, pipeline: "AllPairsPipeline", measurements: Measurements) -> None:
        self.finder, self.hit_count = pipeline.create_finder(measurements, StageTimer()), len(measurements.hits)

    def score_pairs(self, first: IndexArray, second: IndexArray) -> FloatArray:
        """By the last network alone, so that pairs which the pruner would reject have a probability too."""
        return compute_probability(self.finder.scorer.compute_last_logits(first, second).astype(float))

    def grow_track(self, hit: int) -> list[int]:
        finder = self.finder
        rows, logits = finder.scorer.run_cascade(np.full(self.hit_count, hit), np.arange(self.hit_count))
        is_partner = np.zeros(self.hit_count, bool)
        is_partner[[hit, *rows[np.argsort(-logits)[:PARTNER_COUNT]]]] = True
        partners, grid, tracks = finder.build_grid(is_partner), finder.build_grid(), []
        for stage in {stage.kind: stage for stage in finder.settings.stages}.values():  # the loosest of each kind
            triplets = partners.hits["index"][finder.find_triplets(partners, stage)[0]]
            seeds = convert_triplets_to_tracks(triplets[(triplets == hit).any(axis=1)])
            tracks.append(finder.follow_seeds(grid, seeds, np.ones(self.hit_count, bool), stage.recall))
        return _select_track(np.concatenate(tracks), hit)


class CompactProbe:
    def __init__(self, pipeline: IterativePipeline, measurements: Measurements) -> None:
        self.pipeline, self.measurements = pipeline, measurements

    @cached_property
    def _probabilities(self) -> "pd.Series[float]":
        pairs = self.pipeline.find_tracks_and_pairs(self.measurements, StageTimer())[1]
        return pd.Series(pairs["probability"], encode_pairs(pairs["low"], pairs["high"]))

    def score_pairs(self, first: IndexArray, second: IndexArray) -> FloatArray:
        """The compact networks score only the pairs inside their windows; any other has probability 0."""
        return self._probabilities.reindex(encode_pairs(first, second), fill_value=0).to_numpy(float)

    def grow_track(self, hit: int) -> list[int]:
        pipeline, measurements = self.pipeline, add_module_proximity(self.measurements)
        positions = np.column_stack([measurements.hits[axis] for axis in "xyz"])
        directions = positions / np.linalg.norm(positions, axis=1, keepdims=True)
        nearby_hits = np.flatnonzero(directions @ directions[hit] > math.cos(MAX_SEED_ANGLE))
        for kind in KINDS:
            settings = replace(WIDEST_PASS, kind=kind, seeds_per_hit=COMPACT_SEEDS_PER_HIT)
            grid = limit_density(settings, build_grid(measurements, WIDE_BEAM_SPOT))
            seeds = pipeline.find_seeds(grid, pipeline.find_doublets(grid, settings, nearby_hits), settings)
            seeds = seeds[(seeds["inner"] == hit) | (seeds["middle"] == hit) | (seeds["outer"] == hit)]
            if track := _select_track(pipeline.follow_seeds(grid, seeds, settings)[0], hit):
                return track
        return []
