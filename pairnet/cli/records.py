"""The JSON record of a run's configuration, and the check that a resumed run has the same one."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pairnet.io.writers import open_atomic


def write_json(value: Any, path: Path) -> None:
    with open_atomic(path) as file:
        file.write(json.dumps(value, indent=1).encode() + b"\n")


def list_changed_settings(
    stored: dict[str, Any], current: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """The dotted key and the value of each stored setting that differs. A setting of a later release is no change."""
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(current.get(key), dict):
            yield from list_changed_settings(value, current[key], f"{prefix}{key}.")
        elif key not in current or value != json.loads(json.dumps(current[key])):
            yield prefix + key, value
