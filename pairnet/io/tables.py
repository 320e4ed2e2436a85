"""Reading one table, and checking its columns."""

import csv
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from isal import igzip
from isal.igzip_lib import IsalError

from pairnet.detector.module_table import FLOAT_COLUMNS, ID_COLUMNS, PLACEMENT_COLUMNS
from pairnet.errors import InputError


class Schema(NamedTuple):
    integers: list[str]
    floats: list[str]
    unique: list[str]  # columns that together identify a row
    optional: tuple[str, ...] = ()  # may be missing; those that are not listed above are kept as they are


ERROR_COLUMNS = ("sigma_u", "sigma_v")  # mm; infinite for a coordinate that is not measured
SCHEMAS = {
    "hits": Schema(["hit_id", *ID_COLUMNS], ["x", "y", "z"], ["hit_id"], ("volume_id", "module_id", *ERROR_COLUMNS)),
    "cells": Schema(["hit_id", "ch0", "ch1"], ["value"], []),
    "truth": Schema(
        ["hit_id", "particle_id"], ["weight"], ["hit_id"], ("weight", "tx", "ty", "tz", "tpx", "tpy", "tpz")
    ),
    "particles": Schema(
        ["particle_id"],
        ["vx", "vy", "vz", "px", "py", "pz"],
        ["particle_id"],
        ("particle_type", "q", "nhits", "primary"),
    ),
    "blacklist_hits": Schema(["hit_id"], [], []),
    "blacklist_particles": Schema(["particle_id"], [], []),
    "submission": Schema(["event_id", "hit_id", "track_id"], [], [], ("event_id",)),
    "detector": Schema(ID_COLUMNS, FLOAT_COLUMNS, ID_COLUMNS, ("readout_hu",)),
    "acts_measurements": Schema(
        ["measurement_id", "geometry_id"],
        ["global_x", "global_y", "global_z", "var_local0", "var_local1"],
        ["measurement_id"],
    ),
    "acts_cells": Schema(["measurement_id", "channel0", "channel1"], ["value"], []),
    "acts_hit_map": Schema(["measurement_id", "hit_id"], [], []),
    "acts_barcode": Schema([f"particle_id_{name}" for name in ("pv", "sv", "part", "gen", "subpart")], [], []),
    "acts_detector": Schema(
        [*ID_COLUMNS, "bounds_type"], [*PLACEMENT_COLUMNS, *(f"bound_param{i}" for i in range(4))], []
    ),
}
_HEADER = re.compile(
    rb"^[^\r\n]*\b(?:hit|particle|module|measurements?)[_ ]id(?:_pv)?\b[^\r\n]*", re.IGNORECASE | re.MULTILINE
)
_HEADER_SEARCH_BYTES = 1 << 16
_MAX_DETAIL_LENGTH = 160  # characters of a library's message


def parse_table(data: bytes, source: str) -> pd.DataFrame:
    """The table in the bytes of a `.csv`, `.csv.gz` or `.parquet` file."""
    try:
        if source.lower().endswith(".parquet"):
            return pd.read_parquet(pa.BufferReader(data))
        return _parse_csv(igzip.decompress(data) if source.lower().endswith(".gz") else data, source)
    except (OSError, EOFError, IsalError, pa.ArrowException) as error:  # type: ignore[misc]
        raise InputError(f"{source}: damaged or cut short ({ascii(str(error))[1:-1][:_MAX_DETAIL_LENGTH]})") from error


def find_header(data: bytes, source: str) -> re.Match[bytes]:
    header = _HEADER.search(data[:_HEADER_SEARCH_BYTES].replace(b"\r", b"\n"))
    if header is None:
        raise InputError(f"{source}: no header line with an id column; expected a UTF-8 CSV table")
    return header


def _parse_csv(data: bytes, source: str) -> pd.DataFrame:
    header = find_header(data, source)
    line = header[0].decode("utf-8-sig", "replace")
    separator = max(",;\t|", key=line.count)
    names = next(csv.reader([line], delimiter=separator))
    body = memoryview(data)[header.end() :]
    if not data[header.end() : header.end() + _HEADER_SEARCH_BYTES].strip():
        return pd.DataFrame(columns=names, dtype=float)
    decimal = "," if separator != "," and b"," in data else "."
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, invalid_row_handler=lambda row: "error" if row.text.strip() else "skip"
        ),
        pyarrow.csv.ConvertOptions(
            decimal_point=decimal, strings_can_be_null=True, column_types={"geometry_id": pa.uint64()}
        ),
    )
    if any(column.null_count for column in table.columns):
        # Empty rows go before pandas sees them, or it would round the ids through floats.
        table = table.filter(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))
    return pd.DataFrame(table.to_pandas(use_threads=False))


def _check_hit_id_limit(column: pd.Series, source: str) -> None:
    if column.name == "hit_id" and column.dtype.kind != "i" and len(column) and int(column.max()) >= 2**63:
        raise InputError(f"{source}: a hit_id is above the limit of 2^63 - 1")


def _convert_column(column: pd.Series, is_integer: bool, source: str) -> pd.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        _check_hit_id_limit(column, source)
        return column if is_integer else column.astype(float)
    numbers = pd.to_numeric(column, errors="coerce")
    values = numbers.to_numpy(None if isinstance(numbers.dtype, np.dtype) else float)
    is_valid = np.isfinite(values) & (values == values.round()) if is_integer else np.isfinite(values)
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        expected = "an integer" if is_integer else "a finite number"
        raise InputError(f"{source}: {column.name} in data row {row + 1} is {str(column.iloc[row])!r}, not {expected}")
    if not is_integer:
        return numbers.astype(values.dtype)
    _check_hit_id_limit(numbers, source)
    if numbers.dtype.kind == "f" and np.abs(values).max(initial=0) > 2 ** (np.finfo(values.dtype).nmant + 1):
        raise InputError(f"{source}: {column.name} was rounded through floats; save the original ids as integers")
    return numbers.astype(np.int64)


def _complete_table(table: pd.DataFrame, part: str, source: str) -> pd.DataFrame:
    """With the defaults of the optional columns that other code relies on."""
    if part == "hits" and "volume_id" not in table:
        table["volume_id"] = 0
    if part == "truth" and "weight" not in table:
        table["weight"] = (is_signal := table["particle_id"] != 0) / max(is_signal.sum(), 1)
    if part == "detector" and "readout_hu" not in table:
        table["readout_hu"] = table[["module_minhu", "module_maxhu"]].max(axis=1)
    for column in (column for column in ERROR_COLUMNS if column in table):
        table[column] = pd.to_numeric(table[column], errors="coerce")
        if not (table[column] > 0).all():
            raise InputError(f"{source}: {column} must be above 0, or inf for a coordinate that is not measured")
    return table


def validate_table(frame: pd.DataFrame, part: str, source: str) -> pd.DataFrame:
    """The columns of `part`, as validated numbers. `source` begins each message."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{source}: expected a pandas DataFrame, not {type(frame).__name__}")
    schema = SCHEMAS[part]
    if frame.index.name in schema.integers and frame.index.name not in frame:
        frame = frame.reset_index()
    frame = frame.reset_index(drop=True).rename(columns=lambda column: str(column).strip().lower().replace(" ", "_"))
    required = [
        column for column in schema.integers + schema.floats if column in frame or column not in schema.optional
    ]
    if missing := [column for column in required if column not in frame]:
        if part == "hits" and "geometry_id" in frame:
            raise InputError(f"{source}: these are ACTS's simulated hits; the input is its -measurements.csv file")
        raise InputError(f"{source}: missing column {', '.join(missing)}")
    if duplicates := [column for column in frame.columns[frame.columns.duplicated()] if column in required]:
        raise InputError(f"{source}: column {duplicates[0]} appears twice")
    columns = {column: _convert_column(frame[column], column in schema.integers, source) for column in required}
    columns |= {column: frame[column] for column in schema.optional if column in frame and column not in required}
    table = _complete_table(pd.DataFrame(columns, copy=False), part, source)
    if schema.unique and not table.set_index(schema.unique).index.is_unique:
        repeated = table.loc[table.duplicated(schema.unique), schema.unique].iloc[0]
        raise InputError(f"{source}: {', '.join(f'{key} {value}' for key, value in repeated.items())} is repeated")
    return table
