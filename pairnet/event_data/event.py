"""The tables of one event."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pandas as pd

TRACKML, ACTS, COLLIDERML = "TrackML", "ACTS", "ColliderML"  # formats; a plain table counts as TrackML's
_ORIGIN_KEY = "pairnet_origin"


class EventOrigin(NamedTuple):
    """What an event's files say about their detector. It travels in the `attrs` of the frame of hits."""

    format: str
    geometry: str | None = None  # a built-in detector, or the path of a table of modules

    def attach_to(self, hits: pd.DataFrame) -> None:
        if self != TRACKML_ORIGIN:
            hits.attrs[_ORIGIN_KEY] = list(self)


TRACKML_ORIGIN = EventOrigin(TRACKML)


def get_origin(hits: pd.DataFrame) -> EventOrigin:
    return EventOrigin(*hits.attrs.get(_ORIGIN_KEY, TRACKML_ORIGIN))


@dataclass(frozen=True, eq=False)
class Event:
    id: int
    hits: pd.DataFrame
    cells: pd.DataFrame | None = None
    truth: pd.DataFrame | None = None
    particles: pd.DataFrame | None = None
    files: dict[str, str] = field(default_factory=dict)  # the path of each part, for error messages

    def get_source(self, part: str) -> str:
        return self.files.get(part, part)


def select_volumes(event: Event, volumes: Sequence[int]) -> Event:
    """With the hits and the truth of these volumes alone."""
    hits, truth = event.hits[event.hits["volume_id"].isin(volumes)], event.truth
    return replace(event, hits=hits, truth=None if truth is None else truth[truth["hit_id"].isin(hits["hit_id"])])
