"""What `submission=` names: a file, a run, ACTS's tracks or the truth; and the detector to fit them in."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import DictConfig

from pairnet.cli.common import get_detector_request
from pairnet.cli.jobs import hash_module_ids
from pairnet.cli.run_directory import (
    CONFIGURATION_KEY,
    RECORD_FILE,
    SOURCES_KEY,
    SUBMISSION_FILE,
    TRACKS_FILE,
    read_record,
)
from pairnet.config import parse_settings
from pairnet.detector.geometry import Detector
from pairnet.detector.settings import FieldSettings, MaterialSettings
from pairnet.errors import InputError
from pairnet.event_data.event import EventOrigin
from pairnet.io.files import EventFiles
from pairnet.io.submissions import SubmissionFile
from pairnet.models.model_file import load_model

ACTS_PREFIX, TRUTH_NAME = "acts:", "truth"

log = logging.getLogger("pairnet")


@dataclass
class TrackSource:
    name: str
    path: Path | None = None
    file: SubmissionFile | None = None
    record: dict[str, Any] | None = None  # of the run that wrote it

    def select_events(self, events: list[EventFiles]) -> list[EventFiles]:
        if self.file is None:
            return events
        if None in self.file.event_ids:
            if len(events) > 1:
                raise InputError(f"{self.path}: it has no event_id column, so event= must name one event")
            return events
        if not (submitted := [files for files in events if files.id in self.file.event_ids]):
            raise InputError(f"{self.path}: it has none of these events, the first of which is {events[0].id}")
        if len(submitted) < max(len(events), count := len(self.file.event_ids)):
            log.warning(
                "Using %d events: %s has %d, and event= names %d.", len(submitted), self.name, count, len(events)
            )
        return submitted

    def read_tracks(self, files: EventFiles) -> pd.DataFrame:
        """`hit_id` and `track_id`. Tracks may share hits, and need not hold all."""
        if self.file:
            return self.file.read_event(files.id)
        if self.name != TRUTH_NAME:
            return files.read_tracks(self.name.removeprefix(ACTS_PREFIX))
        if (truth := files.read_table("truth")) is None:
            raise InputError(f"{files.prefix}: submission=truth needs the event's truth")
        return truth[truth["particle_id"] != 0].rename(columns={"particle_id": "track_id"})[["hit_id", "track_id"]]

    def read_track_columns(self, event_id: int, columns: list[str]) -> pd.DataFrame | None:
        """Of the run's own fitted tracks, by `track_id`."""
        if not (self.record and self.path and (path := self.path.with_name(TRACKS_FILE)).exists()):
            return None
        table = pd.read_parquet(path, filters=[("event_id", "==", event_id)], columns=["track_id", *columns])
        return table.set_index("track_id")


def open_track_source(name: str) -> TrackSource:
    path = Path(name).expanduser()
    if not path.exists() and (name == TRUTH_NAME or name.startswith(ACTS_PREFIX)):
        return TrackSource(name)
    path = path / SUBMISSION_FILE if path.is_dir() else path
    record = read_record(path.with_name(RECORD_FILE)) if path.name == SUBMISSION_FILE else None
    return TrackSource(name, path, SubmissionFile(path), record)


def get_volumes(config: DictConfig, run: TrackSource) -> list[int] | None:
    return list(config.volumes) or (run.record and run.record[CONFIGURATION_KEY].get("volumes")) or None


def load_source_detector(
    config: DictConfig, origin: EventOrigin, run: TrackSource, volumes: list[int] | None
) -> Detector:
    """That of the `run`, if it is one. Settings that contradict it are refused."""
    request = replace(get_detector_request(config), volumes=volumes)
    record: dict[str, Any] = run.record or {}
    stored, sources = record.get(CONFIGURATION_KEY, {}), record.get(SOURCES_KEY, {})
    if stored:
        field, material = FieldSettings(**stored["field"]), parse_settings(MaterialSettings, stored["material"])
        for key, given, used in (("field", request.field, field), ("material", request.material, material)):
            if given not in (None, used) and not (
                key == "field" and request.field and request.field.path and field.grid
            ):
                raise InputError(f"{run.path} was made with another {key}; remove the {key} settings to use its own")
        request = replace(request, geometry=request.geometry or sources.get("detector"), field=field, material=material)
    has_model = sources.get("model") and Path(sources["model"]).exists()
    model_path = config.model or (sources["model"] if has_model else None)
    detector, _ = request.build_detector(
        origin, load_model(model_path) if model_path else None, f"the model {model_path}"
    )
    if sources and volumes == stored["volumes"] and sources["modules"] != hash_module_ids(detector):
        raise InputError(f"{run.path} was made with another detector; give the detector= or the model= of that run")
    return detector
