"""`pairnet reconstruct`."""

import logging
import sys
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from tqdm import tqdm

from pairnet.cli.common import (
    OVERWRITE_HINT,
    check_extra,
    convert_to_dict,
    create_output_directory,
    get_count,
    get_thread_count,
    get_tracker_options,
    get_versions,
    lock_directory,
    resolve_path,
)
from pairnet.cli.jobs import (
    TRUTH_PARTS,
    ReconstructionJob,
    get_tracker,
    hash_detector,
    hash_inputs,
    hash_models,
    hash_module_ids,
    hash_setup,
    run_on_dask,
    run_on_threads,
    score_submission,
)
from pairnet.cli.precompilation import precompile_on_cache_miss
from pairnet.cli.run_directory import PAIRS_FILE, SUBMISSION_FILE, TRACKS_FILE, RunDirectory
from pairnet.config import parse_settings
from pairnet.detector.module_table import BUILT_IN_DETECTORS
from pairnet.errors import InputError
from pairnet.event_data.event import TRACKML_ORIGIN
from pairnet.io.files import EventFiles
from pairnet.io.sources import find_events
from pairnet.io.writers import write_event
from pairnet.pipelines.settings import Preset
from pairnet.simulation.settings import SimulationSettings
from pairnet.simulation.simulate import simulate_event
from pairnet.tracker import NO_PAIRS_MESSAGE, Setup, Tracker

EVENTS_PER_THREAD = 3  # from this many on, each thread takes complete events, which leaves no core idle

log = logging.getLogger("pairnet")


def _create_job(config: DictConfig, threads: int, events: list[EventFiles]) -> ReconstructionJob:
    preset = parse_settings(Preset, config.preset)
    if config.pairs and preset.dbscan:
        raise InputError(NO_PAIRS_MESSAGE)
    options = get_tracker_options(config, events[0].origin if events else TRACKML_ORIGIN)
    options |= {"preset": preset, "ensemble": list(map(resolve_path, config.ensemble)), "min_pt": config.min_pt}
    options |= {"threads": threads, "device": config.device}
    return ReconstructionJob(options, config.cells, config.pairs, config.residuals)


def _build_run_configuration(config: DictConfig, setup: Setup, events: list[EventFiles]) -> dict[str, Any]:
    """All that determines the outputs, so that runs which differ are never mixed."""
    (detector, builder, _), settings = setup, convert_to_dict(config)
    return {
        "events": [files.id for files in events] or settings["simulation"],
        "model": hash_models(builder.used_models),
        "networks": builder.network_description,
        "detector": hash_detector(detector),
        **{key: settings[key] for key in ("preset", "cells", "root", "pairs", "residuals", "min_pt")},
        "volumes": settings["volumes"] or None,
        "field": asdict(detector.field),
        "material": asdict(detector.material),
        "versions": get_versions("pandas"),
    }


def _simulate_input(config: DictConfig, tracker: Tracker, run: RunDirectory) -> list[EventFiles]:
    directory = run.path / "simulated"
    if not run.summaries:
        write_event(simulate_event(tracker.detector, parse_settings(SimulationSettings, config.simulation)), directory)
    log.info("No event= was given, so this is a simulated event. Its files are in %s", directory)
    return find_events(directory)


def _format_summary(summary: dict[str, Any]) -> str:
    line = "event {event}: {hits:,} hits, {tracks:,} tracks in {seconds:.2f} s".format(**summary)
    return line if summary["score"] is None else f"{line}, score {summary['score']:.4f}"


def _select_pending_events(events: list[EventFiles], run: RunDirectory) -> list[EventFiles]:
    for files in (files for files in events if files.id in run.summaries):
        if run.summaries[files.id]["input"] != hash_inputs(files):
            raise InputError(f"{run.path} holds event {files.id} from other or older files; {OVERWRITE_HINT}")
        if run.summaries[files.id]["truth"] != hash_inputs(files, TRUTH_PARTS):
            run.update_summary(
                files.id, score_submission(files, run.read_submission(files.id), run.configuration["volumes"])
            )
    if run.summaries:
        log.info("%s already holds %d of these %d events; keeping them.", run.path, len(run.summaries), len(events))
        print(*(_format_summary(run.summaries[event_id]) for event_id in sorted(run.summaries)), sep="\n")
    return [files for files in events if files.id not in run.summaries]


def _uses_dask(config: DictConfig) -> bool:
    return config.scheduler is not None or config.workers is not None


def _reconstruct_pending_events(
    config: DictConfig, job: ReconstructionJob, events: list[EventFiles], run: RunDirectory, workers: int
) -> None:
    pending = _select_pending_events(events, run)
    if _uses_dask(config) and pending:
        job = replace(job, setup_hash=hash_setup(get_tracker(job)))
        results = run_on_dask(job, pending, config.scheduler, 0 if config.scheduler else get_count(config, "workers"))
    else:
        results = run_on_threads(job, pending, workers)
    for result in tqdm(results, total=len(pending), unit="event", leave=False, disable=len(pending) < 2 or None):
        if isinstance(result, InputError):
            tqdm.write(f"error: {result}", sys.stderr)
        else:
            run.add_event(result)
            tqdm.write(_format_summary(result.summary))


def _finish_run(run: RunDirectory, event_count: int) -> None:
    failed_count = event_count - len(run.summaries)
    scored = [summary for summary in run.summaries.values() if summary["score"] is not None]
    for phase in (phases := dict.fromkeys(summary["phase"] for summary in scored)):
        if len(scores := [summary["score"] for summary in scored if summary["phase"] == phase]) > 1:
            suffix = f" with {phase} weights" * (len(phases) > 1)
            print(f"mean score {np.mean(scores):.4f} over {len(scores)} events{suffix}")
    if run.summaries:
        if not run.is_finished:
            run.join_outputs(is_complete=not failed_count)
        print(f"The submission is {run.path / SUBMISSION_FILE}, and the fitted tracks are {run.path / TRACKS_FILE}")
        if PAIRS_FILE in run.table_names:
            print(f"The scored pairs are {run.path / PAIRS_FILE}")
    if failed_count:
        sys.exit(f"error: {failed_count} of {event_count} events failed and are left out" if event_count > 1 else 1)


def main(config: DictConfig) -> None:
    uses_dask = _uses_dask(config)
    for is_required, module, extra in ((uses_dask, "distributed", "dask"), (config.root, "uproot", "root")):
        if is_required:
            check_extra(module, extra)
    events = [] if config.event is None else find_events(config.event)
    threads = 1 if uses_dask and config.threads is None else get_thread_count(config)
    workers = threads if not uses_dask and len(events) >= EVENTS_PER_THREAD * threads else 1
    if events and threads > 1 and not uses_dask:  # loading the model and the kernels leaves the other cores idle
        events[0].prefetch_tables(["hits", *["cells"] * config.cells, "truth"])
    job = _create_job(config, threads // workers, events)
    tracker, preset_name = get_tracker(job), HydraConfig.get().runtime.choices["preset"]
    setup, name = tracker.get_setup(), tracker.detector.layout.name
    print(f"preset {preset_name}, {setup.builder.describe_model()}, detector {BUILT_IN_DETECTORS.get(name, name)}")
    configuration = _build_run_configuration(config, setup, events)
    sources = {key: job.tracker_options[key] for key in ("model", "detector")}
    sources["modules"] = hash_module_ids(setup.detector)
    output_directory = create_output_directory(config, "reconstruct")
    precompilation = precompile_on_cache_miss() if threads > 1 and not uses_dask else nullcontext()
    with lock_directory(output_directory), precompilation:
        run = RunDirectory(output_directory, configuration, config.overwrite, sources)
        events = events or _simulate_input(config, tracker, run)
        _reconstruct_pending_events(config, job, events, run, workers)
        _finish_run(run, len(events))
