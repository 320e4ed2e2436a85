"""The settings of a preset. docs/presets.md describes each key."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pairnet.errors import InputError
from pairnet.event_data.tracks import MIN_TRACK_HITS
from pairnet.fitting.track_states import MAX_TRACK_STATES
from pairnet.models.layer_connections import KINDS, PROMPT
from pairnet.seeding.windows import BEAM_SIGMAS

SECONDARY = "secondary"  # the kind of a pass that starts from the ends of found tracks
DEFAULT_MIN_PT = 0.1  # GeV
DEFAULT_DIP = 0.08  # radians
MIN_BACKWARD_LAYERS = 3  # the forward filter must have predicted the outer two
NETWORK_CHOICES = ("auto", "main", "narrow")
EPS_RANGE, REACH_RANGE = (1e-5, 0.1), (1, 10)  # within which DBSCAN's hash grid has valid cells


def _check_kind(kind: str, kinds: tuple[str, ...] = KINDS) -> None:
    if kind not in kinds:
        raise InputError(f"kind must be {' or '.join(kinds)}, not {kind!r}")


@dataclass
class PassSettings:
    """One pass of the compact networks over the unassigned hits."""

    kind: str
    quality: float
    seed_logit: float
    pair_logit: float = -math.inf
    pair_sum: float = -math.inf
    min_pt: float = DEFAULT_MIN_PT
    beam_sigmas: float = BEAM_SIGMAS
    by_charge: bool = False
    cluster_slack: float = math.inf
    link_share: float = 0.0
    window_hits: float = math.inf
    barrels: tuple[float, float] = (0.0, math.inf)
    discs: tuple[float, float] = (0.0, math.inf)
    two_layers: bool = False
    two_layer_logit: float = math.inf
    pairs_per_hit: int = 32
    seeds_per_hit: int = 4
    dip: float = DEFAULT_DIP
    settled: float = 0.8
    backward_layers: int = MAX_TRACK_STATES
    extend: int = 0

    def __post_init__(self) -> None:
        _check_kind(self.kind, (*KINDS, SECONDARY))
        if min(self.min_pt, self.beam_sigmas, self.window_hits, self.pairs_per_hit, self.seeds_per_hit) <= 0:
            raise InputError(
                "a pass's min_pt, beam_sigmas, window_hits, pairs_per_hit and seeds_per_hit must be above 0"
            )
        if self.backward_layers < MIN_BACKWARD_LAYERS:
            raise InputError(f"a pass's backward_layers must be at least {MIN_BACKWARD_LAYERS}")


@dataclass
class PaperStage:
    """One round of seeding, track following and ambiguity resolution by the 27-feature networks."""

    kind: str
    hits: int
    quality: float
    seed_recall: float
    recall: float
    seed_sigmas: float = 3.0
    min_pt: float = DEFAULT_MIN_PT
    by_charge: bool = False
    link_share: float = 0.0
    dip: float = DEFAULT_DIP
    extend: float | None = None

    def __post_init__(self) -> None:
        _check_kind(self.kind)
        if not all(recall is None or 0 < recall < 1 for recall in (self.seed_recall, self.recall, self.extend)):
            raise InputError("a stage's seed_recall, recall and extend must lie between 0 and 1")
        if self.min_pt <= 0 or self.hits < MIN_TRACK_HITS:
            raise InputError(f"a stage needs min_pt above 0, and hits of at least {MIN_TRACK_HITS}")


@dataclass
class PaperSettings:
    network: str
    prune: float | None
    threshold: float | None
    pairs_per_hit: int
    large_pairs_per_hit: int
    misses: float
    circle: float
    margin: float
    retries: int
    stages: list[PaperStage]

    def __post_init__(self) -> None:
        if self.network not in NETWORK_CHOICES:
            raise InputError(f"paper.network must be one of {', '.join(NETWORK_CHOICES)}, not {self.network!r}")
        if not all(value is None or 0 < value < 1 for value in (self.prune, self.threshold)):
            raise InputError("paper.prune and paper.threshold must lie between 0 and 1, or be null")
        if (
            min(self.pairs_per_hit - 1, self.large_pairs_per_hit, self.misses, self.circle, self.margin, self.retries)
            < 0
        ):
            raise InputError("paper.pairs_per_hit must be above 0, and no other setting of paper below 0")


@dataclass
class DbscanStage:
    size: int
    eps: float
    rates: int

    def __post_init__(self) -> None:
        if not (self.size >= 2 and EPS_RANGE[0] <= self.eps <= EPS_RANGE[1] and self.rates > 0):
            raise InputError(f"a DBSCAN stage needs a size of 2 or more, eps within {EPS_RANGE}, and rates above 0")


@dataclass
class DbscanSettings:
    stages: list[DbscanStage]
    offsets: list[float]
    rates: tuple[float, float]
    reach: float

    def __post_init__(self) -> None:
        if not (REACH_RANGE[0] <= self.reach <= REACH_RANGE[1] and 0 < self.rates[0] <= self.rates[1]):
            raise InputError(f"dbscan.reach must be within {REACH_RANGE}, and dbscan.rates an ascending pair above 0")


@dataclass
class Preset:
    """The settings of one of the three pipelines."""

    passes: list[PassSettings] = field(default_factory=list)
    min_quality: float = 0.0  # of a track of `passes`
    loopers: bool = False
    paper: PaperSettings | None = None
    dbscan: DbscanSettings | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.passes, self.paper, self.dbscan))) != 1:
            raise InputError("a preset needs exactly one of passes, paper and dbscan")

    def restrict_pt(self, min_pt: float) -> "Preset":
        """With no search for prompt tracks below `min_pt` GeV. A displaced search cannot be narrowed, so it goes."""

        def restrict_steps(steps: list[Any]) -> list[Any]:
            steps = [step for step in steps if step.kind == PROMPT]
            # A step that only leads down to a later one's lower pT has nothing left to find.
            lowest = np.minimum.accumulate([step.min_pt for step in steps[::-1]])[::-1]
            kept = (step for i, step in enumerate(steps) if i == 0 or not lowest[i] < step.min_pt < min_pt)
            return [replace(step, min_pt=max(step.min_pt, min_pt)) for step in kept]

        paper = self.paper and replace(self.paper, stages=restrict_steps(self.paper.stages))
        return replace(self, passes=restrict_steps(self.passes), paper=paper)
