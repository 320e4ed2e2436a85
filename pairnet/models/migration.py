"""Migrating the description of a stored model to the current format."""

from typing import Any

from pairnet.models.roles import ALL_PAIRS_ROLES

# Format 1 stored no thresholds. These are of its shipped network, whose loss weights all its networks share.
FORMAT_1_THRESHOLDS = [[0.5, 1.7], [0.9, -1.4], [0.95, -2.6], [0.97, -3.5], [0.99, -6.5], [0.995, -9.0], [0.999, -15.6]]
FORMAT_1_WORDS = {  # in the names of inputs, with their replacements
    "apart": "between",
    "crowd": "proximity",
    "gain": "llr",
    "here": "on_layer",
    "known": "has_cells",
    "lead": "margin",
    "lone": "single",
    "noise": "scattering_scale",
    "rival": "competitor",
    "turn": "turning_angle",
    "twin": "overlap",
}


def migrate_description(description: dict[str, Any]) -> None:
    """In place. The weights need no change."""
    if description["format"] == 1:
        for role, network in description["networks"].items():
            network["thresholds"] = FORMAT_1_THRESHOLDS if role in ALL_PAIRS_ROLES else []
            names = (name.split("_") for name in network["inputs"])
            network["inputs"] = ["_".join(FORMAT_1_WORDS.get(word, word) for word in words) for words in names]
    if description["format"] <= 2:  # it recorded no geometry
        description["detector"] = {key: description["training"].get(key) for key in ("field", "material")}
