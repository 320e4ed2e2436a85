"""Fitted tracks as the columns that users get. docs/formats.md describes each."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pairnet.backend.arrays import Array, IndexArray, IntArray
from pairnet.detector.layers import PIXEL
from pairnet.errors import InputError
from pairnet.event_data.hits import HitArray, Measurements
from pairnet.event_data.tracks import MIN_TRACK_HITS, TrackArray, build_tracks, flatten_tracks
from pairnet.fitting.direction import orient_tracks, select_first_legs
from pairnet.fitting.kalman_fitter import FitArray, compute_pt, fit_tracks
from pairnet.fitting.perigee import COVARIANCE_SIZE, PARAMETERS
from pairnet.fitting.residuals import compute_residuals

NO_PASS = -1  # of another tracker's track
_DIAGONAL = np.flatnonzero(np.equal(*np.triu_indices(len(PARAMETERS))))


class LabelledTracks(NamedTuple):
    records: TrackArray
    ids: IntArray
    fits: FitArray | None = None  # if they are known
    # The track and hit indices beyond MAX_TRACK_HITS or a looper's first leg. They are listed, but not fitted.
    excess: tuple[IndexArray, IndexArray] = (np.zeros(0, int), np.zeros(0, int))


def build_labelled_tracks(submission: pd.DataFrame, hits: HitArray, hit_ids: IntArray) -> LabelledTracks:
    """Those of at least MIN_TRACK_HITS of `hits`. They may share hits. `hit_ids` is by row of the event's table."""
    if (is_unknown := ~submission["hit_id"].isin(hit_ids)).any():
        hit_id = submission["hit_id"][is_unknown].iloc[0]
        raise InputError(f"the submission lists hit {hit_id}, which the event lacks; are they of the same event?")
    table = submission[["track_id"]].assign(hit=pd.Index(hit_ids[hits["row"]]).get_indexer(submission["hit_id"]))
    table = table[table["hit"] >= 0].drop_duplicates()
    table = table[table.groupby("track_id")["hit"].transform("size") >= MIN_TRACK_HITS]
    (ids, track_indices), hit_indices = (
        np.unique(table["track_id"].astype(np.int64), return_inverse=True),
        table["hit"].to_numpy(),
    )
    records = select_first_legs(hits, orient_tracks(hits, build_tracks(hits, track_indices, hit_indices, len(ids))))
    records["quality"], records["pass_index"] = np.nan, NO_PASS
    kept_tracks, kept_hits = flatten_tracks(records)
    is_excess = ~np.isin(track_indices * len(hits) + hit_indices, kept_tracks * len(hits) + kept_hits)
    return LabelledTracks(records, ids, None, (track_indices[is_excess], hit_indices[is_excess]))


def _build_list_column(values: Array, sizes: IntArray) -> Any:
    """A pandas column with the next sizes[i] of `values` in row i."""
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)), values).to_pandas()


def _build_fit_columns(fits: FitArray, hit_counts: IntArray, pixel_counts: IntArray) -> dict[str, Any]:
    perigee, first, sizes = fits["perigee"], fits["first"], np.full(len(fits), COVARIANCE_SIZE)
    errors = np.sqrt(np.abs(perigee["covariance"][:, _DIAGONAL]))
    return {
        **{name: perigee["z" if name == "z0" else name] for name in PARAMETERS},
        **{f"{name}_error": errors[:, i] for i, name in enumerate(PARAMETERS)},
        "chi2": fits["chi2"],
        "ndf": fits["ndf"],
        "pt": compute_pt(fits),
        "eta": -np.log(np.tan(perigee["theta"] / 2)),
        "charge": np.nan_to_num(np.sign(perigee["qop"])).astype(np.int8),
        "nhits": hit_counts.astype(np.int32),
        "nholes": fits["hole_count"],
        "npixel": pixel_counts.astype(np.int32),
        "nstrip": (hit_counts - pixel_counts).astype(np.int32),
        "covariance": _build_list_column(perigee["covariance"].ravel(), sizes),
        **{f"first_{name}": first[name] for name in ("x", "y", "z", "phi", "theta", "qop")},
        "first_covariance": _build_list_column(first["covariance"].ravel(), sizes),
    }


def build_track_table(
    measurements: Measurements, tracks: LabelledTracks, hit_ids: IntArray, threads: int, with_residuals: bool = False
) -> pd.DataFrame:
    """A row for each track. `hit_ids` is by row of the event's table."""
    records = tracks.records
    fits = fit_tracks(measurements, records, threads) if tracks.fits is None else tracks.fits
    track_indices, hit_indices = np.hstack([flatten_tracks(records), tracks.excess])
    is_pixel = measurements.geometry.layers["sensor_type"][measurements.hits["layer"][hit_indices]] == PIXEL
    pixel_counts = np.bincount(track_indices[is_pixel], minlength=len(records))
    hit_indices, sizes = (
        hit_indices[np.argsort(track_indices, kind="stable")],
        np.bincount(track_indices, minlength=len(records)),
    )
    columns = {"track_id": tracks.ids, **_build_fit_columns(fits, sizes, pixel_counts)}
    columns |= {"pass_index": records["pass_index"], "quality": records["quality"]}
    columns["hit_ids"] = _build_list_column(hit_ids[measurements.hits["row"][hit_indices]].astype(np.int64), sizes)
    if with_residuals:
        residuals = pd.DataFrame(compute_residuals(measurements, records)).set_index(["track", "hit"])
        for name, values in residuals.reindex(pd.MultiIndex.from_arrays([np.sort(track_indices), hit_indices])).items():
            columns[f"residual_{name}"] = _build_list_column(values.to_numpy(), sizes)
    return pd.DataFrame(columns)
