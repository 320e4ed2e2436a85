"""Labelled examples for each role, collected from the tracker as it runs.

False doublets and triplets come from the same search windows as true ones, so every negative is a near one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pairnet.backend.arrays import FeatureTable, FloatArray, IndexArray, MaskArray
from pairnet.evaluation.majority import match_track_records
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT
from pairnet.event_data.grid import SpacePointGrid, build_grid
from pairnet.event_data.hit_weights import MIN_SCORED_HITS
from pairnet.event_data.neighbors import add_module_proximity
from pairnet.event_data.truth import LabelledEvent
from pairnet.finding.ambiguity_resolution import QUALITY_POWER
from pairnet.finding.hit_assignment import AssociationResult
from pairnet.models.cluster_features import CLUSTER_INPUTS, fill_cluster_table
from pairnet.models.compact_mlp import create_zero_layers, pack_network, score_table
from pairnet.models.doublet_features import build_doublet_table
from pairnet.models.layer_connections import DISPLACED, PROMPT
from pairnet.models.roles import ASSOCIATION_ROLE, CLUSTER_ROLE, MATCH_ROLE, SECONDARY_QUALITY_ROLE, SECONDARY_SEED_ROLE
from pairnet.models.secondary_features import SECONDARY_INPUTS, build_secondary_table
from pairnet.models.triplet_features import build_triplet_table
from pairnet.pipelines.iterative import IterativePipeline, limit_density
from pairnet.pipelines.settings import SECONDARY, PassSettings, Preset
from pairnet.pipelines.step_results import MatchResult, PassResult, StepResult, VertexResult
from pairnet.pipelines.timer import StageTimer
from pairnet.seeding.doublets import Doublets
from pairnet.seeding.triplets import SEED_HITS, SeedArray
from pairnet.training.compact.mining import Examples, mine_examples

DOUBLET_HITS, TRIPLET_HITS = 4000, 12000  # of a grid, all of whose doublets or triplets are candidates for mining
UNLIMITED_COUNT = 1024  # doublets or triplets of a hit
MAX_INPUT = 100.0  # only a fit that has diverged gives more
ASSOCIATION_BUDGET_FACTOR = 2  # there are fewer rounds of association than passes
MIN_SHARED_HITS = 2  # of a track that represents its particle
NEIGHBOR_OFFSET = 60  # in the sorted hits, within which the false partner of a cluster is drawn

# Before the tracker can run, the truth removes the particles that earlier passes would have found.
REMAINING_FRACTION_PER_PASS = 0.35
FOUND_BEFORE_DISPLACED = 0.97  # of prompt particles
DISPLACED_FOUND_FACTOR = 1 / 3


def _mark_true_seeds(event: LabelledEvent, grid: SpacePointGrid, seeds: SeedArray) -> MaskArray:
    a, b, c = (event.particle[grid.hits["index"][seeds[name]]] for name in SEED_HITS)
    return (a == b) & (b == c) & (a >= 0)


@dataclass
class ExampleCollector:
    pipeline: IterativePipeline
    stages: Collection[str]  # as in RoundSettings
    trained_roles: Collection[str]  # whose logits can guide the mining
    budget: int  # examples for each role, in each pass
    rng: np.random.Generator
    examples: dict[str, list[Examples]] = field(default_factory=lambda: defaultdict(list))

    def _add_examples(
        self, role: str, targets: FloatArray, logits: FloatArray, build_table: Callable[[IndexArray], FeatureTable]
    ) -> None:
        budget = self.budget * (ASSOCIATION_BUDGET_FACTOR if role == ASSOCIATION_ROLE else 1)
        rows, weights = mine_examples(targets, logits if role in self.trained_roles else None, budget, self.rng)
        table = build_table(rows)
        is_valid = (np.abs(table) < MAX_INPUT).all(axis=1)
        self.examples[role].append(
            Examples(table[is_valid], targets[rows][is_valid].astype(np.float32), weights[is_valid])
        )

    def _add_table(self, role: str, targets: FloatArray, table: FeatureTable) -> None:
        logits = score_table(self.pipeline.networks[role], table) if role in self.trained_roles else targets
        self._add_examples(role, targets, logits, table.__getitem__)

    def _sample_hits(self, grid: SpacePointGrid, count: int) -> IndexArray:
        return np.sort(self.rng.permutation(len(grid.hits))[:count])

    def collect_doublets(self, event: LabelledEvent, grid: SpacePointGrid, settings: PassSettings) -> None:
        unlimited = replace(settings, pair_logit=-math.inf, pairs_per_hit=UNLIMITED_COUNT)
        doublets = self.pipeline.find_doublets(grid, unlimited, self._sample_hits(grid, DOUBLET_HITS)).records
        particle, inner, outer = event.particle[grid.hits["index"]], doublets["inner"], doublets["outer"]
        self._add_examples(
            f"{settings.kind}_pair",
            (particle[inner] == particle[outer]) & (particle[inner] >= 0),
            doublets["logit"],
            lambda rows: build_doublet_table(grid, doublets.take(rows), settings.kind == PROMPT),
        )

    def collect_triplets(
        self, event: LabelledEvent, grid: SpacePointGrid, doublets: Doublets, settings: PassSettings
    ) -> None:
        if settings.two_layers:
            return
        unlimited = replace(settings, seed_logit=-math.inf, seeds_per_hit=UNLIMITED_COUNT, two_layer_logit=math.inf)
        seeds = self.pipeline.find_seeds(grid, doublets, unlimited, self._sample_hits(grid, TRIPLET_HITS))
        self._add_examples(
            f"{settings.kind}_seed",
            _mark_true_seeds(event, grid, seeds),
            seeds["logit"],
            lambda rows: build_triplet_table(grid, seeds.take(rows), settings.kind == PROMPT),
        )

    def collect_secondary_seeds(self, event: LabelledEvent, result: VertexResult) -> None:
        settings, grid, vertices = result
        unlimited = replace(settings, seed_logit=-math.inf)
        untrained = {SECONDARY_SEED_ROLE: pack_network(create_zero_layers(len(SECONDARY_INPUTS)))}
        pipeline = replace(self.pipeline, networks=untrained | self.pipeline.networks)
        seeds = pipeline.find_secondary_seeds(grid, vertices, unlimited)
        self._add_examples(
            SECONDARY_SEED_ROLE,
            _mark_true_seeds(event, grid, seeds),
            seeds["logit"],
            lambda rows: build_secondary_table(grid, vertices, seeds.take(rows)),
        )

    def collect_candidates(self, event: LabelledEvent, result: PassResult) -> None:
        particle, shared_count = match_track_records(result.candidates, event.particle)
        overlap = shared_count / np.maximum(result.candidates["hit_count"], event.hit_counts[particle])
        self._add_table(f"{result.settings.kind}_quality", overlap**QUALITY_POWER, result.features)

    def collect_associations(self, event: LabelledEvent, result: AssociationResult) -> None:
        """An association is true if the track is the best one of the hit's particle."""
        particle, shared_count = match_track_records(result.tracks, event.particle)
        best_counts = np.zeros(len(event.hit_counts), int)
        np.maximum.at(best_counts, particle, shared_count)
        is_best = (shared_count == best_counts[particle]) & (shared_count >= MIN_SHARED_HITS)
        is_best &= 2 * shared_count >= result.tracks["hit_count"]
        records, features = result.associations
        targets = is_best[records["track"]] & (event.particle[records["hit"]] == particle[records["track"]])
        self._add_table(ASSOCIATION_ROLE, targets, features)

    def collect_matches(self, event: LabelledEvent, result: MatchResult) -> None:
        particle, shared_count = match_track_records(result.tracks, event.particle)
        is_matched = 2 * shared_count > np.maximum(result.tracks["hit_count"], event.hit_counts[particle])
        self._add_table(MATCH_ROLE, is_matched, result.features)

    def collect_clusters(self, event: LabelledEvent) -> None:
        """A track's direction with its own cluster, against the same direction with a neighbor's cluster."""
        hits, geometry = event.measurements
        own = np.flatnonzero((event.particle >= 0) & (hits["cell_count"] > 0) & event.momentum[:, :2].any(axis=1))
        own = self.rng.permutation(own)[: self.budget]
        other = (own + self.rng.integers(-NEIGHBOR_OFFSET, NEIGHBOR_OFFSET, len(own))).clip(0, len(hits) - 1)
        is_usable = (hits["layer"][other] == hits["layer"][own]) & (hits["cell_count"][other] > 0)
        own, other = own[is_usable], other[is_usable]
        clusters = hits.take(np.concatenate([own, other]))
        clusters["module"] = np.tile(hits["module"][own], 2)
        table = np.empty((len(clusters), len(CLUSTER_INPUTS)), np.float32)
        fill_cluster_table(geometry, clusters, np.tile(event.momentum[own], (2, 1)), table)
        self._add_table(CLUSTER_ROLE, np.arange(len(clusters)) < len(own), table)

    def _observe_result(self, event: LabelledEvent, result: StepResult) -> None:
        if isinstance(result, MatchResult):
            if MATCH_ROLE in self.stages:
                self.collect_matches(event, result)
            return
        if isinstance(result, AssociationResult):
            if ASSOCIATION_ROLE in self.stages:
                self.collect_associations(event, result)
            return
        if isinstance(result, VertexResult):
            if SECONDARY_SEED_ROLE in self.stages:
                self.collect_secondary_seeds(event, result)
            return
        if result.settings.kind == SECONDARY:
            if SECONDARY_QUALITY_ROLE in self.stages:
                self.collect_candidates(event, result)
            return
        if "pair" in self.stages:
            self.collect_doublets(event, result.grid, result.settings)
        if "seed" in self.stages:
            self.collect_triplets(event, result.grid, result.doublets, result.settings)
        if "quality" in self.stages:
            self.collect_candidates(event, result)

    def _build_thinned_grid(self, event: LabelledEvent, pass_index: int, settings: PassSettings) -> SpacePointGrid:
        """An imitation of the grid that a pass would get from the passes before it."""
        found = FOUND_BEFORE_DISPLACED if settings.kind == DISPLACED else 1 - REMAINING_FRACTION_PER_PASS**pass_index
        probability = np.where(event.is_prompt, found, found * DISPLACED_FOUND_FACTOR) * (
            event.hit_counts >= MIN_SCORED_HITS
        )
        is_removed = self.rng.random(len(probability)) < probability
        beam_spot = event.beam_spot if pass_index else WIDE_BEAM_SPOT
        is_kept = ~is_removed[event.particle] | (event.particle < 0)
        return limit_density(settings, build_grid(event.measurements, beam_spot, is_kept))

    def collect_event(self, event: LabelledEvent, preset: Preset) -> None:
        observer, passes = partial(self._observe_result, event), preset.passes
        pipeline = replace(
            self.pipeline,
            passes=passes,
            loopers=preset.loopers,
            observer=observer,
            keep_all_candidates=any(stage.endswith("quality") for stage in self.stages),
        )
        if CLUSTER_ROLE in self.stages:
            self.collect_clusters(event)
        if f"{PROMPT}_quality" in self.trained_roles:
            pipeline.find_tracks(event.measurements, StageTimer())
            return
        passes = [settings for settings in passes if settings.kind != SECONDARY]  # it needs found tracks
        first_displaced = next((settings for settings in passes if settings.kind == DISPLACED), None)
        for pass_index, settings in enumerate(passes):
            if settings is first_displaced:
                event = event._replace(measurements=add_module_proximity(event.measurements))
            grid = self._build_thinned_grid(event, pass_index, settings)
            if "quality" in self.stages:
                pipeline.find_candidates(grid, settings, StageTimer())
                continue
            if "pair" in self.stages:
                self.collect_doublets(event, grid, settings)
            if "seed" in self.stages:
                self.collect_triplets(event, grid, pipeline.find_doublets(grid, settings), settings)
