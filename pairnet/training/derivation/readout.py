"""The pitches and the thickness of the sensors, which ACTS's geometry file does not state."""

import numpy as np
import pandas as pd

from pairnet.detector.layers import UNIFORM_SIGMA
from pairnet.detector.module_table import AXIS_COLUMNS, CENTER_COLUMNS, ID_COLUMNS
from pairnet.event_data.event import Event

SENSOR_KEYS = ["volume_id", "module_maxhu", "module_hv"]  # with the layer, modules that share them share a readout
MIN_CLUSTERS = 20  # to measure a readout
THICKNESS_QUANTILE = 0.05  # of the clusters' value sums: the paths at normal incidence
THICKNESS_RANGE, DEFAULT_THICKNESS = (0.03, 0.9), 0.2  # mm; outside the range, values are not paths
DEFAULT_PITCH = 0.1  # mm, of a sensor with no hits
PITCH_DECIMALS = 5


def _list_clusters(event: Event, table: pd.DataFrame) -> pd.DataFrame:
    """Each hit with its module, its local position, and the mean channels and the value sum of its cells."""
    hits = event.hits.merge(table, on=ID_COLUMNS)
    offsets = hits[["x", "y", "z"]].to_numpy() - hits[CENTER_COLUMNS].to_numpy()
    hits = hits.assign(**{axis: (offsets * hits[AXIS_COLUMNS[axis]].to_numpy()).sum(axis=1) for axis in "uv"})
    if event.cells is None:
        return hits.assign(ch0=np.nan, ch1=np.nan, value=np.nan)
    return hits.join(event.cells.groupby("hit_id").agg({"ch0": "mean", "ch1": "mean", "value": "sum"}), on="hit_id")


def _measure_readout(hits: pd.DataFrame, module: pd.Series) -> dict[str, float]:
    """From the cells if there are enough, and otherwise from the errors, with a `module_t` of 0."""
    clusters, readout = hits.dropna(subset="ch0"), {"module_t": 0.0, "readout_hu": module["module_maxhu"]}
    for axis, channel, length in (("u", "ch0", 2 * module["module_maxhu"]), ("v", "ch1", 2 * module["module_hv"])):
        if len(clusters) >= MIN_CLUSTERS and clusters[channel].nunique() > 1:
            pitch, first_center = np.polyfit(clusters[channel], clusters[axis], 1)
            readout |= {"readout_hu": round(pitch / 2 - first_center, 2)} if axis == "u" else {}
        else:
            sigmas = hits.get(f"sigma_{axis}", pd.Series(dtype=float))
            pitch = sigmas.median() / UNIFORM_SIGMA if len(sigmas) else DEFAULT_PITCH
        readout[f"pitch_{axis}"] = round(min(pitch, length), PITCH_DECIMALS)
    if len(clusters):
        thickness = clusters["value"].quantile(THICKNESS_QUANTILE)
        readout["module_t"] = (
            thickness if THICKNESS_RANGE[0] < thickness < THICKNESS_RANGE[1] else DEFAULT_THICKNESS
        ) / 2
    return readout


def derive_readout(table: pd.DataFrame, events: list[Event]) -> pd.DataFrame:
    """`table` with its READOUT_COLUMNS filled. A layer with few hits takes those of its volume's like modules."""
    hits, table = pd.concat(_list_clusters(event, table) for event in events), table.copy()
    for key, modules in table.groupby(SENSOR_KEYS):
        alike = hits[(hits[SENSOR_KEYS].to_numpy() == np.array(key)).all(axis=1)]
        for layer_id, layer in modules.groupby("layer_id"):
            own = alike[alike["layer_id"] == layer_id]
            readout = _measure_readout(own if len(own) >= MIN_CLUSTERS else alike, layer.iloc[0])
            table.loc[layer.index, list(readout)] = list(readout.values())
    has_cells = table["module_t"] > 0
    table.loc[~has_cells, "module_t"] = table["module_t"][has_cells].median() if has_cells.any() else 0.0
    return table
