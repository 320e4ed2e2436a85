"""`pairnet train`."""

import json
import logging
import signal
import sys
import textwrap
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from omegaconf import DictConfig
from pytorch_lightning import seed_everything
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import SIGTERMException

from pairnet.cli.common import (
    OVERWRITE_HINT,
    convert_to_dict,
    create_output_directory,
    get_count,
    get_detector_request,
    get_thread_count,
    get_versions,
    lock_directory,
)
from pairnet.cli.records import list_changed_settings, write_json
from pairnet.config import ALL_PAIRS_MODEL, DEFAULT_MODEL, parse_settings
from pairnet.errors import InputError
from pairnet.models.model_file import (
    BEST_CHECKPOINT,
    DESCRIPTION_FILE,
    LAST_CHECKPOINT,
    TRAINING_RECORD_FILE,
    Model,
    load_model,
)
from pairnet.pipelines.detector_selection import FIELD_TOLERANCE, find_shipped_model
from pairnet.training.all_pairs.run import train_all_pairs
from pairnet.training.all_pairs.settings import AllPairsSettings
from pairnet.training.compact.run import train_compact
from pairnet.training.compact.settings import CompactSettings
from pairnet.training.derivation.derive import derive_detectors
from pairnet.training.events import DataSettings, TrainingEvents, find_training_files
from pairnet.training.job import TrainingJob
from pairnet.training.trainer import is_distributed

MAX_VALUE_LENGTH = 60  # characters of a setting in a message

log = logging.getLogger("pairnet")


class ModelKind(NamedTuple):
    settings_class: type
    train: Callable[[Any, TrainingJob], Model | None]  # None in all but the first process of a distributed run
    shipped_model: Path  # for init=default
    supports_distribution: bool


MODEL_KINDS = {  # by model.kind
    "compact": ModelKind(CompactSettings, train_compact, DEFAULT_MODEL, supports_distribution=False),
    "all_pairs": ModelKind(AllPairsSettings, train_all_pairs, ALL_PAIRS_MODEL, supports_distribution=True),
}


def _describe_changes(output_directory: Path, record: dict[str, Any]) -> str:
    """The stored settings that differ from `record`, or an empty string."""
    if not (output_directory / TRAINING_RECORD_FILE).exists():
        return "unknown"
    stored = json.loads((output_directory / TRAINING_RECORD_FILE).read_bytes())
    if "init" not in stored:  # format 1, whose optimizer and sampling settings have no equivalent
        stored["model"] = {key: stored["model"].get(key) for key in ("role", "hidden")}
        del stored["material"]  # its 27-feature network depends on neither that nor a refit of the same field
        old, new = (np.ravel(item["field"]["coefficients"][:1] or [0])[0] for item in (stored, record))
        if np.isclose(old, new, FIELD_TOLERANCE):
            del stored["field"]
    changed = list_changed_settings(stored, record)
    return ", ".join(f"{key}={textwrap.shorten(str(value), MAX_VALUE_LENGTH)}" for key, value in changed)


def _prepare_directory(output_directory: Path, record: dict[str, Any], overwrite: bool) -> None:
    """Keep an unfinished run with the same settings. Refuse any other content, unless `overwrite` is set."""
    has_model = (output_directory / DESCRIPTION_FILE).exists()
    if has_model and load_model(output_directory).training.get("finished", True):
        if not overwrite:
            raise InputError(f"{output_directory} already holds a model; {OVERWRITE_HINT}")
    elif has_model or (output_directory / LAST_CHECKPOINT).exists():
        if not (changes := _describe_changes(output_directory, record)):
            return  # a checkpoint of format 1 needs its own record
        if not overwrite:
            raise InputError(
                f"{output_directory} holds an unfinished run with other settings ({changes}); "
                f"give those to resume it, {OVERWRITE_HINT}"
            )
    slurm_checkpoints = output_directory.glob("hpc_ckpt_*.ckpt")  # Lightning would load them by itself
    for path in (output_directory / LAST_CHECKPOINT, output_directory / BEST_CHECKPOINT, *slurm_checkpoints):
        path.unlink(missing_ok=True)
    write_json(record, output_directory / TRAINING_RECORD_FILE)


def train_model(config: DictConfig, **trainer_options: Any) -> Path:
    """Train as `config` says, and return the model's directory. Keywords go to Lightning's Trainer."""
    if config.model.kind not in MODEL_KINDS:
        raise InputError(f"model.kind must be {' or '.join(MODEL_KINDS)}, not {config.model.kind!r}")
    kind, step_count, seed = (
        MODEL_KINDS[config.model.kind],
        get_count(config, "trainer.max_steps"),
        get_count(config, "seed", 0),
    )
    options = {"enable_progress_bar": sys.stderr.isatty()} | convert_to_dict(config.trainer) | trainer_options
    if isinstance(options.get("logger"), str):
        raise InputError("trainer.logger takes no name; every run logs to TensorBoard and CSV files in OUT/logs")
    if not is_distributed(options):
        rank_zero_only.rank = 0  # type: ignore[attr-defined]  # whatever SLURM_PROCID is
    else:
        if not kind.supports_distribution:
            raise InputError(
                f"model={config.model.kind} trains in one process; leave trainer.devices and trainer.num_nodes at 1"
            )
        if config.out is None:
            raise InputError("a distributed run needs out=, so that its processes share one directory")
    settings: Any = parse_settings(kind.settings_class, config.model)
    data, request, threads = (
        parse_settings(DataSettings, config.data),
        get_detector_request(config),
        get_thread_count(config),
    )
    initial_model = None if config.init in (None, "default") else load_model(str(config.init))
    files = find_training_files(data)
    events = TrainingEvents(data, files, derive_detectors(request, files, initial_model or Model(), threads), seed)
    if config.init == "default":
        own_path = kind.shipped_model == DEFAULT_MODEL and find_shipped_model(events.detector.layout)
        initial_model = load_model(own_path or kind.shipped_model)
    if len(events) == 1:
        log.warning("With one event, the validation metrics come from the training event.")

    output_directory = create_output_directory(config, "train")
    record = {key: convert_to_dict(config)[key] for key in ("model", "data", "seed")}
    record |= {"field": asdict(events.detector.field), "material": asdict(events.detector.material)}
    record["data"] |= {"path": None, "files": [files.id for files in events.files], "simulated": events.simulated_count}
    record |= {"steps": step_count, "init": config.init and Path(str(config.init)).name}
    with ExitStack() as stack:
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            stack.enter_context(lock_directory(output_directory))
            record["data"]["checksum"] = events.compute_checksum()
            _prepare_directory(output_directory, record, config.overwrite)
        record |= {"versions": get_versions("torch", "pytorch-lightning")}
        seed_everything(seed, verbose=False)
        if model := kind.train(
            settings, TrainingJob(events, options, output_directory, record, threads, initial_model)
        ):
            model.save(output_directory)
            print(f"Wrote the model to {output_directory}")
    return output_directory


def main(config: DictConfig) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    try:
        train_model(config)
    except SIGTERMException:  # Lightning would exit with status 0
        log.error("Terminated. Run the same command to continue.")
        sys.exit(128 + signal.SIGTERM)
