"""`preset=accurate` and `preset=fast`: passes of the compact networks, the easiest tracks first."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pairnet.backend.arrays import MaskArray, concatenate_records
from pairnet.event_data.beam_spot import BeamSpot
from pairnet.event_data.grid import SpacePointGrid, build_grid
from pairnet.event_data.hits import Measurements, has_clusters
from pairnet.event_data.tracks import TRACK, TrackArray, get_track_indices
from pairnet.finding.ambiguity_resolution import resolve_ambiguities
from pairnet.finding.hit_assignment import AssociationResult, assign_hits, find_associations
from pairnet.finding.likelihood_selector import LikelihoodSelector
from pairnet.finding.track_legs import APEX_SEARCH, PERIGEE_SEARCH, add_legs, find_loopers
from pairnet.fitting.beam_spot_fit import SUFFICIENT_BEAM_TRACKS, fit_beam_spot
from pairnet.fitting.direction import orient_tracks
from pairnet.fitting.vertices import find_vertices
from pairnet.models.compact_mlp import PackedNetwork, score_table
from pairnet.models.layer_connections import DISPLACED, PROMPT
from pairnet.models.match_features import build_match_table
from pairnet.models.pair_cache import SCORED_PAIR, ScoredPairArray, compute_probability, encode_pairs
from pairnet.models.roles import ASSOCIATION_ROLE, CLUSTER_ROLE, MATCH_ROLE
from pairnet.pipelines.candidates import CandidateFinder
from pairnet.pipelines.settings import SECONDARY, PassSettings
from pairnet.pipelines.step_results import MatchResult, PassResult, StepResult
from pairnet.pipelines.timer import StageTimer
from pairnet.seeding.doublets import Doublets

# A prompt search on every layer connection, down to a logit that keeps nearly every true pair in the windows.
WIDEST_PASS = PassSettings(PROMPT, quality=0.0, pair_logit=-12, seed_logit=-6.5, pairs_per_hit=64)
MAX_TRAINED_HITS = 130_000  # a fuller event's densities are lowered to those of this many hits
MIN_HITS_PER_STALE_TRACK = 2000  # the next pass reuses a grid that has this many hits for each track found on it


def limit_density(settings: PassSettings, grid: SpacePointGrid, event_hit_count: int = 0) -> SpacePointGrid:
    """`grid`, modified in place so that its densities are in the networks' range."""
    # A prompt pass's background grows with the pile-up, but a displaced one's is mostly noise.
    hit_count = max(len(grid.hits), event_hit_count if settings.kind == PROMPT else 0)
    if hit_count > MAX_TRAINED_HITS:  # the networks would take all of the event for a jet's core
        grid.hits["log_density"] -= math.log(hit_count / MAX_TRAINED_HITS)
    return grid


def _limit_two_layer_seeds(settings: PassSettings, event_hit_count: int) -> PassSettings:
    """In a full event, a prompt hit's overlap hit is more often another particle's, in proportion to the pile-up."""
    if settings.kind != PROMPT or event_hit_count <= MAX_TRAINED_HITS:
        return settings
    return replace(settings, two_layer_logit=settings.two_layer_logit + math.log(event_hit_count / MAX_TRAINED_HITS))


def _convert_doublets(grid: SpacePointGrid, doublets: Doublets) -> ScoredPairArray:
    inner, outer = (grid.hits["index"][doublets.records[end]] for end in ("inner", "outer"))
    pairs = np.empty(len(inner), SCORED_PAIR)
    pairs["low"], pairs["high"] = np.minimum(inner, outer), np.maximum(inner, outer)
    pairs["probability"] = compute_probability(doublets.records["logit"])
    return pairs


@dataclass
class IterativePipeline(CandidateFinder):
    passes: list[PassSettings] = field(default_factory=list)
    min_quality: float = 0.0  # of a finished track
    loopers: bool = False  # follow tracks through their apex and their perigee
    networks_without_cells: dict[str, PackedNetwork] | None = None  # that replace `networks` in such an event

    def select_networks(self, measurements: Measurements) -> Self:
        """This pipeline, or a copy with the networks for an event without cells."""
        if self.networks_without_cells is None or has_clusters(measurements.hits):
            return self
        return replace(self, networks=self.networks_without_cells, networks_without_cells=None)

    def reassign_hits(
        self, grid: SpacePointGrid, tracks: TrackArray, earlier: AssociationResult | None = None
    ) -> tuple[TrackArray, AssociationResult]:
        """One round of hit association. `grid` holds all the event's hits, and `earlier` is the last round on it."""
        associations = find_associations(grid, tracks, self.networks[CLUSTER_ROLE], self.threads, earlier)
        result = AssociationResult(tracks, associations)
        if self.observer:
            self.observer(result)
        if ASSOCIATION_ROLE in self.networks:  # once training has fitted it
            tracks = assign_hits(grid.hits, tracks, associations, self.networks[ASSOCIATION_ROLE], self.threads)
        return tracks, result

    def _mark_displaced_passes(self) -> MaskArray:
        return np.array([settings.kind != PROMPT for settings in self.passes])

    def rate_tracks(self, measurements: Measurements, tracks: TrackArray) -> TrackArray:
        """Those above `min_quality`, with the probability of a match as their `quality`."""
        features = build_match_table(measurements, tracks, self._mark_displaced_passes(), self.threads)
        if self.observer:
            self.observer(MatchResult(tracks, features))
        if MATCH_ROLE in self.networks:  # models before format 3 lack it
            tracks["quality"] = compute_probability(score_table(self.networks[MATCH_ROLE], features, self.threads))
        return tracks.take(np.flatnonzero(tracks["quality"] >= self.min_quality))

    def follow_legs(self, measurements: Measurements, beam_spot: BeamSpot, tracks: TrackArray) -> TrackArray:
        """A leg may take hits from the displaced passes' tracks, since those are often that leg itself."""
        is_displaced, hits = self._mark_displaced_passes(), measurements.hits
        prompt_tracks = tracks.take(np.flatnonzero(~is_displaced[tracks["pass_index"]]))
        grid = build_grid(measurements, beam_spot, get_track_indices(prompt_tracks, len(hits)) < 0, self.threads)
        follow = partial(add_legs, measurements, grid, LikelihoodSelector(self.networks[CLUSTER_ROLE]))
        tracks = orient_tracks(hits, follow(PERIGEE_SEARCH, tracks, is_displaced[tracks["pass_index"]], self.threads))
        return follow(APEX_SEARCH, tracks, find_loopers(measurements, tracks), self.threads)

    def _run_passes(self, full_grid: SpacePointGrid, timer: StageTimer) -> tuple[TrackArray, BeamSpot]:
        """`full_grid` holds all the event's hits."""
        measurements, beam_spot = Measurements(full_grid.hits, full_grid.geometry), full_grid.beam_spot
        hit_count, found = len(full_grid.hits), [np.zeros(0, TRACK)]  # the tracks are joined only when all are needed
        is_unassigned = np.ones(hit_count, bool)
        first_displaced = next((settings for settings in self.passes if settings.kind != PROMPT), None)
        grid: SpacePointGrid | None = limit_density(self.passes[0], full_grid)  # None if it is outdated
        last_round: AssociationResult | None = None
        for pass_index, settings in enumerate(self.passes):
            with timer.measure_stage("pool"):
                if settings is first_displaced:  # the passes before it do without, which saves time
                    self.mark_proximity(full_grid, self.passes[pass_index:], is_unassigned)
                    grid = last_round = None
                if grid is None or grid.beam_spot != beam_spot:
                    grid = build_grid(measurements, beam_spot, is_unassigned, self.threads)
                    grid = limit_density(settings, grid, hit_count)
            if settings.kind == SECONDARY:
                with timer.measure_stage("seeds"):
                    parents = orient_tracks(measurements.hits, concatenate_records(found), self.threads)
                    vertices = find_vertices(measurements, parents, self.threads)
                candidates = self.find_secondary_candidates(grid, vertices, settings, timer)
            else:
                candidates = self.find_candidates(grid, _limit_two_layer_seeds(settings, hit_count), timer)
            with timer.measure_stage("merge"):
                needs_beam_spot = settings.kind == PROMPT and sum(map(len, found)) < SUFFICIENT_BEAM_TRACKS
                accepted = resolve_ambiguities(candidates, settings.quality, is_unassigned)
                accepted["pass_index"] = pass_index
                # In the grid's order, consecutive tracks find their neighborhood in the processor's cache.
                found.append(accepted.take(accepted["hits"][:, 1].argsort()))
                if needs_beam_spot:
                    beam_spot = fit_beam_spot(measurements.hits, concatenate_records(found), self.initial_beam_spot)
            if settings.extend or len(accepted) * MIN_HITS_PER_STALE_TRACK > len(grid.hits):
                grid = None
            if settings.extend:
                with timer.measure_stage("extend"):
                    if full_grid.beam_spot != beam_spot:
                        full_grid, last_round = full_grid._replace(beam_spot=beam_spot), None
                    tracks = concatenate_records(found)
                    for _ in range(settings.extend):
                        tracks, last_round = self.reassign_hits(full_grid, tracks, last_round)
                    found, is_unassigned = [tracks], get_track_indices(tracks, hit_count) < 0
        return concatenate_records(found), beam_spot

    def find_tracks(self, measurements: Measurements, timer: StageTimer) -> TrackArray:
        if (pipeline := self.select_networks(measurements)) is not self:
            return pipeline.find_tracks(measurements, timer)
        with timer.measure_stage("pool"):
            full_grid = build_grid(measurements, self.initial_beam_spot, threads=self.threads)
            measurements = measurements._replace(hits=full_grid.hits)
        tracks, beam_spot = self._run_passes(full_grid, timer)
        with timer.measure_stage("merge"):
            tracks = orient_tracks(measurements.hits, tracks, self.threads)
        if self.loopers:
            with timer.measure_stage("extend"):
                tracks = self.follow_legs(measurements, beam_spot, tracks)
        with timer.measure_stage("merge"):
            return self.rate_tracks(measurements, tracks)

    def find_tracks_and_pairs(
        self, measurements: Measurements, timer: StageTimer
    ) -> tuple[TrackArray, ScoredPairArray]:
        """The pairs are the prompt doublets among all hits, and the displaced ones that the passes found."""
        parts = []

        def collect_doublets(result: StepResult) -> None:
            if isinstance(result, PassResult) and result.settings.kind == DISPLACED:
                parts.append(_convert_doublets(result.grid, result.doublets))

        pipeline = self.select_networks(measurements)
        tracks = replace(pipeline, observer=collect_doublets).find_tracks(measurements, timer)
        # Prompt passes start doublets only on some layers and hits, so theirs would not connect whole tracks.
        with timer.measure_stage("list pairs"):
            beam_spot = fit_beam_spot(measurements.hits, tracks, self.initial_beam_spot)
            grid = build_grid(measurements, beam_spot, threads=self.threads)
            pairs = concatenate_records([_convert_doublets(grid, pipeline.find_doublets(grid, WIDEST_PASS)), *parts])
            pairs = pairs.take(np.argsort(-pairs["probability"], kind="stable"))  # a repeated pair keeps its highest
            return tracks, pairs.take(np.unique(encode_pairs(pairs["low"], pairs["high"]), return_index=True)[1])
