"""One table of tracks and one of particles, from which every metric is counted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pairnet.detector.geometry import Detector
from pairnet.errors import InputError
from pairnet.evaluation.majority import match_majorities
from pairnet.evaluation.particles import compute_true_parameters, describe_particles
from pairnet.evaluation.score import classify_weights, compute_scores, score_event
from pairnet.event_data.event import Event
from pairnet.event_data.measurements import build_measurements
from pairnet.event_data.tracks import MIN_TRACK_HITS
from pairnet.fitting.track_table import build_labelled_tracks, build_track_table
from pairnet.propagation.stepper import UNIT_CURVATURE

# Each rule has a part on purity alone, which is all that duplicates are counted by.
MATCHINGS = {
    "double_majority": ("purity > 0.5", "completeness > 0.5"),
    "lhc": ("purity > 0.75", "completeness > 0"),
    "perfect": ("purity == 1", "completeness == 1"),
}


@dataclass
class Selection:
    """The particles that efficiency is measured on, and the tracks that count. `conf/selection/` describes each."""

    min_pt: float
    max_eta: float
    min_hits: int
    min_layers: int = 0
    max_radius: float | None = None
    primaries: bool = False
    track_min_pt: float = 0.0
    track_min_hits: int = MIN_TRACK_HITS
    track_min_quality: float = 0.0

    def __str__(self) -> str:
        text = f"pT > {self.min_pt:g} GeV, |η| < {self.max_eta:g}, at least {self.min_hits} hits"
        text += f" on {self.min_layers} layers" * (self.min_layers > 1) + ", primary" * self.primaries
        return text if self.max_radius is None else f"{text}, from r < {self.max_radius:g} mm"

    def describe_tracks(self) -> str:
        text = f"at least {max(self.track_min_hits, MIN_TRACK_HITS)} hits"
        text += f", pT ≥ {self.track_min_pt:g} GeV" * (self.track_min_pt > 0)
        return text + f", quality ≥ {self.track_min_quality:g}" * (self.track_min_quality > 0)

    def select_particles(self, table: pd.DataFrame) -> pd.DataFrame:
        is_selected = (table["pt"] > self.min_pt) & (table["eta"].abs() < self.max_eta)
        is_selected &= (table["nhits"] >= self.min_hits) & (table["nlayers"] >= self.min_layers)
        is_selected &= (table["radius"] < (self.max_radius or np.inf)) & (table["primary"] | (not self.primaries))
        return table[is_selected]

    def select_tracks(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.track_min_quality > 0 and table["quality"].isna().any():
            raise InputError(
                "selection.track_min_quality needs the directory of a pairnet run, with its tracks.parquet"
            )
        is_selected = (table["nhits"] >= self.track_min_hits) & (table["pt"].fillna(0) >= self.track_min_pt)
        return table[is_selected & ~(table["quality"] < self.track_min_quality)].reset_index(drop=True)


class MatchedEvent(NamedTuple):
    scores: dict[str, float]
    tracks: pd.DataFrame  # the selected ones: each with its fit, its majority particle and that particle's `true_*`
    particles: pd.DataFrame  # the selected ones
    phase: str  # whose weights the truth has


def match_tracks(
    particle_ids: pd.Series, track_ids: pd.Series, particle_sizes: pd.Series | None = None
) -> pd.DataFrame:
    """Each track's majority particle, and under each matching whether it is `matched_*` and `pure_*`.

    The first two have a row for each hit of each track. `particle_sizes` is by id; by default they give it.
    """
    particles, particle, sizes = np.unique(particle_ids.to_numpy(), return_inverse=True, return_counts=True)
    sizes = sizes if particle_sizes is None else particle_sizes.reindex(particles, fill_value=1).to_numpy()
    ids, track, track_sizes = np.unique(track_ids.to_numpy(), return_inverse=True, return_counts=True)
    majority, shared_count = match_majorities(track, np.where(particle_ids == 0, -1, particle), len(ids))
    columns = {"track_id": ids, "particle_id": np.where(majority < 0, 0, particles[majority])}
    columns |= {"purity": shared_count / track_sizes, "completeness": shared_count / sizes[majority]}
    tracks = pd.DataFrame(columns)[track_sizes >= MIN_TRACK_HITS].reset_index(drop=True)
    for name, (purity_rule, completeness_rule) in MATCHINGS.items():
        tracks[f"pure_{name}"] = tracks.eval(purity_rule)
        tracks[f"matched_{name}"] = tracks.eval(f"({purity_rule}) & ({completeness_rule})")
    return tracks


def match_particles(particles: pd.DataFrame, tracks: pd.DataFrame) -> pd.DataFrame:
    """`particles`, and under each matching whether they are `found_*` and `duplicated_*`."""
    ids, columns = particles["particle_id"], {}
    for name in MATCHINGS:
        pure_ids = tracks["particle_id"][tracks[f"pure_{name}"]]
        columns[f"found_{name}"] = ids.isin(tracks["particle_id"][tracks[f"matched_{name}"]])
        columns[f"duplicated_{name}"] = ids.isin(pure_ids[pure_ids.duplicated()])
    return particles.assign(**columns)


def match_event(
    event: Event,
    submission: pd.DataFrame,
    detector: Detector,
    selection: Selection,
    threads: int = 1,
    quality: pd.Series | None = None,
) -> MatchedEvent:
    """Compare any tracker's tracks in one event with its truth. They may share hits. `quality` is by track id."""
    submission = submission[["hit_id", "track_id"]].drop_duplicates()
    exclusive = submission.drop_duplicates("hit_id")  # in the scores, a shared hit counts for its first track
    scores = compute_scores(event, exclusive)
    assert event.truth is not None and event.particles is not None
    measurements, hit_ids = (
        build_measurements(Event(event.id, event.hits, files=event.files), detector),
        event.hits["hit_id"],
    )
    records = build_labelled_tracks(submission, measurements.hits, hit_ids.to_numpy())
    fitted = build_track_table(measurements, records, hit_ids.to_numpy(), threads)
    fitted = fitted.drop(columns=["covariance", "first_covariance", "pass_index"])
    fitted["quality"] = np.nan if quality is None else fitted["track_id"].map(quality).astype(float)

    owners = event.truth.set_index("hit_id")["particle_id"]
    particle_ids = owners.reindex(submission["hit_id"], fill_value=0)
    tracks = selection.select_tracks(
        match_tracks(particle_ids, submission["track_id"], owners.value_counts()).merge(fitted)
    )
    labelled_hits = event.hits[["volume_id", "layer_id"]].assign(
        particle_id=owners.reindex(hit_ids, fill_value=0).to_numpy()
    )
    particles = describe_particles(event.particles, labelled_hits)
    true = compute_true_parameters(event.particles, -UNIT_CURVATURE * detector.geometry.field["coefficients"][0, 0, 0])
    true = true.assign(**particles[["pt", "eta", "radius"]]).astype(float).add_prefix("true_")
    tracks = tracks.join(true.set_index(particles["particle_id"]), on="particle_id")
    return MatchedEvent(
        {"official": score_event(event.truth, exclusive), **scores},
        tracks.assign(event_id=event.id),
        match_particles(selection.select_particles(particles), tracks).assign(event_id=event.id),
        classify_weights(event.truth),
    )
