"""The `field` and `material` settings: what the table of modules does not state."""

import math
from dataclasses import dataclass, field
from typing import Any

from pairnet.errors import InputError

FIELD_TERM_COUNTS = (3, 5)  # powers of r² and of z²
MAX_PATH_FACTOR = 12.0  # a grazing track leaves a thin layer through its edge
MAX_FIELD = 20.0  # tesla; a larger value is in another unit


@dataclass
class FieldSettings:
    """A polynomial, a uniform field or a map."""

    centre: list[float] = field(default_factory=lambda: [0.0] * 3)  # of the solenoid, mm
    # Bz = Σ c[a][b] r^2a z^2b tesla, with r and z in meters from the center
    coefficients: list[list[Any]] = field(default_factory=list)
    bz: float | None = None  # tesla
    path: str | None = None  # of a map in ACTS's r-z text format
    grid: Any = None  # that map, as `field_map.resample_field_map` gives it

    def __post_init__(self) -> None:
        rows, columns = FIELD_TERM_COUNTS
        if self.bz is not None:
            self.coefficients, self.bz = [[self.bz]], None
        if self.path is not None or self.grid is not None:
            return
        if len(self.centre) != 3:
            raise InputError(f"field.centre needs three numbers, not {self.centre}")
        if not 0 < len(self.coefficients) <= rows or any(not 0 < len(row) <= columns for row in self.coefficients):
            raise InputError(f"field.coefficients takes 1 to {rows} rows of 1 to {columns} numbers")
        if not all(isinstance(x, int | float) and math.isfinite(x) for row in self.coefficients for x in row):
            raise InputError(f"field.coefficients takes only numbers, not {self.coefficients}")
        check_central_field(self.coefficients[0][0])


def check_central_field(bz: float) -> None:
    if not 0 < abs(bz) < MAX_FIELD:
        raise InputError(f"field: the central field is in tesla, and cannot be zero or above {MAX_FIELD:g}: {bz:g}")


@dataclass
class MaterialSlab:
    """Material at normal incidence."""

    kick: float  # the scattering constant: the scattering angle times βp, GeV
    loss: float  # of energy, GeV


@dataclass
class SensorMaterial(MaterialSlab):
    resolution_factors: list[float] = field(default_factory=lambda: [1.0, 1.0])  # on `resolution`, in u and in v


@dataclass
class PassiveCylinder(MaterialSlab):
    radius: float  # mm


@dataclass
class LayerMaterial(MaterialSlab):
    volume: int
    layer: int
    sigma_u: float  # of a hit that has no error of its own, mm
    sigma_v: float


@dataclass
class MaterialSettings:
    pixel_barrel: SensorMaterial
    pixel_disc: SensorMaterial
    strip_barrel: SensorMaterial
    strip_disc: SensorMaterial
    barrel_overlap_kick: float  # the scattering constant of each further module crossed in a layer, GeV
    disc_overlap_kick: float
    tubes: list[PassiveCylinder]
    lorentz_angles: list[float]  # in pixel, short strip and long strip barrels, radians
    resolution: float  # a hit's standard deviation over the pitch
    max_path_factor: float = MAX_PATH_FACTOR  # the most by which an inclined track's material exceeds the slab's
    layers: list[LayerMaterial] = field(default_factory=list)  # that have their own slab and resolution
