"""From a preset and a model to the pipeline that finds an event's tracks."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pairnet.config import ALL_PAIRS_MODEL, DEFAULT_MODEL, SHORT_BEAM_MODEL, WITHOUT_CELLS_MODEL
from pairnet.detector.geometry import Detector
from pairnet.errors import TRAINING_HINT, InputError
from pairnet.event_data.beam_spot import WIDE_BEAM_SPOT, BeamSpot
from pairnet.models.compact_mlp import PackedNetwork, pack_network
from pairnet.models.layer_connections import ALL_PAIRS_PREFIX, KINDS, PROMPT, ConnectionArray, build_connection_array
from pairnet.models.model_file import Model, NetworkWeights, load_model
from pairnet.models.roles import ALL_PAIRS_ROLES, COMPACT_ROLES, MAIN_ROLE, NARROW_ROLE, OPTIONAL_ROLES, PRUNER_ROLE
from pairnet.pipelines.dbscan import DbscanPipeline
from pairnet.pipelines.detector_selection import check_model_detector
from pairnet.pipelines.iterative import IterativePipeline
from pairnet.pipelines.regions import apply_regions
from pairnet.pipelines.settings import PaperSettings, Preset

if TYPE_CHECKING:
    from pairnet.pipelines.all_pairs import AllPairsPipeline

type Pipeline = IterativePipeline | AllPairsPipeline | DbscanPipeline

BEAM_SPOT_TOLERANCE = 1.3  # a sample of few collisions measures the beam spot no better

log = logging.getLogger("pairnet")


def select_preset(model: Model, has_ensemble: bool = False) -> str:
    """The name of the preset that runs a model's own networks."""
    is_all_pairs = model.networks.keys() <= set(ALL_PAIRS_ROLES) if model.networks else has_ensemble
    return "paper" if is_all_pairs else "accurate"


def get_initial_beam_spot(model: Model) -> BeamSpot:
    """One that contains both the LHC's and that of the model's training events."""
    z, sigma_z = model.detector.beam_spot or WIDE_BEAM_SPOT
    is_inside = abs(z) + sigma_z < BEAM_SPOT_TOLERANCE * WIDE_BEAM_SPOT.sigma_z
    return WIDE_BEAM_SPOT if is_inside else BeamSpot(z / 2, max(sigma_z, WIDE_BEAM_SPOT.sigma_z) + abs(z) / 2)


def _pack_networks(model: Model) -> dict[str, PackedNetwork]:
    return {role: pack_network(network.layers) for role, network in model.networks.items() if role in COMPACT_ROLES}


def _load_ensemble_member(path: str | Path, detector: Detector) -> Model:
    if MAIN_ROLE not in (model := load_model(path)).networks:
        raise InputError(f"{path}: an ensemble takes models with a 27-feature network, and this has none")
    check_model_detector(model, str(path), detector.layout)
    return model


@dataclass
class PipelineBuilder:
    detector: Detector
    threads: int
    device: str
    shipped_path: Path | None  # of the compact model for the detector
    model_path: str | Path | None
    user_model: Model  # from `model_path`; empty without one
    ensemble_paths: Sequence[str | Path]  # of further models, whose 27-feature networks are averaged with its

    def __post_init__(self) -> None:
        self.ensemble = [_load_ensemble_member(path, self.detector) for path in self.ensemble_paths]
        self.used_models: list[Model] = []
        self.model_name, self.network_description = "no model", ""

    def describe_model(self) -> str:
        return f"{self.model_name} ({self.network_description})" if self.network_description else self.model_name

    def _complete_model(self, shipped_path: Path | None, roles: Collection[str], prefix: str) -> Model:
        """The user's model, with the networks and layer connections that it lacks taken from a shipped one."""
        model = self.user_model
        missing = [role for role in roles if role not in model.networks]
        missing += ["search windows"] * any(prefix + kind not in model.connections for kind in KINDS)
        if missing:
            if shipped_path is None:
                name = self.detector.layout.name
                raise InputError(f"no shipped model knows the detector {name}; train one: {TRAINING_HINT}")
            default = load_model(shipped_path)
            check_model_detector(default, f"the shipped model {shipped_path.name}", self.detector.layout)
            if self.model_path is not None:
                log.warning("%s lacks %s: using the default model's", self.model_path, ", ".join(missing))
            networks, connections = default.networks | model.networks, default.connections | model.connections
            model = replace(default, networks=networks, connections=connections)
        is_used = any(role in self.user_model.networks for role in roles)
        self.model_name = f"model {self.model_path}" if is_used else "the shipped model"
        self.used_models.append(model)
        return model

    def _build_connections(self, model: Model, prefix: str) -> dict[str, ConnectionArray]:
        arrays = {kind: build_connection_array(model.connections[prefix + kind], kind, self.detector) for kind in KINDS}
        if not len(arrays[PROMPT]):
            raise InputError("the model knows none of this detector's layers; train one on its events")
        return arrays

    def _build_iterative_pipeline(self, preset: Preset) -> IterativePipeline:
        model = self._complete_model(
            self.shipped_path, [role for role in COMPACT_ROLES if role not in OPTIONAL_ROLES], ""
        )
        pipeline = IterativePipeline(
            _pack_networks(model),
            self._build_connections(model, ""),
            self.threads,
            get_initial_beam_spot(model),
            passes=[apply_regions(settings, model.detector.regions or []) for settings in preset.passes],
            min_quality=preset.min_quality,
            loopers=preset.loopers,
        )
        if self.model_path is None and self.shipped_path == DEFAULT_MODEL:
            self.used_models.append(without_cells := load_model(WITHOUT_CELLS_MODEL))
            pipeline.networks_without_cells = _pack_networks(without_cells)
        return pipeline

    def _build_all_pairs_pipeline(self, settings: PaperSettings) -> "AllPairsPipeline":
        from pairnet.models.torch_mlp import select_device  # torch takes seconds to load
        from pairnet.pipelines.all_pairs import AllPairsModel, AllPairsPipeline

        device = select_device(self.device)
        prefers_narrow = settings.network == "narrow" or (settings.network == "auto" and device.type == "cpu")

        def select_network(model: Model) -> NetworkWeights:
            return model.networks[NARROW_ROLE if prefers_narrow and NARROW_ROLE in model.networks else MAIN_ROLE]

        def build_model(shipped_path: Path) -> AllPairsModel:
            model = self._complete_model(shipped_path, (MAIN_ROLE, PRUNER_ROLE), ALL_PAIRS_PREFIX)
            networks = [select_network(member) for member in (model, *self.ensemble)]
            filters = [model.networks[PRUNER_ROLE]]
            if settings.large_pairs_per_hit and any(network.is_large for network in networks):
                filters.append(model.networks.get(NARROW_ROLE) or load_model(shipped_path).networks[MAIN_ROLE])
            return AllPairsModel(filters, networks, self._build_connections(model, ALL_PAIRS_PREFIX), settings, device)

        self.used_models += self.ensemble
        model = build_model(ALL_PAIRS_MODEL)
        short_beam_model = build_model(SHORT_BEAM_MODEL) if self.model_path is None else None
        widths = " and ".join("-".join(map(str, network.hidden_widths)) for network in model.networks)
        self.network_description = f"{widths} on {device.type}"
        return AllPairsPipeline(model, short_beam_model, settings, self.threads)

    def build_pipeline(self, preset: Preset) -> Pipeline:
        if preset.paper:
            return self._build_all_pairs_pipeline(preset.paper)
        if self.ensemble:
            raise InputError("ensemble= averages 27-feature networks, which only preset=paper runs")
        if self.device.startswith("cuda"):
            from pairnet.models.torch_mlp import select_device

            log.warning("Only preset=paper runs on a GPU; this preset leaves %s idle.", select_device(self.device))
        if preset.dbscan:
            return DbscanPipeline(preset.dbscan, self.threads)
        return self._build_iterative_pipeline(preset)
