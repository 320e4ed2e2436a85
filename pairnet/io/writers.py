"""Writing files atomically."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from pairnet.event_data.event import Event


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is complete."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("w+b") as file:
            yield file
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), error.filename or str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with open_atomic(path) as file:
        table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_header="none"))


def convert_tracks_to_arrow(tracks: pd.DataFrame) -> pa.Table:
    """With the types of the lists given, since an event without tracks would leave them undefined. NaN stays NaN."""
    types = {name: pa.list_(pa.int64() if name == "hit_ids" else pa.float64()) for name in tracks.select_dtypes(object)}
    return pa.table({name: pa.array(tracks[name], types.get(name), from_pandas=False) for name in tracks})


class TableWriter(ExitStack):
    """Appends tables to a Parquet file, whose schema is that of the first."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file, self.writer = file, None

    def write_table(self, table: pa.Table) -> None:
        self.writer = writer = self.writer or self.enter_context(pq.ParquetWriter(self.file, table.schema))
        writer.write_table(table.cast(writer.schema))


def write_root(tables: Iterable[pa.Table], path: Path) -> None:
    """A TTree named `tracks`."""
    import awkward  # these come with the `root` extra
    import uproot

    def convert_column(column: pa.Array) -> Any:
        if pa.types.is_list(column.type):
            return awkward.unflatten(column.flatten().to_numpy(), column.value_lengths().to_numpy())
        return column.to_numpy(zero_copy_only=False)

    with open_atomic(path) as file, uproot.recreate(file) as root:
        for table in tables:
            columns = {name: convert_column(table[name].combine_chunks()) for name in table.column_names}
            columns["charge"] = columns["charge"].astype("int32")  # ROOT reads a one-byte branch as a character
            if "tracks" not in root:
                root.mktree("tracks", {name: awkward.type(values).content for name, values in columns.items()})
            root["tracks"].extend(columns)


def write_event(event: Event, directory: Path) -> Path:
    """Write the parts that an event has, and return their prefix. The hits go last, since they make it an event."""
    prefix = directory / f"event{event.id:09d}"
    directory.mkdir(parents=True, exist_ok=True)
    for part in ("particles", "truth", "cells", "hits"):
        if (table := getattr(event, part)) is not None:
            write_csv(table, Path(f"{prefix}-{part}.csv"))
    return prefix
