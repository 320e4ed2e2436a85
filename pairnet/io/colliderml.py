"""Reading ColliderML's Parquet shards, in which a row is an event and each other column is a list."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pairnet.errors import InputError
from pairnet.event_data.event import COLLIDERML, EventOrigin
from pairnet.io.files import EventFiles, TableFile
from pairnet.io.tables import validate_table

ORIGIN = EventOrigin(COLLIDERML, "odd")
# For each part, the columns that are read and their names here. The first identifies the part's shards.
COLUMNS = {
    "hits": {"surface_id": "module_id", **{name: name for name in ("x", "y", "z", "volume_id", "layer_id")}},
    "truth": {"particle_id": "particle_id", **{f"true_{axis}": f"t{axis}" for axis in "xyz"}},
    "particles": {"pdg_id": "particle_type", "charge": "q", "primary": "primary"}
    | {name: name for name in ("particle_id", "vx", "vy", "vz", "px", "py", "pz")},
    "tracks": {"hit_ids": "hit_ids"},
}
TABLE_NAMES = ("tracker_hits", "particles", "tracks")  # in the paths of shards that belong together
READ_BUFFER_BYTES = 1 << 20
CACHED_ROW_COUNT = 8  # that a shard keeps, since threads request events slightly out of order
OPEN_SHARD_COUNT = 8


class _RowStream:
    """Decodes one row at a time, since a row group can hold gigabytes."""

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self.file = pq.ParquetFile(path, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
        self.columns = [name for name in columns if name in self.file.schema_arrow.names]
        sizes = [self.file.metadata.row_group(i).num_rows for i in range(self.file.num_row_groups)]
        self.group_starts, self.lock = np.cumsum([0, *sizes]), threading.Lock()
        self.batches: Iterator[pa.RecordBatch] = iter(())
        self.rows: dict[int, pa.RecordBatch] = {}
        self.next_row = self.end_row = 0

    def read_row(self, row: int) -> pa.RecordBatch:
        with self.lock:
            if row not in self.rows and not self.next_row <= row < self.end_row:
                group = int(np.searchsorted(self.group_starts, row, "right")) - 1
                self.batches = self.file.iter_batches(1, [group], self.columns, use_threads=False)
                self.next_row, self.end_row = self.group_starts[group : group + 2]
            while row not in self.rows:
                self.rows[self.next_row] = next(self.batches)
                self.next_row += 1
                if len(self.rows) > CACHED_ROW_COUNT:
                    del self.rows[next(iter(self.rows))]
            return self.rows[row]


@lru_cache(OPEN_SHARD_COUNT)
def _open_stream(path: Path, part: str, _modification_time: int) -> _RowStream:
    return _RowStream(path, COLUMNS[part])


@dataclass
class ColliderMlEventFiles(EventFiles):
    rows: dict[str, int] = field(default_factory=dict)  # of this event, in each file

    def get_source(self, part: str) -> str:
        return f"{self.files[part]}, event {self.id}"

    def _read_lists(self, part: str) -> dict[str, pa.Array]:
        path = self.files[part].path
        try:
            batch = _open_stream(path, part, path.stat().st_mtime_ns).read_row(self.rows[part])
        except (OSError, pa.ArrowException) as error:
            _open_stream.cache_clear()
            raise InputError(f"{self.get_source(part)}: damaged or cut short ({error})") from error
        return {COLUMNS[part][name]: batch[name].flatten() for name in batch.schema.names}

    def _load_table(self, part: str) -> pd.DataFrame | None:
        if part not in self.files:
            return None
        lists = self._read_lists(part)
        if len({len(values) for values in lists.values()}) > 1:
            raise InputError(f"{self.get_source(part)}: its lists differ in length")
        frame = pd.DataFrame({name: values.to_numpy(zero_copy_only=False) for name, values in lists.items()})
        if part == "particles" and "primary" not in frame:  # the earlier schema
            frame["primary"] = np.hypot(frame["vx"], frame["vy"]) < 1
        return validate_table(frame.assign(hit_id=np.arange(len(frame))), part, self.get_source(part))

    def read_tracks(self, name: str) -> pd.DataFrame:
        """A shard holds one tracker's tracks, whatever the `name`."""
        hit_ids = (
            self._read_lists("tracks")["hit_ids"] if "tracks" in self.files else pa.array([], pa.list_(pa.int64()))
        )
        columns = {"hit_id": hit_ids.flatten(), "track_id": hit_ids.value_parent_indices()}
        return pd.DataFrame({column: values.to_numpy().astype(np.int64) for column, values in columns.items()})


def _list_parts(path: Path) -> list[str]:
    """Those that a file supplies; none unless it is a shard."""
    try:
        schema = pq.read_schema(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a complete Parquet file; was its download cut short?") from error
    lists = {column.name for column in schema if pa.types.is_nested(column.type)}
    if "event_id" not in schema.names or len(lists) < len(schema) - 1:
        return []
    if {"surface_id", "x"} <= lists:
        return ["hits", "truth"] if "particle_id" in lists else ["hits"]
    return [part for part in ("particles", "tracks") if next(iter(COLUMNS[part])) in lists]


def find_colliderml_events(paths: Iterable[Path]) -> list[EventFiles]:
    """The events in those of `paths` that are shards, and in the shards of the other tables beside them."""
    hits_name, *other_names = TABLE_NAMES
    paths = {path.resolve() for path in paths}
    siblings = (Path(str(path).replace(hits_name, name)) for path in paths for name in other_names)
    events: dict[int, ColliderMlEventFiles] = {}
    for path in sorted(paths | set(filter(Path.exists, siblings))):
        if not (parts := _list_parts(path)):
            continue
        for row, event_id in enumerate(pq.ParquetFile(path).read(["event_id"])["event_id"].to_pylist()):
            event = events.setdefault(event_id, ColliderMlEventFiles(event_id, f"event {event_id}", origin=ORIGIN))
            if parts[0] in event.files:
                raise InputError(f"{event.files[parts[0]]} and {path} both hold event {event_id}; name one of them")
            event.files |= dict.fromkeys(parts, TableFile(path))
            event.rows |= dict.fromkeys(parts, row)
    if events and not any("hits" in event.files for event in events.values()):
        raise InputError(f"{min(paths)}: no {hits_name} shard is beside these ColliderML files")
    return [events[event_id] for event_id in sorted(events) if "hits" in events[event_id].files]
