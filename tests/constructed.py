"""Small events of exact helices in the barrel, in a uniform field and without energy loss."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import pairnet
from pairnet.config import load_settings
from pairnet.detector.module_table import ID_COLUMNS
from pairnet.detector.settings import FieldSettings, MaterialSettings
from pairnet.event_data.event import Event
from pairnet.event_data.measurements import build_measurements
from pairnet.event_data.tracks import TRACK
from pairnet.fitting.direction import orient_tracks
from pairnet.fitting.track_table import LabelledTracks, build_track_table
from pairnet.propagation.stepper import UNIT_CURVATURE

FIELD_TESLA = 2.0


class ConstructedTrack(NamedTuple):
    pt: float = 1.5  # GeV, with the sign of the charge
    phi: float = 0.3
    cot_theta: float = 0.4
    d0: float = 0.0
    z0: float = 0.0
    is_inward: bool = False  # its hits are those after the apex
    is_approaching: bool = False  # its hits are those before the perigee

    def compute_points(self, arcs):
        curvature = -UNIT_CURVATURE * FIELD_TESLA / self.pt
        phi = self.phi + curvature * arcs
        x = -self.d0 * np.sin(self.phi) + (np.sin(phi) - np.sin(self.phi)) / curvature
        y = self.d0 * np.cos(self.phi) - (np.cos(phi) - np.cos(self.phi)) / curvature
        return np.column_stack([x, y, self.z0 + self.cot_theta * arcs])


@cache
def load_ideal_detector():
    material = load_settings(MaterialSettings, "material", "trackml")
    slabs = {name: replace(getattr(material, name), loss=0.0) for name in ("pixel_barrel", "strip_barrel")}
    material = replace(material, **slabs, tubes=[replace(cylinder, loss=0.0) for cylinder in material.tubes])
    return pairnet.load_detector(field=FieldSettings([0, 0, 0], [[FIELD_TESLA]]), material=material)


def intersect_layer(track, layer_index):
    """The index of the first module of a barrel that a track crosses, and the point."""
    geometry = load_ideal_detector().geometry
    arcs = geometry.layers["position"][layer_index] * np.linspace(0.8, 1.3, 400)
    arcs = 2 * np.pi * abs(track.pt) / (UNIT_CURVATURE * FIELD_TESLA) - arcs if track.is_inward else arcs
    arcs = -arcs if track.is_approaching else arcs
    points, indices = track.compute_points(arcs), np.flatnonzero(geometry.modules["layer"] == layer_index)
    modules = geometry.modules[indices]
    u, v, w = (
        sum((points[:, i, None] - modules[c]) * modules[axis + c] for i, c in enumerate("xyz")) for axis in "uvw"
    )
    is_crossed = (w[:-1] * w[1:] <= 0) & (np.abs(u[1:]) < modules["half_u"]) & (np.abs(v[1:]) < modules["half_v"])
    step, module = np.argwhere(is_crossed)[0]
    fraction = w[step, module] / (w[step, module] - w[step + 1, module])
    return indices[module], points[step] + fraction * (points[step + 1] - points[step])


def build_helix_measurements(tracks, layer_count=10, z_shifts=None, missing_rows=()):
    """Track i has a hit on layer j in row i * layer_count + j, its hit id. `z_shifts` is by row, in mm."""
    detector = load_ideal_detector()
    modules, points = zip(*(intersect_layer(track, j) for track in tracks for j in range(layer_count)), strict=True)
    table = pd.DataFrame(points, columns=list("xyz")).assign(hit_id=range(len(points)))
    table[ID_COLUMNS] = detector.module_ids[list(modules)]
    table["z"] += pd.Series(z_shifts, dtype=float).reindex(table.index, fill_value=0)
    table = table.drop(index=list(missing_rows))
    measurements = build_measurements(Event(0, table), detector)
    measurements.hits["row"] = table["hit_id"].to_numpy()[measurements.hits["row"]]
    return measurements


def get_hit_indices(measurements, rows):
    return pd.Index(measurements.hits["row"]).get_indexer(list(rows)).astype(np.int32)


def build_row_tracks(measurements, row_lists, quality=0.9):
    tracks = np.zeros(len(row_lists), TRACK)
    for track, rows in zip(tracks, row_lists, strict=True):
        track["hits"][: len(rows)], track["hit_count"], track["quality"] = (
            get_hit_indices(measurements, rows),
            len(rows),
            quality,
        )
    return tracks


def fit_row_tracks(measurements, row_lists, with_residuals=False):
    records = orient_tracks(measurements.hits, build_row_tracks(measurements, row_lists))
    tracks = LabelledTracks(records, np.arange(len(row_lists)))
    return build_track_table(measurements, tracks, np.arange(measurements.hits["row"].max() + 1), 1, with_residuals)


def list_track_rows(measurements, tracks):
    return [measurements.hits["row"][track["hits"][: track["hit_count"]]].tolist() for track in tracks]
