"""What the match network sees of a finished track. It gives the probability of a double-majority match."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import FeatureTable, MaskArray
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import approximate_log, signed_log
from pairnet.backend.intrinsics import prefetch_item, store_tuple
from pairnet.backend.lanes import to_float
from pairnet.backend.threads import map_ranges
from pairnet.event_data.hits import Measurements
from pairnet.event_data.tracks import TrackArray
from pairnet.models.feature_scales import PROBABILITY_FLOOR, Z_SCALE

MAX_EVENT_HITS = 150_000  # a network cannot extrapolate beyond its training events


class MatchFeatures(NamedTuple):
    quality: float  # when it was accepted, as a logit
    associated: float  # 1 if hit association has run on it
    mean_association: float  # the logit of the mean probability of its hits' associations
    third_association: float  # and of the third highest
    displaced: float  # 1 if a displaced pass found it
    log_hits: float
    log_layers: float
    three_hits: float
    four_hits: float
    log_first_r: float
    first_z: float
    log_last_r: float
    last_z: float
    cells: float
    log_event_hits: float


MATCH_INPUTS = list(MatchFeatures._fields)


@inline_function
def _compute_logit(probability: float) -> float:
    return math.log((probability + PROBABILITY_FLOOR) / (1 - probability + PROBABILITY_FLOOR))


@kernel
def _fill_table(measurements: Measurements, tracks: TrackArray, is_displaced: MaskArray, table: FeatureTable) -> None:
    """`is_displaced` is by pass."""
    hits = measurements.hits
    for i in range(len(tracks)):
        track, layer_count, upcoming = tracks[i], 1, tracks[min(i + 2, len(tracks) - 1)]
        for j in range(upcoming.hit_count):
            prefetch_item(hits, upcoming.hits[j])
        first, last = hits[track.hits[0]], hits[track.hits[track.hit_count - 1]]
        for j in range(1, track.hit_count):
            layer_count += hits[track.hits[j]].layer != hits[track.hits[j - 1]].layer
        side = math.copysign(1.0, first.z + last.z)
        features = MatchFeatures(
            quality=_compute_logit(track.quality),
            associated=to_float(track.mean_association > 0),
            mean_association=_compute_logit(track.mean_association),
            third_association=_compute_logit(track.third_association),
            displaced=to_float(is_displaced[track.pass_index]),
            log_hits=approximate_log(track.hit_count),
            log_layers=approximate_log(layer_count),
            three_hits=to_float(track.hit_count == 3),
            four_hits=to_float(track.hit_count == 4),
            log_first_r=approximate_log(first.r),
            first_z=signed_log(side * first.z / Z_SCALE),
            log_last_r=approximate_log(last.r),
            last_z=signed_log(side * last.z / Z_SCALE),
            cells=to_float(first.cell_count > 0),
            log_event_hits=approximate_log(min(len(hits), MAX_EVENT_HITS)),
        )
        store_tuple(table[i], features)


def build_match_table(
    measurements: Measurements, tracks: TrackArray, is_displaced: MaskArray, threads: int
) -> FeatureTable:
    table = np.empty((len(tracks), len(MATCH_INPUTS)), np.float32)
    map_ranges(lambda i, j: _fill_table(measurements, tracks[i:j], is_displaced, table[i:j]), len(tracks), threads)
    return table
