"""A layer: a barrel or a disc of modules, with its material and its resolution."""

import math

import numpy as np

from pairnet.backend.arrays import Array, define_record
from pairnet.detector.settings import LayerMaterial, MaterialSettings
from pairnet.detector.surfaces import ModuleArray, transform_to_global

PIXEL, SHORT_STRIP, LONG_STRIP = range(3)
SENSOR_PITCH_BOUNDS = (0.3, 3.0)  # mm along v, between those three sensor types
MAX_BARREL_NORMAL_Z = 0.5  # a layer is a barrel if the mean |z| of its modules' normals is below this
UNIFORM_SIGMA = 1 / math.sqrt(12)  # of a uniform distribution, over its width

# A layer's coordinate is z on a barrel and the radius on a disc. Lengths are in mm.
LAYER = define_record(
    is_barrel=np.bool_,
    sensor_type=np.int32,
    lorentz_angle=np.float32,  # radians
    depth=np.float32,  # of its sensors, as measured from an event's cells
    **dict.fromkeys(["pitch_u", "pitch_v", "sigma_u", "sigma_v"], np.float32),  # of its coarsest modules
    **dict.fromkeys(["scattering_constant", "overlap_scattering_constant", "energy_loss"], np.float32),  # GeV
    max_path_factor=np.float32,
    position=np.float32,  # radius of a barrel, z of a disc
    half_thickness=np.float32,  # of the shell that holds its modules
    **dict.fromkeys(["low", "high"], np.float32),  # its extent in the layer coordinate
    **dict.fromkeys(["gap_low", "gap_high"], np.float32),  # its widest band without modules
    half_v=np.float32,  # of its longest module
    module_t=np.float32,  # of its thickest
)
type LayerArray = Array  # (layer_count,) LAYER records: barrels by radius, then discs by z


def measure_layer(modules: ModuleArray, module_t: float) -> LayerArray:
    """One LAYER record, without its material and resolution."""
    layer = np.zeros(1, LAYER)
    layer["is_barrel"] = is_barrel = bool(np.abs(modules["wz"]).mean() < MAX_BARREL_NORMAL_Z)
    # Each end of a module is bounded by its corners and by its point nearest the beam line, which a tilt moves.
    v = np.array([[-1], [1]]) * modules["half_v"]
    half_u = modules["half_u"] + modules["taper"] * v
    nearest_u = (-modules["x"] * modules["ux"] - modules["y"] * modules["uy"]).clip(-half_u, half_u)
    x, y, z = transform_to_global(modules, np.vstack([-half_u, half_u, nearest_u]), np.tile(v, (3, 1)))
    normal, coordinate = (np.hypot(x, y), z) if is_barrel else (z, np.hypot(x, y))
    layer["position"] = (normal.max() + normal.min()) / 2
    layer["half_thickness"] = np.ptp(normal) / 2
    layer["low"], layer["high"] = coordinate.min(), coordinate.max()

    order = np.argsort(coordinate.min(axis=0))
    next_starts = np.append(coordinate.min(axis=0)[order][1:], coordinate.max())
    ends = np.maximum.accumulate(coordinate.max(axis=0)[order])
    widest = np.argmax(next_starts - ends)
    layer["gap_low"], layer["gap_high"] = ends[widest], next_starts[widest]

    for name in ("half_v", "pitch_u", "pitch_v"):
        layer[name] = modules[name].max()
    layer["module_t"], layer["sensor_type"] = module_t, np.searchsorted(SENSOR_PITCH_BOUNDS, layer["pitch_v"])
    return layer


def set_layer_material(layer: np.void, material: MaterialSettings, own: LayerMaterial | None) -> None:
    """Fill a LAYER record from its `own` settings if it has them, and otherwise from those of its type."""
    is_barrel, is_pixel = layer["is_barrel"], layer["sensor_type"] == PIXEL
    if is_barrel:
        sensor = material.pixel_barrel if is_pixel else material.strip_barrel
    else:
        sensor = material.pixel_disc if is_pixel else material.strip_disc
    layer["scattering_constant"], layer["energy_loss"] = (own or sensor).kick, (own or sensor).loss
    layer["overlap_scattering_constant"] = material.barrel_overlap_kick if is_barrel else material.disc_overlap_kick
    layer["max_path_factor"] = material.max_path_factor
    layer["lorentz_angle"] = material.lorentz_angles[layer["sensor_type"]] if is_barrel else 0
    for axis, factor in zip("uv", sensor.resolution_factors, strict=True):
        sigma = material.resolution * factor * layer[f"pitch_{axis}"]
        layer[f"sigma_{axis}"] = getattr(own, f"sigma_{axis}") if own else sigma
    if layer["pitch_v"] > layer["half_v"] and layer["module_t"]:  # one cell along v
        layer["sigma_v"] = UNIFORM_SIGMA * layer["pitch_v"]
