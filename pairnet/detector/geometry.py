"""The detector as the arrays that kernels read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, IndexArray, IntArray, convert_column, define_record
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.threads import map_ranges
from pairnet.detector.field import FieldArray, build_field
from pairnet.detector.field_map import resample_field_map
from pairnet.detector.layers import LAYER, LayerArray, measure_layer, set_layer_material
from pairnet.detector.module_table import ID_COLUMNS
from pairnet.detector.settings import FieldSettings, MaterialSettings
from pairnet.detector.surfaces import ModuleArray, build_modules
from pairnet.errors import InputError

MAX_LAYERS = 63  # the layers that a track has visited are the bits of one integer

PASSIVE_CYLINDER = define_record(
    **dict.fromkeys(["radius", "scattering_constant", "energy_loss", "max_path_factor"], np.float32)
)

type CylinderArray = Array  # (cylinder_count,) PASSIVE_CYLINDER records
type IdTable = Array  # (n, 3) of int64: volume, layer and module id
type IdColumns = tuple[IntArray, ...]  # the same, as three contiguous arrays
type LayerId = tuple[int, int]  # volume and layer id


class Geometry(NamedTuple):
    layers: LayerArray
    barrel_count: int
    modules: ModuleArray
    passive_cylinders: CylinderArray  # by radius
    field: FieldArray


@inline_function
def _get_ids(columns: IdColumns, row: int) -> tuple[int, int, int]:
    return columns[0][row], columns[1][row], columns[2][row]


@kernel
def _search_ids(sorted_ids: IdColumns, queries: IdColumns, start: int, stop: int, indices: IndexArray) -> None:
    """Binary search: write the row in `sorted_ids` of each of those rows of `queries` to `indices`, or -1."""
    low = 0
    for i in range(start, stop):
        ids = _get_ids(queries, i)
        if _get_ids(sorted_ids, low) != ids:  # files list a module's hits together, and the modules in order
            low = min(low + 1, len(sorted_ids[0]) - 1)
        if _get_ids(sorted_ids, low) != ids:
            low, high = 0, len(sorted_ids[0])
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if _get_ids(sorted_ids, middle) <= ids else (low, middle)
        indices[i] = low if _get_ids(sorted_ids, low) == ids else -1


class Layout(NamedTuple):
    """What a table of modules determines."""

    name: str  # of a built-in detector, or the table's source
    table: pd.DataFrame  # as `module_table` describes it, sorted by id
    modules: ModuleArray
    layers: LayerArray  # without material and resolution
    layer_ids: list[LayerId]

    @property
    def has_modules(self) -> bool:
        """False if the table holds only the outline of each layer, as `outline` makes it."""
        return bool(self.modules["half_u"].any())

    def measure_extent(self) -> tuple[float, float]:
        """The largest r and |z| in mm."""
        layers = self.layers
        outer_face = np.abs(layers["position"]) + layers["half_thickness"]
        outer_edge = np.maximum(-layers["low"], layers["high"])
        r, z = np.where(layers["is_barrel"], [outer_face, outer_edge], [outer_edge, outer_face])
        return float(r.max()), float(z.max())


@dataclass(frozen=True, eq=False)
class Detector:
    layout: Layout
    field: FieldSettings
    material: MaterialSettings
    geometry: Geometry
    module_ids: IdTable  # sorted

    def find_modules(self, hits: pd.DataFrame, threads: int = 1) -> IndexArray:
        """The index in `geometry.modules` for each row of a table of hits, or -1. In an outline, its layer's first."""
        hits = hits if self.layout.has_modules else hits.assign(module_id=0)
        queries = tuple(convert_column(hits[column], np.int64) for column in ID_COLUMNS)
        known = tuple(convert_column(ids, np.int64) for ids in self.module_ids.T)
        indices = np.empty(len(hits), np.int32)
        map_ranges(lambda start, stop: _search_ids(known, queries, start, stop, indices), len(hits), threads)
        return indices


def build_layout(table: pd.DataFrame, name: str) -> Layout:
    table = table.sort_values(ID_COLUMNS, ignore_index=True)
    ids, modules = table[ID_COLUMNS[:2]].to_numpy(np.int64), build_modules(table)
    starts = np.flatnonzero(np.diff(ids, axis=0, prepend=-1).any(axis=1))
    if not 0 < len(starts) <= MAX_LAYERS:
        raise InputError(f"{name}: the detector has {len(starts)} layers; pairnet takes 1 to {MAX_LAYERS}")
    thicknesses = np.maximum.reduceat(table["module_t"].to_numpy(), starts)
    layers = np.concatenate(list(map(measure_layer, np.split(modules, starts[1:]), thicknesses)), dtype=LAYER)
    order = np.lexsort((layers["position"], ~layers["is_barrel"]))
    modules["layer"] = np.repeat(np.argsort(order), np.diff(starts, append=len(ids)))
    layer_ids = [(int(volume), int(layer)) for volume, layer in ids[starts[order]]]
    return Layout(name, table, modules, layers[order], layer_ids)


def build_detector(layout: Layout, field: FieldSettings, material: MaterialSettings) -> Detector:
    if field.path is not None:
        grid = resample_field_map(Path(field.path).expanduser(), *layout.measure_extent())
        field = replace(field, path=None, grid=grid)
    layers, own_settings = layout.layers.copy(), {(own.volume, own.layer): own for own in material.layers}
    for layer, ids in zip(layers, layout.layer_ids, strict=True):
        set_layer_material(layer, material, own_settings.get(ids))
    cylinders = np.array(
        sorted((c.radius, c.kick, c.loss, material.max_path_factor) for c in material.tubes), PASSIVE_CYLINDER
    )
    geometry = Geometry(layers, int(layers["is_barrel"].sum()), layout.modules, cylinders, build_field(field))
    return Detector(layout, field, material, geometry, np.asfortranarray(layout.table[ID_COLUMNS].to_numpy(np.int64)))
