"""The field, the material and the resolution that describe a sample of true tracks best."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pairnet.backend.arrays import Array, FloatArray, concatenate_records
from pairnet.detector.field import build_field
from pairnet.detector.geometry import PASSIVE_CYLINDER, Detector
from pairnet.detector.layers import LayerArray
from pairnet.detector.settings import FIELD_TERM_COUNTS, FieldSettings, LayerMaterial, MaterialSettings, PassiveCylinder
from pairnet.event_data.hits import Measurements
from pairnet.training.derivation.innovations import compute_innovations
from pairnet.training.derivation.likelihood_fit import Parameters, fit_parameters
from pairnet.training.derivation.true_tracks import TrueTracks

INITIAL_KICK, INITIAL_LOSS = 1.4e-3, 0.5e-3  # GeV: about 1% of a radiation length of silicon and carbon
MATERIAL_PRIOR, RESOLUTION_PRIOR = 0.7, 3.0  # standard deviations of the logarithms
FIXED_PRIOR = 1e-3
FIELD_PRIOR = 0.2  # of each term at the detector's edge, over the central field
FIELD_TERMS = ([0, 0, 0, 0, 1, 1], [0, 1, 2, 3, 0, 1])  # the powers of r² and of z² that are fitted
MAX_UNIFORM_DEVIATION = 0.01  # relative RMS over the hits, of a field that counts as uniform
BEAM_PIPE_RADIUS = 0.7  # over that of the innermost sensors
MIN_SUPPORT_GAP = 20.0  # mm of radius without sensors, in which a support tube is assumed
MIRROR_TOLERANCE = 5.0  # mm, within which two discs mirror each other and share their parameters
DIGITS = 4

type Priors = dict[str, tuple[FloatArray, FloatArray]]  # by block of parameters: their means and standard deviations


def _round_value(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def _list_cylinder_radii(layers: LayerArray) -> list[float]:
    """The beam pipe, and a support tube in each radial gap between discs."""
    discs = layers[~layers["is_barrel"]]
    radii = [BEAM_PIPE_RADIUS * np.where(layers["is_barrel"], layers["position"], layers["low"]).min()]
    bands = zip(np.sort(discs["low"]), np.sort(discs["high"]), strict=True)
    return radii + [(end + start) / 2 for (_, end), (start, _) in pairwise(bands) if start - end > MIN_SUPPORT_GAP]


def _group_mirrored_layers(layers: LayerArray) -> Array:
    """The group of each layer."""
    shapes = np.column_stack([layers["is_barrel"] * 1e3, np.abs(layers["position"]), np.abs(layers["high"]) / 4])
    is_mirrored = (np.abs(shapes[:, None] - shapes) < MIRROR_TOLERANCE).all(axis=2)
    return np.unique(is_mirrored.argmax(axis=1), return_inverse=True)[1]


def _list_material_priors(sample: TrueTracks, groups: Array, cylinder_count: int, has_modules: bool) -> Priors:
    """Each parameter is a logarithm. The resolutions start from the hits' own errors."""
    hits, layers = sample.measurements.hits, sample.measurements.geometry.layers
    counts = {"kick": groups.max() + 1, "overlap_kick": 2, "cylinder_kick": cylinder_count}
    priors = {name: (np.full(n, np.log(INITIAL_KICK)), np.full(n, MATERIAL_PRIOR)) for name, n in counts.items()}
    priors["loss_ratio"] = np.log([INITIAL_LOSS / INITIAL_KICK**2]), np.array([MATERIAL_PRIOR])
    for name in ("sigma_u", "sigma_v"):
        sigmas = pd.Series(layers[name]).groupby(groups).max()
        sigmas.update(pd.Series(hits[name], dtype=float).groupby(groups[hits["layer"]]).median())
        priors[name] = np.log(sigmas.to_numpy()), np.full(len(sigmas), RESOLUTION_PRIOR)
    is_strip = np.bincount(groups, layers["pitch_v"] > layers["half_v"]) > 0
    priors["sigma_v"][1][is_strip & has_modules] = FIXED_PRIOR  # a strip's length is known
    return priors


def _list_field_priors(detector: Detector) -> Priors:
    central, sizes = detector.geometry.field["coefficients"][0, 0, 0], np.array(detector.layout.measure_extent()) / 1e3
    terms_at_edge = np.prod(sizes[:, None] ** (2 * np.array(FIELD_TERMS)), axis=0)
    return {"field": (central * (np.arange(len(terms_at_edge)) == 0), FIELD_PRIOR * abs(central) / terms_at_edge)}


class MaterialFit:
    """Starts from `detector`. Its parameters are named blocks of one vector."""

    def __init__(self, detector: Detector, sample: TrueTracks, fits_field: bool, fits_material: bool) -> None:
        self.detector, self.sample, layers = detector, sample, detector.geometry.layers
        self.groups, self.radii = _group_mirrored_layers(layers), _list_cylinder_radii(layers)
        priors = _list_field_priors(detector) if fits_field else {}
        if fits_material:
            priors |= _list_material_priors(sample, self.groups, len(self.radii), detector.layout.has_modules)
        self.names = np.concatenate([[name] * len(initial) for name, (initial, _) in priors.items()])
        initial, prior_sigma = map(np.concatenate, zip(*priors.values(), strict=True))
        self.parameters = Parameters(initial, prior_sigma, ~np.isin(self.names, ["field", "loss_ratio"]))

    def _get_block(self, values: FloatArray, name: str) -> FloatArray:
        return np.exp(values[self.names == name])

    def _compute_losses(self, values: FloatArray, name: str) -> FloatArray:
        """Both the energy loss and the variance of scattering are proportional to a layer's thickness."""
        return self._get_block(values, "loss_ratio") * self._get_block(values, name) ** 2

    def _get_coefficients(self, values: FloatArray) -> Array:
        coefficients = np.zeros(FIELD_TERM_COUNTS)
        coefficients[FIELD_TERMS] = values[self.names == "field"]
        return coefficients

    def _set_material(self, values: FloatArray) -> Measurements:
        """A copy of the sample's measurements, with the material and the resolutions of `values`."""
        hits, geometry = concatenate_records([self.sample.measurements.hits]), self.sample.measurements.geometry
        layers, cylinders = geometry.layers.copy(), np.zeros(len(self.radii), PASSIVE_CYLINDER)
        for array, name, rows in ((layers, "kick", self.groups), (cylinders, "cylinder_kick", slice(None))):
            array["scattering_constant"] = self._get_block(values, name)[rows]
            array["energy_loss"] = self._compute_losses(values, name)[rows]
        disc_kick, barrel_kick = self._get_block(values, "overlap_kick")
        layers["overlap_scattering_constant"] = np.where(layers["is_barrel"], barrel_kick, disc_kick)
        cylinders["radius"], cylinders["max_path_factor"] = self.radii, self.detector.material.max_path_factor
        for name in ("sigma_u", "sigma_v"):
            layers[name] = self._get_block(values, name)[self.groups]
            hits[name] = layers[name][hits["layer"]]
        return Measurements(hits, geometry._replace(layers=layers, passive_cylinders=cylinders))

    def _compute_innovations(self, values: FloatArray) -> Array:
        hits, geometry = self._set_material(values) if "kick" in self.names else self.sample.measurements
        if "field" in self.names:
            field = FieldSettings(coefficients=self._get_coefficients(values).tolist())
            geometry = geometry._replace(field=build_field(field))
        return compute_innovations(Measurements(hits, geometry), self.sample.tracks, self.sample.initial_states)

    def _build_field_settings(self, values: FloatArray) -> FieldSettings:
        coefficients, hits = self._get_coefficients(values), self.sample.measurements.hits
        bz = np.polynomial.polynomial.polyval2d((hits["r"] / 1e3) ** 2, (hits["z"] / 1e3) ** 2, coefficients)
        if bz.std() < MAX_UNIFORM_DEVIATION * abs(bz.mean()):
            return FieldSettings(bz=_round_value(np.median(bz)))
        return FieldSettings(coefficients=[list(map(_round_value, row)) for row in coefficients])

    def _build_material_settings(self, values: FloatArray) -> MaterialSettings:
        blocks = {name: list(map(_round_value, self._get_block(values, name))) for name in set(self.names) - {"field"}}
        for prefix in ("", "cylinder_"):
            blocks[prefix + "loss"] = list(map(_round_value, self._compute_losses(values, prefix + "kick")))
        layers = [
            LayerMaterial(
                volume=volume,
                layer=layer,
                **{name: blocks[name][group] for name in ("kick", "loss", "sigma_u", "sigma_v")},
            )
            for (volume, layer), group in zip(self.detector.layout.layer_ids, self.groups, strict=True)
        ]
        cylinders = map(
            PassiveCylinder, blocks["cylinder_kick"], blocks["cylinder_loss"], map(_round_value, self.radii)
        )
        disc_kick, barrel_kick = blocks["overlap_kick"]
        material = replace(self.detector.material, tubes=list(cylinders), layers=layers)
        return replace(material, barrel_overlap_kick=barrel_kick, disc_overlap_kick=disc_kick)

    def run_fit(self, threads: int) -> tuple[FieldSettings, MaterialSettings]:
        values = fit_parameters(self._compute_innovations, self.parameters, threads)
        field = self._build_field_settings(values) if "field" in self.names else self.detector.field
        return field, self._build_material_settings(values) if "kick" in self.names else self.detector.material
