"""The output directory of `pairnet reconstruct`: its configuration, its finished events and its outputs."""

import json
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

from pairnet.cli.common import OVERWRITE_HINT
from pairnet.cli.records import list_changed_settings, write_json
from pairnet.errors import InputError
from pairnet.io.files import TableFile
from pairnet.io.writers import convert_tracks_to_arrow, open_atomic, write_csv, write_root

RECORD_FILE, SUBMISSION_FILE, PARTS_DIRECTORY = "run.json", "submission.csv", ".unfinished"
TRACKS_FILE, ROOT_FILE, PAIRS_FILE = "tracks.parquet", "tracks.root", "pairs.parquet"
CONFIGURATION_KEY, SOURCES_KEY = "recipe", "sources"  # in the record
# Searching for repeated values takes most of the time to write a table, so only columns that have them are encoded.
DICTIONARY_COLUMNS = {TRACKS_FILE: False, PAIRS_FILE: ["event_id", "hit_id_a"]}


class EventResult(NamedTuple):
    summary: dict[str, Any]  # the event's entry in the record
    submission: pd.DataFrame
    tracks: pd.DataFrame
    pairs: pd.DataFrame | None


def read_record(path: Path) -> dict[str, Any] | None:
    """None if the file is missing, or is not a pairnet run's."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        return record if "versions" in record[CONFIGURATION_KEY] else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _read_part(path: Path) -> pa.Table:
    """In Arrow's own format, so that each event's rows are encoded as Parquet only once."""
    return pyarrow.feather.read_table(path, use_threads=False)


class RunDirectory:
    """Each event's outputs stay in a hidden directory until all exist.

    A run can therefore resume, and an earlier run's outputs are replaced only by complete files.
    """

    def __init__(self, path: Path, configuration: dict[str, Any], overwrite: bool, sources: dict[str, Any]) -> None:
        """`sources` are recorded but not compared, since files may move between two runs."""
        self.sources = sources
        self.path, self.configuration, self.parts = path, configuration, path / PARTS_DIRECTORY
        self.table_names = [TRACKS_FILE] + [PAIRS_FILE] * configuration["pairs"]
        self.summaries: dict[int, dict[str, Any]] = {}  # by event id
        self.is_finished = False
        record, unfinished_record = read_record(path / RECORD_FILE), read_record(self.parts / RECORD_FILE)
        self.earlier_configuration = record[CONFIGURATION_KEY] if record else {}
        existing = [name for name in (SUBMISSION_FILE, *self.table_names, ROOT_FILE) if (path / name).exists()]
        if overwrite:
            shutil.rmtree(self.parts, ignore_errors=True)
        elif record is None and (path / RECORD_FILE).exists() and not unfinished_record:
            raise InputError(f"{path / RECORD_FILE} is not a pairnet run; {OVERWRITE_HINT}")
        elif unfinished_record:
            self._check_configuration(unfinished_record)
            summaries = (json.loads(part.read_bytes()) for part in self.parts.glob("event*.json"))
            self.summaries = {summary["event"]: summary for summary in summaries}
        elif record and (existing or self.parts.exists()):
            self._check_configuration(record)
            self.is_finished = "events" in record and {SUBMISSION_FILE, *self.table_names} <= set(existing)
            self.summaries = {summary["event"]: summary for summary in record["events"]} if self.is_finished else {}
        elif existing:
            raise InputError(f"{path} already holds {existing[0]}; {OVERWRITE_HINT}")

    def _check_configuration(self, record: dict[str, Any]) -> None:
        changes = list_changed_settings(
            dict.fromkeys(self.configuration) | record[CONFIGURATION_KEY], self.configuration
        )
        if changed := dict.fromkeys(key.partition(".")[0] for key, _ in changes):
            raise InputError(f"{self.path} holds a run that differs in {', '.join(changed)}; {OVERWRITE_HINT}")

    def _write_record(self, directory: Path, is_complete: bool = False) -> None:
        events = {"events": [self.summaries[i] for i in sorted(self.summaries)]} if is_complete else {}
        write_json({CONFIGURATION_KEY: self.configuration, SOURCES_KEY: self.sources} | events, directory / RECORD_FILE)

    def _get_part_path(self, event_id: int, name: str) -> Path:
        return self.parts / f"event{event_id:09d}.{name.replace('.parquet', '.arrow')}"

    def add_event(self, result: EventResult) -> None:
        event_id, tables = result.summary["event"], {TRACKS_FILE: convert_tracks_to_arrow(result.tracks)}
        if result.pairs is not None:
            tables[PAIRS_FILE] = pa.Table.from_pandas(result.pairs, preserve_index=False)
        if not self.summaries:
            self.parts.mkdir(exist_ok=True)
            self._write_record(self.parts)
        write_csv(result.submission, self._get_part_path(event_id, SUBMISSION_FILE))
        for name, table in tables.items():
            with open_atomic(self._get_part_path(event_id, name)) as file:
                pyarrow.feather.write_feather(table, file, compression="uncompressed")
        write_json(result.summary, self._get_part_path(event_id, "json"))
        self.summaries[event_id] = result.summary

    @cached_property
    def _joined_submission(self) -> pd.DataFrame:
        return TableFile(self.path / SUBMISSION_FILE).read_table("submission")

    def read_submission(self, event_id: int) -> pd.DataFrame:
        if self.is_finished:
            return self._joined_submission[self._joined_submission["event_id"] == event_id]
        return TableFile(self._get_part_path(event_id, SUBMISSION_FILE)).read_table("submission")

    def update_summary(self, event_id: int, changes: dict[str, Any]) -> None:
        self.summaries[event_id] |= changes
        if self.is_finished:
            self._write_record(self.path, is_complete=True)
        else:
            write_json(self.summaries[event_id], self._get_part_path(event_id, "json"))

    def join_outputs(self, is_complete: bool) -> None:
        """Write the outputs of the finished events. Unless the run is complete, keep their parts for a rerun."""
        event_ids = sorted(self.summaries)
        parts = {
            name: [self._get_part_path(i, name) for i in event_ids] for name in (SUBMISSION_FILE, *self.table_names)
        }
        with open_atomic(self.path / SUBMISSION_FILE) as file:
            for path in parts[SUBMISSION_FILE]:
                with path.open("rb") as part:
                    header = part.readline()
                    file.write(b"" if file.tell() else header)
                    shutil.copyfileobj(part, file)
        for name in self.table_names:
            schema = _read_part(parts[name][0]).schema
            with (
                open_atomic(self.path / name) as file,
                pq.ParquetWriter(file, schema, use_dictionary=DICTIONARY_COLUMNS[name]) as writer,
            ):
                for path in parts[name]:
                    writer.write_table(_read_part(path))
        if self.configuration["root"]:
            write_root(map(_read_part, parts[TRACKS_FILE]), self.path / ROOT_FILE)
        for key, name in (("root", ROOT_FILE), ("pairs", PAIRS_FILE)):
            if self.earlier_configuration.get(key) and not self.configuration[key]:  # otherwise it may be a user's
                (self.path / name).unlink(missing_ok=True)
        self._write_record(self.path, is_complete)
        if is_complete:
            shutil.rmtree(self.parts)
