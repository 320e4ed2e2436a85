"""Reconstructing one event of a run, and distributing many over threads or Dask workers."""

import hashlib
import json
import logging
import platform
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairnet.cli.run_directory import EventResult
from pairnet.detector.geometry import Detector
from pairnet.errors import InputError
from pairnet.evaluation.score import check_same_hits, classify_weights, compute_official_score, get_track_ids
from pairnet.event_data.event import EventOrigin, select_volumes
from pairnet.io.files import EventFiles
from pairnet.models.model_file import Model
from pairnet.tracker import Tracker

PENDING_EVENTS_PER_WORKER = 2  # more would accumulate in memory behind a slow disk
TRUTH_PARTS = ("truth", "simulated_hits")

log = logging.getLogger("pairnet")


def hash_bytes(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def hash_detector(detector: Detector) -> str:
    return hash_bytes(detector.geometry.modules.tobytes(), detector.module_ids.tobytes())


def hash_module_ids(detector: Detector) -> str:
    """Without the modules' positions, whose last bits depend on the machine."""
    return hash_bytes(detector.module_ids.tobytes())


def hash_models(models: list[Model]) -> str:
    layers = [layer for model in models for network in model.networks.values() for layer in network.layers]
    descriptions = json.dumps([model.build_description() | {"training": None} for model in models])
    return hash_bytes(*(values.tobytes() for layer in layers for values in layer), descriptions.encode())


def hash_setup(tracker: Tracker, origin: EventOrigin | None = None) -> str:
    detector, builder, _ = tracker.get_setup(origin)
    settings = f"{version('pairnet')} {hash_models(builder.used_models)} {detector.field} {detector.material}"
    return hash_bytes(settings.encode(), hash_module_ids(detector).encode())


def hash_inputs(files: EventFiles, parts: tuple[str, ...] = ("hits", "cells")) -> str:
    """It changes whenever the files of these parts may have."""
    inputs = [(files.files[part], files.get_file_stat(part)) for part in parts if part in files.files]
    stats = [(str(file.path.resolve()), file.member, stat.st_size, stat.st_mtime_ns) for file, stat in inputs]
    return hash_bytes(json.dumps(stats).encode())


def score_submission(files: EventFiles, submission: pd.DataFrame, volumes: Sequence[int] | None) -> dict[str, Any]:
    """The summary's `score` and `truth` hash. The truth is read only here, and an invalid one loses only the score."""
    score, phase = np.nan, None
    try:
        if (truth := files.read_table("truth")) is not None:
            check_same_hits(truth, submission)
            phase = classify_weights(truth)
            if volumes:
                truth = truth[truth["hit_id"].isin(select_volumes(files.read([]), volumes).hits["hit_id"])]
            score = compute_official_score(truth, get_track_ids(truth, submission))
    except InputError as error:
        log.warning("event %d has no score: %s", files.id, error)
    return {"score": None if np.isnan(score) else score, "phase": phase, "truth": hash_inputs(files, TRUTH_PARTS)}


@dataclass(frozen=True)
class ReconstructionJob:
    """Small enough to send to a worker, which then builds its tracker once."""

    tracker_options: dict[str, Any] = field(compare=False)
    use_cells: bool
    list_pairs: bool
    list_residuals: bool
    setup_hash: str = ""  # of the command's own tracker, which a worker's must equal
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, files: EventFiles) -> EventResult | InputError:
        try:
            return self._reconstruct_event(files)
        except (InputError, OSError) as error:
            return InputError(str(error))
        except MemoryError:
            return InputError(f"{files.prefix}: out of memory")

    def _reconstruct_event(self, files: EventFiles) -> EventResult:
        tracker = get_tracker(self)
        if files.origin != tracker.origin and hash_setup(tracker, files.origin) != hash_setup(tracker):
            raise InputError(f"{files.prefix}: its detector differs from the first event's; run each separately")
        summary: dict[str, Any] = {"event": files.id, "input": hash_inputs(files)}
        event = files.read(["cells"] if self.use_cells else [])
        start = time.perf_counter()
        result = tracker.run(event, self.list_pairs)
        summary |= {
            "hits": len(event.hits),
            "tracks": len(result.tracks),
            "seconds": round(time.perf_counter() - start, 3),
        }
        tracks = tracker.fit(result, residuals=self.list_residuals)
        summary["beam_spot"] = (beam_spot := result.beam_spot) and {
            key: round(x, 2) for key, x in beam_spot._asdict().items()
        }
        for table in (result.submission, tracks, result.pairs):
            if table is not None:
                table.insert(0, "event_id", files.id)
        summary |= score_submission(files, result.submission, tracker.request.volumes)
        return EventResult(summary, result.submission, tracks, result.pairs)


@lru_cache(maxsize=1)
def get_tracker(job: ReconstructionJob) -> Tracker:
    tracker = Tracker(**job.tracker_options)
    if job.setup_hash and hash_setup(tracker) != job.setup_hash:
        raise InputError(f"the worker on {platform.node()} has another pairnet version, model or detector")
    return tracker


def run_on_threads(
    job: ReconstructionJob, events: list[EventFiles], workers: int
) -> Iterator[EventResult | InputError]:
    executor, pending = ThreadPoolExecutor(workers), deque[Future[EventResult | InputError]]()
    try:
        for files in events:
            pending.append(executor.submit(job, files))
            if len(pending) > PENDING_EVENTS_PER_WORKER * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        executor.shutdown(cancel_futures=True)


def _resolve_paths(event: EventFiles) -> EventFiles:
    files = {part: file._replace(path=Path.resolve(file.path)) for part, file in event.files.items()}
    return replace(event, files=files)


def run_on_dask(
    job: ReconstructionJob, events: list[EventFiles], scheduler: str | None, workers: int
) -> Iterator[EventResult | InputError]:
    """On a running scheduler's workers, or else on a local cluster. Dask gives a dead worker's events to others."""
    import dask.config
    from distributed import Client, KilledWorker, LocalCluster, as_completed

    with ExitStack() as stack:
        # By default, a local cluster permanently closes a worker that takes over 15 s to restart.
        stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "365 days"}))
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": None}
        client = stack.enter_context(
            Client(scheduler or stack.enter_context(LocalCluster(n_workers=workers, **options)))
        )
        keys = [f"event{files.id:09d}-{job.token}" for files in events]
        for future in as_completed(client.map(job, list(map(_resolve_paths, events)), key=keys)):
            try:
                yield future.result()
            except KilledWorker:
                yield InputError(f"{future.key.partition('-')[0]}: every worker that ran it died")
            future.release()
