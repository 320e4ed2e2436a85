"""What a model records of the detector that it was trained on."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from pairnet.config import parse_settings
from pairnet.detector.geometry import Detector, Layout
from pairnet.detector.module_table import BUILT_IN_DETECTORS
from pairnet.detector.settings import FieldSettings, MaterialSettings

# Within these, in mm and as a fraction, two layers are the same: misalignment does not make another detector.
LENGTH_TOLERANCE, RELATIVE_TOLERANCE = 3.0, 0.01


class LayerRecord(NamedTuple):
    volume: int
    layer: int
    is_barrel: bool
    position: float  # mm, as in LAYER
    low: float
    high: float

    def describe(self) -> str:
        kind = "barrel at r" if self.is_barrel else "disc at z"
        return f"a {kind} = {self.position:.0f} mm from {self.low:.0f} to {self.high:.0f}"


def list_layer_records(layout: Layout) -> list[LayerRecord]:
    lengths = np.round(layout.layers[["position", "low", "high"]].tolist(), 2).tolist()
    rows = zip(layout.layer_ids, layout.layers["is_barrel"].tolist(), lengths, strict=True)
    return [LayerRecord(*ids, is_barrel, *values) for ids, is_barrel, values in rows]


@dataclass
class DetectorRecord:
    """The key `detector` of `model.json`; docs/model-format.md describes each field. None is unknown."""

    name: str | None = None
    has_modules: bool = True
    layers: list[LayerRecord] | None = None
    field: dict[str, Any] | None = None
    material: dict[str, Any] | None = None
    beam_spot: list[float] | None = None
    regions: list[dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        self.layers = self.layers and [LayerRecord(*values) for values in self.layers]

    @classmethod
    def from_detector(cls, detector: Detector) -> "DetectorRecord":
        layout, field, material = detector.layout, asdict(detector.field), asdict(detector.material)
        name = layout.name if layout.name in BUILT_IN_DETECTORS else None
        return cls(name, layout.has_modules, list_layer_records(layout), field, material)

    def get_field(self) -> FieldSettings | None:
        return FieldSettings(**self.field) if self.field else None

    def get_material(self) -> MaterialSettings | None:
        return parse_settings(MaterialSettings, self.material) if self.material else None

    def describe_mismatch(self, layout: Layout) -> str:
        """Why `layout` is not this detector or a part of it; empty if it is."""
        if layout.has_modules != self.has_modules:
            return "only one of the two lists its modules"
        known = {record[:2]: record for record in self.layers or []}
        for record in list_layer_records(layout):
            name, expected = f"volume {record.volume} layer {record.layer}", known.get(record[:2])
            if expected is None:
                return f"the model has no {name}"
            tolerance = LENGTH_TOLERANCE + RELATIVE_TOLERANCE * max(map(abs, expected[3:]))
            is_inside = expected.low - tolerance < record.low and record.high < expected.high + tolerance
            is_near = np.isclose(record.position, expected.position, RELATIVE_TOLERANCE, LENGTH_TOLERANCE)
            if not (record.is_barrel == expected.is_barrel and is_near and is_inside):
                return f"{name} is {record.describe()}, and the model's is {expected.describe()}"
        return ""
