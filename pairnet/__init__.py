"""A particle tracker driven by a hit-pair network."""

import gc

# Loading numba and pandas creates little garbage, yet collection would take a quarter of the import time.
_was_enabled = gc.isenabled()
gc.disable()
try:
    from pairnet.errors import InputError
    from pairnet.evaluation.score import score_event
    from pairnet.io.sources import find_events
    from pairnet.tracker import Tracker, load_detector, read_event, reconstruct, simulate
finally:
    if not gc.get_freeze_count():  # move them to the oldest generation, or the next collections would scan them all
        gc.freeze()
        gc.unfreeze()
    if _was_enabled:
        gc.enable()

__all__ = [
    "InputError",
    "Tracker",
    "find_events",
    "load_detector",
    "read_event",
    "reconstruct",
    "score_event",
    "simulate",
]
