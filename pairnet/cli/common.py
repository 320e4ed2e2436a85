"""The settings that every command shares."""

import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pairnet.backend.threads import count_available_threads
from pairnet.config import DEFAULT_DETECTOR, load_option, parse_settings
from pairnet.detector.module_table import BUILT_IN_DETECTORS
from pairnet.detector.settings import FieldSettings, MaterialSettings
from pairnet.errors import InputError
from pairnet.event_data.event import EventOrigin
from pairnet.pipelines.detector_selection import DetectorRequest

LOCK_FILE = ".pairnet.lock"
OVERWRITE_HINT = "choose another out=, or add overwrite=true"


def get_count(config: DictConfig, key: str, minimum: int = 1) -> int:
    value = OmegaConf.select(config, key)
    if type(value) is not int or value < minimum:
        raise InputError(f"{key} must be an integer of at least {minimum}, not {value!r}")
    return value


def get_thread_count(config: DictConfig) -> int:
    return count_available_threads() if config.threads is None else get_count(config, "threads")


def _get_given_settings[T](config: DictConfig, key: str, settings_class: type[T]) -> T | None:
    """None while the group is at its option `auto`, unchanged."""
    values = convert_to_dict(config[key])
    is_unchanged = values.pop("auto", False) and values == convert_to_dict(load_option(key, DEFAULT_DETECTOR))
    return None if is_unchanged else parse_settings(settings_class, values)


def get_detector_request(config: DictConfig) -> DetectorRequest:
    field = _get_given_settings(config, "field", FieldSettings)
    if field and field.path:
        field.path = resolve_path(field.path)
    volumes = list(config.volumes) if config.get("volumes") else None
    geometry = config.detector if config.detector in BUILT_IN_DETECTORS else resolve_path(config.detector)
    return DetectorRequest(geometry, field, _get_given_settings(config, "material", MaterialSettings), volumes)


def get_tracker_options(config: DictConfig, origin: EventOrigin) -> dict[str, Any]:
    """The arguments of `Tracker` that determine the detector. Paths are absolute, for workers elsewhere."""
    request = get_detector_request(config)
    options = {"detector": request.geometry, "field": request.field, "material": request.material}
    return options | {"volumes": request.volumes, "model": resolve_path(config.model), "origin": origin}


def check_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        raise InputError(f"this needs pairnet's `{extra}` extra: uv sync --extra {extra}, or pip install '.[{extra}]'")


def refuse_existing(directory: Path, names: list[str], overwrite: bool) -> None:
    if not overwrite and (existing := [name for name in names if (directory / name).exists()]):
        raise InputError(f"{directory} already holds {existing[0]}; {OVERWRITE_HINT}")


def resolve_path(path: Any) -> str | None:
    return None if path is None else str(Path(str(path)).expanduser().resolve())


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock if the process dies."""
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another run is writing to {directory}; wait for it, or choose another out=") from error
    with lock:
        yield


def create_output_directory(config: DictConfig, command: str) -> Path:
    """It may exist already. Each job of a sweep gets its own."""
    if config.out is None:
        Path("outputs").mkdir(exist_ok=True)
        created = tempfile.mkdtemp(prefix=f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-", dir="outputs")
        return Path("outputs", Path(created).name)
    directory = Path(config.out).expanduser()
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        directory /= str(HydraConfig.get().job.num)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def convert_to_dict(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def get_versions(*libraries: str) -> dict[str, str]:
    names = "pairnet", "numba", "numpy", *libraries
    return {"python": platform.python_version()} | {name: version(name) for name in names}
