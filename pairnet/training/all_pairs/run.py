"""One training run: windows, networks and thresholds, from the events to the model."""

import logging
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from pairnet.backend.arrays import FeatureTable
from pairnet.errors import InputError
from pairnet.event_data.truth import LabelledEvent
from pairnet.models.all_pairs_features import compute_pair_features, flip_directions
from pairnet.models.all_pairs_inputs import DETECTOR_FRAME_INPUTS
from pairnet.models.layer_connections import ALL_PAIRS_PREFIX
from pairnet.models.model_file import BEST_CHECKPOINT, LAST_CHECKPOINT, Model, NetworkWeights, load_model
from pairnet.models.roles import MAIN_ROLE, NARROW_ROLE, PRUNER_ROLE
from pairnet.training.all_pairs.callbacks import EstimateDuration, ValidateAndSave
from pairnet.training.all_pairs.data_module import AllPairsDataModule
from pairnet.training.all_pairs.event_buffer import build_event_tensors
from pairnet.training.all_pairs.settings import AllPairsSettings
from pairnet.training.calibration import calibrate_connections
from pairnet.training.job import TrainingJob
from pairnet.training.module import NetworkModule
from pairnet.training.perceptron import Perceptron
from pairnet.training.trainer import create_trainer

CALIBRATION_EVENTS = 16
STANDARDIZATION_PAIRS = 5000  # true pairs from each of those

log = logging.getLogger("pairnet")


def _count_weights(hidden: list[int]) -> int:
    return sum(a * b for a, b in pairwise([len(DETECTOR_FRAME_INPUTS), *hidden, 1]))


def _select_initial_weights(initial: Model, settings: AllPairsSettings) -> dict[str, NetworkWeights]:
    """By the role that each continues in. The main role takes the narrow network if that has the widths asked for."""
    networks, narrow = initial.networks, initial.networks.get(NARROW_ROLE)
    main = narrow if narrow and narrow.hidden_widths == settings.hidden else networks.get(settings.role)
    if main is None:
        raise InputError(f"init: that model has no {settings.role} network; for compact ones, use model=compact")
    students = {role: networks[role] for role in (NARROW_ROLE, PRUNER_ROLE) if role in networks}
    return {role: network for role, network in students.items() if network.frame == main.frame} | {settings.role: main}


def _sample_features(events: list[LabelledEvent], frame: str) -> FeatureTable:
    """Of true pairs, to standardize the inputs by."""
    rng, parts = np.random.default_rng(0), []
    for event in events:
        tensors = build_event_tensors(event, STANDARDIZATION_PAIRS, rng)
        first, second = tensors.true_pairs[0].T
        parts.append(compute_pair_features(tensors.hit_features, first, second, frame))
    features = torch.cat(parts)
    return (flip_directions(features, torch.Generator()) if frame == "detector" else features).numpy()


def _build_networks(
    settings: AllPairsSettings, initial: dict[str, NetworkWeights], sample: FeatureTable
) -> dict[str, Perceptron]:
    hidden = {settings.role: settings.hidden}
    if settings.role == MAIN_ROLE:
        if _count_weights(settings.narrow_hidden) < _count_weights(settings.hidden):
            hidden[NARROW_ROLE] = settings.narrow_hidden
        hidden[PRUNER_ROLE] = settings.pruner_hidden
    return {
        role: Perceptron.from_layers(sample, initial[role].layers, initial[role].activation)
        if role in initial
        else Perceptron(sample, widths, settings.activation if role == settings.role else "relu")
        for role, widths in hidden.items()
    }


def train_all_pairs(settings: AllPairsSettings, job: TrainingJob) -> Model | None:
    """Train, or resume from the last checkpoint. Only the first process of a distributed run gets the model."""
    torch.set_num_threads(job.threads)
    events, output_directory, initial_model, initial = job.events, job.output_directory, job.initial_model, {}
    optimizer_settings = settings.optimiser
    if initial_model:
        initial = _select_initial_weights(initial_model, settings)
        optimizer_settings = replace(optimizer_settings, lr=optimizer_settings.lr * settings.fine_tuning_factor)
    if is_resumed := (last_checkpoint := output_directory / LAST_CHECKPOINT).exists():
        log.info("Resuming from %s", last_checkpoint)
        initial_model = load_model(last_checkpoint)
        initial = initial_model.networks
    if main := initial.get(settings.role):
        if main.hidden_widths != settings.hidden:
            log.info("The network keeps its own widths, %s.", main.hidden_widths)
        settings = replace(settings, hidden=main.hidden_widths, activation=main.activation, frame=main.frame)

    labelled = [events.load_labelled(index) for index in events.training[:CALIBRATION_EVENTS]]
    model, known = job.create_model(), job.get_initial_connections(initial_model)
    model.connections = calibrate_connections(labelled, events.detector, settings.windows, known, ALL_PAIRS_PREFIX)
    module = NetworkModule(
        _build_networks(settings, initial, _sample_features(labelled, settings.frame)), optimizer_settings
    )
    del labelled
    data = AllPairsDataModule(events, settings, module)
    callbacks = [ValidateAndSave(data, model, output_directory), EstimateDuration()]
    trainer = create_trainer(job.trainer_options, callbacks, output_directory, settings.role)
    trainer.fit(module, datamodule=data, ckpt_path=last_checkpoint if is_resumed else None, weights_only=True)
    if not trainer.is_global_zero:
        return None
    # A format-1 run that had reached its last step has no best checkpoint.
    best_checkpoint = output_directory / BEST_CHECKPOINT
    model = replace(load_model(best_checkpoint if best_checkpoint.exists() else last_checkpoint), modules=model.modules)
    model.training["finished"] = trainer.global_step >= trainer.max_steps
    return model
