"""Approximations of the library functions that would dominate the kernels' time."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from pairnet.backend.compilation import inline_function
from pairnet.backend.intrinsics import convert_bits_to_float
from pairnet.backend.lanes import where

to_int64 = cast(Callable[[Any], int], np.int64)  # in compiled code, int() leaves an int32 as it is

_MANTISSA_BITS = 23  # of a float32
_BITS_OF_ONE = 127 << _MANTISSA_BITS
_LOG_PER_BIT = math.log(2) / 2**_MANTISSA_BITS
_LOG_OFFSET = 1064992448  # slightly below the bits of 1.0, which centers the error of `approximate_log`


@inline_function
def clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


@inline_function
def compute_sinc_versine(angle: float) -> tuple[float, float]:
    """sin(a) / a and (1 - cos(a)) / a², from Taylor series in the half angle. Accurate to 1e-6 for |a| < pi."""
    h = 0.25 * angle * angle
    half_sinc = 1 + h * (-1 / 6 + h * (1 / 120 + h * (-1 / 5040 + h * (1 / 362880 - h / 39916800))))
    half_cos = 1 + h * (-1 / 2 + h * (1 / 24 + h * (-1 / 720 + h * (1 / 40320 - h / 3628800))))
    return half_sinc * half_cos, 0.5 * half_sinc * half_sinc


@inline_function
def compute_arc_ratio(cos: float) -> float:
    """a / sin(a) from cos(a): an arc over its chord, for half its angle. Accurate to 1e-4 up to 45°, and 1% at 90°."""
    return (14 + cos) / (9 + 6 * cos)


@inline_function
def convert_sine_to_cosine(sin: float) -> float:
    return math.sqrt(max(1 - sin * sin, 0.0))


@inline_function
def approximate_asin(x: float) -> float:
    """For x >= 0; above 1 it gives the value at 1."""
    return min(x, 1.0) * compute_arc_ratio(convert_sine_to_cosine(x))


@inline_function
def approximate_atan2(y: float, x: float) -> float:
    """As accurate as a float32. The polynomial is 4.4.49 of Abramowitz and Stegun."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-30)
    t = ratio * ratio
    high = 0.1065626393 + t * (-0.0752896400 + t * (0.0429096138 + t * (-0.0161657367 + t * 0.0028662257)))
    angle = ratio * (1 + t * (-0.3333314528 + t * (0.1999355085 + t * (-0.1420889944 + t * high))))
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return math.copysign(where(x < 0, math.pi - angle, angle), y)


@inline_function
def approximate_log(x: float) -> float:
    """Monotonic, and within 0.03 of log(x)."""
    return convert_bits_to_float(x, _LOG_OFFSET) * _LOG_PER_BIT


@inline_function
def signed_log(x: float) -> float:
    """About sign(x) log(1 + |x|): linear near zero and logarithmic far from it. It compresses network inputs."""
    return math.copysign(convert_bits_to_float(1 + abs(x), _BITS_OF_ONE) * _LOG_PER_BIT, x)


@inline_function
def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))
