"""A track state as ACTS's perigee parameters: d0, z0, phi, theta and qop, with their covariance."""

import math

from pairnet.backend.arrays import Record, define_record
from pairnet.backend.compilation import compiled_function
from pairnet.propagation.covariance import Deviation, compute_dot_product, multiply_vector
from pairnet.propagation.kalman import State

PARAMETERS = ("d0", "z0", "phi", "theta", "qop")
COVARIANCE_SIZE = len(PARAMETERS) * (len(PARAMETERS) + 1) // 2

PERIGEE = define_record(
    **dict.fromkeys(["x", "y", "z", "d0", "phi", "theta", "qop"], float),  # mm, radians and e/GeV
    covariance=(float, COVARIANCE_SIZE),  # of PARAMETERS: the upper triangle, by row
)


@compiled_function
def store_perigee(state: State, d0: float, output: Record) -> None:
    """Fill a PERIGEE record, for a state at its closest approach to a line along z that lies `d0` mm to its right."""
    h = state.helix
    sin2_theta, curvature = 1 / (1 + h.cot_theta * h.cot_theta), state.bending * h.qopt
    sin_theta, turn = (
        math.sqrt(sin2_theta),
        1 / (1 + curvature * d0),
    )  # a change of phi moves the perigee along the track
    output.x, output.y, output.z, output.d0 = h.x, h.y, h.z, d0
    output.phi, output.theta = math.atan2(h.sin_phi, h.cos_phi), math.atan2(1.0, h.cot_theta)
    output.qop = h.qopt * sin_theta
    jacobian = (
        Deviation(1.0, 0.0, 0.0, 0.0, 0.0),
        Deviation(0.0, -h.cot_theta * d0 * turn, 0.0, 1.0, 0.0),
        Deviation(0.0, turn, 0.0, 0.0, 0.0),
        Deviation(0.0, 0.0, 0.0, 0.0, -sin2_theta),
        Deviation(0.0, 0.0, sin_theta, 0.0, -output.qop * h.cot_theta * sin2_theta),
    )
    count = 0
    for i in range(len(jacobian)):
        column = multiply_vector(state.covariance, jacobian[i])
        for j in range(i, len(jacobian)):
            output.covariance[count] = compute_dot_product(jacobian[j], column)
            count += 1
