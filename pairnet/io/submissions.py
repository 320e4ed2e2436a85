"""Reading a submission of many events one event at a time."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pairnet.errors import InputError
from pairnet.io.tables import find_header, parse_table, validate_table

BLOCK_BYTES, BLOCK_ROWS = 1 << 22, 1 << 18
COLUMNS = ["hit_id", "track_id"]


def _read_blocks(path: Path) -> Iterator[pd.DataFrame]:
    if path.suffix.lower() == ".parquet":
        yield from (batch.to_pandas() for batch in pq.ParquetFile(path).iter_batches(BLOCK_ROWS))
        return
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        header = b""
        while block := file.read(BLOCK_BYTES) + file.readline():
            yield parse_table(header + block, str(path).removesuffix(path.suffix * (path.suffix.lower() == ".gz")))
            header = header or find_header(block, str(path))[0] + b"\n"


class SubmissionFile:
    """Its rows are sorted into a temporary file for each event, so that memory does not grow with their number."""

    def __init__(self, path: Path) -> None:
        self.directory = tempfile.TemporaryDirectory()
        self.event_ids: set[int | None] = set()  # None without an event_id column
        try:
            for block in _read_blocks(path):
                table = validate_table(block, "submission", str(path))
                for event_id, rows in table.groupby("event_id") if "event_id" in table else [(None, table)]:
                    self._append_rows(event_id if event_id is None else int(str(event_id)), rows)
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from error

    def _append_rows(self, event_id: int | None, rows: pd.DataFrame) -> None:
        self.event_ids.add(event_id)
        with Path(self.directory.name, str(event_id)).open("ab") as file:
            file.write(rows[COLUMNS].astype(np.int64).to_numpy().tobytes())

    def read_event(self, event_id: int) -> pd.DataFrame:
        path = Path(self.directory.name, str(event_id if event_id in self.event_ids else None))
        return pd.DataFrame(np.fromfile(path, np.int64).reshape(-1, len(COLUMNS)), columns=COLUMNS)
