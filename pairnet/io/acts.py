"""Reading ACTS's CSV output: measurements, cells, truth, tracks and geometry."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, IntArray
from pairnet.detector.module_table import FLOAT_COLUMNS, ID_COLUMNS, PLACEMENT_COLUMNS, SHAPE_COLUMNS
from pairnet.errors import InputError
from pairnet.event_data.event import ACTS, EventOrigin
from pairnet.io.files import EventFiles, TableFile
from pairnet.io.tables import validate_table

GEOMETRY_FILE, TRACKS_PREFIX = "detectors.csv", "tracks_"
# The part that each of ACTS's files supplies. Of several for one part, the last is taken.
PARTS_BY_FILE = {
    "measurements": "hits",
    "cells": "cells",
    "measurement-simhit-map": "truth",
    **dict.fromkeys(["hits", "simhits"], "simulated_hits"),
    **dict.fromkeys(["particles", "particles_initial", "particles_simulated"], "particles"),
}
# The lowest bit and the bit count of each field.
GEOMETRY_ID_FIELDS = {"volume_id": (56, 8), "layer_id": (36, 12), "module_id": (8, 20)}
BARCODE_FIELDS = {"pv": (52, 12), "sv": (40, 12), "part": (24, 16), "gen": (16, 8), "subpart": (0, 16)}
RECTANGLE, TRAPEZOID = 6, 7  # values of bounds_type


def _extract_bits(values: Array, shift: int, count: int) -> IntArray:
    return (values.astype(np.uint64) >> np.uint64(shift)).astype(np.int64) & (1 << count) - 1


def _get_particle_ids(frame: pd.DataFrame, source: str) -> IntArray:
    """The barcode as one integer, as older releases of ACTS write it."""
    if "particle_id" in frame:
        return validate_table(frame, "blacklist_particles", source)["particle_id"].to_numpy(np.int64)
    table = validate_table(frame, "acts_barcode", source)
    return np.sum([table[f"particle_id_{name}"].to_numpy() << bit for name, (bit, _) in BARCODE_FIELDS.items()], axis=0)


def _read_measurements(file: TableFile) -> pd.DataFrame:
    table = file.read_table("acts_measurements")
    columns = {"hit_id": table["measurement_id"], **{axis: table[f"global_{axis}"] for axis in "xyz"}}
    geometry_ids = table["geometry_id"].to_numpy()
    ids = {name: _extract_bits(geometry_ids, *bits) for name, bits in GEOMETRY_ID_FIELDS.items()}
    # ACTS writes a variance of 0 for a coordinate that is not measured.
    variances = {"sigma_u": table["var_local0"], "sigma_v": table["var_local1"]}
    errors = {name: np.sqrt(variance.where(variance > 0, np.inf)) for name, variance in variances.items()}
    return pd.DataFrame(columns | ids | errors)


def _read_cells(file: TableFile) -> pd.DataFrame | None:
    """None if the file has no rows, as after digitization by smearing."""
    cells = file.read_table("acts_cells").set_axis(["hit_id", "ch0", "ch1", "value"], axis=1)
    return cells if len(cells) else None


def _read_particles(file: TableFile) -> pd.DataFrame:
    frame = file.read_frame()
    ids = _get_particle_ids(frame, str(file))
    is_primary = _extract_bits(ids, *BARCODE_FIELDS["gen"]) == 0
    return validate_table(frame.assign(particle_id=ids, primary=is_primary), "particles", str(file))


def convert_geometry(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """The table of modules from ACTS's `detectors.csv`. Its READOUT_COLUMNS are NaN, since ACTS states none."""
    table = validate_table(frame, "acts_detector", source).query("module_id > 0")
    if len(others := table.query(f"bounds_type not in ({RECTANGLE}, {TRAPEZOID})")):
        raise InputError(f"{source}: a module has bounds_type {others['bounds_type'].iloc[0]}; pairnet takes 6 and 7")
    a, b, c, d = (table[f"bound_param{i}"] for i in range(4))
    shapes = np.where(table["bounds_type"] == RECTANGLE, np.maximum([-a, -a, -b], [c, c, d]), [a, b, c])
    table = table.assign(**dict(zip(SHAPE_COLUMNS, shapes, strict=True)))
    return table[ID_COLUMNS + PLACEMENT_COLUMNS + SHAPE_COLUMNS].reindex(columns=ID_COLUMNS + FLOAT_COLUMNS)


@dataclass
class ActsEventFiles(EventFiles):
    @classmethod
    def from_files(cls, event: EventFiles) -> "ActsEventFiles":
        """From files that are keyed by the part of their name."""
        files = {part: event.files[name] for name, part in PARTS_BY_FILE.items() if name in event.files}
        tracks = {name: file for name, file in event.files.items() if name.startswith(TRACKS_PREFIX)}
        file = next(iter(event.files.values()))
        paths = (file.path.parent.resolve() / name for name in (GEOMETRY_FILE, f"{GEOMETRY_FILE}.gz"))
        geometry = next((str(path) for path in paths if path.exists()), None)
        return cls(event.id, event.prefix, files | tracks, EventOrigin(ACTS, geometry))

    def _read_truth(self) -> pd.DataFrame:
        """A measurement that merges several particles goes to the first."""
        file, links = self.files["simulated_hits"], self.files["truth"].read_table("acts_hit_map")
        hits = file.read_frame()
        hits = hits.assign(particle_id=_get_particle_ids(hits, str(file)))
        if not links["hit_id"].between(0, len(hits) - 1).all():
            raise InputError(f"{self.files['truth']}: it names rows that {file.name} lacks; is that another event's?")
        links = links.drop_duplicates("measurement_id")
        truth = hits.iloc[links["hit_id"].to_numpy()].assign(hit_id=links["measurement_id"].to_numpy())
        return validate_table(truth, "truth", str(file))

    def _load_table(self, part: str) -> pd.DataFrame | None:
        if part == "hits" and part not in self.files:
            raise InputError(f"{self.prefix}: no -measurements.csv file; it is the input, and ACTS's hits are truth")
        if part not in self.files or (part == "truth" and "simulated_hits" not in self.files):
            return None
        if part == "truth":
            return self._read_truth()
        return {"hits": _read_measurements, "cells": _read_cells, "particles": _read_particles}[part](self.files[part])

    def read_tracks(self, name: str) -> pd.DataFrame:
        if (file := self.files.get(TRACKS_PREFIX + name.lower())) is None:
            raise InputError(f"{self.prefix}: no -{TRACKS_PREFIX}{name}.csv file")
        frame = file.read_frame()
        if "Measurements_ID" not in frame:
            raise InputError(f"{file}: missing column Measurements_ID")
        table = frame.assign(hit_id=frame["Measurements_ID"].astype(str).str.findall(r"\d+")).explode("hit_id")
        return validate_table(table.dropna(subset="hit_id"), "submission", str(file))
