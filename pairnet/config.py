"""The paths of the shipped files, and their settings as plain dataclasses, without starting Hydra."""

from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pairnet.errors import InputError

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # a wheel holds them inside the package
CONF = _ROOT / "conf"
CHECKPOINTS = _ROOT / "checkpoints"
DEFAULT_MODEL = CHECKPOINTS / "default"  # the compact networks
WITHOUT_CELLS_MODEL = CHECKPOINTS / "without_cells"  # the same, fine-tuned for events without cells
ALL_PAIRS_MODEL = CHECKPOINTS / "paper"  # 27-feature networks for any beam spot, with cells or without
SHORT_BEAM_MODEL = CHECKPOINTS / "paper_short_beam"  # and for a short beam spot, with cells
DEFAULT_DETECTOR = "trackml"  # the name of its files in conf/detectors, conf/field and conf/material


def parse_settings[T](settings_class: type[T], values: Any) -> T:
    """`values` as a validated dataclass."""
    try:
        resolved = values if isinstance(values, dict) else OmegaConf.to_container(values, resolve=True)
        merged = OmegaConf.merge(OmegaConf.structured(settings_class), resolved)
        return cast(T, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise InputError(f"setting {error.full_key}: {str(error).splitlines()[0]}") from error


def load_option(group: str, name: str) -> Any:
    values = cast(DictConfig, OmegaConf.load(CONF / group / f"{name}.yaml"))
    return OmegaConf.merge(*(load_option(group, base) for base in values.pop("defaults", [])), values)


def load_settings[T](settings_class: type[T], group: str, name: str) -> T:
    """The option `name` of a group in `conf/`."""
    options = sorted(path.stem for path in (CONF / group).glob("*.yaml"))
    if name not in options:
        raise InputError(f"unknown {group} {name!r}; choose from {', '.join(options)}")
    return parse_settings(settings_class, load_option(group, name))
