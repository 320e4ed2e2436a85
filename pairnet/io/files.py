"""One table on disk or in a zip, and the files of one event."""

import os
import re
import zipfile
import zlib
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path, PurePosixPath
from typing import NamedTuple, cast

import pandas as pd
import pyarrow as pa

from pairnet.errors import InputError
from pairnet.event_data.event import TRACKML_ORIGIN, Event, EventOrigin
from pairnet.io.tables import parse_table, validate_table

PARTS = ("hits", "cells", "truth", "particles")
LARGE_ROW_COUNT = 1_000_000
CHECKSUM_BLOCK_BYTES = 1 << 24


class TableFile(NamedTuple):
    path: Path
    member: str = ""  # of the zip at `path`
    member_crc: int = 0

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name or self.path.name

    def compute_checksum(self) -> int:
        if self.member:
            return self.member_crc
        with self.path.open("rb") as file:
            blocks = iter(partial(file.read, CHECKSUM_BLOCK_BYTES), b"")
            return reduce(lambda checksum, block: zlib.crc32(block, checksum), blocks, 0)

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    def read_frame(self) -> pd.DataFrame:
        try:
            if self.member:
                with zipfile.ZipFile(self.path) as archive:
                    data = archive.read(self.member)
            else:
                data = self.path.read_bytes()
        except NotImplementedError as error:
            raise InputError(f"{self}: Python cannot read this zip's compression method; unzip it first") from error
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self}: cannot be read ({getattr(error, 'strerror', None) or error})") from error
        frame = parse_table(data, str(self))
        if len(frame) > LARGE_ROW_COUNT:
            pa.default_memory_pool().release_unused()  # it would keep twice the table's size
        return frame

    def read_table(self, part: str) -> pd.DataFrame:
        return validate_table(self.read_frame(), part, str(self))


@dataclass
class EventFiles:
    """In TrackML's format. A subclass converts another format to the same tables."""

    id: int
    prefix: str
    files: dict[str, TableFile] = field(default_factory=dict)  # by part
    origin: EventOrigin = TRACKML_ORIGIN
    _stats: dict[str, os.stat_result] = field(default_factory=dict, init=False)
    _prefetched: dict[str, Future[pd.DataFrame | None]] = field(default_factory=dict, init=False)

    def get_source(self, part: str) -> str:
        return str(self.files[part])

    def get_file_stat(self, part: str) -> os.stat_result:
        """As at the first call or before a prefetch, so that it reveals any change since the table was read."""
        return self._stats.setdefault(part, self.files[part].path.stat())

    def prefetch_tables(self, parts: Collection[str]) -> None:
        """Start reading those parts on another thread, for the next `read_table` of each."""

        def load_part(part: str) -> pd.DataFrame | None:
            self.get_file_stat(part)
            return self._load_table(part)

        executor = ThreadPoolExecutor(1)
        self._prefetched = {part: executor.submit(load_part, part) for part in parts if part in self.files}
        executor.shutdown(wait=False)

    def _load_table(self, part: str) -> pd.DataFrame | None:
        return self.files[part].read_table(part) if part in self.files else None

    def read_table(self, part: str) -> pd.DataFrame | None:
        return self._prefetched.pop(part).result() if part in self._prefetched else self._load_table(part)

    def read_tracks(self, name: str) -> pd.DataFrame:
        """`hit_id` and `track_id` of the tracks that ACTS wrote beside the event. They may share hits."""
        raise InputError(f"{self.prefix}: acts:{name} needs events that ACTS or ColliderML wrote")

    def read(self, parts: Collection[str] = PARTS) -> Event:
        """The hits, and those of `parts` that exist."""
        hits = cast(pd.DataFrame, self.read_table("hits"))
        self.origin.attach_to(hits)
        others = {part: self.read_table(part) for part in parts if part != "hits"}
        return Event(self.id, hits, **others, files={part: self.get_source(part) for part in self.files})


def list_zip_members(path: Path) -> list[TableFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [TableFile(path, member.filename, member.CRC) for member in archive.infolist()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: not a complete zip file; was its download cut short?") from error


def find_single_table(path: Path) -> TableFile:
    """The file itself, or the only CSV file in a zip such as Kaggle's detectors.zip."""
    if path.suffix.lower() != ".zip":
        return TableFile(path)
    members = [file for file in list_zip_members(path) if re.fullmatch(r"[^.].*\.csv", file.name, re.IGNORECASE)]
    if len(members) != 1:
        raise InputError(f"{path}: expected one CSV file in it, not {len(members)}")
    return members[0]
