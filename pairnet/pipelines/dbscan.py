"""`preset=dbscan`: scans of helix unrolling, largest clusters first, each on the hits that are still unassigned."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from pairnet.backend.arrays import concatenate_records
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TRACK, TrackArray, sort_track_hits
from pairnet.finding.ambiguity_resolution import resolve_ambiguities
from pairnet.finding.dbscan import ClusterCuts, build_space_points, scan_rates
from pairnet.pipelines.settings import DbscanSettings
from pairnet.pipelines.timer import StageTimer

GOLDEN_RATIO_FRACTION = 0.618  # its multiples put each scan's rates between those of the earlier scans


@dataclass
class DbscanPipeline:
    settings: DbscanSettings
    threads: int

    def find_tracks(self, measurements: Measurements, timer: StageTimer) -> TrackArray:
        hits, settings = measurements.hits, self.settings
        with timer.measure_stage("cluster"):
            space_points, is_unassigned, parts = (
                build_space_points(hits),
                np.ones(len(hits), bool),
                [np.zeros(0, TRACK)],
            )
            low, high = map(math.sqrt, settings.rates)  # the steps are uniform in the root of k
            for scan, (stage, offset) in enumerate(product(settings.stages, settings.offsets), 1):
                steps = (np.arange(stage.rates) + scan * GOLDEN_RATIO_FRACTION % 1) / stage.rates
                rates, cuts = (
                    (low + steps * (high - low)) ** 2,
                    ClusterCuts(stage.size, stage.eps, settings.reach * stage.eps),
                )
                candidates = scan_rates(
                    space_points.take(np.flatnonzero(is_unassigned)),
                    np.append(rates, -rates),
                    offset,
                    cuts,
                    self.threads,
                )
                candidates["pass_index"] = (scan - 1) // len(settings.offsets)
                parts.append(resolve_ambiguities(candidates, 0.0, is_unassigned, stage.size))
            return sort_track_hits(hits, concatenate_records(parts))
