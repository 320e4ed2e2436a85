"""An event display that can be zoomed and rotated, as HTML that needs no network."""

from html import escape

import numpy as np
import pandas as pd
from plotly import graph_objects

from pairnet.evaluation.matching import MatchedEvent
from pairnet.event_data.event import Event
from pairnet.event_data.tracks import MAX_TRACK_HITS

MAX_TRACKS = {"Found": 1500, "Missed": 700, "Fake": 700}  # of the highest pT, which bounds the page's size
PLOTLY_CONFIG = {"displaylogo": False, "showSendToCloud": False}  # both buttons lead to the network
COLORS = {"Found": "#1f77b4", "Missed": "#ff7f0e", "Fake": "#d62728"}
FITTED_COLUMNS = {
    "pt": "pT [GeV]",
    "eta": "η",
    "phi": "φ",
    "d0": "d0 [mm]",
    "z0": "z0 [mm]",
    "charge": "charge",
    "nhits": "hits",
}
TRUE_COLUMNS = {"pt": "true pT [GeV]", "eta": "η", "phi": "φ", "radius": "production radius [mm]", "nhits": "hits"}


def _build_trace(
    name: str, tracks: pd.DataFrame, labels: dict[str, str], hits: pd.DataFrame
) -> graph_objects.Scatter3d:
    """One line through each track's `hit_ids`. `hits` is by hit id."""
    shown = tracks.sort_values("pt", ascending=False)[: MAX_TRACKS[name]]
    hit_ids = [[*ids[:MAX_TRACK_HITS], -1] for ids in shown["hit_ids"]]  # a missing point separates two lines
    points = hits.reindex([hit_id for ids in hit_ids for hit_id in ids]).to_numpy(np.float32)
    lines = (f"{label}: %{{customdata[{i}]:.4~g}}" for i, label in enumerate(labels.values()))
    return graph_objects.Scatter3d(
        x=points[:, 2],
        y=points[:, 0],
        z=points[:, 1],
        name=f"{name}: {len(shown):,} of {len(tracks):,}",
        mode="lines",
        line={"color": COLORS[name], "width": 2 if name == "Found" else 3},
        customdata=shown[list(labels)].to_numpy(np.float32).repeat([len(ids) for ids in hit_ids], axis=0),
        hovertemplate=f"{'<br>'.join(lines)}<extra>{name}</extra>",
    )


def render_display(event: Event, matched: MatchedEvent, label: str) -> str:
    """Found and fake tracks, and the selected particles that were missed, by double majority."""
    assert event.truth is not None
    hits, tracks = event.hits.set_index("hit_id")[["x", "y", "z"]], matched.tracks
    missed = matched.particles[~matched.particles["found_double_majority"]]
    truth = event.truth[event.truth["particle_id"].isin(missed["particle_id"])]
    truth = truth.iloc[np.argsort(np.linalg.norm(hits.reindex(truth["hit_id"]), axis=1))]
    missed = missed.join(
        truth.groupby("particle_id")["hit_id"].agg(list).rename("hit_ids"), on="particle_id", how="inner"
    )
    is_found = tracks["matched_double_majority"]
    figure = graph_objects.Figure(
        [
            _build_trace("Found", tracks[is_found], FITTED_COLUMNS, hits),
            _build_trace("Missed", missed, TRUE_COLUMNS, hits),
            _build_trace("Fake", tracks[~is_found], FITTED_COLUMNS, hits),
        ]
    )
    titles = {f"{axis}axis_title": f"{name} [mm]" for axis, name in zip("xyz", "zxy", strict=True)}
    camera = {"eye": {"x": 1.0, "y": 2.0, "z": 0.7}}
    figure.update_scenes(aspectmode="data", camera=camera, **titles)
    figure.update_layout(template="plotly_white", height=700, margin=dict.fromkeys("lrtb", 0), legend={"x": 0, "y": 1})
    caption = f"<p>Event {event.id}, {escape(label)}. Drag to rotate and scroll to zoom. The legend hides a class.</p>"
    return caption + str(figure.to_html(include_plotlyjs=True, full_html=False, config=PLOTLY_CONFIG))
