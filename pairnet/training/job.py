"""What a training run needs besides the settings of its networks."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pairnet.models.detector_record import DetectorRecord
from pairnet.models.model_file import Connections, Model
from pairnet.training.events import TrainingEvents


@dataclass
class TrainingJob:
    events: TrainingEvents
    trainer_options: dict[str, Any]  # of Lightning's Trainer
    output_directory: Path
    record: dict[str, Any]  # describes the run in the model's file
    threads: int
    initial_model: Model | None  # to fine-tune

    def create_model(self) -> Model:
        """With the detector and the record of an unfinished run, but no networks."""
        detector = self.events.detector
        record = DetectorRecord.from_detector(detector)
        if len(self.events.detectors) > 1:
            record = replace(record, field=None)
        modules = None if record.name else detector.layout.table
        return Model(training=self.record | {"finished": False}, detector=record, modules=modules)

    def get_initial_connections(self, model: Model | None) -> Connections:
        """Those of a model that training continues from, unless it is of another detector."""
        is_other = model and model.detector.layers and model.detector.describe_mismatch(self.events.detector.layout)
        return model.connections if model and not is_other else {}
