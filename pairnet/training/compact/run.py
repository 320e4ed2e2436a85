"""Training all the compact networks, in rounds that each learn from the errors of the previous one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch
from tqdm import tqdm

from pairnet.config import DEFAULT_DETECTOR, load_settings
from pairnet.errors import InputError
from pairnet.event_data.truth import LabelledEvent, remove_cells, thin_event
from pairnet.models.compact_mlp import create_zero_layers, pack_network
from pairnet.models.layer_connections import KINDS, build_connection_array
from pairnet.models.model_file import DESCRIPTION_FILE, Model, NetworkWeights, load_model
from pairnet.models.roles import (
    ASSOCIATION_ROLE,
    COMPACT_ROLES,
    OPTIONAL_ROLES,
    SECONDARY_QUALITY_ROLE,
    SECONDARY_ROLES,
)
from pairnet.pipelines.builder import get_initial_beam_spot
from pairnet.pipelines.detector_selection import load_layout
from pairnet.pipelines.iterative import IterativePipeline
from pairnet.pipelines.regions import apply_regions, derive_regions
from pairnet.pipelines.settings import Preset
from pairnet.training.calibration import calibrate_connections
from pairnet.training.compact.examples import ExampleCollector
from pairnet.training.compact.fitting import KeepBestWeights, RandomBatches
from pairnet.training.compact.mining import Examples, concatenate_examples
from pairnet.training.compact.settings import CompactSettings
from pairnet.training.job import TrainingJob
from pairnet.training.module import NetworkModule, OptimizerSettings
from pairnet.training.perceptron import Perceptron
from pairnet.training.trainer import create_trainer

SPARSE_FRACTIONS = (0.001, 0.25)  # of the particles that a sparse copy keeps; log-uniform between them
MIN_TRUE_SECONDARIES = 500  # examples; with fewer, the secondary pass would find more fakes than tracks
MIN_STEPS = 1000  # that `max_epochs` leaves a network
INITIAL_ROLES = {SECONDARY_QUALITY_ROLE: "displaced_quality"}  # whose weights a network with few examples starts from
NOISE_FACTORS = (0, 1)  # on that fraction, for its noise hits

log = logging.getLogger("pairnet")


def _load_unfinished_model(job: TrainingJob) -> Model | None:
    """Of a stopped run with the same settings and events."""
    if not (job.output_directory / DESCRIPTION_FILE).exists():
        return None
    model = load_model(job.output_directory)
    if not (job.record | {"finished": False}).items() <= model.training.items():
        return None
    log.info("Resuming from round %d", model.training["round"])
    return model


@dataclass
class CompactTraining:
    settings: CompactSettings
    job: TrainingJob

    def __post_init__(self) -> None:
        initial_model, settings = self.job.initial_model, self.settings
        networks = initial_model.networks if initial_model else {}
        initial = {role: network for role, network in networks.items() if role in COMPACT_ROLES}
        if initial_model and not initial:
            raise InputError("init: that model has no compact networks; for its 27-feature ones, use model=narrow")
        # Without cells to learn from, the cluster network stays zero.
        untrained = {
            role: NetworkWeights(inputs, create_zero_layers(len(inputs))) for role, inputs in COMPACT_ROLES.items()
        }
        for role in (ASSOCIATION_ROLE, *OPTIONAL_ROLES):
            del untrained[role]
        self.model = _load_unfinished_model(self.job) or replace(self.job.create_model(), networks=untrained | initial)
        self.model.training.setdefault("round", 0)
        self.trained_roles = {role for role, network in self.model.networks.items() if network.layers[-1][0].any()}
        learning_rate = settings.learning_rate * (settings.fine_tuning_factor if initial_model else 1)
        self.optimizer_settings = OptimizerSettings("AdamW", learning_rate, settings.weight_decay)
        self.networks: dict[str, Perceptron] = {}
        self.presets = [load_settings(Preset, "preset", name) for name in settings.presets]
        self.rng = np.random.default_rng(self.job.events.seed)

    def _thin_event(self, event: LabelledEvent) -> LabelledEvent:
        fraction = np.exp(self.rng.uniform(*np.log(SPARSE_FRACTIONS)))
        return thin_event(event, fraction, fraction * self.rng.choice(NOISE_FACTORS), self.rng)

    def _describe_search(self, events: Sequence[LabelledEvent]) -> None:
        """Record and log the beam spot and the seed regions."""
        record, layout = self.model.detector, self.job.events.detector.layout
        z = np.concatenate([np.unique(event.vertex[event.is_prompt, 2]) for event in events])
        record.beam_spot = [round(float(z.mean()), 1), round(float(z.std()), 1)]
        log.info("beam spot: z = %.1f mm, with a standard deviation of %.1f mm", *record.beam_spot)
        if record.name != DEFAULT_DETECTOR:
            passes = [settings for preset in self.presets for settings in preset.passes]
            record.regions = derive_regions(passes, load_layout(DEFAULT_DETECTOR), layout)
            for region in record.regions:
                log.info("seed region: %(key)s %(preset)s of the presets are %(own)s here", region)

    def _collect_examples(self, events: Sequence[LabelledEvent], stages: list[str], title: str) -> dict[str, Examples]:
        detector = self.job.events.detector
        networks = {role: pack_network(network.layers) for role, network in self.model.networks.items()}
        connections = {kind: build_connection_array(self.model.connections[kind], kind, detector) for kind in KINDS}
        pipeline = IterativePipeline(networks, connections, self.job.threads, get_initial_beam_spot(self.model))
        collector = ExampleCollector(pipeline, stages, self.trained_roles, self.settings.examples, self.rng)
        for event, preset in zip(tqdm(events, title, unit="event", leave=False, disable=None), cycle(self.presets)):
            passes = [apply_regions(settings, self.model.detector.regions or []) for settings in preset.passes]
            for variant in (event, *(self._thin_event(event) for _ in range(self.settings.sparse_copies))):
                hides_cells = self.rng.random() < self.settings.without_cells
                collector.collect_event(
                    remove_cells(variant) if hides_cells else variant, replace(preset, passes=passes)
                )
        return {role: concatenate_examples(collector.examples.pop(role)) for role in list(collector.examples)}

    def _get_network(self, role: str, examples: Examples) -> Perceptron:
        source = role if role in self.trained_roles else INITIAL_ROLES.get(role, role)
        if role not in self.networks and source in self.trained_roles:
            self.networks[role] = Perceptron.from_layers(examples.inputs, self.model.networks[source].layers, "relu")
        elif role not in self.networks:
            self.networks[role] = Perceptron(examples.inputs, self.settings.hidden[role.rpartition("_")[2]])
        return self.networks[role]

    def _count_steps(self, examples: Examples, effort: float) -> int:
        useful_count = max(self.settings.max_epochs * len(examples.targets) // self.settings.batch_size, MIN_STEPS)
        return max(min(round(effort * self.job.trainer_options["max_steps"]), useful_count), 1)

    def _run_round(self, number: int, training: Sequence[LabelledEvent], validation: Sequence[LabelledEvent]) -> None:
        """`number` counts from 1."""
        job, settings = self.job, self.settings.rounds[number - 1]
        title = f"round {number}/{len(self.settings.rounds)}"
        indices = self.rng.permutation(len(training))[: max(round(settings.effort * len(training)), 1)]
        mined = self._collect_examples([training[i] for i in indices], settings.stages, f"{title}: mining")
        held_out = self._collect_examples(validation, settings.stages, f"{title}: validation")
        for role, examples in mined.items():
            if not len(examples.targets) or (role in SECONDARY_ROLES and examples.targets.sum() < MIN_TRUE_SECONDARIES):
                continue
            network, step_count = self._get_network(role, examples), self._count_steps(examples, settings.effort)
            best = KeepBestWeights(
                network, held_out[role] if role in held_out and len(held_out[role].targets) else examples, step_count
            )
            trainer = create_trainer(
                job.trainer_options | {"max_steps": step_count}, [best], job.output_directory, role, number
            )
            trainer.fit(
                NetworkModule({role: network}, self.optimizer_settings),
                RandomBatches(examples, self.settings.batch_size),
            )
            self.model.networks[role] = NetworkWeights(COMPACT_ROLES[role], network.export_layers())
            self.model.training.setdefault("metrics", {})[role] = best.best_metrics
            self.trained_roles.add(role)
            self.model.save(job.output_directory)  # so that a stopped run is a model
            metrics = ", ".join(f"{name} {value:.4g}" for name, value in best.best_metrics.items())
            log.info("%s: %s on %d examples: %s", title, role, len(examples.targets), metrics)

    def run_rounds(self) -> Model:
        events = self.job.events
        labelled = [events.load_labelled(i) for i in tqdm(range(len(events)), "events", leave=False, disable=None)]
        training, validation = ([labelled[i] for i in part] for part in (events.training, events.validation))
        torch.set_num_threads(1)  # more gain little on networks this small, and stall on a busy machine
        self.model.connections = self.model.connections or calibrate_connections(
            training, events.detector, self.settings.windows, self.job.get_initial_connections(self.job.initial_model)
        )
        self._describe_search(training)
        log.info("windows: %s", ", ".join(f"{len(stored)} {kind}" for kind, stored in self.model.connections.items()))
        # The earlier rounds only bootstrap networks that are not trained yet.
        efforts = [settings.effort for settings in self.settings.rounds]
        is_bootstrapped = self.trained_roles >= COMPACT_ROLES.keys() - OPTIONAL_ROLES
        first_round = max(self.model.training["round"], 1 + int(np.argmax(efforts)) * is_bootstrapped)
        for number in range(first_round, len(efforts) + 1):
            self.model.training["round"] = number
            self._run_round(number, training, validation)
        self.model.training["finished"] = True
        return self.model


def train_compact(settings: CompactSettings, job: TrainingJob) -> Model:
    return CompactTraining(settings, job).run_rounds()
