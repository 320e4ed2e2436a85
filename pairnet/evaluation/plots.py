"""Performance plots of one or several trackers, and a flat view of an event."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pairnet.backend.arrays import FloatArray
from pairnet.evaluation.matching import MATCHINGS
from pairnet.evaluation.metrics import BIN_EDGES, RATE_VARIABLES, Metrics
from pairnet.evaluation.resolutions import QUANTITIES, VARIABLE_EDGES
from pairnet.event_data.hit_weights import MIN_SCORED_HITS
from pairnet.fitting.perigee import PARAMETERS

MATCHING_LABELS = {"double_majority": "Double majority", "lhc": "LHC-style", "perfect": "Perfect"}
RATE_LABELS = {"efficiency": "Efficiency", "fake_rate": "Fake rate", "duplicate_rate": "Duplicate rate"}
AXIS_LABELS = {
    "pt": "pT [GeV]",
    "eta": "η",
    "phi": "φ",
    "radius": "production radius [mm]",
    "pileup": "number of collisions",
    "distance": "ΔR to the nearest particle",
}
PARAMETER_LABELS = {"d0": "d0 [mm]", "z0": "z0 [mm]", "phi": "φ [rad]", "theta": "θ [rad]", "qop": "q/p [e/GeV]"}
FIT_CAPTION = "Prompt particles, matched by double majority"
MARKERS = "os^vDP"
DISTRIBUTION_WIDTHS, DISTRIBUTION_BINS = 5, 41  # on either side of 0, and in all
WIDTH_ERROR, MEDIAN_ERROR = 0.96, 1.25  # of a Gaussian's quantiles, over sigma / √n
DISPLAYED_TRACKS = 150


class Plot(NamedTuple):
    name: str  # of its file
    section: str
    figure: Figure


def _create_panels(heights: list[int], caption: str, share_x: bool = True) -> tuple[Figure, Any]:
    """With fixed margins, since a layout engine would double the time to draw."""
    figure = Figure(figsize=(5.4, 4.6))
    margins = {"left": 0.19, "right": 0.97, "bottom": 0.11, "top": 0.9, "hspace": 0.1 if share_x else 0.4}
    panels = figure.subplots(len(heights), sharex=share_x, squeeze=False, height_ratios=heights, gridspec_kw=margins)[
        :, 0
    ]
    figure.suptitle(caption, fontsize=8, parse_math=False)
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels


def _draw_points(axes: Axes, edges: FloatArray, values: FloatArray, errors: Any, marker: str) -> Any:
    centers = (edges[1:] + edges[:-1]) / 2
    return axes.errorbar(centers, values, errors, np.diff(edges) / 2, marker, markersize=3.5, elinewidth=0.9)


def _add_legend(axes: Axes, handles: list[Any], labels: list[str]) -> None:
    for text in axes.legend(handles, labels, fontsize=8, framealpha=0.6).get_texts():
        text.set_parse_math(False)


def _set_x_axis(axes: Axes, variable: str, prefix: str, edges: FloatArray, curves: list[FloatArray]) -> None:
    """It spans the bins in which any of `curves` has a value."""
    if variable in ("pt", "distance"):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
    elif variable == "radius":
        axes.set_xscale("symlog", linthresh=10)
        axes.xaxis.set_major_formatter("{x:g}")
    filled = np.flatnonzero(np.isfinite(curves).any(axis=0))
    axes.set(
        xlabel=f"{prefix} {AXIS_LABELS[variable]}", xlim=edges[[filled[0], filled[-1] + 1] if len(filled) else [0, -1]]
    )


def plot_rate(metrics: dict[str, Metrics], rate: str, variable: str, matching: str) -> Figure:
    """One tracker under the three matchings, or several under `matching` with their ratio to the first."""
    first, edges = next(iter(metrics.values())), np.array(BIN_EDGES[variable])
    selection, is_overlay = first.selection, len(metrics) > 1
    caption = f"Tracks with {selection.describe_tracks()}" if rate == "fake_rate" else f"Particles with {selection}"
    if is_overlay:
        curves = {label: item.compute_curve(matching, rate, variable) for label, item in metrics.items()}
        caption += f"\nMatching: {MATCHING_LABELS[matching]}"
    else:
        curves = {MATCHING_LABELS[name]: first.compute_curve(name, rate, variable) for name in MATCHINGS}
    figure, panels = _create_panels([3, 1] if is_overlay else [1], caption)
    reference, handles = next(iter(curves.values()))[0], []
    reference = np.where(reference > 0, reference, np.nan)
    for (value, low, high), marker in zip(curves.values(), cycle(MARKERS)):
        errors = np.abs([value - low, high - value])
        handles.append(_draw_points(panels[0], edges, value, errors, marker))
        if is_overlay:
            _draw_points(panels[1], edges, value / reference, errors / reference, marker)
            panels[1].set_ylabel("Ratio to first")
    values = [curve[0] for curve in curves.values()]
    # The points set the range, since one bin of few entries has a bar across all of it.
    low, high = np.nanmin([*np.ravel(values), 1 if rate == "efficiency" else 0]), np.nanmax([*np.ravel(values), 0])
    margin = 0.1 * (high - low) + 1e-3
    panels[0].set(ylabel=RATE_LABELS[rate], ylim=(max(low - margin, -margin / 5), max(high, low) + margin))
    _add_legend(panels[0], handles, list(curves))
    _set_x_axis(panels[-1], variable, "Fitted" if rate == "fake_rate" else "True", edges, values)
    return figure


def plot_distributions(metrics: dict[str, Metrics], name: str) -> Figure:
    """A parameter's residuals and pulls."""
    figure, panels = _create_panels([1, 1], FIT_CAPTION, share_x=False)
    for axes, quantity in zip(panels, QUANTITIES, strict=True):
        widths = [item.resolutions.compute_total(quantity, name)[1] for item in metrics.values()]
        edges = np.linspace(-1, 1, DISTRIBUTION_BINS + 1) * DISTRIBUTION_WIDTHS * np.nan_to_num(widths[0], nan=1)
        handles = []
        for item in metrics.values():
            cumulative = np.append(0, item.resolutions.get_distribution(quantity, name).cumsum())
            handles.append(
                axes.stairs(np.diff(np.interp(edges, item.resolutions.get_edges(quantity, name), cumulative)), edges)
            )
        _add_legend(
            axes, handles, [f"{label}: width {width:.3g}" for label, width in zip(metrics, widths, strict=True)]
        )
        label = PARAMETER_LABELS[name]
        axes.set(
            ylabel="Tracks", xlabel=f"Residual of {label}" if quantity == "residual" else f"Pull of {label.split()[0]}"
        )
    return figure


def plot_resolution(metrics: dict[str, Metrics], name: str, variable: str) -> Figure:
    """A parameter's resolution, median residual and pull width."""
    figure, panels = _create_panels([2, 1, 1], f"{PARAMETER_LABELS[name]}. {FIT_CAPTION}")
    edges, handles, curves = VARIABLE_EDGES[variable], [], []
    for item, marker in zip(metrics.values(), cycle(MARKERS)):
        (median, width, count), (_, pull_width, _) = (
            item.resolutions.compute_curves(x, name, variable) for x in QUANTITIES
        )
        scale = 1 / np.sqrt(np.maximum(count, 1))
        handles.append(_draw_points(panels[0], edges, width, WIDTH_ERROR * scale * width, marker))
        _draw_points(panels[1], edges, median, MEDIAN_ERROR * scale * width, marker)
        _draw_points(panels[2], edges, pull_width, WIDTH_ERROR * scale * pull_width, marker)
        curves.append(width)
    for axes, label in zip(panels, ("Resolution", "Median\nresidual", "Pull\nwidth"), strict=True):
        axes.set_ylabel(label, fontsize=9)
        axes.yaxis.set_major_formatter("{x:.3g}")
        axes.tick_params(axis="y", labelsize=7.5)
    panels[0].set_ylim(bottom=0)
    panels[1].axhline(0, color="0.4", linewidth=0.8)
    panels[2].axhline(1, color="0.4", linewidth=0.8)
    _add_legend(panels[0], handles, list(metrics))
    _set_x_axis(panels[-1], variable, "True", edges, curves)
    return figure


def list_plots(metrics: dict[str, Metrics], matching: str) -> Iterator[Plot]:
    """`metrics` is by the label of each tracker."""
    for rate, variables in RATE_VARIABLES.items():
        for variable in variables:
            yield Plot(f"{rate}_{variable}", RATE_LABELS[rate], plot_rate(metrics, rate, variable, matching))
    for name in PARAMETERS:
        section = f"Fit of {PARAMETER_LABELS[name].split()[0]}"
        yield Plot(f"residual_{name}", section, plot_distributions(metrics, name))
        for variable in VARIABLE_EDGES:
            yield Plot(f"resolution_{name}_{variable}", section, plot_resolution(metrics, name, variable))


def plot_event(
    hits: pd.DataFrame, submission: pd.DataFrame, tracks: list[int] | None = None, title: str = ""
) -> Figure:
    """x-y and r-z views of all hits, with lines through the given tracks, or an even sample of them."""
    table = hits.merge(submission[["hit_id", "track_id"]], on="hit_id")
    table["r"] = np.hypot(table["x"], table["y"])
    if tracks is None:
        sizes = table["track_id"].value_counts().sort_index()
        long_tracks = sizes.index[sizes >= MIN_SCORED_HITS]
        tracks = list(long_tracks[:: len(long_tracks) // DISPLAYED_TRACKS + 1])
    drawn = table[table["track_id"].isin(tracks)]
    drawn = drawn.iloc[np.argsort(np.hypot(drawn["r"], drawn["z"]))]
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    for axes, columns in zip(figure.subplots(1, 2, width_ratios=(1, 1.7)), (["x", "y"], ["z", "r"]), strict=True):
        axes.plot(*table[columns].to_numpy().T, ",", color="0.7", alpha=0.5, rasterized=True, zorder=0)
        lines = [group[columns].to_numpy() for _, group in drawn.groupby("track_id")]
        axes.add_collection(LineCollection(lines, colors=[f"C{i}" for i in range(10)], linewidths=0.8))
        axes.set(xlabel=f"{columns[0]} [mm]", ylabel=f"{columns[1]} [mm]", aspect="equal" if "x" in columns else "auto")
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure
