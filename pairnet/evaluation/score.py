"""The official TrackML score."""

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray, IntArray, MaskArray
from pairnet.errors import InputError
from pairnet.evaluation.majority import match_majorities
from pairnet.event_data.event import Event
from pairnet.event_data.hit_weights import GENERATION_MASK, compute_hit_weights, get_particle_rows, is_primary
from pairnet.io.tables import validate_table

KAGGLE_PHASE, CODALAB_PHASE = "all-particle", "primary-particle"


def get_track_ids(truth: pd.DataFrame, submission: pd.DataFrame) -> IntArray:
    """A track number for each row of `truth`. A hit that the submission lacks is a track of its own."""
    hit_ids = pd.Index(submission["hit_id"])
    if not hit_ids.is_unique:
        raise InputError(f"the submission lists hit {hit_ids[hit_ids.duplicated()][0]} twice")
    rows = hit_ids.get_indexer(pd.Index(truth["hit_id"]))
    return np.where(rows < 0, -1 - np.arange(len(rows)), np.append(pd.factorize(submission["track_id"])[0], 0)[rows])


def check_same_hits(truth: pd.DataFrame, hits: pd.DataFrame) -> None:
    if len(truth) != len(hits) or not truth["hit_id"].isin(hits["hit_id"]).all():
        raise InputError("the truth and the event list different hits; are they of the same event?")


def classify_weights(truth: pd.DataFrame) -> str:
    """The phase of the challenge whose weights the truth has. Scores of the two cannot be averaged."""
    is_secondary = truth["particle_id"].to_numpy(np.int64) & GENERATION_MASK != 0
    return CODALAB_PHASE if is_secondary.any() and not truth["weight"][is_secondary].any() else KAGGLE_PHASE


def find_matched_hits(particle_ids: IntArray, track_ids: IntArray) -> MaskArray:
    """The hits that are a majority of both their track and their particle. As in the official score, 0 is an id too."""
    particle, (track, unique_tracks) = pd.factorize(particle_ids)[0], pd.factorize(track_ids)
    majority, shared_count = (values[track] for values in match_majorities(track, particle, len(unique_tracks)))
    sizes = np.maximum(np.bincount(track)[track], np.bincount(particle)[particle])
    return np.asarray((particle == majority) & (2 * shared_count > sizes))


def compute_weighted_fraction(weight: FloatArray, is_matched: MaskArray) -> float:
    total = weight.sum(dtype=float)
    return float(weight[is_matched].sum(dtype=float) / total) if total else float("nan")


def compute_official_score(truth: pd.DataFrame, track_ids: IntArray) -> float:
    """`track_ids` has an element for each row of `truth`."""
    is_matched = find_matched_hits(truth["particle_id"].to_numpy(), track_ids)
    return compute_weighted_fraction(truth["weight"].to_numpy(), is_matched)


def score_event(truth: pd.DataFrame, submission: pd.DataFrame) -> float:
    """The fraction of the truth's `weight` on matched hits; NaN if it has no weight.

    As in the challenge's library, a hit that the submission lacks is a track of its own, and one that the truth lacks
    is ignored.
    """
    truth, submission = validate_table(truth, "truth", "truth"), validate_table(submission, "submission", "submission")
    return compute_official_score(truth, get_track_ids(truth, submission))


def compute_scores(event: Event, submission: pd.DataFrame) -> dict[str, float]:
    """The score over `all` particles and over `primary` ones, with weights computed from the particles."""
    if event.truth is None or event.particles is None:
        raise InputError(
            f"{event.get_source('hits')}: evaluation needs the event's truth and particles files beside it"
        )
    check_same_hits(event.truth, event.hits)
    particle_ids = event.truth["particle_id"].to_numpy()
    z = event.hits.set_index("hit_id")["z"].reindex(event.truth["hit_id"]).to_numpy()
    rows = get_particle_rows(event.truth, event.particles)
    weights = compute_hit_weights(z, rows, event.particles)
    is_matched = find_matched_hits(particle_ids, get_track_ids(event.truth, submission))
    return {
        "all": compute_weighted_fraction(weights, is_matched),
        "primary": compute_weighted_fraction(weights * is_primary(event.particles)[rows], is_matched),
    }
