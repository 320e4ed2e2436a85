"""The Python interface."""

import math
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pairnet.backend.arrays import IntArray
from pairnet.backend.threads import count_available_threads
from pairnet.config import load_settings
from pairnet.detector.geometry import Detector
from pairnet.detector.settings import FieldSettings, MaterialSettings
from pairnet.errors import InputError
from pairnet.event_data.beam_spot import BeamSpot
from pairnet.event_data.event import TRACKML_ORIGIN, Event, EventOrigin, get_origin
from pairnet.event_data.hits import HitArray, Measurements
from pairnet.event_data.measurements import build_measurements
from pairnet.event_data.tracks import TrackArray, build_track_ids
from pairnet.fitting.beam_spot_fit import fit_beam_spot
from pairnet.fitting.kalman_fitter import FitArray, compute_pt, fit_tracks
from pairnet.fitting.track_table import LabelledTracks, build_labelled_tracks, build_track_table
from pairnet.io.sources import find_events
from pairnet.io.tables import validate_table
from pairnet.models.model_file import Model, load_model
from pairnet.models.pair_cache import ScoredPairArray
from pairnet.pipelines.builder import Pipeline, PipelineBuilder, select_preset
from pairnet.pipelines.dbscan import DbscanPipeline
from pairnet.pipelines.detector_selection import DetectorRequest
from pairnet.pipelines.settings import Preset
from pairnet.pipelines.timer import StageTimer
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event

NO_PAIRS_MESSAGE = "preset=dbscan scores no pairs; choose another preset"
MIN_PT_MARGIN = 0.9  # on `min_pt`, so that the resolution costs no track just above it

type FieldArgument = float | str | Path | FieldSettings | None  # a uniform Bz in tesla, or the path of a map


class Reconstruction(NamedTuple):
    submission: pd.DataFrame  # hit_id and track_id, in the order of the event's hits
    tracks: TrackArray  # track_id is the index here plus one
    measurements: Measurements  # whose hits those records index
    seconds: dict[str, float]  # for each stage
    pairs: pd.DataFrame | None = None  # hit_id_a, hit_id_b and probability, if they were requested
    fits: FitArray | None = None  # of the tracks, if `min_pt` needed them

    @property
    def beam_spot(self) -> BeamSpot | None:
        """As the tracks measure it; None if they are too few."""
        beam_spot = fit_beam_spot(self.measurements.hits, self.tracks, BeamSpot(math.nan, math.nan))
        return None if math.isnan(beam_spot.sigma_z) else beam_spot


class Setup(NamedTuple):
    """What a tracker needs for the events of one origin."""

    detector: Detector
    builder: PipelineBuilder
    pipeline: Pipeline


def _convert_field(field: FieldArgument) -> FieldSettings | None:
    if isinstance(field, str | Path):
        return FieldSettings(path=str(field))
    return field if field is None or isinstance(field, FieldSettings) else FieldSettings(bz=float(field))


def load_detector(
    table: str | Path | None = None, field: FieldArgument = None, material: MaterialSettings | None = None
) -> Detector:
    """A built-in detector, by default TrackML's, or another from TrackML's or ACTS's `detectors.csv`."""
    return DetectorRequest(table, _convert_field(field), material).build_detector()[0]


def simulate(phase: str = "kaggle", seed: int = 0, event_id: int = 0, **settings: Any) -> Event:
    """A simulated event of the `kaggle` or `codalab` phase. Keywords such as `pileup` change its settings."""
    defaults = load_settings(SimulationSettings, "simulation", phase)
    return simulate_event(load_detector(), replace(defaults, **settings), seed, event_id)


def read_event(source: str | Path) -> Event:
    """The first event that a prefix, file, directory, zip or glob names, with all the parts that it has."""
    return find_events(source)[0].read()


def _build_event(hits: pd.DataFrame, cells: pd.DataFrame | None) -> Event:
    cells = None if cells is None else validate_table(cells, "cells", "cells")
    table = validate_table(hits, "hits", "hits")
    get_origin(hits).attach_to(table)
    return Event(0, table, cells)


def _build_submission(tracks: TrackArray, hits: HitArray, hit_ids: IntArray) -> pd.DataFrame:
    return pd.DataFrame({"hit_id": hit_ids.copy(), "track_id": build_track_ids(tracks, hits, len(hit_ids))}, copy=False)


def _build_pair_table(pairs: ScoredPairArray, hits: HitArray, hit_ids: IntArray) -> pd.DataFrame:
    """Hit a is the nearer to the beam line, and the rows are sorted by the two ids."""
    radius, hit_ids = np.ascontiguousarray(hits["r"]), hit_ids[hits["row"]].astype(np.int64)
    is_swapped = radius[pairs["low"]] > radius[pairs["high"]]
    a, b = np.where(is_swapped, pairs["high"], pairs["low"]), np.where(is_swapped, pairs["low"], pairs["high"])
    rank = np.argsort(np.argsort(hit_ids))
    order = np.argsort(rank[a] * len(rank) + rank[b])
    columns = {"hit_id_a": hit_ids[a[order]], "hit_id_b": hit_ids[b[order]], "probability": pairs["probability"][order]}
    return pd.DataFrame(columns, copy=False)


class Tracker:
    """A preset, model and detector, loaded once for many events.

    Without `preset`, a model that holds only 27-feature networks selects `paper`, and any other `accurate`.
    """

    def __init__(
        self,
        preset: str | Preset | None = None,
        model: str | Path | None = None,
        detector: str | Path | Detector | None = None,
        threads: int | None = None,
        device: str = "auto",
        ensemble: Sequence[str | Path] = (),
        *,
        field: FieldArgument = None,
        material: MaterialSettings | None = None,
        min_pt: float | None = None,
        volumes: Sequence[int] | None = None,
        origin: EventOrigin | None = None,
    ) -> None:
        """`origin` is that of the events to expect. The setup for any other is loaded on first use."""
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise InputError(f"threads must be an integer above 0, not {threads!r}")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):
            raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}")
        if min_pt is not None and not (isinstance(min_pt, int | float) and 0 < min_pt < math.inf):
            raise InputError(f"min_pt must be a number of GeV above 0, not {min_pt!r}")
        self.threads, self.device, self.min_pt = threads or count_available_threads(), str(device), min_pt
        self.model_path, self.ensemble_paths = model, ensemble
        self.model = None if model is None else load_model(model)
        self.request = DetectorRequest(detector, _convert_field(field), material, volumes)
        preset = select_preset(self.model or Model(), bool(ensemble)) if preset is None else preset
        self.preset = preset if isinstance(preset, Preset) else load_settings(Preset, "preset", preset)
        self.preset = self.preset.restrict_pt(MIN_PT_MARGIN * min_pt) if min_pt else self.preset
        self._setups: dict[EventOrigin, Setup] = {}
        self._lock, self.origin = threading.Lock(), origin or TRACKML_ORIGIN
        if origin or not (volumes or detector):  # whether those two are valid depends on the events' format
            self.get_setup()

    def get_setup(self, origin: EventOrigin | None = None) -> Setup:
        with self._lock:
            if (origin := origin or self.origin) not in self._setups:
                detector, shipped = self.request.build_detector(origin, self.model, f"the model {self.model_path}")
                models = shipped, self.model_path, self.model or Model(), self.ensemble_paths
                builder = PipelineBuilder(detector, self.threads, self.device, *models)
                self._setups[origin] = Setup(detector, builder, builder.build_pipeline(self.preset))
            return self._setups[origin]

    @property
    def detector(self) -> Detector:
        return self.get_setup().detector

    @property
    def pipeline(self) -> Pipeline:
        return self.get_setup().pipeline

    def build_measurements(self, event: Event) -> Measurements:
        detector = self.get_setup(get_origin(event.hits)).detector
        return build_measurements(event, detector, self.threads, self.request.volumes)

    def run(self, event: Event, pairs: bool = False) -> Reconstruction:
        """Find an event's tracks from its hits and cells. With `pairs`, also list the pairs that were scored."""
        timer, hit_ids, pair_table, fits = StageTimer(), event.hits["hit_id"].to_numpy(), None, None
        pipeline = self.get_setup(get_origin(event.hits)).pipeline
        with timer.measure_stage("prepare"):
            measurements = self.build_measurements(event)
        if not pairs:
            tracks = pipeline.find_tracks(measurements, timer)
        elif isinstance(pipeline, DbscanPipeline):
            raise InputError(NO_PAIRS_MESSAGE)
        else:
            tracks, scored_pairs = pipeline.find_tracks_and_pairs(measurements, timer)
            pair_table = _build_pair_table(scored_pairs, measurements.hits, hit_ids)
        with timer.measure_stage("merge"):
            if self.min_pt:
                fits = fit_tracks(measurements, tracks, self.threads)
                rows = np.flatnonzero(compute_pt(fits) > MIN_PT_MARGIN * self.min_pt)
                tracks, fits = tracks.take(rows), fits.take(rows)
            submission = _build_submission(tracks, measurements.hits, hit_ids)
        return Reconstruction(submission, tracks, measurements, timer.seconds, pair_table, fits)

    def fit(
        self, found: Reconstruction | pd.DataFrame, hits: pd.DataFrame | Event | None = None, residuals: bool = False
    ) -> pd.DataFrame:
        """A row for each track, from what `run` returned, or from a frame of `hit_id` and `track_id` and its `hits`."""
        if isinstance(found, Reconstruction):
            measurements, hit_ids = found.measurements, found.submission["hit_id"].to_numpy()
            tracks = LabelledTracks(found.tracks, np.arange(1, len(found.tracks) + 1), found.fits)
        elif hits is None:
            raise InputError("fitting a frame of hit_id and track_id needs its hits: fit(frame, hits)")
        else:
            event = hits if isinstance(hits, Event) else _build_event(hits, None)
            measurements, hit_ids = self.build_measurements(event), event.hits["hit_id"].to_numpy()
            tracks = build_labelled_tracks(
                validate_table(found, "submission", "submission"), measurements.hits, hit_ids
            )
        return build_track_table(measurements, tracks, hit_ids, self.threads, residuals)

    def score_pairs(self, hits: pd.DataFrame, cells: pd.DataFrame | None = None) -> pd.DataFrame:
        """`hit_id_a`, `hit_id_b` and `probability` of each pair that the preset's networks keep."""
        return cast(pd.DataFrame, self.run(_build_event(hits, cells), pairs=True).pairs)

    def __call__(self, hits: pd.DataFrame, cells: pd.DataFrame | None = None) -> pd.DataFrame:
        return self.run(_build_event(hits, cells)).submission


_get_default_tracker = cache(Tracker)


def reconstruct(hits: pd.DataFrame, cells: pd.DataFrame | None = None, preset: str = "accurate") -> pd.DataFrame:
    """Group one event's hits into tracks.

    Takes frames as `trackml.dataset.load_event` returns them. Returns `hit_id` and `track_id` for each row
    of `hits`, in their order; a hit on no track has a `track_id` of its own.
    """
    return _get_default_tracker(preset)(hits, cells)
