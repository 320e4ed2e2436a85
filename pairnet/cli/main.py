"""From a command line to a command's function, with errors as one line each."""

import gc
import logging
import sys
import threading
from importlib import import_module
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from numba.core import event
from omegaconf import DictConfig, ListConfig, open_dict
from omegaconf.errors import InterpolationResolutionError, MissingMandatoryValue
from tqdm import tqdm

from pairnet.config import CONF
from pairnet.errors import InputError
from pairnet.models.model_file import Model, load_model
from pairnet.pipelines.builder import select_preset

COMMANDS = {
    "reconstruct": "find the tracks of events",
    "fit": "fit any tracker's tracks",
    "train": "train a model",
    "simulate": "simulate events",
    "evaluate": "score a submission, and plot its performance",
    "benchmark": "measure score, time and memory",
}
SWITCH_INTERVAL = 5e-4  # seconds; a thread that reads tables waits this long for the GIL after each library call
_PATH_KEYS = {"event", "out", "detector", "data.path", "submission", "init", "field.path"}
_BOOLEAN_KEYS, _LIST_KEYS = (
    ("overwrite", "cells", "root", "pairs", "residuals"),
    ("ensemble", "presets", "volumes", "labels"),
)

log = logging.getLogger("pairnet")


class _CompileNotice(event.Listener):
    has_logged = False

    def on_start(self, _event: event.Event) -> None:
        if not self.has_logged:
            self.has_logged = True
            log.info("Compiling for this machine. It takes up to a minute, and later runs reuse the result.")

    def on_end(self, _event: event.Event) -> None:
        pass


def _quote_value(text: str) -> str:
    return str(QuotedString(text, Quote.single).with_quotes())


def _find_first_override(arguments: list[str]) -> int:
    """Where to insert others: argparse needs the overrides in one run, and they may come before or after the flags."""
    return next((i for i, argument in enumerate(arguments) if "=" in argument and argument[0] != "-"), len(arguments))


def prepare_overrides(command: str, arguments: list[str]) -> list[str]:
    """Quote paths, since Hydra's grammar has other uses for commas, brackets, `=` and `~`."""
    paths = _PATH_KEYS if command == "train" else _PATH_KEYS | {"model"}
    is_sweep = bool({"-m", "--multirun"} & set(arguments))

    def quote_path(argument: str) -> str:
        key, equals, value = argument.partition("=")
        if not equals or key not in paths or value == "null" or value[:1] in "'\"" or (is_sweep and "," in value):
            return argument
        if key == "submission" and value[0] + value[-1] == "[]" and not Path(value).exists():
            return f"{key}=[{','.join(_quote_value(item.strip(' \'"')) for item in value[1:-1].split(','))}]"
        return f"{key}={_quote_value(value)}"

    # Only training may see the `model` group, or Hydra would take another command's model=PATH for one of its options.
    groups = [f"hydra.searchpath=[{_quote_value(f'file://{CONF}/training')}]"] if command == "train" else []
    first = _find_first_override(arguments)
    return [*arguments[:first], *groups, *map(quote_path, arguments[first:])]


def _refuse_positional_argument(command: str, arguments: list[str]) -> None:
    """Hydra would print its grammar's error. After a flag, an argument may be that flag's value."""
    for argument in takewhile(lambda argument: not argument.startswith("-"), arguments):
        if "=" not in argument and not argument.startswith("~"):
            key = {"train": "data.path", "simulate": "out"}.get(command, "event")
            sys.exit(f"error: arguments have the form NAME=VALUE, such as {key}={argument}; see --help")


def _select_default_preset(overrides: list[str]) -> list[str]:
    """The override that a model implies. Hydra needs it first, or it would refuse the keys of that preset."""
    values = dict(override.split("=", 1) for override in overrides if "=" in override)
    if "preset" in values or not values.keys() & {"model", "ensemble"}:
        return []
    (model,) = OverridesParser.create().parse_overrides([f"model={values.get('model', 'null')}"])
    paths = list(model.sweep_iterator()) if model.is_sweep_override() else [model.value()]
    paths = [path.text if isinstance(path, QuotedString) else path for path in paths]
    has_ensemble = values.get("ensemble", "[]") not in ("[]", "null")
    presets = {select_preset(Model() if path is None else load_model(str(path)), has_ensemble) for path in paths}
    if len(presets) > 1:
        raise InputError("these models need different presets; give preset=, or sweep over each kind separately")
    return [f"preset={presets.pop()}"]


def _normalize_config(config: DictConfig) -> None:
    for key in _BOOLEAN_KEYS:
        if not isinstance(config.get(key, False), bool):  # or overwrite=no would count as true
            raise InputError(f"{key} must be true or false, not {config[key]!r}")
    for key in _LIST_KEYS:
        if key in config and not isinstance(config[key], ListConfig):
            config[key] = [] if config[key] is None else [config[key]]


def _compose_config(command: str, overrides: list[str]) -> DictConfig:
    """For a single run. `hydra.main` would compose it twice."""
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = hydra.compose(command, overrides, return_hydra_config=True)
    except HydraException as error:
        sys.exit(f"error: {str(error).partition('Config search path')[0].partition('To append')[0].strip()}")
    HydraConfig.instance().set_config(config)
    with open_dict(config):
        del config["hydra"]
    return config


def run_command(command: str, first: int = 1) -> None:
    """Run a command on the overrides in `sys.argv[first:]`."""

    def run_task(config: DictConfig) -> None:
        sys.argv[:] = original_arguments  # Lightning starts its other processes from these
        try:
            _normalize_config(config)
            import_module(f"pairnet.cli.{command}").main(config)
        except MissingMandatoryValue as error:
            sys.exit(f"error: give {error.full_key}=...; see --help")
        except InterpolationResolutionError as error:
            sys.exit(f"error: {error.full_key} has a ${{...}} that names no setting; write a literal one as \\${{...}}")
        except (InputError, OSError) as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            log.error("Interrupted.")
            sys.exit(130)

    gc.freeze()  # the libraries live until exit, and collecting them takes a tenth of a short run
    sys.setswitchinterval(SWITCH_INTERVAL)
    tqdm.set_lock(threading.RLock())  # its default lock starts a process
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    event.register("numba:compile", _CompileNotice())
    _refuse_positional_argument(command, sys.argv[first:])
    original_arguments = sys.argv.copy()
    arguments = prepare_overrides(command, sys.argv[first:])
    if command == "reconstruct":
        try:
            index = _find_first_override(arguments)
            arguments[index:index] = _select_default_preset(arguments)
        except (InputError, HydraException) as error:
            sys.exit(f"error: {error}")
    if any(argument.startswith("-") or "hydra" in argument.partition("=")[0] for argument in arguments):
        sys.argv[1:] = arguments
        hydra.main(str(CONF), command, version_base="1.3")(run_task)()
    else:
        run_task(_compose_config(command, arguments))


def main() -> None:
    """The installed `pairnet` command."""
    first = sys.argv[1] if len(sys.argv) > 1 else "--help"
    lines = [f"  {name:12} {description}" for name, description in COMMANDS.items()]
    usage = "\n".join(
        ["usage: pairnet COMMAND [NAME=VALUE ...]", "", *lines, "", "For examples: pairnet COMMAND --help"]
    )
    if first in COMMANDS:
        run_command(first, 2)
    elif first in ("-h", "--help"):
        print(usage)
    elif first == "--version":
        print(version("pairnet"))
    else:
        sys.exit(f"error: unknown command {first!r}\n{usage}")
