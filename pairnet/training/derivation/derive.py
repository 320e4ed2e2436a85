"""The detector of a training run: what the user gave, what the format states, and the rest from the events."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from pairnet.config import DEFAULT_DETECTOR, DEFAULT_MODEL, load_settings
from pairnet.detector.field import UNIFORM
from pairnet.detector.geometry import Detector, Layout, build_detector, build_layout
from pairnet.detector.module_table import BUILT_IN_DETECTORS, ID_COLUMNS
from pairnet.detector.settings import MAX_PATH_FACTOR, FieldSettings, MaterialSettings
from pairnet.event_data.event import TRACKML, Event
from pairnet.event_data.truth import label_event
from pairnet.io.files import EventFiles
from pairnet.models.model_file import Model
from pairnet.pipelines.detector_selection import (
    DetectorRequest,
    find_shipped_model,
    get_format_field,
    lacks_readout,
    load_layout,
    load_model_layout,
)
from pairnet.training.derivation.material_fit import MaterialFit
from pairnet.training.derivation.outline import derive_outline, widen_outline
from pairnet.training.derivation.readout import derive_readout
from pairnet.training.derivation.true_tracks import estimate_central_field, join_true_tracks, select_true_tracks
from pairnet.training.events import read_training_event

SAMPLE_HITS, MAX_SAMPLE_EVENTS = 1_000_000, 200  # that are read, spread over all the events
MAX_TRACKS = 5000
MAX_FIELD_STEP = 0.1  # relative, between the estimates of events that have one field
OUTLINE_NAME = "derived from the hits"

log = logging.getLogger("pairnet")


def _read_sample(files: list[EventFiles]) -> list[Event]:
    events: list[Event] = []
    for index in np.random.default_rng(0).permutation(len(files))[:MAX_SAMPLE_EVENTS]:
        if sum(len(event.hits) for event in events) < SAMPLE_HITS:
            events.append(read_training_event(files[index]))
    return events


def _find_layout(request: DetectorRequest, files: EventFiles, initial: Model) -> Layout | None:
    """The given one, or a known one that has most of the hits' modules; None if only the hits can tell."""
    if request.geometry or files.origin.format != TRACKML:
        return request.select_layout(files.origin, initial, "init")
    hits, own = files.read([]).hits, load_model_layout(initial, "of init")
    if "module_id" not in hits:
        return None
    layouts = [own] if own and own.has_modules else []
    layouts += map(load_layout, BUILT_IN_DETECTORS)
    return next((item for item in layouts if 2 * len(hits.merge(item.table[ID_COLUMNS])) >= len(hits)), None)


def _group_by_field(estimates: list[float]) -> list[list[int]]:
    """The indices of the events in each field, the largest group first."""
    order, ordered = np.argsort(estimates), np.sort(estimates)
    starts = np.flatnonzero(np.diff(ordered) > MAX_FIELD_STEP * np.abs(ordered[1:])) + 1
    return sorted((sorted(group.tolist()) for group in np.split(order, starts)), key=len, reverse=True)


def _calibrate_detector(
    detector: Detector, events: list[Event], fits_field: bool, fits_material: bool, threads: int
) -> list[Detector]:
    samples = [select_true_tracks(label_event(replace(event, cells=None), detector)) for event in events]
    samples = [sample for sample in samples if len(sample.tracks)] or samples[:1]
    estimates = list(map(estimate_central_field, samples))
    detectors: list[Detector] = []
    for group in _group_by_field(estimates) if fits_field else [list(range(len(samples)))]:
        sample = join_true_tracks([samples[i] for i in group], MAX_TRACKS)
        field = FieldSettings(bz=estimate_central_field(sample)) if fits_field else detector.field
        detector = build_detector(detector.layout, field, detector.material)
        hits, geometry = sample.measurements
        geometry = detector.geometry._replace(modules=geometry.modules)
        sample = sample._replace(measurements=sample.measurements._replace(geometry=geometry))
        if detectors:  # the first group has given the material
            for name in ("sigma_u", "sigma_v"):
                hits[name] = geometry.layers[name][hits["layer"]]
        field, material = MaterialFit(detector, sample, fits_field, fits_material and not detectors).run_fit(threads)
        layout = detector.layout
        if fits_material and not detectors and not layout.has_modules:
            layout = build_layout(widen_outline(layout.table, material.layers), layout.name)
        detectors.append(detector := build_detector(layout, field, material))
    return detectors


def _log_detector(detectors: list[Detector]) -> None:
    detector, layers = detectors[0], detectors[0].geometry.layers
    table = pd.DataFrame(detector.layout.layer_ids, columns=["volume", "layer"])
    table["type"] = np.where(layers["is_barrel"], "barrel", "disc")
    table[["r or z", "from", "to"]] = np.round(layers[["position", "low", "high"]].tolist()).astype(int)
    table[["sigma_u", "sigma_v"]] = layers[["sigma_u", "sigma_v"]].tolist()
    table[["kick", "loss"]] = np.array(layers[["scattering_constant", "energy_loss"]].tolist()) * 1e3
    log.info("layers, in mm and MeV:\n%s", table.to_string(index=False, float_format="{:.3g}".format))
    for cylinder in detector.material.tubes:
        log.info("passive cylinder at r = %.0f mm: kick %.3g MeV", cylinder.radius, 1e3 * cylinder.kick)
    for item in detectors:
        field = item.geometry.field[0]
        log.info(
            "field: %.4g T, %s", field["coefficients"][0, 0], "uniform" if field["kind"] == UNIFORM else "at the center"
        )


def _build_simulated_detector(request: DetectorRequest, initial: Model) -> Detector:
    """That of `initial` if it records one. The given settings may differ from its own, since training follows."""
    if initial.detector.layers is None:
        return request.build_detector()[0]
    field, material = request.field or initial.detector.get_field(), request.material or initial.detector.get_material()
    model = replace(initial, detector=replace(initial.detector, field=None, material=None))
    return replace(request, field=field, material=material).build_detector(model=model, model_name="init")[0]


def derive_detectors(request: DetectorRequest, files: list[EventFiles], initial: Model, threads: int) -> list[Detector]:
    """One for each field that the events have. `initial` is the model to fine-tune, or an empty one."""
    if not files:
        return [_build_simulated_detector(request, initial)]
    layout = _find_layout(request, files[0], initial)
    default_material = load_settings(MaterialSettings, "material", DEFAULT_DETECTOR)
    field = request.field or (layout and get_format_field(files[0].origin, layout))
    material = request.material
    if layout and not material and files[0].origin.format == TRACKML and find_shipped_model(layout) == DEFAULT_MODEL:
        material = default_material
    if layout and field and material and not lacks_readout(layout):
        return [build_detector(layout, field, material)]

    log.info("Deriving the detector from the events.")
    events = _read_sample(files)
    layout = layout or build_layout(derive_outline(pd.concat(event.hits for event in events)), OUTLINE_NAME)
    if lacks_readout(layout):
        layout = build_layout(derive_readout(layout.table, events), layout.name)
    start = material or replace(
        default_material,
        layers=[],
        max_path_factor=MAX_PATH_FACTOR,
        lorentz_angles=[0.0] * len(default_material.lorentz_angles),
    )
    detectors = [build_detector(layout, field or FieldSettings(bz=1.0), start)]
    fits_material = material is None or not (layout.has_modules or material.layers)
    if field is None or fits_material:
        detectors = _calibrate_detector(detectors[0], events, field is None, fits_material, threads)
    _log_detector(detectors)
    return detectors
