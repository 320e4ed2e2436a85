"""Choosing a run's geometry, field, material and shipped model from what the user, the model and the events state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from pairnet.config import CHECKPOINTS, DEFAULT_DETECTOR, DEFAULT_MODEL, load_settings
from pairnet.detector.geometry import Detector, Layout, build_detector, build_layout
from pairnet.detector.module_table import BUILT_IN_DETECTORS, ID_COLUMNS, READOUT_COLUMNS, build_module_table
from pairnet.detector.settings import FieldSettings, MaterialSettings
from pairnet.errors import TRAINING_HINT, InputError
from pairnet.event_data.event import ACTS, COLLIDERML, TRACKML, TRACKML_ORIGIN, EventOrigin
from pairnet.io.acts import GEOMETRY_FILE, convert_geometry
from pairnet.io.files import find_single_table
from pairnet.io.tables import validate_table
from pairnet.models.model_file import Model, load_model

ODD_MODEL, GENERIC_MODEL = CHECKPOINTS / "odd", CHECKPOINTS / "generic"
COLLIDERML_FIELD = 3.0  # tesla, as measured from the true tracks of its sample
FIELD_TOLERANCE = 0.02  # relative; a central field within it of a model's is that model's field

load_shipped_model = cache(load_model)


@cache
def _build_built_in_layout(name: str) -> Layout:
    return build_layout(build_module_table(name), name)


def load_layout(source: str | Path) -> Layout:
    """Of a built-in detector, or from TrackML's or ACTS's `detectors.csv`."""
    if source in BUILT_IN_DETECTORS:
        return _build_built_in_layout(str(source))
    file = find_single_table(Path(source).expanduser())
    frame, name = file.read_frame(), str(file)
    table = convert_geometry(frame, name) if "bounds_type" in frame else validate_table(frame, "detector", name)
    return build_layout(table, name)


def load_model_layout(model: Model, name: str) -> Layout | None:
    if model.modules is not None:
        return build_layout(model.modules, name)
    return load_layout(model.detector.name) if model.detector.name else None


def lacks_readout(layout: Layout) -> bool:
    return bool(layout.table["pitch_u"].isna().any())


def copy_readout(layout: Layout, source: Layout) -> Layout:
    """With the READOUT_COLUMNS of the module in `source` that has the same layer and the nearest width."""
    keys = [*ID_COLUMNS[:2], "module_maxhu"]
    table, known = (item.table.astype({keys[2]: float}).sort_values(keys[2]) for item in (layout, source))
    table, known = table.drop(columns=READOUT_COLUMNS), known[keys + READOUT_COLUMNS].drop_duplicates(keys)
    table = pd.merge_asof(table, known, on=keys[2], by=keys[:2], direction="nearest")
    return build_layout(table[layout.table.columns], layout.name)


def find_shipped_model(layout: Layout) -> Path | None:
    """The compact model for this geometry. ACTS's GenericDetector has TrackML's layers, but other sensors."""
    is_acts = lacks_readout(layout) or layout.name == "odd"
    paths = (ODD_MODEL, GENERIC_MODEL) if is_acts else (DEFAULT_MODEL, ODD_MODEL)
    return next((path for path in paths if not load_shipped_model(path).detector.describe_mismatch(layout)), None)


def check_model_detector(model: Model, name: str, layout: Layout) -> None:
    if model.detector.layers is not None:
        mismatch = model.detector.describe_mismatch(layout)
    else:  # a model that records none knows only TrackML's format
        mismatch = "it predates this format" * (lacks_readout(layout) or layout.name == "odd")
    if mismatch:
        raise InputError(
            f"{name} was not trained for the detector {layout.name}: {mismatch}; train one: {TRAINING_HINT}"
        )


def get_format_field(origin: EventOrigin, layout: Layout) -> FieldSettings | None:
    """The field that the events' format states, if it does."""
    if origin.format == COLLIDERML:
        return FieldSettings(bz=COLLIDERML_FIELD)
    is_trackml = origin.format == TRACKML and (
        layout.name == DEFAULT_DETECTOR or find_shipped_model(layout) == DEFAULT_MODEL
    )
    return load_settings(FieldSettings, "field", DEFAULT_DETECTOR) if is_trackml else None


def _select_volumes(layout: Layout, volumes: Sequence[int]) -> Layout:
    known = np.unique(layout.table["volume_id"]).tolist()
    if not volumes or not all(volume in known for volume in volumes):
        raise InputError(f"volumes={list(volumes)}: the detector {layout.name} has the volumes {known}")
    return build_layout(layout.table[layout.table["volume_id"].isin(volumes)], layout.name)


@dataclass
class DetectorRequest:
    """What the user gave. The model or the events must state whatever is None."""

    geometry: str | Path | Detector | None = None
    field: FieldSettings | None = None
    material: MaterialSettings | None = None
    volumes: Sequence[int] | None = None

    def select_layout(self, origin: EventOrigin, model: Model, model_name: str) -> Layout:
        if isinstance(self.geometry, Detector):
            return self.geometry.layout
        if (source := self.geometry or origin.geometry) is not None:
            return load_layout(source)
        if layout := load_model_layout(model, f"of {model_name}"):
            return layout
        if origin.format == ACTS:
            raise InputError(f"ACTS's {GEOMETRY_FILE} is not beside the events; give detector=FILE, or detector=odd")
        return load_layout(DEFAULT_DETECTOR)

    def _select_field(self, origin: EventOrigin, layout: Layout, model: Model) -> FieldSettings:
        # A model that was trained in another field overrides TrackML's, since `pairnet simulate` writes that format.
        stated = get_format_field(origin, layout)
        field = self.field or (stated if origin.format == COLLIDERML else model.detector.get_field() or stated)
        if field is None:
            raise InputError("these events do not state their field; give field=uniform field.bz=TESLA, or field=map")
        return field

    def build_detector(
        self, origin: EventOrigin = TRACKML_ORIGIN, model: Model | None = None, model_name: str = ""
    ) -> tuple[Detector, Path | None]:
        """The detector for a user's `model`, or for none; and the shipped model for its geometry, if there is one."""
        if isinstance(given := self.geometry, Detector):
            request = DetectorRequest(given, self.field or given.field, self.material or given.material, self.volumes)
        else:
            request = self
        own = model or Model()
        layout = request.select_layout(origin, own, model_name)
        shipped_path = find_shipped_model(layout)
        shipped = load_shipped_model(shipped_path) if shipped_path else Model()
        if model:
            check_model_detector(model, model_name, layout)
        elif not shipped_path and (lacks_readout(layout) or not layout.has_modules):
            raise InputError(f"no shipped model knows the detector {layout.name}; train one: {TRAINING_HINT}")
        if lacks_readout(layout):
            if (source := load_model_layout(own, "") or load_model_layout(shipped, "")) is None:
                raise InputError(f"{model_name} holds no table of modules; give its directory and not a checkpoint")
            layout = copy_readout(layout, source)

        field, own_material = request._select_field(origin, layout, own), own.detector.get_material()
        if self.material and own_material and self.material != own_material:
            raise InputError(
                f"{model_name} was made with another material; remove the material settings to use its own"
            )
        material = request.material or own_material or shipped.detector.get_material()
        material = material or load_settings(MaterialSettings, "material", DEFAULT_DETECTOR)
        detector = build_detector(layout, field, material)
        if own_field := own.detector.get_field():
            _check_field(detector, build_detector(layout, own_field, material), model_name)
        if self.volumes is not None:
            detector = build_detector(_select_volumes(layout, self.volumes), detector.field, material)
        return detector, shipped_path


def _check_field(detector: Detector, expected: Detector, model_name: str) -> None:
    actual, trained = (item.geometry.field["coefficients"][0, 0, 0] for item in (detector, expected))
    if not math.isclose(actual, trained, rel_tol=FIELD_TOLERANCE):
        raise InputError(
            f"{model_name} was made with another field, {trained:.3g} T and not {actual:.3g} T; "
            "remove the field settings to use its own, or fine-tune it with init="
        )
