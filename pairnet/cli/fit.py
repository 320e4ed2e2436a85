"""`pairnet fit`."""

import sys

import pyarrow.parquet as pq
from omegaconf import DictConfig
from tqdm import tqdm

from pairnet.cli.common import check_extra, create_output_directory, get_thread_count, lock_directory, refuse_existing
from pairnet.cli.run_directory import RECORD_FILE, ROOT_FILE, TRACKS_FILE, read_record
from pairnet.cli.track_sources import get_volumes, load_source_detector, open_track_source
from pairnet.errors import InputError
from pairnet.event_data.measurements import build_measurements
from pairnet.fitting.track_table import build_labelled_tracks, build_track_table
from pairnet.io.sources import find_events
from pairnet.io.writers import TableWriter, convert_tracks_to_arrow, open_atomic, write_root


def main(config: DictConfig) -> None:
    if config.root:
        check_extra("uproot", "root")
    source, threads = open_track_source(str(config.submission)), get_thread_count(config)
    events, volumes = source.select_events(find_events(config.event)), get_volumes(config, source)
    detector, directory = (
        load_source_detector(config, events[0].origin, source, volumes),
        create_output_directory(config, "fit"),
    )
    if read_record(directory / RECORD_FILE):
        raise InputError(f"{directory} holds a run of reconstruct, whose tracks would be replaced; choose another out=")
    failed_count = 0
    with lock_directory(directory):
        refuse_existing(directory, [TRACKS_FILE] + [ROOT_FILE] * config.root, config.overwrite)
        with open_atomic(directory / TRACKS_FILE) as file, TableWriter(file) as writer:
            for files in tqdm(events, unit="event", leave=False, disable=None):
                try:
                    event, submission = files.read([]), source.read_tracks(files)
                    measurements, hit_ids = (
                        build_measurements(event, detector, threads, volumes),
                        event.hits["hit_id"].to_numpy(),
                    )
                    tracks = build_labelled_tracks(submission, measurements.hits, hit_ids)
                except InputError as error:
                    if (failed_count := failed_count + 1) == len(events):
                        raise
                    tqdm.write(f"error: event {files.id}: {error}", sys.stderr)
                    continue
                table = build_track_table(measurements, tracks, hit_ids, threads, config.residuals)
                table.insert(0, "event_id", files.id)
                writer.write_table(convert_tracks_to_arrow(table))
                tqdm.write(f"event {files.id}: {len(table):,} tracks")
        if config.root:
            written = pq.ParquetFile(directory / TRACKS_FILE)
            write_root(map(written.read_row_group, range(written.num_row_groups)), directory / ROOT_FILE)
    print(f"The fitted tracks are {directory / TRACKS_FILE}")
    if failed_count:
        sys.exit(f"error: {failed_count} of {len(events)} events failed and are left out")
