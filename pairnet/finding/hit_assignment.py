"""Hit assignment: a network scores each association against its competitors, and each hit goes to its best one.

This extends tracks, removes their outliers and swaps hits between them, in one step.
"""

import math
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import FloatArray, IndexArray, MaskArray, concatenate_records
from pairnet.backend.compilation import inline_function, kernel
from pairnet.backend.fast_math import signed_log
from pairnet.backend.intrinsics import PREFETCH_DISTANCE, prefetch_item, store_tuple
from pairnet.backend.lanes import to_float
from pairnet.backend.threads import map_parallel, map_ranges, split_tasks
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.hits import HitArray, Measurements
from pairnet.event_data.tracks import MAX_TRACK_HITS, MIN_TRACK_HITS, TRACK, TrackArray, get_track_indices
from pairnet.finding.hit_association import (
    ASSOCIATION,
    AssociationArray,
    Associations,
    create_association_buffers,
    fill_associations,
)
from pairnet.fitting.kalman_fitter import iterate_fitted_batches
from pairnet.fitting.track_states import MAX_HITS_PER_LAYER
from pairnet.models.association_features import ABSENT_LLR, ASSOCIATION_INPUTS, COMPETITOR_COLUMN, CompetitorFeatures
from pairnet.models.compact_mlp import PackedNetwork, score_table
from pairnet.models.feature_scales import LLR_SCALE, MARGIN_SCALE

ASSOCIATIONS_PER_TRACK = 40  # the initial capacity; a batch that exceeds it runs again
QUALITY_BONUS, OWN_HIT_BONUS = 4, 2  # added to the log-likelihood ratio when competitors are ranked
MIN_PROBABILITY = 0.02
SURE_PROBABILITY = 0.95  # associations above it hardly ever compete, so they need no sorting
MIN_RELATIVE_PROBABILITY = 0.2  # over that of the track's most probable hit
MAX_LOGIT = 30  # so that exp() does not overflow


class AssociationResult(NamedTuple):
    tracks: TrackArray
    associations: Associations


@inline_function
def _compute_strength(records: AssociationArray, tracks: TrackArray, i: int) -> float:
    if i < 0:
        return -math.inf
    record = records[i]
    return to_float(record.llr + QUALITY_BONUS * tracks[record.track].quality + OWN_HIT_BONUS * record.is_own)


@kernel
def _rank_competitors(
    records: AssociationArray, tracks: TrackArray, strongest: IndexArray, second_strongest: IndexArray
) -> None:
    """The last two arrays are by hit, and initially -1."""
    for i in range(len(records)):
        hit, strength = records[i].hit, _compute_strength(records, tracks, i)
        if strength > _compute_strength(records, tracks, strongest[hit]):
            strongest[hit], second_strongest[hit] = i, strongest[hit]
        elif strength > _compute_strength(records, tracks, second_strongest[hit]):
            second_strongest[hit] = i


@kernel
def _add_competitor_features(
    associations: Associations,
    tracks: TrackArray,
    strongest: IndexArray,
    second_strongest: IndexArray,
    start: int,
    stop: int,
) -> None:
    """Complete associations.features[start:stop]."""
    records = associations.records
    for i in range(start, stop):
        record = records[i]
        j = second_strongest[record.hit] if strongest[record.hit] == i else strongest[record.hit]
        hit_count = to_float(tracks[record.track].hit_count)
        if j < 0:
            llr, advantage = signed_log(ABSENT_LLR / LLR_SCALE), signed_log(ABSENT_LLR / MARGIN_SCALE)
            features = CompetitorFeatures(0.0, llr, advantage, 0.0, 0.0, 0.0, 0.0, 0.0, hit_count)
        else:
            competitor = records[j]
            features = CompetitorFeatures(
                competitor=1.0,
                competitor_llr=signed_log(competitor.llr / LLR_SCALE),
                competitor_advantage=signed_log((competitor.llr - record.llr) / MARGIN_SCALE),
                competitor_chi2=signed_log(competitor.chi2),
                competitor_margin=signed_log(competitor.margin / MARGIN_SCALE),
                competitor_own=to_float(competitor.is_own),
                competitor_quality=to_float(tracks[competitor.track].quality),
                competitor_hits=to_float(tracks[competitor.track].hit_count),
                hits=hit_count,
            )
        store_tuple(associations.features[i][COMPETITOR_COLUMN:], features)


def _find_unchanged_tracks(tracks: TrackArray, earlier: TrackArray, hit_count: int) -> IndexArray:
    """For each of `earlier`, the index of the same track in `tracks`, or -1."""
    indices = get_track_indices(tracks, hit_count)[earlier["hits"][:, 0]]
    candidates = tracks.take(indices) if len(tracks) else earlier
    is_same = (candidates["hits"] == earlier["hits"]).all(axis=1) & (candidates["hit_count"] == earlier["hit_count"])
    return np.where(is_same, indices, -1)


def _append_unchanged(new: Associations, old: Associations, indices: IndexArray, threads: int) -> Associations:
    """`indices` has the present index of each of the old tracks, or -1."""
    rows, first = np.flatnonzero(indices[old.records["track"]] >= 0), len(new.records)
    joined = Associations(*(np.empty((first + len(rows), *array.shape[1:]), array.dtype) for array in new))
    joined.records[:first], joined.features[:first] = new

    def copy_range(start: int, stop: int) -> None:
        records, features = (array[first + start : first + stop] for array in joined)
        old.records.take(rows[start:stop], out=records, mode="clip")  # the default mode would copy twice
        old.features.take(rows[start:stop], axis=0, out=features, mode="clip")
        records["track"] = indices[records["track"]]

    map_ranges(copy_range, len(rows), threads)
    return joined


def find_associations(
    grid: SpacePointGrid,
    tracks: TrackArray,
    cluster_network: PackedNetwork,
    threads: int,
    earlier: AssociationResult | None = None,
) -> Associations:
    """With all their features. `grid` holds all the event's hits.

    Tracks that have not changed since an `earlier` round on that grid keep their associations.
    """
    indices = _find_unchanged_tracks(tracks, earlier.tracks, len(grid.hits)) if earlier else np.zeros(0, int)
    changed = np.delete(np.arange(len(tracks)), indices[indices >= 0])

    def associate_part(part: slice) -> list[Associations]:
        selected, buffers, parts = tracks.take(changed[part]), create_association_buffers(), []
        for batch, fitted in iterate_fitted_batches(Measurements(grid.hits, grid.geometry), selected):
            arguments = grid, selected[batch], changed[part][batch], cluster_network, fitted, buffers
            count, capacity = ASSOCIATIONS_PER_TRACK * len(selected[batch]), -1
            while count > capacity:
                capacity = count
                output = Associations(
                    np.empty(count, ASSOCIATION), np.empty((count, len(ASSOCIATION_INPUTS)), np.float32)
                )
                count = fill_associations(*arguments, output)
            parts.append(Associations(output.records[:count], output.features[:count]))
        return parts

    parts = list(chain.from_iterable(map_parallel(associate_part, split_tasks(len(changed), threads), threads)))
    associations = Associations(*(concatenate_records(arrays, threads) for arrays in zip(*parts, strict=True)))
    parts.clear()
    if earlier:
        associations = _append_unchanged(associations, earlier.associations, indices, threads)
    strongest, second_strongest = np.full((2, len(grid.hits)), -1)
    _rank_competitors(associations.records, tracks, strongest, second_strongest)
    add_features = partial(_add_competitor_features, associations, tracks, strongest, second_strongest)
    map_ranges(add_features, len(associations.records), threads)
    return associations


@inline_function
def _has_capacity(hits: HitArray, records: AssociationArray, is_accepted: MaskArray, i: int) -> bool:
    """Whether the track of records[i] can take another hit on that layer: one a module, up to MAX_HITS_PER_LAYER."""
    record, accepted_count = records[i], 0
    for step in (-1, 1):
        j = i + step
        while 0 <= j < len(records) and records[j].track == record.track and records[j].position == record.position:
            if is_accepted[j] and hits[records[j].hit].module == hits[record.hit].module:
                return False
            accepted_count, j = accepted_count + is_accepted[j], j + step
    return accepted_count < MAX_HITS_PER_LAYER


@kernel
def _assign_greedily(
    hits: HitArray,
    records: AssociationArray,
    probabilities: FloatArray,
    order: IndexArray,
    is_unassigned: MaskArray,
    is_accepted: MaskArray,
    best_probabilities: FloatArray,
) -> None:
    """Accept what is possible of records[order]. The last three arrays are by hit, record and track."""
    for n in range(len(order)):
        upcoming = order[min(n + PREFETCH_DISTANCE, len(order) - 1)]
        prefetch_item(records, upcoming)
        prefetch_item(probabilities, upcoming)
        i = order[n]
        record = records[i]
        best_probabilities[record.track] = max(best_probabilities[record.track], probabilities[i])
        threshold = MIN_RELATIVE_PROBABILITY * best_probabilities[record.track]
        if is_unassigned[record.hit] and probabilities[i] > threshold and _has_capacity(hits, records, is_accepted, i):
            is_unassigned[record.hit], is_accepted[i] = False, True


@kernel
def _collect_hits(
    records: AssociationArray, probabilities: FloatArray, is_accepted: MaskArray, tracks: TrackArray
) -> None:
    """Fill the empty `tracks` from the accepted records."""
    first = second = 0.0  # the two highest probabilities of the current track
    for i in range(len(records)):
        track, probability = tracks[records[i].track], to_float(probabilities[i])
        if is_accepted[i] and track.hit_count < MAX_TRACK_HITS:
            first, second = (first, second) if track.hit_count else (0.0, 0.0)
            track.third_association = max(track.third_association, min(second, probability))
            first, second = max(first, probability), max(second, min(first, probability))
            track.hits[track.hit_count] = records[i].hit
            track.hit_count += 1
            track.mean_association += (probability - track.mean_association) / track.hit_count


def assign_hits(
    hits: HitArray, tracks: TrackArray, associations: Associations, network: PackedNetwork, threads: int
) -> TrackArray:
    """The tracks with the hits that are assigned to them. One that keeps too few is dropped."""
    records, features = associations
    logits = score_table(network, features, threads)
    probabilities = 1 / (1 + np.exp(-logits.clip(-MAX_LOGIT, MAX_LOGIT)))
    rows = np.flatnonzero((probabilities > MIN_PROBABILITY) & (probabilities <= SURE_PROBABILITY))
    order = np.append(np.flatnonzero(probabilities > SURE_PROBABILITY), rows[np.argsort(-logits[rows])])
    assigned = np.zeros(len(tracks), TRACK)
    assigned["quality"], assigned["pass_index"] = tracks["quality"], tracks["pass_index"]
    is_unassigned, is_accepted = np.ones(len(hits), bool), np.zeros(len(records), bool)
    _assign_greedily(hits, records, probabilities, order, is_unassigned, is_accepted, np.zeros(len(tracks)))
    _collect_hits(records, probabilities, is_accepted, assigned)
    return assigned.take(np.flatnonzero(assigned["hit_count"] >= MIN_TRACK_HITS))
