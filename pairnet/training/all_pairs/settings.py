"""The `model` settings of `pairnet train model=paper`, `narrow` and `pruner`."""

from dataclasses import astuple, dataclass

from pairnet.errors import InputError
from pairnet.models.all_pairs_inputs import FRAME_INPUTS
from pairnet.models.roles import MAIN_ROLE, PRUNER_ROLE
from pairnet.models.torch_mlp import ACTIVATIONS
from pairnet.training.calibration import WindowSettings
from pairnet.training.module import OptimizerSettings


@dataclass
class SamplingSettings:
    """The first five are numbers of false pairs for each true pair of a batch."""

    random: float  # drawn uniformly from all pairs
    near: float  # drawn by how well a helix from the beam spot joins them
    hard: float  # drawn by a network's probability; 0 turns mining off
    suspects: float  # scored by that network
    proposals: float  # that all of these are drawn from
    near_weight: float  # in the loss, of each false pair of an event against a true one
    without_cells: float  # fraction of the events whose cells are hidden
    true_per_event: int  # true pairs sampled from an event
    repeats: float  # mean number of draws of each; more lets fewer processes feed a GPU
    mixed_events: int  # held on the device, and mixed in each batch

    def __post_init__(self) -> None:
        required = self.random + self.near, self.near_weight, self.true_per_event, self.repeats, self.mixed_events
        if min(astuple(self)) < 0 or min(required) <= 0:
            raise InputError(
                "model.sampling takes no negative value, and needs random + near, near_weight, true_per_event, "
                "repeats and mixed_events above 0"
            )
        if not self.hard <= self.suspects <= self.proposals:
            raise InputError("model.sampling needs hard <= suspects <= proposals")

    @property
    def false_per_true(self) -> float:
        return self.random + self.near + self.hard


@dataclass
class AllPairsSettings:
    kind: str  # selects this trainer
    role: str  # of the main network: paper, or paper_pruner
    hidden: list[int]  # its widths
    narrow_hidden: list[int]  # of the network that replaces it on a CPU; trained only if it has fewer weights
    pruner_hidden: list[int]  # of the network that filters the pairs for those two
    activation: str  # of the main network
    frame: str  # of the features' coordinates: pair, or detector as published
    events: int | None  # the default of data.events
    depth_spread: float  # of data.depth_spread
    steps: int  # of trainer.max_steps
    accelerator: str  # and of trainer.accelerator
    cpu_batch_size: int
    gpu_batch_size: int
    gpu_workers: int  # processes that feed each GPU, up to the number of cores
    checkpoint_steps: int  # between validations, each of which writes a checkpoint
    optimiser: OptimizerSettings
    fine_tuning_factor: float  # on the learning rate, with init=
    sampling: SamplingSettings
    windows: WindowSettings

    def __post_init__(self) -> None:
        for key, choices in (("role", (MAIN_ROLE, PRUNER_ROLE)), ("activation", ACTIVATIONS), ("frame", FRAME_INPUTS)):
            if getattr(self, key) not in choices:
                raise InputError(f"model.{key} must be {' or '.join(choices)}, not {getattr(self, key)!r}")
        for key in ("hidden", "narrow_hidden", "pruner_hidden"):
            if min(getattr(self, key), default=0) < 1:
                raise InputError(f"model.{key} needs one or more widths above 0, not {getattr(self, key)}")
        for key in ("cpu_batch_size", "gpu_batch_size", "checkpoint_steps"):
            if getattr(self, key) < 1:
                raise InputError(f"model.{key} must be at least 1, not {getattr(self, key)}")
