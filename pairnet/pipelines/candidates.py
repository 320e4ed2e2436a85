"""One pass of the compact networks: from a grid of unassigned hits to track candidates."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pairnet.backend.arrays import FeatureTable, IndexArray, MaskArray, concatenate_records
from pairnet.detector.geometry import Geometry
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT, BeamSpot
from pairnet.event_data.grid import SpacePointGrid, list_layer_hits
from pairnet.event_data.hits import has_clusters
from pairnet.event_data.neighbors import mark_module_proximity, mark_overlap_hits
from pairnet.event_data.tracks import TRACK, TrackArray
from pairnet.finding.track_following import CandidateCuts, ScoringNetworks, follow_seeds
from pairnet.fitting.vertices import VertexArray
from pairnet.models.compact_mlp import PackedNetwork
from pairnet.models.layer_connections import DISPLACED, PROMPT, ConnectionArray
from pairnet.models.roles import CLUSTER_ROLE, SECONDARY_SEED_ROLE
from pairnet.pipelines.settings import SECONDARY, PassSettings
from pairnet.pipelines.step_results import PassResult, StepResult, VertexResult
from pairnet.pipelines.timer import StageTimer
from pairnet.seeding.doublets import Doublets, DoubletSearch, find_doublets
from pairnet.seeding.secondaries import SecondarySearch, SecondarySeedArray, find_secondary_seeds
from pairnet.seeding.selection import SelectionCuts
from pairnet.seeding.triplets import (
    SEED,
    SEED_FIELDS,
    JoinCuts,
    SeedArray,
    TripletSearch,
    find_triplets,
    find_two_layer_seeds,
)
from pairnet.seeding.windows import DOUBLET, WindowCuts, compute_max_curvature, shrink_displaced_windows

# An event of one collision loses all its tracks if that lies outside the windows, and wider ones cost it little.
SPARSE_HIT_COUNT, SPARSE_BEAM_SIGMAS = 10_000, 5.0
MAX_HITS_WITHOUT_CELLS = 120  # in a displaced window, whose further candidates only clusters can tell from noise
NO_DOUBLETS = Doublets(np.zeros(0, DOUBLET), np.zeros(1, np.int32))


def _select_inner_layers(geometry: Geometry, settings: PassSettings) -> MaskArray:
    """The layers on which a pass's doublets start."""
    is_barrel, distance = geometry.layers["is_barrel"], np.abs(geometry.layers["position"])
    low, high = np.where(is_barrel[:, None], settings.barrels, settings.discs).T
    return (low < distance) & (distance < high)


def _list_layers(connections: ConnectionArray) -> IndexArray:
    return np.append(connections["inner"], connections["outer"])


@dataclass
class CandidateFinder:
    networks: dict[str, PackedNetwork]  # by role
    connections: dict[str, ConnectionArray]  # by kind of pass
    threads: int
    initial_beam_spot: BeamSpot = WIDE_BEAM_SPOT  # until the event's own is measured
    observer: Callable[[StepResult], None] | None = None
    keep_all_candidates: bool = False  # with their features, whatever their quality; training needs them

    def _select_connections(self, geometry: Geometry, settings: PassSettings) -> ConnectionArray:
        connections = self.connections[settings.kind]
        is_used = _select_inner_layers(geometry, settings)[connections["inner"]]
        return connections.take(np.flatnonzero(is_used & (connections["share"] >= settings.link_share)))

    def mark_proximity(self, full_grid: SpacePointGrid, passes: list[PassSettings], is_unassigned: MaskArray) -> None:
        """For those passes: of the hits that can be in their seeds, or of all if one extends tracks."""
        if any(settings.extend or settings.kind == SECONDARY for settings in passes):
            return mark_module_proximity(full_grid, None, self.threads)
        layers = [_list_layers(self._select_connections(full_grid.geometry, settings)) for settings in passes]
        indices = list_layer_hits(full_grid, np.concatenate(layers))
        return mark_module_proximity(full_grid, indices[is_unassigned[indices]], self.threads)

    def find_doublets(
        self, grid: SpacePointGrid, settings: PassSettings, inner_hits: IndexArray | None = None
    ) -> Doublets:
        """It first marks the grid's overlap hits, if the pass uses them."""
        connections, geometry = self._select_connections(grid.geometry, settings), grid.geometry
        if settings.kind == DISPLACED or settings.two_layers or settings.two_layer_logit < math.inf:
            mark_overlap_hits(grid, _list_layers(connections), self.threads)
        max_curvature = compute_max_curvature(geometry, settings.min_pt)
        is_sparse = len(grid.hits) < SPARSE_HIT_COUNT and grid.beam_spot.sigma_z == self.initial_beam_spot.sigma_z
        beam_sigmas = float(max(settings.beam_sigmas, SPARSE_BEAM_SIGMAS * is_sparse))
        lacks_cells = settings.kind == DISPLACED and not has_clusters(grid.hits)
        window_hits = min(settings.window_hits, MAX_HITS_WITHOUT_CELLS if lacks_cells else math.inf)
        search = DoubletSearch(
            shrink_displaced_windows(grid, connections, window_hits),
            self.networks[f"{settings.kind}_pair"],
            WindowCuts(
                settings.kind == PROMPT, max_curvature, beam_sigmas, settings.by_charge, float(settings.cluster_slack)
            ),
            SelectionCuts(float(settings.pair_logit), settings.pairs_per_hit),
        )
        return find_doublets(grid, search, self.threads, inner_hits)

    def find_seeds(
        self, grid: SpacePointGrid, doublets: Doublets, settings: PassSettings, inner_hits: IndexArray | None = None
    ) -> SeedArray:
        if settings.two_layers:
            return find_two_layer_seeds(grid, doublets, settings.seed_logit)
        search = TripletSearch(
            settings.kind == PROMPT,
            self.networks[f"{settings.kind}_seed"],
            JoinCuts(settings.dip, settings.pair_sum),
            SelectionCuts(settings.seed_logit, settings.seeds_per_hit),
        )
        seeds = find_triplets(grid, doublets, search, self.threads, inner_hits)
        if settings.two_layer_logit == math.inf:
            return seeds
        return concatenate_records([seeds, find_two_layer_seeds(grid, doublets, settings.two_layer_logit)])

    def find_secondary_seeds(
        self, grid: SpacePointGrid, vertices: VertexArray, settings: PassSettings
    ) -> SecondarySeedArray:
        """It first marks the grid's overlap hits."""
        mark_overlap_hits(grid, np.arange(len(grid.geometry.layers)), self.threads)
        networks = self.networks[SECONDARY_SEED_ROLE], self.networks[CLUSTER_ROLE]
        max_curvature = compute_max_curvature(grid.geometry, settings.min_pt)
        search = SecondarySearch(*networks, float(settings.window_hits), max_curvature, float(settings.seed_logit))
        return find_secondary_seeds(grid, vertices, search, self.threads)

    def follow_seeds(
        self, grid: SpacePointGrid, seeds: SeedArray, settings: PassSettings
    ) -> tuple[TrackArray, FeatureTable]:
        # Until training has fitted its own, a secondary pass takes the displaced passes' network.
        quality_network = self.networks.get(f"{settings.kind}_quality") or self.networks[f"{DISPLACED}_quality"]
        networks = ScoringNetworks(self.networks[CLUSTER_ROLE], quality_network)
        min_quality = 0.0 if self.keep_all_candidates else settings.quality
        cuts = CandidateCuts(settings.settled, min_quality, settings.backward_layers)
        return follow_seeds(grid, seeds, networks, cuts, self.threads, self.keep_all_candidates)

    def _grow_candidates(
        self, grid: SpacePointGrid, doublets: Doublets, seeds: SeedArray, settings: PassSettings, timer: StageTimer
    ) -> TrackArray:
        with timer.measure_stage("grow"):
            candidates, features = self.follow_seeds(grid, seeds, settings)
        if self.observer:
            self.observer(PassResult(settings, grid, doublets, seeds, candidates, features))
        return candidates

    def find_candidates(self, grid: SpacePointGrid, settings: PassSettings, timer: StageTimer) -> TrackArray:
        """Of a prompt or a displaced pass."""
        with timer.measure_stage("pairs"):
            doublets = self.find_doublets(grid, settings)
        with timer.measure_stage("seeds"):
            seeds = self.find_seeds(grid, doublets, settings)
        return self._grow_candidates(grid, doublets, seeds, settings, timer)

    def find_secondary_candidates(
        self, grid: SpacePointGrid, vertices: VertexArray, settings: PassSettings, timer: StageTimer
    ) -> TrackArray:
        """None, if the model has no network for their seeds."""
        if self.observer:
            self.observer(VertexResult(settings, grid, vertices))
        if SECONDARY_SEED_ROLE not in self.networks:
            return np.zeros(0, TRACK)
        with timer.measure_stage("seeds"):
            seeds = self.find_secondary_seeds(grid, vertices, settings)[list(SEED_FIELDS)].astype(SEED)
        return self._grow_candidates(grid, NO_DOUBLETS, seeds, settings, timer)
