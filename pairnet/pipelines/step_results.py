"""What the steps of the compact networks' pipeline pass to its observer, for training and for studies."""

from typing import NamedTuple

from pairnet.backend.arrays import FeatureTable
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.tracks import TrackArray
from pairnet.finding.hit_assignment import AssociationResult
from pairnet.fitting.vertices import VertexArray
from pairnet.pipelines.settings import PassSettings
from pairnet.seeding.doublets import Doublets
from pairnet.seeding.triplets import SeedArray


class PassResult(NamedTuple):
    settings: PassSettings
    grid: SpacePointGrid
    doublets: Doublets
    seeds: SeedArray
    candidates: TrackArray
    features: FeatureTable  # of the candidates, if the pipeline keeps all of them


class VertexResult(NamedTuple):
    settings: PassSettings
    grid: SpacePointGrid
    vertices: VertexArray


class MatchResult(NamedTuple):
    tracks: TrackArray
    features: FeatureTable


type StepResult = PassResult | VertexResult | AssociationResult | MatchResult
