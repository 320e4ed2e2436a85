"""A trained model on disk: `model.json` and `weights.safetensors`. Opening one runs no pickled code."""

import json
import math
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from pairnet.backend.arrays import Array, FloatArray
from pairnet.detector.module_table import FLOAT_COLUMNS, ID_COLUMNS, join_module_table
from pairnet.errors import InputError
from pairnet.io.writers import open_atomic
from pairnet.models.all_pairs_inputs import DETECTOR_FRAME_INPUTS, FRAME_INPUTS, PAIR_FRAME_INPUTS
from pairnet.models.compact_mlp import Layers
from pairnet.models.detector_record import DetectorRecord
from pairnet.models.layer_connections import ALL_PAIRS_PREFIX, CONNECTION_KEYS, PROMPT, StoredConnection
from pairnet.models.migration import migrate_description
from pairnet.models.roles import ALL_PAIRS_ROLES, COMPACT_ROLES

FORMAT_VERSION = 3
DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"
LAST_CHECKPOINT, BEST_CHECKPOINT, TRAINING_RECORD_FILE = (
    "checkpoints/last.ckpt",
    "checkpoints/best.ckpt",
    "training.json",
)
MODULE_IDS_KEY, MODULE_VALUES_KEY = "detector.ids", "detector.modules"  # among the weights
CHECKPOINT_KEY = "pairnet"  # of the model's description, in a Lightning checkpoint

LARGE_WEIGHT_COUNT = 1_000_000  # above it, a CPU takes many minutes for an event

type Connections = dict[str, list[StoredConnection]]  # by kind of pass


@dataclass
class NetworkWeights:
    inputs: list[str]
    layers: Layers
    activation: str = "relu"
    thresholds: list[list[float]] = field(default_factory=list)  # ascending recalls of true pairs, and the logit at it

    @property
    def hidden_widths(self) -> list[int]:
        return [len(bias) for _, bias in self.layers[:-1]]

    @property
    def weight_count(self) -> int:
        return sum(weight.size for weight, _ in self.layers)

    @property
    def is_large(self) -> bool:
        return self.weight_count > LARGE_WEIGHT_COUNT

    @property
    def frame(self) -> str:
        """The coordinate frame of a 27-feature network."""
        return "pair" if self.inputs == PAIR_FRAME_INPUTS else "detector"

    def get_threshold(self, recall: float) -> float:
        """The logit that the fraction `recall` of the true validation pairs exceeded."""
        recalls, logits = np.transpose(self.thresholds)
        return float(np.interp(-math.log1p(-recall), -np.log1p(-recalls), logits))


@dataclass
class Model:
    networks: dict[str, NetworkWeights] = field(default_factory=dict)  # by role
    connections: Connections = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)  # how it was made
    detector: DetectorRecord = field(default_factory=DetectorRecord)
    modules: pd.DataFrame | None = None  # of a detector that is not built in

    def build_description(self) -> dict[str, Any]:
        """The content of `model.json`."""
        networks = {
            role: {
                "inputs": network.inputs,
                "layers": len(network.layers),
                "activation": network.activation,
                "thresholds": network.thresholds,
            }
            for role, network in self.networks.items()
        }
        description = {"format": FORMAT_VERSION, "training": self.training, "networks": networks}
        return description | {"links": self.connections, "detector": json.loads(json.dumps(asdict(self.detector)))}

    def save(self, directory: Path, float16: bool = False) -> None:
        """`float16` halves the file. Each first layer stays in float32, since the input scaling is folded into it."""
        tensors = {
            f"{role}.{i}.{name}": np.ascontiguousarray(values, np.float16 if float16 and i else np.float32)
            for role, network in self.networks.items()
            for i, layer in enumerate(network.layers)
            for name, values in zip(("weight", "bias"), layer, strict=True)
        }
        if self.modules is not None:
            tensors[MODULE_IDS_KEY] = np.ascontiguousarray(self.modules[ID_COLUMNS], np.int64)
            tensors[MODULE_VALUES_KEY] = np.ascontiguousarray(self.modules[FLOAT_COLUMNS], np.float32)
        directory.mkdir(parents=True, exist_ok=True)
        with open_atomic(directory / DESCRIPTION_FILE) as text, open_atomic(directory / WEIGHTS_FILE) as weights:
            weights.write(safetensors.numpy.save(tensors))
            text.write(json.dumps(self.build_description()).encode() + b"\n")


def fold_standardization(layers: Layers, mean: FloatArray, scale: FloatArray) -> Layers:
    """Layers that take raw inputs, from layers that take (inputs - mean) * scale."""
    weight = layers[0][0] * scale
    return [(weight, layers[0][1] - weight @ mean), *layers[1:]]


def _get_checkpoint_layers(state: dict[str, Array], prefix: str) -> Layers:
    count = sum(key.startswith(f"{prefix}.linears.") for key in state) // 2
    layers = [(state[f"{prefix}.linears.{i}.weight"], state[f"{prefix}.linears.{i}.bias"]) for i in range(count)]
    return fold_standardization(layers, state[f"{prefix}.mean"], state[f"{prefix}.scale"])


def _read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Layers]]:
    """The description and the layers by role, from a Lightning checkpoint of the 27-feature networks."""
    import torch  # takes seconds to load

    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError("not a complete checkpoint") from error
    state = {key: tensor.numpy() for key, tensor in checkpoint["state_dict"].items()}
    if description := checkpoint.get(CHECKPOINT_KEY):
        return description, {
            role: _get_checkpoint_layers(state, f"networks.{role}") for role in description["networks"]
        }
    # Format 1 has one network, whose role and activation only the run's record states.
    record = json.loads((path.resolve().parent.parent / TRAINING_RECORD_FILE).read_bytes())
    role, network = (
        record["model"]["role"],
        {"inputs": DETECTOR_FRAME_INPUTS, "activation": record["model"]["activation"]},
    )
    description = {"format": 1, "training": record, "networks": {role: network}, "links": {}}
    return description, {role: _get_checkpoint_layers(state, "net")}


def _read_directory(directory: Path) -> tuple[dict[str, Any], dict[str, Layers]]:
    description = json.loads((directory / DESCRIPTION_FILE).read_bytes())
    if description["format"] > FORMAT_VERSION:
        return description, {}
    tensors = safetensors.numpy.load_file(directory / WEIGHTS_FILE)
    if MODULE_IDS_KEY in tensors:
        description["modules"] = join_module_table(tensors[MODULE_IDS_KEY], tensors[MODULE_VALUES_KEY].astype(float))
    tensors = {key: values.astype(np.float32, copy=False) for key, values in tensors.items()}
    return description, {
        role: [(tensors[f"{role}.{i}.weight"], tensors[f"{role}.{i}.bias"]) for i in range(network["layers"])]
        for role, network in description["networks"].items()
    }


def _validate_model(model: Model) -> None:
    for role, network in model.networks.items():
        expected = FRAME_INPUTS[network.frame] if role in ALL_PAIRS_ROLES else COMPACT_ROLES.get(role)
        if network.inputs != expected or network.layers[0][0].shape[1] != len(network.inputs):
            raise ValueError(f"the inputs of its {role} network are not those that pairnet computes")
        if role in ALL_PAIRS_ROLES and not network.thresholds:
            raise ValueError(f"its {role} network has no thresholds")
        if not all(np.isfinite(values).all() for layer in network.layers for values in layer):
            raise ValueError(f"its {role} network has weights that are not finite")
    for kind, connections in model.connections.items():
        # The kind "paper" is of format 1: prompt connections across any number of layers.
        keys = set(CONNECTION_KEYS[PROMPT if kind == "paper" else kind.removeprefix(ALL_PAIRS_PREFIX)])
        if missing := {key for connection in connections for key in keys - connection.keys()}:
            raise ValueError(f"one of its {kind} links lacks {', '.join(sorted(missing))}")


def load_model(path: str | Path) -> Model:
    """From a model's directory or either of its files, or from a training checkpoint or its run's directory."""
    source = Path(path).expanduser()
    source = source.parent if source.name in (DESCRIPTION_FILE, WEIGHTS_FILE) else source
    if not (source / DESCRIPTION_FILE).is_file():
        source = source if source.suffix == ".ckpt" else source / LAST_CHECKPOINT
        if not source.is_file():
            raise InputError(f"{path}: not a model; expected a directory with {DESCRIPTION_FILE}, or a .ckpt file")
    try:
        description, layers = _read_directory(source) if source.is_dir() else _read_checkpoint(source)
        if (version := description["format"]) <= FORMAT_VERSION:
            migrate_description(description)
            networks = {
                role: NetworkWeights(network["inputs"], layers[role], network["activation"], network["thresholds"])
                for role, network in description["networks"].items()
            }
            detector = DetectorRecord(**description["detector"])
            model = Model(networks, description["links"], description["training"], detector, description.get("modules"))
            _validate_model(model)
            return model
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{path}: damaged model ({type(error).__name__}: {error})") from error
    raise InputError(
        f"{path}: model format {version} is newer than this release reads ({FORMAT_VERSION}); upgrade pairnet"
    )
