import math

import numpy as np
import pytest
import torch

from pairnet.event_data.hits import HIT, Measurements
from pairnet.event_data.truth import list_true_pairs
from pairnet.fitting.seed_fits import fit_doublet
from pairnet.models.all_pairs_features import compute_beam_helix, compute_pair_features, flip_directions, gather_hits
from pairnet.models.all_pairs_inputs import DETECTOR_FRAME_INPUTS, compute_hit_features
from pairnet.simulation.digitization import set_sensor_depths

VECTOR_COLUMNS = [
    [DETECTOR_FRAME_INPUTS.index(f"{vector}_{axis}_{hit}") for axis in "xyz"]
    for hit in "ab"
    for vector in ("first", "second")
]


def build_helix_hits(detector, curvature, cot, z0, arcs):
    """Hits along a helix from (0, 0, z0), on the first barrel layers; and the unit tangents there."""
    arcs, hits = np.array(arcs, float), np.zeros(len(arcs), HIT)
    hits["x"], hits["y"] = np.sin(curvature * arcs) / curvature, (1 - np.cos(curvature * arcs)) / curvature
    hits["z"], hits["r"], hits["layer"] = z0 + cot * arcs, np.hypot(hits["x"], hits["y"]), np.arange(len(arcs))
    hits["module"] = [np.flatnonzero(detector.geometry.modules["layer"] == i)[0] for i in hits["layer"]]
    tangents = np.column_stack([np.cos(curvature * arcs), np.sin(curvature * arcs), np.full(len(arcs), cot)])
    return Measurements(hits, set_sensor_depths(detector.geometry, 2, 2)), tangents / math.hypot(1, cot)


def compute_features(hit_features, pairs, frame="detector"):
    return compute_pair_features(torch.from_numpy(hit_features), *torch.tensor(pairs), frame).numpy()


@pytest.mark.parametrize(("curvature", "cot", "z0"), [(1e-3, 0.5, 12.0), (-3e-3, -2.0, -40.0), (1e-12, 1.0, 3.0)])
def test_the_27_features_on_a_known_helix(detector, curvature, cot, z0):
    event, tangents = build_helix_hits(detector, curvature, cot, z0, [32, 72])
    for name, values in {"cell_count": (6, 3), "value_sum": (0.5, 0.3), "size_u": (2, 1), "size_v": (5, 3)}.items():
        event.hits[name] = values
    row, swapped = compute_features(compute_hit_features(event), [[0, 1], [1, 0]])
    features = dict(zip(DETECTOR_FRAME_INPUTS, row, strict=True))
    assert len(features) == 27
    assert np.array_equal(row, swapped)
    assert features["z0"] == pytest.approx(z0, abs=0.01)
    for name, hit, tangent in zip("ab", event.hits, tangents, strict=True):
        values = [features[f"{feature}_{name}"] for feature in ("x", "y", "z", "cells", "value")]
        assert values == [hit[column] for column in ("x", "y", "z", "cell_count", "value_sum")]
        axes = np.array([[event.geometry.modules[hit["module"]][axis + c] for c in "xyz"] for axis in "uvw"])
        for vector, mirror in (("first", 1), ("second", -1)):
            expected = np.array([(hit["size_u"] - 1) * 0.05, mirror * (hit["size_v"] - 1) * 0.05625, 0.3]) @ axes
            expected /= np.linalg.norm(expected)
            assert [features[f"{vector}_{c}_{name}"] for c in "xyz"] == pytest.approx(expected, abs=1e-5)
            assert features[f"cos_{vector}_{name}"] == pytest.approx(abs(expected @ tangent), abs=1e-4)


def test_without_cells_only_positions_and_z0_remain(detector):
    (row,) = compute_features(
        compute_hit_features(build_helix_hits(detector, 1e-3, 0.5, 12.0, [32, 72])[0]), [[0], [1]]
    )
    assert [DETECTOR_FRAME_INPUTS[i] for i in np.flatnonzero(row)] == ["x_a", "y_a", "z_a", "x_b", "y_b", "z_b", "z0"]


def test_the_torch_helix_equals_the_compiled_one(labelled):
    hits, pairs = labelled.measurements.hits, list_true_pairs(labelled)[:, ::50]
    pairs = pairs[:, hits["r"][pairs[0]] + 5 < hits["r"][pairs[1]]]
    helix = compute_beam_helix(
        *gather_hits(torch.from_numpy(compute_hit_features(labelled.measurements)), *torch.tensor(pairs))
    )
    expected = [fit_doublet(hits[i], hits[j], True) for i, j in pairs.T]
    assert len(expected) > 200
    np.testing.assert_allclose(helix.curvature, [s.curvature for s in expected], rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(helix.cot_theta, [s.at_a.cot_theta for s in expected], rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(helix.z0, [s.z0 for s in expected], rtol=1e-3, atol=0.1)


def test_the_pair_frame_is_invariant_under_rotation_and_mirroring(labelled):
    hit_features, pairs = compute_hit_features(labelled.measurements), list_true_pairs(labelled)
    pairs = pairs[:, np.abs(np.diff(labelled.measurements.hits["r"][pairs], axis=0))[0] > 5]
    pairs = pairs[:, labelled.measurements.hits["z"][pairs].sum(axis=0) != 0]  # a midpoint at z = 0 is on both sides
    cos, sin, transformed = math.cos(2.0), math.sin(2.0), hit_features.copy()
    for column in (0, 5, 8):
        transformed[:, column : column + 3] @= np.float32([[cos, sin, 0], [-sin, cos, 0], [0, 0, -1]])
    features, detector_frame = (compute_features(hit_features, pairs, frame) for frame in ("pair", "detector"))
    np.testing.assert_allclose(compute_features(transformed, pairs, "pair"), features, atol=0.2)
    np.testing.assert_allclose(np.abs(features[:, -5:]), np.abs(detector_frame[:, -5:]), atol=0.2)
    np.testing.assert_allclose(features[:, 0], np.hypot(detector_frame[:, 0], detector_frame[:, 1]), rtol=1e-5)


@pytest.mark.parametrize("frame", ["pair", "detector"])
def test_a_hit_paired_with_itself_has_finite_features(labelled, frame):
    assert np.isfinite(compute_features(compute_hit_features(labelled.measurements), [range(100)] * 2, frame)).all()


def test_sign_flips_reverse_whole_vectors_and_nothing_else():
    signs = flip_directions(torch.ones(2000, 27), torch.Generator()).numpy()
    assert (np.delete(signs, np.ravel(VECTOR_COLUMNS), axis=1) == 1).all()
    assert (np.ptp(signs[:, VECTOR_COLUMNS], axis=2) == 0).all()
    assert len(np.unique(signs, axis=0)) == 16
