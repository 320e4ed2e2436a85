"""The `model` settings of `pairnet train model=compact`."""

from dataclasses import dataclass

from pairnet.errors import InputError
from pairnet.models.compact_mlp import MAX_WIDTH
from pairnet.training.calibration import WindowSettings


@dataclass
class RoundSettings:
    stages: list[str]  # whose networks are trained: pair, seed or quality; or the role of any other
    effort: float  # the fraction of the events, and of trainer.max_steps


@dataclass
class CompactSettings:
    kind: str  # selects this trainer
    hidden: dict[str, list[int]]  # widths, by stage
    events: int | None  # the default of data.events
    depth_spread: float  # of data.depth_spread
    steps: int  # of trainer.max_steps: for each network, in a round of full effort
    accelerator: str  # and of trainer.accelerator
    rounds: list[RoundSettings]
    presets: list[str]  # events cycle through these
    windows: WindowSettings
    without_cells: float  # the fraction of events whose cells are hidden, so that the networks serve both cases
    sparse_copies: (
        int  # of each event, with a random fraction of its particles, so that the networks serve any occupancy
    )
    examples: int  # for each role, from each pass over an event
    batch_size: int
    max_epochs: int  # over a network's examples in one round, so that few events train quickly
    learning_rate: float
    weight_decay: float
    fine_tuning_factor: float  # on learning_rate, with init=

    def __post_init__(self) -> None:
        if any(not widths or not 0 < min(widths) <= max(widths) <= MAX_WIDTH for widths in self.hidden.values()):
            raise InputError(f"model.hidden: each network needs one or more layers, 1 to {MAX_WIDTH} wide")
