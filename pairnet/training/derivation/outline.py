"""The layers of a detector that has no geometry file, from the positions of its hits."""

from itertools import product

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray
from pairnet.detector.layers import UNIFORM_SIGMA
from pairnet.detector.module_table import FLOAT_COLUMNS, ID_COLUMNS, LAYER_COLUMNS
from pairnet.detector.settings import LayerMaterial
from pairnet.errors import InputError

MIN_LAYER_HITS = 10
MAX_RELATIVE_THICKNESS = 0.4  # of a layer's shell, over its distance from the origin
MIN_HALF_LENGTH = 1.0  # mm, added to each band of hits
INITIAL_RELATIVE_PITCH = 0.03  # over the radius. It is coarse, since the calibration converges best from above


def _split_at_gap(coordinates: FloatArray) -> list[tuple[float, float]]:
    """The two ranges on either side of the widest gap."""
    ordered = np.sort(coordinates)
    gap = np.argmax(np.diff(ordered))
    return [(ordered[0], ordered[gap]), (ordered[gap + 1], ordered[-1])]


def _build_layer_outline(r: FloatArray, z: FloatArray, name: str) -> list[dict[str, float]]:
    is_barrel = np.ptp(r) < np.ptp(z)
    normal, coordinate = (r, z) if is_barrel else (z, r)
    bands = _split_at_gap(coordinate)
    if len(r) < MIN_LAYER_HITS:
        raise InputError(f"{name} has {len(r)} hits; deriving its shape needs {MIN_LAYER_HITS}, so add events")
    is_split = is_barrel and bands[1][0] - bands[0][1] > 0.7 * np.ptp(z)
    if is_split or np.ptp(normal) > MAX_RELATIVE_THICKNESS * np.abs(normal).max():
        raise InputError(f"{name} is neither one barrel nor one disc; give each its own layer_id, or add volume_id")
    axes = {"rot_yu": 1, "rot_zv": 1, "rot_xw": 1} if is_barrel else {"rot_yu": 1, "rot_xv": 1, "rot_zw": 1}
    rows = []
    for face, (low, high) in product((normal.min(), normal.max()), bands):
        center = dict(zip(("cx", "cz") if is_barrel else ("cz", "cx"), (face, (low + high) / 2), strict=True))
        pitches = dict.fromkeys(("pitch_u", "pitch_v"), INITIAL_RELATIVE_PITCH * r.mean())
        rows.append(axes | center | pitches | {"module_hv": (high - low) / 2 + MIN_HALF_LENGTH})
    return rows


def derive_outline(hits: pd.DataFrame) -> pd.DataFrame:
    """A table of modules without width: the lines at phi = 0 that bound each layer's hits."""
    rows = []
    for _, group in hits.groupby(LAYER_COLUMNS):
        volume, layer = (int(group[column].iloc[0]) for column in LAYER_COLUMNS)
        x, y, z = group[["x", "y", "z"]].to_numpy(float).T
        outline = _build_layer_outline(np.hypot(x, y), z, f"volume {volume} layer {layer}") if len(x) > 1 else []
        rows += [dict(zip(ID_COLUMNS, (volume, layer, i), strict=True)) | row for i, row in enumerate(outline)]
    return pd.DataFrame(rows).reindex(columns=ID_COLUMNS + FLOAT_COLUMNS).fillna(0.0)


def widen_outline(table: pd.DataFrame, layers: list[LayerMaterial]) -> pd.DataFrame:
    """With the pitches that the layers' resolutions imply. A hit is a cell's center, so each layer grows by half."""
    sigmas = pd.DataFrame([vars(layer) for layer in layers]).set_index(["volume", "layer"])
    pitches = sigmas.loc[pd.MultiIndex.from_frame(table[LAYER_COLUMNS]), ["sigma_u", "sigma_v"]] / UNIFORM_SIGMA
    pitch_u, pitch_v = pitches.to_numpy().T
    return table.assign(pitch_u=pitch_u, pitch_v=pitch_v, module_hv=table["module_hv"] + pitch_v / 2)
