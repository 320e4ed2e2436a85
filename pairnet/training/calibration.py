"""Calibrating the search: which layers true tracks cross in turn, and how far they move between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pairnet.backend.arrays import FloatArray, IndexArray, Record
from pairnet.backend.compilation import kernel
from pairnet.detector.geometry import Detector
from pairnet.errors import InputError
from pairnet.event_data.hit_weights import MIN_SCORED_HITS
from pairnet.event_data.hits import HitArray
from pairnet.event_data.truth import LabelledEvent
from pairnet.fitting.seed_fits import fit_doublet
from pairnet.models.layer_connections import DISPLACED, PROMPT, StoredConnection
from pairnet.models.model_file import Connections

MIN_DOUBLETS = 4  # true ones, to calibrate a connection
Z_DISTANCE_WEIGHT = 2  # against the radial distance from the vertex, in ordering a particle's hits
INNER_QUANTILES = (0.01, 0.99)  # of the inner hits' layer coordinates, that a displaced connection accepts
ELLIPSE_QUANTILE = 0.8  # of the true doublets in each direction, which sets the ellipse's aspect ratio
MIN_HALF_AXIS, MIN_HALF_PHI = 1, 1e-3  # mm and radians, added to those
CORE_QUANTILE, MAX_Z0_FACTOR = 0.8, 6  # bound a prompt window, since a few loopers would widen it to the whole layer
MIN_BACKGROUND_STRIDE = 12  # at least one hit in this many is background

type Limits = dict[str, float]


@dataclass
class WindowSettings:
    rarest: float  # the least fraction of all true doublets for which two layers get a prompt connection
    rarest_displaced: float  # and a displaced one
    quantile: float  # of true doublets inside a prompt window
    purity: float  # true doublets over pairs of noise hits, at the boundary of a displaced window


@kernel
def _fit_doublets(hits: HitArray, inner: IndexArray, outer: IndexArray, curvature: FloatArray, z0: FloatArray) -> None:
    """Write |curvature| in 1/mm and z0 in mm, of the helix from the beam line through hits inner[i] and outer[i]."""
    for i in range(len(inner)):
        fit = fit_doublet(hits[inner[i]], hits[outer[i]], True)
        curvature[i], z0[i] = abs(fit.curvature), fit.z0


def _list_true_doublets(event: LabelledEvent) -> pd.DataFrame:
    """Each particle's consecutive hits on different layers."""
    hits, particle = event.measurements.hits, event.particle
    scored = np.flatnonzero((particle >= 0) & (event.hit_counts[particle] >= MIN_SCORED_HITS))
    x, y, z = (hits[axis] - event.vertex[particle, i] for i, axis in enumerate("xyz"))
    order = scored[np.lexsort(((np.hypot(x, y) + Z_DISTANCE_WEIGHT * np.abs(z))[scored], particle[scored]))]
    inner, outer = order[:-1], order[1:]
    is_doublet = (particle[inner] == particle[outer]) & (hits["layer"][inner] != hits["layer"][outer])
    inner, outer = inner[is_doublet], outer[is_doublet]
    curvature, z0 = np.empty((2, len(inner)))
    _fit_doublets(hits, inner, outer, curvature, z0)
    a, b, barrel_count = hits[inner], hits[outer], event.measurements.geometry.barrel_count
    return pd.DataFrame(
        {
            "is_prompt": event.is_prompt[particle[inner]],
            "inner": a["layer"],
            "outer": b["layer"],
            "curvature": curvature,
            "z0": np.abs(z0 - event.vertex[particle[inner], 2]),
            "delta_phi": np.abs((b["phi"] - a["phi"] + np.pi) % (2 * np.pi) - np.pi),
            "inner_coordinate": np.where(a["layer"] < barrel_count, a["z"], a["r"]),
            "outer_coordinate": np.where(b["layer"] < barrel_count, b["z"], b["r"]),
        }
    )


def _select_background(event: LabelledEvent) -> HitArray:
    """The hits among which displaced tracks are searched for: noise, or if there is little, a sample of all."""
    hits, is_noise = event.measurements.hits, event.particle < 0
    return hits[is_noise] if MIN_BACKGROUND_STRIDE * is_noise.sum() > len(hits) else hits[::MIN_BACKGROUND_STRIDE]


def _fit_ellipse(
    doublets: pd.DataFrame, inner_noise: FloatArray, outer_noise_count: int, outer: Record, purity: float
) -> Limits | None:
    """The ellipse at whose boundary true doublets are `purity` times as dense as pairs of noise hits.

    `inner_noise` holds the layer coordinates of the inner layer's noise hits.
    """
    start, end = doublets["inner_coordinate"], doublets["outer_coordinate"]
    low, high = start.quantile(list(INNER_QUANTILES))
    slope, offset = np.linalg.lstsq(np.column_stack([start, np.ones(len(start))]), end)[0]
    residual, delta_phi = np.abs(end - offset - slope * start), doublets["delta_phi"]
    unit, unit_phi = (
        residual.quantile(ELLIPSE_QUANTILE) + MIN_HALF_AXIS,
        delta_phi.quantile(ELLIPSE_QUANTILE) + MIN_HALF_PHI,
    )
    radii = np.sort(np.hypot(residual / unit, delta_phi / unit_phi))
    noise_density = outer_noise_count / (2 * np.pi * (outer["high"] - outer["low"]))
    false_counts = (
        np.count_nonzero((low < inner_noise) & (inner_noise < high))
        * noise_density
        * np.pi
        * radii**2
        * unit
        * unit_phi
    )
    benefit = np.arange(1, len(radii) + 1) - purity * false_counts
    if benefit.max() < MIN_DOUBLETS:
        return None
    radius = radii[benefit.argmax()]
    return {
        "low": low,
        "high": high,
        "offset": offset,
        "slope": slope,
        "half_along": radius * unit,
        "half_phi": radius * unit_phi,
    }


def _build_connections(
    doublets: pd.DataFrame, detector: Detector, rarest: float, fit_limits: Callable[[pd.DataFrame], Limits | None]
) -> list[StoredConnection]:
    leaving, arriving, connections = doublets["inner"].value_counts(), doublets["outer"].value_counts(), []
    for _, group in doublets.groupby(["inner", "outer"]):
        inner, outer = group["inner"].iloc[0], group["outer"].iloc[0]
        if len(group) >= max(rarest * len(doublets), MIN_DOUBLETS) and (limits := fit_limits(group)):
            limits["share"] = len(group) / min(leaving[inner], arriving[outer])
            layers: StoredConnection = {
                "inner": list(detector.layout.layer_ids[inner]),
                "outer": list(detector.layout.layer_ids[outer]),
            }
            connections.append(layers | {name: float(f"{value:.4g}") for name, value in limits.items()})
    return connections


def calibrate_connections(
    events: Sequence[LabelledEvent],
    detector: Detector,
    settings: WindowSettings,
    initial_connections: Connections,
    prefix: str = "",
) -> Connections:
    """By `prefix` and kind. `initial_connections` are kept where the events have too few doublets."""
    doublets = pd.concat(map(_list_true_doublets, events))
    noise = np.concatenate([_select_background(event) for event in events])

    def fit_prompt_limits(group: pd.DataFrame) -> Limits:
        curvature, z0 = (float(group[name].quantile(settings.quantile)) for name in ("curvature", "z0"))
        return {"curvature": curvature, "z0": min(z0, MAX_Z0_FACTOR * float(group["z0"].quantile(CORE_QUANTILE)))}

    def fit_displaced_limits(group: pd.DataFrame) -> Limits | None:
        inner, outer = group["inner"].iloc[0], group["outer"].iloc[0]
        inner_noise, outer_count = (
            noise["z" if inner < detector.geometry.barrel_count else "r"][noise["layer"] == inner],
            int((noise["layer"] == outer).sum()),
        )
        return _fit_ellipse(
            group, inner_noise, outer_count, detector.geometry.layers[outer], settings.purity / len(events)
        )

    result = {}
    for kind, rarest, fit_limits in (
        (PROMPT, settings.rarest, fit_prompt_limits),
        (DISPLACED, settings.rarest_displaced, fit_displaced_limits),
    ):
        initial = initial_connections.get(prefix + kind, [])
        calibrated = _build_connections(
            doublets[doublets["is_prompt"] == (kind == PROMPT)], detector, rarest, fit_limits
        )
        result[prefix + kind] = list({(*item["inner"], *item["outer"]): item for item in initial + calibrated}.values())
    if not result[prefix + PROMPT]:
        raise InputError("the training events have too few tracks from the beam line to calibrate a search")
    return result
