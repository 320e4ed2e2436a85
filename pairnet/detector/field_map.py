"""Reading a field map in ACTS's r-z text format."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairnet.detector.settings import check_central_field
from pairnet.errors import InputError

MAP_SHAPE = (24, 97)  # nodes in r from 0, and in z about 0
MAP_DIGITS = 5
MAX_EXTRAPOLATION = 1.05  # of the detector's size over the map's


def resample_field_map(path: Path, max_r: float, max_z: float) -> dict[str, Any]:
    """`br` and `bz` in tesla on MAP_SHAPE nodes up to `max_r` and ±`max_z` mm. A map of z >= 0 is mirrored."""
    from scipy.interpolate import interpn  # slow to load, and only a map needs it

    try:
        rows = np.loadtxt(path, comments=("%", "#"), ndmin=2, encoding="utf-8-sig")
        table = pd.DataFrame(rows, columns=["r", "z", "br", "bz"])
    except ValueError as error:
        raise InputError(f"{path}: expected lines of four numbers, r z Br Bz ({error})") from error
    if table["z"].min() >= 0:
        table = pd.concat([table, table.assign(z=-table["z"], br=-table["br"])[table["z"] > 0]])
    nodes = np.unique(table["r"]), np.unique(table["z"])
    table = table.drop_duplicates(["r", "z"]).sort_values(["r", "z"])
    if len(table) != len(nodes[0]) * len(nodes[1]) or not np.isfinite(rows).all():
        raise InputError(f"{path}: a field map needs a finite Br and Bz at every node of an r-z grid")
    if not len(table) or max(max_r / nodes[0][-1], max_z / min(-nodes[1][0], nodes[1][-1])) > MAX_EXTRAPOLATION:
        raise InputError(
            f"{path}: the map must cover the detector, r < {max_r:.0f} and |z| < {max_z:.0f}; is it in mm?"
        )
    r, z = np.linspace(0, max_r, MAP_SHAPE[0]), np.linspace(-max_z, max_z, MAP_SHAPE[1])
    values = table[["br", "bz"]].to_numpy().reshape(len(nodes[0]), len(nodes[1]), 2)
    br, bz = interpn(nodes, values, (r[:, None], z), bounds_error=False, fill_value=None).transpose(2, 0, 1)
    check_central_field(bz[0, MAP_SHAPE[1] // 2])
    return {"max_r": max_r, "max_z": max_z, "br": br.round(MAP_DIGITS).tolist(), "bz": bz.round(MAP_DIGITS).tolist()}
