"""The events to train on: a user's, simulated ones, or both."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pairnet.config import load_settings
from pairnet.detector.geometry import Detector
from pairnet.errors import InputError
from pairnet.event_data.cell_values import DEFAULT_DEPTH
from pairnet.event_data.event import Event
from pairnet.event_data.truth import LabelledEvent, label_event
from pairnet.io.files import EventFiles
from pairnet.io.sources import add_kaggle_blacklists, find_events
from pairnet.simulation.digitization import add_synthetic_cells
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event
from pairnet.training.derivation.true_tracks import estimate_central_field, select_true_tracks

DEFAULT_SIMULATED_COUNT = 10_000  # each is simulated only when it is used
FIRST_SIMULATED_ID = 10**9  # so that no seed trains on the events that `pairnet simulate` writes
DEPTH_FACTOR_RANGE = (0.6, 1.5)
SYNTHETIC_BARREL_DEPTHS = (1, DEFAULT_DEPTH)  # in units of module_t


@dataclass
class DataSettings:
    """docs/training.md describes each key."""

    path: str | None
    events: int | None
    validation: int
    simulated: int | None
    phases: list[str]
    synthetic_cells: bool
    depth_spread: float
    file_fraction: float | None

    def __post_init__(self) -> None:
        event_count = 1 if self.events is None else self.events
        if min(event_count, self.validation) < 1 or (self.simulated or 0) < 0 or not self.phases:
            raise InputError("data needs events and validation of at least 1, simulated of at least 0, and a phase")
        if self.depth_spread < 0 or not 0 <= (self.file_fraction or 0) <= 1:
            raise InputError("data.depth_spread must be at least 0, and data.file_fraction from 0 to 1")


def read_training_event(files: EventFiles) -> Event:
    """An event without the hits and particles on its blacklists."""
    event = files.read()
    if event.truth is None or event.particles is None:
        raise InputError(f"{files.prefix}: training needs the event's truth and particles files")
    is_excluded = np.zeros(len(event.truth), bool)
    for part, column in (("blacklist_hits", "hit_id"), ("blacklist_particles", "particle_id")):
        if part in files.files and (blacklist := files.read_table(part)) is not None:
            is_excluded |= event.truth[column].isin(blacklist[column])
    hit_ids, tables = (
        event.truth["hit_id"][is_excluded],
        {part: getattr(event, part) for part in ("hits", "cells", "truth")},
    )
    return replace(
        event, **{part: table[~table["hit_id"].isin(hit_ids)] for part, table in tables.items() if table is not None}
    )


def find_training_files(settings: DataSettings) -> list[EventFiles]:
    files = find_events(settings.path)[: settings.events] if settings.path else []
    add_kaggle_blacklists(files)
    return files


class TrainingEvents:
    """Files first, and then simulated events. Each is read or simulated on request."""

    def __init__(self, settings: DataSettings, files: list[EventFiles], detectors: list[Detector], seed: int) -> None:
        """`detectors` differ only in their field."""
        self.settings, self.files, self.detectors, self.seed = settings, files, detectors, seed
        self.detector = detectors[0]
        default_count = 0 if self.files else settings.events or DEFAULT_SIMULATED_COUNT
        self.simulated_count = default_count if settings.simulated is None else settings.simulated
        self.phases = [load_settings(SimulationSettings, "simulation", phase) for phase in settings.phases]
        if not len(self):
            raise InputError("no events to train on; give data.path, or data.simulated above 0")
        self.has_readout = bool(self.detector.geometry.layers["module_t"].all())
        if self.simulated_count and not self.has_readout:
            raise InputError("data.simulated needs the detector's modules and their cells; leave it at 0")
        held_out_count = min(settings.validation, len(self) - 1)
        self.training, self.validation = range(held_out_count, len(self)), range(held_out_count or 1)

    def __len__(self) -> int:
        return len(self.files) + self.simulated_count

    def compute_checksum(self) -> int:
        """Of the content of the event files and the detector's modules."""
        files = dict.fromkeys(file for event in self.files for _, file in sorted(event.files.items()))
        checksums = [file.compute_checksum() for file in files]
        return zlib.crc32(np.array(checksums, np.uint32).tobytes() + self.detector.module_ids.tobytes())

    def draw_indices(self, rng: np.random.Generator) -> Iterator[int]:
        """Training events without end: shuffled epochs, with `file_fraction` of the draws from files if it is set."""

        def cycle_shuffled(indices: range) -> Iterator[int]:
            while True:
                yield from rng.permutation(indices).tolist()

        first, file_count, fraction = self.training.start, len(self.files), self.settings.file_fraction
        if fraction is None or not first < file_count < len(self):
            yield from cycle_shuffled(self.training)
        else:
            files, simulated = cycle_shuffled(range(first, file_count)), cycle_shuffled(range(file_count, len(self)))
            while True:
                yield next(files if rng.random() < fraction else simulated)

    def _get_simulated_detector(self, index: int) -> Detector:
        return self.detectors[index // len(self.phases) % len(self.detectors)]

    def _load_event(self, index: int) -> Event:
        rng = np.random.default_rng([self.seed, index])
        barrel_factor, disc_factor = rng.lognormal(0, self.settings.depth_spread, 2).clip(*DEPTH_FACTOR_RANGE)
        if index >= len(self.files):
            phase = self.phases[index % len(self.phases)]
            phase = replace(
                phase, barrel_depth=phase.barrel_depth * barrel_factor, disc_depth=phase.disc_depth * disc_factor
            )
            return simulate_event(self._get_simulated_detector(index), phase, self.seed, FIRST_SIMULATED_ID + index)
        event = read_training_event(self.files[index])
        has_momenta = event.truth is not None and "tpx" in event.truth
        if event.cells is None and self.settings.synthetic_cells and self.has_readout and has_momenta:
            barrel_depth, disc_depth = rng.choice(SYNTHETIC_BARREL_DEPTHS) * barrel_factor, DEFAULT_DEPTH * disc_factor
            return add_synthetic_cells(event, self.detector, barrel_depth, disc_depth, rng)
        return event

    def load_labelled(self, index: int) -> LabelledEvent:
        detector = self.detector if index < len(self.files) else self._get_simulated_detector(index)
        event = label_event(self._load_event(index), detector)
        if index >= len(self.files) or len(self.detectors) == 1:
            return event
        estimate = estimate_central_field(select_true_tracks(event))
        field = min(
            (item.geometry.field for item in self.detectors), key=lambda x: abs(x["coefficients"][0, 0, 0] - estimate)
        )
        geometry = event.measurements.geometry._replace(field=field)
        return event._replace(measurements=event.measurements._replace(geometry=geometry))
