"""The two-filter smoother: a track's state on a layer, from its hits on all the other layers."""

from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Record, define_record
from pairnet.backend.compilation import inline_function
from pairnet.backend.lanes import where
from pairnet.detector.geometry import Geometry
from pairnet.fitting.track_states import TrackStateArray
from pairnet.propagation.kalman import (
    STATE,
    State,
    apply_material,
    compute_arc_to_point,
    load_state,
    reverse_state,
    transport_state,
)
from pairnet.propagation.material import compute_layer_path_factor
from pairnet.propagation.update import combine_states

CROSSING = define_record(
    **dict.fromkeys(["forward", "backward"], STATE),  # the two filters' predictions on one layer
    layer=np.int32,
    scattering_scale=np.float32,
    **dict.fromkeys(["has_forward", "has_backward"], np.bool_),  # otherwise it repeats the other prediction
)


class LayerHistory(NamedTuple):
    """What one filter saw before it reached a layer."""

    position: int  # of the layer among the filter's track states; -1 if it never reached it
    layer_count: int  # of layers with hits
    hole_count: float  # since the last of those
    chi2: float  # of the last of those


@inline_function
def get_layer_history(track_states: TrackStateArray, layer: int) -> LayerHistory:
    layer_count, hole_count, chi2 = 0, 0.0, 0.0
    for n in range(len(track_states)):
        if track_states[n].layer == layer:
            return LayerHistory(n, layer_count, hole_count, chi2)
        if track_states[n].hit_count:
            layer_count, hole_count, chi2 = layer_count + 1, 0.0, track_states[n].chi2
        else:
            hole_count += track_states[n].coverage
    return LayerHistory(-1, 0, 0.0, 0.0)


@inline_function
def apply_layer_scattering(layer: Record, state: State, scattering_scale: float) -> State:
    factor = compute_layer_path_factor(state.helix, layer)
    return apply_material(state, scattering_scale * factor * layer.scattering_constant**2, 0.0)


@inline_function
def copy_predictions(crossing: Record, forward: Record, backward: Record, inner: int, outer: int) -> None:
    """From the position `inner` in the fitter's forward filter, and `outer` in its backward one.

    One of the two may be negative, if that filter never reached the layer.
    """
    crossing.has_forward, crossing.has_backward = inner >= 0, outer >= 0
    crossing.forward = forward.predictions[inner] if inner >= 0 else backward.predictions[outer]
    crossing.backward = backward.predictions[outer] if outer >= 0 else forward.predictions[inner]
    crossing.layer = forward.track_states[inner].layer if inner >= 0 else backward.track_states[outer].layer
    crossing.scattering_scale = backward.scattering_scale


@inline_function
def smooth_state(geometry: Geometry, crossing: Record) -> State:
    """Along the particle's momentum."""
    forward, from_outside = load_state(crossing.forward), reverse_state(load_state(crossing.backward))
    from_inside = apply_layer_scattering(geometry.layers[crossing.layer], forward, crossing.scattering_scale)
    arc = compute_arc_to_point(from_outside, from_inside.helix.x, from_inside.helix.y)
    combined = combine_states(from_inside, transport_state(geometry.field[0], from_outside, arc))
    return where(crossing.has_backward, where(crossing.has_forward, combined, from_outside), forward)
