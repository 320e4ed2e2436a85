"""Trial helices: rough estimates of tracks, each of which lists the hits that it may reach on its next layer."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, define_record
from pairnet.backend.compilation import compiled_function, inline_function
from pairnet.backend.fast_math import approximate_atan2
from pairnet.backend.intrinsics import load_tuple, store_tuple
from pairnet.backend.lanes import LANE_COUNT, Lanes, to_index, where
from pairnet.backend.record_lanes import select_lanes
from pairnet.event_data.grid import SpacePointGrid
from pairnet.event_data.grid_search import WINDOW, WINDOW_CAPACITY, WindowHits, append_window_hits, store_window
from pairnet.propagation.helix import Helix, move_on_helix
from pairnet.propagation.navigation import MAX_HALF_WIDTH, NO_LAYER, SearchRegion, find_layer_within

MAX_STEP = 800.0  # mm in three dimensions
MIN_INCIDENCE = 0.25  # bounds the region of a grazing track
STRIP_SIGMAS = 2.0  # of a hit's error along v, added to the half width
MAX_TRIAL_HITS = 32  # on a layer; more would be nearly all background


class Tolerances(NamedTuple):
    """Of a trial helix, at its last hit."""

    curvature: float  # 1/mm, of the circle through that hit and the point before
    previous_arc: float  # mm from that point
    phi: float  # radians
    cot_theta: float


TRIAL_HELIX = define_record(
    helix=(np.float32, len(Helix._fields) + 1),  # its `qopt` is the curvature; padded to whole blocks of lanes
    tolerances=(np.float32, len(Tolerances._fields)),
    window=WINDOW,
    layer=np.int32,  # of the window, or NO_LAYER
    **dict.fromkeys(["first_hit", "last_hit", "hole_count"], np.int32),
    visited_layers=np.int64,  # bits
)
type TrialHelixArray = Array  # (n,) TRIAL_HELIX records


@inline_function
def store_trial(trial: Lanes, h: Helix, tolerances: Tolerances) -> None:
    store_tuple(trial.helix, (h, 0.0))
    store_tuple(trial.tolerances, tolerances)


@inline_function
def load_helix(trial: Lanes) -> Helix:
    return Helix(*load_tuple(trial.helix)[:-1])


@inline_function
def _predict_region(layer: Lanes, h: Helix, across: float, dz: float) -> SearchRegion:
    """For a helix on a layer, which may lie `across` mm to either side in x-y, and `dz` mm in z."""
    r = math.sqrt(h.x * h.x + h.y * h.y) + 1e-9
    radial, azimuthal = abs(h.x * h.cos_phi + h.y * h.sin_phi) / r, abs(h.x * h.sin_phi - h.y * h.cos_phi) / r
    is_barrel, cot = layer.is_barrel, abs(h.cot_theta)
    incidence = max(where(is_barrel, radial, cot), MIN_INCIDENCE)
    arc = (where(is_barrel, across * azimuthal, dz) + layer.half_thickness) / incidence
    half_across = min(across * radial + arc * azimuthal, MAX_HALF_WIDTH)
    half_along = where(is_barrel, dz + arc * cot, across * azimuthal + arc * radial)
    half_along, center = min(half_along, MAX_HALF_WIDTH) + STRIP_SIGMAS * layer.sigma_v, where(is_barrel, h.z, r)
    return SearchRegion(approximate_atan2(h.y, h.x), half_across / r, center - half_along, center + half_along)


@compiled_function
def _predict_windows(grid: SpacePointGrid, trials: TrialHelixArray) -> None:
    """On the next layer that each has not visited."""
    for start in range(0, len(trials), LANE_COUNT):
        trial = select_lanes(trials, start)
        h, tolerances = load_helix(trial), Tolerances(*load_tuple(trial.tolerances))
        max_arc = MAX_STEP / math.sqrt(1 + h.cot_theta**2)
        layer, arc = find_layer_within(grid.geometry, h, h.qopt, trial.visited_layers, max_arc)
        trial.layer, layer = layer, to_index(max(layer, 0))
        across = arc * (tolerances.phi + tolerances.curvature * (arc + tolerances.previous_arc) / 2)
        end = move_on_helix(h, h.qopt, arc)
        region = _predict_region(grid.geometry.layers[layer], end, across, arc * tolerances.cot_theta)
        store_window(trial.window, grid.geometry, layer, region)


@compiled_function
def search_next_layer(grid: SpacePointGrid, trials: TrialHelixArray, found: WindowHits) -> int:
    """List the hits in the next window of each, until `found` is full. Returns their count."""
    _predict_windows(grid, trials)
    count = 0
    for i in range(len(trials)):
        trial = trials[i]
        if trial.layer != NO_LAYER and count < len(found.hits) - WINDOW_CAPACITY:
            trial.visited_layers |= 1 << trial.layer
            count = append_window_hits(grid, trial.window, False, MAX_TRIAL_HITS, i, found, count)
    return count


@compiled_function
def skip_layer(trials: TrialHelixArray, max_holes: int) -> int:
    """Give each a hole on the layer that it has searched. Move to the front and count those that continue."""
    count = 0
    for trial in trials:
        trial.hole_count += 1
        if trial.layer != NO_LAYER and trial.hole_count <= max_holes:
            trials[np.uint64(count)], count = trial, count + 1
    return count
