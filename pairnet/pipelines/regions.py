"""The layers that each pass seeds on. Presets give them for TrackML, and a model may restate them for its detector."""

from dataclasses import replace
from typing import Any

import numpy as np

from pairnet.backend.arrays import FloatArray
from pairnet.detector.geometry import Layout
from pairnet.pipelines.settings import PassSettings

type Range = tuple[float, float]  # mm
type Region = dict[str, Any]  # `key`, which is barrels or discs; the range of a `preset`; and the `own` one

MAX_DISTANCE = 1e6  # mm; JSON has no infinity


def _list_distances(layout: Layout, key: str) -> FloatArray:
    return np.sort(np.abs(layout.layers["position"][layout.layers["is_barrel"] == (key == "barrels")]))


def _convert_range(limits: Range, key: str, reference: Layout, layout: Layout) -> list[float]:
    """Barrels correspond by their number from the beam line, and discs by their rank in |z| over their count."""
    known, own = _list_distances(reference, key), _list_distances(layout, key)
    counts = np.searchsorted(known, limits)  # of the layers below each limit
    ranks = counts if key == "barrels" else np.round(counts * len(own) / len(known)).astype(int)
    edges = np.concatenate([[0], (own[1:] + own[:-1]) / 2, [MAX_DISTANCE]])
    return np.round(edges[np.where(counts == len(known), len(edges) - 1, ranks.clip(max=len(edges) - 1))], 1).tolist()


def derive_regions(passes: list[PassSettings], reference: Layout, layout: Layout) -> list[Region]:
    """For `layout`, from `passes` that were written for `reference`."""
    ranges = {(key, tuple(getattr(settings, key))) for settings in passes for key in ("barrels", "discs")}
    return [
        {"key": key, "preset": [low, high], "own": _convert_range((low, high), key, reference, layout)}
        for key, (low, high) in sorted(ranges)
        if np.isfinite(high)
    ]


def apply_regions(settings: PassSettings, regions: list[Region]) -> PassSettings:
    """A range that no region lists is a user's, and stays as it is."""
    matches = (region for region in regions if list(getattr(settings, region["key"])) == region["preset"])
    changes: dict[str, Any] = {region["key"]: tuple(region["own"]) for region in matches}
    return replace(settings, **changes)
