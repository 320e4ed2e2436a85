"""`preset=paper`: the published system. In each stage, tracks grow from every unassigned hit by pair probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit

from pairnet.backend.arrays import FloatArray, MaskArray, concatenate_records
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT, BeamSpot
from pairnet.event_data.grid import SpacePointGrid, build_grid
from pairnet.event_data.hits import Measurements, has_clusters
from pairnet.event_data.tracks import TRACK, TrackArray, TripletTable, convert_triplets_to_tracks
from pairnet.finding.agreement import rank_by_agreement, select_best_tracks
from pairnet.finding.ambiguity_resolution import accept_extensions, resolve_ambiguities
from pairnet.finding.pair_following import FollowingCuts, follow_by_probability
from pairnet.fitting.beam_spot_fit import fit_beam_spot
from pairnet.fitting.direction import orient_tracks
from pairnet.models.all_pairs_inputs import compute_hit_features
from pairnet.models.cascade import CascadeStage, DeviceNetwork, PairScorer
from pairnet.models.layer_connections import PROMPT, ConnectionArray
from pairnet.models.model_file import NetworkWeights
from pairnet.models.pair_cache import PairCache, ScoredPairArray
from pairnet.pipelines.settings import PaperSettings, PaperStage
from pairnet.pipelines.timer import StageTimer
from pairnet.seeding.cascade_doublets import find_cascade_doublets
from pairnet.seeding.cascade_triplets import TripletCuts, find_cascade_triplets, select_seeds
from pairnet.seeding.windows import WindowCuts, compute_max_curvature

FILTER_RECALL = 0.995  # of true pairs, by each network before the last
SHORT_BEAM_SIGMA = 15.0  # mm; the short-beam model was trained at 5.5 mm
BEAM_SECTOR_HITS = 20_000  # in the phi sector whose tracks measure the beam spot
BEAM_STAGE = PaperStage(PROMPT, hits=7, quality=0.0, seed_recall=0.9, recall=0.95, min_pt=0.5, link_share=0.1)


class AllPairsModel:
    """A cascade on a device. `filters` are the pruner and optionally a narrow network; `networks` is the ensemble."""

    def __init__(
        self,
        filters: Sequence[NetworkWeights],
        networks: Sequence[NetworkWeights],
        connections: dict[str, ConnectionArray],
        settings: PaperSettings,
        device: torch.device,
    ) -> None:
        self.networks, self.connections = networks, connections
        limits = settings.pairs_per_hit, settings.large_pairs_per_hit
        self.stages = [
            CascadeStage([DeviceNetwork(network, device)], network.get_threshold(FILTER_RECALL), limit)
            for network, limit in zip(filters, limits, strict=False)
        ]
        if settings.prune is not None:
            self.stages[0] = self.stages[0]._replace(min_logit=float(logit(settings.prune)))
        self.stages.append(CascadeStage([DeviceNetwork(network, device) for network in networks]))

    def get_threshold(self, recall: float) -> float:
        """The logit of the last stage that keeps the fraction `recall` of true pairs."""
        return float(np.mean([network.get_threshold(recall) for network in self.networks]))


@dataclass
class AllPairsFinder:
    """Finds the tracks of one event."""

    measurements: Measurements
    beam_spot: BeamSpot
    model: AllPairsModel
    settings: PaperSettings
    threads: int
    timer: StageTimer

    def __post_init__(self) -> None:
        self.scorer = PairScorer(self.model.stages, compute_hit_features(self.measurements), self.threads)
        self.cache = PairCache(self.scorer.run_cascade)

    def build_grid(self, is_selected: MaskArray | None = None) -> SpacePointGrid:
        with self.timer.measure_stage("pool"):
            return build_grid(self.measurements, self.beam_spot, is_selected, self.threads)

    def find_triplets(self, grid: SpacePointGrid, stage: PaperStage) -> tuple[TripletTable, FloatArray]:
        """With hit indices in `grid`, and the summed probability of each."""
        is_prompt, connections = stage.kind == PROMPT, self.model.connections[stage.kind]
        with self.timer.measure_stage("pairs"):
            cuts = WindowCuts(
                is_prompt, compute_max_curvature(grid.geometry, stage.min_pt), use_value_sum=stage.by_charge
            )
            connections, min_logit = (
                connections[connections["share"] >= stage.link_share],
                self.model.get_threshold(stage.seed_recall),
            )
            doublets = find_cascade_doublets(grid, connections, cuts, self.scorer, min_logit)
            records, event_indices = doublets.records, grid.hits["index"]
            self.cache.add_logits(event_indices[records["inner"]], event_indices[records["outer"]], records["logit"])
        with self.timer.measure_stage("seeds"):
            triplet_cuts = TripletCuts(is_prompt, float(stage.dip), float(stage.seed_sigmas))
            return find_cascade_triplets(grid, doublets, triplet_cuts, self.cache, self.threads)

    def follow_seeds(
        self, grid: SpacePointGrid, seeds: TrackArray, is_available: MaskArray, recall: float
    ) -> TrackArray:
        settings = self.settings
        threshold = settings.threshold or float(expit(self.model.get_threshold(recall)))
        cuts = FollowingCuts(threshold, float(settings.misses), float(settings.circle), float(settings.margin))
        return follow_by_probability(grid, seeds, is_available, cuts, self.cache, self.threads)

    def run_stage(self, stage: PaperStage, is_unassigned: MaskArray) -> TrackArray:
        """The tracks that a stage accepts. Their hits are cleared in `is_unassigned`."""
        grid = self.build_grid(is_unassigned)
        hit_count = len(grid.hits)
        triplets, summed_probability = self.find_triplets(grid, stage)
        with self.timer.measure_stage("seeds"):
            triplets = select_seeds(triplets, summed_probability, hit_count, self.settings.retries + 1)
            seeds = convert_triplets_to_tracks(triplets)
        with self.timer.measure_stage("grow"):
            tracks = self.follow_seeds(grid, seeds, np.ones(hit_count, bool), stage.recall)
        with self.timer.measure_stage("merge"):
            candidates = rank_by_agreement(tracks, select_best_tracks(seeds, tracks, hit_count))
            candidates = candidates.take(np.flatnonzero(candidates["quality"] >= stage.quality))
            candidates["hits"] = grid.hits["index"][candidates["hits"]]
            return resolve_ambiguities(candidates, -math.inf, is_unassigned, stage.hits)

    def extend_tracks(self, tracks: TrackArray, is_unassigned: MaskArray, recall: float) -> None:
        """Add unassigned hits to `tracks`, in place. A hit that several tracks select goes to the first of them."""
        grid = self.build_grid()
        with self.timer.measure_stage("extend"):
            accept_extensions(tracks, self.follow_seeds(grid, tracks, is_unassigned, recall), is_unassigned)

    def measure_beam_spot(self) -> BeamSpot:
        """From the high-pT tracks of one phi sector."""
        hits = self.measurements.hits
        is_in_sector = np.abs(hits["phi"]) <= math.pi * BEAM_SECTOR_HITS / max(len(hits), 1)
        return fit_beam_spot(hits, self.run_stage(BEAM_STAGE, is_in_sector))

    def find_tracks(self) -> TrackArray:
        tracks, is_unassigned = np.zeros(0, TRACK), np.ones(len(self.measurements.hits), bool)
        for index, stage in enumerate(self.settings.stages):
            accepted = self.run_stage(stage, is_unassigned)
            accepted["pass_index"] = index
            tracks = concatenate_records([tracks, accepted])
            if stage.extend is not None:
                self.extend_tracks(tracks, is_unassigned, stage.extend)
        tracks["quality"] = tracks["quality"].clip(0, 1)
        return orient_tracks(self.measurements.hits, tracks)


@dataclass
class AllPairsPipeline:
    model: AllPairsModel
    short_beam_model: AllPairsModel | None  # replaces `model` in an event with cells and a short beam spot
    settings: PaperSettings
    threads: int

    def create_finder(self, measurements: Measurements, timer: StageTimer) -> AllPairsFinder:
        """With the event's beam spot, and the model that suits it."""
        with timer.measure_stage("beam"):
            finder = AllPairsFinder(measurements, WIDE_BEAM_SPOT, self.model, self.settings, self.threads, StageTimer())
            beam_spot = finder.measure_beam_spot()
        is_short = beam_spot.sigma_z < SHORT_BEAM_SIGMA and has_clusters(measurements.hits)
        model = self.short_beam_model if is_short and self.short_beam_model else self.model
        return AllPairsFinder(measurements, beam_spot, model, self.settings, self.threads, timer)

    def find_tracks(self, measurements: Measurements, timer: StageTimer) -> TrackArray:
        return self.create_finder(measurements, timer).find_tracks()

    def find_tracks_and_pairs(
        self, measurements: Measurements, timer: StageTimer
    ) -> tuple[TrackArray, ScoredPairArray]:
        """The pairs are all those that the cascade was asked for and kept."""
        finder = self.create_finder(measurements, timer)
        return finder.find_tracks(), finder.cache.get_entries()
