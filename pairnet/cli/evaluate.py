"""`pairnet evaluate`."""

from pathlib import Path

import pyarrow as pa
from omegaconf import DictConfig
from tqdm import tqdm

from pairnet.cli.common import create_output_directory, get_thread_count, lock_directory, refuse_existing
from pairnet.cli.records import write_json
from pairnet.cli.track_sources import TrackSource, get_volumes, load_source_detector, open_track_source
from pairnet.config import parse_settings
from pairnet.errors import InputError
from pairnet.evaluation.display import render_display
from pairnet.evaluation.matching import MATCHINGS, Selection, match_event
from pairnet.evaluation.metrics import Metrics
from pairnet.evaluation.plots import list_plots
from pairnet.evaluation.report import build_rate_table, render_report
from pairnet.event_data.event import select_volumes
from pairnet.io.sources import find_events
from pairnet.io.writers import TableWriter, open_atomic

METRICS_FILE, REPORT_FILE, MATCHES_FILE, PLOTS_DIRECTORY = "metrics.json", "report.html", "matches.parquet", "plots"


def _open_sources(config: DictConfig) -> dict[str, TrackSource]:
    """By label."""
    names = [config.submission] if isinstance(config.submission, str) else list(map(str, config.submission))
    labels = list(map(str, config.labels)) or names
    if not names or len(set(labels)) != len(names) or len(labels) != len(names):
        raise InputError("give distinct submissions, and in labels= a distinct label for each")
    return dict(zip(labels, map(open_track_source, names), strict=True))


def _match_events(
    config: DictConfig, sources: dict[str, TrackSource], writer: TableWriter
) -> tuple[dict[str, Metrics], str]:
    """The metrics by label, and the display of the first event and submission."""
    events, selection = find_events(config.event), parse_settings(Selection, config.selection)
    for source in sources.values():
        events = source.select_events(events)
    first_run = next((source for source in sources.values() if source.record), TrackSource(""))
    volumes, threads, display = get_volumes(config, first_run), get_thread_count(config), ""
    runs = {label: source if source.record else first_run for label, source in sources.items()}
    detectors = {label: load_source_detector(config, events[0].origin, run, volumes) for label, run in runs.items()}
    metrics = {label: Metrics(selection) for label in sources}
    for files in tqdm(events, unit="event", leave=False, disable=None):
        complete = files.read(["truth", "particles"])
        event = select_volumes(complete, volumes) if volumes else complete
        for label, source in sources.items():
            submission, own = source.read_tracks(files), source.read_track_columns(files.id, ["quality"])
            if volumes:
                submission = submission[submission["hit_id"].isin(event.hits["hit_id"])]
            try:
                matched = match_event(
                    event, submission, detectors[label], selection, threads, None if own is None else own["quality"]
                )
            except InputError as error:
                raise InputError(f"event {files.id}: {error}") from error
            metrics[label].add_event(files.id, matched)
            table = matched.tracks.drop(columns="hit_ids").assign(tracker=label)
            writer.write_table(pa.Table.from_pandas(table, preserve_index=False))
            display = display or render_display(event, matched, label)
    return metrics, display


def _write_report(metrics: dict[str, Metrics], matching: str, display: str, directory: Path) -> None:
    (directory / PLOTS_DIRECTORY).mkdir(exist_ok=True)
    plots = list(list_plots(metrics, matching))
    for plot in plots:
        with open_atomic(directory / PLOTS_DIRECTORY / f"{plot.name}.pdf") as file:
            plot.figure.savefig(file, format="pdf")
    with open_atomic(directory / REPORT_FILE) as file:
        file.write(render_report(metrics, plots, display).encode())


def main(config: DictConfig) -> None:
    if config.matching not in MATCHINGS:
        raise InputError(f"matching must be one of {', '.join(MATCHINGS)}, not {config.matching!r}")
    sources, directory = _open_sources(config), create_output_directory(config, "evaluate")
    with lock_directory(directory):
        refuse_existing(directory, [METRICS_FILE, REPORT_FILE, MATCHES_FILE, PLOTS_DIRECTORY], config.overwrite)
        with open_atomic(directory / MATCHES_FILE) as file, TableWriter(file) as writer:
            metrics, display = _match_events(config, sources, writer)
        summaries = {label: item.build_summary() for label, item in metrics.items()}
        first = next(iter(summaries.values()))
        write_json(first | ({"trackers": summaries} if len(summaries) > 1 else {}), directory / METRICS_FILE)
        _write_report(metrics, config.matching, display, directory)
    for label, summary in summaries.items():
        for phase, scores in summary["phases"].items():
            prefix = f"{label}: " * (len(summaries) > 1) + f"{phase} events' " * (len(summary["phases"]) > 1)
            print(f"{prefix}score:", ", ".join(f"{name} {x:.4f}" for name, x in scores.items() if x is not None))
    print(f"Efficiency and duplicates count particles with {first['selection']}.")
    print(build_rate_table(summaries).drop(columns="Rule").to_string())
    print(f"Wrote {directory / REPORT_FILE}, {METRICS_FILE}, {MATCHES_FILE} and {PLOTS_DIRECTORY}/")
