import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import pairnet
from pairnet.backend.fast_math import approximate_atan2, approximate_log, compute_sinc_versine
from pairnet.detector.field import compute_field
from pairnet.detector.module_table import CENTER_COLUMNS, ID_COLUMNS, build_module_table
from pairnet.detector.settings import FieldSettings
from pairnet.propagation.covariance import Covariance, Deviation
from pairnet.propagation.helix import Helix, compute_arc_to_perigee, compute_arc_to_radius, move_on_helix
from pairnet.propagation.kalman import State, transport_state
from pairnet.propagation.navigation import find_next_layer
from pairnet.propagation.residual import Residual
from pairnet.propagation.stepper import UNIT_CURVATURE, compute_bending, step_through_field
from pairnet.propagation.update import combine_states, update_state


def build_helix(x=0.0, y=0.0, z=0.0, phi=0.0, cot=0.0, qopt=1.0):
    return Helix(x, y, z, math.cos(phi), math.sin(phi), cot, qopt)


def build_state(h, matrix, bending=-6e-4):
    return State(h, Covariance(*(Deviation(*row) for row in matrix)), bending)


def compute_deviation(reference, h):
    across = (h.y - reference.y) * reference.cos_phi - (h.x - reference.x) * reference.sin_phi
    angle = math.asin(reference.cos_phi * h.sin_phi - reference.sin_phi * h.cos_phi)
    return np.array([across, angle, h.qopt - reference.qopt, h.z - reference.z, h.cot_theta - reference.cot_theta])


def shift_helix(h, shift):
    phi = math.atan2(h.sin_phi, h.cos_phi) + shift[1]
    return build_helix(
        h.x - shift[0] * h.sin_phi,
        h.y + shift[0] * h.cos_phi,
        h.z + shift[3],
        phi,
        h.cot_theta + shift[4],
        h.qopt + shift[2],
    )


def sample_covariance(rng):
    root = rng.normal(size=(5, 5)) * np.array([0.1, 1e-3, 1e-2, 0.1, 1e-3])[:, None]
    return root @ root.T


def test_built_in_modules_are_the_challenges(trackml_directory):
    official, actual = pd.read_csv(trackml_directory / "detectors.csv.gz"), build_module_table("trackml")
    assert len(actual) == 18_728
    assert np.array_equal(actual[ID_COLUMNS], official[ID_COLUMNS])
    assert np.linalg.norm(actual[CENTER_COLUMNS] - official[CENTER_COLUMNS], axis=1).max() < 0.010
    others = official.columns.difference(ID_COLUMNS + CENTER_COLUMNS)
    np.testing.assert_allclose(actual[others], official[others], atol=2e-6)


def test_a_users_table_with_an_index_column_gives_the_same_detector(detector, tmp_path):
    build_module_table("trackml").sample(frac=1, random_state=0).to_csv(tmp_path / "detectors.csv")
    loaded = pairnet.load_detector(tmp_path / "detectors.csv")
    assert loaded.layout.layer_ids == detector.layout.layer_ids
    np.testing.assert_allclose(loaded.geometry.layers["position"], detector.geometry.layers["position"])


def test_the_field_peaks_at_its_centre_and_has_no_divergence(detector):
    field = detector.geometry.field[0]
    assert compute_field(field, -150.0, -150.0, -150.0) == pytest.approx((0, 0, 1.994351))
    for point in np.random.default_rng(0).uniform(-1, 1, (20, 3)) * [700, 700, 2900]:
        slopes = [
            compute_field(field, *(point + e))[i] - compute_field(field, *(point - e))[i]
            for i, e in enumerate(np.eye(3))
        ]
        assert abs(sum(slopes)) < 1e-8


@pytest.mark.parametrize(
    ("start", "arc"),
    [
        (build_helix(72, 0, 30, 0.1, 0.5, 4.0), 60),
        (build_helix(0, 500, 1500, 1.2, 3.0, -2.0), 120),
        (build_helix(100, 0, -2150, 0, -8.0, 1.0), 50),
    ],
)
def test_a_step_agrees_with_integrating_the_lorentz_force(detector, start, arc):
    field, secant = detector.geometry.field[0], math.hypot(1, start.cot_theta)

    def compute_derivative(_, y):
        return np.append(y[3:], UNIT_CURVATURE * start.qopt / secant * np.cross(y[3:], compute_field(field, *y[:3])))

    end, _ = step_through_field(field, start, compute_bending(field, start)[0], float(arc))
    begin = [*start[:3], start.cos_phi / secant, start.sin_phi / secant, start.cot_theta / secant]
    path = solve_ivp(compute_derivative, (0, 1.1 * arc * secant), begin, rtol=1e-10, atol=1e-10, dense_output=True)
    points = path.sol(np.linspace(0.9, 1.1, 200_001) * arc * secant).T
    distance = np.linalg.norm(points[:, :3] - end[:3], axis=1)
    direction = np.array([end.cos_phi, end.sin_phi, end.cot_theta]) / math.hypot(1, end.cot_theta)
    assert distance.min() < 0.04  # mm; scattering moves these tracks by 0.2 mm or more
    assert np.linalg.norm(points[distance.argmin(), 3:] - direction) < 2e-4  # scattering turns them by 9e-4 or more


def test_covariance_travels_by_the_numerical_jacobian():
    field = pairnet.load_detector(field=FieldSettings([0, 0, 0], [[2.0]])).geometry.field[0]
    start, bending, arc = build_helix(80, 20, 50, 0.4, 1.5, 3.0), -2 * UNIT_CURVATURE, 200.0
    end = move_on_helix(start, bending * start.qopt, arc)

    def propagate_deviation(shift):
        h = shift_helix(start, shift)
        h = move_on_helix(h, bending * h.qopt, arc)
        return compute_deviation(
            end, move_on_helix(h, bending * h.qopt, (end.x - h.x) * end.cos_phi + (end.y - h.y) * end.sin_phi)
        )

    jacobian = np.column_stack([(propagate_deviation(e) - propagate_deviation(-e)) / 2e-6 for e in 1e-6 * np.eye(5)])
    matrix = sample_covariance(np.random.default_rng(1))
    moved = transport_state(field, build_state(start, matrix, bending), arc)
    np.testing.assert_allclose(moved.covariance, jacobian @ matrix @ jacobian.T, rtol=2e-3)


def test_an_update_is_the_textbook_kalman_update():
    start, matrix = build_helix(80, 20, 50, 0.4, 1.5, 3.0), sample_covariance(np.random.default_rng(2))
    r = Residual(forward=2.0, d=0.05, z=-0.1, dd=0.01, dz=0.004, zz=0.02, is_strip=False)
    h = np.array([[1, r.forward, 0, 0, 0], [0, 0, 0, 1, r.forward]])
    gain = matrix @ h.T @ np.linalg.inv(h @ matrix @ h.T + [[r.dd, r.dz], [r.dz, r.zz]])
    after = update_state(build_state(start, matrix), r)
    np.testing.assert_allclose(compute_deviation(start, after.helix), gain @ [r.d, r.z], rtol=1e-6)
    np.testing.assert_allclose(after.covariance, matrix - gain @ h @ matrix, rtol=1e-6)


def test_averaging_weights_two_estimates_by_their_inverse_covariances():
    rng, start, difference = (
        np.random.default_rng(3),
        build_helix(80, 20, 50, 0.4, 1.5, 3.0),
        [0.1, 1e-3, 0.02, -0.2, 2e-3],
    )
    a, b = sample_covariance(rng), sample_covariance(rng)
    mean = combine_states(build_state(start, a), build_state(shift_helix(start, difference), b))
    np.testing.assert_allclose(compute_deviation(start, mean.helix), a @ np.linalg.solve(a + b, difference), rtol=1e-5)
    np.testing.assert_allclose(mean.covariance, a - a @ np.linalg.solve(a + b, a), rtol=1e-5, atol=1e-14)


@given(st.floats(-1, 1), st.floats(-3e-3, 3e-3), st.floats(110, 260))
def test_arcs_end_on_the_cylinder_and_at_the_perigee(phi, curvature, radius):
    start = build_helix(100.0, phi=phi)
    end = move_on_helix(start, curvature, compute_arc_to_radius(start, curvature, radius))
    assert math.hypot(end.x, end.y) == pytest.approx(radius, abs=0.01)
    perigee = move_on_helix(start, curvature, compute_arc_to_perigee(start, curvature))
    assert abs(perigee.x * perigee.cos_phi + perigee.y * perigee.sin_phi) < 0.01


@pytest.mark.parametrize(
    ("cot", "expected"),
    [
        (0.0, [(8, 2), (8, 4), (8, 6), (8, 8), (13, 2), (13, 4), (13, 6), (13, 8), (17, 2), (17, 4)]),
        (-10.0, [(8, 2), *((7, i) for i in range(14, 0, -2)), (12, 4), (12, 2)]),
    ],
)
def test_a_straight_track_meets_the_layers_in_order(detector, cot, expected):
    h, visited_layers, layer_ids = build_helix(1.0, z=cot, cot=cot), 0, []
    while (found := find_next_layer(detector.geometry, h, 0.0, visited_layers))[0] >= 0:
        h, visited_layers = move_on_helix(h, 0.0, found[1]), visited_layers | 1 << found[0]
        layer_ids.append(detector.layout.layer_ids[found[0]])
    assert layer_ids == expected


@given(st.floats(-3.1, 3.1).filter(lambda a: abs(a) > 1e-3))
def test_polynomial_functions_keep_their_stated_errors(angle):
    assert compute_sinc_versine(angle) == pytest.approx(
        (math.sin(angle) / angle, (1 - math.cos(angle)) / angle**2), abs=1e-6
    )
    assert approximate_atan2(math.sin(angle), math.cos(angle)) == pytest.approx(angle, abs=1e-7)
    assert approximate_log(math.exp(5 * angle)) == pytest.approx(5 * angle, abs=0.031)
