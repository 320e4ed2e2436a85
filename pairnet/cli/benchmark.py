"""`pairnet benchmark`."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pandas as pd
from omegaconf import DictConfig

from pairnet.cli.common import get_count, get_thread_count, get_tracker_options
from pairnet.config import load_settings, parse_settings
from pairnet.evaluation.score import compute_scores
from pairnet.event_data.event import TRACKML_ORIGIN, Event, get_origin
from pairnet.io.sources import find_events
from pairnet.models.model_file import load_model
from pairnet.pipelines.builder import select_preset
from pairnet.pipelines.settings import Preset
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event
from pairnet.tracker import Tracker

_RSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


def _measure_tracker(options: dict[str, Any], event: Event, repeats: int) -> tuple[dict[str, float], pd.DataFrame]:
    tracker, runs = Tracker(**options), []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = tracker.run(event)
        runs.append({"tracks": len(result.tracks), "seconds": time.perf_counter() - start} | result.seconds)
    timed_runs = sorted(runs[1:] or runs, key=lambda run: run["seconds"])
    return timed_runs[len(timed_runs) // 2] | {"peak MB": _get_peak_megabytes()}, result.submission


def _get_peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // _RSS_UNITS_PER_MEGABYTE


def _load_events(config: DictConfig) -> Iterable[Event]:
    if config.event is None:
        detector = Tracker("dbscan", **get_tracker_options(config, TRACKML_ORIGIN)).detector
        return [simulate_event(detector, parse_settings(SimulationSettings, config.simulation))]
    return (files.read(["truth", "particles"] + ["cells"] * config.cells) for files in find_events(config.event))


def main(config: DictConfig) -> None:
    model, repeats, rows = (
        None if config.model is None else load_model(config.model),
        get_count(config, "repeats", 0),
        [],
    )
    is_all_pairs = model is not None and select_preset(model) == "paper"
    names = config.presets or (["paper"] if is_all_pairs else ["accurate", "fast"])
    presets = {name: load_settings(Preset, "preset", name) for name in names}
    options = {"threads": get_thread_count(config), "device": config.device, "min_pt": config.min_pt}
    # A fresh process for each row gives each its own peak memory.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
        for event in _load_events(config):
            for name, preset in presets.items():
                without_truth = Event(event.id, event.hits, event.cells, files=event.files)
                measurements, submission = executor.submit(
                    _measure_tracker,
                    options | get_tracker_options(config, get_origin(event.hits)) | {"preset": preset},
                    without_truth,
                    repeats,
                ).result()
                scores = {} if event.truth is None or event.particles is None else compute_scores(event, submission)
                rows.append({"preset": name, "event": event.id, "hits": len(event.hits)} | scores | measurements)
    print(f"{options['threads']} threads, without file reading; the median of {repeats} runs after a first.")
    for name in presets:
        table = pd.DataFrame([row for row in rows if row["preset"] == name]).drop(columns="preset")
        formatters = dict.fromkeys(("all", "primary"), "{:.4f}".format)
        print(f"\n{name}\n{table.to_string(index=False, formatters=formatters, float_format='{:.3f}'.format)}")
