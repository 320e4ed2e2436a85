"""On a first run, a second process compiles the last stages' kernels while the command compiles the earlier ones."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numba.core import event

from pairnet.event_data.grid import build_grid
from pairnet.event_data.hits import HIT, Measurements
from pairnet.event_data.tracks import TRACK
from pairnet.fitting.kalman_fitter import fit_tracks
from pairnet.pipelines.iterative import IterativePipeline
from pairnet.tracker import Tracker


class _ProcessStarter(event.Listener):
    process: subprocess.Popen[bytes] | None = None

    def on_start(self, _event: event.Event) -> None:
        self.process = self.process or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], stderr=subprocess.DEVNULL
        )

    def on_end(self, _event: event.Event) -> None:
        pass


@contextmanager
def precompile_on_cache_miss() -> Iterator[None]:
    """The kernels reach this process through their cache. If they are not there in time, it compiles them itself."""
    starter = _ProcessStarter()
    try:
        with event.install_listener("numba:compile", starter):
            yield
    finally:
        if starter.process:
            starter.process.kill()
            starter.process.wait()


def compile_last_stages() -> None:
    """By running them on an event without hits."""
    detector, _, pipeline = Tracker("accurate", threads=1).get_setup()
    assert isinstance(pipeline, IterativePipeline)
    measurements, tracks = Measurements(np.zeros(0, HIT), detector.geometry), np.zeros(0, TRACK)
    fit_tracks(measurements, tracks, threads=1)  # first, since every preset needs it
    pipeline.reassign_hits(build_grid(measurements, pipeline.initial_beam_spot), tracks)
    pipeline.follow_legs(measurements, pipeline.initial_beam_spot, tracks)


if __name__ == "__main__":
    compile_last_stages()
